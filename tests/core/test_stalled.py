"""Jobs on which Kueue's reconciler is stalled. The stage's Kueue stops no Job, so it stands for that."""

import pytest

from muster.model.parking import MIN_PARALLELISM, STOPPING
from muster.standins.objects import is_true
from tests import builders
from tests.core.stage import WHOLE_NODE, Stage


def readmitted(succeeded=1, reclaimable=1, notes=None, owner="Job"):
    """A Job of four pods that runs with three."""
    stage = Stage("n1", "n2", "n3")
    stage.kueue.is_stopped = True
    workload = stage.workload("job", WHOLE_NODE, 4, owner, flavor="flavor")
    workload["spec"]["podSets"][0]["minCount"] = 2
    workload["status"]["admission"]["podSetAssignments"][0]["count"] = 3
    workload["status"]["reclaimablePods"] = [{"name": "main", "count": reclaimable}] if reclaimable else []
    if owner == "JobSet":
        stage.put(builders.jobset("job", builders.Role("main", WHOLE_NODE, 4), uid="job"))
    stage.put(workload)
    stage.reserve_again("job")
    stage.run()
    stage.admit("job")
    if owner == "Job":
        notes = {MIN_PARALLELISM: "2"} | (notes or {})
        job = builders.job("job", WHOLE_NODE, 4, spec={"parallelism": 3}, annotations=notes, uid="job")
        stage.put(job | {"status": {"succeeded": succeeded}})
    stage.run_pods("job", 3)
    return stage


def job_writes(stage):
    return [write.body["spec"] for write in stage.writes("Job")]


@pytest.mark.parametrize("is_paused", [False, True])
def test_an_evicted_job_is_suspended_and_then_given_its_workloads_count(is_paused):
    stage = readmitted()
    stage.run(100)
    assert job_writes(stage) == []

    stage.patch("Workload", "job", spec={"active": not is_paused})
    stage.evict("job")
    stage.run(1)
    assert job_writes(stage) == [{"suspend": True}, {"parallelism": 4}]


@pytest.mark.parametrize(
    "case", [{"succeeded": 2}, {"reclaimable": 0}, {"notes": {STOPPING: "true"}}], ids=str
)
def test_a_job_that_kueue_can_stop_is_left_to_it(case):
    stage = readmitted(**case)
    stage.evict("job")
    stage.run(30)
    stage.clear_quota("job")
    stage.run(100)
    assert job_writes(stage) == [] and stage.warnings() == []
    assert "problems" not in stage.objects["Placement", "job"]["spec"]


def test_its_pods_are_reported_ready_only_where_kueue_waits_for_that_and_once_they_are():
    stage = readmitted()
    stage.patch("Job", "job", status={"ready": 3})
    stage.run(1)
    conditions = stage.objects["Workload", "job"]["status"]["conditions"]
    assert "PodsReady" not in str(conditions)

    stage.patch("Job", "job", status={"ready": 1})
    waiting = builders.condition("PodsReady") | {"status": "False"}
    stage.patch("Workload", "job", status={"conditions": [*conditions, waiting]})
    stage.run(1)
    assert not is_true(stage.objects["Workload", "job"], "PodsReady")

    stage.patch("Job", "job", status={"ready": 2})
    stage.run(1)
    assert is_true(stage.objects["Workload", "job"], "PodsReady")


@pytest.mark.parametrize(
    ("owner", "reclaimable", "is_paused", "is_deleted"),
    [
        ("JobSet", 1, False, True),
        ("JobSet", 1, True, False),
        ("JobSet", 0, False, False),
        ("RayJob", 1, False, False),
    ],
)
def test_an_eviction_that_lasts_a_minute_ends_with_a_new_workload(owner, reclaimable, is_paused, is_deleted):
    stage = readmitted(owner=owner, reclaimable=reclaimable)
    stage.patch("Workload", "job", spec={"active": not is_paused})
    stage.evict("job")
    stage.run(59)
    assert ("Workload", "job") in stage.objects
    stage.run(2)
    assert (("Workload", "job") not in stage.objects) == is_deleted
    assert stage.warnings() == ["EvictionStalled"] * is_deleted


def test_kueue_has_a_whole_minute_for_a_job_that_a_new_leader_finds_stalled():
    stage = readmitted()
    stage.evict("job")
    stage.now += 3600
    stage.restart()
    stage.run(59)
    assert len(job_writes(stage)) == 2 and ("Workload", "job") in stage.objects
