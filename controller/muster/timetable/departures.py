"""The order in which work is waited for, and how much of it a gang must wait for at least."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from muster.cache.writes import Key
from muster.model.cluster import Cluster, Ints
from muster.model.node_pods import NodePod
from muster.scheduling.needs import Need
from muster.timetable.vacancies import Vacancies
from muster.timetable.work import End

_OWN_SHARE = 0.25
"""What a gang waits for already counts as ending this much sooner, so that its hold moves only to gain."""


@dataclass(frozen=True, slots=True)
class Order:
    owners: list[Key]
    costs: list[tuple[float, float]]
    """Of waiting for each, and so for all before it."""
    pod_ranks: Ints
    """For each pod, its owner's place."""


class Departures:
    """Work with a time limit comes first, by its sure end. The rest follows by its expected end.

    A node that many jobs share idles while the last of them run, so those count as ending later.
    """

    def __init__(self, cluster: Cluster, vacancies: Vacancies, now: float) -> None:
        self.pods: dict[Key, list[NodePod]] = {}
        self._cluster, self._vacancies, self._now = cluster, vacancies, now
        self._ends: list[End] = []
        self._owners = np.zeros(0, np.int64)
        self._rows, self._amounts = vacancies.taken_by([])

    def extend(self, work: Mapping[Key, tuple[list[NodePod], End]]) -> None:
        new = {
            owner: [pod for pod in pods if pod.node in self._cluster.rows]
            for owner, (pods, _) in work.items()
            if owner not in self.pods
        }
        numbers = np.repeat(np.arange(len(new)) + len(self.pods), [len(pods) for pods in new.values()])
        rows, amounts = self._vacancies.taken_by([pod for pods in new.values() for pod in pods])
        self._owners, self._rows = np.append(self._owners, numbers), np.append(self._rows, rows)
        self._amounts = np.concatenate([self._amounts, amounts], axis=1)
        self._ends += [work[owner][1] for owner in new]
        self.pods |= new

    def order(self, awaited: Collection[Key], staying: Collection[Key]) -> Order:
        """Without those that are `staying`."""
        owners, size = list(self.pods), len(self._cluster.nodes)
        pairs = np.unique(self._owners * size + self._rows)
        sharing = np.ones(len(owners))
        np.maximum.at(sharing, pairs // size, np.bincount(pairs % size, minlength=size)[pairs % size])
        sure = np.array([end.sure for end in self._ends])
        cost = np.array([end.expected - self._now for end in self._ends]) * sharing**2
        cost[[owner in awaited for owner in owners]] *= _OWN_SHARE
        ranked = [number for number in np.lexsort((cost, sure)).tolist() if owners[number] not in staying]
        ranks = np.full(len(owners), len(owners))
        ranks[ranked] = np.arange(len(ranked))
        costs = list(zip(sure[ranked].tolist(), cost[ranked].tolist(), strict=True))
        return Order([owners[number] for number in ranked], costs, ranks[self._owners])

    def fewest(self, order: Order, need: Need) -> float:
        """How many of the first must end before the need's pods could fit. Infinite if they never do."""
        present = self._vacancies.free()

        def fits(count: int) -> bool:
            free, gone = present.copy(), order.pod_ranks < count
            for amounts, freed in zip(free, self._amounts, strict=True):
                np.add.at(amounts, self._rows[gone], freed[gone])
            return self._vacancies.fits(need, free)

        found = bisect_left(range(len(order.owners) + 1), True, key=fits)
        return found if found <= len(order.owners) else math.inf

    def pods_of(self, owners: Iterable[Key]) -> list[NodePod]:
        return [pod for owner in owners for pod in self.pods[owner]]
