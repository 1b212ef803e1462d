"""What becomes of an admitted gang whose plan stays broken: it waits, is requeued, or is rejected."""

from collections.abc import Sequence

from muster.api.keys import WorkloadClass
from muster.cache.pods import ManagedPod, discard
from muster.cache.writes import PendingWrite
from muster.capacity.assumed import AssumedPlacement
from muster.gangs import elastic, required
from muster.gangs.groups import group_named_by, has_begun
from muster.gangs.updates import kept_selectors
from muster.model.fields import Fields
from muster.model.gang import Slot
from muster.model.operators import SET_NAME
from muster.workload import stopping
from muster.workload.decision import Decision
from muster.workload.failures import has_limit_per_index
from muster.workload.gangs import could_act_since
from muster.workload.info import PlanProblem
from muster.workload.open_slots import OpenSlots
from muster.workload.recovery import planned_gang
from muster.workload.reports import Cause


class Troubles:
    """For one decision. `pods` are those of the plan."""

    def __init__(
        self, decision: Decision, assumed: AssumedPlacement, pods: Sequence[ManagedPod], open_slots: OpenSlots
    ) -> None:
        self._decision, self._state, self._workload = decision, decision.state, decision.info.workload
        self._assumed, self._slots, self._pods, self._open = assumed, assumed.slots, pods, open_slots
        self.started = any(pod.node for pod in pods)
        self.is_running = any(pod.node and not (pod.ended or pod.terminating) for pod in pods)
        self.of_group = bool(group_named_by(Fields(self._workload.raw)))
        self._group_runs = self.of_group and has_begun(self._workload)

    def has_run(self) -> bool:
        """Whether it lacks pods because it has lost some, and not because it has yet to start in full.

        An index that has failed for good, perhaps under an earlier plan, gets no pod, and may stay due.
        """
        has_started = self._assumed.spec.started or elastic.grows_running_job(self._workload)
        return bool(has_started or self._group_runs) or any(
            pod.phase == "Succeeded" or has_limit_per_index(pod) for pod in self._pods
        )

    def goes_on_in_part(self) -> bool:
        """Whether it is too late to start all or nothing. A pod that has room then waits for no other."""
        return self.is_running or (self.started and self.pods_are_bare())

    def has_lost_its_node(self, slot: Slot) -> bool:
        """Whether the pod is tied to a node that no longer exists."""
        node = "" if self._slots.pods_by_slot[slot].node else self._slots.located.get(slot)
        return bool(node and self._state.cluster.node(node) is None)

    def pods_are_bare(self) -> bool:
        """Whether an eviction may delete pods that nothing brings back."""
        if self.of_group and not self._pods and not self._is_letting_through():
            return False  # those behind the group's gate outlast an eviction
        is_replaced = self._pods and all(pod.controlled for pod in self._pods)
        return stopping.is_made_of_pods(self._workload) and not is_replaced

    def report(
        self, is_overdue: bool, reason: str, *, unresolvable: bool = False, no_room: bool = False
    ) -> None:
        """Give up if the trouble has lasted too long. Where that may delete pods, never hurry."""
        if is_overdue or (unresolvable and self._knows_all_pins() and not self.pods_are_bare()):
            self.give_up(reason, no_room=no_room)

    def discard(self, pod: ManagedPod) -> None:
        """Pods that are replaced together count as one broken plan."""
        decision, info = self._decision, self._decision.info
        may_restart_group = SET_NAME in Fields(pod.raw)["metadata"]["labels"]
        if may_restart_group and (why := stopping.objection(self._state, info)):
            problem = f"pod {pod.key[1]} cannot start on its node, and deleting it may restart its group"
            stopping.say_stuck(decision, why, problem)
            return
        if PlanProblem.REPLACING_PODS not in {*decision.before.problems, *info.problems}:
            if info.history.broken_plans >= stopping.MOST_BROKEN_PLANS:
                return
            decision.remember(broken_plans=info.history.broken_plans + 1)
        decision.note(PlanProblem.REPLACING_PODS)
        decision.writes.append(discard(pod))

    def give_up(self, reason: str, *, no_room: bool = False) -> None:
        """Requeue the gang, if nothing speaks against that. At the limit it waits, or is rejected."""
        decision, broken = self._decision, self._decision.info.history.broken_plans
        if decision.info.verdict or any(write.is_overtaken for write in self._unseen_writes()):
            return  # pods that have changed since may well run
        repeated = f"its plan has broken {broken} times in a row"
        own = self._state.cluster.node_pods.of_workload(*self._workload.key)
        if why := self._objection(no_room=no_room):
            self._wait(why, reason, no_room=no_room)
        elif broken < stopping.MOST_BROKEN_PLANS:
            self._open.book_real_sizes()
            decision.remember(broken_plans=broken + 1)
            (decision.give_back if no_room else decision.requeue)(reason, cause=Cause.BROKEN_PLAN)
        elif no_room or any(not pod.booked for pod in own):
            self._wait(repeated, reason, no_room=no_room)
        else:
            decision.remember(broken_plans=0)
            remedy = "once that is mended, delete the Workload, and Kueue makes a new one"
            decision.reject(f"{repeated}, and now {reason}; {remedy}", cause=Cause.BROKEN_PLAN)

    def _knows_all_pins(self) -> bool:
        """Not if this leader or a former one may have pinned pods that the watch still shows gated."""
        since = self._state.current_since
        admitted_at = max(self._workload.admitted_at or 0.0, could_act_since(self._decision.info))
        return since is not None and int(since) <= admitted_at and not self._unseen_writes()

    def _unseen_writes(self) -> list[PendingWrite]:
        return [write for pod in self._pods if (write := self._state.cache.pending.get(("Pod", pod.key)))]

    def _is_letting_through(self) -> bool:
        """Whether a write that lifts the group's gate may have landed."""
        cache = self._state.cache
        return any(("Pod", pod.key) in cache.pending for pod in cache.pods.queued_for(self._workload))

    def _is_of_use_in_part(self) -> bool:
        """A service or a plain Job may be. Unless it is tied to a domain, a requeue finds no more room."""
        info = self._decision.info
        gang = planned_gang(self._state.cache, info)
        is_plain_job = {owner.kind for owner in self._workload.owners} == {"Job"}
        is_tied = required.levels_of(gang) or any(kept_selectors(self._workload, info.checks[0]).values())
        return (is_plain_job or gang.workload_class is not WorkloadClass.BATCH) and not is_tied

    def _objection(self, *, no_room: bool) -> str:
        if self._group_runs:
            return "that would delete the group's running pods"
        has_survivors = self.is_running and self.has_run()
        if has_survivors and elastic.is_elastic(self._workload):
            return "that would stop an elastic job, which can run with fewer pods"
        if has_survivors and not no_room:
            return "that would stop its running pods, and there may be room for the rest"
        if why := stopping.objection(self._state, self._decision.info):
            return why
        if has_survivors and self._is_of_use_in_part():
            return "that would stop its running pods, and find no more room"
        # Such a Workload goes with its pods, and its count of broken plans with it.
        is_uncounted = bool(self._pods) and stopping.is_made_of_pods(self._workload)
        if is_uncounted and not (no_room or self._open.problem(frozenset(self._slots.unbound()))):
            return "Muster sees nothing wrong with its nodes, so new pods would fare no better"
        return ""

    def _wait(self, why: str, reason: str, *, no_room: bool) -> None:
        decision = self._decision
        stopping.say_stuck(decision, why, reason)
        has_autoscaler = decision.info.policy.provisioning.has_autoscaler
        for slot, pod in self._slots.pods_by_slot.items():
            is_waiting = no_room and pod.gated
            if self._group_runs and pod.controlled:  # its successor can be an extra
                if is_waiting or (not pod.node and pod.refusal) or self.has_lost_its_node(slot):
                    self.discard(pod)
            elif is_waiting and has_autoscaler and self.is_running and not required.needs_pin(pod.raw):
                decision.writes.append(self._state.cache.pods.release(pod))  # no autoscaler sees a gated pod
