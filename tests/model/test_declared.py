"""The core reads only declared fields, and decides the same from whole objects, a watch and a snapshot."""

import json
import re
from dataclasses import replace

import pytest

from muster.api import keys
from muster.cache.writes import Write
from muster.classify import classifier
from muster.core.cycle import KINDS
from muster.kube.slim import DECODERS
from muster.model.declared import DECLARED
from muster.model.fields import Fields
from muster.offline import snapshot
from tests import builders
from tests.builders import HOSTNAME, RACK, Role, container, namespaced_object, template
from tests.core.supply import REFUSED, event, node_pool, ours, shape
from tests.core.test_groups import GroupStage
from tests.grouped import driver, executor, member
from tests.model.reads import open_even_if_absent, recorded, undeclared
from tests.plan import devices, objects, storage

# A reader that serves several kinds asks some of them for what only another has.
OF_ANOTHER_KIND = re.compile(
    r"""(?!Pod\.|Workload\.)\w+\.(spec|status)
    | (?!PodDisruptionBudget)\w+\.status\.disruptionsAllowed
    | (PodTemplate|ProvisioningRequest)\.(spec\.nodeName|status\.(nominatedNodeName|phase))
    | SparkApplication\.spec\.(replicatedJobs|volumeClaimPolicies)
    | Pod\.status\.name
    | .*\.template\.status.*
    | PlacementPolicy\..*_.*  # pydantic tries a field's Python name too""",
    re.VERBOSE,
)
NEW_CLAIM = {"volumeClaimTemplate": {"spec": objects.claim("", storageClassName="disk")["spec"]}}
RICH = template(
    labels={"app": "train"},
    annotations={keys.REQUIRED_TOPOLOGY: RACK, "example.com/note": "nobody reads it"},
    containers=[container(2, "1Gi", 1, args=["--fast"], ports=[{"containerPort": 80, "hostPort": 80}])],
    initContainers=[container(1, name="sidecar", restartPolicy="Always")],
    runtimeClassName="gpu",
    priorityClassName="low",
    tolerations=[{"key": "gpu", "operator": "Exists", "tolerationSeconds": 5}],
    affinity=builders.affinity(apart=[builders.affinity_term(HOSTNAME, {"app": "train"})]),
    topologySpreadConstraints=[builders.spread(HOSTNAME, {"app": "train"})],
    volumes=[
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "new", "persistentVolumeClaim": {"claimName": "new"}},
        {"name": "scratch", "ephemeral": NEW_CLAIM},
        {"name": "settings", "configMap": {"name": "settings"}},
    ],
)


class Through(GroupStage):
    """The core gets what `convert` makes of each object."""

    def __init__(self, convert):
        self.convert = convert
        nodes = [builders.node(f"n{i}", gpus=8, zone="z", block="b", rack="r") for i in range(4)]
        super().__init__(*nodes, provisioning={"method": "ProvisioningRequest", "shapes": [shape()]})

    def _report(self, obj, new):
        super()._report(obj, new and self.convert(new))


def surroundings():
    budget = {
        "spec": {"selector": {"matchLabels": {"app": "train"}}, "minAvailable": 1},
        "status": {"disruptionsAllowed": 1, "desiredHealthy": 1, "observedGeneration": 1},
    }
    borrowed = [{"name": "flavor", "resources": [{"name": "cpu", "borrowed": "1"}]}]
    return [
        builders.namespace("default"),
        builders.topology("racks", RACK, HOSTNAME),
        builders.resource_flavor("flavor", topologyName="racks"),
        builders.cluster_queue("default", "flavor") | {"status": {"flavorsReservation": borrowed}},
        builders.cluster_object("scheduling.k8s.io/v1", "PriorityClass", "low", {"value": -1}),
        builders.cluster_object(builders.KUEUE, "WorkloadPriorityClass", "high", {"value": 9}),
        builders.cluster_object(builders.KUEUE, "Cohort", "team", {"spec": {"parentName": "all"}}),
        builders.job("partial", count=2, annotations={keys.LOWERED: "4 to 2"}),
        namespaced_object("policy/v1", "PodDisruptionBudget", "budget", budget),
        *objects.bound_claim("data", "z"),
        objects.claim("new", storageClassName="local"),
        objects.storage_class("disk", "z"),
        objects.storage_class("local") | {"provisioner": "kubernetes.io/no-provisioner"},
        storage.REPORTING,
        storage.capacity("z", 99, key=builders.ZONE),
        storage.csi_node("n0", 9),
        *storage.csi_claim("attached"),
        objects.runtime_class("gpu", overhead={"podFixed": {"cpu": "100m"}}),
        objects.limit_range(default={"cpu": "1"}),
        *objects.numa_node("numa", 4, 3),
        objects.resource_slice("n0", "a", "a"),
        *devices_of_every_form(),
        namespaced_object(
            keys.API_VERSION, "Refusal", "r", {"spec": {"nodes": {"n9": "2099-01-01T00:00:00Z"}}}
        ),
    ]


