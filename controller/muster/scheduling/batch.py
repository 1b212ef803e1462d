"""Plans the gangs of one batch, so that as many start as can."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from muster.cache.cache import Cache
from muster.capacity.holds import Hold, bookings_of
from muster.gangs import unpinned
from muster.gangs.known_levels import missing_for
from muster.model.node_pods import NodePod
from muster.model.plan import Plan, Verdict
from muster.model.shape import PodShape
from muster.scheduling.headroom import KeptNodes
from muster.scheduling.postfilter import PostFilter, Request
from muster.solver.settings import Settings
from muster.solver.solve import solve, solve_together
from muster.solver.verify import violations

__all__ = ["Clock", "Request", "batch_order", "plan_batch"]

Clock = Callable[[], float]
Failures = tuple[type[Exception], ...]


def plan_batch(
    cache: Cache,
    requests: Sequence[Request],
    clock: Clock,
    post_filter: PostFilter | None = None,
    fatal: Failures = (),
) -> list[Plan]:
    """A plan for each request, in the order given. The cluster is left as it was found.

    Higher priority and then older gangs come first. A later gang may shift where an earlier one goes, never
    whether it starts. If the solver fails on a gang, that gang alone is Undecided. With a post_filter, plans
    keep out of its holds and the headroom, and it does what it can for the gangs that do not fit.
    The `fatal` failures are raised.
    """
    batch = _Batch(cache, requests, clock, post_filter)
    version = cache.cluster.version
    try:
        for i in batch_order(requests):
            batch.place(i, fatal)
    finally:
        for i in list(batch.booked):
            batch.unbook(i)
        cache.cluster.version = version
    return [batch.plans[i] for i in range(len(requests))]


def batch_order(requests: Sequence[Request]) -> list[int]:
    """The positions of the requests in order of precedence. Verify and book their plans in this order."""
    return sorted(range(len(requests)), key=lambda i: (-requests[i].gang.priority, requests[i].gang.created))


class _Batch:
    def __init__(
        self, cache: Cache, requests: Sequence[Request], clock: Clock, post_filter: PostFilter | None = None
    ) -> None:
        self._cache, self._cluster, self._requests, self._clock = cache, cache.cluster, requests, clock
        self._post_filter = post_filter
        self.plans: dict[int, Plan] = {}
        self.booked: list[int] = []
        self._joint_seconds = 0.0

    def place(self, i: int, fatal: Failures) -> None:
        started = self._clock()
        try:
            plan = self._solve(i)
            if plan.placed:
                self._book(i, plan)
            else:
                self.plans[i] = plan
                self._make_room(i)
            if self._post_filter and (self.plans[i].placed or plan.withheld):
                self._post_filter.holds.pop(self._requests[i].gang.key, None)
            elif self._post_filter and plan.verdict is Verdict.NO_FIT:
                self.plans[i] = self._post_filter.make_room(
                    self._requests[i], plan, lambda: self._settings(i)
                )
        except fatal:
            raise
        except Exception as failure:  # whatever went wrong, the other gangs still get their answer
            self.plans[i] = Plan(Verdict.UNDECIDED, f"the solver failed: {failure!r}")
        plan, request = self.plans[i], self._requests[i]
        if not plan.placed and (problem := missing_for(self._cache, request.policy, request.gang)):
            plan = replace(plan, reason=f"{plan.reason}; {problem}")
        self.plans[i] = replace(plan, seconds=self._clock() - started)

    def unbook(self, i: int) -> None:
        self.booked.remove(i)
        for booking in self.plans[i].bookings(self._requests[i].gang, (_Batch, i)):
            self._cluster.remove(booking.key)

    def _solve(self, i: int, settings: Settings | None = None, *, any_fit: bool = False) -> Plan:
        """A gang uses a shunned node, or a hold that it may pass over, only if it fits nowhere else."""
        gang, settings = self._requests[i].gang, settings or self._settings(i)
        should, must = (self._holds_against([i], insisting=each) for each in (False, True))
        margin = self._margin(i)

        def search(any_fit: bool) -> Plan:
            return unpinned.unless_confined(solve(self._cluster, gang, settings, any_fit=any_fit), gang)

        tries = [bookings_of(each) for each in ((should, must) if len(should) > len(must) else (must,))]
        if fillers := self._fillers(self._requests[i].avoided_nodes):
            tries.insert(0, tries[0] + fillers)
        for bookings in tries:
            with self._cluster.hosting(bookings):
                plan = search(any_fit)
                if plan.placed and margin:
                    plan = margin.enforce(self._cluster, plan, search)
            if plan.placed:
                break
        return plan

    def _fillers(self, names: Collection[str]) -> list[NodePod]:
        """Bookings that leave no room on these nodes."""
        return [
            NodePod((_Batch, node.name), node.name, PodShape("", requests=node.allocatable), booked=True)
            for node in filter(None, map(self._cluster.node, sorted(names)))
        ]

    def _margin(self, i: int) -> KeptNodes | None:
        return self._post_filter.margin(self._requests[i]) if self._post_filter else None

    def _holds_against(self, members: list[int], *, insisting: bool = True) -> list[Hold]:
        requests = [self._requests[j] for j in members]
        return self._post_filter.against(requests, insisting=insisting) if self._post_filter else []

    def _book(self, i: int, plan: Plan) -> None:
        self.plans[i] = plan
        self.booked.append(i)
        for booking in plan.bookings(self._requests[i].gang, (_Batch, i)):
            self._cluster.add(booking)

    def _settings(self, i: int, spent: float = 0.0) -> Settings:
        policy = self._requests[i].policy
        limit = policy.time_limit_milliseconds / 1000
        deadline = self._clock() + limit - spent
        return Settings(self._cache.levels(policy), policy.weights, limit, lambda: deadline - self._clock())

    def _make_room(self, i: int) -> None:
        """Try to start gang `i` by moving the batch's earlier gangs. All such tries share one time limit."""
        settings, started = self._settings(i, self._joint_seconds), self._clock()
        before = {j: self.plans[j] for j in self.booked}
        movable = [j for j in before if self._cache.levels(self._requests[j].policy) == settings.levels]
        if not movable or settings.seconds_left() <= 0:
            return
        moved = None
        try:
            for j in movable:
                self.unbook(j)
            alone = self._solve(i, settings, any_fit=True)
            if alone.placed:
                wanted = {node for nodes in alone.nodes.values() for node in nodes}
                in_the_way = [
                    j for j in movable if any(wanted.intersection(n) for n in before[j].nodes.values())
                ]
                for chosen in [in_the_way] * (0 < len(in_the_way) < len(movable)) + [movable]:
                    if moved := self._solve_jointly(i, chosen, before, settings):
                        break
        finally:
            self._rebook(before | (moved or {}))
            self._joint_seconds += self._clock() - started
        if moved:
            self._tidy(list(moved))

    def _solve_jointly(
        self, i: int, chosen: list[int], before: dict[int, Plan], settings: Settings
    ) -> dict[int, Plan] | None:
        self._rebook({j: plan for j, plan in before.items() if j not in chosen})
        members = [*chosen, i]
        with self._cluster.hosting(bookings_of(self._holds_against(members))):
            plans = solve_together(self._cluster, [self._requests[j].gang for j in members], settings)
        moved = dict(zip(members, plans, strict=True)) if plans else None
        unplaced = self.plans[i]
        if moved and self._all_hold(before | moved):
            return moved
        self._rebook({})
        self.plans[i] = unplaced
        return None

    def _tidy(self, members: list[int]) -> None:
        """A joint answer only fits. Give each gang the best place that the others leave it."""
        for j in members:
            current = {k: self.plans[k] for k in self.booked}
            self.unbook(j)
            better = self._solve(j)
            better = replace(better, optimal=False, fewest_domains=False, seconds=current[j].seconds)
            if not (better.placed and self._all_hold(current | {j: better})):
                self._rebook(current)

    def _all_hold(self, plans: dict[int, Plan]) -> bool:
        """Whether each plan is sound on top of those before it. If so, they are all booked."""
        self._rebook({})
        for j, plan in plans.items():
            request = self._requests[j]
            if violations(self._cluster, request.gang, plan, self._cache.levels(request.policy)):
                return False
            if (margin := self._margin(j)) and not margin.is_left_by(self._cluster, plan):
                return False
            self._book(j, plan)
        return True

    def _rebook(self, plans: dict[int, Plan]) -> None:
        for j in list(self.booked):
            self.unbook(j)
        for j, plan in plans.items():
            self._book(j, plan)
