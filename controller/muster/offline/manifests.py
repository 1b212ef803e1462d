"""The objects that `muster plan` was given, sorted into the cluster and the workloads."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from unicodedata import normalize

from muster.api import keys
from muster.api.placement import PlacementSpec
from muster.cache.cache import Cache, has_ended, pod_key
from muster.cache.writes import Key
from muster.classify import classify
from muster.classify.groups import COSCHEDULING, KUBERNETES, VOLCANO
from muster.core.cycle import KINDS, Core
from muster.core.events import Changed
from muster.model.catalog import Catalog
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.frozen import FrozenMap
from muster.model.kinds import kind_of
from muster.model.node_shapes import read_policy
from muster.model.resources import PODS
from muster.model.workload import Owner, Workload, read_owners, read_workload
from muster.podgroups.registry import Groups
from muster.provisioning.objects import is_ours
from muster.quota.configuration import read_settings
from muster.quota.queues import CONFIGURATION_NAME
from muster.workload.reports import LogRecord

WORKLOAD = "Workload.kueue.x-k8s.io"
KUEUE_CONFIGURATION = "Configuration.config.kueue.x-k8s.io"
_FOR_GROUPS = {
    "PodGroup.scheduling.x-k8s.io": COSCHEDULING,
    "PodGroup.scheduling.volcano.sh": VOLCANO,
    "PodGroup.scheduling.k8s.io": KUBERNETES,
}
_SPELLINGS = {kind.lower(): kind for kind in (*Cache.KINDS, "Workload", "Job", "Deployment", "StatefulSet")}
_TENANTS_KINDS = (*Cache.NAMESPACED, "Workload", "Placement")
ANY_FLAVOR = "(any)"
_REPORTED_AT_ONCE = 500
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
        return (self.root.raw["kind"], self.namespace, self.name)

    @property
    def key(self) -> Key:
        return "" if _is_cluster_wide(self.root.raw["kind"]) else self.namespace, self.name

    @property
    def body(self) -> Json:
        """With the name and namespace that the API server would fill in."""
        (namespace, name), metadata = self.key, self.root["metadata"].raw
        if (metadata.get("namespace", ""), metadata.get("name")) == (namespace, name):
            return self.root.raw
        return {**self.root.raw, "metadata": {**metadata, "namespace": namespace, "name": name}}

    @property
    def owner_refs(self) -> list[Ref]:
        return [(owner.kind, self.namespace, owner.name) for owner in self.owners]

    @property
    def labels(self) -> Fields:
        return self.root["metadata"]["labels"]

    @property
    def is_tenants(self) -> bool:
        """A tenant has stored it in a cluster. As in the controller, a fault in it stops no other work."""
        return has_version(self.root.raw) and self.ref[0] in _TENANTS_KINDS

    @property
    def workload_name(self) -> str:
        """For a pod, the Workload that it belongs to."""
        return self.root["metadata"]["annotations"].text(keys.KUEUE_WORKLOAD)


def was_stored(body: Json) -> bool:
    """Whether an object comes from a cluster, and not from somebody's editor."""
    metadata = body.get("metadata")
    return isinstance(metadata, dict) and bool(metadata.get("uid") or metadata.get("resourceVersion"))


