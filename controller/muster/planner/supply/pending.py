"""Keeps a pending pod for each node that an order lacks.

kube-scheduler gives a node to any pod that fits, whichever order the node counts for, and anyone may delete a
pod. An autoscaler adds nodes only for the pods that are left.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from muster.api.provisioning import Method
from muster.model.fields import Fields
from muster.planner.supply.census import mark_of
from muster.planner.supply.objects import POD, Name
from muster.planner.supply.orders import Order, on_their_way

Asking = Mapping[str, Counter[str]]
"""How many nodes are being asked for, by order and shape."""


def asking(order: Order, existing: Mapping[Name, Fields], made: Collection[Name]) -> Counter[str]:
    """A pod asks if it is pending, yet to be made, or on a node that may still count for the order."""
    if order.method is not Method.PLACEHOLDER_PODS:
        return on_their_way([order])
    found: Counter[str] = Counter()
    for name, line in order.pod_names().items():
        if (pod := existing.get((POD, name))) is None:
            found[line.shape] += (POD, name) not in made
        elif "deletionTimestamp" not in pod["metadata"]:
            node = pod["spec"].text("nodeName")
            found[line.shape] += not node or mark_of(node) not in (order.seen or ())
    return found


def unasked(orders: Sequence[Order], asked: Asking) -> Counter[str]:
    """The nodes that the orders lack and have no pod for."""
    return sum((on_their_way([each]) - asked[each.name] for each in orders), Counter[str]())


def handed_over(orders: Sequence[Order], asked: Asking) -> list[Order]:
    """An order with pods to spare takes over the nodes that another has no pod for, with their timeout."""
    current = {each.name: each for each in orders}
    for giver in (each.name for each in orders if unasked([each], asked)):
        for taker in current:
            old, new = current[giver], current[taker]
            if moved := unasked([old], asked) & (asked[taker] - on_their_way([new])):
                current[giver] = _resized(old, nodes={shape: -n for shape, n in moved.items()})
                current[taker] = _resized(new, nodes=moved).revised(expires=max(old.expires, new.expires))
    return list(current.values())


def made_up(order: Order, lost: Counter[str], needed: Counter[str]) -> Order:
    """With a new pod for each of its `lost` nodes that is `needed`, and without the others."""
    return _resized(order, nodes={shape: -n for shape, n in (lost - needed).items()}, pods=lost & needed)


def _resized(order: Order, nodes: Mapping[str, int], pods: Mapping[str, int] | None = None) -> Order:
    lines = []
    for line in order.lines:
        more_nodes, more_pods = nodes.get(line.shape, 0), (pods or {}).get(line.shape, 0)
        lines.append(
            line.model_copy(update={"nodes": line.nodes + more_nodes, "pods": line.pods + more_pods})
        )
    return order.revised(lines=lines)
