"""How likely each unit is to make each choice, if a choice that is worth 1 more is e times as likely.

The relaxation's own prices are extreme: often a role has none, and thousands of mixes tie. Those at which
these odds meet the demand on average lie between the extremes, and single out the mixes that waste nothing.
"""

import numpy as np

from muster.model.cluster import Floats, Ints
from muster.solver.patterns.rounding import Candidates

_MOST_CHOICES = 40  # for each unit
_RIDGE = 0.3
"""Added to each variance, so that a role which cannot vary keeps its price."""
_LONGEST_STEP, _LEAST_PRICE = 3.0, 0.01
_STEPS = 10


class Odds:
    """By unit and choice. A unit with few choices repeats its last, at a cost that rules it out."""

    def __init__(self, candidates: Candidates) -> None:
        """It keeps the choices that are worth most at the candidates' `sizes`."""
        ranked = np.lexsort((-candidates.supply @ candidates.sizes, candidates.units))
        counts = np.bincount(candidates.units)[:, None]
        places = np.arange(min(counts.max(), _MOST_CHOICES))
        self.choices: Ints = ranked[np.cumsum(counts, axis=0) - counts + np.minimum(places, counts - 1)]
        self._supply = candidates.supply[self.choices].astype(np.float32)
        self._costs = np.where(places < counts, 0, np.inf).astype(np.float32)

    def worth(self, prices: Floats) -> Floats:
        """`prices` are by role, or by unit and role."""
        worth: Floats = (self._supply @ prices[..., None].astype(np.float32))[..., 0] - self._costs
        return worth

    def moments(self, prices: Floats, groups: Ints) -> tuple[Floats, Floats]:
        """For each group of units, at its own prices: the mean of its supply, and the inverse covariance."""
        worth = self.worth(prices[groups])
        odds = np.exp(worth - worth.max(axis=1, keepdims=True))
        weighted = self._supply * (odds / odds.sum(axis=1, keepdims=True))[:, :, None]
        means = weighted.sum(axis=1)
        covariances = weighted.transpose(0, 2, 1) @ self._supply - means[:, :, None] * means[:, None, :]
        order = np.argsort(groups, kind="stable")
        starts = np.searchsorted(groups[order], np.arange(len(prices)))
        mean, covariance = (
            np.add.reduceat(part[order], starts, dtype=float) for part in (means, covariances)
        )
        return mean, np.linalg.inv(covariance + _RIDGE * np.eye(prices.shape[1])).astype(float)

    def prices_for(self, demand: Floats, start: Floats) -> Floats:
        """Those at which all units together have the demand on average, as far as a few steps get."""
        prices, everyone = start[None], np.zeros(len(self.choices), np.int64)
        for _ in range(_STEPS):
            mean, inverse = self.moments(prices, everyone)
            prices = nearer(prices, demand - mean, inverse)
        found: Floats = prices[0]
        return found


def nearer(prices: Floats, short: Floats, inverse: Floats) -> Floats:
    """By group, the prices after one step of Newton's method toward a supply that is higher by `short`."""
    step = (inverse @ short[:, :, None])[:, :, 0]
    step *= _LONGEST_STEP / np.abs(step).max(axis=1, keepdims=True).clip(min=_LONGEST_STEP)
    return np.maximum(prices + step, _LEAST_PRICE)
