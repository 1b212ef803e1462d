"""Adds up the quota that Workloads have reserved."""

from collections import Counter, defaultdict

from muster.cache.writes import Key
from muster.quota.preemption import Reservation
from muster.quota.queues import ClusterQueue, PreemptionPolicy, QueueTree, Usage
from muster.quota.usage import Quota, plus


class Reservations:
    def __init__(self) -> None:
        self.by_key: dict[Key, Reservation] = {}
        self.by_queue: dict[str, Usage] = {}
        """A queue's usage is replaced and never changed, so a shallow copy is a snapshot."""
        self._priorities: dict[str, Counter[int]] = defaultdict(Counter)

    def set(self, key: Key, new: Reservation | None) -> bool:
        """Make this the Workload's reservation. False if it was already."""
        if (old := self.by_key.get(key)) is new:
            return False
        self.by_key.pop(key, None)
        for reservation, sign in ((old, -1), (new, 1)):
            if reservation:
                queue = reservation.queue
                self.by_queue[queue] = plus(self.by_queue.get(queue, {}), reservation.usage, sign)
                self._priorities[queue][reservation.priority] += sign
        if new:
            self.by_key[key] = new
        return True

    def quota(self, tree: QueueTree) -> Quota:
        return Quota(tree, dict(self.by_queue))

    def may_have_victims(self, quota: Quota, queue: ClusterQueue, priority: int) -> bool:
        """False only if the queue's rules let a Workload of this priority evict none of these."""

        def is_in_reach(other: ClusterQueue) -> bool:
            policy = queue.within if other is queue else queue.reclaim
            lowest = min(+self._priorities[other.name], default=None)
            if lowest is None or policy is PreemptionPolicy.NEVER:
                return False
            is_lower = lowest < priority + (policy is PreemptionPolicy.LOWER_OR_NEWER)
            is_exposed = other is queue or quota.borrows(other, self.by_queue[other.name])
            return is_exposed and (is_lower or policy is PreemptionPolicy.ANY)

        return queue.preempts and any(map(is_in_reach, quota.tree.queues_under(quota.tree.root(queue))))
