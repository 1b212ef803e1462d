"""Pins an admitted gang's pods wave by wave, and finds other room for those whose nodes will not do."""

import math
from collections.abc import Collection, Container, Iterable, Mapping, Sequence

from muster.cache.checks import timestamp
from muster.cache.pins import pinned_node
from muster.cache.pods import ManagedPod, mark_overdue
from muster.cache.refusals import refusal_key
from muster.cache.writes import Target, Verb, Write
from muster.capacity.assumed import AssumedPlacement
from muster.gangs import required
from muster.gangs.groups import has_begun, is_whole
from muster.gangs.unpinned import is_left_unpinned
from muster.model.fields import Fields
from muster.model.gang import Slot
from muster.model.plan import Plan
from muster.workload import lost_pods, scheduling_groups
from muster.workload.decision import Decision
from muster.workload.info import PlanProblem
from muster.workload.open_slots import SEARCHING, NoRepair, OpenSlots, Slots
from muster.workload.placements import NOT_STORED, write_for
from muster.workload.refusals import refusing_nodes
from muster.workload.state import NewRefusal
from muster.workload.troubles import Troubles

_MARK_SECONDS = 120.0
"""How long a requeue waits for a mark on its overdue pod that the API server does not take."""
_VOLUME_POLL_SECONDS = 0.5


