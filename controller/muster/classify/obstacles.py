"""What keeps Kueue from queueing an object whole, and what keeps it from counting the pods one by one.

Each answer is a reason with its remedy, or empty if nothing is in the way.
"""

from muster.api import keys
from muster.classify.classifier import Classification
from muster.classify.directory import WAITING_POD, Directory
from muster.classify.gangs import group_marker
from muster.classify.groups import group_of, spark_role
from muster.classify.kueue import INTEGRATIONS, KueueScope, own_group, pod_group
from muster.classify.owners import has_queued_owner
from muster.classify.subject import Subject, short
from muster.model import wishes
from muster.model.fields import Fields
from muster.model.kinds.spark import allocates_dynamically

_FEWEST_POD_SETS = 8  # every Kueue takes this many
_GROWING = ("spark", "ray", "dask")  # their workers join as they come
_AS_GROUP = f"declare the group with {keys.GROUP_LABEL} and {keys.MIN_AVAILABLE}"


def against_whole(subject: Subject, directory: Directory) -> str:
    """For an object that is not a pod: why a queue label on it would get it refused, stuck or split."""
    if INTEGRATIONS.get(subject.kind) not in directory.kueue.frameworks:
        return _unmanaged(subject.kind)
    roles = len(subject.templates)
    if roles > _FEWEST_POD_SETS and roles > (most := directory.most_pod_sets()):
        return f"it has {roles} roles, and this Kueue takes {most}; merge some, or upgrade Kueue"
    if subject.kind == "Deployment.apps":
        return against_splitting(subject.pods[0]["metadata"])
    if subject.kind.endswith(".ray.io"):
        return _refused_ray(subject)
    if short(subject.kind) == "SparkApplication":
        return _refused_spark(subject.spec)
    return ""


def against_owned(subject: Subject, namespace: str, directory: Directory) -> str:
    """For an object that is no part of its controlling owner. A Deployment's pods are gated all the same."""
    if subject.kind != "Deployment.apps" and has_queued_owner(subject.root, namespace, directory):
        return "Kueue ignores what a queued object controls; unset `controller` in its owner reference"
    return ""


def against_joining(pod: Subject, queue: str, namespace: str, directory: Directory) -> str:
    """For a pod that the rules send to `queue`, and that may have others of its group elsewhere."""
    is_equal = pod.kind == "Pod" and not spark_role(pod.metadata)  # an executor follows its driver
    for label, name in (
        (keys.MEMBER_OF, own_group(pod.root)),
        (keys.KUEUE_POD_GROUP, pod_group(pod.metadata)),
    ):
        other = directory.get(WAITING_POD, f"{label}={name}" if name and is_equal else "", namespace)[
            "metadata"
        ]
        if other and (theirs := other["labels"].text(keys.KUEUE_QUEUE)) != queue:
            return (
                f"pod {other.text('name')} of its group is in the queue {theirs}, and the rules give it "
                f"{queue or 'none'}; give all of them the label {keys.KUEUE_QUEUE}"
            )
    return ""


def against_pod_by_pod(subject: Subject, found: Classification, scope: KueueScope) -> str:
    """For an object that is not a pod: why its pods cannot be queued as they come."""
    declared = [pod["metadata"] for pod in subject.pods]
    if found.framework == "spark" and not required_topology(subject):
        return ""  # its pods form a group
    if declared and all(map(group_of, declared)):
        return ""
    if problem := next(filter(None, map(against_splitting, declared)), ""):
        return problem
    if key := required_topology(subject):
        return f"its pods would not keep to {key} one by one"
    if found.gang and found.framework not in _GROWING and subject.kind != "StatefulSet.apps":
        return "its pods are of use only together"
    return against_lone_pod(scope, is_child=True)


def against_lone_pod(scope: KueueScope, *, is_child: bool) -> str:
    """Why a pod that is in no group of Muster's cannot have a Workload. A child gets marked for Kueue."""
    is_managed = scope.gates_marked_pods if is_child else INTEGRATIONS["Pod"] in scope.frameworks
    return "" if is_managed else _unmanaged("Pod")


def against_gates(subject: Subject) -> str:
    """For an object whose pods would wait behind a scheduling gate."""
    if any(pod["spec"].text("nodeName") for pod in subject.pods):
        return f"a pod with a nodeName cannot wait for quota; use a nodeSelector on {keys.HOSTNAME}"
    return ""


def against_split_topology(pod: Subject) -> str:
    """For a pod of a controller that Muster does not know, which may well have others."""
    if (key := required_topology(pod)) and not pod_group(pod.metadata):
        return f"its controller's pods would not keep to {key} one by one; {_AS_GROUP}"
    return ""


def required_topology(subject: Subject) -> str:
    """A key by which one of the pod templates requires that pods share a domain."""
    notes = (pod["metadata"]["annotations"] for pod in subject.pods)
    return next((key for note in notes for key in wishes.required_topology(note)), "")


def _unmanaged(kind: str) -> str:
    remedy = f"; add {INTEGRATIONS[kind]} to its integrations" if kind in INTEGRATIONS else ""
    return f"Kueue does not manage the kind {short(kind)}{remedy}"


def against_splitting(metadata: Fields) -> str:
    """Why a pod or template with this metadata must not be queued by itself."""
    if pod_group(metadata):
        count = "kueue.x-k8s.io/pod-group-total-count"
        return "" if count in metadata["annotations"] else f"its pod group has no size; set {count}"
    if not (marker := group_marker(metadata)):
        return ""
    remedy = "" if group_of(metadata) else f"; {_AS_GROUP}"
    return f"Kueue would admit the pods of its group ({marker}) one by one{remedy}"


def _refused_ray(subject: Subject) -> str:
    spec = subject.spec
    if short(subject.kind) == "RayJob":
        if spec["clusterSelector"]:
            return "Kueue refuses a RayJob on an existing RayCluster"
        if not spec.flag("shutdownAfterJobFinishes"):
            return "Kueue refuses a RayJob without shutdownAfterJobFinishes; set that"
    cluster = spec["rayClusterSpec"] or spec["rayClusterConfig"] or spec
    elastic = subject.metadata["annotations"].text(keys.KUEUE_ELASTIC) == "true"
    if cluster.flag("enableInTreeAutoscaling") and not elastic:
        return "Kueue refuses Ray's autoscaling; turn it off, or set kueue.x-k8s.io/elastic-job"
    if any(role.name == "head" for role in subject.templates[1:]):
        return "Kueue refuses a worker group called head; rename it"
    return ""


def _refused_spark(spec: Fields) -> str:
    if spec.text("mode", "cluster") != "cluster":
        return "Kueue refuses Spark outside cluster mode"
    return "Kueue cannot count Spark's dynamic allocation" if allocates_dynamically(spec) else ""
