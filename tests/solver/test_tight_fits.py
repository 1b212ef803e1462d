"""Gangs that need nearly all the room of an uneven cluster: planted packings, and the whole model."""

from dataclasses import replace
from itertools import product, repeat
from random import Random

import numpy as np
import pytest

from e2e.bench import loads, uneven
from muster.model.gang import PodSetSlice
from muster.solver.cpsat import exact
from muster.solver.cpsat.model import Model
from muster.solver.patterns import mixes, whole_slices
from muster.solver.patterns.mixes import Mixes, Rooms
from muster.solver.problem.build import build_problem, build_task
from muster.solver.search import tight_fit
from muster.solver.search.ranks import plans_of
from muster.solver.settings import Settings
from muster.solver.solve import solve
from muster.solver.verify import violations
from tests.solver.test_search import cluster_of

SETTINGS = Settings(loads.LEVELS)


def settled(cluster, gang):
    """True for a verified placement, False for a proof that there is none, else None."""
    task = build_task(cluster, [gang], SETTINGS)
    outcome = tight_fit.find(build_problem(task))
    if outcome.best:
        assert violations(cluster, gang, plans_of(task, outcome.best)[0], loads.LEVELS) == []
    return True if outcome.best else False if outcome.proved else None


def random_rooms(rng):
    need = rng.integers(0, 5, (3, 3)) + np.eye(3, dtype=int)
    conflicts = np.zeros((3, 3), bool)
    conflicts[0, 1] = conflicts[1, 0] = rng.random() < 0.3
    free, caps = rng.integers(0, 16, (3, 30)), rng.integers(0, 6, (3, 30))
    return Rooms(need, free, caps, conflicts, rng.choice([1, 1, 2], 3))


def fitting_mixes(rooms, room):
    counts = (
        range(0, cap + 1, stride) for cap, stride in zip(rooms.caps[:, room], rooms.strides, strict=True)
    )
    every = np.array(list(product(*counts)))
    clashes = rooms.conflicts[0, 1] & every[:, :2].all(axis=1)
    return every[(every @ rooms.need <= rooms.free[:, room]).all(axis=1) & ~clashes]


@pytest.mark.parametrize("cells", [10**6, 30])
@pytest.mark.parametrize("seed", range(10))
def test_the_best_mix_is_that_of_exhaustive_search_or_is_bracketed_on_a_coarse_grid(seed, cells, monkeypatch):
    monkeypatch.setattr(mixes, "_MOST_CELLS", cells)
    rng = np.random.default_rng(seed)
    rooms, prices = random_rooms(rng), rng.random(3)
    best = (listed := Mixes(rooms)).best(prices)
    for room in range(30):
        fitting = fitting_mixes(rooms, room)
        assert listed.pods[best.mixes[room]].tolist() in fitting.tolist()
        assert best.values[room] - 1e-9 <= (fitting @ prices).max() <= best.ceilings[room] + 1e-9
    assert (best.values == best.ceilings).all() == (cells > 30)


@pytest.mark.parametrize("seed", range(12))
def test_a_planted_packing_is_found_and_half_as_much_again_is_refuted(seed):
    rng = Random(seed)
    cluster, shapes = uneven.uneven_cluster(96, rng)[0], uneven.role_shapes(rng, rng.randint(2, 8))
    sizes = [rng.choice((1, 2, 4, 6)) if seed % 2 else 1 for _ in shapes]
    counts = uneven.planted_counts(cluster, shapes, sizes, rng)
    assert settled(cluster, uneven.gang_of(shapes, sizes, counts)) is True
    assert settled(cluster, uneven.gang_of(shapes, sizes, counts, 1.8)) is False


@pytest.mark.parametrize("seed", range(6))
def test_so_is_one_that_leaves_no_room_at_all(seed):
    rng = Random(seed)
    shapes = uneven.role_shapes(rng, rng.randint(3, 6))
    cluster, counts = uneven.exact_fit(64, shapes, [1] * len(shapes), rng)
    assert settled(cluster, uneven.gang_of(shapes, [1] * len(shapes), counts)) is True


