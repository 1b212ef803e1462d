"""What a later slice of an elastic job has already, and what it adds."""

from dataclasses import replace

from muster.cache import checks
from muster.cache.cache import Cache
from muster.cache.slices import predecessor
from muster.capacity.slots import assign_slots
from muster.gangs import elastic
from muster.model.gang import Gang
from muster.model.parking import is_gated_slice
from muster.model.workload import Workload, WorkloadPodSet


def awaits_handover(cache: Cache, workload: Workload) -> bool:
    """Whether the job's pods are still those of the slice before, which Kueue is about to finish."""
    is_replacing = elastic.is_later_slice(workload) and "QuotaReserved" in workload.conditions
    return is_replacing and predecessor(workload) in cache.workloads


def as_asked(cache: Cache, workload: Workload) -> Workload:
    """A parked slice asks only for the pods that it adds, on the flavors of the slice that runs."""
    key = predecessor(workload) if is_gated_slice(workload.raw) else None
    running = cache.workloads.get(key) if key else None
    if running is None or not checks.reservation_of(running):
        return workload
    before = {pod_set.name: pod_set for pod_set in running.pod_sets}

    def added(pod_set: WorkloadPodSet) -> WorkloadPodSet:
        old = before.get(pod_set.name, replace(pod_set, remaining_count=0))
        count = max(pod_set.wanted_count - old.remaining_count, 0)
        sized = replace(pod_set, count=count, remaining_count=count, spec_count=count, wanted_count=count)
        return replace(sized, only_flavors=old.flavors)

    return replace(workload, pod_sets=tuple(map(added, workload.pod_sets)))


def with_due_slots(cache: Cache, workload: Workload, gang: Gang) -> Gang:
    """The gang with only those slots open for which a pod is still to come."""
    if not elastic.grows_running_job(workload):
        # Pods that finished before a requeue do not come again. Which ranks they had is not known.
        return replace(gang, fixed_slots=workload.spare_slots())
    pods = cache.pods.planned_for(workload, elastic.plan_id(workload, ""))
    settled = [pod for pod in pods if pod.ended or cache.pods.location(pod)]
    unplanned = {pod_set.name: [""] * pod_set.count for pod_set in workload.pod_sets}
    slots = assign_slots(workload, unplanned, settled, cache.pods.location, lambda _: False)
    every = ((name, rank) for name, nodes in unplanned.items() for rank in range(len(nodes)))
    due = set(slots.expected)
    fixed = {slot: slots.located.get(slot) for slot in every if slot not in due}
    return replace(gang, fixed_slots=fixed, grows=True)
