"""A group's hard requests are kept, or it waits and says why."""

import pytest

from muster.api import keys
from muster.classify.groups import VOLCANO, declaration_of
from muster.model.errors import InputError
from muster.model.fields import Fields
from tests.builders import HOSTNAME, RACK
from tests.core.test_groups import APP, GroupStage
from tests.grouped import driver, executor, member

IN_POD_GROUP = {"scheduling.k8s.io/group-name": "pg"}


@pytest.fixture
def stage():
    return GroupStage("n1", "n2")


def of_task(name, task):
    return member(name, annotations=IN_POD_GROUP | {"volcano.sh/task-spec": task})


def owners(stage, name):
    return {owner["name"] for owner in stage.objects["Workload", name]["metadata"]["ownerReferences"]}


def test_a_minimum_waits_for_each_of_volcanos_tasks(stage):
    stage.add_pod_group(VOLCANO, minMember=3, minTaskMember={"ps": 1, "worker": 1})
    stage.create(*(of_task(f"w{i}", "worker") for i in range(3)))
    stage.run(60)
    assert not stage.names("Workload") and "0 of the 1 pods that its task ps needs" in stage.told()[0][1]
    stage.create(of_task("ps", "ps"))
    assert owners(stage, "group-pg") == {"ps", "w0", "w1"}


@pytest.mark.parametrize(
    ("topology", "notes", "is_queued"),
    [
        ({"highestTierAllowed": 1}, {}, False),
        ({"mode": "soft"}, {}, True),
        ({"mode": "hard"}, {keys.GANG_REQUIRED_TOPOLOGY: RACK}, True),
    ],
)
def test_a_pod_groups_hard_topology_must_be_said_in_musters_words(stage, topology, notes, is_queued):
    stage.add_pod_group(VOLCANO, minMember=1, networkTopology=topology)
    stage.create(member("p", annotations=IN_POD_GROUP | notes))
    assert bool(stage.names("Workload")) == is_queued
    assert is_queued or keys.GANG_REQUIRED_TOPOLOGY in dict(stage.told())["CannotPlan"]


@pytest.mark.parametrize(
    ("of_driver", "of_executor", "takes_slot"),
    [
        ({}, {"annotations": {keys.REQUIRED_TOPOLOGY: HOSTNAME}}, False),
        ({keys.GANG_REQUIRED_TOPOLOGY: HOSTNAME}, {"annotations": {keys.REQUIRED_TOPOLOGY: HOSTNAME}}, True),
        ({}, {"overhead": {"cpu": "250m"}}, False),
        ({}, {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}]}, False),
    ],
)
def test_a_slot_goes_only_to_a_pod_whose_requests_were_planned(stage, of_driver, of_executor, takes_slot):
    parent = stage.create(driver("app", 1, annotations=of_driver))
    stage.grant(APP)
    stage.create(executor(parent, 1, **of_executor))
    assert ("app-exec-1" in owners(stage, APP)) == takes_slot
    assert bool(stage.extra("app-exec-1")) != takes_slot


def test_a_minimum_that_no_workload_could_list_is_an_error():
    def declared(name):
        return declaration_of(Fields(member(name, minimum=8000))["metadata"])

    assert declared("p" * 40).minimum == 8000
    with pytest.raises(InputError, match="8,000 pods, and a Workload can list 7,320"):
        declared("p" * 63)
