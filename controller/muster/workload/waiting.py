"""A Workload for which no plan has been found: what it says, and whether it keeps its quota."""

import math
from dataclasses import replace

from muster.api.placement import HoldReason
from muster.api.provisioning import Method
from muster.cache import steering
from muster.cache.checks import State
from muster.gangs import elastic
from muster.model.gang import Gang
from muster.model.plan import Plan, Verdict
from muster.scheduling.needs import Needs
from muster.scheduling.remedies import Remedy
from muster.scheduling.wording import UNRESOLVABLE
from muster.workload import declined, holding, messages
from muster.workload.decision import Decision
from muster.workload.gangs import could_act_since
from muster.workload.info import Attempt, Wait, WorkloadInfo
from muster.workload.reports import Outcome

UNPINNED = "no room was found for it, and its pending pods are to bring the nodes"

_MESSAGE_SECONDS = 5.0
"""The least time between two changes of the reason shown, each of which is a write."""
_PARKED_MESSAGE_SECONDS = 60.0
"""The same for a parked Workload, as long as only the numbers in its reason change."""
_FAULT_SECONDS = 5.0
"""How long a Workload that cannot be planned at all keeps its quota, in case a watch was merely behind."""
_PROVISIONED_SECONDS = 60
"""For the nodes of Kueue's provisioning check to become usable. A new reservation would order them again."""
_RELEASE_SECONDS = 60.0  # so that a gang whose Placement is refused gives way first
_RELEASING = "Waiting for room that another Workload is giving up"
_NO_ROOM, _NO_QUOTA, _NOMINATED = "No room", "No quota", "Nominated"


def defer(decision: Decision, attempt: Attempt, hint: str) -> None:
    """Note that a solve has found no plan."""
    plan, earlier, info = attempt.plan, decision.info.wait, decision.info
    seconds = info.policy.waiting.keep_quota_seconds
    if decision.state.cache.kueue_provisions(info.workload.checks):
        seconds = max(seconds, _PROVISIONED_SECONDS)
    shortage = bool(earlier and earlier.shortage and info.reservation)
    if plan.verdict is not Verdict.UNDECIDED or plan.has_failed:
        decision.update(undecided_searches=0)
    elif attempt.generation >= 0:  # or its search was overtaken
        decision.update(undecided_searches=info.undecided_searches + 1)
    if not (nomination := attempt.remedy.nomination):
        decision.update(is_passed_over=False)
    if plan.awaits_release:
        reason = earlier.reason if earlier and shortage else _RELEASING
        _wait(decision, Wait(attempt, reason, max(seconds, _RELEASE_SECONDS), shortage))
        return
    lead = _NO_QUOTA if plan.lacks_quota else _NO_ROOM if plan.verdict is Verdict.NO_FIT else "Undecided"
    is_clearing = info.hold and info.hold.reason is not HoldReason.NOMINATED
    if nomination and nomination.assignment and not (info.reservation or is_clearing):
        _wait(decision, Wait(attempt, f"{_NOMINATED}: it goes to Kueue's queue once its quota is free", 0))
        return
    seconds = 0 if plan.lacks_quota else seconds  # it is held for an earlier gang
    shortage |= lead == _NO_ROOM or decision.info.stays_undecided
    _wait(decision, Wait(attempt, f"{lead}: {plan.reason}{hint}", seconds, shortage))


def fault(decision: Decision, problem: str) -> None:
    """Note that no plan can be sought."""
    state, info = decision.state, decision.info
    remedy = Remedy(needs=Needs(info.queue, info.workload.priority, likeness=info.key))
    attempt = Attempt(Plan(Verdict.UNDECIDED, problem), state.capacity_generation, state.now, remedy=remedy)
    _wait(decision, Wait(attempt, f"Cannot plan: {problem}", _FAULT_SECONDS, is_fault=True))


def keep_waiting(decision: Decision) -> None:
    """For one that has quota: say why it waits, or give the quota back."""
    state, info, wait = decision.state, decision.info, decision.info.wait
    assert wait is not None
    status = state.provisioning.get(info.reservation) if wait.shortage else None
    reason = wait.reason if info.hold else messages.without_hold(wait.reason)
    reason = told(reason, status.text, hopeful=status.hopeful) if status else reason
    shown, cleared_by = _show(decision, wait, reason), holding.keeps_quota_until(info)
    limit = info.policy.waiting.deadline_seconds
    awaits_nodes = status and (status.hopeful or wait.attempt.generation < status.fits_at)
    if elastic.grows_running_job(info.workload):
        decision.answer(State.PENDING, f"{shown}; the job runs on at its present size")
    elif info.is_nominated_otherwise:
        decision.give_back(reason)
    elif limit and decision.is_past(max(cleared_by, info.waiting_since + limit)):
        decision.reject(f"it has waited longer than the deadline of {limit}s; {reason}")
    elif awaits_nodes or not _has_kept_quota(decision, wait, cleared_by):
        decision.answer(State.PENDING, shown)
    elif wait.is_fault:
        decision.requeue(reason)
    else:
        decision.update(why_no_nodes=status.text if status else "")
        decision.give_back(reason)


