"""Maintenance costs a job the pods of the drained node, and no others."""

import pytest

from e2e.cluster.api import manifest
from e2e.cluster.operators import LEADER_WORKER_SET, running
from e2e.kinds import leader_worker_set
from e2e.placing import (
    evictions,
    gpu_nodes,
    name_of,
    node_of,
    occupy,
    per_node,
    pod_group,
    submit,
    use_checks,
    wait_check,
)
from muster.api import keys
from tests.builders import (
    HOSTNAME,
    RACK,
    ZONE,
    Role,
    affinity,
    affinity_term,
    deployment,
    job,
    jobset,
    local_queue,
    template,
)
from tests.plan.tenancy import disruption_budget

QUICK = {"repairTimeoutSeconds": 2, "waiting": {"retryBaseSeconds": 1, "retryMaxSeconds": 1}}
HOLD = {"name": "example.com/hold"}


def rack(name, size, block="b"):
    return gpu_nodes(*(f"{name}{i}" for i in range(size)), zone="z", block=block, rack=name)


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def protect(world, app, least):
    """A PodDisruptionBudget, once its status counts the running pods."""
    world.create(disruption_budget({"app": app}, minAvailable=least))
    world.wait(
        lambda: world.get("PodDisruptionBudget", "budget")["status"]["disruptionsAllowed"],
        "the budget's status",
    )


def evict(world, namespace, pod):
    body = manifest("policy/v1", "Eviction", name_of(pod))
    world.api.request("POST", world.api.path("Pod", name_of(pod), namespace, "eviction"), json=body)


def wait_spread(world, owner, expected):
    def reached():
        pods = world.wait_running(owner, sum(expected.values()))
        return per_node(pods) == expected and pods

    return world.wait(reached, f"pods on {expected}")


def assert_none_evicted(world):
    assert not [each for each in world.list("Workload") if "schedulingStats" in each["status"]]


@pytest.fixture
def leader_worker_sets(all_kinds, cluster):
    with running(cluster[0], LEADER_WORKER_SET):
        yield


def test_a_drain_moves_one_pod_of_every_kind_of_job_to_the_nearest_room(leader_worker_sets, world):
    def apart(app, **labels):
        rule = affinity(apart=[affinity_term(HOSTNAME, {"app": app})])
        return template(
            labels={"app": app, keys.CLASS_LABEL: "batch"} | labels, annotations=in_zone, affinity=rule
        )

    in_zone = {keys.REQUIRED_TOPOLOGY: ZONE}
    world.add_nodes(*rack("a", 1))
    world.wait_running(submit(world, job("single")), 1)
    world.add_nodes(*rack("a", 2)[1:])
    submit(world, job("gang", apart("gang"), 2))
    submit(world, jobset("set", Role("workers", apart("set"), 2)))
    submit(world, deployment("store", apart("store"), 2) | {"kind": "StatefulSet"})
    submit(world, leader_worker_set("serve", apart("serve"), 2, group={"restartPolicy": "None"}))
    world.create(deployment("farm", apart("farm", **{keys.GROUP_LABEL: "farm", keys.MIN_AVAILABLE: "2"}), 2))
    before = wait_spread(world, None, {"a0": 6, "a1": 5})
    world.add_nodes(*rack("far", 3, block="other"), *rack("near", 1))
    protect(world, "gang", 1)

    world.site.kubectl("drain", "a0", "--timeout=60s")

    after = wait_spread(world, None, {"a1": 6, "near0": 5})
    # The worker of a LeaderWorkerSet belongs to its leader, and goes if that does.
    kept = [pod for pod in before if node_of(pod) == "a1" and name_of(pod) != "serve-0-1"]
    assert uids(kept) <= uids(after)
    assert_none_evicted(world)


def test_pods_that_shared_a_node_leave_it_one_by_one(world):
    """The StatefulSet's namespace has not opted in, so its pods have no gate."""
    outside = f"{world.name}-outside"
    world.add_namespace(outside, enabled=False)
    world.apply(local_queue(world.queue, world.name, namespace=outside))
    world.add_nodes(*rack("a", 1))
    sweep = submit(world, job("sweep", template(gpus=1), 8))
    store = submit(world, deployment("store", template(), 2, namespace=outside) | {"kind": "StatefulSet"})
    before = {world.namespace: world.wait_running(sweep, 8), outside: world.wait_running(store, 2)}

    def is_freed():
        check = world.check(store)
        return check["state"] == "Ready" and "nodeSelector" not in check["podSetUpdates"][0]

    world.wait(is_freed, "the node to be taken out of the check")
    world.add_nodes(*rack("b", 1))

    world.site.kubectl("cordon", "a0")
    for namespace, pods in before.items():
        evict(world, namespace, pods[0])

    after = wait_spread(world, sweep, {"a0": 7, "b0": 1}) + wait_spread(world, store, {"a0": 1, "b0": 1})
    assert uids(pod for pods in before.values() for pod in pods[1:]) <= uids(after)
    assert evictions(world, sweep) == evictions(world, store) == 0


