"""The life of holds in a cluster: they are stored first, then their victims are evicted, and they expire."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

from muster.api.placement import HoldReason
from muster.cache import checks
from muster.cache.writes import Cause, Key
from muster.capacity.holds import Hold, bookings_of
from muster.capacity.stored import read_hold, seconds_of
from muster.gangs.build import Unplannable, gang_of
from muster.gangs.fitting import grown
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.gang import Gang
from muster.model.node_pods import NodePod
from muster.model.queues import read_queue
from muster.model.victims import node_pods_of
from muster.scheduling import wording
from muster.scheduling.admitted import AdmittedWorkload, AdmittedWorkloads, preemptor_of
from muster.scheduling.batch import Request
from muster.scheduling.candidates import Candidates
from muster.scheduling.postfilter import COOL_DOWN_SECONDS, MOVE_WINDOW_SECONDS, PostFilter
from muster.solver.verify import violations
from muster.workload.books import Books
from muster.workload.info import WorkloadInfo
from muster.workload.stopping import unrun_bare_pods

_MOVE_DELAY_SECONDS = 1
_QUOTA_PATIENCE_SECONDS = 3.0


def request_for(books: Books, record: WorkloadInfo, gang: Gang) -> Request:
    waited = books.now - record.workload.created
    preemptor = preemptor_of(record.workload, books.cache, waited)
    if record.claim.rests_until.get(True):  # its victims have outlasted its hold, and must not go in vain
        preemptor = replace(preemptor, leaves_headroom=False)
    vacated = books.placements.vacated(books.records, but=record.key) if record.turn.awaited else ()
    return Request(gang, record.policy, preemptor, record.claim.refusing_nodes.union(vacated))


def post_filter(books: Books) -> PostFilter:
    records = books.records
    books.moves = [each for each in books.moves if each > books.now - MOVE_WINDOW_SECONDS]
    return PostFilter(
        books.cache,
        AdmittedWorkloads(books.cache, partial(_tenants, books), books.now),
        {key: hold for key, record in books.holders.items() if (hold := record.claim.hold)},
        books.now,
        len(books.moves),
        is_resting=lambda key, clearing: books.now < records[key].claim.rests_until.get(clearing, 0),
    )


def adopt(books: Books, holds: dict[Key, Hold], placed: set[Key]) -> set[Key]:
    """Take over the holds that a batch has left. Gives the Workloads whose hold has changed.

    A gang that was placed keeps its hold until its plan is booked.
    """
    changed = set()
    for key in (holds.keys() | books.holders.keys()) - placed:
        record, hold = books.records[key], holds.get(key)
        if hold is not record.claim.hold:
            victims = hold.victims if hold else ()
            books.set_hold(record, hold, {each: _reservation(books, each) for each in victims})
            changed.add(key)
    return changed


def recover(books: Books, record: WorkloadInfo) -> None:
    """What the Placement remembers is read once; from then on memory is ahead of it."""
    claim, spec = record.claim, books.placements.spec_of(record)
    if claim.recovered or not record.checks:
        return
    claim.recovered = True
    if spec is None:
        return
    claim.broken_plans = spec.broken_plans or 0
    claim.refusing_nodes = frozenset(spec.refusing_nodes or ())
    with suppress(InputError):
        claim.stopped_at = seconds_of(spec.stopped_at)
        claim.moved_at = [seconds_of(each) for each in spec.moved_at or ()]
        books.moves += claim.moved_at
        if spec.hold and (gang := _gang(books, record)):
            evictions = {(each.namespace, each.name): each.reservation for each in spec.hold.evictions}
            books.set_hold(record, read_hold(spec.hold, gang), evictions)


def step(books: Books, record: WorkloadInfo) -> list[Key]:
    """End a hold whose time is up, and have the gang tried again when time alone changes the answer.

    Gives the Workloads that should now give their quota to this one.
    """
    claim, policy = record.claim, record.policy
    claim.queue = record.workload.cluster_queue or claim.queue
    if hold := claim.hold:
        is_off = not hold.clears and not policy.holds.enabled
        is_unwanted = not record.checks or checks.is_deactivated(record.workload) or record.turn.passing
        if books.now >= hold.expires:
            claim.rests_until[hold.clears] = hold.rests_until(books.now)
        if books.now >= hold.expires or is_off or is_unwanted:
            books.set_hold(record, None)
        else:
            books.wake(record, hold.expires)
    if (wait := record.turn.wait) and not wait.hopeless and not wait.is_fault:
        moments = [*claim.rests_until.values()]
        moments += [record.workload.created + policy.holds.after_seconds] * policy.holds.enabled
        moments += _looks_at(books, claim.hold) if claim.hold and claim.hold.clears else []
        for moment in moments:
            if wait.tried_at < moment <= books.now:
                wait.epoch = -1
            elif moment > books.now:
                books.wake(record, moment)
    if books.now < (starves_at := _starves_at(record)) < math.inf:
        books.wake(record, starves_at)
    starving = books.now >= starves_at
    return [key for key, each in books.records.items() if _starves(books, each, record)] if starving else []


def starved_holder(books: Books, record: WorkloadInfo) -> WorkloadInfo | None:
    """A gang whose nodes are held, and that cannot get the quota which this Workload keeps without running.

    Jobs that the hold blocks would otherwise pass the quota among themselves while the nodes stand idle.
    """
    starving = (each for each in books.holders.values() if books.now >= _starves_at(each))
    return next((holder for holder in starving if _starves(books, record, holder)), None)


def _starves_at(holder: WorkloadInfo) -> float:
    """When a holder without quota has been back in its queue for a moment."""
    if holder.claim.hold is None or holder.turn.reservation:
        return math.inf
    back_at = Fields(holder.workload.raw)["status"]["requeueState"].timestamp("requeueAt") or 0.0
    evicted = holder.workload.conditions.get("Evicted", Fields(None)).timestamp("lastTransitionTime") or 0.0
    return max(back_at, evicted) + _QUOTA_PATIENCE_SECONDS


def _starves(books: Books, record: WorkloadInfo, holder: WorkloadInfo) -> bool:
    hold, turn = holder.claim.hold, record.turn
    if (
        hold is None
        or not turn.wait
        or turn.requeue
        or record.claim.hold
        or record.workload.priority > hold.priority
    ):
        return False
    theirs, ours = (books.cache.catalog.get("ClusterQueue", each.claim.queue) for each in (holder, record))
    return (
        not (theirs and ours) or theirs is ours or read_queue(theirs).cohort == read_queue(ours).cohort != ""
    )


def _looks_at(books: Books, hold: Hold) -> list[float]:
    """Pods that are leaving can get stuck, which no event tells."""
    rounds = (books.now - hold.since) // COOL_DOWN_SECONDS
    return [hold.since + COOL_DOWN_SECONDS * each for each in (rounds, rounds + 1) if each]


def evict_victims(books: Books, record: WorkloadInfo) -> list[Key]:
    """For a Workload whose hold is stored. Gives those that it has now had requeued."""
    hold = record.claim.hold
    due = [books.records[key] for key in _still_to_evict(books, record)]
    if hold is None or not due:
        return []
    is_moving = hold.reason is HoldReason.DEFRAGMENTING
    has_places = all(each.claim.hold for each in due) or not is_moving
    if not (record.turn.wait and has_places and _is_still_right(books, record, hold, due)):
        for each in [record, *due] if is_moving else [record]:
            books.set_hold(each, None)
        return [record.key, *(each.key for each in due)]
    for victim in due:
        reason = wording.eviction(hold, victim.workload.priority)
        if is_moving:
            victim.claim.moved_at.append(books.now)
            books.moves.append(books.now)
            books.requeue(victim, reason, cause=Cause.MOVED, delay=_MOVE_DELAY_SECONDS)
        else:
            books.requeue(victim, reason, cause=Cause.PREEMPTED)
    return [each.key for each in due]


def cleared_room(books: Books, record: WorkloadInfo) -> list[NodePod]:
    """The room that others were evicted for, which a repair must not take."""
    holds = (each.claim.hold for each in books.holders.values() if each is not record)
    return bookings_of(hold for hold in holds if hold and hold.clears)


def keeps_quota_until(record: WorkloadInfo) -> float:
    """A gang for which others are leaving must be there when they have gone."""
    hold = record.claim.hold
    return hold.expires if hold and hold.clears else -math.inf


def _reservation(books: Books, key: Key) -> str:
    return books.records[key].turn.reservation if key in books.records else ""


def _still_to_evict(books: Books, record: WorkloadInfo) -> list[Key]:
    return [
        key
        for key, reservation in record.claim.evictions.items()
        if reservation and reservation == _reservation(books, key)
        if not (books.records[key].turn.requeue or checks.is_leaving(books.records[key].workload))
    ]


def _is_still_right(books: Books, record: WorkloadInfo, hold: Hold, due: list[WorkloadInfo]) -> bool:
    """The last look before anything is destroyed: much may have changed since the hold was planned."""
    tenants = AdmittedWorkloads(books.cache, partial(_tenants, books, record), books.now)
    request = request_for(books, record, replace(hold.gang, priority=record.workload.priority))
    candidates, victims = Candidates(tenants, request.gang), [each.key for each in due]
    is_moving = hold.reason is HoldReason.DEFRAGMENTING
    offer = (
        candidates.to_move()
        if is_moving
        else candidates.to_preempt(request.preemptor, record.policy.preemption)
    )
    if not offer.permits(victims):
        return False
    tenants.mark_evicting(victims)
    cleared = books.cluster.without(node_pods_of(tenants.departing()))
    return not violations(cleared, hold.gang, hold.plan, books.cache.levels(record.policy))


def _tenants(books: Books, judged: WorkloadInfo | None = None) -> dict[Key, AdmittedWorkload]:
    """The victims of all holds but that of `judged` are as good as gone."""
    holders = (each for each in books.holders.values() if each is not judged)
    doomed = {key for holder in holders for key in _still_to_evict(books, holder)}
    return {
        key: AdmittedWorkload(
            record.workload,
            evictable=bool(record.checks) and not unrun_bare_pods(books, record),
            leaving=key in doomed or bool(record.turn.requeue) or checks.is_leaving(record.workload),
            gang=partial(_movable_gang, books, record),
        )
        for key, record in books.records.items()
        if record.turn.commitment or record.workload.conditions.keys() & {"Admitted", "Evicted"}
    }


def _movable_gang(books: Books, record: WorkloadInfo) -> Gang | None:
    """Not if Kueue would evict it by deleting pods, since their successors would be other Workloads."""
    is_pods = any(owner.kind == "Pod" for owner in record.workload.owners) or not record.workload.owners
    gang = None if is_pods or not record.turn.commitment else _gang(books, record)
    return replace(gang, fixed_slots=record.workload.spare_slots()) if gang else None


def _gang(books: Books, record: WorkloadInfo) -> Gang | None:
    pods = [pod.raw for pod in books.members.queued_for(record.workload)]
    with suppress(InputError, Unplannable):
        return grown(gang_of(record.workload, books.cache, pods, check=record.checks[0]), record.observed)
    return None
