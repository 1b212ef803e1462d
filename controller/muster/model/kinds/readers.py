"""Where each kind keeps its pod templates. Names and counts are those of Kueue's podSets."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from muster.api import keys
from muster.model.fields import Fields, Json
from muster.model.kinds import made_up
from muster.model.kinds.spark import spark_roles
from muster.model.kinds.template import Kind, Place, Template, kind_of

MAIN = "main"
_KUBEFLOW_ROLES = ("launcher", "chief", "master", "ps", "worker", "evaluator")


def templates_of(obj: Json) -> list[Template]:
    """The roles of a workload, in Kueue's order. Empty for a kind that Muster cannot read."""
    return _read(Place(Fields(obj)))


def _read(root: Place) -> list[Template]:
    kind = kind_of(root.fields.raw)
    if reader := _READERS.get(kind):
        return reader(root)
    if meant := _NEAR_MISSES.get(kind.lower()):
        name, _, group = meant.partition(".")
        raise root.fields.error(
            "kind", f"there is no {kind}; did you mean {name} of API group {group or 'core'}?"
        )
    return []


def _pod(root: Place) -> list[Template]:
    metadata = root.fields["metadata"]
    in_group = keys.KUEUE_POD_GROUP in metadata["labels"] or keys.KUEUE_POD_GROUP in metadata["annotations"]
    role = metadata["annotations"].text(keys.KUEUE_ROLE_HASH) if in_group else ""
    return [root.as_template(role or MAIN, 1)]


def _replicated(root: Place) -> list[Template]:
    spec = root["spec"]
    return [spec["template"].as_template(MAIN, spec.fields.integer("replicas", 1))]


def _daemon_set(root: Place) -> list[Template]:
    return [root["spec"]["template"].as_template(MAIN, 0)]


def _job(spec: Place, name: str = MAIN, copies: int = 1) -> list[Template]:
    parallelism = spec.fields.integer("parallelism", 1)
    count = min(parallelism, spec.fields.integer("completions", parallelism))
    return [spec["template"].as_template(name, count * copies, max(copies, 1))]


def _job_set(root: Place) -> list[Template]:
    return [
        template
        for job in _required_list(root["spec"], "replicatedJobs")
        for template in _job(job["template"]["spec"], _name(job, "name"), job.fields.integer("replicas", 1))
    ]


def _leader_worker_set(root: Place) -> list[Template]:
    """One group, since each is a Workload of its own."""
    group = root["spec"]["leaderWorkerTemplate"]
    size = group.fields.integer("size", 1, least=1)
    if "leaderTemplate" not in group.fields:
        return [group["workerTemplate"].as_template(MAIN, size)]
    return [
        group["leaderTemplate"].as_template("leader", 1),
        group["workerTemplate"].as_template("worker", size - 1),
    ]


def _kubeflow(field: str, root: Place) -> list[Template]:
    roles = root["spec"][field]
    if not roles.fields:
        raise roles.fields.error("", "is required")
    templates = [
        roles[role]["template"].as_template(str(role).lower(), roles.fields[role].integer("replicas", 1))
        for role in roles.fields.raw
    ]
    order = {role: rank for rank, role in enumerate(_KUBEFLOW_ROLES)}
    return sorted(templates, key=lambda template: order.get(template.name, len(order)))


def _ray_cluster(cluster: Place) -> list[Template]:
    templates = [cluster["headGroupSpec"]["template"].as_template("head", 1)]
    for group in cluster.each("workerGroupSpecs"):
        count = group.fields.integer("replicas", 1) * max(group.fields.integer("numOfHosts", 1), 1)
        templates.append(group["template"].as_template(_name(group, "groupName"), count))
    return templates


def _ray_job(spec: Place) -> list[Template]:
    if spec.fields["clusterSelector"] and "rayClusterSpec" not in spec.fields:
        return []  # it runs on a cluster that exists
    templates = _ray_cluster(spec["rayClusterSpec"])
    if spec.fields.text("submissionMode", "K8sJobMode") != "K8sJobMode":
        return templates
    own = spec["submitterPodTemplate"]
    return [*templates, own.as_template("submitter", 1) if own.fields else made_up.ray_submitter(own)]


def _volcano_job(root: Place) -> list[Template]:
    return [
        task["template"].as_template(task.fields.text("name", f"default{i}"), task.fields.integer("replicas"))
        for i, task in enumerate(_required_list(root["spec"], "tasks"))
    ]


