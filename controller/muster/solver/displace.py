"""Finds the least that has to make way for a gang, and where the gang then goes."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TypeVar

from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.victims import Displacement, QuotaLimits, Victim, node_pods_of
from muster.solver.cpsat import exact
from muster.solver.cpsat.eviction import EvictionModel, Holdings, holdings_of
from muster.solver.cpsat.exact import Effort
from muster.solver.heuristics import bounds
from muster.solver.problem.arrays import Assignment, Problem
from muster.solver.problem.build import build_problem, build_task
from muster.solver.search import clearing
from muster.solver.settings import Settings
from muster.solver.solve import solve
from muster.solver.verify import violations

T = TypeVar("T")
Judge = Callable[[list[Victim]], T | None]
"""Given victims that make room by the model, what then happens; None if that is not good enough."""

_WORK = 0.05  # for each second of the time limit
_TIERS_TRIED = 4
_PROPOSALS_TRIED = 32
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

    def up_to(tier: float) -> list[Victim]:
        return _closed([victim for victim in victims if victim.tier <= tier])

    def suffices(tier: float) -> bool:
        cleared = cluster.without(node_pods_of(gone := up_to(tier)))
        return quota.are_met_by(gone) and solve(cleared, gang, settings, any_fit=True).placed

    def judge(chosen: list[Victim]) -> Displacement | None:
        if not quota.permits(chosen):
            return None
        plan = solve(cluster.without(node_pods_of(chosen)), gang, settings)
        return Displacement(plan, tuple(chosen)) if plan.placed and plan.pinnable else None

    if not tiers or not suffices(tiers[-1]):
        return None
    # Disruption budgets can rule out a tier that has enough room.
    enough = tiers[bisect_left(tiers, True, hi=len(tiers) - 1, key=suffices) :]
    for tier in dict.fromkeys([*enough[:_TIERS_TRIED], enough[-1]]):
        if found := cheapest(cluster, gang, up_to(tier), allowances, settings, judge, quota=quota):
            break
    else:
        return None
    # The gang gets its preferred topology where that destroys no more.
    for wish in [request for request in gang.topology_requests if not request.required]:
        stricter = replace(gang, topology_requests=(*gang.topology_requests, replace(wish, required=True)))
        if violations(cluster.without(node_pods_of(found.victims)), stricter, found.plan, settings.levels):
            other = cheapest(cluster, stricter, up_to(tier), allowances, settings, judge, quota=quota)
            found = other if other and other.costs <= found.costs else found
    return found


def eligible(
    cluster: Cluster, gang: Gang, victims: Sequence[Victim], allowances: Mapping[str, int]
) -> list[Victim]:
    """Not those that a budget forbids outright, nor those that the gang's affinity or spread counts."""
    shapes = {id(shape): shape for _, shape in gang.open_slots()}.values()
    queries = {term.query for shape in shapes for term in shape.affinity}
    queries |= {spread.query for shape in shapes for spread in shape.spread if spread.hard}
    kin = {pod.key for query in queries for pod in cluster.node_pods.matching(query)}
    return _closed(
        [
            victim
            for victim in victims
            if all(pods <= allowances[budget] for budget, pods in victim.disrupts.items())
            and not (kin and any(pod.key in kin for pod in victim.node_pods))
        ]
    )


