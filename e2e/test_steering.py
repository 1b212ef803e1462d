"""What Kueue does with the writes in cache/steering.py, and that parking costs a job nothing.

Those marked `compat` restart Kueue with other settings, or start operators. `make compat` runs them.
"""

import time
from contextlib import ExitStack

import pytest

from e2e.cluster.api import has_condition, read_yaml
from e2e.cluster.kueue import reconfigured
from e2e.cluster.objects import is_running, workloads_of
from e2e.cluster.operators import KUBERAY, LEADER_WORKER_SET, TRAINER, running
from e2e.cluster.programs import build, kueue_program
from e2e.cluster.world import QUOTA, World
from e2e.kinds import leader_worker_set, ray, ray_cluster_spec, train_job
from e2e.placing import (
    WHOLE_NODE,
    evictions,
    gpu_nodes,
    manual_job,
    name_of,
    pod_group,
    set_check,
    submit,
    wait_check,
    wait_metric,
    wait_workload,
)
from e2e.queueing import POOL, Teams, send
from e2e.submitting import kubectl
from muster.api import keys
from muster.cache import steering
from muster.cache.checks import seconds_of
from muster.model.parking import is_parked, read_parking, read_partial_job
from muster.model.workload import read_workload
from tests.builders import GPU, RACK, Role, deployment, job, jobset, node, pod, template
from tests.grouped import member

MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
LOWER = {"withinClusterQueue": "LowerPriority"}
ONE_GPU = template(gpus=1)


def park(teams, gang):
    send(teams.world, lambda: steering.park(read_workload(teams.world.workload(gang)), time.time()))
    teams.wait_parked(gang)


def unpark(world, gang, skipped=None):
    send(world, lambda: steering.unpark(read_workload(world.workload(gang)), skipped or {}, 0))


def assignment(world, gang):
    wait_workload(world, gang, "QuotaReserved")
    return world.workload(gang)["status"]["admission"]["podSetAssignments"][0]


def uids(objects):
    return {obj["metadata"]["uid"] for obj in objects}


