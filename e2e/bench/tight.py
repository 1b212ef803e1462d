"""Tight fits and victims on uneven clusters: `python -m e2e.bench.tight`."""

import argparse
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from random import Random

import numpy as np

from e2e.bench import loads, uneven
from e2e.bench.preemption import settings_for, with_the_whole_model
from muster.cli.table import render
from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.plan import Plan, Verdict
from muster.model.victims import QuotaLimits, Victim, costs_of, node_pods_of
from muster.solver.displace import displace
from muster.solver.search import sparing
from muster.solver.settings import Settings
from muster.solver.solve import solve

_LIMIT = Settings().time_limit
_SLICED = {"no slices": 0, "two roles in slices": 2, "all roles in slices": 8}
_WHOLE_MODEL_SECONDS, _WHOLE_MODEL_NODES = 5.0, 100

Row = list[object]


def _any_fit(cluster: Cluster, gang: Gang) -> Plan:
    return solve(cluster, gang, settings_for(_LIMIT), any_fit=True)


def _verdicts(rng: Random, sliced: int) -> tuple[Verdict, Verdict, Verdict]:
    """For a packing that fills the cluster, for one that the cluster is cut to, and for a gang too large."""
    nodes, shapes = rng.choice((48, 200, 500, 1000)), uneven.role_shapes(rng, rng.randint(2, 8))
    sizes = [rng.choice((2, 4, 6, 8)) if role < sliced else 1 for role in range(len(shapes))]
    cut, counts = uneven.exact_fit(nodes, shapes, sizes, rng)
    exact = _any_fit(cut, uneven.gang_of(shapes, sizes, counts, rng.uniform(0.9, 1))).verdict
    cluster = uneven.uneven_cluster(nodes, rng)[0]
    counts = uneven.planted_counts(cluster, shapes, sizes, rng)

    def verdict(percent: float) -> Verdict:
        return _any_fit(cluster, uneven.gang_of(shapes, sizes, counts, percent / 100)).verdict

    failing = 100 + 4 * bisect_left(range(100, 164, 4), True, key=lambda p: verdict(p) is not Verdict.PLACED)
    return verdict(rng.uniform(90, 100)), exact, verdict(failing * rng.uniform(1, 1.06))


def fits(seeds: int) -> Iterator[Row]:
    for name, sliced in _SLICED.items():
        filled, exact, over = zip(*(_verdicts(Random(seed), sliced) for seed in range(seeds)), strict=True)
        placed = [found.count(Verdict.PLACED) for found in (filled, exact)]
        yield [
            name,
            seeds,
            *placed,
            (filled + exact).count(Verdict.NO_FIT),
            seeds - over.count(Verdict.UNDECIDED),
        ]


def large_gangs(seeds: int) -> Row:
    """Of up to four roles, on 10 to 80% of the room."""
    seconds, plans = [], []
    for rng in map(Random, range(seeds)):
        cluster = uneven.uneven_cluster(rng.choice((500, 1000, 2000)), rng)[0]
        shapes = uneven.role_shapes(rng, rng.randint(1, 4))
        counts = uneven.planted_counts(cluster, shapes, sizes := [1] * len(shapes), rng)
        _any_fit(cluster, gang := uneven.gang_of(shapes, sizes, counts, rng.uniform(0.1, 0.8)))
        started = time.perf_counter()
        plans.append(solve(cluster, gang, settings_for(_LIMIT)))
        seconds.append(time.perf_counter() - started)
    widest = max((plan.gap.used - plan.gap.at_least for plan in plans if plan.gap), default=0)
    times = [f"{each:.2f}" for each in np.percentile(seconds, (50, 100))]
    return [seeds, *times, sum(plan.fewest_domains for plan in plans), widest]


