"""Plays one scenario under TAS and under Muster at once, a step at a time."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from threading import Condition

from e2e.cluster import kwok
from e2e.cluster.api import Json, has_condition, manifest
from e2e.cluster.objects import fake_node
from e2e.cluster.steps import SetupError
from e2e.cluster.world import World
from e2e.versus.judge import LATE_SECONDS
from e2e.versus.manifests import Manifests, priority_classes
from e2e.versus.observer import Observer
from e2e.versus.records import StepHistory
from e2e.versus.scenarios import Action, Scenario, Step
from e2e.versus.watches import Watches
from muster.api import keys
from muster.api.placement_policy import Holds
from tests import builders

_TICK_SECONDS = 1.05
"""Kueue orders by times in whole seconds, so no two steps may fall into the same one."""
_QUIET_SECONDS = 2.5
"""After this a job that waits on both sides will go on waiting. Kueue gathers changes twice, for 1 s."""
_PATIENCE_SECONDS = 25.0
_DRAIN_PATIENCE_SECONDS = 60.0
"""A Job replaces an evicted pod after 10 s, and three of them after 40 s."""


@dataclass(frozen=True)
class PlayedStep:
    history: StepHistory
    reasons: dict[str, str]
    """Why each job that waited under Muster at its end did so."""


class Arena:
    """What the scenarios share: a namespace for each side, Muster's check, a Topology, and the watches."""

    def __init__(self, world: World) -> None:
        self.world, self.tas_namespace = world, f"{world.name}-tas"
        world.add_namespace(self.tas_namespace, enabled=False)
        world.apply(builders.topology(world.name, builders.RACK, keys.HOSTNAME))
        for obj in (*priority_classes(world.namespace), *priority_classes(self.tas_namespace)):
            world.apply(obj)
        self.run = world.name[-4:] + "s"
        self.watches = Watches(world.api, self.run)
        self.is_closing = False

    def check(self) -> None:
        if self.is_closing:
            raise SetupError("the run is over")
        self.watches.check()
        self.world.muster.check()


@dataclass(frozen=True)
class _Side:
    manifests: Manifests
    observer: Observer


