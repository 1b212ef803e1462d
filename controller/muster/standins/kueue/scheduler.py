"""Kueue's scheduler: reserves quota in order of priority and then age, one cohort at a time."""

import heapq
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from muster.model.fields import Json
from muster.standins.apiserver import ApiServer, Change
from muster.standins.clock import WorkQueue
from muster.standins.kueue import status
from muster.standins.kueue.cohort import Cohort, QueueSpec, QuotaHolder
from muster.standins.kueue.flavors import QuotaChoice, choose
from muster.standins.kueue.queues import Demand, Usage, checks_for, cluster_queue_of, demand_of, usage_of
from muster.standins.objects import EMPTY, Key, condition, is_true, seconds_of, status_of


class _Position(NamedTuple):
    """Sorts in queue order."""

    negated_priority: int
    since: float
    arrival: int
    key: Key


@dataclass(slots=True)
class _Entry:
    """A Workload that has not finished."""

    demand: Demand
    arrival: int
    queue: str = ""
    position: _Position | None = None


@dataclass(slots=True)
class _Queue:
    used: Usage = field(default_factory=Counter)
    reserved: dict[Key, Usage] = field(default_factory=dict)
    pending: dict[Demand, list[_Position]] = field(default_factory=dict)
    """Equal demands wait in one line, since none of them fits where the first does not."""


