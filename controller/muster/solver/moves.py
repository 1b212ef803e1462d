"""Finds the fewest running gangs to move so that a waiting one fits, and all of them with it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile

import numpy as np

from muster.model.cluster import LARGEST_AMOUNT, Cluster
from muster.model.gang import Gang
from muster.model.plan import Plan
from muster.model.stages import SharedRoom
from muster.model.victims import QuotaLimits, Victim, node_pods_of
from muster.solver.displace import eligible, first_accepted
from muster.solver.search.victims import Proposal, proposals
from muster.solver.settings import Settings
from muster.solver.solve import solve, solve_together
from muster.solver.verify import violations

_FEW_JOBS, _IMPROVING_SHARE = 250, 0.25
"""Among more, trying one set of jobs after another seldom saves a move."""


@dataclass(frozen=True, slots=True)
class Rearrangement:
    plan: Plan
    moved: dict[Victim, Plan]
    fewest: int = 1
    """It is proved that no fewer moves would do."""

    @property
    def is_fewest(self) -> bool:
        return len(self.moved) <= self.fewest


def fewest_moves(
    cluster: Cluster,
    gang: Gang,
    movable: Mapping[Victim, Gang],
    allowances: Mapping[str, int],
    most: int,
    settings: Settings,
) -> Rearrangement | None:
    """Each victim's first cost must be 1, for its move."""

    def offered(
        victims: list[Victim], most: int, own: Settings = settings, *, only_for_room: bool = True
    ) -> Iterator[Proposal]:
        limits = allowances, own, QuotaLimits()
        return proposals(cluster, gang, victims, *limits, most=most, only_for_room=only_for_room)

    def judge(proposal: Proposal) -> Rearrangement | None:
        chosen = proposal.victims
        cleared, gangs = (
            cluster.without(node_pods_of(chosen)),
            [gang, *(movable[victim] for victim in chosen)],
        )
        plans = solve_together(cleared, gangs, settings)
        if plans is None or not _all_hold(cleared, gangs, plans, settings):
            return None
        return Rearrangement(plans[0], dict(zip(chosen, plans[1:], strict=True)))

    candidates = eligible(cluster, gang, list(movable), allowances)
    if most < 1 or not could_fit(cluster, gang):
        return None
    # Most ways to make room fail for want of a place to move to, so first try the gangs that have one now.
    places, found = _Places(cluster, movable, settings), None
    for victim in candidates:  # for a single pod, its requests nearly always tell
        if (
            len(victim.node_pods) > 1
            and places.may_have(victim)
            and settings.seconds_left() > settings.time_limit / 2
        ):
            places.have([victim])
    while nimble := list(filter(places.may_have, candidates)):
        sure = takewhile(lambda proposal: places.have(proposal.victims), offered(nimble, most))
        found = first_accepted(sure, judge)
        if found or settings.seconds_left() <= settings.time_limit / 4 or all(map(places.may_have, nimble)):
            break
    fewer = len(found.moved) - 1 if found else most
    # Room for the gang alone takes so many moves, wherever the others go.
    for_room = next(offered(candidates, len(candidates)), None) if fewer else None
    least = max(for_room.floor[0] if for_room else 0, 1)
    if least <= fewer:
        brief = settings.with_share(_IMPROVING_SHARE) if found and len(candidates) > _FEW_JOBS else settings
        found = first_accepted(offered(candidates, fewer, brief, only_for_room=False), judge) or found
    return found and replace(found, fewest=least)


class _Places:
    """Which of the movable gangs would fit the cluster as it is."""

    def __init__(self, cluster: Cluster, movable: Mapping[Victim, Gang], settings: Settings) -> None:
        self._cluster, self._movable, self._settings = cluster, movable, settings
        self._fits: dict[object, bool] = {}
        self._has_a_node = cache(self._some_node_has)

    def may_have(self, victim: Victim) -> bool:
        """By what has been solved so far, and by the requests of its pods."""
        gang = self._movable[victim]
        has_nodes = all(self._has_a_node(pod.shape.requests) for pod in victim.node_pods)
        return has_nodes and (not self._fits or self._fits.get(gang.outline, True))

    def have(self, victims: Iterable[Victim]) -> bool:
        gangs = {self._movable[victim].outline: self._movable[victim] for victim in victims}
        for outline in [outline for outline in gangs if outline not in self._fits]:
            self._fits[outline] = solve(self._cluster, gangs[outline], self._settings, any_fit=True).placed
        return all(self._fits[outline] for outline in gangs)

    def _some_node_has(self, requests: Mapping[str, int]) -> bool:
        has_room = np.ones(len(self._cluster.nodes), bool)
        for name, amount in requests.items():
            has_room &= self._cluster.free(name) >= min(amount, LARGEST_AMOUNT)
        return bool(has_room.any())


def could_fit(cluster: Cluster, gang: Gang) -> bool:
    """Moving frees nothing, so the cluster as a whole must have the room already."""
    wanted: dict[str, int] = {}
    room = SharedRoom(gang.stages)
    for (pod_set, _), shape in gang.open_slots():
        for name, amount in room.add(pod_set, "", shape).requests.items():
            wanted[name] = wanted.get(name, 0) + amount
    return all(cluster.free(name).clip(min=0).sum(dtype=float) >= amount for name, amount in wanted.items())


def _all_hold(cluster: Cluster, gangs: list[Gang], plans: list[Plan], settings: Settings) -> bool:
    for i, (gang, plan) in enumerate(zip(gangs, plans, strict=True)):
        others = [b for j in range(i) for b in plans[j].bookings(gangs[j], (Rearrangement, j))]
        with cluster.hosting(others):
            if violations(cluster, gang, plan, settings.levels):
                return False
    return True
