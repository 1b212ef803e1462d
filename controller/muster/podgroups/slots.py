"""The slots of an admitted Workload: which pods take the empty ones, and which are given back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from muster.api.placement_policy import PlacementPolicySpec
from muster.cache import checks
from muster.capacity.slots import SlotAssignment
from muster.classify.groups import DRIVER
from muster.model.plan import Verdict
from muster.model.workload import Workload, WorkloadPodSet
from muster.podgroups import manifests, topology
from muster.podgroups.pods import GroupPod
from muster.workload.state import ClusterState

EmptySince = dict[tuple[str, str], float | None]
"""By reservation and podSet, since when it has had an empty slot. None while it has none."""


@dataclass(slots=True)
class Vacancies:
    takers: list[GroupPod] = field(default_factory=list)
    misfits: list[GroupPod] = field(default_factory=list)
    unused: dict[str, int] = field(default_factory=dict)
    """By podSet, how many slots to give back."""
    deadlines: list[float] = field(default_factory=list)
    """When the slots that are kept empty expire."""


class GroupSlots:
    def __init__(self, state: ClusterState, workload: Workload, members: Sequence[GroupPod]) -> None:
        self._state, self._workload, self._members = state, workload, members
        info = state.workloads.get((workload.namespace, workload.name))
        self._policy = info.policy if info else PlacementPolicySpec()
        self._slots = info.assumed.slots if info and info.assumed else SlotAssignment()
        self.needs_repair = bool(info and info.needs_repair)
        attempt = info.attempt if info and self.needs_repair else None
        self.has_no_room = bool(attempt and attempt.plan.verdict is Verdict.NO_FIT)

    def ranked(self, pod_set: WorkloadPodSet) -> Iterator[tuple[GroupPod, int]]:
        """The pods that wait, each with a slot that is booked. The plan ranked them by name."""
        ranks = sorted(rank for name, rank in self._slots.expected if name == pod_set.name)
        if pod_set.is_placed_by_kueue:  # it reorders the domains as it replaces a node
            ranks = []
        waiting = sorted((pod for pod in self._own(pod_set) if pod.waiting), key=lambda pod: pod.key)
        started = [pod.root for pod in self._own(pod_set) if pod.alive and not pod.held]
        return zip(waiting, chain(ranks, topology.free_ranks(pod_set, started)), strict=False)

    def displaced(self) -> list[GroupPod]:
        """The pods whose slots were given back before they had started."""
        return [
            pod
            for pod_set in self._workload.pod_sets
            for pod in [pod for pod in reversed(self._own(pod_set)) if pod.held][
                : max(-self._empty(pod_set), 0)
            ]
        ]

    def vacancies(self, pods: Sequence[GroupPod], memory: EmptySince) -> Vacancies:
        """`pods` are all of the group's, oldest first."""
        found, members = Vacancies(), set(self._members)
        waiting = [pod for pod in pods if pod.waiting and pod not in members]
        for pod_set in self._workload.pod_sets:
            empty = self._empty(pod_set)
            expires = self._expiry(memory, pod_set.name, empty > 0)
            if empty > 0:
                self._fill(found, pod_set, [pod for pod in waiting if self._may_take(pod, pod_set)], expires)
        return found

    def _fill(
        self, found: Vacancies, pod_set: WorkloadPodSet, candidates: Sequence[GroupPod], expires: float
    ) -> None:
        empty = self._empty(pod_set)
        if takers := [pod for pod in candidates if pod.fits(pod_set.template)]:
            found.takers += takers[:empty]
        elif candidates or self._is_done(pod_set) or self._state.now >= expires:
            found.misfits += candidates[:1]
            found.unused[pod_set.name] = empty
        else:
            found.deadlines.append(expires)

    def _own(self, pod_set: WorkloadPodSet) -> list[GroupPod]:
        return [pod for pod in self._members if pod.role == pod_set.name]

    def _empty(self, pod_set: WorkloadPodSet) -> int:
        return pod_set.remaining_count - sum(not pod.ended for pod in self._own(pod_set))

    def _may_take(self, pod: GroupPod, pod_set: WorkloadPodSet) -> bool:
        workload = self._workload
        return pod.role == pod_set.name and (
            manifests.is_child(pod, workload) if pod.spark_role else pod.queue == manifests.queue_of(workload)
        )

    def _is_done(self, pod_set: WorkloadPodSet) -> bool:
        return any(pod.phase == "Succeeded" for pod in self._own(pod_set)) or any(
            pod.spark_role == DRIVER and not pod.alive for pod in self._members
        )

    def _expiry(self, memory: EmptySince, pod_set: str, is_empty: bool) -> float:
        """When empty slots are given back. One that was never seen full counts from the admission."""
        key = (checks.reservation_of(self._workload), pod_set)
        for stale in [entry for entry in memory if entry[0] != key[0]]:
            del memory[stale]
        since = memory.get(key, self._workload.admitted_at) or self._state.now
        memory[key] = since if is_empty else None
        return since + self._policy.unused_slot_seconds
