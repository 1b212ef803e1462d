"""Which Workloads are solved next: new ones in batches per policy, and waiting ones after a change.

A batch gives each gang a short first look. One that needs longer is deferred to a search of its own, so that
it holds up no other pool. Until then, gangs that come after it get none of the nodes that it could use. If
one that comes before it takes the room that the search finds, it is searched for once more, ahead of all.
"""

from collections.abc import Iterable

from muster.cache.writes import Key
from muster.model.plan import Verdict
from muster.scheduling.batching import Batcher
from muster.workload.info import WorkloadInfo
from muster.workload.state import ClusterState

_SHORTEST_PAUSE_SECONDS = 0.1
_PAUSE_FACTOR = 4
_LONGEST_QUEUE_JUMP_SECONDS = 5.0


class Backlog:
    """Gangs that found no room are tried again all together, so that freed room goes to the foremost.

    Between such rounds comes a pause of several times what their failures cost, and new arrivals that a
    full batch left over get their turn first. An Undecided gang is in no round, and has a pause of its own.
    """

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._batchers: dict[str, Batcher] = {}
        self._waiting: dict[Key, None] = {}
        self._solving: set[Key] = set()
        self._deferred: dict[Key, frozenset[str]] = {}
        self._overtaken: set[Key] = set()
        self._behind: dict[Key, set[str]] = {}
        """The gangs that give way to a deferred one, each with the nodes that it would have taken."""
        self._next_round_at = 0.0

    @property
    def queued(self) -> int:
        return sum(map(len, self._batchers.values())) + len(self._deferred) + len(self._behind)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def put(self, key: Key, info: WorkloadInfo | None, *, wants_plan: bool = False) -> None:
        """After each decision, or with None when the Workload has gone."""
        is_waiting = bool(info and info.wait and info.awaits_plan)
        if is_waiting:
            self._waiting[key] = None
        else:
            self._waiting.pop(key, None)
        if info and wants_plan and not self._is_under_way(key):
            self._add(info)
        elif not (wants_plan or is_waiting):
            for batcher in self._batchers.values():
                batcher.discard(key)
            self._behind.pop(key, None)
            self._end_search(key)

    def batch_due_at(self) -> float | None:
        """When `take_batch` will have a batch, or a round of waiting gangs to start."""
        times = [batcher.due_at() for batcher in self._batchers.values()] + [self._round_at()]
        return min((when for when in times if when is not None), default=None)

    def take_batch(self) -> list[WorkloadInfo]:
        """The batch that has been due longest; empty if none is."""
        now = self._state.now
        if (round_at := self._round_at()) is not None and now >= round_at:
            self._next_round_at = now + _SHORTEST_PAUSE_SECONDS
            for info in self._outdated(undecided=False):
                self._add(info)
        due = {name: when for name, one in self._batchers.items() if (when := one.due_at()) is not None}
        self._batchers = {name: self._batchers[name] for name in due}
        if not due or min(due.values()) > now:
            return []
        return self._take(self._batchers[min(due, key=due.__getitem__)].take())

    def take_deferred(self) -> list[WorkloadInfo]:
        """The foremost of the gangs that await their first whole search."""
        return self._take(sorted(self._deferred, key=self._rank)[:1])

    def undecided_due_at(self) -> float | None:
        return min(map(_retry_at, self._outdated(undecided=True)), default=None)

    def take_undecided(self) -> list[WorkloadInfo]:
        due = sorted(self._outdated(undecided=True), key=_retry_at)[:1]
        return self._take(info.key for info in due if _retry_at(info) <= self._state.now)

    def solved(self, key: Key, seconds_wasted: float = 0.0) -> None:
        self._solving.discard(key)
        self._end_search(key)
        if seconds_wasted:
            self._next_round_at = max(self._next_round_at, self._state.now) + _PAUSE_FACTOR * seconds_wasted

    def defer(self, key: Key, nodes: frozenset[str]) -> None:
        self._solving.discard(key)
        self._deferred[key] = nodes

    def search_again(self, key: Key) -> bool:
        """For a gang whose search has been overtaken. False unless that was its first."""
        if key not in self._deferred or key in self._overtaken:
            return False
        self._solving.discard(key)
        self._overtaken.add(key)
        return True

    def gives_way(self, key: Key, nodes: set[str]) -> bool:
        """Whether a deferred gang that comes first could use these nodes. If so, this one waits."""
        self._behind.pop(key, None)
        for other, contested in self._deferred.items():
            if self._rank(other) < self._rank(key) and not contested.isdisjoint(nodes):
                self._behind[key] = nodes
                return True
        return False

    def _take(self, keys: Iterable[Key]) -> list[WorkloadInfo]:
        infos = [self._state.workloads[key] for key in keys]
        self._solving.update(info.key for info in infos)
        return infos

    def _end_search(self, key: Key) -> None:
        self._overtaken.discard(key)
        if self._deferred.pop(key, None) is not None:
            for follower, nodes in list(self._behind.items()):
                if not self.gives_way(follower, nodes) and self._state.workloads[follower].awaits_plan:
                    self._add(self._state.workloads[follower])

    def _rank(self, key: Key) -> tuple[bool, int, float]:
        workload = self._state.workloads[key].workload
        return key not in self._overtaken, -workload.priority, workload.created

    def _is_under_way(self, key: Key) -> bool:
        return key in self._solving or key in self._deferred or key in self._behind

    def _add(self, info: WorkloadInfo) -> None:
        name, workload = self._state.cache.policy_name(info.checks[0]), info.workload
        batcher = self._batchers.setdefault(name, Batcher(info.policy.batching))
        batcher.settings = info.policy.batching
        batcher.add(info.key, self._state.now, workload.priority, workload.created)

    def _outdated(self, *, undecided: bool) -> list[WorkloadInfo]:
        """The waiting gangs that have not been tried on the cluster as it is, and are not about to be."""
        generation, batchers = self._state.capacity_generation, self._batchers.values()
        return [
            info
            for key in self._waiting
            if (wait := (info := self._state.workloads[key]).wait) and wait.attempt.generation != generation
            if (wait.attempt.plan.verdict is Verdict.UNDECIDED and not wait.is_fault) == undecided
            if not (self._is_under_way(key) or any(key in batcher for batcher in batchers))
        ]

    def _round_at(self) -> float | None:
        if not self._outdated(undecided=False):
            return None
        is_behind = any(batcher.left_over for batcher in self._batchers.values())
        return self._next_round_at + (_LONGEST_QUEUE_JUMP_SECONDS if is_behind else 0.0)


def _retry_at(info: WorkloadInfo) -> float:
    assert info.wait is not None
    attempt = info.wait.attempt
    return attempt.at + max(_SHORTEST_PAUSE_SECONDS, (1 + _PAUSE_FACTOR) * attempt.plan.seconds)
