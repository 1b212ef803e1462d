"""Which parked Workloads are worth a solve after a change.

Those with equal needs wait in one line, and none of them fits where the first does not. A line whose bound
has just come true is solved at once. One that has failed in spite of its bound, or could only start by
evicting, is solved when there is time for it.
"""

import math
from bisect import insort
from collections.abc import Callable
from dataclasses import dataclass, field

from muster.api.placement import HoldReason
from muster.cache.writes import Key
from muster.capacity.holds import bookings_of
from muster.scheduling.needs import Bound, Needs
from muster.workload.info import Attempt, WorkloadInfo
from muster.workload.queue_order import in_kueues_order
from muster.workload.state import ClusterState

_ROUND_SIZE = 15
_REFRESH_SECONDS = 30.0
"""After this long a line is solved whatever its bound says, so that its reason stays true: one a second."""


@dataclass(eq=False)
class _Line:
    needs: Needs
    members: list[tuple[float, int, Key]] = field(default_factory=list)
    has_failed: bool = False
    """Since its bound came true."""


@dataclass(slots=True)
class Round:
    urgent: list[WorkloadInfo]
    others: list[WorkloadInfo]
    has_more: bool
    """Whether further ones are urgent."""


class Waking:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._lines: dict[Needs, _Line] = {}
        self._entries: dict[Key, tuple[Needs, _Line, tuple[float, int, Key]]] = {}
        self._queues_version, self._reconsidered_at = state.cache.queues_version, 0
        self._refresh_at = 0.0

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, key: Key, needs: Needs | None) -> bool:
        """Has the Workload wait for these, or with None for nothing. False if it did already."""
        known, line, position = self._entries.get(key, (None, None, None))
        if known is needs:
            return False
        if line and position:
            del self._entries[key]
            line.members.remove(position)
            line.has_failed &= needs is not None
            if not line.members and needs != line.needs:
                del self._lines[line.needs]
        if needs:
            info, line = self._state.workloads[key], self._lines.setdefault(needs, _Line(needs))
            insort(line.members, position := (info.workload.created, info.arrival, key))
            self._entries[key] = needs, line, position
        return True

    def round(self, is_scheduled: Callable[[Key], bool]) -> Round:
        if not self._lines:
            return Round([], [], False)
        state, quota = self._state, self._state.quota()
        if self._queues_version != state.cache.queues_version:  # the needs themselves may have changed
            self._queues_version, self._reconsidered_at = (
                state.cache.queues_version,
                state.capacity_generation,
            )

        def is_outdated(info: WorkloadInfo) -> bool:
            return _attempt(info).generation != state.capacity_generation and not is_scheduled(info.key)

        nominated = bookings_of(hold for hold in state.holds.values() if hold.reason is HoldReason.NOMINATED)
        with state.cluster.hosting(nominated):
            now = Bound(state.cluster.without(state.cluster.node_pods.terminating()), quota)
            copies = {line: now.copies(line.needs) for line in self._lines.values()}
        empty = Bound(state.cluster.emptied(), quota.emptied())
        urgent, others, rest = (list[WorkloadInfo]() for _ in range(3))
        may_evict: dict[tuple[str, int], bool] = {}
        for line, count in copies.items():
            head, needs = state.workloads[line.members[0][2]], line.needs
            line.has_failed &= count > 0
            if count and not line.has_failed:
                members = (state.workloads[key] for *_, key in line.members[: int(min(count, _ROUND_SIZE))])
                urgent += filter(is_outdated, members)
            elif is_outdated(head):
                if (needs.queue, needs.priority) not in may_evict:
                    queue = state.cache.queues.queues.get(needs.queue)
                    may_evict[needs.queue, needs.priority] = bool(
                        queue and state.settled.may_have_victims(quota, queue, needs.priority)
                    )
                may_clear = may_evict[needs.queue, needs.priority] or head.policy.defragmentation.enabled
                is_due = count or _attempt(head).generation < self._reconsidered_at
                (others if is_due or (may_clear and empty.copies(needs)) else rest).append(head)
        chosen = in_kueues_order(state, urgent)[:_ROUND_SIZE]
        for info in chosen:
            self._entries[info.key][1].has_failed = True
        others = sorted(others, key=lambda info: _attempt(info).at)[:_ROUND_SIZE] + self._next_to_hold(
            rest, now
        )
        return Round(chosen + self._stalest(rest), others, len(urgent) > len(chosen))

    def _next_to_hold(self, heads: list[WorkloadInfo], bound: Bound) -> list[WorkloadInfo]:
        now = self._state.now
        held = min(
            ((-hold.priority, hold.gang.created) for hold in self._state.holds.values() if not hold.clears),
            default=(math.inf, 0.0),
        )
        eligible = (
            info
            for info in heads
            if not _attempt(info).remedy.is_refused_a_hold and info.policy.holds.enabled
            if now
            >= max(info.workload.created + info.policy.holds.after_seconds, info.hold_backoff.get(False, 0))
            if _rank(info) < held and bound.has_quota(self._entries[info.key][0])
        )
        return sorted(eligible, key=_rank)[:1]

    def _stalest(self, heads: list[WorkloadInfo]) -> list[WorkloadInfo]:
        now = self._state.now
        oldest = (
            min(heads, key=lambda info: _attempt(info).at, default=None) if now >= self._refresh_at else None
        )
        if oldest is None or now < _attempt(oldest).at + _REFRESH_SECONDS:
            return []
        self._refresh_at = now + 1
        return [oldest]


def _attempt(info: WorkloadInfo) -> Attempt:
    assert info.wait is not None
    return info.wait.attempt


def _rank(info: WorkloadInfo) -> tuple[float, float]:
    return -info.workload.priority, info.workload.created
