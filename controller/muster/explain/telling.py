"""Puts a job's story together."""

from collections import defaultdict

from muster.cache import checks
from muster.classify.directory import Directory
from muster.explain.family import Family
from muster.explain.queueing import submitted, why_not_queued, why_this_queue
from muster.explain.stages import chapter_of
from muster.explain.story import WAITING, Chapter, JobState, Permissions, Story, sentence
from muster.explain.trial import Trial
from muster.offline.manifests import Item, Manifests, blaming
from muster.scheduling.batch import Clock

TOLD_IN_FULL = 3
"""Of a job's Workloads, as many get a trial plan, which can take seconds."""
_MOST_EVENTS = 3
_OUTDATED = "NoRoom"
"""While such an event holds, the check says the same."""
_TOLD_BY_EVENTS = (
    JobState.NOT_QUEUED,
    JobState.DEACTIVATED,
    JobState.FAILING,
    JobState.STARTING,
    JobState.PARTLY_RUNNING,
)


def waits(manifests: Manifests, family: Family) -> bool:
    """Whether its story has a trial plan, for which the whole cluster must have been read."""
    workloads = (manifests.workloads[item.ref] for item in family.workloads)
    return any(not (checks.is_admitted(w) or checks.is_over(w) or checks.is_paused(w)) for w in workloads)


def tell(
    manifests: Manifests, family: Family, directory: Directory, permissions: Permissions, clock: Clock
) -> Story:
    queueing, trial = (
        why_this_queue(manifests, family, directory, permissions),
        Trial(manifests, permissions, clock),
    )
    job, chapters = submitted(manifests, family), _chapters(manifests, family, permissions)
    for chapter in chapters[:TOLD_IN_FULL]:
        if chapter.state in WAITING:
            trial.add_to(chapter, manifests.items["Workload", family.job[1], chapter.workload])
    if not chapters and job and "uid" not in job.root["metadata"] and not _has_started(family):
        chapters = [Chapter("", JobState.NOT_SUBMITTED, ["It is not in a cluster yet."])]
        trial.add_to(chapters[0], job)
    chapters = chapters or [why_not_queued(manifests, family, queueing.local_queue, directory, permissions)]
    if chapters[0].state in _TOLD_BY_EVENTS:
        chapters[0].why += _warnings(manifests, family, permissions)
    for chapter in chapters:
        chapter.unblock = list(dict.fromkeys(chapter.unblock))
    return Story(
        *family.ref, queueing, chapters, [*permissions.report(), *map(sentence, manifests.warnings[:3])]
    )


def _has_started(family: Family) -> bool:
    return any("nodeName" in pod.root["spec"] for pod in family.pods)


def _chapters(manifests: Manifests, family: Family, permissions: Permissions) -> list[Chapter]:
    pods: dict[str, list[Item]] = defaultdict(list)
    for item in manifests.items.values():
        if item.kind == "Pod" and item.namespace == family.job[1]:
            pods[item.workload_name].append(item)
    unmarked = [pod for pod in family.pods if not pod.workload_name]
    chapters = []
    for item in family.workloads:
        own = [pod for pod in unmarked if len(family.workloads) == 1 or pod.ref in item.owner_refs]
        with blaming(item.place):
            chapters.append(
                chapter_of(manifests, manifests.workloads[item.ref], pods[item.name] + own, permissions)
            )
    return sorted(chapters, key=lambda chapter: (list(JobState).index(chapter.state), chapter.workload))


def _warnings(manifests: Manifests, family: Family, permissions: Permissions) -> list[str]:
    """The latest warning of each reason, as of a ResourceQuota that keeps pods from being created."""
    if not permissions.from_files:
        permissions.lacks("Event", loss="its warnings")
    about = {*family.members, *(item.ref for item in family.workloads)}
    latest = {}
    events = (item.root for item in manifests.items.values() if item.kind == "Event")
    for event in sorted(events, key=lambda event: event.text("lastTimestamp") or event.text("eventTime")):
        subject = event["involvedObject"]
        ref = (subject.text("kind"), subject.text("namespace"), subject.text("name"))
        is_current = ref not in manifests.items or manifests.items[ref].root["metadata"].text(
            "uid"
        ) == subject.text("uid")
        if (
            event.text("type") == "Warning"
            and event.text("reason") != _OUTDATED
            and ref in about
            and is_current
        ):
            latest[event.text("reason")] = event.text("message")
    return [sentence(f"Event {reason}: {text}") for reason, text in latest.items()][-_MOST_EVENTS:]
