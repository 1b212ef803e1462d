"""What a pod's labels and annotations say about the group that it is in, in each scheduler's dialect."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from muster.api import keys
from muster.classify.executors import read_executor_requests
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.frozen import FrozenMap, Resources
from muster.model.gang import MOST_PODS
from muster.model.kinds.spark import JVM_OVERHEAD
from muster.model.shape import read_shape

DRIVER, EXECUTOR = "driver", "executor"
COSCHEDULING, VOLCANO, KUBERNETES = "PodGroup", "VolcanoPodGroup", "KubernetesPodGroup"
DEFAULT_SCHEDULER = "default-scheduler"
MOST_ROLES = 8  # podSets in the oldest Kueue that Muster supports
_WORKLOAD_BYTES = 1_530_000  # etcd takes 1.5 MiB, and the status needs the rest
_OWNER_BYTES = 146  # an owner reference without its name, and its entry in managedFields

# Each key that names a group, and the kind of object of that name which may hold its minimum.
_NAMES = {
    keys.GROUP_LABEL: "",
    "pod-group.scheduling.kubenexus.io/name": "",
    "gang.scheduling.kubenexus.io/name": "",
    "pod-group.scheduling.sigs.k8s.io/name": "",
    "scheduling.x-k8s.io/pod-group": COSCHEDULING,
    "scheduling.k8s.io/group-name": VOLCANO,
    "scheduling.volcano.sh/group-name": VOLCANO,
    keys.POD_GROUP: KUBERNETES,
}
_VOLCANO_MINIMUM = "scheduling.volcano.sh/group-min-member"
_MINIMUMS = (
    keys.MIN_AVAILABLE,
    "pod-group.scheduling.kubenexus.io/min-available",
    "scheduling.kubenexus.io/min-available",
    "pod-group.scheduling.sigs.k8s.io/min-available",
    _VOLCANO_MINIMUM,
)
_TASK_GROUPS = "yunikorn.apache.org/task-groups"
_TASK_GROUP = "yunikorn.apache.org/task-group-name"
_APPLICATIONS = ("yunikorn.apache.org/app-id", "applicationId")
_SPARK_APPLICATION = "spark-app-selector"
_VOLCANO_TASK = "volcano.sh/task-spec"
GROUP_KEYS = (*_NAMES, *_MINIMUMS, *_APPLICATIONS, _TASK_GROUPS, _TASK_GROUP, _VOLCANO_TASK)
"""The labels or annotations with which a pod names its group, and says what that needs."""
_TASK_RULES = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")


@dataclass(frozen=True, slots=True)
class Promise:
    """Pods that are part of the minimum, although they may not exist yet."""

    role: str
    count: int
    requests: Resources
    rules: Json = field(default_factory=dict)
    """PodSpec fields."""
    labels: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Declaration:
    minimum: int = 0
    pod_group: tuple[str, str] | None = None
    """The kind and name of the object that says what the pod does not."""
    task_groups: tuple[Promise, ...] = ()
    executors: int | None = None
    executor_requests: Resources = field(default_factory=Resources)


def scheduling_group_of(pod: Fields) -> str:
    """The PodGroup of Kubernetes' own that a pod or template names in its spec."""
    return pod["spec"]["schedulingGroup"].text("podGroupName")


def declaring_metadata(pod: Fields) -> Fields:
    """The metadata of a pod or template, with what its spec says of its group, as the webhook will put it."""
    metadata = pod["metadata"]
    if not (name := scheduling_group_of(pod)):
        return metadata
    return Fields({**metadata.raw, "annotations": {**metadata["annotations"].raw, keys.POD_GROUP: name}})


def group_of(metadata: Fields) -> str:
    """The name of the pod's group, fit to be a label's value. Empty if it declares none."""
    marks = _marks(metadata)
    name = marks.text(_SPARK_APPLICATION) if spark_role(metadata) else _first(marks, _NAMES)
    if not name and _first(marks, (_TASK_GROUPS, _TASK_GROUP, _VOLCANO_MINIMUM)):
        owners = (
            reference.text("name")
            for reference in metadata.each("ownerReferences")
            if reference.flag("controller")
        )
        name = _first(marks, _APPLICATIONS) or next(owners, "")
    return name and dns_label(name)


def spark_role(metadata: Fields) -> str:
    labels = metadata["labels"]
    role = labels.text("spark-role")
    return role if role in (DRIVER, EXECUTOR) and labels.text(_SPARK_APPLICATION) else ""


def named_role(metadata: Fields) -> str:
    """The podSet that the pod asks for. Empty if only its shape can tell."""
    role = _marks(metadata).text(_TASK_GROUP) or spark_role(metadata)
    return role and dns_label(role)


