"""Plays the waiting gangs through on a clock of its own, with no new arrivals, and notes when each starts."""

import heapq
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from muster.api.keys import WorkloadClass
from muster.cache.writes import Key
from muster.model.cluster import Ints, Mask
from muster.quota.queues import Usage
from muster.quota.usage import Quota
from muster.scheduling.needs import Need
from muster.timetable.entries import Entry, Way
from muster.timetable.vacancies import Vacancies

_STEPS = 100
"""Where more jobs run, they end several at a time, so that about this many steps see them all end."""


@dataclass(frozen=True, slots=True, eq=False)
class Occupant:
    """What work gives back at its end."""

    rows: Ints
    amounts: Ints
    queue: str = ""
    usage: Usage | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Waiter:
    entry: Entry
    ways: Sequence[Way]
    held_rows: Ints
    not_before: float
    is_strict: bool
    """Whether it blocks its whole queue."""

    @property
    def is_service(self) -> bool:
        return any(way.gang and way.gang.workload_class is not WorkloadClass.BATCH for way in self.ways)


def rehearse(
    vacancies: Vacancies,
    quota: Quota,
    now: float,
    running: Sequence[tuple[float, Occupant]],
    waiters: Sequence[Waiter],
    lasts: Mapping[Key, float],
) -> dict[Key, float]:
    """The starts of the `waiters`, which are in Kueue's order. Those that never start are left out.

    They get no hold either, so the queue is played again without them.
    """
    while True:
        rehearsal = _Rehearsal(vacancies, quota, now)
        starts = rehearsal.run(running, waiters, lasts)
        left = {_likeness(waiter): waiter for waiter in waiters if waiter.entry.key not in starts}
        shut_out = {kind for kind, waiter in left.items() if rehearsal.is_shut_out(waiter)}
        if not shut_out:
            return starts
        kept, closed_queues = [], set[str]()
        for waiter in waiters:
            is_out = waiter.entry.key not in starts and _likeness(waiter) in shut_out
            if is_out and waiter.is_strict:
                closed_queues.add(waiter.entry.queue)
            elif not (is_out or waiter.entry.queue in closed_queues):
                kept.append(waiter)
        waiters = kept


