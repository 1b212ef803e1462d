"""A minimum that is sized by the ConfigMaps of spark-submit. e2e/test_spark_submit.py asks Spark itself."""

import json

import pytest

from muster.api import keys
from muster.core.events import Changed
from muster.podgroups.pods import read_group_pod
from muster.podgroups.spark_settings import SPARK_SETTINGS, config_maps_of, read_settings
from tests.builders import GPU, HOSTNAME, affinity, affinity_term, namespaced_object, node
from tests.core.test_groups import APP, GroupStage
from tests.grouped import config_map, executor, submitted_driver

SECRET = "hunter2"
PYTHON = {"kubernetes.resource.type": "python", "kubernetes.memoryOverheadFactor": "0.4"}
DYNAMIC = {"dynamicAllocation.enabled": "true", "executor.instances": 9}


def submit(settings, template=None, owner=None, application=None, **options):
    """`application` is the spec of a SparkApplication that has made the driver."""
    stage = GroupStage(node("n1", 64, "256Gi"))
    made = stage.create(submitted_driver("app", has_template=template is not None, **options))
    if application:
        kind = ("sparkoperator.k8s.io/v1beta2", "SparkApplication")
        stage.put(namespaced_object(*kind, "etl", {"spec": application}))
        stage.patch("Pod", "app-driver", metadata={"labels": {"sparkoperator.k8s.io/app-name": "etl"}})
    assert not stage.names("Workload")
    lines = (f"spark.{key}={value}".replace(":", r"\:") for key, value in settings.items())
    texts = {"spark.properties": "\n".join(["#a=comment", *lines, f"spark.password={SECRET}"])}
    texts["podspec-configmap-key"] = template if isinstance(template, str) else json.dumps(template)
    pod = read_group_pod(made)
    record = read_settings(
        pod, {file: config_map(owner or made, file, texts[file]) for file in config_maps_of(pod)}
    )
    stage.step(Changed(SPARK_SETTINGS, pod.key, record))
    stage.run()
    assert SECRET not in f"{record} {stage.objects['Workload', APP]} {stage.told()}"
    return stage


def booked(stage):
    _, role = stage.objects["Workload", APP]["spec"]["podSets"]
    return role["count"], role["template"]["spec"]["containers"][0]["resources"]["requests"]


def rules(stage):
    return stage.objects["Workload", APP]["spec"]["podSets"][1]["template"]["spec"]


@pytest.mark.parametrize(
    "settings, count, requests",
    [
        ({}, 2, {"memory": "1408Mi"}),
        (PYTHON | {"executor.instances": 4, "executor.memory": "4g"}, 4, {"memory": "5734Mi"}),
        (PYTHON | {"executor.pyspark.memory": "100m"}, 2, {"memory": "1533Mi"}),
        ({"executor.pyspark.memory": "100m", "executor.cores": 3}, 2, {"cpu": "3", "memory": "1408Mi"}),
        (
            {"executor.resource.gpu.amount": 2, "executor.resource.gpu.vendor": "nvidia.com"},
            2,
            {"memory": "1408Mi", GPU: "2"},
        ),
        (DYNAMIC | {"dynamicAllocation.minExecutors": 3}, 3, {"memory": "1408Mi"}),
        (DYNAMIC, 1, {"memory": "1408Mi"}),
        ({"note": "a\u2028spark.executor.instances=7"}, 2, {"memory": "1408Mi"}),
    ],
)
def test_the_executors_are_as_sparks_settings_say(settings, count, requests):
    stage = submit(settings)
    assert booked(stage) == (count, {"cpu": "1"} | requests)
    assert "SettingsUnread" not in dict(stage.told())


def test_annotations_set_the_number_and_can_only_raise_the_size():
    notes = {keys.MIN_EXECUTORS: "1", keys.EXECUTOR_REQUESTS: "cpu=2,memory=4506Mi"}
    stage = submit(PYTHON | {"executor.instances": 4, "executor.memory": "4g"}, annotations=notes)
    assert booked(stage) == (1, {"cpu": "2", "memory": "5734Mi"})


def test_executors_that_are_larger_than_their_driver_take_the_slots():
    stage = submit({"executor.cores": 4})
    stage.grant(APP)
    stage.create(*(executor(stage.objects["Pod", "app-driver"], number, 4) for number in (1, 2)))
    assert stage.started() == dict.fromkeys(["app-driver", "app-exec-1", "app-exec-2"], APP)


def test_a_template_adds_its_sidecars_and_rules():
    sidecar = {"name": "logs", "resources": {"requests": {"cpu": "100m"}}, "env": [{"value": SECRET}]}
    spec = {"containers": [sidecar, {"name": "main", "resources": {"requests": {"cpu": "9"}}}]}
    spec["tolerations"] = [{"key": "spot", "operator": "Exists"}]
    spec["affinity"] = affinity(apart=[affinity_term(HOSTNAME, {"team": "a"})])
    settings = {"podTemplateContainerName": "main", "label.team": "a", "label.id": "{{APP_ID}}"}
    stage = submit({f"kubernetes.executor.{key}": value for key, value in settings.items()}, {"spec": spec})
    assert booked(stage)[1]["cpu"] == "1100m"
    assert (rules(stage)["tolerations"], rules(stage)["affinity"]) == (spec["tolerations"], spec["affinity"])
    labels = stage.objects["Workload", APP]["spec"]["podSets"][1]["template"]["metadata"]["labels"]
    assert labels["team"] == "a" and "id" not in labels


