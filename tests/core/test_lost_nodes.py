"""A running gang loses a node and there is no other: it preempts for its pod, or gives way at once."""

import pytest

from muster.api import keys
from muster.cache.checks import timestamp
from tests.builders import Role
from tests.core import test_steps as steps
from tests.core.stage import Stage
from tests.core.teams import LOWER, TeamStage
from tests.core.test_maintenance import IN_RACK, lose, running
from tests.core.test_victims import fill

CORDONED, TAINTED = {"unschedulable": True}, {"taints": [{"key": "repair", "effect": "NoSchedule"}]}


def crowded(size=2, rules=LOWER, owner="Job", **options):
    """The gang has the first nodes, and a job of a lower priority has each of the other two."""
    stage = TeamStage(a=size + 2)
    stage.add_queue("default", {"a": 99}, preemption=rules)
    fill(stage, "low", [f"a{size + 1}", f"a{size + 2}"], **options)
    stage.submit("gang", size=size, priority=9, owner=owner)
    stage.run(10)
    return stage


def drain(stage, rank=0, spec=CORDONED):
    """The Job is backing off, so no pod comes until `replace`."""
    stage.backs_off = {"gang"}
    stage.patch("Node", stage.pin_of(f"gang-{rank}"), spec=spec)
    stage.delete("Pod", f"gang-{rank}")


def replace(stage):
    stage.backs_off = set()
    stage.patch("Workload", "gang", metadata={"annotations": {"touched": str(stage.now)}})
    stage.run(2)


def hold(stage):
    return stage.objects["Placement", "gang"]["spec"].get("hold")


@pytest.mark.parametrize("spec", [CORDONED, TAINTED], ids=["cordoned", "tainted"])
def test_it_preempts_for_the_one_pod_before_its_job_has_made_it(spec):
    stage = crowded()
    kept = stage.objects["Pod", "gang-1"]["metadata"]["uid"]
    drain(stage, spec=spec)
    stage.run(4)
    [victim] = stage.victims()
    assert "held for default/gang" in stage.message(victim)
    stage.run(20)
    assert not stage.running(victim) and hold(stage) is None

    replace(stage)
    assert stage.running("gang") == sorted([stage.pin_of("gang-1"), victim.removeprefix("low-")])
    assert stage.objects["Pod", "gang-1"]["metadata"]["uid"] == kept and stage.victims() == [victim]


@pytest.mark.parametrize("restarts", [False, True])
def test_the_room_is_held_while_its_victim_leaves_and_takes_no_quota(restarts):
    stage = crowded()
    stage.grace = 200
    drain(stage)
    replace(stage)
    [victim] = stage.victims()
    if restarts:
        stage.restart()
    stage.submit("small", gpus=1)
    stage.run(100)
    assert (stage.state("gang"), hold(stage)["reason"]) == ("Ready", "Repairing")
    assert (
        stage.core.state.quota().used(
            stage.core.state.cache.queues.queues["default"], ("a", "nvidia.com/gpu")
        )
        == 24
    )

    stage.delete("Pod", f"{victim}-0")
    stage.run(3)
    assert (len(stage.running("gang")), stage.running("small"), stage.victims()) == (2, [], [victim])


def test_it_takes_another_victim_if_a_foreign_pod_gets_the_room():
    stage = crowded()
    stage.grace = 200
    drain(stage)
    replace(stage)
    [victim] = stage.victims()
    stage.grace = 0
    stage.delete("Pod", f"{victim}-0")
    stage.occupy(victim.removeprefix("low-"))
    stage.run(25)
    assert stage.victims() == [victim]
    stage.run(10)
    assert (stage.victims(), len(stage.running("gang"))) == (["low-a3", "low-a4"], 2)


@pytest.mark.parametrize("why", ["rules", "priority", "three lost", "failing", "done"])
def test_it_evicts_nothing_unless_it_may_and_is_then_whole(why):
    size = 4 if why == "three lost" else 2
    stage = crowded(size, {} if why == "rules" else LOWER, priority=9 * (why == "priority"))
    if why == "failing":
        stage.patch("Pod", "gang-1", metadata={"deletionTimestamp": timestamp(stage.now + 600)})
    if why == "done":
        stage.patch("Node", stage.pin_of("gang-0"), spec=CORDONED)
        stage.patch("Pod", "gang-0", status={"phase": "Succeeded"})
    for rank in range(0 if why == "done" else size - 1):
        drain(stage, rank)
    stage.run(100)
    assert (stage.victims(), stage.state("gang")) == ([], "Ready")
    assert stage.message("gang").startswith("Placed" if why in ("failing", "done") else "Stuck")


