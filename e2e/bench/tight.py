"""Tight fits on uneven clusters: `python -m e2e.bench.tight`."""

import argparse
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from random import Random

import numpy as np

from e2e.bench import uneven
from e2e.bench.preemption import settings_for
from muster.cli.table import render
from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.plan import Plan, Verdict
from muster.solver.settings import Settings
from muster.solver.solve import solve

_LIMIT = Settings().time_limit
_SLICED = {"no slices": 0, "two roles in slices": 2, "all roles in slices": 8}

Row = list[object]


def any_fit(cluster: Cluster, gang: Gang) -> Plan:
    return solve(cluster, gang, settings_for(_LIMIT), any_fit=True)


def _verdicts(rng: Random, sliced: int) -> tuple[Verdict, Verdict, Verdict]:
    """For a packing that fills the cluster, for one that the cluster is cut to, and for a gang too large."""
    nodes, shapes = rng.choice((48, 200, 500, 1000)), uneven.role_shapes(rng, rng.randint(2, 8))
    sizes = [rng.choice((2, 4, 6, 8)) if role < sliced else 1 for role in range(len(shapes))]
    cut, counts = uneven.exact_fit(nodes, shapes, sizes, rng)
    exact = any_fit(cut, uneven.gang_of(shapes, sizes, counts, rng.uniform(0.9, 1))).verdict
    cluster = uneven.uneven_cluster(nodes, rng)[0]
    counts = uneven.planted_counts(cluster, shapes, sizes, rng)

    def verdict(percent: float) -> Verdict:
        return any_fit(cluster, uneven.gang_of(shapes, sizes, counts, percent / 100)).verdict

    failing = 100 + 4 * bisect_left(range(100, 164, 4), True, key=lambda p: verdict(p) is not Verdict.PLACED)
    return verdict(rng.uniform(90, 100)), exact, verdict(failing * rng.uniform(1, 1.06))


def fits(seeds: range) -> Iterator[Row]:
    for name, sliced in _SLICED.items():
        filled, exact, over = zip(*(_verdicts(Random(seed), sliced) for seed in seeds), strict=True)
        placed = [found.count(Verdict.PLACED) for found in (filled, exact)]
        yield [
            name,
            len(seeds),
            *placed,
            (filled + exact).count(Verdict.NO_FIT),
            len(seeds) - over.count(Verdict.UNDECIDED),
        ]


def large_gangs(seeds: range) -> Row:
    """Of up to four roles, on 10 to 80% of the room."""
    seconds, plans = [], []
    for rng in map(Random, seeds):
        cluster = uneven.uneven_cluster(rng.choice((500, 1000, 2000)), rng)[0]
        shapes = uneven.role_shapes(rng, rng.randint(1, 4))
        counts = uneven.planted_counts(cluster, shapes, sizes := [1] * len(shapes), rng)
        any_fit(cluster, gang := uneven.gang_of(shapes, sizes, counts, rng.uniform(0.1, 0.8)))
        started = time.perf_counter()
        plans.append(solve(cluster, gang, settings_for(_LIMIT)))
        seconds.append(time.perf_counter() - started)
    widest = max((plan.gap.used - plan.gap.at_least for plan in plans if plan.gap), default=0)
    times = [f"{each:.2f}" for each in np.percentile(seconds, (50, 100))]
    return [len(seeds), *times, sum(plan.fewest_domains for plan in plans), widest]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("fits", "domains"))
    parser.add_argument("--seeds", type=int, default=20, help="for each row")
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    first = args.first_seed
    tables: dict[str, Callable[[], str]] = {
        "fits": lambda: render(
            ("GANG", "SEEDS", "FILLED: PLACED", "CUT TO FIT: PLACED", "FALSE NOFIT", "TOO LARGE: SETTLED"),
            list(fits(range(first, first + args.seeds))),
        ),
        "domains": lambda: render(
            ("GANGS", "P50 S", "MAX S", "FEWEST DOMAINS PROVED", "WIDEST GAP"),
            [large_gangs(range(first, first + 3 * args.seeds))],
        ),
    }
    for name, table in tables.items():
        if args.only in (None, name):
            print(table(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
