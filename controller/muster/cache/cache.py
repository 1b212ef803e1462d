"""What Muster knows of a cluster, built from Kubernetes objects: by watches, or from files."""

from collections import defaultdict
from dataclasses import replace
from typing import ClassVar

from muster.api import keys
from muster.api.placement_policy import PlacementPolicySpec
from muster.classify import class_of_pod
from muster.model import budgets, volumes
from muster.model.catalog import Catalog
from muster.model.cluster import Cluster
from muster.model.devices import gpus_under_one_root
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.footprints import Footprints, own_shape
from muster.model.frozen import Labels
from muster.model.levels import Levels, levels_for
from muster.model.node import read_node
from muster.model.node_pods import NodePod
from muster.model.node_shapes import read_policy
from muster.model.numa import read_numa
from muster.model.queues import read_queue
from muster.model.resources import read_limit_ranges
from muster.model.selectors import read_selector
from muster.model.shape import PodShape, read_shape
from muster.model.taints import read_tolerations
from muster.model.unreadable import unreadable_node, unreadable_pod
from muster.model.workload import is_marked

Key = tuple[str, str]
"""Namespace and name. The namespace of a cluster-wide object is ""."""


def pod_key(namespace: str, name: str) -> tuple[str, str, str]:
    """The key of a pod among the cluster's residents."""
    return ("Pod", namespace, name)


def has_ended(pod: Fields) -> bool:
    return pod["status"].text("phase") in ("Succeeded", "Failed")


