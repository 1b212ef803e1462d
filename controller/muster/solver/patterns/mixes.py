"""Every mix of a task's pods that some node could take, and the best one for each node at given prices.

A mix is filed in a grid under the least room that holds it. Running maxima along each axis then give the best
mix for every room at once, so the time hardly depends on the number of nodes.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from muster.model.cluster import Floats, Ints, Mask

_ID_RANGE, _VALUE_RANGE = 2**18, 2**34  # together they fit a float exactly
_MOST_MIXES = 150_000
_MOST_CELLS = 400_000
_MOST_AXES = 10
_MOST_COMPARISONS = 600_000


@dataclass(frozen=True, slots=True)
class Rooms:
    """What a mix must fit."""

    need: Ints  # by role and resource
    free: Ints  # by resource and room
    caps: Ints  # by role and room
    conflicts: Mask  # the roles that never share a node
    strides: Ints
    """By role: a node takes a multiple of this."""


@dataclass(frozen=True, slots=True)
class Best:
    """By room."""

    mixes: Ints
    values: Floats
    ceilings: Floats
    """No listed mix that fits is worth more. They exceed the values only if the grid is coarse."""


class Mixes:
    def __init__(self, rooms: Rooms) -> None:
        self._rooms = rooms
        self._need, self._free, self._most = _axes(rooms)
        pods, self.is_complete = _enumerate(rooms, self._need, self._free.max(axis=1), self._most)
        self._loads = pods @ self._need
        self._shape, cells = [1], np.zeros(len(pods), int)
        self._below = self._above = np.zeros(self._free.shape[1], np.int64)
        fits = np.ones(len(pods), bool)
        for axis, marks in self._marks():
            level = np.searchsorted(marks, self._loads[:, axis])
            fits &= level < len(marks)
            cells = cells * len(marks) + level
            self._shape.append(len(marks))
        self.pods: Ints = pods[fits]
        """By mix and role, those with the fewest pods first."""
        self._loads, self._floats = self._loads[fits], self.pods.astype(float)
        self._by_cell = np.argsort(cells[fits], kind="stable")
        self._cells, self._firsts = np.unique(cells[fits][self._by_cell], return_index=True)

    def best(self, prices: Floats) -> Best:
        """Of equal mixes, the one with the most pods."""
        values = self._floats @ prices
        keys = np.floor(values * (_VALUE_RANGE / (values.max() or 1))) * _ID_RANGE + np.arange(len(values))
        grid = np.zeros(self._shape)
        grid.flat[self._cells] = np.maximum.reduceat(keys[self._by_cell], self._firsts)
        for axis in range(1, grid.ndim):  # several times as fast as `accumulate`
            for lower, higher in pairwise(np.moveaxis(grid, axis, 0)):
                np.maximum(lower, higher, out=higher)

        def look_up(cells: Ints) -> tuple[Ints, Floats]:
            mixes = grid.ravel()[cells].astype(np.int64) % _ID_RANGE
            return mixes, values[mixes]

        mixes, worth = look_up(self._below)
        is_exact = np.array_equal(self._below, self._above)
        return Best(mixes, worth, worth if is_exact else look_up(self._above)[1])

    def worth_between(
        self, prices: Floats, rooms: Ints, least: Floats, most: Floats
    ) -> tuple[Ints, Ints, float]:
        """Pairs of a place in `rooms` and a mix to which no pod can be added there.

        If they would take too long to list, each `least` is raised alike. The third value is by how much.
        """
        values = self._floats @ prices
        ranked = np.argsort(values)
        ordered, slack = values[ranked], 1e-9 * values.max()
        ends = np.searchsorted(ordered, most + slack, "right")
        width = widest = float((most - least).max(initial=0))
        while True:
            starts = np.searchsorted(ordered, least + (widest - width) - slack)
            sizes = np.maximum(ends - starts, 0)
            if sizes.sum() <= _MOST_COMPARISONS or width <= slack:
                break
            width *= 0.6
        if sizes.sum() > _MOST_COMPARISONS:
            sizes, width = np.minimum(sizes, _MOST_COMPARISONS // len(sizes)), -math.inf
        places, offsets = _spread(sizes)
        mixes = ranked[ends[places] - 1 - offsets]
        for loads, free in zip(self._loads.T, self._free[:, rooms], strict=True):
            fits = loads[mixes] <= free[places]
            places, mixes = places[fits], mixes[fits]
        left, pods = self._free[:, rooms[places]].T - self._loads[mixes], self.pods[mixes]
        is_full = np.ones(len(mixes), bool)
        for role, stride in enumerate(self._rooms.strides.tolist()):
            has_room = (left >= stride * self._need[role]).all(axis=1)
            is_barred = pods[:, self._rooms.conflicts[role]].any(axis=1)
            is_full &= is_barred | ~has_room | (pods[:, role] + stride > self._most[role])
        return places[is_full], mixes[is_full], widest - width

    def _marks(self) -> list[tuple[int, Ints]]:
        """The levels of each axis. It also files the rooms, rounded down and up."""
        exact = []
        for loads, free in zip(self._loads.T, self._free, strict=True):
            amounts = np.unique(free)
            matters = np.bincount(np.searchsorted(amounts, loads), minlength=len(amounts))[: len(amounts)]
            exact.append(amounts[matters > 0])
        found, cells = [], float(_MOST_CELLS)
        for done, axis in enumerate(sorted(range(len(exact)), key=lambda axis: len(exact[axis]))):
            marks, most = exact[axis], max(int(cells ** (1 / (len(exact) - done))), 2)
            room = marks[np.searchsorted(marks, self._free[axis], "right") - 1]
            marks = marks[np.linspace(0, len(marks) - 1, min(most, len(marks))).round().astype(int)]
            self._below = self._below * len(marks) + np.searchsorted(marks, room, "right") - 1
            self._above = self._above * len(marks) + np.searchsorted(marks, room)
            cells /= len(marks)
            found.append((axis, marks))
        return found


def can_be_listed(rooms: Rooms) -> bool:
    return len(_axes(rooms)[1]) <= _MOST_AXES


def _axes(rooms: Rooms) -> tuple[Ints, Ints, Ints]:
    """Need and room by axis, and each role's largest cap. A cap is an axis only if no resource implies it."""
    caps = np.minimum(rooms.caps, fitting(rooms.need, rooms.free, rooms.caps.max(axis=1)))
    most = caps.max(axis=1)
    binds = (rooms.need.T.astype(float) @ caps > rooms.free).any(axis=1)
    need, free = rooms.need[:, binds], rooms.free[binds]
    is_lower = caps < fitting(need, free, most)
    capped = is_lower.any(axis=1)
    own = np.where(is_lower, caps, most[:, None])[capped]
    return np.hstack([need, np.eye(len(need), dtype=np.int64)[:, capped]]), np.vstack([free, own]), most