@pytest.mark.parametrize("level", loads.LEVELS[1:])
@pytest.mark.parametrize("seed", range(4))
def test_so_is_one_in_slices_of_eight_roles_that_leaves_hardly_any(seed, level):
    rng = Random(seed)
    shapes, sizes = uneven.role_shapes(rng, 8), [rng.choice((2, 4, 6, 8)) for _ in range(8)]
    cluster, counts = uneven.exact_fit(256, shapes, sizes, rng)
    gang = uneven.gang_of(shapes, sizes, counts, 0.99)
    pod_sets = (replace(one, slices=(replace(one.slices[0], level=level),)) for one in gang.pod_sets)
    assert settled(cluster, replace(gang, pod_sets=tuple(pod_sets))) is True


@pytest.mark.parametrize("seed", range(16))
def test_the_largest_gang_that_is_placed_and_the_smallest_that_is_refuted_agree_with_the_whole_model(seed):
    rng = Random(seed)
    cluster, shapes = uneven.uneven_cluster(20, rng)[0], uneven.role_shapes(rng, 3)
    sizes = [rng.choice((2, 3)) if seed % 2 else 1 for _ in shapes]
    counts = [count + 2 for count in uneven.planted_counts(cluster, shapes, sizes, rng)]
    gangs = (uneven.gang_of(shapes, sizes, counts, share / 10) for share in range(7, 30))
    refuted = next(gang for gang in gangs if settled(cluster, gang) is False)
    model = Model(build_problem(build_task(cluster, [refuted], SETTINGS)))
    assert exact.run(model, exact.Effort(), first_will_do=True).best is None


def in_racks(sizes):
    places = [("z", "b", f"r{rack}") for rack, size in enumerate(sizes) for _ in range(size)]
    return cluster_of([(96, 8)] * len(places), places.__getitem__)


def sliced(*roles):
    gang = loads.gang(*((f"r{i}", loads.shape(8 + i, 8, 8), pods) for i, (pods, _) in enumerate(roles)))
    layers = (tuple(PodSetSlice(*layer) for layer in own) for _, own in roles)
    return replace(
        gang, pod_sets=tuple(replace(p, slices=s) for p, s in zip(gang.pod_sets, layers, strict=True))
    )


@pytest.mark.parametrize(("fours", "sixes", "fits"), [(40, 40, True), (20, 40, True), (20, 41, False)])
def test_slices_of_two_sizes_are_counted_by_rack(fours, sixes, fits):
    gang = sliced((4 * fours, [(uneven.RACK, 4)]), (6 * sixes, [(uneven.RACK, 6)]))
    assert settled(in_racks([11] * 40), gang) is fits


def test_the_greedy_start_gets_its_turn_where_there_is_room_to_spare(monkeypatch):
    monkeypatch.setattr(whole_slices, "rounds", lambda *_: repeat(None))
    gang, cluster = sliced((32, [(uneven.RACK, 4)]), (36, [(uneven.RACK, 6)])), in_racks([11] * 12)
    problem = build_problem(build_task(cluster, [gang], SETTINGS))
    assert tight_fit.find(problem, greedy=lambda: "placed").best == "placed"


def test_slices_inside_slices_stay_whole():
    places = [("z", f"b{i // 21}", f"r{i // 7}") for i in range(84)]
    gang = sliced((48, [(loads.LEVELS[1], 12), (uneven.RACK, 3)]), (18, []))
    assert settled(cluster_of([(96, 8)] * 84, places.__getitem__), gang) is True


def test_slices_that_fit_alone_are_not_said_to_have_room():
    gang = sliced((4 * 20, [(uneven.RACK, 4)]), (6 * 41, [(uneven.RACK, 6)]))
    reason = solve(in_racks([11] * 40 + [5] * 2), gang, SETTINGS).reason
    assert "r1 needs 41 slices of 6 pods, each in one rack; there is room for 40" in reason
    gang = sliced((4 * 42, [(uneven.RACK, 4)]), (6 * 40, [(uneven.RACK, 6)]))
    reason = solve(in_racks([11] * 40), gang, SETTINGS).reason
    assert "r0 needs 42 slices of 4 pods, each in one rack; the gang's other pods and rules leave" in reason