def devices_of_every_form():
    policy = {"default": "1", "validRange": {"min": "1", "step": "1"}}
    listed = devices.several(
        4,
        {"fast": True, "cuda": {"version": "9.0.0"}},
        {"value": "8", "requestPolicy": policy},
        allowMultipleAllocations=True,
        consumesCounters=devices.consuming("board", power=1),
        taints=[builders.taint("old", effect="None")],
    )
    either = devices.first_available(devices.request(1, "true", memory="2"), devices.request())
    constraint = {"matchAttribute": f"{devices.GPUS}/fast"}
    rule = {"spec": {"deviceSelector": {"device": "gpu-3"}, "taint": builders.taint("broken")}}
    return [
        devices.device_class(extended="example.com/gpu"),
        devices.slice_of("n1", listed, sharedCounters=[devices.counters("board", power=4)]),
        devices.claim_template("gpu", either, devices.request(name="more"), constraints=[constraint]),
        *devices.holder("holder", "n1", "gpu-0", memory="3"),
        builders.cluster_object(devices.API, "DeviceTaintRule", "rule", rule),
    ]


def run_a_job(stage):
    """It starts, is resized, loses a pod, and is evicted."""
    local = {"storageClassName": "local", "accessModes": ["ReadWriteMany"], "capacity": {"storage": "9Gi"}}
    stage.put(builders.cluster_object("v1", "PersistentVolume", "local", {"spec": local}))
    stage.patch("PersistentVolumeClaim", "new", spec={"volumeName": "local"})
    stage.start("train", RICH, 2)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "train", "controller": True}
    for rank in range(2):
        stage.create_pod("train", rank, ownerReferences=[owner], finalizers=["example.com/keep"])
    stage.run()
    stage.bind("train-0")
    resized = {"name": "main", "resources": {"requests": {"cpu": "2"}}, "allocatedResources": {"cpu": "9"}}
    stage.patch("Pod", "train-0", status={"containerStatuses": [resized]})
    stage.patch("Pod", "train-1", status=REFUSED)
    stage.run(100)
    stage.evict("train")
    stage.run()


def run_operators_jobs(stage):
    spark = {"sparkConf": {"spark.executor.cores": "3"}, "mainApplicationFile": "s3://bucket/a.py"}
    stage.put(namespaced_object("sparkoperator.k8s.io/v1beta2", "SparkApplication", "etl", {"spec": spark}))
    stage.reserve("etl", template(), owner="SparkApplication")
    stage.patch("Workload", "etl", spec={"podSets": [{"name": "executor", "template": template()}]})
    exclusive = {"alpha.jobset.sigs.k8s.io/exclusive-topology": HOSTNAME}
    stage.put(builders.jobset("set", Role("main", template()), annotations=exclusive))
    stage.reserve("set", template(), owner="JobSet")
    stage.reserve("claiming", devices.claiming("gpu"))
    stage.run()


def run_groups(stage):
    declared = {"scheduling.k8s.io/group-name": "pg", keys.EXECUTOR_REQUESTS: "memory=4g"}
    python = driver("app", annotations=declared)
    python["spec"]["containers"][0]["args"] = ["--class", "org.apache.spark.deploy.PythonRunner"]
    stage.add_pod_group("VolcanoPodGroup", minMember=2)
    app = stage.create(python)
    stage.grant("group-spark-app")
    stage.create(executor(app, 1))
    stage.bind("app-exec-1")
    ended = [{"name": "main", "state": {"terminated": {"finishedAt": "2027-01-15T08:00:00Z"}}}]
    for name in ("app-exec-1", "app-driver"):
        stage.patch("Pod", name, status={"phase": "Failed", "containerStatuses": ended})
    stage.add_pod_group("PodGroup", minMember=2)
    labels = {"scheduling.x-k8s.io/pod-group": "pg", keys.KUEUE_PRIORITY_CLASS: "high"}
    stage.create(*(member(f"p{i}", labels=labels) for i in range(2)))
    stage.grant("group-pg")
    stage.add_pod_group("KubernetesPodGroup", schedulingPolicy={"gang": {"minCount": 1}})
    stage.create(member("own", labels={keys.GROUP_LABEL: "own"}, schedulingGroup={"podGroupName": "pg"}))
    stage.run(400)


