"""Names that Muster reads and writes on Kubernetes objects."""

from enum import StrEnum

GROUP = "muster.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
CONTROLLER_NAME = "muster.dev/placement"
DEFAULT_POLICY = "default"


class WorkloadClass(StrEnum):
    """Batch packs, services spread, and system pods are only counted."""

    SERVICE = "service"
    BATCH = "batch"
    SYSTEM = "system"


# Written by users.
ENABLED_LABEL = "muster.dev/enabled"  # "true" on a Namespace opts it in
CLASS_LABEL = "muster.dev/class"
REQUIRED_TOPOLOGY = "muster.dev/required-topology"
PREFERRED_TOPOLOGY = "muster.dev/preferred-topology"
GANG_REQUIRED_TOPOLOGY = "muster.dev/gang-required-topology"
GANG_PREFERRED_TOPOLOGY = "muster.dev/gang-preferred-topology"
SPREAD_REQUIRED_TOPOLOGY = "muster.dev/spread-required-topology"
SPREAD_PREFERRED_TOPOLOGY = "muster.dev/spread-preferred-topology"
SPREAD_BY_LABEL = "muster.dev/spread-by-label"
SLICE_TOPOLOGY = "muster.dev/slice-required-topology"
SLICE_SIZE = "muster.dev/slice-size"
SLICE_CONSTRAINTS = "muster.dev/slice-required-topology-constraints"
PODSET_GROUP = "muster.dev/podset-group-name"
UNCONSTRAINED_TOPOLOGY = "muster.dev/unconstrained-topology"
DO_NOT_EVICT = "muster.dev/do-not-evict"
MOVABLE = "muster.dev/movable"
GROUP_LABEL = "muster.dev/group"
MIN_AVAILABLE = "muster.dev/min-available"
POD_GROUP = "muster.dev/pod-group"  # the webhook moves a group's spec.schedulingGroup here
MIN_EXECUTORS = "muster.dev/min-executors"
EXECUTOR_REQUESTS = "muster.dev/executor-requests"

# Written by Muster. The manual lists these with their comments, up to the next blank line.
PLAN_LABEL = "muster.dev/plan"  # the id of the plan that a pod belongs to
PIN_LABEL = "muster.dev/pin"  # "true" asks the pod webhook for the gate
UNSELECT = "muster.dev/unselect"  # nodeSelector keys that Muster chose, which the webhook takes off a pod
REQUIRED_DOMAIN = "muster.dev/required-domain"  # the node labels that a podSet must share, as first planned
GATE = "muster.dev/placement"  # holds a pod until it is pinned
GROUP_GATE = "muster.dev/admission"  # holds a pod of a group until its Workload is admitted
MEMBER_OF = "muster.dev/member-of"  # the group of a pod, or of a Workload that Muster has made
APPLIED = "muster.dev/applied"  # what the webhook gave an object when it was created
TEMPLATE_HASH = "muster.dev/template-hash"  # a toleration that has Kueue see an edit to a suspended job
OVERDUE = "muster.dev/overdue"  # when the time for an unschedulable pod ran out
DISCARDED = "muster.dev/discarded"  # the uid of a pod that cannot start, and is about to be deleted
TOPOLOGY_TAKEN_OVER = "muster.dev/topology-taken-over"  # a Workload whose topologyRequest Muster has emptied
POD_REQUESTS = "muster.dev/pod-requests"  # what each pod of a SparkApplication's role will request
POD_BY_POD = "muster.dev/pod-by-pod"  # as a suspending parent: Kueue queues the pod, and ignores its owners
PARKED = "muster.dev/parked"  # a label: it is Muster that has made this Workload inactive
SLICE_GATE = "muster.dev/room"  # the value of Kueue's admission gate that parks an elastic job's new slice
PARKING = "muster.dev/parking"  # what Muster remembers of parking a Workload
LOWERED = "muster.dev/lowered-parallelism"  # "4 to 3" on a Job that starts with fewer pods
PLACEHOLDER_NAMESPACE = "muster-placeholders"
PLACEHOLDER = "muster.dev/placeholder"  # on a placeholder pod, "node" asks for one and "slot" defends room
PLACEHOLDER_FOR = "muster.dev/workload"  # whose room a placeholder defends
ORDER = "muster.dev/order"  # the order for nodes that an object is part of
SHAPES = "muster.dev/shapes"  # the kinds of node that have been seen

# Kubernetes.
AUTOSCALING_API_VERSION = "autoscaling.x-k8s.io/v1"
HOSTNAME = "kubernetes.io/hostname"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
NODE_POOL = "karpenter.sh/nodepool"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"

# Kueue.
KUEUE_API_VERSION = "kueue.x-k8s.io/v1beta2"
MULTIKUEUE_CONTROLLER = "kueue.x-k8s.io/multikueue"
PROVISIONING_CONTROLLER = "kueue.x-k8s.io/provisioning-request"
KUEUE_ADMISSION_GATE = "kueue.x-k8s.io/admission-gated-by"
KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
KUEUE_PRIORITY_CLASS = "kueue.x-k8s.io/priority-class"
KUEUE_WORKLOAD = "kueue.x-k8s.io/workload"
KUEUE_PODSET = "kueue.x-k8s.io/podset"
KUEUE_POD_GROUP = "kueue.x-k8s.io/pod-group-name"
KUEUE_ROLE_HASH = "kueue.x-k8s.io/role-hash"
KUEUE_GATE = "kueue.x-k8s.io/admission"
KUEUE_MANAGED = "kueue.x-k8s.io/managed"
KUEUE_SUSPENDING_PARENT = "kueue.x-k8s.io/pod-suspending-parent"
KUEUE_POD_GROUP_SERVING = "kueue.x-k8s.io/pod-group-serving"
KUEUE_ELASTIC = (
    "kueue.x-k8s.io/elastic-job"  # an annotation, and the gate of a pod that no slice has admitted
)
KUEUE_SLICE_REPLACES = "kueue.x-k8s.io/workload-slice-replacement-for"
KUEUE_MAX_EXECUTION = "kueue.x-k8s.io/max-exec-time-seconds"

# Each of Kueue's topology annotations, and Muster's that means the same.
FROM_KUEUE_TOPOLOGY = {
    "kueue.x-k8s.io/podset-required-topology": REQUIRED_TOPOLOGY,
    "kueue.x-k8s.io/podset-preferred-topology": PREFERRED_TOPOLOGY,
    "kueue.x-k8s.io/podset-unconstrained-topology": UNCONSTRAINED_TOPOLOGY,
    "kueue.x-k8s.io/podset-slice-required-topology": SLICE_TOPOLOGY,
    "kueue.x-k8s.io/podset-slice-size": SLICE_SIZE,
    "kueue.x-k8s.io/podset-slice-required-topology-constraints": SLICE_CONSTRAINTS,
    "kueue.x-k8s.io/podset-group-name": PODSET_GROUP,
}
