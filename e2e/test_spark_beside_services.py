"""A service like Trino grows and is updated on a full cluster, at the cost of real Spark and of Jobs."""

from collections import Counter

import pytest

from e2e.cluster import kwok
from e2e.cluster.objects import is_running
from e2e.cluster.world import QUOTA
from e2e.history import recording
from e2e.placing import name_of, node_of, priority, stops
from e2e.spark_submit import applications
from tests.builders import deployment, job, node, template

pytestmark = pytest.mark.compat

LIMITS = {"nodes": QUOTA, "nodes and quota": QUOTA | {"cpu": 10 * 8 + 2}}


@pytest.fixture
def spark(world):
    with applications(world) as make:
        yield make


def evicted(changes):
    """For each Job and Spark application, how many of its pods were deleted once they had a node."""
    gone = {
        name_of(pod): pod["metadata"]["labels"]
        for pod in (change["object"] for change in changes)
        if pod["kind"] == "Pod" and node_of(pod) and "deletionTimestamp" in pod["metadata"]
    }
    return Counter(filter(None, (own.get("spark-app-name") or own.get("job-name") for own in gone.values())))


@pytest.mark.parametrize("limit", LIMITS)
def test_each_new_replica_costs_one_eviction_and_a_rolling_update_one_in_all(world, spark, limit):
    world.add_nodes(node("small", 2, labels={"small": "true"}))  # for the coordinator and the driver
    world.set_quota(LIMITS[limit], preemption={"withinClusterQueue": "LowerPriority"})
    labels = {"app.kubernetes.io/name": "trino"} | priority(world, 1000)

    def serve(name, cpu, replicas):
        made = deployment(name, template(cpu, labels=labels, annotations={kwok.STOP_TIME: "2s"}), replicas)
        made["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
        world.wait_running(world.create(made), replicas)

    def wait_workers(count, version=None):
        def reached():
            pods = world.list("Pod", "app=worker")
            current = [pod for pod in pods if pod["metadata"]["annotations"].get("version") == version]
            return len(pods) == sum(map(is_running, current)) == count

        world.wait(reached, f"{count} workers", 300)

    serve("coordinator", 1, 1)
    world.add_nodes(*(node(f"n{i}", 8) for i in range(10)))
    serve("worker", 8, 2)
    settings = {"enabled": "true", "shuffleTracking.enabled": "true", "minExecutors": 1, "maxExecutors": 5}
    settings = {f"spark.dynamicAllocation.{key}": value for key, value in settings.items()}
    settings["spark.kubernetes.driver.node.selector.small"] = "true"
    etl = spark(
        "etl", settings | {"spark.executor.instances": 5, "spark.kubernetes.executor.request.cores": 8}
    )
    etl.submit()
    etl.run_driver()
    etl.wait_running("executor", 5)
    jobs = [world.create(job(f"report-{i}", template(8))) for i in range(3)]
    for each in jobs:
        world.wait_running(each, 1)

    with recording(world) as growing:
        for replicas in (4, 8):  # as a HorizontalPodAutoscaler writes it
            world.patch("Deployment", "worker", {"spec": {"replicas": replicas}}, "scale")
            wait_workers(replicas)
    with recording(world) as updating:
        newer = {"metadata": {"annotations": {"version": "2"}}}
        world.patch("Deployment", "worker", {"spec": {"template": newer}})
        wait_workers(8, "2")
    assert (evicted(growing).total(), evicted(updating).total()) == (6, 1)
    assert evicted(growing + updating) == {"etl": 4, "report-0": 1, "report-1": 1, "report-2": 1}

    # The driver has asked for its lost executors again. They and the Jobs return as the service shrinks.
    world.patch("Deployment", "worker", {"spec": {"replicas": 2}}, "scale")
    etl.wait_running("executor", 5)
    for each in jobs:
        world.wait_running(each, 1)
    assert [stops(world, each) for each in jobs] == [1, 1, 1]
