"""Finds one choice for each unit such that the pods of each domain come to whole slices.

Lists of choices are added up in pairs, and those sums in pairs again. Of the sums that leave the same
remainders only the cheapest is kept, and of those only a few. The last two lists of a domain are then
searched for remainders that cancel, which tries every pair of their entries at the price of a sort.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from muster.model.cluster import Floats, Ints

# An entry's remainders, cost and place are sorted as one number.
_KEY_BITS, _COST_BITS, _PLACE_BITS = 32, 16, 15
_TOO_DEAR, _PLACES = 2**_COST_BITS - 1, 2**_PLACE_BITS - 1
_COST_OF_A_POD = 1000

_FIRST_WIDTH, _WIDTH, _LAST_WIDTH = 16, 100, 400
_PAIRS_AN_ENTRY = 3
_ANSWERS = 24


@dataclass(frozen=True, slots=True)
class _Lists:
    """By list and entry, the cheapest first."""

    keys: Ints
    costs: Ints
    origins: Ints
    """Where each entry stood before they were sorted."""


@dataclass(frozen=True, slots=True)
class _Addition:
    left: Ints  # by sum, a list
    right: Ints  # -1 if there is none
    pairs: tuple[Ints, Ints]
    origins: Ints  # by sum and entry, a pair


class Remainders:
    def __init__(self, domains: Ints, sizes: Ints) -> None:
        """By unit, and by role. Of very many roles, those with the smallest slices just lose what is left."""
        self._domains, self._bits = domains, int(sizes.max() - 1).bit_length() + 1
        self._roles = np.argsort(-sizes, kind="stable")[: min(np.sum(sizes > 1), _KEY_BITS // self._bits)]
        self._sizes, self._shifts = sizes[self._roles], np.arange(len(self._roles)) * self._bits
        self._moduli = int((self._sizes << self._shifts).sum())
        self._carries = int((1 << (self._shifts + self._bits - 1)).sum())

    def cancelling(self, supply: Ints, worth: Floats, prices: Floats, random: np.random.Generator) -> Ints:
        """A few answers, by unit. A domain for which none is found gets its most valuable choices.

        `supply` is by unit, choice and role, `worth` by unit and choice, and `prices` by domain and role.
        """
        unit, best = _COST_OF_A_POD / prices.max(), np.argsort(-worth, axis=1)[:, :_FIRST_WIDTH]
        best = np.pad(best, ((0, 0), (0, _FIRST_WIDTH - best.shape[1])), "edge")
        units = np.arange(len(best))[:, None]
        keys = (supply[units, best][..., self._roles] % self._sizes << self._shifts).sum(axis=2)
        regrets = worth.max(axis=1, keepdims=True) - worth[units, best]
        # Leaving out pods of a role is like one more unit in each domain.
        left_out = np.minimum(np.arange(_FIRST_WIDTH), self._sizes[:, None] - 1)
        left_out_keys = -left_out % self._sizes[:, None] << self._shifts[:, None]
        keys = np.vstack([keys, np.tile(left_out_keys, (len(prices), 1))])
        costs = np.vstack([regrets, (prices[:, self._roles, None] * left_out).reshape(-1, _FIRST_WIDTH)])
        domains = np.append(self._domains, np.repeat(np.arange(len(prices)), len(self._roles)))
        order = np.lexsort((random.random(len(domains)), domains))
        costs = np.minimum(costs[order] * unit, _TOO_DEAR).astype(np.int64)
        entries = np.empty((len(order), _ANSWERS), np.int64)
        entries[order] = self._entries(_cheapest(keys[order], costs, _FIRST_WIDTH), domains[order])
        return best[units, entries[: len(best)]]

    def _entries(self, first: _Lists, domains: Ints) -> Ints:
        """By list and answer, the origins of entries whose remainders cancel in each domain."""
        lists, additions = first, list[_Addition]()
        while (counts := np.bincount(domains)[domains]).max() > 2:
            is_left = (np.arange(len(domains)) - np.searchsorted(domains, domains)) % 2 == 0
            left = np.flatnonzero(is_left | (counts <= 2))
            has_partner = (np.append(domains, -1)[left + 1] == domains[left]) & (counts[left] > 2)
            right, width = np.where(has_partner, left + 1, -1), lists.keys.shape[1]
            kept = _LAST_WIDTH if counts.max() <= 4 else _WIDTH
            pairs = _cheap_pairs(width, max(_PAIRS_AN_ENTRY * _WIDTH, 3 * kept // 2) if additions else kept)
            lists, domains = self._sums(lists, left, right, pairs, kept), domains[left]
            additions.append(_Addition(left, right, pairs, lists.origins))
        entries = self._matches(lists)
        for addition in reversed(additions):
            pair = np.take_along_axis(addition.origins, entries, axis=1)
            entries = np.zeros((max(addition.left[-1], addition.right[-1]) + 2, _ANSWERS), np.int64)
            entries[addition.left], entries[addition.right] = (places[pair] for places in addition.pairs)
            entries = entries[:-1]
        return np.take_along_axis(first.origins, entries, axis=1)

    def _sums(self, lists: _Lists, left: Ints, right: Ints, pairs: tuple[Ints, Ints], kept: int) -> _Lists:
        nothing = np.zeros(lists.keys.shape[1], np.int64)
        keys = np.vstack([lists.keys, nothing])
        costs = np.vstack([lists.costs, np.where(np.arange(len(nothing)), _TOO_DEAR, 0)])
        keys, costs = (part[left][:, pairs[0]] + part[right][:, pairs[1]] for part in (keys, costs))
        return _cheapest(self._reduced(keys), np.minimum(costs, _TOO_DEAR), kept)

    def _matches(self, lists: _Lists) -> Ints:
        """Each domain has two lists."""
        places = np.arange(lists.keys.shape[1])
        domains = np.arange(len(lists.keys) // 2)[:, None] << _KEY_BITS
        offered = np.sort(((domains | lists.keys[::2]) << _PLACE_BITS | places).ravel())
        wanted = domains | self._reduced(self._moduli - lists.keys[1::2])
        found = offered[np.searchsorted(offered, wanted << _PLACE_BITS).clip(max=len(offered) - 1)]
        partners = found & _PLACES
        costs = np.take_along_axis(lists.costs[::2], partners, axis=1) + lists.costs[1::2]
        costs[found >> _PLACE_BITS != wanted] = _TOO_DEAR
        best = np.argsort(costs, axis=1)[:, np.arange(_ANSWERS) % len(places)]
        is_found = np.take_along_axis(costs, best, axis=1) < _TOO_DEAR
        both = np.stack([np.take_along_axis(partners, best, axis=1), best], axis=1)
        return (both * is_found[:, None]).reshape(-1, _ANSWERS)

    def _reduced(self, keys: Ints) -> Ints:
        """Takes its size off each remainder that has reached it, for all roles at once."""
        carries = (keys + (self._carries - self._moduli)) & self._carries
        return keys - ((carries - (carries >> (self._bits - 1)) | carries) & self._moduli)


def _cheapest(keys: Ints, costs: Ints, kept: int) -> _Lists:
    """An entry that a cheaper one makes needless counts as too dear."""
    rest_bits = _COST_BITS + _PLACE_BITS
    ordered = np.sort(keys << rest_bits | costs << _PLACE_BITS | np.arange(keys.shape[1]), axis=1)
    rest, ordered = (ordered & (2**rest_bits - 1)).astype(np.int32), ordered >> rest_bits
    rest[:, 1:][ordered[:, 1:] == ordered[:, :-1]] |= _TOO_DEAR << _PLACE_BITS
    rest = np.sort(rest, axis=1)[:, :kept].astype(np.int64)
    return _Lists(np.take_along_axis(keys, rest & _PLACES, axis=1), rest >> _PLACE_BITS, rest & _PLACES)


@cache
def _cheap_pairs(width: int, count: int) -> tuple[Ints, Ints]:
    """So many pairs of places in two sorted lists: those that the fewest other pairs are sure to beat."""
    ranks = np.arange(1, width + 1)
    beaten_by = np.outer(ranks, ranks)
    return np.divmod(np.argsort(beaten_by, axis=None, kind="stable")[:count], width)
