"""What a map shows: how each node is used, the domains that the nodes form, and the gangs on them."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from muster.api.keys import WorkloadClass
from muster.model.cluster import Cluster
from muster.model.levels import Levels, domain_path, level_name
from muster.model.node import Node
from muster.model.node_pods import NodePod
from muster.model.resources import PODS, accelerators_in
from muster.view.text import counted, natural

Key = tuple[str, str]
UNLABELLED = "(none)"
_GPU_NEEDS_ONE_IN = 8
"""A GPU is of use only with an eighth of its even share of the node's CPU and memory."""


class Use(StrEnum):
    """Each GPU has one. So has each millicore of a node without GPUs."""

    BATCH = "batch"
    SERVICE = "service"
    BOOKED = "booked"
    PLANNED = "planned"
    HELD = "held"
    STRANDED = "stranded"
    FREE = "free"
    UNUSABLE = "unusable"


TAKEN = (Use.BATCH, Use.SERVICE, Use.BOOKED, Use.PLANNED)


@dataclass(frozen=True, slots=True)
class NodeUse:
    node: Node
    path: tuple[str, ...]
    gpus: int
    parts: Counter[Use]
    """Of its GPUs, or of its millicores if it has none."""
    requested: Counter[str]
    short_of: str
    """The resource that strands its GPUs, if one does."""
    is_idle: bool
    """It could take a pod that needs the whole node."""
    is_held: bool
    gangs: tuple[Key, ...]

    @property
    def taken(self) -> int:
        return sum(self.parts[use] for use in TAKEN)

    @property
    def state(self) -> str:
        return "cordoned" if self.node.cordoned else "ready" if self.node.ready else "not ready"


@dataclass(frozen=True)
class Domain:
    path: tuple[str, ...]
    nodes: Sequence[NodeUse]

    @cached_property
    def children(self) -> "list[Domain]":
        """Empty at the narrowest level."""
        depth, groups = len(self.path) + 1, defaultdict(list)
        for node_use in self.nodes:
            if len(node_use.path) >= depth:
                groups[node_use.path[:depth]].append(node_use)
        return [Domain(path, nodes) for path, nodes in groups.items()]

    @cached_property
    def gpus(self) -> Counter[Use]:
        total: Counter[Use] = Counter()
        for node_use in self.nodes:
            total.update(node_use.parts if node_use.gpus else ())
        return total

    @property
    def gpus_taken(self) -> int:
        return sum(self.gpus[use] for use in TAKEN)

    @property
    def idle_nodes(self) -> int:
        return sum(node_use.is_idle for node_use in self.nodes)

    def share(self, resource: str) -> float:
        size = sum(node_use.node.allocatable.get(resource, 0) for node_use in self.nodes)
        return sum(node_use.requested[resource] for node_use in self.nodes) / size if size else 0.0

    def walk(self, depth: int) -> "Iterator[Domain]":
        """The domains below this one, parents first, whose path is no longer than `depth`."""
        for child in self.children if len(self.path) < depth else ():
            yield child
            yield from child.walk(depth)


@dataclass(frozen=True, slots=True)
class GangUse:
    key: Key
    name: str
    state: str
    """running, starting, stopping, planned or held."""
    pods: int
    gpus: int
    nodes: tuple[NodeUse, ...]
    remark: str = ""


@dataclass(frozen=True)
class ClusterMap:
    levels: Levels
    root: Domain
    gangs: Sequence[GangUse]
    """Largest first."""
    holds: Sequence[GangUse]

    @cached_property
    def names(self) -> dict[Key, str]:
        return {gang.key: gang.name for gang in (*self.gangs, *self.holds)}

    @property
    def stranded(self) -> list[NodeUse]:
        """The nodes that strand GPUs, worst first."""
        return sorted((n for n in self.root.nodes if n.short_of), key=lambda n: -n.parts[Use.STRANDED])

    def span(self, nodes: Sequence[NodeUse]) -> str:
        """Such as `2 racks in a/b1`: the domain that the nodes share, and how many they take inside it."""
        paths = {node_use.path for node_use in nodes}
        shared = [values[0] for values in _agreeing(zip(*paths, strict=True))]
        if len(paths) <= 1:
            return "/".join(shared) or "-"
        within = f" in {'/'.join(shared)}" if shared else ""
        return counted(len(paths), level_name(self.levels[-1])) + within

    def within(self, nodes: Sequence[NodeUse]) -> "ClusterMap":
        """Only these nodes, and the whole of every gang that has a pod on them."""
        present = {key for node_use in nodes for key in node_use.gangs}
        gangs, holds = ([gang for gang in part if gang.key in present] for part in (self.gangs, self.holds))
        return ClusterMap(self.levels, Domain((), nodes), gangs, holds)


