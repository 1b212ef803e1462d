"""An admitted Workload: watch over its pods, and have them pinned."""

from collections.abc import Hashable, Sequence

from muster.api import keys
from muster.cache import checks
from muster.cache.checks import State
from muster.cache.pods import ManagedPod
from muster.capacity.assumed import AssumedPlacement
from muster.classify.kueue import pod_group
from muster.gangs import elastic, placers, required
from muster.gangs.fitting import confined
from muster.gangs.updates import narrowed_to, pods_come_first
from muster.model.fields import Fields
from muster.model.gang import Gang
from muster.model.levels import Levels, level_path
from muster.model.operators import JOB_INDEX
from muster.workload import former_tas, stopping
from muster.workload.admission import ready_again
from muster.workload.decision import Decision
from muster.workload.failures import watch_members
from muster.workload.info import PlanProblem
from muster.workload.open_slots import OpenSlots
from muster.workload.orphans import GRACE_SECONDS, is_run_by_jobs, stale_pods
from muster.workload.pinning import Pinning
from muster.workload.recovery import planned_gang
from muster.workload.reports import Cause
from muster.workload.troubles import Troubles

_MISSING_FACTOR = 4  # the Job controller backs off between its tries


def admitted(decision: Decision) -> None:
    state, info, assumed = decision.state, decision.info, decision.info.assumed
    assert assumed is not None
    decision.update(problems={}, repairs={}, warned=frozenset(), verdict=None)  # each is found afresh
    if placers.is_placed_by_kueue(info.workload, state.cache):
        _leave_to_kueue(decision, assumed)
        return
    pods, open_slots = state.pods_of(info), OpenSlots(decision, assumed)
    troubles = Troubles(decision, assumed, pods, open_slots)
    is_stale = assumed.spec.plan != elastic.plan_id(info.workload, info.reservation)
    if is_stale and not (troubles.started or troubles.pods_are_bare() or stopping.objection(state, info)):
        decision.requeue("it was admitted with the plan of an earlier reservation", cause=Cause.BROKEN_PLAN)
        return
    if assumed.slots.pods_by_slot and not assumed.slots.unbound():
        _note_start(decision, assumed, troubles)
        if troubles.of_group or any(pod_group(Fields(pod.raw)["metadata"]) for pod in pods[:1]):
            _withdraw_selectors(decision, assumed)
    watch_members(decision, assumed.slots, pods)
    if decision.info.verdict:
        return
    _release_surplus(decision, assumed)
    _watch_missing(decision, assumed, pods, troubles)
    for pod in stale_pods(
        state, info
    ):  # only another stop makes the job delete it without counting a failure
        if decision.has_lasted(
            PlanProblem.STALE_PODS, info.policy.repair_timeout_seconds, at_most_since=pod.created
        ):
            troubles.give_up(f"the job still has pod {pod.key[1]} of an earlier plan")
    Pinning(decision, assumed, pods, open_slots, troubles).step()
    _keep_ready(decision, assumed)


def _leave_to_kueue(decision: Decision, assumed: AssumedPlacement) -> None:
    """Kueue pins the pods, and replaces a node that fails. A repair of Muster's would work against that."""
    state, info = decision.state, decision.info
    pods = state.pods_of(info)
    if not former_tas.has_lost_node(decision):
        watch_members(decision, assumed.slots, pods)
    if not (decision.info.verdict or info.key in state.obstructed):
        decision.writes += [state.cache.pods.release(pod) for pod in pods if pod.gated and not pod.ended]
    _keep_ready(decision, assumed)


def _keep_ready(decision: Decision, assumed: AssumedPlacement) -> None:
    info = decision.info
    is_ready = all(checks.state_of(info.workload, name) == State.READY for name in info.checks)
    if (not is_ready or stopping.is_stuck_no_more(decision.info)) and not decision.info.verdict:
        decision.writes += decision.check_write(ready_again(decision, assumed.spec))


