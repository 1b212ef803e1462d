"""Proves that a demand cannot be met because the pods of a domain count only in whole slices.

At any prices, the pods of a domain are worth no more than the best mixes of its nodes. Many sets of prices
together leave each domain few numbers of slices, and the relaxation is taken over those.
Only the roles with the largest slices are counted so. Of the others, just their worth together is.
"""

import math
from collections.abc import Callable

import numpy as np

from muster.model.cluster import Floats, Ints
from muster.solver.patterns.prices import TOLERANCE, Response, relax

_MOST_CELLS = 1_200_000  # domains times counts
_MOST_COUNTS = 40_000
_MOST_PRODUCTS = 25_000_000  # mixes times sets of prices
_MOST_PRICES = 1200
_SMALL_CHANGE = 1e-2
_FRACTIONS = 840
"""Prices mostly stand in the ratios of small whole numbers, which all divide this."""
_ROUNDING = 1e-5
"""More than what single precision loses of a worth."""


def refutes(
    nodes: Ints,
    pods: Ints,
    domains: Ints,
    sizes: Ints,
    demand: Ints,
    prices: Floats,
    seconds_left: Callable[[], float],
) -> bool:
    """`nodes`, in order, and `pods` list every mix to which no pod can be added."""
    offers = _Offers(nodes, pods, domains, np.rint(prices / prices.max() * _FRACTIONS) / _FRACTIONS)
    counts, roles = _counts(offers, sizes)
    if not roles:
        return False
    table = _Table(offers, counts, roles, sizes, seconds_left)
    wanted = np.append(demand[roles], table.rest @ demand).astype(float)
    return relax(table.response_at, wanted, seconds_left, enough=0).bound > TOLERANCE


class _Offers:
    def __init__(self, nodes: Ints, pods: Ints, domains: Ints, prices: Floats) -> None:
        self._pods, self._starts = pods.astype(np.float32), np.flatnonzero(np.diff(nodes, prepend=-1))
        self._domains, self.prices = domains[nodes[self._starts]], prices
        self.count, self.affordable = int(domains.max()) + 1, _MOST_PRODUCTS // len(pods)

    def most_worth(self, prices: Floats) -> Floats:
        """By domain and set of prices."""
        found = np.zeros((len(prices), self.count))
        for start in range(0, len(prices), 64):
            worth = prices[start : start + 64].astype(np.float32) @ self._pods.T
            np.add.at(
                found[start : start + 64].T, self._domains, np.maximum.reduceat(worth, self._starts, 1).T
            )
        return found.T * (1 + _ROUNDING) + _ROUNDING


def _counts(offers: _Offers, sizes: Ints) -> tuple[Ints, list[int]]:
    """The pods in whole slices that the largest domain might take, of as many roles as can be listed."""
    prices = np.vstack([np.eye(len(sizes)), np.ones(len(sizes)), offers.prices])
    most = offers.most_worth(prices).max(axis=0)
    counts, roles = np.zeros((1, len(sizes)), np.int64), list[int]()
    for role in np.argsort(-sizes * (offers.prices + 0.2), kind="stable").tolist():
        step = prices[:, role] * sizes[role]
        fit = ((most - counts @ prices.T)[:, step > 0] // step[step > 0]).min(axis=1).astype(np.int64) + 1
        if sizes[role] > 1 and fit.sum() <= min(_MOST_CELLS // offers.count, _MOST_COUNTS):
            counts, roles = np.repeat(counts, fit, axis=0), [*roles, role]
            counts[:, role] = (np.arange(len(counts)) - np.repeat(np.cumsum(fit) - fit, fit)) * sizes[role]
    return counts[:, roles], roles


class _Table:
    """By domain and count, a ceiling on the other roles' worth, or minus infinity if it has no room."""

    def __init__(
        self, offers: _Offers, counts: Ints, roles: list[int], sizes: Ints, seconds_left: Callable[[], float]
    ) -> None:
        self._counts, self._seconds_left = np.ascontiguousarray(counts.T, np.float32), seconds_left
        self.rest = offers.prices.copy()
        self.rest[roles] = 0
        self._unit = (
            math.gcd(*np.rint(self.rest * _FRACTIONS * sizes).astype(int).tolist()) or 1
        ) / _FRACTIONS
        """The worth of the other roles' whole slices is a multiple of this."""
        own = _near(offers.prices[roles], min(offers.affordable, _MOST_PRICES))
        prices = np.tile(self.rest, (len(own), 1))
        prices[:, roles] = own
        self._prices, self._most = own.astype(np.float32), offers.most_worth(prices).astype(np.float32)
        self._left = np.full((offers.count, len(counts)), np.inf, np.float32)
        self._limit(np.arange(offers.count), np.zeros(offers.count, np.int64))

    def response_at(self, prices: Floats) -> Response:
        """A set of prices is applied to a domain's counts only once it tells against the best of them."""
        unsure = domains = np.arange(len(self._left))
        worth, rest = prices[:-1].astype(np.float32) @ self._counts, max(float(prices[-1]), 1e-12)
        best = (worth + rest * self._left).argmax(axis=1)
        while len(unsure) and self._seconds_left() > 0:
            left = self._most[unsure] - (self._prices @ self._counts[:, best[unsure]]).T
            is_lower = self._whole(left.min(axis=1)) < self._left[unsure, best[unsure]] - _SMALL_CHANGE
            self._limit(unsure := unsure[is_lower], left.argmin(axis=1)[is_lower])
            best[unsure] = (worth + rest * self._left[unsure]).argmax(axis=1)
        supply = np.column_stack([self._counts[:, best].T, self._left[domains, best]]).astype(float)
        ceiling = float((supply @ np.append(prices[:-1], rest)).sum()) * (1 + _ROUNDING)
        return Response(supply, np.zeros(len(supply)), ceiling, best)

    def _limit(self, domains: Ints, by: Ints) -> None:
        left = self._most[domains, by, None] - self._prices[by] @ self._counts
        self._left[domains] = np.minimum(self._left[domains], self._whole(left))

    def _whole(self, left: Floats) -> Floats:
        return np.where(left < 0, -np.inf, np.floor(left / self._unit) * self._unit)


def _near(prices: Floats, count: int) -> Floats:
    """These prices, and others in the ratios of small whole numbers, as the limits of small mixes are."""
    random, shape = np.random.default_rng(0), (2 * count, len(prices))
    scales, spreads = random.uniform(0.5, 7, (shape[0], 1)), random.uniform(0, 0.5, (shape[0], 1))
    whole = np.floor(scales * prices * random.lognormal(0, spreads, shape) + random.random(shape))
    distinct = np.sort(np.unique(whole, axis=0, return_index=True)[1])[:count]
    return np.vstack([prices, (whole / scales)[distinct], *(100 * np.eye(len(prices)))])
