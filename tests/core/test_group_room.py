"""Groups that lose room or pods, as they start and while they run."""

import json

import pytest

from muster.api import keys
from muster.cache.checks import timestamp
from muster.cache.writes import Verb
from tests import builders
from tests.classify.manifests import queue_policy, rule
from tests.core.stage import merged
from tests.core.test_groups import APP, GroupStage
from tests.grouped import driver, executor, member
from tests.webhooks.test_members import admit_member

G = "group-g"


def on(stage, node):
    return next(name for name in stage.names("Pod") if stage.pin_of(name) == node)


def drain(stage, node):
    stage.patch("Node", node, spec={"unschedulable": True})
    stage.delete("Pod", on(stage, node))
    stage.run(1)


def spark_on_two_nodes(*others):
    """Room for just the driver and two executors, of which the first runs."""
    stage = GroupStage(builders.node("n1", 5), builders.node("n2", 4))
    app = stage.create(driver("app", 2, 4))
    stage.grant(APP)
    stage.create(executor(app, 1, 4))
    stage.bind("app-exec-1")
    stage.add_nodes(*others)
    stage.run(1)
    return stage, app, ({"n1", "n2"} - {stage.pin_of("app-exec-1")}).pop()


def steal(stage, node):
    stage.put(builders.pod("foreign", builders.template(1), node=node))


def just_admitted(*nodes, size, owned=False):
    stage = GroupStage(*nodes, unusedSlotSeconds=100)
    owners = [{"apiVersion": "example.com/v1", "kind": "Farm", "name": "f", "uid": "f", "controller": True}]
    marks = {"metadata": {"ownerReferences": owners if owned else None}}
    stage.create(*(merged(member(f"p{i}", minimum=size), marks) for i in range(size)))
    stage.reserve_again(G)
    stage.run()
    since = {"lastTransitionTime": timestamp(stage.now)}
    conditions = [builders.condition(kind) | since for kind in ("QuotaReserved", "Admitted")]
    stage.patch("Workload", G, status={"conditions": conditions})
    return stage


@pytest.mark.parametrize("restarts", [False, True])
def test_a_replacement_without_room_becomes_an_extra(restarts):
    stage = GroupStage(builders.node("n1", 2), builders.node("n2", 1))
    stage.create(*(member(f"p{i}", minimum=3) for i in range(3)))
    stage.grant(G)
    drain(stage, "n2")
    if restarts:
        stage.restart()
    stage.create(member("new", minimum=3))
    stage.run(200)
    assert (stage.state(G), stage.given_back(G), len(stage.started())) == ("Ready", 1, 2)
    stage.add_nodes("n3")
    stage.grant(stage.extra("new"))
    assert stage.pin_of("new") == "n3"


def test_a_drain_does_not_stop_a_spark_application():
    stage, app, _ = spark_on_two_nodes()
    stage.create(executor(app, 2, 4))
    stage.bind("app-exec-2")
    drain(stage, "n2")
    stage.create(executor(app, 3, 4))
    stage.run(200)
    assert (stage.state(APP), stage.given_back(APP), len(stage.started())) == ("Ready", 1, 2)
    assert stage.extra("app-exec-3")


def test_a_stolen_slot_is_given_back():
    stage, app, free = spark_on_two_nodes()
    steal(stage, free)
    stage.create(executor(app, 2, 4))
    stage.run(200)
    assert (stage.state(APP), stage.given_back(APP), stage.warnings()) == ("Ready", 1, [])
    assert stage.extra("app-exec-2")


def test_a_stolen_slot_moves_if_there_is_room():
    stage, app, free = spark_on_two_nodes(builders.node("n3", 4))
    steal(stage, free)
    stage.create(executor(app, 2, 4))
    assert (stage.pin_of("app-exec-2"), stage.given_back(APP)) == ("n3", 0)


def test_only_the_slots_without_room_are_given_back():
    stage = GroupStage(builders.node("n1", 4))
    app = stage.create(driver("app", 3))
    stage.grant(APP)
    steal(stage, "n1")
    stage.create(*(executor(app, number) for number in (1, 2, 3)))
    assert [stage.pin_of(f"app-exec-{number}") for number in (1, 2, 3)] == ["n1", "n1", None]
    assert stage.given_back(APP) == 1 and stage.extra("app-exec-3")


