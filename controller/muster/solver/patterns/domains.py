"""The domains that are worth most together, if only so many of each tier may be used."""

from collections.abc import Sequence

import numpy as np

from muster.model.cluster import Floats, Mask
from muster.solver.problem.arrays import Problem

_MOST_WORK = 3_000_000


class DomainChoice:
    """Dynamic programming over the tree, with a table of the best worth by the domains used of each tier.

    It chooses among the domains of the budget's last tier.
    """

    def __init__(self, problem: Problem, budget: Sequence[int]) -> None:
        self._tiers, self._budget = problem.tiers[: len(budget)], tuple(budget)
        self._edges = [
            np.append(np.searchsorted(narrow.starts, wide.starts), len(narrow)).tolist()
            for wide, narrow in zip(self._tiers, self._tiers[1:], strict=False)
        ]
        self.is_small = len(self._tiers[-1]) * np.prod(np.add(budget, 1.0)) <= _MOST_WORK

    def best(self, values: Floats) -> Mask:
        self._values, self._chosen = values, np.zeros(len(values), bool)
        self._tables: dict[tuple[int, int], tuple[Floats, Floats]] = {}
        self._with(np.zeros(np.add(self._budget, 1)), 0, 0)
        self._trace(list(self._budget), 0, 0)
        return self._chosen

    def _children(self, tier: int, domain: int) -> range:
        return range(*self._edges[tier][domain : domain + 2])

    def _with(self, before: Floats, tier: int, domain: int) -> Floats:
        """The table once this domain may be used too."""
        if tier == len(self._edges):
            inside = before + self._values[domain]
        else:
            inside = before
            for child in self._children(tier, domain):
                inside = self._with(inside, tier + 1, child)
        after, wider = before.copy(), (slice(None),) * tier
        np.maximum(after[*wider, 1:], inside[*wider, :-1], out=after[*wider, 1:])
        self._tables[tier, domain] = before, after
        return after

    def _trace(self, left: list[int], tier: int, domain: int) -> None:
        before, after = self._tables[tier, domain]
        if after[*left] > before[*left]:
            left[tier] -= 1
            if tier == len(self._edges):
                self._chosen[domain] = True
            for child in reversed(self._children(tier, domain)) if tier < len(self._edges) else ():
                self._trace(left, tier + 1, child)
