"""Chooses victims by prices, in the most promising of the domains that the gang could keep to."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from muster.model.cluster import Cluster
from muster.model.victims import QuotaLimits, Victim, closed, costs_of
from muster.solver.patterns.clearings import Clearings, costs_nothing
from muster.solver.patterns.mixes import Mixes, can_be_listed
from muster.solver.patterns.slices import Slices
from muster.solver.problem.arrays import Problem
from muster.solver.search.domain_victims import SLACK, DomainSearch, Found

_MOST_DOMAINS = 6
_MANY_NODES = 250
"""Among more, the choices that differ only in the second cost crowd out those that would lower the first."""


def cheapest(
    problem: Problem,
    present: Cluster,
    victims: Sequence[Victim],
    allowances: Mapping[str, int],
    quota: QuotaLimits,
) -> Found | None:
    """For a problem that is posed on the cluster without the victims. Those that cost nothing all go."""

    def search(among: Sequence[Victim], *, leaves_first_cost: bool = False) -> Found | None:
        found = _in_any_domain(Clearings(problem, present, among, allowances, quota), leaves_first_cost)
        return found and replace(
            found, victims=[*dict.fromkeys([*found.victims, *filter(costs_nothing, among)])]
        )

    is_large = np.bincount(problem.tiers[problem.task.within].ids).max() > _MANY_NODES
    in_turn = (
        is_large
        and not Slices(problem)
        and any(victim.costs[1] and not victim.costs[0] for victim in victims)
    )
    found = search(victims, leaves_first_cost=in_turn)
    if found and in_turn and costs_of(found.victims)[0] > found.floor[0]:
        found = _one_cost_after_the_other(found, victims, search)
    chosen = {victim.name for victim in found.victims} if found else set()
    return found and replace(found, victims=[victim for victim in victims if victim.name in chosen])


def _one_cost_after_the_other(
    found: Found, victims: Sequence[Victim], search: Callable[[Sequence[Victim]], Found | None]
) -> Found:
    """The victims of the answer are stand-ins of the same names, if it is a better one."""
    first = search([replace(victim, costs=(victim.costs[0], 0, 0)) for victim in victims])
    if first is None:
        return found
    floor = max(found.floor, (first.floor[0], 0))
    if costs_of(first.victims)[0] < costs_of(found.victims)[0]:
        paid = [replace(victim, costs=(0, 0, 0)) for victim in first.victims if victim.costs[0]]
        found = search(closed([*paid, *(victim for victim in victims if not victim.costs[0])])) or first
    return replace(found, floor=floor)


def _in_any_domain(clearings: Clearings, leaves_first_cost: bool) -> Found | None:
    problem = clearings.problem
    if not (problem.task.has_few_roles and can_be_listed(clearings.rooms)):
        return None
    mixes, tier = Mixes(clearings.rooms), problem.task.within
    floors, found, least = np.zeros(len(problem.tiers[tier])), list[Found](), math.inf
    guesses, bound = clearings.guesses(mixes), math.inf
    for _ in range(_MOST_DOMAINS):
        domain = int(np.lexsort((guesses, floors))[0])
        if floors[domain] > least or floors[domain] == math.inf or problem.task.settings.seconds_left() <= 0:
            break
        search = DomainSearch(clearings, mixes, domain)
        found += search.run(least, clearings.weight if leaves_first_cost else math.inf)
        least = min((answer.cost[0] for answer in found), default=math.inf)
        floors = np.maximum(floors, np.ceil(search.floors() - SLACK))
        bound, floors[domain] = min(bound, search.bound), math.inf
    if not found:
        return None
    best, is_sound = (
        min(found, key=lambda answer: answer.cost),
        mixes.is_complete and clearings.subsets.is_complete,
    )
    first, second = divmod(int(min(bound, floors.min(), best.cost[0])), clearings.weight)
    return replace(best, floor=(first, second) if is_sound else (0, 0))
