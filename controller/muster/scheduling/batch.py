"""Plans the gangs of one batch, so that as many start as can."""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from muster.api.placement import HoldReason
from muster.cache.snapshot import Snapshot
from muster.cache.writes import Key
from muster.capacity.holds import Hold, bookings_of
from muster.capacity.node_ends import seconds_busy
from muster.gangs import unpinned
from muster.gangs.known_levels import missing_for
from muster.model.cluster import Floats
from muster.model.node_pods import NodePod
from muster.model.plan import Plan, Verdict
from muster.quota.preemption import Reservation
from muster.quota.queues import Usage
from muster.scheduling import wording
from muster.scheduling.admitted import AdmittedWorkload, AdmittedWorkloads
from muster.scheduling.assignments import AssignedGangs
from muster.scheduling.postfilter import PostFilter, Request
from muster.scheduling.prospects import usable_nodes
from muster.scheduling.remedies import Remedies, Remedy
from muster.scheduling.requests import Clock, settings_for
from muster.solver.moves import could_fit
from muster.solver.settings import Settings
from muster.solver.solve import solve, solve_together
from muster.solver.verify import violations

__all__ = ["Clock", "Request", "batch_order", "plan_batch"]

_EARLY_STOP_SHARE = 0.25  # CP-SAT may stop a little before its time is up
_FEW_PODS, _JOINT_SHARE = 128, 0.1
"""Once a batch has placed more, only the gangs that are in the way make room, in this share of the time."""


@dataclass(frozen=True, slots=True)
class BatchResult:
    plans: Sequence[Plan]
    holds: Mapping[Key, Hold]
    """Those that are to be in force."""
    seconds: float
    contested: Mapping[Key, frozenset[str]]
    """For each deferred gang, the nodes that it could come to use."""
    remedies: Mapping[Key, Remedy] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class BatchTask:
    requests: Sequence[Request]
    now: float
    holds: Mapping[Key, Hold] = field(default_factory=dict)
    admitted: Callable[[Snapshot], Mapping[Key, AdmittedWorkload]] = lambda _: {}
    moves_made: int = 0
    first_look: float = math.inf
    usage: Mapping[str, Usage] = field(default_factory=dict)
    settled: Mapping[Key, Reservation] = field(default_factory=dict)
    node_ends: Mapping[str, float] = field(default_factory=dict)

    def post_filter(self, snapshot: Snapshot) -> PostFilter:
        admitted = AdmittedWorkloads(snapshot, partial(self.admitted, snapshot), self.now)
        return PostFilter(snapshot, admitted, self.holds, self.now, self.moves_made, self.usage, self.settled)

    def solve(self, snapshot: Snapshot, clock: Clock) -> BatchResult:
        started, post_filter = clock(), self.post_filter(snapshot)
        remedies: dict[Key, Remedy] = {}
        plans = plan_batch(
            snapshot, self.requests, clock, post_filter, self.first_look, remedies, self.node_ends
        )
        contested = {
            request.gang.key: usable_nodes(snapshot.cluster, request.gang)
            for request, plan in zip(self.requests, plans, strict=True)
            if plan.deferred
        }
        return BatchResult(plans, post_filter.holds, clock() - started, contested, remedies)


def plan_batch(
    snapshot: Snapshot,
    requests: Sequence[Request],
    clock: Clock,
    post_filter: PostFilter | None = None,
    first_look: float = math.inf,
    remedies: dict[Key, Remedy] | None = None,
    node_ends: Mapping[str, float] | None = None,
) -> list[Plan]:
    """A plan for each request, in the order given. The cluster is left as it was found.

    Higher priority and then older gangs come first. A later gang may shift where an earlier one goes, never
    whether it starts. If the solver fails on a gang, that gang alone is Undecided. One that takes longer
    than `first_look` is deferred. With a `post_filter`, plans keep out of its holds, and
    the `remedies` are filled in for the gangs that do not fit or have no quota.
    """
    batch = _Batch(snapshot, requests, clock, post_filter, node_ends or {})
    try:
        for i in batch_order(requests):
            batch.place(i, first_look)
    finally:
        batch.unbook_all()
    if remedies is not None:
        remedies |= batch.remedies
    return [batch.plans[i] for i in range(len(requests))]


