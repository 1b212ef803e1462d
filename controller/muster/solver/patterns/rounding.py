"""Turns the relaxation's fractions into one choice for each unit, by local search."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from muster.model.cluster import Floats, Ints, Mask
from muster.solver.patterns.prices import Relaxation

_GOLDEN = 0.6180339887
_REST_STEPS = 5
_MOST_CANDIDATES = 8000
STEPS_A_ROUND = 20
_STEPS_A_TARGET = 12
_TARGETS_DRAWN = 24
_DRIFT = 0.004
"""By how much the worth of a role changes in each step for which it is short, or over."""


@dataclass(frozen=True, slots=True)
class Candidates:
    """What the units can choose from."""

    units: Ints
    supply: Ints  # by candidate and role
    first: Ints
    """By unit, the candidate to start from."""
    sizes: Floats
    """What a pod of each role is worth."""
    costs: Floats | float = 0.0


def drawn(weights: Floats) -> Ints:
    """For each unit one response, so that each comes up about as often as its weight says."""
    draws = np.arange(weights.shape[1]) * _GOLDEN % 1 * weights.sum(axis=0)
    return (np.cumsum(weights, axis=0) > draws).argmax(axis=0)


def rounded(found: Relaxation) -> Ints:
    """The choices of the drawn responses, with the units along the last axis."""
    choices = np.stack([response.choices for response in found.responses])
    return choices[drawn(found.weights), ..., np.arange(choices.shape[-1])].T


def best_of(every: Candidates, most: int = _MOST_CANDIDATES) -> tuple[Candidates, Ints]:
    """The first ones and the distinct others that fall least short of their unit's best, and their places."""
    count, random = len(every.first), np.random.default_rng(0)
    costs = np.broadcast_to(every.costs, len(every.units))
    hashes = np.column_stack([every.units, every.supply]) @ random.integers(1, 2**62, len(every.sizes) + 1)
    by_cost = np.argsort(costs, kind="stable")
    _, distinct, inverse = np.unique(hashes[by_cost], return_index=True, return_inverse=True)
    distinct, first = by_cost[distinct], inverse[np.argsort(by_cost)[every.first]]
    units, best = every.units[distinct], np.full(count, -np.inf)
    np.maximum.at(best, units, worth := every.supply[distinct] @ every.sizes - costs[distinct])
    regrets = best[units] - worth + 1e-3 * every.sizes.min() * random.random(len(units))
    regrets[first] = -1
    kept = np.sort(np.argsort(regrets)[: count + most])
    places, first = distinct[kept], np.searchsorted(kept, first)
    return Candidates(units[kept], every.supply[places], first, every.sizes, costs[places]), places


def meet(candidates: Candidates, demand: Ints, steps: int, seconds_left: Callable[[], float]) -> Ints | None:
    """A candidate for each unit, which together have the demand."""
    search = _Exchange(candidates, np.zeros(len(candidates.first), np.int64))
    while (search.supply < demand).any():
        if search.steps >= steps or seconds_left() <= 0:
            return None
        search.step(demand[None])
    return search.chosen


def in_wide_slices(
    candidates: Candidates, domains: Ints, sizes: Ints, demand: Ints, seconds_left: Callable[[], float]
) -> Iterator[Ints | None]:
    """Choices that have the demand, where a domain's pods count only in slices of these `sizes`.

    All domains try at once to take a slice more of a role that is short, perhaps for one of another. It
    gives None after each round of steps. The caller may raise the `demand` after any answer.
    """
    search, random = _Exchange(candidates, domains), np.random.default_rng(0)
    kept, held = search.chosen, search.supply - search.supply % sizes
    targets, due, bias = held.copy(), np.zeros(len(held), np.int64), np.zeros(len(sizes))
    while seconds_left() > 0:
        short = demand - held.sum(axis=0)
        if (short <= 0).all():
            yield kept
            continue
        pull = np.clip(short / sizes / len(held) ** 0.5, -1, 1)
        bias = (bias + _DRIFT * (pull + 0.3 * (short > 0))).clip(-3, 3)
        worth = candidates.sizes * np.exp(bias + 0.2 * pull + 0.2 * (short > 0))
        whole = search.supply - search.supply % sizes
        is_better = (whole - held) @ worth > 0
        held[is_better], kept = whole[is_better], np.where(is_better[domains], search.chosen, kept)
        if len(ended := np.flatnonzero((due <= search.steps) | (search.supply >= targets).all(axis=1))):
            changes = random.choice([-1, 0, 1], (len(ended), _TARGETS_DRAWN, len(sizes)), p=_odds(len(sizes)))
            drafts = np.maximum(held[ended, None] + changes * sizes, 0)
            gains = (drafts - held[ended, None]) @ worth
            spare = search.most_worth[ended, None] - drafts @ candidates.sizes
            odds = gains.clip(min=0) * spare.clip(min=0) ** 2 * random.random(gains.shape)
            targets[ended], due[ended] = drafts[np.arange(len(ended)), odds.argmax(axis=1)], search.steps
            due[ended] += _STEPS_A_TARGET
            search.urgency[ended] = 1
        search.step(targets)
        if search.steps % STEPS_A_ROUND == 0:
            yield None


