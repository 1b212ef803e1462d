"""A Workload from its quota reservation to Ready."""

import math
from dataclasses import replace
from functools import partial
from itertools import chain

from muster.api.placement import PlacementSpec, PodSetPlacement
from muster.api.provisioning import Method
from muster.cache import checks
from muster.cache.checks import CheckState, State
from muster.cache.writes import LogRecord, Outcome, Waited
from muster.gangs import elastic, known_levels, placers, required, unpinned
from muster.gangs.build import Unplannable, gang_of
from muster.gangs.fitting import confined, grown
from muster.gangs.shapes import lacks_details
from muster.gangs.updates import lay_out, pod_set_updates, pods_come_first
from muster.model.errors import InputError
from muster.model.gang import Gang
from muster.model.plan import Plan, Verdict
from muster.provisioning import choice as survey
from muster.solver.verify import violations
from muster.workload.books import Books
from muster.workload.holding import keeps_quota_until, starved_holder
from muster.workload.info import Commitment, WorkloadInfo
from muster.workload.placements import NOT_STORED
from muster.workload.waiting import MESSAGE_SECONDS, Wait

_PODS_LAG_SECONDS = 5.0
_PODS_POLL_SECONDS = 0.05
_STORE_SECONDS = 30.0
_VACATED_EAGER_SECONDS = 5.0
_VACATED_PAUSE_SECONDS = 1.0
_VACATED_SECONDS = 2 * _STORE_SECONDS  # so that a gang whose Placement is refused gives way first
_FAULT_SECONDS = 5.0
"""How long a Workload that cannot be planned at all keeps its quota, in case a watch was merely behind."""


def step(books: Books, record: WorkloadInfo) -> bool:
    """For a Workload that has quota and is not admitted. True if it is ready to be solved."""
    turn, workload = record.turn, record.workload
    if turn.commitment and _offer(books, record, turn.commitment):
        return False
    is_ready = checks.state_of(workload, record.checks[0]) == State.READY
    solvable = not turn.passing and prepare(books, record) is not None
    if turn.passing:
        books.answer(record, CheckState(State.READY, f"Passed through unpinned: {turn.passing}"))
    elif others := unready_checks(record):
        turn.wait = None
        books.answer(record, CheckState(State.PENDING, f"Waiting for AdmissionCheck {others[0]}"))
    elif turn.wait:
        _wait(books, record, turn.wait)
    elif is_ready:  # left from an earlier reservation
        books.answer(record, CheckState(State.PENDING, "Waiting for a plan"))
    else:
        return solvable and not (_pods_are_missing(books, record) or _awaits_vacated_room(books, record))
    return False


def prepare(books: Books, record: WorkloadInfo) -> Gang | None:
    """The gang to place. If there is none, the reason is recorded as a pass-through or a wait."""
    workload = record.workload
    try:
        if books.shadow:
            raise Unplannable("Muster runs in shadow mode")
        pods = [pod.raw for pod in books.members.queued_for(workload)]
        gang = gang_of(workload, books.cache, pods, check=record.checks[0])
    except Unplannable as reason:
        _pass_through(books, record, reason)
    except InputError as error:
        fault(books, record, str(error))
    except Exception as error:  # a fault of Muster's own is no reason to hold quota for ever
        books.effects.append(LogRecord(Outcome.FAILED, record.key, str(error), error))
        fault(books, record, f"internal error: {error!r}")
    else:
        # Pods that finished before a requeue do not come again. Which ranks they had is not known.
        return replace(grown(gang, record.observed), fixed_slots=workload.spare_slots())
    return None


def accept(books: Books, record: WorkloadInfo, plan: Plan, epoch: int, tried_at: float) -> None:
    """Take the solver's answer for the cluster as it was at `epoch`: book it if it still holds."""
    record.turn.awaited = None
    if not plan.placed:
        lead = "No room" if plan.verdict is Verdict.NO_FIT else "Undecided"
        # A gang needs the quota that goes with the headroom.
        seconds = 0 if plan.withheld else record.policy.waiting.keep_quota_seconds
        wait = _defer(record, f"{lead}: {plan.reason}{_assignment_hint(books, record)}", epoch, seconds)
        wait.tried_at, wait.hopeless = tried_at, plan.hopeless
        if plan.verdict is Verdict.NO_FIT or record.turn.shortage:
            record.turn.shortage = wait.reason
            _admit_unpinned(books, record)
        return
    if unready_checks(record) or (gang := prepare(books, record)) is None:
        return
    levels = books.cache.levels(record.policy)
    if problems := violations(books.cluster, gang, plan, levels):
        if epoch == books.epoch:
            fault(books, record, f"the plan failed verification: {problems[0]}")
        else:
            record.turn.wait = None  # overtaken by events: solve again
        return
    vacated = books.placements.vacated(books.records, but=record.key)
    if awaited := vacated.intersection(chain(*plan.nodes.values())):
        # Solve again, or two Placements would have that room for a moment.
        record.turn.wait, record.turn.awaited = None, (min(awaited), books.now)
        return
    if elastic.is_later_slice(record.workload):
        reason = "it fits, but as an elastic job that was scaled up it can take no new plan"
        _pass_through(books, record, Unplannable(reason))
        return
    try:
        spec = PlacementSpec(
            plan=checks.plan_id(record.turn.reservation),
            reservation=record.turn.reservation,
            check=record.checks[0],
            workload_class=gang.workload_class,
            optimal=plan.optimal,
            pod_sets=_lay_out(books, record, gang, plan),
        )
        _ready(books, record, spec)
    except InputError as error:
        fault(books, record, str(error))
        return
    record.turn.wait = None
    books.set_hold(record, None)
    books.commit(record, Commitment(spec, partial(confined, gang, spec)))
    books.note(record, Outcome.PLACED, _summary(spec))
    books.inform(record, "Placed", _summary(spec))
    if problem := known_levels.missing_for(books.cache, record.policy, gang):
        books.warn(record, "UnknownLevel", f"It was placed, but {problem}")
    books.effects.append(Waited(gang.workload_class, max(books.now - record.waiting_since, 0.0)))


