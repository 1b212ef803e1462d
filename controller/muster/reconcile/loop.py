"""Drives the planner from the cluster's watches. A standby takes in the same changes, and decides nothing."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from muster.cache.writes import Effect, Event, Key, Write
from muster.core.cycle import KINDS, Change, Planner
from muster.kube import resources
from muster.kube.client import Client, Object, decode_whole
from muster.kube.lease import Lease
from muster.kube.reflector import Reflector
from muster.kube.slim import DECODERS
from muster.reconcile.journal import record
from muster.reconcile.metrics import Metrics
from muster.reconcile.pacing import Pacer
from muster.reconcile.watchdog import Watchdog
from muster.reconcile.writes import Target, Writer

_HOLD_BOOKINGS = ("Workload", "Placement")
"""A pod is pinned only as its stored Placement says, so these show all that a leader has promised."""
_DECIDE_ROOM = ("Node", "Pod", "PodDisruptionBudget")
"""While one of these is not watched, a plan could take room that has gone, or evict against a budget."""
_UNWATCHED_PAUSE_SECONDS = 0.25

log = logging.getLogger(__name__)


class Loop:
    """Watches and writes only queue things. The planner runs in a thread, where nothing else touches it."""

    def __init__(
        self,
        client: Client,
        lease: Lease,
        tasks: asyncio.TaskGroup,
        metrics: Metrics,
        watchdog: Watchdog,
        *,
        shadow: bool,
    ) -> None:
        self.has_led = asyncio.Event()
        self._lease, self._tasks, self._metrics = lease, tasks, metrics
        self._planner, self._watchdog = Planner(watchdog.clock, shadow=shadow), watchdog
        self._changes: dict[Target, Object | None] = {}
        self._revisit: set[Target] = set()
        self._stirred = asyncio.Event()
        self._pacer = Pacer()
        self._gains = 0
        self._reflectors = {
            kind: Reflector(
                client,
                resources.BY_KIND[kind],
                partial(self._on_change, kind),
                optional=optional,
                decode=DECODERS.get(kind, decode_whole),
                on_error=metrics.watch_errors.labels(kind).inc,
                on_synced=self._stirred.set,
            )
            for kind, optional in KINDS.items()
        }
        self._watches: dict[str, asyncio.Task[None]] = {}
        fenced = client.fenced(lease.seconds_left)
        self._writer = Writer(fenced, tasks, metrics, self._version_of, self._on_free, self._on_echo_due)
        metrics.follow(lease, self._reflectors)

    def unsynced(self) -> list[str]:
        return [kind for kind, reflector in self._reflectors.items() if not reflector.synced.is_set()]

    async def run(self) -> None:
        """Runs until it is cancelled. It stands for election only once every kind has been listed."""
        self._watches = {kind: self._tasks.create_task(each.run()) for kind, each in self._reflectors.items()}
        await self._sync()
        log.info("caches are synced")
        gc.freeze()  # spares the collector from walking the libraries and the first listing again and again
        self._tasks.create_task(self._lease.run(self._on_gain))
        while True:
            while not self._lease.seconds_left():
                await self._observe()
            await self._lead()

    async def hand_over(self) -> dict[str, int]:
        """Once `run` has ended: how far each kind's watch must have come to show all that was promised."""
        self._lease.stop_writing()
        written = await self._writer.drain(_HOLD_BOOKINGS)
        seen = {kind: self._reflectors[kind].last_change() for kind in written if self.has_led.is_set()}
        return {kind: max(version, written[kind]) for kind, version in seen.items() if version}

    async def _lead(self) -> None:
        """For as long as the lease holds without a lapse."""
        gains = self._gains
        if not self.has_led.is_set():
            self._metrics.leader_changes.inc()
            await self._catch_up()
        self._planner.resume()
        while self._lease.seconds_left() and gains == self._gains:
            began = time.monotonic()
            await self._advance()
            pause = self._pacer.pause_after(began, time.monotonic())
            self.has_led.set()
            due = self._planner.backlog.due_at()
            if not all(self._reflectors[kind].is_current() for kind in _DECIDE_ROOM):
                await asyncio.sleep(_UNWATCHED_PAUSE_SECONDS)  # a batch that is due would leave no rest
            elif due is not None and due <= time.time():
                self._carry_out(await self._step(self._planner.solve))
            await self._rest(0 if self._planner.is_releasing_waves else pause)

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
            await self._observe()

    async def _observe(self) -> None:
        await self._stirred.wait()
        changes = self._take_changes()
        for effect in await self._step(partial(self._planner.observe, changes), len(changes)):
            record(effect, self._metrics)

    async def _advance(self) -> None:
        if not self._reflectors["Pod"].is_current():  # a pod that seems stuck may long be running
            self._planner.restart_time_limits()
        changes, revisit, self._revisit = self._take_changes(), self._revisit, set()
        self._carry_out(await self._step(partial(self._planner.advance, changes, revisit), len(changes)))

    async def _step(self, step: Callable[[], list[Effect]], changes: int = 0) -> list[Effect]:
        return await self._watchdog.run(step, changes + len(self._planner.books.records))

    def _take_changes(self) -> list[Change]:
        self._stirred.clear()
        changes, self._changes = self._changes, {}
        return [(*target, obj) for target, obj in changes.items()]

    async def _rest(self, pause: float) -> None:
        """Until the planner's alarm, or until the pause is over and something has changed."""
        alarm = self._planner.alarm()
        with suppress(TimeoutError):
            async with asyncio.timeout(None if alarm is None else alarm - time.time()):
                await asyncio.sleep(pause)
                await self._stirred.wait()

    def _carry_out(self, effects: list[Effect]) -> None:
        for effect in effects:
            match effect:
                case Write():
                    self._writer.submit(effect)
                case Event():
                    self._writer.post(effect)
                case _:
                    record(effect, self._metrics)
        self._metrics.show_planner(self._planner)

    def _on_gain(self) -> None:
        self._gains += 1
        self._stirred.set()

    def _on_change(self, kind: str, key: Key, obj: Object | None) -> None:
        self._changes[kind, key] = obj
        self._writer.saw_change((kind, key))
        self._stirred.set()

    def _on_free(self, target: Target) -> None:
        self._revisit.add(target)
        self._stirred.set()

    def _on_echo_due(self, target: Target) -> None:
        self._reflectors[target[0]].expect_news()

    def _version_of(self, target: Target) -> str:
        return self._reflectors[target[0]].version_of(target[1])