@pytest.mark.parametrize(
    "settings, selector",
    [
        ({}, {"pool": "steady"}),
        ({"kubernetes.driver.node.selector.pool": "steady"}, None),
        ({"kubernetes.driver.podTemplateFile": f"/{SECRET}/driver.yaml"}, None),
        (
            {"kubernetes.executor.node.selector.spot": "y", "kubernetes.node.selector.os": "l"},
            {"spot": "y", "os": "l"},
        ),
    ],
)
def test_executors_follow_the_drivers_selector_unless_spark_tells_them_apart(settings, selector):
    assert rules(submit(settings, nodeSelector={"pool": "steady"})).get("nodeSelector") == selector


def test_a_driver_that_runs_its_tasks_itself_waits_for_no_executors():
    stage = submit({"kubernetes.driver.master": "local[*]"})
    assert stage.roles(APP) == [(1, "1")]


UNQUOTED = """
spec:
  nodeSelector: {spot: yes, driver: 1.10}
  tolerations:
    - &spot {key: spot, value: true, effect: NoExecute, tolerationSeconds: 60}
    - {<<: *spot, key: made, value: 2026-01-31, operator: ~}
"""


def test_a_templates_unquoted_values_are_text_as_they_are_to_spark():
    """The values are those that the Kubernetes client of Spark 4.3.0 reads."""
    spec = rules(submit({}, UNQUOTED))
    assert spec["nodeSelector"] == {"spot": "yes", "driver": "1.1"}
    assert spec["tolerations"] == [
        {"key": "spot", "value": "true", "effect": "NoExecute", "tolerationSeconds": 60},
        {"key": "made", "value": "2026-01-31"},
    ]


ON_GPUS = {
    "gpu": {"name": GPU, "quantity": 2},
    "nodeSelector": {"pool": "gpus"},
    "tolerations": [{"key": "gpus", "operator": "Exists"}],
    "template": {"spec": {"tolerations": [{"key": "spot", "operator": "Exists"}]}},
}


@pytest.mark.parametrize(("owner", "count"), [(None, 3), ({"metadata": {"uid": "another"}}, 1)])
def test_executors_are_booked_with_what_the_spark_operator_adds_to_their_pods(owner, count):
    application = {"executor": ON_GPUS, "dynamicAllocation": {"enabled": True}}
    settings = DYNAMIC | {"dynamicAllocation.minExecutors": 3}
    stage = submit(settings, owner=owner, application=application, nodeSelector={"pool": "steady"})
    assert booked(stage) == (count, {"cpu": "1", "memory": "1408Mi", GPU: "2"})
    assert rules(stage)["nodeSelector"] == {"pool": "gpus"}
    assert [toleration["key"] for toleration in rules(stage)["tolerations"]] == ["spot", "gpus"]


def doubling(value):
    """A short template whose aliases stand for a million values."""
    lines = (f"a{n + 1}: &a{n + 1} {value.format(f'a{n}')}" for n in range(20))
    return "\n".join(["a0: &a0 {x: y}", *lines, "spec: {affinity: {unknown: *a20}}"])


@pytest.mark.parametrize(
    "options, problem",
    [
        ({"settings": {"executor.memory": "lots"}}, "'lots' is not a size"),
        ({"settings": DYNAMIC | {"dynamicAllocation.minExecutors": "few"}}, "expected a whole number"),
        ({"settings": {}, "template": f"a: [{SECRET}"}, "is not YAML"),
        ({"settings": {}, "template": SECRET}, "is not a pod"),
        ({"settings": {}, "template": doubling("[*{0}, *{0}]")}, "is too large"),
        ({"settings": {}, "template": doubling("{{a: *{0}, b: *{0}}}")}, "is too large"),
        ({"settings": {}, "template": "spec: &loop {affinity: *loop}"}, "is not YAML"),
        ({"settings": {}, "owner": {"metadata": {"uid": "another"}}}, "does not own"),
    ],
)
def test_what_cannot_be_read_is_told_and_leaves_one_executor_of_the_drivers_size(options, problem):
    stage = submit(**options)
    assert booked(stage) == (1, {"cpu": "1", "memory": "1Gi"})
    assert problem in dict(stage.told())["SettingsUnread"]


def test_the_settings_of_an_earlier_driver_of_that_name_do_not_count():
    stage = GroupStage(node("n1"))
    pod = read_group_pod(stage.create(submitted_driver("app")))
    stage.step(Changed(SPARK_SETTINGS, pod.key, {"metadata": {"uid": "earlier"}, "problem": "gone"}))
    stage.run(31)
    assert not stage.names("Workload") and "have yet to be read" in dict(stage.told())["Incomplete"]
