"""Asks for solves, one at a time in each lane, and judges their answers by the cluster as it has become."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from muster.api.placement import HoldReason
from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.writes import Key
from muster.capacity.holds import FIRST, Hold
from muster.core.timetable.forecasts import ForecastPasses
from muster.core.timetable.holds import HoldPasses
from muster.core.timetable.outlooks import Outlooks
from muster.core.workloads import Workloads
from muster.model.plan import Plan, Verdict
from muster.scheduling.batch import BatchResult, BatchTask, batch_order
from muster.scheduling.postfilter import Request
from muster.scheduling.remedies import Remedy
from muster.scheduling.repair import Repair, RepairTask
from muster.scheduling.requests import Lane, SolveRequest, SolveTask
from muster.workload import admission, gangs, holding, waiting
from muster.workload.decision import Decision
from muster.workload.info import Attempt, Search, WorkloadInfo
from muster.workload.queue_order import standings
from muster.workload.reports import BatchReport, Report
from muster.workload.state import ClusterState

FIRST_LOOK_SECONDS = 0.1
_LONGER = {1: 4, 4: 16}
"""After so many undecided searches, the next has this many times the time limit."""
_OVERTAKEN = Plan(Verdict.UNDECIDED, "the cluster changed while it was searched for")


@dataclass(frozen=True, slots=True)
class _UnderWay:
    asked: Attempt
    """All but its plan."""
    infos: Mapping[Key, WorkloadInfo]
    """As they were when it began."""
    holds: Mapping[Key, Hold]
    search: Search | None = None


class Solves:
    def __init__(self, state: ClusterState, workloads: Workloads, reports: list[Report]) -> None:
        self._state, self._workloads, self._reports = state, workloads, reports
        outlooks = Outlooks(state, workloads.waiting)
        self._holds = HoldPasses(state, workloads, outlooks)
        self.forecasts = ForecastPasses(state, workloads, outlooks)
        self._under_way: dict[Lane, _UnderWay] = {}

    @property
    def requeue_at(self) -> float | None:
        backlog, busy = self._workloads.backlog, self._under_way
        times = [
            None if Lane.BATCH in busy or self._holds.holds_up_batch else backlog.batch_due_at(),
            self._holds.requeue_at,
            self.forecasts.requeue_at,
            None if Lane.BACKGROUND in busy else backlog.undecided_due_at(),
        ]
        return min((when for when in times if when is not None and when < math.inf), default=None)

    def start(self, others: Sequence[SolveTask]) -> list[SolveRequest]:
        """What the free lanes are to solve. `others` come after the gangs' first searches."""
        backlog, repairs, started = self._workloads.backlog, self._workloads.repairs, []
        if Lane.REPAIR not in self._under_way and repairs:
            key = next(iter(repairs))
            search, task = repairs.pop(key)
            task = replace(task, post_filter=self._task([]).post_filter) if task.preemptor else task
            started.append(self._request(Lane.REPAIR, task, [self._state.workloads[key]], search))
        batch_due_at = math.inf if Lane.BATCH in self._under_way else backlog.batch_due_at()
        is_batch_due = batch_due_at is not None and batch_due_at <= self._state.now
        if planning := self._holds.start(is_batch_due=is_batch_due):
            started.append(SolveRequest(Lane.HOLDS, planning, self._state.cache.snapshot()))
        elif forecasting := self.forecasts.start():
            started.append(SolveRequest(Lane.FORECAST, forecasting, self._state.cache.snapshot()))
        if is_batch_due and not self._holds.holds_up_batch:
            started += self._batch(Lane.BATCH, backlog.take_batch(), FIRST_LOOK_SECONDS)
        if Lane.SEARCH not in self._under_way:
            infos = backlog.take_deferred()
            if others and not infos:
                started.append(self._request(Lane.SEARCH, others[0], ()))
            else:
                started += self._batch(Lane.SEARCH, infos, math.inf)
        if Lane.BACKGROUND not in self._under_way:
            started += self._batch(Lane.BACKGROUND, backlog.take_undecided(), math.inf)
        return started

    def finish(self, request: SolveRequest, result: object) -> None:
        if request.lane in (Lane.HOLDS, Lane.FORECAST):
            (self._holds if request.lane is Lane.HOLDS else self.forecasts).finish(result)
            return
        under_way, task = self._under_way.pop(request.lane), request.task
        self._workloads.dirty |= dict.fromkeys(under_way.infos)
        failure = (
            Plan(Verdict.UNDECIDED, f"the solver failed: {result!r}", has_failed=True)
            if isinstance(result, Exception)
            else None
        )
        if isinstance(task, BatchTask):
            if failure:
                result = BatchResult([failure] * len(task.requests), task.holds, 0.0, {})
            assert isinstance(result, BatchResult)
            self._accept(request.lane, task, result, under_way)
        elif isinstance(task, RepairTask):
            repair = Repair(failure) if failure else result
            assert isinstance(repair, Repair)
            self._accept_repair(task, repair, under_way)

    def _accept_repair(self, task: RepairTask, repair: Repair, under_way: _UnderWay) -> None:
        """One whose hold clashes with a newer one is searched for again."""
        [(key, asked)], hold = under_way.infos.items(), repair.hold
        info = self._current(asked)
        if not (info and under_way.search and under_way.search in info.repairs):
            return
        is_void = hold and any(_clash(hold, other) for other in self._holds_since(under_way))
        answer = replace(under_way.asked, plan=repair.plan, sought_victims=task.preemptor is not None)
        attempt = None if is_void else answer
        repairs = {**info.repairs, under_way.search: attempt}
        self._workloads.put(key, replace(info, repairs=repairs, hold=hold if hold and attempt else info.hold))

    def _holds_since(self, under_way: _UnderWay) -> list[Hold]:
        return [hold for key, hold in self._state.holds.items() if under_way.holds.get(key) is not hold]

    def _request(
        self, lane: Lane, task: SolveTask, infos: Sequence[WorkloadInfo], search: Search | None = None
    ) -> SolveRequest:
        state = self._state
        asked = Attempt(Plan(Verdict.UNDECIDED), state.capacity_generation, state.now, state.cluster.version)
        self._under_way[lane] = _UnderWay(
            asked, {info.key: info for info in infos}, dict(state.holds), search
        )
        return SolveRequest(lane, task, state.cache.snapshot())

    def _batch(self, lane: Lane, infos: Sequence[WorkloadInfo], first_look: float) -> list[SolveRequest]:
        state, workloads, requests = self._state, self._workloads, {}
        standing = (
            standings(state, infos) if state.holds or not all(info.reservation for info in infos) else {}
        )
        for info in sorted(infos, key=lambda info: info.arrival):
            with workloads.contained(info.key):
                decision = Decision(state, info)
                if gang := admission.prepare(decision):
                    policy = _for_longer(info) if lane is Lane.BACKGROUND else info.policy
                    request = gangs.request_for(state, info, gang, standing.get(info.key, FIRST))
                    requests[info] = replace(request, policy=policy)
                else:
                    workloads.apply(decision)
            if info not in requests:
                workloads.backlog.solved(info.key)
                workloads.dirty[info.key] = None
        if not requests:
            return []
        return [self._request(lane, self._task(list(requests.values()), first_look), list(requests))]

    def _task(self, requests: Sequence[Request], first_look: float = math.inf) -> BatchTask:
        state = self._state
        admitted = partial(holding.admitted_workloads, dict(state.workloads))
        known = state.now, dict(state.holds), admitted, self._workloads.moves_made
        quota = dict(state.settled.by_queue), dict(state.settled.by_key) if state.holds else {}
        has_estimates = any(request.expected_seconds for request in requests)
        return BatchTask(
            requests, *known, first_look, *quota, dict(state.node_ends.by_node) if has_estimates else {}
        )

    def _accept(self, lane: Lane, task: BatchTask, result: BatchResult, under_way: _UnderWay) -> None:
        state, backlog = self._state, self._workloads.backlog
        new_holds = self._holds_since(under_way)
        is_adopted = self._adopt_holds(task, result, new_holds, under_way.infos)
        is_overtaken = under_way.asked.version != state.cluster.version
        for i in batch_order(task.requests):
            key, plan = task.requests[i].gang.key, result.plans[i]
            info = self._current(under_way.infos[key])
            if not (info and info.is_waiting) or self._gives_way(
                task.requests[i], plan, info, task.holds.get(key)
            ):
                backlog.solved(key)
            elif plan.deferred:
                backlog.defer(key, result.contested[key])
            else:
                # The other lane has made a hold that this solve did not know of, or its own has ended.
                is_outdated = not is_adopted or any(
                    hold.nodes & plan.node_names and _keeps_out(hold, task.requests[i], info, state.now)
                    for hold in new_holds
                )
                is_outdated |= key in result.remedies and _clearing(info.hold) is not _clearing(
                    result.holds.get(key)
                )
                attempt = replace(under_way.asked, plan=plan, remedy=result.remedies.get(key, Remedy()))
                if not self._take_answer(
                    lane, info, attempt, is_outdated=is_outdated, is_overtaken=is_overtaken
                ):
                    continue
                is_repeated = info.wait and bool(info.nomination) == bool(attempt.remedy.nomination)
                is_wasted = plan.verdict is Verdict.NO_FIT and is_repeated
                backlog.solved(key, plan.seconds if is_wasted else 0.0)
            if plan.placed and not (key in state.workloads and state.workloads[key].assumed):
                state.changes += 1  # the rest of the batch was solved around room that is free after all
        plans = tuple(
            plan
            for request, plan in zip(task.requests, result.plans, strict=True)
            if not (plan.deferred or request.lacks_quota)
        )
        self._reports.append(BatchReport(len(task.requests), backlog.queued, result.seconds, plans))

    def _gives_way(self, request: Request, plan: Plan, info: WorkloadInfo, old_hold: Hold | None) -> bool:
        """Whether the room that it has just found must wait for the search of an earlier gang."""
        backlog, hold = self._workloads.backlog, info.hold
        if plan.placed:  # on a topology assignment, Kueue has found it the room
            return not request.gang.assignments and backlog.gives_way(info.key, plan.node_names)
        is_new = (
            hold is not old_hold and hold and hold.reason in (HoldReason.NOMINATED, HoldReason.PREEMPTING)
        )
        if not (hold and is_new and backlog.gives_way(info.key, hold.nodes)):
            return False
        self._workloads.put(info.key, replace(info, hold=None, wait=None))
        return True

    def _take_answer(
        self, lane: Lane, info: WorkloadInfo, attempt: Attempt, *, is_outdated: bool, is_overtaken: bool
    ) -> bool:
        """False if the gang is searched for again instead."""
        with self._workloads.contained(info.key):
            decision = Decision(self._state, info)
            if is_outdated or not admission.accept(decision, attempt, is_overtaken=is_overtaken):
                if lane is Lane.BATCH:
                    decision.update(wait=None)
                elif self._workloads.backlog.search_again(info.key):
                    return False
                else:
                    plan = replace(_OVERTAKEN, seconds=attempt.plan.seconds)
                    waiting.defer(decision, replace(attempt, plan=plan, generation=-1, remedy=Remedy()), "")
            self._workloads.apply(decision)
        return True

    def _adopt_holds(
        self, task: BatchTask, result: BatchResult, newer: Sequence[Hold], asked: Mapping[Key, WorkloadInfo]
    ) -> bool:
        """False if they clash with `newer` ones. A gang that was placed keeps its hold until it is booked."""
        state = self._state
        placed = {
            request.gang.key for request, plan in zip(task.requests, result.plans, strict=True) if plan.placed
        }
        changed = {
            key: hold
            for key in {**task.holds, **result.holds}
            if key not in placed and (hold := result.holds.get(key)) is not task.holds.get(key)
        }
        if any(_clash(hold, other) for hold in changed.values() if hold for other in newer):
            return False
        for key, hold in changed.items():
            info = self._current(asked[key]) if key in asked else state.workloads.get(key)
            if (
                info
                and _clearing(info.hold) is _clearing(task.holds.get(key))
                and (info.is_waiting or key not in asked)
            ):
                self._workloads.put(key, replace(info, hold=hold))
                self._workloads.dirty[key] = None
        return True

    def _current(self, asked: WorkloadInfo) -> WorkloadInfo | None:
        """The Workload as it is now, unless an answer for it as it was would not hold."""
        info = self._state.workloads.get(asked.key)
        return info if info and (info.arrival, info.asks) == (asked.arrival, asked.asks) else None


def _for_longer(info: WorkloadInfo) -> PlacementPolicySpec:
    limit = info.policy.time_limit_milliseconds * _LONGER.get(info.undecided_searches, 1)
    return info.policy.model_copy(update={"time_limit_milliseconds": limit})


def _clash(one: Hold, other: Hold) -> bool:
    """The timetable plans around any room that is being cleared."""
    shares = one.nodes & other.nodes or one.victims.keys() & other.victims.keys()
    return bool(shares) and other.clears


def _keeps_out(hold: Hold, request: Request, info: WorkloadInfo, now: float) -> bool:
    if hold.clears:
        return True
    may_pass = hold.yields_to(request.position) or hold.admits(request.preemptor.runs_for, now)
    return not (may_pass or hold is info.hold or _clearing(info.hold))


def _clearing(hold: Hold | None) -> Hold | None:
    """Any other is the timetable's, and may change during a solve."""
    return hold if hold and hold.clears else None
