"""Finds the fewest running gangs to move so that a waiting one fits, and all of them with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from muster.model.cluster import LARGEST_AMOUNT, Cluster
from muster.model.gang import Gang
from muster.model.plan import Plan
from muster.model.stages import SharedRoom
from muster.model.victims import QuotaLimits, Victim, node_pods_of
from muster.solver.cpsat.moving import is_small
from muster.solver.displace import eligible
from muster.solver.search.victims import Proposal, proposals
from muster.solver.settings import Settings
from muster.solver.solve import solve, solve_together
from muster.solver.verify import violations

_IMPROVING_SHARE = 0.25
"""Without the exact model, trying one set of jobs after another seldom saves a move."""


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
        victims: list[Victim], most: int, own: Settings, *, anywhere: bool = False
    ) -> Iterator[Proposal]:
        limits = allowances, own, QuotaLimits()
        return proposals(cluster, gang, victims, *limits, most=most, moving=movable if anywhere else None)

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
    is_exact = is_small(cluster, len(candidates))
    # Most ways to make room fail for want of a place to move to, so first try the gangs that have one now.
    places, found = _Places(cluster, movable, settings), None
    # If they do not all have one together, the one with the least choice stays.
    nimble, first = places.among(candidates), settings.with_share(0.5 if is_exact else 0.8)
    while not found and (proposal := next(offered(nimble, most, first), None)):
        found = judge(proposal) if places.have(proposal.victims) else None
        hardest = min(proposal.victims, key=places.count, default=None)
        nimble = [victim for victim in nimble if victim is not hardest and places.count(victim)]
        if hardest is None or first.seconds_left() <= 0:
            break
    if found and len(found.moved) == 1:
        return found
    # Room for the gang alone takes so many moves, wherever the others go.
    for_room = next(offered(candidates, len(candidates), settings.with_share(0.5)), None)
    least, most = max(for_room.floor[0] if for_room else 0, 1), len(found.moved) - 1 if found else most
    if least <= most:
        # With room for what has been found, the exact model can say that there is nothing better.
        own = settings.with_share(_IMPROVING_SHARE if found and not is_exact else 0.85)
        for proposal in offered(candidates, most + bool(found and is_exact), own, anywhere=True):
            least = max(least, proposal.floor[0])
            better = judge(proposal) if len(proposal.victims) <= most else None
            if better or least > most:
                found = better or found
                break
    return found and replace(found, fewest=least)


class _Places:
    """Which of the movable gangs would fit the cluster as it is."""

    def __init__(self, cluster: Cluster, movable: Mapping[Victim, Gang], settings: Settings) -> None:
        self._cluster, self._movable, self._settings = cluster, movable, settings
        self._fits: dict[object, bool] = {}
        self._unplaced: set[Victim] = set()
        self._nodes_with = cache(self._count_nodes)

    def among(self, victims: Sequence[Victim]) -> list[Victim]:
        """Those that may. For a single pod its requests nearly always tell, so it is not solved for yet."""
        reserve = 0.6 * self._settings.time_limit
        for victim in victims:
            if len(victim.node_pods) > 1 and self.count(victim) and self._settings.seconds_left() > reserve:
                self.have([victim])
        return list(filter(self.count, victims))

    def count(self, victim: Victim) -> float:
        """The nodes with room for its largest pod, for each of its pods. 0 once it is known not to fit."""
        nodes = min((self._nodes_with(pod.shape.requests) for pod in victim.node_pods), default=0)
        return nodes / len(victim.node_pods) if nodes and victim not in self._unplaced else 0

    def have(self, victims: Sequence[Victim]) -> bool:
        for victim in victims:
            if (outline := (gang := self._movable[victim]).outline) not in self._fits:
                self._fits[outline] = solve(self._cluster, gang, self._settings, any_fit=True).placed
            if not self._fits[outline]:
                self._unplaced.add(victim)
        return self._unplaced.isdisjoint(victims)

    def _count_nodes(self, requests: Mapping[str, int]) -> int:
        has_room = np.ones(len(self._cluster.nodes), bool)
        for name, amount in requests.items():
            has_room &= self._cluster.free(name) >= min(amount, LARGEST_AMOUNT)
        return int(np.count_nonzero(has_room))


def could_fit(cluster: Cluster, gang: Gang) -> bool:
    """Moving frees nothing, so the cluster as a whole must have the room already."""
    wanted: dict[str, int] = {}
    room = SharedRoom(gang.stages)
    for (pod_set, _), shape in gang.open_slots():
        for name, amount in room.add(pod_set, "", shape).requests.items():
            wanted[name] = wanted.get(name, 0) + amount
    # Shares that move together do free a whole device.
    devices = cluster.devices.classes.resources.values() if cluster.devices.has_fractions else ()
    counted = ((name, amount) for name, amount in wanted.items() if name not in devices)
    return all(cluster.free(name).clip(min=0).sum(dtype=float) >= amount for name, amount in counted)


def _all_hold(cluster: Cluster, gangs: list[Gang], plans: list[Plan], settings: Settings) -> bool:
    for i, (gang, plan) in enumerate(zip(gangs, plans, strict=True)):
        others = [b for j in range(i) for b in plans[j].bookings(gangs[j], (Rearrangement, j))]
        with cluster.hosting(others):
            if violations(cluster, gang, plan, settings.levels):
                return False
    return True
