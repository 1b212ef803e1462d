"""Real Karpenter, with its KWOK provider, adds and removes the nodes."""

from collections import Counter

import pytest

from e2e.cluster.karpenter import InstanceType, node_pool, running_karpenter
from e2e.cluster.objects import is_running
from e2e.cluster.world import WORLD_LABEL
from e2e.placing import evictions, name_of, node_of, per_node, planned, submit, wait_check
from muster.api import keys
from tests.builders import GPU, deployment, job, template

pytestmark = pytest.mark.compat

SMALL = InstanceType("small", 0.2, {"cpu": "4", "memory": "16Gi"})
LARGE = InstanceType("large", 2.5, {"cpu": "64", "memory": "256Gi"})
EIGHT_GPUS = InstanceType("gpu", 30, {"cpu": "32", "memory": "256Gi", GPU: "8"})
PATIENCE = 240
"""Karpenter looks for nodes to remove every 10 s, and checks each choice again after 15 s."""


@pytest.fixture
def pool(all_kinds, world):
    with running_karpenter(world.site, SMALL, LARGE, EIGHT_GPUS):
        yield world.api.apply(node_pool(world.name, {WORLD_LABEL: world.name}))


def provision(world, *shapes, **settings):
    world.set_policy(
        provisioning={"method": "PlaceholderPods", "shapes": list(shapes), "gatherSeconds": 2} | settings
    )


def shape(kind, cost, **allocatable):
    return {"name": kind, "cost": cost, "allocatable": allocatable, "maxNodes": 20} | {
        "labels": {keys.INSTANCE_TYPE: kind}
    }


def in_world(world, *shapes):
    return [one | {"labels": one["labels"] | {WORLD_LABEL: world.name}} for one in shapes]


def nodes(world):
    return world.api.list("Node", selector=f"{keys.NODE_POOL}={world.name}")


def types(world):
    return Counter(node["metadata"]["labels"][keys.INSTANCE_TYPE] for node in nodes(world))


def wait_empty(world):
    world.wait(lambda: not nodes(world), "the pool to shrink to zero", PATIENCE)


def backlog(world, name):
    gangs = [submit(world, job(f"{name}-gang-{i}", template(4, gpus=4), 4)) for i in range(2)]
    return gangs + [submit(world, job(f"{name}-cpu-{i}", template(7), 2)) for i in range(6)]


def test_a_pool_at_zero_grows_in_one_step_for_a_backlog_and_shrinks_afterwards(world, pool):
    shapes = in_world(
        world, shape("gpu", 30, cpu=31, **{GPU: 8}), shape("large", 2.5, cpu=63), shape("small", 0.2, cpu=3)
    )
    provision(world, *shapes, gatherSeconds=3600)
    jobs = backlog(world, "first")
    for each in jobs:
        wait_check(world, each, "Pending", "gathering")
    provision(world, *shapes, gatherSeconds=10)

    pods = world.wait_running(None, 20, PATIENCE)

    # The GPU nodes have CPU to spare for twelve such pods.
    assert types(world) == {"gpu": 4}
    assert len(world.api.list("NodeClaim")) == 4
    assert {evictions(world, each) for each in jobs} == {0}
    world.finish(*pods)
    wait_empty(world)


def test_a_shape_that_is_not_to_be_had_gives_way_to_the_next_long_before_the_timeout(world, pool):
    provision(
        world,
        *in_world(world, shape("sold-out", 1, cpu=31, **{GPU: 8}), shape("gpu", 30, cpu=31, **{GPU: 8})),
    )
    gang = submit(world, job("gang", template(gpus=8), 2))

    assert len(per_node(world.wait_running(gang, 2, PATIENCE))) == 2

    assert types(world) == {"gpu": 2}
    assert "Karpenter can add no node for it" in world.muster.log("controller").read_text()


def test_shapes_come_from_the_node_pool_and_then_from_its_nodes_also_after_a_restart(world, pool):
    provision(world)
    first = submit(world, job("first", template(4, gpus=4), 1))
    world.finish(*world.wait_running(first, 1, PATIENCE))
    world.wait(lambda: any("shapes-" in name_of(t) for t in world.api.list("PodTemplate")), "the record")
    wait_empty(world)
    world.restart()

    gang = submit(world, job("gang", template(4, gpus=4), 6))

    assert set(per_node(world.wait_running(gang, 6, PATIENCE)).values()) == {2}
    assert types(world) == {"gpu": 3}


def test_small_pods_share_the_first_node_of_a_pool_that_has_never_had_one(world, pool):
    provision(world)
    gang = submit(world, job("gang", template(gpus=1), 8))

    assert len(per_node(world.wait_running(gang, 8, PATIENCE))) == 1

    assert len(world.api.list("NodeClaim")) == 1


def replicas_on(world, service, count, avoiding=()):
    def reached():
        pods = [pod for pod in world.pods() if is_running(pod) and "deletionTimestamp" not in pod["metadata"]]
        return pods if len(pods) == count and not per_node(pods).keys() & set(avoiding) else None

    return world.wait(reached, f"{count} replicas of {name_of(service)}", PATIENCE)


def test_nodes_with_service_replicas_are_consolidated_and_replaced(world, pool):
    world.api.patch("NodePool", world.name, {"spec": {"disruption": {"consolidateAfter": "Never"}}})
    provision(world, *in_world(world, shape("small", 0.2, cpu=3)))
    service = world.create(deployment("web", template(1), 6))
    pods = replicas_on(world, service, 6)
    assert [node_of(pod) for pod in pods] == [planned(world, pod)[0] for pod in pods]
    assert types(world) == {"small": 2}

    # One replica stays on each node.
    for pod in {node_of(pod): pod for pod in pods}.values():
        cost = {"controller.kubernetes.io/pod-deletion-cost": "100"}
        world.patch("Pod", name_of(pod), {"metadata": {"annotations": cost}})
    world.patch("Deployment", "web", {"spec": {"replicas": 2}})
    assert len(per_node(replicas_on(world, service, 2))) == 2
    world.api.patch("NodePool", world.name, {"spec": {"disruption": {"consolidateAfter": "0s"}}})
    world.wait(lambda: len(nodes(world)) == 1, "the two nodes to become one", PATIENCE)
    (old,) = per_node(replicas_on(world, service, 2))

    world.api.patch(
        "NodePool", world.name, {"spec": {"template": {"metadata": {"labels": {"image": "new"}}}}}
    )
    replicas_on(world, service, 2, avoiding=[old])
    world.wait(lambda: old not in map(name_of, nodes(world)), "the drifted node to go", PATIENCE)
