"""One verdict from the four questions: class, framework, GPU and gang."""

from dataclasses import dataclass
from functools import reduce

from muster.api.keys import WorkloadClass
from muster.classify.classes import inferred_class, labelled_class
from muster.classify.frameworks import NONE, find_framework
from muster.classify.gangs import find_gang
from muster.classify.gpus import Lookup, find_gpu
from muster.classify.known import KINDS
from muster.classify.subject import Inference, Subject, short
from muster.model.fields import Fields, Json

# Kinds that start another on a schedule or on demand: that kind, and the way from the spec to its spec.
_STARTERS = {
    "RayCronJob.ray.io": ("ray.io/v1", "RayJob", ("jobTemplate",)),
    "CronJob.batch.volcano.sh": ("batch.volcano.sh/v1alpha1", "Job", ("jobTemplate", "spec")),
    "ScaledJob.keda.sh": ("batch/v1", "Job", ("jobTargetRef",)),
}
_BLUEPRINTS = ("TrainingRuntime", "ServingRuntime", "PodTemplate")


@dataclass(frozen=True, slots=True)
class Classification:
    workload_class: WorkloadClass
    framework: str
    """Lower case; `none` if nothing names one."""
    gpu: bool
    gang: bool
    reason: str
    """Why, for each of the four."""


def is_workload(obj: Json) -> bool:
    """Whether the object runs pods. A Service does not, nor a runtime that only describes them."""
    subject = Subject(Fields(obj))
    if short(subject.kind).removeprefix("Cluster") in _BLUEPRINTS:
        return False
    return (subject.kind in KINDS and subject.kind != "Node") or bool(subject.pods)


def classify(obj: Json) -> Classification:
    """Classify a top-level object, a Pod or a Kueue Workload. Raises InputError if it is malformed."""
    return classify_subject(Subject(Fields(obj)), trust_label=True)


def class_of_object(obj: Json) -> WorkloadClass:
    """The class that `classify` gives, without the cost of its other answers."""
    subject = Subject(Fields(obj))
    return _class_of(subject, _wrapped(subject) or [subject], trust_label=True).value


def classify_subject(subject: Subject, *, trust_label: bool, lookup: Lookup | None = None) -> Classification:
    parts = _wrapped(subject) or [subject]
    kind = _class_of(subject, parts, trust_label=trust_label)
    # Of several wrapped objects, any one gives the whole its framework or its gang.
    framework = min(map(find_framework, parts), key=lambda found: found.value == NONE)
    gang = max(map(find_gang, parts), key=lambda found: found.value)
    if len(parts) > 1 and not gang.value:
        gang = Inference(True, f"it wraps {len(parts)} workloads to start together")
    gpu = find_gpu(subject, lookup)
    reasons = (
        f"{kind.value}: {kind.reason}",
        f"{'no framework' if framework.value == NONE else framework.value}: {framework.reason}",
        f"{'GPU' if gpu.value else 'no GPU'}: {gpu.reason}",
        f"{'gang' if gang.value else 'no gang'}: {gang.reason}",
    )
    return Classification(kind.value, framework.value, gpu.value, gang.value, "; ".join(reasons))


def _class_of(subject: Subject, parts: list[Subject], *, trust_label: bool) -> Inference[WorkloadClass]:
    """Of several wrapped objects, a job gives the whole its end."""
    classes = (inferred_class(part, trust_priority=trust_label) for part in parts)
    inferred = min(classes, key=lambda found: found.value is not WorkloadClass.BATCH)
    return (labelled_class(subject) if trust_label else None) or inferred


def _wrapped(subject: Subject) -> list[Subject]:
    """The workloads inside an AppWrapper, or the one that a scheduled kind starts."""
    if subject.kind in _STARTERS:
        api_version, kind, path = _STARTERS[subject.kind]
        spec = reduce(Fields.__getitem__, path, subject.spec).raw
        job = {"apiVersion": api_version, "kind": kind, "metadata": dict(subject.metadata.raw), "spec": spec}
        return [Subject(Fields(job, ".".join(("spec", *path[:1]))))] if spec else []
    if subject.kind != "AppWrapper.workload.codeflare.dev" or not subject.templates:
        return []
    inner = (component["template"] for component in subject.spec.each("components"))
    return [Subject(fields) for fields in inner if is_workload(fields.raw)]
