"""Valid objects, each with a mistake that the API server refuses."""

import re
from copy import deepcopy
from typing import NamedTuple

from tests import builders as make

POD = "spec.template.spec"
ROLE = make.Role("main", make.template())
JOB, JOBSET = make.job("j"), make.jobset("s", ROLE)
LWS = make.namespaced_object(
    "leaderworkerset.x-k8s.io/v1",
    "LeaderWorkerSet",
    "l",
    {
        "spec": {
            "leaderWorkerTemplate": {"workerTemplate": make.template()},
            "rolloutStrategy": {"type": "RollingUpdate"},
        }
    },
)
PYTORCH = make.namespaced_object(
    "kubeflow.org/v1",
    "PyTorchJob",
    "p",
    {"spec": {"pytorchReplicaSpecs": {"Worker": {"template": make.template()}}}},
)
RAY = make.namespaced_object(
    "ray.io/v1",
    "RayCluster",
    "r",
    {
        "spec": {
            "headGroupSpec": {"template": make.template()},
            "workerGroupSpecs": [{"groupName": "g", "minReplicas": 1, "template": make.template()}],
        }
    },
)


def changed(obj, path, value):
    """A copy with a value at a path such as `spec.containers[0].name`."""
    *parents, last = (int(key) if key.isdigit() else key for key in re.findall(r"\w+", path))
    place = copy = deepcopy(obj)
    for key in parents:
        place = place[key] if isinstance(key, int) else place.setdefault(key, {})
    place[last] = value
    return copy


class Mistake(NamedTuple):
    good: dict
    path: str
    meant: str

    @property
    def bad(self):
        return changed(self.good, self.path, {"a": "1"})


MISTAKES = [
    Mistake(JOB, f"{POD}.containers[0].resources.request", "requests"),
    Mistake(JOB, f"{POD}.nodeselector", "nodeSelector"),
    Mistake(JOB, f"{POD}.node_selector", "nodeSelector"),
    Mistake(JOB, "spec.paralellism", "parallelism"),
    Mistake(JOB, "metadata.lables", "labels"),
    Mistake(JOB, "spec.nodeSelector", f"{POD}.nodeSelector"),
    Mistake(JOB, f"{POD}.containers[0].limits", f"{POD}.containers[0].resources.limits"),
    Mistake(JOB, f"{POD}.containers[0].tolerations", f"{POD}.tolerations"),
    Mistake(
        JOB,
        f"{POD}.affinity.nodeAffinity.requiredDuringScheduling",
        "requiredDuringSchedulingIgnoredDuringExecution",
    ),
    Mistake(JOB, "spec.xyzzy", ""),
    Mistake(make.deployment("d"), "spec.replica", "replicas"),
    Mistake(make.pod("p"), "Spec", "spec"),
    Mistake(make.node("n1"), "status.allocateable", "allocatable"),
    Mistake(JOBSET, "spec.replicatedJobs[0].replica", "replicas"),
    Mistake(JOBSET, "spec.replicatedJobs[0].parallelism", "spec.replicatedJobs[0].template.spec.parallelism"),
    Mistake(JOBSET, "spec.replicatedJobs[0].template.spec.completion", "completions"),
    Mistake(JOBSET, f"spec.replicatedJobs[0].template.{POD}.toleration", "tolerations"),
    Mistake(LWS, "spec.leaderWorkerTemplate.szie", "size"),
    Mistake(LWS, "spec.size", "spec.leaderWorkerTemplate.size"),
    Mistake(PYTORCH, "spec.pytorchReplicaSpecs.Worker.template.spec.afinity", "affinity"),
    Mistake(RAY, "spec.workerGroupSpecs[0].numOfHost", "numOfHosts"),
    Mistake(make.resource_flavor("f"), "spec.nodeLabel", "nodeLabels"),
    Mistake(make.cluster_queue("c", "f"), "spec.resourceGroups[0].flavours", "flavors"),
    Mistake(make.local_queue("q", "c"), "spec.clusterqueue", "clusterQueue"),
    Mistake(make.workload("w", ROLE), "spec.podSets[0].topologyRequest.require", "required"),
    Mistake(make.placement_policy("p"), "spec.topology_levels", "topologyLevels"),
]

WRONG_KINDS = [
    (JOB | {"kind": "Jobs"}, "Job of API group batch?"),
    (JOB | {"kind": "job"}, "Job of API group batch?"),
    (JOB | {"kind": "Sweep"}, ""),
    (JOB | {"apiVersion": "v1"}, "Job of API group batch?"),
    (JOB | {"apiVersion": "apps/v1"}, "Job of API group batch?"),
    (JOB | {"apiVersion": "bacth/v1"}, "Job of API group batch?"),
    (make.node("n1") | {"kind": "Nodes"}, "Node of API group core?"),
    (JOBSET | {"kind": "Jobset"}, "JobSet of API group jobset.x-k8s.io?"),
    (JOBSET | {"apiVersion": "jobset.k8s.io/v1alpha2"}, "JobSet of API group jobset.x-k8s.io?"),
    (make.local_queue("q", "c") | {"kind": "LocalQueues"}, "LocalQueue of API group kueue.x-k8s.io?"),
]
