"""Settles by prices whether a large gang of several roles fits within a budget of domains."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from muster.model.cluster import Floats
from muster.solver.patterns.domains import DomainChoice
from muster.solver.patterns.mixes import Mixes, can_be_listed
from muster.solver.patterns.prices import TOLERANCE, Response, relax
from muster.solver.patterns.slices import Slices
from muster.solver.problem.arrays import Problem, SearchResult
from muster.solver.search import tight_fit

_FEWEST_PODS = 100
"""CP-SAT settles a smaller gang."""
_TRIES = 5  # for each second of the time limit
_CHOICES_TRIED = 3
_SPARE_SHARE = 0.04
_STEPS = 200


class PricedDomains:
    """For one gang, whose budgets come one after another."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._task = problem, problem.task
        self._prices: Floats | None = None
        self._tries = _TRIES * self._task.settings.time_limit

    @cached_property
    def _mixes(self) -> Mixes | None:
        if len(self._task.roles) < 2 or not tight_fit.has_time_for_prices(self._task):
            return None
        rooms = Slices(self._problem).rooms()
        return Mixes(rooms) if can_be_listed(rooms) else None

    def within(self, budget: Sequence[int]) -> SearchResult:
        problem, task = self._problem, self._task
        if len(budget) == len(problem.tiers) or task.counts.sum() < _FEWEST_PODS or self._tries < 1:
            return SearchResult(None)
        choice, tier = DomainChoice(problem, budget), problem.tiers[len(budget) - 1]
        if not choice.is_small or (mixes := self._mixes) is None:
            return SearchResult(None)
        self._tries -= 1

        def response_at(prices: Floats) -> Response:
            best = mixes.best(prices)
            values, ceilings = (np.add.reduceat(part, tier.starts) for part in (best.values, best.ceilings))
            chosen = choice.best(values)
            ceiling = ceilings[chosen if best.ceilings is best.values else choice.best(ceilings)].sum()
            supply = mixes.pods[best.mixes[chosen[tier.ids]]].sum(axis=0, keepdims=True, dtype=float)
            return Response(supply, np.zeros(1), float(ceiling), chosen.astype(np.int64))

        demand = task.counts.astype(float)
        found = relax(
            response_at, demand, task.settings.seconds_left, enough=-_SPARE_SHARE, start=self._prices
        )
        self._prices = found.prices
        if found.bound > TOLERANCE or task.ties_nodes:
            return SearchResult(None, proved=found.bound > TOLERANCE and mixes.is_complete)
        # The domains at the best prices, first without those that the gang seems not to need.
        values = np.add.reduceat(mixes.best(found.prices).values, tier.starts)
        chosen = choice.best(values)
        worth = values * chosen
        ranked, spare = np.argsort(worth), max(-found.value - 0.01, 0) * (found.prices @ demand)
        fewer = chosen.copy()
        fewer[ranked[np.cumsum(worth[ranked]) <= spare]] = False
        weighted = (found.responses[i].choices.astype(bool) for i in np.argsort(-found.weights[:, 0]))
        distinct = {mask.tobytes(): mask for mask in (fewer, chosen, *weighted) if mask.any()}
        for domains in list(distinct.values())[:_CHOICES_TRIED]:
            if task.settings.seconds_left() <= 0:
                break
            if best := tight_fit.find(problem.only(domains[tier.ids]), _STEPS).best:
                return SearchResult(best)
        return SearchResult(None)
