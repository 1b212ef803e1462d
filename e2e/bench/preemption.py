"""Times the choice of victims beside the usual heuristic: `python -m e2e.bench.preemption`."""

import argparse
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from random import Random

import numpy as np

from e2e.bench import loads
from muster.cli.table import render
from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.node_pods import NodePod
from muster.model.victims import QuotaLimits, Victim, costs_of, node_pods_of
from muster.solver.cpsat import exact
from muster.solver.cpsat.eviction import EvictionModel, holdings_of
from muster.solver.displace import displace
from muster.solver.problem.build import build_problem, build_task
from muster.solver.settings import Settings

_WHOLE_NODE = loads.shape(96, 768, 8)
_PRIORITIES = (10, 20, 30, 40, 50)
_SPLITS = ((2, 2, 2, 2), (4, 2, 1, 1), (4, 1, 1, 1, 1), (2, 2, 1, 1, 1, 1), (4, 2, 2), (2, 2, 2, 1, 1))


def full_cluster(nodes: int, workloads: int, rng: Random) -> tuple[Cluster, list[Victim]]:
    """Every GPU is taken, by pods of one to four. Some workloads have several pods, on neighbouring nodes."""
    cluster = loads.empty_cluster(nodes)
    pods = [(row, gpus) for row in range(nodes) for gpus in rng.choice(_SPLITS)]
    pods.sort(key=lambda pod: (pod[1], pod[0] + rng.uniform(0, 8)))
    cuts = sorted({0, len(pods), *rng.sample(range(1, len(pods)), workloads - 1)})
    victims = []
    for number, (first, end) in enumerate(pairwise(cuts)):
        node_pods = tuple(
            NodePod((number, i), f"n{row}", loads.shape(10 * gpus, 80 * gpus, gpus))
            for i, (row, gpus) in enumerate(pods[first:end])
        )
        for node_pod in node_pods:
            cluster.add(node_pod)
        costs = (sum(gpus for _, gpus in pods[first:end]), len(node_pods), rng.randint(60, 86_400))
        victims.append(Victim(f"w{number}", node_pods, rng.choice(_PRIORITIES), costs))
    return cluster, victims


def settings_for(limit: float) -> Settings:
    deadline = time.perf_counter() + limit
    return Settings(loads.LEVELS, time_limit=limit, seconds_left=lambda: deadline - time.perf_counter())


def with_muster(cluster: Cluster, gang: Gang, victims: Sequence[Victim]) -> Sequence[Victim]:
    found = displace(cluster, gang, victims, {}, settings_for(Settings().time_limit))
    assert found is not None
    return found.victims


def with_the_whole_model(
    cluster: Cluster,
    gang: Gang,
    victims: Sequence[Victim],
    settings: Settings,
    allowances: Mapping[str, int],
    quota: QuotaLimits,
) -> tuple[list[Victim] | None, bool]:
    """CP-SAT on every node and victim, for the first two costs. Also whether it came to an end."""
    task = build_task(cluster.without(node_pods_of(victims)), [gang], settings)
    model = EvictionModel(build_problem(task), cluster, victims, holdings_of(cluster, victims))
    model.limit((1,) * (task.within + 1))
    model.free(quota, victims)
    model.respect(allowances)
    model.cp.minimize(model.cost((costs_of(victims)[1] + 1, 1, 0)))
    outcome = exact.run(model, exact.Effort())
    return model.chosen if outcome.best else None, outcome.proved


def evict_then_add_back(cluster: Cluster, gang: Gang, victims: Sequence[Victim]) -> Sequence[Victim]:
    """Evict in order of priority, the newest first, until the gang fits. Then let those stay that can."""
    wanted, staying = (
        len(gang.pod_sets[0].shapes),
        {name: len(cluster.node_pods.on(name)) for name in cluster.rows},
    )
    whole = 0

    def change(victim: Victim, by: int) -> None:
        nonlocal whole
        for node_pod in victim.node_pods:
            whole -= staying[node_pod.node] == 0
            staying[node_pod.node] += by
            whole += staying[node_pod.node] == 0

    evicted = []
    for victim in sorted(victims, key=lambda each: (each.tier, each.costs[2])):
        change(victim, -1)
        evicted.append(victim)
        if whole >= wanted:
            break
    needed = []
    for victim in reversed(evicted):
        change(victim, 1)
        if whole < wanted:
            change(victim, -1)
            needed.append(victim)
    return needed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    parser.add_argument("--workloads", type=int, default=8000)
    parser.add_argument("--gang", type=int, default=64, help="whole nodes")
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    gang = loads.gang(("main", _WHOLE_NODE, args.gang))
    methods: dict[str, Callable[[Cluster, Gang, Sequence[Victim]], Sequence[Victim]]] = {
        "Muster": with_muster,
        "evict, then add back": evict_then_add_back,
    }
    results: dict[str, list[list[float]]] = {name: [] for name in methods}
    for seed in range(args.seeds):
        cluster, victims = full_cluster(args.nodes, args.workloads, Random(seed))
        for name, method in methods.items():
            started = time.perf_counter()
            chosen = method(cluster, gang, victims)
            seconds = time.perf_counter() - started
            freed = cluster.without(node_pods_of(chosen)).free(loads.GPU)
            assert np.count_nonzero(freed == _WHOLE_NODE.accelerators) >= args.gang
            gpus, pods, ran = np.sum([victim.costs for victim in chosen], axis=0)
            results[name].append([seconds, max(v.tier for v in chosen), len(chosen), gpus, pods, ran / 3600])
    rows = [
        [
            name,
            f"{np.median(found, axis=0)[0]:.2f}",
            f"{max(found)[0]:.2f}",
            *(f"{v:,.0f}" for v in np.mean(found, axis=0)[1:]),
        ]
        for name, found in results.items()
    ]
    print(
        render(("METHOD", "P50 S", "MAX S", "TOP PRIORITY", "WORKLOADS", "GPUS", "PODS", "HOURS RUN"), rows)
    )


if __name__ == "__main__":
    main()