class QuotaScheduler:
    def __init__(self, api: ApiServer) -> None:
        self._api = api
        self._entries: dict[Key, _Entry] = {}
        self._queues: dict[str, _Queue] = defaultdict(_Queue)
        self._specs: dict[str, QueueSpec] = {}
        self._cycles = WorkQueue(api.clock, "kueue", self._schedule)
        api.watch("Workload", self._on_workload)
        api.watch("ClusterQueue", self._on_cluster_queue)

    def _on_cluster_queue(self, change: Change) -> None:
        self._specs.pop(change.key[1], None)
        if change.new:
            spec = self._specs[change.key[1]] = QueueSpec(change.new)
            self._cycles.add(spec.cohort)

    def _on_workload(self, change: Change) -> None:
        key, old, workload = change.key, change.old, change.new
        entry = self._entries.pop(key, None)
        before = (entry.position, entry.demand, self._withdraw(key, entry)) if entry else (None, (), None)
        usage = None
        if workload and not is_true(workload, "Finished"):
            entry = self._entries[key] = entry or _Entry((), change.version)
            if not entry.demand or _asks(old or EMPTY) != _asks(workload):
                entry.demand = demand_of(self._api, workload)
            usage = self._enter(key, entry, workload)
        if entry and before != (entry.position, entry.demand, usage) and entry.queue in self._specs:
            self._cycles.add(self._specs[entry.queue].cohort)

    def _withdraw(self, key: Key, entry: _Entry) -> Usage | None:
        """Takes it out of its line, or its usage out of its queue's. Gives that usage."""
        queue = self._queues[entry.queue]
        if entry.position:
            line = queue.pending[entry.demand]
            del line[bisect_left(line, entry.position)]
            entry.position = None
            if not line:
                del queue.pending[entry.demand]
        usage = queue.reserved.pop(key, None)
        queue.used.subtract(usage)
        return usage

    def _enter(self, key: Key, entry: _Entry, workload: Json) -> Usage | None:
        if (admission := status_of(workload).get("admission")) and status.is_active(workload):
            entry.queue = admission["clusterQueue"]
            usage = self._queues[entry.queue].reserved[key] = usage_of(admission, entry.demand)
            self._queues[entry.queue].used.update(usage)
            return usage
        if (queue := cluster_queue_of(self._api, workload)) and _is_queued(workload, queue):
            entry.queue = queue["metadata"]["name"]
            entry.position = _Position(-_priority(workload), _queued_since(workload), entry.arrival, key)
            insort(self._queues[entry.queue].pending.setdefault(entry.demand, []), entry.position)
        return None

    def _schedule(self, name: tuple[str, str]) -> None:
        """Each cycle takes the head of every queue, those that need not borrow first."""
        members = [spec for spec in self._specs.values() if spec.cohort == name]
        cohort = Cohort(members, {spec.name: self._queues[spec.name].used for spec in members})
        heads = {
            spec: sorted(line[0] for line in self._queues[spec.name].pending.values()) for spec in members
        }
        is_preempting = False
        while cycle := [
            (spec, choice) for spec in members if (choice := self._next(cohort, spec, heads[spec]))
        ]:
            cycle.sort(key=lambda entry: (cohort.borrows(entry[0], entry[1].usage), heads[entry[0]][0]))
            for spec, choice in cycle:
                if not choice.victims:
                    if not cohort.lacking(spec, choice.usage):
                        self._reserve(spec, heads[spec], choice)
                        cohort.used[spec.name].update(choice.usage)
                    continue
                if not is_preempting:
                    self._preempt(choice.victims, heads[spec][0].key)
                    cohort.used[spec.name].update(choice.usage)
                is_preempting = True
                heads[spec].clear()  # it stays at the head until the victims have given their quota back

    def _next(self, cohort: Cohort, spec: QueueSpec, heads: list[_Position]) -> QuotaChoice | None:
        """Drops the heads that can get no quota, and gives the choice for the first that is left."""
        while heads:
            priority, demand = -heads[0].negated_priority, self._entries[heads[0].key].demand
            if choice := choose(cohort, spec, demand, partial(self._victims, cohort, spec, priority)):
                return choice
            heapq.heappop(heads)
            if spec.is_strict:
                heads.clear()
        return None

    def _reserve(self, spec: QueueSpec, heads: list[_Position], choice: QuotaChoice) -> None:
        key = heapq.heappop(heads).key
        workload, demand = self._api.all("Workload")[key], self._entries[key].demand
        admission = {"clusterQueue": spec.name, "podSetAssignments": choice.assignments}
        self._api.patch(
            "Workload", key, {"status": status.reserved(workload, admission, self._api.clock.now)}
        )
        if line := self._queues[spec.name].pending.get(demand):
            heapq.heappush(heads, line[0])

    def _victims(self, cohort: Cohort, spec: QueueSpec, priority: int, usage: Usage) -> list[QuotaHolder]:
        return cohort.victims(spec, usage, priority, self._holders(cohort))

    def _holders(self, cohort: Cohort) -> Iterator[QuotaHolder]:
        for name in cohort.members:
            for key, usage in self._queues[name].reserved.items():
                workload = self._api.all("Workload")[key]
                since = seconds_of(condition(workload, "QuotaReserved").get("lastTransitionTime"))
                is_evicted, uid = is_true(workload, "Evicted"), workload["metadata"]["uid"]
                yield QuotaHolder(key, name, usage, _priority(workload), is_evicted, since, uid)

    def _preempt(self, victims: list[QuotaHolder], preemptor: Key) -> None:
        workloads = self._api.all("Workload")
        for victim in victims:
            if not victim.is_evicted:
                eviction = status.preempted(workloads[victim.key], workloads[preemptor], self._api.clock.now)
                self._api.patch("Workload", victim.key, {"status": eviction})


def _priority(workload: Json) -> int:
    return int(workload["spec"].get("priority", 0))


def _asks(workload: Json) -> object:
    return workload.get("spec", EMPTY).get("podSets"), status_of(workload).get("reclaimablePods")


def _is_queued(workload: Json, queue: Json) -> bool:
    return (
        status.is_active(workload)
        and condition(workload, "Requeued").get("status") != "False"
        and not status.requeue_at(workload)
        and status.check_states(workload).isdisjoint(("Retry", "Rejected"))
        and len(status.checks_of(workload)) == len(checks_for(queue))
    )


def _queued_since(workload: Json) -> float:
    """One that a check has sent back goes behind all that waited then."""
    eviction = condition(workload, "Evicted")
    if (eviction.get("status"), eviction.get("reason")) == ("True", "AdmissionCheck"):
        return seconds_of(eviction["lastTransitionTime"])
    return seconds_of(workload["metadata"]["creationTimestamp"])
