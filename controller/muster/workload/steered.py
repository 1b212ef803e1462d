"""What Muster has put on a Workload or its Job: whether that still holds, and how it is taken off."""

from muster.api import keys
from muster.cache import checks, steering
from muster.model.fields import Fields
from muster.model.parking import is_parked, read_parking
from muster.workload.decision import Decision
from muster.workload.info import WorkloadInfo
from muster.workload.phase import Phase
from muster.workload.state import ClusterState


def is_let_in(info: WorkloadInfo) -> bool:
    """Whether Muster has let it in for the reservation that it has, or is to get."""
    has_mark = keys.PARKING in Fields(info.workload.raw)["metadata"]["annotations"]
    return has_mark and read_parking(info.workload.raw).evictions == checks.evictions(info.workload)


def is_steered(state: ClusterState, info: WorkloadInfo) -> bool:
    """Whether Muster has ruled out flavors for it, or lowered its count."""
    job = state.cache.job_of(info.workload)
    return bool(job and job.lowered) or _skips_flavors(info)


def is_outdated(state: ClusterState, info: WorkloadInfo) -> bool:
    """Whether its flavors or its count were chosen for an earlier reservation."""
    return is_steered(state, info) and not is_let_in(info)


def awaits_queue(state: ClusterState, info: WorkloadInfo) -> bool:
    """Whether it stays parked until its queue exists, since Kueue might then evict for it at once."""
    cache = state.cache
    if state.shadow or info.phase is not Phase.PARKED:
        return False
    labels = cache.cluster.node_pods.namespace_labels.get(info.key[0], {})
    is_missing = cache.cluster_queue_of(info.workload) not in cache.queues.queues
    return is_missing and labels.get(keys.ENABLED_LABEL) == "true"


def drop_stale_label(decision: Decision) -> None:
    """Unlabels one that its user has let in, lest a later pause be taken for parking."""
    workload = decision.info.workload
    if checks.is_deactivated(workload) or keys.PARKED not in Fields(workload.raw)["metadata"]["labels"]:
        return
    if "QuotaReserved" in workload.conditions:
        decision.writes.append(steering.drop_label(workload))
    else:
        decision.writes.append(steering.unpark(workload, {}, 0))


def release(decision: Decision) -> None:
    """Undoes all steering of a Workload that is not Muster's to steer. A user's pause stays."""
    info, job = decision.info, decision.state.cache.job_of(decision.info.workload)
    has_quota = "QuotaReserved" in info.workload.conditions
    decision.update(is_nominee=False, is_blocking=False)
    if not info.awaits_plan:
        decision.update(wait=None)
    if job and job.lowered and not has_quota:
        decision.writes += [steering.restore(job)] if job.is_suspended else []
    elif is_parked(info.workload.raw) or (_skips_flavors(info) and not has_quota):
        decision.writes.append(steering.release(info.workload, active=not checks.is_paused(info.workload)))


def keep_requeues(decision: Decision) -> None:
    """Gives one that has been let in the count of requeues that Kueue cleared while it was parked."""
    info = decision.info
    if is_let_in(info) and not checks.is_deactivated(info.workload):
        decision.writes += filter(None, [steering.restore_requeues(info.workload)])


def _skips_flavors(info: WorkloadInfo) -> bool:
    return any(pod_set.skipped for pod_set in info.workload.pod_sets)
