"""Gangs with device claims under the real Kueue and kube-scheduler."""

from itertools import chain

from e2e.cluster.kueue import DEVICE_CLASS, DEVICE_QUOTA
from e2e.cluster.world import QUOTA
from e2e.devices import publish
from e2e.placing import by_rank, evictions, node_of, per_node, planned, priority, submit, wait_check
from tests.builders import GPU, Role, job, jobset
from tests.plan.devices import (
    CHANNELS,
    GPUS,
    claim_template,
    claiming,
    device,
    device_class,
    node_with,
    request,
)

CLIQUE = "nvidia.com/gpu.clique"
BIG = f"device.attributes['{GPUS}'].big"
BIG_THEN_SMALL = [device("gpu-0", {"big": True}), device("gpu-1", {"big": False})]
TEMPLATES = claim_template("any", request()), claim_template("big", request(1, BIG))


def test_a_gang_starts_only_once_each_pod_has_its_devices(world):
    publish(world, device_class(), claim_template("t", request(8)), *node_with("a", 8), *node_with("b", 8))
    train = submit(world, job("train", claiming("t"), 3))
    wait_check(world, train, "Pending", "needs 3")
    assert world.pods(train) == []

    publish(world, *node_with("c", 8))

    pods = world.wait_running(train, 3)
    assert per_node(pods) == {"a": 1, "b": 1, "c": 1} and by_rank(pods) == planned(world, train)
    (assigned,) = world.workload(train)["status"]["admission"]["podSetAssignments"]
    assert assigned["resourceUsage"][GPU] == "24"


def test_a_compute_domain_lands_in_one_clique(world):
    world.set_quota(QUOTA | {DEVICE_QUOTA: 9})
    nodes = (node_with(name, 1, CHANNELS, labels={CLIQUE: name[0]}) for name in ("x0", "y0", "y1", "z0"))
    channels = device_class(DEVICE_CLASS, f"device.driver == '{CHANNELS}'")
    publish(world, channels, claim_template("imex", request(of=DEVICE_CLASS)), *chain(*nodes))

    first = submit(world, job("first", claiming("imex"), 2))

    assert per_node(world.wait_running(first, 2)) == {"y0": 1, "y1": 1}
    wait_check(world, submit(world, job("second", claiming("imex"), 2)), "Pending", "in one clique")


def test_the_choosy_pod_is_released_first(world):
    publish(world, device_class(), *TEMPLATES, *node_with("a", BIG_THEN_SMALL))
    gang = submit(world, jobset("gang", Role("any", claiming("any")), Role("big", claiming("big"))))
    world.wait_running(gang, 2)
    assert evictions(world, gang) == 0


def test_only_the_job_that_has_the_wanted_device_is_preempted(world):
    world.set_quota(QUOTA, preemption={"withinClusterQueue": "LowerPriority"})
    publish(world, device_class(), *TEMPLATES, *node_with("a", BIG_THEN_SMALL))
    older = submit(world, job("older", claiming("any")))
    world.wait_running(older, 1)
    newer = submit(world, job("newer", claiming("any")))
    world.wait_running(newer, 1)

    urgent = submit(world, job("urgent", claiming("big"), labels=priority(world, 100)))

    assert node_of(world.wait_running(urgent, 1)[0]) == "a"
    assert (evictions(world, older), evictions(world, newer)) == (1, 0)


def test_without_the_right_to_watch_claims_such_gangs_pass_through(world):
    rules = world.get("ClusterRole", "muster-controller")["rules"]
    older = [
        rule | {"resources": ["resourceslices"]} if rule["apiGroups"] == ["resource.k8s.io"] else rule
        for rule in rules
    ]
    publish(world, device_class(), *TEMPLATES, *node_with("a", 1))
    try:
        world.patch("ClusterRole", "muster-controller", {"rules": older})
        world.restart()
        claims, plain = submit(world, job("claims", claiming("any"))), submit(world, job("plain"))
        wait_check(world, claims, "Ready", "Muster does not see its ResourceClaimTemplate any")
        assert by_rank(world.wait_running(plain, 1)) == planned(world, plain)
        world.wait_running(claims, 1)
    finally:
        world.patch("ClusterRole", "muster-controller", {"rules": rules})
        world.restart()
