"""Which Workloads are solved next: new ones in batches per policy, and waiting ones after a change.

A batch gives each gang a short first look. One that needs longer is deferred to a search of its own, so that
it holds up no other pool. Until then, gangs that come after it get none of the nodes that it could use. If
one that comes before it takes the room that the search finds, it is searched for once more, ahead of all.
"""

from collections.abc import Iterable

from muster.cache.writes import Key
from muster.core.waking import Waking
from muster.model.plan import Verdict
from muster.scheduling.batching import Batcher
from muster.scheduling.needs import Needs
from muster.workload.info import WorkloadInfo
from muster.workload.state import ClusterState

_SHORTEST_PAUSE_SECONDS = 0.1
_PAUSE_FACTOR = 4
_LONGEST_QUEUE_JUMP_SECONDS = 5.0


class Backlog:
    """Waiting gangs are looked at in rounds, before any new arrival, so that freed room goes to the foremost.

    Those that are likely to fail again get a pause of several times what their failures cost, and arrivals
    that a full batch left over go before them. An Undecided gang is in no round, and has a pause of its own.
    """

    def __init__(self, state: ClusterState) -> None:
        self._waking = Waking(state)
        self._state = state
        self._batchers: dict[str, Batcher] = {}
        self._unbounded: dict[Key, None] = {}
        """Those that wait with quota, a nomination or victims. Any change may bear on them."""
        self._undecided: dict[Key, None] = {}
        self._awaiting_nodes: set[Key] = set()
        self._solving: set[Key] = set()
        self._deferred: dict[Key, frozenset[str]] = {}
        self._overtaken: set[Key] = set()
        self._behind: dict[Key, set[str]] = {}
        """The gangs that give way to a deferred one, each with the nodes that it would have taken."""
        self._screened: int | None = None
        """The capacity generation for which no urgent gang is left."""
        self._has_retries = False
        self._next_round_at = self._next_retries_at = 0.0

    @property
    def queued(self) -> int:
        return sum(map(len, self._batchers.values())) + len(self._deferred) + len(self._behind)

    @property
    def waiting(self) -> int:
        return len(self._waking) + sum(
            key not in self._waking for key in (*self._unbounded, *self._undecided)
        )

    def put(self, key: Key, info: WorkloadInfo | None, *, wants_plan: bool = False) -> None:
        """After each decision, or with None when the Workload has gone."""
        wait = info.wait if info and info.is_waiting else None
        is_undecided = bool(info and wait and _is_undecided(info))
        needs = _needs_to_await(info) if info and wait else None
        is_new = self._waking.put(key, needs)
        for table, belongs in (
            (self._undecided, is_undecided),
            (
                self._unbounded,
                info and wait and not is_undecided and ((info.hold and info.hold.clears) or not needs),
            ),
        ):
            if not belongs:
                table.pop(key, None)
            elif key not in table:
                table[key], is_new = None, True
        status = self._state.provisioning.get(info.reservation) if info and wait else None
        if status and status.is_joining:
            self._awaiting_nodes.add(key)
        elif key in self._awaiting_nodes:
            self._awaiting_nodes.remove(key)
            self._screened = None
        if info and wait:
            is_outdated = is_new and wait.attempt.generation != self._state.capacity_generation
            if is_outdated or wait.attempt.generation < 0:
                self._screened = None
        if info and wants_plan and not self._is_under_way(key):
            self._add(info, at_once=info.hold is not None)
        elif not (wants_plan or wait):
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
        now, due_at = self._state.now, self.batch_due_at()
        if due_at is None or due_at > now:
            return []
        if self._round_at() is not None:
            self._start_round()
        due = {name: when for name, one in self._batchers.items() if (when := one.due_at()) is not None}
        self._batchers = {name: self._batchers[name] for name in due}
        if not due or min(due.values()) > now:
            return []
        return self._take(self._batchers[min(due, key=due.__getitem__)].take())

    def take_deferred(self) -> list[WorkloadInfo]:
        """The foremost of the gangs that await their first whole search."""
        return self._take(sorted(self._deferred, key=self._rank)[:1])

    def undecided_due_at(self) -> float | None:
        return min(map(_retry_at, self._to_search_again()), default=None)

    def take_undecided(self) -> list[WorkloadInfo]:
        due = sorted(self._to_search_again(), key=_retry_at)[:1]
        return self._take(info.key for info in due if _retry_at(info) <= self._state.now)

    def solved(self, key: Key, seconds_wasted: float = 0.0) -> None:
        self._solving.discard(key)
        self._end_search(key)
        self._screened = None
        if seconds_wasted:
            pause = _pause_after(seconds_wasted, self._state.workloads[key])
            self._next_retries_at = max(self._next_retries_at, self._state.now) + pause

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
        """Whether a deferred gang that comes first could use these nodes, or blocks its queue."""
        self._behind.pop(key, None)
        workloads = self._state.workloads
        queue = self._state.cache.queues.queues.get(workloads[key].queue)
        for other, contested in self._deferred.items():
            blocks = queue and queue.is_strict and workloads[other].queue == queue.name
            if self._rank(other) < self._rank(key) and (blocks or not contested.isdisjoint(nodes)):
                self._behind[key] = nodes
                return True
        return False

    def _start_round(self) -> None:
        now, found = self._state.now, self._waking.round(self._is_scheduled)
        self._screened = None if found.has_more else self._state.capacity_generation
        self._next_round_at = now + (0.0 if found.has_more else _SHORTEST_PAUSE_SECONDS)
        retries = [*found.others, *self._outdated(self._unbounded)]
        self._has_retries = bool(retries)
        if now < self._retries_at():
            retries = [info for info in retries if info.hold and info.hold.clears]
        for info in (*found.urgent, *retries):
            self._add(info, at_once=True)

    def _take(self, keys: Iterable[Key]) -> list[WorkloadInfo]:
        infos = [self._state.workloads[key] for key in keys]
        self._solving.update(info.key for info in infos)
        return infos

    def _end_search(self, key: Key) -> None:
        self._overtaken.discard(key)
        if self._deferred.pop(key, None) is not None:
            for follower, nodes in list(self._behind.items()):
                if not self.gives_way(follower, nodes) and self._state.workloads[follower].is_waiting:
                    self._add(self._state.workloads[follower])

    def _rank(self, key: Key) -> tuple[bool, int, float]:
        workload = self._state.workloads[key].workload
        return key not in self._overtaken, -workload.priority, workload.created

    def _is_under_way(self, key: Key) -> bool:
        return key in self._solving or key in self._deferred or key in self._behind

    def _is_scheduled(self, key: Key) -> bool:
        return self._is_under_way(key) or any(key in batcher for batcher in self._batchers.values())

    def _add(self, info: WorkloadInfo, *, at_once: bool = False) -> None:
        name, workload = self._state.cache.policy_name(info.checks[0]), info.workload
        batcher = self._batchers.setdefault(name, Batcher(info.policy.batching))
        batcher.settings = info.policy.batching
        batcher.add(info.key, self._state.now, workload.priority, workload.created, at_once=at_once)

    def _outdated(self, keys: Iterable[Key]) -> list[WorkloadInfo]:
        """Those that have not been tried on the cluster as it is, and are not about to be."""
        return [
            info
            for key in keys
            if (wait := (info := self._state.workloads[key]).wait) and key not in self._awaiting_nodes
            if wait.attempt.generation != self._state.capacity_generation and not self._is_scheduled(key)
        ]

    def _to_search_again(self) -> list[WorkloadInfo]:
        """Even on the same cluster, an Undecided gang has a longer search coming, and then its remedies."""
        infos = (self._state.workloads[key] for key in self._undecided if not self._is_scheduled(key))
        longer = (info for info in infos if 0 < info.undecided_searches <= 2)
        return list(dict.fromkeys([*self._outdated(self._undecided), *longer]))

    def _round_at(self) -> float | None:
        if not (self._unbounded or self._waking):
            return None
        if self._screened != self._state.capacity_generation:
            return self._next_round_at
        return max(self._next_round_at, self._retries_at()) if self._has_retries else None

    def _retries_at(self) -> float:
        is_behind = any(batcher.left_over for batcher in self._batchers.values())
        return self._next_retries_at + (_LONGEST_QUEUE_JUMP_SECONDS if is_behind else 0.0)


def _is_undecided(info: WorkloadInfo) -> bool:
    """Not once it has a way to start."""
    assert info.wait is not None
    has_a_way = info.nomination or (info.hold and info.hold.clears)
    return info.wait.attempt.plan.verdict is Verdict.UNDECIDED and not (info.wait.is_fault or has_a_way)


def _needs_to_await(info: WorkloadInfo) -> Needs | None:
    """None if it is to be solved again whether or not they are met."""
    assert info.wait is not None
    attempt = info.wait.attempt
    return None if info.reservation or attempt.generation < 0 else attempt.remedy.needs


def _pause_after(seconds: float, info: WorkloadInfo) -> float:
    """A solve that overran its limit, as on a machine that stalled, says nothing of what the next costs."""
    return _PAUSE_FACTOR * min(seconds, info.policy.time_limit_milliseconds / 1000)


def _retry_at(info: WorkloadInfo) -> float:
    assert info.wait is not None
    attempt = info.wait.attempt
    pause = _pause_after(attempt.plan.seconds, info)
    return attempt.at + max(_SHORTEST_PAUSE_SECONDS, attempt.plan.seconds + pause)
