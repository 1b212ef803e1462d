"""What Muster knows of a cluster, built from Kubernetes objects: by watches, or from files."""

from dataclasses import replace
from typing import ClassVar

from muster.api import keys
from muster.cache.checks import is_over
from muster.cache.devices import DeviceCache
from muster.cache.placements import StoredPlacement, read_placement
from muster.cache.pods import ManagedPods, read_managed_pod
from muster.cache.refusals import StoredRefusal, read_refusal
from muster.cache.slices import Successors
from muster.cache.snapshot import Snapshot
from muster.cache.writes import Key, PendingWrite, Target
from muster.classify import class_of_pod
from muster.classify.classes import belongs_to_node
from muster.model import budgets, storage
from muster.model.dra import inventory
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.footprints import Footprints
from muster.model.node import read_node
from muster.model.node_pods import NodePod
from muster.model.numa import read_numa
from muster.model.parking import PartialJob, is_partial_job, read_partial_job
from muster.model.resources import read_limit_ranges
from muster.model.selectors import read_selector
from muster.model.tables import put_in
from muster.model.taints import read_tolerations
from muster.model.unreadable import unreadable_node, unreadable_pod
from muster.model.workload import Workload, is_marked, read_workload
from muster.quota.queues import TREE_KINDS, read_cluster_queue, read_cohort

_BEAR_ON_NEEDS = (
    *TREE_KINDS,
    "ResourceFlavor",
    "AdmissionCheck",
    "PlacementPolicy",
    "LimitRange",
    "RuntimeClass",
    "DeviceClass",
)


def pod_key(namespace: str, name: str) -> tuple[str, str, str]:
    """The key of a pod among the cluster's residents."""
    return ("Pod", namespace, name)


def has_ended(pod: Fields) -> bool:
    return pod["status"].text("phase") in ("Succeeded", "Failed")


