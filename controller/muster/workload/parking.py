"""A Workload that has no quota: whether Kueue's scheduler may see it, and with which flavors and count.

Kueue chooses flavors, counts and victims by quota alone. So Muster looks first at any Workload that is
parked, could make Kueue evict, or waits where gangs lack room. It stays parked until it is nominated.
"""

from dataclasses import replace

from muster.api import keys
from muster.api.provisioning import Method
from muster.cache import checks, steering
from muster.cache.checks import State
from muster.gangs.build import Unplannable
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.parking import Parking, PartialJob, is_parked, read_parking
from muster.quota.assignments import has_only_topologies
from muster.quota.queues import is_stopped
from muster.scheduling.admitted import name_of
from muster.scheduling.options import Nomination
from muster.workload import gangs, holding, queue_order, waiting
from muster.workload.decision import Decision, requeue_delay
from muster.workload.info import WorkloadInfo
from muster.workload.state import ClusterState

_FREE_TRIES = 2
"""How often in a row a Workload may be let in in vain before it has to wait between tries."""
_CALM_SECONDS = 30.0


def without_quota(decision: Decision) -> None:
    state, info = decision.state, decision.info
    decision.update(is_nominee=False, is_blocking=False)
    if checks.is_paused(info.workload) or not state.may_park(info):
        release(decision)
    elif is_parked(info.workload.raw):
        _parked(decision)
    elif _has_outdated_steering(state, info):
        decision.writes.append(steering.park(info.workload, state.now))
    elif keys.PARKED in Fields(info.workload.raw)["metadata"]["labels"]:  # its user has let it in
        decision.writes.append(steering.unpark(info.workload, {}, 0))
    elif _is_let_in(info) or info.is_among_parked or could_preempt(state, info):
        _in_kueues_queue(decision)


def release(decision: Decision) -> None:
    """Leaves no trace of Muster's on a Workload that is not Muster's to steer. A user's pause stays."""
    info, job = decision.info, decision.state.cache.job_of(decision.info.workload)
    has_quota = "QuotaReserved" in info.workload.conditions
    decision.update(is_nominee=False, is_blocking=False)
    if not info.awaits_plan:
        decision.update(wait=None)
    if job and job.lowered and not has_quota:
        decision.writes += [steering.restore(job)] if job.is_suspended else []
    elif is_parked(info.workload.raw) or (
        not has_quota and any(pod_set.skipped for pod_set in info.workload.pod_sets)
    ):
        decision.writes.append(steering.release(info.workload, active=not checks.is_paused(info.workload)))


def before_requeue(decision: Decision) -> None:
    """One that has been evicted is parked before Kueue queues it again, if it must be looked at."""
    state, info = decision.state, decision.info
    needs_a_look = _is_steered(state, info) or could_preempt(state, info)
    if needs_a_look and not checks.is_deactivated(info.workload) and state.may_park(info):
        decision.writes.append(steering.park(info.workload, state.now))


def reason_to_give_way(state: ClusterState, info: WorkloadInfo) -> str:
    """Why a Workload must give back the quota that it has just got, even if it has room."""
    if not (state.blocking.get(info.queue) or state.holds or _is_steered(state, info)) or not state.may_park(
        info
    ):
        return ""
    if _has_outdated_steering(state, info):
        return "its flavors and its number of pods are to be chosen again"
    if queue_order.blocker_of(state, info):
        return _behind(info)
    if claimant := queue_order.claimant_of(state, info):
        return f"{name_of(claimant)} comes first, and needs the quota"
    return ""


def could_preempt(state: ClusterState, info: WorkloadInfo) -> bool:
    """Whether Kueue might evict for it without a look at the nodes."""
    tree = state.cache.queues
    queue = tree.queues.get(info.queue)
    if queue is None or not queue.preempts_at(info.workload.priority, tree.lowest_priority):
        return False
    return not has_only_topologies(queue, state.cache.catalog)


def drop_stale_label(decision: Decision) -> None:
    """From one that has got quota since its user activated it."""
    workload = decision.info.workload
    is_labelled = keys.PARKED in Fields(workload.raw)["metadata"]["labels"]
    if is_labelled and "QuotaReserved" in workload.conditions and not checks.is_deactivated(workload):
        decision.writes.append(steering.drop_label(workload))


def keep_requeues(decision: Decision) -> None:
    info = decision.info
    if _is_let_in(info) and not checks.is_deactivated(info.workload):
        decision.writes += filter(None, [steering.restore_requeues(info.workload)])


def _parked(decision: Decision) -> None:
    state, info = decision.state, decision.info
    job, parking = state.cache.job_of(info.workload), read_parking(info.workload.raw)
    decision.update(verdict=None)
    if why := _why_kueue_waits(decision, parking):
        _rest(decision, why)
        return
    decision.update(is_blocking=True)
    if queue_order.blocker_of(state, info):
        _rest(decision, _behind(info))
        return
    nomination = info.wait.attempt.remedy.nomination if info.wait else None
    if job and job.lowered and not (nomination and job.parallelism == job.lowered[1]):
        decision.update(wait=None, hold=None)
        decision.writes += [steering.restore(job)] if job.is_suspended else []
    elif job and job.pods != info.workload.pod_sets[0].spec_count:  # Kueue is about to follow the Job
        decision.update(is_nominee=bool(nomination), is_blocking=not nomination)
    elif not _seek_nomination(decision):
        decision.writes += [] if decision.info.is_nominee else [steering.release(info.workload, active=True)]
    elif nomination is None:
        waiting.stay_parked(decision)
    else:
        decision.update(is_blocking=False)
        _let_in(decision, nomination, job, parking)


