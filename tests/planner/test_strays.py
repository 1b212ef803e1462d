"""Pods that have no slot: those beyond their plan, and those of an earlier one."""

import pytest

from muster.api import keys
from tests.builders import template
from tests.planner.stage import Stage

OF_JOB = {"ownerReferences": [{"kind": "Job", "name": "gang", "uid": "gang", "controller": True}]}


def test_a_second_pod_of_one_index_is_booked_on_the_node_that_it_is_tied_to():
    stage = Stage("n1")
    stage.start("gang", template(gpus=3))
    for name in ("first", "second"):
        stage.create_pod("gang", 0, name, **OF_JOB)
    stage.reserve("next", template(gpus=3))
    stage.run()
    assert (stage.free("n1"), stage.state("next")) == (2, "Pending")
    stage.bind("second")
    stage.run()
    assert stage.free("n1") == 2
    stage.bind("first")
    stage.run()
    assert stage.free("n1") == 2


def test_its_room_is_free_once_it_is_deleted():
    stage = Stage("n1")
    stage.start("gang", template(gpus=3))
    for name in ("first", "second"):
        stage.create_pod("gang", 0, name, **OF_JOB)
    stage.reserve("next", template(gpus=3))
    stage.run()
    stage.delete("Pod", "first")
    stage.run(5)
    assert (stage.free("n1"), stage.state("next")) == (2, "Ready")


def readmitted(size):
    """The job has missed its stop: it is admitted again, and still has a pod of its first plan."""
    stage = Stage("n1", "n2", "n3", repairTimeoutSeconds=20)
    stage.start("gang", size=size)
    stage.create_pod("gang", 0, "old", **OF_JOB)
    stage.evict("gang")
    stage.run(10)
    stage.reserve_again("gang")
    stage.run()
    stage.admit("gang")
    stage.run()
    return stage


@pytest.mark.parametrize("size", [1, 2], ids=["tied to a node", "gated"])
def test_a_job_that_keeps_a_pod_of_its_earlier_plan_is_stopped_again(size):
    stage = readmitted(size)
    stage.run(19)
    assert stage.state("gang") == "Ready"
    stage.run(2)
    assert stage.state("gang") == "Retry"
    assert "pod old of an earlier plan" in stage.check("gang")["message"]


def test_such_a_pod_keeps_its_gate_lest_it_take_booked_room():
    stage = readmitted(2)
    stage.run(10)
    stage.restart()
    stage.run(60)
    assert stage.pin_of("old") is None


def test_a_job_that_is_only_slow_to_stop_is_left_alone():
    stage = readmitted(2)
    stage.run(15)
    stage.delete("Pod", "old")
    stage.run(60)
    assert stage.state("gang") == "Ready"


def test_beside_a_whole_gang_the_pod_is_released_and_the_gang_runs_on():
    stage = readmitted(2)
    stage.run_pods("gang", 2)
    stage.run(60)
    assert (stage.pin_of("old"), stage.state("gang")) == ("", "Ready")


def test_a_pod_that_is_made_later_from_the_old_template_counts_too():
    stage = readmitted(2)
    old = stage.objects["Pod", "old"]
    stage.delete("Pod", "old")
    stage.run(60)
    assert old["metadata"]["labels"][keys.PLAN_LABEL] != stage.objects["Placement", "gang"]["spec"]["plan"]
    stage.put(old)
    stage.run(21)
    assert stage.state("gang") == "Retry"
