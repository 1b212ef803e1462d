"""How many pods fit on each node as work ends, by resources and the rules on nodes alone."""

from collections.abc import Collection, Iterable

import numpy as np

from muster.model.cluster import LARGEST_AMOUNT, Cluster, Ints, Mask
from muster.model.gang import MOST_PODS
from muster.model.node_pods import NodePod
from muster.model.shape import PodShape
from muster.scheduling.needs import Need, domains_at
from muster.solver.problem.filters import room


class Vacancies:
    """Amounts are arrays by resource and row. A count is never too low."""

    def __init__(self, cluster: Cluster, needs: Iterable[Need]) -> None:
        self._cluster, empty = cluster, cluster.emptied()
        shapes = {id(shape): shape for need in needs for shape, _, _ in need.pods}
        self.resources = sorted({name for shape in shapes.values() for name in shape.requests})
        self._caps = {number: room(empty, shape, MOST_PODS) for number, shape in shapes.items()}
        self._asks = {number: np.array(self._amounts(shape))[:, None] for number, shape in shapes.items()}

    def free(self) -> Ints:
        """As the cluster is now."""
        amounts = [self._cluster.free(name) for name in self.resources]
        return np.array(amounts, np.int64).reshape(len(self.resources), len(self._cluster.nodes))

    def taken_by(self, pods: Collection[NodePod]) -> tuple[Ints, Ints]:
        """The row of each, and its amounts by resource and pod. Their nodes must be known."""
        rows = np.array([self._cluster.rows[pod.node] for pod in pods], np.int64)
        shapes = {id(pod.shape): pod.shape for pod in pods}
        known = {number: self._amounts(shape) for number, shape in shapes.items()}
        amounts = np.array([known[id(pod.shape)] for pod in pods], np.int64)
        return rows, amounts.reshape(len(pods), len(self.resources)).T

    def asks(self, shape: PodShape) -> Ints:
        return self._asks[id(shape)]

    def pool(self, *needs: Need) -> Mask:
        """The rows on which any of their pods could run."""
        found = np.zeros(len(self._cluster.nodes), bool)
        for shape, _, _ in (pods for need in needs for pods in need.pods):
            found |= self._caps[id(shape)] > 0
        return found

    def room(self, shape: PodShape, free: Ints) -> Ints:
        pods = self._caps[id(shape)]
        for amounts, asked in zip(free, self._asks[id(shape)][:, 0].tolist(), strict=True):
            if asked:
                pods = np.minimum(pods, amounts // asked)
        return np.maximum(pods, 0)

    def domains(self, levels: tuple[str, ...]) -> Ints:
        return domains_at(self._cluster, levels)

    def fits(self, need: Need, free: Ints) -> bool:
        return all(
            np.bincount(self.domains(levels), self.room(shape, free)).max(initial=0) >= count
            for shape, levels, count in need.pods
        )

    def _amounts(self, shape: PodShape) -> list[int]:
        return [min(shape.requests.get(name, 0), LARGEST_AMOUNT) for name in self.resources]
