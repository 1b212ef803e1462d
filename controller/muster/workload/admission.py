"""A Workload from its quota reservation to Ready."""

from dataclasses import replace

from muster.api.placement import PlacementSpec, PodSetPlacement
from muster.cache import checks
from muster.cache.checks import CheckState, State
from muster.capacity.assumed import assume
from muster.capacity.bookings import Kind
from muster.gangs import elastic, known_levels, placers, required, unpinned
from muster.gangs.build import Unplannable
from muster.gangs.fitting import confined
from muster.gangs.updates import lay_out, pod_set_updates
from muster.model.errors import InputError
from muster.model.gang import Gang
from muster.model.plan import Plan, Verdict
from muster.solver.reasons.shortage import counted
from muster.solver.verify import violations
from muster.workload import queue_order, replicas, tas, waiting
from muster.workload.decision import Decision
from muster.workload.gangs import could_act_since, gang_to_place, pods_are_missing
from muster.workload.info import Attempt, WorkloadInfo
from muster.workload.placements import NOT_STORED, write_for
from muster.workload.reports import Outcome, Waited
from muster.workload.state import ClusterState

_STORE_SECONDS = 30.0


def quota_reserved(decision: Decision) -> None:
    state, info = decision.state, decision.info
    if info.checks[0] not in info.workload.checks:  # Kueue is about to list it
        return
    if reason := queue_order.reason_to_give_way(state, info):
        decision.update(wait=None)
        decision.give_back(reason)
        return
    prepare(decision)
    let_assignment_stand(decision)
    if verdict := decision.info.verdict:
        decision.answer(State.READY, verdict.message)
    elif others := unready_checks(info):
        decision.update(wait=None)
        decision.answer(State.PENDING, f"Waiting for AdmissionCheck {others[0]}")
    elif decision.info.wait:
        waiting.keep_waiting(decision)
    elif checks.state_of(info.workload, info.checks[0]) == State.READY:  # left from an earlier reservation
        decision.answer(State.PENDING, "Waiting for a plan")
    elif any(booking.kind is Kind.RELEASING for booking in state.ledger.of(info.key)):
        _await_placement(decision)  # or the plan that it has withdrawn would stand in its way
    else:
        decision.wants_plan = not (pods_are_missing(decision) or tas.awaits_rewrite(decision))


def planned(decision: Decision) -> None:
    """Set the check Ready once the Placement is stored, or drop the plan if it no longer holds."""
    state, info = decision.state, decision.info
    pending = state.cache.pending.get(("Workload", info.key))
    sent = [write for write in pending.writes if checks.sets_ready(write, info.checks[0])] if pending else []
    answer = None if sent else _vetted(decision)  # one that was sent may yet land, so there is no going back
    if not (sent or answer):
        decision.update(assumed=None)
    elif problem := tas.refused_write(decision):
        decision.update(assumed=None)
        waiting.fault(decision, problem)
        let_assignment_stand(decision)
    elif write_for(state, info)[1]:
        _await_placement(decision)
    elif answer and info.assumed and replicas.awaits_nomination(decision, info.assumed.spec):
        return
    elif info.key not in state.obstructed:
        decision.after_placement += tas.ready_write(decision, answer) if answer else sent[-1:]


def ready(decision: Decision) -> None:
    """Kueue may admit it at any moment, so its room stays booked until the check is seen to be Pending."""
    info, answer = decision.info, _vetted(decision)
    if answer and list(answer.updates) == checks.updates_of(info.workload, info.checks[0]):
        decision.writes += decision.check_write(answer)
    else:
        decision.answer(State.PENDING, "Waiting for a plan")


def ready_again(decision: Decision, spec: PlacementSpec) -> CheckState:
    """For an admitted Workload on which a check of Muster's is new, or was overwritten."""
    workload, check = decision.info.workload, decision.info.checks[0]
    if checks.state_of(workload, check) == State.READY:  # its updates cannot change
        return CheckState(State.READY, _summary(decision.info, spec), checks.updates_of(workload, check))
    return _ready(decision.state, decision.info, spec)


def prepare(decision: Decision) -> Gang | None:
    """The gang to place. If there is none, the Workload is to pass through or to wait."""
    try:
        return gang_to_place(decision.state, decision.info)
    except Unplannable as reason:
        if decision.info.reservation:
            _pass_through(decision, reason)
        else:
            decision.update(wait=None)
    except InputError as error:
        waiting.fault(decision, str(error))
    return None


def let_assignment_stand(decision: Decision) -> None:
    """Pass the Workload through if Muster could not decide on it, and Kueue has chosen its nodes."""
    if reason := tas.why_it_stands(decision.state, decision.info):
        _pass_through(decision, Unplannable(reason))


def accept(decision: Decision, attempt: Attempt, *, is_overtaken: bool) -> bool:
    """Take a solve's answer: book the plan, or else wait. False if the plan's room has been taken since."""
    state, info, plan = decision.state, decision.info, attempt.plan
    if not info.reservation:
        waiting.defer(decision, attempt, "")
        return True
    if (
        unready_checks(info)
        or queue_order.reason_to_give_way(state, info)
        or (gang := prepare(decision)) is None
    ):
        return True
    levels, yielding = state.cache.levels(info.policy), list(state.ledger.yielding.values())
    if not plan.placed:
        waiting.defer(decision, attempt, _assignment_hint(info, gang))
        is_short = decision.info.wait and decision.info.wait.shortage and not plan.awaits_release
        is_clearing = info.hold and info.hold.clears
        if not is_clearing and (reason := waiting.why_unpinned(decision.info, gang, is_short=bool(is_short))):
            _pass_through(decision, Unplannable(reason))
    elif problems := violations(tas.cluster_for(state, info), gang, plan, levels):
        if is_overtaken:
            return False
        waiting.fault(decision, f"the plan failed verification: {problems[0]}")
    elif yielding and violations(state.cluster.without(yielding), gang, plan, levels):
        # Its affinity or spread counts on pods that will not come.
        waiting.defer(decision, replace(attempt, plan=Plan(Verdict.NO_FIT, awaits_release=True)), "")
    else:
        try:
            _book(decision, gang, plan)
        except InputError as error:
            waiting.fault(decision, str(error))
    return True


