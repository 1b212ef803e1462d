"""Drives the core from the cluster's watches. A standby takes in the same changes, and decides nothing."""

import asyncio
import gc
import logging
import math
import time
from contextlib import suppress
from functools import partial

from muster.api import keys
from muster.cache.writes import Key, Target, Write
from muster.core.cycle import DECIDE_ROOM, KINDS, Core
from muster.core.events import Changed, CoreEvent, Leading, Solved, Watching, WriteResult, Written
from muster.kube import resources
from muster.kube.client import Client, Object
from muster.kube.kueue_config import follow_configuration
from muster.kube.lease import Lease
from muster.kube.reflector import Reflector
from muster.kube.slim import DECODERS
from muster.model.dra import inventory
from muster.model.fields import Fields
from muster.model.parking import is_partial_job
from muster.podgroups.spark_settings import SPARK_SETTINGS
from muster.quota.configuration import UNREAD
from muster.quota.queues import CONFIGURATION_NAME
from muster.reconcile.journal import record
from muster.reconcile.metrics import Metrics
from muster.reconcile.pacing import Pacer
from muster.reconcile.sandbox import Sandbox
from muster.reconcile.spark_settings import SparkSettings
from muster.reconcile.watchdog import Watchdog
from muster.reconcile.writes import Writer
from muster.scheduling.requests import SolveRequest
from muster.solver.cpsat.engine import ENGINE
from muster.workload.reports import Event

_HOLD_BOOKINGS = ("Workload", "Placement")
"""A pod is pinned only as its stored Placement says, so these show all that a leader has promised."""
_ANSWER_SECONDS = 1.0
_UNWATCHED_POLL_SECONDS = 0.25

log = logging.getLogger(__name__)


