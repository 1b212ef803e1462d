"""Which Workloads the timetable is for, and what it is told of each."""

import math

from muster.cache import checks
from muster.capacity.runs import run_of
from muster.model.errors import InputError
from muster.model.plan import Verdict
from muster.scheduling.options import Queueing
from muster.timetable.entries import Entry
from muster.workload.admission import unready_checks
from muster.workload.decision import Decision
from muster.workload.eligibility import why_kueue_refuses, why_kueue_waits
from muster.workload.gangs import gang_maker
from muster.workload.info import WorkloadInfo
from muster.workload.phase import Phase
from muster.workload.state import ClusterState

_WAITING = (Phase.PENDING, Phase.PARKED, Phase.QUOTA_RESERVED)


def is_in_timetable(state: ClusterState, info: WorkloadInfo) -> bool:
    """Whether it waits for other jobs to end, here or in Kueue's queue."""
    is_being_parked = info.phase is Phase.EVICTING and info.wait is not None
    if state.shadow or not info.checks or not (info.phase in _WAITING or is_being_parked):
        return False
    is_hopeless = info.wait and (info.wait.is_fault or info.wait.attempt.plan.unresolvable)
    return not (is_hopeless or (info.hold and info.hold.clears) or checks.is_paused(info.workload))


def awaits_checks(info: WorkloadInfo) -> bool:
    """Whether it has quota, and would not start however much room were kept for it."""
    return info.awaits_plan and bool(unready_checks(info))


def entry_for(state: ClusterState, info: WorkloadInfo) -> Entry | None:
    """None if Kueue would not admit it, however much were free."""
    workload, is_queued = info.workload, info.queue in state.cache.queues.queues
    reserved = info.assignment if info.reservation and not state.may_park(info) else None
    try:
        if not reserved:
            decision = Decision(state, info)
            if not is_queued or why_kueue_waits(decision) or why_kueue_refuses(decision):
                return None
        run = run_of(workload)
    except InputError:  # its own decision says so
        return None
    is_undecided = (
        info.wait and info.wait.attempt.plan.verdict is Verdict.UNDECIDED and not info.stays_undecided
    )
    counts = tuple(pod_set.wanted_count for pod_set in workload.pod_sets)
    return Entry(
        info.key,
        info.queue,
        Queueing(workload, gang_maker(state, info), reserved, may_park=True),
        info.policy,
        run,
        may_hold_at=math.inf
        if is_undecided or info.is_passed_over or awaits_checks(info)
        else info.may_hold_at,
        is_blocked=info.wait is not None and info.nomination is None,
        asks=(info.arrival, info.edits, counts, reserved, info.history.observed, state.cache.queues_version),
    )
