"""Reports how the cluster stands, when something has changed and not too often."""

from collections import Counter
from collections.abc import Iterable
from itertools import product

from muster.api.keys import WorkloadClass
from muster.cache import checks
from muster.capacity.largest import fragmented_accelerators, largest_gangs
from muster.podgroups.registry import Groups
from muster.workload.decision import class_of
from muster.workload.info import WorkloadInfo
from muster.workload.phase import Phase
from muster.workload.queue_order import why_it_is_blocked
from muster.workload.reports import ClusterStats, ParkingReason
from muster.workload.state import ClusterState

_PAUSE_SECONDS = 5.0


class Stats:
    def __init__(self, state: ClusterState, groups: Groups) -> None:
        self._state, self._groups = state, groups
        self._next_at, self._version = 0.0, -1
        self._classes: dict[str, WorkloadClass] = {}
        """By uid, of the Workloads that wait."""

    @property
    def requeue_at(self) -> float | None:
        return self._next_at if self._version != self._state.cluster.version else None

    def outdate(self) -> None:
        """For a change that the cluster's version does not show."""
        self._version = -1

    def step(self) -> list[ClusterStats]:
        """For the levels of every policy in use, or else of the default one."""
        state, cache = self._state, self._state.cache
        if self.requeue_at is None or state.now < self.requeue_at:
            return []
        self._next_at, self._version = state.now + _PAUSE_SECONDS, state.cluster.version
        ours = [info for info in state.workloads.values() if info.checks]
        in_use = {info.checks[0]: info.policy for info in ours}
        found = {
            largest.level: largest
            for levels in sorted(
                {cache.levels(policy) for policy in in_use.values() or [cache.policy_for("")]}
            )
            for largest in largest_gangs(state.cluster, levels)
        }
        waiting = [info for info in ours if _waits(info)]
        spark = [r for r in waiting if any(owner.kind == "SparkApplication" for owner in r.workload.owners)]
        drivers = [*(info.waiting_since for info in spark), *self._groups.drivers_waiting_since()]
        stats = ClusterStats(
            tuple(found.values()),
            fragmented_accelerators(state.cluster),
            self._oldest(waiting),
            min(drivers, default=None),
            cache.pods.gated,
            sum(info.is_waiting and _reason(state, info) is ParkingReason.ROOM for info in waiting),
            self._parked(waiting),
        )
        return [stats]

    def _parked(self, waiting: Iterable[WorkloadInfo]) -> dict[tuple[str, ParkingReason], int]:
        cache = self._state.cache
        checked = (
            name for name, queue in cache.queues.queues.items() if any(map(cache.is_ours, queue.checks))
        )
        counts = Counter(
            (info.queue, _reason(self._state, info)) for info in waiting if info.phase is Phase.PARKED
        )
        return dict.fromkeys(product(checked, ParkingReason), 0) | counts

    def _oldest(self, waiting: Iterable[WorkloadInfo]) -> dict[WorkloadClass, float]:
        youngest_first = sorted(waiting, key=lambda info: -info.waiting_since)
        self._classes = {
            info.workload.uid: self._classes.get(info.workload.uid) or class_of(self._state, info)
            for info in youngest_first
        }
        return {self._classes[info.workload.uid]: info.waiting_since for info in youngest_first}


def _waits(info: WorkloadInfo) -> bool:
    return not (checks.is_admitted(info.workload) or checks.is_paused(info.workload))


def _reason(state: ClusterState, info: WorkloadInfo) -> ParkingReason:
    if info.wait is None:  # it is yet to be solved, or is not solved since Kueue would not take it
        is_behind = info.is_blocking and not info.is_nominee and why_it_is_blocked(state, info)
        return ParkingReason.ORDER if is_behind else ParkingReason.OTHER
    if info.wait.attempt.plan.lacks_quota:
        return ParkingReason.QUOTA
    is_let_in = info.wait.attempt.remedy.nomination and not (info.wait.shortage or info.reservation)
    return ParkingReason.OTHER if info.wait.is_fault or is_let_in else ParkingReason.ROOM
