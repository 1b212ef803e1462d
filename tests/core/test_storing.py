"""No two Placements have the same room, whichever of their writes are late, lost or refused."""

import random

import pytest

from tests.builders import node, template
from tests.core.stage import Stage
from tests.core.test_commit import take
from tests.core.test_group_room import executor, spark_on_two_nodes, steal


def withdraw_a_plan_unrecorded(stage):
    """The plan of `withdrawn` loses one node, and its Placement still has the other. Returns that one."""
    stage.reserve("withdrawn", size=2)
    stage.run()
    lost, left = stage.nodes("withdrawn")
    stage.withheld = {"Placement"}
    take(stage, lost)
    stage.patch("Workload", "withdrawn", metadata={"labels": {"seen": "again"}})
    stage.run()
    assert (stage.state("withdrawn"), stage.booked(left)) == ("Pending", ["Releasing"])
    return left


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_repair_takes_no_room_that_another_placement_still_has(is_recorded):
    stage = Stage("n1", "n2")
    stage.start("repaired", size=2)
    stage.add_nodes("n3", "n4")
    left = withdraw_a_plan_unrecorded(stage)
    take(stage, "n1")
    for rank in range(2):
        stage.create_pod("repaired", rank)
    stage.run(1)
    specs = [each.body["spec"] for each in stage.writes("Placement") if each.key[1] == "repaired"]
    assert {name for each in specs for name in each["podSets"][0]["nodes"]} == {"n1", "n2"}
    assert stage.state("repaired") == "Ready"

    if is_recorded:
        stage.withheld = set()
        stage.delete("Placement", "withdrawn")
        stage.run(1)
        assert {stage.pin_of(f"repaired-{rank}") for rank in range(2)} == {"n2", left}
    else:
        stage.run(35)
        assert stage.state("repaired") == "Retry"
        assert "the room has yet to be vacated" in stage.check("repaired")["message"]


def withdraw_a_plan_in_flight(stage):
    """The plan of `withdrawn` loses n1. Returns its write, which has not landed."""
    stage.withheld = {"Placement"}
    stage.run()
    write = stage.writes("Placement")[-1]
    take(stage, "n1")
    stage.patch("Workload", "withdrawn", metadata={"labels": {"seen": "again"}})
    stage.run()
    return write


def leave_a_placement_without_a_plan(stage):
    stage.admit("withdrawn")
    stage.run_pods("withdrawn", 2)
    stage.evict("withdrawn")
    stage.patch("Workload", "withdrawn", status={"conditions": []})
    for rank in range(2):
        stage.delete("Pod", f"withdrawn-{rank}")
    stage.run(5)
    assert stage.objects["Placement", "withdrawn"]["spec"]["podSets"] == []


def has_asked_for(stage, name, wanted):
    specs = [each.body["spec"] for each in stage.writes("Placement") if each.key[1] == name]
    return any(wanted in pod_set["nodes"] for each in specs for pod_set in each["podSets"])


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("lands", [True, False])
def test_no_plan_takes_the_room_of_a_write_that_is_in_doubt(is_first, lands):
    stage = Stage("n1", "n2", holds={"enabled": False}, waiting={} if is_first else {"deadlineSeconds": 3600})
    stage.reserve("withdrawn", size=2)
    if not is_first:
        stage.run()
        leave_a_placement_without_a_plan(stage)
        stage.reserve_again("withdrawn")
    write = withdraw_a_plan_in_flight(stage)
    stage.reserve("next")
    stage.step()
    stage.solve()
    if lands:
        stage.land(write)
    stage.step()
    stage.solve()
    stage.step()
    assert stage.booked("n2") == ["Releasing"] and not has_asked_for(stage, "next", "n2")

    stage.withheld = set()
    stage.run(5)
    assert stage.state("next") == "Ready"
    stage.land(write)  # too late
    stage.run(1)
    assert stage.nodes("next") == ["n2"]
    assert stage.objects["Placement", "withdrawn"]["spec"]["podSets"] == []


def test_no_repair_takes_that_room_in_the_step_that_sees_the_write_land():
    stage = Stage("n3", "n4", holds={"enabled": False})
    stage.start("repaired", size=2)
    stage.add_nodes("n1", "n2")
    stage.reserve("withdrawn", size=2)
    write = withdraw_a_plan_in_flight(stage)
    take(stage, "n3")
    for rank in range(2):
        stage.create_pod("repaired", rank)
    stage.land(write)
    stage.step()
    assert not has_asked_for(stage, "repaired", "n2")

    stage.withheld = set()
    stage.land(stage.writes("Placement")[-1])
    stage.run(1)
    assert set(stage.nodes("repaired")) == {"n2", "n4"}


