"""A task group that is sure to end.

A cancellation can be lost, as when it meets a library's own time-out. A task that went on would keep a
deposed leader from ever standing by again, while its probes pass.
"""

import asyncio
from collections.abc import Coroutine
from types import TracebackType
from typing import Any, TypeVar

T = TypeVar("T")

_AGAIN_SECONDS = 0.25


class TaskGroup(asyncio.TaskGroup):
    """Once its body has failed or been cancelled, it cancels its tasks until they have ended."""

    def __init__(self) -> None:
        super().__init__()
        self._running: set[asyncio.Task[Any]] = set()

    def create_task(self, coro: Coroutine[Any, Any, T], **options: Any) -> asyncio.Task[T]:  # type: ignore[override]
        task = super().create_task(coro, **options)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        repeating = asyncio.create_task(self._keep_cancelling()) if kind else None
        try:
            await super().__aexit__(kind, error, trace)
        finally:
            if repeating:
                repeating.cancel()

    async def _keep_cancelling(self) -> None:
        while True:
            await asyncio.sleep(_AGAIN_SECONDS)
            for task in self._running:
                task.cancel()
