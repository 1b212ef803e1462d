"""Compares a leader's ledger with a rebuild of all bookings."""

import math
from collections import Counter

from muster.core.events import Changed
from tests.simulation.checker import GPU, Violation

_AMONG_THE_INPUTS = ("Workload", "Placement", "Pod", "JobSet")


class Rebuild:
    """A Workload's bookings are a pure function, so they are reused while all that it reads is the same.

    This does not go by what the core thinks has changed. With `is_full`, nothing is reused.
    """

    def __init__(self, core, *, is_full):
        self._core, self._is_full = core, is_full
        self._inputs, self._bookings, self._lapses_at = {}, [], math.inf

    def notice(self, events):
        if any(isinstance(event, Changed) and event.kind not in _AMONG_THE_INPUTS for event in events):
            self._inputs = {}

    def check(self):
        state = self._core.state
        known = {} if self._is_full or state.now >= self._lapses_at else self._inputs
        self._inputs = {key: self._inputs_of(workload) for key, workload in state.cache.workloads.items()}
        same = {key for key, inputs in self._inputs.items() if known.get(key) == inputs}
        reused = [booking for booking in self._bookings if booking.owner in same]
        self._bookings = reused + self._core.rebuilt_bookings(but=same)
        self._lapses_at = min((booking.lapses_at for booking in self._bookings), default=math.inf)
        kept, rebuilt = _comparable(state.ledger.all()), _comparable(self._bookings)
        if kept != rebuilt:
            extra, missing = [*(kept - rebuilt)], [*(rebuilt - kept)]
            raise Violation("Ledger differs from a rebuild", f"it has {extra} and lacks {missing}")

    def _inputs_of(self, workload):
        state, key = self._core.state, workload.key
        cache, info = state.cache, state.workloads.get(key)
        pods = [*cache.pods.of_workload(key), *cache.pods.queued_for(workload)]
        targets = [("Placement", key), *(("Pod", pod.key) for pod in pods)]
        jobsets = [cache.catalog.get("JobSet", owner.name, key[0]) for owner in workload.owners]
        return workload, info, cache.placements.get(key), pods, [*map(cache.pending.get, targets)], jobsets


def amounts_of(booking):
    requests = booking.shape.requests
    return requests.get("cpu", 0) // 1000, requests.get(GPU, 0)


def _comparable(bookings):
    return Counter(
        (booking.owner, booking.kind.value, booking.node, booking.shape.requests, booking.shape.device_claims)
        for booking in bookings
    )
