"""Pods that have no slot: those beyond their plan, and those of an earlier one."""

import pytest

from muster.api import keys
from muster.cache.checks import timestamp
from muster.core.events import Watching
from tests.builders import template
from tests.core.stage import Stage
from tests.core.supply import REFUSED
from tests.core.test_room import batch, preempting

OF_JOB = {"ownerReferences": [{"kind": "Job", "name": "gang", "uid": "gang", "controller": True}]}


def doubled():
    """A Job has made its one pod twice without the gate, and another job asks for room on the same node."""
    stage = Stage("n1")
    stage.start("gang", template(gpus=3))
    for name in ("first", "second"):
        stage.create_pod("gang", 0, name, gated=False, **OF_JOB)
    stage.reserve("next", template(gpus=3))
    stage.run()
    return stage


def test_a_second_pod_of_one_index_is_booked_on_the_node_that_it_is_tied_to():
    stage = doubled()
    assert (stage.free("n1"), stage.state("next")) == (2, "Parked")
    stage.bind("second")
    stage.run()
    assert stage.free("n1") == 2
    stage.bind("first")
    stage.run()
    assert stage.free("n1") == 2


def test_its_room_is_free_once_it_is_deleted():
    stage = doubled()
    stage.delete("Pod", "first")
    stage.run(5)
    assert (stage.free("n1"), stage.state("next")) == (2, "Ready")


def test_a_replacement_is_booked_beside_the_pod_that_is_still_leaving():
    stage = Stage("n1")
    stage.start("gang", template(gpus=3))
    stage.run_pods("gang", 1)
    stage.patch("Pod", "gang-0", metadata={"deletionTimestamp": timestamp(stage.now + 30)})
    stage.create_pod("gang", 0, "replacement", gated=False, **OF_JOB)
    stage.run()
    assert stage.free("n1") == 2


@pytest.mark.parametrize("first_is_bound", [False, True])
def test_a_second_pod_that_does_not_fit_breaks_no_other_plan(first_is_bound):
    stage = Stage("n1", "n2")
    stage.start("gang", template(gpus=6))
    stage.create_pod("gang", 0, "first", **OF_JOB)
    if first_is_bound:
        stage.bind("first")
    stage.start("other", template(gpus=2), 5)
    stage.create_pod("gang", 0, "second", **OF_JOB)
    stage.run_pods("other", 5)
    assert (stage.state("other"), stage.free("n1"), stage.free("n2")) == ("Ready", 0, 0)


def test_a_second_pod_that_the_scheduler_refuses_is_booked_for_half_a_minute():
    stage = Stage("n1")
    stage.start("gang", template(gpus=3))
    stage.run_pods("gang", 1)
    stage.create_pod("gang", 0, "second", gated=False, **OF_JOB)
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    stage.patch("Pod", "second", status={"conditions": [refused]})
    stage.run(29)
    assert stage.free("n1") == 2
    stage.run(2)
    assert stage.free("n1") == 5


def test_a_second_pod_is_preempted_with_its_job():
    stage = preempting("n1")
    stage.start("gang", batch(3))
    stage.run_pods("gang", 1)
    stage.create_pod("gang", 0, "second", **OF_JOB)
    stage.run(100)
    stage.reserve("urgent", batch(8), priority=9)
    stage.run(5)
    assert stage.state("gang") == "Parked"


@pytest.mark.parametrize("owner", ["Job", "JobSet"])
@pytest.mark.parametrize("deleted", ["first", "second"])
def test_a_jobs_second_pod_keeps_its_gate_until_the_job_deletes_one_of_the_two(deleted, owner):
    stage = Stage("n1", "n2", "n3")
    stage.reserve("gang", size=2, owner=owner)
    stage.run(6)
    stage.admit("gang")
    for rank, name in ((0, "first"), (0, "second"), (1, "other")):
        stage.create_pod("gang", rank, name, **OF_JOB)
    stage.run(120)
    assert (stage.pin_of("first"), stage.pin_of("second")) == (stage.nodes("gang")[0], None)
    stage.delete("Pod", deleted)
    stage.run()
    assert stage.pin_of("second" if deleted == "first" else "first") == stage.nodes("gang")[0]


@pytest.mark.parametrize("owner", ["JobSet", "RayCluster"])
def test_a_pod_too_many_that_doubles_no_other_is_released(owner):
    stage = Stage("n1", "n2", "n3")
    stage.reserve("gang", size=2, owner=owner)
    stage.run(6)
    stage.admit("gang")
    for rank in range(3):
        stage.create_pod("gang", rank, **OF_JOB)
    stage.run(6)
    assert stage.pin_of("gang-2") == ""


def readmitted(size):
    """The job has missed its stop: it is admitted again, and still has a pod of its first plan."""
    stage = Stage("n1", "n2", "n3", repairTimeoutSeconds=20)
    stage.start("gang", size=size)
    stage.create_pod("gang", 0, "old", **OF_JOB)
    stage.evict("gang")
    stage.run(10)
    stage.reserve_again("gang")
    stage.run()
    stage.admit("gang")
    stage.run()
    return stage


@pytest.mark.parametrize("size", [1, 2], ids=["tied to a node", "gated"])
def test_a_job_that_keeps_a_pod_of_its_earlier_plan_is_stopped_again(size):
    stage = readmitted(size)
    stage.run(19)
    assert stage.state("gang") == "Ready"
    stage.run(2)
    assert stage.state("gang") == "Retry"
    assert "pod old of an earlier plan" in stage.check("gang")["message"]


