"""Counts the bookings among the cluster's pods. It decides nothing."""

from collections.abc import Hashable, Iterable, Iterator

from muster.capacity.bookings import Booking, Kind
from muster.model.cluster import Cluster
from muster.model.node_pods import NodePod


class Ledger:
    """Held room is not counted in the cluster: a hold binds only some gangs, and only their new plans."""

    def __init__(self, cluster: Cluster) -> None:
        self.releases = 0
        """Grows whenever booked room is given up."""
        self.yielding: dict[Hashable, NodePod] = {}
        self._cluster = cluster
        self._by_owner: dict[Hashable, dict[Hashable, Booking]] = {}
        self._counted = 0

    def __len__(self) -> int:
        return self._counted

    def all(self) -> Iterator[Booking]:
        return (booking for own in self._by_owner.values() for booking in own.values())

    def of(self, owner: Hashable) -> Iterable[Booking]:
        return self._by_owner.get(owner, {}).values()

    def set(self, owner: Hashable, bookings: Iterable[Booking]) -> None:
        """Make these the owner's only bookings."""
        new = {booking.node_pod.key: booking for booking in bookings}
        old = self._by_owner.pop(owner, {})
        for key, booking in old.items():
            if new.get(key) != booking:
                self.releases += 1
                self._counted -= booking.kind is not Kind.HELD
                self._cluster.remove(key)
                self.yielding.pop(key, None)
        for key, booking in new.items():
            if old.get(key) != booking and booking.kind is not Kind.HELD:
                self._counted += 1
                self._cluster.add(booking.node_pod)
                if booking.yields:
                    self.yielding[key] = booking.node_pod
        if new:
            self._by_owner[owner] = new
