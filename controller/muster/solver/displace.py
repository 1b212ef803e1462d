"""Finds the least that has to make way for a gang, and where the gang then goes."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TypeVar

from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.node_pods import NodePod
from muster.model.plan import Plan
from muster.model.victims import Displacement, QuotaLimits, Victim, closed, costs_of, node_pods_of, within
from muster.solver.search import sparing
from muster.solver.search.victims import Proposal, obstructing, proposals
from muster.solver.settings import Settings
from muster.solver.solve import solve
from muster.solver.verify import violations

T = TypeVar("T")
Judge = Callable[[Proposal], T | None]
"""Given victims that make room by the model, what then happens; None if that is not good enough."""

_TIERS_TRIED = 4
_PROPOSALS_TRIED = 32
_FEW_VICTIMS = 16
_SEARCH_SHARE, _PLACING_SHARE, _TRIAL_SHARE = 0.7, 0.1, 0.15
_UNSURE_SHARE = 0.25
_FEW_NODES, _MODEL_SHARE = 128, 0.4
"""On so few, the whole model may well better an answer that is not proved cheapest."""
_NO_QUOTA = QuotaLimits()


def displace(
    cluster: Cluster,
    gang: Gang,
    victims: Sequence[Victim],
    allowances: Mapping[str, int],
    settings: Settings,
    quota: QuotaLimits = _NO_QUOTA,
) -> Displacement | None:
    """The victims of the lowest tier, and then the least cost, after which the gang is placed.

    `allowances` say how many pods each disruption budget may lose.
    """
    victims = eligible(cluster, gang, victims, allowances)
    tiers = sorted({victim.tier for victim in victims})
    search = _Displacer(cluster, gang, allowances, settings, quota)

    def up_to(tier: float) -> list[Victim]:
        return closed([victim for victim in victims if victim.tier <= tier])

    def suffices(tier: float) -> bool:
        return quota.are_met_by(gone := up_to(tier)) and search.plan_without(gone) is not None

    if not tiers or not suffices(tiers[-1]):
        return None
    # Disruption budgets can rule out a tier that has enough room.
    first = bisect_left(tiers, True, hi=len(tiers) - 1, key=suffices)
    for tier in dict.fromkeys([*tiers[first : first + _TIERS_TRIED], tiers[-1]]):
        candidates = up_to(tier)
        if found := search.cheapest(gang, candidates) or search.any_of(candidates):
            break
    else:
        return None
    found = search.well_placed(found)
    # The gang gets its preferred topology where that destroys no more.
    for wish in [request for request in gang.topology_requests if not request.required]:
        stricter = replace(gang, topology_requests=(*gang.topology_requests, replace(wish, required=True)))
        if violations(cluster.without(node_pods_of(found.victims)), stricter, found.plan, settings.levels):
            other = search.cheapest(stricter, candidates)
            if other and other.costs <= found.costs:
                found = search.well_placed(replace(other, floor=found.floor))
    return found


def eligible(
    cluster: Cluster, gang: Gang, victims: Sequence[Victim], allowances: Mapping[str, int]
) -> list[Victim]:
    """Not those that a budget forbids outright, nor those that the gang's affinity or spread counts."""
    kin = {pod.key for pod in counted_by(cluster, gang)}
    return closed(
        [
            victim
            for victim in victims
            if all(pods <= allowances[budget] for budget, pods in victim.disrupts.items())
            and not (kin and any(pod.key in kin for pod in victim.node_pods))
        ]
    )


def counted_by(cluster: Cluster, gang: Gang) -> list[NodePod]:
    """The pods that the gang's affinity or spread counts."""
    shapes = gang.open_shapes()
    queries = {term.query for shape in shapes for term in shape.affinity}
    queries |= {spread.query for shape in shapes for spread in shape.spread if spread.hard}
    return [pod for query in queries for pod in cluster.node_pods.matching(query)]


def first_accepted(offered: Iterator[Proposal], judge: Judge[T], most: int | None = None) -> T | None:
    return next(filter(None, map(judge, islice(offered, most))), None)


