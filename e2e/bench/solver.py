"""Times the solver beside the same CP-SAT model over all nodes: `python -m e2e.bench.solver`."""

import argparse
import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import numpy as np

from e2e.bench import loads
from muster.cli.table import render
from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.solver.cpsat import exact, objectives
from muster.solver.cpsat.model import Model
from muster.solver.problem import columns
from muster.solver.problem.build import build_problem, build_task
from muster.solver.problem.topology import topology_of
from muster.solver.settings import Settings
from muster.solver.solve import solve

_KINDS: dict[str, tuple[Callable[[Random], Gang], float]] = {
    "one pod": (loads.single_pod, 1),
    "4 to 65 pods": (loads.small_gang, 1),
    "three unlike roles": (loads.mixed_gang, 1),
    "1,024 pods": (loads.large_gang, 0.05),
}


@dataclass(frozen=True)
class Result:
    seconds: float
    spanned: tuple[float, ...]
    """Zones, blocks, racks and nodes; infinite without a placement."""
    fewest_domains: bool = False
    optimal: bool = False


def _settings(limit: float) -> Settings:
    deadline = time.perf_counter() + limit
    return Settings(loads.LEVELS, time_limit=limit, seconds_left=lambda: deadline - time.perf_counter())


def with_muster(cluster: Cluster, gang: Gang) -> Result:
    """The whole call: filtering, search, soft score, ranks and the verifier."""
    started = time.perf_counter()
    plan = solve(cluster, gang, _settings(Settings().time_limit))
    seconds = time.perf_counter() - started
    rows = columns.rows_of(cluster, [node for nodes in plan.nodes.values() for node in nodes])
    spanned = topology_of(cluster, loads.LEVELS).spanned(rows)[1:] if plan.placed else (math.inf,)
    return Result(seconds, spanned, plan.fewest_domains, plan.optimal)


def over_all_nodes(cluster: Cluster, gang: Gang, limit: float) -> Result:
    """The same model and solver settings on every node that can take a pod, stopped at the limit."""
    started = time.perf_counter()
    task = build_task(cluster, [gang], _settings(limit))
    model = Model(build_problem(task))
    model.cp.minimize(objectives.tightness(model))
    outcome = exact.run(model, exact.Effort())
    spanned = task.topology.spanned(outcome.best.rows)[1:] if outcome.best else (math.inf,)
    return Result(time.perf_counter() - started, spanned, outcome.proved, outcome.proved)


def _milliseconds(results: list[Result], *percentiles: int) -> list[str]:
    return [f"{each:,.1f}" for each in np.percentile([r.seconds * 1000 for r in results], percentiles)]


def _share(flags: list[bool]) -> str:
    return f"{sum(flags)}/{len(flags)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--gangs", type=int, default=300, help="of each kind, for each cluster")
    parser.add_argument(
        "--compared", type=int, default=10, help="how many also go to the model over all nodes"
    )
    parser.add_argument(
        "--limit", type=float, default=5, help="seconds that the model over all nodes may take"
    )
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    alone, beside = [], []
    for nodes in args.nodes:
        cluster = loads.partly_full_cluster(nodes, args.seed)
        with_muster(cluster, loads.small_gang(Random(0)))  # builds the topology, as a controller does once
        for kind, (draw, share) in _KINDS.items():
            print(f"{nodes} nodes, {kind} ...", file=sys.stderr)
            rng = Random(args.seed)
            gangs = [draw(rng) for _ in range(math.ceil(args.gangs * share))]
            ours = [with_muster(cluster, gang) for gang in gangs]
            placed = [each for each in ours if each.spanned[0] < math.inf]
            proved = [
                _share([each.fewest_domains for each in placed]),
                _share([each.optimal for each in placed]),
            ]
            alone.append(
                [nodes, kind, f"{len(placed)}/{len(ours)}", *_milliseconds(ours, 50, 99, 100), *proved]
            )
            if draw in (loads.small_gang, loads.mixed_gang) and args.compared:
                theirs = [over_all_nodes(cluster, gang, args.limit) for gang in gangs[: args.compared]]
                beside.append([nodes, kind, *_comparison(ours[: len(theirs)], theirs)])
    print(
        render(
            ("NODES", "GANG", "PLACED", "P50 MS", "P99 MS", "MAX MS", "FEWEST DOMAINS", "AND NODES"), alone
        )
    )
    if beside:
        headers = (
            "NODES",
            "GANG",
            "P50 MS",
            "ALL NODES P50 MS",
            "MEDIAN RATIO",
            "LEAST RATIO",
            "FINISHED",
            "BETTER",
            "WORSE",
        )
        print(f"\n{render(headers, beside)}")


def _comparison(ours: list[Result], theirs: list[Result]) -> list[str]:
    pairs = list(zip(ours, theirs, strict=True))
    ratios = [b.seconds / a.seconds for a, b in pairs]
    return [
        *_milliseconds(ours, 50),
        *_milliseconds(theirs, 50),
        f"{np.median(ratios):,.0f}",
        f"{min(ratios):,.0f}",
        _share([each.optimal for each in theirs]),
        _share([a.spanned < b.spanned for a, b in pairs]),
        _share([a.spanned > b.spanned for a, b in pairs]),
    ]


if __name__ == "__main__":
    main()
