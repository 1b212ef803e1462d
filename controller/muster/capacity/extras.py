"""Pods of a plan that have no slot in it, and must not take room that is promised to others."""

from collections import Counter
from collections.abc import Hashable, Iterator

from muster.cache.cache import Cache
from muster.cache.pods import ManagedPod
from muster.cache.writes import Key
from muster.capacity.slots import SlotAssignment
from muster.classify import class_of_pod
from muster.model.node_pods import NodePod
from muster.model.operators import JOB_INDEX
from muster.model.workload import Workload


def without_doubles(
    workload: Workload, seating: SlotAssignment, surplus: list[ManagedPod]
) -> list[ManagedPod]:
    """Less the pods that a Job has made twice. It deletes one of the two, and may keep the one with no slot.

    A lone Job never wants more pods than its plan has. A restarted JobSet can, so there the index decides.
    """
    if not surplus:
        return []
    is_lone_job = any(owner.kind == "Job" for owner in workload.owners)

    def task_of(pod: ManagedPod) -> Hashable:
        index = pod.raw["metadata"].get("labels", {}).get(JOB_INDEX, pod.uid)
        return pod.lineage[1:], None if is_lone_job else index

    seated = {task_of(pod) for pod in seating.holders.values() if pod.controlled}
    return [pod for pod in surplus if task_of(pod) not in seated]


def booking_for(cache: Cache, pod: ManagedPod, node: str, key: Hashable, workload: str = "") -> NodePod:
    shape = cache.shape_of(pod.raw)
    return NodePod(key, node, shape, class_of_pod(pod.raw), booked=True, workload=workload)


def extra_bookings(cache: Cache, owner: Key, seating: SlotAssignment) -> Iterator[NodePod]:
    """For a Job's second pod of one index, or a replacement that comes before the old pod has gone.

    One that does not fit will not be bound. A booking for it would only break the plans around it.
    """
    taken: dict[str, Counter[str]] = {}
    for pod, name in seating.extras.items():
        if pod.counted or pod.refusal or (node := cache.cluster.node(name)) is None:
            continue
        if name not in taken:
            taken[name] = _taken(cache, seating, name)
        booking = booking_for(cache, pod, name, (owner, pod.key), owner[1])
        requests = booking.shape.requests
        if all(taken[name][each] + requests[each] <= node.allocatable.get(each, 0) for each in requests):
            taken[name].update(requests)
            yield booking


def _taken(cache: Cache, seating: SlotAssignment, node: str) -> Counter[str]:
    """By the node's pods and the gang's own on their way there. kube-scheduler knows of no bookings."""
    shapes = [each.shape for each in cache.cluster.node_pods.on(node) if not each.booked]
    coming = (seating.holders[slot] for slot, where in seating.located.items() if where == node)
    shapes += [cache.shape_of(pod.raw) for pod in coming if not pod.counted]
    total = Counter[str]()
    for shape in shapes:
        total.update(shape.requests)
    return total
