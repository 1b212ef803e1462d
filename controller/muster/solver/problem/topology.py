"""The tree of domains: the whole cluster at the root, the levels below it, and the nodes as leaves."""

from dataclasses import dataclass

import numpy as np

from muster.api import keys
from muster.model.cluster import Cluster, Ints
from muster.model.levels import Levels, domain_path
from muster.solver.problem import columns


@dataclass(frozen=True, slots=True)
class Topology:
    levels: Levels
    order: Ints
    """The rows that hold a node, sorted so that every domain is one run."""
    tiers: Ints
    """For each tier (root, levels, nodes) and row, the number of its domain. Numbers rise along `order`."""

    def tier_of(self, key: str) -> int | None:
        if key == keys.HOSTNAME:
            return len(self.levels) + 1
        return self.levels.index(key) + 1 if key in self.levels else None

    def spanned(self, rows: Ints) -> tuple[int, ...]:
        """How many domains of each tier these rows touch."""
        return tuple(len(set(codes)) for codes in self.tiers[:, rows].tolist())


def topology_of(cluster: Cluster, levels: Levels) -> Topology:
    return cluster.memo((Topology, levels), lambda: _build(cluster, levels))


def domains_of(cluster: Cluster, topology: Topology, key: str) -> Ints:
    """Each row's domain for a required topology. A node that lacks the label is a domain by itself."""
    if (tier := topology.tier_of(key)) is not None:
        codes: Ints = topology.tiers[tier]
        return codes
    paths = columns.column(cluster, ("domain", key), lambda node: domain_path(node, (), key) or node.name)
    return np.maximum(paths.codes, 0)


def _build(cluster: Cluster, levels: Levels) -> Topology:
    def place(row: int) -> tuple[tuple[str, ...], ...]:
        node = cluster.at(row)
        paths = (domain_path(node, levels, key) for key in (*levels, keys.HOSTNAME))
        return tuple(("", path[-1]) if path else ("alone", node.name) for path in paths)

    places = sorted((place(row), row) for row in cluster.rows.values())
    order = np.array([row for _, row in places], np.int64)
    tiers = np.zeros((len(levels) + 2, len(cluster.nodes)), np.int64)
    for tier in range(1, len(tiers)):
        numbers: dict[object, int] = {}
        tiers[tier, order] = [numbers.setdefault(path[:tier], len(numbers)) for path, _ in places]
    return Topology(levels, order, tiers)
