"""Every flavor and count that Kueue would allow is tried, in Kueue's order."""

import pytest

from muster.api import keys
from tests import builders
from tests.core.teams import LOWER, TeamStage


def affinity_of(stage, name):
    return stage.objects["Workload", name]["spec"]["podSets"][0]["template"]["spec"].get("affinity")


@pytest.mark.parametrize(
    ("quota", "taken", "node"),
    [(8, [], "a1"), (8, ["a1"], "b1"), (8, ["a1", "b1"], "c1"), (0, ["a1"], "c1")],
)
def test_the_first_flavor_with_quota_and_room_is_used(quota, taken, node):
    stage = TeamStage(a=1, b=1, c=1)
    stage.add_queue("default", {"a": 8, "b": quota, "c": 8})
    stage.occupy(*taken)
    stage.submit("job")
    assert stage.running("job") == [node] and len(stage.kueue.reserved) == 1 + bool(taken)


def test_a_parked_gang_takes_whichever_flavor_comes_free():
    stage = TeamStage(a=1, b=1)
    stage.occupy("a1", "b1")
    stage.submit("job")
    stage.run(5)
    assert "nor is there room on flavor b" in stage.status("job")["detail"]
    stage.vacate("b1")
    assert stage.running("job") == ["b1"]


def test_the_choice_is_undone_when_the_job_loses_its_place():
    stage = TeamStage(a=1, b=1)
    stage.occupy("a1")
    stage.submit("job")
    stage.vacate("a1")
    assert stage.running("job") == ["b1"] and affinity_of(stage, "job")
    stage.kueue.evict("job", "NodeFailures")
    stage.run(1)
    assert (stage.running("job"), affinity_of(stage, "job")) == (["a1"], None)


@pytest.mark.parametrize(("rule", "node"), [("MayStopSearch", "a1"), ("TryNextFlavor", "b1")])
def test_when_can_borrow(rule, node):
    stage = TeamStage(a=1, b=1)
    stage.add_queue("lender", {"a": 8}, cohortName="all")
    stage.add_queue("default", {"a": 0, "b": 8}, cohortName="all", flavorFungibility={"whenCanBorrow": rule})
    stage.submit("job", parked=True)
    assert stage.running("job") == [node]


@pytest.mark.parametrize(
    ("rule", "node", "victims"), [("MayStopSearch", "a1", ["low"]), ("TryNextFlavor", "b1", [])]
)
def test_when_can_preempt(rule, node, victims):
    stage = TeamStage(a=1, b=1)
    stage.add_queue("default", {"a": 8, "b": 8}, preemption=LOWER, flavorFungibility={"whenCanPreempt": rule})
    stage.submit("low", on="a1")
    stage.submit("high", priority=5)
    assert (stage.running("high"), stage.victims()) == ([node], victims)


def test_a_flavor_that_no_label_tells_from_an_earlier_one_is_not_asked_for_in_vain():
    stage = TeamStage(a=1, b=1)
    stage.put(builders.resource_flavor("a"))
    stage.put(builders.resource_flavor("b", tolerations=[{"key": "spot", "operator": "Exists"}]))
    stage.patch("Node", "b1", spec={"taints": [builders.taint("spot")]})
    stage.add_queue("default", {"a": 8, "b": 8})
    stage.occupy("a1")
    stage.submit("job")
    stage.run(1000)
    assert (stage.state("job"), stage.kueue.reserved) == ("Parked", ["job"])

    stage.submit("other", 1)  # Kueue now comes to the second flavor by itself
    assert stage.writes("Placement")[-1].body["spec"]["podSets"][0]["nodes"] == ["b1"]


# Partial admission


def parallelism(stage):
    job = stage.objects["Job", "job"]
    return job["spec"]["parallelism"], job["metadata"]["annotations"].get(keys.LOWERED)


@pytest.mark.parametrize(
    ("free", "quota", "pods"), [(6, 48, 6), (5, 48, 5), (2, 48, 2), (1, 48, 0), (3, 32, 3), (5, 32, 4)]
)
def test_the_largest_count_that_has_room_and_quota_is_taken(free, quota, pods):
    stage = TeamStage(a=free)
    stage.add_queue("default", {"a": quota})
    stage.submit("job", size=6, least=2)
    assert len(stage.running("job")) == pods


def lowered():
    stage = TeamStage(a=4)
    stage.occupy("a1")
    stage.submit("job", size=4, least=2)
    assert (len(stage.running("job")), parallelism(stage)) == (3, (3, "4 to 3"))
    return stage


def test_a_requeued_job_has_its_full_size_again():
    stage = lowered()
    stage.vacate("a1")
    stage.kueue.evict("job", "NodeFailures")
    stage.run(1)
    assert (len(stage.running("job")), parallelism(stage)) == (4, (4, None))


@pytest.mark.parametrize(("size", "moves"), [(1, 1), (2, 0)])
def test_a_job_with_fewer_pods_than_it_asks_for_is_not_moved(size, moves):
    stage = TeamStage({"defragmentation": {"enabled": True}}, a=2)
    stage.occupy("a2", gpus=8)
    stage.submit("job", gpus=5, size=size, least=1, annotations={keys.MOVABLE: "true"})
    assert stage.running("job") == ["a1"]
    stage.delete("Pod", "foreign-a2")
    stage.occupy("a2", gpus=3)
    stage.submit("gang")
    stage.run(5)
    assert len(stage.running("gang")) == moves


def test_the_size_that_its_user_has_set_since_stays():
    stage = lowered()
    stage.kueue.evict("job", "NodeFailures")
    stage.patch("Job", "job", spec={"parallelism": 2})
    stage.run(1)
    assert (len(stage.running("job")), parallelism(stage)) == (2, (2, None))


def test_a_paused_job_has_its_full_size_and_stays_paused():
    stage = lowered()
    stage.patch("Workload", "job", spec={"active": False})
    stage.run(100)
    assert (stage.state("job"), parallelism(stage)) == ("Paused", (4, None))


def test_a_job_that_is_seen_after_its_workload_was_solved_is_lowered():
    stage = TeamStage(a=3)
    stage.create("job", size=4, least=2)
    job = stage.objects["Job", "job"]
    stage.delete("Job", "job")
    stage.run(1)
    assert stage.state("job") == "Parked"
    stage.put(job)
    stage.run(1)
    assert len(stage.running("job")) == 3


def test_nodes_are_ordered_for_the_count_that_has_quota():
    stage = TeamStage({"provisioning": {"method": "AdmitUnpinned"}}, a=0)
    stage.add_queue("default", {"a": 24})
    stage.react = stage.kueue.step  # it is never admitted
    stage.submit("job", size=4, least=2, parked=True)
    assert stage.objects["Workload", "job"]["status"]["admission"]["podSetAssignments"][0]["count"] == 3
