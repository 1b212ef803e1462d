"""Keeps a gang off the nodes that have refused the likes of its pods."""

from collections.abc import Collection, Mapping

from muster.model.gang import Gang
from muster.model.selectors import NodeRule, NodeTerm


def avoiding(gang: Gang, nodes: Mapping[str, Collection[str]]) -> Gang:
    """`nodes` are by podSet."""
    for pod_set, names in nodes.items():
        if names:
            rule = NodeRule("the nodes that have not refused it", (NodeTerm.by_name("NotIn", names),))
            gang = gang.restricted(rule, [pod_set])
    return gang
