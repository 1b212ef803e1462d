"""The answers for a gang that has no room with its quota, or has no quota. The first that works is taken.

1. All of its pods: on some flavor as it is, once terminating pods have gone, or by preemption.
2. The same with the most pods that partial admission allows.
3. Moves.
4. Quota without room, for which nodes are added.
5. A hold.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from muster.api.placement import HoldReason
from muster.capacity.holds import Hold, bookings_of
from muster.gangs.placers import kueue_suffices
from muster.model.plan import Plan, Verdict
from muster.model.victims import Victim, node_pods_of
from muster.quota.assignments import FlavorAssignment
from muster.quota.preemption import PreemptionRules
from muster.scheduling import preemption, wording
from muster.scheduling.admitted import name_of
from muster.scheduling.candidates import Candidates
from muster.scheduling.needs import Needs, needs_of
from muster.scheduling.options import Mode, Nomination, Option, Options
from muster.scheduling.postfilter import COOL_DOWN_SECONDS, PostFilter, Request
from muster.solver.displace import displace
from muster.solver.moves import fewest_moves
from muster.solver.settings import Settings
from muster.solver.solve import solve
from muster.solver.verify import violations

_REPLAN_SECONDS = 30.0

Fit = Callable[[Request, Settings], Plan]
"""Solves for the request's gang, outside the holds and the headroom."""


@dataclass(frozen=True, slots=True)
class Remedy:
    nomination: Nomination | None = None
    needs: Needs | None = None
    """Unless it is nominated."""
    is_refused_a_hold: bool = False


@dataclass(frozen=True, slots=True)
class _Found:
    assignment: FlavorAssignment | None
    hold: Hold | None = None
    by_kueue: bool = False


