"""The same nodes and jobs through plain Kueue, Kueue TAS and Muster, on one real cluster.

    python -m e2e.bench.peers [--nodes 1000] [--rounds 3] [--only MEASURE] [--shipped-limits]

In each round the contenders take turns, in another order. All have their default settings.
"""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from random import Random

import numpy as np

from e2e.bench.contenders import CONTENDERS, MUSTER, POOL, TAS, Turn, turn_of
from e2e.bench.speed import (
    BACKLOG,
    BURST,
    CPU,
    GANG,
    RACK_SIZE,
    REQUESTS,
    REST_SECONDS,
    Results,
    gang,
    time_backlog,
    time_gangs,
)
from e2e.cluster import objects
from e2e.cluster.api import manifest
from e2e.cluster.local import local_cluster, run_folder
from e2e.cluster.muster import LocalMuster
from e2e.cluster.site import Site
from e2e.cluster.steps import run_command, step
from muster.cli.table import render
from muster.sim.baselines import least_free, tiers_of
from tests.builders import Role, jobset, node, pod, template

_BLOCK_SIZE = 128
_FITTING, _NOT_FITTING, _QUIET_SECONDS = 30, 10, 10
_FRAGMENTED_GANGS = [(pods, gpus) for pods in (3, 5, 7, 9, 12, 16, 24, 32, 48, 64) for gpus in (4, 8)]
_CASE = "bench.muster.dev/case"


def path_of(number: int) -> tuple[str, str, str]:
    return f"b{number // _BLOCK_SIZE:03}", f"r{number // RACK_SIZE:04}", f"n{number:05}"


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


def start_tight_gangs(turn: Turn, results: Results) -> None:
    for case in (cases := list(tight_cases())):
        where = {"labels": {"job": case.name}, "nodeSelector": {_CASE: case.name}}
        turn.submit(jobset(case.name, *(Role(f"r{cpu}", template(cpu, **where), n) for cpu, n in case.roles)))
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
        turn.bindings.wait_for_quiet(0.5)  # for the contender to see that the pods have gone


def report(results: Results, contenders: Sequence[str]) -> None:
    def share(values: list[float]) -> str:
        return f"{sum(values):.0f} of {len(values)}"

    def middle(values: list[float]) -> str:
        if not values:
            return "-"
        return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"

    measures = [
        ("single", f"One {GANG}-pod gang, submitted to bound, s", middle),
        ("burst", f"Burst of {BURST} gangs, pods/s", middle),
        ("backlog", f"The same behind {BACKLOG:,} gangs that do not fit", middle),
        ("rest", f"Writes in {REST_SECONDS} s while those wait", middle),
        ("return", "A further gang that waits, room freed to bound, s", middle),
        *((key, key, middle) for key in sorted(results) if key.startswith((CPU, REQUESTS))),
        ("started", "Tight gangs that fit and start", share),
        ("half", "Tight gangs left half bound", share),
        ("racks", "Racks a gang, mean", lambda values: f"{statistics.mean(values):.2f}"),
    ]
    rows = [
        [title, *(show(results[key][c]) for c in contenders)]
        for key, title, show in measures
        if key in results
    ]
    print(render(["MEASURE", *map(str.upper, contenders)], rows))
    if not {TAS, MUSTER} <= set(contenders):
        return
    if "backlog" in results:
        ratio = statistics.median(results["backlog"][MUSTER]) / statistics.median(results["burst"][MUSTER])
        print(f"Muster behind the backlog / without: {ratio:.2f}")
    for key in (key for key in ("single", "burst", "backlog") if key in results):
        ratio = statistics.median(results[key][MUSTER]) / statistics.median(results[key][TAS])
        print(f"Muster / TAS, {key}: {ratio:.2f}")
    if "racks" in results:
        excess = np.array(results["racks"][MUSTER]) - results["racks"][TAS]
        print(
            f"Muster spans more racks than TAS for {sum(excess > 0)} gangs, and fewer for {sum(excess < 0)}"
        )
        print(f"The simulator's least-free chose the very nodes of TAS for {share(results['model'][TAS])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3, help="of the two measures of speed")
    parser.add_argument("--only", choices=("speed", "backlog", "tight", "racks"))
    parser.add_argument("--shipped-limits", action="store_true", help="keep each program's own request rate")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    args = parser.parse_args()
    if args.nodes < BURST * GANG or args.rounds < 1:
        parser.error(f"it takes at least {BURST * GANG} nodes and one round")
    results: Results = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        folder = stack.enter_context(run_folder())
        site = stack.enter_context(local_cluster(folder, has_shipped_limits=args.shipped_limits))
        muster, names = LocalMuster(site), (f"turn-{number}" for number in count())

        def turns(title: str, shift: int = 0) -> Iterator[Turn]:
            for each in np.roll(args.contenders, shift).tolist():
                with step(f"{title}: {each}"), turn_of(site, muster, each, next(names)) as turn:
                    yield turn

        with step(f"Adding {args.nodes:,} nodes"):
            paths = map(path_of, range(args.nodes))
            objects.add_nodes(
                site.api, [node(n, 96, "1Ti", 8, block=b, rack=r, labels=POOL) for b, r, n in paths]
            )
        for number in range(args.rounds if args.only in (None, "speed") else 0):
            for turn in turns(f"Speed, round {number + 1}", number):
                time_gangs(turn, results)
        if args.only in (None, "backlog"):
            for turn in turns("The burst behind a backlog"):
                time_backlog(turn, results, args.rounds)
        if args.only in (None, "racks"):
            free = fragment(site, args.nodes)
            for turn in turns("Racks on a fragmented cluster"):
                count_racks(turn, results, free)
        if args.only in (None, "tight"):
            pools = [(case.name, i, cpu) for case in tight_cases() for i, cpu in enumerate(case.nodes)]
            small = [node(f"{c}-{i}", cpu, block=c, rack=c, labels=POOL | {_CASE: c}) for c, i, cpu in pools]
            objects.add_nodes(site.api, small)
            for turn in turns("Tight gangs"):
                start_tight_gangs(turn, results)
    report(results, args.contenders)


if __name__ == "__main__":
    run_command(main)
