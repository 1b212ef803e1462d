"""Pods that belong to no current plan. None may stay gated without cause."""

from muster.cache.checks import is_admitted
from muster.cache.pods import ManagedPod
from muster.cache.writes import Write
from muster.gangs.groups import group_named_by
from muster.gangs.required import selector_for_unpinned
from muster.model.fields import Fields
from muster.model.workload import Workload
from muster.workload.info import WorkloadInfo
from muster.workload.state import ClusterState

GRACE_SECONDS = 5.0
"""How long a pod whose plan has ended, or has no slot for it, is left for its owner to delete."""
_STOPPING_SECONDS = 60.0
"""The same once its Workload has gone. Kueue then stops the job, and a pod let go first has no quota."""


def grace_for(pod: ManagedPod, *, has_workload: bool) -> float:
    if not pod.plan:
        return 0.0
    return _STOPPING_SECONDS if pod.controlled and not has_workload else GRACE_SECONDS


def release(state: ClusterState, pod: ManagedPod) -> Write | None:
    """The write that lifts an orphan's gate, unless it is about to be deleted or could leave its domain."""
    info = state.workloads.get((pod.key[0], pod.workload)) if pod.plan else None
    # Its Workload was evicted. Quota may be reserved again before the pod is deleted.
    if info and (not is_admitted(info.workload) or is_stale(pod, info)):
        return None
    # A Job deletes a pod too many itself, and its count of finished pods may be seen before they are.
    if info and is_run_by_jobs(info.workload) and _is_of_earlier_plan(pod, info):
        return None
    others = state.cache.pods.of_plan(pod.key[0], pod.plan)
    names = (other.node for other in others if other.pod_set == pod.pod_set and not other.ended)
    neighbour = next((node.labels for name in names if name and (node := state.cluster.node(name))), None)
    domain = selector_for_unpinned(pod.raw, neighbour)
    return None if domain is None else state.cache.pods.release(pod, within=domain)


def stale_pods(state: ClusterState, info: WorkloadInfo) -> list[ManagedPod]:
    """Unbound pods of an earlier plan that the job keeps in place of pods of this one.

    A job's controller that looks only after the next admission sees no stop, and keeps its pods.
    """
    return [pod for pod in state.cache.pods.of_workload(info.key) if is_stale(pod, info)]


def is_stale(pod: ManagedPod, info: WorkloadInfo) -> bool:
    if info.assumed is None or not _is_of_earlier_plan(pod, info):
        return False
    is_group = bool(group_named_by(Fields(info.workload.raw)))
    return is_group or pod.pod_set in info.assumed.slots.short


def is_run_by_jobs(workload: Workload) -> bool:
    return any(owner.kind in ("Job", "JobSet", "TrainJob") for owner in workload.owners)


def _is_of_earlier_plan(pod: ManagedPod, info: WorkloadInfo) -> bool:
    assumed, workload = info.assumed, info.workload
    if assumed is None or pod.plan in ("", assumed.spec.plan) or pod.node or pod.ended:
        return False
    if group_named_by(Fields(workload.raw)):  # the write that started it was seen only after an eviction
        return pod.gated
    has_job = any(owner.kind not in ("Pod", "Workload") for owner in workload.owners)
    return has_job and pod.controlled and pod.may_be_of(workload)
