"""Workloads from before their flavor lost its Topology."""

import pytest

from muster.api import keys
from muster.cache.writes import Verb
from tests import builders
from tests.builders import RACK, template
from tests.core.stage import INDEX
from tests.core.test_tas import KUEUES_REQUIRED, TasStage


def leave_tas(stage):
    stage.put(builders.resource_flavor("flavor"))
    stage.run()


def waiting(annotations):
    stage = TasStage("a1", "b1", "b2")
    stage.assign("gang", ["b1", "b2"], template(gpus=8, annotations=annotations), {"required": RACK})
    stage.queue_up("gang")
    stage.run()
    return stage


def edits(stage):
    return [write.body for write in stage.writes("Workload") if write.verb is Verb.SET_FIELDS]


@pytest.mark.parametrize(
    ("annotations", "afterwards"),
    [({KUEUES_REQUIRED: RACK}, {KUEUES_REQUIRED: RACK}), (None, {keys.REQUIRED_TOPOLOGY: RACK})],
)
def test_a_waiting_workload_asks_for_tas_no_more_and_keeps_its_wish(annotations, afterwards):
    stage = waiting(annotations)
    assert not edits(stage)

    leave_tas(stage)

    found = stage.objects["Workload", "gang"]
    (pod_set,) = found["spec"]["podSets"]
    assert pod_set["topologyRequest"] == {"podIndexLabel": INDEX} and len(edits(stage)) == 1
    assert pod_set["template"]["metadata"]["annotations"] == afterwards
    assert found["metadata"]["annotations"][keys.TOPOLOGY_TAKEN_OVER] == "true"


def test_a_request_stays_while_a_flavor_is_missing_and_in_shadow_mode():
    stage = waiting(None)
    stage.delete("ResourceFlavor", "flavor")
    stage.run()
    stage.restart(shadow=True)
    leave_tas(stage)
    assert not edits(stage)


@pytest.mark.parametrize(
    ("has_topology", "finished", "state"), [(False, 0, "Retry"), (False, 1, "Ready"), (True, 0, "Ready")]
)
@pytest.mark.parametrize("is_planned", [False, True])
def test_a_job_that_lacks_a_pod_on_a_lost_node_is_requeued_unless_kueue_replaces_the_node(
    is_planned, has_topology, finished, state
):
    stage = TasStage("a1", "a2", "a3")
    stage.assign("gang", ["a1", "a2"])
    if not is_planned:
        stage.admit_unchecked("gang")
        stage.patch("Workload", "gang", status={"admissionChecks": [{"name": "muster", "state": "Ready"}]})
    else:
        stage.run()
        stage.admit("gang")
    stage.run_pod("gang", 0, "a1")
    stage.patch("Workload", "gang", status={"reclaimablePods": [{"name": "main", "count": finished}]})
    if not has_topology:
        leave_tas(stage)
    stage.run()
    assert stage.state("gang") == "Ready"

    stage.delete("Node", "a2")
    stage.run(10)

    assert stage.state("gang") == state
