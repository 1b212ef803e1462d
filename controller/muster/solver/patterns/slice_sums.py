"""The choices that are worth most to each domain, where the pods of a few roles count only in whole slices.

This is dynamic programming over the units of all domains at once, with a state for each set of remainders.
"""

import math
from itertools import pairwise

import numpy as np

from muster.model.cluster import Floats, Ints
from muster.solver.patterns.prices import Response

_MOST_CELLS = 2_000_000


def in_groups(units: Ints, supply: Floats, sizes: Ints) -> list[Ints]:
    """The `sizes` of as many roles at a time as can be added up quickly, with 1 for the other roles.

    None at all if one role alone would take too long.
    """

    def is_quick(group: Ints) -> bool:
        count = math.prod(group.tolist())
        return len(np.unique(_classes(supply, group) + count * units)) * count <= _MOST_CELLS

    groups = [np.ones_like(sizes)]
    for role in np.argsort(-sizes, kind="stable")[: np.sum(sizes > 1)].tolist():
        own = np.where(np.arange(len(sizes)) == role, sizes, 1)
        if is_quick(groups[-1] * own):
            groups[-1] *= own
        elif is_quick(own):
            groups.append(own)
        else:
            return []
    return groups


def _classes(supply: Floats | Ints, sizes: Ints) -> Ints:
    roles = np.flatnonzero(sizes > 1)
    found: Ints = np.ravel_multi_index(tuple(supply[:, roles].T.astype(np.int64)), sizes[roles], mode="wrap")
    return found


class SliceSums:
    def __init__(self, units: Ints, supply: Floats, domains: Ints, sizes: Ints) -> None:
        """The first two are by candidate, `domains` by unit, and `sizes` by row of the supply."""
        self._supply, self._domains, self._sizes = supply, domains, sizes
        roles, count = np.flatnonzero(sizes > 1), math.prod(sizes.tolist())
        self._remainders = np.zeros((count, len(sizes)), np.int64)
        self._remainders[:, roles] = np.transpose(np.unravel_index(np.arange(count), sizes[roles]))
        order = np.argsort(domains, kind="stable")
        places = np.empty_like(domains)
        places[order] = np.arange(len(domains)) - np.searchsorted(domains[order], domains[order])
        # An entry stands for a unit's candidates of one class, in the order of place and domain.
        classes = _classes(supply, sizes)
        keys = (places[units] * len(domains) + domains[units]) * count + classes
        self._order = np.argsort(keys, kind="stable")
        self._firsts = np.flatnonzero(np.diff(keys[self._order], prepend=-1))
        self._units = units[self._order[self._firsts]]
        present, self._classes = np.unique(classes[self._order[self._firsts]], return_inverse=True)
        before = self._remainders - self._remainders[present, None]
        self._before = _classes(before.reshape(-1, len(sizes)), sizes).reshape(len(present), count)
        edges = np.searchsorted(places[self._units], np.arange(places.max() + 2)).tolist()
        self._steps = [
            (slice(start, end), np.flatnonzero(np.diff(self._units[start:end], prepend=-1)))
            for start, end in pairwise(edges)
        ]

    def response_at(self, costs: Floats, prices: Floats) -> Response:
        """By domain, but its `choices` are a candidate for each unit."""
        domains, gains = self._domains, (self._supply @ prices - costs)[self._order]
        best = first_best(gains, self._firsts)
        gains, best = gains[best], self._order[best]
        table, earlier = np.full((domains.max() + 1, len(self._remainders)), -np.inf), list[Floats]()
        table[:, 0] = 0
        for entries, starts in self._steps:
            own = domains[self._units[entries]]
            sums = table[own[:, None], self._before[self._classes[entries]]] + gains[entries, None]
            earlier.append(table[own[starts]])
            table[own[starts]] = np.maximum.reduceat(sums, starts)
        totals = table - self._remainders @ prices
        states, chosen = totals.argmax(axis=1), np.zeros(len(domains), np.int64)
        for (entries, starts), rows in zip(self._steps[::-1], earlier[::-1], strict=True):
            own = domains[self._units[entries]]
            table[own[starts]], before = rows, self._before[self._classes[entries], states[own]]
            taken = first_best(table[own, before] + gains[entries], starts)
            states[own[taken]], chosen[self._units[entries][taken]] = before[taken], best[entries][taken]
        supply = np.stack([np.bincount(domains, row) for row in self._supply[chosen].T], axis=1, dtype=float)
        supply -= np.where(self._sizes > 1, supply % self._sizes, 0)
        return Response(
            supply, np.bincount(domains, costs[chosen]).astype(float), totals.max(axis=1).sum(), chosen
        )


def first_best(values: Floats, starts: Ints) -> Ints:
    """For each run of values, the place of its highest."""
    counts = np.diff(starts, append=len(values))
    tops = np.flatnonzero(values == np.repeat(np.maximum.reduceat(values, starts), counts))
    return tops[np.searchsorted(tops, starts)]