def has_version(body: Json) -> bool:
    """Whether an object is as a cluster had it, so that nothing of its status is left to assume."""
    return "resourceVersion" in Fields(body)["metadata"]


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Name the object in any InputError."""
    try:
        yield
    except InputError as error:
        raise error.within(place) from None


class Manifests:
    """An object that is given twice counts once, as it was given last.

    The `core` has been told of all that a watch would report, and does not lead yet.
    """

    def __init__(
        self, objects: Iterable[tuple[str, Json]], now: float = 0.0, *, is_lean: bool = False
    ) -> None:
        """If `is_lean`, stored nodes, Placements and running pods keep only their metadata."""
        self.now, self._is_lean = now, is_lean
        self.core = Core()
        self.core.statuses.is_enabled = False
        self.cache = self.core.state.cache
        self.items: dict[Ref, Item] = {}
        self.workloads: dict[Ref, Workload] = {}
        self.pods: dict[str, list[Item]] = defaultdict(list)
        """By namespace, those that have not ended."""
        self.group_catalog = Catalog()
        """The PodGroups and WorkloadPriorityClasses."""
        self.warnings: list[str] = []
        for number, (place, body) in enumerate(objects):
            with blaming(place):
                item = _read_item(place, Fields(body), number)
                if self.items.get(item.ref, item).kind != item.kind:  # such as Volcano's Job beside a Job
                    self.items[item.kind, item.namespace, item.name] = item
                else:
                    self.items[item.ref] = item
        # An ended pod gives up only the claims that are known by then.
        by_kind: dict[str, list[Ref]] = defaultdict(list, ResourceClaim=[])
        for ref, item in self.items.items():
            by_kind[item.root.raw["kind"]].append(ref)
        for kind, refs in by_kind.items():
            for first in range(0, len(refs), _REPORTED_AT_ONCE):
                items = [self.items[ref] for ref in refs[first : first + _REPORTED_AT_ONCE]]
                faults = self._report(kind, items) if kind in KINDS and kind not in Groups.KINDS else {}
                for item in items:
                    self._take(item, faults.get(item.key) if faults else None)
        self.core.step(list(self._without_limits()), now)
        for pod in (pod for pods in self.pods.values() for pod in pods if not pod.owners):
            with blaming(pod.place):
                self._inherit_class(pod)

    def get(self, kind: str, name: str, namespace: str = "default") -> Fields:
        """The object; empty if there is none."""
        item = self.items.get((kind, namespace, name))
        return item.root if item else Fields(None)

    def has_node(self, pod: Item) -> bool:
        """Whether the pod is bound, nominated, or pinned by a plan."""
        if self.cache.cluster.node_pods.get(pod_key(pod.namespace, pod.name)):
            return True
        managed = self.cache.pods.get(pod.key)
        return bool(managed and managed.plan and self.cache.pods.location(managed))

    def _report(self, kind: str, items: Iterable[Item]) -> dict[Key, Exception]:
        """Tells the core of these objects, and gives the faults that it finds."""
        events = (Changed(kind, item.key, item.body) for item in items if _is_watched(item))
        records = (action for action in self.core.step(events, self.now) if isinstance(action, LogRecord))
        return {record.key: record.error for record in records if record.error}

    def _without_limits(self) -> Iterator[Changed]:
        """A hand-written ClusterQueue that says nothing of quota has enough of all that the nodes have."""
        names = [name for name in self.cache.cluster.resources if name != PODS]
        quotas = [{"name": name, "nominalQuota": "1P" if name == "cpu" else "1E"} for name in names]
        groups = [{"coveredResources": names, "flavors": [{"name": ANY_FLAVOR, "resources": quotas}]}]
        for queue in self.cache.catalog.all("ClusterQueue") if names else ():
            if not (was_stored(queue.raw) or "resourceGroups" in queue["spec"]):
                spec = {**queue["spec"].raw, "resourceGroups": groups}
                yield Changed("ResourceFlavor", ("", ANY_FLAVOR), {"metadata": {"name": ANY_FLAVOR}})
                yield Changed(
                    "ClusterQueue", ("", queue["metadata"].text("name")), {**queue.raw, "spec": spec}
                )

    def _take(self, item: Item, fault: Exception | None) -> None:
        try:
            if fault:
                _check_types(item)
                raise fault
            self._sort(item)
        except InputError as error:
            if not item.is_tenants:
                raise error.within(item.place) from None
            is_running = item.kind == "Pod" and self.cache.cluster.node_pods.get(pod_key(*item.key))
            kept = ", but keeps its room" if is_running else ""
            self.warnings.append(f"{error.within(item.place)}; it is left out{kept}")
            del self.items[item.ref]

    def _sort(self, item: Item) -> None:
        cluster, kind = self.cache.cluster, item.ref[0]
        if item.namespace == keys.PLACEHOLDER_NAMESPACE and is_ours(item.root):
            del self.items[item.ref]
        elif item.kind == WORKLOAD:
            self.workloads[item.ref] = self.cache.workloads.get(item.key) or read_workload(item.body)
        elif item.kind == "Pod" and not has_ended(item.root):
            is_settled = "nodeName" in item.root["spec"] and keys.MEMBER_OF not in item.labels
            self.pods[item.namespace].append(self._trimmed(item) if is_settled else item)
        elif kind == "WorkloadPriorityClass":
            self.group_catalog.put(kind, item.name, "", item.root)
        elif item.kind in _FOR_GROUPS:
            self.group_catalog.put(_FOR_GROUPS[item.kind], item.name, item.namespace, item.root)
        elif item.kind == KUEUE_CONFIGURATION:
            self.cache.put(kind, ("", CONFIGURATION_NAME), read_settings(item.root).raw)
        elif kind == "PlacementPolicy":
            read_policy(item.root)
        elif kind == "Placement":
            if self.cache.placements[item.key].spec is None:
                item.root["spec"].parse(PlacementSpec)
            self._trimmed(item)
        elif kind == "Node":
            node = cluster.node(item.root["metadata"].required_text("name"))
            if node and keys.HOSTNAME not in node.labels:
                cluster.set_node(replace(node, labels=FrozenMap({keys.HOSTNAME: node.name, **node.labels})))
            self._trimmed(item)

    def _trimmed(self, item: Item) -> Item:
        if self._is_lean and has_version(item.root.raw):
            root = Fields({**item.root.raw, "spec": None, "status": None})
            item = self.items[item.ref] = Item(
                item.place, root, item.kind, item.namespace, item.name, item.owners
            )
        return item

    def _inherit_class(self, pod: Item) -> None:
        if keys.CLASS_LABEL in pod.labels:
            return
        workload = self.workloads.get(("Workload", pod.namespace, pod.workload_name))
        if workload and (node_pod := self.cache.cluster.node_pods.get(pod_key(pod.namespace, pod.name))):
            self.cache.cluster.add(replace(node_pod, workload_class=classify(workload.raw).workload_class))


def _is_watched(item: Item) -> bool:
    """Not another project's Workload, nor a pod that has yet to be submitted."""
    if item.kind == "Pod":
        return "spec" in item.root and (was_stored(item.root.raw) or "nodeName" in item.root["spec"])
    return item.ref[0] != "Workload" or item.kind == WORKLOAD


