"""The life of a hold: it is stored first, then its victims are evicted, and in the end it expires."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

from muster.api.placement import HoldReason
from muster.cache import checks
from muster.cache.slices import predecessor
from muster.cache.snapshot import Snapshot
from muster.cache.writes import Key
from muster.capacity.bookings import Kind
from muster.capacity.holds import Hold, bookings_of
from muster.model.gang import Gang
from muster.model.node_pods import NodePod
from muster.model.parking import is_gated_slice
from muster.model.victims import node_pods_of
from muster.scheduling import wording
from muster.scheduling.admitted import AdmittedWorkload, AdmittedWorkloads, is_stuck, key_of
from muster.scheduling.candidates import Candidates
from muster.scheduling.postfilter import COOL_DOWN_SECONDS, PostFilter
from muster.solver.verify import violations
from muster.workload.decision import Decision
from muster.workload.gangs import request_for
from muster.workload.info import WorkloadInfo
from muster.workload.phase import Phase
from muster.workload.queue_order import count_unsolved
from muster.workload.recovery import gang_to_be
from muster.workload.reports import Cause
from muster.workload.state import ClusterState

_DELETION_SECONDS = 2.0
"""How long a deleted job may keep its quota. Its pods are often seen to go before its Workload is."""
_LOOK_AGAIN_SECONDS = 0.5


def admitted_workloads(
    infos: Mapping[Key, WorkloadInfo], snapshot: Snapshot, but: Key | None = None
) -> dict[Key, AdmittedWorkload]:
    """Those that have been given room. The victims of all holds, `but` one, are as good as gone."""
    holds = (info.hold for key, info in infos.items() if info.hold and key != but)
    to_evict = {victim.key for hold in holds for victim in _still_to_evict(infos, hold)}
    # Kueue stops no pod of a slice that another is waiting to replace. One behind Muster's gate then does.
    waiting = (info.workload for info in infos.values() if not info.assumed)
    successors = {predecessor(workload): workload for workload in waiting}
    replaced = {key for key, workload in successors.items() if key and not is_gated_slice(workload.raw)}
    return {
        key: AdmittedWorkload(
            info.workload,
            evictable=bool(info.checks) and not info.has_unrun_bare_pods and key not in replaced,
            is_protected=bool(info.protected_until) or info.is_preempting_to_repair or info.is_within_min_run,
            keeps_pods=key in replaced,
            successor=successors[key].key if key in successors else None,
            leaving=key in to_evict or info.is_leaving,
            gang=partial(_movable_gang, snapshot, info),
            assignment=info.assignment,
            quota=info.quota if info.is_settled else None,
        )
        for key, info in infos.items()
        if info.assumed or info.is_settled or _has_pods_left(snapshot, info)
    }


def review(decision: Decision) -> None:
    """End a hold whose time is up, and have the gang tried again when time alone changes the answer."""
    state, info = decision.state, decision.info
    if info.protected_until and (not _is_starting(info) or decision.is_past(info.protected_until)):
        decision.update(protected_until=0.0)
    decision.update(is_within_min_run=_is_within_min_run(decision))
    if (hold := info.hold) and not _is_wanted(state, info, hold):
        decision.drop_hold()
    elif hold and decision.is_past(hold.expires):
        if hold.reason is HoldReason.NOMINATED:
            decision.update(hold=None, is_passed_over=True)
        else:
            decision.drop_hold()
            decision.update(hold_backoff={**info.hold_backoff, hold.clears: hold.backoff_until(state.now)})
    info = decision.info
    if (wait := info.wait) and not wait.attempt.plan.unresolvable and not wait.is_fault:
        for moment in _turning_points(info, state.now):
            if wait.attempt.at < moment <= state.now:
                decision.outdate_attempt()
            elif moment > state.now:
                decision.wake(moment)


def evict_victims(decision: Decision) -> None:
    """After a last look, since much may have changed since the hold was planned."""
    state, info, hold = decision.state, decision.info, decision.info.hold
    if hold is None or not (victims := _still_to_evict(state.workloads, hold)):
        return
    if info.wait and info.phase is Phase.EVICTING:  # it is on its way to other flavors
        return
    if info.is_preempting_to_repair and not (info.attempt and _has_surely_lost_pods(decision, hold)):
        return
    is_moving = hold.reason is HoldReason.DEFRAGMENTING
    has_places = not is_moving or all(victim.hold for victim in victims)
    if not (info.attempt and has_places) or (needed := _needed(state, info, hold, victims)) is None:
        decision.drop_hold()
        return
    if info.attempt.generation != state.capacity_generation and info.attempt.at <= hold.since:
        decision.wants_plan = info.is_waiting  # room may have come free during the search for victims
        return
    if state.now < hold.since + _patience(state, hold, needed):
        decision.wake(state.now + _LOOK_AGAIN_SECONDS)
        return
    if spared := {victim.key for victim in victims} - {victim.key for victim in needed}:
        decision.update(
            hold=replace(hold, victims={key: hold.victims[key] for key in hold.victims if key not in spared})
        )
    for victim in needed:
        eviction, reason = Decision(state, victim), wording.eviction(hold, victim.workload.priority)
        if is_moving:
            eviction.remember(moved_at=(*victim.history.moved_at, state.now))
        eviction.give_back(reason, cause=Cause.MOVED if is_moving else Cause.PREEMPTED)
        decision.evictions.append(eviction)


def has_victims_to_evict(state: ClusterState, info: WorkloadInfo) -> bool:
    return bool(info.hold and _still_to_evict(state.workloads, info.hold))


def has_lost_its_room(state: ClusterState, info: WorkloadInfo) -> bool:
    """Whether the plan of its hold would fail even without its victims and the pods that are leaving."""
    assert info.hold is not None
    pods = state.cluster.node_pods
    gone = [*pods.terminating(), *(pod for key in info.hold.victims for pod in pods.of_workload(*key))]
    leaving = {pod.key: pod for pod in gone if not is_stuck(pod, state.now)}
    return not _fits_without(state, info, info.hold, leaving.values())


def cleared_room(state: ClusterState, but: Key) -> list[NodePod]:
    """The room that others were evicted for, which a repair must not take."""
    return bookings_of(hold for key, hold in state.holds.items() if hold.clears and key != but)


def keeps_quota_until(info: WorkloadInfo) -> float:
    """A gang for which others are leaving must be there when they have gone."""
    return info.hold.expires if info.hold and info.hold.clears else -math.inf


def _is_within_min_run(decision: Decision) -> bool:
    """That of a Workload which has its room, and has yet to be admitted, is still to begin."""
    info, seconds = decision.info, decision.info.policy.min_run_seconds
    if not seconds or (started := info.workload.admitted_at) is None:
        return bool(seconds and info.assumed)
    return not decision.is_past(started + seconds)


def _is_starting(info: WorkloadInfo) -> bool:
    if info.assumed is None:
        return False
    slots = info.assumed.slots
    return bool(slots.unbound()) or any(pod.phase == "Pending" for pod in slots.pods_by_slot.values())


def _has_pods_left(snapshot: Snapshot, info: WorkloadInfo) -> bool:
    """Whether it is admitted, or was evicted and may still take room."""
    conditions = info.workload.conditions
    if "Evicted" in conditions and info.quota is None:
        return bool(snapshot.cluster.node_pods.of_workload(*info.key))
    return "Admitted" in conditions or "Evicted" in conditions


def _is_wanted(state: ClusterState, info: WorkloadInfo, hold: Hold) -> bool:
    if state.shadow or not info.checks or checks.is_paused(info.workload):
        return False
    if hold.reason is HoldReason.MOVING and info.phase in (Phase.PLANNED, Phase.READY, Phase.ADMITTED):
        return any(info.key in other.victims for other in state.holds.values())
    if hold.reason is HoldReason.REPAIRING and not _lacks_just(info, hold.gang):
        return False
    return (hold.clears or info.policy.holds.enabled) and not _waits_in_vain(state, hold)


def _has_surely_lost_pods(decision: Decision, hold: Hold) -> bool:
    """A new leader's watch may show pods as gated that the last one has pinned."""
    info = decision.info
    return bool(info.vacated) or decision.is_past(hold.since + info.policy.repair_timeout_seconds)