def map_of(
    cluster: Cluster,
    levels: Levels,
    *,
    planned: Iterable[NodePod] = (),
    held: Iterable[NodePod] = (),
    names: Mapping[Key, str] | None = None,
    remarks: Mapping[Key, str] | None = None,
    stopping: Container[Key] = (),
) -> ClusterMap:
    """The cluster as it is now; later changes do not reach the map.

    Residents with the same namespace and `workload` are a gang. `planned` and `held` are not among the
    cluster's own. `names` has what to call a gang in place of its Workload, and `remarks` a hold's reason.
    """
    guests = {Use.PLANNED: list(planned), Use.HELD: list(held)}
    found = [(_use_of(node_pod), node_pod) for node_pod in cluster.node_pods.all()]
    found += [(use, node_pod) for use, node_pods in guests.items() for node_pod in node_pods]
    on: dict[str, list[tuple[Use, NodePod]]] = defaultdict(list)
    members: dict[tuple[Key, bool], list[tuple[Use, NodePod]]] = defaultdict(list)
    for use, node_pod in found:
        on[node_pod.node].append((use, node_pod))
        if node_pod.workload and node_pod.node in cluster.rows:
            members[(node_pod.shape.namespace, node_pod.workload), use is Use.HELD].append((use, node_pod))
    nodes = {node.name: _node_use(node, levels, on[node.name]) for node in cluster.nodes if node}

    def gang(key: Key, pods: list[tuple[Use, NodePod]]) -> GangUse:
        uses = {use for use, _ in pods}
        state = next((guest.value for guest in guests if guest in uses), "")
        return GangUse(
            key,
            (names or {}).get(key, "/".join(key)),
            state or ("stopping" if key in stopping else "starting" if Use.BOOKED in uses else "running"),
            len(pods),
            sum(pod.shape.accelerators for _, pod in pods),
            tuple(nodes[name] for name in sorted({pod.node for _, pod in pods}, key=natural)),
            (remarks or {}).get(key, ""),
        )

    gangs = [gang(key, pods) for (key, _), pods in members.items()]
    gangs.sort(
        key=lambda gang_use: (gang_use.state != Use.PLANNED, -gang_use.gpus, -gang_use.pods, gang_use.name)
    )
    ordered = sorted(
        nodes.values(), key=lambda n: [(part == UNLABELLED, natural(part)) for part in (*n.path, n.node.name)]
    )
    holds = [gang_use for gang_use in gangs if gang_use.state == Use.HELD]
    return ClusterMap(
        levels, Domain((), ordered), [gang_use for gang_use in gangs if gang_use.state != Use.HELD], holds
    )


def _agreeing(columns: Iterable[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    for values in columns:
        if len(set(values)) > 1:
            return
        yield values


def _use_of(node_pod: NodePod) -> Use:
    if node_pod.booked:
        return Use.BOOKED
    return Use.BATCH if node_pod.workload_class is WorkloadClass.BATCH else Use.SERVICE


def _node_use(node: Node, levels: Levels, pods: list[tuple[Use, NodePod]]) -> NodeUse:
    gpus = accelerators_in(node.allocatable)
    asked: Counter[Use] = Counter()
    requested: Counter[str] = Counter()
    for use, pod in pods:
        asked[use] += pod.shape.accelerators if gpus else pod.shape.requests.get("cpu", 0)
        for name, amount in pod.shape.requests.items() if use is not Use.HELD else ():
            requested[name] += amount
    parts: Counter[Use] = Counter()
    left = gpus or node.allocatable.get("cpu", 0)
    for use in (*TAKEN, Use.HELD):
        parts[use] = min(asked[use], left)
        left -= parts[use]
    served, short_of = _served(node, gpus, requested) if gpus and node.usable else (left, "")
    parts[Use.STRANDED] = max(left - served, 0)
    parts[Use.FREE if node.usable else Use.UNUSABLE] = left - parts[Use.STRANDED]
    working = any(pod.workload_class is not WorkloadClass.SYSTEM for _, pod in pods)
    is_held = any(use is Use.HELD for use, _ in pods)
    return NodeUse(
        node,
        tuple((domain_path(node, levels, key) or (UNLABELLED,))[-1] for key in levels),
        gpus,
        +parts,
        requested,
        short_of if parts[Use.STRANDED] else "",
        is_idle=node.usable and not is_held and (parts[Use.FREE] == gpus if gpus else not working),
        is_held=is_held,
        gangs=tuple(dict.fromkeys((pod.shape.namespace, pod.workload) for _, pod in pods if pod.workload)),
    )


def _served(node: Node, gpus: int, requested: Counter[str]) -> tuple[int, str]:
    """How many GPUs the node's free CPU, memory and pod slots could serve, and which sets that limit."""
    limits = [
        (max(size - requested[name], 0) * gpus * _GPU_NEEDS_ONE_IN // size, name)
        for name in ("cpu", "memory")
        if (size := node.allocatable.get(name, 0))
    ]
    return min([*limits, (gpus if requested[PODS] < node.allocatable.get(PODS, 0) else 0, PODS)])
