"""Shadow mode: what Muster would have done with each Workload that starts without it.

A Workload is planned once its pods are bound, with those pods taken out of the cluster. Where they really
went is then one of the solver's choices, so the two can be compared like for like.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from muster.api import keys
from muster.cache import checks
from muster.cache.snapshot import Snapshot
from muster.cache.writes import Key
from muster.capacity.assigned import assigned_to
from muster.gangs import tas
from muster.gangs.build import Unplannable, gang_of, our_check
from muster.gangs.updates import pods_come_first
from muster.model.cluster import Cluster
from muster.model.errors import InputError
from muster.model.fields import Json
from muster.model.levels import Levels, level_name, spans_of
from muster.model.node_pods import NodePod
from muster.model.plan import Plan, Verdict
from muster.model.workload import Workload
from muster.scheduling.batch import Clock, Request, plan_batch
from muster.solver.reasons.shortage import counted
from muster.workload.decision import event_on
from muster.workload.info import WorkloadInfo
from muster.workload.reports import Comparison, Report, ShadowFinding
from muster.workload.state import ClusterState


@dataclass(frozen=True, slots=True, eq=False)
class ShadowTask:
    workload: Workload
    pods: Sequence[NodePod]

    def solve(self, snapshot: Snapshot, clock: Clock) -> tuple[ShadowFinding, str]:
        workload, pods, cluster = self.workload, self.pods, snapshot.cluster
        try:
            policy = tas.policy_on(workload, snapshot, snapshot.policy_for(our_check(workload, snapshot)))
            gang = gang_of(workload, snapshot, _as_submitted(workload, pods))
        except (InputError, Unplannable) as reason:
            return ShadowFinding.UNPLANNED, f"Muster would not plan it: {reason}"
        if pods and pods_come_first(workload):
            gang = replace(gang, workload_class=pods[0].workload_class)
        gang = replace(gang, fixed_slots=workload.spare_slots())
        for pod in (*pods, *assigned_to(cluster, workload.key).values()):
            cluster.remove(pod.key)
        [plan] = plan_batch(snapshot, [Request(gang, policy)], clock)
        actual = [pod.node for pod in pods]
        return _judge(cluster, snapshot.levels(policy), plan, actual, _due(workload), packs=not gang.spreads)


class Shadow:
    def __init__(self, state: ClusterState) -> None:
        self.tasks: list[ShadowTask] = []
        self._state, self._since = state, 0
        self._noticed: dict[Key, str] = {}
        self._awaited: dict[Key, float] = {}
        """The Workloads still to compare, each with the time when its pods are no longer waited for."""

    @property
    def requeue_at(self) -> float | None:
        return min(self._awaited.values(), default=None)

    def resume(self) -> None:
        """What was admitted before now was another leader's to report."""
        self._since = int(self._state.now)

    def notice(self, key: Key) -> None:
        info = self._state.workloads.get(key) if self._state.shadow else None
        if info is None or info.assumed or not checks.is_admitted(info.workload):
            self._noticed.pop(key, None)
            self._awaited.pop(key, None)
        elif self._noticed.get(key) != (reservation := checks.reservation_of(info.workload)):
            self._noticed[key] = reservation
            if (info.workload.admitted_at or 0) >= self._since:
                self._awaited[key] = self._state.now + self._patience(info)

    def step(self) -> None:
        for key, deadline in list(self._awaited.items()):
            workload = self._state.workloads[key].workload
            pods = [pod for pod in self._state.cluster.node_pods.of_workload(*key) if not pod.booked]
            if len(pods) >= _due(workload) or self._state.now >= deadline:
                del self._awaited[key]
                self.tasks.append(ShadowTask(workload, pods))

    def finish(self, task: ShadowTask, result: object) -> list[Report]:
        self.tasks.remove(task)
        if not isinstance(result, tuple):
            return []
        return [Comparison(task.workload.key, *result), event_on(task.workload, "ShadowPlan", result[1])]

    def _patience(self, info: WorkloadInfo) -> int:
        if not info.checks:
            with suppress(InputError):  # the comparison reports that
                return self._state.cache.policy_for("").repair_timeout_seconds
        return info.policy.repair_timeout_seconds


def _due(workload: Workload) -> int:
    return sum(pod_set.remaining_count for pod_set in workload.pod_sets)


def _as_submitted(workload: Workload, pods: Sequence[NodePod]) -> list[Json]:
    """Where pods come before their Workload, only they have the labels that their rules go by."""
    if not pods_come_first(workload):
        return []
    specs = {pod_set.name: pod_set.template["spec"].raw for pod_set in workload.pod_sets}
    return [
        {"kind": "Pod", "metadata": {"namespace": workload.namespace, "labels": dict(labels)}, "spec": spec}
        for labels in (pod.shape.labels for pod in pods)
        if (spec := specs.get(labels.get(keys.KUEUE_PODSET, "")))
    ]


def _judge(
    cluster: Cluster, levels: Levels, plan: Plan, actual: Sequence[str], due: int, *, packs: bool
) -> tuple[ShadowFinding, str]:
    is_whole, spans = len(actual) >= due, spans_of(cluster, levels, actual)
    fact = f"It runs on {_told(levels, spans)}" if is_whole else f"{len(actual)} of its {due} pods are bound"
    if plan.verdict is Verdict.UNDECIDED:
        return ShadowFinding.UNPLANNED, f"{fact}; Muster is undecided: {plan.reason}"
    if not plan.placed:
        return ShadowFinding.WOULD_WAIT, f"{fact}; Muster would have kept it suspended: {plan.reason}"
    nodes = [node for ranks in plan.nodes.values() for node in ranks if node]
    planned, names = spans_of(cluster, levels, nodes), sorted(set(nodes))
    where = f"{_told(levels, planned)} ({', '.join(names[:8])}{', ...' if len(names) > 8 else ''})"
    if not is_whole:
        return ShadowFinding.WOULD_START, f"{fact}; Muster would have placed all, on {where}"
    if sorted(nodes) == sorted(actual) or (packs and planned == spans):
        finding = ShadowFinding.EQUAL
    else:
        finding = ShadowFinding.TIGHTER if packs and planned < spans else ShadowFinding.DIFFERENT
    return finding, f"{fact}; Muster would have used {where}"


def _told(levels: Levels, spans: Sequence[int]) -> str:
    counts = zip((*levels, keys.HOSTNAME), spans, strict=True)
    return " in ".join(reversed([counted(n, level_name(key)) for key, n in counts]))