class TestWithNoController:
    """The test makes the controller's writes, so that only Kueue's part is shown."""

    @pytest.fixture(scope="class")
    @classmethod
    def world(cls, cluster):
        world = World(*cluster)
        with ExitStack() as stack:
            stack.callback(world.close)
            stack.callback(world.start)
            world.open()
            world.kill()
            yield world

    @pytest.fixture(scope="class")
    @classmethod
    def teams(cls, world):
        teams = Teams(world)
        for pool in ("first", "second"):
            teams.add_pool(pool, 1)
        return teams

    def test_a_workload_that_is_created_parked_gets_no_quota_and_evicts_nothing(self, world, teams):
        teams.add_queue("created", {"first": 8}, preemption=LOWER)
        low = teams.submit("low", "created", 8)
        wait_workload(world, low, "QuotaReserved")
        high = teams.submit("high", "created", 8, priority=100)
        wait_workload(world, high, "Evicted")
        assert teams.is_parked(high) and world.workload(high)["metadata"]["generation"] == 1
        assert evictions(world, low) == 0

        unpark(world, high)
        wait_workload(world, high, "QuotaReserved")
        assert evictions(world, low) == 1

    def test_a_workload_in_kueues_queue_is_parked_as_its_job_is_resized(self, world, teams):
        teams.add_queue("resized", {"first": 8}, preemption=LOWER)
        gang = teams.submit("resized", "resized", 8, 2, priority=100)
        teams.wait_parked(gang)
        unpark(world, gang)
        assert not teams.is_parked(gang)

        world.patch("Job", "resized", {"spec": {"parallelism": 1}})

        world.wait(lambda: world.workload(gang)["spec"]["podSets"][0]["count"] == 1, "Kueue to follow")
        assert teams.is_parked(gang)

    def test_a_parked_workload_gives_its_quota_back_and_keeps_its_place(self, world, teams):
        def await_next_second(gang):
            created = seconds_of(world.workload(gang)["metadata"]["creationTimestamp"])
            world.wait(lambda: time.time() > created + 1, "Kueue's times to differ")

        def await_pending(count):
            queue = teams.named("order")
            world.wait(lambda: world.get("ClusterQueue", queue)["status"]["pendingWorkloads"] == count)

        teams.add_queue("order", {"first": 8})
        wait_workload(world, old := teams.submit("old", "order", 8), "QuotaReserved")
        await_next_second(old)
        taker, newer = teams.submit("taker", "order", 8, priority=1), teams.submit("newer", "order", 8)
        await_next_second(newer)  # by the time of its eviction, the old one would come last
        await_pending(2)

        park(teams, old)
        wait_workload(world, taker, "QuotaReserved")
        await_pending(1)
        unpark(world, old)
        await_pending(2)
        park(teams, taker)

        world.wait(lambda: has_quota(world, old) or has_quota(world, newer), "the quota to be given out")
        assert has_quota(world, old)

    def test_a_skipping_affinity_is_heeded_and_not_copied_to_the_job(self, world, teams):
        teams.add_queue("skip", {"first": 8, "second": 8})
        gang = teams.submit("skipper", "skip", 8)
        assert assignment(world, gang)["flavors"][GPU] == teams.named("first")
        before = world.workload(gang)
        park(teams, gang)

        unpark(world, gang, {"main": frozenset({(POOL, teams.named("first"))})})

        assert assignment(world, gang)["flavors"][GPU] == teams.named("second")
        set_check(world, gang, state="Ready")
        (started,) = world.wait_running(gang, 1)
        assert "affinity" not in started["spec"]
        park(teams, gang)  # Kueue now restores the Job's template from the Workload's
        assert world.get("Job", "skipper")["spec"]["template"]["spec"] == gang["spec"]["template"]["spec"]
        send(world, lambda: steering.release(read_workload(world.workload(gang)), active=True))
        assert assignment(world, gang)["flavors"][GPU] == teams.named("first")
        after = world.workload(gang)
        assert (uids([after]), after["spec"]) == (uids([before]), before["spec"])

    def test_a_job_that_is_lowered_to_its_minimum_and_restored_keeps_its_workload(self, world, teams):
        def resize(write, pods):
            park(teams, gang)
            send(world, lambda: write(read_partial_job(world.get("Job", "partial"))))
            world.wait(lambda: world.workload(gang)["spec"]["podSets"][0]["count"] == pods, "Kueue to follow")
            assert teams.is_parked(gang)
            unpark(world, gang)
            assert assignment(world, gang)["count"] == pods

        teams.add_queue("partial", {"first": 8})
        gang = teams.submit("partial", "partial", 1, 4, annotations={MIN_PARALLELISM: "2"})
        assert assignment(world, gang)["count"] == 4
        before = world.workload(gang)
        resize(lambda found: steering.lower(found, 2), 2)
        resize(steering.restore, 4)
        assert uids(workloads_of(world.api, gang)) == uids([before])

    def test_a_pause_is_never_taken_for_parking(self, world, teams):
        teams.add_queue("pause", {"first": 16})
        patched, resumed = jobs = [teams.submit(name, "pause", 8) for name in ("patched", "resumed")]
        for gang in jobs:
            wait_workload(world, gang, "QuotaReserved")
            park(teams, gang)

        pause = (
            "--type=merge",
            '--patch={"spec":{"active":false}}',
            "--as=system:admin",
            "--as-group=system:masters",
        )
        kubectl(
            world,
            f"--namespace={world.namespace}",
            "patch",
            "workload",
            name_of(world.workload(patched)),
            *pause,
        )
        for active in (True, False):
            world.patch("Workload", name_of(world.workload(resumed)), {"spec": {"active": active}})

        for workload in map(world.workload, jobs):
            assert workload["spec"]["active"] is False and not is_parked(workload)


def has_quota(world, gang):
    return has_condition(world.workload(gang), "QuotaReserved")


# Each kind of job


def usual_kinds(world):
    """Gives how many Workloads and pods they have."""
    in_one_rack = template(gpus=1, annotations={keys.REQUIRED_TOPOLOGY: RACK})
    world.create(jobset("set", Role("workers", ONE_GPU, 2)))
    world.create(deployment("web", ONE_GPU))
    world.create(deployment("whole", in_one_rack, 2) | {"kind": "StatefulSet"})
    world.create(job("elastic", ONE_GPU, 2, annotations={keys.KUEUE_ELASTIC: "true"}))
    return 4, 7


def bare_pods(world):
    world.create(pod("bare", ONE_GPU))
    pod_group(world, "kueues", ONE_GPU, 2)
    for number in range(2):
        world.create(member(f"labelled-{number}", gpus=1))
    return 3, 5


def operators_kinds(world):
    (runtime,) = read_yaml(build(TRAINER.program).manifests / "runtimes" / "torch_distributed.yaml")
    world.create(runtime | {"kind": "TrainingRuntime"})
    world.create(train_job("train", {"kind": "TrainingRuntime", "name": name_of(runtime)}, nodes=2, gpus=1))
    world.create(leader_worker_set("serve", ONE_GPU, 2))
    world.create(ray("RayCluster", "ray", ray_cluster_spec(template(), Role("gpu", ONE_GPU))))
    return 3, 6