class Remedies:
    """For one request. `plan` is the answer for the quota that it has, if it has any."""

    def __init__(
        self, post_filter: PostFilter, request: Request, plan: Plan | None, settings: Settings, fit: Fit
    ) -> None:
        assert request.queueing is not None
        self._post_filter, self._request, self._settings, self._fit = post_filter, request, settings, fit
        self._queueing, self._reserved_plan = request.queueing, plan
        self._admitted, self._cluster = post_filter.admitted, post_filter.snapshot.cluster
        self._queue = post_filter.snapshot.queues.queues.get(request.preemptor.queue)
        self._quota = post_filter.quota_for(request)
        self._options = Options(post_filter.snapshot, self._queue, request.queueing, request.gang)
        self._held = bookings_of(post_filter.against([request]))
        self._failures: dict[Option, Plan] = {}
        self._is_hopeless = cache(self._fits_no_empty_cluster)

    def find(self) -> tuple[Plan, Remedy]:
        """The plan is never Placed: it says why the gang cannot start now, and what is done about that."""
        holds, key = self._post_filter.holds, self._request.gang.key
        own = holds.get(key)
        under_way = (
            _Found(own.assignment or self._queueing.reserved, own)
            if own and self._is_under_way(own)
            else None
        )
        if own and under_way and all(map(self._admitted.is_leaving, self._still_admitted(own))):
            return self._nominate(under_way)
        if not under_way:
            holds.pop(key, None)
        smaller = [] if self._queueing.may_order else self._options.smaller(self._quota)
        least = self._options.at(smaller[-1] if smaller else self._options.full)
        found = self._with(self._options.full, under_way) or under_way
        if not found and smaller and (attempt := cache(self._with))(smaller[-1]):
            found = attempt(smaller[bisect_left(smaller, True, key=lambda counts: bool(attempt(counts)))])
        if found := found or self._move() or self._without_room(least):
            return self._nominate(found)
        return self._wait(least, own)

    def _with(self, counts: tuple[int, ...], under_way: _Found | None = None) -> _Found | None:
        """Victims that have been chosen stay chosen, unless the gang can now do without any."""
        for option, mode in self._options.in_order(counts, self._quota):
            if mode is not Mode.FIT and under_way:
                return under_way
            if found := self._as_it_is(option) if mode is Mode.FIT else self._cleared(option, mode):
                return found
        return None

    def _as_it_is(self, option: Option) -> _Found | None:
        if not self._options.has_quota(option, self._quota):
            return None
        if option.gang is None:
            return _Found(option.assignment)
        request, settings = self._for(option), self._settings
        if option.is_reserved and self._reserved_plan:
            plan = self._reserved_plan
        elif option is self._options.at(option.assignment.counts)[-1]:
            plan = self._fit(request, settings)
        else:  # half of the time is left for the other flavors
            kept = settings.seconds_left() / 2 if math.isfinite(settings.seconds_left()) else 0.0
            plan = self._fit(request, replace(settings, seconds_left=lambda: settings.seconds_left() - kept))
        if plan.verdict is Verdict.UNDECIDED and kueue_suffices(
            option.assignment.given_to(self._queueing.workload), self._post_filter.snapshot, ()
        ):
            return _Found(option.assignment)  # Kueue's topology-aware scheduling may find it room
        if not plan.placed:
            self._failures[option] = plan
            return None
        hold = self._post_filter.clearing(HoldReason.NOMINATED, request, option.assignment, plan)
        return _Found(option.assignment, None if self._queueing.is_passed_over else hold)

    def _cleared(self, option: Option, mode: Mode) -> _Found | None:
        request, has_quota = self._for(option), self._options.has_quota(option, self._quota)
        may_evict = mode is Mode.PREEMPT and self._queue is not None and self._queue.preempts
        if not (request.preemptor.may_clear and self._is_short_of_room(option)):
            return None
        if not (may_evict or (mode is Mode.AWAIT_PODS and has_quota and self._may_await(option))):
            return None
        if option.gang is None or self._is_hopeless(option):
            is_for_new_nodes = option.gang is None or self._queueing.may_order
            return (
                _Found(option.assignment, by_kueue=True)
                if is_for_new_nodes and self._kueues_victims(option)
                else None
            )
        departing, found = self._admitted.departing(), None
        with self._cluster.hosting(self._held):
            if not may_evict:
                found = displace(self._cluster, option.gang, departing, {}, self._settings)
            elif request.policy.preemption.enabled and request.preemptor.may_preempt:
                offer = Candidates(self._admitted, option.gang).to_preempt(
                    self._quota, request.reservation(option.assignment)
                )
                if offer.victims:
                    found = preemption.preempt(self._cluster, option.gang, offer, departing, self._settings)
            if found is None:
                return None if has_quota else self._by_kueue(option, departing)
        hold = self._post_filter.clearing(
            HoldReason.PREEMPTING, request, option.assignment, found.plan, found.victims
        )
        if has_quota and not any(hold.victims.values()) and self._post_filter.headroom(request):
            return None  # room that comes free by itself is no more its own than any other
        return _Found(option.assignment, hold)

    def _may_await(self, option: Option) -> bool:
        """Whether any pod is on its way out. Only then is it worth finding all that are."""
        has_victims = any(hold.victims for hold in self._post_filter.holds.values())
        return option.gang is not None and bool(has_victims or self._cluster.node_pods.terminating())

    def _by_kueue(self, option: Option, departing: list[Victim]) -> _Found | None:
        """Kueue evicts for quota what Muster would not. It may, if the gang then has room."""
        if not (victims := self._kueues_victims(option)):
            return None
        request = self._for(option)
        if (
            found := preemption.after(self._cluster, request.gang, [*victims, *departing], self._settings)
        ) is None:
            return _Found(option.assignment, by_kueue=True) if self._queueing.may_order else None
        hold = self._post_filter.clearing(
            HoldReason.PREEMPTING, request, option.assignment, found.plan, victims
        )
        return _Found(
            option.assignment, replace(hold, victims=dict.fromkeys(hold.victims, "")), by_kueue=True
        )

    def _kueues_victims(self, option: Option) -> list[Victim]:
        incoming = self._request.reservation(option.assignment)
        if option.is_reserved or not (shortfall := self._quota.shortfall(incoming.queue, incoming.usage)):
            return []
        rules = PreemptionRules(self._quota, incoming, shortfall.keys())
        targets = rules.targets(rules.candidates(self._admitted.reservations())) or ()
        return [Victim(name_of(target.key), tuple(self._admitted.staying(target.key))) for target in targets]

    def _move(self) -> _Found | None:
        post_filter, policy = self._post_filter, self._request.policy.defragmentation
        left = policy.max_moves_per_hour - post_filter.moves_made
        if not (policy.enabled and left > 0 and self._request.preemptor.may_clear):
            return None
        for option in filter(self._could_start, self._options.at(self._options.full)):
            request = self._for(option)
            if (
                post_filter.headroom(request)
                or not (offer := Candidates(self._admitted, request.gang).to_move()).victims
            ):
                continue
            with self._cluster.hosting(self._held):
                found = fewest_moves(
                    self._cluster, request.gang, offer.gangs, offer.allowances, left, self._settings
                )
            if found:
                post_filter.moves_made += len(found.moved)
                for victim, plan in found.moved.items():
                    gang = offer.gangs[victim]
                    moved = self._admitted.by_key[gang.key]
                    hold = post_filter.clearing(HoldReason.MOVING, request, moved.assignment, plan)
                    post_filter.holds[gang.key] = replace(hold, gang=gang, queue=moved.workload.cluster_queue)
                hold = post_filter.clearing(
                    HoldReason.DEFRAGMENTING, request, option.assignment, found.plan, found.moved
                )
                return _Found(option.assignment, hold)
        return None

    def _without_room(self, least: list[Option]) -> _Found | None:
        """For one that is to get nodes, and for one whose quota can never suffice: Kueue says best why."""
        if not self._request.lacks_quota:
            return None
        empty = self._quota.emptied()
        if not any(self._options.has_quota(option, empty) for option in least):
            return _Found(None)
        with_quota = (option for option in least if self._options.has_quota(option, self._quota))
        first = next(with_quota, None) if self._queueing.may_order else None
        return _Found(first.assignment) if first else None

    def _nominate(self, found: _Found) -> tuple[Plan, Remedy]:
        plan = (
            self._reserved_plan
            or next(iter(self._failures.values()), None)
            or self._lack_of_quota(found.assignment)
        )
        self._post_filter.holds.pop(self._request.gang.key, None)
        if hold := found.hold:
            self._post_filter.holds[self._request.gang.key] = hold
            self._admitted.evicting.update(self._still_admitted(hold))
            plan = replace(plan, reason="; ".join(filter(None, [plan.reason, wording.remedy(hold)])))
        plan = replace(plan, verdict=Verdict.NO_FIT, blocked_by_headroom=False)
        if found.assignment is None:
            return plan, Remedy(
                Nomination(), Needs(self._request.preemptor.queue, self._request.gang.priority)
            )
        return plan, Remedy(self._options.nomination(found.assignment, by_kueue=found.by_kueue))

    def _wait(self, least: list[Option], own: Hold | None) -> tuple[Plan, Remedy]:
        request, post_filter = self._request, self._post_filter
        likeness = request.preemptor.runs_for, request.preemptor.may_preempt, request.avoided_nodes
        needs = needs_of(self._cluster, request.preemptor.queue, request.gang, least, likeness)
        failures = list(self._failures.values())
        plan = self._reserved_plan or next(iter(failures), None) or self._lack_of_quota(least[0].assignment)
        if undecided := next((failure for failure in failures if failure.verdict is Verdict.UNDECIDED), None):
            return undecided, Remedy()
        if all(map(self._is_hopeless, least)):
            plan = plan if failures else solve(self._cluster, request.gang, self._settings)
            hopeless = Plan(Verdict.NO_FIT, f"{plan.reason}; {wording.HOPELESS}", unresolvable=True)
            return hopeless, Remedy(needs=needs, is_refused_a_hold=True)
        tried = [option.assignment for option in self._failures]
        notes = [wording.also_tried(tried[0], tried[1:])] if tried else []
        if failures and not plan.blocked_by_headroom:
            notes += [wording.obstruction(hold) for hold in post_filter.against([request])[:2]]
        own = own if own and own.reason is HoldReason.WAITING else None
        option = next(
            (option for option in least if self._keeps(own, option) or self._could_start(option)), None
        )
        hold, is_its_turn = None, option is not None and post_filter.may_hold(self._for(option))
        if option and is_its_turn:
            hold, note = self._hold(option, own if self._keeps(own, option) else None)
            notes.append(wording.remedy(hold) if hold else note)
        if hold:
            others = {key: other for key, other in post_filter.holds.items() if other.clears}
            post_filter.holds = {**others, request.gang.key: hold}
        is_refused = not hold and (is_its_turn or (option is None and bool(failures)))
        return replace(plan, reason="; ".join(filter(None, [plan.reason, *notes]))), Remedy(
            None, needs, is_refused
        )

    def _hold(self, option: Option, own: Hold | None) -> tuple[Hold | None, str]:
        request, now = self._for(option), self._post_filter.now
        gang, policy = request.gang, request.policy.holds
        if own and now < own.planned_at + _REPLAN_SECONDS:
            return own, ""
        with self._cluster.hosting(self._held):
            found = displace(self._cluster, gang, self._admitted.ending(), {}, self._settings)
        if found is None:
            return (own if self._settings.seconds_left() <= 0 else None), ""
        ends = max((victim.tier for victim in found.victims), default=math.inf)
        since = own.since if own else now
        starts_by = ends if policy.backfill and math.isfinite(ends) else None
        times = since, since + policy.expire_seconds
        hold = Hold(
            HoldReason.WAITING,
            gang,
            found.plan,
            *times,
            gang.priority,
            starts_by,
            {},
            now,
            request.preemptor.queue,
            option.assignment,
        )
        if len(hold.nodes) > (most := math.ceil(policy.max_cluster_share * len(self._cluster.rows))):
            return None, wording.too_large(len(hold.nodes), most)
        return hold, ""

    def _keeps(self, own: Hold | None, option: Option) -> bool:
        """A hold stays while the gang would have its quota once the work on the held nodes has ended."""
        if not (
            own and option.gang and (own.assignment is None or own.assignment.is_like(option.assignment))
        ):
            return False
        if self._options.has_quota(option, self._quota):
            return True
        quota, pods = (
            self._quota.copy(),
            (pod for node in own.nodes for pod in self._cluster.node_pods.on(node)),
        )
        for key in {(pod.shape.namespace, pod.workload) for pod in pods}:
            if (
                (other := self._admitted.by_key.get(key))
                and other.quota
                and not self._admitted.is_leaving(key)
            ):
                quota.add(other.quota.queue, other.quota.usage, -1)
        return self._options.has_quota(option, quota)

    def _is_under_way(self, hold: Hold) -> bool:
        """Nothing more is done for a gang while the pods that are leaving will make its room."""
        if hold.reason in (HoldReason.WAITING, HoldReason.MOVING):
            return hold.reason is HoldReason.MOVING
        if hold.reason is HoldReason.NOMINATED and self._reserved_plan:
            return False
        if any(hold.victims.values()) and self._post_filter.now < hold.since + COOL_DOWN_SECONDS:
            return True
        quota, gone = self._quota.copy(), self._admitted.departing()
        for key in hold.victims:  # those that Kueue is to evict, and has yet to
            if (
                (other := self._admitted.by_key.get(key))
                and other.quota
                and other.quota.reserved_at <= hold.since
                and not self._admitted.is_leaving(key)
            ):
                quota.add(other.quota.queue, other.quota.usage, -1)
                gone.append(Victim(name_of(key), tuple(self._admitted.staying(key))))
        has_quota = (
            self._reserved_plan or not hold.assignment or quota.fits(hold.queue, hold.assignment.usage)
        )
        cleared = self._cluster.without(node_pods_of(gone))
        return bool(has_quota) and not violations(cleared, hold.gang, hold.plan, self._settings.levels)

    def _still_admitted(self, hold: Hold) -> list[tuple[str, str]]:
        """Those of its victims that have the reservation which they are to lose."""
        return [
            key
            for key, reservation in hold.victims.items()
            if self._admitted.has_reservation(key, reservation)
        ]

    def _could_start(self, option: Option) -> bool:
        """Whether it has the quota, is proved to lack room, and would fit an empty cluster."""
        return option in self._failures and self._is_short_of_room(option) and not self._is_hopeless(option)

    def _is_short_of_room(self, option: Option) -> bool:
        plan = self._failures.get(option)
        return plan is None or (plan.verdict is Verdict.NO_FIT and not plan.blocked_by_headroom)

    def _fits_no_empty_cluster(self, option: Option) -> bool:
        if option.gang is None:
            return False
        at_best = solve(
            self._cluster.emptied(), option.gang.for_an_empty_cluster(), self._settings, any_fit=True
        )
        return at_best.verdict is Verdict.NO_FIT

    def _lack_of_quota(self, assignment: FlavorAssignment | None) -> Plan:
        queue = self._request.preemptor.queue
        shortfall = self._quota.shortfall(queue, assignment.usage) if assignment else {}
        return Plan(Verdict.NO_FIT, wording.shortfall(queue, shortfall), lacks_quota=bool(shortfall))

    def _for(self, option: Option) -> Request:
        return replace(self._request, gang=option.gang or self._request.gang)