def test_a_gang_is_not_planned_again_until_its_own_withdrawal_is_stored():
    stage = Stage("n0", "n1", holds={"enabled": False})
    stage.reserve("withdrawn", size=2)
    stage.run()
    stage.withheld = {"Placement"}
    stage.add_nodes("n2")
    take(stage, "n0")
    stage.patch("Workload", "withdrawn", metadata={"labels": {"seen": "again"}})
    stage.run(3)
    assert (stage.booked("n1"), stage.booked("n2")) == (["Releasing"], [])
    stage.withheld = set()
    stage.run(10)
    assert (stage.state("withdrawn"), sorted(stage.nodes("withdrawn"))) == ("Ready", ["n1", "n2"])
    assert stage.objects["Placement", "withdrawn"]["spec"]["revision"] == 3


class Refusing(Stage):
    """The API server takes no write to the Placement that is named `refused`."""

    refused = ""

    def land(self, write):
        if (write.kind, write.key[1]) != ("Placement", self.refused):
            super().land(write)


def test_a_gang_whose_placement_is_refused_gives_way_to_one_that_waits_for_its_first_node():
    stage = Refusing("n1", holds={"enabled": False})
    stage.refused = "refused"
    stage.reserve("refused", template(gpus=4))
    stage.run()
    (first,) = stage.writes("Placement")[-1].body["spec"]["podSets"][0]["nodes"]
    stage.patch("Node", first, spec={"unschedulable": True})
    stage.patch("Workload", "refused", metadata={"labels": {"seen": "again"}})
    stage.run()
    stage.patch("Node", first, spec={"unschedulable": False})
    stage.reserve("next")
    stage.run(9)
    solved = len(stage.batches())
    stage.run(20)
    assert stage.check("next")["message"] == "Waiting for room that another Workload is giving up"
    assert len(stage.batches()) == solved and stage.warnings() == []

    stage.run(7)
    assert "the API server does not take its Placement" in stage.check("refused")["message"]
    stage.patch("Workload", "refused", status={"conditions": []})
    stage.run(2)
    assert stage.state("next") == "Ready"


def test_a_gang_keeps_its_quota_for_a_minute_while_another_placement_has_its_room():
    stage = Refusing("n1", "n2", "n3", repairTimeoutSeconds=600)
    stage.start("refused", size=2)
    stage.refused, taken = "refused", stage.nodes("refused")[0]
    take(stage, taken)
    stage.create_pod("refused", 0)
    stage.run()
    stage.patch("Pod", f"foreign-on-{taken}", status={"phase": "Succeeded"})
    stage.reserve("small", template(gpus=4))
    stage.run(59)
    assert (stage.state("small"), stage.parkings("small")) == ("Pending", [])
    stage.run(2)
    assert stage.parkings("small") == ["Waiting for room that another Workload is giving up"]


def vacate_n1_slowly():
    stage = Refusing("n0", "n1", holds={"enabled": False}, waiting={"keepQuotaSeconds": 600})
    stage.reserve("refused", size=2)
    stage.run()
    stage.refused = "refused"
    take(stage, "n0")
    stage.patch("Workload", "refused", metadata={"labels": {"seen": "again"}})
    stage.run()
    return stage


def test_a_gang_that_waits_for_a_slow_write_keeps_its_other_node_from_a_lesser_one():
    stage = vacate_n1_slowly()
    stage.add_nodes(node("n2", gpus=8, labels={"kind": "new"}))
    stage.reserve("high", size=2, priority=1000)
    stage.reserve("low", template(gpus=8, nodeSelector={"kind": "new"}))
    stage.run(2)
    stage.delete("Placement", "refused")
    stage.run(1)
    assert (stage.state("high"), stage.state("low")) == ("Ready", "Pending")


def test_a_gang_that_waits_for_a_failing_write_takes_other_room():
    stage = vacate_n1_slowly()
    stage.reserve("next")
    stage.run(10)
    stage.delete("Node", "n1")
    stage.add_nodes("n2")
    stage.run(2)
    assert stage.nodes("next") == ["n2"]


