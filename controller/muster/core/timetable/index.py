"""The Workloads that the timetable is for."""

import math

from muster.cache.writes import Key
from muster.core.timers import Timers
from muster.workload.entries import is_in_timetable
from muster.workload.info import WorkloadInfo
from muster.workload.state import ClusterState


class WaitingIndex:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self.by_key: dict[Key, None] = {}
        self.version = 0
        self.unforecast: dict[Key, float] = {}
        """Those that have come since the last forecast, and when. The first is the oldest."""
        self._too_young: Timers[Key] = Timers()
        """Those that were not old enough for a hold when the holds were last planned."""
        self._holders: set[Key] = set()

    @property
    def next_holder_at(self) -> float:
        return math.inf if self._too_young.next is None else self._too_young.next

    @property
    def has_holders(self) -> bool:
        """Whether any is old enough for a hold."""
        return bool(self._holders)

    def pass_holders(self) -> None:
        self._holders.update(self._too_young.take_due(self._state.now))

    def put(self, key: Key, old: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
        if not (new and is_in_timetable(self._state, new)):
            if key in self.by_key:
                del self.by_key[key]
                self.version += 1
                self._too_young.set(key)
                self._holders.discard(key)
            if not (new and new.hold):
                self.unforecast.pop(key, None)
        elif key not in self.by_key or not old or _asked(old) != _asked(new):
            self.version += 1
            self.by_key[key] = None
            self._too_young.set(key, new.may_hold_at)
            if key not in self._state.forecasts or (old and old.position != new.position):
                self.unforecast.setdefault(key, self._state.now)


def _asked(info: WorkloadInfo) -> object:
    return info.position, info.queue, info.may_hold_at, info.stays_undecided, info.edits
