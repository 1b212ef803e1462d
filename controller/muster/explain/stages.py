"""Where one Workload stands, read from what Kueue and Muster have written on it."""

import re
from collections.abc import Sequence

from muster.api import keys
from muster.api.placement import PlacementSpec, PlacementStatus
from muster.cache import checks
from muster.explain import advice
from muster.explain.placed import tell_placement, where
from muster.explain.pods import tell_pods
from muster.explain.story import WAITING, Chapter, JobState, Permissions, sentence, tell_start
from muster.model.fields import Fields
from muster.model.parking import is_gated_slice, is_parked, may_be_parked
from muster.model.quantity import format_amount
from muster.model.workload import Workload
from muster.offline import kueue
from muster.offline.manifests import Item, Manifests
from muster.offline.queues import cluster_queue
from muster.view.scene import job_name
from muster.view.text import counted, some
from muster.workload import waiting
from muster.workload.phase import Phase, phase
from muster.workload.placements import stored_for

_NO_ROOM = ("No room: ", "Undecided: ", "Cannot plan: ", "Waiting for room ")
_WHILE_PARKED = (*_NO_ROOM, "No quota: ", "Nominated: ", "Parked: ")
_PARKED = (
    "Muster has parked it: it holds no quota, keeps its place in the queue, and goes in once it can start."
)
_UNANSWERED = "Muster's controller must answer. If it does not, an administrator can run `muster doctor`."
_REQUEUED = re.compile(r"Requeued for \d+s: ")
_PASSED = "Passed through unpinned: "
_RETRIES = "Muster tries again whenever the cluster changes, so it starts as other jobs end."


def chapter_of(
    manifests: Manifests, workload: Workload, pods: Sequence[Item], permissions: Permissions
) -> Chapter:
    chapter = _stage(manifests, workload, pods, permissions)
    if chapter.state in WAITING and (status := _status_of(manifests, workload)):
        is_void = checks.seconds_of(status.latest_start) <= manifests.now and not permissions.from_files
        tell_start(chapter, status.expected_start, None if is_void else status.latest_start)
    return chapter


def _status_of(manifests: Manifests, workload: Workload) -> PlacementStatus | None:
    stored = manifests.cache.placements.get(workload.key)
    return stored.status if stored and (workload.uid in stored.owners or not stored.owners) else None


def _in_full(manifests: Manifests, workload: Workload, message: str) -> str:
    """The check has one sentence. The Placement has the rest, a few seconds later."""
    status = _status_of(manifests, workload)
    if not (status and status.detail and status.message == message):
        return message
    clauses = status.detail.split("; ")
    is_hopeful = "waiting for new nodes" in message or "gathering" in message
    said = tuple(clause.partition(" (")[0].partition(", which")[0] for clause in clauses)
    more = [clause for clause in message.split("; ")[1:] if not clause.startswith((*said, "some nodes "))]
    return waiting.told(status.detail, "; ".join(more), hopeful=is_hopeful)


def _stage(
    manifests: Manifests, workload: Workload, pods: Sequence[Item], permissions: Permissions
) -> Chapter:
    conditions, current = workload.conditions, _phase_of(manifests, workload)
    if current is Phase.FINISHED:
        ended = conditions.get("Finished")
        why = _said(f"It has finished ({ended.text('reason')})", ended) if ended else "It is being deleted."
        chapter = Chapter(workload.name, JobState.FINISHED, [why])
        _add_placement(chapter, manifests, workload, permissions)
        return chapter
    if checks.is_paused(workload):
        return _deactivated(workload)
    if is_parked(workload.raw) and "Admitted" not in conditions:
        return _parked(manifests, workload, permissions)
    if current is Phase.PENDING:
        return _queued(manifests, workload, permissions)
    if current is Phase.EVICTING and conditions.keys() & {"Evicted", "Admitted"}:
        unready = (check for check in workload.checks.values() if check.text("state") != checks.State.READY)
        why = _said("It is being evicted", conditions.get("Evicted") or next(unready, Fields(None)))
        why = (
            "It is being evicted by Muster, and keeps its place in the queue."
            if is_parked(workload.raw)
            else why
        )
        return Chapter(
            workload.name, JobState.STOPPING, [why], ["It is queued again once its pods have gone."]
        )
    if current in (Phase.ADMITTED, Phase.PASS_THROUGH):
        return _admitted(manifests, workload, pods, permissions)
    chapter = _reserved(manifests, workload)
    if current in (Phase.PLANNED, Phase.READY):
        _add_placement(chapter, manifests, workload, permissions)
    return chapter


def _phase_of(manifests: Manifests, workload: Workload) -> Phase:
    workload = kueue.completed(manifests, workload)
    ours = list(filter(manifests.cache.is_ours, workload.checks))
    return phase(workload, stored_for(manifests.cache, workload), ours)


def _said(lead: str, condition: Fields) -> str:
    return sentence(f"{lead}: {condition.text('message')}" if condition.text("message") else lead)


