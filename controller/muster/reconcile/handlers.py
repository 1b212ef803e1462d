"""A kopf event handler that reconciles all objects of some kinds.

kopf's timers and daemons would put a finalizer on each object, and its change handlers annotations. Its
indexes keep for good an object whose deletion it has missed. So a handler reads from the API server, and
since kopf never repeats one, it sets the time of its next run itself.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import kopf

from muster.kube.client import ApiError, Resource

_PAUSE_SECONDS = 0.5  # between two runs, so that a burst of events shares one
_RETRY_SECONDS = 2
_RESYNC_SECONDS = 60

log = logging.getLogger(__name__)


class Handler:
    def __init__(self, subject: str, reconcile: Callable[[], Awaitable[float | None]]) -> None:
        """`reconcile` may return the seconds after which it needs to run again."""
        self._subject, self._reconcile = subject, reconcile
        self._lock, self._is_queued, self._ended = asyncio.Lock(), False, 0.0
        self._timer: asyncio.TimerHandle | None = None

    def register(
        self, registry: kopf.OperatorRegistry, *, kept: Sequence[Resource], named: Sequence[Resource]
    ) -> None:
        """It runs on any event of a `kept` kind, and on those of a `named` kind that are not about status."""
        for resource in (*kept, *named):
            group, _, version = resource.api_version.rpartition("/")
            on_event = kopf.on.event(group, version, resource.plural, id=self._subject, registry=registry)
            on_event(self._run if resource in kept else self._run_if_changed)

    async def _run_if_changed(self, event: kopf.RawEvent, memo: Any, meta: kopf.Meta, **_: Any) -> None:
        state = meta.get("generation"), meta.get("labels"), event["type"] == "DELETED"
        if memo.get(self._subject) != state:
            memo[self._subject] = state
            await self._run()

    async def _run(self, **_: Any) -> None:
        if self._is_queued:  # that run has yet to read anything, so it will see this change too
            return
        self._is_queued = True
        async with self._lock:
            await asyncio.sleep(self._ended + _PAUSE_SECONDS - time.monotonic())
            self._is_queued = False
            try:
                delay = await self._reconcile() or _RESYNC_SECONDS
            except Exception as error:
                delay, extra = _RETRY_SECONDS, {"objects": self._subject, "error": str(error)}
                log.warning("cannot reconcile", extra=extra, exc_info=not isinstance(error, ApiError))
            if self._timer:
                self._timer.cancel()
            loop, self._ended = asyncio.get_running_loop(), time.monotonic()
            self._timer = loop.call_later(delay, lambda: loop.create_task(self._run()))
