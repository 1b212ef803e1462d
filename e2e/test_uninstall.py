"""Turning Muster off, and on, over jobs in every state."""

import json

import pytest

from e2e.administering import WEBHOOKS, muster, restoring
from e2e.cluster.api import has_condition
from e2e.cluster.objects import await_labelling, is_running
from e2e.cluster.world import WORLD_LABEL
from e2e.placing import (
    WHOLE_NODE,
    add_check,
    evictions,
    gpu_nodes,
    name_of,
    pod_group,
    refusing,
    set_check,
    submit,
    use_checks,
    wait_check,
    wait_workload,
)
from e2e.queueing import POOL, Teams, send
from e2e.submitting import kubectl
from muster.api import keys
from muster.cache import steering
from muster.model.parking import is_parked, read_partial_job
from muster.model.workload import read_workload
from tests.builders import GPU, RACK, Role, cluster_queue, deployment, job, jobset, node, pod, taint, template
from tests.grouped import driver, executor, member

BINDINGS = (
    ("ClusterRoleBinding", "muster-controller"),
    ("RoleBinding", "muster-controller", keys.PLACEHOLDER_NAMESPACE),
)
QUOTA = {"cpu": 1000, "memory": "100Gi", GPU: 100}
RESERVED = {"key": "reserved", "operator": "Exists"}


@pytest.fixture
def removable(world):
    """An uninstall is cluster-wide, so Muster is put back for the tests that follow."""
    with restoring(world, WEBHOOKS, *BINDINGS):
        yield world
    world.restart()  # without its rights, the controller's watches have fallen behind


def uninstall(world, *flags):
    return muster(world.site.kubeconfig, "uninstall", *flags)


def running(world):
    return {each["metadata"]["uid"] for each in world.pods() if is_running(each)}


def gated(world):
    gates = {name_of(each): each["spec"].get("schedulingGates", []) for each in world.pods()}
    return {name for name in gates if any(gate["name"].startswith(keys.GROUP) for gate in gates[name])}


def placeholders(world):
    return world.api.list("Pod", keys.PLACEHOLDER_NAMESPACE)


def start_running(world):
    """A pinned gang that fills both nodes, a service, and Spark with a booked executor and an extra one."""
    world.set_quota(QUOTA)
    world.patch("ResourceFlavor", world.name, {"spec": {"tolerations": [RESERVED]}})
    world.add_nodes(*gpu_nodes("n1", "n2"))
    train = world.apply(job("train", WHOLE_NODE, 2))
    world.apply(deployment("web", replicas=2))
    spark = world.create(driver("etl", executors=1))
    world.wait_running(spark, 1)
    for number in (1, 2):
        world.create(executor(spark, number))
    world.wait_running(None, 7)
    return train


def park(world):
    parked = world.apply(job("parked", WHOLE_NODE))
    Teams(world).wait_parked(parked, "No room")
    return parked


def add_room(world, count):
    """Only pods that have got the flavor's toleration can use it."""
    world.add_nodes(*gpu_nodes(*(f"new{i}" for i in range(count)), taints=[taint("reserved")]))


def assert_no_trace(world):
    assert not (gated(world) or placeholders(world) or world.list("Placement") or world.api.get(*WEBHOOKS))
    assert not (world.list("Pod", keys.MEMBER_OF) or world.list("Workload", keys.MEMBER_OF))
    assert not world.get("AdmissionCheck", world.name)
    for each in world.list("Workload"):
        assert keys.GROUP not in json.dumps(each.get("status", {}).get("admissionChecks"))
        assert not is_parked(each) and keys.PARKING not in each["metadata"].get("annotations", {})
    assert uninstall(world).out.endswith("Nothing to do.\n")


