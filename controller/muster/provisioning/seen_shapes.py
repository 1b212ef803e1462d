"""The shapes of the nodes that have been seen."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import NamedTuple

from pydantic import Field, TypeAdapter, ValidationError

from muster.api import keys
from muster.api.base import ApiModel
from muster.api.provisioning import ShapeTaint
from muster.cache.snapshot import Snapshot
from muster.model.cluster import Cluster
from muster.model.fields import Fields
from muster.model.frozen import FrozenMap, Labels
from muster.model.node import Node
from muster.model.resources import DEVICE_CLASS, PODS
from muster.model.taints import Taint
from muster.provisioning.node_pools import OF_PROVIDERS, WELL_KNOWN, NodePool
from muster.provisioning.objects import digest

_INITIALIZED = "karpenter.sh/initialized"
_PASSING_TAINTS = ("node.kubernetes.io/", "DeletionCandidateOf", "karpenter.sh/")
_DRAINING_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
_MOST_SHAPES = 32
_NODES_SAMPLED, _NODES_SAMPLED_FOR_LABELS = 8, 64
_MOST_VALUES, _MOST_CHARACTERS = 4, 4000  # of one shape's other labels; an annotation holds 256 KiB
_DAY, _DAYS_KEPT = 86_400, 30
_PLUGIN_SECONDS = 3600


class SeenShape(ApiModel):
    labels: dict[str, str]
    taints: list[ShapeTaint]
    allocatable: dict[str, int]
    day: int
    """When a node of it was last there, in days since 1970."""
    other_labels: dict[str, list[str]] = Field(default_factory=dict)
    """The values that its nodes have had, the latest first."""
    lacking_since: float | None = None
    """Since when all of its nodes have lacked some resource of a device plugin."""

    @property
    def name(self) -> str:
        return name_of(self.labels)

    def is_made(self, pools: Mapping[str, NodePool]) -> bool:
        pool = pools.get(self.labels.get(keys.NODE_POOL, ""))
        return pool.allows(self.labels) if pool else not (pools or keys.NODE_POOL in self.labels)


class _Alike(NamedTuple):
    """Nodes of one shape."""

    names: list[str]
    allocatable: dict[str, int]
    taints: list[ShapeTaint]
    other_labels: dict[str, list[str]]


_RECORD = TypeAdapter(list[SeenShape])


def name_of(labels: Mapping[str, str]) -> str:
    return f"{labels.get(keys.INSTANCE_TYPE, '')[:56]}-{digest(sorted(labels.items()))[:6]}"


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
    shapes, today = {shape.name: shape for shape in sorted(seen, key=lambda s: s.day)}, int(now // _DAY)
    there = {shape.name: _following(shapes.get(shape.name, shape), shape, now) for shape in fresh}
    shapes = {
        name: shape.model_copy(update={"lacking_since": None}) for name, shape in shapes.items()
    } | there
    alike: Counter[Hashable] = Counter()
    ranks = {}
    for name, shape in sorted(shapes.items(), key=lambda entry: (-entry[1].day, entry[0])):
        if shape.day >= today - _DAYS_KEPT:
            is_outdated = not shape.is_made(pools)
            alike[kind := (is_outdated, frozenset(shape.allocatable))] += 1
            ranks[name] = is_outdated, alike[kind]
    return [shapes[name] for name in sorted(sorted(ranks, key=ranks.__getitem__)[:_MOST_SHAPES])]


def _following(earlier: SeenShape, fresh: SeenShape, now: float) -> SeenShape:
    """The first node of a pool is ready before its device plugins are."""
    since = earlier.lacking_since or now
    if (
        any("/" in name for name in earlier.allocatable.keys() - fresh.allocatable.keys())
        and now < since + _PLUGIN_SECONDS
    ):
        return earlier.model_copy(update={"lacking_since": since, "day": fresh.day})
    return fresh.model_copy(update={"other_labels": _merged(fresh.other_labels, earlier.other_labels)})


def _merged(latest: Mapping[str, list[str]], earlier: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """If they are too many, those of Node Feature Discovery go first, and then the longest keys."""
    merged, size = {}, 0
    for key in sorted({*latest, *earlier}, key=lambda key: (key.startswith("feature."), len(key), key)):
        values = list(dict.fromkeys([*latest.get(key, ()), *earlier.get(key, ())]))[:_MOST_VALUES]
        if (size := size + len(repr((key, values)))) <= _MOST_CHARACTERS:
            merged[key] = values
    return merged


def present(snapshot: Snapshot, pools: Mapping[str, NodePool], now: float) -> Iterator[SeenShape]:
    """The shapes of the nodes that are there."""
    cluster, flavors, today = snapshot.cluster, snapshot.catalog.all("ResourceFlavor"), int(now // _DAY)
    selected = frozenset(key for flavor in flavors for key in flavor["spec"].labels("nodeLabels"))
    known = tuple((name, pool.keys) for name, pool in pools.items())
    groups = cluster.memo(("by labels", known, selected), lambda: _by_labels(cluster, dict(known), selected))
    for labels, (names, sizes, taints, others) in groups.items():
        taken: Counter[str] = Counter()
        for name in names[:_NODES_SAMPLED]:
            own = (Counter(pod.shape.requests) for pod in cluster.node_pods.on(name) if pod.is_of_node)
            taken |= sum(own, Counter())
        allocatable = dict(sorted((Counter(sizes) - taken).items()))
        if allocatable.keys() > {PODS}:
            yield SeenShape(
                labels=dict(labels), taints=taints, allocatable=allocatable, day=today, other_labels=others
            )


def _by_labels(
    cluster: Cluster, known: Mapping[str, frozenset[str]], selected: frozenset[str]
) -> dict[Labels, _Alike]:
    """The nodes that are up and stay, their allocatable, and the taints that they all keep."""
    groups: dict[Labels, list[Node]] = defaultdict(list)
    of_providers = frozenset(key for key in selected if key.startswith(OF_PROVIDERS))
    for node in (node for node in cluster.nodes if node and _is_typical(node)):
        pool = node.labels.get(keys.NODE_POOL, "")
        wanted = known.get(pool, selected).union(WELL_KNOWN, of_providers) - {keys.HOSTNAME}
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
        return as_shape_taints([taint for taint in shared if not taint.key.startswith(_PASSING_TAINTS)])

    return {
        labels: _Alike([node.name for node in nodes], sizes(nodes), kept(nodes), _other_labels(nodes, labels))
        for labels, nodes in groups.items()
    }


def _other_labels(nodes: Sequence[Node], own: Labels) -> dict[str, list[str]]:
    """Not those with many values, which tell the nodes apart."""
    values = defaultdict(set)
    for node in nodes[:: 1 + len(nodes) // _NODES_SAMPLED_FOR_LABELS]:
        for key in node.labels.keys() - own.keys() - {keys.HOSTNAME}:
            values[key].add(node.labels[key])
    return {key: sorted(found) for key, found in values.items() if len(found) <= _MOST_VALUES}


def _is_typical(node: Node) -> bool:
    """One that is starting or being drained lacks some of its DaemonSets' pods."""
    has_started = keys.NODE_POOL not in node.labels or _INITIALIZED in node.labels
    is_draining = any(taint.key in _DRAINING_TAINTS for taint in node.taints)
    return node.usable and keys.INSTANCE_TYPE in node.labels and has_started and not is_draining


def as_shape_taints(taints: Collection[Taint]) -> list[ShapeTaint]:
    return [ShapeTaint.model_construct(**asdict(one)) for one in taints]
