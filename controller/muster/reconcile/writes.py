"""Sending the planner's writes: concurrently, and one at a time for each object."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Collection, Coroutine
from contextlib import suppress

from muster.api import keys
from muster.cache.checks import timestamp
from muster.cache.writes import Event, Key, Verb, Write
from muster.kube import resources
from muster.kube.client import ApiError, Client, Object
from muster.reconcile.metrics import Metrics

Target = tuple[str, Key]
"""A kind, and an object's key."""

_CONCURRENT_WRITES = 24
_CONCURRENT_EVENTS = 2
_ECHO_SECONDS = 5.0
_DRAIN_SECONDS = 3.0
_FIRST_RETRY_SECONDS = 0.2
_LONGEST_RETRY_SECONDS = 10.0
_FORGET_SECONDS = 300.0
_LONGEST_EVENT_MESSAGE = 1024

log = logging.getLogger(__name__)


class Writer:
    """An object is busy from a write until the watch shows a newer version, or a back-off has passed.

    A write for a busy object is dropped. `on_free` then has the planner look at the object again, and
    ask anew for whatever it still wants.
    """

    def __init__(
        self,
        client: Client,
        tasks: asyncio.TaskGroup,
        metrics: Metrics,
        version_of: Callable[[Target], str],
        on_free: Callable[[Target], None],
        on_echo_due: Callable[[Target], None],
    ) -> None:
        self._client = client
        self._tasks = tasks
        self._metrics = metrics
        self._version_of = version_of
        self._on_free, self._on_echo_due = on_free, on_echo_due
        self._busy: dict[Target, asyncio.Event] = {}
        self._retry_seconds: dict[Target, float] = {}
        self._in_flight: dict[asyncio.Task[float], Target] = {}
        self._newest: dict[str, int] = {}
        self._writes = asyncio.Semaphore(_CONCURRENT_WRITES)
        self._events = asyncio.Semaphore(_CONCURRENT_EVENTS)

    def submit(self, write: Write) -> None:
        target = (write.kind, write.key)
        if target not in self._busy and write.version == self._version_of(target):
            self._busy[target] = asyncio.Event()
            self._tasks.create_task(self._carry_out(write, target))

    def post(self, notice: Event) -> None:
        """Events are a courtesy: one that fails is logged and not repeated."""
        self._tasks.create_task(self._post(notice))

    def saw_change(self, target: Target) -> None:
        self._retry_seconds.pop(target, None)
        if target in self._busy:
            self._busy[target].set()

    async def drain(self, kinds: Collection[str]) -> dict[str, int]:
        """Once its other tasks are cancelled: waits a moment for the answers about these kinds.

        Gives the newest resourceVersion written of each kind, unless a write of it may have landed unseen.
        """
        try:
            if awaited := [task for task, (kind, _) in self._in_flight.items() if kind in kinds]:
                await asyncio.wait(awaited, timeout=_DRAIN_SECONDS)
        finally:
            unanswered = [target for task, target in self._in_flight.items() if task.cancel()]
        in_doubt = {kind for kind, _ in (*unanswered, *self._retry_seconds)}
        return {kind: self._newest.get(kind, 0) for kind in kinds if kind not in in_doubt}

    async def _carry_out(self, write: Write, target: Target) -> None:
        async with self._writes:
            attempt = asyncio.create_task(self._attempt(write, target))
            self._in_flight[attempt] = target
            attempt.add_done_callback(self._in_flight.pop)
            patience = await asyncio.shield(attempt)  # it is for `drain` to end
        with suppress(TimeoutError):
            await asyncio.wait_for(self._busy[target].wait(), patience)
        del self._busy[target]
        self._on_free(target)

    async def _attempt(self, write: Write, target: Target) -> float:
        """Gives the time for which the object stays busy, unless it is seen to change."""
        patience = _ECHO_SECONDS
        try:
            if stored := await self._send(write):
                version = int(stored.get("metadata", {}).get("resourceVersion", 0))
                self._newest[write.kind] = max(version, self._newest.get(write.kind, 0))
            result = "ok"
        except ApiError as error:
            # Creating in a namespace that has gone answers 404 too; the Workload's deletion ends that.
            result = "conflict" if error.status in (404, 409) else "error"
            if result == "error":
                patience = self._back_off(target)
                details = {"verb": write.verb, "kind": write.kind, "object": "/".join(write.key)}
                log.warning("write failed", extra=details | {"error": str(error)})
        self._metrics.writes.labels(write.kind, result).inc()
        if result != "error" and not self._busy[target].is_set():
            self._on_echo_due(target)
        return patience

    def _back_off(self, target: Target) -> float:
        if target not in self._retry_seconds:  # an object that is never created shows no change
            asyncio.get_running_loop().call_later(_FORGET_SECONDS, self._retry_seconds.pop, target, None)
        seconds = self._retry_seconds.get(target, _FIRST_RETRY_SECONDS)
        self._retry_seconds[target] = min(seconds * 2, _LONGEST_RETRY_SECONDS)
        return seconds * random.uniform(1, 1.5)

    def _send(self, write: Write) -> Coroutine[None, None, Object | None]:
        resource, (namespace, name) = resources.BY_KIND[write.kind], write.key
        metadata = dict(write.body.get("metadata", {}), resourceVersion=write.version)
        body = {**write.body, "metadata": metadata}
        match write.verb:
            case Verb.CREATE:
                return self._client.create(resource, write.body)
            case Verb.REPLACE:
                return self._client.replace(resource, body)
            case Verb.PATCH:
                return self._client.patch(resource, name, body, namespace)
            case Verb.PATCH_STATUS:
                return self._client.patch(resource, name, body, namespace, subresource="status")
            case Verb.DELETE:
                return self._client.delete(resource, name, namespace, resource_version=write.version)

    async def _post(self, notice: Event) -> None:
        about, now = notice.about, timestamp(time.time())
        event = {
            "metadata": {"namespace": notice.namespace, "generateName": f"{about.name}-"},
            "involvedObject": {
                "apiVersion": about.api_version,
                "kind": about.kind,
                "namespace": notice.namespace,
                "name": about.name,
                "uid": about.uid,
            },
            "type": "Warning" if notice.is_warning else "Normal",
            "reason": notice.reason,
            "message": notice.message[:_LONGEST_EVENT_MESSAGE],
            "source": {"component": keys.CONTROLLER_NAME},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            async with self._events:
                await self._client.create(resources.EVENTS, event)
        except ApiError as error:
            where = f"{notice.namespace}/{about.name}"
            log.warning("cannot post an event", extra={"object": where, "error": str(error)})
