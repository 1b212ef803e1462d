"""Builders for the kinds of other operators, and the check that their pods followed a plan."""

from collections import Counter

from e2e.placing import name_of, node_of
from muster.api import keys
from tests.builders import HOSTNAME, IMAGE, namespaced_object, present

LWS = "leaderworkerset.sigs.k8s.io/"


def leader_worker_set(name, worker, size, replicas=1, *, leader=None, spec=None, group=None, **metadata):
    group = present(size=size, leaderTemplate=leader, workerTemplate=worker) | (group or {})
    body = {"spec": {"replicas": replicas, "leaderWorkerTemplate": group} | (spec or {})}
    return namespaced_object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, body, **metadata)


def ray_cluster_spec(head, *groups):
    """`groups` are Roles, whose `replicas` each span `count` hosts."""
    workers = [
        {"groupName": g.name, "replicas": g.replicas, "numOfHosts": g.count, "template": g.template}
        for g in groups
    ]
    return {"headGroupSpec": {"template": head}, "workerGroupSpecs": workers}


def ray(kind, name, spec):
    return namespaced_object("ray.io/v1", kind, name, {"spec": spec})


def train_job(name, runtime, nodes, gpus):
    trainer = {"image": IMAGE, "numNodes": nodes, "resourcesPerNode": {"limits": {"nvidia.com/gpu": gpus}}}
    body = {"spec": {"runtimeRef": runtime, "trainer": trainer}}
    return namespaced_object("trainer.kubeflow.org/v1alpha1", "TrainJob", name, body)


def assert_in_their_slots(world, pods):
    """The pods are all those of their plans, each tied to a planned node."""
    found = Counter()
    for pod in pods:
        labels = pod["metadata"]["labels"]
        found[labels[keys.PLAN_LABEL], labels[keys.KUEUE_PODSET], node_of(pod)] += 1
        assert pod["spec"]["nodeSelector"][HOSTNAME] == node_of(pod), name_of(pod)
    plans = {plan for plan, _, _ in found}
    specs = [each["spec"] for each in world.list("Placement") if each["spec"]["plan"] in plans]
    assert found == Counter(
        (spec["plan"], pod_set["name"], node)
        for spec in specs
        for pod_set in spec["podSets"]
        for node in pod_set["nodes"]
    )


def assert_followed_plans(world, pods, parkings=0):
    """The pods are in their slots, and no gang needed a second try."""
    assert_in_their_slots(world, pods)
    stats = [each.get("status", {}).get("schedulingStats", {}) for each in world.list("Workload")]
    assert sum(eviction["count"] for own in stats for eviction in own.get("evictions", ())) == parkings
