"""Victims on uneven clusters, against the whole model."""

from dataclasses import replace
from random import Random

import pytest

from e2e.bench import loads, moves, uneven
from e2e.bench import victims as bench
from e2e.bench.preemption import with_the_whole_model
from muster.model.gang import PodSetSlice, TopologyRequest
from muster.model.victims import QuotaLimits, costs_of, node_pods_of
from muster.solver.displace import displace
from muster.solver.moves import fewest_moves
from muster.solver.search import victims as search
from muster.solver.settings import Settings
from muster.solver.solve import solve
from muster.solver.verify import violations

SETTINGS = Settings(loads.LEVELS)
NO_QUOTA = QuotaLimits()


def instance(seed, nodes=14):
    rng = Random(seed)
    cluster, victims = uneven.uneven_cluster(nodes, rng, widest=1 + seed % 3)
    shapes = uneven.role_shapes(rng, rng.randint(1, 3))
    counts = [count + 1 for count in uneven.planted_counts(cluster, shapes, [1] * len(shapes), rng)]
    return cluster, uneven.gang_of(shapes, [1] * len(shapes), counts, 1.5), victims


def assert_as_cheap_as_the_whole_model(cluster, gang, victims, allowances=None, quota=NO_QUOTA):
    found = displace(cluster, gang, victims, allowances or {}, SETTINGS, quota)
    best, is_proved = with_the_whole_model(cluster, gang, victims, SETTINGS, allowances or {}, quota)
    assert is_proved and (found is None) == (best is None)
    if found:
        assert violations(cluster.without(node_pods_of(found.victims)), gang, found.plan, loads.LEVELS) == []
        assert found.floor <= found.costs[:2] == costs_of(best)[:2]
    return found


@pytest.mark.parametrize("seed", range(18))
def test_the_victims_cost_what_the_whole_models_do(seed):
    assert assert_as_cheap_as_the_whole_model(*instance(seed)).is_cheapest


@pytest.mark.parametrize("seed", range(12))
def test_the_floor_is_true_also_if_not_all_choices_can_be_listed(seed, monkeypatch):
    monkeypatch.setattr("muster.solver.patterns.mixes._MOST_COMPARISONS", 300)
    cluster, gang, victims = instance(seed)
    best = with_the_whole_model(cluster, gang, victims, SETTINGS, {}, NO_QUOTA)[0]
    assert displace(cluster, gang, victims, {}, SETTINGS).floor <= costs_of(best)[:2]


@pytest.mark.parametrize("seed", range(9))
def test_so_they_do_under_a_disruption_budget_and_with_quota_to_free(seed):
    cluster, gang, victims = instance(seed)
    victims = [
        replace(
            victim, disrupts={"budget": 1} if victim.costs[0] == 0 else {}, frees={"pods": victim.costs[1]}
        )
        for victim in victims
    ]
    quota = QuotaLimits(needs={"pods": 2 * seed})
    found = assert_as_cheap_as_the_whole_model(cluster, gang, victims, {"budget": 2}, quota)
    assert quota.are_met_by(found.victims) and sum(bool(victim.disrupts) for victim in found.victims) <= 2


@pytest.mark.parametrize("seed", range(6))
def test_so_they_do_for_a_gang_that_requires_one_rack(seed):
    rng = Random(seed)
    cluster, victims = uneven.uneven_cluster(128, rng, widest=1 + seed % 2)
    gang = loads.gang(("main", loads.shape(60, 400, 4), 8))
    gang = replace(gang, topology_requests=(TopologyRequest(("main",), uneven.RACK),))
    assert assert_as_cheap_as_the_whole_model(cluster, gang, victims).victims


@pytest.mark.parametrize("seed", range(8))
def test_so_they_do_for_a_gang_in_slices(seed):
    assert_as_cheap_as_the_whole_model(*bench.preemption(32, Random(seed), (2, 4, 8)))


