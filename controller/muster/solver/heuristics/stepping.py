"""Greedy placement node by node, for gangs whose pods' places depend on one another."""

from bisect import bisect_left
from typing import Protocol

import numpy as np

from muster.model.binding import Taken
from muster.model.cluster import Floats, Ints, Mask
from muster.model.gang import PodSetSlice
from muster.solver.problem import filters
from muster.solver.problem.arrays import Problem
from muster.solver.problem.columns import MISSING
from muster.solver.problem.topology import domains_of
from muster.solver.problem.tracker import Tracker


class Style(Protocol):
    """What makes one node or domain a better next choice than another."""

    def crowding(self) -> Floats:
        """By node, the first criterion: lower is better."""

    def choose(self, role: int, nodes: Ints, room: Ints, counts: Ints) -> tuple[int, int]:
        """Of these equally crowded nodes, which have this much room, one node and how many pods it gets."""

    def placed(self, node: int, count: int) -> None: ...


class Stepper:
    def __init__(self, problem: Problem, style: Style) -> None:
        self._problem, self._task, self._style = problem, problem.task, style
        rules = problem.task.rules
        self._counts = np.zeros_like(problem.caps)
        self._free = problem.free.copy()
        self._rooms = np.array([problem.room(role, self._free) for role in range(len(problem.caps))])
        self._open = np.ones(problem.caps.shape, bool)  # by role and node
        self._remaining = problem.task.counts.copy()
        self._tracker = Tracker(rules)
        self._volumes = (
            problem.task.volumes if problem.task.volumes and problem.task.volumes.ties_nodes else None
        )
        self._taken = self._volumes.nothing_placed() if self._volumes else Taken()
        self._apart = [(rule.codes[problem.rows], rule.enemies) for rule in rules.apart]
        self._untied = sorted(rules.together, key=lambda rule: -len(rule.roles))

    def run(self, order: tuple[int, ...]) -> Ints | None:
        """Pods by role and node. A role that waits for another's pods gets a new turn after them."""
        settings = self._task.settings
        while before := self._remaining.sum():
            for role in order:
                # An answer that is a little late is worth more than none, so the limit here is twice as long.
                is_late = settings.seconds_left() < -settings.time_limit
                if is_late or (self._remaining[role] and not self._serve(role)):
                    return None
            if self._remaining.sum() == before:
                return None
        return self._counts

    def _serve(self, role: int) -> bool:
        """Place what can be placed of the role now. False means a dead end."""
        everywhere = np.ones(len(self._problem), bool)
        if not self._tracker.allowed(role, self._problem.rows).any():
            return True
        if not self._tie_down(role):
            return False
        if slices := self._task.roles[role].slices:
            return self._place_slices(role, int(self._remaining[role]), slices, everywhere)
        self._place(role, int(self._remaining[role]), everywhere)
        return True

    def _room(self, role: int) -> Ints:
        return self._rooms[role] * self._open[role]

    def _tie_down(self, role: int) -> bool:
        """Choose the domain for each set of roles that this one must share a domain with."""
        for rule in [rule for rule in self._untied if role in rule.roles]:
            self._untied = [other for other in self._untied if other is not rule]
            members, codes = list(rule.roles), rule.codes[self._problem.rows]
            wanted = self._remaining[members] @ self._problem.need[members].astype(float)
            fullness = [np.bincount(codes, self._room(r)) / self._remaining[r] for r in members]
            fullness += [np.bincount(codes, self._free[k]) / wanted[k] for k in np.flatnonzero(wanted)]
            domain = self._pick_domain(role, codes, np.min(fullness, axis=0), self._room(role) > 0)
            if domain is None:
                return False
            self._open[members] &= codes == domain
        return True

    def _place_slices(self, role: int, pods: int, slices: tuple[PodSetSlice, ...], inside: Mask) -> bool:
        if not slices:
            return self._place(role, pods, inside)
        rows, size = self._problem.rows, slices[0].size
        layers = [
            domains_of(self._task.cluster, self._task.topology, pod_slice.level)[rows] for pod_slice in slices
        ]
        for _ in range(pods // size):
            room = (self._room(role) * inside).astype(float)
            for layer, codes in zip(slices[:0:-1], layers[:0:-1], strict=True):
                held = np.bincount(codes, room)
                room *= ((held - held % layer.size) / held.clip(min=1))[codes]
            domain = self._pick_domain(role, layers[0], np.bincount(layers[0], room) / size, room > 0)
            if domain is None or not self._place_slices(
                role, size, slices[1:], inside & (layers[0] == domain)
            ):
                return False
        return True

    def _pick_domain(self, role: int, codes: Ints, times: Floats, usable: Mask) -> int | None:
        """Of the domains that hold the unit at least once (`times`), the least crowded, then roomiest."""
        nodes = np.flatnonzero(
            usable & (times[codes] > 0.999999) & self._tracker.allowed(role, self._problem.rows)
        )
        if not len(nodes):
            return None
        crowding = self._style.crowding()[nodes]
        nodes = nodes[crowding == crowding.min()]
        return int(codes[nodes[np.argmax(times[codes[nodes]])]])

    def _place(self, role: int, pods: int, inside: Mask) -> bool:
        single = self._tracker.one_at_a_time(role)
        while pods:
            room = np.minimum(self._room(role), pods)
            nodes = np.flatnonzero((room > 0) & inside & self._tracker.allowed(role, self._problem.rows))
            if not len(nodes):
                return False
            crowding = self._style.crowding()[nodes]
            nodes = nodes[crowding == crowding.min()]
            node, count = self._style.choose(role, nodes, room[nodes], self._counts)
            count = self._admitted(role, node, 1 if single else count)
            if self._volumes:
                row = int(self._problem.rows[node])
                count = self._volumes.serve(self._taken, role, row, self._counts[:, node], count)
            if count:
                self._add(role, node, count)
                pods -= count
            else:
                self._open[role, node] = False
        return True

    def _admitted(self, role: int, node: int, count: int) -> int:
        """Of `count` more pods, how many the node's devices and kubelet would take."""
        if not self._task.refuses_mixes:
            return count
        row, one = int(self._problem.rows[node]), np.arange(len(self._task.roles)) == role

        def is_refused(pods: int) -> bool:
            return not filters.node_admits(self._task, row, self._counts[:, node] + pods * one)

        if self._task.devices and is_refused(count):  # each refusal can take a whole search
            return 0 if is_refused(1) else bisect_left(range(1, count), True, key=is_refused)
        while count and is_refused(count):
            count -= 1
        return count

    def _add(self, role: int, node: int, count: int) -> None:
        self._counts[role, node] += count
        self._remaining[role] -= count
        self._free[:, node] -= self._problem.need[role] * count
        need = self._problem.need
        fit = np.where(need > 0, self._free[:, node] // need.clip(min=1), self._rooms[:, [node]])
        unfilled = self._problem.caps[:, node] - self._counts[:, node]
        self._rooms[:, node] = np.column_stack([fit, unfilled]).min(axis=1)
        self._open[self._task.rules.conflicts[role], node] = False
        for codes, enemies in self._apart:
            if codes[node] != MISSING and enemies[role].any():
                self._open[:, codes == codes[node]] &= ~enemies[role, :, None]
        self._tracker.add(role, int(self._problem.rows[node]), count)
        self._style.placed(node, count)


class Packed:
    """Stay in the domains already used, and fill the node that takes most."""

    def __init__(self, problem: Problem, costs: Floats) -> None:
        self._tiers, self._costs = problem.tiers, costs
        self._used: set[tuple[int, int]] = set()
        self._unused = np.full(len(problem), float(len(problem.tiers)))  # by node, of its domains

    def crowding(self) -> Floats:
        return self._unused

    def choose(self, role: int, nodes: Ints, room: Ints, counts: Ints) -> tuple[int, int]:
        best = np.lexsort((self._costs[nodes], -room))[0]
        return int(nodes[best]), int(room[best])

    def placed(self, node: int, count: int) -> None:
        for number, tier in enumerate(self._tiers):
            if (key := (number, int(tier.ids[node]))) not in self._used:
                self._used.add(key)
                self._unused[tier.ids == key[1]] -= 1
