"""Every field that Muster reads, by kind. Watches and snapshots drop all others.

To read another field, name it here. A field that has no parts is kept with all that is in it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Flag, auto

from muster.api.base import ApiModel
from muster.api.placement import PlacementStatus
from muster.api.placement_policy import PlacementPolicySpec
from muster.api.provisioning import Placeholders, Provisioning
from muster.model.storage_objects import IN_TREE


class Mark(Flag):
    NONE = 0
    UNTIL_BOUND = auto()
    """The watch drops it from a pod that is bound and has an owner."""
    PRIVATE = auto()
    """A snapshot drops it, but for any part that `offline.snapshot` knows to be harmless."""
    WHOLE = auto()
    """The watch keeps its undeclared parts too, since Muster writes it back or validates it."""


@dataclass(frozen=True, slots=True)
class Field:
    parts: "Mapping[str, Field] | None" = None
    """Those of a mapping, or of each mapping in a list."""
    marks: Mark = Mark.NONE


def _of(names: str = "", marks: Mark = Mark.NONE, /, **parts: Field | Mark) -> Field:
    """A field with these marks. Its parts are `names`, and the keywords, which have parts or marks."""
    others = {name: Field(marks=part) if isinstance(part, Mark) else part for name, part in parts.items()}
    return Field(dict.fromkeys(names.split(), Field()) | others, marks)


def _names_in(model: type[ApiModel]) -> str:
    return " ".join(field.alias or name for name, field in model.model_fields.items())


UNTIL_BOUND, PRIVATE, WHOLE = Mark.UNTIL_BOUND, Mark.PRIVATE, Mark.WHOLE


def _metadata(**more: Mark) -> Field:
    return _of(
        "name namespace uid resourceVersion generation creationTimestamp deletionTimestamp labels",
        annotations=PRIVATE,
        ownerReferences=_of("apiVersion kind name uid controller"),
        **more,
    )


def _container(**more: Mark) -> Field:
    ports = _of("containerPort hostPort hostIP protocol")
    return _of(
        "name restartPolicy",
        resources=_RESOURCES,
        ports=ports,
        restartPolicyRules=_of("action", UNTIL_BOUND),
        volumeMounts=_of("bindMountOptions", UNTIL_BOUND),
        **more,
    )


def _pod_spec(container: Field) -> Field:
    return _of(
        "nodeName nodeSelector affinity hostNetwork overhead restartPolicy priorityClassName "
        "activeDeadlineSeconds",
        tolerations=UNTIL_BOUND,
        topologySpreadConstraints=UNTIL_BOUND,
        priority=UNTIL_BOUND,
        preemptionPolicy=UNTIL_BOUND,
        runtimeClassName=UNTIL_BOUND,
        schedulerName=UNTIL_BOUND,
        schedulingGates=UNTIL_BOUND,
        schedulingGroup=UNTIL_BOUND,
        workloadRef=UNTIL_BOUND,
        hostUsers=UNTIL_BOUND,
        terminationGracePeriodSeconds=UNTIL_BOUND,
        resources=_RESOURCES,
        resourceClaims=_of("name resourceClaimName resourceClaimTemplateName"),
        containers=container,
        initContainers=container,
        volumes=_of(
            name=UNTIL_BOUND,  # the watch keeps that of an ephemeral volume, after which its claim is named
            persistentVolumeClaim=_of("claimName"),
            ephemeral=_of(volumeClaimTemplate=_of(spec=_CLAIM)),
        ),
    )


def _kind(names: str = "", **parts: Field) -> Field:
    return _of(f"apiVersion kind {names}", **{"metadata": _metadata(), **parts})


_RESOURCES = _of("requests limits")
_CLAIM = _of(
    "accessModes storageClassName volumeName volumeMode volumeAttributesClassName selector",
    resources=_RESOURCES,
)
_TEMPLATE = _of(metadata=_metadata(), spec=_pod_spec(_container()))
_CONDITIONS = _of("type status reason lastTransitionTime", WHOLE, message=PRIVATE)
_CONTAINER_STATUS = _of(
    "name allocatedResources",
    resources=_RESOURCES,
    state=_of(terminated=_of("finishedAt"), waiting=_of("reason", UNTIL_BOUND)),
    # By these `explain` tells a container that keeps ending.
    restartCount=UNTIL_BOUND,
    lastState=_of("", UNTIL_BOUND, terminated=_of("finishedAt reason")),
)
# What tells the class of a pod that has no owner, and the language of a Spark driver.
_HINTS = dict.fromkeys(
    ("command", "args", "readinessProbe", "livenessProbe", "startupProbe"), PRIVATE | UNTIL_BOUND
)
_SPARK_CONTAINER = _container(image=PRIVATE)
_SPARK_ROLE = _of(
    "instances cores coreRequest memory memoryOverhead gpu labels nodeSelector affinity tolerations "
    "priorityClassName hostNetwork schedulerName",
    annotations=PRIVATE,
    image=PRIVATE,
    template=_of(metadata=_metadata(), spec=_pod_spec(_SPARK_CONTAINER)),
    initContainers=_SPARK_CONTAINER,
    sidecars=_SPARK_CONTAINER,
)
_SELECTORS = _of(cel=_of("expression"))
_REQUEST = "deviceClassName allocationMode count tolerations capacity"
_DEVICE_CLAIM = _of(
    devices=_of(
        requests=_of(
            "name",
            exactly=_of(f"{_REQUEST} adminAccess", selectors=_SELECTORS),
            firstAvailable=_of(f"{_REQUEST} name", selectors=_SELECTORS),
        ),
        constraints=_of("requests matchAttribute distinctAttribute"),
    )
)
_DEVICE = "attributes capacity nodeName taints allowMultipleAllocations consumesCounters"
_ALLOCATED = _of("request driver pool device adminAccess shareID consumedCapacity")
_POD_GROUP = _kind(
    spec=_of(
        "minMember minTaskMember minResources "
        "schedulingPolicy schedulingConstraints resourceClaims parentCompositePodGroupName",
        networkTopology=_of("mode"),
    )
)

# pydantic also looks for a field under its Python name.
_STATUS = _of(" ".join([_names_in(PlacementStatus), *PlacementStatus.model_fields]))

DECLARED = {
    "Node": _kind(
        spec=_of("taints unschedulable"),
        status=_of(
            "allocatable capacity declaredFeatures", conditions=_of("type status reason lastTransitionTime")
        ),
    ),
    "Pod": _kind(
        metadata=_metadata(finalizers=UNTIL_BOUND),
        spec=_pod_spec(_container(**_HINTS)),
        status=_of(
            "phase allocatedResources",
            nominatedNodeName=UNTIL_BOUND,
            resources=_RESOURCES,
            conditions=_of("type status reason", message=PRIVATE | UNTIL_BOUND),
            containerStatuses=_CONTAINER_STATUS,
            initContainerStatuses=_CONTAINER_STATUS,
        ),
    ),
    "Namespace": _kind(),
    "LimitRange": _kind(spec=_of("limits")),
    "PersistentVolume": _kind(
        spec=_of(
            "accessModes capacity nodeAffinity storageClassName volumeMode volumeAttributesClassName",
            claimRef=_of("name namespace uid"),
            csi=_of("driver", volumeHandle=PRIVATE),
            **dict.fromkeys(IN_TREE, _of()),
        ),
        status=_of("phase"),
    ),
    "PersistentVolumeClaim": _kind(spec=_CLAIM),
    "StorageClass": _kind("provisioner volumeBindingMode allowedTopologies"),
    "CSIDriver": _kind(spec=_of("storageCapacity")),
    "CSINode": _kind(spec=_of(drivers=_of("name", allocatable=_of("count")))),
    "CSIStorageCapacity": _kind("storageClassName nodeTopology capacity maximumVolumeSize"),
    "RuntimeClass": _kind("overhead scheduling"),
    "PriorityClass": _kind("value globalDefault preemptionPolicy"),
    "PodDisruptionBudget": _kind(
        spec=_of("selector minAvailable maxUnavailable"),
        status=_of("disruptionsAllowed desiredHealthy observedGeneration"),
    ),
    "NodeResourceTopology": _kind(
        "topologyPolicies", attributes=_of("name value"), zones=_of("name type resources")
    ),
    "ResourceSlice": _kind(
        spec=_of("driver nodeName pool sharedCounters", devices=_of(f"name {_DEVICE}", basic=_of(_DEVICE)))
    ),
    "DeviceClass": _kind(spec=_of("extendedResourceName", selectors=_SELECTORS)),
    "DeviceTaintRule": _kind(spec=_of("taint", deviceSelector=_of("driver pool device"))),
    "ResourceClaim": _kind(
        spec=_DEVICE_CLAIM,
        status=_of("reservedFor", allocation=_of("nodeSelector", devices=_of(results=_ALLOCATED))),
    ),
    "ResourceClaimTemplate": _kind(spec=_of(spec=_DEVICE_CLAIM)),
    "ResourceFlavor": _kind(spec=_of("nodeLabels nodeTaints tolerations topologyName")),
    "Topology": _kind(spec=_of(levels=_of("nodeLabel"))),
    "ClusterQueue": _kind(
        spec=_of(
            "resourceGroups cohortName cohort preemption admissionChecksStrategy namespaceSelector "
            "queueingStrategy stopPolicy "
            "flavorFungibility fairSharing admissionScope concurrentAdmissionPolicy"
        ),
        status=_of("flavorsReservation pendingWorkloads fairSharing", conditions=_CONDITIONS),
    ),
    "Cohort": _kind(spec=_of("parentName resourceGroups fairSharing")),
    "LocalQueue": _kind(
        spec=_of("clusterQueue stopPolicy fairSharing"), status=_of("pendingWorkloads fairSharing")
    ),
    "Job": _kind(spec=_of("parallelism completions suspend"), status=_of("succeeded ready")),
    "AdmissionCheck": _kind(
        spec=_of("controllerName", parameters=_of("apiGroup kind name")), status=_of(conditions=_CONDITIONS)
    ),
    "WorkloadPriorityClass": _kind("value"),
    "Workload": _kind(
        spec=_of(
            "queueName priority priorityClassRef active maximumExecutionTimeSeconds",
            podSets=_of("name count minCount topologyRequest", template=_TEMPLATE),
        ),
        status=_of(
            "admission reclaimablePods requeueState schedulingStats accumulatedPastExecutionTimeSeconds "
            "accumulatedPastExexcutionTimeSeconds",
            WHOLE,
            conditions=_CONDITIONS,
            admissionChecks=_of(
                "name state lastTransitionTime requeueAfterSeconds retryCount",
                WHOLE,
                message=PRIVATE,
                podSetUpdates=_of("name labels nodeSelector tolerations", annotations=PRIVATE),
            ),
        ),
    ),
    "JobSet": _kind(
        spec=_of(
            volumeClaimPolicies=_of(),
            replicatedJobs=_of(
                "name replicas dependsOn",
                template=_of(metadata=_metadata(), spec=_of("parallelism completions", template=_TEMPLATE)),
            ),
        )
    ),
    "SparkApplication": _kind(
        spec=_of(
            "type memoryOverheadFactor nodeSelector batchScheduler",
            image=PRIVATE,
            sparkConf=PRIVATE,
            mainApplicationFile=PRIVATE,
            dynamicAllocation=_of("enabled"),
            driver=_SPARK_ROLE,
            executor=_SPARK_ROLE,
        )
    ),
    "PodGroup": _POD_GROUP,
    "VolcanoPodGroup": _POD_GROUP,
    "KubernetesPodGroup": _POD_GROUP,
    "Placement": _kind("spec", status=_STATUS),
    "Refusal": _kind(spec=_of("nodes")),
    "PlacementPolicy": _kind(
        spec=_of(
            _names_in(PlacementPolicySpec),
            WHOLE,
            placeholders=_of(_names_in(Placeholders), image=PRIVATE),
            provisioning=_of(_names_in(Provisioning), parameters=PRIVATE),
        )
    ),
    "QueuePolicy": _kind("spec"),
    "NodePool": _kind(
        spec=_of(
            "limits replicas",
            template=_of(metadata=_of("labels"), spec=_of("taints", requirements=_of("key operator values"))),
        )
    ),
    "Event": _kind("reason message", source=_of("component"), involvedObject=_of("uid")),
    "PodTemplate": _kind(),
    "ProvisioningRequest": _kind(status=_of(conditions=_CONDITIONS)),
}
