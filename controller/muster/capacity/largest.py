"""How fragmented the free room is: the largest gang that could start now, for each level."""

from dataclasses import dataclass

import numpy as np

from muster.api import keys
from muster.api.keys import WorkloadClass
from muster.model.cluster import Cluster, Floats, Mask
from muster.model.levels import Levels
from muster.model.resources import is_accelerator
from muster.solver.problem import columns
from muster.solver.problem.topology import topology_of

WHOLE_CLUSTER = "cluster"


@dataclass(frozen=True, slots=True)
class Largest:
    level: str
    nodes: int
    """The most whole free nodes in one domain of the level."""
    accelerators: int
    """The most free accelerators in one domain."""


def largest_gangs(cluster: Cluster, levels: Levels) -> list[Largest]:
    """A node is whole if all of its accelerators are free or, having none, it runs only system pods."""
    usable, size, free = accelerators_by_row(cluster)
    idle = cluster.population(WorkloadClass.BATCH) + cluster.population(WorkloadClass.SERVICE) == 0
    whole = usable & np.where(size > 0, free == size, idle)
    return [
        Largest(
            level, *(int(np.bincount(codes, amounts).max(initial=0)) for amounts in (whole, free * usable))
        )
        for level, codes in zip(
            (WHOLE_CLUSTER, *levels, keys.HOSTNAME), topology_of(cluster, levels).tiers, strict=True
        )
    ]


def fragmented_accelerators(cluster: Cluster) -> int:
    """Those that are free on a node where others are in use."""
    usable, size, free = accelerators_by_row(cluster)
    return int(free[usable & (free < size)].sum())


def accelerators_by_row(cluster: Cluster) -> tuple[Mask, Floats, Floats]:
    """By row: whether the node is usable, how many it has, and how many are free."""
    size, free = np.zeros((2, len(cluster.nodes)))
    for name in filter(is_accelerator, cluster.resources):
        size += cluster.allocatable(name)
        free += cluster.free(name).clip(min=0)
    return columns.flags(cluster, "usable", lambda node: node.usable), size, free