def _deactivated(workload: Workload) -> Chapter:
    messages = [check.text("message") for check in workload.checks.values()]
    rejections = [message for message in messages if "Rejected: " in message]
    why = [_said("Its Workload is not active", workload.conditions.get("Evicted", Fields(None)))]
    why += [sentence(message) for message in rejections if message not in why[0]]
    if not rejections and may_be_parked(workload.raw):
        why.append("Somebody has paused it. Muster has not parked it, and will not resume it.")
    patch = """--type merge -p '{"spec":{"active":true}}'"""
    again = f"Create the job again, or: kubectl patch kwl -n {workload.namespace} {workload.name} {patch}"
    return Chapter(workload.name, JobState.DEACTIVATED, why, [*advice.for_room(" ".join(rejections)), again])


def _parked(manifests: Manifests, workload: Workload, permissions: Permissions) -> Chapter:
    messages = (check.text("message") for check in workload.checks.values())
    said = next((message for message in messages if message.startswith(_WHILE_PARKED)), "")
    said = _missing_queue(manifests, workload, permissions) or _in_full(manifests, workload, said)
    is_for_room = said.startswith(_NO_ROOM)
    state = JobState.WAITING_FOR_ROOM if is_for_room else JobState.WAITING_FOR_QUOTA
    chapter = Chapter(workload.name, state, [_PARKED], is_parked=True)
    chapter.why.append(sentence(said.removeprefix("Parked: ")) if said else "Muster has yet to look at it.")
    chapter.why[-1] = chapter.why[-1][0].upper() + chapter.why[-1][1:]
    if (full := kueue.as_queued(manifests, workload).pod_sets[0].spec_count) > workload.pod_sets[
        0
    ].spec_count:
        chapter.why.append(
            f"Muster has lowered its Job from {full} to {workload.pod_sets[0].spec_count} pods."
        )
    if not is_for_room:
        chapter.why += _queue_facts(manifests, workload, said, permissions)
    chapter.unblock += [*advice.for_quota(said), *advice.for_room(said)] or [
        _RETRIES if said else _UNANSWERED
    ]
    if not is_gated_slice(workload.raw):
        pause = f"kubectl label kwl -n {workload.namespace} {workload.name} {keys.PARKED}-"
        chapter.why.append(f"To pause it, if you may edit Workloads: {pause}")
    return chapter


def _missing_queue(manifests: Manifests, workload: Workload, permissions: Permissions) -> str:
    """Without its queue it has no check on which Muster could say so."""
    local = manifests.get("LocalQueue", workload.local_queue, workload.namespace)
    if workload.checks or cluster_queue(manifests, workload.namespace, workload.local_queue):
        return ""
    kind, name = (
        ("ClusterQueue", local["spec"].text("clusterQueue"))
        if local
        else ("LocalQueue", workload.local_queue)
    )
    return "" if permissions.lacks(kind, loss="whether its queue exists") else f"{kind} {name} doesn't exist"


def _admitted(
    manifests: Manifests, workload: Workload, pods: Sequence[Item], permissions: Permissions
) -> Chapter:
    chapter = Chapter(workload.name, JobState.ADMITTED)
    messages = [check.text("message") for check in workload.checks.values()]
    if not _add_placement(chapter, manifests, workload, permissions):
        own = next((message for message in messages if message.startswith((_PASSED, "Placed "))), "")
        if any(pod_set.is_placed_by_kueue for pod_set in workload.pod_sets):
            chapter.why.append("Kueue's topology assignment says where its pods go.")
        elif not own.startswith("Placed "):
            chapter.why.append("Muster made no plan for it, so kube-scheduler chooses its nodes.")
        chapter.why.append(sentence(own) if own else "Its ClusterQueue gave it no check of Muster's.")
        if nodes := [node for pod in pods if (node := pod.root["spec"].text("nodeName"))]:
            chapter.why.append(f"Its pods are on {where(manifests, (), nodes)}.")
    chapter.why += [sentence(message) for message in messages if message.startswith("Stuck: ")]
    if not permissions.lacks("Pod", loss="whether its pods run"):
        chapter.state = tell_pods(chapter, manifests, workload, pods)
    evictions = Fields(workload.raw)["status"]["schedulingStats"].each("evictions")
    # Parking counts as a deactivation, also before a first start.
    stops = {
        one.text("reason"): one.integer("count") for one in evictions if one.text("reason") != "Deactivated"
    }
    if sum(stops.values()) > 1:
        causes = ", ".join(f"{count} for {reason}" for reason, count in stops.items())
        chapter.why.append(f"Kueue has evicted it before: {causes}.")
    return chapter


