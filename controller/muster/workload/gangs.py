"""The gang of a Workload that waits, and the request with which it is solved."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from muster.api.keys import WorkloadClass
from muster.cache.snapshot import Snapshot
from muster.capacity import growth
from muster.capacity.holds import FIRST, Standing, holds_awaiting
from muster.capacity.runs import run_of
from muster.gangs.build import Unplannable, gang_of
from muster.gangs.fitting import grown
from muster.gangs.shapes import lacks_details
from muster.gangs.updates import pods_come_first
from muster.model.fields import Json
from muster.model.frozen import Resources
from muster.model.gang import Gang
from muster.model.parking import read_parking
from muster.model.workload import Workload
from muster.quota.assignments import FlavorAssigner
from muster.quota.devices import is_inadmissible
from muster.scheduling.admitted import preemptor_of
from muster.scheduling.options import Queueing
from muster.scheduling.postfilter import Request
from muster.workload.decision import Decision, requeue_delay
from muster.workload.declined import is_declined
from muster.workload.info import WorkloadInfo
from muster.workload.refusals import refusing_nodes
from muster.workload.state import ClusterState

PODS_LAG_SECONDS = 5.0
_PODS_POLL_SECONDS = 0.05


class NoFlavor(Unplannable):
    """Kueue can give it no quota, until it or its queue changes."""


def gang_to_place(state: ClusterState, info: WorkloadInfo) -> Gang:
    """Raises Unplannable if it passes through, and InputError if it must wait.

    Without quota, it is the gang on the first of its flavors on which Muster would plan it.
    """
    if state.shadow:
        raise Unplannable("Muster runs in shadow mode")
    make, workload = gang_maker(state, info), info.workload
    if info.reservation:
        return make(state.cache, workload)
    if is_inadmissible(workload):
        raise Unplannable("Kueue cannot count its devices")
    assigner = FlavorAssigner(workload, state.cache.queues.queues[info.queue], state.cache.catalog)
    reason: Unplannable = NoFlavor("no flavor suits it")
    for assignment in assigner.assignments([pod_set.wanted_count for pod_set in workload.pod_sets]):
        try:
            return make(state.cache, assignment.given_to(workload))
        except Unplannable as error:
            reason = error
    raise reason


def request_for(state: ClusterState, info: WorkloadInfo, gang: Gang, standing: Standing = FIRST) -> Request:
    preemptor = preemptor_of(info.workload, state.cache)
    preemptor = replace(
        preemptor,
        queue=info.queue,
        settled=state.settled.by_key.get(info.key),
        awaited_by=holds_awaiting(state.holds, growth.grown_by(info.workload)),
        may_clear=state.now >= info.hold_backoff.get(True, 0) and not is_declined(state, info),
    )
    queueing = Queueing(
        info.workload,
        gang_maker(state, info),
        info.assignment if info.reservation else None,
        may_park=state.may_park(info),
        may_lower=state.cache.job_of(info.workload) is not None,
        may_order=state.now >= may_order_at(info),
        is_passed_over=info.is_passed_over,
        stays_undecided=info.stays_undecided,
    )
    avoided, run = refusing_nodes(state, info.workload), run_of(info.workload)
    is_known = gang.workload_class is WorkloadClass.BATCH and state.run_times.knows(run)
    seconds = state.run_times.remaining(run, state.now) if is_known else 0.0
    return Request(gang, info.policy, preemptor, avoided, queueing, info.position_at(standing), seconds)


def may_order_at(info: WorkloadInfo) -> float:
    """From when it is to have quota without room, since only then are nodes added for it."""
    if not info.policy.provisioning.has_autoscaler:
        return math.inf
    parking = read_parking(info.workload.raw)
    if info.reservation or not parking.at or parking.evictions is not None:
        return 0.0
    return parking.at + requeue_delay(info.policy.waiting, parking.tries, info.workload.uid)


def could_act_since(info: WorkloadInfo) -> float:
    """When it had its quota and the answers of all other checks. Without quota, when it was created."""
    if (reserved := info.workload.conditions.get("QuotaReserved")) is None:
        return info.workload.created
    marks = [check for name, check in info.workload.checks.items() if name not in info.checks]
    return max(mark.timestamp("lastTransitionTime") or 0.0 for mark in (*marks, reserved))


def pods_are_missing(decision: Decision) -> bool:
    """The watch of pods can be behind that of Workloads, and a plan needs the pods that exist.

    Likewise the object that details the pods still to come, such as a TrainJob's JobSet.
    """
    state, workload = decision.state, decision.info.workload
    if growth.awaits_handover(state.cache, workload):
        decision.wake(state.now + _PODS_POLL_SECONDS)
        return True
    if not (pods_come_first(workload) or lacks_details(workload, state.cache)):
        return False
    if workload.key in state.cache.predicted:  # files have no watch that could be behind
        return False
    seen = {pod.uid for pod in state.cache.pods.queued_for(workload)}
    owners = {owner.uid for owner in workload.owners if owner.kind == "Pod"}
    is_complete = len(seen) >= sum(pod_set.remaining_count for pod_set in workload.pod_sets) or (
        seen and owners <= seen
    )
    if is_complete or decision.is_past(could_act_since(decision.info) + PODS_LAG_SECONDS):
        return False
    decision.wake(state.now + _PODS_POLL_SECONDS)
    return True


def gang_maker(state: ClusterState, info: WorkloadInfo) -> partial[Gang]:
    pods = [pod.raw for pod in state.cache.pods.queued_for(info.workload)]
    filled = growth.filled_slots(state.cache, info.workload)
    return partial(_gang, pods, info.checks[0], info.history.observed, filled)


def _gang(
    pods: Sequence[Json],
    check: str,
    observed: Mapping[str, Resources],
    filled: growth.Filled | None,
    snapshot: Snapshot,
    workload: Workload,
) -> Gang:
    gang = grown(gang_of(workload, snapshot, pods, check=check), observed)
    return growth.with_slots(gang, workload, filled)
