"""A Workload that has quota and no plan: what it says, and how long it keeps the quota."""

import math
from dataclasses import replace

from muster.api.provisioning import Method
from muster.cache.checks import State
from muster.gangs import elastic
from muster.model.gang import Gang
from muster.model.plan import Plan, Verdict
from muster.scheduling.wording import HOPELESS
from muster.workload import holding
from muster.workload.decision import Decision
from muster.workload.info import Attempt, Wait, WorkloadInfo
from muster.workload.reports import Outcome

UNPINNED = "there is no room for it, and its pending pods are to bring the nodes"

_MESSAGE_SECONDS = 5.0
"""The least time between two changes of the reason shown, each of which is a write and an event."""
_FAULT_SECONDS = 5.0
"""How long a Workload that cannot be planned at all keeps its quota, in case a watch was merely behind."""
_RELEASE_SECONDS = 60.0  # so that a gang whose Placement is refused gives way first
_RELEASING = "Waiting for room that another Workload is giving up"


def defer(decision: Decision, attempt: Attempt, hint: str) -> None:
    """Note that a solve has found no plan."""
    plan, earlier = attempt.plan, decision.info.wait
    seconds = decision.info.policy.waiting.keep_quota_seconds
    shortage = bool(earlier and earlier.shortage)
    if plan.awaits_release:
        reason = earlier.reason if earlier and shortage else _RELEASING
        _wait(decision, Wait(attempt, reason, max(seconds, _RELEASE_SECONDS), shortage))
        return
    is_proved = plan.verdict is Verdict.NO_FIT
    reason = f"{'No room' if is_proved else 'Undecided'}: {plan.reason}{hint}"
    # A gang needs the quota that goes with the headroom.
    _wait(decision, Wait(attempt, reason, 0 if plan.blocked_by_headroom else seconds, shortage or is_proved))


def fault(decision: Decision, problem: str) -> None:
    """Note that no plan can be sought."""
    attempt = Attempt(
        Plan(Verdict.UNDECIDED, problem), decision.state.capacity_generation, decision.state.now
    )
    seconds = min(_FAULT_SECONDS, decision.info.policy.waiting.keep_quota_seconds)
    _wait(decision, Wait(attempt, f"Cannot plan: {problem}", seconds, is_fault=True))


def keep_waiting(decision: Decision) -> None:
    """Say why it waits, and give its quota back when its time is up."""
    state, info = decision.state, decision.info
    assert info.wait is not None
    status = state.provisioning.get(info.reservation) if info.wait.shortage else None
    reason = told(info.wait.reason, status.text, hopeful=status.hopeful) if status else info.wait.reason
    shown, cleared_by = _show(decision, info.wait, reason), holding.keeps_quota_until(info)
    limit = info.policy.waiting.deadline_seconds
    if elastic.grows_running_job(info.workload):
        decision.answer(State.PENDING, f"{shown}; the job runs on at its present size")
    elif limit and decision.is_past(max(cleared_by, info.waiting_since + limit)):
        decision.reject(f"it has waited longer than the deadline of {limit}s. {reason}")
    elif holder := holding.starved_holder(state, info):
        decision.requeue(f"{'/'.join(holder)} needs the quota. {reason}")
    elif not (status and status.hopeful) and decision.is_past(
        max(cleared_by, could_act_since(info) + info.wait.keeps_quota_seconds)
    ):
        decision.requeue(reason)
    else:
        decision.answer(State.PENDING, shown)


def could_act_since(info: WorkloadInfo) -> float:
    """When it had its quota and the answers of all other checks."""
    marks = [check for name, check in info.workload.checks.items() if name not in info.checks]
    marks.append(info.workload.conditions["QuotaReserved"])
    return max(mark.timestamp("lastTransitionTime") or 0.0 for mark in marks)


def goes_unpinned(method: Method, gang: Gang) -> bool:
    """Not if it requires a topology, to which nothing would then keep its pods."""
    is_confined = any(rule.required for rule in gang.topology_requests) or any(
        p.slices for p in gang.pod_sets
    )
    is_spread = any(spread.required for spread in gang.gang_spreads)
    return method is Method.ADMIT_UNPINNED and not (is_confined or is_spread)


def told(reason: str, status: str, *, hopeful: bool) -> str:
    """The reason why a gang has no room, with what is being done to get nodes for it."""
    return "; ".join(filter(None, (reason.replace(f"; {HOPELESS}", "") if hopeful else reason, status)))


def _wait(decision: Decision, wait: Wait) -> None:
    earlier = decision.info.wait
    decision.update(wait=replace(wait, shown=earlier.shown, shown_at=earlier.shown_at) if earlier else wait)


def _show(decision: Decision, wait: Wait, reason: str) -> str:
    """The reason, or the last one if that was new a moment ago."""
    now = decision.state.now
    if wait.shown == reason:
        return reason
    if now < wait.shown_at + _MESSAGE_SECONDS:
        decision.wake(wait.shown_at + _MESSAGE_SECONDS)
        return wait.shown
    is_news = reason != _RELEASING
    decision.update(wait=replace(wait, shown=reason, shown_at=now if is_news else -math.inf))
    if is_news:
        decision.log(Outcome.WAITING, reason)
        decision.warn("CannotPlan" if wait.is_fault else "NoRoom", reason)
    return reason
