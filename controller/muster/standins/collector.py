"""The garbage collector."""

from collections import defaultdict

from muster.standins.apiserver import ApiServer, Change
from muster.standins.clock import WorkQueue
from muster.standins.objects import Key


class GarbageCollector:
    """Deletes an object whose owners have all gone, and drops its references to those that have."""

    def __init__(self, api: ApiServer) -> None:
        self._api = api
        self._uids: set[str] = set()
        self._dependents: dict[str, dict[tuple[str, Key], None]] = defaultdict(dict)
        self._queue = WorkQueue(api.clock, "garbage collector", self._collect)
        api.watch("", self._on_change)

    def _on_change(self, change: Change) -> None:
        old, new = change.old, change.new
        if old and not new:
            self._uids.discard(old["metadata"]["uid"])
            for dependent in self._dependents.pop(old["metadata"]["uid"], ()):
                self._queue.add(dependent)
        if not new:
            return
        self._uids.add(new["metadata"]["uid"])
        for owner in new["metadata"].get("ownerReferences") or ():
            if owner["uid"] in self._uids:
                self._dependents[owner["uid"]][change.kind, change.key] = None
            else:
                self._queue.add((change.kind, change.key))

    def _collect(self, dependent: tuple[str, Key]) -> None:
        obj = self._api.get(*dependent)
        owners = obj["metadata"].get("ownerReferences") if obj else None
        if not owners:
            return
        if remaining := [owner for owner in owners if owner["uid"] in self._uids]:
            self._api.patch(*dependent, {"metadata": {"ownerReferences": remaining}})
        else:
            self._api.delete(*dependent)
