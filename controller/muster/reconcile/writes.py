"""Sends the core's writes and events, several at a time."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Coroutine

from muster.api import keys
from muster.cache.checks import timestamp
from muster.cache.writes import Verb, Write
from muster.core.events import WriteResult, Written
from muster.kube import resources
from muster.kube.client import ApiError, Client, Object
from muster.reconcile.metrics import Metrics
from muster.workload.reports import Event

_CONCURRENT_WRITES = 24
_CONCURRENT_EVENTS = 2
_DRAIN_SECONDS = 3.0
_DOUBT_SECONDS = 60.0  # the longest that the API server works on a request
_LONGEST_EVENT_MESSAGE = 1024

log = logging.getLogger(__name__)


class Writer:
    """Sends each write once, and gives its result to `on_written`."""

    def __init__(
        self,
        client: Client,
        tasks: asyncio.TaskGroup,
        metrics: Metrics,
        on_written: Callable[[Written], None],
    ) -> None:
        self._client, self._tasks, self._metrics, self._on_written = client, tasks, metrics, on_written
        self._in_flight: dict[asyncio.Task[None], str] = {}
        self._failed: deque[tuple[float, Write]] = deque()
        self._newest: dict[str, int] = {}
        self._writes = asyncio.Semaphore(_CONCURRENT_WRITES)
        self._events = asyncio.Semaphore(_CONCURRENT_EVENTS)

    def submit(self, write: Write) -> None:
        self._tasks.create_task(self._carry_out(write))

    def post(self, notice: Event) -> None:
        """Events are a courtesy: one that fails is logged and not repeated."""
        self._tasks.create_task(self._post(notice))

    async def drain(self, kinds: Collection[str], is_settled: Callable[[Write], bool]) -> dict[str, int]:
        """Once its other tasks are cancelled: waits a moment for the answers about these kinds.

        Gives the newest resourceVersion written of each kind, unless a write of it may have landed unseen.
        A failed write `is_settled` once the watch has shown another version of its object.
        """
        try:
            if awaited := [task for task, kind in self._in_flight.items() if kind in kinds]:
                await asyncio.wait(awaited, timeout=_DRAIN_SECONDS)
        finally:
            in_doubt = {kind for task, kind in self._in_flight.items() if task.cancel()}
        in_doubt |= {write.kind for _, write in self._recent_failures() if not is_settled(write)}
        return {kind: self._newest.get(kind, 0) for kind in kinds if kind not in in_doubt}

    def _recent_failures(self) -> deque[tuple[float, Write]]:
        while self._failed and time.monotonic() >= self._failed[0][0] + _DOUBT_SECONDS:
            self._failed.popleft()
        return self._failed

    async def _carry_out(self, write: Write) -> None:
        async with self._writes:
            attempt = asyncio.create_task(self._attempt(write))
            self._in_flight[attempt] = write.kind
            attempt.add_done_callback(self._in_flight.pop)
            await asyncio.shield(attempt)  # it is for `drain` to end

    async def _attempt(self, write: Write) -> None:
        result = WriteResult.OK
        try:
            if stored := await self._send(write):
                version = int(stored.get("metadata", {}).get("resourceVersion", 0))
                self._newest[write.kind] = max(version, self._newest.get(write.kind, 0))
        except ApiError as error:
            # Creating in a namespace that has gone answers 404 too; the Workload's deletion ends that.
            result = WriteResult.CONFLICT if error.status in (404, 409) else WriteResult.ERROR
            if result is WriteResult.ERROR:
                self._recent_failures().append((time.monotonic(), write))
                details = {"verb": write.verb, "kind": write.kind, "object": "/".join(write.key)}
                log.warning("write failed", extra=details | {"error": str(error)})
        self._metrics.writes.labels(write.kind, result).inc()
        self._on_written(Written(write, result))

    def _send(self, write: Write) -> Coroutine[None, None, Object | None]:
        resource, (namespace, name) = resources.BY_KIND[write.kind], write.key
        metadata = dict(write.body.get("metadata", {}), resourceVersion=write.version)
        body = {**write.body, "metadata": metadata}
        match write.verb:
            case Verb.CREATE:
                return self._client.create(resource, write.body)
            case Verb.REPLACE:
                return self._client.replace(resource, body)
            case Verb.PATCH | Verb.SET_FIELDS:
                return self._client.patch(resource, name, write.patch, namespace)
            case Verb.PATCH_STATUS if write.applied_as:
                metadata |= {"namespace": namespace, "name": name}
                return self._client.apply_status(resource, body, write.applied_as)
            case Verb.PATCH_STATUS:
                return self._client.patch(resource, name, write.patch, namespace, subresource="status")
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