def test_a_gang_goes_round_the_node_that_stuck_bare_pods_have_left():
    stage = Refusing("n1", "n2", "n3", "n4")
    stage.reserve("refused", size=2, owner="Pod")
    stage.run(6)
    stage.admit("refused")
    stage.refused, left = "refused", stage.nodes("refused")[0]
    stage.patch("Node", left, spec={"unschedulable": True})
    stage.create_pod("refused", 0, uid="refused")
    stage.run()
    stage.run(40)
    assert stage.warnings() == ["Stuck"]

    stage.patch("Node", left, spec={"unschedulable": False})
    stage.reserve("other")
    stage.run(1)
    assert stage.state("other") == "Ready" and stage.nodes("other") != [left]


def test_gangs_that_wait_for_a_write_are_not_solved_without_pause():
    stage = vacate_n1_slowly()
    for index in range(5):
        stage.reserve(f"small-{index}", template(gpus=1))
    solved = len(stage.batches())
    stage.run(1)
    assert len(stage.batches()) - solved == 1


def test_a_gang_whose_repair_is_refused_is_requeued():
    stage = Refusing("n1", "n2", "n3")
    stage.start("refused", size=2)
    stage.refused = "refused"
    take(stage, stage.nodes("refused")[0])
    stage.create_pod("refused", 0)
    stage.run()
    stage.run(29)
    assert stage.state("refused") == "Ready"
    stage.run(7)
    assert "the API server does not take its Placement" in stage.check("refused")["message"]
    assert stage.pin_of("refused-0") is None


def test_a_running_group_whose_repair_is_refused_loses_no_pod():
    stage, app, free = spark_on_two_nodes()
    stage.withheld = {"Placement"}
    steal(stage, free)
    stage.add_nodes("n3")
    late = executor(app, 2, 4)
    late["metadata"]["ownerReferences"][0]["controller"] = True
    stage.create(late)
    stage.run()
    stage.run(40)
    assert "app-exec-2" in stage.names("Pod") and stage.warnings() == ["Stuck"]


def stored_nodes(stage):
    placements = [each["spec"] for (kind, _), each in stage.objects.items() if kind == "Placement"]
    return [name for spec in placements for each in spec["podSets"] for name in each["nodes"]]


@pytest.mark.parametrize("seed", range(10))
def test_no_node_is_stored_twice_whenever_the_writes_land(seed):
    rng, nodes = random.Random(seed), ["n1", "n2", "n3", "n4", "n5"]
    stage = Stage(*nodes, holds={"enabled": False}, waiting={"keepQuotaSeconds": 600})
    stage.withheld = {"Placement", "Workload"}  # no Ready is seen, so any plan can still be withdrawn
    gangs = ["a", "b", "c"]
    for name in gangs:
        stage.reserve(name, size=2)
    for turn in range(150):
        if (roll := rng.random()) < 0.3:
            stage.patch("Node", rng.choice(nodes), spec={"unschedulable": rng.random() < 0.3})
        elif roll < 0.6:
            stage.patch("Workload", rng.choice(gangs), metadata={"labels": {"seen": str(turn)}})
        elif writes := stage.writes("Placement"):
            stage.land(rng.choice(writes[-6:]))
        assert len(set(stored_nodes(stage))) == len(stored_nodes(stage))
        stage.now += 0.1
        stage.step()
        stage.solve()

    stage.withheld = set()
    for name in nodes:
        stage.patch("Node", name, spec={"unschedulable": False})
    for name in gangs:
        stage.patch("Workload", name, metadata={"labels": {"seen": "last"}})
    stage.run(5)
    assert sorted(map(stage.state, gangs)) == ["Pending", "Ready", "Ready"]


@pytest.mark.parametrize("kind", ["Workload", "Pod"])
def test_ready_and_pins_are_sent_again_only_while_the_placement_is_stored(kind):
    stage = Stage("n1", "n2")
    stage.withheld = {kind}
    stage.reserve("job", size=2)
    stage.run()
    if kind == "Pod":
        stage.admit("job")
        stage.create_pod("job", 0)
        stage.run()
    sent = len(stage.writes(kind))
    stage.withheld = {"Placement"}
    stage.delete("Placement", "job")
    stage.run(5)
    assert len(stage.writes(kind)) == sent > 0
    stage.withheld = set()
    stage.run(15)
    assert stage.state("job") == "Ready"
    assert kind == "Workload" or stage.pin_of("job-0") == stage.nodes("job")[0]
