"""Brings what is known of a Workload up to date with the cluster's objects, and gives its bookings."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from muster.cache import checks
from muster.cache.cache import Cache
from muster.cache.checks import State
from muster.capacity import growth
from muster.capacity.assumed import assume
from muster.capacity.bookings import Booking, Placements, bookings
from muster.gangs import elastic, tas
from muster.gangs.fitting import grown
from muster.model.errors import InputError
from muster.model.gang import Slot
from muster.model.workload import Workload
from muster.quota.assignments import FlavorAssignment, has_only_topologies, reserved_assignment
from muster.quota.preemption import Reservation
from muster.workload.decision import Decision, class_of
from muster.workload.info import WorkloadInfo
from muster.workload.placements import is_in_force, other_versions
from muster.workload.recovery import as_admitted, planned_gang, recovered
from muster.workload.reports import Cause, Evicted
from muster.workload.state import ClusterState
from muster.workload.stopping import unrun_bare_pods


def refresh(state: ClusterState, workload: Workload, known: WorkloadInfo | None) -> Decision:
    workload = growth.as_asked(state.cache, workload)
    if state.cache.queues.requeues_by_creation and "Evicted" in workload.conditions:
        workload = replace(workload, outlasts_timeouts=True)
    cache, queue = state.cache, workload.cluster_queue or state.cache.cluster_queue_of(workload)
    ours = _checks_of(cache, workload, queue)
    decision = Decision(state, known or WorkloadInfo(workload))
    before, reservation = decision.before, checks.reservation_of(workload) if ours else ""
    policy, found = before.policy, cache.queues.queues.get(queue)
    choices = found.flavors if found and has_only_topologies(found, cache.catalog) else ()
    with suppress(InputError):  # planning reports that; a running gang keeps the last good policy
        policy = tas.policy_on(workload, cache, cache.policy_for(ours[0]), choices) if ours else policy
    decision.update(workload=workload, checks=ours, policy=policy, queue=queue or before.queue)
    _count_quota(decision)
    if reservation != before.reservation:
        _begin(decision, reservation)
    elif not reservation and before.workload is not workload:
        _follow_edits(decision)
    if not before.checks:
        decision.info = recovered(cache, decision.info)
    _hold_whole_slice(decision)

    info = decision.info
    spec = info.assumed.spec if info.assumed and ours else None
    if spec and not is_in_force(spec, info):
        spec = None
    if reservation and checks.is_admitted(workload):
        spec = as_admitted(cache, info, spec)
    decision.update(assumed=assume(cache, workload, ours[0], spec) if spec else None)
    decision.update(vacated=_vacated(state, before, decision.info))
    info, job = decision.info, cache.job_of(workload)
    needs_shapes = (info.assumed and info.assumed.slots.unbound()) or other_versions(cache, info)
    decision.update(
        gang=planned_gang(cache, info) if needs_shapes else info.gang if spec else None,
        has_unrun_bare_pods=bool(unrun_bare_pods(state, info)),
        is_partial=bool(job and job.lowered)
        or any(pod_set.min_count and pod_set.count < pod_set.wanted_count for pod_set in workload.pod_sets),
    )
    return decision


def bookings_of(state: ClusterState, info: WorkloadInfo) -> Iterator[Booking]:
    others = other_versions(state.cache, info)
    needs_shapes = others or (info.assumed and info.assumed.slots.unbound())
    gang = grown(planned_gang(state.cache, info), info.history.observed) if needs_shapes else None
    lacks_room = info.wait is not None and info.wait.shortage
    placements = Placements(info.assumed, others, gang, info.hold, uses_assignment=not lacks_room)
    yield from bookings(state.cache, info.key, info.workload, placements, state.pods_of(info), state.now)


def _vacated(state: ClusterState, before: WorkloadInfo, info: WorkloadInfo) -> dict[Slot, str]:
    if not (before.assumed and info.assumed and before.reservation == info.reservation):
        return {}
    lost = {}
    for slot in sorted(info.assumed.slots.open()):
        if (pod := before.assumed.slots.pods_by_slot.get(slot)) and pod.node:
            lost[slot] = pod.uid
        elif slot in before.vacated:
            lost[slot] = before.vacated[slot]
    done = {pod.uid for pod in state.pods_of(info) if pod.phase == "Succeeded"} if lost else ()
    return {slot: uid for slot, uid in lost.items() if uid not in done}


def _checks_of(cache: Cache, workload: Workload, queue: str) -> tuple[str, ...]:
    """A check that already carries a plan stays first, even if another is added before it.

    Kueue lists a queue's checks only a moment after a Workload's creation, and some only after it has quota.
    """
    ours = list(filter(cache.is_ours, workload.checks))
    if not (ours or "Admitted" in workload.conditions) and (found := cache.queues.queues.get(queue)):
        flavors = [name for pod_set in workload.pod_sets for name in pod_set.flavors]
        ours = list(
            filter(cache.is_ours, found.checks_on(flavors) if workload.cluster_queue else found.checks)
        )
    return tuple(sorted(ours, key=lambda name: (not checks.updates_of(workload, name), name)))


def _count_quota(decision: Decision) -> None:
    cache, workload, before = decision.state.cache, decision.info.workload, decision.before
    if (reserved := workload.conditions.get("QuotaReserved")) is None:
        decision.update(assignment=None, quota=None)
    elif before.quota is None or (
        before.workload is not workload and _given(before.workload) != _given(workload)
    ):
        queue, since = workload.cluster_queue, reserved.timestamp("lastTransitionTime") or 0.0
        try:
            assignment = reserved_assignment(workload, cache.queues.queues.get(queue), cache.catalog)
        except InputError:  # planning reports that
            assignment = FlavorAssignment((), (), ())
        times = workload.queued_at, since
        quota = Reservation(workload.key, queue, assignment.usage, workload.priority, *times, workload.uid)
        decision.update(assignment=assignment, quota=quota)


def _hold_whole_slice(decision: Decision) -> None:
    """A hold stands for its gang's quota. That of a parked slice was made for the added pods alone."""
    info, hold = decision.info, decision.info.hold
    is_other = hold and hold.assignment and info.assignment and hold.assignment is not info.assignment
    if hold and is_other and elastic.grows_running_job(info.workload):
        decision.update(hold=replace(hold, assignment=info.assignment))