def _assignment_hint(books: Books, record: WorkloadInfo) -> str:
    """Kueue chooses domains without knowing what only Muster's annotations require."""
    is_assigned = any(each.assigned_domains() for each in record.workload.pod_sets)
    if is_assigned and (gang := prepare(books, record)) and required.levels_of(gang):
        return f"; Kueue has chosen its nodes: {placers.KUEUES_SPELLING}"
    return ""


def _lay_out(books: Books, record: WorkloadInfo, gang: Gang, plan: Plan) -> list[PodSetPlacement]:
    workload, levels = record.workload, books.cache.levels(record.policy)
    ungated = {pod.pod_set for pod in books.members.queued_for(workload) if not pod.gated}
    if ungated and len(workload.pod_sets) == 1:
        ungated = {workload.pod_sets[0].name}
    laid_out = lay_out(books.cluster, gang, replace(plan, pinnable=True), levels)
    return unpinned.within_reach(laid_out, workload, ungated, books.cluster, gang, plan, levels)


def fault(books: Books, record: WorkloadInfo, problem: str) -> None:
    record.turn.shortage = ""
    seconds = min(_FAULT_SECONDS, record.policy.waiting.keep_quota_seconds)
    _defer(record, f"Cannot plan: {problem}", books.epoch, seconds, is_fault=True)


def ready_again(books: Books, record: WorkloadInfo, spec: PlacementSpec) -> CheckState:
    """For an admitted Workload on which a check of Muster's is new, or was overwritten."""
    if checks.state_of(record.workload, record.checks[0]) == State.READY:  # its updates cannot change
        return CheckState(State.READY, _summary(spec), checks.updates_of(record.workload, record.checks[0]))
    return _ready(books, record, spec)


def _ready(books: Books, record: WorkloadInfo, spec: PlacementSpec) -> CheckState:
    pods = books.members.queued_for(record.workload)
    levels = books.cache.levels(record.policy)
    updates = pod_set_updates(spec, record.workload, record.checks, pods, levels, books.cache.catalog)
    return CheckState(State.READY, _summary(spec), updates)


def _offer(books: Books, record: WorkloadInfo, commitment: Commitment) -> bool:
    """Set the check Ready once the Placement is stored. False if the plan no longer holds and is dropped."""
    workload, version = record.workload, checks.version_of(record.workload)
    if commitment.offer and commitment.offer[0] == version:
        books.answer(record, commitment.offer[1])
        return True
    answer = _vetted(books, record, commitment)
    if checks.state_of(workload, record.checks[0]) == State.READY:
        # Kueue may admit it at any moment, so the room stays booked until the check is seen to be Pending.
        unchanged = answer and list(answer.updates) == checks.updates_of(workload, record.checks[0])
        books.answer(
            record, answer if answer and unchanged else CheckState(State.PENDING, "Waiting for a plan")
        )
    elif answer is None:
        books.commit(record, None)
        return False
    elif write := books.placements.write_for(record):
        if books.outlasts(record, (NOT_STORED, write.version), _STORE_SECONDS):
            books.requeue(record, NOT_STORED)
    elif record.key not in books.obstructed:
        commitment.offer = (version, answer)
        books.answer(record, answer)
    return True


def _vetted(books: Books, record: WorkloadInfo, commitment: Commitment) -> CheckState | None:
    """The Ready for a plan, if that is sound for the Workload and the cluster as they are now."""
    if unready_checks(record) or (gang := prepare(books, record)) is None:
        return None
    gang, levels = confined(gang, commitment.spec), books.cache.levels(record.policy)
    with books.ledger.lifted(record.key, [(record.key, *slot) for slot in commitment.seating.unbound()]):
        if violations(books.cluster, gang, commitment.plan, levels):
            return None
    try:
        return _ready(books, record, commitment.spec)
    except InputError:
        return None