def test_the_lost_pod_must_have_ended_but_its_finalizer_may_keep_it():
    stage = crowded()
    stage.patch("Node", stage.pin_of("gang-0"), spec=CORDONED)
    stage.patch("Pod", "gang-0", metadata={"deletionTimestamp": timestamp(stage.now + 30)})
    stage.run(20)
    assert stage.victims() == []
    stage.patch("Pod", "gang-0", status={"phase": "Failed"})
    stage.run(4)
    assert len(stage.victims()) == 1


def test_a_job_that_fails_by_the_loss_evicts_nothing():
    stage = crowded()
    drain(stage)
    stage.run(1.5)
    stage.finish("gang")
    stage.run(10)
    assert stage.victims() == []


def test_a_new_leader_preempts_once_the_replacement_has_waited_its_time():
    stage = crowded()
    drain(stage)
    stage.restart()
    replace(stage)
    stage.run(20)
    assert stage.victims() == []
    stage.run(15)
    assert (len(stage.victims()), len(stage.running("gang"))) == (1, 2)


def test_a_job_with_no_pod_left_goes_back_to_its_queue_at_once():
    stage = crowded(1)
    drain(stage)
    stage.run(4)
    replace(stage)
    assert stage.victims() in (["gang", "low-a2"], ["gang", "low-a3"]) and stage.running("gang")


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_gang_whose_rack_has_no_room_gives_its_other_nodes_back_at_once(is_replaced):
    stage = running(IN_RACK)
    if is_replaced:
        lose(stage, 0)
    else:
        stage.patch("Node", stage.pin_of("gang-0"), spec=CORDONED)
        stage.delete("Pod", "gang-0")
        stage.run(2.5)
    assert stage.state("gang") == "Parked"


def test_a_protected_job_is_no_victim_of_a_repair():
    stage = crowded()
    for name in ("low-a3", "low-a4"):
        stage.patch("Workload", name, metadata={"annotations": {keys.DO_NOT_EVICT: "true"}})
    drain(stage)
    stage.run(60)
    assert stage.victims() == []


def test_a_pod_that_has_succeeded_is_not_lost_when_its_node_goes():
    stage = crowded(owner="JobSet")
    stage.backs_off = {"gang"}
    stage.patch("Pod", "gang-0", status={"phase": "Succeeded"})
    stage.run(5)
    drain(stage)
    stage.run(100)
    assert (stage.victims(), stage.state("gang")) == ([], "Ready")


@pytest.mark.parametrize(("cordoned", "victims"), [(2, 2), (3, 0)])
def test_it_preempts_only_if_its_pods_on_the_other_cordoned_nodes_could_follow(cordoned, victims):
    stage = crowded(4)
    for rank in range(cordoned):
        stage.patch("Node", stage.pin_of(f"gang-{rank}"), spec=CORDONED)
    for rank in range(cordoned):
        drain(stage, rank)
        stage.run(10)
    assert len(stage.victims()) == victims


def test_a_gang_waits_for_its_second_lost_pod_to_end_and_then_preempts_for_both():
    stage = crowded(3, owner="JobSet")
    stage.patch("Node", stage.pin_of("gang-1"), spec=CORDONED)
    stage.patch("Pod", "gang-1", metadata={"deletionTimestamp": timestamp(stage.now + 30)})
    drain(stage)
    stage.create_pod("gang", 0)
    stage.run(10)
    stage.delete("Pod", "gang-1")
    replace(stage)
    stage.run(3)
    assert (stage.victims(), len(stage.running("gang"))) == (["low-a4", "low-a5"], 3)


def test_it_takes_another_victim_if_one_is_stuck_terminating():
    stage = crowded(owner="JobSet")
    stage.grace = 30
    drain(stage)
    replace(stage)
    stage.grace = 0
    stage.run(100)
    assert (stage.victims(), len(stage.running("gang"))) == (["low-a3", "low-a4"], 2)


def test_a_jobset_in_steps_is_left_alone_until_the_replacement_exists():
    first, second = Role("first", steps.WHOLE, 1), Role("second", steps.WHOLE, 2)
    stage = Stage("n1", "n2")
    steps.start(stage, first, second, second={"first": "Complete"})
    [where] = steps.create(stage, first)
    stage.bind("first-0")
    steps.complete(stage, first)
    steps.reclaim(stage, first)
    steps.create(stage, second)
    stage.bind("second-0", "second-1")
    stage.run(5)
    stage.patch("Node", where, spec=CORDONED)
    for name in ("first-0", "second-0", "second-1"):
        if stage.pin_of(name) == where:
            stage.delete("Pod", name)
    stage.run(5)
    assert stage.state("steps") == "Ready"
