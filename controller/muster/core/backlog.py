"""Which Workloads are solved next: new ones in batches per policy, and waiting ones after a change."""

from muster.cache.writes import Key
from muster.scheduling.batching import Batcher
from muster.workload.books import Books
from muster.workload.info import WorkloadInfo

_SHORTEST_REST_SECONDS = 0.1
_REST_FACTOR = 4
_LONGEST_QUEUE_JUMP_SECONDS = 5.0


class Backlog:
    """Gangs that found no room are tried again all together, so that freed room goes to the foremost.

    Between such rounds comes a rest of several times what their failures cost, and new arrivals that a
    full batch left over get their turn first.
    """

    def __init__(self, books: Books) -> None:
        self._books = books
        self._batchers: dict[str, Batcher] = {}
        self._waiting: dict[Key, WorkloadInfo] = {}
        self._rested_at = 0.0
        self._paused_until = 0.0

    @property
    def queued(self) -> int:
        return sum(map(len, self._batchers.values()))

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def enqueue(self, record: WorkloadInfo) -> None:
        self._waiting.pop(record.key, None)
        self._add(record)

    def keep_waiting(self, record: WorkloadInfo) -> None:
        self._waiting[record.key] = record

    def discard(self, key: Key) -> None:
        self._waiting.pop(key, None)
        for batcher in self._batchers.values():
            batcher.discard(key)

    def rest(self, now: float, seconds_wasted: float) -> None:
        self._rested_at = max(self._rested_at, now) + _REST_FACTOR * seconds_wasted

    def pause(self, now: float) -> None:
        """Start no batch for a moment. It holds for all gangs, so that none overtakes another."""
        self._paused_until = now + _SHORTEST_REST_SECONDS

    def due_at(self) -> float | None:
        """When `take` will have a batch, or a round of waiting gangs to start."""
        times = [batcher.due_at() for batcher in self._batchers.values()] + [self._round_at()]
        return min((max(each, self._paused_until) for each in times if each is not None), default=None)

    def take(self, now: float) -> list[WorkloadInfo]:
        """The batch that has been due longest; empty if none is."""
        if now < self._paused_until:
            return []
        if (round_at := self._round_at()) is not None and now >= round_at:
            self._rested_at = now + _SHORTEST_REST_SECONDS
            for record in self._outdated():
                self._add(record)
        due = {name: when for name, each in self._batchers.items() if (when := each.due_at()) is not None}
        self._batchers = {name: self._batchers[name] for name in due}
        if not due or min(due.values()) > now:
            return []
        return [self._books.records[key] for key in self._batchers[min(due, key=due.__getitem__)].take()]

    def _add(self, record: WorkloadInfo) -> None:
        name, workload = self._books.cache.policy_name(record.checks[0]), record.workload
        batcher = self._batchers.setdefault(name, Batcher(record.policy.batching))
        batcher.settings = record.policy.batching
        batcher.add(record.key, self._books.now, workload.priority, workload.created)

    def _outdated(self) -> list[WorkloadInfo]:
        """The waiting gangs that have not been tried on the cluster as it is, and are not about to be."""
        epoch, batchers = self._books.epoch, self._batchers.values()
        return [
            record
            for key, record in self._waiting.items()
            if record.turn.wait and record.turn.wait.epoch != epoch and not any(key in b for b in batchers)
        ]

    def _round_at(self) -> float | None:
        if not self._outdated():
            return None
        behind = any(batcher.left_over for batcher in self._batchers.values())
        return self._rested_at + _LONGEST_QUEUE_JUMP_SECONDS * behind
