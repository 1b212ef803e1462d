"""The cluster's nodes by shape."""

from collections.abc import Mapping
from dataclasses import dataclass

from muster.api.placement_policy import PlacementPolicySpec
from muster.model.cluster import Cluster
from muster.model.node import Node
from muster.model.node_shapes import node_shapes
from muster.model.taints import Toleration, untolerated
from muster.provisioning.objects import digest

_MARK_LENGTH = 8


@dataclass(frozen=True, slots=True)
class NodesByShape:
    """A node goes by its mark, a digest of its name so short that all fit into one annotation."""

    shapes: Mapping[str, Node]
    names: Mapping[str, str]
    """Every node's name, by its mark."""
    known: Mapping[str, set[str]]
    present: Mapping[str, set[str]]
    """Those that can take pods."""

    def booting(self, shape: str) -> set[str]:
        """Those that cannot take pods, as when they have just come."""
        return self.known.get(shape, set()) - self.present.get(shape, set())


def nodes_by_shape(cluster: Cluster, policy: PlacementPolicySpec) -> NodesByShape:
    """A node is of the shape whose labels it has and whose size it reaches; of several, the closest."""
    shapes = node_shapes(policy)

    def count() -> NodesByShape:
        nodes = {name_hash(node.name): node for node in filter(None, cluster.nodes)}
        known: dict[str, set[str]] = {each.name: set() for each in shapes}
        present: dict[str, set[str]] = {each.name: set() for each in shapes}
        for mark, node in nodes.items():
            alike = [each for each in shapes if each.labels.items() <= node.labels.items()]
            reached = [each for each in alike if _share(each, node) <= 1]
            if shape := max(reached, key=lambda s: (len(s.labels), _share(s, node)), default=None):
                known[shape.name].add(mark)
                if node.usable and not untolerated(node.taints, tolerations_for(shape)):
                    present[shape.name].add(mark)
            elif labelled := [each for each in alike if each.labels]:  # as before its device plugin runs
                known[min(labelled, key=lambda s: (-len(s.labels), _share(s, node))).name].add(mark)
        names = {mark: node.name for mark, node in nodes.items()}
        return NodesByShape({each.name: each for each in shapes}, names, known, present)

    return cluster.memo(("census", shapes), count)


def name_hash(node: str) -> str:
    return digest(node)[:_MARK_LENGTH]


def tolerations_for(shape: Node) -> tuple[Toleration, ...]:
    return tuple(Toleration(each.key, each.value, each.effect) for each in shape.taints)


def _share(shape: Node, node: Node) -> float:
    """The largest share of any of the node's resources that the shape would take."""
    return max((n / (node.allocatable.get(name) or 0.5) for name, n in shape.allocatable.items()), default=0)
