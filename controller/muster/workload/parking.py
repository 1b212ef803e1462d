"""A Workload that has no quota: whether Kueue's scheduler may see it, and with which flavors and count.

Kueue chooses flavors, counts and victims by quota alone. So Muster looks first at any Workload that is
parked, could make Kueue evict, or waits where gangs lack room. It stays parked until it is nominated.
"""

from muster.cache import checks, steering
from muster.cache.checks import State
from muster.capacity import growth
from muster.gangs import elastic
from muster.gangs.build import Unplannable
from muster.model.errors import InputError
from muster.model.parking import is_gated_slice, is_parked, read_parking
from muster.quota.assignments import FlavorAssigner, has_only_topologies
from muster.scheduling.options import Nomination
from muster.workload import declined, gangs, holding, queue_order, steered, waiting
from muster.workload.decision import Decision, requeue_delay
from muster.workload.eligibility import why_kueue_refuses, why_kueue_waits
from muster.workload.info import WorkloadInfo
from muster.workload.state import ClusterState

_RECOUNT_SECONDS = 10.0
_SPARED_POLL_SECONDS = 1.0
_FREE_TRIES = 2
"""How often in a row a Workload may be let in in vain before it has to wait between tries."""
_CALM_SECONDS = 30.0
"""After this long without a nomination, its tries are forgotten."""
_ORDERING_DELAY_SECONDS = 2.0
"""The wait between tries where nodes are ordered, which has a back-off of its own."""


def without_quota(decision: Decision) -> None:
    state, info = decision.state, decision.info
    decision.update(is_nominee=False, is_blocking=False)
    if checks.is_paused(info.workload) or info.is_left_to_kueue or not state.may_park(info):
        steered.release(decision)
    elif _follows_eviction(decision):
        decision.update(wait=None, hold=None)
    elif is_parked(info.workload.raw):
        _parked(decision)
    elif steered.is_outdated(state, info):
        decision.writes.append(steering.park(info.workload, state.now))
    elif steered.is_let_in(info) or info.is_among_parked or could_preempt(state, info):
        _in_kueues_queue(decision)
    declined.notice(decision)


def before_requeue(decision: Decision) -> None:
    """One that has been evicted is parked before Kueue queues it again, if it must be looked at."""
    state, info = decision.state, decision.info
    needs_a_look = steered.is_steered(state, info) or could_preempt(state, info)
    if needs_a_look and not checks.is_deactivated(info.workload) and state.may_park(info):
        decision.writes.append(steering.park(info.workload, state.now))


def _follows_eviction(decision: Decision) -> bool:
    """Whether it is a parked slice whose job is being evicted.

    Kueue just finishes the slice before it, and stops the pods only once this one is inactive.
    """
    state, workload = decision.state, decision.info.workload
    if not (is_gated_slice(workload.raw) and elastic.grows_running_job(workload)):
        return False
    if (running := growth.replaced_by(state.cache, workload)) is None:
        decision.writes += [] if checks.is_deactivated(workload) else [steering.park(workload, state.now)]
    elif checks.is_leaving(running) or any(running.key in hold.victims for hold in state.holds.values()):
        decision.wake(state.now + _SPARED_POLL_SECONDS)
    else:
        return False
    return True


def _parked(decision: Decision) -> None:
    state, info = decision.state, decision.info
    decision.update(verdict=None)
    if why := why_kueue_waits(decision):
        _rest(decision, why)
        return
    decision.update(is_blocking=True)
    if why := why_kueue_refuses(decision) or queue_order.why_it_is_blocked(state, info):
        _rest(decision, why)
    elif _awaits_job(decision):
        return
    elif unplannable := _why_unplannable(decision):
        if isinstance(unplannable, gangs.NoFlavor) and _needs_assignment(state, info):
            queue = state.cache.queues.queues[info.queue]
            _rest(decision, FlavorAssigner(info.workload, queue, state.cache.catalog).why_none(), "No quota")
        else:
            decision.writes.append(steering.unpark(info.workload, {}, 0))
    elif _is_solved(decision):
        if (nomination := info.nomination) and (nomination.assignment or not _needs_assignment(state, info)):
            _let_in(decision, nomination)
        else:
            waiting.stay_parked(decision)


def _awaits_job(decision: Decision) -> bool:
    """Whether its Job is to get its full size back, or Kueue has yet to give the Workload the Job's size."""
    info = decision.info
    if (job := decision.state.cache.job_of(info.workload)) is None:
        return False
    is_to_start = info.nomination or (info.wait is None and info.hold and info.hold.clears)
    if job.lowered and not (is_to_start and job.parallelism == job.lowered[1]):
        decision.update(wait=None, hold=None)
        decision.writes += [steering.restore(job)] if job.is_suspended else []
        return True
    pod_set = info.workload.pod_sets[0]
    reclaimable = pod_set.spec_count - pod_set.wanted_count if job.lowered else 0
    if reclaimable > job.pods:
        decision.writes.append(steering.drop_reclaimable(info.workload))
    elif job.pods == pod_set.spec_count:
        # Kueue counts the finished pods anew just after. Until then it would admit too few.
        solved_at = info.wait.attempt.at if info.wait else 0.0
        if not reclaimable or decision.is_past(solved_at + _RECOUNT_SECONDS):
            return False
    decision.update(is_nominee=info.nomination is not None)
    return True


