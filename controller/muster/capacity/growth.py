"""What a later slice of an elastic job has already, and what it adds."""

from collections.abc import Mapping
from dataclasses import replace

from muster.cache import checks
from muster.cache.cache import Cache
from muster.cache.slices import predecessor
from muster.cache.writes import Key
from muster.capacity.slots import assign_slots
from muster.gangs import elastic
from muster.gangs.groups import is_extra
from muster.model.gang import Gang, Slot
from muster.model.workload import Workload, WorkloadPodSet

Filled = Mapping[Slot, str | None]


def awaits_handover(cache: Cache, workload: Workload) -> bool:
    """Whether the job's pods are still those of the slice before, which Kueue is about to finish."""
    is_replacing = elastic.is_later_slice(workload) and "QuotaReserved" in workload.conditions
    return is_replacing and predecessor(workload) in cache.workloads


def as_asked(cache: Cache, workload: Workload) -> Workload:
    """A slice without quota needs only that of the pods which it adds, on the flavors of the slice before."""
    running = None if "QuotaReserved" in workload.conditions else replaced_by(cache, workload)
    if running is None or not checks.reservation_of(running):
        return workload
    before = {pod_set.name: pod_set for pod_set in running.pod_sets}

    def added(pod_set: WorkloadPodSet) -> WorkloadPodSet:
        old = before.get(pod_set.name, replace(pod_set, remaining_count=0))
        count = max(pod_set.wanted_count - old.remaining_count, 0)
        return replace(pod_set, wanted_count=count, only_flavors=old.flavors)

    return replace(workload, pod_sets=tuple(map(added, workload.pod_sets)))


def with_due_slots(cache: Cache, workload: Workload, gang: Gang) -> Gang:
    """The gang with only those slots open for which a pod is still to come."""
    return with_slots(gang, workload, filled_slots(cache, workload))


def with_slots(gang: Gang, workload: Workload, filled: Filled | None) -> Gang:
    if filled is None:
        # Pods that finished before a requeue do not come again. Which ranks they had is not known.
        return replace(gang, fixed_slots=workload.spare_slots())
    return replace(gang, fixed_slots=filled, grows=True)


def filled_slots(cache: Cache, workload: Workload) -> Filled | None:
    """The slots of a growing job for which no pod is to come, with their nodes. None for any other."""
    if not elastic.grows_running_job(workload):
        return None
    workload = cache.workloads.get(workload.key, workload)  # with all of its pods, whatever quota it asks for
    pods = cache.pods.planned_for(replaced_by(cache, workload) or workload, elastic.plan_id(workload, ""))
    settled = [pod for pod in pods if pod.ended or cache.pods.location(pod)]
    unplanned = {pod_set.name: [""] * pod_set.count for pod_set in workload.pod_sets}
    slots = assign_slots(workload, unplanned, settled, cache.pods.location, lambda _: False)
    every = ((name, rank) for name, nodes in unplanned.items() for rank in range(len(nodes)))
    due = set(slots.expected)
    return {slot: slots.located.get(slot) for slot in every if slot not in due}


def grown_by(workload: Workload) -> list[Key]:
    """The Workloads of the running job that it adds pods to: as a later slice, or as a group's extra pod."""
    if is_extra(workload):
        return [(workload.namespace, owner.name) for owner in workload.owners if owner.kind == "Workload"]
    before = predecessor(workload)
    return [before, workload.key] if before and elastic.grows_running_job(workload) else []


def replaced_by(cache: Cache, workload: Workload) -> Workload | None:
    """The slice before this one, until Kueue has finished it."""
    key = predecessor(workload)
    return cache.workloads.get(key) if key else None