def test_such_a_pod_keeps_its_gate_lest_it_take_booked_room():
    stage = readmitted(2)
    stage.run(10)
    stage.restart()
    stage.run(60)
    assert stage.pin_of("old") is None


def test_a_job_that_is_only_slow_to_stop_is_left_alone():
    stage = readmitted(2)
    stage.run(15)
    stage.delete("Pod", "old")
    stage.run(60)
    assert stage.state("gang") == "Ready"


def test_beside_a_whole_gang_the_pod_is_left_for_the_job_to_delete_and_the_gang_runs_on():
    stage = readmitted(2)
    stage.run_pods("gang", 2)
    stage.run(60)
    assert (stage.pin_of("old"), stage.state("gang")) == (None, "Ready")


def test_it_keeps_its_gate_when_kueue_counts_a_finished_pod_before_the_watch_shows_its_end():
    stage = readmitted(2)
    stage.create_pod("gang", 1)
    stage.run()
    stage.bind("gang-1")
    stage.run(10)
    stage.patch("Workload", "gang", status={"reclaimablePods": [{"name": "main", "count": 1}]})
    stage.run(10)
    assert stage.pin_of("old") is None


def test_a_pod_that_is_made_later_from_the_old_template_counts_too():
    stage = readmitted(2)
    old = stage.objects["Pod", "old"]
    stage.delete("Pod", "old")
    stage.run(60)
    assert old["metadata"]["labels"][keys.PLAN_LABEL] != stage.objects["Placement", "gang"]["spec"]["plan"]
    stage.put(old)
    stage.run(21)
    assert stage.state("gang") == "Retry"


def test_the_time_counts_for_each_pod_anew():
    stage = readmitted(2)
    old = stage.objects["Pod", "old"]
    stage.delete("Pod", "old")
    stage.run(18)
    stage.put(old | {"metadata": old["metadata"] | {"uid": "another"}})
    stage.run(5)
    assert stage.state("gang") == "Ready"


@pytest.mark.parametrize("refused_after", [None, 0, 100])
def test_a_pinned_pod_of_an_ended_plan_is_booked_until_the_scheduler_has_refused_it(refused_after):
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    stage.create_pod("gang", 0, **OF_JOB)
    stage.run()
    pinned = stage.pin_of("gang-0")
    stage.delete("Workload", "gang")
    stage.run(refused_after or 0)
    assert stage.free(pinned) == 0
    if refused_after is not None:
        stage.patch("Pod", "gang-0", status=REFUSED)
    stage.run(29)
    assert stage.free(pinned) == (8 if refused_after else 0)
    stage.run(100)
    assert stage.free(pinned) == (0 if refused_after is None else 8)


@pytest.mark.parametrize("is_pin_seen", [True, False])
def test_a_pinned_pod_that_the_scheduler_never_judges_is_booked_for_ten_minutes(is_pin_seen):
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    stage.withheld = set() if is_pin_seen else {"Pod"}
    stage.create_pod("gang", 0, **OF_JOB)
    stage.run()
    pinned = stage.nodes("gang")[0]
    stage.delete("Workload", "gang")
    stage.run(599)
    assert stage.free(pinned) == 0
    stage.run(2)
    assert stage.free(pinned) == 8


def end_the_plan_of_a_pinned_pod():
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    stage.create_pod("gang", 0, **OF_JOB)
    stage.run()
    stage.delete("Workload", "gang")
    return stage


def test_a_restart_neither_ends_nor_renews_such_a_booking():
    stage = end_the_plan_of_a_pinned_pod()
    for booked in (["Pinned"], ["Pinned"], []):
        stage.restart()
        stage.run(250)
        assert stage.booked(stage.pin_of("gang-0")) == booked


def test_an_outage_brings_back_no_booking_that_has_lapsed():
    stage = end_the_plan_of_a_pinned_pod()
    stage.patch("Pod", "gang-0", status=REFUSED)
    stage.run(31)
    stage.start("next", size=2)
    stage.lead()
    stage.patch("Pod", "gang-0", metadata={"annotations": {"seen": "again"}})
    stage.run(1)
    assert stage.free(stage.pin_of("gang-0")) == 0


def test_a_watch_that_stays_down_keeps_no_orphan_behind_its_gate():
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    stage.create_pod("gang", 0)
    stage.delete("Workload", "gang")
    stage.step(Watching("Pod", is_current=False))
    stage.run(7)
    assert stage.pin_of("gang-0") == ""


def test_a_pod_that_is_made_twice_takes_no_slot_that_has_been_given_back():
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    stage.run_pods("gang", 2)
    freed = stage.pin_of("gang-0")
    stage.patch("Pod", "gang-0", status={"phase": "Succeeded"})
    stage.patch("Workload", "gang", status={"reclaimablePods": [{"name": "main", "count": 1}]})
    stage.create_pod("gang", 1, "twin", **OF_JOB)
    stage.run(1)
    assert (stage.pin_of("twin"), stage.booked(freed)) == (None, [])


@pytest.mark.parametrize("evicted_for", [0, 100])
def test_a_jobs_pod_stays_gated_while_kueue_stops_the_job_whose_workload_has_gone(evicted_for):
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    stage.create_pod("gang", 0, **OF_JOB)
    stage.evict("gang")
    stage.clear_quota("gang")
    stage.run(evicted_for)
    stage.delete("Workload", "gang")
    stage.run(59)
    assert stage.pin_of("gang-0") is None
    stage.run(2)
    assert stage.pin_of("gang-0") == ""