class Cache:
    KINDS: ClassVar[dict[str, bool]] = {
        "Node": False,
        "Pod": False,
        "Namespace": False,
        "LimitRange": False,
        "PersistentVolume": False,
        "PersistentVolumeClaim": False,
        "StorageClass": False,
        "RuntimeClass": False,
        "PriorityClass": False,
        "ResourceFlavor": False,
        "PodDisruptionBudget": False,
        "ClusterQueue": False,
        "AdmissionCheck": False,
        "PlacementPolicy": False,
        "JobSet": True,
        "SparkApplication": True,
        "NodeResourceTopology": True,
        "ResourceSlice": True,
    }
    """The kinds that `apply` takes, and for each whether a cluster may lack it."""
    NAMESPACED = (
        "Pod",
        "LimitRange",
        "PersistentVolumeClaim",
        "PodDisruptionBudget",
        "JobSet",
        "SparkApplication",
    )

    def __init__(self) -> None:
        self.cluster = Cluster()
        self.catalog = Catalog()
        self._policies: dict[str, PlacementPolicySpec] = {}
        self._footprints = Footprints()
        self._slices: dict[str, dict[str, Fields]] = defaultdict(dict)

    def apply(self, obj: Json) -> None:
        """Take in a new or changed object. An InputError names the field that is wrong."""
        root = Fields(obj)
        kind, metadata = root.text("kind"), root["metadata"]
        namespace = (metadata.text("namespace") or "default") if kind in self.NAMESPACED else ""
        self._set(kind, (namespace, metadata.required_text("name")), root)

    def remove(self, kind: str, key: Key) -> None:
        self._set(kind, (key[0] or "", key[1]), None)

    def is_ours(self, check: str) -> bool:
        """Whether the AdmissionCheck of this name is Muster's."""
        return self.controller_of(check) == keys.CONTROLLER_NAME

    def controller_of(self, check: str) -> str:
        found = self.catalog.get("AdmissionCheck", check)
        return found["spec"].text("controllerName") if found else ""

    def policy_name(self, check: str) -> str:
        found = self.catalog.get("AdmissionCheck", check) or Fields(None)
        return found["spec"]["parameters"].text("name", keys.DEFAULT_POLICY)

    def policy_for(self, check: str) -> PlacementPolicySpec:
        """The policy that the check's parameters name, else the one called `default`, else the defaults."""
        name = self.policy_name(check)
        policy = self.catalog.get("PlacementPolicy", name)
        if policy is None and name != keys.DEFAULT_POLICY:
            raise InputError(f"AdmissionCheck {check} names PlacementPolicy {name}, which does not exist")
        if name not in self._policies:
            try:
                self._policies[name] = read_policy(policy or Fields(None))
            except InputError as error:
                raise error.within(f"PlacementPolicy {name}") from None
        return self._policies[name]

    def levels(self, policy: PlacementPolicySpec) -> Levels:
        return levels_for(self.cluster, policy.topology_levels)

    def pod_priority(self, spec: Fields) -> int:
        """The priority that the API server gives a pod with this spec."""
        if "priority" in spec:
            return spec.integer("priority", least=-(2**31))
        return self.priority_class(spec).integer("value", least=-(2**31))

    def priority_class(self, spec: Fields) -> Fields:
        """The PriorityClass of a pod with this spec; empty if it has none."""
        defaults = (each for each in self.catalog.all("PriorityClass") if each.flag("globalDefault"))
        return self.catalog.get("PriorityClass", spec.text("priorityClassName")) or next(
            defaults, Fields(None)
        )

    def shape_of(self, pod: Json) -> PodShape:
        """The shape of a pod that exists, and so has been through admission."""
        root = Fields(pod)
        return volumes.with_volumes(own_shape(root), root["spec"], self.catalog)

    def shape_to_be(
        self, template: Fields, namespace: str, labels: Labels, *, claims_exist: bool
    ) -> PodShape:
        """The shape that a pod made from this template will have once admission has filled it in."""
        spec = template["spec"]
        defaults = read_limit_ranges(self.catalog.all("LimitRange", namespace))
        name = spec.text("runtimeClassName")
        runtime = self.catalog.get("RuntimeClass", name) or Fields(None)
        shape = read_shape(template, namespace, labels, defaults, runtime["overhead"].resources("podFixed"))
        if runtime:
            rules = runtime["scheduling"]
            shape = shape.narrowed(
                rules.labels("nodeSelector"), f"RuntimeClass {name}", read_tolerations(rules)
            )
        elif name:
            shape = replace(shape, obstacle=f"RuntimeClass {name} does not exist")
        return volumes.with_volumes(shape, spec, self.catalog, claims_exist=claims_exist)

    def _set(self, kind: str, key: Key, obj: Fields | None) -> None:
        namespace, name = key
        match kind:
            case "Pod":
                self._set_pod(key, obj)
            case "Node" if obj is None:
                self.cluster.remove_node(name)
            case "Node" if obj is not None:
                self._set_node(name, obj)
            case "NodeResourceTopology":
                self.cluster.set_numa(name, read_numa(obj) if obj else None)
            case "ResourceSlice":
                self._set_slice(name, obj)
            case "Namespace":
                self.cluster.node_pods.namespace_labels.pop(name, None)
                if obj is not None:
                    self.cluster.node_pods.namespace_labels[name] = obj["metadata"].labels("labels")
                self.cluster.version += 1
            case _:
                if obj is not None:
                    _check(kind, obj)
                if kind == "PlacementPolicy":
                    self._policies.pop(name, None)
                old = self.catalog.get(kind, name, namespace)
                self.catalog.put(kind, name, namespace, obj)
                self.cluster.version += _essence(old) != _essence(obj)

    def _set_node(self, name: str, node: Fields) -> None:
        try:
            self.cluster.set_node(read_node(node))
        except InputError:
            labels = node["metadata"].labels("labels")
            self.cluster.set_node(unreadable_node(name, labels, self.cluster.node(name)))
            raise

    def _set_pod(self, key: Key, pod: Fields | None) -> None:
        # kube-scheduler keeps room for a pod that it has nominated to a node, so that counts too.
        bound = pod["spec"].text("nodeName") if pod else ""
        node = bound or (pod["status"].text("nominatedNodeName") if pod else "")
        if pod is None or not node or has_ended(pod):
            self.cluster.remove(pod_key(*key))
            return
        metadata = pod["metadata"]
        try:
            node_pod = NodePod(
                key=pod_key(*key),
                node=node,
                shape=self._footprints.shape_of(pod),
                workload_class=class_of_pod(pod.raw),
                booked=not bound,
                gone_by=metadata.timestamp("deletionTimestamp"),
                created=metadata.timestamp("creationTimestamp") or 0.0,
                workload=metadata["annotations"].text(keys.KUEUE_WORKLOAD),
                protected=is_marked(pod, keys.DO_NOT_EVICT),
            )
        except InputError:
            self.cluster.add(unreadable_pod(pod_key(*key), node, pod))
            raise
        if node_pod != self.cluster.node_pods.get(node_pod.key):
            self.cluster.add(node_pod)

    def _set_slice(self, name: str, new: Fields | None) -> None:
        for obj, present in ((self.catalog.get("ResourceSlice", name), False), (new, True)):
            if obj is not None and (node := obj["spec"].text("nodeName")):
                self._slices[node].pop(name, None)
                if present:
                    self._slices[node][name] = obj
                self.cluster.set_gpus_per_root(node, gpus_under_one_root(self._slices[node].values()))
                if not self._slices[node]:
                    del self._slices[node]
        self.catalog.put("ResourceSlice", name, "", new)


def _essence(obj: Fields | None) -> object:
    """What a plan can depend on. The ever-changing status of a queue or a JobSet does not count."""
    if obj is None:
        return None
    body = {key: value for key, value in obj.raw.items() if key not in ("metadata", "status")}
    marks = [obj["metadata"].raw.get(key) for key in ("labels", "annotations", "deletionTimestamp")]
    return body, marks, obj["status"].raw.get("disruptionsAllowed")


def _check(kind: str, obj: Fields) -> None:
    """Read now what is used later, so that a fault is reported against the object that has it."""
    spec = obj["spec"]
    match kind:
        case "LimitRange":
            read_limit_ranges([obj])
        case "PersistentVolume":
            volumes.volume_rules(obj)
            spec.resources("capacity")
        case "PersistentVolumeClaim":
            spec.texts("accessModes")
            spec["resources"].resources("requests")
        case "StorageClass":
            volumes.allowed_topologies(obj)
        case "RuntimeClass":
            obj["overhead"].resources("podFixed")
            obj["scheduling"].labels("nodeSelector")
            read_tolerations(obj["scheduling"])
        case "PodDisruptionBudget":
            budgets.allowance(obj, running=0)
            read_selector(spec, "selector")
        case "ClusterQueue":
            read_queue(obj)
        case "PriorityClass":
            obj.integer("value", least=-(2**31))
        case "ResourceFlavor":
            spec.labels("nodeLabels")
            read_tolerations(spec)
