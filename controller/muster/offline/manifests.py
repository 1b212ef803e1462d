"""The objects that `muster plan` was given, sorted into the cluster and the workloads."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from muster.api import keys
from muster.cache.cache import Cache, has_ended, pod_key
from muster.classify import classify
from muster.classify.groups import COSCHEDULING, VOLCANO
from muster.model.catalog import Catalog
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.frozen import FrozenMap
from muster.model.kinds import kind_of
from muster.model.node_shapes import read_policy
from muster.model.workload import Owner, Workload, read_owners, read_workload
from muster.provisioning.objects import is_ours

WORKLOAD = "Workload.kueue.x-k8s.io"
_FOR_GROUPS = {"PodGroup.scheduling.x-k8s.io": COSCHEDULING, "PodGroup.scheduling.volcano.sh": VOLCANO}
_SPELLINGS = {kind.lower(): kind for kind in (*Cache.KINDS, "Workload", "Job", "Deployment", "StatefulSet")}
Ref = tuple[str, str, str]
"""Kind without its group, namespace and name."""


@dataclass(frozen=True, slots=True)
class Item:
    """One object, and where a person finds it."""

    place: str
    root: Fields
    kind: str
    namespace: str
    name: str
    owners: tuple[Owner, ...]

    @property
    def ref(self) -> Ref:
        return (self.root.text("kind"), self.namespace, self.name)

    @property
    def owner_refs(self) -> list[Ref]:
        return [(owner.kind, self.namespace, owner.name) for owner in self.owners]

    @property
    def labels(self) -> Fields:
        return self.root["metadata"]["labels"]

    @property
    def is_tenants(self) -> bool:
        """A tenant has stored it in a cluster. As in the controller, a fault in it stops no other work."""
        return "resourceVersion" in self.root["metadata"] and self.ref[0] in (*Cache.NAMESPACED, "Workload")

    @property
    def workload_name(self) -> str:
        """For a pod, the Workload that it belongs to."""
        return self.root["metadata"]["annotations"].text(keys.KUEUE_WORKLOAD)


def was_stored(body: Json) -> bool:
    """Whether an object comes from a cluster, and not from somebody's editor."""
    metadata = body.get("metadata")
    return isinstance(metadata, dict) and bool(metadata.get("uid") or metadata.get("resourceVersion"))


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Name the object in any InputError."""
    try:
        yield
    except InputError as error:
        raise error.within(place) from None


class Manifests:
    """An object that is given twice counts once, as it was given last."""

    def __init__(self, objects: Iterable[tuple[str, Json]], now: float = 0.0) -> None:
        self.now = now
        self.cache = Cache()
        self.items: dict[Ref, Item] = {}
        self.workloads: dict[Ref, Workload] = {}
        self.pods: dict[str, list[Item]] = defaultdict(list)
        """By namespace, those that have not ended."""
        self.group_catalog = Catalog()
        """The PodGroups and WorkloadPriorityClasses."""
        self.placeholders: list[Fields] = []
        self.warnings: list[str] = []
        for number, (place, body) in enumerate(objects):
            with blaming(place):
                item = _read_item(place, Fields(body), number)
                if item.namespace == keys.PLACEHOLDER_NAMESPACE and is_ours(item.root):
                    self.placeholders.append(item.root)
                elif self.items.get(item.ref, item).kind != item.kind:  # such as Volcano's Job beside a Job
                    self.items[item.kind, item.namespace, item.name] = item
                else:
                    self.items[item.ref] = item
        for item in list(self.items.values()):
            try:
                self._take(item)
            except InputError as fault:
                if not item.is_tenants:
                    raise fault.within(item.place) from None
                is_running = self.cache.cluster.node_pods.get(pod_key(item.namespace, item.name))
                kept = ", but keeps its room" if item.kind == "Pod" and is_running else ""
                self.warnings.append(f"{fault.within(item.place)}; it is left out" + kept)
                del self.items[item.ref]
        for pod in (pod for pods in self.pods.values() for pod in pods):
            with blaming(pod.place):
                self._inherit_class(pod)

    def get(self, kind: str, name: str, namespace: str = "default") -> Fields:
        """The object; empty if there is none."""
        item = self.items.get((kind, namespace, name))
        return item.root if item else Fields(None)

    def is_bound(self, pod: Item) -> bool:
        return bool(pod.root["spec"].text("nodeName"))

    def _take(self, item: Item) -> None:
        cluster, kind = self.cache.cluster, item.root.text("kind")
        if item.kind == WORKLOAD:
            self.workloads[item.ref] = read_workload(item.root.raw)
        elif item.kind == "Pod":
            if self.is_bound(item):
                self.cache.apply(_named(item))
            if not has_ended(item.root):
                self.pods[item.namespace].append(item)
        elif kind == "WorkloadPriorityClass":
            self.group_catalog.put(kind, item.name, "", item.root)
        elif item.kind in _FOR_GROUPS:
            self.group_catalog.put(_FOR_GROUPS[item.kind], item.name, item.namespace, item.root)
        elif kind in Cache.KINDS:
            self.cache.apply(item.root.raw if kind == "Node" else _named(item))
        if kind == "PlacementPolicy":
            read_policy(item.root)
        if kind == "Node" and (node := cluster.node(item.name)) and keys.HOSTNAME not in node.labels:
            cluster.set_node(replace(node, labels=FrozenMap({keys.HOSTNAME: node.name, **node.labels})))

    def _inherit_class(self, pod: Item) -> None:
        workload = self.workloads.get(("Workload", pod.namespace, pod.workload_name))
        node_pod = self.cache.cluster.node_pods.get(pod_key(pod.namespace, pod.name))
        if workload and node_pod and keys.CLASS_LABEL not in pod.labels and not pod.owners:
            self.cache.cluster.add(replace(node_pod, workload_class=classify(workload.raw).workload_class))


def _read_item(place: str, root: Fields, number: int) -> Item:
    kind = kind_of(root.raw)
    if (meant := _SPELLINGS.get(root.text("kind").lower(), root.text("kind"))) != root.text("kind"):
        raise root.error("kind", f"expected {meant}, found {root.text('kind')!r}")
    metadata = root["metadata"] if isinstance(root.raw.get("metadata"), dict) else Fields(None)
    name = metadata.text("name") or f"{metadata.text('generateName', 'unnamed-')}{number}"
    cluster_wide = root.text("kind") in Cache.KINDS and root.text("kind") not in Cache.NAMESPACED
    namespace = "default" if cluster_wide else metadata.text("namespace") or "default"
    return Item(place, root, kind, namespace, name, read_owners(metadata))


def _named(item: Item) -> Json:
    return {**item.root.raw, "metadata": {**item.root["metadata"].raw, "name": item.name}}
