"""Where one gang will fit first, in the cluster and the quota as they will be."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from muster.cache.writes import Key
from muster.capacity.held_quota import HeldQuota
from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.plan import Plan, Verdict
from muster.model.selectors import NodeRule, NodeTerm
from muster.solver.displace import counted_by
from muster.solver.settings import Settings
from muster.solver.solve import solve
from muster.solver.verify import violations
from muster.timetable.departures import Departures, Order
from muster.timetable.entries import Way
from muster.timetable.work import owner_of

_TRIAL_SHARE = 0.25


@dataclass(frozen=True, slots=True)
class Opening:
    way: Way
    plan: Plan | None
    """None if it has room as things are, and waits for quota alone."""
    awaited: tuple[Key, ...]
    """The work that must end first."""


class OpeningSearch:
    def __init__(
        self, cluster: Cluster, departures: Departures, quota: HeldQuota, queue: str, settings: Settings
    ) -> None:
        self._cluster, self._departures, self._quota = cluster, departures, quota
        self._queue, self._settings = queue, settings

    def first(self, ways: Sequence[Way], awaited: Collection[Key], held: Plan | None) -> Opening | None:
        """`awaited` and `held` are of the hold that it has, which stays if it is as good as any."""
        found = []
        for way in ways:
            assert way.gang is not None
            staying = {owner for pod in counted_by(self._cluster, way.gang) if (owner := owner_of(pod))}
            order = self._departures.order(awaited, staying)
            for_room = self._departures.fewest(order, way.need)
            for_quota = self._for_quota(way, order.owners)
            if for_quota is not None and math.isfinite(for_room):
                count = max(int(for_room), order.owners.index(for_quota[-1]) + 1 if for_quota else 0)
                cost = tuple(order.costs[:, count - 1]) if count else (-math.inf, 0.0)
                found.append((cost, way, order, count, count > for_room))
        for _, way, order, count, lacks_quota in sorted(found, key=lambda one: one[0]):
            if opening := self._opening(way, order, count, held, lacks_quota=lacks_quota):
                return opening
        return None

    def _opening(
        self, way: Way, order: Order, count: int, held: Plan | None, *, lacks_quota: bool
    ) -> Opening | None:
        """No node that is free now idles for a gang that has room, and waits for quota."""
        gang, owners, plan = way.gang, order.owners, None
        assert gang is not None
        if lacks_quota:
            nodes = {pod.node for pod in self._departures.pods_of(owners[:count])}
            near = gang.restricted(NodeRule("the nodes that come free", (NodeTerm.by_name("In", nodes),)))
            # Ruling nodes out hides them from a spread constraint, which the real pods will count.
            plan = self._plan(near, owners[:count], held)
            plan = plan if plan and self._is_sound(gang, plan, owners[:count]) else None
            if plan is None and self._plan(gang, [], None):
                return Opening(way, None, tuple(self._for_quota(way, owners) or ()))
        if not (plan := plan or self._plan(gang, owners[:count], held)):
            # Its roles or rules need more than each role's resources do.
            low, count = count, len(owners)
            if low == count or not (plan := self._plan(gang, owners, held)):
                return None
            while count - low > 1 and self._settings.seconds_left() > 0:
                sooner = self._plan(gang, owners[: (middle := (low + count) // 2)], plan)
                plan, low, count = (sooner, low, middle) if sooner else (plan, middle, count)
        return Opening(way, plan, self._in_the_way(way, plan, owners[:count]))

    def _in_the_way(self, way: Way, plan: Plan, gone: list[Key]) -> tuple[Key, ...]:
        """Of the work that is `gone` by then, that which the gang needs to be."""
        assert way.gang is not None
        nodes, pods = plan.node_names, self._departures.pods
        near = {owner: None for owner in gone if any(pod.node in nodes for pod in pods[owner])}
        if len(near) < len(gone) and not self._is_sound(way.gang, plan, list(near)):
            return tuple(gone)
        further = self._for_quota(way, [*near, *(owner for owner in gone if owner not in near)])
        return tuple(near | dict.fromkeys(further or ()))

    def _for_quota(self, way: Way, owners: Sequence[Key]) -> list[Key] | None:
        """The first of these whose ends free its quota. None if all do not."""
        quota, found = self._quota.quota.copy(), list[Key]()
        lacking = quota.shortfall(self._queue, way.assignment.usage)
        for owner in owners:
            if not lacking:
                break
            queue, freed = self._quota.freed_by(owner)
            if not lacking.keys().isdisjoint(freed) and quota.tree.share_quota(queue, self._queue):
                quota.add(queue, freed, -1)
                before, lacking = lacking, quota.shortfall(self._queue, way.assignment.usage)
                found += [owner] if lacking != before else []
        return None if lacking else found

    def _plan(self, gang: Gang, gone: list[Key], hint: Plan | None) -> Plan | None:
        cleared = self._cluster.without(self._departures.pods_of(gone))
        if hint and _has_slots_for(hint, gang) and not violations(cleared, gang, hint, self._settings.levels):
            return hint
        settings = self._settings.with_limit(_TRIAL_SHARE * self._settings.time_limit)
        plan = solve(cleared, gang, settings, any_fit=True)
        return plan if plan.verdict is Verdict.PLACED else None

    def _is_sound(self, gang: Gang, plan: Plan, gone: list[Key]) -> bool:
        cleared = self._cluster.without(self._departures.pods_of(gone))
        return not violations(cleared, gang, plan, self._settings.levels)


def _has_slots_for(plan: Plan, gang: Gang) -> bool:
    sizes = {pod_set.name: len(pod_set.shapes) for pod_set in gang.pod_sets}
    return {name: len(nodes) for name, nodes in plan.nodes.items()} == sizes
