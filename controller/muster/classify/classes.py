"""Service, batch or system. A class label comes first, then kind and ownership, then hints."""

import re

from muster.api import keys
from muster.api.keys import WorkloadClass
from muster.classify.gangs import group_marker
from muster.classify.known import BATCH, KINDS, SERVICE, SYSTEM, known_label
from muster.classify.subject import Inference, Subject, owner_kind, script_of, short
from muster.model.fields import Fields, Json

_CLASSES = {member.value: member for member in WorkloadClass}
_CRITICAL = ("system-node-critical", "system-cluster-critical")
_RESTARTED = Inference(SERVICE, "it is restarted whenever it ends")
_RECORDED = re.compile(r'"class":"(\w+)"')
_BATCH_SCHEDULERS = ("volcano", "yunikorn", "kai-scheduler", "runai-scheduler")
_BATCH_QUEUES = ("kai.scheduler/queue", "runai/queue", "yunikorn.apache.org/queue", "volcano.sh/queue-name")
_SERVING = ("ports", "readinessProbe", "livenessProbe", "startupProbe")
_FINITE_SLEEP = re.compile(r"(\S*sh -c )?(\S*/)?sleep [0-9.]+[smh]?\s*")
_LIFE = {BATCH: "runs to completion", SERVICE: "runs until it is stopped", SYSTEM: "belongs to its node"}


def class_of_pod(pod: Json) -> WorkloadClass:
    """The class of any pod. It reads little, since it runs for every pod in the cluster."""
    root = Fields(pod)
    metadata = root["metadata"]
    labelled = _CLASSES.get(metadata["labels"].text(keys.CLASS_LABEL))
    if labelled in (SERVICE, SYSTEM):  # the webhook overrules a label that it cannot change in its record
        recorded = _RECORDED.search(metadata["annotations"].text(keys.APPLIED))
        labelled = _CLASSES.get(recorded[1], labelled) if recorded else labelled
    return labelled or _unless_system(_of_pod(root), metadata, [root]).value


def belongs_to_node(pod: Fields) -> bool:
    """Whether it is a DaemonSet's or a static pod."""
    return _of_pod(pod).value is SYSTEM


def labelled_class(subject: Subject) -> Inference[WorkloadClass] | None:
    """What the class label says, on the object or else on one of its pod templates."""
    for metadata in subject.all_metadata:
        labels = metadata["labels"]
        if subject.kind == "Workload.kueue.x-k8s.io" and labels.text(keys.CLASS_LABEL) not in _CLASSES:
            continue  # Kueue copied it, and nobody can put it right
        if keys.CLASS_LABEL in labels:
            value = _CLASSES[labels.choice(keys.CLASS_LABEL, _CLASSES)]
            return Inference(value, f"its {keys.CLASS_LABEL} label says so")
    return None


def inferred_class(subject: Subject, *, trust_priority: bool) -> Inference[WorkloadClass]:
    """The class without regard to any class label. A critical priority is a claim too."""
    found = _of_pod(subject.root) if subject.kind == "Pod" else _of_object(subject)
    return _unless_system(found, subject.metadata, subject.pods if trust_priority else [])


def critical_priority(pods: list[Fields]) -> str:
    names = (pod["spec"].text("priorityClassName") for pod in pods)
    return next((name for name in names if name in _CRITICAL), "")


def _of_object(subject: Subject) -> Inference[WorkloadClass]:
    owner = owner_kind(subject.metadata)
    if owner in KINDS and (KINDS[owner].framework or subject.kind not in KINDS):
        return _by_owner(owner)
    if subject.kind == "FlinkDeployment.flink.apache.org" and _flink_mode(subject.spec) == "BATCH":
        return Inference(BATCH, "its Flink runtime mode is BATCH")
    if subject.kind in KINDS:
        value = KINDS[subject.kind].workload_class
        return Inference(value, f"kind {short(subject.kind)} {_LIFE[value]}")
    return _by_hints(subject.pods[0]) if subject.pods else Inference(SERVICE, "nothing says that it ends")


def _flink_mode(spec: Fields) -> str:
    settings = spec["flinkConfiguration"]
    return (settings.text("execution.runtime-mode") or settings["execution"].text("runtime-mode")).upper()


def _of_pod(pod: Fields) -> Inference[WorkloadClass]:
    metadata = pod["metadata"]
    if "kubernetes.io/config.mirror" in metadata["annotations"]:
        return Inference(SYSTEM, "it mirrors a static pod")
    owner = owner_kind(metadata)
    # These owners run both classes for their framework, whose labels tell which.
    shared = owner == "RayCluster.ray.io" or "dask.org/component" in metadata["labels"]
    if owner in KINDS and not (shared and known_label(metadata["labels"].raw)):
        return _by_owner(owner)
    found = _by_hints(pod)
    if found is _RESTARTED and not owner and (sign := _sign_of_batch(pod)):
        return Inference(BATCH, f"it has no ports or probes, and {sign}")
    return found


def _sign_of_batch(pod: Fields) -> str:
    """People who write a pod for one run often leave its restartPolicy out."""
    containers = pod["spec"].each("containers")
    if any(container.raw.get(key) for container in containers for key in _SERVING):
        return ""
    if (scheduler := pod["spec"].text("schedulerName")) in _BATCH_SCHEDULERS:
        return f"is for the batch scheduler {scheduler}"
    if label := next((key for key in _BATCH_QUEUES if key in pod["metadata"]["labels"]), ""):
        return f"has the label {label}"
    sleeps = containers and all(_FINITE_SLEEP.fullmatch(script_of(container)) for container in containers)
    return "only sleeps for a while" if sleeps else ""


def _by_owner(owner: str) -> Inference[WorkloadClass]:
    value = KINDS[owner].workload_class
    return Inference(value, f"its owner, of kind {short(owner)}, {_LIFE[value]}")


def _by_hints(pod: Fields) -> Inference[WorkloadClass]:
    metadata, spec = pod["metadata"], pod["spec"]
    restart, label = spec.text("restartPolicy", "Always"), known_label(metadata["labels"].raw)
    # An application's name is also on its clients and its one-off tasks.
    if label and (restart == "Always" or not label[0].startswith(("app=", "app.kubernetes.io/name="))):
        return Inference(label[1].workload_class, f"it has the label {label[0]}")
    if metadata["annotations"].text(keys.KUEUE_POD_GROUP_SERVING) == "true":
        return Inference(SERVICE, "its pod group is marked as serving")
    if restart != "Always":
        return Inference(BATCH, f"restartPolicy {restart} lets it end")
    if "activeDeadlineSeconds" in spec:
        return Inference(BATCH, "it has a deadline")
    if marker := group_marker(metadata):
        return Inference(BATCH, f"it is in a pod group ({marker})")
    return _RESTARTED


def _unless_system(
    found: Inference[WorkloadClass], metadata: Fields, pods: list[Fields]
) -> Inference[WorkloadClass]:
    """A service that is part of the cluster itself is system."""
    if found.value is not SERVICE:
        return found
    if metadata.text("namespace") == "kube-system":
        return Inference(SYSTEM, "it is a service in kube-system")
    if priority := critical_priority(pods):
        return Inference(SYSTEM, f"it is a service of priority {priority}")
    return found
