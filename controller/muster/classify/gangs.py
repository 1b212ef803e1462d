"""Whether a workload's pods are of use only together."""

import math
import re
from collections.abc import Callable

from muster.api import keys
from muster.classify.subject import Inference, Subject, script_of, short
from muster.model.fields import Fields
from muster.model.frozen import Resources
from muster.model.kinds import Kind
from muster.model.resources import Defaults, accelerators_in, read_demand

# Labels or annotations that put a pod in a group.
GROUP_MARKERS = (
    keys.GROUP_LABEL,
    keys.POD_GROUP,
    keys.KUEUE_POD_GROUP,
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "pod-group.scheduling.sigs.k8s.io/name",
    "pod-group.scheduling.kubenexus.io/name",
    "gang.scheduling.kubenexus.io/name",
    "gang.scheduling.koordinator.sh/name",
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    "scheduling.volcano.sh/group-min-member",
    "yunikorn.apache.org/task-groups",
    "yunikorn.apache.org/task-group-name",
    "pod-group-name",
    "grove.io/podgang",
    "ray.io/gang-scheduling-enabled",
)
_TOPOLOGY_MARKERS = (
    *(
        key
        for pair in keys.FROM_KUEUE_TOPOLOGY.items()
        if pair[1] != keys.UNCONSTRAINED_TOPOLOGY
        for key in pair
    ),
    keys.GANG_REQUIRED_TOPOLOGY,
    keys.GANG_PREFERRED_TOPOLOGY,
    "kai.scheduler/topology-required-placement",
    "kai.scheduler/topology-preferred-placement",
)
_RENDEZVOUS = frozenset(("MASTER_ADDR", "WORLD_SIZE", "TF_CONFIG", "JAX_COORDINATOR_ADDRESS", "PET_NNODES"))
_SEVERAL_NODES = re.compile(r"--(nnodes|num[_-]nodes|num[_-]machines)[= ]+(?![\"']?1\b)")
_PARALLELISM = re.compile(r"""(tensor|pipeline)[_-]parallel(?:ism|[_-]size)["':= ]{1,9}([0-9]{1,6})\b""")
_ONE_POD = Inference(False, "it has one pod")
_INDEPENDENT = Inference(False, "its pods run independently")


def group_marker(metadata: Fields) -> str:
    """The label or annotation that declares a group, if there is one."""
    present = {**metadata["annotations"].raw, **metadata["labels"].raw}
    return next((key for key in GROUP_MARKERS if present.get(key) not in (None, "", "false", False)), "")


def find_gang(subject: Subject) -> Inference[bool]:
    if declaration := _declaration(subject):
        return Inference(True, f"it declares {declaration}")
    if rule := _RULES.get(subject.kind):
        return rule(subject)
    return _ONE_POD if subject.kind == "Pod" else _INDEPENDENT


def _declaration(subject: Subject) -> str:
    for metadata in subject.all_metadata:
        if marker := group_marker(metadata):
            return marker
    for pod in subject.pods:
        for field in ("schedulingGroup", "workloadRef"):
            if field in pod["spec"]:
                return f"spec.{field}"
    if subject.pod_count < 2 or subject.kind == "Deployment.apps":  # each replica is a Workload of its own
        return ""
    annotated = (key for metadata in subject.all_metadata for key in metadata["annotations"].raw)
    return next((key for key in annotated if key in _TOPOLOGY_MARKERS), "")


def _together(subject: Subject, count: int | None = None) -> Inference[bool]:
    count = subject.pod_count if count is None else count
    if count < 2:
        return Inference(False, "it can run with one pod")
    return Inference(True, f"the {count} pods of this {short(subject.kind)} work together")


