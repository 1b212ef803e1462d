"""What the checker keeps of the API server's objects. None of Muster's own reading of them is used."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache

from kubernetes.utils import parse_quantity

from e2e.cluster.api import Json, has_condition
from muster.api import keys

GANG = "e2e.muster.dev/gang"  # a label on each job of the load, and on its pods
SIZE = "e2e.muster.dev/size"  # an annotation on those pods: how many the gang has
NICS = "e2e.muster.dev/nics"  # an annotation on a node: how many devices its ResourceSlice has

Amounts = Mapping[str, int]
"""By resource, in thousandths."""


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    room: Amounts
    cordoned: bool = False


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    requests: Amounts = field(default_factory=dict)
    gang: str = ""
    size: int = 0
    minimum: int = 0
    """Of a group of bare pods; 0 for a job's pod."""
    member: str = ""
    """What a pod has in common with its replacements."""
    plan: str = ""
    pod_set: str = ""
    gates: tuple[str, ...] = ()
    node: str = ""
    phase: str = "Pending"
    terminating: bool = False
    pin: str = ""
    """The one node that it may go to."""
    refused: bool = False
    """kube-scheduler has found no room for it."""

    @property
    def ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def active(self) -> bool:
        return not (self.ended or self.terminating)


@dataclass(frozen=True, slots=True)
class Workload:
    name: str
    reservation: str
    """Empty unless it has quota, and is neither losing it nor over."""
    due: Mapping[str, int]
    requests: Mapping[str, Amounts]
    finished: bool = False
    check: str = ""
    """The state and message of its check, for the person who reads the history."""
    evicting: bool = False
    """Kueue has evicted it, and has yet to clear its quota."""
    admitted: bool = False
    parked: bool = False
    flavors: frozenset[str] = frozenset()
    """Those of its quota."""


@dataclass(frozen=True, slots=True)
class Placement:
    name: str
    owner: str
    reservation: str
    plan: str
    nodes: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True, slots=True)
class Job:
    """A Job or JobSet, which is `done` once it has succeeded, or a Deployment, once it is all ready."""

    name: str
    gang: str
    done: bool = False
    failures: int = 0
    size: int = 0
    """How many pods a Job was submitted with."""
    parallelism: int = 0
    """How many it has now. These two are 0 for the other kinds."""
    suspended: bool = False


@dataclass(frozen=True, slots=True)
class Lease:
    name: str
    holder: str


Record = Node | Pod | Workload | Placement | Job | Lease


@dataclass(frozen=True, slots=True)
class Change:
    revision: int
    """etcd's, which orders the changes of all kinds."""
    at: float
    uid: str
    record: Record
    gone: bool = False


@cache
def _thousandths(quantity: str) -> int:
    return int(parse_quantity(quantity) * 1000)


def _requests(spec: Json) -> Amounts:
    total: Counter[str] = Counter()
    for container in spec["containers"]:
        requests = container.get("resources", {}).get("requests", {})
        total.update({name: _thousandths(amount) for name, amount in requests.items()})
    for claim in spec.get("resourceClaims", []):  # a template's name ends in the number of its devices
        total["NICs"] += _thousandths(claim["resourceClaimTemplateName"].rpartition("-")[2])
    return dict(total)


def _node(name: str, obj: Json) -> Node:
    room = {key: _thousandths(amount) for key, amount in obj["status"]["allocatable"].items()}
    if nics := obj["metadata"].get("annotations", {}).get(NICS):
        room["NICs"] = _thousandths(nics)
    return Node(name, room, obj["spec"].get("unschedulable", False))


