"""Which pod of a plan has which slot. It is worked out afresh from the pods, so a restart loses nothing."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from muster.cache.pods import ManagedPod
from muster.model.gang import Gang, Slot
from muster.model.plan import Plan
from muster.model.workload import Workload, WorkloadPodSet


@dataclass(slots=True)
class SlotAssignment:
    pods_by_slot: dict[Slot, ManagedPod] = field(default_factory=dict)
    located: dict[Slot, str] = field(default_factory=dict)
    """The nodes of the pods that are bound or pinned."""
    expected: list[Slot] = field(default_factory=list)
    """Slots without a pod, for which one is still to come."""
    surplus: list[ManagedPod] = field(default_factory=list)
    """Pods for which the plan has no slot, now or later."""
    short: set[str] = field(default_factory=set)
    """The podSets that have `expected` slots."""

    def waiting(self) -> dict[Slot, ManagedPod]:
        """The pods that Muster has yet to pin."""
        return {
            slot: pod for slot, pod in self.pods_by_slot.items() if pod.gated and slot not in self.located
        }

    def open(self) -> frozenset[Slot]:
        """The slots whose pods wait for a pin, or are still to come."""
        return frozenset((*self.waiting(), *self.expected))

    def unbound(self) -> list[Slot]:
        return [*self.expected, *(slot for slot, pod in self.pods_by_slot.items() if not pod.node)]

    def later_steps(self, gang: Gang) -> set[str]:
        """The podSets that cannot start yet, since one before them has a pod or is still to get one."""
        unfinished = self.short | {name for name, _ in self.pods_by_slot} if gang.stages else set()
        names = [pod_set.name for pod_set in gang.pod_sets]
        return {
            name
            for position, name in enumerate(names)
            if any(gang.runs_in_turn(earlier, name) for earlier in unfinished.intersection(names[:position]))
        }

    def applied_to(self, plan: Plan) -> Plan:
        """The plan with each located pod's slot where that pod is."""
        nodes = {
            name: tuple(self.located.get((name, rank), node) for rank, node in enumerate(planned))
            for name, planned in plan.nodes.items()
        }
        return plan if nodes == plan.nodes else replace(plan, nodes=nodes)


def assign_slots(
    workload: Workload,
    nodes: Mapping[str, Sequence[str]],
    pods: Collection[ManagedPod],
    location: Callable[[ManagedPod], str],
    is_lost: Callable[[str], bool],
) -> SlotAssignment:
    """`nodes` has each podSet's planned nodes in rank order, and `pods` are the plan's, ended ones too."""
    assignment = SlotAssignment()
    by_pod_set: dict[str, list[ManagedPod]] = {pod_set.name: [] for pod_set in workload.pod_sets}
    for pod in sorted(pods, key=lambda pod: (not pod.node, pod.terminating, pod.key)):
        if pod.awaits_slice:  # Kueue chooses which of these get the quota, and so the slots
            continue
        # A replacement cannot have the room of a pod on a lost or cordoned node, so it does not wait.
        if not (pod.terminating and is_lost(pod.node) and not pod.ended):
            by_pod_set.get(pod.pod_set, assignment.surplus).append(pod)
    assignment.surplus = [pod for pod in assignment.surplus if not pod.ended]
    for pod_set in workload.pod_sets:
        _PodSetSlots(pod_set, nodes[pod_set.name], assignment).fill(by_pod_set[pod_set.name], location)
    return assignment


class _PodSetSlots:
    """The slots of one podSet, while they are handed out."""

    def __init__(self, pod_set: WorkloadPodSet, nodes: Sequence[str], assignment: SlotAssignment) -> None:
        self._pod_set = pod_set
        self._nodes = nodes
        self._assignment = assignment
        self._free: dict[int, None] = {}
        """The likeliest to get a pod first. They are booked, and given to pods, in this order."""
        self._free_on: dict[str, dict[int, None]] = {}
        for rank, node in enumerate(nodes):
            self._free_on.setdefault(node, {})[rank] = None

    def fill(self, pods: Sequence[ManagedPod], location: Callable[[ManagedPod], str]) -> None:
        rank = {pod: self._pod_set.rank_of(pod.raw) for pod in pods}
        where = {pod: location(pod) for pod in pods if not pod.ended}
        done = {rank[pod] for pod in pods if pod.phase == "Succeeded"}
        leaving = {rank[pod] for pod in where if pod.terminating}
        self._free = dict.fromkeys(sorted(range(len(self._nodes)), key=done.__contains__))

        def give(
            candidates: list[ManagedPod], choose: Callable[[ManagedPod], int | None]
        ) -> list[ManagedPod]:
            return [pod for pod in candidates if not self._take(choose(pod), pod, where[pod])]

        def own_if_there(pod: ManagedPod) -> int | None:
            return rank[pod] if rank[pod] in self._free_on.get(where[pod], ()) else None

        def own_unless_spare(pod: ManagedPod) -> int | None:
            """A plan that was made after some pods had finished has no room for the last ranks."""
            is_spare = rank[pod] in self._free_on.get("", ()) and not where[pod] and any(self._nodes)
            return (
                None
                if is_spare and (rank[pod] or 0) >= self._pod_set.remaining_count + len(done)
                else rank[pod]
            )

        left = give([pod for pod in where if where[pod]], own_if_there)
        left = give(left, lambda pod: next(iter(self._free_on.get(where[pod], ())), None))
        # What is left of the located pods is somewhere that the plan did not say; its slot follows it.
        left = [pod for pod in left if not pod.terminating] + [pod for pod in where if not where[pod]]
        left = give(left, own_unless_spare)
        # A replacement waits for the slot of the pod that it replaces.
        left = give([pod for pod in left if rank[pod] is None or rank[pod] not in leaving], self._any_free)
        if not leaving:
            self._assignment.surplus += left
        missing = self._pod_set.remaining_count - (len(self._nodes) - len(self._free))
        likeliest = list(self._free)[: max(missing, 0)]
        self._assignment.expected += [(self._pod_set.name, rank) for rank in likeliest]
        if likeliest:
            self._assignment.short.add(self._pod_set.name)

    def _take(self, rank: int | None, pod: ManagedPod, node: str) -> bool:
        if rank is None or rank not in self._free:
            return False
        del self._free[rank], self._free_on[self._nodes[rank]][rank]
        self._assignment.pods_by_slot[self._pod_set.name, rank] = pod
        if node:
            self._assignment.located[self._pod_set.name, rank] = node
        return True

    def _any_free(self, pod: ManagedPod) -> int | None:
        """The child Jobs of a podSet can differ in shape, so a pod prefers the slots of its own."""
        pod_set, own = self._pod_set, range(0)
        if (
            len(self._nodes) - len(self._free) >= pod_set.remaining_count
        ):  # the others' room has been given back
            return None
        group = pod.raw["metadata"].get("labels", {}).get(pod_set.group_label, "")
        if pod_set.groups > 1 and group.isdecimal() and len(group) < 10:
            size = len(self._nodes) // pod_set.groups
            own = range(int(group) * size, (int(group) + 1) * size)
        return next(chain((rank for rank in own if rank in self._free), self._free), None)
