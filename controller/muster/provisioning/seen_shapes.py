"""The shapes of a policy that lists none: from the nodes that have been seen, and Karpenter's NodePools."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass

from pydantic import TypeAdapter, ValidationError

from muster.api import keys
from muster.api.base import ApiModel
from muster.api.provisioning import NodeShape, ShapeTaint
from muster.cache.snapshot import Snapshot
from muster.model.cluster import Cluster
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.frozen import FrozenMap, Labels
from muster.model.gang import Gang
from muster.model.node import Node
from muster.model.quantity import format_amount
from muster.model.resources import PODS, is_accelerator
from muster.model.taints import Taint, read_taints
from muster.provisioning.objects import digest

_INITIALIZED = "karpenter.sh/initialized"
_WELL_KNOWN = (
    *(keys.NODE_POOL, keys.INSTANCE_TYPE, keys.ZONE, "karpenter.sh/capacity-type"),
    *("kubernetes.io/arch", "kubernetes.io/os"),
)
_PASSING_TAINTS = ("node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler", "DeletionCandidateOf")
_OF_DEVICE_CLASSES = "deviceclass.resource.kubernetes.io/"
_MOST_SHAPES, _MOST_NODES = 32, 1000
_DAY, _DAYS_KEPT = 86_400, 30
# No price is known. These are roughly in the ratios that clouds ask, in cores.
_COST_OF_A_GIBIBYTE, _COST_OF_AN_ACCELERATOR = 0.125, 40
_UNSEEN_MARKUP = 2


class SeenShape(ApiModel):
    labels: dict[str, str]
    taints: list[ShapeTaint]
    allocatable: dict[str, int]
    day: int
    """When a node of it was last there, in days since 1970."""


_RECORD = TypeAdapter(list[SeenShape])


@dataclass(frozen=True, slots=True)
class NodePool:
    labels: Labels
    """Those that all of its nodes have."""
    keys: frozenset[str]
    """Of the labels that Karpenter knows for it. It adds no node for a pod that selects any other."""
    taints: tuple[Taint, ...]
    limits: Mapping[str, int]


def node_pools(snapshot: Snapshot) -> dict[str, NodePool]:
    """Those that grow for pending pods."""
    pools = {}
    for pool in snapshot.catalog.all("NodePool"):
        name, template = pool["metadata"].text("name"), pool["spec"]["template"]
        if "replicas" in pool["spec"] or "deletionTimestamp" in pool["metadata"]:
            continue
        with suppress(InputError):  # Karpenter makes nothing of such a pool either
            labels, rules = dict(template["metadata"].labels("labels")), template["spec"].each("requirements")
            for rule in rules:
                if rule.text("operator") == "In" and len(values := rule.texts("values")) == 1:
                    labels[rule.text("key")] = values[0]
            known = frozenset((*labels, *(rule.text("key") for rule in rules)))
            taints, limits = read_taints(template["spec"], "taints"), pool["spec"].resources("limits")
            pools[name] = NodePool(FrozenMap(labels | {keys.NODE_POOL: name}), known, taints, limits)
    return pools


def read_record(objects: Iterable[Fields]) -> list[SeenShape]:
    found: list[SeenShape] = []
    for text in filter(None, (obj["metadata"]["annotations"].text(keys.SHAPES) for obj in objects)):
        with suppress(ValidationError):
            found += _RECORD.validate_json(text)
    return found


def record_of(seen: list[SeenShape]) -> str:
    return _RECORD.dump_json(seen, by_alias=True).decode()


def with_present_nodes(seen: Iterable[SeenShape], snapshot: Snapshot, now: float) -> list[SeenShape]:
    """Less those that are long gone, and those that their NodePool would no longer make."""
    pools, today = node_pools(snapshot), int(now // _DAY)
    flavors = snapshot.catalog.all("ResourceFlavor")
    selected = frozenset(key for flavor in flavors for key in flavor["spec"].labels("nodeLabels"))
    older = sorted(seen, key=lambda shape: shape.day)
    shapes = {
        _name_of(shape): shape for shape in (*older, *_present(snapshot.cluster, pools, selected, today))
    }

    def is_made(shape: SeenShape) -> bool:
        pool = pools.get(shape.labels.get(keys.NODE_POOL, ""))
        if pool is None:
            return not (pools or keys.NODE_POOL in shape.labels)
        return pool.labels.items() <= shape.labels.items()

    kept = (name for name, shape in shapes.items() if shape.day >= today - _DAYS_KEPT and is_made(shape))
    return [shapes[name] for name in sorted(sorted(kept, key=lambda name: -shapes[name].day)[:_MOST_SHAPES])]


def on_offer(
    seen: Iterable[SeenShape], pools: Mapping[str, NodePool], gangs: Iterable[Gang]
) -> list[NodeShape]:
    """A NodePool does not say how large its nodes are. So it also offers, dearly, a node for any one pod."""
    found = []
    for shape in seen:
        pool = pools.get(shape.labels.get(keys.NODE_POOL, ""))
        taints = _as_shape_taints(pool.taints) if pool else shape.taints
        found.append(_shape(_name_of(shape), shape.allocatable, shape.labels, taints, pool))
    for_pods = {}
    for pod in dict.fromkeys(pod for gang in gangs for pod in gang.open_shapes() if not pod.claim_sources):
        for name, pool in pools.items():
            known = pool.keys.union(_WELL_KNOWN)
            labels = {key: value for key, value in pod.node_selector.items() if key in known} | dict(
                pool.labels
            )
            own = (
                f"{name[:40]}-for-one-pod-{digest(sorted(pod.requests.items()), sorted(labels.items()))[:6]}"
            )
            for_pods[own] = _shape(
                own, pod.requests, labels, _as_shape_taints(pool.taints), pool, _UNSEEN_MARKUP
            )
    return [*found, *list(for_pods.values())[:_MOST_SHAPES]]


def _present(
    cluster: Cluster, pools: Mapping[str, NodePool], selected: frozenset[str], today: int
) -> Iterator[SeenShape]:
    known = tuple((name, pool.keys) for name, pool in pools.items())
    groups = cluster.memo(("by labels", known, selected), lambda: _by_labels(cluster, dict(known), selected))
    empty = cluster.emptied()
    for labels, (rows, taints) in groups.items():
        # A device plugin reports late, and nodes of one type differ a little in the rest.
        amounts = {
            name: int((max if "/" in name else min)(empty.free(name)[rows].tolist()))
            for name in sorted(cluster.resources)
            if not name.startswith(_OF_DEVICE_CLASSES)
        }
        allocatable = {name: amount for name, amount in amounts.items() if amount > 0}
        if allocatable.keys() > {PODS}:
            yield SeenShape(labels=dict(labels), taints=taints, allocatable=allocatable, day=today)


def _by_labels(
    cluster: Cluster, known: Mapping[str, frozenset[str]], selected: frozenset[str]
) -> dict[Labels, tuple[list[int], list[ShapeTaint]]]:
    """The rows of the nodes that are up, and the taints that they all keep."""
    groups: dict[Labels, list[Node]] = defaultdict(list)
    for node in (
        node for node in cluster.nodes if node and node.usable and keys.INSTANCE_TYPE in node.labels
    ):
        pool = node.labels.get(keys.NODE_POOL)
        if pool is None or _INITIALIZED in node.labels:
            wanted = known.get(pool or "", selected).union(_WELL_KNOWN) - {keys.HOSTNAME}
            groups[FrozenMap({key: node.labels[key] for key in sorted(wanted & node.labels.keys())})].append(
                node
            )

    def kept(nodes: list[Node]) -> list[ShapeTaint]:
        shared = (taint for taint in nodes[0].taints if all(taint in node.taints for node in nodes))
        return _as_shape_taints(
            [taint for taint in shared if not taint.key.startswith((*_PASSING_TAINTS, "karpenter.sh/"))]
        )

    return {
        labels: ([cluster.rows[node.name] for node in nodes], kept(nodes)) for labels, nodes in groups.items()
    }


def _as_shape_taints(taints: Collection[Taint]) -> list[ShapeTaint]:
    return [ShapeTaint.model_construct(**asdict(one)) for one in taints]


def _name_of(shape: SeenShape) -> str:
    return f"{shape.labels.get(keys.INSTANCE_TYPE, '')[:56]}-{digest(sorted(shape.labels.items()))[:6]}"


def _shape(
    name: str,
    amounts: Mapping[str, int],
    labels: Mapping[str, str],
    taints: list[ShapeTaint],
    pool: NodePool | None,
    markup: int = 1,
) -> NodeShape:
    accelerators = sum(amount for resource, amount in amounts.items() if is_accelerator(resource))
    cost = amounts.get("cpu", 0) / 1000 + _COST_OF_A_GIBIBYTE * amounts.get("memory", 0) / 2**30
    sizes, limits = {**amounts, "nodes": 1}, pool.limits if pool else {}
    return NodeShape.model_construct(
        name=name,
        allocatable={resource: format_amount(resource, amount) for resource, amount in amounts.items()},
        labels=dict(labels),
        taints=taints,
        cost=round(markup * (1 + cost + _COST_OF_AN_ACCELERATOR * accelerators), 3),
        max_nodes=min([_MOST_NODES, *(most // sizes[key] for key, most in limits.items() if sizes.get(key))]),
    )
