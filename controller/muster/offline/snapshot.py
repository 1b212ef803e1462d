"""Cuts objects down to what a plan depends on. Whatever is not listed here is dropped."""

from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any

from muster.api import keys
from muster.api.placement_policy import PlacementPolicySpec
from muster.classify import class_of_pod, classify
from muster.classify.gpus import GPU_SHARES
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.kinds.spark import is_size_setting

Keep = Callable[[Any], Any]

_ANNOTATION_FAMILIES = (f"{keys.GROUP}/", "leaderworkerset.sigs.k8s.io/", "alpha.jobset.sigs.k8s.io/")
_OF_GROUPS = (
    *("pod-group.scheduling.kubenexus.io/min-available", "scheduling.kubenexus.io/min-available"),
    *("pod-group.scheduling.sigs.k8s.io/min-available", "scheduling.x-k8s.io/pod-group"),
    *("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"),
    *("scheduling.volcano.sh/group-min-member", "volcano.sh/task-spec"),
    *("yunikorn.apache.org/task-groups", "yunikorn.apache.org/task-group-name"),
)
_ANNOTATIONS = frozenset(
    (
        *keys.FROM_KUEUE_TOPOLOGY,
        keys.KUEUE_WORKLOAD,
        keys.KUEUE_POD_GROUP,
        keys.KUEUE_POD_GROUP_SERVING,
        keys.KUEUE_ROLE_HASH,
        *GPU_SHARES,
        *_OF_GROUPS,
        keys.KUEUE_SUSPENDING_PARENT,
        "kueue.x-k8s.io/elastic-job",
        "kueue.x-k8s.io/workload-slice-replacement-for",
        "kueue.x-k8s.io/pod-group-total-count",
        "kueue.x-k8s.io/pod-index-offset",
        "kubernetes.io/config.mirror",
        "storageclass.kubernetes.io/is-default-class",
        "volume.kubernetes.io/selected-node",
    )
)
# Other conditions can quote a job's own output.
_TOLD_BY_SCHEDULERS = ("QuotaReserved", "PodScheduled")


def _only(whole: str = "", **parts: Keep) -> Keep:
    """Keeps the fields named in `whole` as they are, and of `parts` what each keeps; in a list, of each."""
    rules: dict[str, Keep | None] = {**dict.fromkeys(whole.split()), **parts}

    def keep(value: Any) -> Any:
        if isinstance(value, list):
            return [keep(each) for each in value]
        if not isinstance(value, dict):
            return None
        present = ((key, each, rules[key]) for key, each in value.items() if key in rules)
        return {key: rule(each) if rule else each for key, each, rule in present}

    return keep


def _annotations(notes: Any) -> Json:
    items = notes.items() if isinstance(notes, dict) else ()
    return {key: value for key, value in items if key in _ANNOTATIONS or key.startswith(_ANNOTATION_FAMILIES)}


def _size_settings(settings: Any) -> Json:
    items = settings.items() if isinstance(settings, dict) else ()
    return {key: value for key, value in items if is_size_setting(key)}


def _language_suffix(file: Any) -> str:
    """It decides the memory overhead. The rest of an address can hold credentials."""
    return next((suffix for suffix in (".py", ".R", ".r", ".jar") if str(file).endswith(suffix)), "")


_STATE = _only("type status reason lastTransitionTime")
_STATE_AND_MESSAGE = _only("type status reason lastTransitionTime message")


def _conditions(conditions: Any) -> list[Json]:
    return [
        (_STATE_AND_MESSAGE if c.get("type") in _TOLD_BY_SCHEDULERS else _STATE)(c) for c in conditions or ()
    ]


_METADATA = _only(
    "name namespace uid resourceVersion generation creationTimestamp deletionTimestamp labels",
    annotations=_annotations,
    ownerReferences=_only("apiVersion kind name uid controller"),
)
_RESOURCES = _only("requests limits")
_CONTAINER = _only(
    "name restartPolicy", resources=_RESOURCES, ports=_only("containerPort hostPort hostIP protocol")
)
_CLAIM = _only("accessModes storageClassName volumeName", resources=_RESOURCES)
_POD_SPEC = _only(
    "nodeName nodeSelector affinity tolerations topologySpreadConstraints hostNetwork overhead restartPolicy "
    "priority priorityClassName preemptionPolicy runtimeClassName schedulerName schedulingGates "
    "activeDeadlineSeconds",
    resources=_RESOURCES,
    resourceClaims=_only("name"),
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    volumes=_only(
        "name",
        persistentVolumeClaim=_only("claimName"),
        ephemeral=_only(volumeClaimTemplate=_only(spec=_CLAIM)),
    ),
)
_TEMPLATE = _only(metadata=_METADATA, spec=_POD_SPEC)
_RESIZED = _only("name", resources=_RESOURCES)
_SPARK_ROLE = _only(
    "instances cores coreRequest memory memoryOverhead gpu labels nodeSelector affinity tolerations "
    "priorityClassName hostNetwork schedulerName",
    annotations=_annotations,
    template=_TEMPLATE,
    initContainers=_CONTAINER,
    sidecars=_CONTAINER,
)
_DEVICE = _only("type", **{"resource.kubernetes.io/pcieRoot": _only("string")})
_ACTIVE = _only(conditions=_STATE)


