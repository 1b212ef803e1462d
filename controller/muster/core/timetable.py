"""Keeps the timetable current: asks for holds and forecasts when they are due, and takes them over."""

import math
from collections.abc import Mapping
from dataclasses import replace

from muster.cache.writes import Key
from muster.capacity.holds import Hold
from muster.core.workloads import Workloads
from muster.model.forecast import Forecast
from muster.timetable.entries import Entry
from muster.timetable.forecasts import ForecastResult, ForecastTask
from muster.timetable.holds import REPLAN_SECONDS, HoldsResult, HoldsTask, Search
from muster.timetable.outlook import KnownWays, Outlook
from muster.timetable.work import Ends
from muster.workload.decision import Decision
from muster.workload.entries import entry_for
from muster.workload.info import WorkloadInfo
from muster.workload.queue_order import foremost_standings
from muster.workload.state import ClusterState

_PAUSE_FACTOR = 4
"""Each is followed by a pause of so many times what it took."""
_PAUSE_AFTER_ERROR_SECONDS = 30.0
_GATHER_SECONDS = 1.0
"""How long changes are gathered before the holds are looked at, unless a batch is due."""
_BATCH_WAIT_SECONDS = 0.25
"""How long a batch waits for the holds, which have the first right to room that has come free."""
_FIRST_FORECAST_SECONDS = 5.0
"""Most Workloads start sooner than this, and need none."""
_FORECAST_SECONDS, _OVERDUE_SECONDS = 300.0, 60.0
"""The least time between two forecasts, after a change and once an expected start has passed."""
_MOVED_SHARE = 0.1
"""An expected start stands until it is off by this share of the wait that is left."""


