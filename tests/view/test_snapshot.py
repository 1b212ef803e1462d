"""What a snapshot keeps: all that a plan depends on, and nothing that nobody has listed."""

import json
import random
from copy import deepcopy

import pytest

from muster.api import keys
from muster.cache.cache import Cache
from muster.model.fields import Fields
from muster.model.kinds import templates_of
from muster.model.parking import EQUAL_COMPLETIONS, MIN_PARALLELISM
from muster.offline.snapshot import KINDS, cut_down, cut_down_configuration
from tests.builders import RACK, Role, job, jobset, node, placement_policy, pod, template, workload
from tests.plan import tenancy
from tests.plan.harness import nodes_of, only, plan, run
from tests.plan.instances import random_cluster, random_gang

SECRET = "hunter2"
NOTES = {"kubectl.kubernetes.io/last-applied-configuration": SECRET, "example.com/token": SECRET}


def secretive():
    made = template(annotations=NOTES, imagePullSecrets=[{"name": SECRET}], serviceAccountName=SECRET)
    run = {"exec": {"command": [SECRET]}}
    made["spec"]["containers"][0] |= {
        "image": SECRET,
        "env": [{"name": "A", "value": SECRET}],
        "envFrom": [{"secretRef": {"name": SECRET}}],
        "command": [SECRET],
        "args": [SECRET],
        "lifecycle": {"postStart": run},
        "readinessProbe": {"httpGet": {"httpHeaders": [{"name": "Authorization", "value": SECRET}]}},
    }
    made["spec"]["initContainers"] = made["spec"]["ephemeralContainers"] = made["spec"]["containers"]
    made["spec"]["volumes"] = [{"name": "v", "csi": {"volumeAttributes": {"key": SECRET}}}]
    return made


def of_kind(kind, **body):
    return {"kind": kind, "metadata": {"name": "x", "annotations": NOTES, "managedFields": [SECRET]}, **body}


def test_no_secret_is_kept():
    said = [{"type": "Finished", "status": "True", "message": SECRET}]
    checks = [{"name": "other", "message": SECRET, "podSetUpdates": [{"name": "main", "annotations": NOTES}]}]
    ended = [{"name": "main", "state": {"terminated": {"message": SECRET}}}]
    spark_role = {"env": [SECRET], "javaOptions": SECRET, "annotations": NOTES, "template": secretive()}
    spark_role |= {"image": SECRET, "sidecars": secretive()["spec"]["containers"]}
    objects = [
        pod("p", secretive())
        | {"status": {"message": SECRET, "conditions": said, "containerStatuses": ended}},
        workload("w", Role("main", secretive()))
        | {"status": {"conditions": said, "admissionChecks": checks}},
        jobset("s", Role("main", secretive()), annotations=NOTES),
        of_kind("SparkApplication", spec={"sparkConf": NOTES, "arguments": [SECRET], "driver": spark_role}),
        of_kind("PersistentVolume", spec={"csi": {"volumeAttributes": NOTES}, "mountOptions": [SECRET]}),
        of_kind("StorageClass", parameters=NOTES),
        of_kind("Node", spec={"providerID": SECRET}, status={"addresses": [SECRET], "images": [SECRET]}),
        of_kind("PlacementPolicy", spec={"provisioning": {"parameters": NOTES}}),
        of_kind("PlacementPolicy", spec={"placeholders": {"image": SECRET}}),
        of_kind("ProvisioningRequest", spec={"parameters": NOTES}, status={"conditions": said}),
        job("j", secretive(), annotations=NOTES),
        of_kind("PodTemplate", template=secretive()),
        *(of_kind(kind, tomorrow=SECRET, status={"tomorrow": SECRET}) for kind in KINDS),
    ]
    before = deepcopy(objects)
    for each in objects:
        assert SECRET not in json.dumps(cut_down(each, {"muster"})), each["kind"]
    assert objects == before