def stay_parked(decision: Decision) -> None:
    """Say why it waits. Past its deadline it stays inactive, and is Muster's no more."""
    info, wait = decision.info, decision.info.wait
    assert wait is not None
    limit = 0 if elastic.grows_running_job(info.workload) else info.policy.waiting.deadline_seconds
    reason = wait.reason if info.hold else messages.without_hold(wait.reason)
    reason = told(reason, info.why_no_nodes, hopeful=False) if wait.shortage else reason
    if declined.is_declined(decision.state, info):
        reason += f"; {declined.NOTE}"
    if (
        limit
        and wait.shortage
        and decision.is_past(max(holding.keeps_quota_until(info), info.waiting_since + limit))
    ):
        problem = f"it has waited longer than the deadline of {limit}s"
        decision.answer(State.PENDING, message := f"Rejected: {problem}; {reason}")
        if not decision.writes:
            decision.writes.append(steering.release(info.workload, active=False))
        if "Rejected" not in info.warned:
            decision.log(Outcome.REJECTED, problem)
        decision.warn_while("Rejected", message)
    elif (
        wait.shown
        and not info.hold
        and messages.gist(wait.shown) == messages.gist(messages.brief(reason, info.key[0]))
        and wait.attempt.at < wait.shown_at + _PARKED_MESSAGE_SECONDS
    ):
        decision.answer(State.PENDING, wait.shown)
    else:
        decision.answer(State.PENDING, _show(decision, wait, reason))


def why_unpinned(info: WorkloadInfo, gang: Gang, *, is_short: bool) -> str:
    """Why a gang without a plan passes through. Empty if it waits, as one that requires a topology does.

    No node is ordered for a device claim, so such pods must bring their own whatever the method.
    """
    is_confined = any(rule.required for rule in gang.topology_requests) or any(
        p.slices for p in gang.pod_sets
    )
    is_spread = any(spread.required for spread in gang.gang_spreads)
    if is_confined or is_spread:
        return ""
    provisioning = info.policy.provisioning
    has_claims = any(shape.claim_sources for shape in gang.open_shapes())
    brings_nodes = provisioning.method is Method.ADMIT_UNPINNED or (
        has_claims and provisioning.has_autoscaler
    )
    return UNPINNED if is_short and brings_nodes else ""


def told(reason: str, status: str, *, hopeful: bool) -> str:
    """The reason why a gang has no room, with what is being done to get nodes for it."""
    return "; ".join(filter(None, (reason.replace(f"; {UNRESOLVABLE}", "") if hopeful else reason, status)))


def _has_kept_quota(decision: Decision, wait: Wait, cleared_by: float) -> bool:
    """Whether its time is up. With none, it does not even wait for a new leader's grace."""
    if not wait.keeps_quota_seconds and cleared_by == -math.inf:
        return decision.state.current_since is not None
    return decision.is_past(max(cleared_by, could_act_since(decision.info) + wait.keeps_quota_seconds))


def _wait(decision: Decision, wait: Wait) -> None:
    earlier = decision.info.wait
    decision.update(wait=replace(wait, shown=earlier.shown, shown_at=earlier.shown_at) if earlier else wait)


def _show(decision: Decision, wait: Wait, reason: str) -> str:
    """The reason in brief, or the last one if that was new a moment ago."""
    now, message = decision.state.now, messages.brief(reason, decision.info.key[0])
    if wait.shown == message:
        return message
    if now < wait.shown_at + _MESSAGE_SECONDS:
        decision.wake(wait.shown_at + _MESSAGE_SECONDS)
        return wait.shown
    is_news = reason != _RELEASING and not reason.startswith(_NOMINATED)
    decision.update(wait=replace(wait, shown=message, shown_at=now if is_news else -math.inf))
    if is_news:
        decision.log(Outcome.WAITING, reason)
    if wait.is_fault:  # other reasons get their event with the Placement's status
        decision.warn("CannotPlan", reason)
    return message
