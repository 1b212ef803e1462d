"""Gathers from the state all that the timetable is made from."""

from muster.cache.writes import Key
from muster.core.timetable.index import WaitingIndex
from muster.timetable.entries import Entry
from muster.timetable.outlook import KnownWays, Outlook
from muster.timetable.work import Ends
from muster.workload.entries import entry_for
from muster.workload.info import WorkloadInfo
from muster.workload.queue_order import foremost_standings
from muster.workload.state import ClusterState

_PAUSE_FACTOR, _FREE_SECONDS = 4, 0.1
"""A quick pass earns no pause, in which a later job could take the room that a hold would have gained."""
_PAUSE_AFTER_ERROR_SECONDS = 30.0


def pause_after(seconds: float | None) -> float:
    """After a pass that took so long, or with None one that failed."""
    return _PAUSE_AFTER_ERROR_SECONDS if seconds is None else _PAUSE_FACTOR * max(seconds - _FREE_SECONDS, 0)


class Outlooks:
    def __init__(self, state: ClusterState, waiting: WaitingIndex) -> None:
        self.ways: KnownWays = {}
        self._state, self._waiting = state, waiting
        self._entries: dict[Key, tuple[WorkloadInfo, int, Entry]] = {}

    @property
    def version(self) -> tuple[int, int]:
        """Of the cluster and of the queue."""
        return self._state.capacity_generation, self._waiting.version

    def current(self) -> Outlook:
        state, waiting, version = self._state, self._waiting, self._state.cache.queues_version
        known, self._entries = self._entries, {}
        for key in waiting.by_key:
            info, last = state.workloads[key], known.get(key)
            if last and last[0] is info and last[1] == version:
                self._entries[key] = last
            elif entry := entry_for(state, info):
                self._entries[key] = info, version, entry
        waiting.left_out = waiting.by_key.keys() - self._entries.keys()
        waiting.left_out |= {key for key, (info, _, _) in self._entries.items() if waiting.is_shut_in(info)}
        infos = [info for key, (info, _, _) in self._entries.items() if key not in waiting.left_out]
        infos.sort(key=lambda info: info.position)
        standing = foremost_standings(state, infos)
        entries = [
            (self._entries[info.key][2], info.position_at(standing[info.key]))
            for info in sorted(infos, key=lambda info: standing[info.key])
        ]
        ends = Ends(dict(state.runs), state.run_times.snapshot(), state.now)
        settled = dict(state.settled.by_key), dict(state.settled.by_queue)
        return Outlook(entries, dict(state.holds), ends, *settled, self.ways)