def test_a_gang_whose_replacement_has_no_room_in_its_required_rack_waits_while_a_budget_protects_it(world):
    world.set_policy(**QUICK)
    world.add_nodes(*rack("a", 3))
    pods = template(gpus=8, labels={"app": "gang"}, annotations={keys.REQUIRED_TOPOLOGY: RACK})
    gang = submit(world, job("gang", pods, 3))
    kept = [pod for pod in world.wait_running(gang, 3) if node_of(pod) != "a0"]
    world.add_nodes(*rack("b", 3))
    protect(world, "gang", 2)

    world.site.kubectl("drain", "a0", "--timeout=60s")

    wait_check(world, gang, "Ready", "Stuck: Not requeued, since PodDisruptionBudget budget")
    assert uids(world.wait_running(gang, 2)) == uids(kept) and evictions(world, gang) == 0

    world.delete("PodDisruptionBudget", "budget")
    wait_spread(world, gang, {"b0": 1, "b1": 1, "b2": 1})


def test_a_pinned_pod_that_loses_its_node_is_replaced_and_is_no_failure_of_its_job(world):
    world.add_nodes(*rack("a", 3))
    gang = job("gang", template(gpus=8, schedulingGates=[HOLD]), 3, spec={"backoffLimit": 0})
    gang = submit(world, gang)

    def let_go(*nodes):
        """Lift the test's own gate from a pod that is pinned to one of these nodes."""

        def pinned():
            pods = [pod for pod in world.pods(gang) if pod["spec"].get("schedulingGates") == [HOLD]]
            return [pod for pod in pods if pod["spec"]["nodeSelector"][HOSTNAME] in nodes]

        world.patch(
            "Pod", name_of(world.wait(pinned, f"a pin to {nodes}")[0]), {"spec": {"schedulingGates": None}}
        )

    let_go("a0")
    first = world.wait_running(gang, 1)
    world.add_nodes(*rack("b", 2))

    occupy(world, "a1", gpus=1)
    let_go("a1")
    world.delete("Node", "a2")

    let_go("b0", "b1")
    let_go("b0", "b1")
    assert uids(first) <= uids(wait_spread(world, gang, {"a0": 1, "b0": 1, "b1": 1}))
    assert evictions(world, gang) == 0 and not world.get("Job", "gang")["status"].get("failed")


def test_bare_pods_that_lose_their_room_as_they_start_are_never_deleted(world):
    world.set_policy(**QUICK)
    world.add_nodes(*rack("a", 2))
    pods = pod_group(world, "group", template(gpus=8, restartPolicy="Never", schedulingGates=[HOLD]), 2)
    world.wait(lambda: [pod["spec"]["schedulingGates"] for pod in world.pods()] == [[HOLD]] * 2, "the pins")
    foreign = occupy(world, "a1", gpus=1)

    for pod in pods:
        world.patch("Pod", name_of(pod), {"spec": {"schedulingGates": None}})

    wait_check(world, pods[0], "Ready", "which has never run")
    world.finish(foreign)
    wait_check(world, pods[0], "Ready", "Placed 2 pods")
    assert uids(world.wait_running(None, 2)) == uids(pods)


def test_the_replacement_in_a_pod_group_of_kueues_leaves_the_rack(world):
    once = template(gpus=8, restartPolicy="Never")
    world.add_nodes(*rack("a", 2))
    pod_group(world, "group", once, 2)
    kept, lost = world.wait_running(None, 2)
    world.add_nodes(*rack("b", 1))

    world.site.kubectl("cordon", node_of(lost))
    world.finish(lost, exit_code=1)
    world.wait_running(None, 1)
    pod_group(world, "group", once, 2, ["new"])

    assert uids([kept]) <= uids(wait_spread(world, None, {node_of(kept): 1, "b0": 1}))


def test_a_replacement_that_nobody_will_pin_stays_in_its_required_rack(world):
    """One template requires the rack for all, and the check has left the queue."""
    world.add_nodes(*rack("a", 2))
    leader = template(gpus=8, annotations={keys.GANG_REQUIRED_TOPOLOGY: RACK})
    gang = submit(world, jobset("gang", Role("leader", leader), Role("worker", template(gpus=8))))
    (worker,) = (each for each in world.wait_running(gang, 2) if "worker" in name_of(each))
    world.add_nodes(*rack("b", 2))
    use_checks(world)
    world.wait(lambda: not world.check(gang), "the check to go")

    evict(world, world.namespace, worker)

    (new,) = world.wait(
        lambda: [
            p
            for p in world.wait_running(gang, 2)
            if "worker" in name_of(p) and p["metadata"]["uid"] not in uids([worker])
        ]
    )
    assert (new["spec"]["nodeSelector"][RACK], node_of(new)) == ("a", node_of(worker))
