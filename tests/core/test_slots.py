"""Slots, bookings and pins of an admitted Workload."""

import pytest

from muster.api import keys
from tests.builders import ZONE, node, pod, spread, template
from tests.core.stage import Stage

DELETED = {"deletionTimestamp": "2027-01-01T00:00:00Z"}


@pytest.fixture
def stage():
    """A gang of two whole nodes, admitted."""
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    stage.run()
    return stage


def free(stage):
    return [stage.free(name) for name in stage.nodes("gang")]


@pytest.mark.parametrize("restarting", [False, True])
def test_a_slot_counts_exactly_once_at_every_stage(stage, restarting):
    def nominate():
        stage.patch("Pod", "gang-0", status={"nominatedNodeName": stage.pin_of("gang-0")})

    for change in (
        lambda: stage.create_pod("gang", 0),
        nominate,
        lambda: stage.bind("gang-0"),
        lambda: stage.patch("Pod", "gang-0", metadata=DELETED),
        lambda: stage.patch("Pod", "gang-0", status={"phase": "Failed"}),
        lambda: stage.delete("Pod", "gang-0"),
    ):
        change()
        if restarting:
            stage.restart()
        stage.step()
        assert free(stage) == [0, 0]
        stage.run()
        assert free(stage) == [0, 0]


def test_the_slot_of_a_pod_that_is_done_for_good_is_the_one_that_is_freed(stage):
    stage.run_pods("gang", 2)
    stage.patch("Pod", "gang-0", status={"phase": "Succeeded"})
    stage.patch("Pod", "gang-1", status={"phase": "Failed"})
    stage.patch("Workload", "gang", status={"reclaimablePods": [{"name": "main", "count": 1}]})
    stage.run()
    assert free(stage) == [8, 0]


def test_the_last_pod_of_a_job_takes_the_slot_that_was_booked_for_it(stage):
    stage.run_pods("gang", 2)
    stage.patch("Pod", "gang-0", status={"phase": "Succeeded"})
    stage.delete("Pod", "gang-1")
    stage.patch("Workload", "gang", status={"reclaimablePods": [{"name": "main", "count": 1}]})
    stage.run()
    stage.create_pod("gang", 2)
    stage.run()
    assert (stage.pin_of("gang-2"), free(stage)) == (stage.nodes("gang")[1], [8, 0])


def test_a_pod_whose_slot_was_not_booked_keeps_out_of_room_that_is_being_released(stage):
    stage.run_pods("gang", 2)
    first, second = stage.nodes("gang")
    stage.delete("Pod", "gang-0")
    stage.delete("Pod", "gang-1")
    stage.patch("Workload", "gang", status={"reclaimablePods": [{"name": "main", "count": 1}]})
    stage.start("next")
    stage.evict("next")
    stage.run()
    assert stage.booked(second) == ["Releasing"]
    stage.create_pod("gang", 1)
    stage.run()
    assert stage.pin_of("gang-1") == first


def test_a_requeued_job_is_planned_for_the_pods_that_are_still_due():
    stage = Stage("n1")
    stage.reserve("gang", size=2)
    stage.patch("Workload", "gang", status={"reclaimablePods": [{"name": "main", "count": 1}]})
    stage.run()
    stage.admit("gang")
    stage.create_pod("gang", 1)
    stage.run()
    stage.bind("gang-1")
    stage.run()
    assert (stage.pin_of("gang-1"), stage.free("n1")) == ("n1", 0)


def test_a_pod_beyond_the_ranks_takes_any_free_slot(stage):
    stage.create_pod("gang", 0)
    stage.create_pod("gang", 7)
    stage.run()
    assert [stage.pin_of("gang-0"), stage.pin_of("gang-7")] == stage.nodes("gang")


def test_a_pin_in_flight_keeps_its_slot_from_the_pod_of_that_rank(stage):
    stage.withheld = {"Pod"}
    stage.create_pod("gang", 7)
    stage.run()
    first = stage.writes("Pod")[0]
    stage.withheld = set()
    stage.create_pod("gang", 0)
    stage.land(first)
    stage.run()
    assert [stage.pin_of("gang-7"), stage.pin_of("gang-0")] == stage.nodes("gang")


def test_a_replacement_waits_for_a_terminating_pod(stage):
    stage.run_pods("gang", 2)
    stage.patch("Pod", "gang-1", metadata=DELETED)
    stage.create_pod("gang", 1, "again")
    stage.run(100)
    assert (stage.pin_of("again"), stage.state("gang")) == (None, "Ready")
    stage.delete("Pod", "gang-1")
    stage.run()
    assert stage.pin_of("again") == stage.nodes("gang")[1]


