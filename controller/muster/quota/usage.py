"""What each queue and cohort uses, and so what is available to it."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from muster.quota.queues import ClusterQueue, Cohort, FlavorResource, QueueTree, Usage

Share = tuple[bool, float]
"""A dominant resource share. Those that borrow with a weight of 0 come after all others."""


class Quota:
    """A queue or a flavor's resource that the tree lacks has no limit."""

    def __init__(self, tree: QueueTree, by_queue: Mapping[str, Usage]) -> None:
        """`by_queue` is never changed, and must not change while this is in use."""
        self.tree, self._by_queue = tree, by_queue
        self._used: dict[tuple[Cohort, FlavorResource], int] = {}

    def copy(self) -> "Quota":
        other = Quota(self.tree, self._by_queue)
        other._used = dict(self._used)
        return other

    def add(self, queue: str, usage: Usage, sign: int = 1) -> None:
        path = self.tree.path(self.tree.queues[queue]) if queue in self.tree.queues else []
        for key, amount in usage.items():
            change = sign * amount
            for node, before in [(node, self.used(node, key)) for node in path]:
                self._used[node, key] = before + change
                kept = self.tree.guaranteed(node, key)
                change = max(before + change - kept, 0) - max(before - kept, 0)

    def used(self, node: Cohort, key: FlavorResource) -> int:
        """For a cohort, what its children use beyond what they do not lend."""
        if (amount := self._used.get((node, key))) is None:
            amount = self._by_queue.get(node.name, {}).get(key, 0) if isinstance(node, ClusterQueue) else 0
            for child in self.tree.children.get(node, ()):
                amount += max(self.used(child, key) - self.tree.guaranteed(child, key), 0)
            self._used[node, key] = amount
        return amount

    def borrowed(self, node: Cohort, key: FlavorResource) -> int:
        """Negative if it is below its quota."""
        return self.used(node, key) - self.tree.subtree_quota(node).get(key, 0)

    def borrows(self, node: Cohort, keys: Iterable[FlavorResource]) -> bool:
        return any(self.borrowed(node, key) > 0 for key in keys)

    def would_borrow(self, node: Cohort, usage: Usage) -> bool:
        return any(self.borrowed(node, key) + amount > 0 for key, amount in usage.items())

    def available_locally(self, node: Cohort, key: FlavorResource) -> int:
        return max(self.tree.guaranteed(node, key) - self.used(node, key), 0)

    def available(self, node: Cohort, key: FlavorResource) -> int:
        if (parent := self.tree.parent(node)) is None:
            return -self.borrowed(node, key)
        local, shared = self.available_locally(node, key), self.available(parent, key)
        if key in node.quotas and (limit := node.quotas[key].borrowing_limit) is not None:
            shared = min(shared, limit - self.borrowed(node, key) - local)
        return local + shared

    def shortfall(self, queue: str, usage: Usage) -> dict[FlavorResource, int]:
        """What must come free before the queue can take this."""
        if (node := self.tree.queues.get(queue)) is None:
            return {}
        lacking = (
            (key, amount - self.available(node, key)) for key, amount in usage.items() if key in node.quotas
        )
        return {key: amount for key, amount in lacking if amount > 0}

    def fits(self, queue: str, usage: Usage) -> bool:
        return not self.shortfall(queue, usage)

    def emptied(self) -> "Quota":
        return Quota(self.tree, {})

    def borrowing_level(self, queue: ClusterQueue, usage: Usage) -> int:
        """The height of the cohort from which the queue must borrow. Kueue prefers the least."""
        steps = max((self.steps_up(queue, {key: amount}) for key, amount in usage.items()), default=0)
        return self.tree.height(self.tree.path(queue)[steps])

    def steps_up(self, queue: ClusterQueue, usage: Usage) -> int:
        """How many levels up the tree the queue must go for this. 0 if it need not borrow."""
        path = self.tree.path(queue)
        for height, node in enumerate(path):
            if not self.would_borrow(node, usage):
                return height
            usage = {key: max(amount - self.available_locally(node, key), 0) for key, amount in usage.items()}
        return len(path) - 1

    def share(self, node: Cohort) -> Share:
        if (parent := self.tree.parent(node)) is None:
            return False, 0.0
        borrowed, lendable, empty = Counter[str](), Counter[str](), self.emptied()
        for key in self.tree.subtree_quota(node):
            borrowed[key[1]] += max(self.borrowed(node, key), 0)
        for key in self.tree.subtree_quota(self.tree.root(node)):
            if borrowed[key[1]]:
                lendable[key[1]] += empty.available(parent, key)
        ratio = max(
            (borrowed[name] * 1000 / amount for name, amount in lendable.items() if amount), default=0.0
        )
        is_infinite = ratio > 0 and math.isclose(node.weight, 0)
        return is_infinite, ratio if is_infinite or not ratio else ratio / node.weight


def plus(one: Usage, other: Usage, sign: int = 1) -> dict[FlavorResource, int]:
    sums = ((key, one.get(key, 0) + sign * other.get(key, 0)) for key in {**one, **other})
    return {key: amount for key, amount in sums if amount}
