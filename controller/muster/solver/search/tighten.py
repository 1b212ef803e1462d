"""Places a batch gang: on the fewest domains of each level, widest first, and then on the fewest nodes."""

from bisect import bisect_left
from functools import cache

import numpy as np

from muster.model.plan import Gap
from muster.solver.cpsat import exact, objectives
from muster.solver.cpsat.exact import Effort
from muster.solver.heuristics import bounds
from muster.solver.heuristics.greedy import greedy, refine
from muster.solver.problem.arrays import Assignment, Problem, SearchResult
from muster.solver.scoring.preferences import states_preferences
from muster.solver.scoring.score import Scorer
from muster.solver.search import shortlist, tight_fit
from muster.solver.search.priced_domains import PricedDomains

SMALL = 32
"""Up to this many candidate nodes, CP-SAT is cheap enough to settle every last detail."""

_FEW_SLICES, _ROOMY = 24, 2.5

# Work, for each second of the time limit.
_DOMAIN_WORK = 0.05
_DETAIL_WORK = 0.025


def any_fit(problem: Problem, scorer: Scorer, *, is_loose: bool = False) -> SearchResult:
    """Some placement, or a proof that there is none. This alone may take the whole time limit."""
    budget = (1,) * (problem.task.within + 1)
    alive = bounds.survivors(problem, budget)
    if alive is None:
        return SearchResult(None, proved=True)
    is_priced = _is_too_tight_for_slices(alive)
    greedily = cache(lambda: greedy(alive, scorer, problem.task.within, is_loose=is_loose))
    if is_priced and ((outcome := tight_fit.find(alive, greedy=greedily)).best or outcome.proved):
        return outcome
    if quick := greedily():
        return SearchResult(quick)
    return shortlist.find(alive, budget, scorer, Effort(), by_prices=not is_priced)


def _is_too_tight_for_slices(problem: Problem) -> bool:
    """Whether placing slice after slice would take long, and likely come to a dead end."""
    task = problem.task
    if task.ties_nodes or len(problem.tiers[task.within]) > 1 or problem.shares.sum(axis=1).min() > _ROOMY:
        return False
    return sum(len(role.ranks) // role.slices[-1].size for role in task.roles if role.slices) > _FEW_SLICES


def tightest(problem: Problem, scorer: Scorer) -> SearchResult:
    """Start from any placement. Then, tier by tier, find one with a domain less until that is disproved."""
    outcome = any_fit(problem, scorer)
    if (best := outcome.best) is None:
        return outcome
    topology, limit = problem.task.topology, problem.task.settings.time_limit
    domain_effort = Effort(_DOMAIN_WORK * limit)
    node_effort = Effort((_DOMAIN_WORK if len(problem) <= SMALL else _DETAIL_WORK) * limit)
    proofs, priced, gap = list[bool](), PricedDomains(problem), None
    for tier in range(1, len(topology.tiers)):
        effort = domain_effort if tier < len(topology.tiers) - 1 else node_effort
        outcome = SearchResult(best)
        while outcome.best:
            best = outcome.best
            spanned = topology.spanned(best.rows)
            if spanned[tier] == spanned[tier - 1]:
                outcome = SearchResult(None, proved=True)
            else:
                outcome = _within(problem, (*spanned[:tier], spanned[tier] - 1), scorer, effort, priced)
        if not outcome.proved and all(proofs) and tier < len(topology.tiers) - 1:
            gap = Gap(topology.levels[tier - 1], spanned[tier], _at_least(problem, spanned[: tier + 1]))
        proofs.append(outcome.proved)
    return SearchResult(_cheapest(problem, best, scorer), all(proofs), all(proofs[:-1]), gap)


def _at_least(problem: Problem, spanned: tuple[int, ...]) -> int:
    """The fewest domains of the last of these tiers that the bounds allow."""
    counts = range(spanned[-2], spanned[-1])
    return counts.start + bisect_left(
        counts, True, key=lambda count: bounds.survivors(problem, (*spanned[:-1], count)) is not None
    )


def _within(
    problem: Problem, budget: tuple[int, ...], scorer: Scorer, effort: Effort, priced: PricedDomains
) -> SearchResult:
    alive = bounds.survivors(problem, budget)
    if alive is None:
        return SearchResult(None, proved=True)
    if problem.task.settings.seconds_left() <= 0:
        return SearchResult(None)
    quick = greedy(alive, scorer, bounds.arena_tier(budget))
    if quick and problem.task.topology.spanned(quick.rows)[: len(budget)] <= budget:
        return SearchResult(quick)
    if len(alive) > SMALL and ((outcome := priced.within(budget)).best or outcome.proved):
        return outcome
    return shortlist.find(alive, budget, scorer, effort)


def _cheapest(problem: Problem, best: Assignment, scorer: Scorer) -> Assignment:
    """A placement that is as tight and, if one is found, has a better soft score."""
    task = problem.task
    if task.plain and len(best.rows) == 1:
        return best
    found = [best, refine(problem, best, scorer)] if task.plain else [best]
    if len(problem) > SMALL and any(states_preferences(role.shape) for role in task.roles):
        leaves = task.topology.tiers[-2]
        problem = problem.only(np.isin(leaves[problem.rows], leaves[best.rows]))
    effort = Effort(_DOMAIN_WORK / 4 * task.settings.time_limit)
    if len(problem) <= SMALL and (model := effort.model_of(problem)):
        model.limit(task.topology.spanned(best.rows))
        model.hint(found[-1])
        model.cp.minimize(objectives.soft_cost(model, scorer))
        found += filter(None, [exact.run(model, effort).best])
    return min(
        found,
        key=lambda assignment: (task.topology.spanned(assignment.rows), round(scorer.total(assignment), 9)),
    )
