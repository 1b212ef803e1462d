"""Settles whether a gang fits that needs nearly all the room there is."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from muster.model.cluster import Floats, Ints
from muster.solver.patterns import rounding, slice_bound, whole_slices
from muster.solver.patterns.mixes import Mixes, can_be_listed
from muster.solver.patterns.odds import Odds
from muster.solver.patterns.prices import TOLERANCE, Response, relax
from muster.solver.patterns.rounding import Candidates
from muster.solver.patterns.slices import Slices
from muster.solver.problem.arrays import Assignment, Problem, SearchResult, Task

TINY = 8
"""CP-SAT settles this many nodes sooner than prices are found for them."""

_SPARE_SHARE = 0.03
"""With this much more room than the gang needs, better prices are not worth finding."""
_VARIATIONS = 12
_SECONDS_PER_ROLE = 0.02
_STEPS = 600  # for each second of the time limit
_FIRST_ROUNDS, _ROOMY = 4, 0.2
_AIM = 0.985
"""The odds are to give this much of the most that the relaxation allows."""
_UNLIKELY = 7.0
"""A mix that is worth this much less than another is a thousand times less likely."""


def find(
    problem: Problem, steps: int | None = None, greedy: Callable[[], Assignment | None] = lambda: None
) -> SearchResult:
    """A proof holds under any rules. A placement is sought only if no rule but slices ties nodes together.

    `greedy` gets its turn if there is much room to spare, and yet the first rounds over slices fail.
    """
    task, slices = problem.task, Slices(problem)
    if not (has_time_for_prices(task) and can_be_listed(rooms := slices.rooms())):
        return SearchResult(None)
    search, steps = (
        _TightFit(problem, slices, Mixes(rooms)),
        steps or int(_STEPS * min(task.settings.time_limit, 60)),
    )
    if search.relaxed.bound > TOLERANCE or task.settings.seconds_left() <= 0:
        return SearchResult(None, proved=search.relaxed.bound > TOLERANCE and search.mixes.is_complete)
    if task.ties_nodes:
        return SearchResult(None, proved=search.is_refuted_by_slices())
    return search.in_slices(steps // rounding.STEPS_A_ROUND, greedy) if slices else search.by_nodes(steps)


def has_time_for_prices(task: Task) -> bool:
    """Listing the mixes cannot be cut short, and with many roles would outlast a first look."""
    return task.has_few_roles and task.settings.seconds_left() > _SECONDS_PER_ROLE * len(task.roles)


class _TightFit:
    def __init__(self, problem: Problem, slices: Slices, mixes: Mixes) -> None:
        self._problem, self._slices, self.mixes = problem, slices, mixes
        self._demand, self._seconds_left = problem.task.counts, problem.task.settings.seconds_left
        self._nodes, spare = np.arange(len(problem)), math.inf if slices else _SPARE_SHARE
        self.relaxed = relax(self._response_at, self._demand.astype(float), self._seconds_left, enough=-spare)
        """It knows nothing of slices."""

    def by_nodes(self, steps: int) -> SearchResult:
        few = rounding.best_of(self._candidates(self.relaxed.responses))[0]
        if (met := rounding.meet(few, self._demand, steps // 8, self._seconds_left)) is not None:
            return self._result(few.supply[met].T)
        many = rounding.best_of(self._likely())[0]
        met = rounding.meet(many, self._demand, steps, self._seconds_left)
        return SearchResult(None) if met is None else self._result(many.supply[met].T)

    def in_slices(self, rounds: int, greedy: Callable[[], Assignment | None]) -> SearchResult:
        """A few rounds place most gangs sooner than a proof would fail."""
        slices, likely, demand = self._slices, self._likely(), self._demand.copy()
        search = whole_slices.rounds(likely, slices.domains, slices.sizes, demand, self._seconds_left)
        for number, met in enumerate(islice(search, rounds), 1):
            if met is not None:
                counts = slices.whole(likely.supply[met].T)
                if not (short := np.maximum(self._demand - counts.sum(axis=1), 0)).any():
                    return self._result(counts)
                demand += short  # for what the slices of other levels leave over
            if number == _FIRST_ROUNDS and self.relaxed.value < -_ROOMY and (quick := greedy()):
                return SearchResult(quick)
            if number == _FIRST_ROUNDS and self.is_refuted_by_slices():
                return SearchResult(None, proved=True)
        return SearchResult(None)

    def is_refuted_by_slices(self) -> bool:
        slices, prices = self._slices, self.relaxed.prices
        if not (slices and self.mixes.is_complete and self._seconds_left() > 0):
            return False
        best = self.mixes.best(prices).ceilings
        nodes, mixes, cut = self.mixes.worth_between(prices, self._nodes, 0 * best, best)
        return not cut and slice_bound.refutes(
            nodes,
            self.mixes.pods[mixes],
            slices.domains,
            slices.sizes,
            self._demand,
            prices,
            self._seconds_left,
        )

    def _response_at(self, prices: Floats) -> Response:
        best = self.mixes.best(prices)
        pods = self.mixes.pods[best.mixes]
        return Response(pods.astype(float), np.zeros(len(pods)), float(best.ceilings.sum()), best.mixes)

    def _likely(self) -> Candidates:
        """The mixes that have fair odds, with the prices behind those odds."""
        aim, random = self._demand * (1 - self.relaxed.value) * _AIM, np.random.default_rng(0)
        few = self._candidates(responses := self.relaxed.responses)
        noise = (random.lognormal(0, 0.03 * (number + 1), len(aim)) for number in range(_VARIATIONS))
        responses = [*responses, *(self._response_at(few.sizes * factors) for factors in noise)]
        few = rounding.best_of(self._candidates(responses), len(self._nodes) * len(responses))[0]
        prices = Odds(few).prices_for(aim, few.sizes / few.sizes.max())
        best = self.mixes.best(prices).ceilings
        near = self.mixes.worth_between(prices, self._nodes, best - _UNLIKELY, best)[:2]
        many = replace(self._candidates(responses, near), sizes=prices)
        many = rounding.best_of(many, len(many.units))[0]
        return replace(many, sizes=Odds(many).prices_for(aim, prices))

    def _candidates(self, responses: Sequence[Response], *more: tuple[Ints, Ints]) -> Candidates:
        """What the nodes have chosen, and any `more` pairs of a node and a mix."""
        parts = [*((self._nodes, response.choices) for response in responses), *more]
        nodes, mixes = (np.concatenate(column) for column in zip(*parts, strict=True))
        first = rounding.drawn(self.relaxed.weights) * len(self._nodes) + self._nodes
        # A role that has room to spare has no price, and would be given up for nothing.
        sizes = self.relaxed.prices + 0.15 * self.relaxed.prices.max()
        return Candidates(nodes, self.mixes.pods[mixes], first, sizes)

    def _result(self, counts: Ints) -> SearchResult:
        return SearchResult(self._problem.assignment(self._slices.only_needed(counts)))
