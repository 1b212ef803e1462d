"""The controller's reading of a driver's ConfigMap, under its own rights. Spark does not run."""

from e2e.cluster.api import manifest
from e2e.placing import name_of, wait_warning
from tests.grouped import submitted_driver

ROLE = ("ClusterRole", "muster-controller")


def executors(world, driver):
    _, role = world.workload(driver)["spec"]["podSets"]
    return role["count"], role["template"]["spec"]["containers"][0]["resources"]["requests"]["memory"]


def test_settings_that_come_after_the_driver_and_a_restart_are_booked(world):
    driver = world.create(submitted_driver("etl"))
    world.restart()
    settings = manifest(
        "v1", "ConfigMap", "etl-conf-map", data={"spark.properties": "spark.executor.memory=4g"}
    )
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name_of(driver), "uid": driver["metadata"]["uid"]}
    settings["metadata"]["ownerReferences"] = [owner]
    world.create(settings)
    assert executors(world, driver) == (2, "4505Mi")


def test_without_the_right_to_read_them_the_driver_is_told_and_queued(world):
    rules = world.get(*ROLE)["rules"]
    narrowed = [rule for rule in rules if rule["resources"] != ["configmaps"] or "resourceNames" in rule]
    world.patch(*ROLE, {"rules": narrowed})
    try:
        driver = world.create(submitted_driver("etl"))
        assert "forbidden" in wait_warning(world, driver, "SettingsUnread")["message"]
    finally:
        world.patch(*ROLE, {"rules": rules})
    assert executors(world, driver) == (1, "1Gi")