def unready_checks(info: WorkloadInfo) -> list[str]:
    """Any other check may yet add a nodeSelector, so Muster goes last."""
    others = (name for name in info.workload.checks if name not in info.checks)
    return [name for name in others if checks.state_of(info.workload, name) != State.READY]


def _book(decision: Decision, gang: Gang, plan: Plan) -> None:
    state, info = decision.state, decision.info
    protected_until = info.hold.expires if info.hold and any(info.hold.victims.values()) else 0.0
    spec = PlacementSpec(
        plan=elastic.plan_id(info.workload, info.reservation),
        reservation=info.reservation,
        check=info.checks[0],
        workload_class=gang.workload_class,
        optimal=plan.optimal,
        pod_sets=_lay_out(state, info, gang, plan),
        protected_until=checks.timestamp(protected_until) if protected_until else None,
    )
    _ready(state, info, spec)
    summary = _summary(info, spec) + tas.remark(state, info, spec, plan)
    assumed = assume(state.cache, info.workload, info.checks[0], spec)
    if protected_until:
        decision.update(protected_until=protected_until)
    decision.update(assumed=assumed, gang=gang, wait=None, hold=None, undecided_searches=0)
    decision.log(Outcome.PLACED, summary)
    decision.inform("Placed", summary)
    if problem := known_levels.missing_for(state.cache, info.policy, gang):
        decision.warn("UnknownLevel", f"It was placed, but {problem}")
    decision.reports.append(Waited(gang.workload_class, max(state.now - info.waiting_since, 0.0)))


def _await_placement(decision: Decision) -> None:
    info = decision.info
    if elastic.grows_running_job(info.workload):
        return
    if decision.is_refused(("Placement", info.key), could_act_since(info), _STORE_SECONDS):
        decision.requeue(NOT_STORED)


def _assignment_hint(info: WorkloadInfo, gang: Gang) -> str:
    """Kueue chooses domains without knowing what only Muster's annotations require."""
    is_confined = (
        any(pod_set.assigned_domains() for pod_set in info.workload.pod_sets) and not gang.assignments
    )
    if is_confined and required.levels_of(gang):
        return f"; Kueue has chosen its nodes: {placers.KUEUES_SPELLING}"
    return ""


def _lay_out(state: ClusterState, info: WorkloadInfo, gang: Gang, plan: Plan) -> list[PodSetPlacement]:
    workload, levels = info.workload, state.cache.levels(info.policy)
    ungated = {pod.pod_set for pod in state.cache.pods.queued_for(workload) if not pod.gated}
    if ungated and len(workload.pod_sets) == 1:
        ungated = {workload.pod_sets[0].name}
    laid_out = lay_out(state.cluster, gang, replace(plan, pinnable=True), levels)
    laid_out = unpinned.within_reach(laid_out, workload, ungated, state.cluster, gang, plan, levels)
    return replicas.without_pin(state, info, gang, laid_out)


def _ready(state: ClusterState, info: WorkloadInfo, spec: PlacementSpec) -> CheckState:
    cache, workload = state.cache, info.workload
    pods, levels = cache.pods.queued_for(workload), cache.levels(info.policy)
    updates = pod_set_updates(spec, workload, info.checks, pods, levels, cache.catalog)
    return CheckState(State.READY, _summary(info, spec), updates)


def _vetted(decision: Decision) -> CheckState | None:
    """The Ready for its plan, if that is sound for the Workload and the cluster as they are now."""
    state, info = decision.state, decision.info
    assert info.assumed is not None
    spec = info.assumed.spec
    try:
        gang = confined(gang_to_place(state, info), {p.name: p.node_selector for p in spec.pod_sets})
        own = [booking.node_pod for booking in state.ledger.of(info.key) if booking.kind is not Kind.HELD]
        cluster = state.cluster.without([*own, *tas.yielding_to(state, info, spec)])
        if unready_checks(info) or violations(
            cluster, gang, info.assumed.plan, state.cache.levels(info.policy)
        ):
            return None
        return _ready(state, info, spec)
    except (InputError, Unplannable):  # the next decision says so, once the plan has been dropped
        return None


def _pass_through(decision: Decision, reason: Unplannable) -> None:
    message = f"Passed through unpinned: {reason}"
    decision.update(verdict=CheckState(State.READY, message), wait=None, hold=None)
    decision.log(Outcome.PASSED_THROUGH, str(reason))
    if reason.warning:
        decision.warn("TopologyNotPlanned", message)


def _summary(info: WorkloadInfo, spec: PlacementSpec) -> str:
    nodes = [node for pod_set in spec.pod_sets for node in pod_set.nodes if node]
    where = f"node {nodes[0]}" if len(set(nodes)) == 1 else f"{len(set(nodes))} nodes"
    left = ", ".join(pod_set.name for pod_set in spec.pod_sets if unpinned.is_left_unpinned(pod_set))
    remark = f"; the room is booked, but Muster does not pin the pods of {left}" if left else ""
    if all(pod_set.is_placed_by_kueue for pod_set in info.workload.pod_sets if pod_set.count):
        remark = ", by way of Kueue's topology assignment"
    return f"Placed {counted(len(nodes), 'pod')} on {where}{remark}"
