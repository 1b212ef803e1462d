"""The controller process: its HTTP endpoints, the planning loop and kopf."""

import asyncio
import gc
import logging
import os
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass

from muster.kube.client import Client
from muster.kube.connection import connect
from muster.kube.lease import Deposed, Lease
from muster.reconcile import active, login, queue_policies
from muster.reconcile.loop import Loop
from muster.reconcile.metrics import Metrics
from muster.reconcile.operator import Register, run_operator
from muster.reconcile.sandbox import Sandbox
from muster.reconcile.server import serving
from muster.reconcile.tasks import TaskGroup
from muster.reconcile.watchdog import Hung

LEASE = "muster-controller"

_HANDLERS: tuple[Register, ...] = (login.register, active.register, queue_policies.register)

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Options:
    kubeconfig: str | None
    listen: tuple[str, int]
    namespace: str
    """Where the Lease is."""
    pod: str
    shadow: bool
    kueue_config: tuple[str, str]
    """The namespace and name of Kueue's ConfigMap."""


class Controller:
    def __init__(self, options: Options) -> None:
        self._options, self._metrics = options, Metrics()
        self._loop: Loop | None = None
        self._is_hung = False

    async def run(self) -> None:
        """Runs until SIGINT or SIGTERM. There is nothing to save: the cluster's objects are the state."""
        main, options = asyncio.current_task(), self._options
        assert main is not None
        gc.set_threshold(50_000)  # a sync makes millions of objects, none of them garbage
        sys.setswitchinterval(0.0005)  # or each read of a socket waits 5 ms for a solver's thread
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, main.cancel)
        with suppress(asyncio.CancelledError):
            async with (
                connect(options.kubeconfig) as client,
                serving(*options.listen, self._metrics, self._unsynced, lambda: self._is_hung),
            ):
                await self._serve(client, is_new=True)
                while not main.cancelling():
                    if self._is_hung:
                        await asyncio.Future()  # until the kubelet acts on the probe
                    await self._serve(client, is_new=False)
        if self._is_hung:
            os._exit(1)  # any other way out waits for the thread that hangs

    async def _serve(self, client: Client, *, is_new: bool) -> None:
        """From an empty cache, as a standby and then as the leader. Returns if it is deposed or hangs."""
        lease = Lease(client, self._options.namespace, LEASE, self._options.pod, is_new=is_new)
        shadow, loop = self._options.shadow, None
        try:
            with Sandbox() as sandbox:
                async with TaskGroup() as tasks:
                    loop = self._loop = Loop(client, lease, tasks, self._metrics, sandbox, shadow=shadow)
                    tasks.create_task(loop.run(self._options.kueue_config))
                    await loop.has_led.wait()
                    await run_operator(self._options.kubeconfig, _HANDLERS, lease.seconds_left)
        except* Deposed as group:
            log.warning("lost the lead", extra={"leader": str(group.exceptions[0])})
        except* Hung as group:
            self._is_hung = True
            log.error("the controller hangs", extra={"stack": str(group.exceptions[0])})
        finally:
            await lease.release(await loop.hand_over() if loop else {})
            gc.unfreeze()

    def _unsynced(self) -> list[str]:
        return self._loop.unsynced() if self._loop else ["anything"]
