"""Things to do with objects in a running cluster, for the tests and the demo alike."""

import time

from e2e.cluster.api import Api, ApiError, Json, Objects, has_condition, manifest
from e2e.cluster.kwok import FAKE_NODE
from e2e.cluster.steps import wait_for
from muster.api import keys
from muster.cache.checks import timestamp

_NOT_READY = "node.kubernetes.io/not-ready"
_NAME_LABELS = {
    "Job": "batch.kubernetes.io/job-name",
    "JobSet": "jobset.sigs.k8s.io/jobset-name",
    "TrainJob": "jobset.sigs.k8s.io/jobset-name",
    "LeaderWorkerSet": "leaderworkerset.sigs.k8s.io/name",
    "RayCluster": "ray.io/cluster",
    "SparkApplication": "sparkoperator.k8s.io/app-name",
} | {
    f"{name}Job": "training.kubeflow.org/job-name"
    for name in ("MPI", "PyTorch", "TF", "XGBoost", "Paddle", "JAX")
}


def with_metadata(obj: Json, field: str, entries: Json) -> Json:
    """A copy with these labels or annotations, unless it has its own under the same keys."""
    return obj | {"metadata": obj["metadata"] | {field: entries | obj["metadata"].get(field, {})}}


def in_namespace(obj: Json, namespace: str) -> Json:
    return obj | {"metadata": obj["metadata"] | {"namespace": namespace}}


def add_nodes(api: Api, nodes: Objects) -> None:
    """Create KWOK nodes, and wait until their taints tell the truth about their readiness."""
    await_node_taints(api, {api.create(fake_node(node))["metadata"]["name"] for node in nodes})


def fake_node(node: Json) -> Json:
    return with_metadata(_with_heartbeat(node), "annotations", FAKE_NODE)


def _with_heartbeat(node: Json) -> Json:
    """Without one, the node controller takes a new node that has an earlier node's name for dead."""
    now = {"lastHeartbeatTime": timestamp(time.time())}
    conditions = [each | now for each in node["status"].get("conditions", [])]
    return node | {"status": node["status"] | {"conditions": conditions}}


def await_node_taints(api: Api, names: set[str]) -> None:
    def settled(node: Json) -> bool:
        tainted = any(taint["key"] == _NOT_READY for taint in node["spec"].get("taints", []))
        return has_condition(node, "Ready", str(not tainted))

    def all_settled() -> bool:
        return names <= {node["metadata"]["name"] for node in api.list("Node") if settled(node)}

    wait_for(all_settled, "the nodes' taints to follow their readiness", 120)


def pods_of(api: Api, owner: Json) -> Objects:
    """The pods of a kind in _NAME_LABELS, of one that has `spec.selector`, or a Pod itself, by name."""
    kind, name, namespace = owner["kind"], owner["metadata"]["name"], owner["metadata"]["namespace"]
    if kind == "Pod":
        return [pod] if (pod := api.get("Pod", name, namespace)) else []
    labels = {_NAME_LABELS[kind]: name} if kind in _NAME_LABELS else owner["spec"]["selector"]["matchLabels"]
    return api.list("Pod", namespace, ",".join(f"{key}={value}" for key, value in labels.items()))


def workloads_of(api: Api, owner: Json) -> Objects:
    """The Workloads that an object owns or, as with a Deployment, that its pods own."""
    uids = {obj["metadata"]["uid"] for obj in [owner, *pods_of(api, owner)]}
    return [
        workload
        for workload in api.list("Workload", owner["metadata"]["namespace"])
        if any(reference["uid"] in uids for reference in workload["metadata"].get("ownerReferences", []))
    ]


def is_running(pod: Json) -> bool:
    return pod["status"].get("phase") == "Running" and "deletionTimestamp" not in pod["metadata"]


def await_labelling(api: Api, namespace: str) -> None:
    """Wait until the webhook has seen enough of a new namespace, its queue and its policy to queue a Job."""
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}
    job = manifest("batch/v1", "Job", "probe", namespace, spec={"template": {"spec": pod}})

    def labelled() -> bool:
        return keys.KUEUE_QUEUE in api.create(job, dry_run=True)["metadata"].get("labels", {})

    wait_for(labelled, "the webhook to give Jobs a queue")


def emptied(api: Api, namespaces: list[str]) -> bool:
    """Purge their pods and Workloads, and say whether there were none left."""
    gone = [purge(api, kind, namespace) for namespace in namespaces for kind in ("Pod", "Workload")]
    return all(gone)


def purge(api: Api, kind: str, namespace: str) -> bool:
    """Delete all of a kind at once, finalizers or not, and say whether there were none left."""
    if not api.list(kind, namespace):
        return True
    api.delete(kind, "", namespace, now=True)
    for obj in api.list(kind, namespace):
        try:
            api.patch(kind, obj["metadata"]["name"], {"metadata": {"finalizers": None}}, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
    return False
