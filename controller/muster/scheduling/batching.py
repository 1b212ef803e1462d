"""Gathering Workloads for a short while, so that they are solved together."""

from dataclasses import dataclass

from muster.api.placement_policy import Batching
from muster.cache.writes import Key


@dataclass(frozen=True, slots=True)
class _Arrival:
    time: float
    priority: int
    created: float
    at_once: bool


class Batcher:
    """The Workloads that wait to be solved under one policy."""

    def __init__(self, settings: Batching) -> None:
        self.settings = settings
        self.left_over = False
        """Whether the last batch was too full to take everything that waited."""
        self._arrivals: dict[Key, _Arrival] = {}  # earliest first

    def __len__(self) -> int:
        return len(self._arrivals)

    def __contains__(self, key: Key) -> bool:
        return key in self._arrivals

    def add(
        self, key: Key, now: float, priority: int = 0, created: float = 0.0, *, at_once: bool = False
    ) -> None:
        """Adding one again updates its priority. One that has waited already starts the batch `at_once`."""
        arrived = self._arrivals[key].time if key in self._arrivals else now
        self._arrivals[key] = _Arrival(arrived, priority, created, at_once)

    def discard(self, key: Key) -> None:
        self._arrivals.pop(key, None)
        self.left_over &= bool(self._arrivals)

    def due_at(self) -> float | None:
        """When the next batch starts, if nothing else arrives."""
        first = next(iter(self._arrivals.values()), None)
        if first is None:
            return None
        if self.left_over or len(self) >= min(self.settings.trigger_size, self.settings.max_size):
            return first.time
        if any(arrival.at_once for arrival in self._arrivals.values()):
            return first.time
        return first.time + self.settings.window_milliseconds / 1000

    def take(self) -> list[Key]:
        """The next batch: highest priority first, then oldest."""
        arrivals = self._arrivals
        ranked = sorted(arrivals, key=lambda key: (-arrivals[key].priority, arrivals[key].created))
        batch = ranked[: self.settings.max_size]
        for key in batch:
            del arrivals[key]
        self.left_over = bool(arrivals)
        return batch
