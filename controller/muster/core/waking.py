"""Which parked Workloads are worth a solve after a change.

Those with equal needs wait in one line, and none of them fits where the first does not. A line whose bound
has just come true is solved at once. One that has failed in spite of its bound, or could only start by
evicting, is solved when there is time for it, or before a later one that is woken could take its room.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate

from muster.api.placement import HoldReason
from muster.cache.writes import Key
from muster.capacity.growth import grown_by
from muster.capacity.holds import Hold, bookings_of, holds_awaiting
from muster.model.node_pods import NodePod
from muster.quota.usage import Quota
from muster.scheduling.needs import Bound, Needs
from muster.workload.info import Attempt, WorkloadInfo
from muster.workload.queue_order import in_kueues_order
from muster.workload.state import ClusterState

_ROUND_SIZE = 15
_PRECEDENCE_SECONDS = 0.5
"""How long the woken wait for the solves of earlier ones that are likely to fail again."""
_REFRESH_SECONDS = 30.0
"""After this long a change has a line solved whatever its bound says, so that its reason stays true."""
_REFRESH_PAUSE_SECONDS = 1.0
_MOST_CORRECTED = 4

_Member = tuple[float, int, Key]


@dataclass(eq=False)
class _Line:
    needs: Needs
    members: list[_Member] = field(default_factory=list)
    """Oldest first."""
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
        self._entries: dict[Key, tuple[Needs, _Line, _Member]] = {}
        self._queues_version = state.cache.queues_version
        self._needs_changed_in = 0
        """The needs of an attempt from before this capacity generation may be wrong."""
        self._refresh_at = 0.0

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: Key) -> bool:
        return key in self._entries

    def put(self, key: Key, needs: Needs | None) -> bool:
        """Has the Workload wait for these, or with None for nothing. False if it did already."""
        known, line, member = self._entries.get(key, (None, None, None))
        if known is needs:
            return False
        if line and member:
            del self._entries[key], line.members[bisect_left(line.members, member)]
            line.has_failed &= needs is not None
            if not line.members and needs != line.needs:
                del self._lines[line.needs]
        if needs:
            info, line = self._state.workloads[key], self._lines.setdefault(needs, _Line(needs))
            insort(line.members, member := (info.workload.queued_at, info.arrival, key))
            self._entries[key] = needs, line, member
        return True

    def round(self, is_scheduled: Callable[[Key], bool]) -> Round:
        if not self._lines:
            return Round([], [], False)
        state, quota = self._state, self._state.quota()
        if self._queues_version != state.cache.queues_version:
            self._queues_version = state.cache.queues_version
            self._needs_changed_in = state.capacity_generation
        nominated = bookings_of(hold for hold in state.holds.values() if hold.reason is HoldReason.NOMINATED)
        with state.cluster.hosting(nominated):
            copies = self._copies(quota)

        def is_outdated(info: WorkloadInfo) -> bool:
            return _attempt(info).generation != state.capacity_generation and not is_scheduled(info.key)

        urgent, others, rest = (list[WorkloadInfo]() for _ in range(3))
        may_start = self._may_start_beyond_bound(quota)
        for line, count in copies.items():
            line.has_failed &= count > 0
            if count and not line.has_failed:
                urgent += filter(is_outdated, self._first(line, min(count, _ROUND_SIZE + 1)))
            elif is_outdated(head := self._first(line)[0]):
                (others if count or may_start(head, line.needs) else rest).append(head)
        chosen = in_kueues_order(state, urgent)[:_ROUND_SIZE]
        for info in chosen:
            self._entries[info.key][1].has_failed = True
        earlier = self._before(chosen, others)
        others = sorted(others, key=lambda info: _attempt(info).at)[:_ROUND_SIZE]
        return Round(earlier + chosen + self._stalest(rest), others, len(urgent) > len(chosen))

    def _copies(self, quota: Quota) -> dict[_Line, float]:
        """How many of each line could start, outside the holds that its first must keep out of."""
        state, leaving = self._state, self._leaving_pods()
        bound = Bound(state.cluster.without(leaving), quota)
        copies = {line: bound.copies(line.needs) for line in self._lines.values()}
        free = {node.name for row in bound.rows_with_room.nonzero()[0] if (node := state.cluster.nodes[row])}
        holds = [hold for hold in state.holds.values() if not (hold.clears or free.isdisjoint(hold.nodes))]
        behind: dict[tuple[Hold, ...], list[_Line]] = defaultdict(list)
        for line in (line for line, count in copies.items() if count and holds):
            head = self._first(line)[0]
            position, runs_for = head.position_at(), line.needs.runs_for
            passed = {head.key, *holds_awaiting(state.holds, grown_by(head.workload))}
            binding = (
                hold
                for hold in holds
                if not (
                    hold.gang.key in passed or hold.yields_to(position) or hold.admits(runs_for, state.now)
                )
            )
            behind[tuple(binding)].append(line)
        for binding_holds, lines in behind.items():
            if held := [booking for booking in bookings_of(binding_holds) if booking.node in free]:
                with state.cluster.hosting(held):
                    bound = Bound(state.cluster.without(leaving), quota)
                    copies |= {line: bound.copies(line.needs) for line in lines}
        return copies

    def _before(self, woken: list[WorkloadInfo], others: list[WorkloadInfo]) -> list[WorkloadInfo]:
        """The foremost of the others that come before any of the woken."""
        if not (woken and others):
            return []
        ordered = in_kueues_order(self._state, [*woken, *others])
        found = [info for info in ordered[: max(map(ordered.index, woken))] if info not in woken]
        spent = accumulate((_attempt(info).plan.seconds for info in found), initial=0.0)
        return [info for info, seconds in zip(found, spent, strict=False) if seconds < _PRECEDENCE_SECONDS]

    def _leaving_pods(self) -> list[NodePod]:
        """With those of victims, whose quota is free before their pods are deleted."""
        pods, holds = self._state.cluster.node_pods, self._state.holds.values()
        to_evict = (pod for hold in holds for victim in hold.victims for pod in pods.of_workload(*victim))
        return list({pod.key: pod for pod in (*pods.terminating(), *to_evict)}.values())

    def _first(self, line: _Line, count: float = 1) -> list[WorkloadInfo]:
        return [self._state.workloads[key] for *_, key in line.members[: int(count)]]

    def _may_start_beyond_bound(self, quota: Quota) -> Callable[[WorkloadInfo, Needs], bool]:
        """Tells whether a line's needs are in doubt, or others could be made to leave for it."""
        state = self._state
        at_best = Bound(state.cluster.emptied(), quota.emptied())

        @cache
        def may_evict(name: str, priority: int) -> bool:
            queue = state.cache.queues.queues.get(name)
            return queue is not None and state.settled.may_have_victims(quota, queue, priority)

        def may_start(head: WorkloadInfo, needs: Needs) -> bool:
            if (head.wait and head.wait.is_fault) or _attempt(head).generation < self._needs_changed_in:
                return True
            may_clear = head.policy.defragmentation.enabled or may_evict(needs.queue, needs.priority)
            return may_clear and at_best.copies(needs) > 0

        return may_start

    def _stalest(self, heads: list[WorkloadInfo]) -> list[WorkloadInfo]:
        """One whose reason is old, or some whose reasons tell of a hold that has ended."""
        now, holds = self._state.now, self._state.holds.keys()
        if untrue := [head for head in heads if not _attempt(head).remedy.behind <= holds]:
            return untrue[:_MOST_CORRECTED]
        if now < self._refresh_at or not heads:
            return []
        oldest = min(heads, key=lambda info: _attempt(info).at)
        if now < _attempt(oldest).at + _REFRESH_SECONDS:
            return []
        self._refresh_at = now + _REFRESH_PAUSE_SECONDS
        return [oldest]


def _attempt(info: WorkloadInfo) -> Attempt:
    assert info.wait is not None
    return info.wait.attempt
