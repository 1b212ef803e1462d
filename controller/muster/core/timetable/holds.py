"""When the holds of waiting gangs are planned, and which of the answers still apply."""

import math
from collections.abc import Mapping

from muster.cache.writes import Key
from muster.capacity.holds import Hold
from muster.core.timetable.outlooks import Outlooks, pause_after
from muster.core.workloads import Workloads
from muster.timetable.holds import REPLAN_SECONDS, HoldsResult, HoldsTask, Search
from muster.timetable.outlook import Outlook
from muster.workload.decision import Decision
from muster.workload.entries import entry_for
from muster.workload.queue_order import why_it_is_blocked
from muster.workload.state import ClusterState

_GATHER_SECONDS = 1.0
"""How long changes are gathered, unless a batch is due."""
_IDLE_SECONDS = 60.0
"""The same while no gang has been found to need a hold."""
_BATCH_WAIT_SECONDS = 0.25
"""How long a batch waits for the holds, which have the first right to room that has come free."""


class HoldPasses:
    def __init__(self, state: ClusterState, workloads: Workloads, outlooks: Outlooks) -> None:
        self._state, self._workloads, self._outlooks = state, workloads, outlooks
        self._waiting = workloads.waiting
        self._searches: Mapping[Key, Search] = {}
        self._version: tuple[int, int] | None = None
        self._started_at = self._paused_until = -math.inf
        self._outdated_since = math.inf
        self._under_way: HoldsTask | None = None

    @property
    def requeue_at(self) -> float:
        if self._under_way:
            return self._started_at + _BATCH_WAIT_SECONDS if self.holds_up_batch else math.inf
        return self._due_at(is_batch_due=False)

    @property
    def holds_up_batch(self) -> bool:
        return self._under_way is not None and self._state.now < self._started_at + _BATCH_WAIT_SECONDS

    def start(self, *, is_batch_due: bool) -> HoldsTask | None:
        now, version = self._state.now, self._outlooks.version
        if self._version != version:
            self._outdated_since = min(self._outdated_since, now)
        if self._under_way or now < self._due_at(is_batch_due=is_batch_due):
            return None
        self._under_way = HoldsTask(self._outlooks.current(), self._searches)
        self._version, self._started_at, self._outdated_since = version, now, math.inf
        self._waiting.pass_holders()
        return self._under_way

    def finish(self, result: object) -> None:
        task, self._under_way = self._under_way, None
        assert task is not None
        found = result if isinstance(result, HoldsResult) else None
        self._paused_until = self._state.now + pause_after(found.seconds if found else None)
        if found:
            is_current = self._version == self._outlooks.version
            self._searches, self._outlooks.ways = found.searches, found.ways
            self._adopt(task.outlook, found.holds)
            if is_current:  # the holds themselves are no news
                self._version = self._outlooks.version

    def _due_at(self, *, is_batch_due: bool) -> float:
        if self._searches or any(not hold.clears for hold in self._state.holds.values()):
            is_outdated = self._outdated_since < math.inf
            due = -math.inf if is_outdated and is_batch_due else self._outdated_since + _GATHER_SECONDS
            due = min(due, self._started_at + REPLAN_SECONDS)
        else:
            due = self._outdated_since + _IDLE_SECONDS if self._waiting.has_holders else math.inf
        return max(min(due, self._waiting.next_holder_at), self._paused_until)

    def _adopt(self, outlook: Outlook, holds: Mapping[Key, Hold]) -> None:
        state, asked = self._state, {entry.key: entry.asks for entry, _ in outlook.entries}
        for key in {**outlook.holds, **holds}:
            info, before, hold = state.workloads.get(key), outlook.holds.get(key), holds.get(key)
            if not info or info.hold is not before or hold is before or (before and before.clears):
                continue
            may_hold = hold and key in self._waiting.by_key and not why_it_is_blocked(state, info)
            entry = entry_for(state, info) if may_hold else None
            if hold and not (entry and entry.asks == asked[key] and entry.may_hold_at <= state.now):
                continue
            decision = Decision(state, info)
            decision.update(hold=hold)
            if not (before and hold):  # its reason tells of its hold
                decision.outdate_attempt()
            if _may_change_latest_starts(before, hold):
                self._waiting.unforecast.setdefault(key, state.now)
            self._workloads.put(key, decision.info)
            self._workloads.dirty[key] = None


def _may_change_latest_starts(before: Hold | None, after: Hold | None) -> bool:
    """Other than by making them earlier, which can wait."""
    old, new = (hold and hold.starts_by for hold in (before, after))
    return new > old if old and new else old != new
