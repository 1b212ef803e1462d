"""Kueue's scheduler: reserves quota in order of priority and then age, and preempts within a ClusterQueue."""

import heapq
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from muster.model.fields import Json
from muster.standins.apiserver import ApiServer, Change
from muster.standins.clock import WorkQueue
from muster.standins.kueue import status
from muster.standins.kueue.queues import (
    Demand,
    Usage,
    assign,
    checks_for,
    cluster_queue_of,
    demand_of,
    usage_of,
)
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
        self._cycles = WorkQueue(api.clock, "kueue", self._schedule)
        api.watch("Workload", self._on_workload)
        api.watch("ClusterQueue", lambda change: self._cycles.add(change.key[1]))

    def _on_workload(self, change: Change) -> None:
        key, old, workload = change.key, change.old, change.new
        entry = self._entries.pop(key, None)
        before = (entry.position, self._withdraw(key, entry)) if entry else (None, None)
        usage = None
        if workload and not is_true(workload, "Finished"):
            entry = self._entries[key] = entry or _Entry((), change.version)
            if not entry.demand or _asks(old or EMPTY) != _asks(workload):
                entry.demand = demand_of(self._api, workload)
            usage = self._enter(key, entry, workload)
        if entry and before != (entry.position, usage):
            self._cycles.add(entry.queue)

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

    def _schedule(self, name: str) -> None:
        queue, cluster_queue = self._queues[name], self._api.get("ClusterQueue", ("", name))
        heads = sorted(line[0] for line in queue.pending.values())
        while heads and cluster_queue:
            key = heapq.heappop(heads).key
            workload, demand = self._api.all("Workload")[key], self._entries[key].demand
            if assignments := assign(cluster_queue, demand, queue.used):
                admission = {"clusterQueue": name, "podSetAssignments": assignments}
                reserved = status.reserved(workload, admission, self._api.clock.now)
                self._api.patch("Workload", key, {"status": reserved})
                if line := queue.pending.get(demand):
                    heapq.heappush(heads, line[0])
            elif victims := self._victims(cluster_queue, demand, _priority(workload)):
                self._preempt(victims)
                return  # it stays at the head until they have given their quota back
            elif cluster_queue["spec"].get("queueingStrategy") == "StrictFIFO":
                return

    def _victims(self, cluster_queue: Json, demand: Demand, priority: int) -> list[Key]:
        """Takes candidates until the demand fits, and then spares each that it can do without."""
        if cluster_queue["spec"].get("preemption", EMPTY).get("withinClusterQueue", "Never") == "Never":
            return []
        queue, workloads = self._queues[cluster_queue["metadata"]["name"]], self._api.all("Workload")
        candidates = [key for key in queue.reserved if _priority(workloads[key]) < priority]
        used, victims = queue.used.copy(), []
        for key in sorted(candidates, key=lambda key: _victim_order(workloads[key])):
            used.subtract(queue.reserved[key])
            victims.append(key)
            if assign(cluster_queue, demand, used):
                break
        else:
            return []
        for key in reversed(victims[:-1]):
            if assign(cluster_queue, demand, used + queue.reserved[key]):
                used.update(queue.reserved[key])
                victims.remove(key)
        return victims

    def _preempt(self, victims: list[Key]) -> None:
        for key in victims:
            if not is_true(victim := self._api.all("Workload")[key], "Evicted"):
                eviction = status.evicted(victim, "Preempted", self._api.clock.now)
                self._api.patch("Workload", key, {"status": eviction})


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


def _victim_order(workload: Json) -> tuple[bool, int, float, str]:
    reserved_at = seconds_of(condition(workload, "QuotaReserved").get("lastTransitionTime"))
    return not is_true(workload, "Evicted"), _priority(workload), -reserved_at, workload["metadata"]["uid"]