def _add_placement(
    chapter: Chapter, manifests: Manifests, workload: Workload, permissions: Permissions
) -> bool:
    stored = manifests.get("Placement", workload.name, workload.namespace)
    if not stored:
        if workload.checks:
            permissions.lacks("Placement", loss="Muster's plan for it")
        return False
    placement = stored["spec"].parse(PlacementSpec)
    chapter.nodes = {pod_set.name: pod_set.nodes for pod_set in placement.pod_sets}
    chapter.why += tell_placement(manifests, workload, placement, permissions) if placement.pod_sets else []
    return bool(placement.pod_sets)


def _reserved(manifests: Manifests, workload: Workload) -> Chapter:
    chapter = Chapter(workload.name, JobState.WAITING_FOR_CHECK)
    chapter.why.append(f"It has quota in the ClusterQueue {workload.cluster_queue}.")
    for name, check in workload.checks.items():
        message = _in_full(manifests, workload, check.text("message"))
        if message.startswith(_NO_ROOM) or _REQUEUED.match(message):
            chapter.state = JobState.WAITING_FOR_ROOM
            chapter.why.append(sentence(message))
            chapter.unblock += advice.for_room(message) or [_RETRIES]
        elif check.text("state") != checks.State.READY:
            chapter.why.append(_said(f"The AdmissionCheck {name} is {check.text('state')}", check))
            if not message.startswith("Waiting for AdmissionCheck"):
                chapter.unblock.append(
                    f"The controller of {name} must answer. If it does not, an administrator can run "
                    "`muster doctor`."
                )
    states = {check.text("state") for check in workload.checks.values()}
    if states == {checks.State.READY}:
        chapter.why.append("Its AdmissionChecks are Ready, so Kueue is to admit it next.")
    return chapter


def _queued(manifests: Manifests, workload: Workload, permissions: Permissions) -> Chapter:
    status, evicted = Fields(workload.raw)["status"], workload.conditions.get("Evicted")
    messages = [check.text("message") for check in workload.checks.values()]
    requeued = next(filter(_REQUEUED.match, messages), "")
    if (status["requeueState"].timestamp("requeueAt") or 0) > manifests.now:
        why = [sentence(requeued) if requeued else _said("It was evicted", evicted or Fields(None))]
        why.append(
            f"It holds no quota, and returns to the queue at {status['requeueState'].text('requeueAt')}."
        )
        return Chapter(
            workload.name, JobState.REQUEUED, why, advice.for_room(requeued) or ["Wait until then."]
        )
    verdict = next((c for c in status.each("conditions") if c.text("type") == "QuotaReserved"), Fields(None))
    said = verdict.text("message")
    is_news = said and not (evicted and said == evicted.text("message"))
    why = [sentence(f"Kueue says: {said}") if is_news else "Kueue has not come to it yet."]
    unblock = advice.for_quota(said) if is_news else []
    if evicted:
        why.append(
            sentence(f"Before that: {requeued}") if requeued else _said("It was evicted before", evicted)
        )
    why += _queue_facts(manifests, workload, said, permissions)
    turn = "It gets its turn after the Workloads ahead of it."
    return Chapter(workload.name, JobState.WAITING_FOR_QUOTA, why, unblock or [turn])


def _queue_facts(manifests: Manifests, workload: Workload, said: str, permissions: Permissions) -> list[str]:
    name = Fields(workload.raw)["spec"].text("queueName")
    found, rank = [], (-workload.priority, workload.created)
    others = [
        other
        for other in manifests.workloads.values()
        if (other.namespace, Fields(other.raw)["spec"].text("queueName")) == (workload.namespace, name)
        and not (checks.is_over(other) or checks.is_paused(other))
    ]
    if holders := [job_name(other) for other in others if "QuotaReserved" in other.conditions]:
        found.append(f"In its LocalQueue, quota is held by {some(holders, 5)}.")
    if ahead := sum("QuotaReserved" not in w.conditions and (-w.priority, w.created) < rank for w in others):
        found.append(f"It is behind {counted(ahead, 'waiting Workload')} of its LocalQueue.")
    if not manifests.get("LocalQueue", name, workload.namespace) or permissions.lacks(
        "ClusterQueue", loss="the quota"
    ):
        return found
    if (queue := cluster_queue(manifests, workload.namespace, name)) is None:
        return found
    if queue.is_strict and "StrictFIFO" not in said:
        found.append("Its ClusterQueue is StrictFIFO: nothing passes a Workload that waits at its head.")
    reserved = {
        (flavor.text("name"), entry.text("name")): entry.amount("total", entry.text("name"))
        for flavor in manifests.get("ClusterQueue", queue.name)["status"].each("flavorsReservation")
        for entry in flavor.each("resources")
    }
    for (flavor, resource), quota in queue.quotas.items():
        is_named = re.search(rf"{re.escape(resource)} (in|of) flavor {re.escape(flavor)}(,|;|$)", said)
        if is_named and (flavor, resource) in reserved:
            taken, most = (format_amount(resource, n) for n in (reserved[flavor, resource], quota.nominal))
            found.append(f"Of its ClusterQueue's {most} {resource} in {flavor}, {taken} are reserved.")
    return found