def _given(workload: Workload) -> object:
    counts = [(pod_set.flavors, pod_set.remaining_count) for pod_set in workload.pod_sets]
    return (
        workload.cluster_queue,
        workload.priority,
        counts,
        workload.conditions["QuotaReserved"].text("lastTransitionTime"),
    )


def _follow_edits(decision: Decision) -> None:
    """What was found for a Workload without quota holds only while it asks for the same, or for just that."""
    info, old, new = decision.info, decision.before.workload, decision.info.workload

    def asked(workload: Workload) -> object:
        pod_sets = [(pod_set.name, pod_set.template.raw, pod_set.min_count) for pod_set in workload.pod_sets]
        return workload.priority, workload.local_queue, pod_sets

    before, after = (tuple(pod_set.wanted_count for pod_set in workload.pod_sets) for workload in (old, new))
    if before == after and asked(old) == asked(new):
        return
    decision.update(edits=info.edits + 1)
    if not (info.is_nominee or info.hold):
        return
    decision.update(asks=info.asks + 1)
    nominated = info.nomination.assignment if info.nomination else None
    # Kueue follows a lowered Job in steps: with the count, and with the pods that have finished.
    job = decision.state.cache.job_of(new)
    sizes = after, (job.pods,) if job and job.lowered else tuple(one.spec_count for one in new.pod_sets)
    if asked(old) != asked(new) or not (nominated and nominated.counts in sizes):
        decision.update(wait=None, hold=None)


def _begin(decision: Decision, reservation: str) -> None:
    """The Workload has lost its reservation, or has a new one."""
    state, before = decision.state, decision.before
    was_stopped = before.verdict is not None and before.verdict.state is not State.READY
    if (
        before.reservation
        and decision.info.checks
        and checks.is_admitted(before.workload)
        and not was_stopped
    ):
        decision.reports.append(Evicted(before.key, class_of(state, before), Cause.KUEUE))
    if before.reservation and before.assumed and before.assumed.slots.pods_by_slot:
        decision.remember(stopped_at=state.now)
    # Kueue's reset of the check wipes the reason for a requeue, so that is kept until there is quota again.
    verdict = before.verdict if was_stopped and not reservation else None
    # What the solve for its quota has found holds for it when it is parked, unless that counted on new nodes.
    is_parked = verdict and verdict.state is State.PENDING and not before.policy.provisioning.has_autoscaler
    wait = before.wait if is_parked and before.wait and not before.wait.attempt.plan.awaits_release else None
    decision.update(
        reservation=reservation, verdict=verdict, wait=wait, problems={}, repairs={}, asks=before.asks + 1
    )
    if reservation:
        decision.update(
            assumed=None,
            gang=None,
            is_nominee=False,
            is_blocking=False,
            is_among_parked=False,
            is_passed_over=False,
            offered_at=0.0,
            is_left_to_kueue=False,
            why_no_nodes="",
        )