def _kind(whole: str = "", **parts: Keep) -> Keep:
    return _only(f"apiVersion kind {whole}", metadata=_METADATA, **parts)


_POD_GROUP = _kind(spec=_only("minMember minTaskMember minResources", networkTopology=_only("mode")))
_KEPT = {
    "Node": _kind(
        spec=_only("taints unschedulable"), status=_only("allocatable capacity", conditions=_STATE)
    ),
    "Pod": _kind(
        spec=_POD_SPEC,
        status=_only(
            "phase nominatedNodeName",
            conditions=lambda found: [c for c in _conditions(found) if c.get("type") == "PodScheduled"],
            containerStatuses=_RESIZED,
            initContainerStatuses=_RESIZED,
        ),
    ),
    "Namespace": _kind(),
    "LimitRange": _kind(spec=_only("limits")),
    "PersistentVolume": _kind(
        spec=_only("accessModes capacity nodeAffinity storageClassName", claimRef=_only("name namespace"))
    ),
    "PersistentVolumeClaim": _kind(spec=_CLAIM),
    "StorageClass": _kind("provisioner volumeBindingMode allowedTopologies"),
    "RuntimeClass": _kind("overhead scheduling"),
    "PriorityClass": _kind("value globalDefault preemptionPolicy"),
    "PodDisruptionBudget": _kind(
        spec=_only("selector minAvailable maxUnavailable"),
        status=_only("disruptionsAllowed observedGeneration"),
    ),
    "NodeResourceTopology": _kind(
        "topologyPolicies", attributes=_only("name value"), zones=_only("name type resources")
    ),
    "ResourceSlice": _kind(
        spec=_only(
            "driver nodeName", devices=_only("name", attributes=_DEVICE, basic=_only(attributes=_DEVICE))
        )
    ),
    "ResourceFlavor": _kind(spec=_only("nodeLabels nodeTaints tolerations topologyName")),
    "ClusterQueue": _kind(
        spec=_only(
            "resourceGroups cohortName cohort preemption admissionChecksStrategy namespaceSelector "
            "queueingStrategy stopPolicy"
        ),
        status=_only("flavorsReservation pendingWorkloads", conditions=_STATE),
    ),
    "LocalQueue": _kind(spec=_only("clusterQueue stopPolicy"), status=_only("pendingWorkloads")),
    "AdmissionCheck": _kind(
        spec=_only("controllerName", parameters=_only("apiGroup kind name")), status=_ACTIVE
    ),
    "WorkloadPriorityClass": _kind("value"),
    "Workload": _kind(
        spec=_only(
            "queueName priority priorityClassRef active maximumExecutionTimeSeconds",
            podSets=_only("name count minCount topologyRequest", template=_TEMPLATE),
        ),
        status=_only(
            "admission reclaimablePods requeueState schedulingStats accumulatedPastExecutionTimeSeconds "
            "accumulatedPastExexcutionTimeSeconds",
            conditions=_conditions,
            admissionChecks=_only(
                "name state message lastTransitionTime requeueAfterSeconds retryCount",
                podSetUpdates=_only("name nodeSelector tolerations"),
            ),
        ),
    ),
    "JobSet": _kind(
        spec=_only(
            volumeClaimPolicies=_only(),
            replicatedJobs=_only(
                "name replicas",
                template=_only(metadata=_METADATA, spec=_only("parallelism completions", template=_TEMPLATE)),
            ),
        )
    ),
    "SparkApplication": _kind(
        spec=_only(
            "type memoryOverheadFactor nodeSelector batchScheduler",
            sparkConf=_size_settings,
            mainApplicationFile=_language_suffix,
            dynamicAllocation=_only("enabled"),
            driver=_SPARK_ROLE,
            executor=_SPARK_ROLE,
        )
    ),
    "PodGroup": _POD_GROUP,
    "VolcanoPodGroup": _POD_GROUP,
    "Placement": _kind("spec"),
    "PlacementPolicy": _kind(
        spec=_only(
            " ".join(PlacementPolicySpec.model_construct().model_dump(by_alias=True)),
            placeholders=_only("defend"),
            provisioning=_only("method shapes gatherSeconds timeoutSeconds retrySeconds className"),
        )
    ),
    "QueuePolicy": _kind("spec"),
    "PodTemplate": _kind(),
    "ProvisioningRequest": _kind(status=_ACTIVE),
}
KINDS = tuple(_KEPT)


def cut_down(obj: Json, own_checks: Container[str] = ()) -> Json:
    """An object of one of `KINDS`. Only the AdmissionChecks in `own_checks` keep their messages."""
    kept: dict[str, Any] = _KEPT[obj["kind"]](obj)
    if obj["kind"] == "Workload":
        for check in (kept.get("status") or {}).get("admissionChecks") or ():
            if check.get("name") not in own_checks:
                check.pop("message", None)
    with suppress(InputError):  # it is as malformed as before
        if (told := _class_of(obj)) != _class_of(kept):
            # The class was told from something that is gone, such as a command.
            kept["metadata"]["labels"] = {**Fields(kept)["metadata"]["labels"].raw, keys.CLASS_LABEL: told}
    return kept


def _class_of(obj: Json) -> str:
    if obj["kind"] == "Workload":
        return classify(obj).workload_class.value
    return class_of_pod(obj).value if obj["kind"] == "Pod" else ""
