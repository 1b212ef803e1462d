"""Makes the mixes on the nodes of each domain add up to whole slices."""

import math
from functools import cached_property

import numpy as np

from muster.model.cluster import Floats, Ints
from muster.solver.patterns.mixes import Best, Rooms, fitting
from muster.solver.problem.arrays import Limit, Problem

_MOST_SUMS = 1_500_000


class Slices:
    def __init__(self, problem: Problem) -> None:
        self._problem, roles = problem, len(problem.task.roles)
        self._strides = np.ones(roles, np.int64)
        self._layers: list[tuple[Limit, Ints]] = []
        """Each role's narrowest first, with the domain of each node."""
        for limit in (limit for limit in problem.task.limits if limit.step > 1):
            domains = np.unique(limit.codes[problem.rows], return_inverse=True)[1]
            if domains.max() + 1 == len(problem):
                self._strides[limit.roles] = math.lcm(self._strides[limit.roles], limit.step)
            else:
                self._layers.append((limit, domains))
        self.domains: Ints = max((domains for _, domains in self._layers), key=np.max, default=np.arange(0))
        """Of the narrowest level. What is left over of a slice at any other is just dropped."""
        self.sizes = np.ones(roles, np.int64)
        for limit, domains in self._layers:
            if np.array_equal(domains, self.domains):
                self.sizes[limit.roles] = math.lcm(self.sizes[limit.roles], limit.step)

    def rooms(self) -> Rooms:
        """A domain that is too small for a slice has caps of 0. Each would be an axis, to no purpose."""
        problem, caps = self._problem, self._problem.caps.copy()
        alone = fitting(problem.need, problem.free, caps.max(axis=1))
        for limit, domains in self._layers:
            is_small = (np.bincount(domains, alone[limit.roles]) < limit.step)[domains]
            caps[limit.roles] = np.where(is_small, alone[limit.roles], caps[limit.roles])
        return Rooms(problem.need, problem.free, caps, problem.task.rules.conflicts, self._strides)

    @cached_property
    def moduli(self) -> list[int]:
        """The `sizes` of as many roles as there is time to add up exactly. Empty if of none."""
        moduli = [1] * len(self.sizes)
        for role in np.argsort(-self.sizes, kind="stable").tolist():
            if len(self._problem) * (math.prod(moduli) * int(self.sizes[role])) ** 2 <= _MOST_SUMS:
                moduli[role] = int(self.sizes[role])
        return moduli if math.prod(moduli) > 1 else []

    def __bool__(self) -> bool:
        return bool(self._layers)

    @cached_property
    def units(self) -> Ints:
        """Numbers the nodes so that no slice can have pods under two numbers."""
        units = np.arange(len(self._problem))
        while True:
            before = units
            for _, domains in self._layers:
                least = np.full(domains.max() + 1, len(units))
                np.minimum.at(least, domains, units)
                units = least[domains]
            if np.array_equal(before, units):
                return np.unique(units, return_inverse=True)[1]

    def choose(self, best: Best) -> tuple[Ints, float]:
        """Each node's mix, and a ceiling on the worth of any that add up."""
        totals, splits = self._add_up(best.values)
        remainders = np.zeros(len(totals), np.int64)
        for (left, right), split in zip(self._pairs[::-1], splits[::-1], strict=True):
            own = split[np.arange(len(left)), remainders]
            below = np.zeros(max(left.max(), right.max()) + 2, np.int64)
            below[left], below[right] = own, self._differences[remainders, own]
            remainders = below[:-1]
        nodes = np.argsort(self.domains, kind="stable")
        mixes = np.zeros(len(nodes), np.int64)
        mixes[nodes] = best.mixes[remainders, nodes]
        ceilings = totals if best.ceilings is best.values else self._add_up(best.ceilings)[0]
        return mixes, float(ceilings.sum())

    def whole(self, counts: Ints) -> Ints:
        """The pods by role and node, less those of incomplete slices."""
        counts = counts.copy()
        for limit, domains in self._layers:
            held = np.bincount(domains, counts[limit.roles]).astype(np.int64)
            counts[limit.roles] = self._first(limit.roles[0], counts, domains, held - held % limit.step)
        return counts

    def only_needed(self, counts: Ints) -> Ints:
        """Of whole slices, the first that make up the gang."""
        everywhere, wanted = np.zeros(counts.shape[1], np.int64), self._problem.task.counts
        return np.stack([self._first(r, counts, everywhere, wanted[[r]]) for r in range(len(counts))])

    def _first(self, role: int, counts: Ints, domains: Ints, kept: Ints) -> Ints:
        """The role's pods on each node, if each domain keeps only so many. Narrower slices stay whole."""
        layers = [own for limit, own in self._layers if limit.roles == (role,)]
        order = np.lexsort((*layers, domains))
        pods, held = counts[role, order], np.bincount(domains, counts[role]).astype(np.int64)
        before = np.cumsum(pods) - pods - (np.cumsum(held) - held)[domains[order]]
        found = np.zeros_like(pods)
        found[order] = np.clip(kept[domains[order]] - before, 0, pods)
        return found

    def _add_up(self, values: Floats) -> tuple[Floats, list[Ints]]:
        """Each domain's worth with no remainder, and for each pair on the way, the left one's remainders."""
        table, splits = values.T[np.argsort(self.domains, kind="stable")], []
        nothing = np.where(np.arange(len(values)), -np.inf, 0.0)
        for left, right in self._pairs:
            table = np.vstack([table, nothing])
            sums = table[left][:, None, :] + table[right][:, self._differences]
            splits.append(sums.argmax(axis=2))
            table = np.take_along_axis(sums, splits[-1][:, :, None], axis=2)[:, :, 0]
        return table[:, 0], splits

    @cached_property
    def _pairs(self) -> list[tuple[Ints, Ints]]:
        """Neighbours in a domain are added up, again and again. -1 stands for no neighbour."""
        domains, pairs = np.sort(self.domains), []
        while len(domains) > domains[-1] + 1:
            left = np.flatnonzero((np.arange(len(domains)) - np.searchsorted(domains, domains)) % 2 == 0)
            pairs.append((left, np.where(np.append(domains, -1)[left + 1] == domains[left], left + 1, -1)))
            domains = domains[left]
        return pairs

    @cached_property
    def _differences(self) -> Ints:
        """For two classes of remainders, the class of the first less the second."""
        digits = np.array(np.unravel_index(np.arange(math.prod(self.moduli)), self.moduli))
        return np.ravel_multi_index(tuple(digits[:, :, None] - digits[:, None, :]), self.moduli, mode="wrap")