class Cache(Snapshot):
    KINDS: ClassVar[dict[str, bool]] = {
        "Node": False,
        "Pod": False,
        "Namespace": False,
        "LimitRange": False,
        **dict.fromkeys(storage.KINDS, False),
        "RuntimeClass": False,
        "PriorityClass": False,
        "ResourceFlavor": False,
        "PodDisruptionBudget": False,
        "ClusterQueue": False,
        "Cohort": True,
        "LocalQueue": False,
        "WorkloadPriorityClass": False,
        "AdmissionCheck": False,
        "PlacementPolicy": False,
        "Refusal": True,
        "Topology": True,
        "JobSet": True,
        "SparkApplication": True,
        "KubernetesPodGroup": True,
        "NodeResourceTopology": True,
        "NodePool": True,
        **dict.fromkeys(inventory.KINDS, True),
    }
    """The kinds that `apply` takes, and for each whether a cluster may lack it."""
    NAMESPACED = (
        "Pod",
        "LimitRange",
        "LocalQueue",
        "PersistentVolumeClaim",
        "CSIStorageCapacity",
        "ResourceClaim",
        "ResourceClaimTemplate",
        "PodDisruptionBudget",
        "JobSet",
        "SparkApplication",
        "KubernetesPodGroup",
        "Refusal",
    )

    def __init__(self) -> None:
        super().__init__()
        self.pending: dict[Target, PendingWrite] = {}
        self.pods = ManagedPods(self.cluster, self.pending)
        self.workloads: dict[Key, Workload] = {}
        """Those that have not finished."""
        self.successors = Successors(self.workloads)
        self.placements: dict[Key, StoredPlacement] = {}
        self.refusals: dict[Key, StoredRefusal] = {}
        self.jobs: dict[Key, PartialJob] = {}
        self.queues_version = 0
        """Grows when a queue, a flavor or anything else changes by which a waiting Workload is solved."""
        self.footprints = Footprints()
        self._devices = DeviceCache(self.cluster)

    def apply(self, obj: Json) -> None:
        """Take in a new or changed object. An InputError names the field that is wrong."""
        root = Fields(obj)
        kind, metadata = root.text("kind"), root["metadata"]
        namespace = (metadata.text("namespace") or "default") if kind in self.NAMESPACED else ""
        self._set(kind, (namespace, metadata.required_text("name")), root)

    def put(self, kind: str, key: Key, obj: Json | None) -> None:
        """Take in what a watch reports: an object's new version, or None if it has gone."""
        if kind == "Workload":
            old = self.workloads.get(key)
            if obj and not is_over(workload := read_workload(obj)):
                self.workloads[key] = workload
            else:
                self.workloads.pop(key, None)
            self._follow_slices(key, old)
        elif kind == "Job":
            known = self.jobs.pop(key, None)
            if obj and is_partial_job(obj):
                self.jobs[key] = read_partial_job(obj)
                self.cluster.version += known is None  # its Workload may have been solved without it
        elif kind == "Placement":
            self.placements.pop(key, None)
            if obj:
                self.placements[key] = read_placement(obj)
        else:
            if kind == "Pod":
                self.pods.put(key, read_managed_pod(obj, self.successors.current) if obj else None)
            self._set(kind, key, Fields(obj) if obj else None)

    def job_of(self, workload: Workload) -> PartialJob | None:
        """The Job whose parallelism gives the Workload its count, if that may be lowered."""
        for owner in workload.owners if self.jobs else ():
            if (job := self.jobs.get((workload.namespace, owner.name))) and job.uid == owner.uid:
                return job
        return None

    def cluster_queue_of(self, workload: Workload) -> str:
        """The one that its LocalQueue names."""
        local = self.catalog.get("LocalQueue", workload.local_queue, workload.namespace)
        return local["spec"].text("clusterQueue") if local else ""

    def _follow_slices(self, key: Key, old: Workload | None) -> None:
        """Pass an elastic job's pods on to its current slice. One that is scaled down may now fit."""
        new = self.workloads.get(key)
        if old and new and is_marked(Fields(new.raw), keys.KUEUE_ELASTIC):
            self.cluster.version += old.spare_slots() != new.spare_slots()
        for before, after in self.successors.put(key, old, new):
            staying = set()
            for pod in list(self.pods.of_workload((key[0], before))):
                named = Fields(pod.raw)["metadata"]["annotations"].text(keys.KUEUE_WORKLOAD)
                if self.successors.current(key[0], named) == before:
                    staying.add(pod_key(*pod.key))
                else:
                    self.pods.put(pod.key, replace(pod, workload=self.successors.current(key[0], named)))
            for node_pod in list(self.cluster.node_pods.of_workload(key[0], before)):
                if not (node_pod.booked or node_pod.key in staying):
                    self.cluster.add(replace(node_pod, workload=after))

    def _set(self, kind: str, key: Key, obj: Fields | None) -> None:
        namespace, name = key
        match kind:
            case "Pod":
                self._set_pod(key, obj)
            case "Node" if obj is None:
                self.cluster.remove_node(name)
            case "Node" if obj is not None:
                self._set_node(name, obj)
            case "Refusal":
                put_in(self.refusals, key, None if obj is None else read_refusal(obj))
            case "NodeResourceTopology":
                self.cluster.set_numa(name, read_numa(obj) if obj else None)
            case _ if kind in inventory.KINDS:
                has_changed = self._devices.put(kind, key, obj)
                self.cluster.version += has_changed
                self.queues_version += has_changed and kind in _BEAR_ON_NEEDS
            case "Namespace":
                self.cluster.node_pods.namespace_labels.pop(name, None)
                if obj is not None:
                    self.cluster.node_pods.namespace_labels[name] = obj["metadata"].labels("labels")
                self.cluster.version += 1
            case _ if kind in storage.KINDS:
                self.cluster.version += self.cluster.storage.put(kind, key, obj)
            case _:
                if obj is not None:
                    _check(kind, obj)
                if kind == "PlacementPolicy":
                    self._policies.pop(name, None)
                old = self.catalog.get(kind, name, namespace)
                self.catalog.put(kind, name, namespace, obj)
                if _essence(kind, old) != _essence(kind, obj):
                    self.cluster.version += 1
                    self.queues_version += kind in _BEAR_ON_NEEDS
                    self._queues = None if kind in TREE_KINDS else self._queues

    def _set_node(self, name: str, node: Fields) -> None:
        try:
            self._devices.set_node(read_node(node))
        except InputError:
            labels = node["metadata"].labels("labels")
            self.cluster.set_node(unreadable_node(name, labels, self.cluster.node(name)))
            raise

    def _set_pod(self, key: Key, pod: Fields | None) -> None:
        # kube-scheduler keeps room for a nominated pod, so that counts too. One in a queue has its slot.
        bound = pod["spec"].text("nodeName") if pod else ""
        node = bound or (pod["status"].text("nominatedNodeName") if pod else "")
        if not bound and (managed := self.pods.get(key)) and managed.queued:
            node = ""
        if pod is None or not node or has_ended(pod):
            self.cluster.remove(pod_key(*key))
            if pod is None or has_ended(pod):
                self.cluster.version += self._devices.release(pod_key(*key), key)
            return
        metadata = pod["metadata"]
        try:
            node_pod = NodePod(
                key=pod_key(*key),
                node=node,
                shape=self.footprints.shape_of(pod),
                workload_class=(workload_class := class_of_pod(pod.raw)),
                is_of_node=workload_class is keys.WorkloadClass.SYSTEM and belongs_to_node(pod),
                booked=not bound,
                gone_by=metadata.timestamp("deletionTimestamp"),
                created=metadata.timestamp("creationTimestamp") or 0.0,
                workload=self.successors.current(key[0], metadata["annotations"].text(keys.KUEUE_WORKLOAD)),
                protected=is_marked(pod, keys.DO_NOT_EVICT),
                pod=key[1],
            )
        except InputError:
            self.cluster.add(unreadable_pod(pod_key(*key), node, pod))
            raise
        node_pod = self._devices.counted(node_pod)
        if node_pod != self.cluster.node_pods.get(node_pod.key):
            self.cluster.add(node_pod)


def _essence(kind: str, obj: Fields | None) -> object:
    """What a plan can depend on. The ever-changing status of a queue or a JobSet does not count."""
    if obj is None:
        return None
    body = {key: value for key, value in obj.raw.items() if key not in ("metadata", "status")}
    marks = [obj["metadata"].raw.get(key) for key in ("labels", "annotations", "deletionTimestamp")]
    status = obj["status"]
    if kind != "ClusterQueue":
        return body, marks, status.raw.get("disruptionsAllowed")
    is_active = [
        entry.text("status") for entry in status.each("conditions") if entry.text("type") == "Active"
    ]
    return body, marks, is_active, "fairSharing" in status


def _check(kind: str, obj: Fields) -> None:
    """Read now what is used later, so that a fault is reported against the object that has it."""
    spec = obj["spec"]
    match kind:
        case "LimitRange":
            read_limit_ranges([obj])
        case "RuntimeClass":
            obj["overhead"].resources("podFixed")
            obj["scheduling"].labels("nodeSelector")
            read_tolerations(obj["scheduling"])
        case "PodDisruptionBudget":
            budgets.allowance(obj, running=0)
            read_selector(spec, "selector")
        case "ClusterQueue":
            read_cluster_queue(obj)
        case "Cohort":
            read_cohort(obj)
        case "PriorityClass" | "WorkloadPriorityClass":
            obj.integer("value", least=-(2**31))
        case "ResourceFlavor":
            spec.labels("nodeLabels")
            read_tolerations(spec)
