"""Brings what is known of a Workload up to date with the cluster's objects, and gives its bookings."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from muster.cache import checks
from muster.cache.cache import Cache
from muster.cache.checks import State
from muster.capacity.assumed import assume
from muster.capacity.bookings import Booking, Placements, bookings
from muster.gangs import tas
from muster.gangs.fitting import grown
from muster.model.errors import InputError
from muster.model.workload import Workload
from muster.workload.decision import Decision, class_of
from muster.workload.info import WorkloadInfo
from muster.workload.placements import is_in_force, other_versions
from muster.workload.recovery import as_admitted, planned_gang, recovered
from muster.workload.reports import Cause, Evicted
from muster.workload.state import ClusterState
from muster.workload.stopping import unrun_bare_pods
from muster.workload.tas import assigned_bookings


def refresh(state: ClusterState, workload: Workload, known: WorkloadInfo | None) -> Decision:
    cache, ours = state.cache, _checks_of(state.cache, workload)
    decision = Decision(state, known or WorkloadInfo(workload))
    before, reservation = decision.before, checks.reservation_of(workload) if ours else ""
    policy = before.policy
    with suppress(InputError):  # planning reports that; a running gang keeps the last good policy
        policy = tas.policy_on(workload, cache, cache.policy_for(ours[0])) if ours else policy
    decision.update(
        workload=workload, checks=ours, policy=policy, queue=workload.cluster_queue or before.queue
    )
    if reservation != before.reservation:
        _begin(decision, reservation)
    if not before.checks:
        decision.info = recovered(cache, decision.info)

    info = decision.info
    spec = info.assumed.spec if info.assumed and ours else None
    if spec and not is_in_force(spec, info):
        spec = None
    if reservation and checks.is_admitted(workload):
        spec = as_admitted(cache, info, spec)
    decision.update(assumed=assume(cache, workload, ours[0], spec) if spec else None)
    info = decision.info
    needs_shapes = (info.assumed and info.assumed.slots.unbound()) or other_versions(cache, info)
    decision.update(
        gang=planned_gang(cache, info) if needs_shapes else info.gang if spec else None,
        has_unrun_bare_pods=bool(unrun_bare_pods(state, info)),
    )
    return decision


def bookings_of(state: ClusterState, info: WorkloadInfo) -> Iterator[Booking]:
    others = other_versions(state.cache, info)
    needs_shapes = others or (info.assumed and info.assumed.slots.unbound())
    gang = grown(planned_gang(state.cache, info), info.history.observed) if needs_shapes else None
    placements = Placements(info.assumed, others, gang, info.hold)
    yield from bookings(state.cache, info.key, info.workload, placements, state.pods_of(info), state.now)
    yield from assigned_bookings(state, info)


def _checks_of(cache: Cache, workload: Workload) -> tuple[str, ...]:
    """A check that already carries a plan stays first, even if another is added before it."""
    ours = filter(cache.is_ours, workload.checks)
    return tuple(sorted(ours, key=lambda name: (not checks.updates_of(workload, name), name)))


def _begin(decision: Decision, reservation: str) -> None:
    """The Workload has lost its reservation, or has a new one."""
    state, before = decision.state, decision.before
    was_stopped = before.verdict is not None and before.verdict.state is not State.READY
    if (
        before.reservation
        and decision.info.checks
        and checks.is_admitted(before.workload)
        and not was_stopped
    ):
        decision.reports.append(Evicted(before.key, class_of(state, before), Cause.KUEUE))
    if before.reservation and before.assumed and before.assumed.slots.pods_by_slot:
        decision.remember(stopped_at=state.now)
    # Kueue's reset of the check wipes the reason for a requeue, so that is kept until there is quota again.
    verdict = before.verdict if was_stopped and not reservation else None
    decision.info = replace(
        decision.info, reservation=reservation, verdict=verdict, wait=None, problems={}, repairs={}
    )
    if reservation:
        decision.update(assumed=None, gang=None)