def test_a_pod_for_which_there_is_no_slot_is_released_unpinned(stage):
    stage.run_pods("gang", 2)
    stage.create_pod("gang", 2)
    stage.run(6)
    assert stage.pin_of("gang-2") == ""


@pytest.mark.parametrize(
    "metadata", [{"namespace": "other"}, {"annotations": {keys.KUEUE_WORKLOAD: "other"}}]
)
def test_a_strangers_pod_with_the_plans_label_gets_no_slot(stage, metadata):
    stage.create_pod("gang", 0, "stranger", **metadata)
    stage.run(6)
    assert stage.pin_of("stranger") == "" and free(stage) == [0, 0]


def test_a_slot_follows_a_pod_that_was_bound_elsewhere(stage):
    planned = stage.nodes("gang")
    stage.add_nodes("n3")
    stage.create_pod("gang", 0)
    stage.patch("Pod", "gang-0", spec={"schedulingGates": None, "nodeName": "n3"})
    stage.run()
    assert stage.nodes("gang") == ["n3", planned[1]] and stage.free(planned[0]) == 8


@pytest.mark.parametrize("restarting", [False, True])
def test_after_an_eviction_only_pinned_pods_stay_booked_and_gated_ones_stay_gated(stage, restarting):
    first, second = stage.nodes("gang")
    stage.create_pod("gang", 0)
    stage.run()
    stage.create_pod("gang", 1)
    stage.evict("gang")
    if restarting:
        stage.restart()
    stage.run(10)
    assert (stage.booked(first), stage.booked(second)) == (["Pinned"], ["Releasing"])
    stage.clear_quota("gang")
    stage.run(10)
    assert (stage.free(first), stage.free(second), stage.pin_of("gang-1")) == (0, 8, None)
    assert stage.objects["Placement", "gang"]["spec"]["podSets"] == []
    stage.delete("Pod", "gang-0")
    stage.run()
    assert stage.free(first) == 8


def test_the_pods_of_a_deleted_workload_are_released(stage):
    stage.create_pod("gang", 0)
    stage.delete("Workload", "gang")
    stage.run(6)
    assert stage.pin_of("gang-0") == ""


def test_no_pod_is_pinned_to_a_repaired_slot_before_the_placement_says_so(stage):
    stage.add_nodes("n3")
    stage.put(pod("foreign", template(gpus=1), node="n1"))
    stage.withheld = {"Placement"}
    stage.create_pod("gang", 0)
    stage.create_pod("gang", 1)
    stage.run(1)
    assert not stage.writes("Pod") and stage.free("n3") == 0
    stage.land(stage.writes("Placement")[-1])
    stage.run()
    assert {stage.pin_of("gang-0"), stage.pin_of("gang-1")} == {"n2", "n3"}


@pytest.mark.parametrize("rescued", [False, True])
def test_a_running_gang_that_waits_too_long_for_a_repair_says_so(stage, rescued):
    stage.run_pods("gang", 2)
    stage.put(pod("foreign", template(gpus=1), node=stage.nodes("gang")[1]))
    stage.delete("Pod", "gang-1")
    stage.create_pod("gang", 1)
    stage.run(25)
    assert stage.state("gang") == "Ready"
    if rescued:
        stage.add_nodes("n3")
    stage.run(6)
    assert (stage.state("gang"), stage.pin_of("gang-1")) == ("Ready", "n3" if rescued else None)
    assert stage.warnings() == ([] if rescued else ["Stuck"])


def test_a_repair_keeps_a_required_domain_whose_name_repeats():
    racks = [node(name, gpus=8, zone="z", block=name[0], rack="r") for name in ("a1", "a2", "b1")]
    stage = Stage(*racks)
    stage.start("gang", template(gpus=8, annotations={keys.REQUIRED_TOPOLOGY: "example.com/rack"}), 2)
    stage.delete("Node", "a2")
    stage.create_pod("gang", 0)
    stage.run()
    assert (stage.state("gang"), stage.pin_of("gang-0")) == ("Parked", None)


def test_a_pin_that_never_lands_ends_in_a_requeue(stage):
    stage.withheld = {"Pod"}
    stage.create_pod("gang", 0)
    stage.run()
    stage.patch("Workload", "gang", metadata={"labels": {"touched": "yes"}})
    stage.run(31)
    assert stage.state("gang") == "Retry" and "pin of pod gang-0" in stage.check("gang")["message"]


def test_bookings_outlast_a_restart_after_the_policy_has_become_invalid(stage):
    stage.patch("AdmissionCheck", "muster", spec={"parameters": {"name": "missing"}})
    stage.restart()
    stage.run_pods("gang", 1)
    assert free(stage) == [0, 0]


def test_a_deleted_placement_is_stored_again(stage):
    before = stage.objects["Placement", "gang"]["spec"]
    stage.delete("Placement", "gang")
    stage.run()
    assert stage.objects["Placement", "gang"]["spec"] == before


