"""Keeps the status of each Placement true, with few writes and at a bounded rate, and tells of its changes.

A write that a plan or a hold needs takes the status along. One for the status alone is optional: any other
write of the Placement overtakes it. Only a latest start that no longer holds is written at once.
"""

import heapq
import math
from dataclasses import replace

from muster.api.placement import PlacementState, PlacementStatus
from muster.cache.checks import is_paused
from muster.cache.writes import Key, Write
from muster.core.outbox import Outbox
from muster.core.timers import Timers
from muster.workload import placements, status, steered
from muster.workload.decision import class_of, event_on
from muster.workload.info import Position, WorkloadInfo
from muster.workload.phase import Phase
from muster.workload.reports import Report
from muster.workload.state import ClusterState
from muster.workload.status import Change

WRITES_PER_SECOND, BURST = 10.0, 20.0
MOST_LATEST_STARTS = 200
"""One urgent job can void all that are stored, and they are then withdrawn at once."""
_ROUND = 5.0
"""The writes that are saved up for one step, while more are due than may be sent."""
_FIRST: Position = (0, 0.0, 0)


class Statuses:
    def __init__(self, state: ClusterState, outbox: Outbox) -> None:
        self._state, self._outbox = state, outbox
        self.is_enabled = True
        """A driver whose Placements nobody reads can spare itself all this."""
        self.dirty: dict[Key, None] = {}
        self._timers: Timers[Key] = Timers()
        self._off_since: dict[Key, float] = {}
        self._due: dict[Key, tuple[Change, Position]] = {}
        self._told: dict[Key, PlacementStatus | None] = {}
        """As last seen stored."""
        self._promised: set[Key] = set()
        """Those that have a latest start stored, or on its way."""
        self._unpromised: dict[Key, Position] = {}
        """Those whose latest start is left out, since so many others have one."""
        self._credit, self._credit_at = BURST, 0.0

    @property
    def requeue_at(self) -> float | None:
        lacking = min(_ROUND, len(self._due)) - self._credit
        times = (self._timers.next, self._credit_at + lacking / WRITES_PER_SECOND if self._due else None)
        return min((when for when in times if when is not None), default=None)

    def take_over(self) -> None:
        """The last leader has told of what is stored."""
        self._told.clear()
        self.dirty |= dict.fromkeys(self._state.cache.placements)

    def added_to(self, write: Write, info: WorkloadInfo) -> Write:
        """For a write that the Placement's spec needs."""
        if not (self.is_enabled and self._outbox.takes(write)):
            return write
        wanted = self._status_of(info)
        self._off_since.pop(write.key, None)
        self._promised |= {write.key} if wanted.latest_start else set()
        return replace(write, body={**write.body, "status": wanted.to_json()})

    def step(self) -> list[Report]:
        """Gives the events. Call it once the Workloads have been decided, so that their writes go first."""
        now, reports = self._state.now, list[Report]()
        keys, self.dirty = self.dirty | dict.fromkeys(self._timers.take_due(now)), {}
        for key in keys if self.is_enabled else ():
            reports += self._tell(key)
            self._review(key)
        vacant = max(MOST_LATEST_STARTS - len(self._promised), 0) if keys else 0
        for key in heapq.nsmallest(vacant, self._unpromised, key=self._unpromised.__getitem__):
            self._review(key)
        self._credit = min(BURST, self._credit + max(now - self._credit_at, 0.0) * WRITES_PER_SECOND)
        self._credit_at = now
        if (credit := int(self._credit + 0.01)) >= min(_ROUND, len(self._due)):
            for key in heapq.nsmallest(credit, self._due, key=self._due.__getitem__):
                del self._due[key]
                if (wanted := self._wanted(key)) and status.change_between(
                    self._stored(key), wanted, now
                ) is not None:
                    self._send(key, wanted)
        return reports

    def _tell(self, key: Key) -> list[Report]:
        info, stored = self._state.workloads.get(key), self._stored(key)
        if info is None:
            self._told.pop(key, None)
            return []
        told, self._told[key] = self._told.get(key, stored), stored
        if stored and stored != told and (news := status.news(told, stored, self._state.now)):
            return [event_on(info.workload, *news, is_warning=news[0] == PlacementState.NO_ROOM)]
        return []

    def _review(self, key: Key) -> None:
        now, stored = self._state.now, self._stored(key)
        self._due.pop(key, None)
        self._unpromised.pop(key, None)
        if stored and stored.latest_start:
            self._promised.add(key)
        elif self._outbox.is_free(("Placement", key)):
            self._promised.discard(key)
        wanted = self._wanted(key)
        change = status.change_between(stored, wanted, now) if wanted else None
        outdated_at = when if (when := status.outdated_at(stored)) > now else math.inf
        if wanted is None or change is None:
            self._off_since.pop(key, None)
            self._timers.set(key, outdated_at)
            return
        due = self._off_since.setdefault(key, now) + status.patience_for(change, stored, wanted, now)
        self._timers.set(key, min(due if due > now else math.inf, outdated_at))
        if change is Change.LATEST_START_VOID:
            # A new one waits its turn, so that a time which keeps moving is not written each time.
            self._send(key, wanted.model_copy(update={"latest_start": None}))
        elif due <= now:
            info = self._state.workloads.get(key)
            self._due[key] = change, info.position if info else _FIRST

    def _send(self, key: Key, wanted: PlacementStatus) -> None:
        """Not while another write is under way. The Workload is looked at again when that has ended."""
        state, info = self._state, self._state.workloads.get(key)
        if not self._outbox.is_free(("Placement", key)):
            return
        if key in state.cache.placements:
            write = placements.status_update(key, state.cache.placements[key], wanted)
        else:
            write = placements.status_only(info, class_of(state, info), wanted) if info else None
        if write:
            self._outbox.send([write], state.now)
            self._credit = max(self._credit - 1, -MOST_LATEST_STARTS)
            self._off_since.pop(key, None)
            self._promised |= {key} if wanted.latest_start else set()

    def _stored(self, key: Key) -> PlacementStatus | None:
        stored, info = self._state.cache.placements.get(key), self._state.workloads.get(key)
        return stored.status if stored and (info is None or info.workload.uid in stored.owners) else None

    def _wanted(self, key: Key) -> PlacementStatus | None:
        """None if nothing is to be written."""
        state, info, stored = self._state, self._state.workloads.get(key), self._stored(key)
        if info is None:
            has_waited = stored and stored.state not in status.NOT_WAITING
            return (
                PlacementStatus(job=stored.job, state=PlacementState.ENDED) if stored and has_waited else None
            )
        if not (stored or info.assumed):
            is_ours = info.checks or steered.awaits_queue(state, info)
            if state.shadow or not is_ours or info.phase is Phase.PASS_THROUGH or is_paused(info.workload):
                return None
        return self._status_of(info)

    def _status_of(self, info: WorkloadInfo) -> PlacementStatus:
        key = info.key
        wanted = status.status_of(self._state, info, self._stored(key))
        if wanted.latest_start and key not in self._promised and len(self._promised) >= MOST_LATEST_STARTS:
            self._unpromised[key] = info.position
            return wanted.model_copy(update={"latest_start": None})
        return wanted