def test_every_kind_and_setting_that_the_core_reads_is_kept():
    assert set(Cache.KINDS) <= set(KINDS)
    policy = placement_policy(levels=[RACK], holds={"enabled": False}, timeLimitMilliseconds=5)
    assert cut_down(policy) == policy


def test_of_kueues_configuration_only_what_bears_on_a_plan_is_kept():
    kept = {"fairSharing": {}, "resources": {"excludeResourcePrefixes": ["example.com/"]}}
    whole = tenancy.configuration(**kept, multiKueue={"origin": SECRET}, integrations={"tomorrow": SECRET})
    expected = tenancy.configuration(**kept, integrations={}, namespace="batch")
    assert cut_down_configuration(Fields(whole), "batch") == expected


def test_a_parked_workload_of_a_lowered_job_is_planned_the_same():
    notes = {keys.LOWERED: "4 to 2", MIN_PARALLELISM: "2", EQUAL_COMPLETIONS: "true"}
    lowered, parked = (
        job("j", count=2, annotations=notes, uid="u"),
        tenancy.parked("w", 2, 8, least=2, job="j"),
    )
    parked["metadata"]["annotations"] = {keys.PARKING: '{"at": 5}'}
    objects = tenancy.flat(tenancy.pools(a=4), tenancy.queue_with({"a": 24}), lowered, parked)
    assert cut_down(parked)["metadata"]["annotations"] == parked["metadata"]["annotations"]
    assert len(nodes_of(only(*map(cut_down, objects)))) == 3


def test_a_spark_application_keeps_its_size_and_no_address():
    settings = {"spark.executor.instances": "3", "spark.executor.memory": "8g", "spark.hadoop.key": SECRET}
    spec = {"sparkConf": settings, "mainApplicationFile": f"https://{SECRET}@example.com/a.py"}
    whole = of_kind("SparkApplication", apiVersion="sparkoperator.k8s.io/v1beta2", spec=spec)

    def sizes(obj):
        return [(role.count, role.template["spec"].raw["containers"]) for role in templates_of(obj)]

    assert sizes(cut_down(whole)) == sizes(whole)
    assert SECRET not in json.dumps(cut_down(whole))


def test_of_a_spark_drivers_arguments_only_its_language_is_kept():
    runner = "org.apache.spark.deploy.PythonRunner"
    driver = pod("p", template(containers=[{"name": "main", "args": ["--class", runner, SECRET]}]))
    assert cut_down(driver)["spec"]["containers"] == [{"name": "main", "args": [runner]}]


def test_a_class_that_was_told_from_a_command_is_kept_without_it():
    sleeper = pod("p", node="n")
    sleeper["spec"]["containers"][0]["command"] = ["sleep", "60"]
    assert cut_down(sleeper)["metadata"]["labels"] == {"muster.dev/class": "batch"}
    assert "labels" not in cut_down(pod("p", node="n"))["metadata"]


@pytest.mark.parametrize("seed", range(25))
def test_the_plan_is_the_same(seed):
    rng = random.Random(seed)
    objects = [*random_cluster(rng, 6), node("spare", 4), random_gang(rng), random_gang(rng, name="second")]
    assert plan(*map(cut_down, objects)) == plan(*objects)


@pytest.mark.parametrize("stored", [True, False])
def test_one_tenants_mistake_stops_a_plan_only_if_it_was_written_by_hand(stored):
    version = {"resourceVersion": "1"} if stored else {}
    code, out, err = run(
        node("n"),
        node("spare"),
        pod("vast", template(memory="lots"), node="n", **version),
        pod("odd", labels={"muster.dev/class": "odd"}, **version),
        workload("fine", Role("main", template()), **version),
    )
    assert code == (1 if stored else 2) and ("Pod default/vast" if stored else "Pod default/") in err
    verdicts = {each["name"]: each["verdict"] for each in json.loads(out or "{}").get("workloads", ())}
    assert verdicts == ({"odd": "Undecided", "fine": "Placed"} if stored else {})