class _Displacer:
    def __init__(
        self,
        cluster: Cluster,
        gang: Gang,
        allowances: Mapping[str, int],
        settings: Settings,
        quota: QuotaLimits,
    ) -> None:
        self._cluster, self._gang, self._allowances = cluster, gang, allowances
        self._settings, self._quota = settings, quota

    def plan_without(
        self, victims: Sequence[Victim], hint: Plan | None = None, share: float = 1.0
    ) -> Plan | None:
        """It takes at most this `share` of the time limit."""
        cleared = self._cluster.without(node_pods_of(victims))
        if hint and not violations(cleared, self._gang, hint, self._settings.levels):
            return hint
        settings = self._settings.with_limit(share * self._settings.time_limit)
        plan = solve(cleared, self._gang, settings, any_fit=True)
        return plan if plan.placed else None

    def cheapest(self, gang: Gang, victims: Sequence[Victim]) -> Displacement | None:
        """`gang` is the one to place, or that with stricter rules."""
        found = self._first(gang, victims, self._settings.with_share(_SEARCH_SHARE))
        if found and not found.is_cheapest and len(self._cluster.rows) <= _FEW_NODES:
            other = self._first(gang, victims, self._settings.with_share(_MODEL_SHARE), exactly=True) or found
            found = replace(min(found, other, key=lambda one: one.costs), floor=max(found.floor, other.floor))
        return self._spared(found) if found and gang is self._gang else found

    def _first(
        self, gang: Gang, victims: Sequence[Victim], settings: Settings, *, exactly: bool = False
    ) -> Displacement | None:
        offered = proposals(
            self._cluster, gang, victims, self._allowances, settings, self._quota, exactly=exactly
        )
        return first_accepted(offered, self._judge, None if self._quota is _NO_QUOTA else _PROPOSALS_TRIED)

    def any_of(self, victims: Sequence[Victim]) -> Displacement | None:
        """When the search has found none: the cheapest few that will do, less all that can stay.

        None if the time does not suffice to narrow them down, since they could be many times too many.
        """
        order = closed(within(sorted(victims, key=lambda victim: victim.costs), self._allowances))
        plan, low, high = None, -1, len(order)
        while high - low > 1 and self._settings.seconds_left() > 0:
            gone = closed(order[: (count := (low + high) // 2)])
            fit = self._quota.are_met_by(gone) and self.plan_without(gone, plan, _TRIAL_SHARE)
            plan, low, high = (fit, low, count) if fit else (plan, count, high)
        gone = closed(order[:high])
        if high - low > max(_UNSURE_SHARE * high, 1) or not self._quota.are_met_by(gone):
            return None
        if (plan := plan or self.plan_without(gone)) is None:
            return None
        kept = obstructing(self._cluster, self._gang, gone)
        found = self._judge(
            Proposal(sparing.needed(self._cluster, self._gang, plan, gone, self._quota, kept), plan)
        )
        return found and self._without_each(found, lambda: self._settings.seconds_left() > 0)

    def well_placed(self, found: Displacement) -> Displacement:
        """With the best plan that these victims allow, if there is time for it."""
        brief = self._settings.with_limit(self._settings.time_limit * _PLACING_SHARE)
        plan = solve(self._cluster.without(node_pods_of(found.victims)), self._gang, brief)
        return replace(found, plan=plan) if plan.placed and plan.pinnable else found

    def _judge(self, proposal: Proposal, share: float = 1.0) -> Displacement | None:
        plan = (
            self.plan_without(proposal.victims, proposal.plan, share)
            if self._quota.permits(proposal.victims)
            else None
        )
        return Displacement(plan, tuple(proposal.victims), proposal.floor) if plan else None

    def _spared(self, found: Displacement) -> Displacement:
        """Searches again among just these victims, and then tries to do without each of them."""
        floor = found.floor  # from here on, `found` has that of its own victims
        while not found.is_cheapest and len(found.victims) > _FEW_VICTIMS and self._has_time():
            if (fewer := self._first(self._gang, found.victims, self._settings)) is None:
                break
            is_better = fewer.costs < found.costs
            found = replace(fewer if is_better else found, floor=max(found.floor, fewer.floor))
            if not is_better:
                break
        return replace(self._without_each(found, self._has_time), floor=floor)

    def _without_each(self, found: Displacement, has_time: Callable[[], bool]) -> Displacement:
        for victim in sorted(found.victims, key=lambda victim: victim.costs, reverse=True):
            others = [other for other in found.victims if other is not victim]
            may_stay = any(victim.costs) and closed(others) == others and self._quota.are_met_by(others)
            if may_stay and not found.is_cheapest and costs_of(others)[:2] >= found.floor and has_time():
                found = self._judge(Proposal(others, found.plan, found.floor), _TRIAL_SHARE) or found
        return found

    def _has_time(self) -> bool:
        """Some is left for a better plan."""
        return self._settings.seconds_left() > _PLACING_SHARE * self._settings.time_limit
