"""When each node is expected to be rid of its batch jobs."""

from collections.abc import Collection, Mapping

import numpy as np

from muster.cache.writes import Key
from muster.model.cluster import Cluster, Floats


class NodeEnds:
    def __init__(self) -> None:
        self.by_node: dict[str, float] = {}
        self._on: dict[str, dict[Key, float]] = {}
        self._nodes: dict[Key, Collection[str]] = {}

    def set(self, key: Key, nodes: Collection[str] = (), end: float = 0.0) -> None:
        """The Workload is on these nodes alone, and is expected to end then."""
        before = self._nodes.pop(key, ())
        for node in before:
            del self._on[node][key]
        for node in nodes:
            self._on.setdefault(node, {})[key] = end
        if nodes:
            self._nodes[key] = nodes
        for node in {*before, *nodes}:
            if self._on[node]:
                self.by_node[node] = max(self._on[node].values())
            else:
                del self._on[node], self.by_node[node]


def seconds_busy(cluster: Cluster, ends: Mapping[str, float], now: float) -> Floats:
    """By row. A job that has outlasted its estimate is expected to outlast it by as much again."""
    seconds: Floats = np.abs(
        np.fromiter((ends.get(node.name, now) if node else now for node in cluster.nodes), float) - now
    )
    return seconds