@pytest.mark.parametrize("is_controlled", [False, True])
def test_a_latecomer_that_is_pinned_and_then_refused_harms_no_other_pod(is_controlled):
    stage, app, free = spark_on_two_nodes()
    late = executor(app, 2, 4)
    late["metadata"]["ownerReferences"][0]["controller"] = is_controlled
    stage.create(late)
    steal(stage, free)
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    stage.patch("Pod", "app-exec-2", status={"conditions": [refused]})
    stage.run(200)
    assert (stage.state(APP), stage.warnings()) == ("Ready", ["Stuck"])
    assert stage.names("Pod") == ["app-driver", "app-exec-1", *["app-exec-2"][is_controlled:], "foreign"]


def test_a_stuck_bare_pod_does_not_keep_the_successor_of_one_that_is_done_gated():
    stage = just_admitted("n1", size=2)
    stage.run()
    stage.bind("p0")
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    stage.patch("Pod", "p1", status={"conditions": [refused]})
    stage.patch("Pod", "p0", status={"phase": "Succeeded"})
    stage.create(member("p2", minimum=2))
    stage.run(1)
    assert stage.pin_of("p2") == "n1"


@pytest.mark.parametrize(
    ("owned", "warning", "pods"), [(True, "Requeued", []), (False, "Stuck", ["p0", "p1"])]
)
def test_a_minimum_that_is_only_partly_bound_is_requeued_unless_its_pods_are_bare(owned, warning, pods):
    stage = just_admitted("n1", size=2, owned=owned)
    stage.run()
    stage.bind("p0")
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    stage.patch("Pod", "p1", status={"conditions": [refused]})
    stage.run(31)
    assert (stage.warnings()[0], stage.names("Pod")) == (warning, pods)


def test_pods_keep_waiting_if_a_node_is_lost_before_their_gate_is_lifted():
    stage = just_admitted(builders.node("n1", 1), builders.node("n2", 1), size=2)
    stage.delete("Node", "n2")
    stage.run()
    assert stage.state(G) == "Parked"
    stage.evict(G)
    stage.run(200)
    assert stage.names("Pod") == ["p0", "p1"] and not stage.started()


@pytest.mark.parametrize("room_comes", [False, True])
def test_bare_pods_whose_gate_is_lifted_wait_for_other_room_however_long(room_comes):
    stage = just_admitted(builders.node("n1", 1), builders.node("n2", 1), size=2)
    stage.step()
    stage.delete("Node", "n2")
    stage.run(200)
    if room_comes:
        stage.add_nodes(builders.node("n3", 1))
    stage.run(20)
    assert stage.state(G) == "Ready" and stage.warnings() == ["Stuck"]
    assert {stage.pin_of("p0"), stage.pin_of("p1")} == ({"n1", "n3"} if room_comes else {None})


@pytest.mark.parametrize(
    ("owned", "replacements", "pins"),
    [(False, 0, [None] * 2), (False, 1, [None] * 3), (False, 2, ["n1"] * 4), (True, 0, [])],
)
def test_a_minimum_that_loses_pods_as_it_starts_runs_whole_or_not_at_all(owned, replacements, pins):
    stage = just_admitted("n1", size=4, owned=owned)
    stage.step()
    stage.delete("Pod", "p2")
    stage.delete("Pod", "p3")
    stage.run(5)
    for number in range(replacements):
        assert not any(map(stage.pin_of, stage.names("Pod")))
        stage.create(member(f"new-{number}", minimum=4))
    stage.run(200)
    assert list(map(stage.pin_of, stage.names("Pod"))) == pins
    assert stage.names("Workload") == ([G] if pins else [])
    assert ("Stuck" in stage.warnings()) == (None in pins)


def test_a_deleted_pod_is_missed_although_it_has_been_struck_from_the_owners():
    stage = just_admitted("n1", size=3)
    stage.delete("Pod", "p2")
    owners = stage.objects["Workload", G]["metadata"]["ownerReferences"]
    stage.patch("Workload", G, metadata={"ownerReferences": owners[:2]})
    stage.run()
    assert not stage.started() and not stage.names("Workload")


