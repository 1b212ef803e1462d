"""Shortlists the nodes that would be cheapest to clear for a gang."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from muster.model.cluster import Cluster, Floats, Ints, Mask
from muster.model.victims import Victim
from muster.solver.cpsat.eviction import Holdings
from muster.solver.problem.arrays import Problem

_SMALL = 64
_ARENAS = 3
_SPARE_NODES = 8
_FIRST_MARGIN = 1.3


def shortlists(
    problem: Problem, present: Cluster, victims: Sequence[Victim], held: Holdings
) -> Iterator[Problem]:
    """Growing parts of a problem that is posed on the cluster without the victims, and then all of it."""
    if len(problem) > _SMALL:
        prices = _Prices(problem, present, victims, held)
        margin, size = _FIRST_MARGIN, 0
        while margin < len(problem):
            keep = prices.cheapest(margin)
            if size < keep.sum() < len(problem):
                size = int(keep.sum())
                yield problem.only(keep)
            margin *= 3
    yield problem


class _Prices:
    """For each role and node, the least cost for each pod at which some of its pods could go there."""

    def __init__(self, problem: Problem, present: Cluster, victims: Sequence[Victim], held: Holdings) -> None:
        self._problem, self._present, self._held = problem, present, held
        costs = np.array([victim.costs for victim in victims], float)
        # One number that ranks victims as their costs do, closely enough to choose a shortlist by.
        whole = costs @ np.array([1.0, 1e-2, 1e-3 / max(costs[:, 2].max(), 1)])
        nodes = Counter(victim for row in held.values() for victim in row)
        self._whole = dict(zip(victims, whole.tolist(), strict=True))
        # A victim on many nodes is dear for one of them, but may be cheap if the gang takes them all.
        self._shared = {victim: cost / max(nodes[victim], 1) for victim, cost in self._whole.items()}
        views = [self._whole, self._shared] if max(nodes.values(), default=1) > 1 else [self._whole]
        self._prices = [self._per_pod(view) for view in views]

    def cheapest(self, margin: float) -> Mask:
        keep = np.zeros(len(self._problem), bool)
        for prices, pods in self._prices:
            keep |= self._pick(prices, pods, margin)
        return keep

    def _pick(self, prices: Floats, offered: Ints, margin: float) -> Mask:
        problem = self._problem
        arenas = problem.tiers[problem.task.within]
        picked, total = np.zeros(len(problem), bool), np.zeros(len(arenas))
        for caps, price, pods in zip(offered, prices, problem.task.counts.tolist(), strict=True):
            ranked = np.lexsort((price, arenas.ids))
            before = np.cumsum(caps[ranked]) - caps[ranked]
            before -= before[arenas.starts][arenas.ids]
            place = np.arange(len(problem)) - arenas.starts[arenas.ids]
            picked[ranked] |= (caps[ranked] > 0) & (
                (before < margin * pods) | (place < _SPARE_NODES * margin)
            )
            taken = np.clip(pods - before, 0, caps[ranked])
            total += np.bincount(arenas.ids, np.where(taken > 0, price[ranked], 0) * taken)
        best = np.argsort(total, kind="stable")[: int(_ARENAS * margin)]
        return picked & np.isin(arenas.ids, best)

    def _per_pod(self, cost: dict[Victim, float]) -> tuple[Floats, Ints]:
        """The price, and how many pods the node takes at it."""
        problem, roles = self._problem, self._problem.task.roles
        names = list(dict.fromkeys(name for role in roles for name in role.shape.requests))
        rows = problem.rows.tolist()
        depth = max(len(self._held.get(row, ())) for row in rows) + 1
        # By node, then by how many of its cheapest victims go: what they cost, and what they free.
        spent, freed = np.zeros((len(rows), depth)), np.zeros((len(rows), depth, len(names)))
        for node, row in enumerate(rows):
            if held := self._held.get(row):
                order = sorted(held, key=cost.__getitem__)
                spent[node, 1 : len(order) + 1] = [cost[victim] for victim in order]
                freed[node, 1 : len(order) + 1] = [[held[victim][name] for name in names] for victim in order]
        freed[:, 0] = np.stack([self._present.free(name)[problem.rows] for name in names], axis=1)
        spent, free = spent.cumsum(axis=1), freed.cumsum(axis=1)
        prices, offered = np.full(problem.caps.shape, np.inf), np.zeros_like(problem.caps)
        for r, role in enumerate(roles):
            asks = [(names.index(name), amount) for name, amount in role.shape.requests.items()]
            pods = np.minimum(np.min([free[:, :, k] // n for k, n in asks], axis=0), problem.caps[r, :, None])
            each = np.where(pods > 0, spent / pods.clip(min=1), np.inf)
            prices[r] = each.min(axis=1)
            offered[r] = np.where(each == prices[r, :, None], pods, 0).max(axis=1)
        return prices, offered