def wait_all_parked(world, count):
    def parked():
        found = [workload for workload in world.list("Workload") if is_parked(workload)]
        at_rest = [workload for workload in found if "admission" not in workload.get("status", {})]
        return at_rest if len(at_rest) == count else None

    return world.wait(parked, f"{count} parked Workloads")


def wait_and_start(world, when, *kinds):
    """Submits them with no room, and sees the same Workloads and pods start once there is."""
    if when == "at creation":
        world.set_quota(QUOTA, preemption={"withinClusterQueue": "LowerOrNewerEqualPriority"})
    workloads, pods = map(sum, zip(*(kind(world) for kind in kinds), strict=True))
    parked, waiting = wait_all_parked(world, workloads), world.pods()
    wait_metric(world, "muster_parked_workloads", workloads, cluster_queue=world.name, reason="room")

    world.add_nodes(node("large", 64, gpus=16, zone="z", block="b", rack="r"))

    assert uids(waiting) <= uids(world.wait_running(None, pods)) == uids(world.pods())
    assert uids(world.list("Workload")) == uids(parked)
    return pods


def evict_and_start_again(world, pods):
    """A Deployment's pod is replaced, with its Workload. All others are to keep theirs."""
    kept = [found for found in world.list("Workload") if not name_of(found).startswith("pod-")]
    world.set_quota(QUOTA | {GPU: 16}, preemption=LOWER)  # batch evicts a service only for quota
    world.wait_running(urgent := Teams(world).submit("urgent", world.queue, 16, priority=100), 1)
    wait_all_parked(world, len(kept))

    world.finish(*world.pods(urgent))

    world.wait_running(None, pods)
    assert uids(kept) <= uids(found for found in world.list("Workload") if has_condition(found, "Admitted"))


@pytest.mark.parametrize("when", ["with quota", pytest.param("at creation", marks=pytest.mark.compat)])
def test_the_usual_kinds_lose_nothing_by_being_parked(world, when):
    wait_and_start(world, when, usual_kinds, bare_pods)


@pytest.mark.compat
def test_the_usual_kinds_run_again_after_being_parked_as_victims(world):
    evict_and_start_again(world, wait_and_start(world, "with quota", usual_kinds))


@pytest.mark.compat
class TestWithOperators:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def operators(cls, all_kinds, cluster):
        with ExitStack() as stack:
            for operator in (LEADER_WORKER_SET, KUBERAY, TRAINER):
                stack.enter_context(running(cluster[0], operator))
            yield

    def test_their_kinds_lose_nothing_by_being_parked_at_creation(self, world):
        wait_and_start(world, "at creation", operators_kinds)

    def test_their_kinds_lose_nothing_by_being_parked_with_quota_and_as_victims(self, world):
        evict_and_start_again(world, wait_and_start(world, "with quota", operators_kinds))


# Other settings of Kueue's


def test_an_elastic_job_evicts_to_grow_only_if_its_new_pods_then_start(world):
    if kueue_program().version < "v0.19":
        pytest.skip("this Kueue has its admission gate switched off")
    teams = Teams(world)
    nodes = teams.add_pool("pool", 3)
    teams.add_queue("a", {"pool": 32}, preemption={"withinClusterQueue": "LowerPriority"})
    notes = {keys.KUEUE_ELASTIC: "true"}
    elastic = teams.submit("elastic", "a", 8, priority=9, annotations=notes, spec={"completions": 10})
    (first,) = world.wait_running(elastic, 1)
    others = [name for name in nodes if name != first["spec"]["nodeName"]]
    for prefix in ("old", "new"):
        teams.run_on_each(others, prefix, "a", 4)

    def parked_slices():
        return [one for one in world.list("Workload") if is_parked(one) and one["spec"].get("active", True)]

    world.patch("Job", "elastic", {"spec": {"parallelism": 4}})
    world.wait(lambda: "No quota" in str(parked_slices()), "the new slice to stay parked")
    assert teams.stops() == []

    world.patch("Job", "elastic", {"spec": {"parallelism": 2}})
    assert first["metadata"]["uid"] in {pod["metadata"]["uid"] for pod in world.wait_running(elastic, 2)}
    assert teams.stops() in (["new0", "old0"], ["new1", "old1"]) and not parked_slices()


