"""Virtual time, and the work queue through which each controller reacts."""

import heapq
import math
from collections.abc import Callable, Hashable
from functools import partial
from itertools import count
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

Delays = Callable[[str], float]
"""Gives the seconds that the named program takes, this time, to react to a change."""


class Clock:
    """Runs callbacks in the order of their times, and those of one time in the order of their coming."""

    def __init__(self, now: float, delays: Delays = lambda _: 0.0) -> None:
        self.now, self.delays = now, delays
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._serial = count()

    @property
    def next_at(self) -> float:
        """When the next callback is due; infinite if there is none."""
        return self._due[0][0] if self._due else math.inf

    def at(self, when: float, callback: Callable[[], object]) -> None:
        if when < math.inf:
            heapq.heappush(self._due, (max(when, self.now), next(self._serial), callback))

    def after(self, seconds: float, callback: Callable[[], object]) -> None:
        self.at(self.now + seconds, callback)

    def run_next(self) -> None:
        self.now, _, callback = heapq.heappop(self._due)
        callback()

    def run_until(self, end: float) -> None:
        while self._due and self._due[0][0] <= end:
            self.run_next()
        self.now = max(self.now, end)


class WorkQueue(Generic[K]):
    """Reconciles a key after its program's delay, once however often it was added meanwhile."""

    def __init__(self, clock: Clock, program: str, reconcile: Callable[[K], None]) -> None:
        self._clock, self._program, self._reconcile = clock, program, reconcile
        self._queued: set[K] = set()

    def add(self, key: K) -> None:
        if key not in self._queued:
            self._queued.add(key)
            self._clock.after(self._clock.delays(self._program), partial(self._run, key))

    def add_at(self, when: float, key: K) -> None:
        self._clock.at(when, partial(self.add, key))

    def _run(self, key: K) -> None:
        self._queued.remove(key)
        self._reconcile(key)
