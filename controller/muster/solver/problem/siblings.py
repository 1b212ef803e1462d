"""Keeps gangs that are spread out of the domains of their siblings."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from muster.model.cluster import Cluster, Ints, Mask
from muster.model.gang import Gang, GangSpread
from muster.solver.problem import columns
from muster.solver.problem.roles import Role
from muster.solver.problem.rules import Apart, Rules
from muster.solver.problem.topology import Topology, domains_of


def crowding(cluster: Cluster, topology: Topology, gang: Gang, spread: GangSpread) -> Ints:
    """By row, the sibling gangs in its domain. None count where the gang has a fixed slot."""
    codes, rows = domains_of(cluster, topology, spread.level), cluster.rows
    others = cluster.node_pods.other_gangs(spread.siblings, gang.name)
    present = {(other, int(codes[rows[node]])) for other, node in others if node in rows}
    counts = np.zeros(codes.max(initial=0) + 1, np.int64)
    for domain, gangs in Counter(domain for _, domain in present).items():
        counts[domain] = gangs
    counts[codes[columns.rows_of(cluster, [node for node in gang.fixed_slots.values() if node])]] = 0
    by_row: Ints = counts[codes]
    return by_row


def add_spreads(
    rules: Rules, cluster: Cluster, topology: Topology, gangs: Sequence[Gang], roles: Sequence[Role]
) -> None:
    """Add the required spreads: from the siblings in the cluster, and from those that are solved together."""
    enemies: dict[str, Mask] = {}
    for number, gang in enumerate(gangs):
        for spread in (spread for spread in gang.gang_spreads if spread.required):
            own = [r for r, role in enumerate(roles) if role.gang == number]
            rules.anchored.append((tuple(own), crowding(cluster, topology, gang, spread) <= spread.most))
            for r, role in enumerate(roles):
                if role.gang != number and cluster.node_pods.selects(spread.siblings, role.shape):
                    pairs = enemies.setdefault(spread.level, np.zeros_like(rules.conflicts))
                    pairs[r, own] = pairs[own, r] = True
    rules.apart += [Apart(key, domains_of(cluster, topology, key), pairs) for key, pairs in enemies.items()]