def test_with_the_controller_alive_and_an_interruption(removable):
    world = removable
    creation = {"clusterQueue": world.name}
    train = start_running(world)
    world.set_rules(
        {
            "name": "own",
            "match": {"kinds": ["JobSet"]},
            "set": {"localQueue": "own"},
            "createLocalQueue": creation,
        },
        {"name": "all", "set": {"localQueue": world.queue}},
    )
    shape = {"name": "gpu", "allocatable": {"cpu": 16, GPU: 8}, "labels": {WORLD_LABEL: world.name}}
    provisioning = {"method": "PlaceholderPods", "shapes": [shape | {"maxNodes": 9}], "gatherSeconds": 0}
    world.set_policy(provisioning=provisioning, waiting={"keepQuotaSeconds": 600})
    roomless = world.apply(job("roomless", WHOLE_NODE))
    over_quota = world.apply(job("over-quota", template(memory="60Gi"), 2))
    lonely = world.create(member("lonely", minimum=2))
    other = add_check(world, "other", "example.com/other")
    strategy = {"admissionChecks": [{"name": world.name}, {"name": other}]}
    world.apply(cluster_queue(other, world.name, admissionChecksStrategy=strategy))
    world.wait(lambda: placeholders(world) and world.get("LocalQueue", "own"), "what Muster makes")
    before = running(world)

    trial = uninstall(world, "--dry-run")
    assert trial.code == 0 and f"ClusterQueue {world.name}: remove Muster's check" in trial.out
    assert f"Pod {world.namespace}/lonely: lift {keys.GROUP_GATE} and {keys.GATE}" in trial.out
    assert "run outside quota: 3" in trial.err and "start without waiting for quota: 1" in trial.err
    careful = uninstall(world)
    assert careful.code == 1 and f"{world.namespace}/lonely" in careful.err
    assert world.api.get(*WEBHOOKS) and gated(world) == {"lonely"} and world.check(train)["state"] == "Ready"

    with refusing(world, "", "pods", "object.metadata.name == 'etl-exec-1'"):
        stuck = uninstall(world, "--timeout=0.5", "--release-waiting")
    assert stuck.code == 1 and "etl-exec-1" in stuck.err and "denied" in stuck.err
    assert world.get("Workload", "group-spark-etl")
    done = uninstall(world)
    assert done.code == 0, done.err
    assert_no_trace(world)
    assert "labels" not in world.get("LocalQueue", "own")["metadata"] and world.get("AdmissionCheck", other)
    strategy = world.get("ClusterQueue", other)["spec"]["admissionChecksStrategy"]
    assert strategy == {"admissionChecks": [{"name": other}]}

    add_room(world, 2)
    for each in (roomless, lonely):
        world.wait_running(each, 1)
    assert not world.pods(over_quota)
    world.patch("ClusterQueue", world.name, {"spec": {"resourceGroups": with_memory(world, "1Ti")}})
    world.wait_running(over_quota, 2)
    assert before <= running(world) and evictions(world, train) == 0


def with_memory(world, amount):
    [group] = world.get("ClusterQueue", world.name)["spec"]["resourceGroups"]
    next(each for each in group["flavors"][0]["resources"] if each["name"] == "memory")["nominalQuota"] = (
        amount
    )
    return [group]


def test_with_both_processes_dead(removable):
    world = removable
    train = start_running(world)
    stale = park(world)
    world.set_policy(waiting={"keepQuotaSeconds": 600})
    group = [world.create(member(f"g{i}", gpus=8)) for i in range(2)]
    wait_check(world, group[0], "Pending", "No room")

    world.kill("controller")
    kueues_group = pod_group(world, "plain", template(), 2)
    wait_workload(world, kueues_group[0], "QuotaReserved")
    gone = [{"name": "main", "nodeSelector": {keys.HOSTNAME: "gone"}, "labels": {keys.PIN_LABEL: "true"}}]
    set_check(world, stale, state="Ready", podSetUpdates=gone)
    set_check(world, train, state="Retry", requeueAfterSeconds=3600)  # Kueue puts the eviction off
    world.wait(lambda: "requeueState" in world.workload(train)["status"], "Kueue to take in the Retry")
    world.kill("webhooks")
    before = running(world)
    assert gated(world) == {"g0", "g1", "plain-0", "plain-1"}

    done = uninstall(world)
    assert done.code == 0, done.err
    assert_no_trace(world)

    lost, labels = world.pods(train)[0], world.get("Job", "train")["spec"]["template"]["metadata"]["labels"]
    assert before <= running(world) and labels[keys.PIN_LABEL] == "true"
    world.patch("Pod", name_of(lost), {"metadata": {"finalizers": None}})  # spares the Job's back-off
    world.delete("Pod", name_of(lost), now=True)
    add_room(world, 3)
    for each in (stale, *group, *kueues_group):
        world.wait_running(each, 1)
    world.wait_running(train, 2)
    assert before - running(world) == {lost["metadata"]["uid"]} and evictions(world, train) == 0