def _note_start(decision: Decision, assumed: AssumedPlacement, troubles: Troubles) -> None:
    """Nothing else would tell the next leader a gang that has lost a pod from one that never had it."""
    decision.remember(broken_plans=0)
    if len(assumed.slots.pods_by_slot) > 1 and not troubles.has_run():  # a lone pod leaves no survivor
        started = assumed.spec.model_copy(update={"started": True})
        decision.update(assumed=AssumedPlacement(started, assumed.slots))


def _withdraw_selectors(decision: Decision, assumed: AssumedPlacement) -> None:
    """Kueue gives a pod group's replacements the check's nodeSelector, and no webhook can take it off.

    So only what is required stays in it. A check's updates can change only by way of Pending.
    """
    cache, info = decision.state.cache, decision.info
    updates = checks.updates_of(info.workload, info.checks[0])
    if pods_come_first(info.workload) and any("nodeSelector" in update for update in updates):
        selectors = {pod_set.name: pod_set.node_selector for pod_set in assumed.spec.pod_sets}
        gang = confined(planned_gang(cache, info), selectors)
        if (wanted := narrowed_to(updates, _required_keys(gang, cache.levels(info.policy)))) != updates:
            decision.answer(State.PENDING, "Freeing replacement pods from its nodes", wanted)


def _release_surplus(decision: Decision, assumed: AssumedPlacement) -> None:
    """Not a pod that a Job has made twice. It deletes one of the two, and may keep the one with no slot.

    A lone Job never wants more pods than its plan has. A restarted JobSet can, so there the index decides.
    """
    if not (gated := [pod for pod in assumed.slots.surplus if pod.gated and not required.needs_pin(pod.raw)]):
        return
    is_lone_job = any(owner.kind == "Job" for owner in decision.info.workload.owners)

    def task_of(pod: ManagedPod) -> Hashable:
        index = pod.raw["metadata"].get("labels", {}).get(JOB_INDEX, pod.uid)
        return pod.lineage[1:], None if is_lone_job else index

    with_slot = {task_of(pod) for pod in assumed.slots.pods_by_slot.values() if pod.controlled}
    for pod in (pod for pod in gated if task_of(pod) not in with_slot):
        if decision.has_lasted(PlanProblem.SURPLUS_PODS, GRACE_SECONDS, at_most_since=pod.created):
            decision.writes.append(decision.state.cache.pods.release(pod))


def _watch_missing(
    decision: Decision, assumed: AssumedPlacement, pods: Sequence[ManagedPod], troubles: Troubles
) -> None:
    """A Job makes its pods at once. If only some come, as under a ResourceQuota, half a gang runs."""
    workload, limit = decision.info.workload, _MISSING_FACTOR * decision.info.policy.repair_timeout_seconds
    if not (assumed.slots.expected and is_run_by_jobs(workload)) or troubles.has_run():
        return
    for pod_set in workload.pod_sets:
        own = [pod for pod in pods if pod.pod_set == pod_set.name]
        # Once a pod has ended, the next may be held back on purpose.
        is_half = 0 < len(own) < pod_set.remaining_count and not any(
            pod.ended or pod.terminating for pod in own
        )
        if is_half and decision.has_lasted(PlanProblem.PODS_MISSING, limit):
            made = f"{len(own)} of the {pod_set.remaining_count} pods of {pod_set.name}"
            troubles.give_up(f"only {made} have been created")


def _required_keys(gang: Gang, levels: Levels) -> dict[str, set[str]]:
    """By podSet, the nodeSelector keys that name the domains which it requires."""
    selectors = {pod_set.name: pod_set.shapes[0].node_selector for pod_set in gang.pod_sets if pod_set.shapes}
    found: dict[str, set[str]] = {name: set() for name in selectors}
    for rule in (rule for rule in gang.topology_requests if rule.required):
        path = level_path(levels, rule.level)
        for name in found.keys() & rule.pod_sets:
            # A node that lacks the level's label is a domain by itself.
            found[name].update(path if rule.level in selectors[name] else (*path, keys.HOSTNAME))
    return found