def evict_then_add_back(cluster: Cluster, gang: Gang, victims: Sequence[Victim]) -> list[Victim]:
    """Evict the newest first until the gang fits. Then let those stay for which its plan leaves room."""
    order = sorted(victims, key=lambda victim: victim.costs[2])

    def plan(count: int) -> Plan:
        return _any_fit(cluster.without(node_pods_of(order[:count])), gang)

    count = bisect_left(range(len(order)), True, key=lambda count: plan(count).placed)
    return sparing.needed(cluster, gang, plan(count), order[:count], QuotaLimits())


def _preemption(nodes: int, rng: Random) -> tuple[Cluster, Gang, list[Victim]]:
    """A gang of up to four roles of large pods, which lacks room for one on 5 to 20% of the nodes."""
    cluster, victims = uneven.uneven_cluster(nodes, rng, widest=rng.choice((1, 4)))
    shapes = [loads.shape(rng.randint(48, 72), rng.randint(256, 512), rng.choice((6, 8))) for _ in range(4)]
    shapes, sizes = shapes[: (roles := rng.randint(1, 4))], [1] * roles
    room = uneven.planted_counts(cluster, shapes, sizes, rng)
    counts = [pods + rng.randint(nodes // 20, nodes // 5) // roles + 1 for pods in room]
    return cluster, uneven.gang_of(shapes, sizes, counts), victims


def victims_at(nodes: int, seeds: int) -> Row:
    seconds, gpus, usual, proved, gaps, finished, equal = [], 0, 0, 0, [], 0, 0
    for seed in range(seeds):
        cluster, gang, victims = _preemption(nodes, Random(seed))
        _any_fit(cluster, gang)  # builds the topology, as a controller does once
        started = time.perf_counter()
        found = displace(cluster, gang, victims, {}, settings_for(_LIMIT))
        seconds.append(time.perf_counter() - started)
        assert found is not None
        gpus, proved = gpus + found.costs[0], proved + found.is_cheapest
        weights = costs_of(victims)[1] + 1, 1  # as the search has them
        gaps.append(np.dot(found.costs[:2], weights) / max(np.dot(found.floor, weights), 1) - 1)
        usual += costs_of(evict_then_add_back(cluster, gang, victims))[0]
        if nodes <= _WHOLE_MODEL_NODES:
            settings = settings_for(_WHOLE_MODEL_SECONDS)
            best, is_proved = with_the_whole_model(cluster, gang, victims, settings, {}, QuotaLimits())
            finished += is_proved
            equal += is_proved and costs_of(best or ())[:2] == found.costs[:2]
    times = [f"{each:.2f}" for each in np.percentile(seconds, (50, 100))]
    model = f"{equal} of {finished}" if nodes <= _WHOLE_MODEL_NODES else "-"
    return [nodes, seeds, *times, gpus, usual, proved, f"{max(gaps):.1%}", model]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("fits", "domains", "victims"))
    parser.add_argument("--seeds", type=int, default=20, help="for each row")
    parser.add_argument("--nodes", type=int, nargs="+", default=[100, 2000, 5000], help="for the victims")
    args = parser.parse_args()
    tables: dict[str, Callable[[], str]] = {
        "fits": lambda: render(
            ("GANG", "SEEDS", "FILLED: PLACED", "CUT TO FIT: PLACED", "FALSE NOFIT", "TOO LARGE: SETTLED"),
            list(fits(args.seeds)),
        ),
        "domains": lambda: render(
            ("GANGS", "P50 S", "MAX S", "FEWEST DOMAINS PROVED", "WIDEST GAP"), [large_gangs(3 * args.seeds)]
        ),
        "victims": lambda: render(
            (
                "NODES",
                "SEEDS",
                "P50 S",
                "MAX S",
                "GPUS",
                "HEURISTIC",
                "PROVED",
                "WORST GAP",
                "AS THE WHOLE MODEL",
            ),
            [victims_at(nodes, args.seeds) for nodes in args.nodes],
        ),
    }
    for name, table in tables.items():
        if args.only in (None, name):
            print(table(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
