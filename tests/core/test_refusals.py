"""What Muster learns when kube-scheduler refuses a pod that fits, as far as Muster can see."""

import pytest

from muster.cache.checks import timestamp
from tests.builders import pod, template
from tests.core.stage import WHOLE_NODE, Stage
from tests.core.supply import REFUSED
from tests.core.test_pods_without_slots import OF_JOB


def node_for(stage, name, pod_template=WHOLE_NODE):
    stage.start(name, pod_template)
    stage.create_pod(name, 0, **OF_JOB)
    stage.run()
    return stage.pin_of(f"{name}-0")


def remove(stage, name):
    for kind, own in (("Pod", f"{name}-0"), ("Workload", name), ("Placement", name)):
        stage.delete(kind, own)
    stage.run()


def refuse(stage, name):
    node = node_for(stage, name)
    stage.patch("Pod", f"{name}-0", status=REFUSED)
    stage.run(31)
    return node


def refusals(stage):
    return [obj for (kind, _), obj in stage.objects.items() if kind == "Refusal"]


def after_a_refusal(**policy):
    stage = Stage("n1", "n2", "n3", **policy)
    node = refuse(stage, "first")
    remove(stage, "first")
    return stage, node


def test_another_job_of_that_shape_avoids_the_node_after_a_restart():
    stage, refusing = after_a_refusal()
    stage.restart()
    (stored,) = refusals(stage)
    assert (stored["spec"]["nodes"].keys(), stored["spec"]["workload"]) == ({refusing}, "first")
    assert node_for(stage, "second", template(gpus=8, labels={"app": "other"})) != refusing


@pytest.mark.parametrize(
    "other", [template(2, gpus=8), template(gpus=8, tolerations=[{"key": "spot", "operator": "Exists"}])]
)
def test_a_pod_of_another_shape_takes_the_node(other):
    stage, refusing = after_a_refusal()
    assert node_for(stage, "second", other) == refusing


def test_the_node_is_taken_if_no_other_has_room():
    stage, refusing = after_a_refusal()
    for name in {"n1", "n2", "n3"} - {refusing}:
        stage.put(pod(f"on-{name}", template(gpus=1), node=name))
    assert node_for(stage, "second") == refusing


@pytest.mark.parametrize("restarts", [False, True])
def test_it_is_forgotten_when_its_time_is_over(restarts):
    stage, refusing = after_a_refusal(refusalSeconds=100)
    if restarts:
        stage.restart()
    stage.run(98)
    assert len(refusals(stage)) == 1
    stage.run(2)
    assert refusals(stage) == [] and node_for(stage, "second") == refusing


def test_each_node_has_its_own_time():
    stage, first = after_a_refusal(refusalSeconds=100)
    second = refuse(stage, "second")
    remove(stage, "second")
    assert refusals(stage)[0]["spec"]["nodes"].keys() == {first, second}
    stage.run(80)
    assert node_for(stage, "third") == first and node_for(stage, "fourth") != second


def test_a_user_can_have_it_forgotten():
    stage, refusing = after_a_refusal()
    stage.delete("Refusal", refusals(stage)[0]["metadata"]["name"])
    assert node_for(stage, "second") == refusing and refusals(stage) == []


def test_it_holds_while_the_write_does_not_land_and_is_sent_again():
    stage = Stage("n1", "n2", "n3")
    stage.withheld = {"Refusal"}
    refusing = refuse(stage, "first")
    stage.evict("first")
    stage.delete("Pod", "first-0")
    stage.clear_quota("first")
    stage.patch("Workload", "first", metadata={"labels": None})  # its user keeps it inactive
    stage.run(1)
    assert node_for(stage, "second") != refusing and refusals(stage) == []
    stage.withheld = set()
    stage.run(20)
    assert refusals(stage)[0]["spec"]["nodes"].keys() == {refusing}


def test_a_refusal_that_muster_can_explain_is_not_remembered():
    stage = Stage("n1", "n2")
    stage.put(pod("foreign", template(gpus=1), node=node_for(stage, "first")))
    stage.patch("Pod", "first-0", status=REFUSED)
    stage.run(31)
    assert stage.state("first") == "Retry" and refusals(stage) == []


def test_one_that_cannot_be_read_is_deleted():
    stage, refusing = after_a_refusal()
    nodes = {refusing: timestamp(stage.now + 60), "n9": "soon"}
    stage.patch("Refusal", refusals(stage)[0]["metadata"]["name"], spec={"nodes": nodes})
    stage.run()
    assert refusals(stage) == []
