"""The answers for a gang that has no room with its quota, or has no quota. The first that works is taken.

1. All of its pods: on some flavor as it is, once terminating pods have gone, or by preemption.
2. The same with the most pods that partial admission allows.
3. Moves.
4. Quota without room, for which nodes are added.

Failing those it waits, and the timetable may give it a hold.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from muster.api.placement import HoldReason
from muster.cache.writes import Key
from muster.capacity.holds import Hold
from muster.gangs.placers import kueue_suffices
from muster.model.plan import Plan, Verdict
from muster.quota.assignments import FlavorAssignment
from muster.scheduling import clearing, wording
from muster.scheduling.needs import Needs, needs_of
from muster.scheduling.options import Mode, Nomination, Option
from muster.scheduling.postfilter import PostFilter, Request
from muster.scheduling.prospects import Prospects, Start
from muster.solver.settings import Settings
from muster.solver.solve import solve

Fit = Callable[[Request, Settings], Plan]
"""Solves for the request's gang, outside the holds."""


@dataclass(frozen=True, slots=True)
class Remedy:
    nomination: Nomination | None = None
    needs: Needs | None = None
    """What must come free before it is worth another solve. Without them, any change may bear on it."""
    behind: frozenset[Key] = frozenset()
    """The gangs whose holds its reason tells of."""