def test_an_elastic_job_that_waits_to_grow_is_preempted_and_returns_at_its_new_size(world):
    if kueue_program().version < "v0.19":
        pytest.skip("this Kueue has its admission gate switched off")
    teams = Teams(world)
    teams.add_pool("pool", 2)
    teams.add_queue("a", {"pool": 32}, preemption={"withinClusterQueue": "LowerPriority"})
    notes = {keys.KUEUE_ELASTIC: "true"}
    elastic = teams.submit("elastic", "a", 8, 2, annotations=notes, spec={"completions": 10})
    world.wait_running(elastic, 2)
    world.patch("Job", "elastic", {"spec": {"parallelism": 3}})
    world.wait(lambda: "No room" in str(world.list("Workload")), "the new slice to stay parked")

    world.wait_running(urgent := teams.submit("urgent", "a", 8, priority=9), 1)
    assert teams.stops() == ["elastic"]

    teams.finish(urgent)
    world.add_nodes(node(teams.named("third"), 64, gpus=8, labels={POOL: teams.named("pool")}))
    world.wait_running(elastic, 3)


@pytest.fixture
def configure(world):
    if not world.site.processes.pid("kueue"):
        pytest.skip("Kueue can be restarted only in a local cluster that this run has started")
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(reconfigured(world.site, settings))


def never_ready(name):
    """A Job whose pods never come."""
    return manual_job(name, WHOLE_NODE, 1)


@pytest.mark.compat
def test_the_retention_policy_deletes_a_rejected_job_and_no_parked_one(world, configure):
    configure(objectRetentionPolicies={"workloads": {"afterDeactivatedByKueue": "0s"}})
    teams, gang = Teams(world), submit(world, job("gang", WHOLE_NODE))
    teams.wait_parked(gang, "No room")
    world.add_nodes(node("n1"))
    rejected = submit(world, job("rejected"))
    world.wait_running(rejected, 1)

    set_check(world, rejected, state="Rejected")

    world.wait(lambda: not world.get("Job", "rejected"), "the policy to delete the rejected Job")
    world.add_nodes(*gpu_nodes("n2"))
    world.wait_running(gang, 1)


@pytest.mark.compat
def test_parking_does_not_reset_the_count_of_wait_for_pods_ready(world, configure):
    backoff = {"backoffLimitCount": 2, "backoffBaseSeconds": 1, "backoffMaxSeconds": 1}
    configure(waitForPodsReady={"timeout": "3s", "blockAdmission": False, "requeuingStrategy": backoff})
    world.add_nodes(*gpu_nodes("n1"))
    world.set_quota(QUOTA, preemption={"withinClusterQueue": "LowerOrNewerEqualPriority"})
    gang = submit(world, never_ready("gang"))  # in this queue, it is parked after each eviction

    world.wait(lambda: read_parking(world.workload(gang)).requeues, "it to be parked with a count")
    world.wait(lambda: "maximum number of re-queuing" in str(world.list("Event")), "Kueue to give up", 40)

    world.wait(lambda: not has_quota(world, gang), "it to lose its quota")
    workload = world.workload(gang)
    stats = workload["status"]["schedulingStats"]["evictions"]
    assert sum(entry["count"] for entry in stats if entry["reason"] == "PodsReadyTimeout") == 2
    assert workload["spec"]["active"] is False and not is_parked(workload)


@pytest.mark.compat
def test_block_admission_holds_up_a_woken_gang_and_no_parked_one_blocks(world, configure):
    configure(waitForPodsReady={"timeout": "10m", "blockAdmission": True})
    world.add_nodes(*gpu_nodes("n1"))
    teams, gang = Teams(world), submit(world, job("gang", WHOLE_NODE, 2))
    teams.wait_parked(gang, "No room")
    slow = submit(world, never_ready("slow"))
    wait_workload(world, slow, "Admitted")

    world.add_nodes(*gpu_nodes("n2", "n3"))

    world.wait(lambda: "PodsReady condition" in str(world.workload(gang)["status"]), "Kueue to hold it up")
    assert not (has_quota(world, gang) or world.pods(gang))
    world.delete("Job", "slow")
    world.wait_running(gang, 2)


@pytest.mark.compat
def test_a_resource_that_kueue_excludes_keeps_no_gang_parked(world, configure):
    configure(resources={"excludeResourcePrefixes": ["nvidia.com/"]})
    world.restart()
    world.set_quota(QUOTA | {GPU: 8, "cpu": 4}, preemption=LOWER)
    world.add_nodes(*gpu_nodes("n1", "n2"))
    teams = Teams(world)
    low = teams.submit("low", world.queue, 4)
    world.wait_running(low, 1)

    high = teams.submit("high", world.queue, 4, 3, priority=100)

    assert "Placed" in wait_check(world, high, "Ready")["message"]
    assert teams.stops() == [] and all(map(is_running, world.pods(low)))
