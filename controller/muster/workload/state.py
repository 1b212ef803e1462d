"""All that decisions are made from. Only the core changes it."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from muster.cache.cache import Cache
from muster.cache.pods import ManagedPod
from muster.cache.writes import Key
from muster.capacity.holds import Hold
from muster.capacity.ledger import Ledger
from muster.capacity.node_ends import NodeEnds
from muster.capacity.reservations import Reservations
from muster.capacity.runs import Run, RunTimes
from muster.model.cluster import Cluster
from muster.model.forecast import Forecast
from muster.model.parking import may_be_parked
from muster.quota.usage import Quota
from muster.workload.info import Position, WorkloadInfo

WATCH_GRACE_SECONDS = 3.0


@dataclass(frozen=True, slots=True)
class ProvisioningStatus:
    """What is being done to get nodes for a gang."""

    text: str
    hopeful: bool = False
    """Nodes are on their way or about to be chosen, so the gang keeps its quota."""
    fits_at: int = -1
    """The capacity generation at which it was found to need no new nodes."""
    is_joining: bool = False
    """An order's nodes are coming in. They were chosen together, so the gang awaits them all."""


@dataclass(frozen=True, slots=True)
class NewRefusal:
    """Nodes on which kube-scheduler has refused a Workload's pods. `key` is that of their shape's Refusal."""

    key: Key
    until: Mapping[str, float]
    """By node, in whole seconds, as it will be stored."""
    workload: str
    message: str


@dataclass(eq=False)
class ClusterState:
    cache: Cache
    ledger: Ledger
    shadow: bool = False
    """No new plans are made. Those from before are still carried out."""
    now: float = 0.0
    current_since: float | None = None
    """Since when this process has led with its watches current. None while it does not."""
    changes: int = 0
    workloads: dict[Key, WorkloadInfo] = field(default_factory=dict)
    holds: dict[Key, Hold] = field(default_factory=dict)
    forecasts: dict[Key, Forecast] = field(default_factory=dict)
    """Of the Workloads that wait. One that has none cannot start as things are, or is yet to be looked at."""
    runs: dict[Key, Run] = field(default_factory=dict)
    """Of the batch Workloads that have been given room."""
    run_times: RunTimes = field(default_factory=RunTimes)
    node_ends: NodeEnds = field(default_factory=NodeEnds)
    reserved: Reservations = field(default_factory=Reservations)
    """What Kueue counts as used."""
    settled: Reservations = field(default_factory=Reservations)
    unsolved: dict[Key, None] = field(default_factory=dict)
    """The Workloads whose quota is neither settled nor on its way back."""
    blocking: dict[str, list[tuple[Position, Key]]] = field(default_factory=dict)
    """By StrictFIFO queue, the Workloads that cannot start, the foremost first."""
    plans: dict[Key, Key] = field(default_factory=dict)
    """By namespace and plan id, the Workload."""
    provisioning: dict[str, ProvisioningStatus] = field(default_factory=dict)
    """By reservation."""
    obstructed: set[Key] = field(default_factory=set)
    """The Workloads whose pods must not reach kube-scheduler until some placeholder has gone."""
    refusals: dict[Key, NewRefusal] = field(default_factory=dict)
    """Those that have yet to be seen stored."""

    @property
    def cluster(self) -> Cluster:
        return self.cache.cluster

    @property
    def capacity_generation(self) -> int:
        """Grows whenever a gang that found no room might now find some."""
        return self.changes + self.ledger.releases

    def quota(self, but: Container[Key] = ()) -> Quota:
        """With what is settled, and what is kept for gangs that are about to start."""
        quota = self.settled.quota(self.cache.queues)
        for key, hold in self.holds.items():
            if hold.clears and hold.assignment and key not in but:
                quota.add(hold.queue, hold.assignment.usage)
        return quota

    def may_park(self, info: WorkloadInfo) -> bool:
        """Only where Muster could also tell when to let it in again."""
        queue = self.cache.queues.queues.get(info.queue)
        if self.shadow or queue is None or self.cache.cluster_queue_of(info.workload) != queue.name:
            return False
        return any(map(self.cache.is_ours, queue.checks)) and may_be_parked(info.workload.raw)

    def after_grace(self, deadline: float) -> float:
        """When a deadline fires: not before the watches have had a moment to show how things stand."""
        return max(
            deadline, (self.now if self.current_since is None else self.current_since) + WATCH_GRACE_SECONDS
        )

    def owner_of(self, pod: ManagedPod) -> Key | None:
        """The Workload to whose current plan the pod belongs."""
        key = self.plans.get((pod.key[0], pod.plan))
        return key if key and pod.may_be_of(self.workloads[key].workload) else None

    def pods_of(self, info: WorkloadInfo) -> list[ManagedPod]:
        """Those of its current plan."""
        return self.cache.pods.planned_for(info.workload, info.assumed.spec.plan) if info.assumed else []
