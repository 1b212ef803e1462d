"""The webhook does no harm, between the real API server and the real Kueue."""

import pytest

from e2e.cluster.api import ApiError
from e2e.submitting import await_rule, kubectl, labels, set_rule
from muster.api import keys
from tests.builders import (
    KUEUE,
    RACK,
    Role,
    cluster_object,
    deployment,
    job,
    jobset,
    local_queue,
    node,
    pod,
    template,
)
from tests.classify.manifests import stateful_set

QUEUE, CLASS = keys.KUEUE_QUEUE, keys.CLASS_LABEL
THEIRS = "kueue.x-k8s.io/podset-required-topology"
TOLERATION = {"key": "dedicated", "operator": "Exists"}
OWN = template(tolerations=[{"key": "mine", "operator": "Exists"}], annotations={THEIRS: keys.HOSTNAME})


@pytest.fixture
def generous(world):
    """A world whose rule sets everything that a rule can."""
    world.add_nodes(node("n1", zone="a", block="b", rack="r1"), node("n2", zone="b", block="b", rack="r2"))
    world.apply(cluster_object(KUEUE, "WorkloadPriorityClass", world.name, {"value": 70}))
    world.apply(cluster_object("scheduling.k8s.io/v1", "PriorityClass", world.name, {"value": 7}))
    priorities = {"workloadPriorityClass": world.name, "podPriorityClass": world.name}
    topology = {"preferred": RACK}
    set_rule(
        world,
        "full",
        **priorities,
        maximumExecutionTimeSeconds=600,
        tolerations=[TOLERATION],
        topology=topology,
    )
    return world


def test_each_top_level_object_is_queued_once_with_the_rules_settings(generous):
    world = generous
    roles = Role("leader", template()), Role("workers", template(), 2)
    owners = [world.apply(o) for o in (job("job"), jobset("set", *roles), deployment("web"), pod("bare"))]

    for each in world.wait_running(None, 6):
        assert (each["spec"]["priority"], TOLERATION in each["spec"]["tolerations"]) == (7, True)
        assert labels(each)[CLASS] == ("batch" if each["spec"]["restartPolicy"] == "Never" else "service")
    assert len(world.list("Workload")) == 4
    specs = [world.workload(owner)["spec"] for owner in owners]
    assert {(spec["queueName"], spec["priority"]) for spec in specs} == {(world.queue, 70)}
    assert [spec.get("maximumExecutionTimeSeconds") for spec in specs] == [600, 600, None, 600]
    assert [each["metadata"]["name"] for each in world.list("Job", QUEUE)] == ["job"]


def test_no_way_of_submitting_again_changes_a_running_workload(generous):
    world = generous
    web, others = deployment("web", OWN), [job("job", OWN), jobset("set", Role("a", OWN)), pod("bare", OWN)]
    kubectl(world, "apply", "--server-side", manifest=web)
    for manifest in others:
        kubectl(world, "apply", manifest=manifest)
    before = {each["metadata"]["uid"] for each in world.wait_running(None, 4)}
    stored = world.get("Deployment", "web")["spec"]["template"]
    set_rule(world, "changed", tolerations=[{"key": "new", "operator": "Exists"}])

    for manifest in others:
        kubectl(world, "apply", manifest=manifest)
    for way in (["apply", "--server-side"], ["replace"], ["apply"], ["apply"]):
        kubectl(world, *way, manifest=web)
        assert world.get("Deployment", "web")["spec"]["template"] == stored, way
    assert {each["metadata"]["uid"] for each in world.wait_running(None, 4)} == before
    assert THEIRS not in world.get("Pod", "bare")["metadata"]["annotations"]

    # The owner's own changes still go through: a withdrawn annotation, a rollout and a scale-up at once.
    kubectl(world, "apply", manifest=deployment("web", template(cpu=2), 3))
    rolled = world.get("Deployment", "web")
    assert keys.REQUIRED_TOPOLOGY not in rolled["spec"]["template"]["metadata"]["annotations"]
    kubectl(world, "rollout", "status", "deployment/web", "--timeout=60s", f"--namespace={world.namespace}")
    assert not before & {each["metadata"]["uid"] for each in world.wait_running(rolled, 3)}


def test_a_stateful_set_gets_the_rules_settings_and_keeps_them(generous):
    world = generous
    database = world.apply(stateful_set("db"))
    first, second = world.wait_running(database, 2)
    assert {first["spec"]["nodeName"], second["spec"]["nodeName"]} == {"n1", "n2"}
    assert (labels(first)[CLASS], first["spec"]["priority"]) == ("service", 7)
    assert [c["topologyKey"] for c in first["spec"]["topologySpreadConstraints"]] == [
        keys.ZONE,
        keys.HOSTNAME,
    ]

    scaled = world.apply(stateful_set("db", replicas=3))
    assert scaled["spec"]["template"] == database["spec"]["template"]
    world.wait_running(database, 3)
    assert [each["spec"]["priority"] for each in world.list("Workload")] == [70] * 3


