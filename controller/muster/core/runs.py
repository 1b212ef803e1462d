"""Keeps the state's tables of what runs, how long such jobs take, and what waits."""

import math

from muster.api.keys import WorkloadClass
from muster.cache.writes import Key
from muster.capacity.runs import run_of
from muster.model.errors import InputError
from muster.workload.decision import class_of
from muster.workload.entries import is_in_timetable
from muster.workload.info import WorkloadInfo
from muster.workload.state import ClusterState


class WaitingIndex:
    """The Workloads that the timetable is for."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self.by_key: dict[Key, None] = {}
        self.version = 0
        self.unforecast: dict[Key, float] = {}
        """Those that have come since the last forecast, and when. The first is the oldest."""
        self.first_holder_at = math.inf
        """When one that has come since the holds were planned may have one."""

    def put(self, key: Key, old: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
        if not (new and is_in_timetable(self._state, new)):
            self.version += key in self.by_key
            self.by_key.pop(key, None)
            if not (new and new.hold):
                self.unforecast.pop(key, None)
        elif key not in self.by_key or not old or _asked(old) != _asked(new):
            self.version += 1
            self.by_key[key] = None
            self.first_holder_at = min(self.first_holder_at, new.may_hold_at)
            if key not in self._state.forecasts or (old and old.position != new.position):
                self.unforecast.setdefault(key, self._state.now)


def follow_run(state: ClusterState, key: Key, old: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
    """A job counts as having ended when it finishes, or is deleted while it runs."""
    if old and new and _run_state(old) == _run_state(new):
        return
    run = state.runs.pop(key, None)
    state.node_ends.set(key)
    if new is None:
        if run and old and not old.is_leaving:
            state.run_times.add(run, state.now)
        return
    try:
        if finished := new.workload.conditions.get("Finished"):
            state.run_times.add(
                run or run_of(new.workload), finished.timestamp("lastTransitionTime") or state.now
            )
        elif _has_room(new) and class_of(state, new) is WorkloadClass.BATCH:
            run = state.runs[key] = run_of(new.workload)
            nodes = (
                {node for one in new.assumed.spec.pod_sets for node in one.nodes if node}
                if new.assumed
                else ()
            )
            state.node_ends.set(key, nodes, state.now + state.run_times.remaining(run, state.now))
    except InputError:  # its own decision says so
        return


def _has_room(info: WorkloadInfo) -> bool:
    is_clearing = info.hold is not None and info.hold.clears
    return is_clearing or (info.quota is not None and bool(info.assumed or info.workload.admitted_at))


def _run_state(info: WorkloadInfo) -> object:
    workload = info.workload
    is_finished = "Finished" in workload.conditions
    return is_finished or (
        _has_room(info),
        bool(info.assumed),
        workload.admitted_at,
        workload.seconds_allowed,
    )


def _asked(info: WorkloadInfo) -> object:
    return info.position, info.queue, info.may_hold_at
