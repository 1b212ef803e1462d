"""Pods of a plan that have no slot in it, and must not take room that is promised to others."""

from collections import Counter
from collections.abc import Hashable, Iterator

from muster.classify import class_of_pod
from muster.model.operators import JOB_INDEX
from muster.model.residents import Resident
from muster.model.workload import Workload
from muster.planner.effects import Key
from muster.planner.members import Member
from muster.planner.slots import Seating
from muster.planner.world import World


def without_doubles(workload: Workload, seating: Seating, surplus: list[Member]) -> list[Member]:
    """Less the pods that a Job has made twice. It deletes one of the two, and may keep the one with no slot.

    A lone Job never wants more pods than its plan has. A restarted JobSet can, so there the index decides.
    """
    if not surplus:
        return []
    is_lone_job = any(owner.kind == "Job" for owner in workload.owners)

    def task_of(pod: Member) -> Hashable:
        index = pod.raw["metadata"].get("labels", {}).get(JOB_INDEX, pod.uid)
        return pod.lineage[1:], None if is_lone_job else index

    seated = {task_of(pod) for pod in seating.holders.values() if pod.controlled}
    return [pod for pod in surplus if task_of(pod) not in seated]


def booking_for(world: World, pod: Member, node: str, key: Hashable, workload: str = "") -> Resident:
    shape = world.shape_of(pod.raw)
    return Resident(key, node, shape, class_of_pod(pod.raw), booked=True, workload=workload)


def extra_bookings(world: World, owner: Key, seating: Seating) -> Iterator[Resident]:
    """For a Job's second pod of one index, or a replacement that comes before the old pod has gone.

    One that does not fit will not be bound. A booking for it would only break the plans around it.
    """
    taken: dict[str, Counter[str]] = {}
    for pod, name in seating.extras.items():
        if pod.counted or pod.refusal or (node := world.cluster.node(name)) is None:
            continue
        if name not in taken:
            taken[name] = _taken(world, seating, name)
        booking = booking_for(world, pod, name, (owner, pod.key), owner[1])
        requests = booking.shape.requests
        if all(taken[name][each] + requests[each] <= node.allocatable.get(each, 0) for each in requests):
            taken[name].update(requests)
            yield booking


def _taken(world: World, seating: Seating, node: str) -> Counter[str]:
    """By the node's pods and the gang's own on their way there. kube-scheduler knows of no bookings."""
    shapes = [each.shape for each in world.cluster.residents.on(node) if not each.booked]
    coming = (seating.holders[slot] for slot, where in seating.located.items() if where == node)
    shapes += [world.shape_of(pod.raw) for pod in coming if not pod.counted]
    total = Counter[str]()
    for shape in shapes:
        total.update(shape.requests)
    return total