def batch_order(requests: Sequence[Request]) -> list[int]:
    """The positions of the requests in order of precedence. Verify and book their plans in this order."""
    ranks = [
        (request.position.standing, -request.gang.priority, request.gang.created) for request in requests
    ]
    return sorted(range(len(requests)), key=ranks.__getitem__)


class _Batch:
    def __init__(
        self,
        snapshot: Snapshot,
        requests: Sequence[Request],
        clock: Clock,
        post_filter: PostFilter | None,
        node_ends: Mapping[str, float],
    ) -> None:
        self._snapshot, self._cluster, self._clock = snapshot, snapshot.cluster, clock
        self._requests, self._post_filter, self._node_ends = list(requests), post_filter, node_ends
        self.plans: dict[int, Plan] = {}
        self.remedies: dict[Key, Remedy] = {}
        self.booked: list[int] = []
        self._awaiting: list[NodePod] = []
        self._joint_seconds = 0.0
        self._assigned = AssignedGangs(self._cluster, clock)

    def place(self, i: int, first_look: float) -> None:
        request, started = self._requests[i], self._clock()
        assigned_room = self._assigned.lift(request.gang)
        try:
            whole = self._settings(i)
            plan = self._elsewhere(i, whole, first_look) if request.avoided_nodes else None
            plan = plan or self._decide(i, whole, first_look)
        except MemoryError:
            raise
        except Exception as failure:  # whatever went wrong, the other gangs still get their answer
            plan = Plan(Verdict.UNDECIDED, f"the solver failed: {failure!r}", has_failed=True)
        if not plan.placed and (problem := missing_for(self._snapshot, request.policy, request.gang)):
            plan = replace(plan, reason=f"{plan.reason}; {problem}")
        self.plans[i] = replace(plan, seconds=self._clock() - started)
        self._assigned.keep(assigned_room, plan)

    def unbook(self, i: int) -> None:
        self.booked.remove(i)
        for booking in self.plans[i].bookings(self._requests[i].gang, (_Batch, i)):
            self._cluster.remove(booking.key)

    def unbook_all(self) -> None:
        self._rebook({})
        self._assigned.restore()
        for booking in self._awaiting:
            self._cluster.remove(booking.key)

    def _elsewhere(self, i: int, whole: Settings, first_look: float) -> Plan | None:
        """The answer off its avoided nodes, if it can start there. If not, it may use their free room."""
        request, post_filter = self._requests[i], self._post_filter
        undo = post_filter.checkpoint() if post_filter else lambda: None
        self._requests[i] = request.avoiding_nodes()
        plan = replace(self._decide(i, whole.with_share(0.5), first_look), optimal=False)
        nomination = self.remedies.get(request.gang.key, Remedy()).nomination
        if plan.placed:
            self.unbook(i)
            # Ruling nodes out hides them from a spread constraint, which the real pods will count.
            if not violations(self._cluster, request.gang, plan, whole.levels):
                self._book(i, plan)
                return plan
        elif plan.deferred or plan.awaits_release or (nomination and nomination.assignment):
            return plan
        undo()
        self.remedies.pop(request.gang.key, None)
        self._requests[i] = replace(request, preemptor=replace(request.preemptor, may_clear=False))
        return None

    def _decide(self, i: int, whole: Settings, first_look: float) -> Plan:
        """All that is tried for one gang shares its one time limit."""
        request, post_filter = self._requests[i], self._post_filter
        look_ends = self._clock() + first_look if first_look < whole.time_limit else math.inf
        deferred = Plan(Verdict.UNDECIDED, deferred=True)

        def look_left() -> float:
            return look_ends - self._clock()

        def is_cut_short() -> bool:
            return look_left() < _EARLY_STOP_SHARE * min(first_look, whole.time_limit)

        settings = replace(whole, seconds_left=lambda: min(whole.seconds_left(), look_left()))
        plan = None
        reserved = request.queueing.reserved if request.queueing else None
        if post_filter and reserved and post_filter.is_quota_held(request, reserved):
            plan = Plan(Verdict.NO_FIT, wording.quota_held(request.preemptor.queue), lacks_quota=True)
        elif not request.lacks_quota:
            own = (
                settings.with_share(0.5)
                if request.queueing and request.queueing.stays_undecided
                else settings
            )
            plan = self._held_plan(request, whole, {HoldReason.NOMINATED}) or self._solve(request, own)
            if not plan.placed:
                plan = self._held_plan(request, whole, set(HoldReason)) or plan
            is_final = plan.optimal or (plan.placed and request.gang.key in self._assigned.sound)
            if (is_cut_short() and not is_final) or (
                plan.verdict is Verdict.UNDECIDED and look_ends < math.inf
            ):
                return deferred
            if plan.placed:
                self._book(i, plan)
            elif plan.verdict is Verdict.NO_FIT or own is settings:
                self.plans[i], spent = plan, self._joint_seconds
                self._rearrange(i, whole)  # it cannot be put off, since the others would have started by then
                plan, look_ends = self.plans[i], look_ends + self._joint_seconds - spent
            if post_filter and plan.placed:
                post_filter.settle(request)
            if not (post_filter and request.queueing and request.queueing.lacks_room(plan)):
                return plan
            if self._awaits_release(i, own):
                return replace(plan, awaits_release=True)
        assert post_filter is not None
        undo = post_filter.checkpoint()
        plan, remedy = Remedies(post_filter, request, plan, settings, self._solve).find()
        if is_cut_short() or (plan.verdict is Verdict.UNDECIDED and look_ends < math.inf):
            undo()
            return deferred
        self.remedies[request.gang.key] = remedy
        return plan

    def _held_plan(self, request: Request, settings: Settings, reasons: Container[HoldReason]) -> Plan | None:
        """The plan of its own hold, if that has room now. Finding it again could take long."""
        own = self._post_filter.holds.get(request.gang.key) if self._post_filter else None
        if (
            own is None
            or own.reason not in reasons
            or not own.nodes
            or own.gang.outline != request.gang.outline
        ):
            return None
        if request.gang.assignments:  # Kueue has since chosen nodes, which are to be compared
            return None
        others = (
            hold
            for hold in self._holds_against([request])
            if not own.clears or (hold.clears and hold.precedes(own))
        )
        with self._cluster.hosting(bookings_of(others)):
            return None if violations(self._cluster, request.gang, own.plan, settings.levels) else own.plan

    def _awaits_release(self, i: int, settings: Settings) -> bool:
        """Whether the gang fits once the Releasing room is free. The rest of its room is then kept for it."""
        if not (releasing := self._cluster.node_pods.releasing()):
            return False
        with self._cluster.lifting(releasing):
            plan = self._solve(self._requests[i], settings, any_fit=True)
        for booking in plan.bookings(self._requests[i].gang, (_Batch, i)) if plan.placed else ():
            self._awaiting.append(booking)
            self._cluster.add(booking)
        return plan.placed

    def _solve(self, request: Request, settings: Settings, *, any_fit: bool = False) -> Plan:
        """A gang uses a hold that it may pass over only if it fits nowhere else."""
        should, must = self._holds_against([request], insisting=False), self._holds_against([request])

        def search() -> Plan:
            if request.gang.assignments:
                return self._assigned.solve(request.gang, settings, any_fit=any_fit)
            plan = solve(self._cluster, request.gang, settings, any_fit=any_fit)
            return unpinned.unless_confined(plan, request.gang)

        tries = [bookings_of(holds) for holds in ((should, must) if len(should) > len(must) else (must,))]
        for bookings in tries:
            with self._cluster.hosting(bookings):
                plan = search()
            if plan.placed:
                break
        return plan

    def _holds_against(self, requests: list[Request], *, insisting: bool = True) -> list[Hold]:
        return self._post_filter.against(requests, insisting=insisting) if self._post_filter else []

    def _book(self, i: int, plan: Plan) -> None:
        self.plans[i] = plan
        self.booked.append(i)
        for booking in plan.bookings(self._requests[i].gang, (_Batch, i)):
            self._cluster.add(booking)

    def _settings(self, i: int) -> Settings:
        request = self._requests[i]
        settings = settings_for(self._snapshot, request.policy, self._clock)
        if not request.expected_seconds:
            return settings
        busy = self._seconds_busy.copy()
        for j in self.booked:
            rows = [self._cluster.rows[node] for node in self.plans[j].node_names]
            busy[rows] = busy[rows].clip(min=self._requests[j].expected_seconds)
        return replace(settings, busy_for=busy / request.expected_seconds)

    @cached_property
    def _seconds_busy(self) -> Floats:
        return seconds_busy(
            self._cluster, self._node_ends, self._post_filter.now if self._post_filter else 0.0
        )

    def _rearrange(self, i: int, whole: Settings) -> None:
        """Try to start gang `i` by moving the batch's earlier gangs. All such tries share one time limit."""
        started, spent = self._clock(), self._joint_seconds
        before = {j: self.plans[j] for j in self.booked}
        is_small = sum(len(nodes) for plan in before.values() for nodes in plan.nodes.values()) <= _FEW_PODS
        own = whole if is_small else whole.with_limit(whole.time_limit * _JOINT_SHARE)
        settings = replace(own, seconds_left=lambda: own.seconds_left() - spent)
        movable = [j for j in before if self._snapshot.levels(self._requests[j].policy) == settings.levels]
        movable = [j for j in movable if not self._requests[j].gang.assignments]
        if not movable or self._requests[i].gang.assignments or settings.seconds_left() <= 0:
            return
        if not could_fit(self._cluster, self._requests[i].gang):
            return
        moved = None
        try:
            for j in movable:
                self.unbook(j)
            alone = self._solve(self._requests[i], settings, any_fit=True)
            if alone.placed:
                wanted = alone.node_names
                in_the_way = [j for j in movable if wanted & before[j].node_names]
                tries = [in_the_way, movable] if is_small and in_the_way != movable else [in_the_way]
                for chosen in filter(None, tries):
                    if moved := self._solve_jointly(i, chosen, before, settings):
                        break
        finally:
            self._rebook(before | (moved or {}))
        if moved:
            self._tidy(list(moved), whole)
        self._joint_seconds += self._clock() - started

    def _solve_jointly(
        self, i: int, chosen: list[int], before: dict[int, Plan], settings: Settings
    ) -> dict[int, Plan] | None:
        self._rebook({j: plan for j, plan in before.items() if j not in chosen})
        members = [*chosen, i]
        with self._cluster.hosting(bookings_of(self._holds_against([self._requests[j] for j in members]))):
            plans = solve_together(self._cluster, [self._requests[j].gang for j in members], settings)
        moved = dict(zip(members, plans, strict=True)) if plans else None
        unplaced = self.plans[i]
        if moved and self._all_hold(before | moved):
            return moved
        self._rebook({})
        self.plans[i] = unplaced
        return None

    def _tidy(self, members: list[int], settings: Settings) -> None:
        """A joint answer only fits. Give each gang the best place that the others leave it."""
        for j in members:
            current = {k: self.plans[k] for k in self.booked}
            self.unbook(j)
            better = self._solve(
                self._requests[j], replace(self._settings(j), seconds_left=settings.seconds_left)
            )
            better = replace(better, optimal=False, fewest_domains=False, seconds=current[j].seconds)
            if not (better.placed and self._all_hold(current | {j: better})):
                self._rebook(current)

    def _all_hold(self, plans: dict[int, Plan]) -> bool:
        """Whether each plan is sound on top of those before it. If so, they are all booked."""
        self._rebook({})
        for j, plan in plans.items():
            request = self._requests[j]
            if violations(self._cluster, request.gang, plan, self._snapshot.levels(request.policy)):
                return False
            self._book(j, plan)
        return True

    def _rebook(self, plans: dict[int, Plan]) -> None:
        for j in list(self.booked):
            self.unbook(j)
        for j, plan in plans.items():
            self._book(j, plan)
