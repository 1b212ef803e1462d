"""One run: waves of gangs with an outage in each, then calm, the deletion of all jobs, and the verdict."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from random import Random

from e2e.chaos import load
from e2e.chaos.checker import Terms, Verdict, check
from e2e.chaos.meddling import DELETED, DRAINED, FOREIGN, REMOVED, Meddler
from e2e.chaos.outages import Failover, Outages
from e2e.chaos.records import Change, Placement, Workload
from e2e.chaos.stage import Stage
from e2e.cluster.muster import LocalMuster
from e2e.cluster.steps import WaitTimeout, say, step
from e2e.cluster.world import World

FEWEST_GANGS = 35
GAUGES = ("muster_booked_slots", "muster_held_nodes")

_GANGS_A_ROUND = 170  # a round has one outage of each kind
_LEAD_SECONDS = (1.0, 3.0)
_SUBMIT_SECONDS = 5.0
_STALL_SECONDS = 150.0


@dataclass(frozen=True, slots=True)
class Result:
    history: list[Change]
    terms: Terms
    verdict: Verdict
    faults: dict[str, int]
    failovers: list[Failover]
    expired_watches: int
    gauges: dict[str, float]
    events: Counter[str]
    """Muster's, by reason."""

    def problems(self) -> list[str]:
        began = self.history[0].at
        problems = [f"{each.kind} at {each.at - began:.1f} s: {each.text}" for each in self.verdict.findings]
        problems += [f"{name} is {value:g} at the end" for name, value in self.gauges.items() if value]
        return problems + [f"this never happened: {name}" for name, count in self.faults.items() if not count]


class Run:
    def __init__(
        self, world: World, muster: LocalMuster, seed: int, gangs: int, *, has_devices: bool = False
    ) -> None:
        self._world, self._random = world, Random(f"faults {seed}")
        muster.start("controller", 1, wait=False)
        self._stage = Stage(world)
        self._outages = Outages(self._stage, muster, Random(f"outages {seed}"))
        rounds, kinds = max(round(gangs / _GANGS_A_ROUND), 1), list(self._outages.faults)
        self._order = [kind for _ in range(rounds) for kind in self._random.sample(kinds, len(kinds))]
        nodes = 8 * max(round(gangs / len(self._order) / 6), 1)
        load.furnish(world, nodes)
        if has_devices:
            load.publish_devices(world, nodes)
        self._gangs = load.gangs(seed, gangs, load.share_quota(world, nodes), has_devices=has_devices)
        self._meddler = Meddler(self._stage, nodes, hurried=rounds == 1, has_devices=has_devices)
        self._tasks: list[Future[None]] = []

    def play(self) -> Result:
        stage, outages = self._stage, self._outages
        with self._logged(), stage.running() as pool:
            outages.leader()
            stage.submit(load.service(self._world.queue))
            for number in range(len(self._order)):
                self._wave(pool, number)
            with step("Waiting for the jobs to finish"):
                self._work_off(lambda left: not left or all(task.done() for task in self._tasks))
                stage.calm.set()
                for task in self._tasks:
                    task.result()
                self._work_off(lambda left: not left)
                gauges = self._gauges()
            terms = Terms(load.REPAIR_SECONDS, time.monotonic(), outages.outages, stage.gangs)
            with step("Deleting them"):
                self._clear()
                gauges = {name: max(value, gauges[name]) for name, value in self._gauges().items()}
        history = stage.recorder.changes
        faults = {name: stage.faults.count(name) for name in (*outages.faults, *self._meddler.faults)}
        ours = (e for e in self._world.list("Event") if "muster" in e.get("source", {}).get("component", ""))
        events = Counter(each["reason"] for each in ours)
        verdict = check(history, terms)
        return Result(
            history, terms, verdict, faults, outages.failovers, outages.expired_watches, gauges, events
        )

    @contextmanager
    def _logged(self) -> Iterator[None]:
        try:
            yield
        finally:
            lines, logs = (
                (self._outages.outages, *self._stage.recorder.changes),
                self._world.site.processes.logs,
            )
            (logs / "history.log").write_text("".join(f"{each}\n" for each in lines))

    def _wave(self, pool: ThreadPoolExecutor, number: int) -> None:
        waves, fault, random = len(self._order), self._order[number], self._random
        gangs = self._gangs[len(self._gangs) * number // waves : len(self._gangs) * (number + 1) // waves]
        self._work_off(lambda left: left <= 3 * len(gangs))
        say(f"==> Wave {number + 1} of {waves}, {len(self._stage.unfinished())} gangs unfinished: {fault}")
        submitted = pool.submit(self._submit, gangs)
        meddling = [FOREIGN] * (1 + len(gangs) // 8) + [DELETED]
        if number < waves - 2:  # the last would only add a back-off to the run's length
            meddling.append((DRAINED, REMOVED)[number % 2])
        self._tasks += [pool.submit(self._meddler.strike, each, Random(random.random())) for each in meddling]
        time.sleep(random.uniform(*_LEAD_SECONDS))
        self._outages.faults[fault]()
        self._stage.faults.append(fault)
        submitted.result()

    def _submit(self, gangs: list[load.Gang]) -> None:
        began = time.monotonic()
        for i, gang in enumerate(gangs):
            if self._stage.over.wait(began + _SUBMIT_SECONDS * i / len(gangs) - time.monotonic()):
                return
            self._stage.submit(gang)

    def _work_off(self, enough: Callable[[int], bool]) -> None:
        """Wait for as long as gangs keep finishing. If they stop, the checker names those that are left."""
        with suppress(WaitTimeout):
            while not enough(left := len(self._stage.unfinished())):
                self._world.wait(
                    lambda: (now := len(self._stage.unfinished())) < left or enough(now),
                    timeout=_STALL_SECONDS,
                )

    def _gauges(self) -> dict[str, float]:
        def read() -> dict[str, float]:
            leader = self._outages.leader()
            return {name: self._outages.metric(leader, name) for name in GAUGES}

        with suppress(WaitTimeout):
            self._world.wait(lambda: not any(read().values()))
        return read()

    def _clear(self) -> None:
        """As their owners would. The Workloads and Placements have to go by themselves."""
        world, seen = self._world, self._stage.recorder
        for kind in ("Deployment", "JobSet", "Job", "Pod"):
            self._stage.insist(partial(world.delete, kind, ""))
        with suppress(WaitTimeout):
            world.wait(
                lambda: not seen.current(Placement) and not seen.current(Workload), timeout=_STALL_SECONDS
            )