def test_whose_queue_wins(world):
    def queue(manifest, *flags, check=True):
        return kubectl(world, "create", "--dry-run=server", "-o=yaml", *flags, manifest=manifest, check=check)

    world.apply(local_queue("default", world.name))
    assert f"{QUEUE}: {world.queue}" in queue(job("j")).stdout
    assert f"{QUEUE}: default" in queue(job("j", labels={QUEUE: "default"})).stdout

    world.apply(local_queue("services", world.name))
    world.set_rules(
        {"name": "services", "match": {"classes": ["service"]}, "set": {"localQueue": "services"}},
        {"name": "lost", "match": {"users": ["nobody"]}, "set": {"localQueue": "missing"}},
        {"name": "rest", "set": {"localQueue": world.queue}},
    )
    await_rule(world, "rest")
    forged = queue(job("j", labels={CLASS: "service"}))
    assert f"{QUEUE}: {world.queue}" in forged.stdout and f"{CLASS}: service" not in forged.stdout
    assert "Warning: Muster: muster.dev/class=service is not allowed here" in forged.stderr

    lost = queue(job("j"), "--as=nobody", "--as-group=system:masters", check=False)
    assert "names the LocalQueue missing" in lost.stderr and lost.returncode
    assert not world.list("Job") and not world.list("Workload")


def test_a_tas_manifest_works_unchanged_and_other_namespaces_are_never_held_up(world):
    world.add_nodes(*(node(f"n{i}", cpu=1, zone="z", block="b", rack=rack) for i, rack in enumerate("xyy")))
    outside = f"{world.name}-out"
    world.add_namespace(outside, enabled=False)
    world.apply(local_queue("named", world.name, namespace=outside))
    in_a_rack = template(annotations={THEIRS: RACK})

    plain = world.create(job("plain", in_a_rack, namespace=outside), dry_run=True)
    assert "muster.dev" not in str(plain)
    named = job("named", in_a_rack, 2, namespace=outside, labels={QUEUE: "named"})
    kubectl(world, "apply", manifest=named)
    pods = world.wait_running(world.api.get("Job", "named", outside), 2)
    assert {each["spec"]["nodeName"] for each in pods} == {"n1", "n2"}
    kubectl(world, "apply", manifest=named)

    pinned = pod("pinned", namespace=outside, labels={keys.PIN_LABEL: "true"})
    assert world.create(pinned, dry_run=True)["spec"]["schedulingGates"] == [{"name": keys.GATE}]
    world.kill("webhooks")
    for manifest in (job("a", namespace=outside, labels={QUEUE: "named"}), pod("b", namespace=outside)):
        assert "muster.dev" not in str(world.create(manifest, dry_run=True))
    world.add_nodes(node("spare"))
    world.wait_running(world.create(job("meanwhile", count=2, namespace=outside, labels={QUEUE: "named"})), 2)
    with pytest.raises(ApiError, match=r"pin\.muster\.dev"):  # only a pin is sure to keep its rack
        world.create(
            pod("pinned", in_a_rack, namespace=outside, labels={keys.PIN_LABEL: "true"}), dry_run=True
        )


def test_pods_that_come_before_their_plan_are_pinned(world):
    world.add_nodes(*(node(f"n{i}", cpu=1) for i in range(4)))
    world.apply(stateful_set("db", template(labels={keys.GROUP_LABEL: "db"}), labels={QUEUE: world.queue}))
    group = {
        "labels": {keys.KUEUE_POD_GROUP: "g"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"},
    }
    for name in ("a", "b"):
        assert {"name": keys.GATE} in world.apply(pod(name, **group))["spec"]["schedulingGates"]

    for each in world.wait_running(None, 4):
        assert each["spec"]["nodeSelector"][keys.HOSTNAME] == each["spec"]["nodeName"]


def test_no_label_gains_a_class_that_the_policy_does_not_allow(world):
    world.add_nodes(node("n1"))
    (running,) = world.wait_running(world.apply(job("j")), 1)
    for kind, name in (("Pod", running["metadata"]["name"]), ("Job", "j")):
        said = kubectl(world, "label", kind, name, f"{CLASS}=service", "--overwrite", f"-n={world.namespace}")
        assert "Warning: Muster" in said.stderr and labels(world.get(kind, name))[CLASS] == "batch"

    claims = {CLASS: "system", QUEUE: world.queue, keys.KUEUE_PODSET: "main"}
    child = pod("child", labels=claims, ownerReferences=running["metadata"]["ownerReferences"])
    assert labels(world.create(child, dry_run=True))[CLASS] == "batch"
    critical = deployment("critical", template(priorityClassName="system-cluster-critical"))
    assert labels(world.create(critical, dry_run=True))[QUEUE] == world.queue


def test_a_pinned_pod_with_its_own_selector_can_be_applied_again(world):
    world.add_nodes(node("n1", labels={"pool": "a"}))
    bare = pod("bare", template(nodeSelector={"pool": "a"}))
    kubectl(world, "apply", "--server-side", manifest=bare)
    pinned = world.wait_running(None, 1)[0]["spec"]["nodeSelector"]
    kubectl(world, "apply", "--server-side", "--force-conflicts", manifest=bare)
    assert keys.HOSTNAME in pinned and world.get("Pod", "bare")["spec"]["nodeSelector"] == pinned


def test_a_manifest_that_states_suspend_neither_stops_nor_starts_its_job(world):
    world.add_nodes(node("n1"))
    runs = job("runs", spec={"suspend": True}, labels={QUEUE: world.queue})
    waits = job("waits", template(resources={"example.com/no-quota": 1}), spec={"suspend": False})
    for manifest in (runs, waits):
        kubectl(world, "apply", manifest=manifest)
    world.wait_running(None, 1)
    for way in ([], ["--server-side", "--force-conflicts"]):
        for manifest in (runs, waits):
            stored = kubectl(world, "apply", "-o=jsonpath={.spec.suspend}", *way, manifest=manifest).stdout
            assert stored == str(manifest is waits).lower(), way
