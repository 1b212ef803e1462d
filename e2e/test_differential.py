"""Random gangs with mixed rules go through the real kube-scheduler, which must never refuse a pinned pod.

MUSTER_DIFFERENTIAL_GANGS=200 is the full run: that many gangs are placed, besides those that do not fit.
"""

import os
from collections import Counter
from itertools import count
from random import Random

import pytest

from e2e.cluster.kueue import NIC_QUOTA
from e2e.cluster.objects import with_metadata
from e2e.cluster.world import FOREIGN, QUOTA
from e2e.devices import publish
from e2e.placing import evictions, name_of, node_of, placement, submit
from muster.api import keys
from tests.plan import device_instances
from tests.plan.exhaustive import roles_of
from tests.plan.instances import random_cluster, random_gang

GANGS = int(os.environ.get("MUSTER_DIFFERENTIAL_GANGS", "24"))
GANGS_PER_CLUSTER = 12
RUNNING_AT_ONCE = 4


@pytest.mark.parametrize("seed", range(-(-GANGS // GANGS_PER_CLUSTER)))
def test_kube_scheduler_binds_every_pinned_pod(world, seed):
    rng = Random(f"differential {seed}")
    cluster = random_cluster(rng, 16, prefix=f"{world.name}-n")
    world.add_nodes(*(each for each in cluster if each["kind"] == "Node"))
    node_pods = [world.create(with_metadata(p, "labels", FOREIGN)) for p in cluster if p["kind"] == "Pod"]
    world.wait_running(None, len(node_pods))

    run_gangs(world, lambda name: random_gang(rng, 8, name=name))


@pytest.mark.parametrize("seed", range(-(-GANGS // 2 // GANGS_PER_CLUSTER)))
def test_kube_scheduler_finds_devices_for_every_pinned_pod(world, seed):
    rng = Random(f"differential devices {seed}")
    cluster = device_instances.random_cluster(rng, 12, prefix=f"{world.name}-n", has_gates=False)
    objects = [*device_instances.classes(has_gates=False), *device_instances.cluster_objects(cluster)]
    world.set_quota(QUOTA | {NIC_QUOTA: 1000})
    publish(world, *objects)

    def make(name):
        *templates, gang = device_instances.gang_objects(
            name, device_instances.random_roles(rng, has_gates=False)
        )
        publish(world, *templates)
        return gang

    run_gangs(world, make)


def run_gangs(world, make):
    running, placed = [], 0
    for number in count():
        gang = submit(world, make(f"gang-{number}"))
        if is_pinned(world, gang):
            assert_bound_as_planned(world, gang)
            running.append(gang)
            placed += 1
        else:
            remove(world, gang)
        if placed == GANGS_PER_CLUSTER:
            break
        # Also now and then, since one gang's anti-affinity can keep out nearly all others.
        if len(running) > RUNNING_AT_ONCE or (running and number % 10 == 9):
            remove(world, running.pop(0))
        assert number < 10 * GANGS_PER_CLUSTER, "hardly any gang is placed"


def is_pinned(world, gang):
    def answered():
        check = world.check(gang)
        return check if check.get("state") == "Ready" or "No room" in check.get("message", "") else None

    check = world.wait(answered, f"a verdict on {name_of(gang)}")
    pinned = any(keys.PLAN_LABEL in each.get("labels", {}) for each in check.get("podSetUpdates", []))
    if check["state"] == "Ready" and not pinned:
        assert "minDomains" in check["message"] or "the first devices that will do" in check["message"]
    return pinned


def assert_bound_as_planned(world, gang):
    pods = world.wait_running(gang, sum(role.count for role in roles_of(gang)))
    plan = placement(world, gang)["podSets"]
    bound = Counter((each["metadata"]["labels"][keys.KUEUE_PODSET], node_of(each)) for each in pods)
    assert bound == Counter((each["name"], node) for each in plan for node in each["nodes"])
    assert evictions(world, gang) == 0
    # Not even a refusal that a later try got over: the order of release must be right the first time.
    uids = {each["metadata"]["uid"] for each in pods}
    events = [each for each in world.list("Event") if each["involvedObject"].get("uid") in uids]
    assert [each["message"] for each in events if each["reason"] == "FailedScheduling"] == []


def remove(world, gang):
    world.delete("JobSet", name_of(gang))
    world.wait(lambda: not world.list("Pod", f"gang={name_of(gang)}"), f"the pods of {name_of(gang)} to go")
    owned = f"{name_of(gang)}-"
    world.wait(
        lambda: not any(name_of(one).startswith(owned) for one in world.list("ResourceClaim")),
        "its claims to go",
    )