def _let_in(decision: Decision, nomination: Nomination, job: PartialJob | None, parking: Parking) -> None:
    state, info = decision.state, decision.info
    not_before = parking.at + _delay(info, parking)
    if not _has_free_quota(state, info, nomination) or holding.has_victims_to_evict(state, info):
        waiting.stay_parked(decision)
    elif state.now < not_before:
        decision.wake(not_before)
    elif job and (pods := _lowered_count(info, nomination)):
        decision.writes += [steering.lower(job, pods)] if job.is_suspended else []
    else:
        tries = parking.tries if state.now < not_before + _CALM_SECONDS or _orders_nodes(info) else 0
        decision.writes.append(steering.unpark(info.workload, nomination.skipped, tries))


def _in_kueues_queue(decision: Decision) -> None:
    """It stays there while it is nominated just as it stands."""
    state, info = decision.state, decision.info
    may_evict = could_preempt(state, info)
    if _why_kueue_waits(decision, Parking()) or queue_order.blocker_of(state, info):
        decision.update(wait=None)
        is_right = not may_evict and not _is_steered(state, info)
    elif not _seek_nomination(decision):
        return
    elif info.wait and (nomination := info.wait.attempt.remedy.nomination):
        is_as_nominated = not (
            state.cache.job_of(info.workload) and _lowered_count(info, nomination)
        ) and all(
            pod_set.skipped == nomination.skipped.get(pod_set.name, frozenset())
            for pod_set in info.workload.pod_sets
        )
        is_right = is_as_nominated and (not may_evict or _has_free_quota(state, info, nomination))
    else:
        is_right = False
    if not is_right:
        decision.update(is_passed_over=False)
        decision.writes.append(steering.park(info.workload, state.now))


def _seek_nomination(decision: Decision) -> bool:
    """Whether it has been solved. One that Muster would not plan is no nominee."""
    state, info = decision.state, decision.info
    decision.update(is_nominee=True)
    if info.wait:
        if (due := gangs.may_order_at(info)) > info.wait.attempt.at and decision.is_past(due):
            decision.update(wait=replace(info.wait, attempt=replace(info.wait.attempt, generation=-1)))
        return True
    try:
        gangs.gang_to_place(state, info)
    except Unplannable:
        decision.update(is_nominee=False)
        return False
    except InputError:  # the solve says so
        pass
    decision.wants_plan = not gangs.pods_are_missing(decision)
    return False


def _rest(decision: Decision, why: str) -> None:
    decision.update(wait=None, hold=None)
    decision.answer(State.PENDING, f"Parked: {why}")


def _why_kueue_waits(decision: Decision, parking: Parking) -> str:
    """What would keep it from quota whatever is free, so that nothing may be evicted for it."""
    cache, info = decision.state.cache, decision.info
    root, queue = Fields(info.workload.raw), cache.queues.queues[info.queue]
    local = cache.catalog.get("LocalQueue", info.workload.local_queue, info.key[0]) or Fields(None)
    labels = {
        **cache.cluster.node_pods.namespace_labels.get(info.key[0], {}),
        "kubernetes.io/metadata.name": info.key[0],
    }
    reasons = {
        condition.text("type"): condition.text("reason") for condition in root["status"].each("conditions")
    }
    if queue.is_stopped or is_stopped(local["spec"]):
        return "its queue is not active"
    if not queue.namespaces.matches(labels):
        return f"ClusterQueue {queue.name} does not select its namespace"
    is_held = (
        reasons.get("QuotaReserved") == "OnHold" or "WaitingForReplacementPods" in info.workload.conditions
    )
    if is_held or root["metadata"]["annotations"].text(keys.KUEUE_ADMISSION_GATE):
        return "Kueue is told not to admit it yet"
    if decision.state.now < (
        due := parking.requeue_at or root["status"]["requeueState"].timestamp("requeueAt") or 0
    ):
        decision.wake(due)
        return f"it may be queued again at {checks.timestamp(due)}"
    return ""


def _has_free_quota(state: ClusterState, info: WorkloadInfo, nomination: Nomination) -> bool:
    """Whether Kueue, which also counts the reservations that are about to be given back, need not evict."""
    if nomination.assignment is None or nomination.by_kueue:
        return True
    return state.reserved.quota(state.cache.queues).fits(info.queue, nomination.assignment.usage)


def _lowered_count(info: WorkloadInfo, nomination: Nomination) -> int:
    """The pods that it is nominated with, if they are fewer than it asks for now."""
    pods = nomination.assignment.counts[0] if nomination.assignment else 0
    return pods if pods < info.workload.pod_sets[0].wanted_count else 0


def _delay(info: WorkloadInfo, parking: Parking) -> float:
    if parking.tries <= _FREE_TRIES:
        return 0.0
    return (
        2.0
        if _orders_nodes(info)
        else requeue_delay(info.policy.waiting, parking.tries - _FREE_TRIES - 1, info.workload.uid)
    )


def _orders_nodes(info: WorkloadInfo) -> bool:
    return info.policy.provisioning.method is not Method.NONE


def _is_let_in(info: WorkloadInfo) -> bool:
    """Whether Muster has let it in for the reservation that it has, or is to get."""
    has_mark = keys.PARKING in Fields(info.workload.raw)["metadata"]["annotations"]
    return has_mark and read_parking(info.workload.raw).evictions == checks.evictions(info.workload)


def _is_steered(state: ClusterState, info: WorkloadInfo) -> bool:
    job = state.cache.job_of(info.workload)
    return bool(job and job.lowered) or any(pod_set.skipped for pod_set in info.workload.pod_sets)


def _has_outdated_steering(state: ClusterState, info: WorkloadInfo) -> bool:
    return _is_steered(state, info) and not _is_let_in(info)


def _behind(info: WorkloadInfo) -> str:
    return f"an earlier Workload cannot start, and ClusterQueue {info.queue} is StrictFIFO"
