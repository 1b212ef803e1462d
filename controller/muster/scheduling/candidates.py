"""Which Workloads may be preempted or moved for a gang, and within which limits.

Besides what the manual lists, these are spared: a bare pod that has yet to run, an elastic job whose next
slice waits past its gate, a gang for which others were evicted and that has yet to run, and pods that the
gang's own affinity or spread counts.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

from muster.api import keys
from muster.api.keys import WorkloadClass
from muster.cache.writes import Key
from muster.model import budgets
from muster.model.gang import Gang
from muster.model.victims import QuotaLimits, Victim
from muster.quota.preemption import PreemptionRules, Reservation
from muster.quota.usage import Quota
from muster.scheduling.admitted import GONE_ANYWAY, AdmittedWorkload, AdmittedWorkloads, accelerators, name_of


@dataclass(slots=True)
class PreemptionCandidates:
    """Victims to choose from, and how much may go of each thing that they draw on."""

    victims: list[Victim] = field(default_factory=list)
    allowances: dict[str, int] = field(default_factory=dict)
    gangs: dict[Victim, Gang] = field(default_factory=dict)
    """For moves, what each victim would be placed as."""
    rules: PreemptionRules | None = None
    reservations: dict[str, Reservation] = field(default_factory=dict)
    """By victim, in Kueue's order."""
    for_quota_only: set[str] = field(default_factory=set)
    quota: QuotaLimits = field(default_factory=QuotaLimits)

    def named(self, workloads: Collection[Key]) -> list[Victim] | None:
        """None unless all of them are candidates."""
        names = set(map(name_of, workloads))
        found = [victim for victim in self.victims if victim.name in names]
        return found if len(found) == len(names) else None

    def permits(self, victims: Collection[Victim]) -> bool:
        chosen = [victim for victim in victims if victim.tier != GONE_ANYWAY]
        drawn = sum((Counter(victim.disrupts) for victim in chosen), Counter[str]())
        if any(amount > self.allowances.get(name, amount) for name, amount in drawn.items()):
            return False
        if self.rules is None:
            return True
        gone = {victim.name: self.reservations[victim.name] for victim in chosen}
        taken = {name for victim in chosen for name in victim.takes}
        for name in self.for_quota_only & gone.keys() - taken:
            if self.rules.fits(other for other in gone.values() if other is not gone[name]):
                return False
        followers = [gone.pop(name) for name in sorted(taken & gone.keys())]
        return self.rules.permits(list(gone.values()), followers)


class Candidates:
    def __init__(self, workloads: AdmittedWorkloads, gang: Gang) -> None:
        self._workloads, self._gang, self._snapshot = workloads, gang, workloads.snapshot
        self._allowances: dict[str, int] = {}
        self._covering: dict[str, dict[object, list[str]]] = {}

    def to_preempt(self, quota: Quota, incoming: Reservation) -> PreemptionCandidates:
        """Kueue's order says how far to go: other queues first, and lower priorities. A service comes last.

        Within that, the least work is destroyed: accelerators, then pods. Then comes that order again, lest
        a victim preempt one that was spared, and last the run time.
        """
        rules = PreemptionRules(quota, incoming, incoming.usage.keys())
        shortfall, offer = quota.shortfall(incoming.queue, incoming.usage), PreemptionCandidates(rules=rules)
        found: dict[Reservation, tuple[Victim, tuple[bool, bool, float, int]]] = {}
        for other in rules.usable(rules.candidates(self._workloads.reservations())):
            victim = self._victim(other.key, self._workloads.by_key[other.key])
            if victim and ((is_spared := self._is_service_for_batch(victim)) <= bool(shortfall)):
                is_own = other.queue == incoming.queue
                found[other] = (
                    victim,
                    (is_spared, is_own, -other.past_usage if is_own else 0.0, other.priority),
                )
        tiers = {rank: tier for tier, rank in enumerate(sorted({rank for _, rank in found.values()}))}
        loans = {queue: loan for queue in {other.queue for other in found} if (loan := rules.loan_of(queue))}
        longest = max((victim.costs[2] for victim, _ in found.values()), default=0) + 1
        for other, (victim, rank) in sorted(found.items(), key=lambda entry: entry[1][1][0]):
            frees = {repr(key): other.usage.get(key, 0) for key in shortfall}
            if other.queue in loans:
                frees[other.queue] = other.usage.get(loans[other.queue][0], 0)
            costs = *victim.costs[:2], tiers[rank] * longest + victim.costs[2]
            offer.victims.append(replace(victim, tier=tiers[rank], costs=costs, frees=frees))
            offer.reservations[victim.name] = other
            offer.for_quota_only |= {victim.name} if rank[0] else set()
        needs = {repr(key): amount for key, amount in shortfall.items()}
        offer.allowances = self._allowances
        offer.quota = QuotaLimits(
            needs, {queue: amount for queue, (_, amount) in loans.items()}, offer.permits
        )
        return offer

    def to_move(self) -> PreemptionCandidates:
        """Fewest moves first, then the fewest accelerators."""
        gangs = {}
        for key, admitted in self._workloads.by_key.items():
            willing = (
                admitted.workload.is_marked(keys.MOVABLE)
                and admitted.workload.priority <= self._gang.priority
            )
            victim = self._victim(key, admitted) if willing else None
            is_movable = (
                victim and victim.node_pods and not (victim.takes or self._is_service_for_batch(victim))
            )
            if victim and is_movable and (again := admitted.gang()):
                gangs[replace(victim, costs=(1, victim.costs[0], victim.costs[2]))] = again
        return PreemptionCandidates(list(gangs), self._allowances, gangs)

    def _is_service_for_batch(self, victim: Victim) -> bool:
        is_service = any(pod.workload_class is WorkloadClass.SERVICE for pod in victim.node_pods)
        return is_service and self._gang.workload_class is WorkloadClass.BATCH

    def _victim(self, key: Key, admitted: AdmittedWorkload) -> Victim | None:
        workload, pods = admitted.workload, self._workloads.staying(key)
        is_kept = admitted.is_protected or workload.is_marked(keys.DO_NOT_EVICT)
        if is_kept or not admitted.evictable or self._gang.key in (key, admitted.successor):
            return None
        if any(pod.protected or pod.workload_class is WorkloadClass.SYSTEM for pod in pods):
            return None
        ran = max(0, int(self._workloads.now - workload.admitted_at)) if workload.admitted_at else 0
        covering = self._budgets_in(workload.namespace)
        return Victim(
            name=name_of(key),
            node_pods=tuple(pods),
            costs=(accelerators(pods), len(pods) or 1, ran),
            disrupts=Counter(name for pod in pods for name in covering.get(pod.key, ())),
            takes=tuple(self._followers.get(key, ())),
        )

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
