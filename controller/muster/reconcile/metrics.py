"""The controller's Prometheus metrics. No label names a namespace, a Workload or a node."""

import time
from collections.abc import Mapping
from functools import partial
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from muster.api.keys import WorkloadClass
from muster.api.placement import HoldReason
from muster.core.cycle import Core
from muster.kube.lease import Lease
from muster.kube.reflector import Reflector
from muster.model.plan import Verdict
from muster.workload.reports import BatchReport, Cause, ClusterStats, Outcome, ShadowFinding

_SOLVING = (0.001, 0.005, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30)
_WAITING = (1, 2, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)
_NOTHING = ClusterStats()


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._stats = _NOTHING
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="muster", registry=self.registry)
        gauge = partial(Gauge, namespace="muster", registry=self.registry)
        histogram = partial(Histogram, namespace="muster", registry=self.registry)

        self.leader = gauge("leader", "Whether this process holds the lease.")
        self.leader_changes = counter("leader_changes", "Times that this process has become the leader.")
        self.synced = gauge(
            "cache_synced",
            "Whether the kind is listed and watched, or Kueue's Configuration has been read.",
            ("kind",),
        )
        self.watch_errors = counter("watch_errors", "Lists and watches that failed.", ("kind",))
        self.writes = counter(
            "api_writes", "The leader's writes: ok, conflict (which is normal) or error.", ("kind", "result")
        )

        sizes = (1, 2, 3, 5, 10, 15, 25, 50, 100)
        self.batch_size = histogram("batch_size", "Workloads in a batch.", buckets=sizes)
        self.batch_seconds = histogram("batch_duration_seconds", "Time to solve a batch.", buckets=_SOLVING)
        self.solve_seconds = histogram(
            "solve_duration_seconds", "Time to solve a gang.", ("verdict",), buckets=_SOLVING
        )
        self.wait_seconds = histogram(
            "wait_duration_seconds", "Time from creation or eviction to a plan.", ("class",), buckets=_WAITING
        )
        self.plans = counter("plans", "The solver's answers.", ("verdict", "optimal"))
        self.outcomes = counter("workload_outcomes", "What happened to Workloads.", ("outcome",))
        self.evictions = counter(
            "evictions",
            "Admitted Workloads that were stopped. The cause kueue is not Muster's.",
            ("class", "cause"),
        )
        self.comparisons = counter("shadow_comparisons", "What shadow mode found.", ("result",))

        self.backlog = gauge("batch_backlog", "Workloads that wait for a batch.")
        self.waiting = gauge("waiting_workloads", "Workloads that found no room, parked or with quota.")
        self.parked = gauge(
            "parked_workloads",
            "Workloads that Kueue does not count as pending. The reason is room, quota, "
            "order (behind the head of a StrictFIFO queue) or other.",
            ("cluster_queue", "reason"),
        )
        self.booked = gauge("booked_slots", "Slots held for pods not yet bound.")
        self.held = gauge(
            "held_nodes", "Nodes on which room is held, by a Placement's hold.reason.", ("reason",)
        )
        self.gated = gauge("gated_pods", "Pods that wait to be pinned.")
        self.oldest = gauge(
            "oldest_wait_seconds", "The longest that a Workload now waits, for quota or for room.", ("class",)
        )
        self.driver = gauge(
            "driver_wait_seconds",
            "The longest that a Spark driver now waits, to start or for an executor's node.",
        )
        self.free = gauge("free_accelerators", "Free accelerators on usable nodes.")
        self.fragmented = gauge("fragmented_accelerators", "Free accelerators on partly used nodes.")
        self.largest_nodes = gauge(
            "largest_gang_nodes", "The most whole free nodes in one domain, or in the cluster.", ("level",)
        )
        self.largest_accelerators = gauge(
            "largest_gang_accelerators", "The most free accelerators in one domain.", ("level",)
        )

        self.driver.set_function(lambda: _age(self._stats.driver_waiting_since))
        for workload_class in WorkloadClass:
            self.oldest.labels(workload_class).set_function(partial(self._oldest_wait, workload_class))
        # A counter that appears at 1 shows no increase, so an alert would miss the first event.
        for metric, values in (
            (self.outcomes, [Outcome]),
            (self.evictions, [WorkloadClass, Cause]),
            (self.comparisons, [ShadowFinding]),
            (self.plans, [Verdict, ("true", "false")]),
        ):
            for labels in product(*values):
                metric.labels(*labels)

    def follow(self, lease: Lease, reflectors: Mapping[str, Reflector]) -> None:
        """For a process that begins as a standby, and so has nothing of the core's to show."""
        self.leader.set_function(lambda: lease.seconds_left() > 0)
        for kind, reflector in reflectors.items():
            self.synced.labels(kind).set_function(reflector.is_current)
        self.show_core(Core())
        self.show_stats(_NOTHING)

    def show_core(self, core: Core) -> None:
        self.backlog.set(core.backlog.queued)
        self.booked.set(len(core.state.ledger))
        holds = core.state.holds.values()
        for reason in HoldReason:
            self.held.labels(reason).set(
                len({node for hold in holds if hold.reason is reason for node in hold.nodes})
            )

    def show_stats(self, stats: ClusterStats) -> None:
        self._stats = stats
        self.gated.set(stats.gated)
        self.waiting.set(stats.without_room)
        self.parked.clear()
        for labels, count in stats.parked.items():
            self.parked.labels(*labels).set(count)
        self.free.set(max((largest.accelerators for largest in stats.largest), default=0))
        self.fragmented.set(stats.fragmented)
        self.largest_nodes.clear()
        self.largest_accelerators.clear()
        for largest in stats.largest:
            self.largest_nodes.labels(largest.level).set(largest.nodes)
            self.largest_accelerators.labels(largest.level).set(largest.accelerators)

    def count_batch(self, report: BatchReport) -> None:
        self.batch_size.observe(report.size)
        self.batch_seconds.observe(report.seconds)
        for plan in report.plans:
            self.plans.labels(plan.verdict, str(plan.optimal).lower()).inc()
            self.solve_seconds.labels(plan.verdict).observe(plan.seconds)

    def _oldest_wait(self, workload_class: WorkloadClass) -> float:
        return _age(self._stats.waiting_since.get(workload_class))


def _age(since: float | None) -> float:
    return 0.0 if since is None else max(time.time() - since, 0.0)
