"""Muster's CRDs on the real API server, a QueuePolicy's status, and the sample for two teams."""

import pytest
from pydantic import ValidationError

from e2e.cluster.api import ApiError, manifest, read_yaml
from e2e.cluster.muster import CONFIG
from e2e.submitting import await_rule, kubectl
from muster.api import keys
from muster.api.placement_policy import PlacementPolicySpec
from muster.api.queue_policy import QueuePolicySpec
from tests.builders import GPU, expression, job, node, taint, template
from tests.classify.manifests import queue_policy, rule


def matching(**match):
    return [rule(match=match)]


BAD_RULES = [
    [rule("Not_a_name")],
    [rule("q" * 64)],
    [rule() | {"name": "twice"}] * 2,
    [rule() | {"createLocalQueue": {"clusterQueue": "c"}}],
    [rule(queu="q")],
    [rule(maximumExecutionTimeSeconds=0)],
    [rule(tolerations=[{"value": "v"}])],
    [rule(tolerations=[{"key": "k", "operator": "Exists", "value": "v"}])],
    [rule(tolerations=[{"key": "k", "tolerationSeconds": 5}])],
    [rule(topology={"required": "not a key"})],
    matching(classes=["bach"]),
    matching(namespaces=[]),
    matching(requests=[{"name": "cpu", "min": "lots"}]),
    matching(requests=[{"name": "cpu", "min": -1}]),
    matching(labelSelector={"matchExpressions": [expression("k", "In")]}),
    matching(namespaceSelector={"matchExpressions": [expression("k", "Exists", "v")]}),
]
BAD_PLACEMENT = [
    {"topologyLevels": ["a", "a"]},
    {"topologyLevels": [keys.HOSTNAME, "a"]},
    {"batching": {"maxSize": 0}},
    {"weights": {"topology": -1}},
]


def test_the_api_server_refuses_what_the_models_refuse(cluster):
    api = cluster[0].api
    cases = [("QueuePolicy", QueuePolicySpec, queue_policy(*rules)["spec"]) for rules in BAD_RULES]
    cases += [("PlacementPolicy", PlacementPolicySpec, spec) for spec in BAD_PLACEMENT]
    for kind, model, spec in cases:
        with pytest.raises(ValidationError):
            model.model_validate(spec)
        with pytest.raises(ApiError, match=r"is invalid|unknown field"):
            api.create(manifest(keys.API_VERSION, kind, "bad", spec=spec), dry_run=True)

    ranges = [{"name": "cpu", "min": 1, "max": "1.5"}, {"name": "memory", "max": "4Gi"}]
    good = queue_policy(rule("q", {"requests": ranges}, tolerations=[{"key": "k"}]), name="good")
    stored = api.create(good, dry_run=True)["spec"]
    assert (
        QueuePolicySpec.model_validate(stored).to_json()
        == QueuePolicySpec.model_validate(good["spec"]).to_json()
    )
    assert "Added to the pods' own." in cluster[0].kubectl("explain", "queuepolicy.spec.rules.set")


def test_the_status_follows_what_a_policy_names(world):
    def message():
        return world.wait_condition("QueuePolicy", world.name, "Ready", "False")["status"]["conditions"][0][
            "message"
        ]

    creating = {"name": "new", "createLocalQueue": {"clusterQueue": world.name}}
    world.set_rules(creating | rule("made", podPriorityClass=world.name))
    assert message() == f"rule new: the PriorityClass {world.name} does not exist"
    assert world.get("LocalQueue", "made")["spec"]["clusterQueue"] == world.name

    world.apply(manifest("scheduling.k8s.io/v1", "PriorityClass", world.name, value=1))
    metadata = world.wait_condition("QueuePolicy", world.name, "Ready")["metadata"]
    assert "kopf" not in str([metadata.get("finalizers"), metadata.get("annotations")])


def test_a_cpu_team_and_a_gpu_team_share_a_cluster(world):
    for obj in read_yaml(CONFIG / "samples" / "cpu-and-gpu-teams.yaml"):
        world.apply(obj)
    world.add_nodes(
        node("cpu", labels={"example.com/pool": "cpu"}),
        node("gpu", cpu=64, gpus=8, labels={"example.com/pool": "gpu"}, taints=[taint(GPU)]),
    )
    world.wait_condition("QueuePolicy", "teams", "Ready")
    await_rule(world, "cpu-jobs", "cpu-team")

    def as_member(group, *arguments, **options):
        return kubectl(world, "--as=someone", f"--as-group={group}", *arguments, **options)

    def submit(team, name, pods, **metadata):
        as_member(team, "create", manifest=job(name, pods, namespace=team, **metadata))
        return world.api.get("Job", name, team)

    for team, name, gpus, wanted in [
        ("cpu-team", "etl", 0, ("cpu-team", 50, 3600, "cpu")),
        ("gpu-team", "train", 2, ("gpu-team", 100, 86400, "gpu")),
        ("gpu-team", "prepare", 0, ("gpu-team", 50, 3600, "cpu")),
    ]:
        submitted = submit(team, name, template(gpus=gpus))
        (running,), spec = world.wait_running(submitted, 1), world.workload(submitted)["spec"]
        given = spec["queueName"], spec["priority"], spec["maximumExecutionTimeSeconds"]
        assert (*given, running["spec"]["nodeName"]) == wanted

    overrun = submit("cpu-team", "overrun", template(), labels={keys.KUEUE_MAX_EXECUTION: "1"})
    world.wait(lambda: world.workload(overrun)["spec"].get("active") is False, "the overrun to be stopped")
    assert "MaximumExecutionTimeExceeded" in str(world.wait(lambda: evicted(world.workload(overrun))))
    world.wait(lambda: not world.pods(overrun), "its pod to go")

    for team, other, name in (("cpu-team", "gpu-team", "train"), ("gpu-team", "cpu-team", "etl")):
        for verb in (["get"], ["delete"], ["patch", "-p={}"]):
            assert "Forbidden" in as_member(team, *verb, f"job/{name}", f"-n={other}", check=False).stderr
    assert "train" in as_member("batch-admins", "get", "jobs,workloads,placements", "-A").stdout


def evicted(workload):
    return [each for each in workload["status"]["conditions"] if each["type"] == "Evicted"]
