"""Do what a reason's hint says, and the gang is placed."""

import re
from collections import Counter
from dataclasses import replace
from functools import cache
from random import Random

import pytest

from e2e.bench import loads, uneven
from muster.model.frozen import FrozenMap
from muster.model.gang import TopologyRequest
from muster.model.levels import level_name
from muster.solver.settings import Settings
from muster.solver.solve import solve

SETTINGS = Settings(loads.LEVELS)
SEEDS = range(80)


@cache
def refusal(seed):
    rng = Random(seed)
    cluster, shapes = (
        uneven.uneven_cluster(rng.choice((4, 24, 40)), rng)[0],
        uneven.role_shapes(rng, rng.randint(1, 3)),
    )
    sizes = [rng.choice((1, 1, 4, 7)) for _ in shapes]
    counts = uneven.planted_counts(cluster, shapes, [1] * len(shapes), rng)
    counts = [
        max(int(count * rng.choice((0.5, 1, 1, 4))), size) for count, size in zip(counts, sizes, strict=True)
    ]
    gang = uneven.gang_of(shapes, sizes, counts)
    if rng.random() < 0.3:
        rule = TopologyRequest(tuple(pod_set.name for pod_set in gang.pod_sets), uneven.RACK)
        gang = replace(gang, topology_requests=(rule,))
    return cluster, gang, solve(cluster, gang, SETTINGS).reason


def followed(gang, reason):
    """The kind of its hint, and the gang that it asks for."""

    def changed(name, **changes):
        pod_sets = (
            replace(p, **{key: of(p) for key, of in changes.items()}) if p.name == name else p
            for p in gang.pod_sets
        )
        return replace(gang, pod_sets=tuple(pod_sets))

    if found := re.search(r"it fits with (\d+) pods?(?: of (\S+))?$", reason):
        return "fewer", changed(found[2] or gang.pod_sets[0].name, shapes=lambda p: p.shapes[: int(found[1])])
    if found := re.search(r"it fits with one pod less of (\S+)$", reason):
        return "fewer", changed(found[1], shapes=lambda p: p.shapes[:-1])
    if found := re.search(r"it fits at (\w+) level$", reason):
        level = next(level for level in loads.LEVELS if level_name(level) == found[1])
        if sliced := re.match(r"(\S+) needs \d+ slice", reason):
            return "slices", changed(sliced[1], slices=lambda p: (replace(p.slices[0], level=level),))
        return "level", replace(gang, topology_requests=(replace(gang.topology_requests[0], level=level),))
    assert "it fits" not in reason
    return "", None


@pytest.mark.parametrize("seed", SEEDS)
def test_a_gang_that_follows_the_hint_is_placed(seed):
    cluster, gang, reason = refusal(seed)
    if found := re.search(r"needs (\d+) .*?there is room for (\d+)", reason):
        assert int(found[1]) > int(found[2])
    _, advised = followed(gang, reason)
    assert advised is None or solve(cluster, advised, SETTINGS, any_fit=True).placed, reason


def test_the_seeds_have_every_kind_of_hint():
    kinds = Counter(followed(*refusal(seed)[1:])[0] for seed in SEEDS)
    assert min(kinds[kind] for kind in ("fewer", "slices", "level")) >= 2, kinds


def test_a_hint_leaves_room_for_the_other_pod_sets():
    gang = loads.gang(("driver", loads.shape(50, 1), 1), ("executor", loads.shape(50, 1), 5))
    assert solve(loads.empty_cluster(2), gang, SETTINGS).reason.endswith("it fits with 3 pods of executor")


def test_a_reason_counts_only_the_nodes_of_the_flavor():
    labels = FrozenMap({uneven.RACK: "r1"})
    shape = replace(loads.shape(1, 1, 9), node_selector=labels, flavor_labels=labels)
    reason = solve(loads.empty_cluster(40), loads.gang(("main", shape, 1)), SETTINGS).reason
    assert "16 of 16 nodes are too small" in reason and "do not match" not in reason
    reason = solve(loads.empty_cluster(16), loads.gang(("main", shape, 1)), SETTINGS).reason
    assert reason.endswith(f"no node has its flavor's labels ({uneven.RACK}=r1)")
