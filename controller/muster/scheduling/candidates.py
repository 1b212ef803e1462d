"""Which Workloads may be preempted or moved for a gang, and within which limits."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from muster.api import keys
from muster.api.keys import WorkloadClass
from muster.api.placement_policy import Preemption
from muster.cache.writes import Key
from muster.capacity.holds import Preemptor
from muster.model import budgets
from muster.model.gang import Gang
from muster.model.node_pods import NodePod
from muster.model.queues import Queue, read_queue
from muster.model.victims import Victim
from muster.scheduling.admitted import AdmittedWorkload, AdmittedWorkloads, accelerators, name_of


@dataclass(slots=True)
class PreemptionCandidates:
    """Victims to choose from, and how much may go of each thing that they draw on."""

    victims: list[Victim] = field(default_factory=list)
    allowances: dict[str, int] = field(default_factory=dict)
    gangs: dict[Victim, Gang] = field(default_factory=dict)
    """For moves, what each victim would be placed as."""

    def permits(self, chosen: list[Key]) -> bool:
        by_name = {victim.name: victim for victim in self.victims}
        if not by_name.keys() >= set(map(name_of, chosen)):
            return False
        drawn = sum((Counter(by_name[name_of(key)].disrupts) for key in chosen), Counter[str]())
        return all(amount <= self.allowances[name] for name, amount in drawn.items())


class Candidates:
    def __init__(self, workloads: AdmittedWorkloads, gang: Gang) -> None:
        self._workloads, self._gang, self._snapshot = workloads, gang, workloads.snapshot
        self._allowances: dict[str, int] = {}
        self._covering: dict[str, dict[object, list[str]]] = {}

    def to_preempt(self, preemptor: Preemptor, settings: Preemption) -> PreemptionCandidates:
        """Lowest priority first, then the least work destroyed: accelerators, pods, and run time."""
        own = self._queue(preemptor.queue)
        reaches_out = settings.across_queues and own.may_reclaim
        if not (settings.enabled and preemptor.may_preempt and (own.preempts_within or reaches_out)):
            return PreemptionCandidates()
        victims = []
        for key, admitted in self._workloads.by_key.items():
            queue, priority = admitted.workload.cluster_queue, admitted.workload.priority
            is_own = queue == preemptor.queue
            in_reach = (
                own.preempts_within
                if is_own
                else reaches_out and own.reclaims_from(self._queue(queue), priority)
            )
            victim = self._victim(key, admitted) if in_reach and priority < self._gang.priority else None
            victims.append(victim if victim is None or is_own else self._reclaimed(victim, queue))
        return PreemptionCandidates([victim for victim in victims if victim], self._allowances)

    def to_move(self) -> PreemptionCandidates:
        """Fewest moves first, then the fewest accelerators."""
        gangs = {}
        for key, admitted in self._workloads.by_key.items():
            willing = (
                admitted.workload.is_marked(keys.MOVABLE)
                and admitted.workload.priority <= self._gang.priority
            )
            victim = self._victim(key, admitted) if willing else None
            if victim and not victim.takes and (again := admitted.gang()):
                gangs[replace(victim, tier=0, costs=(1, victim.costs[0], victim.costs[2]))] = again
        return PreemptionCandidates(list(gangs), self._allowances, gangs)

    def _victim(self, key: Key, admitted: AdmittedWorkload) -> Victim | None:
        workload, pods = admitted.workload, self._workloads.staying(key)
        if (
            not pods
            or not admitted.evictable
            or key == self._gang.key
            or admitted.workload.is_marked(keys.DO_NOT_EVICT)
        ):
            return None
        spared = [WorkloadClass.SYSTEM]
        if self._gang.workload_class is WorkloadClass.BATCH:
            spared.append(WorkloadClass.SERVICE)
        if any(pod.protected or pod.workload_class in spared for pod in pods):
            return None
        ran = max(0, int(self._workloads.now - workload.admitted_at)) if workload.admitted_at else 0
        covering = self._budgets_in(workload.namespace)
        return Victim(
            name=name_of(key),
            node_pods=tuple(pods),
            tier=workload.priority,
            costs=(accelerators(pods), len(pods), ran),
            disrupts=Counter(name for pod in pods for name in covering.get(pod.key, ())),
            takes=tuple(self._followers.get(key, ())),
        )

    def _reclaimed(self, victim: Victim, queue: str) -> Victim | None:
        """As with Kueue, evictions stop once the other queue is back within its own quota."""
        if (loan := self._queue(queue).loan) is None:
            return victim
        resource, borrowed = loan
        name = f"the loan of {queue}"
        if name not in self._allowances:
            returning = (
                pod
                for victim in self._workloads.departing()
                for pod in victim.node_pods
                if self._is_in(pod, queue)
            )
            self._allowances[name] = max(
                borrowed - sum(pod.shape.requests.get(resource, 0) for pod in returning), 0
            )
        used = min(
            sum(pod.shape.requests.get(resource, 0) for pod in victim.node_pods), self._allowances[name]
        )
        return replace(victim, disrupts={**victim.disrupts, name: used}) if used else None

    def _is_in(self, pod: NodePod, queue: str) -> bool:
        admitted = self._workloads.by_key.get((pod.shape.namespace, pod.workload))
        return admitted is not None and admitted.workload.cluster_queue == queue

    def _budgets_in(self, namespace: str) -> dict[object, list[str]]:
        """The disruption budgets that cover each pod."""
        if namespace not in self._covering:
            covering = self._covering[namespace] = defaultdict(list)
            for budget in self._snapshot.catalog.all("PodDisruptionBudget", namespace):
                name = name_of((namespace, budget["metadata"].text("name")))
                pods = budgets.covered(budget, namespace, self._snapshot.cluster.node_pods)
                self._allowances[name] = budgets.remaining(
                    budget, pods, lambda pod: self._workloads.is_leaving((namespace, pod.workload))
                )
                for pod in pods:
                    covering[pod.key].append(name)
        return self._covering[namespace]

    @cached_property
    def _followers(self) -> dict[Key, list[str]]:
        """A Workload that another Workload owns, as a group's minimum owns its extra pods, goes with it."""
        found = defaultdict(list)
        for key, admitted in self._workloads.by_key.items():
            for owner in admitted.workload.owners:
                if owner.kind == "Workload" and self._workloads.staying(key):
                    found[key[0], owner.name].append(name_of(key))
        return found

    def _queue(self, name: str) -> Queue:
        return self._queues.get(name, Queue())

    @cached_property
    def _queues(self) -> dict[str, Queue]:
        return {
            obj["metadata"].text("name"): read_queue(obj)
            for obj in self._snapshot.catalog.all("ClusterQueue")
        }
