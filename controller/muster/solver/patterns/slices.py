"""A problem's slices: their domains and sizes, and which of the pods on the nodes make whole ones."""

import math

import numpy as np

from muster.model.cluster import Ints
from muster.solver.patterns.mixes import Rooms, fitting
from muster.solver.problem.arrays import Limit, Problem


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

    def __bool__(self) -> bool:
        return bool(self._layers)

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
