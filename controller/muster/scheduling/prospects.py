"""What is known of the options of one gang that cannot start. Its remedies share this."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from muster.cache.writes import Key
from muster.capacity.holds import Hold, bookings_of
from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.plan import Plan, Verdict
from muster.model.victims import Victim
from muster.quota.assignments import FlavorAssignment
from muster.quota.flavors import QuotaFit, quota_fit
from muster.quota.usage import Quota
from muster.scheduling.options import Option, Options
from muster.scheduling.postfilter import PostFilter, Request
from muster.solver.problem.filters import room
from muster.solver.settings import Settings
from muster.solver.solve import solve


@dataclass(frozen=True, slots=True)
class Start:
    """How the gang is to start."""

    assignment: FlavorAssignment | None
    """None if that is left to Kueue."""
    hold: Hold | None = None
    by_kueue: bool = False
    """Kueue is to preempt for it."""


class Prospects:
    def __init__(self, post_filter: PostFilter, request: Request, settings: Settings) -> None:
        assert request.queueing is not None
        self.post_filter, self.request, self.settings = post_filter, request, settings
        self.queueing, self.admitted = request.queueing, post_filter.admitted
        self.cluster = post_filter.snapshot.cluster
        self.queue = post_filter.snapshot.queues.queues.get(request.preemptor.queue)
        self.quota = post_filter.quota_for(request)
        self.options = Options(post_filter.snapshot, self.queue, request.queueing, request.gang)
        self.held = bookings_of(post_filter.against([request]))
        self.failures: dict[Option, Plan] = {}
        """The options that have quota, and for which no plan was found."""
        self.is_cut_short = False
        """The time ran out in a search for victims."""
        self._unresolvable: dict[Option, bool] = {}

    def request_for(self, option: Option) -> Request:
        return replace(self.request, gang=option.gang or self.request.gang)

    def has_quota(self, option: Option) -> bool:
        return self.options.has_quota(option, self.quota)

    def is_quota_held(self, option: Option, victims: Iterable[Victim] = ()) -> bool:
        """Whether its quota is free, once the `victims` have gone, but an earlier gang will need that."""
        return self.post_filter.is_quota_held(self.request, option.assignment, victims)

    def fit_of(self, assignment: FlavorAssignment) -> QuotaFit:
        return quota_fit(self.quota, self.request.reservation(assignment), self.admitted.reservations)

    def quota_without(self, workloads: Iterable[Key]) -> Quota:
        quota = self.quota.copy()
        for key in workloads:
            if reservation := self.admitted.quota_of(key):
                quota.add(reservation.queue, reservation.usage, -1)
        return quota

    def lacks_only_room(self, option: Option) -> bool:
        """Whether it has the quota, lacks room, and would fit an empty cluster."""
        return (
            option in self.failures and self.may_gain_by_clearing(option) and not self.is_unresolvable(option)
        )

    def holds_in_the_way(self) -> list[Hold]:
        """Those on nodes that it could use with an option that lacks room."""
        holds = self.post_filter.against([self.request])
        gangs = [option.gang for option in self.failures if option.gang and holds]
        usable = frozenset[str]().union(*(usable_nodes(self.cluster, gang) for gang in gangs))
        return [hold for hold in holds if not usable.isdisjoint(hold.nodes)]

    def may_gain_by_clearing(self, option: Option) -> bool:
        """Not if a longer search may yet find it room."""
        if (plan := self.failures.get(option)) is None:
            return True
        return self.queueing.lacks_room(plan)

    def is_unresolvable(self, option: Option) -> bool:
        """Whether it would not fit an empty cluster. That is open while a driver's slices are missing."""
        devices = self.cluster.devices
        if option.gang is None or (
            devices.nodes_with_unusable_pools and any(map(devices.demand_of, option.gang.open_shapes()))
        ):
            return False
        if option not in self._unresolvable:
            plan = solve(
                self.cluster.emptied(), option.gang.for_an_empty_cluster(), self.settings, any_fit=True
            )
            self._unresolvable[option] = plan.verdict is Verdict.NO_FIT
        return self._unresolvable[option]


def usable_nodes(cluster: Cluster, gang: Gang) -> frozenset[str]:
    """Those on which any of its pods could run, if they were empty."""
    empty, shapes = cluster.emptied(), gang.for_an_empty_cluster().open_shapes()
    rows = {row for shape in shapes for row in room(empty, shape, 1).nonzero()[0].tolist()}
    return frozenset(cluster.at(row).name for row in rows)
