"""What one contender evicts from a crowded cluster so that one urgent gang starts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from random import Random

from ortools.sat.python import cp_model

from e2e.bench.contenders import Results, Turn
from e2e.bench.packing import path_of
from e2e.cluster.api import Json, manifest
from e2e.cluster.objects import is_running
from e2e.cluster.steps import wait_for
from tests.builders import HOSTNAME, Role, job, jobset, template

NODES, PATIENCE_SECONDS = 16, 60
_URGENT_GANGS = ((1, 8), (2, 8), (4, 8), (6, 4))
"""Pods, and GPUs a pod."""
_PRIORITIES = {"bench-low": 10, "bench-urgent": 90}  # KAI evicts nothing of 100 or more


@dataclass(frozen=True)
class Running:
    """A job of low priority, with a pod on each of its nodes."""

    gpus: int
    nodes: tuple[int, ...]


def crowd(seed: int) -> list[Running]:
    """Each node has up to 3 GPUs free. One job in four is a gang of two to four pods."""
    draw, jobs = Random(seed), []
    room = [8 - draw.choice((0, 0, 1, 2, 3)) for _ in range(NODES)]
    while any(room):
        gpus, pods = draw.choice((1, 2, 2, 4, 4, 8)), draw.randint(2, 4) if draw.random() < 0.25 else 1
        if len(open_nodes := [number for number in range(NODES) if room[number] >= gpus]) >= pods:
            jobs.append(Running(gpus, tuple(draw.sample(open_nodes, pods))))
            for number in jobs[-1].nodes:
                room[number] -= gpus
    return jobs


def fewest_gpus(jobs: Sequence[Running], pods: int, gpus: int) -> int:
    """Of whole jobs whose eviction makes the room. The model shares nothing with Muster's."""
    model = cp_model.CpModel()
    goes = [model.new_bool_var("") for _ in jobs]
    placed = [model.new_int_var(0, 8 // gpus, "") for _ in range(NODES)]
    model.add(sum(placed) == pods)
    for number in range(NODES):
        staying = (
            each.gpus * (1 - gone) for each, gone in zip(jobs, goes, strict=True) if number in each.nodes
        )
        model.add(sum(staying) + gpus * placed[number] <= 8)
    model.minimize(sum(each.gpus * len(each.nodes) * gone for each, gone in zip(jobs, goes, strict=True)))
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    assert solver.solve(model) == cp_model.OPTIMAL
    return round(solver.objective_value)


def count_evictions(turn: Turn, results: Results, seed: int) -> None:
    """Each urgent gang meets the same cluster: it is deleted afterwards, and its victims are put back."""
    for name, value in _PRIORITIES.items():
        turn.api.apply(manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value))
    names = (f"low-{seed}-{number}" for number in count())
    running: dict[str, Running] = {}
    missing = jobs = crowd(seed)
    total = sum(len(each.nodes) for each in jobs)
    for pods, gpus in _URGENT_GANGS:
        for each in missing:
            running[name := next(names)] = each
            turn.submit(_pinned(name, each))
        for name, each in running.items():
            turn.bindings.wait(name, len(each.nodes))
        wait_for(lambda: sum(map(len, _pods(turn).values())) == total, "all pods to run", 300)
        turn.bindings.wait_for_quiet(2)
        before = _pods(turn)
        name = f"urgent-{seed}-{pods}-of-{gpus}"
        turn.submit(
            job(name, template(gpus, gpus=gpus, labels={"job": name}, priorityClassName="bench-urgent"), pods)
        )
        has_started = turn.bindings.bound_at(name, pods, PATIENCE_SECONDS) is not None
        turn.bindings.wait_for_quiet(3)
        after = _pods(turn)
        lost = {victim: len(uids - after[victim]) for victim, uids in before.items() if uids - after[victim]}
        figures = {
            "urgent": has_started,
            "stopped jobs": len(lost),
            "evicted pods": sum(lost.values()),
            "evicted GPUs": sum(running[victim].gpus * number for victim, number in lost.items()),
            "stopped GPUs": sum(running[victim].gpus * len(running[victim].nodes) for victim in lost),
            "fewest GPUs": fewest_gpus(jobs, pods, gpus),
        }
        for key, figure in figures.items():
            results[key][turn.contender].append(figure)
        turn.clear(name, *lost)
        missing = [running.pop(victim) for victim in lost]
    turn.clear()


def _pinned(name: str, running: Running) -> Json:
    def on(number: int) -> Json:
        where = {"labels": {"job": name}, "nodeSelector": {HOSTNAME: path_of(number)[-1]}}
        return dict(template(running.gpus, gpus=running.gpus, priorityClassName="bench-low", **where))

    roles = [Role(f"on-{number}", on(number)) for number in running.nodes]
    return dict(jobset(name, *roles) if len(roles) > 1 else job(name, roles[0].template))


def _pods(turn: Turn) -> dict[str, set[str]]:
    """The UIDs of those that run, by job."""
    found = defaultdict(set)
    for pod in filter(is_running, turn.api.list("Pod", turn.name)):
        found[pod["metadata"]["labels"]["job"]].add(pod["metadata"]["uid"])
    return found
