"""Whether one contender starts gangs that barely fit, and on how many racks it puts those that prefer one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from random import Random

import numpy as np

from e2e.bench.contenders import TAS, Results, Turn
from e2e.bench.queues import POOL
from e2e.bench.speed import RACK_SIZE, await_rest, gang
from e2e.cluster.api import Objects, manifest
from e2e.cluster.site import Site
from muster.sim.baselines import least_free, tiers_of
from tests.builders import Role, jobset, node, pod, template

_BLOCK_SIZE = 128
_FITTING, _NOT_FITTING, _QUIET_SECONDS = 30, 10, 10
_FRAGMENTED_GANGS = [(pods, gpus) for pods in (3, 5, 7, 9, 12, 16, 24, 32, 48, 64) for gpus in (4, 8)]
_CASE = "bench.muster.dev/case"


def path_of(number: int) -> tuple[str, str, str]:
    return f"b{number // _BLOCK_SIZE:03}", f"r{number // RACK_SIZE:04}", f"n{number:05}"


def gpu_nodes(count: int) -> Objects:
    return [node(n, 96, "1Ti", 8, block=b, rack=r, labels=POOL) for b, r, n in map(path_of, range(count))]


@dataclass(frozen=True)
class Case:
    """A gang, and a pool of nodes to itself that it would fill to nine tenths or more."""

    name: str
    nodes: tuple[int, ...]
    roles: tuple[tuple[int, int], ...]
    """CPU a pod, and pods."""

    @property
    def pods(self) -> list[int]:
        return [cpu for cpu, pods in self.roles for _ in range(pods)]


def packs(pods: Sequence[int], free: tuple[int, ...]) -> bool:
    """By exhaustive search."""
    return not pods or any(
        room >= pods[0] and packs(pods[1:], (*free[:i], room - pods[0], *free[i + 1 :]))
        for i, room in enumerate(free)
    )


def tight_cases() -> Iterator[Case]:
    draw, wanted, numbers = Random(1), {True: _FITTING, False: _NOT_FITTING}, count()
    while any(wanted.values()):
        nodes = tuple(draw.randint(6, 12) for _ in range(draw.randint(2, 4)))
        roles = tuple((cpu, draw.randint(1, 3)) for cpu in draw.sample(range(2, 8), draw.randint(2, 3)))
        case = Case("", nodes, roles)
        if 0.9 * sum(nodes) <= sum(case.pods) <= sum(nodes) and wanted[fits := packs(case.pods, nodes)]:
            wanted[fits] -= 1
            yield Case(f"case-{next(numbers)}", nodes, roles)


def tight_nodes() -> Objects:
    pools = [(case.name, i, cpu) for case in tight_cases() for i, cpu in enumerate(case.nodes)]
    return [node(f"{c}-{i}", cpu, block=c, rack=c, labels=POOL | {_CASE: c}) for c, i, cpu in pools]


def start_tight_gangs(turn: Turn, results: Results) -> None:
    for case in (cases := list(tight_cases())):
        where = {"labels": {"job": case.name}, "nodeSelector": {_CASE: case.name}}
        turn.submit(jobset(case.name, *(Role(f"r{cpu}", template(cpu, **where), n) for cpu, n in case.roles)))
    await_rest(turn, grace=0)
    turn.bindings.wait_for_quiet(_QUIET_SECONDS)
    for case in cases:
        bound = len(turn.bindings.nodes(case.name))
        results["half"][turn.contender].append(0 < bound < len(case.pods))
        if packs(case.pods, case.nodes):
            results["started"][turn.contender].append(bound == len(case.pods))


def fragment(site: Site, nodes: int) -> list[int]:
    """Has foreign pods take all of two nodes in five and half of one. Gives each node's free GPUs."""
    draw = Random(1)
    free = [draw.choice((0, 0, 4, 8, 8)) for _ in range(nodes)]
    site.api.apply(manifest("v1", "ServiceAccount", "default", "default"))
    for number in (number for number in range(nodes) if free[number] < 8):
        site.api.create(pod(f"foreign-{number}", template(gpus=8 - free[number]), node=path_of(number)[-1]))
    return free


def count_racks(turn: Turn, results: Results, free: list[int]) -> None:
    tiers = tiers_of([path_of(number) for number in range(len(free))])
    for pods, gpus in _FRAGMENTED_GANGS:
        turn.submit(gang(turn, name := f"gang-{pods}-of-{gpus}", pods, gpus))
        turn.bindings.wait(name, pods)
        numbers = sorted(int(each[1:]) for each in turn.bindings.nodes(name))
        results["racks"][turn.contender].append(len({path_of(number)[1] for number in numbers}))
        if turn.contender == TAS:
            modelled = least_free(np.array(free) // gpus, tiers, pods, level=1)
            results["model"][TAS].append(sorted(modelled or ()) == numbers)
        turn.clear()
        turn.bindings.wait_for_quiet(1)  # for the contender to see that the pods have gone
