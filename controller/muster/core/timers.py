"""One time for each key, and which have come."""

import heapq
import math
from collections.abc import Hashable
from itertools import count
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class Timers(Generic[K]):
    def __init__(self) -> None:
        self._times: dict[K, float] = {}
        self._heap: list[tuple[float, int, K]] = []  # also of times that have been replaced
        self._order = count()

    @property
    def next(self) -> float | None:
        while self._heap and self._times.get(self._heap[0][2]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def has(self, key: K) -> bool:
        return key in self._times

    def set(self, key: K, when: float = math.inf) -> None:
        if when == math.inf:
            self._times.pop(key, None)
        elif self._times.get(key) != when:
            self._times[key] = when
            heapq.heappush(self._heap, (when, next(self._order), key))

    def take_due(self, now: float) -> list[K]:
        due = []
        while (when := self.next) is not None and when <= now:
            due.append(key := heapq.heappop(self._heap)[2])
            del self._times[key]
        return due
