"""Keeps a pending pod for each node that an order lacks.

kube-scheduler gives a node to any pod that fits, whichever order the node counts for, and anyone may delete a
pod. An autoscaler adds nodes only for the pods that are left.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from muster.api.provisioning import Method
from muster.model.fields import Fields
from muster.provisioning.nodes import NodesByShape, name_hash
from muster.provisioning.objects import POD, Name
from muster.provisioning.requests import NodeRequest, NodeRequestItem, on_their_way

Asking = Mapping[str, Counter[str]]
"""How many nodes are being asked for, by order and shape."""


def asking(
    order: NodeRequest, existing: Mapping[Name, Fields], made: Collection[Name], nodes: NodesByShape
) -> Counter[str]:
    """A pod asks if it is pending, yet to be made, or on a node that may still count for the order."""
    if order.method is not Method.PLACEHOLDER_PODS:
        return on_their_way([order])
    found: Counter[str] = Counter()
    booting = {line.shape: nodes.booting(line.shape) for line in order.lines}
    for name, line in order.pod_names().items():
        if (pod := existing.get((POD, name))) is None:
            found[line.shape] += (POD, name) not in made
        elif "deletionTimestamp" not in pod["metadata"]:
            node_hash = name_hash(node) if (node := pod["spec"].text("nodeName")) else None
            may_join = node_hash in booting[line.shape] and node_hash not in order.seen
            found[line.shape] += node_hash is None or node_hash not in nodes.names or may_join
    return found


def unasked(orders: Sequence[NodeRequest], asked: Asking) -> Counter[str]:
    """The nodes that the orders lack and have no pod for."""
    return sum((on_their_way([order]) - asked[order.name] for order in orders), Counter[str]())


def handed_over(orders: Sequence[NodeRequest], asked: Asking) -> list[NodeRequest]:
    """An order with pods to spare takes over the nodes that another has no pod for, with their timeout."""
    current = {order.name: order for order in orders}
    for giver in (order.name for order in orders if unasked([order], asked)):
        for taker in current:
            old, new = current[giver], current[taker]
            if moved := unasked([old], asked) & (asked[taker] - on_their_way([new])):
                until = {line.shape: old.expiry_of(line) for line in old.lines}
                current[giver] = old.revised(lines=[_more(line, -moved[line.shape]) for line in old.lines])
                current[taker] = new.revised(lines=[_taking(new, n, moved, until) for n in new.lines])
    return list(current.values())


def made_up(order: NodeRequest, given_up: Counter[str], pods: Counter[str]) -> NodeRequest:
    """Without the nodes that are `given_up`, and with these further `pods`."""
    return order.revised(lines=[_more(line, -given_up[line.shape], pods[line.shape]) for line in order.lines])


def _taking(
    order: NodeRequest, line: NodeRequestItem, nodes: Counter[str], until: Mapping[str, float]
) -> NodeRequestItem:
    if nodes[line.shape] and until[line.shape] > order.expiry_of(line):
        line = line.model_copy(update={"expires": until[line.shape]})
    return _more(line, nodes[line.shape])


def _more(line: NodeRequestItem, nodes: int, pods: int = 0) -> NodeRequestItem:
    return line.model_copy(update={"nodes": line.nodes + nodes, "pods": line.pods + pods})
