"""What the load and the faults share: a world, its recorder, and calls that outlast an outage."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Event, Lock
from typing import TypeVar

import requests

from e2e.chaos.checker import unfinished
from e2e.chaos.etcd import Etcd
from e2e.chaos.load import Gang
from e2e.chaos.recorder import Recorder
from e2e.chaos.records import READERS, Job, Pod
from e2e.cluster.api import ApiError, Json
from e2e.cluster.muster import NAMESPACE
from e2e.cluster.objects import in_namespace
from e2e.cluster.steps import SetupError
from e2e.cluster.world import World
from muster.api import keys

T = TypeVar("T")

_PATIENCE_SECONDS = 300


class Stage:
    def __init__(self, world: World) -> None:
        self.world, self.api = world, world.api
        self.outside = f"{world.namespace}-outside"
        """A namespace that has not opted in."""
        world.add_namespace(self.outside, enabled=False)
        scopes = dict.fromkeys(READERS, world.namespace) | {"Node": None, "Pod": None, "Lease": NAMESPACE}
        self.etcd = Etcd(world.site)
        self.recorder = Recorder(self.etcd, scopes)
        self.faults: list[str] = []
        self.gangs: list[str] = []
        """Those that have been submitted, and not deleted on purpose."""
        self.calm, self.over = Event(), Event()
        """No more faults are to begin; and nothing at all is to go on."""
        self.webhook = Lock()
        """Held while the webhook is down. A group's pods would not be queued then."""
        self._groups: set[str] = set()

    @contextmanager
    def running(self) -> Iterator[ThreadPoolExecutor]:
        """Records, and yields threads for whatever goes on meanwhile."""
        with self.recorder.running(), ThreadPoolExecutor(64) as pool:
            try:
                yield pool
            finally:
                self.calm.set()
                self.over.set()

    def insist(self, call: Callable[[], T]) -> T:
        """Repeat a call for as long as the API server, or a webhook behind it, is out."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return call()
            except (ApiError, requests.RequestException) as error:
                # A server that is starting answers 403 until it has read its roles and namespaces.
                if isinstance(error, ApiError) and error.status < 500 and error.status not in (403, 429):
                    raise
                if self.over.wait(0.3) or time.monotonic() > deadline:
                    raise SetupError(f"the API server keeps failing: {error}") from error

    def create(self, obj: Json, namespace: str | None) -> Json:
        def attempt() -> Json:
            try:
                return self.api.create(in_namespace(obj, namespace) if namespace else obj)
            except ApiError as error:
                made = error.status == 409 and self.api.get(obj["kind"], obj["metadata"]["name"], namespace)
                if not made:
                    raise
                return made  # by a try whose answer was lost

        return self.insist(attempt)

    def submit(self, gang: Gang) -> None:
        self.gangs.append(gang.name)
        if gang.objects[0]["kind"] != "Pod":
            self.create(gang.objects[0], self.world.namespace)
            return
        with self.webhook:
            for pod in gang.objects:
                self.insist(partial(self._queue, pod))
        self._groups.add(gang.name)

    def unfinished(self) -> list[str]:
        current = self.recorder.current
        return unfinished(list(self.gangs), current(Job), current(Pod), self._groups)

    def _queue(self, pod: Json) -> None:
        """A webhook that answers too late is skipped, and the pod would then run outside its group."""
        metadata = self.create(pod, self.world.namespace)["metadata"]
        if keys.MEMBER_OF not in metadata["labels"]:
            self.world.delete("Pod", metadata["name"], now=True)
            raise ApiError(503, f"the webhook did not queue {metadata['name']}")