def test_what_muster_has_steered_is_as_submitted_again_and_a_pause_stays(removable):
    world, teams = removable, Teams(removable)
    first, second = teams.add_pool("first", 1), teams.add_pool("second", 2)
    teams.add_queue("a", {"first": 64, "second": 64})
    partial = {"annotations": {"kueue.x-k8s.io/job-min-parallelism": "1"}}
    teams.run_on_each(first, "small", "a", 1)
    started = teams.submit("started", "a", 8, 3, **partial)
    world.wait_running(started, 2)
    parked, paused, let_in = jobs = [
        teams.submit(name, "a", 8, 2, **partial) for name in ("parked", "paused", "let-in")
    ]
    for gang in jobs:
        teams.wait_parked(gang, "No room")
    submitted = world.workload(let_in)
    world.patch("Workload", name_of(world.workload(paused)), {"spec": {"active": False}})

    world.kill("controller")  # just after it has let one in, on the second flavor and with one pod
    send(world, lambda: steering.lower(read_partial_job(world.get("Job", "let-in")), 1))
    world.wait(lambda: world.workload(let_in)["spec"]["podSets"][0]["count"] == 1, "Kueue to follow")
    skipped = {"main": frozenset({(POOL, teams.named("first"))})}
    send(world, lambda: steering.unpark(read_workload(world.workload(let_in)), skipped, 0))
    wait_workload(world, let_in, "QuotaReserved")

    done = uninstall(world)

    assert done.code == 0, done.err
    assert_no_trace(world)
    assert "keep a lowered parallelism: 1" in done.err and "would skip flavors" in done.err
    assert teams.nodes_of(started) == second and teams.stops() == []
    assert not any(keys.LOWERED in found["metadata"].get("annotations", {}) for found in world.list("Job"))
    for gang in (parked, let_in):
        wait_workload(world, gang, "Admitted")
    after = world.workload(let_in)
    assert after["metadata"]["uid"] == submitted["metadata"]["uid"]
    assert after["spec"] == submitted["spec"] | {"active": True}
    assert world.workload(paused)["spec"]["active"] is False


def test_a_gated_pod_keeps_its_required_rack(removable):
    world = removable
    world.add_nodes(*gpu_nodes("a0", "a1", zone="z", block="b", rack="a"))
    gang = world.apply(job("gang", template(gpus=8, annotations={keys.REQUIRED_TOPOLOGY: RACK}), 2))
    lost = world.wait_running(gang, 2)[0]
    world.kill("controller")
    world.patch("Pod", name_of(lost), {"metadata": {"finalizers": None}})  # spares the Job's back-off
    world.delete("Pod", name_of(lost), now=True)
    (new,) = world.wait(lambda: gated(world), "the replacement")

    assert uninstall(world).code == 0

    assert world.get("Pod", new)["spec"]["nodeSelector"][RACK] == "a"
    world.wait_running(gang, 2)


def test_turning_muster_on_disturbs_no_running_job(world):
    use_checks(world)
    world.patch("Namespace", world.namespace, {"metadata": {"labels": {keys.ENABLED_LABEL: None}}})
    world.wait(
        lambda: keys.APPLIED not in json.dumps(world.create(job("probe"), dry_run=True)),
        "the opt-out to count",
    )
    world.add_nodes(node("n1"), node("n2"))
    queue = {"labels": {keys.KUEUE_QUEUE: world.queue}}
    manifests = [
        job("queued", count=2, **queue),
        deployment("served", replicas=2, **queue),
        pod("single", **queue),
        job("free", count=2),
        deployment("free"),
        member("labelled", minimum=1),
    ]
    listing = {"apiVersion": "v1", "kind": "List", "metadata": {}, "items": manifests}
    for each in manifests:
        each["metadata"]["namespace"] = world.namespace
    kubectl(world, "apply", manifest=listing)
    submit(world, jobset("set", Role("a", template(), 2)))
    pod_group(world, "plain", template(), 2)
    world.wait_running(None, 13)
    before = running(world)

    use_checks(world, world.name)
    world.patch("Namespace", world.namespace, {"metadata": {"labels": {keys.ENABLED_LABEL: "true"}}})
    await_labelling(world.api, world.namespace)

    def passed():
        answers = [each["status"].get("admissionChecks", [{}])[0] for each in world.list("Workload")]
        return all("already admitted" in each.get("message", "") for each in answers)

    world.wait(passed, "every Workload to be passed through")
    for each in manifests:
        each["metadata"]["annotations"] = {"example.com/revision": "2"}
    kubectl(world, "apply", manifest=listing)
    world.patch("Deployment", "free", {"spec": {"replicas": 2}})
    world.apply(job("later", count=2))
    pods = world.wait_running(None, 16)
    planned = [name_of(each)[:5] for each in pods if keys.PLAN_LABEL in each["metadata"].get("labels", {})]
    assert planned == ["free-", "later", "later"] and before < running(world)
    assert len(world.pods()) == 16 and len(world.list("ReplicaSet")) == 2 and len(world.list("Workload")) == 8
    assert all(has_condition(each, "Admitted") for each in world.list("Workload"))