def _odds(roles: int) -> list[float]:
    """Of a slice less, none and one more."""
    each = min(1 / roles, 1 / 3)
    return [each, 1 - 2 * each, each]


class _Exchange:
    """In each step, every domain changes the one unit that leaves the least missing of its target.

    A unit that has changed rests for a while, and a role that stays short weighs more and more.
    """

    def __init__(self, candidates: Candidates, domains: Ints) -> None:
        self._order = np.argsort(domains[candidates.units], kind="stable")
        self._units, self._random = candidates.units[self._order], np.random.default_rng(0)
        self._columns = np.ascontiguousarray(candidates.supply[self._order].T, np.float32)
        self._counts = np.bincount(domains[self._units])
        self._starts, self._sizes = (
            np.cumsum(self._counts) - self._counts,
            candidates.sizes / candidates.sizes.max(),
        )
        self._current = np.argsort(self._order)[candidates.first]
        worth = candidates.supply @ candidates.sizes - candidates.costs
        self._worth = (worth[self._order] / candidates.sizes.max()).astype(np.float32)
        self._rests_until = np.zeros(len(domains), np.int64)
        self.steps = 0
        self.supply = np.zeros((len(self._counts), len(self._sizes)), np.int64)
        np.add.at(self.supply, domains, candidates.supply[candidates.first])
        self.urgency = np.ones(self.supply.shape)
        best = np.zeros(len(domains))
        np.maximum.at(best, candidates.units, candidates.supply @ candidates.sizes)
        self.most_worth = np.bincount(domains, best)

    @property
    def chosen(self) -> Ints:
        return self._order[self._current]

    def step(self, targets: Ints) -> None:
        replaced, missing = self._current[self._units], targets - self.supply
        # What is lost of the total worth is never won back by moving it between roles.
        harm = 2 * (self._worth[replaced] - self._worth)
        for column, short, weight in zip(
            self._columns, missing.T, (self._sizes * self.urgency).T, strict=True
        ):
            left = np.maximum(self._of_domains(short) + column[replaced] - column, 0)
            harm += self._of_domains(weight) * left * (left + 1)
        is_barred: Mask = (self._rests_until[self._units] > self.steps) | (replaced == np.arange(len(harm)))
        harm[is_barred] = np.inf
        least = np.flatnonzero(harm == self._of_domains(np.minimum.reduceat(harm, self._starts)))
        best = least[np.searchsorted(least, self._starts)]
        moves = np.flatnonzero((missing > 0).any(axis=1) & ~is_barred[best])
        best, self.steps = best[moves], self.steps + 1
        self.supply[moves] += (self._columns[:, best] - self._columns[:, replaced[best]]).T.astype(np.int64)
        self._current[self._units[best]] = best
        self._rests_until[self._units[best]] = self.steps + self._random.integers(1, _REST_STEPS, len(best))
        self.urgency = np.where(self.supply < targets, self.urgency + 0.3, np.maximum(self.urgency * 0.95, 1))

    def _of_domains(self, values: np.ndarray) -> np.ndarray:
        """By candidate."""
        return np.repeat(values.astype(np.float32), self._counts)
