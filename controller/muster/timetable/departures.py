"""The order in which work is waited for, and how much of it a gang must wait for at least."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from muster.cache.writes import Key
from muster.model.cluster import Cluster, Floats, Ints
from muster.model.node_pods import NodePod
from muster.scheduling.needs import Need
from muster.timetable.vacancies import Vacancies
from muster.timetable.work import End

_OWN_SHARE = 0.25
"""What a gang waits for already counts as ending this much sooner, so that its hold moves only to gain."""


@dataclass(frozen=True, slots=True)
class Order:
    owners: list[Key]
    costs: Floats
    """By place, the sure end and then the cost of waiting for it, and so for all before it."""
    pod_ranks: Ints
    """For each pod, its owner's place."""


class Departures:
    """Work with a time limit comes first, by its sure end. The rest follows by its expected end.

    A node that many jobs share idles while the last of them run, so those count as ending later.
    """

    def __init__(self, cluster: Cluster, vacancies: Vacancies, now: float) -> None:
        self.pods: dict[Key, list[NodePod]] = {}
        self._cluster, self._vacancies, self._now = cluster, vacancies, now
        self._numbers: dict[Key, int] = {}
        self._keys, self._ends = np.zeros(0, object), np.zeros((2, 0))
        self._owners = self._pairs = np.zeros(0, np.int64)
        """The owner of each pod; and each owner with each of its rows, as one number."""
        self._rows, self._amounts = vacancies.taken_by([])

    def extend(self, work: Mapping[Key, tuple[list[NodePod], End]]) -> None:
        new = {
            owner: [pod for pod in pods if pod.node in self._cluster.rows]
            for owner, (pods, _) in work.items()
            if owner not in self.pods
        }
        numbers = np.repeat(np.arange(len(new)) + len(self.pods), np.fromiter(map(len, new.values()), int))
        rows, amounts = self._vacancies.taken_by([pod for pods in new.values() for pod in pods])
        self._owners, self._rows = np.append(self._owners, numbers), np.append(self._rows, rows)
        self._amounts = np.concatenate([self._amounts, amounts], axis=1)
        self._pairs = np.append(self._pairs, np.unique(numbers * len(self._cluster.nodes) + rows))
        self._ends = np.concatenate(
            [self._ends, np.reshape([work[owner][1] for owner in new], (-1, 2)).T], axis=1
        )
        self._keys = np.append(self._keys, np.fromiter(new, object))
        self._numbers |= zip(new, range(len(self.pods), len(self._keys)), strict=True)
        self.pods |= new

    def order(self, awaited: Collection[Key], staying: Collection[Key]) -> Order:
        """Without those that are `staying`."""
        size, numbers = len(self._cluster.nodes), self._numbers
        owners, rows = np.divmod(self._pairs, size)
        sharing = np.ones(len(numbers))
        np.maximum.at(sharing, owners, np.bincount(rows, minlength=size)[rows])
        costs = np.array([self._ends[0], (self._ends[1] - self._now) * sharing**2])
        costs[1, [numbers[owner] for owner in awaited if owner in numbers]] *= _OWN_SHARE
        ranked = np.lexsort(costs[::-1])
        ranked = ranked[~np.isin(ranked, [numbers[owner] for owner in staying if owner in numbers])]
        ranks = np.full(len(numbers), len(numbers))
        ranks[ranked] = np.arange(len(ranked))
        return Order(self._keys[ranked].tolist(), costs[:, ranked], ranks[self._owners])

    def fewest(self, order: Order, need: Need) -> float:
        """How many of the first must end before the need's pods could fit. Infinite if they never do."""
        present = self._vacancies.free()

        def fits(count: int) -> bool:
            free, gone = present.copy(), np.flatnonzero(order.pod_ranks < count)
            for amounts, freed in zip(free, self._amounts, strict=True):
                np.add.at(amounts, self._rows[gone], freed[gone])
            return self._vacancies.fits(need, free)

        found = bisect_left(range(len(order.owners) + 1), True, key=fits)
        return found if found <= len(order.owners) else math.inf

    def pods_of(self, owners: Iterable[Key]) -> list[NodePod]:
        return [pod for owner in owners for pod in self.pods[owner]]