def _lacks_just(info: WorkloadInfo, gang: Gang) -> bool:
    """Whether it runs, and lacks the very pods that are open in this gang."""
    slots = info.assumed.slots.open() if info.assumed and info.phase is Phase.ADMITTED else None
    return slots == frozenset(slot for slot, _ in gang.open_slots())


def _waits_in_vain(state: ClusterState, hold: Hold) -> bool:
    """Whether it counts on a Workload that was to leave for another cause, and now stays."""
    return not hold.by_kueue and any(
        victim.quota and victim.quota.reserved_at <= hold.since and not victim.is_leaving
        for key, reservation in hold.victims.items()
        if not reservation and (victim := state.workloads.get(key))
        if not any(other.victims.get(key) == victim.reservation != "" for other in state.holds.values())
    )


def _turning_points(info: WorkloadInfo, now: float) -> list[float]:
    moments, hold = list(info.hold_backoff.values()), info.hold
    if hold and hold.clears:  # pods that are leaving can get stuck, which no event tells
        rounds = (now - hold.since) // COOL_DOWN_SECONDS
        moments += [hold.since + COOL_DOWN_SECONDS * number for number in (rounds, rounds + 1) if number]
    return moments


def _still_to_evict(infos: Mapping[Key, WorkloadInfo], hold: Hold) -> list[WorkloadInfo]:
    return [
        victim
        for key, reservation in hold.victims.items()
        if reservation and (victim := infos.get(key)) and victim.reservation == reservation
        if not victim.is_leaving
    ]


