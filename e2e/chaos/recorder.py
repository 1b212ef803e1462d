"""Records a cluster's history from etcd, whose watch misses nothing when the API server is down."""

import json
import time
from base64 import b64decode
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event
from typing import TypeVar

import requests

from e2e.chaos.etcd import Etcd
from e2e.chaos.records import READERS, Change, Record
from e2e.cluster.api import Json
from e2e.cluster.steps import wait_for

R = TypeVar("R")

_RETRY_SECONDS = 0.1
_FOLDERS = {
    "Node": "minions",
    "Pod": "pods",
    "Workload": "kueue.x-k8s.io/workloads",
    "Placement": "muster.dev/placements",
    "Job": "jobs",
    "JobSet": "jobset.x-k8s.io/jobsets",
    "Deployment": "deployments",
    "Lease": "leases",
}


class Recorder:
    def __init__(self, etcd: Etcd, namespaces: Mapping[str, str | None]) -> None:
        """`namespaces` says where to look for each kind; None is everywhere."""
        self.changes: list[Change] = []
        """In etcd's order."""
        self._etcd, self._done, self._revision = etcd, Event(), 0
        self._prefixes = tuple(
            f"/registry/{folder}/{namespaces[kind] or ''}".rstrip("/") + "/"
            for kind, folder in _FOLDERS.items()
        )
        self._known: dict[str, Change] = {}
        """By etcd's key."""
        self._follower: Future[None] = Future()

    @contextmanager
    def running(self) -> Iterator[None]:
        entries, self._revision = self._etcd.everything()
        for entry in sorted(entries, key=lambda entry: int(entry["mod_revision"])):
            self._store(entry)
        with ThreadPoolExecutor(1) as pool:
            self._follower = pool.submit(self._follow)
            try:
                yield
                self.catch_up()
            finally:
                self._done.set()
                with suppress(requests.RequestException):
                    self._etcd.mark()  # wakes the follower

    def current(self, kind: type[R]) -> list[R]:
        self._check()
        return [change.record for change in [*self._known.values()] if isinstance(change.record, kind)]

    def catch_up(self) -> int:
        """Wait until all that has happened so far is recorded, and return a revision that has been."""
        revision = self._etcd.mark()

        def has_reached() -> bool:
            self._check()
            return self._revision >= revision

        wait_for(has_reached, "the recorder to catch up")
        return self._revision

    def _check(self) -> None:
        if self._follower.done():
            self._follower.result()

    def _follow(self) -> None:
        while not self._done.wait(_RETRY_SECONDS):
            with suppress(requests.RequestException):
                for event in self._etcd.events(self._revision):
                    if self._done.is_set():
                        return
                    self._store(event["kv"])
                    self._revision = int(event["kv"]["mod_revision"])

    def _store(self, entry: Json) -> None:
        """Record an entry of etcd's. One without a value has been deleted."""
        key, revision, now = b64decode(entry["key"]).decode(), int(entry["mod_revision"]), time.monotonic()
        if not key.startswith(self._prefixes):
            return
        if "value" not in entry:
            last = self._known.pop(key)
            self.changes.append(Change(revision, now, last.uid, last.record, gone=True))
            return
        obj = json.loads(b64decode(entry["value"]))
        record: Record = READERS[obj["kind"]](obj["metadata"]["name"], obj)
        if key not in self._known or self._known[key].record != record:
            self._known[key] = Change(revision, now, obj["metadata"]["uid"], record)
            self.changes.append(self._known[key])
