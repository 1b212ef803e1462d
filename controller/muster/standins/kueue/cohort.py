"""The quota of ClusterQueues that lend to each other, and whom one of them may preempt."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from muster.model.fields import Json
from muster.model.quantity import parse_amount
from muster.standins.kueue.queues import FlavorResource, Usage
from muster.standins.objects import EMPTY, Key


class QueueSpec:
    def __init__(self, cluster_queue: Json) -> None:
        spec, self.name = cluster_queue["spec"], cluster_queue["metadata"]["name"]
        self.cohort: tuple[str, str] = (name, "") if (name := spec.get("cohortName")) else ("", self.name)
        self.groups: Sequence[Json] = spec.get("resourceGroups", ())
        self.is_strict = spec.get("queueingStrategy") == "StrictFIFO"
        self.policies: Mapping[str, str] = spec.get("preemption", EMPTY)
        self.nominal: dict[FlavorResource, int] = {}
        self.ceiling: dict[FlavorResource, int] = {}
        for flavor in (flavor for group in self.groups for flavor in group["flavors"]):
            for quota in flavor["resources"]:
                resource, item = quota["name"], (flavor["name"], quota["name"])
                nominal = self.nominal[item] = parse_amount(resource, str(quota["nominalQuota"]))
                if "borrowingLimit" in quota:
                    self.ceiling[item] = nominal + parse_amount(resource, str(quota["borrowingLimit"]))


class QuotaHolder(NamedTuple):
    """A Workload that has quota."""

    key: Key
    queue: str
    usage: Usage
    priority: int
    is_evicted: bool
    reserved_at: float
    uid: str


class Cohort:
    """A ClusterQueue that names none is a cohort by itself."""

    def __init__(self, members: Iterable[QueueSpec], used: Mapping[str, Usage]) -> None:
        self.members = {queue.name: queue for queue in members}
        self.used = {name: used[name].copy() for name in self.members}

    def lacking(self, queue: QueueSpec, usage: Usage) -> set[FlavorResource]:
        return {item for item, amount in usage.items() if amount > self._available(queue, item)}

    def borrows(self, queue: QueueSpec, usage: Usage) -> bool:
        used = self.used[queue.name]
        return any(used[item] + amount > queue.nominal[item] for item, amount in usage.items())

    def victims(
        self, queue: QueueSpec, usage: Usage, priority: int, holders: Iterable[QuotaHolder]
    ) -> list[QuotaHolder]:
        """By the classical rules, without borrowWithinCohort. Empty if no choice frees enough."""
        lacking = self.lacking(queue, usage)
        if any(usage[item] > queue.nominal[item] for item in lacking):
            return []

        def is_candidate(holder: QuotaHolder) -> bool:
            is_own = holder.queue == queue.name
            policy = queue.policies.get("withinClusterQueue" if is_own else "reclaimWithinCohort")
            is_allowed = policy == "Any" or (policy == "LowerPriority" and holder.priority < priority)
            return is_allowed and not lacking.isdisjoint(holder.usage)

        def order(holder: QuotaHolder) -> tuple[bool, bool, int, float, str]:
            is_own = holder.queue == queue.name
            return not holder.is_evicted, is_own, holder.priority, -holder.reserved_at, holder.uid

        candidates = sorted(filter(is_candidate, holders), key=order)
        own = [holder for holder in candidates if holder.queue == queue.name]
        has_lent = all(self.used[queue.name][item] < queue.nominal[item] for item in lacking)
        has_borrowers = any(
            self._is_borrower(holder.queue, lacking) for holder in candidates if holder not in own
        )
        if has_lent and has_borrowers and (found := self._fewest(queue, usage, candidates, may_borrow=False)):
            return found
        return self._fewest(queue, usage, own, may_borrow=True)

    def _fewest(
        self, queue: QueueSpec, usage: Usage, candidates: Sequence[QuotaHolder], *, may_borrow: bool
    ) -> list[QuotaHolder]:
        """Takes candidates until the usage fits, and then spares each that it can do without."""
        trial, lacking = Cohort(self.members.values(), self.used), self.lacking(queue, usage)

        def fits() -> bool:
            return not trial.lacking(queue, usage) and (may_borrow or not trial.borrows(queue, usage))

        victims = []
        for holder in candidates:
            if holder.queue == queue.name or trial._is_borrower(holder.queue, lacking):
                trial.used[holder.queue].subtract(holder.usage)
                victims.append(holder)
                if fits():
                    break
        else:
            return []
        for holder in reversed(victims[:-1]):
            trial.used[holder.queue].update(holder.usage)
            if fits():
                victims.remove(holder)
            else:
                trial.used[holder.queue].subtract(holder.usage)
        return victims

    def _is_borrower(self, name: str, items: Iterable[FlavorResource]) -> bool:
        return any(self.used[name][item] > self.members[name].nominal.get(item, 0) for item in items)

    def _available(self, queue: QueueSpec, item: FlavorResource) -> float:
        unused = sum(
            other.nominal.get(item, 0) - self.used[name][item] for name, other in self.members.items()
        )
        return min(unused, queue.ceiling.get(item, math.inf) - self.used[queue.name][item])
