"""Puts a job's story together."""

from collections import defaultdict

from muster.cache import checks
from muster.classify.directory import Directory
from muster.explain.family import Family
from muster.explain.queueing import submitted, why_not_queued, why_this_queue
from muster.explain.stages import chapter_of
from muster.explain.story import Chapter, Permissions, State, Story, sentence
from muster.explain.trial import Trial
from muster.offline.manifests import Item, Manifests, blaming
from muster.scheduling.batch import Clock

TOLD_IN_FULL = 3
"""Of a job's Workloads, as many get a trial plan, which can take seconds."""
_MOST_EVENTS = 3
_OUTDATED = "NoRoom"
"""While such an event holds, the check says the same."""
_WORTH_A_TRIAL = (State.WAITING_FOR_ROOM, State.REQUEUED, State.WAITING_FOR_CHECK, State.WAITING_FOR_QUOTA)
_TOLD_BY_EVENTS = (State.NOT_QUEUED, State.STARTING, State.DEACTIVATED)


def waits(dump: Manifests, family: Family) -> bool:
    """Whether its story has a trial plan, for which the whole cluster must be in the dump."""
    workloads = (dump.workloads[each.ref] for each in family.workloads)
    return any(
        not (checks.is_admitted(w) or checks.is_over(w) or checks.is_deactivated(w)) for w in workloads
    )


def tell(dump: Manifests, family: Family, directory: Directory, sight: Permissions, clock: Clock) -> Story:
    queueing, trial = why_this_queue(dump, family, directory, sight), Trial(dump, sight, clock)
    job, chapters = submitted(dump, family), _chapters(dump, family, sight)
    for chapter in chapters[:TOLD_IN_FULL]:
        if chapter.state in _WORTH_A_TRIAL:
            trial.add_to(chapter, dump.items["Workload", family.job[1], chapter.workload])
    if not chapters and job and "uid" not in job.root["metadata"] and not _has_started(family):
        chapters = [Chapter("", State.NOT_SUBMITTED, ["It is not in a cluster yet."])]
        trial.add_to(chapters[0], job)
    chapters = chapters or [why_not_queued(dump, family, queueing.local_queue, directory, sight)]
    if chapters[0].state in _TOLD_BY_EVENTS:
        chapters[0].why += _warnings(dump, family, sight)
    for chapter in chapters:
        chapter.unblock = list(dict.fromkeys(chapter.unblock))
    return Story(*family.ref, queueing, chapters, [*sight.report(), *map(sentence, dump.warnings[:3])])


def _has_started(family: Family) -> bool:
    return any("nodeName" in pod.root["spec"] for pod in family.pods)


def _chapters(dump: Manifests, family: Family, sight: Permissions) -> list[Chapter]:
    pods: dict[str, list[Item]] = defaultdict(list)
    for item in dump.items.values():
        if item.kind == "Pod" and item.namespace == family.job[1]:
            pods[item.workload_name].append(item)
    unmarked = [pod for pod in family.pods if not pod.workload_name]
    chapters = []
    for item in family.workloads:
        own = [pod for pod in unmarked if len(family.workloads) == 1 or pod.ref in item.owner_refs]
        with blaming(item.place):
            chapters.append(chapter_of(dump, dump.workloads[item.ref], pods[item.name] + own, sight))
    return sorted(chapters, key=lambda each: (list(State).index(each.state), each.workload))


def _warnings(dump: Manifests, family: Family, sight: Permissions) -> list[str]:
    """The latest warning of each reason, as of a ResourceQuota that keeps pods from being created."""
    if not sight.from_files:
        sight.lacks("Event", loss="its warnings")
    about = {*family.members, *(each.ref for each in family.workloads)}
    latest = {}
    events = (item.root for item in dump.items.values() if item.kind == "Event")
    for event in sorted(events, key=lambda each: each.text("lastTimestamp") or each.text("eventTime")):
        subject = event["involvedObject"]
        ref = (subject.text("kind"), subject.text("namespace"), subject.text("name"))
        is_current = ref not in dump.items or dump.items[ref].root["metadata"].text("uid") == subject.text(
            "uid"
        )
        if (
            event.text("type") == "Warning"
            and event.text("reason") != _OUTDATED
            and ref in about
            and is_current
        ):
            latest[event.text("reason")] = event.text("message")
    return [sentence(f"Event {reason}: {text}") for reason, text in latest.items()][-_MOST_EVENTS:]