class Pinning:
    """For one decision. `pods` are those of the plan."""

    def __init__(
        self,
        decision: Decision,
        assumed: AssumedPlacement,
        pods: Sequence[ManagedPod],
        open_slots: OpenSlots,
        troubles: Troubles,
    ) -> None:
        self._decision, self._cache, self._workload = decision, decision.state.cache, decision.info.workload
        self._assumed, self._slots, self._pods = assumed, assumed.slots, pods
        self._open, self._troubles = open_slots, troubles
        self._patience = decision.info.policy.repair_timeout_seconds

    def step(self) -> None:
        if self._delete_discarded():
            return
        stuck, troubles = self._watch_pinned(), self._troubles
        # The group's gate cannot be put back, so it is lifted only on a fresh finding that there is room.
        is_entering = troubles.of_group and bool(self._cache.pods.queued_for(self._workload))
        as_one = scheduling_groups.are_scheduled_as_one(self._slots.waiting().values())
        is_held_up = bool(stuck) and not (as_one or troubles.goes_on_in_part())
        may_pin = not (is_held_up or self._is_short() or self._decision.info.verdict)
        wave: dict[Slot, ManagedPod] = {}
        if may_pin:
            wave = self._with_volumes(self._slots.waiting()) if as_one else self._next_wave(stuck)
        is_early = may_pin and lost_pods.awaits_replacement(self._decision, self._assumed, self._pods)
        if wave or is_entering or is_early:
            self._place(wave)

    def _is_short(self) -> bool:
        """Whether it is a group's minimum that has yet to start, and lacks a pod."""
        if not self._troubles.of_group or has_begun(self._workload) or self._troubles.started:
            return False
        alive = [Fields(pod.raw) for pod in self._pods if not pod.ended]
        return not (self._slots.located or is_whole(self._workload, alive))

    def _delete_discarded(self) -> bool:
        """Their slots move first, lest their successors be pinned there too. True while they do."""
        if not (pods := [pod for pod in self._pods if pod.discarded and not pod.terminating]):
            return False
        self._decision.note(PlanProblem.REPLACING_PODS)
        nodes = {pinned_node(self._cache.cluster, pod.raw) for pod in pods if not (pod.node or pod.gated)}
        moving = frozenset(slot for slot in self._slots.open() if self._assumed.plan.node(slot) in nodes)
        found = self._open.other_room(moving, nodes) if moving else None
        if found is not SEARCHING:
            self._decision.writes += [Write(Verb.DELETE, "Pod", pod.key, pod.version) for pod in pods]
        if isinstance(found, Plan):
            self._open.move(
                moving, found, f"pod {pods[0].key[1]} could not start on its node, and is replaced"
            )
        return found is SEARCHING or isinstance(found, Plan)

    def _watch_pinned(self) -> dict[Slot, str]:
        """Gives the slots whose pods are out of Muster's hands and cannot run, each with the reason."""
        decision, troubles, waiting = self._decision, self._troubles, self._slots.waiting()
        stuck: dict[Slot, str] = {}
        by_kueue = {pod_set.name for pod_set in self._workload.pod_sets if pod_set.is_placed_by_kueue}
        for slot, pod in self._slots.pods_by_slot.items():
            if pod.node or slot in waiting or (slot[0] in by_kueue and not pod.gated):
                continue
            node, name = self._slots.located.get(slot), pod.key[1]
            if troubles.has_lost_its_node(slot):
                stuck[slot] = f"node {node} of pod {name} is gone"
            elif node and pod.gated:
                decision.after_placement.append(self._cache.pods.release(pod, node))
                reason = f"the API server does not take the pin of pod {name}"
                troubles.report(self._is_refused(("Pod", pod.key), [pod]), reason)
            elif pod.refusal:
                stuck[slot] = f"pod {name} is unschedulable: {pod.refusal}"
        overdue = {slot for slot in stuck if self._is_overdue(slot)}
        self._note_refusals(overdue)
        one_of_each = {slot[0]: slot for slot in stuck}
        searches = {name: self._room_for(slot, slot in overdue) for name, slot in one_of_each.items()}
        for slot, reason in stuck.items():
            failed = searches[slot[0]]
            if failed is not SEARCHING and PlanProblem.REPLACING_PODS not in decision.info.problems:
                # kube-scheduler has tried every node for a pod that is tied to none.
                no_room = failed.no_room if failed else slot not in self._slots.located
                unresolvable = troubles.has_lost_its_node(slot) and not troubles.is_running
                is_overdue = slot in overdue and self._is_final(
                    failed, PlanProblem.UNSCHEDULABLE, self._patience
                )
                is_overdue = is_overdue and self._is_seen_overdue(min(overdue))
                troubles.report(is_overdue, reason, unresolvable=unresolvable, no_room=no_room)
        return stuck

    def _is_seen_overdue(self, slot: Slot) -> bool:
        """A watch can stall without an error, and would then show a gang that runs as stuck."""
        decision, pod = self._decision, self._slots.pods_by_slot[slot]
        deadline = decision.note(PlanProblem.UNSCHEDULABLE) + self._patience
        if (write := mark_overdue(pod, timestamp(deadline))) is None:
            return True
        decision.writes.append(write)
        return decision.is_refused(write.target, deadline, _MARK_SECONDS)

    def _is_overdue(self, slot: Slot) -> bool:
        created = self._slots.pods_by_slot[slot].created
        return self._decision.has_lasted(PlanProblem.UNSCHEDULABLE, self._patience, at_most_since=created)

    def _is_final(self, failed: NoRepair | None, problem: PlanProblem, patience: float) -> bool:
        """Whether the search saw the cluster as it was when the time for the problem ran out, or later."""
        return failed is None or failed.as_of >= self._decision.note(problem) + patience

    def _is_refused(self, target: Target, pods: Iterable[ManagedPod]) -> bool:
        since = max(self._workload.admitted_at or 0.0, min(pod.created for pod in pods))
        return self._decision.is_refused(target, since, self._patience)

    def _note_refusals(self, overdue: Collection[Slot]) -> None:
        """Remember the nodes on which kube-scheduler keeps refusing pods that fit, as far as Muster sees."""
        pods = self._slots.pods_by_slot
        overdue = [slot for slot in overdue if not scheduling_groups.is_refused_with_the_rest(pods[slot])]
        if not overdue:
            return
        decision, workload, located = self._decision, self._workload, self._slots.located
        refusing = refusing_nodes(decision.state, workload)
        for pod_set in workload.pod_sets:
            known = refusing.get(pod_set.name, ())
            own = (slot for slot in overdue if slot[0] == pod_set.name and slot in located)
            slots = frozenset(slot for slot in own if located[slot] not in known)
            if slots and not self._open.problem(slots):
                until = math.ceil(decision.state.now) + decision.info.policy.refusal_seconds
                nodes = dict.fromkeys(sorted(located[slot] for slot in slots), until)
                key = refusal_key(workload.namespace, pod_set.template)
                message = pods[min(slots)].refusal
                decision.refusals.append(NewRefusal(key, nodes, workload.name, message))

    def _room_for(self, slot: Slot, is_overdue: bool) -> NoRepair | None:
        """A pin cannot be changed, so a pod with room elsewhere is replaced, if that spares running pods."""
        pod, node, slots = self._slots.pods_by_slot[slot], self._slots.located.get(slot), frozenset([slot])
        if not (node and pod.controlled and self._troubles.is_running):
            return None
        is_lost = is_overdue or self._troubles.has_lost_its_node(slot)
        if not (is_lost or (not pod.nominated and self._open.problem(slots))):
            return None
        if isinstance(found := self._open.other_room(slots, [node]), NoRepair):
            return found
        self._troubles.discard(pod)
        return None

    def _next_wave(self, stuck: Container[Slot]) -> dict[Slot, ManagedPod]:
        """The waiting pods all of whose earlier waves are bound, but for the pods that are `stuck`."""
        if not (waiting := self._slots.waiting()):
            return {}
        wave_of, pods = self._assumed.plan.wave, self._slots.pods_by_slot.items()
        present = min(wave_of(slot) for slot, pod in pods if not (pod.node or slot in stuck))
        self._decision.awaits_wave = any(wave_of(slot) > present for slot in waiting)
        # An operator may create some pods only once others run, so pods that do not exist get only so long.
        later = self._slots.later_steps(self._open.planned_gang)
        overtakes = any(wave_of(slot) < present and slot[0] not in later for slot in self._slots.expected)
        if overtakes and not self._decision.has_lasted(PlanProblem.EARLIER_WAVE_MISSING, self._patience):
            return {}
        return self._with_volumes({slot: pod for slot, pod in waiting.items() if wave_of(slot) == present})

    def _with_volumes(self, wave: dict[Slot, ManagedPod]) -> dict[Slot, ManagedPod]:
        """An `Immediate` class puts a volume where it likes, and a pin could not follow it there."""
        decision = self._decision
        awaited = {
            slot
            for slot, pod in wave.items()
            if self._open.awaits_volume(slot) and not decision.is_past(pod.created + self._patience)
        }
        if not awaited:
            return wave
        decision.wake(decision.state.now + _VOLUME_POLL_SECONDS)
        return {slot: wave[slot] for slot in wave if slot not in awaited and self._troubles.goes_on_in_part()}

    def _place(self, wave: Mapping[Slot, ManagedPod]) -> None:
        """Pin these pods if their room holds, or else find other room."""
        decision, failures = self._decision, list[tuple[str, NoRepair]]()
        will_all_come = lost_pods.will_all_come(decision.info, self._assumed, self._pods)
        for slots in self._choices(wave):
            if not (problem := self._open.problem(slots)):
                self._pin({slot: pod for slot, pod in wave.items() if slot in slots})
                return
            found = self._open.other_room(slots, may_preempt=will_all_come and self._may_preempt(slots))
            if isinstance(found, Plan):
                self._open.move(slots, found, problem)
                return
            if found is SEARCHING or lost_pods.awaits_victims(decision, found.reason):
                decision.note(PlanProblem.NO_REPAIR)
                return
            failures.append((problem, found))
        no_room = all(failed.no_room for _, failed in failures)
        reason = f"{failures[0][0]}, and no repair was found: {failures[0][1].reason}"
        has_claims = any(shape.has_claims for shape in self._open.planned_gang.open_shapes())
        may_pass = has_claims and self._cache.cluster.storage.may_count_twice()
        may_mend = may_pass or (self._troubles.is_running and not will_all_come)
        is_settled = no_room and not (may_mend or self._troubles.pods_are_bare())
        patience = 0 if is_settled and lost_pods.has_lost_a_node(decision, self._assumed) else self._patience
        is_overdue = decision.has_lasted(PlanProblem.NO_REPAIR, patience) and all(
            self._is_final(failed, PlanProblem.NO_REPAIR, patience) for _, failed in failures
        )
        unresolvable = no_room and not (self._troubles.started or may_pass)
        self._troubles.report(is_overdue, reason, unresolvable=unresolvable, no_room=no_room)

    def _may_preempt(self, slots: Slots) -> bool:
        """Only to keep running pods. A gang that has none loses nothing by going back to its queue."""
        has_survivors = self._troubles.is_running and self._troubles.has_run()
        is_then_whole = slots == self._slots.open() and self._assumed.plan.pinnable
        return has_survivors and is_then_whole and not self._decision.info.hold

    def _choices(self, wave: Mapping[Slot, ManagedPod]) -> list[Slots]:
        """All open slots at once. Where pods have started, one that has room does not wait for the rest."""
        every, alone = self._slots.open(), {slot[0]: slot for slot in reversed(list(wave))}
        choices, waves = [every], [frozenset(wave)]
        if self._open.planned_gang.stages and (self._slots.located or self._troubles.started):
            # The pods of one step would count against a later one's slots, so each podSet goes by itself.
            choices, waves = (
                [frozenset(slot for slot in slots if slot[0] == name) for name in alone]
                for slots in (every, frozenset(wave))
            )
        if wave and self._troubles.goes_on_in_part():
            choices += [*waves, *(frozenset([slot]) for slot in alone.values())]
        return list(dict.fromkeys(choices))

    def _pin(self, pods: Mapping[Slot, ManagedPod]) -> None:
        """Only once the Placement says so too, since a restart goes by that."""
        decision, key = self._decision, self._workload.key
        self._open.book_real_sizes()
        if pods and write_for(decision.state, decision.info)[1]:
            self._troubles.report(self._is_refused(("Placement", key), pods.values()), NOT_STORED)
        elif key in decision.state.obstructed:
            return
        elif scheduling_groups.could_refuse_pins(self._cache, self._assumed, pods.values()):
            decision.after_placement += [
                scheduling_groups.release_unpinned(self._cache, pod, self._assumed.plan.node(slot))
                for slot, pod in pods.items()
            ]
        else:
            unpinned = {pod_set.name for pod_set in self._assumed.spec.pod_sets if is_left_unpinned(pod_set)}
            for slot, pod in pods.items():
                is_left = slot[0] in unpinned and not required.needs_pin(pod.raw)
                node = "" if is_left else self._assumed.plan.node(slot)
                decision.after_placement.append(self._cache.pods.release(pod, node))