def task_of(metadata: Fields) -> str:
    """The name by which a Volcano PodGroup's `minTaskMember` counts the pod."""
    return _marks(metadata).text(_VOLCANO_TASK)


def makes_promises(metadata: Fields) -> bool:
    """Whether the pod's minimum starts before all of its pods exist."""
    return spark_role(metadata) == DRIVER or bool(_task_groups(_marks(metadata)))


def declaration_of(metadata: Fields, overhead_factor: float = JVM_OVERHEAD) -> Declaration:
    """Raises InputError if it is malformed, or leaves the minimum open."""
    marks = _marks(metadata)
    objects = ((kind, marks.text(key)) for key, kind in _NAMES.items() if kind and marks.text(key))
    found = Declaration(
        minimum=next((read_count(marks, key, least=1) for key in _MINIMUMS if key in marks), 0),
        pod_group=next(objects, None),
        task_groups=_task_groups(marks),
        executors=read_count(marks, keys.MIN_EXECUTORS, least=0) if keys.MIN_EXECUTORS in marks else None,
        executor_requests=read_executor_requests(marks, keys.EXECUTOR_REQUESTS, overhead_factor),
    )
    if not (found.minimum or found.pod_group or found.task_groups or named_role(metadata)):
        raise marks.error("", f"its group has no minimum; set {keys.MIN_AVAILABLE}")
    promised = sum(task_group.count for task_group in found.task_groups)
    name = metadata.text("name") or metadata.text("generateName")
    check_size(max(found.minimum, promised, (found.executors or 0) + 1), len(name))
    return found


def most_pods(name_length: int, other_bytes: int = 0) -> int:
    """How many pods a Workload can list as its owners, and still be stored."""
    return (_WORKLOAD_BYTES - other_bytes) // (_OWNER_BYTES + name_length)


def check_size(pods: int, name_length: int, other_bytes: int = 0) -> None:
    most = most_pods(name_length, other_bytes)
    if pods > most:
        raise InputError(
            f"its minimum is {pods:,} pods, and a Workload can list {most:,} with names this long; "
            "lower the minimum, since more pods can run beyond it, or use a Job"
        )


def dns_label(text: str, longest: int = 63) -> str:
    """The text if it is a DNS label, else one that resembles it and that no other text gives."""
    plain = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    if plain == text and len(text) <= longest:
        return text
    return f"{plain[: longest - 9]}-{hashlib.sha256(text.encode()).hexdigest()[:8]}".lstrip("-")


def _marks(metadata: Fields) -> Fields:
    return Fields({**metadata["annotations"].raw, **metadata["labels"].raw})


def _first(marks: Fields, names: Iterable[str]) -> str:
    return next(filter(None, map(marks.text, names)), "")


def read_count(marks: Fields, key: str, *, least: int) -> int:
    text = marks.text(key)
    if not (re.fullmatch(r"[0-9]{1,9}", text) and least <= int(text) <= MOST_PODS):
        raise marks.error(key, f"expected a number from {least} to {MOST_PODS}, found {text[:40]!r}")
    return int(text)


def _task_groups(marks: Fields) -> tuple[Promise, ...]:
    try:
        entries = Fields({_TASK_GROUPS: json.loads(marks.text(_TASK_GROUPS) or "[]")}).each(_TASK_GROUPS)
    except (json.JSONDecodeError, RecursionError):
        raise marks.error(_TASK_GROUPS, "is not JSON") from None
    found = [
        Promise(
            dns_label(entry.required_text("name")),
            entry.integer("minMember"),
            entry.resources("minResource"),
            read_rules(entry),
            dict(entry.labels("labels")),
        )
        for entry in entries
    ]
    if len({promise.role for promise in found}) < len(found):
        raise marks.error(_TASK_GROUPS, "two task groups have the same name")
    if len(found) > MOST_ROLES or sum(promise.count for promise in found) > MOST_PODS:
        raise marks.error(_TASK_GROUPS, f"the limits are {MOST_ROLES} task groups and {MOST_PODS} pods")
    return tuple(promise for promise in found if promise.count)


def read_rules(entry: Fields) -> Json:
    """They become part of a pod template, so they are read here as the controller will read them."""
    rules = {key: entry.raw[key] for key in _TASK_RULES if key in entry}
    try:
        shape = read_shape(Fields({"spec": {**rules, "containers": [{"name": "task"}]}}), "", FrozenMap())
    except InputError as error:
        raise entry.error("", str(error).removeprefix("spec.")) from None
    rules["nodeSelector"] = dict(shape.node_selector)  # with numbers as strings
    return {key: value for key, value in rules.items() if value}
