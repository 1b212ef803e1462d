"""Real spark-submit, with real drivers that ask for their executors. No pod has an annotation of Muster's."""

import json

import pytest

from e2e.cluster.api import has_condition
from e2e.cluster.world import QUOTA
from e2e.placing import is_gated, name_of, node_of
from e2e.spark_submit import applications
from muster.api import keys
from muster.model.fields import Fields
from muster.podgroups.pods import requests_of
from tests.builders import GPU, IMAGE, node, taint
from tests.plan.harness import muster

pytestmark = pytest.mark.compat

SECRET = "hunter2-c0ffee"


@pytest.fixture
def spark(world):
    with applications(world) as make:
        yield make


def workload_of(pod):
    return pod["metadata"]["annotations"][keys.KUEUE_WORKLOAD]


def warnings(world):
    return {event["reason"] for event in world.list("Event") if event["type"] == "Warning"}


def explain(world, name):
    source = [f"--kubeconfig={world.site.kubeconfig}", "-n", world.namespace]
    code, out, err = muster("explain", name, *source, "-o", "json")
    assert code == 0, err
    return json.loads(out)


def assert_booked_exactly(world, application, count):
    """Spark's own pods are the measure."""
    executors = application.wait_running("executor", count)
    [minimum] = world.list("Workload")
    [booked] = [each for each in minimum["spec"]["podSets"] if each["name"] == "executor"]
    assert booked["count"] == count
    for pod in executors:
        assert workload_of(pod) == name_of(minimum)
        assert requests_of(Fields(pod)) == requests_of(Fields(booked["template"]))
    assert not warnings(world) & {"DoesNotFit", "SettingsUnread"}
    return executors


def test_a_pyspark_job_waits_for_all_that_it_will_ask_for_and_its_secrets_stay_in_spark(world, spark):
    world.add_nodes(node("n1", 4))
    settings = {"instances": 3, "cores": 2, "memory": "4g"}
    settings = {f"spark.executor.{key}": value for key, value in settings.items()}
    etl = spark("nightly-etl", settings | {"spark.hadoop.fs.s3a.secret.key": SECRET})
    driver = etl.submit()
    world.wait(lambda: "No room" in str(world.workload(driver).get("status")), "it to find no room")
    assert is_gated(etl.pods("driver")[0])
    assert explain(world, "Nightly ETL")["state"] == "WaitingForRoom"

    world.add_nodes(node("n2", 4))
    etl.run_driver()
    executors = assert_booked_exactly(world, etl, 3)
    assert executors[0]["spec"]["containers"][0]["resources"]["requests"]["memory"] == "5734Mi"
    assert explain(world, "nightly-etl")["state"] == "Running"
    assert SECRET in str(world.list("ConfigMap"))
    kept = [world.list(kind) for kind in ("Workload", "Placement", "Event", "Pod")]
    assert SECRET not in str(kept) + world.muster.log("controller").read_text()

    etl.stop()
    world.finish(driver)
    world.wait(lambda: has_condition(world.workload(driver), "Finished"), "its Workload to finish")


SIZES = {
    "defaults": {},
    "every kind of memory, and a GPU": {
        "spark.executor.memory": "3000m",
        "spark.executor.memoryOverheadFactor": "0.17",
        "spark.executor.pyspark.memory": "1g",
        "spark.memory.offHeap.enabled": "true",
        "spark.memory.offHeap.size": "700m",
        "spark.kubernetes.executor.request.cores": "1500m",
        "spark.executor.resource.gpu.amount": 1,
        "spark.executor.resource.gpu.vendor": "nvidia.com",
        "spark.executor.resource.gpu.discoveryScript": "/opt/gpus.sh",
        "spark.task.resource.gpu.amount": 1,
    },
    "a least overhead": {"spark.executor.minMemoryOverhead": "900m"},
}


