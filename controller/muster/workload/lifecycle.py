"""What is decided for a Workload in each phase."""

from collections.abc import Callable

from muster.cache import checks
from muster.cache.checks import State
from muster.gangs import required
from muster.model.fields import Fields
from muster.model.parking import is_parked
from muster.workload import (
    admission,
    eviction,
    former_tas,
    holding,
    parking,
    replicas,
    running,
    stalled,
    steered,
    waiting,
)
from muster.workload.decision import Decision
from muster.workload.info import PlanProblem, WorkloadInfo
from muster.workload.orphans import stale_pods
from muster.workload.phase import Phase
from muster.workload.placements import PROBLEM_STORED_SECONDS, keeps_slots_until
from muster.workload.reports import Cause
from muster.workload.state import ClusterState

_PAUSE_AFTER_ERROR_SECONDS = 5.0
_VERDICT_SECONDS = 15.0
_KUEUES_RESET = "Reset to Pending"
_DESPITE_BOUND_PODS = {PlanProblem.STALE_PODS, PlanProblem.MEMBER_FAILED}
"""The problems for which a gang is stopped although all its pods have nodes."""


def decide(state: ClusterState, info: WorkloadInfo) -> Decision:
    decision = Decision(state, info)
    if _withdraws_verdict(decision):
        return decision
    holding.review(decision)
    steered.drop_stale_label(decision)
    if steered.awaits_queue(state, info):
        decision.update(is_nominee=False, is_blocking=False, wait=None, hold=None)
        decision.answer(State.PENDING, "Parked: its queue does not exist")
    elif info.checks and State.REJECTED not in _states(info):
        _BY_PHASE[info.phase](decision)
    else:
        steered.release(decision)
    stalled.take_over(decision)
    replicas.withdraw_nomination(decision)
    holding.evict_victims(decision)
    steered.keep_requeues(decision)
    _wake_to_store(decision)
    return decision


def decide_after_error(state: ClusterState, info: WorkloadInfo, error: Exception) -> Decision:
    """It keeps any room that it has. If this goes on, its pods are better off unpinned than gated."""
    decision = Decision(state, info)
    decision.wake(state.now + _PAUSE_AFTER_ERROR_SECONDS)
    if info.awaits_plan:
        waiting.fault(decision, f"internal error: {error!r}")
        admission.let_assignment_stand(decision)
        if verdict := decision.info.verdict:
            decision.answer(State.READY, verdict.message)
        else:
            waiting.keep_waiting(decision)
    elif info.phase in (Phase.PARKED, Phase.PENDING):
        decision.update(is_left_to_kueue=True, hold=None)
        steered.release(decision)
    elif info.assumed and decision.has_lasted(PlanProblem.INTERNAL_ERROR, info.policy.repair_timeout_seconds):
        pods = [*state.pods_of(info), *stale_pods(state, info)]
        free = (pod for pod in pods if pod.gated and not required.needs_pin(pod.raw))
        decision.writes += map(state.cache.pods.release, free)
    return decision


def _withdraws_verdict(decision: Decision) -> bool:
    """A Retry or Rejected that could not be written is decided anew, since its cause may have passed."""
    state, info = decision.state, decision.info
    if not (info.reservation and info.verdict and info.history_before) or checks.is_leaving(info.workload):
        return False
    if info.verdict.state is State.READY:
        return False
    if not (_has_lost_its_cause(state, info) or decision.is_past(info.verdict_at + _VERDICT_SECONDS)):
        return False
    decision.update(verdict=None)
    decision.remember(broken_plans=info.history_before.broken_plans, moved_at=info.history_before.moved_at)
    decision.enqueued += [*state.holds, info.key]
    return True


def _has_lost_its_cause(state: ClusterState, info: WorkloadInfo) -> bool:
    """Whether it is a victim that no hold wants any more, or had a broken plan and is now bound whole.

    A write that is in flight or was accepted is waited for. One that has failed is not sent again.
    """
    if (sent := state.cache.pending.get(("Workload", info.key))) and not sent.has_failed:
        return False
    if info.verdict_cause in (Cause.PREEMPTED, Cause.MOVED):
        return not any(info.key in hold.victims for hold in state.holds.values())
    is_whole = info.assumed is not None and not info.assumed.slots.unbound()
    was_broken = info.history_before and info.history.broken_plans != info.history_before.broken_plans
    return bool(is_whole and was_broken and _DESPITE_BOUND_PODS.isdisjoint(info.problems))


def _without_quota(decision: Decision) -> None:
    if not former_tas.take_over_requests(decision):
        parking.without_quota(decision)


def _pending(decision: Decision) -> None:
    _without_quota(decision)
    _reset_check(decision)


def _reset_check(decision: Decision) -> None:
    """Kueue would admit on a stale Ready, and never reserve again while a Retry stands."""
    info = decision.info
    is_reset, check = _states(info) == {State.PENDING}, info.checks[0]
    if info.verdict or not is_reset or checks.updates_of(info.workload, check):
        kept = info.workload.checks.get(check, Fields(None)).text("message") if is_reset else ""
        kept = "" if kept.startswith(_KUEUES_RESET) else kept
        decision.answer(State.PENDING, info.verdict.message if info.verdict else kept or "Waiting for quota")


def _pass_through(decision: Decision) -> None:
    info = decision.info
    if former_tas.has_lost_node(decision):
        return
    if info.verdict and not checks.is_admitted(info.workload):
        decision.answer(State.READY, info.verdict.message)
    elif _states(info) != {State.READY}:
        decision.answer(State.READY, "Passed through unpinned: it was already admitted")


def _evicting(decision: Decision) -> None:
    if "Evicted" in decision.info.workload.conditions:
        parking.before_requeue(decision)
        if not is_parked(decision.info.workload.raw) or _is_victim(decision.info):
            _reset_check(decision)
    else:
        eviction.complete(decision)


def _is_victim(info: WorkloadInfo) -> bool:
    """Any other that is being parked says why once it has no quota, when that write meets none of Kueue's."""
    return "Admitted" in info.workload.conditions


def _states(info: WorkloadInfo) -> set[str]:
    return {checks.state_of(info.workload, name) for name in info.checks}


def _wake_to_store(decision: Decision) -> None:
    problems = (since + PROBLEM_STORED_SECONDS for since in decision.info.problems.values())
    for due in (*problems, keeps_slots_until(decision.state, decision.info)):
        if due > decision.state.now:
            decision.wake(due)


_BY_PHASE: dict[Phase, Callable[[Decision], None]] = {
    Phase.PENDING: _pending,
    Phase.PARKED: _without_quota,
    Phase.QUOTA_RESERVED: admission.quota_reserved,
    Phase.PLANNED: admission.planned,
    Phase.READY: admission.ready,
    Phase.ADMITTED: running.admitted,
    Phase.PASS_THROUGH: _pass_through,
    Phase.EVICTING: _evicting,
}
