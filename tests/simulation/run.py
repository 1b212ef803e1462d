"""One seed's run: gangs come while faults strike, the faults stop, and everything must come to an end."""

import math
import random
from collections import Counter
from dataclasses import dataclass, replace

import msgspec

from muster.cli.memory import collecting_seldom
from muster.core.events import Changed
from muster.kube.slim import DECODERS
from muster.solver.cpsat import engine
from muster.standins.apiserver import ApiServer
from muster.standins.clock import Clock
from muster.standins.cluster import start_cluster
from muster.standins.objects import condition, is_true
from muster.standins.scheduler import Scheduler
from tests.simulation.checker import PLACEHOLDERS, Checker, Violation
from tests.simulation.devices import DeviceScheduler
from tests.simulation.edits import Edits
from tests.simulation.faults import Faults
from tests.simulation.history import History
from tests.simulation.load import Load, admit_pod
from tests.simulation.races import Races
from tests.simulation.scenario import START, Scenario
from tests.simulation.steering import SteeringChecker
from tests.simulation.stranded import Stranded
from tests.simulation.webhooks import Webhooks

GANGS = 25
_STALL_SECONDS = 900.0
"""The longest that it may take, once the faults have stopped, until the next gang finishes."""
_SETTLE_SECONDS = 240.0
_MOST_EVENTS = 400_000


@dataclass(frozen=True)
class Result:
    seed: int
    counts: Counter
    violation: Violation | None


def simulate(seed, write_line=None, *, full_rebuild=False, stress=()):
    """`stress` names faults, "load" or "devices", to have far more of than the seed would."""
    run, token = Run(seed, write_line, full_rebuild, stress), engine.ENGINE.set(_solve_without_wall_clock)
    try:
        with collecting_seldom():
            run.play()
    except Violation as violation:
        run.history.fault("VIOLATION", violation)
        return Result(seed, run.counts, violation)
    finally:
        engine.ENGINE.reset(token)
    return Result(seed, run.counts, None)


def _solve_without_wall_clock(model, limits):
    return engine.solve_here(model, replace(limits, seconds=math.inf))


class Run:
    def __init__(self, seed, write_line, full_rebuild, stress):
        self.full_rebuild, self.stress = full_rebuild, stress
        self.rng, self.counts = random.Random(seed), Counter(gangs=GANGS)
        self.scenario = Scenario(seed, self.rng, wants_devices="devices" in stress)
        self.clock = Clock(START, lambda program: self.faults.delay(program))
        self.api = ApiServer(self.clock, admit_pod)
        self.history = History(self.api, write_line)
        self.checker = Checker(self.api, self.counts, has_autoscaler=bool(self.scenario.node_groups))
        self.steering, self.edits = SteeringChecker(self), Edits(self)
        self.faults = Faults(self)
        self.races = Races(self)
        self.api.watch("", self._on_change)
        has_devices = self.scenario.has_devices
        start_cluster(self.api, self.scenario.node_groups, DeviceScheduler if has_devices else Scheduler)
        for obj in self.scenario.objects():
            self.api.create(obj)
        self.webhooks = Webhooks(self.api)
        seconds_apart = 3 if "load" in stress else self.scenario.seconds_apart
        self.load = Load(self.api, self.rng, self.counts, GANGS, seconds_apart, has_devices=has_devices)

    def play(self):
        self.counts.update(f"seeds with {feature}" for feature in self.scenario.features())
        self.faults.start()
        self._run_until(self.load.last_arrival + 30)
        self.faults.is_on = False
        self.history.fault("none", "from here on")
        stranded, left, deadline = Stranded(self), math.inf, math.inf
        while self.load.unfinished and self.clock.now < deadline:
            if len(self.load.unfinished) < left:
                left, deadline = len(self.load.unfinished), self.clock.now + _STALL_SECONDS
            self._run_until(self.clock.now + 5)
            stranded.look()
        if self.load.unfinished:
            raise Violation("Not finished", ", ".join(self.load.unfinished))
        self._run_until(self.clock.now + _SETTLE_SECONDS)
        self._check_nothing_is_left()

    def _check_nothing_is_left(self):
        left = [f"{b.kind} on {b.node} for {b.owner}" for b in self.faults.leader.core.state.ledger.all()]
        for kind in ("Placement", "Workload", "Pod", "PodTemplate", "ProvisioningRequest"):
            left += [
                f"{kind} {key[1]}" for key in self.api.all(kind) if kind != "Pod" or key[0] == PLACEHOLDERS
            ]
        if left:
            raise Violation("Left behind", ", ".join(left))

    def as_watched(self, kind, obj):
        """As the controller's watch decodes it, without the fields that it drops."""
        return DECODERS[kind](msgspec.json.encode(obj)) if obj and kind in DECODERS else obj

    def _run_until(self, end):
        while self.clock.next_at <= end:
            self.clock.run_next()
            self.counts["events"] += 1
            if self.counts["events"] > _MOST_EVENTS:
                raise Violation("No rest", f"{_MOST_EVENTS} events")
        self.clock.now = end

    def _on_change(self, change):
        if watches := [p.watches[change.kind] for p in self.faults.processes if change.kind in p.watches]:
            event = Changed(change.kind, change.key, self.as_watched(change.kind, change.new))
            for watch in watches:
                watch.put(change.version, event)
        for happening in _happenings(change) if change.new else ():
            self.counts[happening] += 1


def _happenings(change):
    """What the load is meant to bring about, as the API server shows it."""
    old, new = change.old or {"spec": {}}, change.new
    if change.kind == "Workload":
        if is_true(new, "Evicted") and not is_true(old, "Evicted"):
            yield f"evicted: {condition(new, 'Evicted')['reason']}"
        if is_true(new, "Admitted") and not is_true(old, "Admitted") and change.key[1].startswith("extra-"):
            yield "extra pod admitted"
    elif change.kind == "Placement" and "hold" in new["spec"] and "hold" not in old["spec"]:
        yield f"hold: {new['spec']['hold']['reason']}"
    elif change.old is None and change.key[0] == PLACEHOLDERS:
        yield f"made: {change.kind} for a {new['metadata']['labels']['muster.dev/placeholder']}"
    elif change.old is None and change.kind == "Node" and change.key[1].startswith("new-"):
        yield "node added by the autoscaler"