def test_pods_whose_workload_cannot_be_stepped_do_not_hang(stage):
    stage.tolerates_failures = True
    stage.create_pod("gang", 0)
    stage.patch("Pod", "gang-0", spec={"overhead": {"cpu": "lots"}})
    stage.run(29)
    assert stage.pin_of("gang-0") is None
    stage.run(2)
    assert (stage.pin_of("gang-0"), stage.state("gang")) == ("", "Ready")


def test_a_check_that_is_added_later_leaves_the_plan_alone(stage):
    before = stage.check("gang")
    stage.put(stage.objects["AdmissionCheck", "muster"] | {"metadata": {"name": "added"}})
    stage.patch(
        "Workload", "gang", status={"admissionChecks": [before, {"name": "added", "state": "Pending"}]}
    )
    stage.run()
    first, added = stage.objects["Workload", "gang"]["status"]["admissionChecks"]
    assert first == before and added["state"] == "Ready" and "podSetUpdates" not in added


def test_a_pod_of_a_child_job_prefers_that_jobs_slots_and_else_takes_any():
    stage = Stage("n1", "n2", "n3", "n4")
    stage.reserve("gang", size=4)
    (pod_set,) = stage.objects["Workload", "gang"]["spec"]["podSets"]
    pod_set["topologyRequest"] |= {"subGroupIndexLabel": "child", "subGroupCount": 2}
    stage.run()
    stage.admit("gang")
    for name in "abc":
        stage.create_pod("gang", 9, name)
        stage.patch("Pod", name, metadata={"labels": {"child": "1"}})
    stage.run()
    assert [stage.nodes("gang").index(stage.pin_of(name)) for name in "abc"] == [2, 3, 0]


@pytest.mark.parametrize(("owner", "state", "seconds"), [("Job", "Parked", 0), ("Pod", "Ready", 60)])
def test_a_gang_that_cannot_start_is_requeued_at_once_but_bare_pods_never(owner, state, seconds):
    stage = Stage("n1", "n2")
    stage.reserve("gang", size=2, owner=owner)
    stage.run(6)
    stage.admit("gang")
    stage.delete("Node", "n2")
    stage.create_pod("gang", 0, uid="gang")
    started = stage.now
    stage.run()
    while stage.state("gang") == "Ready" and stage.now < started + 60:
        stage.run(1)
    assert (stage.state("gang"), stage.now - started) == (state, seconds)


def test_a_wave_does_not_wait_for_ever_for_pods_that_are_never_created():
    stage = Stage(node("n1", zone="a"), node("n2", zone="b"))
    rule = spread(ZONE, {"app": "x"}, nodeAffinityPolicy="Ignore")
    stage.start("gang", template(labels={"app": "x"}, topologySpreadConstraints=[rule]), 4)
    waves = stage.objects["Placement", "gang"]["spec"]["podSets"][0]["waves"]
    stage.create_pod("gang", waves.index(max(waves)), "late")
    stage.run(29)
    assert stage.pin_of("late") is None
    stage.run(2)
    assert stage.pin_of("late")


def test_deleting_the_placement_of_a_requeued_workload_forgets_its_sidecar(stage):
    stage.create_pod("gang", 0)
    stage.patch("Pod", "gang-0", spec={"overhead": {"cpu": "100"}})
    stage.run()
    stage.evict("gang")
    stage.delete("Pod", "gang-0")
    stage.run(1)
    assert stage.state("gang") == "Parked" and "No room" in stage.check("gang")["message"]
    assert stage.objects["Placement", "gang"]["spec"]["podSets"] == []
    stage.delete("Placement", "gang")
    stage.run(1)
    stage.reserve_again("gang")
    stage.run(1)
    assert stage.state("gang") == "Ready"


def test_a_gang_of_which_only_some_pods_are_ever_created_is_requeued():
    stage = Stage("n1", "n2")
    stage.start("half", size=2)
    stage.run_pods("half", 1)
    stage.run(119)
    assert stage.state("half") == "Ready"
    stage.run(2)
    assert "only 1 of the 2 pods of main have been created" in stage.check("half")["message"]


def test_pods_of_the_last_ranks_take_the_room_that_was_planned_after_others_had_finished():
    stage = Stage("a", "b")
    stage.reserve("job", size=3)
    stage.patch("Workload", "job", status={"reclaimablePods": [{"name": "main", "count": 1}]})
    stage.run()
    stage.admit("job")
    stage.evict("job")
    for rank in (1, 2):
        stage.create_pod("job", rank)
    stage.step()
    assert [stage.booked(name) for name in "ab"] == [["Releasing"], ["Releasing"]]