@pytest.mark.parametrize("case", SIZES)
def test_the_booking_is_what_spark_then_asks_for(world, spark, case):
    world.add_nodes(node("n1", 32, gpus=8))
    etl = spark("etl", SIZES[case])
    etl.submit()
    etl.run_driver()
    executors = assert_booked_exactly(world, etl, 2)
    assert (GPU in requests_of(Fields(executors[0]))) == ("GPU" in case)


def test_executors_are_booked_with_their_template_on_their_own_nodes(world, spark, tmp_path):
    spot = {"labels": {"example.com/spot": "true"}, "taints": [taint("example.com/spot")]}
    world.add_nodes(node("steady", labels={"example.com/steady": "true"}), node("spot", **spot))
    shipper = {"name": "logs", "image": IMAGE, "env": [{"name": "TOKEN", "value": SECRET}]}
    shipper["resources"] = {"requests": {"cpu": "100m", "memory": "64Mi"}}
    spec = {"tolerations": [{"key": "example.com/spot", "operator": "Exists"}]}
    spec["containers"] = [shipper, {"name": "spark"}]
    (tmp_path / "executor.yaml").write_text(json.dumps({"apiVersion": "v1", "kind": "Pod", "spec": spec}))
    settings = {
        "driver.node.selector.example.com/steady": "true",
        "executor.node.selector.example.com/spot": "true",
        "executor.podTemplateFile": tmp_path / "executor.yaml",
        "executor.podTemplateContainerName": "spark",
    }
    etl = spark("etl", {f"spark.kubernetes.{key}": value for key, value in settings.items()})
    etl.submit()
    etl.run_driver()
    assert {node_of(pod) for pod in assert_booked_exactly(world, etl, 2)} == {"spot"}
    assert SECRET not in str(world.list("Workload"))


def test_in_client_mode_each_executor_is_queued_at_its_own_size(world, spark):
    world.add_nodes(node("n1", 32))
    world.set_quota(QUOTA | {"cpu": 4})
    shell = spark("shell", {"spark.executor.instances": 3, "spark.executor.cores": 2})
    shell.run_in_client_mode()
    world.wait(lambda: len(world.list("Workload")) == 3, "a Workload for each executor", 240)
    running = shell.wait_running("executor", 2)
    assert len(set(map(workload_of, running))) == 2
    states = [each["state"] for each in explain(world, "shell")["workloads"]]
    assert sorted(states) == ["Running", "Running", "WaitingForQuota"]
    world.set_quota(QUOTA)
    shell.wait_running("executor", 3)
    shell.stop()
    world.wait(lambda: not world.list("Workload"), "the quota to be given back")


def test_dynamic_allocation_grows_and_shrinks(world, spark):
    """The executors' processes run too, since Spark gives back only those that it has seen idle."""
    world.add_nodes(node("n1", 32))
    settings = {"enabled": "true", "shuffleTracking.enabled": "true", "executorIdleTimeout": "5s"}
    settings |= {"minExecutors": 1, "maxExecutors": 3}
    etl = spark("etl", {f"spark.dynamicAllocation.{key}": value for key, value in settings.items()})
    etl.submit()
    etl.run_driver()
    assert_booked_exactly(world, etl, 1)

    def cpu_in_use():
        [flavor] = world.get("ClusterQueue", world.name)["status"]["flavorsUsage"]
        return next(int(each["total"]) for each in flavor["resources"] if each["name"] == "cpu")

    etl.work.touch()
    world.wait(lambda: len(etl.run_executors()) == 3 and cpu_in_use() == 4, "it to grow", 240)
    assert sorted(name_of(each).split("-")[0] for each in world.list("Workload")) == [
        "extra",
        "extra",
        "group",
    ]
    etl.work.unlink()
    world.wait(lambda: "tasks done: 8" in etl.output(), "the tasks to end", 240)
    world.set_policy(
        unusedSlotSeconds=5
    )  # Spark may give back the executor of the minimum, and keep an extra
    world.wait(lambda: len(etl.pods("executor")) == 1 and cpu_in_use() == 2, "it to shrink", 240)
    assert not warnings(world) & {"DoesNotFit", "Stopped"}