class Remedies:
    """For one request. `plan` is the answer for the quota that it has, if it has any."""

    def __init__(
        self, post_filter: PostFilter, request: Request, plan: Plan | None, settings: Settings, fit: Fit
    ) -> None:
        self._post_filter, self._request, self._settings, self._fit = post_filter, request, settings, fit
        self._prospects, self._reserved_plan = Prospects(post_filter, request, settings), plan
        self._queueing, self._options = self._prospects.queueing, self._prospects.options
        self._failures = self._prospects.failures

    def find(self) -> tuple[Plan, Remedy]:
        """The plan is never Placed: it says why the gang cannot start now, and what is done about that."""
        holds, key = self._post_filter.holds, self._request.gang.key
        if self._request.lacks_quota and self._options.is_uncovered:
            return self._nominate(Start(None))
        own = holds.get(key)
        under_way = clearing.under_way(self._prospects, own) if own else None
        if own and under_way and all(map(self._prospects.admitted.is_leaving, self._still_admitted(own))):
            return self._nominate(under_way)
        if own and own.clears and not under_way:
            holds.pop(key, None)
        smaller = self._options.smaller(self._prospects.quota)
        fewest = self._options.at(smaller[-1] if smaller else self._options.full)
        start = self._with(self._options.full, under_way) or under_way
        if not start and smaller and (attempt := cache(self._with))(smaller[-1]):
            start = attempt(smaller[bisect_left(smaller, True, key=lambda counts: bool(attempt(counts)))])
        if start := start or clearing.move(self._prospects) or self._without_room(fewest):
            return self._nominate(start)
        return self._wait(fewest, own if own and not own.clears else None)

    def _with(self, counts: tuple[int, ...], under_way: Start | None = None) -> Start | None:
        """Victims that have been chosen stay chosen, unless the gang can now do without any."""
        for option, mode in self._options.in_order(counts, self._prospects.quota, self._prospects.fit_of):
            if self._prospects.is_quota_held(option):
                continue
            if mode is Mode.FIT:
                start = self._as_it_is(option)
            elif mode is Mode.AWAIT_PODS:
                start = under_way or clearing.await_pods(self._prospects, option)
            else:
                start = under_way or clearing.preempt(self._prospects, option)
            if start:
                return start
        return None

    def _as_it_is(self, option: Option) -> Start | None:
        if not self._prospects.has_quota(option):
            return None
        if option.gang is None:
            return Start(option.assignment)
        request, settings = self._prospects.request_for(option), self._settings
        if option.is_reserved and self._reserved_plan:
            plan = self._reserved_plan
        else:
            is_last = option is self._options.at(option.assignment.counts)[-1]
            plan = self._fit(
                request,
                settings if is_last and not self._queueing.stays_undecided else settings.with_share(0.5),
            )
        if plan.verdict is Verdict.UNDECIDED and kueue_suffices(
            option.assignment.given_to(self._queueing.workload), self._post_filter.snapshot, ()
        ):
            return Start(option.assignment)  # Kueue's topology-aware scheduling may find it room
        if not plan.placed:
            self._failures[option] = plan
            return None
        hold = self._post_filter.clearing(HoldReason.NOMINATED, request, option.assignment, plan)
        return Start(option.assignment, None if self._queueing.is_passed_over else hold)

    def _without_room(self, fewest: list[Option]) -> Start | None:
        """For one that is to get nodes, and for one whose quota can never suffice."""
        if not self._request.lacks_quota:
            return None
        empty = self._prospects.quota.emptied()
        if not any(
            self._options.has_quota(option, empty) for option in self._options.at(self._options.least)
        ):
            return Start(None)
        free = (
            one for one in fewest if self._prospects.has_quota(one) and not self._prospects.is_quota_held(one)
        )
        first = next(free, None) if self._queueing.may_order else None
        return Start(first.assignment) if first else None

    def _nominate(self, start: Start) -> tuple[Plan, Remedy]:
        plan, key = self._why_not_now(start.assignment), self._request.gang.key
        self._post_filter.holds.pop(key, None)
        if hold := start.hold:
            self._post_filter.holds[key] = hold
            self._prospects.admitted.evicting.update(self._still_admitted(hold))
            plan = _with_notes(plan, [wording.remedy(hold)])
        if start.assignment is None:  # only a change to the queues bears on it
            needs = Needs(self._request.preemptor.queue, self._request.gang.priority, likeness=key)
            reason = self._options.why_never(self._prospects.quota.emptied())
            plan = Plan(Verdict.NO_FIT, reason, unresolvable=True, lacks_quota=True)
            return plan, Remedy(Nomination(), needs)
        return plan, Remedy(self._options.nomination(start.assignment, by_kueue=start.by_kueue))

    def _wait(self, fewest: list[Option], own: Hold | None) -> tuple[Plan, Remedy]:
        request, failures, note = self._request, self._failures.values(), wording.remedy(own) if own else ""
        if undecided := next((failure for failure in failures if failure.verdict is Verdict.UNDECIDED), None):
            return _with_notes(undecided, [note]), Remedy()
        plan, needs = self._why_not_now(fewest[0].assignment), self._needs()
        if self._prospects.is_cut_short:
            return _with_notes(Plan(Verdict.UNDECIDED, plan.reason), [note, wording.NO_TIME]), Remedy()
        if all(map(self._prospects.is_unresolvable, fewest)):
            plan = plan if failures else solve(self._prospects.cluster, request.gang, self._settings)
            unresolvable = Plan(Verdict.NO_FIT, f"{plan.reason}; {wording.UNRESOLVABLE}", unresolvable=True)
            return unresolvable, Remedy(needs=needs)
        tried = [option.assignment for option in self._failures]
        notes = [wording.also_tried(tried[0], tried[1:])] if tried else []
        holds = self._prospects.holds_in_the_way()[:2] if failures else []
        notes += map(wording.obstruction, holds)
        if plan.lacks_quota and any(map(self._prospects.is_quota_held, fewest)):
            holds = self._post_filter.against([request])
        behind = frozenset(hold.gang.key for hold in holds)
        return _with_notes(plan, [*notes, note]), Remedy(needs=needs, behind=behind)

    def _needs(self) -> Needs:
        request, least = self._request, self._options.at(self._options.least)
        if self._queueing.may_order:  # quota is enough for it to have nodes added
            least = [replace(option, gang=None) for option in least]
        likeness = self._queueing.may_lower, tuple(request.avoided_nodes.items())
        return needs_of(self._prospects.cluster, request.preemptor, request.gang, least, likeness)

    def _why_not_now(self, assignment: FlavorAssignment | None) -> Plan:
        if plan := self._reserved_plan or next(iter(self._failures.values()), None):
            return plan
        queue = self._request.preemptor.queue
        shortfall = self._prospects.quota.shortfall(queue, assignment.usage) if assignment else {}
        if not shortfall and assignment and self._post_filter.is_quota_held(self._request, assignment):
            return Plan(Verdict.NO_FIT, wording.quota_held(queue), lacks_quota=True)
        return Plan(Verdict.NO_FIT, wording.shortfall(queue, shortfall), lacks_quota=bool(shortfall))

    def _still_admitted(self, hold: Hold) -> list[Key]:
        """Those of its victims that have the reservation which they are to lose."""
        has_reservation = self._prospects.admitted.has_reservation
        return [key for key, reservation in hold.victims.items() if has_reservation(key, reservation)]


def _with_notes(plan: Plan, notes: list[str]) -> Plan:
    return replace(plan, reason="; ".join(filter(None, [plan.reason, *notes])))