def _check_types(item: Item) -> None:
    """Raises InputError for a field whose type the core takes on trust from the API server."""
    metadata, spec, status = item.root["metadata"], item.root["spec"], item.root["status"]
    metadata.labels("labels")
    metadata.labels("annotations")
    for name in ("uid", "resourceVersion"):
        metadata.text(name)
    status.text("phase")
    for gate in spec.each("schedulingGates"):
        gate.required_text("name")
    for condition in status.each("conditions"):
        condition.required_text("type")


def _read_item(place: str, root: Fields, number: int) -> Item:
    kind = kind_of(root.raw)
    written = root.text("kind")
    if (meant := _SPELLINGS.get(normalize("NFKC", written).lower(), written)) != written:
        raise root.error("kind", f"expected {meant}, found {written!r}")
    metadata = root["metadata"] if isinstance(root.raw.get("metadata"), dict) else Fields(None)
    name = metadata.text("name") or f"{metadata.text('generateName', 'unnamed-')}{number}"
    namespace = "default" if _is_cluster_wide(written) else metadata.text("namespace") or "default"
    return Item(place, root, kind, namespace, name, read_owners(metadata))


def _is_cluster_wide(kind: str) -> bool:
    return kind in Cache.KINDS and kind not in Cache.NAMESPACED
