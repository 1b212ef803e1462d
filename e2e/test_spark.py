"""Spark against Kueue's quota. Neither Spark nor its operator runs."""

import pytest

from e2e.cluster.world import QUOTA
from e2e.submitting import kubectl
from muster.api import keys
from tests.builders import GPU, IMAGE, node
from tests.classify.manifests import spark
from tests.grouped import driver


def usage(workload):
    assignments = workload["status"]["admission"]["podSetAssignments"]
    return {each["name"]: each["resourceUsage"] for each in assignments}


@pytest.mark.usefixtures("all_kinds")
def test_an_applications_cores_overhead_and_settings_count(world):
    """Kueue alone counts 1Gi for it: the driver's heap, and no executor."""
    world.add_nodes(node("n1", 32, gpus=8))
    world.set_quota(QUOTA | {"cpu": 8})
    settings = {"instances": "2", "memory": "10g", "resource.gpu.amount": "1"}
    settings["resource.gpu.vendor"] = "nvidia.com"
    manifest = spark(
        {"instances": None, "cores": 4},
        driver={"memory": "1g"},
        sparkConf={f"spark.executor.{key}": value for key, value in settings.items()},
        type="Python",
        sparkVersion="4.0.0",
        image=IMAGE,
        mainApplicationFile="local:///etl.py",
    )
    del manifest["spec"]["executor"]["instances"]
    kubectl(world, "apply", manifest=manifest)
    world.wait(lambda: "insufficient quota for cpu" in str(world.list("Workload")), "a lack of quota")

    manifest["spec"]["executor"] |= {"cores": 3, "coreRequest": "3"}
    kubectl(world, "apply", manifest=manifest)
    world.wait(lambda: not world.get("SparkApplication", "w")["spec"]["suspend"], "Kueue to start it")
    [workload] = world.list("Workload")
    assert usage(workload) == {
        "driver": {"cpu": "1", "memory": "1433Mi"},
        "executor": {"cpu": "6", "memory": "28Gi", GPU: "2"},
    }

    started = world.get("SparkApplication", "w")
    kubectl(world, "apply", manifest=manifest)
    kubectl(world, "apply", "--server-side", manifest=manifest)
    assert world.get("SparkApplication", "w")["metadata"]["generation"] == started["metadata"]["generation"]
    manifest["spec"]["executor"]["memoryOverhead"] = "20g"
    assert "Kueue would not count that" in kubectl(world, "apply", manifest=manifest, check=False).stderr


def test_a_drivers_executors_are_sized_in_sparks_spelling(world):
    world.add_nodes(node("n1"))
    made = world.create(driver("etl", 2, annotations={keys.EXECUTOR_REQUESTS: "cores=2,memory=4g"}))
    world.wait_running(made, 1)
    assert usage(world.workload(made))["executor"] == {"cpu": "4", "memory": f"{2 * (4096 + 409)}Mi"}
    misread = driver("odd", 2, annotations={keys.EXECUTOR_REQUESTS: "memory=4 gigs"})
    assert "is not a quantity" in kubectl(world, "create", manifest=misread, check=False).stderr
