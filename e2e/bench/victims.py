"""Victims and holds on uneven clusters, beside two peers: `python -m e2e.bench.victims`."""

import argparse
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from random import Random

import numpy as np

from e2e.bench import loads, uneven
from e2e.bench.preemption import settings_for, with_the_whole_model
from e2e.bench.tight import any_fit
from muster.cli.table import render
from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.plan import Plan
from muster.model.victims import Displacement, QuotaLimits, Victim, costs_of, node_pods_of
from muster.solver.displace import displace
from muster.solver.search import sparing
from muster.solver.settings import Settings

_WHOLE_MODEL_SECONDS, _WHOLE_MODEL_NODES = 5.0, 100

Instance = tuple[Cluster, Gang, list[Victim]]


def preemption(nodes: int, rng: Random, slice_sizes: Sequence[int] = ()) -> Instance:
    """A gang of up to four roles of large pods, which lacks room for one on 5 to 20% of the nodes."""
    cluster, victims = uneven.uneven_cluster(nodes, rng, widest=rng.choice((1, 4)))
    shapes = [loads.shape(rng.randint(48, 72), rng.randint(256, 512), rng.choice((6, 8))) for _ in range(4)]
    shapes = shapes[: rng.randint(1, 4)]
    sizes = [rng.choice(slice_sizes) if slice_sizes else 1 for _ in shapes]
    room = uneven.planted_counts(cluster, shapes, sizes, rng)
    lacking = (rng.randint(nodes // 20, nodes // 5) // len(shapes) for _ in shapes)
    counts = [pods + more + size for pods, more, size in zip(room, lacking, sizes, strict=True)]
    return cluster, uneven.gang_of(shapes, sizes, counts), victims


def small_pods_in_slices(nodes: int, rng: Random) -> Instance:
    """Of two to eight roles, several pods to a node, and half as many again as a random packing has."""
    cluster, victims = uneven.uneven_cluster(nodes, rng, widest=rng.choice((1, 4)))
    shapes = uneven.role_shapes(rng, rng.randint(2, 8))
    sizes = [rng.choice((2, 4, 6, 8)) for _ in shapes]
    return (
        cluster,
        uneven.gang_of(shapes, sizes, uneven.planted_counts(cluster, shapes, sizes, rng), 1.5),
        victims,
    )


def hold(nodes: int, rng: Random) -> Instance:
    """The same, but each job ends at its own time, and the gang is to start as soon as can be."""
    cluster, gang, victims = preemption(nodes, rng)
    return cluster, gang, [replace(one, tier=one.costs[2], costs=(*one.costs[:2], 0)) for one in victims]


FAMILIES: dict[str, Callable[[int, Random], Instance]] = {
    "preemption": preemption,
    "slices": lambda nodes, rng: preemption(nodes, rng, (2, 4, 8)),
    "small-pods": small_pods_in_slices,
    "holds": hold,
}


def evict_then_add_back(cluster: Cluster, gang: Gang, victims: Sequence[Victim]) -> list[Victim]:
    """Evict by tier, the newest first, until the gang fits. Then let those stay that its plan allows."""
    order = sorted(victims, key=lambda victim: (victim.tier, victim.costs[2]))

    @cache
    def plan(count: int) -> Plan:
        return any_fit(cluster.without(node_pods_of(order[:count])), gang)

    count = bisect_left(range(len(order)), True, key=lambda count: plan(count).placed)
    return sparing.needed(cluster, gang, plan(count), order[:count], QuotaLimits())


def equals_the_whole_model(instance: Instance, found: Displacement) -> bool | None:
    """Which must also find nothing in a lower tier. None if it did not finish."""
    cluster, gang, victims = instance

    def best(among: list[Victim]) -> tuple[list[Victim] | None, bool]:
        return with_the_whole_model(
            cluster, gang, among, settings_for(_WHOLE_MODEL_SECONDS), {}, QuotaLimits()
        )

    tier = max(victim.tier for victim in found.victims)
    same, is_proved = best([victim for victim in victims if victim.tier <= tier])
    lower, is_none_lower = best([victim for victim in victims if victim.tier < tier])
    is_equal = lower is None and costs_of(same or ())[:2] == found.costs[:2]
    return is_equal if is_proved and is_none_lower else None


def _row(family: str, nodes: int, seeds: range) -> list[object]:
    seconds, gpus, usual, proved, gaps, equal = [], 0, 0, 0, [], []
    for seed in seeds:
        instance = cluster, gang, victims = FAMILIES[family](nodes, Random(seed))
        if any_fit(cluster, gang).placed:  # also builds the topology, as a controller does once
            continue
        started = time.perf_counter()
        found = displace(cluster, gang, victims, {}, settings_for(Settings().time_limit))
        seconds.append(time.perf_counter() - started)
        if found is None:
            continue
        gpus, proved = gpus + found.costs[0], proved + found.is_cheapest
        weights = costs_of(victims)[1] + 1, 1  # as the search has them
        gaps.append(np.dot(found.costs[:2], weights) / max(np.dot(found.floor, weights), 1) - 1)
        usual += costs_of(evict_then_add_back(cluster, gang, victims))[0]
        if nodes <= _WHOLE_MODEL_NODES:
            equal.append(equals_the_whole_model(instance, found))
    times = [f"{each:.2f}" for each in np.percentile(seconds, (50, 99))]
    model = f"{equal.count(True)} of {len(equal) - equal.count(None)}" if equal else "-"
    within = sum(gap <= 0.1 for gap in gaps)
    return [
        family,
        nodes,
        len(seconds),
        *times,
        len(gaps),
        gpus,
        usual,
        proved,
        within,
        f"{max(gaps, default=0):.1%}",
        model,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=FAMILIES)
    parser.add_argument("--seeds", type=int, default=20, help="for each row")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--nodes", type=int, nargs="+", default=[100, 2000, 5000])
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    rows = [
        _row(name, nodes, seeds) for name in FAMILIES if args.only in (None, name) for nodes in args.nodes
    ]
    times, costs = ("P50 S", "P99 S"), ("FOUND", "GPUS", "HEURISTIC", "PROVED", "WITHIN 10%", "WORST GAP")
    print(render(("FAMILY", "NODES", "GANGS", *times, *costs, "AS THE WHOLE MODEL"), rows))


if __name__ == "__main__":
    main()