class Loop:
    """Watches, writes and solves only queue events. The core steps in a thread, and each solve in another."""

    def __init__(
        self,
        client: Client,
        lease: Lease,
        tasks: asyncio.TaskGroup,
        metrics: Metrics,
        sandbox: Sandbox,
        *,
        shadow: bool,
    ) -> None:
        self.has_led = asyncio.Event()
        self._lease, self._tasks, self._metrics, self._sandbox = lease, tasks, metrics, sandbox
        self._core = Core(shadow=shadow)
        self._changes: dict[Target, Object | None] = {}
        self._partial_jobs: set[Key] = set()
        self._events: list[CoreEvent] = []
        self._watching = dict.fromkeys(DECIDE_ROOM, True)
        self._stirred, self._solved = asyncio.Event(), asyncio.Event()
        self._pacer = Pacer()
        self._gains = 0
        self._client, self._has_configuration = client, False
        self._spark = SparkSettings(client, tasks, partial(self._on_change, SPARK_SETTINGS))
        self._reflectors = {
            kind: Reflector(
                client,
                resources.BY_KIND[kind],
                partial(self._on_change, kind),
                optional=optional,
                may_be_forbidden=kind in (*inventory.KINDS, "NodePool", "Event"),
                namespace=keys.PLACEHOLDER_NAMESPACE if kind == "Event" else "",
                decode=DECODERS[kind],
                on_error=metrics.watch_errors.labels(kind).inc,
                on_synced=self._stirred.set,
            )
            for kind, optional in KINDS.items()
        }
        self._watches: dict[str, asyncio.Task[None]] = {}
        self._writer = Writer(client.fenced(lease.seconds_left), tasks, metrics, self._on_written)
        metrics.follow(lease, self._reflectors)

    def unsynced(self) -> list[str]:
        kinds = [kind for kind, reflector in self._reflectors.items() if not reflector.synced.is_set()]
        return kinds if self._has_configuration else [*kinds, "Configuration"]

    async def run(self, kueue_config: Key) -> None:
        """Runs until it is cancelled. It stands for election only once every kind has been listed."""
        self._watches = {kind: self._tasks.create_task(one.run()) for kind, one in self._reflectors.items()}
        self._tasks.create_task(follow_configuration(self._client, kueue_config, self._on_configuration))
        await self._sync()
        log.info("caches are synced")
        gc.freeze()  # spares the collector from walking the libraries and the first listing again and again
        self._tasks.create_task(self._lease.run(self._on_gain))
        while True:
            while not self._lease.seconds_left():
                await self._stirred.wait()
                await self._step()
            await self._lead()

    async def hand_over(self) -> dict[str, int]:
        """Once `run` has ended: how far each kind's watch must have come to show all that was promised."""
        self._lease.stop_writing()
        written = await self._writer.drain(_HOLD_BOOKINGS, self._is_settled)
        seen = {kind: self._reflectors[kind].last_change() for kind in written if self.has_led.is_set()}
        return {kind: max(version, written[kind]) for kind, version in seen.items() if version}

    async def _lead(self) -> None:
        """For as long as the lease holds without a lapse."""
        gains = self._gains
        if not self.has_led.is_set():
            self._metrics.leader_changes.inc()
            await self._catch_up()
        self._events.append(Leading(True))
        while self._lease.seconds_left() and gains == self._gains:
            began, has_pods = time.monotonic(), any(kind == "Pod" for kind, _ in self._changes)
            await self._step()
            pause = self._pacer.pause_after(began, time.monotonic() if has_pods else began)
            self.has_led.set()
            await self._rest(0 if self._core.is_releasing_waves else pause)
        self._events.append(Leading(False))

    async def _catch_up(self) -> None:
        """A watch can be behind the last leader's last writes. Unless it is known not to be, list again."""
        for kind in _HOLD_BOOKINGS:
            if (version := self._lease.handed_over.get(kind)) and self._reflectors[kind].has_reached(version):
                continue
            self._watches[kind].cancel()
            self._reflectors[kind].start_over()
            self._watches[kind] = self._tasks.create_task(self._reflectors[kind].run())
        await self._sync()

    async def _sync(self) -> None:
        while self.unsynced():
            await self._stirred.wait()
            await self._step()

    async def _step(self) -> None:
        self._stirred.clear()
        self._solved.clear()
        events: list[CoreEvent] = [Changed(*target, obj) for target, obj in self._changes.items()]
        for kind, was_current in self._watching.items():
            if self._reflectors[kind].is_current() != was_current:
                self._watching[kind] = not was_current
                events.append(Watching(kind, not was_current))
        events, self._changes, self._events = events + self._events, {}, []
        objects = len(events) + len(self._core.state.cache.workloads)
        for action in await Watchdog().run(lambda: self._core.step(events, time.time()), objects):
            match action:
                case Write():
                    self._writer.submit(action)
                case Event():
                    self._writer.post(action)
                case SolveRequest():
                    self._tasks.create_task(self._solve(action))
                case _:
                    record(action, self._metrics)
        self._metrics.show_core(self._core)

    async def _solve(self, request: SolveRequest) -> None:
        watchdog = Watchdog()
        ENGINE.set(watchdog.excusing(self._sandbox.solve))
        result = await watchdog.run(partial(request.run, watchdog.clock))
        self._events.append(Solved(request, result))
        self._solved.set()
        self._stirred.set()

    async def _rest(self, pause: float) -> None:
        """Until the core is due or a solve ends, or until the pause is over and something has changed."""
        requeue_at = self._core.wake_at
        if not all(self._watching.values()):  # a watch that is back may have nothing to report
            requeue_at = min(requeue_at or math.inf, time.time() + _UNWATCHED_POLL_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(None if requeue_at is None else requeue_at - time.time()):
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._solved.wait()
                await self._stirred.wait()

    def _on_gain(self) -> None:
        self._gains += 1
        self._stirred.set()

    def _on_change(self, kind: str, key: Key, obj: Object | None) -> None:
        if kind == "Job" and not (obj and is_partial_job(obj)):
            if key not in self._partial_jobs:  # the core needs no others, and each would cost it a step
                return
            self._partial_jobs.remove(key)
        elif kind == "Job":
            self._partial_jobs.add(key)
        elif kind == "Pod":
            self._spark.notice(key, obj)
        self._changes[kind, key] = obj
        self._stirred.set()

    def _on_configuration(self, configuration: Fields | None) -> None:
        self._has_configuration = True
        self._metrics.synced.labels("Configuration").set(configuration is not None)
        obj = configuration.raw if configuration else UNREAD
        self._on_change("Configuration", ("", CONFIGURATION_NAME), dict(obj))

    def _on_written(self, written: Written) -> None:
        """A write that the watch shows needs no step for its answer."""
        self._events.append(written)
        if written.result is WriteResult.ERROR:
            self._stirred.set()
        elif not self._is_settled(written.write):
            self._reflectors[written.write.kind].expect_news()
            asyncio.get_running_loop().call_later(_ANSWER_SECONDS, self._stir_for_events)

    def _is_settled(self, write: Write) -> bool:
        return self._reflectors[write.kind].version_of(write.key) != write.version

    def _stir_for_events(self) -> None:
        if self._events:
            self._stirred.set()
