"""Reports how the cluster stands, when something has changed and not too often."""

from collections.abc import Iterable

from muster.api.keys import WorkloadClass
from muster.cache import checks
from muster.cache.writes import ClusterStats
from muster.capacity.largest import fragmented_accelerators, largest_gangs
from muster.podgroups.registry import Groups
from muster.workload.books import Books
from muster.workload.info import WorkloadInfo

_PAUSE_SECONDS = 5.0


class Surveyor:
    def __init__(self, books: Books, groups: Groups) -> None:
        self._books, self._groups = books, groups
        self._next_at, self._version = 0.0, -1

    @property
    def alarm(self) -> float | None:
        return self._next_at if self._version != self._books.cluster.version else None

    def outdate(self) -> None:
        """For a change that the cluster's version does not show."""
        self._version = -1

    def step(self) -> None:
        """For the levels of every policy in use, or else of the default one."""
        books, cache = self._books, self._books.cache
        if self.alarm is None or books.now < self.alarm:
            return
        self._next_at, self._version = books.now + _PAUSE_SECONDS, books.cluster.version
        ours = [record for record in books.records.values() if record.checks]
        in_use = {record.checks[0]: record.policy for record in ours}
        found = {
            largest.level: largest
            for levels in sorted({cache.levels(each) for each in in_use.values() or [cache.policy_for("")]})
            for largest in largest_gangs(books.cluster, levels)
        }
        waiting = [record for record in ours if _waits(record)]
        spark = [r for r in waiting if any(each.kind == "SparkApplication" for each in r.workload.owners)]
        drivers = [*(each.waiting_since for each in spark), *self._groups.drivers_waiting_since()]
        survey = ClusterStats(
            tuple(found.values()),
            fragmented_accelerators(books.cluster),
            self._oldest(waiting),
            min(drivers, default=None),
            books.members.gated,
        )
        books.effects.append(survey)

    def _oldest(self, waiting: Iterable[WorkloadInfo]) -> dict[WorkloadClass, float]:
        youngest_first = sorted(waiting, key=lambda record: -record.waiting_since)
        return {self._books.class_of(record): record.waiting_since for record in youngest_first}


def _waits(record: WorkloadInfo) -> bool:
    return not (checks.is_admitted(record.workload) or checks.is_deactivated(record.workload))
