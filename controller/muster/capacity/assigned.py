"""The room that Kueue's topology-aware scheduling has given away, and in which no pod or slot is yet."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from muster.api import keys
from muster.cache.cache import Cache
from muster.cache.pins import node_with_hostname
from muster.cache.writes import Key
from muster.capacity.assumed import AssumedPlacement
from muster.classify import class_of_object
from muster.gangs import elastic
from muster.model.cluster import Cluster
from muster.model.errors import InputError
from muster.model.node_pods import NodePod
from muster.model.shape import PodShape
from muster.model.workload import Workload


class AssignedKey(NamedTuple):
    owner: Key
    pod_set: str
    node: str
    number: int
    """Among the podSet's pods on that node, from 0."""


def assigned_room(cache: Cache, workload: Workload, assumed: AssumedPlacement | None) -> Iterator[NodePod]:
    """As Kueue counts it: by requests alone, and also where a pod has ended, since the next may go there."""
    pod_sets = [pod_set for pod_set in workload.pod_sets if pod_set.is_placed_by_kueue]
    # The pods of an elastic job name only its first slice.
    if not pod_sets or "Evicted" in workload.conditions or elastic.is_later_slice(workload):
        return
    cluster = cache.cluster
    bound = [pod for pod in cluster.node_pods.of_workload(*workload.key) if not pod.booked]
    covered = Counter((pod.shape.labels.get(keys.KUEUE_PODSET), pod.node) for pod in bound)
    if assumed:
        covered.update((slot[0], assumed.plan.node(slot)) for slot in assumed.slots.unbound())
    for pod_set in (pod_set for pod_set in pod_sets if pod_set.remaining_count):
        hostnames = Counter(domain.get(keys.HOSTNAME, "") for domain in pod_set.assigned_domains())
        missing = [
            AssignedKey(workload.key, pod_set.name, node, number)
            for hostname, count in hostnames.items()
            if (node := node_with_hostname(cluster, hostname))
            for number in range(covered[pod_set.name, node], count)
        ]
        if not missing:
            continue
        with suppress(InputError):  # planning reports that
            asked = cache.shape_to_be(
                pod_set.template, workload.namespace, PodShape().labels, claims_exist=False
            )
            shape = PodShape(workload.namespace, requests=asked.requests)
            kind = bound[0].workload_class if bound else class_of_object(workload.raw)
            yield from (
                NodePod(key, key.node, shape, kind, booked=True, workload=workload.name) for key in missing
            )


def assigned_to(cluster: Cluster, owner: Key) -> dict[AssignedKey, NodePod]:
    """The Workload's own such bookings, which are not in the way of its plan."""
    return {pod.key: pod for pod in cluster.node_pods.of_workload(*owner) if isinstance(pod.key, AssignedKey)}
