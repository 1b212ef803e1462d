"""An expected start for every gang that waits.

Of many jobs that each may run for hours, one ends soon. So the jobs' ends are spread over the range of their
estimates, and the queue is played through. A short queue is played three times, and the middle start taken.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from muster.api.placement import HoldReason
from muster.cache.snapshot import Snapshot
from muster.cache.writes import Key
from muster.capacity.holds import Hold
from muster.capacity.runs import MEDIAN
from muster.model.forecast import Forecast
from muster.model.node_pods import NodePod
from muster.quota.usage import Quota
from muster.scheduling.requests import Clock
from muster.solver.problem.columns import rows_of
from muster.timetable.entries import Entry, Way
from muster.timetable.latest import latest_starts
from muster.timetable.outlook import KnownWays, Outlook
from muster.timetable.rehearsal import Occupant, Waiter, rehearse
from muster.timetable.vacancies import Vacancies
from muster.timetable.work import by_owner

_SHORT_QUEUE = 24
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, slots=True)
class ForecastResult:
    forecasts: Mapping[Key, Forecast]
    ways: KnownWays
    seconds: float


@dataclass(frozen=True, slots=True, eq=False)
class ForecastTask:
    outlook: Outlook

    def solve(self, snapshot: Snapshot, clock: Clock) -> ForecastResult:
        started, known = clock(), self.outlook.ways(snapshot)
        forecaster = _Forecaster(snapshot, self.outlook, {key: ways for key, (_, ways) in known.items()})
        return ForecastResult(forecaster.forecasts(), known, clock() - started)


class _Forecaster:
    def __init__(self, snapshot: Snapshot, outlook: Outlook, ways: Mapping[Key, tuple[Way, ...]]) -> None:
        self._snapshot, self._cluster, self._outlook, self._ways = snapshot, snapshot.cluster, outlook, ways
        self._ends, self._now = outlook.ends, outlook.ends.now
        self._vacancies = Vacancies(self._cluster, (way.need for own in ways.values() for way in own))
        self._quota = Quota(snapshot.queues, outlook.usage)
        self._usage = {key: (own.queue, own.usage) for key, own in outlook.reservations.items()}
        for key in self._usage.keys() & ways.keys():
            self._quota.add(*self._usage.pop(key), -1)
        self._fitting: dict[Hashable, bool] = {}
        self._starting = {
            key: hold
            for key, hold in outlook.holds.items()
            if hold.clears and hold.reason is not HoldReason.REPAIRING
        }

    def forecasts(self) -> dict[Key, Forecast]:
        starts = {key: self._cleared_at(hold) for key, hold in self._starting.items()}
        for key, hold in self._starting.items():
            for booking in hold.plan.bookings(hold.gang, (Hold, key), hold.gang.name):
                self._cluster.add(booking)
            if hold.assignment and key not in self._usage:
                self._usage[key] = hold.queue, hold.assignment.usage
                self._quota.add(*self._usage[key])
        found = {
            key: Forecast(start, start + self._ends.of(key, None).expected - self._now)
            for key, start in starts.items()
        }
        latest = latest_starts(self._cluster, self._outlook, self._ways, self._vacancies, self._quota.tree)
        plays = self._plays()
        for entry, _ in self._outlook.entries:
            if (key := entry.key) in latest or all(key in play for play in plays):
                sure = self._outlook.holds[key].starts_by if key in latest else None
                start = median(play.get(key, math.inf) for play in plays)
                start = min(start, sure or math.inf)
                lasts = self._ends.run_times.remaining(entry.run, self._now)
                found[key] = Forecast(start, start + lasts, latest.get(key))
        return found

    def _plays(self) -> list[dict[Key, float]]:
        work = {key: list[NodePod]() for key in self._ends.runs if key in self._usage}
        work |= by_owner(self._cluster.node_pods.all(), self._now)
        occupants = self._occupants(work)
        entries = [entry for entry, _ in self._outlook.entries]
        plays, turns = [], 3 if len(entries) <= _SHORT_QUEUE else 1
        for turn in range(turns):
            running = [
                (self._end(owner, pods, quantile), occupants[owner])
                for (owner, pods), quantile in zip(work.items(), _spread(len(work), turn, turns), strict=True)
            ]
            lasts = {
                entry.key: self._ends.run_times.remaining(entry.run, self._now, quantile)
                for entry, quantile in zip(entries, _spread(len(entries), turn, turns), strict=True)
            }
            first_end = min((end for end, _ in running), default=self._now)
            waiters = [self._waiter(entry, work, first_end) for entry in entries]
            plays.append(rehearse(self._vacancies, self._quota, self._now, running, waiters, lasts))
        return plays

    def _end(self, owner: Key, pods: Sequence[NodePod], quantile: float) -> float:
        if any(owner in hold.victims for hold in self._starting.values()):
            return self._now
        return self._ends.of(owner, pods[0] if pods else None, quantile).expected

    def _occupants(self, work: Mapping[Key, list[NodePod]]) -> dict[Key, Occupant]:
        known = [[pod for pod in pods if pod.node in self._cluster.rows] for pods in work.values()]
        rows, amounts = self._vacancies.taken_by([pod for pods in known for pod in pods])
        edges = np.cumsum([0, *map(len, known)]).tolist()
        return {
            owner: Occupant(rows[first:last], amounts[:, first:last], *self._usage.get(owner, ("", None)))
            for owner, first, last in zip(work, edges, edges[1:], strict=False)
        }

    def _waiter(self, entry: Entry, work: Mapping[Key, list[NodePod]], first_end: float) -> Waiter:
        """One that some rule blocks though resources suffice waits as its hold does, or for the first end."""
        hold, ways, not_before = self._outlook.holds.get(entry.key), self._ways[entry.key], self._now
        if entry.is_blocked and any(map(self._fits_now, ways)):
            awaited = [owner for owner in hold.awaited or () if owner in work] if hold else []
            not_before = max((self._end(owner, work[owner], MEDIAN) for owner in awaited), default=first_end)
        queue = self._snapshot.queues.queues.get(entry.queue)
        rows = rows_of(self._cluster, sorted(hold.nodes) if hold else [])
        return Waiter(entry, ways, rows, not_before, queue is not None and queue.is_strict)

    def _fits_now(self, way: Way) -> bool:
        pods = tuple((id(shape), *rest) for shape, *rest in way.need.pods)
        if pods not in self._fitting:
            self._fitting[pods] = self._vacancies.fits(way.need, self._vacancies.free())
        return self._fitting[pods]

    def _cleared_at(self, hold: Hold) -> float:
        """When the pods that make way for it will have stopped."""
        pods = (pod for node in hold.nodes for pod in self._cluster.node_pods.on(node) if pod.terminating)
        graces = (run.grace for key in hold.victims if (run := self._ends.runs.get(key)))
        gone = (self._ends.of(hold.gang.key, pod).expected for pod in pods)
        return max([self._now + max(graces, default=0.0), *gone])


def _spread(size: int, turn: int, turns: int) -> list[float]:
    """Quantiles that cover the range evenly, in a mixed order. Over the turns, each has every part of it."""
    places = np.argsort(np.argsort(np.arange(size) * _GOLDEN % 1))
    quantiles: list[float] = (((places + 0.5) / max(size, 1) + turn / turns) % 1).clip(0.01, 0.99).tolist()
    return quantiles