def _app_wrapper(root: Place) -> list[Template]:
    name = root.fields["metadata"].text("name")
    found = [template for part in _required_list(root["spec"], "components") for template in _wrapped(part)]
    return [replace(template, name=f"{name}-{i}") for i, template in enumerate(found)]


def _wrapped(component: Place) -> list[Template]:
    """The podSets that a component declares, or else those of the object in it."""
    declared = component.fields.each("podSets")
    if not declared:
        return _read(component["template"])
    return [_follow(component, entry).as_template("", entry.integer("replicas", 1)) for entry in declared]


def _follow(place: Place, pod_set: Fields) -> Place:
    """The place that a path such as `template.spec.tasks[0].template` names."""
    path = pod_set.required_text("path")
    for step in path.split("."):
        key, _, index = step.rstrip("]").partition("[")
        options = place.each(key) if index else [place[key]]
        found = next((option for i, option in enumerate(options) if str(i) == (index or "0")), None)
        if found is None or not found.fields:
            raise pod_set.error("path", f"the component has nothing at {path!r}")
        place = found
    return place


def _workload(root: Place) -> list[Template]:
    return [
        pod_set["template"].as_template(pod_set.fields.text("name", MAIN), pod_set.fields.integer("count", 1))
        for pod_set in root["spec"].each("podSets")
    ]


def _name(place: Place, key: str) -> str:
    return place.fields.required_text(key).lower()


def _required_list(place: Place, key: str) -> list[Place]:
    items = place.each(key)
    if not items:
        raise place.fields.error(key, "is required")
    return items


_READERS: dict[Kind, Callable[[Place], list[Template]]] = {
    "Pod": _pod,
    "ReplicationController": _replicated,
    "Deployment.apps": _replicated,
    "ReplicaSet.apps": _replicated,
    "StatefulSet.apps": _replicated,
    "DaemonSet.apps": _daemon_set,
    "Job.batch": lambda root: _job(root["spec"]),
    "CronJob.batch": lambda root: _job(root["spec"]["jobTemplate"]["spec"]),
    "ScaledJob.keda.sh": lambda root: _job(root["spec"]["jobTargetRef"]),
    "JobSet.jobset.x-k8s.io": _job_set,
    "LeaderWorkerSet.leaderworkerset.x-k8s.io": _leader_worker_set,
    "PyTorchJob.kubeflow.org": partial(_kubeflow, "pytorchReplicaSpecs"),
    "TFJob.kubeflow.org": partial(_kubeflow, "tfReplicaSpecs"),
    "XGBoostJob.kubeflow.org": partial(_kubeflow, "xgbReplicaSpecs"),
    "PaddleJob.kubeflow.org": partial(_kubeflow, "paddleReplicaSpecs"),
    "JAXJob.kubeflow.org": partial(_kubeflow, "jaxReplicaSpecs"),
    "MXJob.kubeflow.org": partial(_kubeflow, "mxReplicaSpecs"),
    "MPIJob.kubeflow.org": partial(_kubeflow, "mpiReplicaSpecs"),
    "TrainJob.trainer.kubeflow.org": lambda root: [made_up.trainer_node(root["spec"]["trainer"])],
    "RayCluster.ray.io": lambda root: _ray_cluster(root["spec"]),
    "RayService.ray.io": lambda root: _ray_cluster(root["spec"]["rayClusterConfig"]),
    "RayJob.ray.io": lambda root: _ray_job(root["spec"]),
    "RayCronJob.ray.io": lambda root: _ray_job(root["spec"]["jobTemplate"]),
    "SparkApplication.sparkoperator.k8s.io": lambda root: spark_roles(root["spec"]),
    "ScheduledSparkApplication.sparkoperator.k8s.io": lambda root: spark_roles(root["spec"]["template"]),
    "AppWrapper.workload.codeflare.dev": _app_wrapper,
    "Job.batch.volcano.sh": _volcano_job,
    "CronJob.batch.volcano.sh": lambda root: _volcano_job(root["spec"]["jobTemplate"]),
    "Workload.kueue.x-k8s.io": _workload,
}
# A kind in the wrong case or without its group would otherwise be passed over in silence.
_NEAR_MISSES = {
    spelling.lower(): kind for kind in reversed(_READERS) for spelling in (kind, kind.partition(".")[0])
}
