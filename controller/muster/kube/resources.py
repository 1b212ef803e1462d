"""The kinds that Muster reads or writes."""

from muster.api import keys
from muster.kube.client import Resource

CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps", True)
EVENTS = Resource("v1", "Event", "events", True)
JOBS = Resource("batch/v1", "Job", "jobs", True)
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases", True)
LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges", True)
NAMESPACES = Resource("v1", "Namespace", "namespaces", False)
NODES = Resource("v1", "Node", "nodes", False)
PERSISTENT_VOLUME_CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims", True)
PERSISTENT_VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", False)
PODS = Resource("v1", "Pod", "pods", True)
POD_TEMPLATES = Resource("v1", "PodTemplate", "podtemplates", True)
PROVISIONING_REQUESTS = Resource(
    keys.AUTOSCALING_API_VERSION, "ProvisioningRequest", "provisioningrequests", True
)
NODE_RESOURCE_TOPOLOGIES = Resource(
    "topology.node.k8s.io/v1alpha2", "NodeResourceTopology", "noderesourcetopologies", False
)
NODE_POOLS = Resource("karpenter.sh/v1", "NodePool", "nodepools", False)
JOB_SETS = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", True)
SPARK_APPLICATIONS = Resource("sparkoperator.k8s.io/v1beta2", "SparkApplication", "sparkapplications", True)
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", False)
POD_DISRUPTION_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", True)
RESOURCE_SLICES = Resource("resource.k8s.io/v1", "ResourceSlice", "resourceslices", False)
DEVICE_CLASSES = Resource("resource.k8s.io/v1", "DeviceClass", "deviceclasses", False)
DEVICE_TAINT_RULES = Resource("resource.k8s.io/v1", "DeviceTaintRule", "devicetaintrules", False)
RESOURCE_CLAIMS = Resource("resource.k8s.io/v1", "ResourceClaim", "resourceclaims", True)
RESOURCE_CLAIM_TEMPLATES = Resource(
    "resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates", True
)
RUNTIME_CLASSES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", False)
STORAGE_CLASSES = Resource("storage.k8s.io/v1", "StorageClass", "storageclasses", False)
CSI_DRIVERS = Resource("storage.k8s.io/v1", "CSIDriver", "csidrivers", False)
CSI_NODES = Resource("storage.k8s.io/v1", "CSINode", "csinodes", False)
CSI_STORAGE_CAPACITIES = Resource("storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities", True)

ADMISSION_CHECKS = Resource(keys.KUEUE_API_VERSION, "AdmissionCheck", "admissionchecks", False)
CLUSTER_QUEUES = Resource(keys.KUEUE_API_VERSION, "ClusterQueue", "clusterqueues", False)
COHORTS = Resource(keys.KUEUE_API_VERSION, "Cohort", "cohorts", False)
LOCAL_QUEUES = Resource(keys.KUEUE_API_VERSION, "LocalQueue", "localqueues", True)
RESOURCE_FLAVORS = Resource(keys.KUEUE_API_VERSION, "ResourceFlavor", "resourceflavors", False)
TOPOLOGIES = Resource(keys.KUEUE_API_VERSION, "Topology", "topologies", False)
WORKLOADS = Resource(keys.KUEUE_API_VERSION, "Workload", "workloads", True)
WORKLOAD_PRIORITY_CLASSES = Resource(
    keys.KUEUE_API_VERSION, "WorkloadPriorityClass", "workloadpriorityclasses", False
)

POD_GROUPS = Resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups", True)

PLACEMENTS = Resource(keys.API_VERSION, "Placement", "placements", True)
PLACEMENT_POLICIES = Resource(keys.API_VERSION, "PlacementPolicy", "placementpolicies", False)
REFUSALS = Resource(keys.API_VERSION, "Refusal", "refusals", True)
QUEUE_POLICIES = Resource(keys.API_VERSION, "QueuePolicy", "queuepolicies", False)

BY_KIND = {value.kind: value for value in list(globals().values()) if isinstance(value, Resource)}
BY_KIND["VolcanoPodGroup"] = Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups", True)
BY_KIND["KubernetesPodGroup"] = Resource("scheduling.k8s.io/v1beta1", "PodGroup", "podgroups", True)
