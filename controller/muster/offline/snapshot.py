"""Cuts objects down to their declared fields, and of the private ones to what is known to be harmless."""

from collections.abc import Container
from contextlib import suppress
from typing import Any

from muster.api import keys
from muster.classify import class_of_pod, classify
from muster.classify.executors import OTHER_RUNNERS
from muster.classify.foreign import MARKERS
from muster.classify.gangs import GROUP_MARKERS
from muster.classify.groups import GROUP_KEYS
from muster.model.declared import DECLARED, Field, Mark
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.kinds.spark import is_pod_setting
from muster.model.parking import EQUAL_COMPLETIONS, MIN_PARALLELISM, STOPPING
from muster.provisioning.objects import digest

KINDS = tuple(kind for kind in DECLARED if kind not in ("Job", "Event"))

_ANNOTATION_FAMILIES = (f"{keys.GROUP}/", "leaderworkerset.sigs.k8s.io/", "alpha.jobset.sigs.k8s.io/")
_ANNOTATIONS = frozenset(
    (
        *keys.FROM_KUEUE_TOPOLOGY,
        *GROUP_KEYS,
        *GROUP_MARKERS,
        *MARKERS,
        keys.KUEUE_WORKLOAD,
        keys.KUEUE_POD_GROUP_SERVING,
        keys.KUEUE_ROLE_HASH,
        keys.KUEUE_SUSPENDING_PARENT,
        "batch.kubernetes.io/job-index-failure-count",
        keys.KUEUE_ELASTIC,
        keys.KUEUE_ADMISSION_GATE,
        MIN_PARALLELISM,
        STOPPING,
        EQUAL_COMPLETIONS,
        keys.KUEUE_SLICE_REPLACES,
        "kueue.x-k8s.io/pod-group-total-count",
        "kueue.x-k8s.io/pod-index-offset",
        "kubernetes.io/config.mirror",
        "storageclass.kubernetes.io/is-default-class",
        "volume.beta.kubernetes.io/storage-class",
        "volume.kubernetes.io/selected-node",
    )
)
# Other conditions can quote a job's own output.
_TOLD_BY_SCHEDULERS = ("QuotaReserved", "PodScheduled")
_SETTINGS = {
    "integrations": ("frameworks", "externalFrameworks"),
    "fairSharing": ("preemptionStrategies",),
    "waitForPodsReady": ("requeuingStrategy",),
    "admissionFairSharing": ("resourceWeights",),
    "resources": ("quotaCheckStrategy", "excludeResourcePrefixes", "transformations", "deviceClassMappings"),
}
_WHOLE_SETTINGS = (
    "kind",
    "metadata",
    "namespace",
    "manageJobsWithoutQueueName",
    "managedJobsNamespaceSelector",
)


def cut_down(obj: Json, own_checks: Container[str] = ()) -> Json:
    """A Job, or an object of one of `KINDS`. Only the AdmissionChecks in `own_checks` keep their messages."""
    kept: dict[str, Any] = _declared_part(obj, DECLARED[obj["kind"]], own_checks)
    with suppress(InputError):  # it is as malformed as before
        if (told := _class_of(obj)) != _class_of(kept):
            # The class was told from something that is gone, such as a command.
            kept["metadata"]["labels"] = {**Fields(kept)["metadata"]["labels"].raw, keys.CLASS_LABEL: told}
    return kept


def cut_down_configuration(settings: Fields, namespace: str) -> Json:
    """What a plan depends on of the Configuration of a Kueue that runs in `namespace`."""
    sections = {
        section: {name: settings[section].raw[name] for name in names if name in settings[section]}
        for section, names in _SETTINGS.items()
        if section in settings
    }
    whole = {name: settings.raw[name] for name in _WHOLE_SETTINGS if name in settings}
    return {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "namespace": namespace, **whole, **sections}


def _declared_part(value: Any, field: Field, own_checks: Container[str]) -> Any:
    if field.parts is None:
        return value
    if isinstance(value, list):
        return [_declared_part(item, field, own_checks) for item in value]
    if not isinstance(value, dict):
        return None
    kept = {}
    for name in value:
        if (part := field.parts.get(name)) and Mark.PRIVATE not in part.marks:
            kept[name] = _declared_part(value[name], part, own_checks)
        elif part and (harmless := _harmless_part(value, name, own_checks)):
            kept[name] = harmless
    return kept


def _harmless_part(holder: Json, name: str, own_checks: Container[str]) -> object:
    """What a snapshot keeps of a private field. Of most it keeps nothing."""
    match name, holder[name]:
        case "annotations", dict(notes):
            return {k: v for k, v in notes.items() if k in _ANNOTATIONS or k.startswith(_ANNOTATION_FAMILIES)}
        case "message", str(text):
            is_known = holder.get("type") in _TOLD_BY_SCHEDULERS or holder.get("name") in own_checks
            return text if is_known else None
        case "volumeHandle", str(handle):  # it matters only whether two volumes have the same
            return digest(handle)
        case "sparkConf", dict(settings):
            return {key: value for key, value in settings.items() if is_pod_setting(key)}
        # These two tell the language of a Spark application, which decides its memory overhead.
        case "mainApplicationFile", str(address):
            return next(filter(address.endswith, (".py", ".R", ".r", ".jar")), None)
        case "args", list(words):
            return [runner for runner in OTHER_RUNNERS if runner in words]
    return None


def _class_of(obj: Json) -> str:
    if obj["kind"] == "Workload":
        return classify(obj).workload_class.value
    return class_of_pod(obj).value if obj["kind"] == "Pod" else ""
