"""The fewest domains for a large gang of several roles."""

from itertools import combinations
from random import Random

import numpy as np
import pytest

from e2e.bench import loads, uneven
from muster.solver.patterns.domains import DomainChoice
from muster.solver.problem.build import build_problem, build_task
from muster.solver.search import priced_domains, shortlist, tight_fit
from muster.solver.solve import solve
from tests.solver.test_search import SETTINGS, cluster_of, spanned


def choices_within(problem, budget):
    """Each set of racks that keeps to the budget."""
    racks = problem.tiers[3]
    for chosen in (
        each for size in range(1, budget[3] + 1) for each in combinations(range(len(racks)), size)
    ):
        rows = problem.rows[np.isin(racks.ids, chosen)]
        if all(used <= most for used, most in zip(problem.task.topology.spanned(rows), budget, strict=False)):
            yield list(chosen)


@pytest.mark.parametrize("seed", range(12))
def test_the_domains_chosen_are_the_best_that_the_budget_allows(seed):
    rng = Random(seed)
    cluster = cluster_of([(8, 8)] * 11, lambda i: (f"z{rng.randrange(3)}", f"b{rng.randrange(2)}", f"r{i}"))
    problem = build_problem(build_task(cluster, [loads.gang(("main", loads.shape(1, 1), 2))], SETTINGS))
    values, budget = (
        np.array([rng.random() for _ in range(11)]),
        (1, *sorted(rng.randint(1, 5) for _ in range(3))),
    )
    best = max(choices_within(problem, budget), key=lambda chosen: values[chosen].sum())
    assert np.flatnonzero(DomainChoice(problem, budget).best(values)).tolist() == best


def large_gang(seed):
    rng = Random(seed)
    cluster, shapes = uneven.uneven_cluster(128, rng)[0], uneven.role_shapes(rng, 3)
    return cluster, uneven.gang_of(shapes, [1] * 3, uneven.planted_counts(cluster, shapes, [1] * 3, rng), 0.7)


@pytest.mark.parametrize("seed", range(3))
def test_no_set_of_one_rack_less_holds_the_gang(seed, monkeypatch):
    monkeypatch.setattr(priced_domains, "_FEWEST_PODS", 1)
    cluster, gang = large_gang(seed)
    plan = solve(cluster, gang, SETTINGS)
    assert plan.fewest_domains and plan.gap is None
    problem, racks = build_problem(build_task(cluster, [gang], SETTINGS)), spanned(cluster, plan)[3]
    for chosen in combinations(range(8), racks - 1):
        assert tight_fit.find(problem.only(np.isin(problem.tiers[3].ids, chosen))).best is None


def test_a_number_of_domains_that_is_not_proved_comes_with_its_gap(monkeypatch):
    cluster, gang = large_gang(0)
    fewest = spanned(cluster, solve(cluster, gang, SETTINGS))[3]
    monkeypatch.setattr(priced_domains, "_TRIES", 0)
    monkeypatch.setattr(shortlist, "_solve", lambda *_: shortlist.SearchResult(None))
    plan = solve(cluster, gang, SETTINGS)
    assert not plan.fewest_domains and plan.gap.level == uneven.RACK
    assert plan.gap.at_least <= fewest <= plan.gap.used == spanned(cluster, plan)[3]
