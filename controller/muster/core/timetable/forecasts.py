"""When starts are forecast, and which forecasts are news."""

import math
from collections.abc import Mapping
from dataclasses import replace

from muster.cache.writes import Key
from muster.core.timetable.outlooks import Outlooks, pause_after
from muster.core.workloads import Workloads
from muster.model.forecast import Forecast
from muster.timetable.forecasts import ForecastResult, ForecastTask
from muster.timetable.holds import HoldsTask
from muster.workload.state import ClusterState

_FIRST_SECONDS = 5.0
"""Most Workloads start sooner than this, and need no forecast."""
_CHANGED_SECONDS, _OVERDUE_SECONDS = 300.0, 60.0
"""The least time between two forecasts, after a change and once an expected start has passed."""
_MOVED_SHARE = 0.1
"""An expected start stands until it is off by this share of the wait that is left."""


class ForecastPasses:
    def __init__(self, state: ClusterState, workloads: Workloads, outlooks: Outlooks) -> None:
        self._state, self._workloads, self._outlooks = state, workloads, outlooks
        self._waiting = workloads.waiting
        self._version: tuple[int, int] | None = None
        self._started_at = self._paused_until = -math.inf
        self._first_start = math.inf
        self._is_under_way = False

    @property
    def requeue_at(self) -> float:
        if self._is_under_way or not (self._waiting.by_key or self._state.forecasts):
            return math.inf
        due = max(self._first_start, self._started_at + _OVERDUE_SECONDS)
        if since := next(iter(self._waiting.unforecast.values()), None):
            due = min(due, since + _FIRST_SECONDS)
        elif self._version != self._outlooks.version:
            due = min(due, self._started_at + _CHANGED_SECONDS)
        return max(due, self._paused_until)

    def start(self) -> ForecastTask | None:
        if self._state.now < self.requeue_at:
            return None
        self._version, self._started_at, self._is_under_way = self._outlooks.version, self._state.now, True
        self._waiting.unforecast.clear()
        return ForecastTask(self._outlooks.current())

    def finish(self, result: object) -> None:
        found, self._is_under_way = result if isinstance(result, ForecastResult) else None, False
        self._paused_until = self._state.now + pause_after(found.seconds if found else None)
        if found:
            self._outlooks.ways = found.ways
            self._adopt(found.forecasts)

    def preview(self) -> None:
        """Forecasts at once, as if every gang were old enough for a hold. For files, where no time passes."""
        state, outlook = self._state, self._outlooks.current()
        entries = [
            (replace(entry, may_hold_at=0.0) if math.isfinite(entry.may_hold_at) else entry, position)
            for entry, position in outlook.entries
        ]
        held = HoldsTask(replace(outlook, entries=entries), {}).solve(state.cache.snapshot(), lambda: 0.0)
        holds = {key: hold for key, hold in outlook.holds.items() if hold.clears} | dict(held.holds)
        task = ForecastTask(replace(outlook, holds=holds, known_ways=held.ways))
        state.forecasts = dict(task.solve(state.cache.snapshot(), lambda: 0.0).forecasts)

    def _adopt(self, found: Mapping[Key, Forecast]) -> None:
        state, before = self._state, self._state.forecasts
        after = state.forecasts = {
            key: before[key] if key in before and _is_close(before[key], forecast, state.now) else forecast
            for key, forecast in found.items()
            if key in self._waiting.by_key or key in state.holds
        }
        changed = (key for key in {**before, **after} if before.get(key) is not after.get(key))
        self._workloads.dirty |= dict.fromkeys(key for key in changed if key in state.workloads)
        starts = (forecast.expected_start for forecast in after.values())
        self._first_start = min((start for start in starts if start > self._started_at), default=math.inf)


def _is_close(old: Forecast, new: Forecast, now: float) -> bool:
    is_near = abs(new.expected_start - old.expected_start) <= _MOVED_SHARE * (old.expected_start - now)
    return is_near and old.latest_start == new.latest_start
