"""Choices that add up to whole slices, and proofs that there are none, against exhaustive search."""

from itertools import product

import numpy as np
import pytest

from muster.solver.patterns import slice_bound
from muster.solver.patterns.remainders import Remainders
from muster.solver.patterns.slice_sums import SliceSums


def every_total(choices, sizes):
    """Of one choice for each unit of a domain, in whole slices."""
    totals = {(0,) * len(sizes)}
    for own in choices:
        totals = {tuple(np.add(total, choice)) for total in totals for choice in own}
    return {tuple(np.array(total) // sizes * sizes) for total in totals}


@pytest.mark.parametrize("seed", range(20))
def test_each_domain_gets_the_most_valuable_whole_slices(seed):
    rng = np.random.default_rng(seed)
    sizes, prices = rng.choice([1, 2, 3, 4], 3), rng.uniform(1, 2, (3, 3))
    sizes[0] = rng.integers(2, 5)
    domains = rng.permutation(np.repeat(np.arange(3), [1, 4, 7]))
    supply = rng.integers(0, 4, (len(domains), 3, 3))
    worth = (supply * prices[domains, None]).sum(axis=2)
    answers = Remainders(domains, sizes).cancelling(supply, worth, prices, rng)
    for domain, own in enumerate(prices):
        units = np.flatnonzero(domains == domain)
        found = supply[units[:, None], answers[units]].sum(axis=0) // sizes * sizes @ own
        assert found.max() == pytest.approx(max(own @ t for t in every_total(supply[units], sizes)), abs=0.05)


@pytest.mark.parametrize("seed", range(20))
def test_so_it_does_by_adding_up_all_remainders_and_with_costs(seed):
    rng = np.random.default_rng(seed)
    sizes, prices = np.array([rng.integers(2, 5), rng.integers(1, 4), 1]), rng.uniform(0, 2, 3)
    domains = rng.permutation(np.repeat(np.arange(3), [1, 3, 5]))
    supply, costs = rng.integers(0, 4, (len(domains), 3, 3)), rng.uniform(0, 4, (len(domains), 3))
    sums = SliceSums(
        np.repeat(np.arange(len(domains)), 3), supply.reshape(-1, 3).astype(float), domains, sizes
    )
    response, ceiling = sums.response_at(costs.ravel(), prices), 0
    for domain in range(3):
        units = np.flatnonzero(domains == domain)
        every = np.array(list(product(range(3), repeat=len(units))))
        best = (
            supply[units, every].sum(axis=1) // sizes * sizes @ prices - costs[units, every].sum(axis=1)
        ).max()
        assert response.supply[domain] @ prices - response.costs[domain] == pytest.approx(best)
        ceiling += best
    assert response.ceiling == pytest.approx(ceiling)


def test_roles_past_the_room_of_a_key_are_left_to_chance_and_the_rest_still_cancel():
    rng, sizes = np.random.default_rng(0), np.array([64, 64, 64, 64, 2, 2])
    supply = np.zeros((2, 2, 6), np.int64)
    supply[0], supply[1, 1] = 40, 24
    answers = Remainders(np.zeros(2, int), sizes).cancelling(supply, np.zeros((2, 2)), np.ones((1, 6)), rng)
    assert answers[1, 0] == 1


@pytest.mark.parametrize("most_counts", [10**4, 12])
def test_a_demand_is_refuted_only_if_it_cannot_be_met_and_mostly_then(most_counts, monkeypatch):
    monkeypatch.setattr(slice_bound, "_MOST_COUNTS", most_counts)
    refuted = unmet = 0
    for rng in map(np.random.default_rng, range(12)):
        sizes, domains = np.append(rng.integers(2, 6, 2), rng.integers(1, 3)), np.repeat(np.arange(2), 4)
        supply, prices = rng.integers(0, 4, (8, 3, 3)), rng.integers(0, 4, 3) + np.eye(3)[0]
        totals = np.array(
            [np.add(*pair) for pair in product(*(every_total(half, sizes) for half in np.split(supply, 2)))]
        )
        for demand in totals[rng.integers(len(totals), size=6)] + rng.integers(0, 2, (6, 3)) * sizes:
            nodes = np.repeat(np.arange(8), 3)
            is_refuted = slice_bound.refutes(
                nodes, supply.reshape(-1, 3), domains, sizes, demand, prices, lambda: 1
            )
            is_met = (totals >= demand).all(axis=1).any()
            assert not (is_refuted and is_met)
            refuted, unmet = refuted + is_refuted, unmet + (not is_met)
    assert refuted > unmet / (2 if most_counts > 100 else 5) > 1