def fitting(need: Ints, free: Ints, most: Ints) -> Ints:
    """By role and room, the pods of that role alone."""
    fit = np.repeat(most[:, None], free.shape[1], axis=1)
    for role, resource in np.argwhere(need).tolist():
        np.minimum(fit[role], free[resource] // need[role, resource], out=fit[role])
    return fit


def _enumerate(rooms: Rooms, need: Ints, largest: Ints, most: Ints) -> tuple[Ints, bool]:
    """The mixes that fit the `largest` room. Of too many, the small ones and a sample of the rest."""
    pods, is_complete = np.zeros((1, len(need)), np.int64), True
    for role, stride in enumerate(rooms.strides.tolist()):
        fit = fitting(need[[role]], (largest - pods @ need).T, most[[role]])[0]
        sizes = fit * ~pods[:, rooms.conflicts[role]].any(axis=1) // stride + 1
        ends = np.cumsum(sizes)
        picks = np.arange(min(ends[-1], _MOST_MIXES))
        if ends[-1] > _MOST_MIXES:
            half, is_complete = _MOST_MIXES // 2, False
            picks[half:] = np.random.default_rng(role).integers(half, ends[-1], _MOST_MIXES - half)
        parents = np.searchsorted(ends, picks, "right")
        pods = pods[parents]
        pods[:, role] = (picks - (ends - sizes)[parents]) * stride
        pods = pods[np.argsort(pods.sum(axis=1), kind="stable")]
    return pods, is_complete


def _spread(sizes: Ints) -> tuple[Ints, Ints]:
    """For runs of these sizes, each entry's run and its place in it."""
    runs = np.repeat(np.arange(len(sizes)), sizes)
    return runs, np.arange(len(runs)) - (np.cumsum(sizes) - sizes)[runs]
