"""The sample for Trino and Spark. The tests create Spark's pods, as spark-submit and a driver would."""

import time
from datetime import datetime

import pytest

from e2e.cluster.api import has_condition, load_yaml, manifest
from e2e.cluster.muster import CONFIG
from e2e.cluster.objects import await_labelling, in_namespace, is_running
from e2e.placing import is_gated, metric, name_of, node_of
from muster.api import keys
from tests.builders import deployment, node, template
from tests.grouped import driver, executor, member

TRINO = "app.kubernetes.io/name=trino"


class Teams:
    """The sample, under names of this test's own. The first team has the world's namespace."""

    def __init__(self, world):
        self.world, self.prefix = world, f"a-{world.name}"  # its QueuePolicy comes before the world's
        self.names = [world.namespace, *(f"{world.name}-{letter}" for letter in "bcde")]
        text = (CONFIG / "samples" / "trino-and-spark.yaml").read_text().replace("analytics", self.prefix)
        for letter, name in zip("abcde", self.names, strict=True):
            text = text.replace(f"team-{letter}", name)
        for obj in load_yaml(text):
            world.apply(obj)
        world.delete("QueuePolicy", world.name)
        world.wait_condition("QueuePolicy", self.prefix, "Ready")
        for name in self.names:
            world.apply(manifest("v1", "ServiceAccount", "default", name))
            world.wait(lambda name=name: self._is_ready(name), "the quotas and the queue")
            await_labelling(world.api, name)

    def _is_ready(self, team):
        probe = in_namespace(member("probe"), team)
        if not all(each["status"].get("used") for each in self.world.api.list("ResourceQuota", team)):
            return False
        return (
            self.world.create(probe, dry_run=True)["metadata"]["labels"].get(keys.KUEUE_QUEUE) == self.prefix
        )

    def add_nodes(self, *sizes):
        pool = {"example.com/pool": self.prefix}
        nodes = [node(f"{self.world.name}-{i}", cpu, labels=pool) for i, cpu in enumerate(sizes)]
        self.world.add_nodes(*nodes)
        return {name_of(each) for each in nodes}

    def running(self, team, selector):
        return [each for each in self.world.api.list("Pod", team, selector) if is_running(each)]

    def wait_running(self, team, selector, count):
        self.world.wait(
            lambda: len(self.running(team, selector)) == count, f"{count} pods with {selector}", 120
        )
        return self.running(team, selector)

    def start_spark(self, team, executors):
        made = self.world.create(in_namespace(driver("etl", executors, 16, cpu=4), team))
        self.wait_running(team, "spark-role=driver", 1)
        self.add_executors(made, range(executors))
        return made

    def add_executors(self, its_driver, numbers):
        for number in numbers:
            self.world.create(executor(its_driver, number, 16))
        self.wait_running(its_driver["metadata"]["namespace"], "spark-role=executor", numbers.stop)

    def scale_trino(self, team, workers):
        self.world.api.patch("Deployment", "worker", {"spec": {"replicas": workers}}, team)
        return self.wait_running(team, TRINO, workers + 1)

    def borrowed_cpu(self, team):
        [flavor] = self.world.get("ClusterQueue", f"{self.prefix}-{team}")["status"]["flavorsUsage"]
        return next(int(each["borrowed"]) for each in flavor["resources"] if each["name"] == "cpu")


@pytest.fixture
def teams(world):
    return Teams(world)


def uids(pods):
    return {each["metadata"]["uid"] for each in pods}


