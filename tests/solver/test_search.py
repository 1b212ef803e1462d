"""The bounds and shortlists against the whole model, on clusters too large for exhaustive search."""

import os
from dataclasses import replace
from random import Random

import pytest

from e2e.bench import loads
from muster.model.cluster import Cluster
from muster.model.frozen import FrozenMap
from muster.model.gang import PodSetSlice
from muster.model.node import Node
from muster.model.plan import Verdict
from muster.solver import solve as solver
from muster.solver.cpsat import exact, objectives
from muster.solver.cpsat.model import Model
from muster.solver.problem import columns
from muster.solver.problem.arrays import Assignment, SearchResult
from muster.solver.problem.build import build_problem, build_task
from muster.solver.problem.topology import topology_of
from muster.solver.settings import Settings
from muster.solver.solve import solve

SEEDS = int(os.environ.get("MUSTER_TEST_SEEDS", "240")) // 6
SETTINGS = Settings(loads.LEVELS)
OUT_OF_TIME = replace(SETTINGS, seconds_left=lambda: 0.0)


def cluster_of(sizes, place=lambda i: ("z", "b", "r")):
    cluster = Cluster()
    for i, (cpu, gpus) in enumerate(sizes):
        labels = dict(zip(loads.LEVELS, place(i), strict=True))
        allocatable = {"cpu": cpu * 1000, "memory": 1 << 40, loads.GPU: gpus, "pods": 110}
        cluster.set_node(Node(f"n{i}", FrozenMap(labels), FrozenMap(allocatable)))
    return cluster


def spanned(cluster, plan):
    rows = columns.rows_of(cluster, [name for nodes in plan.nodes.values() for name in nodes])
    return topology_of(cluster, loads.LEVELS).spanned(rows)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_reduced_search_agrees_with_the_model_over_all_nodes(seed):
    rng = Random(seed)
    sizes = [(rng.choice([2, 5, 8, 13, 24]), rng.choice([0, 1, 1, 2, 3, 8])) for _ in range(36)]
    cluster = cluster_of(sizes, lambda i: (f"z{i // 18}", f"b{i // 9}", f"r{i // 3}"))
    roles = [
        (f"r{i}", loads.shape(rng.randint(1, 6), 1, rng.choice([0, 1, 1, 2])), rng.randint(1, 12))
        for i in "abc"
    ]
    gang = loads.gang(*roles[: rng.randint(1, 3)])
    if seed % 4 == 0:
        sliced = replace(gang.pod_sets[0], slices=(PodSetSlice(loads.LEVELS[-1], rng.randint(2, 4)),))
        gang = replace(gang, pod_sets=(sliced, *gang.pod_sets[1:]))

    plan = solve(cluster, gang, SETTINGS)

    task = build_task(cluster, [gang], SETTINGS)
    model = Model(build_problem(task))
    model.cp.minimize(objectives.tightness(model))
    whole = exact.run(model, exact.Effort())
    assert whole.proved
    assert plan.verdict == (Verdict.PLACED if whole.best else Verdict.NO_FIT)
    if whole.best:
        best = task.topology.spanned(whole.best.rows)
        assert spanned(cluster, plan)[:-1] == best[:-1]
        assert spanned(cluster, plan) == best or not plan.optimal


def awkward():
    """It fits only as 5+3+3 and 4+4+3, which filling the largest first does not find."""
    roles = [(f"cpu{cpu}", loads.shape(cpu, 1), count) for cpu, count in ((5, 1), (4, 2), (3, 3))]
    return loads.gang(*roles)


def test_cp_sat_finds_what_the_greedy_start_misses():
    plan = solve(cluster_of([(11, 0)] * 2), awkward(), SETTINGS)
    assert plan.optimal
    assert plan.nodes["cpu4"][0] == plan.nodes["cpu4"][1] != plan.nodes["cpu5"][0]


def test_out_of_time_without_an_answer_is_undecided_and_not_no_fit():
    assert solve(cluster_of([(11, 0)] * 2), awkward(), OUT_OF_TIME).verdict == Verdict.UNDECIDED


def test_out_of_time_with_an_answer_gives_it_and_does_not_call_it_optimal():
    cluster = cluster_of([(11, 0)] * 3)
    plan = solve(cluster, awkward(), OUT_OF_TIME)
    assert (plan.verdict, plan.optimal, spanned(cluster, plan)[-1]) == (Verdict.PLACED, False, 3)


def test_an_answer_that_the_verifier_turns_down_is_not_given_out(monkeypatch):
    def all_on_one_node(problem, scorer):
        return SearchResult(Assignment(problem.rows[:1], problem.task.counts[:, None]), proved=True)

    monkeypatch.setattr(solver.tighten, "tightest", all_on_one_node)
    plan = solve(cluster_of([(11, 0)] * 2), awkward(), SETTINGS)
    assert (plan.verdict, plan.nodes) == (Verdict.UNDECIDED, {})
    assert "11 cpu free, not 22" in plan.reason


def test_settled_slots_stay_and_hold_the_rest_to_their_slice():
    cluster = cluster_of([(4, 0)] * 6, lambda i: ("z", "b", f"r{i // 2}"))
    gang = loads.gang(("main", loads.shape(4, 1), 4))
    sliced = replace(gang.pod_sets[0], slices=(PodSetSlice(loads.LEVELS[-1], 2),))
    gang = replace(gang, pod_sets=(sliced,), fixed_slots={("main", 0): "n4", ("main", 3): "n2"})
    for name in gang.fixed_slots.values():
        cluster.set_node(replace(cluster.node(name), cordoned=True))
    assert solve(cluster, gang, SETTINGS).nodes == {"main": ("n4", "n5", "n3", "n2")}
