"""The areas around a growing gang's pods, in which its new pods had best go."""

from collections.abc import Iterator

from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.levels import Levels, domain_labels
from muster.model.selectors import NodeRule, NodeTerm, Selector


def areas(cluster: Cluster, gang: Gang, levels: Levels) -> Iterator[NodeRule]:
    """The nodes that have its pods, and then their domains, narrowest level first."""
    names = sorted({name for name in gang.fixed_slots.values() if name})
    if not (nodes := [node for name in names if (node := cluster.node(name))]):
        return
    terms = {NodeTerm.by_name("In", names): None}
    yield NodeRule("the nodes of its running pods", tuple(terms))
    for level in reversed(levels):
        domains = filter(None, (domain_labels(node, levels, level) for node in nodes))
        terms |= {NodeTerm(Selector.of(labels)): None for labels in domains}
        yield NodeRule("the domains of its running pods", tuple(terms))
