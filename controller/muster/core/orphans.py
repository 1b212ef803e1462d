"""Books and releases the unbound pods that belong to no current plan."""

import math
from collections.abc import Iterator

from muster.cache.pods import ManagedPod
from muster.cache.writes import Key
from muster.capacity.bookings import Booking, Placements, bookings
from muster.core.outbox import Outbox
from muster.core.timers import Timers
from muster.workload.orphans import grace_for, release
from muster.workload.state import ClusterState


class Orphans:
    def __init__(self, state: ClusterState, outbox: Outbox) -> None:
        self.dirty: dict[Key, None] = {}
        self.timers: Timers[Key] = Timers()
        self.since: dict[Key, tuple[tuple[str, bool], float]] = {}
        """Each one's uid and whether it has a Workload, and since when that is so."""
        self._state, self._outbox = state, outbox

    def step(self, key: Key) -> None:
        state, pod = self._state, self._state.cache.pods.get(key)
        if pod is None or not self._is_orphan(pod):
            if self.since.pop(key, None):
                state.ledger.set(("Pod", key), ())
                self.timers.set(key)
            return
        has_workload = (key[0], pod.workload) in state.workloads
        if key not in self.since or self.since[key][0] != (pod.uid, has_workload):
            self.since[key] = (pod.uid, has_workload), state.now
        booked = list(self._bookings(pod))
        state.ledger.set(("Pod", key), booked)
        release_at = self.since[key][1] + grace_for(pod, has_workload=has_workload) if pod.gated else math.inf
        if state.now >= release_at and (write := release(state, pod)):
            self._outbox.send([write], state.now)
        times = (release_at, *(booking.lapses_at for booking in booked))
        self.timers.set(key, min((when for when in times if when > state.now), default=math.inf))

    def rebuilt_bookings(self) -> Iterator[Booking]:
        for pod in filter(self._is_orphan, self._state.cache.pods.all()):
            yield from self._bookings(pod)

    def _is_orphan(self, pod: ManagedPod) -> bool:
        return pod.may_be_bound and not (pod.queued or self._state.owner_of(pod))

    def _bookings(self, pod: ManagedPod) -> Iterator[Booking]:
        cache = self._state.cache
        workload = cache.workloads.get((pod.key[0], pod.workload))
        return bookings(cache, ("Pod", pod.key), workload, Placements(), [pod], self._state.now)