def _defer(record: WorkloadInfo, reason: str, epoch: int, seconds: float, *, is_fault: bool = False) -> Wait:
    """The time runs from when Muster could first act, as the Workload records it, so no restart resets it."""
    workload, turn = record.workload, record.turn
    marks = [workload.conditions["QuotaReserved"]]
    marks += [check for name, check in workload.checks.items() if name not in record.checks]
    give_up_at = max(each.timestamp("lastTransitionTime") or 0.0 for each in marks) + seconds
    wait = turn.wait = turn.wait or Wait(reason, give_up_at, epoch)
    wait.reason, wait.give_up_at, wait.epoch, wait.is_fault = reason, give_up_at, epoch, is_fault
    return wait


def _admit_unpinned(books: Books, record: WorkloadInfo) -> None:
    if record.policy.provisioning.method is Method.ADMIT_UNPINNED:
        gang = None if survey.is_clearing(record.claim.hold) else prepare(books, record)
        if gang and survey.goes_unpinned(record.policy, gang):
            _pass_through(books, record, Unplannable(survey.UNPINNED))


def _wait(books: Books, record: WorkloadInfo, wait: Wait) -> None:
    turn, awaited, is_hopeful = record.turn, keeps_quota_until(record), False
    if turn.shortage and turn.outlook and record.policy.provisioning.orders_nodes:
        wait.reason = survey.told(turn.shortage, turn.outlook.text, hopeful=turn.outlook.hopeful)
        is_hopeful = turn.outlook.hopeful
    if wait.show(books.now):
        books.note(record, Outcome.WAITING, wait.reason)
        books.warn(record, "CannotPlan" if wait.is_fault else "NoRoom", wait.reason)
    limit = record.policy.waiting.deadline_seconds
    deadline = max(awaited, record.waiting_since + (limit or math.inf))
    if books.now >= deadline:
        books.reject(record, f"it has waited longer than the deadline of {limit}s. {wait.reason}")
        return
    if holder := starved_holder(books, record):
        books.requeue(record, f"{'/'.join(holder.key)} needs the quota. {wait.reason}")
        return
    if books.now >= (give_up_at := math.inf if is_hopeful else max(wait.give_up_at, awaited)):
        books.requeue(record, wait.reason)
        return
    books.answer(record, CheckState(State.PENDING, wait.shown))
    if min(give_up_at, deadline) < math.inf:
        books.wake(record, min(give_up_at, deadline))
    if wait.shown != wait.reason:
        books.wake(record, wait.shown_at + MESSAGE_SECONDS)


def _pass_through(books: Books, record: WorkloadInfo, reason: Unplannable) -> None:
    record.turn.passing, record.turn.wait = str(reason), None
    books.note(record, Outcome.PASSED_THROUGH, str(reason))
    if reason.warning:
        books.warn(record, "TopologyNotPlanned", f"Passed through unpinned: {reason}")


def unready_checks(record: WorkloadInfo) -> list[str]:
    """Any other check may yet add a nodeSelector, so Muster goes last."""
    workload = record.workload
    others = (name for name in workload.checks if name not in record.checks)
    return [name for name in others if checks.state_of(workload, name) != State.READY]


def _pods_are_missing(books: Books, record: WorkloadInfo) -> bool:
    """The watch of pods can be behind that of Workloads, and a plan needs the pods that exist.

    Likewise the object that details the pods still to come, such as a TrainJob's JobSet.
    """
    workload = record.workload
    if not (pods_come_first(workload) or lacks_details(workload, books.cache)):
        return False
    seen = {pod.uid for pod in books.members.queued_for(workload)}
    owners = {owner.uid for owner in workload.owners if owner.kind == "Pod"}
    complete = len(seen) >= sum(each.due for each in workload.pod_sets) or (seen and owners <= seen)
    if complete or books.outlasts(record, "pods missing", _PODS_LAG_SECONDS):
        return False
    books.wake(record, books.now + _PODS_POLL_SECONDS)
    return True


def _awaits_vacated_room(books: Books, record: WorkloadInfo) -> bool:
    """True if a gang whose plan needs room that another Placement still has is not to be solved just now.

    At first it is in every batch, so that no lesser gang takes the rest of its nodes. A write that takes
    longer than that has failed, and may go on failing.
    """
    if not (record.turn.awaited and books.outlasts(record, "vacated", _VACATED_EAGER_SECONDS)):
        return False
    node, tried_at = record.turn.awaited
    room = f"node {node}, which another Placement still has"
    if books.outlasts(record, "vacated", _VACATED_SECONDS):
        books.requeue(record, f"its plan needs {room}")
        return True
    books.answer(record, CheckState(State.PENDING, f"Waiting for {room}"))
    if is_early := books.now < (next_try := tried_at + _VACATED_PAUSE_SECONDS):
        books.wake(record, next_try)
    return is_early


def _summary(spec: PlacementSpec) -> str:
    nodes = [node for each in spec.pod_sets for node in each.nodes if node]
    where = f"node {nodes[0]}" if len(set(nodes)) == 1 else f"{len(set(nodes))} nodes"
    left = ", ".join(each.name for each in spec.pod_sets if unpinned.is_left_unpinned(each))
    remark = f"; the room is booked, but Muster does not pin the pods of {left}" if left else ""
    return f"Placed {len(nodes)} pod{'s' * (len(nodes) != 1)} on {where}{remark}"
