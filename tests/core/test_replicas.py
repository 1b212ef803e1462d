"""Under an autoscaler a service replica is nominated to its node, and not pinned."""

import pytest

from muster.api import keys
from tests import builders
from tests.builders import node, template
from tests.core.stage import Stage
from tests.core.supply import PODS, join, names, ours, pool

AUTOSCALED = {"provisioning": {"method": "AdmitUnpinned"}}


def queue(stage, name="web", workload_class="service", controlled=True):
    """A pod behind Kueue's gate, whose Workload has quota."""
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "set", "uid": "set", "controller": True}
    own = template(gpus=8, labels={keys.CLASS_LABEL: workload_class})
    gated = template(gpus=8, schedulingGates=[{"name": keys.KUEUE_GATE}])
    labels, owners = {keys.CLASS_LABEL: workload_class}, [owner] * controlled
    stage.put(builders.pod(name, gated, labels=labels, uid=name, ownerReferences=owners))
    stage.reserve(name, own, owner="Pod")
    stage.run(1)


def nomination(stage, name="web"):
    return stage.objects["Pod", name].get("status", {}).get("nominatedNodeName")


def selector(stage):
    return stage.check("web")["podSetUpdates"][0].get("nodeSelector", {})


@pytest.mark.parametrize(("labels", "policy"), [({}, AUTOSCALED), ({keys.NODE_POOL: "pool"}, {})])
def test_a_replica_is_nominated_and_its_room_is_booked_once(labels, policy):
    stage = Stage(node("n1", gpus=8, labels=labels), **policy)
    queue(stage)
    assert (stage.check("web")["state"], selector(stage), nomination(stage)) == ("Ready", {}, "n1")
    assert stage.free("n1") == 0


@pytest.mark.parametrize(
    ("policy", "pod"),
    [({}, {}), (AUTOSCALED, {"workload_class": "batch"}), (AUTOSCALED, {"controlled": False})],
)
def test_any_other_lone_pod_is_pinned(policy, pod):
    stage = Stage("n1", **policy)
    queue(stage, **pod)
    assert (selector(stage)[keys.HOSTNAME], nomination(stage)) == ("n1", None)


def test_the_check_waits_for_the_nomination_but_not_for_ever():
    stage = Stage("n1", **AUTOSCALED)
    stage.withheld.add("Pod")
    queue(stage)
    assert stage.check("web")["state"] == "Pending"
    stage.run(10)
    assert stage.check("web")["state"] == "Ready"


def test_a_replica_that_loses_its_quota_loses_its_nomination():
    stage = Stage("n1", **AUTOSCALED)
    queue(stage)
    stage.evict("web")
    stage.clear_quota("web")
    stage.run(1)
    assert (nomination(stage), stage.free("n1")) == (None, 8)


def test_the_placeholder_that_brought_a_replicas_node_goes_first():
    stage = pool(PODS)
    queue(stage)
    queue(stage, "other")
    stage.run(20)
    bound, pending = names(ours(stage, "Pod"))
    join(stage, "n1")
    stage.patch("Pod", bound, spec={"nodeName": "n1"})
    stage.run(15)
    assert (stage.state("web"), nomination(stage), names(ours(stage, "Pod"))) == ("Ready", "n1", [pending])
