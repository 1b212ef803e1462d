"""Models of two policies that share GPUs, after Weng et al., USENIX ATC 2023. Each chooses the GPU too."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from muster.model.cluster import Floats, Ints, Mask
from muster.sim.inputs import WHOLE, Ask, Job
from muster.sim.shares import SharedGpus
from muster.sim.site import Site

BEST_FIT, FGD = SHARING_MODELS = ("best-fit", "fgd")


class SharingModel:
    """`pods` is the whole list from which arrivals are drawn, which fragmentation gradient descent knows."""

    def __init__(self, name: str, site: Site, pods: Sequence[Job]) -> None:
        self._name, self._site, self._gpus = name, site, SharedGpus(site.open_gpus)
        self._compute = np.array([site.cluster.free(resource) for resource in ("cpu", "memory")]).T
        self._largest = max(int(self._compute[:, 0].max()), 1), int(self._gpus.left.sum(axis=1).max())
        kinds = Counter(replace(job.ask, pods=1) for job in pods if job.ask.gpus for _ in range(job.ask.pods))
        self._weights = np.array(list(kinds.values())) / kinds.total()
        self._kinds = np.array([(ask.cpu, ask.memory, ask.gpus, ask.share) for ask in kinds]).T
        self._allowed = np.array([site.allows(ask) for ask in kinds]).T
        self._changes = np.zeros(len(self._compute), np.int64)
        self._known: dict[Ask, tuple[Floats, Ints]] = {}  # the costs, and the changes that they have seen
        self.chosen: list[list[int]] = []
        """For each pod of the last job, its GPUs."""

    def place(self, job: Job) -> tuple[str, ...]:
        """A node for each pod, or none at all. It knows no topology."""
        ask, room, rows = replace(job.ask, pods=1), self._site.room(job.ask), list[int]()
        self.chosen = []
        for _ in range(job.ask.pods if room.sum() >= job.ask.pods else 0):
            costs = np.where(room[:, None] > 0, self._costs(ask), np.inf)
            row, gpu = map(int, np.unravel_index(np.argmin(costs), costs.shape))
            self.chosen.append([gpu] if ask.share < WHOLE else self._gpus.first_fit(row, ask))
            self._gpus.take(row, ask, self.chosen[-1])
            self._compute[row] -= ask.cpu, ask.memory
            self._changes[row] += 1
            room[row] -= 1
            rows.append(row)
        return tuple(self._site.cluster.at(row).name for row in rows)

    def _costs(self, ask: Ask) -> Floats:
        """By row and, for a part of a GPU, by the GPU that it would go on."""
        width = self._gpus.left.shape[1] if ask.share < WHOLE else 1
        costs, seen = self._known.get(ask) or (np.zeros((len(self._compute), width)), self._changes - 1)
        stale = seen != self._changes
        left, compute = self._gpus.left[stale], self._compute[stale]
        if ask.share < WHOLE:
            after = left[:, None] - ask.share * np.eye(width, dtype=np.int64)
        else:
            after = (left - WHOLE * ((left == WHOLE) & (np.cumsum(left == WHOLE, axis=1) <= ask.gpus)))[
                :, None
            ]
        if self._name == FGD:
            less = compute - np.array([ask.cpu, ask.memory])
            own = self._usable(stale, compute, left[:, None]) - self._usable(stale, less, after)
        else:
            own = (compute[:, 0] / self._largest[0] + left.sum(axis=1) / self._largest[1])[:, None]
            own = own + 1e-12 * left[:, :width] * (ask.share < WHOLE)
        costs[stale] = np.where((after >= 0).all(axis=2), own, np.inf)
        self._known[ask] = costs, self._changes.copy()
        return costs

    def _usable(self, rows: Mask, compute: Ints, left: Ints) -> Floats:
        """By row and choice, the free GPU that a pod drawn at random could use. The rest is fragments."""
        cpu, memory, gpus, share = self._kinds
        fits = self._allowed[rows] & (compute[:, :1] >= cpu) & (compute[:, 1:] >= memory)
        sizes, of_kind = np.unique(share, return_inverse=True)
        large = left[..., None] >= sizes
        amounts, counts = (left[..., None] * large).sum(axis=2)[..., of_kind], large.sum(axis=2)[..., of_kind]
        usable: Floats = (amounts * (counts >= gpus) * fits[:, None]) @ self._weights
        return usable.round(6)