def _pod(name: str, obj: Json) -> Pod:
    metadata, spec = obj["metadata"], obj["spec"]
    labels = metadata.get("labels", {})
    index = labels.get("batch.kubernetes.io/job-completion-index")
    is_refused = any(each.get("reason") == "Unschedulable" for each in obj["status"].get("conditions", []))
    return Pod(
        name,
        _requests(spec),
        gang=labels.get(GANG, ""),
        size=int(metadata.get("annotations", {}).get(SIZE, 0)),
        minimum=int(labels.get(keys.MIN_AVAILABLE, 0)),
        member=f"{labels['batch.kubernetes.io/job-name']}/{index}" if index else name,
        plan=labels.get(keys.PLAN_LABEL, ""),
        pod_set=labels.get(keys.KUEUE_PODSET, ""),
        gates=tuple(gate["name"] for gate in spec.get("schedulingGates", [])),
        node=spec.get("nodeName", ""),
        phase=obj["status"]["phase"],
        terminating="deletionTimestamp" in metadata,
        pin=spec.get("nodeSelector", {}).get(keys.HOSTNAME, ""),
        refused=is_refused,
    )


def _workload(name: str, obj: Json) -> Workload:
    status, pod_sets = obj.get("status", {}), obj["spec"]["podSets"]
    finished = has_condition(obj, "Finished") or "deletionTimestamp" in obj["metadata"]
    reservation = ""
    if has_condition(obj, "QuotaReserved") and not (finished or has_condition(obj, "Evicted")):
        since = next(c["lastTransitionTime"] for c in status["conditions"] if c["type"] == "QuotaReserved")
        evictions = sum(each["count"] for each in status.get("schedulingStats", {}).get("evictions", []))
        reservation = f"{obj['metadata']['uid']}/{evictions}/{since}"
    spare = {each["name"]: each["count"] for each in status.get("reclaimablePods", [])}
    given = status.get("admission", {}).get("podSetAssignments", [])
    return Workload(
        name,
        reservation,
        due={each["name"]: each["count"] - spare.get(each["name"], 0) for each in pod_sets},
        requests={each["name"]: _requests(each["template"]["spec"]) for each in pod_sets},
        finished=finished,
        check="; ".join(f"{each['state']}: {each['message']}" for each in status.get("admissionChecks", [])),
        evicting=has_condition(obj, "QuotaReserved") and has_condition(obj, "Evicted") and not finished,
        admitted=has_condition(obj, "Admitted"),
        parked=obj["spec"].get("active") is False and keys.PARKED in obj["metadata"].get("labels", {}),
        flavors=frozenset(flavor for entry in given for flavor in entry.get("flavors", {}).values()),
    )


def _placement(name: str, obj: Json) -> Placement:
    spec, owners = obj["spec"], obj["metadata"].get("ownerReferences") or [{"uid": ""}]
    nodes = {each["name"]: tuple(each["nodes"]) for each in spec["podSets"]}
    return Placement(name, owners[0]["uid"], spec["reservation"], spec["plan"], nodes)


def _job(name: str, obj: Json) -> Job:
    labels, status = obj["metadata"].get("labels", {}), obj.get("status", {})
    done = has_condition(obj, "Complete") or has_condition(obj, "Completed")
    done |= status.get("readyReplicas", 0) == obj["spec"].get("replicas")
    gang = labels.get(GANG) or labels.get("jobset.sigs.k8s.io/jobset-name", "")
    if obj["kind"] != "Job" or name != gang:
        return Job(name, gang, done, status.get("failed", 0))
    spec = obj["spec"]
    size = int(spec["template"].get("metadata", {}).get("annotations", {}).get(SIZE, 0))
    return Job(
        name, gang, done, status.get("failed", 0), size, spec["parallelism"], spec.get("suspend", False)
    )


def _lease(name: str, obj: Json) -> Lease:
    return Lease(name, obj.get("spec", {}).get("holderIdentity", ""))


READERS: dict[str, Callable[[str, Json], Record]] = {
    "Node": _node,
    "Pod": _pod,
    "Workload": _workload,
    "Placement": _placement,
    "Job": _job,
    "JobSet": _job,
    "Deployment": _job,
    "Lease": _lease,
}
