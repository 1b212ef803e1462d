"""The Workloads that the timetable is for."""

import math

from muster.cache.writes import Key
from muster.core.timers import Timers
from muster.workload.entries import awaits_checks, entry_for, is_in_timetable
from muster.workload.info import WorkloadInfo
from muster.workload.state import ClusterState


class WaitingIndex:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self.by_key: dict[Key, None] = {}
        self.version = 0
        self.unforecast: dict[Key, float] = {}
        """Those that have come since the last forecast, and when. The first is the oldest."""
        self.left_out: set[Key] = set()
        """Those that could not have started, however much were free, when they were last looked at."""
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
                self.left_out.discard(key)
            if old and not (new and new.hold):
                self.unforecast.pop(key, None)
                self._state.forecasts.pop(key, None)
        elif key not in self.by_key or not old or _asked(old) != _asked(new) or self._is_back(new):
            self.version += 1
            self.left_out.discard(key)
            self.by_key[key] = None
            self._too_young.set(key, new.may_hold_at)
            if key not in self._state.forecasts or (old and old.position != new.position):
                self.unforecast.setdefault(key, self._state.now)

    def is_shut_in(self, info: WorkloadInfo) -> bool:
        """Whether it waits in a StrictFIFO queue behind one that can never start."""
        line = self._state.blocking.get(info.queue)
        if not line or line[0][0] >= info.position:
            return False
        head = line[0][1]
        return head in self.left_out or not (head in self.by_key or head in self._state.holds)

    def _is_back(self, info: WorkloadInfo) -> bool:
        return info.key in self.left_out and not self.is_shut_in(info) and bool(entry_for(self._state, info))


def _asked(info: WorkloadInfo) -> object:
    return info.position, info.queue, info.may_hold_at, info.stays_undecided, info.edits, awaits_checks(info)
