"""What a node's free accelerators are worth to the pods to come, if those are like the ones that run."""

from heapq import nlargest

import numpy as np

from muster.model.cluster import Cluster, Floats, Ints
from muster.model.demand import ANY_NODE
from muster.model.selectors import NodeTerm, Selector
from muster.solver.problem import columns

_MOST_SIZES = 24
_MOST_POOLS = 8


class Outlook:
    """For one accelerator resource that some resident asks for.

    A size weighs more the commoner it is, and the fewer of the free accelerators are on nodes that can take
    it. A node is worth its free accelerators times the weight of the sizes that fit there: 1 at most.
    """

    def __init__(self, cluster: Cluster, resource: str) -> None:
        self._free = np.array([cluster.free(name) for name in ("cpu", "memory", resource)], np.float32)
        self._free[2] *= columns.flags(cluster, "usable", lambda node: node.usable)
        np.maximum(self._free, 0, out=self._free)
        self._largest = float(cluster.allocatable(resource).max(initial=0))
        # Large sizes are the hard ones to place, so they make the list though they are rare.
        seen = cluster.node_pods.demand.sizes[resource].items()
        usual = sorted([(pods * size[2] * size[2], size, pods) for size, pods in seen])[-_MOST_SIZES:]
        table = np.array([(*size, pods) for _, size, pods in usual], np.float32).T
        self._sizes, pods = np.ascontiguousarray(table[:3, :, None]), table[3]
        rows = np.flatnonzero(self._free[2])
        free = self._free.take(rows, axis=1)
        cpu, memory, accelerators = self._sizes
        fits = ((free[0] >= cpu) & (free[1] >= memory) & (free[2] >= accelerators)).astype(np.float32)
        supply = np.einsum("sn,n->s", fits, free[2])  # with `@`, BLAS can warn of invalid values here
        weights = pods * (supply > 0) / np.maximum(supply, 1)
        self._weights = weights / (weights.sum() or 1)
        self._worth = np.zeros(len(cluster.nodes))
        self._worth[rows] = self._weights @ fits * self._share(free[2])

    def losses(self, rows: Ints, asked: Floats) -> tuple[Floats, Floats]:
        """The worth that each row loses: as fewer accelerators are left, and then as CPU or memory run short.

        `asked` is CPU, memory and accelerators, by row or in one column for all.
        """
        free = self._free.take(rows, axis=1)
        left = np.maximum(free - asked.astype(np.float32), 0)
        cpu, memory, accelerators = self._sizes
        counted = (free[0] >= cpu) & (free[1] >= memory) & (left[2] >= accelerators)
        served = counted & (left[0] >= cpu) & (left[1] >= memory)
        share = self._share(left[2])
        by_count, in_all = (self._weights @ mask.astype(np.float32) * share for mask in (counted, served))
        # Rounding keeps equal nodes equal, in whatever order the sums were made.
        return (self._worth[rows] - by_count).round(5), (by_count - in_all).round(5)

    def _share(self, accelerators: np.ndarray) -> Floats:
        return (accelerators + 1) / (self._largest + 1)


def contention(cluster: Cluster, resource: str) -> Floats | float:
    """By row, from 0 to 1: how likely its free accelerators are to be needed by pods that insist on it."""
    pools = cluster.node_pods.demand.pools.get(resource)
    if not pools or pools.keys() == {ANY_NODE}:
        return 0.0
    free = np.maximum(cluster.free(resource), 0) * columns.flags(cluster, "usable", lambda node: node.usable)
    expected, pressure = float(free.sum()) / sum(pools.values()), np.zeros(len(free))
    # Pools that tie with the last one admitted all stay out, so that the order of arrival plays no part.
    least = min(nlargest(_MOST_POOLS + 1, pools.values())) if len(pools) > _MOST_POOLS else 0
    for pool, taken in pools.items():
        if taken > least and pool != ANY_NODE:
            inside = columns.matching_term(cluster, NodeTerm(Selector.of(dict(pool.hardware))))
            for rule in pool.affinity:
                inside = inside & columns.matching_rule(cluster, rule)
            pressure += inside * (taken * expected / max(float(free @ inside), 1))
    return np.minimum(pressure, 1).round(9)
