"""The custom kinds that Muster reads.

Their projects' schemas are not at hand, and grow with each release. So an outline names only the fields that
bear on a plan, and where the types of Kubernetes are. e2e/test_validation.py holds each against the real CRD.
"""

from functools import partial

from muster.api.base import ApiModel
from muster.api.crds import structural_schema
from muster.api.placement import PlacementSpec
from muster.api.placement_policy import PlacementPolicySpec
from muster.api.queue_policy import QueuePolicySpec
from muster.api.refusal import RefusalSpec
from muster.cli.validation.built_in import model
from muster.cli.validation.schema import WHOLE_OBJECT, Schema, from_openapi
from muster.model.fields import Fields
from muster.model.kinds import Kind
from muster.offline.manifests import KUEUE_CONFIGURATION

EVERY_OBJECT: dict[str, Schema | None] = {
    "apiVersion": None,
    "kind": None,
    "metadata": model("v1_object_meta"),
}


def _outline(names: str = "", /, **parts: Schema) -> Schema:
    return Schema(lambda: {**dict.fromkeys(names.split()), **parts}, is_complete=False)


def _object(names: str = "", **parts: Schema) -> Schema:
    return Schema(lambda: {**EVERY_OBJECT, **dict.fromkeys(["status", *names.split()]), **parts})


def _own(spec: type[ApiModel]) -> Schema:
    def read_fields() -> dict[str, Schema | None]:
        return {**EVERY_OBJECT, "status": None, "spec": from_openapi(Fields(structural_schema(spec)))}

    return Schema(read_fields)


def _kubeflow(roles: str) -> Schema:
    role = _outline("replicas restartPolicy", template=_POD)
    return _object(spec=_outline(runPolicy=_outline("suspend"), **{roles: Schema(values=role)}))


_POD = model("v1_pod_template_spec")
_CLAIM = model("v1_persistent_volume_claim")
_CONTAINER = model("v1_container")
_TOLERATION = model("v1_toleration")
_RAY_CLUSTER = _outline(
    "enableInTreeAutoscaling suspend",
    headGroupSpec=_outline("labels resources", template=_POD),
    workerGroupSpecs=_outline("groupName replicas numOfHosts labels resources suspend", template=_POD),
)
_RAY_JOB = _outline(
    "clusterSelector shutdownAfterJobFinishes submissionMode suspend",
    rayClusterSpec=_RAY_CLUSTER,
    submitterPodTemplate=_POD,
)
_spark_role = partial(
    _outline,
    affinity=model("v1_affinity"),
    gpu=_outline("name quantity"),
    initContainers=_CONTAINER,
    sidecars=_CONTAINER,
    template=_POD,
    tolerations=_TOLERATION,
)
_SPARK_POD = (
    "cores coreRequest memory memoryOverhead labels annotations nodeSelector priorityClassName hostNetwork"
)
_SPARK = _outline(
    "type mode memoryOverheadFactor nodeSelector sparkConf",
    dynamicAllocation=_outline("enabled initialExecutors minExecutors maxExecutors"),
    driver=_spark_role(_SPARK_POD),
    executor=_spark_role(f"{_SPARK_POD} instances"),
)
_VOLCANO_JOB = _outline("minAvailable priorityClassName", tasks=_outline("name replicas", template=_POD))
_QUOTAS = _outline(
    "coveredResources",
    flavors=_outline("name", resources=_outline("name nominalQuota borrowingLimit lendingLimit")),
)

