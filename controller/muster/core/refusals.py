"""Stores the refusals that decisions have found, and deletes each Refusal once its time is over."""

import math
from dataclasses import replace

from muster.api import keys
from muster.api.refusal import RefusalSpec
from muster.cache.checks import timestamp
from muster.cache.writes import Key, Verb, Write
from muster.core.outbox import Outbox
from muster.core.timers import Timers
from muster.workload.state import ClusterState, NewRefusal


class Refusals:
    def __init__(self, state: ClusterState, outbox: Outbox) -> None:
        self.dirty: dict[Key, None] = {}
        self.timers: Timers[Key] = Timers()
        self._state, self._outbox = state, outbox

    def add(self, refusal: NewRefusal) -> None:
        earlier = self._state.refusals.get(refusal.key, refusal)
        self._state.refusals[refusal.key] = replace(refusal, until={**earlier.until, **refusal.until})
        self.dirty[refusal.key] = None

    def step(self) -> None:
        due, self.dirty = self.dirty | dict.fromkeys(self.timers.take_due(self._state.now)), {}
        for key in due:
            self._reconcile(key)

    def _reconcile(self, key: Key) -> None:
        state, stored = self._state, self._state.cache.refusals.get(key)
        version = stored.version if stored else ""
        lasting = {node: until for node, until in stored.until.items() if state.now < until} if stored else {}
        self.timers.set(key, min(lasting.values(), default=math.inf))
        new = state.refusals.get(key)
        # Without its Workload, the namespace may be on its way out, and never take the write.
        if new and (key[0], new.workload) in state.workloads:
            lacking = {node: at for node, at in new.until.items() if at > lasting.get(node, state.now)}
            if lacking:
                self._outbox.send([_write(replace(new, until=lasting | lacking), version)], state.now)
                return
        state.refusals.pop(key, None)
        # A parked gang may have victims on a node that it no longer avoids.
        state.cache.queues_version += 1
        state.changes += 1
        if stored and not lasting:
            self._outbox.send([Write(Verb.DELETE, "Refusal", key, version)], state.now)


def _write(refusal: NewRefusal, version: str) -> Write:
    nodes = {node: timestamp(until) for node, until in sorted(refusal.until.items())}
    body = {
        "apiVersion": keys.API_VERSION,
        "kind": "Refusal",
        "metadata": {"namespace": refusal.key[0], "name": refusal.key[1]},
        "spec": RefusalSpec(nodes=nodes, workload=refusal.workload, message=refusal.message).to_json(),
    }
    return Write(Verb.REPLACE if version else Verb.CREATE, "Refusal", refusal.key, version, body)