def order_nodes(stage):
    stage.put(builders.resource_flavor("flavor"))
    stage.reserve("large", size=7)
    stage.run(40)
    (request,) = stage.names("ProvisioningRequest")
    stage.patch("ProvisioningRequest", request, status={"conditions": [builders.condition("Failed")]})
    stage.run(100)


def order_from_karpenter(stage):
    stage.put(builders.placement_policy(provisioning={"method": "PlaceholderPods"}))
    stage.put(node_pool(taints=[builders.taint("soft", effect="PreferNoSchedule")], limits={"cpu": 999}))
    stage.reserve("larger", size=7)
    stage.run(40)
    stage.put(event(ours(stage, "Pod")[-1], "karpenter"))
    stage.run(5)


def writes_through(convert):
    stage = Through(convert)
    for obj in surroundings():
        stage.put(obj)
    for part in (run_a_job, run_operators_jobs, run_groups, order_nodes, order_from_karpenter):
        part(stage)
    return [effect for effect in stage.effects if isinstance(effect, Write)]


@pytest.fixture(scope="module")
def paths_read():
    paths = set()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Fields, "__getitem__", open_even_if_absent)
        for unused in ("find_framework", "find_gang", "find_gpu"):  # the core takes only a verdict's class
            patch.setattr(classifier, unused, lambda *_: classifier.Inference("", ""))
        writes_through(lambda obj: recorded(obj, (obj["kind"],), paths))
    return {path for path in paths if not OF_ANOTHER_KIND.fullmatch(".".join(path))}


def test_every_field_that_the_core_reads_is_declared(paths_read):
    assert {path[0] for path in paths_read} == KINDS.keys()
    assert undeclared(paths_read) == []


def without(field, name, *rest):
    parts = {key: part for key, part in field.parts.items() if key != name}
    return replace(field, parts=parts | ({name: without(field.parts[name], *rest)} if rest else {}))


@pytest.mark.parametrize(
    "path",
    [
        "Pod.metadata.finalizers",
        "Pod.spec.schedulingGates",
        "Pod.spec.containers.args",
        "Pod.status.containerStatuses.allocatedResources",
        "Pod.status.containerStatuses.state.terminated.finishedAt",
        "PodDisruptionBudget.status.desiredHealthy",
        "SparkApplication.spec.executor.memoryOverhead",
        "Workload.status.admissionChecks.podSetUpdates.labels",
    ],
)
def test_a_field_that_is_left_out_is_found(paths_read, monkeypatch, path):
    kind, *names = path.split(".")
    monkeypatch.setitem(DECLARED, kind, without(DECLARED[kind], *names))
    assert path in undeclared(paths_read)


def test_an_annotation_that_a_snapshot_drops_is_found(paths_read, monkeypatch):
    monkeypatch.setattr(snapshot, "_ANNOTATIONS", snapshot._ANNOTATIONS - {keys.KUEUE_WORKLOAD})
    assert undeclared(paths_read) == [f"Pod.metadata.annotations.{keys.KUEUE_WORKLOAD}"]


def test_the_core_writes_the_same_from_a_watch():
    def watched(obj):
        return DECODERS[obj["kind"]](json.dumps(obj).encode())

    assert writes_through(watched) == writes_through(dict)


def test_the_core_decides_the_same_from_a_snapshot():
    def decisions(writes):
        """What is copied into a Workload, from its pods or from itself, lacks what the snapshot lacks."""
        return [
            replace(write, body=snapshot.cut_down({"kind": "Workload", **write.body}, {"muster"}))
            if write.kind == "Workload" and write.body
            else write
            for write in writes
        ]

    from_snapshot = writes_through(lambda obj: snapshot.cut_down(obj, {"muster"}))
    assert decisions(from_snapshot) == decisions(writes_through(dict))