class Play:
    def __init__(self, arena: Arena, scenario: Scenario) -> None:
        self._arena, self._api, self._scenario = arena, arena.world.api, scenario
        self._changed, world, prefix = Condition(), arena.world, f"{arena.run}{scenario.seed}"
        self._sides = self._tas, self._muster = [
            _Side(manifests, Observer(manifests.prefix, self._changed))
            for manifests in (
                Manifests(scenario, f"{prefix}t-", arena.tas_namespace, topology=world.name),
                Manifests(scenario, f"{prefix}m-", world.namespace, check=world.name),
            )
        ]
        self._living: set[str] = set()
        self._cordoned: set[str] = set()
        self._made: list[Json] = []

    def play(self) -> list[PlayedStep]:
        """After each step the jobs that differ are ended, so that the next starts from equal states."""
        played = []
        try:
            self._set_up()
            for step in self._scenario.steps:
                if step.action is not Action.END or self._living.issuperset(step.names):
                    played.append(self._play(step))
                while step is not self._scenario.steps[-1] and (differing := self._differing()):
                    played.append(self._play(Step(Action.ALIGN, differing)))
        finally:
            self._clean_up()
        return played

    def _set_up(self) -> None:
        for side in self._sides:
            self._arena.watches.listeners[side.manifests.prefix] = side.observer.see
            for obj in (*map(fake_node, side.manifests.nodes()), *side.manifests.queues()):
                self._made.append(self._api.create(obj))

        def is_ready(side: _Side) -> bool:
            nodes, queues = (side.observer.objects[kind].values() for kind in ("Node", "LocalQueue"))
            usable = sum(not node["spec"].get("taints") for node in nodes)
            active = sum(has_condition(queue, "Active") for queue in queues)
            return (usable, active) == (len(self._scenario.nodes), len(self._scenario.queues))

        if not self._wait(lambda: 0.0 if all(map(is_ready, self._sides)) else None, 60):
            raise SetupError(f"the nodes and queues of seed {self._scenario.seed} did not become ready")

    def _play(self, step: Step) -> PlayedStep:
        names = set(step.names)
        with self._changed:
            drained = {
                job
                for side in self._sides
                for job, allocation in side.observer.running.items()
                if step.action is Action.DRAIN and names.intersection(allocation.nodes)
            }
        for side in self._sides:
            with self._changed:
                side.observer.begin_step(time.monotonic())
            self._act(side, step)
        began, least, patience = time.monotonic(), _TICK_SECONDS, _PATIENCE_SECONDS
        match step.action:
            case Action.SUBMIT:
                self._living |= names
            case Action.END | Action.ALIGN:
                self._living -= names
            case Action.DRAIN:
                self._cordoned |= names
                patience = _DRAIN_PATIENCE_SECONDS
            case Action.UNCORDON:
                self._cordoned -= names
            case Action.WAIT:
                least = Holds.model_construct().after_seconds + _TICK_SECONDS
        self._wait(lambda: self._end_of(step, began, least), least + patience)
        with self._changed:
            tas, muster = (
                side.observer.history(self._living, drained, has_settled=self._is_at_rest(side))
                for side in self._sides
            )
            waiting = self._living - self._muster.observer.running.keys()
            return PlayedStep(
                StepHistory(step, tas, muster, frozenset(self._living), frozenset(self._cordoned)),
                {job: self._muster.observer.reason(job) for job in sorted(waiting)},
            )

    def _act(self, side: _Side, step: Step) -> None:
        for name in step.names:
            if step.action is Action.SUBMIT:
                self._made.append(self._api.create(side.manifests.job(self._scenario.jobs[name])))
            elif step.action in (Action.END, Action.ALIGN):
                self._end(side, name, may_exit=step.action is Action.END)
            else:
                self._set_drained(side, side.manifests.prefix + name, step.action is Action.DRAIN)

    def _end(self, side: _Side, job: str, *, may_exit: bool) -> None:
        """A lone pod exits. Other jobs are deleted, since Kueue would free their quota a pod at a time."""
        namespace = side.manifests.namespace
        with self._changed:
            pods = side.observer.pods(job)
        if may_exit and pods and self._scenario.jobs[job].pods == 1:
            patch = {"metadata": {"annotations": {kwok.RUN_TIME: "0s"}}}
            self._api.patch("Pod", pods[0]["metadata"]["name"], patch, namespace)
        else:
            self._api.delete("Job", side.manifests.prefix + job, namespace)

    def _set_drained(self, side: _Side, node: str, is_drained: bool) -> None:
        self._api.patch("Node", node, {"spec": {"unschedulable": is_drained}})
        with self._changed:
            pods = [pod for job in self._living for pod in side.observer.pods(job)]
        namespace = side.manifests.namespace
        for name in (
            pod["metadata"]["name"] for pod in pods if is_drained and pod["spec"].get("nodeName") == node
        ):
            eviction = manifest("policy/v1", "Eviction", name, namespace)
            self._api.request("POST", self._api.path("Pod", name, namespace, "eviction"), json=eviction)

    def _end_of(self, step: Step, began: float, least: float) -> float | None:
        """When the step is over if nothing else happens. None while a side is busy."""
        if not all(map(self._is_at_rest, self._sides)):
            return None
        tas, muster = (side.observer.running.keys() for side in self._sides)
        quiet = _QUIET_SECONDS
        if tas != muster:
            quiet = LATE_SECONDS + _TICK_SECONDS
        elif tas == self._living:
            quiet = 0.0
        elif step.action is Action.SUBMIT and all(
            side.observer.is_answered(*step.names) for side in self._sides
        ):
            quiet = _TICK_SECONDS
        changed_at = max(began, *(side.observer.changed_at for side in self._sides))
        reserved_at = max(side.observer.reserved_at for side in self._sides)
        return max(changed_at + quiet, reserved_at + _TICK_SECONDS, began + least)

    def _is_at_rest(self, side: _Side) -> bool:
        ended = self._scenario.jobs.keys() - self._living
        return all(map(side.observer.is_at_rest, self._living)) and all(map(side.observer.is_over, ended))

    def _differing(self) -> tuple[str, ...]:
        """The jobs that do not run alike, or are stuck half way. The later ones come first."""
        tas, muster = self._tas.observer, self._muster.observer
        with self._changed:
            differing = [
                job
                for job in self._living
                if tas.running.get(job) != muster.running.get(job)
                or not (tas.is_at_rest(job) and muster.is_at_rest(job))
            ]
        return tuple(sorted(differing, key=self._scenario.rank, reverse=True))

    def _wait(self, end: Callable[[], float | None], patience: float) -> bool:
        """Wait until the time that `end` gives, asking it after each change. False if patience ends first."""
        deadline = time.monotonic() + patience
        with self._changed:
            while (now := time.monotonic()) < deadline:
                self._arena.check()
                if (due := end()) is not None and due <= now:
                    return True
                self._changed.wait(min(due or deadline, deadline) - now)
        return False

    def _clean_up(self) -> None:
        """Waiting jobs go first, lest they start. Kueue keeps a queue until its Workloads have gone."""
        with self._changed:
            running = {side.manifests.prefix + job for side in self._sides for job in side.observer.running}
        jobs = [obj for obj in self._made if obj["kind"] == "Job"]
        for job in sorted(jobs, key=lambda job: job["metadata"]["name"] in running):
            self._delete(job)
        self._living.clear()
        with suppress(SetupError):
            self._wait(lambda: 0.0 if all(map(self._is_at_rest, self._sides)) else None, _PATIENCE_SECONDS)
        for obj in reversed(self._made):
            if obj["kind"] != "Job":
                self._delete(obj)
        for side in self._sides:
            self._arena.watches.listeners.pop(side.manifests.prefix, None)

    def _delete(self, obj: Json) -> None:
        self._api.delete(obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace"))
