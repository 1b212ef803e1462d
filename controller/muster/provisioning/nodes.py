"""The cluster's nodes by shape."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from muster.api.placement_policy import PlacementPolicySpec
from muster.api.provisioning import NodeShape
from muster.model.cluster import Cluster
from muster.model.node import Node
from muster.model.node_shapes import node_shapes
from muster.model.taints import Toleration, untolerated
from muster.provisioning.objects import digest

_HASH_LENGTH = 8


class OfferedShape(NodeShape):
    """One that the policy does not list. Such shapes overlap, so a node is of all that it reaches."""

    is_shared: bool = False
    """It is room for one pod, and the autoscaler may put that of many on one node."""


def is_shared(shapes: Iterable[NodeShape], name: str) -> bool:
    return any(isinstance(s, OfferedShape) and s.is_shared for s in shapes if s.name == name)


@dataclass(frozen=True, slots=True)
class NodesByShape:
    """A node goes by a hash of its name, so short that all fit into one annotation."""

    shapes: Mapping[str, Node]
    names: Mapping[str, str]
    """Every node's name, by its hash."""
    known: Mapping[str, set[str]]
    present: Mapping[str, set[str]]
    """Those that can take pods."""

    def booting(self, shape: str) -> set[str]:
        """Those that cannot take pods, as when they have just come."""
        return self.known.get(shape, set()) - self.present.get(shape, set())


def nodes_by_shape(cluster: Cluster, policy: PlacementPolicySpec) -> NodesByShape:
    """A node is of the shape whose labels it has and whose size it reaches; of several, the closest."""
    shapes = node_shapes(policy)
    least = {s.name for s in policy.provisioning.shapes if isinstance(s, OfferedShape)}

    def count() -> NodesByShape:
        nodes = {name_hash(node.name): node for node in filter(None, cluster.nodes)}
        known: dict[str, set[str]] = {shape.name: set() for shape in shapes}
        present: dict[str, set[str]] = {shape.name: set() for shape in shapes}
        for node_hash, node in nodes.items():
            alike = [shape for shape in shapes if shape.labels.items() <= node.labels.items()]
            reached = [shape for shape in alike if _share(shape, node) <= 1]
            closest = sorted(
                (shape for shape in reached if shape.name not in least),
                key=lambda s: (-len(s.labels), -_share(s, node)),
            )
            for shape in (*closest[:1], *(shape for shape in reached if shape.name in least)):
                known[shape.name].add(node_hash)
                if node.usable and not untolerated(node.taints, tolerations_for(shape)):
                    present[shape.name].add(node_hash)
            # As before its device plugin runs.
            if not reached and (labelled := [shape for shape in alike if shape.labels]):
                known[min(labelled, key=lambda s: (-len(s.labels), _share(s, node))).name].add(node_hash)
        names = {node_hash: node.name for node_hash, node in nodes.items()}
        return NodesByShape({shape.name: shape for shape in shapes}, names, known, present)

    return cluster.memo(("census", shapes), count)


def name_hash(node: str) -> str:
    return digest(node)[:_HASH_LENGTH]


def tolerations_for(shape: Node) -> tuple[Toleration, ...]:
    return tuple(Toleration(taint.key, taint.value, taint.effect) for taint in shape.taints)


def _share(shape: Node, node: Node) -> float:
    """The largest share of any of the node's resources that the shape would take."""
    return max((n / (node.allocatable.get(name) or 0.5) for name, n in shape.allocatable.items()), default=0)