@pytest.mark.parametrize("first_leaves_by", ["success", "deletion", "node loss"])
def test_a_freed_slot_goes_to_a_waiting_pod_after_another_was_given_back(first_leaves_by):
    stage = GroupStage(*(builders.node(f"n{i}", 1) for i in range(3)), unusedSlotSeconds=100)
    stage.create(*(member(f"p{i}", minimum=3) for i in range(3)))
    stage.grant(G)
    node = stage.pin_of("p0")
    if first_leaves_by == "success":
        stage.patch("Pod", "p0", status={"phase": "Succeeded"})
    else:
        stage.delete("Pod", "p0")
    if first_leaves_by == "node loss":
        stage.delete("Node", node)
    stage.run(101)
    steal(stage, node)
    stage.patch("Pod", "p1", status={"phase": "Failed"})
    new = stage.create(member("new", minimum=3))
    assert (new["metadata"]["annotations"][keys.KUEUE_WORKLOAD], stage.given_back(G)) == (G, 1)
    assert stage.pin_of("new") == stage.pin_of("p1")


def while_the_controller_is_down(stage, *pods):
    for each in pods:
        made = admit_member(each, queue_policy(rule("a")))
        stage.put(merged(made, {"metadata": {"creationTimestamp": timestamp(stage.now)}}))


@pytest.mark.parametrize("tells_when", [False, True])
def test_pods_created_before_the_minimum_ended_are_its_extras(tells_when):
    stage = GroupStage("n1")
    stage.create(*(member(f"p{i}", minimum=4) for i in range(4)))
    stage.grant(G)
    while_the_controller_is_down(stage, member("early", minimum=4))
    containers = [{"state": {"terminated": {"finishedAt": timestamp(stage.now + 10)}}}] * tells_when
    for i in range(4):
        stage.patch("Pod", f"p{i}", status={"phase": "Succeeded", "containerStatuses": containers})
    stage.now += 20
    while_the_controller_is_down(stage, member("late", minimum=4))
    stage.withheld = {"Workload"}
    stage.restart()
    stage.run()
    assert stage.writes("Workload")[-1].verb is Verb.CREATE  # so it is not finished first
    stage.withheld = set()
    stage.restart()
    stage.run()
    assert stage.objects["Workload", G]["status"]["conditions"][-1]["reason"] == "Succeeded"
    assert bool(stage.extra("late")) != tells_when
    stage.grant(stage.extra("early"))
    assert stage.pin_of("early") == "n1"


def test_extras_that_wait_form_a_new_minimum_when_the_old_one_is_deleted():
    stage = GroupStage("n1")
    stage.create(*(member(f"p{i}", minimum=4) for i in range(7)))
    stage.grant(G)
    for i in range(4):
        stage.delete("Pod", f"p{i}")
    stage.run(1)
    assert not stage.names("Workload") and not stage.started()
    stage.create(member("p7", minimum=4))
    assert (stage.names("Workload"), stage.roles(G)) == ([G], [(4, "1")])


def test_a_task_group_starts_with_its_first_pod_and_the_next_takes_a_slot():
    rules = {"nodeSelector": {"pool": 1}, "tolerations": [{"operator": "Exists"}]}
    tasks = [{"name": "Worker", "minMember": 2, "minResource": {"cpu": 1, "memory": "1Gi"}, **rules}]
    marks = {
        "yunikorn.apache.org/task-groups": json.dumps(tasks),
        "yunikorn.apache.org/task-group-name": "Worker",
    }
    stage = GroupStage(builders.node("n1", 2, labels={"pool": "1"}))
    first, second = (member(name, labels={"applicationId": "g"}, annotations=marks) for name in ("p0", "p1"))
    stage.create(first)
    stage.grant(G)
    assert stage.pin_of("p0") == "n1"
    stage.create(second)
    assert (stage.pin_of("p1"), stage.started()) == ("n1", {"p0": G, "p1": G})


def test_a_shorter_time_for_unused_slots_applies_to_those_that_are_already_empty():
    stage = GroupStage(builders.node("n1", 4))
    stage.create(driver("app", 3))
    stage.grant(APP)
    stage.run(10)
    assert stage.given_back(APP) == 0
    stage.put(builders.placement_policy(unusedSlotSeconds=1))
    stage.run(1)
    assert stage.given_back(APP) == 3
