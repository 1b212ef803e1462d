"""Orders by ProvisioningRequest, against the answers that Cluster Autoscaler gives."""

import pytest

from tests.builders import condition, template
from tests.core.supply import REQUEST, join, names, ours, pool, shape
from tests.core.test_supply import asked, shapes

PROVISIONED, EXPIRED = condition("Provisioned"), condition("BookingExpired")


def not_provisioned(reason):
    return condition("Provisioned") | {"status": "False", "reason": reason}


def answer(stage, *conditions, number=0):
    stage.patch(REQUEST, names(ours(stage, REQUEST))[number], status={"conditions": list(conditions)})
    stage.run(20)


def with_two_shapes():
    stage = pool(REQUEST, shape("a"), shape("b"))
    for name, size in (("a", 1), ("b", 2)):
        stage.reserve(name, template(gpus=8, nodeSelector={"type": name}), size)
    stage.run(20)
    return stage


@pytest.mark.parametrize("restarts", [False, True])
def test_each_shape_has_a_request_of_its_own(restarts):
    stage = with_two_shapes()
    if restarts:
        stage.restart()
        stage.run(20)
    counts = [[entry["count"] for entry in request["spec"]["podSets"]] for request in ours(stage, REQUEST)]
    assert (counts, len(stage.writes(REQUEST))) == ([[1], [2]], 2)


def test_a_stockout_of_one_shape_leaves_the_request_for_the_other():
    stage = with_two_shapes()
    other = ours(stage, REQUEST)[1]
    answer(stage, not_provisioned("CapacityIsNotFound"))
    assert ours(stage, REQUEST) == [other]
    assert stage.check("b")["message"].endswith("waiting for new nodes (2 x b)")


@pytest.mark.parametrize(
    ("reason", "then"), [("CapacityIsNotFound", "dear"), ("ResourcePoolExhausted", "spot")]
)
def test_the_next_shape_is_asked_for_after_a_stockout_but_not_while_the_request_is_queued(reason, then):
    stage = pool(REQUEST, shape("spot"), shape("dear", 3))
    stage.reserve("gang")
    stage.run(20)
    answer(stage, not_provisioned(reason))
    assert shapes(stage) == [then]


def test_nodes_that_are_slow_to_join_are_not_bought_again_when_their_booking_expires():
    stage = pool(REQUEST, shape(), shape("dear", 3))
    stage.reserve("gang", size=2)
    stage.run(20)
    answer(stage, PROVISIONED, EXPIRED)
    assert (shapes(stage), len(stage.writes(REQUEST))) == (["gpu"], 1)
    join(stage, "n1", "n2")
    stage.run(1)
    assert (stage.state("gang"), ours(stage)) == ("Ready", [])


@pytest.mark.parametrize(("conditions", "pods"), [([PROVISIONED], 1), ([PROVISIONED, EXPIRED], 3)])
def test_a_later_request_has_pods_for_the_nodes_on_their_way_that_are_no_longer_booked(conditions, pods):
    stage = pool(REQUEST)
    stage.reserve("first", size=2)
    stage.run(20)
    answer(stage, *conditions)
    stage.reserve("second")
    stage.run(20)
    assert asked(stage) == 2 + pods
    assert stage.check("second")["message"].endswith("waiting for new nodes (3 x gpu)")