@pytest.mark.parametrize("cells", [10**6, 1500])
@pytest.mark.parametrize("seed", range(6))
def test_the_racks_of_a_large_cluster_answer_by_themselves_with_a_true_floor(seed, cells, monkeypatch):
    monkeypatch.setattr("muster.solver.search.domain_victims._FEW_NODES", 0)
    monkeypatch.setattr("muster.solver.patterns.slice_sums._MOST_CELLS", cells)
    monkeypatch.setattr(search, "_by_model", lambda *_, **__: iter(()))
    cluster, gang, victims = bench.preemption(32, Random(seed), (2, 4, 8))
    first = next(search.proposals(cluster, gang, victims, {}, SETTINGS, NO_QUOTA))
    best = with_the_whole_model(cluster, gang, victims, SETTINGS, {}, NO_QUOTA)[0]
    assert violations(cluster.without(node_pods_of(first.victims)), gang, first.plan, loads.LEVELS) == []
    assert (0, 0) < first.floor <= costs_of(best)[:2]


def test_a_large_gang_in_slices_gets_victims_that_are_proved_cheapest():
    cluster, gang, victims = bench.preemption(2000, Random(4), (2, 4, 8))
    found = displace(cluster, gang, victims, {}, SETTINGS)
    assert found.is_cheapest and found.costs[:2] == (169, 468)


@pytest.mark.parametrize("seed", [2, 4])
def test_many_roles_of_small_pods_in_slices_get_victims_from_the_prices(seed, monkeypatch):
    monkeypatch.setattr("muster.solver.search.domain_victims._FEW_NODES", 0)
    monkeypatch.setattr(search, "_by_model", lambda *_, **__: iter(()))
    cluster, gang, victims = bench.small_pods_in_slices(100, Random(seed))
    first = next(search.proposals(cluster, gang, victims, {}, SETTINGS, NO_QUOTA))
    assert violations(cluster.without(node_pods_of(first.victims)), gang, first.plan, loads.LEVELS) == []
    assert costs_of(first.victims)[0] == 0


def test_a_few_gpus_among_many_victims_without_any_are_proved_fewest():
    cluster, gang, victims = bench.preemption(2000, Random(0))
    found = displace(cluster, gang, victims, {}, SETTINGS)
    assert found.costs[0] == found.floor[0] == 6
    assert set(found.victims) <= set(victims)


@pytest.mark.parametrize("seed", range(6))
def test_a_hold_starts_as_soon_as_the_whole_model_could_and_waits_for_as_little(seed):
    held = bench.hold(32, Random(seed))
    assert bench.equals_the_whole_model(held, displace(*held, {}, SETTINGS))


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_single_pods_that_have_a_place_now_are_moved_first(seed):
    cluster, gang, movable = moves.fragmented(500, Random(seed))
    found = fewest_moves(cluster, gang, movable, {}, moves.MOST_MOVES, SETTINGS)
    assert found.is_fewest and len(found.moved) == len(gang.pod_sets[0].shapes)


@pytest.mark.parametrize(("seed", "costs"), [(74, (4, 6)), (106, (0, 2)), (260, (0, 5))])
def test_amounts_in_odd_bytes_cost_cp_sat_no_answer(seed, costs):
    rng = Random(seed)
    cluster, victims = uneven.uneven_cluster(8, rng, widest=1 + seed % 3)
    shape = loads.shape(rng.randint(30, 70), rng.randint(200, 600), rng.choice((0, 2, 4)))
    assert (
        displace(cluster, loads.gang(("main", shape, rng.randint(2, 4))), victims, {}, SETTINGS).costs[:2]
        == costs
    )


def test_the_floor_is_true_also_if_the_rooms_are_told_apart_only_roughly(monkeypatch):
    monkeypatch.setattr("muster.solver.patterns.mixes._MOST_CELLS", 30)
    for seed in range(24):
        cluster, gang, victims = instance(seed)
        best = with_the_whole_model(cluster, gang, victims, SETTINGS, {}, NO_QUOTA)[0]
        assert (
            next(search.proposals(cluster, gang, victims, {}, SETTINGS, NO_QUOTA)).floor <= costs_of(best)[:2]
        ), seed


