"""Gives CP-SAT a few promising nodes first, and more until it finds a placement or has seen them all."""

from collections.abc import Iterator, Sequence

import numpy as np

from muster.solver.cpsat import exact, objectives
from muster.solver.cpsat.exact import Effort
from muster.solver.heuristics import bounds, greedy
from muster.solver.problem.arrays import Problem, SearchResult
from muster.solver.scoring.score import Scorer
from muster.solver.search import tight_fit

_SMALL = 64
"""A model on this many nodes is not worth shortlisting."""
_WORK_PER_SHORTLIST = 0.05


def find(
    problem: Problem, budget: Sequence[int], scorer: Scorer, effort: Effort, *, by_prices: bool = False
) -> SearchResult:
    """Some placement within the budget, or a proof that there is none.

    `by_prices` has each domain tried as a tight fit first, for a budget that only asks for one domain.
    """
    tier, proved = bounds.arena_tier(budget), True
    arenas = greedy.ranked_arenas(problem, tier, scorer)
    for position, arena in enumerate(arenas):
        inside = problem.inside(tier, arena)
        if by_prices and len(inside) > tight_fit.TINY:
            if (outcome := tight_fit.find(inside)).best:
                return outcome
            if outcome.proved:
                continue
        for shortlist in _shortlists(inside, scorer):
            final = shortlist is inside
            # One stubborn model must not use up what the others need.
            share = effort.left if final and position == len(arenas) - 1 else effort.left / 2
            allowance = Effort(share if final else min(share, _WORK_PER_SHORTLIST))
            granted = allowance.left
            outcome = _solve(shortlist, budget, allowance)
            effort.left -= granted - allowance.left if np.isfinite(granted) else 0
            if outcome.best:
                return SearchResult(outcome.best)
            proved &= outcome.proved or not final
            if not outcome.proved and (effort.left <= 0 or problem.task.settings.seconds_left() <= 0):
                return SearchResult(None)
    return SearchResult(None, proved)


def _solve(problem: Problem, budget: Sequence[int], effort: Effort) -> SearchResult:
    alive = bounds.survivors(problem, budget)
    if alive is None:
        return SearchResult(None, proved=True)
    model = effort.model_of(alive)
    if model is None:
        return SearchResult(None)
    model.limit(budget)
    if budget[-1] > 1:
        model.cp.minimize(objectives.tightness(model, len(budget) - 1))
    return exact.run(model, effort)


def _shortlists(arena: Problem, scorer: Scorer) -> Iterator[Problem]:
    size = 0
    if len(arena) > _SMALL:
        for region in greedy.regions(arena, scorer):
            for part in _roomiest(region) if region is arena else [region]:
                if 2 * size <= len(part) <= len(arena) // 2:
                    size = len(part)
                    yield part
    yield arena


def _roomiest(problem: Problem) -> Iterator[Problem]:
    """The nodes that are among the largest by some measure, wherever they are."""
    ranks = np.argsort(np.argsort(-problem.shares, axis=1, kind="stable"), axis=1).min(axis=0)
    count = min(int(problem.task.counts.sum()), _SMALL // 4)
    while count < len(problem):
        yield problem.only(ranks < count)
        count *= 2
