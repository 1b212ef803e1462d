"""Tells a step or a solve that hangs from one that has much to do."""

import asyncio
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

HUNG_SECONDS = 60
_SECONDS_PER_OBJECT = 0.005  # about fifty times what one takes


class Hung(Exception):
    """A step has stopped making progress. Its thread cannot be ended. The message is that thread's stack."""


class Watchdog:
    """A step may take any time while it keeps reading the clock, as all work under a time limit does.

    Seconds are counted and not measured, so a pause of the whole process is no hang.
    """

    def __init__(self) -> None:
        self._silent_seconds = 0
        self._is_excused = False
        self._thread = 0

    def clock(self) -> float:
        """The solver's clock."""
        self._silent_seconds = 0
        return time.time()

    def excusing(self, call: Callable[P, T]) -> Callable[P, T]:
        """For a call that ends by a timer of its own."""

        def excused(*args: P.args, **kwargs: P.kwargs) -> T:
            self._is_excused = True
            try:
                return call(*args, **kwargs)
            finally:
                self._is_excused = False

        return excused

    async def run(self, step: Callable[[], T], objects: int = 0) -> T:
        """Runs a step in a thread, or raises Hung. It gets more time for the `objects` that it may visit."""

        def work() -> T:
            self._thread = threading.get_ident()
            return step()

        self._silent_seconds = 0
        running = asyncio.create_task(asyncio.to_thread(work))
        try:
            while self._silent_seconds < HUNG_SECONDS + objects * _SECONDS_PER_OBJECT:
                await asyncio.wait([running], timeout=1)
                if running.done():
                    return running.result()
                self._silent_seconds = 0 if self._is_excused else self._silent_seconds + 1
        finally:
            running.cancel()
        raise Hung("".join(traceback.format_stack(sys._current_frames().get(self._thread))))