def cheapest(
    cluster: Cluster,
    gang: Gang,
    victims: Sequence[Victim],
    allowances: Mapping[str, int],
    settings: Settings,
    judge: Judge[T],
    *,
    most: int | None = None,
    only_for_room: bool = True,
    quota: QuotaLimits = _NO_QUOTA,
) -> T | None:
    """What the judge makes of the cheapest victims that it accepts. `most` limits their first cost.

    On a small cluster that is the cheapest of all; on a large one, of a shortlist of nodes. Unless
    `only_for_room`, victims on nodes that the gang does not use may be chosen too.
    """
    task = build_task(cluster.without(node_pods_of(victims)), [gang], settings)
    unpruned = build_problem(task)
    budget = (1,) * (task.within + 1)
    if not victims or (whole := bounds.survivors(unpruned, budget)) is None:
        return None
    held = holdings_of(cluster, victims)
    for shortlist in clearing.shortlists(whole, cluster, victims, held):
        if settings.seconds_left() <= 0:
            break
        if problem := bounds.survivors(shortlist, budget):
            model = EvictionModel(problem, cluster, victims, held)
            model.limit(budget)
            for victim in victims if not only_for_room and shortlist is whole else ():
                model.evict(victim)
            model.free(quota)
            model.respect(allowances)
            if most is not None:
                model.cp.add(model.cost((1, 0, 0)) <= most)
            proposals = _proposals(model, cluster, held, prune=only_for_room)
            for chosen in proposals if quota is _NO_QUOTA else islice(proposals, _PROPOSALS_TRIED):
                if verdict := judge(chosen):
                    return verdict
    return None


def _proposals(
    model: EvictionModel, cluster: Cluster, held: Holdings, *, prune: bool
) -> Iterator[list[Victim]]:
    """Sets of victims, cheapest first."""
    work = _WORK * model.problem.task.settings.time_limit
    spread = sum(victim.costs[1] for victim in model.evicts) + 1
    chief = model.cost((spread, 1, 0))
    seen: set[frozenset[Victim]] = set()
    while True:
        model.cp.minimize(chief)
        outcome = exact.run(model, Effort(work))
        if outcome.best is None and not outcome.proved and not seen:
            outcome = exact.run(model, Effort(), first_will_do=True)
        if (assignment := outcome.best) is None:
            return
        chosen = model.chosen
        if any(victim.costs[2] for victim in chosen):
            least = sum(victim.costs[0] * spread + victim.costs[1] for victim in chosen)
            with model.no_worse(chief, least):
                model.cp.minimize(model.cost((0, 0, 1)))
                if better := exact.run(model, Effort(work)).best:
                    assignment, chosen = better, model.chosen
        needed = _needed(model.problem, assignment, chosen, cluster, held) if prune else chosen
        for selection in (needed, chosen):
            if frozenset(selection) not in seen:
                seen.add(frozenset(selection))
                yield selection
        model.forbid_choice(chosen)


def _needed(
    problem: Problem, assignment: Assignment, chosen: list[Victim], cluster: Cluster, held: Holdings
) -> list[Victim]:
    """Let those stay for which there is room after all, the dearest first, as after a search cut short."""
    spare: dict[int, Counter[str]] = {}
    for row, counts in zip(assignment.rows.tolist(), assignment.counts.T.tolist(), strict=True):
        spare[row] = Counter()
        for role, count in zip(problem.task.roles, counts, strict=True):
            spare[row].subtract(
                {name: amount * count for name, amount in role.shape.requests.items() if count}
            )
        for name in spare[row]:
            freed = sum(amounts[name] for victim, amounts in held.get(row, {}).items() if victim in chosen)
            spare[row][name] += int(cluster.free(name)[row]) + freed
    needed: list[Victim] = []
    taken = {name for victim in chosen for name in victim.takes}
    for victim in sorted(chosen, key=lambda candidate: candidate.costs, reverse=True):
        rows = {cluster.rows.get(pod.node, -1) for pod in victim.node_pods} & spare.keys()
        if victim.name in taken or any(
            held[row][victim][k] > left for row in rows for k, left in spare[row].items()
        ):
            needed.append(victim)
        else:
            for row in rows:
                spare[row].subtract({name: held[row][victim][name] for name in spare[row]})
    return needed


def _closed(victims: list[Victim]) -> list[Victim]:
    """Without those that would take along a victim that may not go."""
    names = {victim.name for victim in victims}
    return [victim for victim in victims if names.issuperset(victim.takes)]
