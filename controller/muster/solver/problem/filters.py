"""Which nodes can take a pod, and how many of it, given the residents alone."""

from collections.abc import Iterator

import numpy as np

from muster.model.cluster import LARGEST_AMOUNT, Cluster, Ints, Mask
from muster.model.node_pods import NodePod
from muster.model.podrules import PodTerm
from muster.model.shape import PodShape
from muster.solver.problem import columns
from muster.solver.problem.arrays import Task
from muster.solver.problem.device_rules import device_room
from muster.solver.problem.volume_room import VolumeRoom

TAINTED = "have a taint that it does not tolerate"


def node_filters(cluster: Cluster, shape: PodShape) -> Iterator[tuple[str, Mask]]:
    """For each rule, what the nodes that fail it have in common, and the nodes that pass."""
    yield "are cordoned or not ready", columns.flags(cluster, "usable", lambda node: node.usable)
    for rule in shape.own_rules + shape.volume_rules:
        yield f"do not match {rule.source}", columns.matching_rule(cluster, rule)
    yield TAINTED, columns.tolerated(cluster, shape.tolerations)
    for feature in shape.features:
        yield f"do not declare the feature {feature}", columns.declaring(cluster, feature)
    for port in shape.ports:
        users = cluster.node_pods.using_port(port.port)
        free = np.ones(len(cluster.nodes), bool)
        free[columns.rows_of(cluster, [u.node for u in users if any(map(port.clashes, u.shape.ports))])] = (
            False
        )
        yield f"have host port {port.port} in use", free
    for term in shape.anti_affinity:
        away = _away_from(cluster, term, cluster.node_pods.matching(term.query))
        yield f"are ruled out by its pod anti-affinity on {term.key}", away
    for term, owners in cluster.node_pods.repelling(shape):
        yield (
            f"are ruled out by a running pod's anti-affinity on {term.key}",
            _away_from(cluster, term, [*owners]),
        )
    for key in dict.fromkeys([term.key for term in shape.affinity] + [c.key for c in shape.spread if c.hard]):
        yield f"lack the label {key}", columns.label(cluster, key).codes != columns.MISSING


def obstacle(cluster: Cluster, shape: PodShape) -> str:
    """Why no node at all can take the pod, or ""."""
    taken = [claim for claim in shape.sole_claims if cluster.node_pods.using_claim(shape.namespace, claim)]
    return f"its ReadWriteOncePod claim {taken[0]} is in use" if taken else shape.obstacle


def resource_room(cluster: Cluster, resource: str, amount: int) -> Ints:
    """How many pods that each ask for `amount` fit on each node."""
    return np.maximum(cluster.free(resource), 0) // min(amount, LARGEST_AMOUNT)


def room(
    cluster: Cluster, shape: PodShape, most: int, volumes: VolumeRoom | None = None, *, pinned: bool = False
) -> Ints:
    """How many pods of this shape each row could take, up to `most`. Several calls can share `volumes`.

    If they are to be `pinned`, only those count that are sure to get their devices.
    """
    allowed = np.full(len(cluster.nodes), not obstacle(cluster, shape))
    for _, passing in node_filters(cluster, shape):
        allowed &= passing
    caps = allowed * most
    for resource, amount in shape.requests.items():
        np.minimum(caps, resource_room(cluster, resource, amount), out=caps)
    for pods in (volumes or VolumeRoom(cluster)).limits(shape).values() if shape.has_claims else ():
        np.minimum(caps, pods, out=caps)
    if demand := cluster.devices.demand_of(shape):
        np.minimum(caps, device_room(cluster, demand, caps > 0, certain=pinned), out=caps)
    return numa_room(cluster, shape, caps)


def numa_room(cluster: Cluster, shape: PodShape, caps: Ints) -> Ints:
    """Lower `caps` to what each node's kubelet would admit."""
    for name, numa in cluster.numa.items() if shape.aligned else ():
        row = cluster.rows.get(name)
        if row is not None and caps[row] and numa.tracked(shape.aligned):
            caps[row] = numa.room_for(shape.aligned, cluster.awaited_by_kubelet(name), int(caps[row]))
    return caps


def node_admits(task: Task, row: int, mix: Ints) -> bool:
    """Whether this many pods of each role get their devices, and the kubelet admits them, in every stage."""
    if task.devices and task.devices.ties_nodes and not task.devices.admits(row, mix):
        return False
    name = task.cluster.at(row).name
    if (numa := task.cluster.numa.get(name)) is None:
        return True
    for counts in (mix * task.stages).tolist():
        pods = zip((role.shape.aligned for role in task.roles), counts, strict=True)
        aligned = [pod for pod, count in pods if numa.tracked(pod) for _ in range(count)]
        if aligned and not numa.admits(aligned + task.cluster.awaited_by_kubelet(name)):
            return False
    return True


def _away_from(cluster: Cluster, term: PodTerm, pods: list[NodePod]) -> Mask:
    domains = columns.label(cluster, term.key)
    taken = columns.tally(domains, columns.rows_of(cluster, [pod.node for pod in pods]))
    return taken[domains.codes] == 0
