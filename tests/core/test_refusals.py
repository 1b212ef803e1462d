"""What Muster learns when kube-scheduler refuses a pod that fits, as far as Muster can see."""

import pytest

from muster.api import keys
from muster.cache.checks import timestamp
from muster.cache.refusals import refusal_key
from muster.model.fields import Fields
from tests.builders import HOSTNAME, Role, namespaced_object, pod, template, workload
from tests.core.stage import WHOLE_NODE, Stage
from tests.core.supply import REFUSED
from tests.core.test_pods_without_slots import OF_JOB
from tests.core.test_victims import LOWER, TeamStage, fill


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


def store(stage, *nodes, pod_template=WHOLE_NODE):
    """A Refusal that lasts for 100 s."""
    spec = {"nodes": dict.fromkeys(nodes, timestamp(stage.now + 100))}
    name = refusal_key("default", Fields(pod_template))[1]
    stage.put(namespaced_object(keys.API_VERSION, "Refusal", name, {"spec": spec}))


@pytest.mark.parametrize(("refusing", "other"), [("n1", "n2"), ("n2", "n1")])
def test_a_node_that_refuses_one_role_stays_open_to_the_others(refusing, other):
    stage, launcher = Stage("n1", "n2"), template(1)
    store(stage, refusing, pod_template=launcher)
    roles = workload("gang", Role("launcher", launcher), Role("workers", WHOLE_NODE, 2))["spec"]["podSets"]
    stage.reserve("gang")
    admission = {"podSetAssignments": [{"name": role["name"], "count": role["count"]} for role in roles]}
    stage.patch("Workload", "gang", spec={"podSets": roles}, status={"admission": admission})
    stage.run()
    placed = stage.objects["Placement", "gang"]["spec"]["podSets"]
    assert [sorted(role["nodes"]) for role in placed] == [[other], ["n1", "n2"]]


@pytest.mark.parametrize(("refusing", "b_starts"), [("gone", True), ("n2", False)])
def test_a_gang_makes_way_in_its_batch_but_not_onto_a_refusing_node(refusing, b_starts):
    stage = Stage("n1", "n2")
    store(stage, refusing)
    stage.reserve("a")
    stage.reserve("b", template(2, gpus=8, nodeSelector={HOSTNAME: "n1"}))
    stage.run()
    assert (stage.nodes("a"), stage.state("b") == "Ready") == (["n2" if b_starts else "n1"], b_starts)


@pytest.mark.parametrize(("refusing", "taken"), [(["a1"], "b1"), (["a1", "b1"], "a1")])
def test_another_flavor_comes_before_a_refusing_node(refusing, taken):
    stage = TeamStage(a=1, b=1)
    stage.add_queue("default", {"a": 8, "b": 8})
    store(stage, *refusing)
    stage.submit("gang")
    stage.run(10)
    assert stage.running("gang") == [taken]


@pytest.mark.parametrize(("refusing", "other"), [("a1", "a2"), ("a2", "a1")])
def test_victims_are_chosen_on_other_nodes(refusing, other):
    stage = TeamStage(a=2)
    stage.add_queue("default", {"a": 16}, preemption=LOWER)
    fill(stage, "low", ["a1", "a2"])
    store(stage, refusing)
    stage.submit("gang", priority=9)
    stage.run(60)
    assert (stage.running("gang"), stage.victims()) == ([other], [f"low-{other}"])


def test_nothing_is_evicted_for_a_refusing_node_until_its_time_is_over():
    stage = TeamStage(a=1)
    stage.add_queue("default", {"a": 8}, preemption=LOWER)
    fill(stage, "low", ["a1"])
    store(stage, "a1")
    stage.submit("gang", priority=9)
    stage.run(95)
    assert stage.victims() == []
    stage.run(20)
    assert (stage.running("gang"), stage.victims()) == (["a1"], ["low-a1"])
