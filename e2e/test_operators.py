"""JobSet, LeaderWorkerSet, KubeRay and Kubeflow Trainer: from no queue label to pinned pods that run."""

from collections import defaultdict
from contextlib import ExitStack

import pytest

from e2e.cluster.api import read_yaml
from e2e.cluster.objects import is_running
from e2e.cluster.operators import KUBERAY, LEADER_WORKER_SET, TRAINER, running
from e2e.cluster.programs import build
from e2e.kinds import LWS, assert_followed_plans, leader_worker_set, ray, ray_cluster_spec, train_job
from e2e.placing import WHOLE_NODE, evictions, gpu_nodes, name_of, node_of, per_node, planned, wait_check
from e2e.submitting import labels
from muster.api import keys
from tests.builders import (
    HOSTNAME,
    RACK,
    Role,
    affinity,
    affinity_term,
    jobset,
    jobset_in_steps,
    node,
    template,
)

JOB_KEY = "jobset.sigs.k8s.io/job-key"
EXCLUSIVE_JOBS = {"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}
EXCLUSIVE_GROUPS = {LWS + "exclusive-topology": RACK}
IN_ONE_RACK = template(gpus=8, annotations={keys.GANG_REQUIRED_TOPOLOGY: RACK})
HALF_NODE = template(gpus=4)


@pytest.fixture(scope="module", autouse=True)
def operators(all_kinds, cluster):
    with ExitStack() as stack:
        for operator in (LEADER_WORKER_SET, KUBERAY, TRAINER):
            stack.enter_context(running(cluster[0], operator))
        yield


def add_racks(world, racks, size):
    """Nodes are called after their rack: a0, a1, b0 and so on."""
    world.add_nodes(
        *(node(f"{rack}{i}", gpus=8, zone="z", block="k", rack=rack) for rack in racks for i in range(size))
    )


def start(world, obj, count):
    """Submit an object that names no queue, and return it with its pods once they run as planned."""
    assert keys.KUEUE_QUEUE not in labels(obj)
    made = world.create(obj)
    assert labels(made)[keys.KUEUE_QUEUE] == world.queue
    pods = world.wait_running(made, count)
    assert_followed_plans(world, pods)
    return made, pods


def racks_by(label, pods):
    """The racks of each set of pods that agree on a label, in order."""
    racks = defaultdict(set)
    for pod in pods:
        racks[labels(pod)[label]].add(node_of(pod)[0])
    return sorted("".join(sorted(each)) for each in racks.values())


def apart_from(labels, **requests):
    return template(affinity=affinity(apart=[affinity_term(HOSTNAME, labels)]), **requests)


def replace_pod(world, owner, old, count):
    """Delete a pod, and return all the pods once its successor runs."""
    world.delete("Pod", name_of(old))
    uid = old["metadata"]["uid"]
    world.wait(lambda: uid not in {pod["metadata"]["uid"] for pod in world.pods(owner)}, "the pod to go")
    return world.wait_running(owner, count)


def nodes_by_name(pods):
    return {name_of(pod): node_of(pod) for pod in pods}


# JobSet


def test_a_jobset_runs_as_planned(world):
    add_racks(world, "ab", 2)
    train = jobset("train", Role("driver", template()), Role("workers", HALF_NODE, 2, replicas=2))
    _, pods = start(world, train, 5)
    assert len(per_node(pods)) == 2 and len(racks_by(keys.PLAN_LABEL, pods)[0]) == 1


def test_exclusive_jobs_get_a_rack_each(world):
    def exclusive(name, replicas):
        return jobset(name, Role("workers", HALF_NODE, 3, replicas), annotations=EXCLUSIVE_JOBS)

    add_racks(world, "abc", 3)  # one rack has room for two jobs
    first, pods = start(world, exclusive("first", 2), 6)
    _, later = start(world, exclusive("second", 1), 3)
    assert racks_by(JOB_KEY, pods + later) == ["a", "b", "c"]

    third = world.create(exclusive("third", 1))
    wait_check(world, third, "Pending", "No room")
    world.delete("JobSet", name_of(first))
    last = world.wait_running(third, 3)
    assert_followed_plans(world, last, parkings=1)
    assert racks_by(JOB_KEY, last)[0] in racks_by(JOB_KEY, pods)


def test_steps_that_run_in_turn_share_their_nodes(world):
    add_racks(world, "a", 2)
    roles = Role("prepare", WHOLE_NODE, 2), Role("train", WHOLE_NODE, 2)
    steps = world.create(jobset_in_steps("steps", *roles, train={"prepare": "Complete"}))
    first = world.wait_running(steps, 2, 20)
    rival = world.create(jobset("rival", Role("main", HALF_NODE)))
    world.wait(
        lambda: "NoRoom" in [event["reason"] for event in world.events(rival)], "the rival to wait", 20
    )
    world.finish(*first)

    def training():
        pods = [pod for pod in world.pods(steps) if is_running(pod) and "-train-" in name_of(pod)]
        return len(pods) == 2 and pods

    second = world.wait(training, "the second step to run", 20)
    assert {pod["spec"]["nodeSelector"][HOSTNAME] for pod in second} == set(per_node(first)) == {"a0", "a1"}
    assert not world.pods(rival)


# LeaderWorkerSet


def test_replicas_that_are_spread_get_a_rack_each(world):
    add_racks(world, "abc", 2)  # one rack has room for all
    spread = {keys.SPREAD_REQUIRED_TOPOLOGY: RACK}
    _, pods = start(world, leader_worker_set("serve", template(gpus=2), 2, 3, annotations=spread), 6)
    assert racks_by(LWS + "group-key", pods) == ["a", "b", "c"] and len(per_node(pods)) == 3


@pytest.mark.parametrize("policy", ["None", "RecreateGroupOnPodRestart"])
def test_a_replaced_worker_returns_to_its_slot(world, policy):
    add_racks(world, "ab", 3)
    leader = template(gpus=8) if policy == "None" else None
    serve = leader_worker_set("serve", WHOLE_NODE, 3, 2, leader=leader, group={"restartPolicy": policy})
    serve, pods = start(world, serve, 6)
    assert racks_by(LWS + "group-key", pods) == ["a", "b"]

    after = replace_pod(world, serve, world.get("Pod", "serve-1-2"), 6)
    assert_followed_plans(world, after)
    assert nodes_by_name(after) == nodes_by_name(pods)


@pytest.mark.parametrize("leader", [None, template()], ids=["one template", "two templates"])
def test_exclusive_groups_get_a_rack_each(world, leader):
    def exclusive(name, replicas):
        return leader_worker_set(name, HALF_NODE, 4, replicas, leader=leader, annotations=EXCLUSIVE_GROUPS)

    add_racks(world, "abc", 4)  # one rack has room for two groups
    _, pods = start(world, exclusive("first", 2), 8)
    _, later = start(world, exclusive("second", 1), 4)
    assert racks_by(LWS + "group-key", pods + later) == ["a", "b", "c"]
    wait_check(world, world.create(exclusive("third", 1)), "Pending", "No room")


@pytest.mark.parametrize(
    ("size", "leader", "policy"),
    [(4, None, "LeaderWorker"), (5, template(), "LeaderWorker"), (5, None, "LeaderExcluded")],
    ids=["leader counts", "leader is extra", "leader is excluded"],
)
def test_exclusive_subgroups_get_a_rack_each(world, size, leader, policy):
    add_racks(world, "ab", 3)  # one rack has room for the whole group
    notes = {LWS + "subgroup-exclusive-topology": RACK}
    group = {"subGroupPolicy": {"subGroupSize": 2, "subGroupPolicyType": policy}}
    serve = leader_worker_set("serve", HALF_NODE, size, leader=leader, group=group, annotations=notes)
    _, pods = start(world, serve, size)
    members = [pod for pod in pods if LWS + "subgroup-key" in labels(pod)]
    assert racks_by(LWS + "subgroup-key", members) == ["a", "b"]


def test_an_exclusive_set_scales_and_rolls(world):
    add_racks(world, "ab", 3)
    serve, _ = start(world, leader_worker_set("serve", HALF_NODE, 3, annotations=EXCLUSIVE_GROUPS), 3)
    world.patch("LeaderWorkerSet", "serve", {"spec": {"replicas": 2}})
    world.wait_running(serve, 6)

    newer = template(gpus=4)["spec"]["containers"][0] | {"image": "newer"}
    group = {"workerTemplate": {"spec": {"containers": [newer]}}}
    world.patch("LeaderWorkerSet", "serve", {"spec": {"leaderWorkerTemplate": group}})

    def images():
        return [pod["spec"]["containers"][0]["image"] for pod in world.pods(serve)]

    world.wait(lambda: images() == ["newer"] * 6, "the rollout to end")
    pods = world.wait_running(serve, 6)
    assert_followed_plans(world, pods)
    assert racks_by(LWS + "group-key", pods) == ["a", "b"]


def test_workers_that_wait_for_a_ready_leader_find_their_room_booked(world):
    world.add_nodes(*gpu_nodes("n1", "n2", "n3"))
    start(world, leader_worker_set("serve", WHOLE_NODE, 3, spec={"startupPolicy": "LeaderReady"}), 3)


# KubeRay


def test_a_ray_cluster_runs_as_planned_and_replaces_a_worker(world):
    world.add_nodes(*gpu_nodes("n1", "n2", "n3"))
    groups = Role("gpu", HALF_NODE, 2, replicas=2), Role("cpu", apart_from({"ray.io/group": "cpu"}), 1, 2)
    cluster, pods = start(world, ray("RayCluster", "ray", ray_cluster_spec(template(), *groups)), 7)
    assert len(set(planned(world, cluster, "gpu"))) == len(set(planned(world, cluster, "cpu"))) == 2

    worker = next(pod for pod in pods if labels(pod)["ray.io/group"] == "cpu")
    after = replace_pod(world, cluster, worker, 7)
    assert_followed_plans(world, after)
    assert per_node(after) == per_node(pods)


# Kubeflow Trainer


def torch_runtime(world, **metadata):
    """The runtime that Trainer ships, in the world's namespace. `metadata` is that of its JobSet."""
    (runtime,) = read_yaml(build(TRAINER.program).manifests / "runtimes" / "torch_distributed.yaml")
    runtime["spec"]["template"]["metadata"] = metadata
    world.create(runtime | {"kind": "TrainingRuntime"})
    return {"kind": "TrainingRuntime", "name": name_of(runtime)}


def test_a_train_job_runs_as_planned_and_finishes(world):
    add_racks(world, "ab", 2)
    train, pods = start(world, train_job("train", torch_runtime(world), nodes=4, gpus=4), 4)
    assert len(per_node(pods)) == 2 and len(racks_by(keys.PLAN_LABEL, pods)[0]) == 1
    world.finish(*pods)
    world.wait_condition("Workload", name_of(world.workload(train)), "Finished")


def test_train_jobs_of_an_exclusive_runtime_get_a_rack_each(world):
    add_racks(world, "ab", 3)  # one rack has room for both
    runtime = torch_runtime(world, annotations=EXCLUSIVE_JOBS)
    pods = [start(world, train_job(name, runtime, nodes=3, gpus=4), 3)[1] for name in ("first", "second")]
    assert racks_by(JOB_KEY, pods[0] + pods[1]) == ["a", "b"]


# All of them


@pytest.mark.parametrize(
    "make",
    [
        lambda _: leader_worker_set("job", WHOLE_NODE, 2, annotations=EXCLUSIVE_GROUPS),
        lambda _: ray("RayCluster", "job", ray_cluster_spec(IN_ONE_RACK, Role("gpu", IN_ONE_RACK))),
        lambda world: train_job("job", torch_runtime(world, annotations=EXCLUSIVE_JOBS), nodes=2, gpus=8),
    ],
    ids=["LeaderWorkerSet", "RayCluster", "TrainJob and its JobSet"],
)
def test_a_gang_that_loses_its_rack_starts_again_in_another(world, make):
    world.set_policy(repairTimeoutSeconds=2, waiting={"retryBaseSeconds": 1})
    add_racks(world, "a", 2)
    owner, pods = start(world, make(world), 2)
    add_racks(world, "b", 2)
    world.patch("Node", node_of(pods[-1]), {"spec": {"unschedulable": True}})
    world.delete("Pod", name_of(pods[-1]))
    world.wait(lambda: per_node(filter(is_running, world.pods(owner))) == {"b0": 1, "b1": 1}, "the move")
    # A LeaderWorkerSet restarts its whole group by itself, and then no pod holds it to the rack.
    assert evictions(world, owner) == (0 if owner["kind"] == "LeaderWorkerSet" else 1)