def _let_in(decision: Decision, nomination: Nomination) -> None:
    state, info = decision.state, decision.info
    job, parking = state.cache.job_of(info.workload), read_parking(info.workload.raw)
    not_before = parking.at + _delay(info, parking.tries)
    if not _has_free_quota(state, info, nomination) or holding.has_victims_to_evict(state, info):
        waiting.stay_parked(decision)
    elif state.now < not_before and not (info.hold and info.hold.victims):
        decision.wake(not_before)
    elif job and (pods := _lowered_count(info, nomination)):
        decision.writes += [steering.lower(job, pods)] if job.is_suspended else []
    else:
        tries = (
            parking.tries
            if state.now < not_before + _CALM_SECONDS or info.policy.provisioning.has_autoscaler
            else 0
        )
        writes = decision.after_placement if nomination.by_kueue else decision.writes  # it sets off evictions
        writes.append(steering.unpark(info.workload, nomination.skipped, tries))


def _in_kueues_queue(decision: Decision) -> None:
    """It stays there while it is nominated just as it stands."""
    state, info = decision.state, decision.info
    may_evict = could_preempt(state, info)
    if why_kueue_waits(decision) or queue_order.why_it_is_blocked(state, info):
        decision.update(wait=None, hold=None)
        may_stay = not (may_evict or steered.is_steered(state, info))
    elif why_kueue_refuses(decision):
        decision.update(wait=None, hold=None, is_blocking=True)
        may_stay = not (may_evict or steered.is_steered(state, info))
    elif unplannable := _why_unplannable(decision):
        decision.update(is_blocking=True)
        may_stay = not (may_evict and isinstance(unplannable, gangs.NoFlavor))
    elif not _is_solved(decision):
        return
    elif nomination := info.nomination:
        has_quota = nomination.assignment is not None and _has_free_quota(state, info, nomination)
        is_harmless = has_quota or not may_evict
        may_stay = is_harmless and _is_as_nominated(state, info, nomination)
        decision.update(is_blocking=nomination.assignment is None)  # its quota can never suffice
    else:
        may_stay = False
    if not may_stay:
        decision.writes.append(steering.park(info.workload, state.now))


def _why_unplannable(decision: Decision) -> Unplannable | None:
    """None if it is to be solved. So is one that cannot be read, since that says why."""
    try:
        if not decision.info.wait:
            gangs.gang_to_place(decision.state, decision.info)
    except Unplannable as reason:
        return reason
    except InputError:
        pass
    return None


def _needs_assignment(state: ClusterState, info: WorkloadInfo) -> bool:
    """Whether it stays parked while its quota can never suffice. Any other is left to Kueue, which says why.

    After an edit of it or of its queue, Kueue would evict for it at once. And a slice's gate opens only once.
    """
    return could_preempt(state, info) or is_gated_slice(info.workload.raw)


def _is_solved(decision: Decision) -> bool:
    """Makes it a nominee, and asks for a solve if it has had none."""
    decision.update(is_nominee=True)
    if (wait := decision.info.wait) is None:
        decision.wants_plan = not gangs.pods_are_missing(decision)
    elif (due := gangs.may_order_at(decision.info)) > wait.attempt.at and decision.is_past(due):
        decision.outdate_attempt()
    return wait is not None


def _rest(decision: Decision, why: str, lead: str = "Parked") -> None:
    decision.update(wait=None, hold=None)
    decision.answer(State.PENDING, f"{lead}: {why}")


def could_preempt(state: ClusterState, info: WorkloadInfo) -> bool:
    """Whether Kueue might evict for it without a look at the nodes."""
    tree = state.cache.queues
    queue = tree.queues.get(info.queue)
    if queue is None or not queue.preempts_at(info.workload.priority, tree.lowest_priority):
        return False
    return not has_only_topologies(queue, state.cache.catalog)


def _has_free_quota(state: ClusterState, info: WorkloadInfo, nomination: Nomination) -> bool:
    """Whether Kueue, which also counts the reservations that are about to be given back, need not evict."""
    if nomination.assignment is None or nomination.by_kueue:
        return True
    return state.reserved.quota(state.cache.queues).fits(info.queue, nomination.assignment.usage)


def _is_as_nominated(state: ClusterState, info: WorkloadInfo, nomination: Nomination) -> bool:
    if state.cache.job_of(info.workload) and _lowered_count(info, nomination):
        return False
    skipped = nomination.skipped
    return all(
        pod_set.skipped == skipped.get(pod_set.name, frozenset()) for pod_set in info.workload.pod_sets
    )


def _lowered_count(info: WorkloadInfo, nomination: Nomination) -> int:
    """The pods that it is nominated with, if they are fewer than it asks for now."""
    pods = nomination.assignment.counts[0] if nomination.assignment else 0
    return pods if pods < info.workload.pod_sets[0].wanted_count else 0


def _delay(info: WorkloadInfo, tries: int) -> float:
    if tries <= _FREE_TRIES:
        return 0.0
    if info.policy.provisioning.has_autoscaler:
        return _ORDERING_DELAY_SECONDS
    return requeue_delay(info.policy.waiting, tries - _FREE_TRIES - 1, info.workload.uid)
