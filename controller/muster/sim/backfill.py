"""A model of Slurm's backfill scheduler, with a window that is longer than any time limit.

In order of priority and age, a job starts if that delays none before it. Otherwise it gets a reservation, of
whole nodes, at the first time at which the time limits leave it room. All are made afresh at every change.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from muster.model.cluster import Floats, Ints
from muster.sim import baselines
from muster.sim.inputs import Ask, Job
from muster.sim.site import Site

SLURM = "slurm-backfill"
_MOST_TESTED = 500
"""The default of bf_max_job_test."""
_NO_LIMIT_SECONDS = 365 * 86_400.0


class BackfillPass:
    """One pass over the queue. The caller starts each job that it is given before it asks for the next."""

    def __init__(self, site: Site, running: Mapping[Job, tuple[float, Sequence[str]]], now: float) -> None:
        """`running` has each job's start and nodes, and follows the starts."""
        self._site, self._running, self._now = site, running, now
        size = len(site.cluster.nodes)
        self._gaps = np.array([np.arange(size), np.full(size, now), np.full(size, np.inf)])
        """The row, start and end of each span of time in which a node is not reserved."""
        self._rooms: dict[Ask, Ints] = {}
        self._reservations = 0

    def starts(self, waiting: Sequence[Job]) -> Iterator[tuple[Job, tuple[str, ...]]]:
        unreserved: list[Job] = []
        for job in waiting:
            if self._room_for(job).sum() >= job.ask.pods:  # or no reservation would make a difference yet
                while unreserved and self._room_for(job).sum() >= job.ask.pods:
                    self._reserve(unreserved.pop(0))
                if nodes := self._place(job):
                    yield job, nodes
                    self._rooms.clear()
                    vars(self).pop("_free_at", None)
                    continue
            unreserved.append(job)
            if len(unreserved) + self._reservations >= _MOST_TESTED:
                return

    def _room(self, ask: Ask) -> Ints:
        if ask not in self._rooms:
            self._rooms[ask] = self._site.room(ask)
        return self._rooms[ask]

    def _room_for(self, job: Job) -> Ints:
        """On the nodes that are not reserved before its time limit has run out."""
        if not (room := self._room(job.ask)).any() or not self._reservations:
            return room
        rows, starts, ends = self._gaps
        is_open = np.zeros(len(room), bool)
        is_open[rows[(starts <= self._now) & (ends >= self._now + _limit(job))].astype(int)] = True
        return room * is_open

    def _place(self, job: Job) -> tuple[str, ...]:
        site, ask = self._site, job.ask
        level = max(len(site.levels) - 1, 0) if ask.pods > 1 else None
        rows = baselines.least_free(self._room_for(job), site.tiers, ask.pods, level)
        return tuple(site.cluster.at(row).name for row in rows or ())

    def _reserve(self, job: Job) -> None:
        self._reservations += 1
        rows, limit = self._gaps[0].astype(int), _limit(job)
        first = np.maximum(self._slots(job.ask)[rows], self._gaps[1][:, None])
        last = np.broadcast_to(self._gaps[2][:, None] - limit, first.shape)
        usable = np.isfinite(first) & (first <= last)
        times = np.sort(first[usable])
        pods = np.searchsorted(times, times, "right") - np.searchsorted(np.sort(last[usable]), times)
        if not (pods >= job.ask.pods).any():
            return
        start = times[np.argmax(pods >= job.ask.pods)]
        offered = (usable & (first <= start) & (start <= last)).sum(axis=1)
        gaps = np.lexsort((-first[:, 0], -offered))  # the nodes that come free last would idle least
        taken = gaps[: np.searchsorted(np.cumsum(offered[gaps]), job.ask.pods) + 1]
        after = self._gaps[:, taken]
        after[1], self._gaps[2, taken] = start + limit, start
        self._gaps = np.concatenate([self._gaps, after], axis=1)

    def _slots(self, ask: Ask) -> Floats:
        """By row, when its first such pod is sure to fit, its second and so on."""
        counts = np.arange(1, min(ask.pods, self._site.node_gpus // max(ask.gpus, 1)) + 1)
        times = self._free_at[:, counts * ask.gpus]
        # What lacks CPU or memory is not sure to fit before the node is empty.
        lacks_more = (times <= self._now) & (self._room(ask)[:, None] < counts)
        times = np.where(lacks_more, self._emptied_at[:, None], times)
        return np.where(self._site.allows(replace(ask, pods=1))[:, None], times, np.inf)

    @property
    def _emptied_at(self) -> Floats:
        times: Floats = np.where(np.isfinite(self._free_at), self._free_at, self._now).max(axis=1)
        return times

    @cached_property
    def _free_at(self) -> Floats:
        """By row, when each number of its GPUs is sure to be free."""
        site, free = self._site, self._site.cluster.free(self._site.gpu).clip(min=0)
        times = np.where(np.arange(site.node_gpus + 1) <= free[:, None], self._now, np.inf)
        ends = ((start + _limit(job), job.ask.gpus, nodes) for job, (start, nodes) in self._running.items())
        for end, gpus, nodes in sorted(ends):
            for row in map(site.cluster.rows.__getitem__, nodes):
                times[row, free[row] + 1 : free[row] + gpus + 1] = end
                free[row] += gpus
        return times


def _limit(job: Job) -> float:
    return min(job.time_limit, _NO_LIMIT_SECONDS)
