"""The shapes of a policy that lists none: from the nodes that have been seen, and Karpenter's NodePools."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import chain, islice, product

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
from muster.model.resources import DEVICE_CLASS, PODS, accelerators_in
from muster.model.selectors import Requirement
from muster.model.shape import PodShape
from muster.model.taints import Taint, read_taints
from muster.provisioning.nodes import OfferedShape
from muster.provisioning.objects import digest

_INITIALIZED = "karpenter.sh/initialized"
_CAPACITY_TYPE = "karpenter.sh/capacity-type"
_WELL_KNOWN = (
    *(keys.NODE_POOL, keys.INSTANCE_TYPE, keys.ZONE, "topology.kubernetes.io/region", _CAPACITY_TYPE),
    *("kubernetes.io/arch", "kubernetes.io/os", "node.kubernetes.io/windows-build"),
)
_OF_PROVIDERS = "karpenter."
_PASSING_TAINTS = ("node.kubernetes.io/", "DeletionCandidateOf", "karpenter.sh/")
_DRAINING_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
_MOST_SHAPES, _MOST_NODES = 32, 1000
_MOST_FOR_ONE_POD, _NODES_SAMPLED = 4, 8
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
    """Of the labels that it names."""
    taints: tuple[Taint, ...]
    limits: Mapping[str, int]
    requirements: tuple[Requirement, ...]
    """Those that list values."""

    def allows(self, labels: Mapping[str, str]) -> bool:
        rules = (rule for rule in self.requirements if rule.key in labels)
        return self.labels.items() <= labels.items() and all(rule.accepts(labels[rule.key]) for rule in rules)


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
            listed = tuple(
                Requirement(rule.text("key"), operator, rule.texts("values"))
                for rule in rules
                if (operator := rule.text("operator")) in ("In", "NotIn")
            )
            pools[name] = NodePool(FrozenMap(labels | {keys.NODE_POOL: name}), known, taints, limits, listed)
    return pools


def read_record(objects: Iterable[Fields]) -> list[SeenShape]:
    found: list[SeenShape] = []
    for text in filter(None, (obj["metadata"]["annotations"].text(keys.SHAPES) for obj in objects)):
        with suppress(ValidationError):
            found += _RECORD.validate_json(text)
    return found


def record_of(seen: list[SeenShape]) -> str:
    return _RECORD.dump_json(seen, by_alias=True).decode()


def updated(
    seen: Iterable[SeenShape], fresh: Iterable[SeenShape], pools: Mapping[str, NodePool], now: float
) -> list[SeenShape]:
    """Less those that are long gone. If they are too many, those with the same resources make way first."""
    older, today = sorted(seen, key=lambda shape: shape.day), int(now // _DAY)
    shapes = {_name_of(shape): shape for shape in (*older, *fresh)}
    alike: Counter[Hashable] = Counter()
    ranks = {}
    for name, shape in sorted(shapes.items(), key=lambda entry: (-entry[1].day, entry[0])):
        if shape.day >= today - _DAYS_KEPT:
            is_outdated = not _is_made(shape, pools)
            alike[kind := (is_outdated, frozenset(shape.allocatable))] += 1
            ranks[name] = is_outdated, alike[kind]
    return [shapes[name] for name in sorted(sorted(ranks, key=ranks.__getitem__)[:_MOST_SHAPES])]


def on_offer(
    seen: Iterable[SeenShape], pools: Mapping[str, NodePool], gangs: Iterable[Gang]
) -> list[NodeShape]:
    """A NodePool does not say how large its nodes are. So it also offers, dearly, a node for any one pod."""
    found = []
    for shape in (shape for shape in seen if _is_made(shape, pools)):
        pool = pools.get(shape.labels.get(keys.NODE_POOL, ""))
        taints = _as_shape_taints(pool.taints) if pool else shape.taints
        found.append(_shape(_name_of(shape), shape.allocatable, shape.labels, taints, pool))
    for_pods = {}
    for pod in dict.fromkeys(pod for gang in gangs for pod in gang.open_shapes() if not pod.claim_sources):
        for name, pool in pools.items():
            for labels in islice(_labels_for(pod, pool), _MOST_FOR_ONE_POD):
                mark = digest(sorted(pod.requests.items()), sorted(labels.items()))[:6]
                own, taints = f"{name[:40]}-for-one-pod-{mark}", _as_shape_taints(pool.taints)
                for_pods[own] = _shape(own, pod.requests, labels, taints, pool, is_for_one_pod=True)
    return [*found, *list(for_pods.values())[:_MOST_SHAPES]]


def _is_made(shape: SeenShape, pools: Mapping[str, NodePool]) -> bool:
    pool = pools.get(shape.labels.get(keys.NODE_POOL, ""))
    return pool.allows(shape.labels) if pool else not (pools or keys.NODE_POOL in shape.labels)


def _labels_for(pod: PodShape, pool: NodePool) -> Iterator[dict[str, str]]:
    """Labels with which a node of the pool would suit the pod. Karpenter refuses unknown ones."""
    for terms in islice(product(*(rule.terms for rule in pod.own_rules)), _MOST_SHAPES):
        rules = [rule for term in terms for rule in term.labels.requirements]
        choices = []
        for key in sorted({rule.key for rule in rules} - {keys.HOSTNAME} - pool.labels.keys()):
            own = [rule for rule in (*rules, *pool.requirements) if rule.key == key]
            named = [value for rule in own if rule.operator == "In" for value in rule.values]
            if values := dict.fromkeys(named or ["on-demand", "spot"] * (key == _CAPACITY_TYPE)):
                choices.append([(key, v) for v in values if all(rule.accepts(v) for rule in own)])
        yield from (dict(chain(chosen, pool.labels.items())) for chosen in product(*choices))


def present(snapshot: Snapshot, pools: Mapping[str, NodePool], now: float) -> Iterator[SeenShape]:
    """The shapes of the nodes that are there."""
    cluster, flavors, today = snapshot.cluster, snapshot.catalog.all("ResourceFlavor"), int(now // _DAY)
    selected = frozenset(key for flavor in flavors for key in flavor["spec"].labels("nodeLabels"))
    known = tuple((name, pool.keys) for name, pool in pools.items())
    groups = cluster.memo(("by labels", known, selected), lambda: _by_labels(cluster, dict(known), selected))
    for labels, (names, sizes, taints) in groups.items():
        taken: Counter[str] = Counter()
        for name in names[:_NODES_SAMPLED]:
            own = (Counter(pod.shape.requests) for pod in cluster.node_pods.on(name) if pod.is_of_node)
            taken |= sum(own, Counter())
        allocatable = dict(sorted((Counter(sizes) - taken).items()))
        if allocatable.keys() > {PODS}:
            yield SeenShape(labels=dict(labels), taints=taints, allocatable=allocatable, day=today)


def _by_labels(
    cluster: Cluster, known: Mapping[str, frozenset[str]], selected: frozenset[str]
) -> dict[Labels, tuple[list[str], dict[str, int], list[ShapeTaint]]]:
    """The nodes that are up and stay, their allocatable, and the taints that they all keep."""
    groups: dict[Labels, list[Node]] = defaultdict(list)
    of_providers = frozenset(key for key in selected if key.startswith(_OF_PROVIDERS))
    for node in (node for node in cluster.nodes if node and _is_typical(node)):
        pool = node.labels.get(keys.NODE_POOL, "")
        wanted = known.get(pool, selected).union(_WELL_KNOWN, of_providers) - {keys.HOSTNAME}
        groups[FrozenMap({key: node.labels[key] for key in sorted(wanted & node.labels.keys())})].append(node)

    def sizes(nodes: list[Node]) -> dict[str, int]:
        """A device plugin reports late, and nodes of one type differ a little in the rest."""
        return {
            name: (max if "/" in name else min)(node.allocatable.get(name, 0) for node in nodes)
            for name in {name for node in nodes for name in node.allocatable}
            if not name.startswith(DEVICE_CLASS)
        }

    def kept(nodes: list[Node]) -> list[ShapeTaint]:
        shared = (taint for taint in nodes[0].taints if all(taint in node.taints for node in nodes))
        return _as_shape_taints([taint for taint in shared if not taint.key.startswith(_PASSING_TAINTS)])

    return {
        labels: ([node.name for node in nodes], sizes(nodes), kept(nodes)) for labels, nodes in groups.items()
    }


def _is_typical(node: Node) -> bool:
    """One that is starting or being drained lacks some of its DaemonSets' pods."""
    has_started = keys.NODE_POOL not in node.labels or _INITIALIZED in node.labels
    is_draining = any(taint.key in _DRAINING_TAINTS for taint in node.taints)
    return node.usable and keys.INSTANCE_TYPE in node.labels and has_started and not is_draining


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
    *,
    is_for_one_pod: bool = False,
) -> NodeShape:
    markup = _UNSEEN_MARKUP if is_for_one_pod else 1
    cost = amounts.get("cpu", 0) / 1000 + _COST_OF_A_GIBIBYTE * amounts.get("memory", 0) / 2**30
    sizes, limits = {**amounts, "nodes": 1}, pool.limits if pool else {}
    return OfferedShape.model_construct(
        name=name,
        is_for_one_pod=is_for_one_pod,
        allocatable={resource: format_amount(resource, amount) for resource, amount in amounts.items()},
        labels=dict(labels),
        taints=taints,
        cost=round(markup * (1 + cost + _COST_OF_AN_ACCELERATOR * accelerators_in(amounts)), 3),
        max_nodes=min([_MOST_NODES, *(most // sizes[key] for key, most in limits.items() if sizes.get(key))]),
    )
