"""Moves on uneven clusters, beside a heuristic and an exact model: `python -m e2e.bench.moves`."""

import argparse
import time
from dataclasses import replace
from itertools import product
from random import Random

import numpy as np
from ortools.sat.python import cp_model

from e2e.bench import loads, uneven
from e2e.bench.preemption import settings_for
from e2e.bench.tight import any_fit
from muster.cli.table import render
from muster.model.cluster import Cluster, Ints
from muster.model.gang import Gang
from muster.model.shape import PodShape
from muster.model.victims import Victim
from muster.solver.moves import fewest_moves
from muster.solver.settings import Settings

MOST_MOVES = 10
_EXACT_SECONDS, _EXACT_NODES = 10.0, 32

Instance = tuple[Cluster, Gang, dict[Victim, Gang]]


def fragmented(nodes: int, rng: Random) -> Instance:
    """Every job is one movable pod. The gang has two to five pods that each need most of a node."""
    cluster, victims = uneven.uneven_cluster(nodes, rng)
    movable = {
        replace(victim, costs=(1, *victim.costs[::2])): replace(
            loads.gang(("main", victim.node_pods[0].shape, 1)), name=victim.name
        )
        for victim in victims
    }
    shape = loads.shape(rng.randint(66, 110), rng.randint(400, 800), rng.choice((4, 6, 8)))
    return cluster, loads.gang(("main", shape, rng.randint(2, 5))), movable


def _amounts(shape: PodShape) -> Ints:
    return np.array([shape.requests.get(name, 0) for name in uneven.RESOURCES])


def _arrays(instance: Instance) -> tuple[Ints, Ints, Ints, Ints]:
    """The room of each node, the node and the requests of each job, and the requests of the gang's pods."""
    cluster, gang, movable = instance
    pods = [victim.node_pods[0] for victim in movable]
    free, rows = [cluster.free(name) for name in uneven.RESOURCES], [cluster.rows[pod.node] for pod in pods]
    requests = [_amounts(pod.shape) for pod in pods]
    return np.array(free).T, np.array(rows), np.array(requests), _amounts(gang.pod_sets[0].shapes[0])


def drain_the_emptiest(instance: Instance) -> int | None:
    """As a descheduler does: from the emptiest nodes, move the largest pods to the fullest that have room."""
    free, rows, requests, wanted = _arrays(instance)
    moves, left = 0, len(instance[1].pod_sets[0].shapes)
    for row in np.argsort(-(free / wanted).min(axis=1)).tolist():
        trial, own = free.copy(), requests[rows == row]
        count = 0
        for request in own[np.argsort(-(own / wanted).sum(axis=1))]:
            targets = np.flatnonzero((trial >= request).all(axis=1) & (np.arange(len(free)) != row))
            if len(targets) and (trial[row] < wanted).any():
                trial[targets[trial[targets, 0].argmin()]] -= request
                trial[row], count = trial[row] + request, count + 1
        if (trial[row] >= wanted).all():
            trial[row] -= wanted
            free, moves, left = trial, moves + count, left - 1
        if not left:
            return moves if moves <= MOST_MOVES else None
    return None


def exact_moves(instance: Instance) -> tuple[int | None, bool]:
    """CP-SAT, with any job free to go to any node. Also whether it came to an end."""
    free, rows, requests, wanted = _arrays(instance)
    model, jobs, nodes = cp_model.CpModel(), range(len(rows)), range(len(free))
    goes = {pair: model.new_bool_var("") for pair in product(jobs, nodes)}
    hosts = [model.new_bool_var("") for _ in nodes]
    for job in jobs:
        model.add_exactly_one(goes[job, node] for node in nodes)
    for node, resource in product(nodes, range(len(wanted))):
        load = sum(goes[job, node] * int(requests[job, resource]) for job in jobs)
        room = free[node, resource] + requests[rows == node, resource].sum()
        model.add(load + hosts[node] * int(wanted[resource]) <= int(room))
    model.add(sum(hosts) == len(instance[1].pod_sets[0].shapes))
    model.add((moves := sum(1 - goes[job, int(rows[job])] for job in jobs)) <= MOST_MOVES)
    model.minimize(moves)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers, solver.parameters.max_time_in_seconds = 1, _EXACT_SECONDS
    solver.parameters.linearization_level = 2
    status = solver.solve(model)
    is_found = status in (cp_model.OPTIMAL, cp_model.FEASIBLE)
    return round(solver.objective_value) if is_found else None, status in (
        cp_model.OPTIMAL,
        cp_model.INFEASIBLE,
    )


def _row(nodes: int, seeds: range) -> list[object]:
    seconds, gaps, usual, equal = [], [], [], []
    for seed in seeds:
        instance = cluster, gang, movable = fragmented(nodes, Random(seed))
        assert not any_fit(cluster, gang).placed  # also builds the topology, as a controller does once
        started = time.perf_counter()
        found = fewest_moves(cluster, gang, movable, {}, MOST_MOVES, settings_for(Settings().time_limit))
        seconds.append(time.perf_counter() - started)
        moves = len(found.moved) if found else None
        gaps += [len(found.moved) / found.fewest - 1] if found else []
        usual.append(((moves or MOST_MOVES + 1), drain_the_emptiest(instance) or MOST_MOVES + 1))
        best, is_proved = exact_moves(instance) if nodes <= _EXACT_NODES else (None, False)
        equal += [best == moves] * is_proved
    times = [f"{each:.2f}" for each in np.percentile(seconds, (50, 99))]
    against = [sum(own < other for own, other in usual), sum(own > other for own, other in usual)]
    exact = f"{sum(equal)} of {len(equal)}" if equal else "-"
    return [
        nodes,
        len(seeds),
        *times,
        len(gaps),
        gaps.count(0),
        f"{max(gaps, default=0):.0%}",
        *against,
        exact,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="for each row")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--nodes", type=int, nargs="+", default=[32, 500, 2000, 5000])
    args = parser.parse_args()
    rows = [_row(nodes, range(args.first_seed, args.first_seed + args.seeds)) for nodes in args.nodes]
    results = "FOUND", "PROVED", "WORST GAP", "BETTER THAN HEURISTIC", "WORSE", "AS THE EXACT MODEL"
    print(render(("NODES", "GANGS", "P50 S", "P99 S", *results), rows))


if __name__ == "__main__":
    main()
