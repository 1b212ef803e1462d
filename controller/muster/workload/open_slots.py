"""The slots of an admitted gang whose pods are not bound: whether their room holds, and other room if not."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from muster.capacity.assumed import AssumedPlacement, assume
from muster.gangs import tas
from muster.gangs.fitting import confined, grown, outgrows, with_claims_of, with_real_pods
from muster.gangs.unpinned import as_planned
from muster.gangs.updates import kept_selectors
from muster.model.frozen import Resources
from muster.model.gang import Gang, Slot
from muster.model.plan import Plan, Verdict
from muster.model.resources import largest
from muster.model.shape import PodShape
from muster.model.volumes import awaits_volume
from muster.scheduling.repair import RepairTask
from muster.solver.verify import violations
from muster.workload.decision import Decision
from muster.workload.gangs import request_for
from muster.workload.holding import cleared_room
from muster.workload.info import Attempt, Search
from muster.workload.recovery import planned_gang
from muster.workload.refusals import refusing_nodes
from muster.workload.reports import Outcome

T = TypeVar("T")
Slots = frozenset[Slot]

_PAUSE_SECONDS = 1.0
_PAUSE_FACTOR = 4


@dataclass(frozen=True, slots=True)
class NoRepair:
    reason: str
    no_room: bool = False
    """It was proved that there is none. Otherwise the search ran out of time, failed, or is under way."""
    as_of: float = math.inf
    """When the cluster was last as the search saw it."""


SEARCHING = NoRepair("the search has not ended")


class OpenSlots:
    """For one decision. Each method takes some of the slots, and leaves the others out of account."""

    def __init__(self, decision: Decision, assumed: AssumedPlacement) -> None:
        self._decision, self._state, self._assumed = decision, decision.state, assumed
        self._info, self._levels = decision.info, decision.state.cache.levels(decision.info.policy)

    @cached_property
    def planned_gang(self) -> Gang:
        return planned_gang(self._state.cache, self._info)

    def problem(self, slots: Slots) -> str:
        """What is wrong with their nodes, for the real pods' shapes. Empty if nothing."""
        located = slots & self._assumed.slots.located.keys()
        pinned = {slot: self._shapes[slot] for slot in located if slot in self._shapes}
        gang = with_claims_of(self._gang(slots), pinned)
        # Where fewer pods are due than there are slots, a new pod may have one that was not booked for it.
        spare = {each.name for each in self._info.workload.pod_sets if each.remaining_count < each.count}
        were_booked = spare.isdisjoint(name for name, _ in slots - located)
        return self._problem(
            gang, slots, self._assumed.plan, self._state.ledger.yielding if were_booked else ()
        )

    def awaits_volume(self, slot: Slot) -> bool:
        """Whether it is yet to be seen where an ephemeral volume of the slot's pod is."""
        return awaits_volume(self._shapes[slot], self._state.cluster.storage)

    def book_real_sizes(self) -> None:
        """Only once the pods have room or the plan ends, lest larger bookings break the plans around them."""
        if self._assumed.slots.unbound() and self._observed != self._info.history.observed:
            self._decision.remember(observed=self._observed)

    def other_room(
        self, slots: Slots, forbidden: Collection[str] = (), *, may_preempt: bool = False
    ) -> Plan | NoRepair:
        """A plan for the slots, once a search has found one. A failed one is repeated after a pause."""
        decision, state, search = self._decision, self._state, (slots, frozenset(forbidden))
        attempt = decision.before.repairs.get(search)
        if attempt and may_preempt and not (attempt.plan.placed or attempt.sought_victims):
            attempt = None
        found = self._judge(slots, attempt) if attempt else SEARCHING
        decision.update(repairs={**decision.info.repairs, search: attempt})
        if isinstance(found, Plan):
            return found
        if attempt and found is not SEARCHING:
            due = attempt.at + max(_PAUSE_SECONDS, _PAUSE_FACTOR * attempt.plan.seconds)
            decision.wake(due if due > state.now else state.now + _PAUSE_SECONDS)
            if state.now < due or (found.no_room and attempt.generation == state.capacity_generation):
                return found
        if not (decision.wants_repair and self._asked_at(decision.wants_repair[0]) <= self._asked_at(search)):
            info, kept = decision.info, cleared_room(state, self._info.key)
            gang, refusing = self._gang(slots), refusing_nodes(state, info.workload)
            place = (gang, self._assumed.spec.pod_sets, info.policy, state.now)
            urgent = replace(gang, priority=info.workload.priority)
            preemptor = request_for(state, info, urgent) if may_preempt else None
            task = RepairTask(*place, self._keys(slots), kept, search[1], refusing, preemptor)
            decision.wants_repair = search, task
        return found

    def move(self, slots: Slots, plan: Plan, problem: str) -> None:
        """Give the slots the nodes that `other_room` has found."""
        decision, info = self._decision, self._info
        spec, moved = (
            self._assumed.spec.model_copy(update={"optimal": False}),
            self._after_pinned(slots, plan),
        )
        self.book_real_sizes()
        decision.update(
            assumed=assume(self._state.cache, info.workload, info.checks[0], spec, moved), repairs={}
        )
        if info.is_preempting_to_repair:
            decision.update(hold=None)
        decision.log(Outcome.REPAIRED, problem)
        decision.inform("Repaired", f"The pods still to start were placed anew: {problem}")

    def _asked_at(self, search: Search) -> float:
        attempt = self._decision.before.repairs.get(search)
        return attempt.at if attempt else -math.inf

    def _judge(self, slots: Slots, attempt: Attempt) -> Plan | NoRepair:
        plan = attempt.plan
        if not plan.placed or (self._assumed.plan.pinnable and not plan.pinnable):
            as_of = math.inf if attempt.generation == self._state.capacity_generation else attempt.at
            return NoRepair(plan.reason, plan.verdict is not Verdict.UNDECIDED, as_of)
        with self._state.cluster.hosting(cleared_room(self._state, self._info.key)):
            problem = self._problem(self._gang(slots), slots, as_planned(plan, self._assumed.spec.pod_sets))
        if not problem:
            return plan
        is_overtaken = attempt.version != self._state.cluster.version
        return SEARCHING if is_overtaken else NoRepair(problem)

    def _problem(self, gang: Gang, slots: Slots, plan: Plan, ignoring: Collection[Hashable] = ()) -> str:
        cluster = self._state.cluster
        lifted = filter(None, map(cluster.node_pods.get, (*self._keys(slots), *ignoring)))
        return next(iter(violations(cluster.without(list(lifted)), gang, plan, self._levels)), "")

    def _keys(self, slots: Slots) -> list[Hashable]:
        """Those of the slots' own bookings, Planned or Pinned, and of the steps that never run with them."""
        key, pods, gang = self._info.key, self._assumed.slots.pods_by_slot, self.planned_gang
        if gang.stages:
            names, others = {name for name, _ in slots}, self._assumed.slots.open()
            slots |= {slot for slot in others if all(gang.runs_in_turn(slot[0], name) for name in names)}
        return [*((key, *slot) for slot in slots), *((key, pods[slot].key) for slot in slots if slot in pods)]

    def _gang(self, slots: Slots) -> Gang:
        """With only these slots to place."""
        located, gang = self._assumed.slots.located, self._real_gang
        every = ((pod_set.name, rank) for pod_set in gang.pod_sets for rank in range(len(pod_set.shapes)))
        return replace(gang, fixed_slots={slot: located.get(slot) for slot in every if slot not in slots})

    @cached_property
    def _shapes(self) -> dict[Slot, PodShape]:
        """Of the pods that are not bound. A bound one may have been resized since."""
        pods = self._assumed.slots.pods_by_slot.items()
        return {slot: self._state.cache.shape_of(pod.raw) for slot, pod in pods if not pod.node}

    @cached_property
    def _observed(self) -> Mapping[str, Resources]:
        observed = dict(self._info.history.observed)
        gang = grown(self.planned_gang, observed)
        predicted = {pod_set.name: pod_set.shapes for pod_set in gang.pod_sets}
        for (name, rank), shape in self._shapes.items():
            if larger := outgrows(shape, predicted[name][rank]):
                observed[name] = largest(observed.get(name, {}), larger)
        return observed

    @cached_property
    def _real_gang(self) -> Gang:
        info, slots, cache = self._info, self._assumed.slots, self._state.cache
        gang = confined(self.planned_gang, kept_selectors(info.workload, info.checks[0]))
        gang = tas.as_assigned(gang, tas.assignments_of(info.workload))
        real = {slot: self._shapes[slot] for slot in slots.waiting()}
        return grown(with_real_pods(gang, real, slots.expected, cache.cluster.node_pods), self._observed)

    def _after_pinned(self, slots: Slots, repaired: Plan) -> Plan:
        """The repair took pinned pods as given, so its waves follow theirs. Other slots keep their node."""
        assignment, old = self._assumed.slots, self._assumed.plan
        left_open = assignment.open() - slots
        shift = any(slot in assignment.located for slot in assignment.unbound())
        last = max(map(repaired.wave, slots), default=0) + shift

        def each_slot(value: Callable[[Slot], T]) -> dict[str, tuple[T, ...]]:
            return {name: tuple(value((name, r)) for r in range(len(n))) for name, n in old.nodes.items()}

        def wave(slot: Slot) -> int:
            return repaired.wave(slot) + shift if slot in slots else (last + 1) * (slot in left_open)

        nodes = each_slot(lambda slot: repaired.node(slot) if slot in slots else old.node(slot))
        return replace(old, nodes=nodes, waves=each_slot(wave))