class _Rehearsal:
    """Gangs start in order wherever they fit. One that is blocked keeps from later ones the nodes that it
    holds and those on which its pods fit so far; or its queue's quota, if it lacks only that.
    """

    def __init__(self, vacancies: Vacancies, quota: Quota, now: float) -> None:
        self._vacancies, self._quota, self._now = vacancies, quota.copy(), now
        self._free = vacancies.free()
        self._ends: list[tuple[float, int, Occupant | None]] = []
        self._numbers = count()

    def run(
        self, running: Iterable[tuple[float, Occupant]], waiters: Sequence[Waiter], lasts: Mapping[Key, float]
    ) -> dict[Key, float]:
        due = [(waiter.not_before, None) for waiter in waiters if waiter.not_before > self._now]
        self._ends = [(end, next(self._numbers), occupant) for end, occupant in (*running, *due)]
        heapq.heapify(self._ends)
        alike: dict[Hashable, deque[int]] = defaultdict(deque)
        for rank, waiter in enumerate(waiters):
            alike[_likeness(waiter)].append(rank)
        lines, starts = list(alike.values()), dict[Key, float]()
        while True:
            starts |= dict.fromkeys(self._serve(lines, waiters, lasts), self._now)
            if not ((lines := [line for line in lines if line]) and self._ends):
                return starts
            staying = len(self._ends) - 1 - len(self._ends) // _STEPS
            while self._ends and (len(self._ends) > staying or self._ends[0][0] <= self._now):
                self._now, _, occupant = heapq.heappop(self._ends)
                if occupant:
                    self._count(occupant, -1)

    def is_shut_out(self, waiter: Waiter) -> bool:
        """Whether it cannot start although all that will end has."""
        return self._start(waiter, np.ones(self._free.shape[1], bool), set()) is None

    def _serve(
        self, lines: list[deque[int]], waiters: Sequence[Waiter], lasts: Mapping[Key, float]
    ) -> list[Key]:
        turns, started = sorted((line[0], number) for number, line in enumerate(lines)), []
        is_open = np.ones(self._free.shape[1], bool)
        closed_queues: set[str] = set()
        kept: set[Hashable] = set()
        while turns:
            rank, number = heapq.heappop(turns)
            waiter = waiters[rank]
            entry = waiter.entry
            if entry.queue in closed_queues:
                continue
            if occupant := self._start(waiter, is_open, kept):
                self._count(occupant, 1)
                if not waiter.is_service:
                    heapq.heappush(self._ends, (self._now + lasts[entry.key], next(self._numbers), occupant))
                started.append(entry.key)
                lines[number].popleft()
                if lines[number]:
                    heapq.heappush(turns, (lines[number][0], number))
            elif waiter.is_strict:
                closed_queues.add(entry.queue)
        return started

    def _start(self, waiter: Waiter, is_open: Mask, kept: set[Hashable]) -> Occupant | None:
        """If it cannot, what it keeps from later gangs is taken out of `is_open`, or added to `kept`."""
        queue, claims = waiter.entry.queue, []
        for way in waiter.ways:
            usage = way.assignment.usage
            rows, amounts, is_whole = self._place(way.need, is_open)
            lacking = self._quota.shortfall(queue, usage) if is_whole else {}
            is_kept = any((queue, name) in kept for name in usage)
            if is_whole and not (lacking or is_kept) and self._now >= waiter.not_before:
                return Occupant(rows, amounts, queue, usage)
            claims.append((rows[:0] if lacking or is_kept else rows, lacking))
        if claims and waiter.entry.policy.holds.enabled:
            rows, lacking = claims[0]
            is_open[rows], is_open[waiter.held_rows] = False, False
            kept.update((queue, name) for name in lacking)
        return None

    def _place(self, need: Need, is_open: Mask) -> tuple[Ints, Ints, bool]:
        """The row and the amounts of each pod that fits, on the fullest nodes, and whether all do."""
        vacancies, free, is_whole = self._vacancies, self._free, True
        all_rows, all_amounts = np.zeros(0, np.int64), self._free[:, :0]
        for shape, levels, pods in sorted(need.pods, key=lambda one: -one[0].accelerators):
            if len(all_rows):
                free = self._free.copy()
                np.subtract.at(free.T, all_rows, all_amounts.T)
            room = vacancies.room(shape, free) * is_open
            if levels:
                domains = vacancies.domains(levels)
                sums = np.bincount(domains, room, minlength=1)
                room *= domains == np.argmin(np.where(sums >= pods, sums, 2 * sums.max() + 1 - sums))
            rows = room.nonzero()[0]
            if len(rows):
                rows = rows[room[rows].argsort(kind="stable")[:pods]]
                rows = rows.repeat(room[rows])[:pods]
                all_rows = np.concatenate([all_rows, rows])
                all_amounts = np.concatenate([all_amounts, vacancies.asks(shape).repeat(len(rows), 1)], 1)
            is_whole &= len(rows) == pods
        return all_rows, all_amounts, is_whole

    def _count(self, occupant: Occupant, sign: int) -> None:
        np.subtract.at(self._free.T, occupant.rows, sign * occupant.amounts.T)
        if occupant.usage:
            self._quota.add(occupant.queue, occupant.usage, sign)


def _likeness(waiter: Waiter) -> Hashable:
    """Of those that are alike, none starts before the first."""
    needs = tuple(
        (way.need.amounts, *((id(shape), levels, pods) for shape, levels, pods in way.need.pods))
        for way in waiter.ways
    )
    return waiter.entry.queue, needs, waiter.not_before
