"""Jobs on which Kueue's reconciler stalls, because its webhook refuses to lower their reclaimable pods."""

import pytest

from e2e.cluster.api import has_condition
from e2e.cluster.objects import is_running, workloads_of
from e2e.cluster.world import QUOTA
from e2e.placing import (
    INDEX,
    WHOLE_NODE,
    gpu_nodes,
    name_of,
    priority,
    submit,
    use_checks,
    wait_warning,
    wait_workload,
)
from muster.api import keys
from muster.model.parking import EQUAL_COMPLETIONS, MIN_PARALLELISM
from tests.builders import Role, job, jobset

PARTIAL = {MIN_PARALLELISM: "2"}


def running(world, owner):
    return {name_of(pod) for pod in world.pods(owner) if is_running(pod)}


def reclaimable(world, owner):
    return sum(entry["count"] for entry in world.workload(owner)["status"].get("reclaimablePods", []))


def set_active(world, owner, active):
    world.patch("Workload", name_of(world.workload(owner)), {"spec": {"active": active}})


def stalled_job(world, notes=PARTIAL, index="0"):
    """A Job of four pods, of which one has succeeded, that Kueue has admitted again with three."""
    world.add_nodes(*gpu_nodes("n1", "n2", "n3", "n4"))
    partial = submit(world, job("partial", WHOLE_NODE, 4, annotations=notes))
    world.finish(
        *(pod for pod in world.wait_running(partial, 4) if pod["metadata"]["labels"][INDEX] == index)
    )
    world.wait(lambda: reclaimable(world, partial) == 1, "Kueue to count the pod")
    set_active(world, partial, False)
    wait_workload(world, partial, "QuotaReserved", "False")
    world.wait(lambda: not running(world, partial), "its pods to stop")
    set_active(world, partial, True)
    world.wait_running(partial, 3)
    assert world.get("Job", "partial")["spec"]["parallelism"] == 3 and reclaimable(world, partial) == 1
    return partial


@pytest.mark.compat
def test_kueue_alone_stops_such_a_job_only_once_as_many_more_pods_have_succeeded(world):
    use_checks(world)
    partial = stalled_job(world)
    log = world.site.folder / "logs/kueue.log"

    def refusals():
        return sum(
            world.name in line and "cannot be removed" in line for line in log.read_text().splitlines()
        )

    set_active(world, partial, False)
    wait_workload(world, partial, "Evicted")
    before = refusals()
    world.wait(lambda: refusals() > before + 2, "Kueue to be refused by its own webhook again")
    assert not world.get("Job", "partial")["spec"]["suspend"]

    world.finish(world.wait_running(partial, 3)[0])
    wait_workload(world, partial, "QuotaReserved", "False")


def test_a_job_that_is_admitted_again_with_its_remaining_pods_is_ready_and_can_be_preempted(world):
    partial = stalled_job(world)
    workload = world.workload(partial)
    if any(condition["type"] == "PodsReady" for condition in workload["status"]["conditions"]):  # from v0.19
        wait_workload(world, partial, "PodsReady")

    world.set_quota(QUOTA, preemption={"withinClusterQueue": "LowerPriority"})
    urgent = submit(world, job("urgent", WHOLE_NODE, 4, labels=priority(world, 100)))
    pods = world.wait_running(urgent, 4)
    spec = world.get("Job", "partial")["spec"]
    assert (spec["suspend"], spec["parallelism"]) == (True, 4)
    assert keys.KUEUE_PODSET not in spec["template"]["metadata"]["labels"]
    assert not has_condition(world.workload(partial), "PodsReady")

    world.finish(*pods)
    pods = world.wait_running(partial, 3)
    assert world.workload(partial)["metadata"]["uid"] == workload["metadata"]["uid"]
    world.finish(*pods)
    world.wait_condition("Job", "partial", "Complete")


def test_a_lowered_job_gets_back_no_more_parallelism_than_it_has_completions(world):
    world.add_nodes(*gpu_nodes("n1", "n2"))
    partial = submit(world, job("partial", WHOLE_NODE, 4, spec={"parallelism": 6}, annotations=PARTIAL))
    world.finish(*world.wait_running(partial, 2))
    world.wait(lambda: world.get("Job", "partial")["status"].get("succeeded") == 2, "two pods to be counted")
    set_active(world, partial, False)
    world.wait(lambda: keys.LOWERED not in world.get("Job", "partial")["metadata"]["annotations"])
    world.wait(lambda: not running(world, partial), "its pods to stop")

    set_active(world, partial, True)

    world.finish(*world.wait_running(partial, 2))
    world.wait_condition("Job", "partial", "Complete")


def preempt_and_see_it_made_anew(world, owner):
    uid = world.workload(owner)["metadata"]["uid"]
    world.set_quota(QUOTA, preemption={"withinClusterQueue": "LowerPriority"})
    urgent = submit(world, job("urgent", WHOLE_NODE, 4, labels=priority(world, 100)))
    pods = world.wait_running(urgent, 4, timeout=180)
    wait_warning(world, owner, "EvictionStalled")
    world.wait(lambda: [one for one in workloads_of(world.api, owner) if one["metadata"]["uid"] != uid])
    world.finish(*pods)


@pytest.mark.compat
def test_a_job_that_has_lost_its_finished_index_with_its_completions_gets_a_new_workload(world):
    partial = stalled_job(world, PARTIAL | {EQUAL_COMPLETIONS: "true"}, index="3")
    preempt_and_see_it_made_anew(world, partial)
    world.wait_running(partial, 4)


@pytest.mark.compat
def test_a_jobset_that_has_restarted_after_one_of_its_jobs_succeeded_gets_a_new_workload(world):
    world.add_nodes(*gpu_nodes("n1", "n2", "n3", "n4"))
    manifest = jobset("set", Role("work", WHOLE_NODE, 1, 2), spec={"failurePolicy": {"maxRestarts": 3}})
    manifest["spec"]["replicatedJobs"][0]["template"]["spec"]["backoffLimit"] = 0
    gang = submit(world, manifest)
    first, second = world.wait_running(gang, 2)
    world.finish(first)
    world.wait(lambda: reclaimable(world, gang) == 1, "Kueue to count the Job")
    world.finish(second, exit_code=1)
    world.wait(lambda: running(world, gang) - {name_of(second)}, "the JobSet to restart")

    preempt_and_see_it_made_anew(world, gang)
    world.wait_running(gang, 2)
