"""An API server in memory."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from muster.cache.writes import Verb, Write
from muster.model.fields import Json
from muster.standins.clock import Clock
from muster.standins.objects import Key, has_ended, is_terminating, key_of, merged, timestamp, with_fields

Admission = Callable[[Json], Json]
"""Gives a new pod as the webhooks leave it. It must not change its argument, which shares its template."""
Webhook = Callable[[Json | None, Json], Json]
"""From the stored object, if any, and the one that is written, gives what to store. It changes neither."""

_GRACE_SECONDS = 30
_SET_BY_SERVER = ("uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp")


class Change(NamedTuple):
    """An entry of the change log. `old` is None for a creation, and `new` for a removal."""

    version: int
    kind: str
    key: Key
    old: Json | None
    new: Json | None


Watcher = Callable[[Change], None]


class ApiServer:
    """Stores objects, and hands each change to the watchers at once. A watcher must put off its writes."""

    def __init__(self, clock: Clock, admit_pod: Admission = lambda pod: pod) -> None:
        self.clock, self.version = clock, 0
        self._admit_pod = admit_pod
        self._webhooks: dict[str, Webhook] = {}
        self._objects: dict[str, dict[Key, Json]] = defaultdict(dict)
        self._watchers: dict[str, list[Watcher]] = defaultdict(list)

    def get(self, kind: str, key: Key) -> Json | None:
        return self._objects[kind].get(key)

    def all(self, kind: str) -> Mapping[Key, Json]:
        return self._objects[kind]

    def watch(self, kind: str, watcher: Watcher) -> None:
        """Subscribe to the later changes of a kind, or with "" of all kinds."""
        self._watchers[kind].append(watcher)

    def intercept(self, kind: str, webhook: Webhook) -> None:
        """Pass a kind's creations through a webhook, and its updates other than those of the status."""
        self._webhooks[kind] = webhook

    def create(self, obj: Json, kind: str = "") -> Json | None:
        """Store a new object, with any uid, creation time and status that it has. None if it exists."""
        kind, metadata = kind or obj["kind"], obj["metadata"]
        given = {"uid": f"uid-{self.version + 1}", "creationTimestamp": timestamp(self.clock.now)}
        if "name" not in metadata:
            given["name"] = f"{metadata['generateName']}{self.version + 1:05x}"
        obj = {**obj, "metadata": {**given, "generation": 1, **metadata}}
        if key_of(obj) in self._objects[kind]:
            return None
        if kind == "Pod":
            obj = {"status": {"phase": "Pending"}, **self._admit_pod(obj)}
        elif kind in self._webhooks:
            obj = self._webhooks[kind](None, obj)
        return self._store(kind, key_of(obj), None, obj)

    def patch(self, kind: str, key: Key, patch: Json) -> Json:
        """Apply a merge patch to an object that exists."""
        old = self._objects[kind][key]
        if patch.keys() == {"status"}:
            return old if (new := merged(old, patch)) == old else self._store(kind, key, old, new)
        return self._update(kind, key, old, merged(old, patch))

    def replace(self, obj: Json) -> Json:
        """Store the next version of an object, derived from its present one."""
        kind, key = obj["kind"], key_of(obj)
        return self._update(kind, key, self._objects[kind][key], obj)

    def delete(self, kind: str, key: Key) -> None:
        """Remove an object. A pod that runs, or is pending with a finalizer, is only marked."""
        old = self._objects[kind][key]
        is_live = kind == "Pod" and not has_ended(old)
        is_running = is_live and old["spec"].get("nodeName")
        grace = old["spec"].get("terminationGracePeriodSeconds", _GRACE_SECONDS) if is_running else 0
        if not (grace or (is_live and old["metadata"].get("finalizers"))):
            self.remove(kind, key)
        elif not is_terminating(old):
            self.patch(kind, key, {"metadata": {"deletionTimestamp": timestamp(self.clock.now + grace)}})

    def remove(self, kind: str, key: Key) -> None:
        """Remove an object with no grace period."""
        self.version += 1
        self._publish(Change(self.version, kind, key, self._objects[kind].pop(key), None))

    def apply(self, write: Write) -> bool:
        """Carry out one of Muster's writes. False if the object is not at the write's version."""
        kind, key, body = write.kind, write.key, write.body
        old = self.get(kind, key)
        if old is None:
            return write.verb is Verb.CREATE and self.create(merged(None, body), kind) is not None
        if write.verb is Verb.CREATE or write.version != old["metadata"]["resourceVersion"]:
            return False
        if write.verb is Verb.DELETE:
            self.delete(kind, key)
        elif write.verb is Verb.PATCH_STATUS:
            self.patch(kind, key, {"status": body["status"]})
        elif write.verb is Verb.SET_FIELDS:
            self._update(kind, key, old, with_fields(old, body))
        else:
            status = body.get("status") if kind == "Placement" else old.get("status")  # it has no subresource
            new = merged(old if write.verb is Verb.PATCH else None, {**body, "status": None})
            kept = {name: old["metadata"].get(name) for name in _SET_BY_SERVER}
            self._update(kind, key, old, merged(new, {"metadata": kept, "status": status}))
        return True

    def _update(self, kind: str, key: Key, old: Json, new: Json) -> Json:
        if kind in self._webhooks:
            new = self._webhooks[kind](old, new)
        return old if new == old else self._store(kind, key, old, new)

    def _store(self, kind: str, key: Key, old: Json | None, new: Json) -> Json:
        self.version += 1
        metadata = {**new["metadata"], "resourceVersion": str(self.version)}
        if old and old.get("spec") != new.get("spec"):
            metadata["generation"] += 1
        stored = self._objects[kind][key] = {**new, "metadata": metadata}
        self._publish(Change(self.version, kind, key, old, stored))
        return stored

    def _publish(self, change: Change) -> None:
        for watcher in (*self._watchers[""], *self._watchers[change.kind]):
            watcher(change)
