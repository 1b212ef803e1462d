"""Finds the fewest running gangs to move so that a waiting one fits, and all of them with it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.plan import Plan
from muster.model.stages import SharedRoom
from muster.model.victims import QuotaLimits, Victim, node_pods_of
from muster.solver.displace import eligible, first_accepted
from muster.solver.search.victims import Proposal, proposals
from muster.solver.settings import Settings
from muster.solver.solve import solve, solve_together
from muster.solver.verify import violations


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

    def offered(victims: list[Victim], most: int, *, only_for_room: bool = True) -> Iterator[Proposal]:
        limits = allowances, settings, QuotaLimits()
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
    if most < 1 or not _could_fit(cluster, gang):
        return None
    # Most ways to make room fail for want of a place to move to, so first try the gangs that have one now.
    fits: dict[object, bool] = {}
    for candidate in candidates:
        if (
            key := movable[candidate].outline
        ) not in fits and settings.seconds_left() > settings.time_limit / 2:
            fits[key] = solve(cluster, movable[candidate], settings, any_fit=True).placed
    nimble = [candidate for candidate in candidates if fits.get(movable[candidate].outline)]
    found = first_accepted(offered(nimble, most), judge)
    fewer = len(found.moved) - 1 if found else most
    # Room for the gang alone takes so many moves, wherever the others go.
    for_room = next(offered(candidates, len(candidates)), None) if fewer else None
    least = max(for_room.floor[0] if for_room else 0, 1)
    if least <= fewer:
        found = first_accepted(offered(candidates, fewer, only_for_room=False), judge) or found
    return found and replace(found, fewest=least)


def _could_fit(cluster: Cluster, gang: Gang) -> bool:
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
