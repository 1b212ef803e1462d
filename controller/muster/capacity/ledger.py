"""The bookings: room that is promised to pods which are not bound yet.

plan --> booked --(pod is bound)--> the pod counts --(pod ends, more are due)--> booked
             \\--(plan ends, or no more pods are due)--> free
"""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager

from muster.model.cluster import Cluster
from muster.model.node_pods import NodePod


class Ledger:
    """Keeps each owner's bookings among the cluster's residents."""

    def __init__(self, cluster: Cluster) -> None:
        self.releases = 0
        """Grows whenever booked room is given up."""
        self._cluster = cluster
        self._held: dict[Hashable, dict[Hashable, NodePod]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __contains__(self, owner: Hashable) -> bool:
        return owner in self._held

    def hold(self, owner: Hashable, bookings: Iterable[NodePod]) -> None:
        """Make these the owner's only bookings."""
        old, new = self._held.pop(owner, {}), {each.key: each for each in bookings}
        for key in old.keys() - new.keys():
            self._cluster.remove(key)
            self.releases += 1
        for key, booking in new.items():
            before = old.get(key)
            if before is None or (before.node, before.shape) != (booking.node, booking.shape):
                self._cluster.add(booking)
                self.releases += before is not None
        if new:
            self._held[owner] = new
        self._count += len(new) - len(old)

    def release(self, owner: Hashable) -> None:
        self.hold(owner, ())

    @contextmanager
    def lifted(self, owner: Hashable, keys: Iterable[Hashable]) -> Iterator[None]:
        """Take some of an owner's bookings out for a moment, so that they do not stand in their own way."""
        held = self._held.get(owner, {})
        bookings = [held[key] for key in keys if key in held]
        for booking in bookings:
            self._cluster.remove(booking.key)
        try:
            yield
        finally:
            for booking in bookings:
                self._cluster.add(booking)