def _job(subject: Subject) -> Inference[bool]:
    """A Job is a gang if its pods are set up to find each other."""
    if subject.pod_count < 2:
        return _ONE_POD
    job = subject.spec["jobTemplate"]["spec"] if subject.kind == "CronJob.batch" else subject.spec
    if job["scheduling"]["schedulingPolicy"].raw.get("gang") is not None:
        return Inference(True, "it declares a gang scheduling policy")
    if job.text("completionMode") == "Indexed" and "subdomain" in job["template"]["spec"]:
        return Inference(True, "its indexed pods reach each other through a subdomain")
    for container in subject.containers:
        if names := _RENDEZVOUS.intersection(variable.text("name") for variable in container.each("env")):
            return Inference(True, f"its pods meet through {min(names)}")
        if flag := _SEVERAL_NODES.search(script_of(container)):
            return Inference(True, f"its command spans several nodes with --{flag[1]}")
    return _INDEPENDENT


def _pytorch(subject: Subject) -> Inference[bool]:
    return _together(subject, subject.spec["elasticPolicy"].integer("minReplicas", subject.pod_count))


def _volcano(subject: Subject) -> Inference[bool]:
    return _together(subject, subject.spec.integer("minAvailable") or subject.pod_count)


def _ray(subject: Subject) -> Inference[bool]:
    return _together(subject, sum(role.count for role in subject.templates if role.name != "submitter"))


def _ray_service(subject: Subject) -> Inference[bool]:
    groups = subject.spec["rayClusterConfig"].each("workerGroupSpecs")
    if any(group.integer("numOfHosts") > 1 for group in groups):
        return Inference(True, "a replica spans several hosts")
    settings = subject.spec.text("serveConfigV2")
    if "STRICT_SPREAD" in settings:
        return Inference(True, "a replica's placement group spans several nodes")
    variables = (variable for container in subject.containers for variable in container.each("env"))
    texts = [settings, *(f"{variable.text('name')}={variable.text('value')}" for variable in variables)]
    wanted, most = _gpus_of_a_replica("\n".join(texts)), max(map(_gpus_of, subject.pods))
    if wanted > most > 0:
        return Inference(True, f"a replica needs {wanted} GPUs, and its largest pod has {most}")
    return Inference(False, "it serves with as many workers as it has")


def _gpus_of_a_replica(settings: str) -> int:
    """Tensor times pipeline parallelism, for the largest model. A repeated setting is the next model's."""
    models: list[dict[str, int]] = [{}]
    for name, size in _PARALLELISM.findall(settings.lower()):
        if name in models[-1]:
            models.append({})
        models[-1][name] = int(size)
    return max(math.prod(model.values()) for model in models)


def _gpus_of(pod: Fields) -> int:
    requests, _ = read_demand(pod, Defaults(), Resources())
    return accelerators_in(requests)


def _spark(subject: Subject) -> Inference[bool]:
    application = subject.spec["template"] or subject.spec
    if (scheduler := application.text("batchScheduler")) not in ("", "default-scheduler"):
        return Inference(True, f"it declares the batch scheduler {scheduler}")
    return Inference(False, "Spark runs with as many executors as it gets")


def _kserve(subject: Subject) -> Inference[bool]:
    spec = subject.spec
    if "worker" in spec or "worker" in spec["prefill"] or "workerSpec" in spec["predictor"]:
        return Inference(True, "a replica spans several nodes")
    return _INDEPENDENT


_RULES: dict[Kind, Callable[[Subject], Inference[bool]]] = {
    "Job.batch": _job,
    "CronJob.batch": _job,
    "Job.batch.volcano.sh": _volcano,
    "JobSet.jobset.x-k8s.io": _together,
    "LeaderWorkerSet.leaderworkerset.x-k8s.io": _together,
    "Workload.kueue.x-k8s.io": _together,
    "TrainJob.trainer.kubeflow.org": _together,
    "PyTorchJob.kubeflow.org": _pytorch,
    **{f"{name}Job.kubeflow.org": _together for name in ("TF", "XGBoost", "Paddle", "JAX", "MX", "MPI")},
    "RayCluster.ray.io": _ray,
    "RayJob.ray.io": _ray,
    "RayService.ray.io": _ray_service,
    "SparkApplication.sparkoperator.k8s.io": _spark,
    "ScheduledSparkApplication.sparkoperator.k8s.io": _spark,
    "InferenceService.serving.kserve.io": _kserve,
    "LLMInferenceService.serving.kserve.io": _kserve,
}
