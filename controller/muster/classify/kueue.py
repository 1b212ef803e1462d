"""What Kueue can queue."""

from dataclasses import dataclass
from functools import reduce

from muster.api import keys
from muster.classify.groups import declaring_metadata, group_of
from muster.classify.subject import Subject, owner_kind, short
from muster.model.fields import Fields
from muster.model.kinds import Kind, Path, kind_of
from muster.model.selectors import Requirement, Selector, read_selector

DEFAULT_QUEUE = "default"
"""Kueue gives a LocalQueue of this name to every top-level object that names none."""

INTEGRATIONS: dict[Kind, str] = {
    "Pod": "pod",
    "Deployment.apps": "deployment",
    "StatefulSet.apps": "statefulset",
    "Job.batch": "batch/job",
    **{
        f"{kind}.{group}": f"{group}/{kind.lower()}"
        for group, kinds in {
            "jobset.x-k8s.io": ["JobSet"],
            "leaderworkerset.x-k8s.io": ["LeaderWorkerSet"],
            "kubeflow.org": ["MPIJob", "PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob"],
            "trainer.kubeflow.org": ["TrainJob"],
            "ray.io": ["RayJob", "RayCluster", "RayService"],
            "sparkoperator.k8s.io": ["SparkApplication"],
            "workload.codeflare.dev": ["AppWrapper"],
        }.items()
        for kind in kinds
    },
}
POD_MAKERS = ("Deployment.apps", "StatefulSet.apps", "LeaderWorkerSet.leaderworkerset.x-k8s.io")
"""Kueue does not suspend these. It gates their pods, which it knows by an annotation."""
GROUP_PARENTS = tuple(INTEGRATIONS[kind] for kind in POD_MAKERS[1:])
"""That annotation's values on pods that Kueue queues together."""
SPARK_OPERATOR = "sparkoperator.k8s.io/app-name"

_SHIPPED = frozenset(INTEGRATIONS.values()) - {"sparkoperator.k8s.io/sparkapplication"}
_PARTS = {
    "Deployment.apps": ("ReplicaSet",),
    "JobSet.jobset.x-k8s.io": ("Job",),
    "TrainJob.trainer.kubeflow.org": ("JobSet",),
    "MPIJob.kubeflow.org": ("Job",),
    "RayJob.ray.io": ("RayCluster", "Job"),
    "RayService.ray.io": ("RayCluster",),
    "RayCluster.ray.io": ("Job",),
    "LeaderWorkerSet.leaderworkerset.x-k8s.io": ("StatefulSet",),
    "Pod": ("StatefulSet",),  # a LeaderWorkerSet's leader owns its workers
}
_APP_WRAPPER = "AppWrapper.workload.codeflare.dev"
_STEP_OWNERS = ("Workflow.argoproj.io", "TaskRun.tekton.dev")  # their pods run one by one
_NAMESPACE_NAME = "kubernetes.io/metadata.name"


def _all_but_system(own_namespace: str) -> Selector:
    return Selector((Requirement(_NAMESPACE_NAME, "NotIn", ("kube-system", own_namespace)),))


@dataclass(frozen=True, slots=True)
class KueueScope:
    """The kinds and namespaces that a Kueue manages. By default, those of the configuration that it ships."""

    frameworks: frozenset[str] = _SHIPPED
    namespaces: Selector = _all_but_system("kueue-system")  # noqa: RUF009
    assumed: bool = True
    suspends_all: bool = False
    """It also suspends the jobs that name no queue."""
    external: frozenset[Kind] = frozenset()
    """Kinds whose own controllers make Workloads for them."""

    @classmethod
    def read(cls, configuration: Fields, namespace: str) -> "KueueScope":
        """From the Configuration of a Kueue that runs in `namespace`."""
        key = "managedJobsNamespaceSelector"
        namespaces = read_selector(configuration, key) if key in configuration else _all_but_system(namespace)
        frameworks = configuration["integrations"].texts("frameworks") or ("batch/job",)
        external = (name.split(".") for name in configuration["integrations"].texts("externalFrameworks"))
        return cls(
            frozenset(frameworks),
            namespaces,
            assumed=False,
            suspends_all=configuration.flag("manageJobsWithoutQueueName"),
            external=frozenset(".".join(parts[:1] + parts[2:]) for parts in external),  # Kind.version.group
        )

    @property
    def gates_marked_pods(self) -> bool:
        """Whether it takes a pod that is marked as suspended by its parent, as all of these kinds need."""
        return any(INTEGRATIONS[kind] in self.frameworks for kind in ("Pod", *POD_MAKERS))

    def manages(self, kind: Kind, namespace_labels: dict[str, str]) -> bool:
        return INTEGRATIONS.get(kind) in self.frameworks and self.namespaces.matches(namespace_labels)


def suspend_field(kind: Kind) -> Path:
    if kind.partition(".")[2] == "kubeflow.org":
        return ("spec", "runPolicy", "suspend")
    return ("spec", "rayClusterConfig", "suspend") if kind == "RayService.ray.io" else ("spec", "suspend")


def is_suspended(subject: Subject) -> bool:
    *parents, field = map(str, suspend_field(subject.kind))
    return reduce(Fields.__getitem__, parents, subject.root).flag(field)


def pod_group(metadata: Fields) -> str:
    """The Kueue pod group that a pod is in, if any."""
    return metadata["annotations"].text(keys.KUEUE_POD_GROUP) or metadata["labels"].text(keys.KUEUE_POD_GROUP)


def is_marked_by_kueue(metadata: Fields) -> bool:
    """Whether a pod is one of a Deployment, StatefulSet or LeaderWorkerSet that Kueue itself has taken."""
    return metadata["annotations"].text(keys.KUEUE_SUSPENDING_PARENT) not in ("", keys.POD_BY_POD)


def own_group(root: Fields) -> str:
    """The group in which Muster itself would queue this object, if it is a pod that Kueue has no part in."""
    metadata = root["metadata"]
    if kind_of(root.raw) != "Pod" or not (group := group_of(declaring_metadata(root))):
        return ""
    labels, owner = metadata["labels"], owner_kind(metadata)
    admitted = keys.KUEUE_PODSET in labels and (owner or SPARK_OPERATOR in labels)
    is_kueues = admitted or pod_group(metadata) or is_marked_by_kueue(metadata)
    return "" if is_kueues or owner in ("Node", "DaemonSet.apps") else group


def is_part(kind: Kind, owner: Kind) -> bool:
    """Whether the owner's controller makes objects of this kind from its templates. Anything may be owned."""
    return kind == "Pod" or owner == _APP_WRAPPER or short(kind) in _PARTS.get(owner, ())


def is_child(root: Fields) -> bool:
    """Whether the object is part of another workload. Queueing it would split a gang or count it twice."""
    metadata = root["metadata"]
    owners = [kind_of(owner.raw) for owner in metadata.each("ownerReferences") if owner.flag("controller")]
    if (kind := kind_of(root.raw)) != "Pod":
        return any(is_part(kind, owner) for owner in owners)
    return not own_group(root) and (
        any(owner not in _STEP_OWNERS for owner in owners)
        or keys.KUEUE_SUSPENDING_PARENT in metadata["annotations"]
        or SPARK_OPERATOR in metadata["labels"]  # a driver is created with no owner
    )