def test_t2_five_teams_run_trino_and_spark(world, teams):
    nodes = teams.add_nodes(*[16] * 200)
    a, b, c, d, _ = teams.names
    for team in teams.names:
        for role, replicas in (("coordinator", 1), ("worker", 3)):
            labels = {"app.kubernetes.io/name": "trino", "app.kubernetes.io/component": role}
            world.create(deployment(role, template(12, "8Gi", labels=labels), replicas, namespace=team))
    trino = {team: teams.wait_running(team, TRINO, 4) for team in teams.names}

    # Two teams borrow all idle quota. One of them does so with executors beyond its minimum.
    short = teams.start_spark(b, 69)
    elastic = teams.start_spark(a, 60)
    minimum = teams.running(a, "spark-role")
    since = world.get("Workload", "group-spark-etl")["status"]["conditions"][0]["lastTransitionTime"]
    # Kueue evicts the most recently admitted first, and tells times apart by the second.
    world.wait(lambda: time.time() > datetime.fromisoformat(since).timestamp() + 1, "the next second")
    teams.add_executors(elastic, range(60, 90))
    world.wait(lambda: (teams.borrowed_cpu(a), teams.borrowed_cpu(b)) == (932, 596), "the borrowing to show")

    # The owners take it back, for Spark and for Trino. That costs extra executors only.
    teams.start_spark(c, 4)
    teams.wait_running(a, "spark-role=executor", 86)
    teams.scale_trino(d, 4)
    teams.wait_running(a, "spark-role=executor", 85)
    assert len(teams.running(b, "spark-role")) == 70

    # Now there is quota to spare, but no node. A driver that would fit by itself does not start.
    world.api.delete("Pod", name_of(short), b)
    world.wait(lambda: not world.api.list("Workload", b, keys.MEMBER_OF), "the application to go")
    busy = {node_of(each) for team in teams.names for each in teams.running(team, None)}
    for name in nodes - busy:
        world.patch("Node", name, {"spec": {"unschedulable": True}})
    late = world.create(driver("late", 2, 16, cpu=4))
    world.wait(
        lambda: "No room" in str(world.workload(late).get("status")), "the late driver to find no room"
    )

    # Trino grows replica by replica at the cost of Spark, and shrinks again.
    preempted = metric(world, "muster_workload_outcomes_total", outcome="preempted")
    grown = teams.scale_trino(a, 20)
    assert metric(world, "muster_workload_outcomes_total", outcome="preempted") == preempted + 17
    assert len({each["metadata"]["annotations"][keys.KUEUE_WORKLOAD] for each in grown}) == 21
    assert len(teams.running(a, "spark-role=executor")) == 85 - 17
    assert is_gated(world.get("Pod", "late-driver"))
    assert uids(minimum) <= uids(teams.running(a, "spark-role"))
    for team, pods in trino.items():
        assert uids(pods) <= uids(teams.running(team, TRINO))
    workloads = [each for team in teams.names for each in world.api.list("Workload", team)]
    services = [each for each in workloads if each["spec"]["priority"] == 1000]
    stats = [service["status"].get("schedulingStats", {}).get("evictions", []) for service in services]
    assert len(services) == 38 and max(sum(e["count"] for e in own) for own in stats) == 1  # parked when new
    teams.scale_trino(a, 3)
    world.wait_running(late, 1)


def test_t3_four_start_together_the_fifth_follows_and_the_sixth_waits(world, teams):
    teams.add_nodes(3, 2)
    group = "pod-group.scheduling.kubenexus.io"
    labels = {f"{group}/name": "six", f"{group}/min-available": "4"}

    def create(*numbers):
        return [
            world.create(member(f"p{i}", labels=labels, schedulerName="kubenexus-scheduler")) for i in numbers
        ]

    pods = create(1, 2, 3, 4, 5, 6)

    started = {name_of(each): each["metadata"]["annotations"] for each in world.wait_running(None, 5)}
    assert [name for name, notes in started.items() if notes[keys.KUEUE_WORKLOAD] == "group-six"] == [
        f"p{i}" for i in (1, 2, 3, 4)
    ]
    [last] = [each for each in pods if name_of(each) not in started]
    world.wait(lambda: "No room" in str(world.workload(last).get("status")), "the sixth to find no room")
    assert is_gated(world.get("Pod", name_of(last))) and uids(world.pods()) == uids(pods)

    world.finish(pods[0])
    world.wait_running(last, 1)
    world.finish(*pods)
    world.wait(
        lambda: all(has_condition(each, "Finished") for each in world.list("Workload")), "all to finish"
    )
    assert uids(world.pods()) == uids(pods)


def test_t4_five_spark_applications_run_one_after_another(world, teams):
    teams.add_nodes(10, 8)
    left = {name_of(each): each for each in (world.create(driver(f"app{i}", 4, 4, cpu=2)) for i in range(5))}

    while left:
        [current] = world.wait(lambda: teams.running(world.namespace, "spark-role=driver"), "a driver")
        del left[name_of(current)]
        executors = [world.create(executor(current, number, 4)) for number in range(4)]
        running = world.wait_running(None, 5)
        assert uids(running) == uids([current, *executors])
        assert len({each["metadata"]["labels"][keys.PLAN_LABEL] for each in running}) == 1
        assert all(is_gated(world.get("Pod", name)) for name in left)
        for each in executors:
            world.delete("Pod", name_of(each))
        world.finish(current)
        world.wait_condition("Workload", current["metadata"]["annotations"][keys.KUEUE_WORKLOAD], "Finished")