def _needed(
    state: ClusterState, info: WorkloadInfo, hold: Hold, due: list[WorkloadInfo]
) -> list[WorkloadInfo] | None:
    """The victims, less those whose quota it no longer needs. None if evicting them is no longer right."""
    load = partial(admitted_workloads, state.workloads, state.cache, info.key)
    admitted, victims = AdmittedWorkloads(state.cache, load, state.now), [victim.key for victim in due]
    request = request_for(state, info, replace(hold.gang, priority=info.workload.priority))
    candidates = Candidates(admitted, request.gang)
    assignment = info.assignment if info.is_preempting_to_repair else hold.assignment
    if hold.reason is HoldReason.DEFRAGMENTING:
        offer = candidates.to_move()
    elif assignment and info.policy.preemption.enabled and info.queue in state.cache.queues.queues:
        quota = PostFilter(
            state.cache, admitted, state.holds, state.now, usage=state.settled.by_queue
        ).quota_for(request)
        count_unsolved(state, info, quota)
        offer = candidates.to_preempt(quota, request.reservation(assignment))
    else:
        return None
    if (chosen := offer.named(victims)) is None or not offer.permits(chosen):
        return None
    fewest = chosen
    if hold.reason is HoldReason.PREEMPTING and info.wait and info.wait.attempt.at > hold.since:
        taken = {name for victim in chosen for name in victim.takes}
        for victim in reversed(chosen):
            is_for_quota = victim.name not in taken and _is_elsewhere(hold, victim.node_pods)
            if is_for_quota and offer.permits(fewer := [other for other in fewest if other is not victim]):
                fewest = fewer
    for choice in [fewest] if fewest is chosen else [fewest, chosen]:
        admitted.evicting = set(filter(None, map(key_of, choice)))
        if _fits_without(state, info, hold, node_pods_of(admitted.departing())):
            return [victim for victim in due if victim.key in admitted.evicting]
    return None


def _fits_without(state: ClusterState, info: WorkloadInfo, hold: Hold, gone: Iterable[NodePod]) -> bool:
    own = (booking.node_pod for booking in state.ledger.of(info.key) if booking.kind is Kind.PLANNED)
    cleared = state.cluster.without([*gone, *own])
    return not violations(cleared, hold.gang, hold.plan, state.cache.levels(info.policy))


def _patience(state: ClusterState, hold: Hold, victims: list[WorkloadInfo]) -> float:
    """How long to wait for Workloads whose pods show that they are about to end by themselves.

    A job that is stopped before its controller has counted its finished pods does their work again.
    """
    if any({pod.phase for pod in state.pods_of(victim)} == {"Succeeded"} for victim in victims):
        return min(COOL_DOWN_SECONDS, hold.expires - hold.since) / 2  # at either, the hold may be made anew
    return _DELETION_SECONDS if _awaits_quota(state, hold, victims) else 0.0


def _awaits_quota(state: ClusterState, hold: Hold, victims: list[WorkloadInfo]) -> bool:
    """Whether a victim is to go for quota alone, while a job whose pods are all leaving still has some."""
    pods_of, tree = state.cluster.node_pods.of_workload, state.cache.queues
    if not (hold.assignment and any(_is_elsewhere(hold, pods_of(*victim.key)) for victim in victims)):
        return False
    return any(
        {pod.terminating for pod in pods_of(*key)} == {True}
        for key, info in state.workloads.items()
        if info.quota and info.phase is Phase.ADMITTED and key not in hold.victims and not info.is_leaving
        if tree.share_quota(info.quota.queue, hold.queue)
        if not info.quota.usage.keys().isdisjoint(hold.assignment.usage)
    )


def _is_elsewhere(hold: Hold, pods: Iterable[NodePod]) -> bool:
    return all(pod.node not in hold.nodes for pod in pods)


def _movable_gang(snapshot: Snapshot, info: WorkloadInfo) -> Gang | None:
    """Not if it would come back larger, or as other Workloads, as one does whose pods Kueue deletes."""
    is_pods = any(owner.kind == "Pod" for owner in info.workload.owners) or not info.workload.owners
    is_known = info.key in snapshot.predicted or (info.assumed and not is_pods)
    gang = gang_to_be(snapshot, info, []) if is_known and info.checks and not info.is_partial else None
    return replace(gang, fixed_slots=info.workload.spare_slots()) if gang else None
