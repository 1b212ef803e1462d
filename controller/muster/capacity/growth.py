"""The slots that a later slice of an elastic job has filled already."""

from dataclasses import replace

from muster.cache.cache import Cache
from muster.cache.slices import predecessor
from muster.capacity.slots import assign_slots
from muster.gangs import elastic
from muster.model.gang import Gang
from muster.model.workload import Workload


def awaits_handover(cache: Cache, workload: Workload) -> bool:
    """Whether the job's pods are still those of the slice before, which Kueue is about to finish."""
    return elastic.is_later_slice(workload) and predecessor(workload) in cache.workloads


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
