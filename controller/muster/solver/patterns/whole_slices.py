"""Makes a choice for each unit that meets a demand, where the pods of a domain count only in whole slices.

In each round every domain aims at a number of slices of each role, and finds ways to leave little over.
The relaxation over all ways found so far gives the prices for the next round, and says when they suffice.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from muster.model.cluster import Floats, Ints
from muster.solver.patterns import rounding
from muster.solver.patterns.odds import Odds, nearer
from muster.solver.patterns.prices import TOLERANCE, Relaxation, Response, relax
from muster.solver.patterns.remainders import Remainders
from muster.solver.patterns.rounding import Candidates

_DRAFTS, _DRAFT_NOISE = 64, 0.2
_BALANCING_STEPS, _AIMING_STEPS = 6, 3
_PRICE_NOISE, _WORTH_NOISE = 0.05, 0.45
_PRICE_CHANGE = 0.2
_SPARE_SHARE = 0.02
_STEPS = 60
_UNITS_A_ROUND, _MOST_TRIES = 300, 4
_WIDE = 48
"""In domains of more units, changing one unit after another reaches a number of slices sooner."""


def are_wide(domains: Ints) -> bool:
    return bool(np.bincount(domains)[domains].mean() > _WIDE)


def rounds(
    candidates: Candidates, domains: Ints, sizes: Ints, demand: Ints, seconds_left: Callable[[], float]
) -> Iterator[Ints | None]:
    """After each, a candidate for each unit, or None. The caller may raise the demand in between.

    The candidates' `sizes` are the prices behind their `Odds`.
    """
    if not are_wide(domains):
        yield from _Ways(candidates, domains, sizes, seconds_left).rounds(demand)
    else:
        best, places = rounding.best_of(candidates)
        for met in rounding.in_wide_slices(best, domains, sizes, demand, seconds_left):
            yield None if met is None else places[met]


class _Ways:
    def __init__(
        self, candidates: Candidates, domains: Ints, sizes: Ints, seconds_left: Callable[[], float]
    ) -> None:
        self._candidates, self._domains, self._sizes = candidates, domains, sizes
        self._odds, self._remainders = Odds(candidates), Remainders(domains, sizes)
        self._prices, self._seconds_left = candidates.sizes.copy(), seconds_left
        self._random, count = np.random.default_rng(0), int(domains.max()) + 1
        self._chosen = np.zeros((len(domains), 0), np.int64)  # by unit and way
        self._supply = np.zeros((count, 0, len(sizes)), np.int64)  # by domain, way and role

    def rounds(self, demand: Ints) -> Iterator[Ints | None]:
        while self._seconds_left() > 0:
            for _ in range(min(-(-_UNITS_A_ROUND // len(self._domains)), _MOST_TRIES)):
                self._find_ways()
            found = relax(self._response_at, demand.astype(float), self._seconds_left, enough=-_SPARE_SHARE)
            if worth := found.prices @ demand:
                self._prices += _PRICE_CHANGE * (
                    found.prices * (self._prices @ demand) / worth - self._prices
                )
            yield self._meet(found, demand) if found.value <= TOLERANCE else None

    def _find_ways(self) -> None:
        odds, random, candidates = self._odds, self._random, self._candidates
        prices = self._aimed(self._prices * random.lognormal(0, _PRICE_NOISE, self._supply.shape[::2]))
        worth = odds.worth(prices[self._domains]) + _WORTH_NOISE * random.gumbel(size=odds.choices.shape)
        places = self._remainders.cancelling(candidates.supply[odds.choices], worth, prices, random)
        chosen = np.take_along_axis(odds.choices, places, axis=1)
        supply = np.zeros((len(prices), chosen.shape[1], len(self._sizes)), np.int64)
        np.add.at(supply, self._domains, candidates.supply[chosen])
        self._chosen = np.hstack([self._chosen, chosen])
        self._supply = np.hstack([self._supply, supply - supply % self._sizes])

    def _aimed(self, prices: Floats) -> Floats:
        """For each domain, prices at which its mean supply is a likely number of whole slices."""
        mean, inverse = self._odds.moments(prices, self._domains)
        random, sizes, shape = self._random, self._sizes, (len(mean), _DRAFTS, mean.shape[1])
        slices = np.floor(
            mean[:, None] / sizes + random.random(shape) + random.normal(0, _DRAFT_NOISE, shape)
        )
        changes = (slices.clip(min=0) * sizes - mean[:, None]) * (sizes > 1)
        merits = -(changes @ inverse * changes).sum(axis=2) / 2
        # Left to itself, a role with less than half a slice in each domain would get none anywhere.
        for _ in range(_BALANCING_STEPS):
            odds = np.exp(merits - merits.max(axis=1, keepdims=True))[:, :, None]
            first, second = ((odds * changes**power).sum(axis=1) / odds.sum(axis=1) for power in (1, 2))
            pull = -first.sum(axis=0) / ((second - first**2).sum(axis=0) + 1) * sizes
            merits += changes @ (pull.clip(-2, 2) / sizes) * 0.6
        aim = mean + changes[np.arange(len(mean)), (merits + random.gumbel(size=shape[:2])).argmax(axis=1)]
        for step in range(_AIMING_STEPS):
            if step:
                mean, inverse = self._odds.moments(prices, self._domains)
            prices = nearer(prices, (aim - mean) * (sizes > 1), inverse)
        return prices

    def _response_at(self, prices: Floats) -> Response:
        """There is no ceiling, since further ways may be found."""
        best = np.arange(len(self._supply)), (self._supply @ prices).argmax(axis=1)
        return Response(self._supply[best].astype(float), np.zeros(len(self._supply)), math.inf, best[1])

    def _meet(self, found: Relaxation, demand: Ints) -> Ints | None:
        count, ways = self._supply.shape[:2]
        domains, supply = np.repeat(np.arange(count), ways), self._supply.reshape(count * ways, -1)
        first = np.arange(count) * ways + rounding.rounded(found)
        every = Candidates(domains, supply, first, self._prices + 0.1 * self._prices.max())
        distinct, kept = rounding.best_of(every)
        if (met := rounding.meet(distinct, demand, _STEPS, self._seconds_left)) is None:
            return None
        return self._chosen[np.arange(len(self._domains)), (kept[met] % ways)[self._domains]]
