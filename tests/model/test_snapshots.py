"""A cluster and its snapshot change apart from each other."""

import random

import pytest

from muster.model.cluster import Cluster
from muster.model.frozen import FrozenMap
from muster.model.node import Node
from muster.model.node_pods import NodePod
from muster.model.podrules import PodQuery
from muster.model.selectors import Selector
from muster.model.shape import PodShape

GPU = "nvidia.com/gpu"
QUERY = PodQuery(Selector.of({"app": "a"}), ("default",))


def facts(cluster):
    pods = cluster.node_pods
    groups = [pods.all(), pods.matching(QUERY), pods.of_workload("default", "w"), *map(pods.on, "abc")]
    free = {name: cluster.free(GPU)[row] for name, row in cluster.rows.items()}
    names = cluster.memo("names", lambda: sorted(cluster.rows))
    return [sorted(pod.key for pod in group) for group in groups], free, names, pods.demand.sizes


def change(cluster, seed):
    draw = random.Random(seed)
    key, node, roll = draw.randrange(8), draw.choice("abc"), draw.random()
    if roll < 0.5:
        shape = PodShape("default", FrozenMap({"app": draw.choice("ab")}), requests=FrozenMap({GPU: 1}))
        cluster.add(NodePod(key, node, shape, workload=draw.choice(("w", ""))))
    elif roll < 0.8:
        cluster.remove(key)
    elif roll < 0.95:
        cluster.set_node(Node(node, FrozenMap({}), FrozenMap({GPU: draw.choice((4, 8))})))
    else:
        cluster.remove_node(node)


@pytest.mark.parametrize("seed", range(10))
def test_each_equals_a_cluster_that_had_only_its_own_changes(seed):
    draw, clusters = random.Random(seed), [(Cluster(), [])]
    for step in range(150):
        cluster, history = draw.choice(clusters)
        if draw.random() < 0.05:
            clusters.append((cluster.snapshot(), list(history)))
        else:
            history.append(f"{seed}/{step}")
            change(cluster, history[-1])
        facts(draw.choice(clusters)[0])
    for cluster, history in clusters:
        alone = Cluster()
        for step in history:
            change(alone, step)
        assert facts(cluster) == facts(alone)
