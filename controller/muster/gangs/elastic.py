"""Kueue's elastic jobs, which get a new Workload, called a slice, each time that they are scaled up.

A running job's pod template cannot change, so all its pods carry the plan id with which it was started.
A later slice therefore plans under that id. Its slots with a pod are fixed, and only the others are solved.
"""

from muster.api import keys
from muster.cache import checks
from muster.cache.slices import predecessor
from muster.model.fields import Fields
from muster.model.workload import Workload


def is_elastic(workload: Workload) -> bool:
    return Fields(workload.raw)["metadata"]["annotations"].text(keys.KUEUE_ELASTIC) == "true"


def is_later_slice(workload: Workload) -> bool:
    """Whether it was made from a job that had started. Its templates then carry the first slice's plan."""
    return predecessor(workload) is not None and any(
        keys.KUEUE_PODSET in pod_set.template["metadata"]["labels"] for pod_set in workload.pod_sets
    )


def grows_running_job(workload: Workload) -> bool:
    """Kueue has finished the slice before this one, so a Retry would stop the pods that run."""
    return is_later_slice(workload) and not checks.evictions(workload)


def is_pinnable(workload: Workload) -> bool:
    """Whether the pods that are made from a later slice's templates wait for Muster's pin."""
    return all(
        keys.PIN_LABEL in pod_set.template["metadata"]["labels"] and not pod_set.is_placed_by_kueue
        for pod_set in workload.pod_sets
    )


def plan_id(workload: Workload, reservation: str) -> str:
    """The id of a plan for this reservation. Kueue would finish a later slice that was given a new one."""
    labels = workload.pod_sets[0].template["metadata"]["labels"]
    inherited = labels.text(keys.PLAN_LABEL) if is_later_slice(workload) else ""
    return inherited or checks.plan_id(reservation)
