"""Whom a ClusterQueue's rules let a Workload evict, and whom Kueue itself would choose."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from muster.quota.queues import FINAL_SHARE, ClusterQueue, Cohort, FlavorResource, PreemptionPolicy, Usage
from muster.quota.usage import Quota


@dataclass(frozen=True, eq=False)
class Reservation:
    """The quota that a Workload has, or asks for."""

    key: tuple[str, str]
    queue: str
    usage: Usage
    priority: int = 0
    queued_at: float = 0.0
    reserved_at: float = 0.0
    uid: str = ""
    past_usage: float = 0.0
    """Its LocalQueue's, under admission fair sharing."""


class PreemptionRules:
    """For one Workload with one assignment of flavors. `quota` does not count it, and is left as it is.

    Only Workloads that use a `contested` resource are candidates. For quota, Kueue contests those that are
    short. For nodes, as in its topology-aware scheduling, it contests all that the Workload asks for.
    """

    def __init__(self, quota: Quota, incoming: Reservation, contested: Collection[FlavorResource]) -> None:
        self._quota, self._incoming, self._contested = quota, incoming, contested
        self._tree, self._queue = quota.tree, quota.tree.queues[incoming.queue]
        self._path = self._tree.path(self._queue)
        self._advantage_from = quota.steps_up(self._queue, incoming.usage)

    def candidates(self, reservations: Iterable[Reservation]) -> list[Reservation]:
        """In the order in which Kueue takes them."""
        if not self._may_preempt():
            return []
        return sorted(filter(self._is_candidate, reservations), key=self._order)

    def usable(self, candidates: Sequence[Reservation]) -> list[Reservation]:
        """Without those of other queues that no choice of further victims would expose."""
        own = [other for other in candidates if other.queue == self._queue.name]
        quota = self._quota.copy()
        for other in own:
            quota.add(other.queue, other.usage, -1)
        if not quota.would_borrow(self._queue, self._incoming.usage):
            return list(candidates)
        quota.add(self._queue.name, self._incoming.usage)

        def is_exposed(other: Reservation) -> bool:
            if not self._tree.strategies:
                return self._may_go_while_borrowing(other)
            return any(self._is_fairer(quota, other, strategy) for strategy in self._tree.strategies)

        return [other for other in candidates if other.queue == self._queue.name or is_exposed(other)]

    def targets(
        self,
        candidates: Sequence[Reservation],
        has_room: Callable[[list[Reservation]], bool] = lambda _: True,
    ) -> list[Reservation] | None:
        """Kueue's choice: the shortest run of candidates that will do, less those that can stay after all."""
        for sequence, may_borrow in self._sequences(candidates):

            def will_do(gone: list[Reservation], may_borrow: bool = may_borrow) -> bool:
                return self.fits(gone, may_borrow=may_borrow) and has_room(gone)

            if will_do(sequence):
                sizes = range(len(sequence))
                chosen = sequence[: bisect_left(sizes, True, key=lambda size: will_do(sequence[:size]))]
                for target in reversed(chosen[:-1]):
                    if will_do(fewer := [other for other in chosen if other is not target]):
                        chosen = fewer
                return chosen
        return None

    def permits(self, chosen: Sequence[Reservation], followers: Sequence[Reservation] = ()) -> bool:
        """Whether all these may be evicted in some order, and the quota then suffices.

        The `followers` go with them, as a group's extra pods go with its minimum.
        """
        if not chosen:
            return self.fits(followers)
        if len(allowed := self.candidates(chosen)) < len(chosen):
            return False
        # A queue's largest may go last, when it borrows less than that.
        loans = {name: self.loan_of(name) for name in {one.queue for one in allowed}}
        by_loan = sorted(
            allowed, key=lambda one: one.usage.get(loan[0], 0) if (loan := loans[one.queue]) else 0
        )
        return any(
            len(sequence) == len(chosen) and self.fits([*chosen, *followers], may_borrow=may_borrow)
            for order in (allowed, by_loan)
            for sequence, may_borrow in self._sequences(order)
        )

    def fits(self, gone: Iterable[Reservation], *, may_borrow: bool = True) -> bool:
        quota, usage = self._quota.copy(), self._incoming.usage
        for reservation in gone:
            quota.add(reservation.queue, reservation.usage, -1)
        return quota.fits(self._queue.name, usage) and (
            may_borrow or not quota.would_borrow(self._queue, usage)
        )

    def loan_of(self, name: str) -> tuple[FlavorResource, int] | None:
        """What another queue borrows, in the resource of which that is the largest part of its usage."""
        queue = self._tree.queues[name]
        loans = {key: amount for key in self._contested if (amount := self._quota.borrowed(queue, key)) > 0}
        if queue is self._queue or not loans:
            return None
        return max(loans.items(), key=lambda loan: loan[1] / self._quota.used(queue, loan[0]))

    def _may_preempt(self) -> bool:
        """Kueue does not try for an amount that only the tree's root could lend, unless told to."""
        queue, quota, usage = self._queue, self._quota, self._incoming.usage
        is_told = queue.borrow_threshold is not None or bool(
            self._tree.strategies and queue.reclaim is not PreemptionPolicy.NEVER
        )
        return is_told or all(
            usage[key] <= queue.quotas[key].nominal
            or quota.steps_up(queue, {key: usage[key]}) < len(self._path) - 1
            for key in quota.shortfall(queue.name, usage)
        )

    def _is_candidate(self, other: Reservation) -> bool:
        incoming = self._incoming
        if other.key == incoming.key or (self._contested and other.usage.keys().isdisjoint(self._contested)):
            return False
        is_own = other.queue == incoming.queue
        match self._queue.within if is_own else self._queue.reclaim:
            case PreemptionPolicy.NEVER:
                return False
            case PreemptionPolicy.LOWER_PRIORITY if other.priority >= incoming.priority:
                return False
            case PreemptionPolicy.LOWER_OR_NEWER:
                return (other.priority, -other.queued_at) < (incoming.priority, -incoming.queued_at)
        return is_own or (
            self._tree.share_quota(other.queue, incoming.queue) and self._borrows(self._quota, other)
        )

    def _branch(self, other: Reservation) -> tuple[list[Cohort], int]:
        """The other's queue and its cohorts below the first that both are in, and how high that one is."""
        path = self._tree.path(self._tree.queues[other.queue])
        common = next(node for node in path if node in self._path)
        return path[: path.index(common)], self._path.index(common)

    def _borrows(self, quota: Quota, other: Reservation) -> bool:
        branch = self._branch(other)[0]
        return all(
            quota.borrows(node, self._contested) for node in (branch[:1] if self._tree.strategies else branch)
        )

    def _has_advantage(self, other: Reservation) -> bool:
        """Whether the Workload fits the quota of a cohort that the other is not in."""
        return self._advantage_from < self._branch(other)[1]

    def _may_go_while_borrowing(self, other: Reservation) -> bool:
        threshold = self._queue.borrow_threshold
        is_low = threshold is not None and other.priority <= min(threshold, self._incoming.priority - 1)
        return is_low or self._has_advantage(other)

    def _order(self, other: Reservation) -> tuple[bool, bool, float, int, float, str]:
        is_second = not self._tree.strategies and not self._has_advantage(other)
        is_own = other.queue == self._queue.name
        # Between Workloads of other queues Kueue's comparison by usage is no order, so that is left out.
        return (
            is_own,
            is_second,
            -other.past_usage if is_own else 0.0,
            other.priority,
            -other.reserved_at,
            other.uid,
        )

    def _sequences(self, candidates: Sequence[Reservation]) -> Iterator[tuple[list[Reservation], bool]]:
        """For each of Kueue's attempts, all that it would evict in turn, and whether the queue may borrow."""
        if self._tree.strategies:
            yield list(self._by_share(candidates)), True
            return
        others = [other for other in candidates if other.queue != self._queue.name]
        is_forbidden = self._queue.borrow_threshold is None
        is_below = all(self._quota.borrowed(self._queue, key) < 0 for key in self._contested)
        attempts = [True, False]
        if not others or (is_forbidden and not is_below):
            attempts = [True]
        elif is_forbidden and not any(map(self._has_advantage, others)):
            attempts = [False, True]
        for may_borrow in attempts:
            yield list(self._by_priority(candidates, may_borrow=may_borrow)), may_borrow

    def _by_priority(self, candidates: Sequence[Reservation], *, may_borrow: bool) -> Iterator[Reservation]:
        quota = self._quota.copy()
        for other in candidates:
            is_exposed = other.queue == self._queue.name or (
                self._borrows(quota, other) and (not may_borrow or self._may_go_while_borrowing(other))
            )
            if not is_exposed:
                continue
            quota.add(other.queue, other.usage, -1)
            yield other

    def _by_share(self, candidates: Sequence[Reservation]) -> Iterator[Reservation]:
        """Fair sharing. The second strategy gets what the first has spared, and takes one from each queue."""
        quota = self._quota.copy()
        quota.add(self._queue.name, self._incoming.usage)
        is_entitled = not quota.borrows(self._queue, self._contested)
        for turn, strategy in enumerate(self._tree.strategies[:2]):
            waiting: dict[Cohort, list[Reservation]] = defaultdict(list)
            for other in candidates:
                waiting[self._tree.queues[other.queue]].append(other)
            candidates = spared = []
            while queue := self._with_highest_share(quota, self._path[-1], waiting):
                while waiting[queue]:  # Kueue stays with a queue until it has found a victim in it
                    other = waiting[queue].pop(0)
                    if queue is self._queue or is_entitled or self._is_fairer(quota, other, strategy):
                        quota.add(other.queue, other.usage, -1)
                        yield other
                        break
                    spared.append(other)
                if turn:
                    waiting[queue].clear()

    def _is_fairer(self, quota: Quota, other: Reservation, strategy: str) -> bool:
        branch, height = self._branch(other)
        own = quota.share(self._path[height - 1])
        if strategy != FINAL_SHARE:
            return own < quota.share(branch[-1])
        after = quota.copy()
        after.add(other.queue, other.usage, -1)
        return own <= after.share(branch[-1])

    def _with_highest_share(
        self, quota: Quota, node: Cohort, waiting: dict[Cohort, list[Reservation]]
    ) -> Cohort | None:
        """The queue to take from next. Only what borrows is looked into, and the Workload's own branch."""
        if isinstance(node, ClusterQueue):
            return node if waiting.get(node) else None
        found = {
            child: queue
            for child in self._tree.children[node]
            if child in self._path or quota.borrows(child, self._tree.subtree_quota(child))
            if (queue := self._with_highest_share(quota, child, waiting))
        }
        in_order = sorted(
            found, key=lambda child: (isinstance(child, ClusterQueue), self._order(waiting[found[child]][0]))
        )
        return found[max(in_order, key=quota.share)] if found else None