@pytest.mark.parametrize("seed", range(4))
def test_slices_at_two_levels_cost_what_the_whole_models_do(seed):
    cluster, victims = uneven.uneven_cluster(24, Random(seed))
    gang = loads.gang(("a", loads.shape(40, 300, 2), 6), ("b", loads.shape(30, 400, 4), 8))
    levels = PodSetSlice(uneven.RACK, 3), PodSetSlice(loads.LEVELS[0], 8)
    pod_sets = (replace(one, slices=(own,)) for one, own in zip(gang.pod_sets, levels, strict=True))
    assert_as_cheap_as_the_whole_model(cluster, replace(gang, pod_sets=tuple(pod_sets)), victims)


def test_slices_too_large_to_add_up_get_victims_from_the_prices_too(monkeypatch):
    monkeypatch.setattr("muster.solver.patterns.slice_sums._MOST_CELLS", 1)
    monkeypatch.setattr(search, "_by_model", lambda *_, **__: iter(()))
    cluster, victims = uneven.uneven_cluster(400, Random(1))
    gang = loads.gang(("main", loads.shape(60, 400, 8), 64))
    gang = replace(gang, pod_sets=(replace(gang.pod_sets[0], slices=(PodSetSlice(loads.LEVELS[0], 16),)),))
    first = next(search.proposals(cluster, gang, victims, {}, SETTINGS, NO_QUOTA))
    assert violations(cluster.without(node_pods_of(first.victims)), gang, first.plan, loads.LEVELS) == []
    assert costs_of(first.victims)[0] == 0


@pytest.mark.parametrize("seed", [100, 114])
def test_moves_that_make_room_for_other_moves_are_as_few_as_the_exact_models_and_proved(seed):
    cluster, gang, movable = moves.fragmented(32, Random(seed))
    found = fewest_moves(cluster, gang, movable, {}, moves.MOST_MOVES, SETTINGS)
    assert found.is_fewest and len(found.moved) > len(gang.pod_sets[0].shapes)
    assert moves.exact_moves((cluster, gang, movable)) == (len(found.moved), True)


def assert_none_can_be_spared(cluster, gang, found):
    assert found.victims
    for spared in found.victims:
        others = node_pods_of(victim for victim in found.victims if victim is not spared)
        assert not solve(cluster.without(others), gang, SETTINGS, any_fit=True).placed


@pytest.mark.parametrize("seed", range(6))
def test_no_victim_can_be_spared(seed):
    cluster, gang, victims = instance(seed, 60)
    assert_none_can_be_spared(cluster, gang, displace(cluster, gang, victims, {}, SETTINGS))


@pytest.mark.parametrize("seed", range(3))
def test_victims_are_found_even_if_the_search_finds_none(seed, monkeypatch):
    monkeypatch.setattr("muster.solver.displace.proposals", lambda *_, **__: iter(()))
    cluster, gang, victims = instance(seed)
    found = displace(cluster, gang, victims, {}, SETTINGS)
    assert violations(cluster.without(node_pods_of(found.victims)), gang, found.plan, loads.LEVELS) == []
    assert not found.is_cheapest
    assert_none_can_be_spared(cluster, gang, found)
    assert displace(cluster, gang, victims, {}, replace(SETTINGS, seconds_left=lambda: 0)) is None


def test_the_model_on_a_shortlist_uses_the_room_that_is_free_elsewhere(monkeypatch):
    monkeypatch.setattr(search, "_by_prices", lambda *_, **__: iter(()))
    cluster, victims = uneven.uneven_cluster(150, Random(1))
    shape = loads.shape(20, 100)
    (room,) = uneven.planted_counts(cluster, [shape], [1], Random(1))
    found = displace(cluster, loads.gang(("main", shape, room + 2)), victims, {}, SETTINGS)
    assert len(found.victims) == 1
