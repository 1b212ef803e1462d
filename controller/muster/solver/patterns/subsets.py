"""For each node, the sets of victims that could leave it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from muster.model.cluster import Floats, Ints

_MOST_SUBSETS = 60_000


class Subsets:
    """Each but a node's empty one is an earlier subset and one more holding. They are in the nodes' order."""

    def __init__(self, nodes: int, holders: Ints, is_like_the_last: Sequence[bool] | Ints) -> None:
        """`holders` has the node of each holding, sorted, and each node's cheapest holding first.

        Of holdings that are alike, only the first few ever go. Past a limit, a node's further holdings go
        alone or with all before them.
        """
        depths = np.bincount(holders, minlength=nodes)
        firsts, is_alike = np.cumsum(depths) - depths, np.asarray(is_like_the_last, bool)
        owners, last, parents = np.arange(nodes), np.full(nodes, -1), np.arange(nodes)
        is_prefix, self.is_complete, ends = np.ones(nodes, bool), True, [nodes]
        for depth in range(depths.max(initial=0)):
            open_ones = np.flatnonzero(depths[owners] > depth)
            added = firsts[owners[open_ones]] + depth
            follows = (last[open_ones] == added - 1) | (depth == 0)
            grows = follows | ~is_alike[added]
            if len(owners) + np.count_nonzero(grows) > _MOST_SUBSETS or not self.is_complete:
                grows &= (last[open_ones] < 0) | (follows & is_prefix[open_ones])
                self.is_complete = False
            chosen = open_ones[grows]
            owners, last = np.append(owners, owners[chosen]), np.append(last, added[grows])
            parents = np.append(parents, chosen)
            is_prefix = np.append(is_prefix, is_prefix[chosen] & follows[grows])
            ends.append(len(owners))
        self._last, self._parents, self._ends = last, parents, ends
        self._order = np.argsort(owners, kind="stable")
        self.nodes: Ints = owners[self._order]

    @cached_property
    def starts(self) -> Ints:
        """Each node's empty subset, and then the number of all."""
        return np.searchsorted(self.nodes, np.arange(self._ends[0] + 1))

    def sums(self, values: Floats | Ints) -> np.ndarray:
        """From values by holding, their sums by subset."""
        sums = np.zeros((len(self._last), *values.shape[1:]), values.dtype)
        for start, end in zip(self._ends, self._ends[1:], strict=False):
            sums[start:end] = sums[self._parents[start:end]] + values[self._last[start:end]]
        return sums[self._order]

    def are_in(self, subsets: Ints, holdings: int) -> Floats:
        """By holding, 1 if it is in one of these subsets."""
        found, at = np.zeros(holdings), self._order[subsets]
        while len(at := at[self._last[at] >= 0]):
            found[self._last[at]], at = 1, self._parents[at]
        return found

    def holdings(self, subset: int) -> list[int]:
        found, at = [], self._order[subset]
        while self._last[at] >= 0:
            found.append(int(self._last[at]))
            at = self._parents[at]
        return found