class Timetable:
    def __init__(self, state: ClusterState, workloads: Workloads) -> None:
        self._state, self._workloads, self._waiting = state, workloads, workloads.waiting
        self._entries: dict[Key, tuple[WorkloadInfo, int, Entry | None]] = {}
        self._ways: KnownWays = {}
        self._searches: Mapping[Key, Search] = {}
        self._held_for: tuple[int, int] | None = None
        """The state of the cluster and of the queue for which the holds were last planned."""
        self._forecast_for: tuple[int, int] | None = None
        self._held_at = self._forecast_at = self._paused_until = -math.inf
        self._next_holder_at = self._outdated_since = self._first_start = math.inf
        self._under_way: HoldsTask | ForecastTask | None = None

    @property
    def requeue_at(self) -> float | None:
        if self._under_way:
            return self._held_at + _BATCH_WAIT_SECONDS if self.holds_up_batch else None
        due = min(self._holds_due_at(is_batch_due=False), self._forecast_due_at())
        return max(due, self._paused_until) if math.isfinite(due) else None

    @property
    def holds_up_batch(self) -> bool:
        is_planning = isinstance(self._under_way, HoldsTask)
        return is_planning and self._state.now < self._held_at + _BATCH_WAIT_SECONDS

    def start(self, *, is_batch_due: bool) -> HoldsTask | ForecastTask | None:
        now = self._state.now
        if self._held_for != self._version:
            self._outdated_since = min(self._outdated_since, now)
        if self._under_way or now < self._paused_until:
            return None
        if self._holds_due_at(is_batch_due=is_batch_due) <= now:
            self._under_way = HoldsTask(self._outlook(), self._searches)
            self._held_for, self._held_at, self._outdated_since = self._version, now, math.inf
            later = (entry.may_hold_at for entry, _ in self._under_way.outlook.entries)
            self._next_holder_at = min((at for at in later if at > now), default=math.inf)
            self._waiting.first_holder_at = math.inf
        elif self._forecast_due_at() <= now:
            self._under_way = ForecastTask(self._outlook())
            self._forecast_for, self._forecast_at = self._version, now
            self._waiting.unforecast.clear()
        return self._under_way

    def finish(self, result: object) -> None:
        task, self._under_way = self._under_way, None
        if isinstance(task, HoldsTask) and isinstance(result, HoldsResult):
            is_current = self._held_for == self._version
            self._searches = result.searches
            self._adopt_holds(task.outlook, result.holds)
            if is_current:  # the holds themselves are no news
                self._held_for = self._version
        elif isinstance(result, ForecastResult):
            self._adopt_forecasts(result.forecasts)
        else:
            self._paused_until = self._state.now + _PAUSE_AFTER_ERROR_SECONDS
            return
        self._ways, self._paused_until = result.ways, self._state.now + _PAUSE_FACTOR * result.seconds

    def preview(self) -> None:
        """Forecasts at once, as if every gang were old enough for a hold. For files, where no time passes."""
        state, outlook = self._state, self._outlook()
        entries = [
            (replace(entry, may_hold_at=0.0) if math.isfinite(entry.may_hold_at) else entry, position)
            for entry, position in outlook.entries
        ]
        held = HoldsTask(replace(outlook, entries=entries), {}).solve(state.cache.snapshot(), lambda: 0.0)
        holds = {key: hold for key, hold in outlook.holds.items() if hold.clears} | dict(held.holds)
        task = ForecastTask(replace(outlook, holds=holds, known_ways=held.ways))
        state.forecasts = task.solve(state.cache.snapshot(), lambda: 0.0).forecasts

    @property
    def _version(self) -> tuple[int, int]:
        return self._state.capacity_generation, self._waiting.version

    def _holds_due_at(self, *, is_batch_due: bool) -> float:
        due = min(self._next_holder_at, self._waiting.first_holder_at)
        if not (self._searches or any(not hold.clears for hold in self._state.holds.values())):
            has_changed = self._waiting.by_key and self._held_for != self._version and self._held_at > 0
            return min(due, self._held_at + _FORECAST_SECONDS) if has_changed else due
        if self._held_for != self._version:
            return min(due, -math.inf if is_batch_due else self._outdated_since + _GATHER_SECONDS)
        return min(due, self._held_at + REPLAN_SECONDS)

    def _forecast_due_at(self) -> float:
        if not (self._waiting.by_key or self._state.forecasts):
            return math.inf
        due = max(self._first_start, self._forecast_at + _OVERDUE_SECONDS)
        if self._forecast_for != self._version and self._state.forecasts:
            due = min(due, self._forecast_at + _FORECAST_SECONDS)
        if since := next(iter(self._waiting.unforecast.values()), None):
            due = min(due, since + _FIRST_FORECAST_SECONDS)
        return due

    def _outlook(self) -> Outlook:
        state, version = self._state, self._state.cache.queues_version
        known, self._entries = self._entries, {}
        for key in self._waiting.by_key:
            info, last = state.workloads[key], known.get(key)
            is_same = last and last[0] is info and last[1] == version
            self._entries[key] = last if last and is_same else (info, version, entry_for(state, info))
        infos = [info for info, _, entry in self._entries.values() if entry and not self._is_shut_in(info)]
        infos.sort(key=lambda info: info.position)
        standing = foremost_standings(state, infos)
        entries = [
            (entry, info.position_at(standing[info.key]))
            for info in sorted(infos, key=lambda info: standing[info.key])
            if (entry := self._entries[info.key][2])
        ]
        ends = Ends(dict(state.runs), state.run_times.snapshot(), state.now)
        settled = dict(state.settled.by_key), dict(state.settled.by_queue)
        return Outlook(entries, dict(state.holds), ends, *settled, self._ways)

    def _is_shut_in(self, info: WorkloadInfo) -> bool:
        """Whether it waits in a StrictFIFO queue behind one that can never start."""
        line = self._state.blocking.get(info.queue)
        if not line or line[0][0] >= info.position:
            return False
        return line[0][1] not in self._waiting.by_key and line[0][1] not in self._state.holds

    def _adopt_holds(self, outlook: Outlook, holds: Mapping[Key, Hold]) -> None:
        state, asked = self._state, {entry.key: entry.asks for entry, _ in outlook.entries}
        for key in {**outlook.holds, **holds}:
            info, before, hold = state.workloads.get(key), outlook.holds.get(key), holds.get(key)
            if not info or info.hold is not before or hold is before or (before and before.clears):
                continue
            entry = entry_for(state, info) if hold and key in self._waiting.by_key else None
            if hold and not (entry and entry.asks == asked[key] and entry.may_hold_at <= state.now):
                continue
            decision = Decision(state, info)
            decision.update(hold=hold)
            if not (before and hold):  # its reason tells of its hold
                decision.outdate_attempt()
            if _is_sure(before) != _is_sure(hold):
                self._waiting.unforecast.setdefault(key, state.now - _FIRST_FORECAST_SECONDS)
            self._workloads.put(key, decision.info)
            self._workloads.dirty[key] = None

    def _adopt_forecasts(self, found: Mapping[Key, Forecast]) -> None:
        state, before = self._state, self._state.forecasts
        state.forecasts = {
            key: before[key] if key in before and _is_close(before[key], forecast, state.now) else forecast
            for key, forecast in found.items()
            if key in self._waiting.by_key or key in state.holds
        }
        changed = (
            key for key in {**before, **state.forecasts} if before.get(key) is not state.forecasts.get(key)
        )
        self._workloads.dirty |= dict.fromkeys(key for key in changed if key in state.workloads)
        starts = (forecast.expected_start for forecast in state.forecasts.values())
        self._first_start = min((start for start in starts if start > self._forecast_at), default=math.inf)


def _is_sure(hold: Hold | None) -> bool:
    return hold is not None and hold.starts_by is not None


def _is_close(old: Forecast, new: Forecast, now: float) -> bool:
    is_near = abs(new.expected_start - old.expected_start) <= _MOVED_SHARE * (old.expected_start - now)
    return is_near and old.latest_start == new.latest_start
