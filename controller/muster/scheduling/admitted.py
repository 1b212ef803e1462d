"""The Workloads that hold room, and when they will leave."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from muster.api.keys import WorkloadClass
from muster.cache.checks import reservation_of
from muster.cache.snapshot import Snapshot
from muster.cache.writes import Key
from muster.capacity.holds import Preemptor
from muster.capacity.runs import grace_of
from muster.model.gang import Gang
from muster.model.node_pods import NodePod
from muster.model.victims import Victim
from muster.model.workload import Workload
from muster.quota.assignments import FlavorAssignment
from muster.quota.local_queues import past_usage
from muster.quota.preemption import Reservation

GONE_ANYWAY = -math.inf
_OVERDUE_SECONDS = 60.0
"""A pod that is still there this long after its grace period is stuck, and is not counted on to leave."""


@dataclass(frozen=True, slots=True)
class AdmittedWorkload:
    """A Workload that has been given room, or keeps its quota while it waits."""

    workload: Workload
    evictable: bool = True
    """It has Muster's check, through which it can be requeued, and no bare pod that has yet to run."""
    leaving: bool = False
    """Its eviction has been decided."""
    gang: Callable[[], Gang | None] = field(default=lambda: None)
    """What it would be placed as if it started again."""
    assignment: FlavorAssignment | None = None
    quota: Reservation | None = None
    """None once it is being given back."""
    is_protected: bool = False
    """Others were evicted for it and it has yet to run, or it is within its minimum run time."""
    keeps_pods: bool = False
    """Its next slice waits, so an eviction would take its quota and stop none of its pods."""
    successor: Key | None = None
    """The slice that waits to replace it."""


def name_of(key: Key) -> str:
    return "/".join(key)


def key_of(victim: Victim) -> Key | None:
    """The Workload, unless the victim is a pod that belongs to none."""
    namespace, slash, name = victim.name.partition("/")
    return (namespace, name) if slash else None


def preemptor_of(workload: Workload, snapshot: Snapshot) -> Preemptor:
    never = any(
        "Never" in (spec.text("preemptionPolicy"), snapshot.priority_class(spec).text("preemptionPolicy"))
        for spec in (pod_set.template["spec"] for pod_set in workload.pod_sets)
    )
    return Preemptor(
        workload.cluster_queue,
        workload.seconds_allowed + grace_of(workload),
        may_preempt=not (never or snapshot.queues.has_unknown_rules),
    )


class AdmittedWorkloads:
    """As they are during one batch. Nothing is worked out until it is asked for."""

    def __init__(
        self, snapshot: Snapshot, load: Callable[[], Mapping[Key, AdmittedWorkload]], now: float
    ) -> None:
        self.snapshot, self.now = snapshot, now
        self._node_pods, self._load = snapshot.cluster.node_pods, load
        self.evicting: set[Key] = set()
        """The victims that this batch has chosen."""

    @cached_property
    def by_key(self) -> Mapping[Key, AdmittedWorkload]:
        return self._load()

    def is_leaving(self, key: Key) -> bool:
        return key in self.by_key and (key in self.evicting or self.by_key[key].leaving)

    def has_reservation(self, key: Key, reservation: str) -> bool:
        return key in self.by_key and reservation_of(self.by_key[key].workload) == reservation != ""

    def quota_of(self, key: Key) -> Reservation | None:
        """None unless the Workload stays."""
        return self.by_key[key].quota if key in self.by_key and not self.is_leaving(key) else None

    def reservations(self) -> list[Reservation]:
        """The quota of those that stay."""
        found, snapshot = [], self.snapshot
        for quota in filter(None, map(self.quota_of, self.by_key)):
            queue = snapshot.queues.queues.get(quota.queue)
            usage = past_usage(self.by_key[quota.key].workload, queue, snapshot.catalog)
            found.append(replace(quota, past_usage=usage) if usage else quota)
        return found

    def staying(self, key: Key) -> list[NodePod]:
        """The Workload's pods and bookings that are not on their way out."""
        pods = () if self.is_leaving(key) else self._node_pods.of_workload(*key)
        return [pod for pod in pods if not pod.terminating]

    def departing(self) -> list[Victim]:
        """What is on its way out already, and so costs nothing."""
        stopping = {
            key: None for key, one in self.by_key.items() if self.is_leaving(key) and not one.keeps_pods
        }
        units = {name_of(key): self._node_pods.of_workload(*key) for key in stopping}
        for number, pod in enumerate(self._node_pods.terminating()):
            if (pod.shape.namespace, pod.workload) not in stopping:
                units[f"#{number}"] = [pod]
        found = (
            Victim(name, tuple(pod for pod in pods if not is_stuck(pod, self.now)), GONE_ANYWAY)
            for name, pods in units.items()
        )
        return [victim for victim in found if victim.node_pods]

    def ending(self) -> list[Victim]:
        """All batch work, by when it is sure to have ended, and then by how much of it there is."""
        units: dict[object, list[NodePod]] = defaultdict(list)
        for pod in self._node_pods.all():
            key = (pod.shape.namespace, pod.workload)
            is_work = pod.workload_class is WorkloadClass.BATCH and (pod.workload or not pod.booked)
            if is_work and not pod.terminating and not self.is_leaving(key):
                units[key if pod.workload else pod.key].append(pod)
        return self.departing() + [
            Victim(f"+{number}", tuple(pods), self._end_of(pods[0]), (accelerators(pods), len(pods), 0))
            for number, pods in enumerate(units.values())
        ]

    def _end_of(self, pod: NodePod) -> float:
        admitted = self.by_key.get((pod.shape.namespace, pod.workload))
        return (
            (admitted.workload.admitted_at or self.now) + admitted.workload.seconds_allowed
            if admitted
            else math.inf
        )


def is_stuck(pod: NodePod, now: float) -> bool:
    return pod.gone_by is not None and now > pod.gone_by + _OVERDUE_SECONDS


def accelerators(pods: Collection[NodePod]) -> int:
    return sum(pod.shape.accelerators for pod in pods)
