"""Topology levels: detecting them from node labels, and naming a node's domain."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from muster.api import keys
from muster.model.cluster import Cluster
from muster.model.devices import CLIQUE
from muster.model.node import Node

Levels = tuple[str, ...]
"""Node label keys, widest first, without the hostname."""

_UNKNOWN_VALUES = (None, "", "no-imds-data")
_TOPOGRAPH_TIER = re.compile(r"fabric\.topograph\.run/tier-([0-9]{1,3})")


def _family(prefix: str, *names: str) -> Levels:
    return tuple(prefix + name for name in names)


FABRICS = (
    _family("network.topology.nvidia.com/", "datacenter", "core", "spine", "block", "leaf"),
    _family("cloud.google.com/gce-topology-", "block", "subblock", "host"),
    _family("topology.k8s.aws/network-node-layer-", "1", "2", "3", "4"),
    _family("oci.oraclecloud.com/rdma.", "hpc_island_id", "network_block_id", "local_block_id"),
    _family("oci.oraclecloud.com/host.", "network_block_id", "rack_id"),
    _family("ib.coreweave.cloud/", "fabric", "superpod", "leafgroup"),
    _family("backend.coreweave.cloud/", "fabric", "superpod", "leafgroup"),
    _family("node.coreweave.cloud/", "rack"),
    _family("crusoe.ai/", "ib.partition.id", "pod.id"),
)
NVLINK_DOMAINS = (
    _family("accelerator.topograph.run/", "domain", "sub-domain"),
    _family("network.topology.nvidia.com/", "accelerator"),
    (CLIQUE,),
    _family("ds.coreweave.com/", "nvlink.domain"),
    _family("topology.k8s.aws/", "ultraserver-id"),
)


def levels_for(cluster: Cluster, configured: Sequence[str] | None) -> Levels:
    """A policy's levels, or those detected if it sets none."""
    if configured is None:
        return cluster.memo("levels", lambda: detect_levels([n.labels for n in cluster.nodes if n]))
    return tuple(key for key in configured if key != keys.HOSTNAME)


def detect_levels(nodes: Sequence[Mapping[str, str]]) -> Levels:
    """Region and zone, then the fabric whose labels most nodes carry, with NVLink domains where they nest."""
    known = [
        {key: value for key, value in labels.items() if value not in _UNKNOWN_VALUES} for labels in nodes
    ]
    carried = Counter(key for labels in known for key in labels)

    def commonest(*families: Levels) -> list[str]:
        best = max(families, key=lambda family: max((carried[key] for key in family), default=0))
        return [key for key in best if carried[key]]

    def encloses(wider: str, narrower: str) -> bool:
        return all(wider in labels for labels in known if narrower in labels)

    def values(key: str) -> int:
        return len({labels[key] for labels in known if key in labels})

    tiers = {int(match[1]): key for key in carried if (match := _TOPOGRAPH_TIER.fullmatch(key))}
    levels = commonest(tuple(tiers[tier] for tier in sorted(tiers, reverse=True)), *FABRICS)
    for key in commonest(*NVLINK_DOMAINS):
        inside = (i for i, other in enumerate(levels) if encloses(key, other) and values(key) < values(other))
        levels.insert(next(inside, len(levels)), key)
    # A wide level that some nodes lack would cut their narrower domains into single nodes.
    for key in (keys.ZONE, keys.REGION):
        if carried[key] and (not levels or encloses(key, levels[0])):
            levels.insert(0, key)
    return tuple(levels)


def level_path(levels: Levels, key: str) -> Levels:
    """The keys whose values together name a domain at level `key`."""
    return levels[: levels.index(key) + 1] if key in levels else (key,)


def domain_path(node: Node, levels: Levels, key: str) -> tuple[str, ...] | None:
    """The values that name the node's domain at level `key`. None if the node is a domain by itself.

    A domain is its whole path, since a rack's name may repeat in another block. A key that is not a level
    stands alone.
    """
    if key == keys.HOSTNAME:
        return None
    path = tuple(node.labels.get(label) for label in level_path(levels, key))
    return None if any(value in _UNKNOWN_VALUES for value in path) else tuple(map(str, path))


def domain_labels(node: Node, levels: Levels, key: str) -> dict[str, str]:
    """The nodeSelector for the node's domain at level `key`. Empty if the node is a domain by itself."""
    return dict(zip(level_path(levels, key), domain_path(node, levels, key) or (), strict=False))


def spans_of(cluster: Cluster, levels: Levels, names: Iterable[str]) -> tuple[int, ...]:
    """How many domains these nodes are in at each level, widest first, and last how many nodes they are."""
    nodes = [node for name in set(names) if (node := cluster.node(name))]
    return tuple(
        len({domain_path(node, levels, key) or node.name for node in nodes})
        for key in (*levels, keys.HOSTNAME)
    )


def carried_keys(cluster: Cluster) -> frozenset[str]:
    """The label keys that some node has."""
    return cluster.memo(
        "label keys", lambda: frozenset(key for node in cluster.nodes if node for key in node.labels)
    )


def level_name(key: str) -> str:
    """What a person calls one domain of this level: `rack` for `example.com/topology-rack`."""
    if key == keys.HOSTNAME:
        return "node"
    return re.sub(r"^(gce-topology-|topology-|rdma\.|host\.|gpu\.)|_id$", "", key.rpartition("/")[2]) or key
