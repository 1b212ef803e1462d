"""Whole gangs each pack, and keep away from their siblings."""

from collections import Counter

import pytest

from muster.api import keys
from tests.builders import RACK, ZONE, node, pod, template
from tests.core.stage import Stage, merged

REQUIRED, PREFERRED = keys.SPREAD_REQUIRED_TOPOLOGY, keys.SPREAD_PREFERRED_TOPOLOGY


def racks(**sizes):
    """Racks a and b are in one zone, and the others in a second."""
    return Stage(
        *(
            node(f"{rack}{i}", gpus=8, zone="y" if rack in "ab" else "z", block="k", rack=rack)
            for rack, size in sizes.items()
            for i in range(size)
        )
    )


def sibling(asks, app="model"):
    return template(gpus=8, labels={"app": app}, annotations=asks | {keys.SPREAD_BY_LABEL: "app"})


def racks_of(stage, *names):
    return ["".join(sorted({node[0] for node in stage.nodes(name)})) for name in names]


@pytest.mark.parametrize("in_one_batch", [True, False])
@pytest.mark.parametrize("key", [REQUIRED, PREFERRED])
def test_booked_siblings_count(key, in_one_batch):
    stage = racks(a=6, b=7, c=8)
    for name in "xyz":
        stage.reserve(name, sibling({key: RACK}), 2)
        if not in_one_batch:
            stage.run()
    stage.run()
    assert (stage.batches()[0][0] == 3) is in_one_batch
    assert sorted(racks_of(stage, *"xyz")) == ["a", "b", "c"]


def test_a_required_spread_keeps_out_a_sibling_but_not_another_value_of_the_label():
    stage = racks(a=6)
    stage.start("first", sibling({REQUIRED: RACK}), 2)
    stage.run_pods("first", 2)
    stage.restart()
    stage.reserve("stranger", sibling({REQUIRED: RACK}, app="other"), 2)
    stage.reserve("second", sibling({REQUIRED: RACK}), 2)
    stage.run(6)
    assert stage.state("stranger") == "Ready" and stage.state("second") != "Ready"
    assert any("may share no rack with its siblings" in getattr(e, "message", "") for e in stage.effects)


def test_a_preferred_spread_evens_out_gangs_and_not_pods():
    stage = racks(a=12, b=12)
    for name, size in {"w": 6, "x": 1, "y": 1, "z": 1}.items():
        stage.reserve(name, sibling({PREFERRED: RACK}), size)
        stage.run()
    assert Counter(racks_of(stage, *"wxyz")) == {"a": 2, "b": 2}


def test_a_preferred_spread_does_not_split_a_gang():
    stage = racks(a=4, b=1, c=1)
    for name in "xy":
        stage.reserve(name, sibling({PREFERRED: RACK}), 2)
    stage.run()
    assert racks_of(stage, *"xy") == ["a", "a"]


def test_racks_can_be_required_and_zones_preferred():
    stage = racks(a=2, b=2, c=9, d=9)
    for name in "xy":
        stage.reserve(name, sibling({REQUIRED: RACK, PREFERRED: ZONE}), 2)
    stage.run()
    assert sorted(rack in "ab" for rack in racks_of(stage, *"xy")) == [False, True]


def test_an_earlier_sibling_of_the_batch_makes_way_for_one_that_fits_only_there():
    stage = racks(a=2, b=3)
    stage.reserve("free", sibling({REQUIRED: RACK}), 1, priority=1)
    stage.reserve(
        "tied", sibling({REQUIRED: RACK}) | {"spec": template(gpus=8, nodeSelector={RACK: "a"})["spec"]}
    )
    stage.run()
    assert racks_of(stage, "free", "tied") == ["b", "a"]


def test_a_replacement_pod_keeps_out_of_a_siblings_rack():
    stage = racks(a=2, b=4)
    for name in "xy":
        stage.start(name, sibling({REQUIRED: RACK}), 2)
        stage.run_pods(name, 2)
    assert racks_of(stage, *"xy") == ["a", "b"]
    stage.put(pod("foreign", template(gpus=1), node=stage.pin_of("x-0")))
    stage.delete("Pod", "x-0")
    stage.create_pod("x", 0)
    stage.run(2)
    assert stage.pin_of("x-0") is None
    stage.add_nodes(node("c0", gpus=8, zone="z", block="k", rack="c"))
    stage.run(2)
    assert stage.pin_of("x-0") == "c0"


def test_pods_that_muster_could_not_pin_wait_if_they_require_a_spread():
    stage, asks = racks(a=2), sibling({REQUIRED: RACK})
    gated = merged(pod("x", asks, uid="x"), {"spec": {"schedulingGates": [{"name": keys.KUEUE_GATE}]}})
    stage.put(gated)
    stage.reserve("x", asks, owner="Pod")
    stage.run()
    assert "require a spread, but were created without the gate" in stage.check("x")["message"]