KINDS: dict[Kind, Schema] = {
    "PlacementPolicy.muster.dev": _own(PlacementPolicySpec),
    "QueuePolicy.muster.dev": _own(QueuePolicySpec),
    "Placement.muster.dev": _own(PlacementSpec),
    "Refusal.muster.dev": _own(RefusalSpec),
    "AdmissionCheck.kueue.x-k8s.io": _object(
        spec=_outline("controllerName", parameters=_outline("apiGroup kind name"))
    ),
    "ClusterQueue.kueue.x-k8s.io": _object(
        spec=_outline(
            "cohort cohortName queueingStrategy stopPolicy",
            admissionChecksStrategy=_outline(admissionChecks=_outline("name onFlavors")),
            namespaceSelector=model("v1_label_selector"),
            preemption=_outline(
                "reclaimWithinCohort withinClusterQueue",
                borrowWithinCohort=_outline("policy maxPriorityThreshold"),
            ),
            resourceGroups=_QUOTAS,
            flavorFungibility=_outline("whenCanBorrow whenCanPreempt preference"),
            fairSharing=_outline("weight"),
            admissionScope=_outline("admissionMode"),
        )
    ),
    "Cohort.kueue.x-k8s.io": _object(
        spec=_outline("parentName", resourceGroups=_QUOTAS, fairSharing=_outline("weight"))
    ),
    KUEUE_CONFIGURATION: _outline(
        "apiVersion kind metadata namespace manageJobsWithoutQueueName",
        managedJobsNamespaceSelector=model("v1_label_selector"),
        integrations=_outline("frameworks externalFrameworks"),
        fairSharing=_outline("enable preemptionStrategies"),
        admissionFairSharing=_outline("resourceWeights"),
        resources=_outline(
            "excludeResourcePrefixes quotaCheckStrategy",
            transformations=_outline("input strategy multiplyBy outputs"),
        ),
    ),
    "LocalQueue.kueue.x-k8s.io": _object(
        spec=_outline("clusterQueue stopPolicy", fairSharing=_outline("weight"))
    ),
    "ResourceFlavor.kueue.x-k8s.io": _object(
        spec=_outline("nodeLabels topologyName", nodeTaints=model("v1_taint"), tolerations=_TOLERATION)
    ),
    "Topology.kueue.x-k8s.io": _object(spec=_outline(levels=_outline("nodeLabel"))),
    "WorkloadPriorityClass.kueue.x-k8s.io": _object("value description"),
    "Workload.kueue.x-k8s.io": _object(
        spec=_outline(
            "active maximumExecutionTimeSeconds priority priorityClassName priorityClassRef queueName",
            podSets=_outline(
                "name count minCount",
                template=_POD,
                topologyRequest=_outline(
                    "required preferred unconstrained podIndexLabel podSetGroupName "
                    "podSetSliceRequiredTopology podSetSliceSize subGroupCount"
                ),
            ),
        ),
        status=_outline(
            admission=_outline("clusterQueue", podSetAssignments=_outline("name count flavors")),
            admissionChecks=_outline("name state"),
            conditions=model("v1_condition"),
            reclaimablePods=_outline("name count"),
        ),
    ),
    "JobSet.jobset.x-k8s.io": _object(
        spec=_outline(
            "suspend",
            replicatedJobs=_outline("name replicas dependsOn", template=model("v1_job_template_spec")),
            volumeClaimPolicies=_outline(templates=_CLAIM),
        )
    ),
    "LeaderWorkerSet.leaderworkerset.x-k8s.io": _object(
        spec=_outline(
            "replicas",
            leaderWorkerTemplate=_outline(
                "size",
                leaderTemplate=_POD,
                workerTemplate=_POD,
                subGroupPolicy=_outline("subGroupSize subGroupPolicyType"),
                volumeClaimTemplates=_CLAIM,
            ),
        )
    ),
    "PyTorchJob.kubeflow.org": _kubeflow("pytorchReplicaSpecs"),
    "TFJob.kubeflow.org": _kubeflow("tfReplicaSpecs"),
    "XGBoostJob.kubeflow.org": _kubeflow("xgbReplicaSpecs"),
    "PaddleJob.kubeflow.org": _kubeflow("paddleReplicaSpecs"),
    "JAXJob.kubeflow.org": _kubeflow("jaxReplicaSpecs"),
    "MXJob.kubeflow.org": _kubeflow("mxReplicaSpecs"),
    "MPIJob.kubeflow.org": _kubeflow("mpiReplicaSpecs"),
    "TrainJob.trainer.kubeflow.org": _object(
        spec=_outline(
            "runtimeRef suspend",
            trainer=_outline("image command numNodes", resourcesPerNode=model("v1_resource_requirements")),
        )
    ),
    "RayCluster.ray.io": _object(spec=_RAY_CLUSTER),
    "RayJob.ray.io": _object(spec=_RAY_JOB),
    "RayCronJob.ray.io": _object(spec=_outline(jobTemplate=_RAY_JOB)),
    "RayService.ray.io": _object(spec=_outline(rayClusterConfig=_RAY_CLUSTER)),
    "SparkApplication.sparkoperator.k8s.io": _object(spec=_SPARK),
    "ScheduledSparkApplication.sparkoperator.k8s.io": _object(spec=_outline(template=_SPARK)),
    "AppWrapper.workload.codeflare.dev": _object(
        spec=_outline(
            components=_outline(
                "annotations", podSets=_outline("annotations path replicas"), template=WHOLE_OBJECT
            )
        )
    ),
    "Job.batch.volcano.sh": _object(spec=_VOLCANO_JOB),
    "CronJob.batch.volcano.sh": _object(spec=_outline(jobTemplate=_outline("metadata", spec=_VOLCANO_JOB))),
    "ScaledJob.keda.sh": _object(spec=_outline(jobTargetRef=model("v1_job_spec"))),
    "PodGroup.scheduling.x-k8s.io": _object(spec=_outline("minMember minResources")),
    "PodGroup.scheduling.k8s.io": _object(spec=_outline("schedulingPolicy schedulingConstraints")),
    "PodGroup.scheduling.volcano.sh": _object(
        spec=_outline("minMember minTaskMember minResources priorityClassName networkTopology")
    ),
    "ProvisioningRequest.autoscaling.x-k8s.io": _object(spec=_outline("provisioningClassName podSets")),
    "NodePool.karpenter.sh": _object(
        spec=_outline("limits replicas", template=_outline("metadata", spec=_outline("requirements taints")))
    ),
    "NodeResourceTopology.topology.node.k8s.io": _object(
        "topologyPolicies",
        attributes=_outline("name value"),
        zones=_outline("name type", resources=_outline("name allocatable available capacity")),
    ),
}
