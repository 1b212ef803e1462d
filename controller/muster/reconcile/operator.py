"""kopf, for the few objects whose status Muster keeps.

It gets a thread and an event loop of its own, because it takes over the signals of the main thread
and, when it ends, cancels every task on its loop.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any, cast

import kopf

from muster.kube.client import Client
from muster.kube.connection import connect

Register = Callable[[kopf.OperatorRegistry, Client], None]
"""Adds one module's handlers."""

_RESTART_SECONDS = 5

log = logging.getLogger(__name__)


async def run_operator(
    kubeconfig: str | None, modules: Sequence[Register], fence: Callable[[], float]
) -> None:
    """Runs until it is cancelled. `fence` says for how long the handlers may still write."""
    logging.getLogger("kopf._core.reactor.running").setLevel(logging.ERROR)  # it warns of not getting signals
    while True:
        stop = threading.Event()
        try:
            await asyncio.to_thread(asyncio.run, _operate(kubeconfig, modules, fence, stop))
        except Exception:  # kopf gives up after a long outage of the API server
            log.exception("kopf stopped and will be restarted")
        finally:
            stop.set()
        await asyncio.sleep(_RESTART_SECONDS)


async def _operate(
    kubeconfig: str | None, modules: Sequence[Register], fence: Callable[[], float], stop: threading.Event
) -> None:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.process.ultimate_exiting_timeout = None
    registry = kopf.OperatorRegistry()
    async with connect(kubeconfig) as client:
        for register in modules:
            register(registry, client.fenced(fence))
        try:
            await kopf.operator(
                registry=registry,
                settings=settings,
                standalone=True,
                clusterwide=True,
                stop_flag=stop,
                identity=cast(
                    Any, "muster"
                ),  # kopf would look up the user's name, and an assigned id has none
            )
        finally:
            stop.set()  # a thread of kopf's waits for it, and the loop cannot close before that ends
