"""`muster leave-tas`, with jobs that run and wait."""

import json

from e2e.cluster.api import has_condition
from e2e.cluster.world import LEVELS
from e2e.placing import WHOLE_NODE, evictions, name_of, node_of, priority, submit, wait_check
from e2e.tas import KUEUES_REQUIRED, add_nodes, use_tas
from tests.builders import GPU, HOSTNAME, RACK, job, pod, template
from tests.plan.harness import muster

IN_ONE_RACK = {KUEUES_REQUIRED: RACK}


def leave_tas(world, *arguments):
    return muster("leave-tas", *arguments, "--kubeconfig", str(world.site.kubeconfig))


def reserved_gpus(world):
    """By flavor."""
    flavors = world.get("ClusterQueue", world.name)["status"]["flavorsReservation"]
    return {
        flavor["name"]: int(resource["total"])
        for flavor in flavors
        for resource in flavor["resources"]
        if resource["name"] == GPU
    }


def wait_refused(world, owner, saying):
    def is_refused():
        status = world.workload(owner).get("status", {})
        return saying in str(status) and "admission" not in status

    world.wait(is_refused, f"Kueue to refuse {name_of(owner)}, saying {saying!r}", 30)


def test_running_jobs_keep_their_pods_and_quota_and_waiting_ones_start_within_what_is_left(world):
    add_nodes(world, "a1", "a2", "b1", "b2", "c1", "c2", "d1")
    world.set_quota({"cpu": 100, GPU: 24})
    flavor = use_tas(world)
    running = submit(world, job("running", template(gpus=8, annotations=IN_ONE_RACK), 2))
    plain = submit(world, job("plain", WHOLE_NODE, 1))
    before = {
        pod["metadata"]["uid"] for pod in (*world.wait_running(running, 2), *world.wait_running(plain, 1))
    }
    first = priority(world, 100)  # Kueue tells ages apart by whole seconds
    waiting = submit(world, job("waiting", template(gpus=8, annotations=IN_ONE_RACK), 2, labels=first))
    bare = submit(world, pod("bare", template(gpus=1, annotations={KUEUES_REQUIRED: HOSTNAME})))
    for owner in (waiting, bare):
        wait_refused(world, owner, "insufficient unused quota")

    world.set_policy(topologyLevels=LEVELS[:1])
    refused = leave_tas(world, flavor)
    assert refused.code == 1 and f"the topologyLevels [{', '.join(LEVELS)}]" in refused.err
    world.set_policy()
    done = leave_tas(world, flavor)

    assert done.code == 0 and json.loads(done.out)["spec"] == world.get("ResourceFlavor", flavor)["spec"]
    assert "topologyName" not in world.get("ResourceFlavor", flavor)["spec"]
    # Free nodes and a quota that is used up: only the accounts keep a new job out.
    late = submit(world, job("late", template(gpus=7), 1))
    wait_refused(world, late, f"insufficient unused quota for {GPU} in flavor {flavor}")
    assert reserved_gpus(world) == {flavor: 24}
    assert before == {pod["metadata"]["uid"] for owner in (running, plain) for pod in world.pods(owner)}
    assert not any(has_condition(world.workload(owner), "QuotaReserved") for owner in (waiting, bare))

    world.delete("Job", "running")
    pods = world.wait_running(waiting, 2, timeout=30)
    assert len({node_of(pod)[0] for pod in pods}) == 1
    assert "topologyAssignment" not in str(world.workload(waiting)["status"])
    assert "Kueue's" not in wait_check(world, waiting, "Ready", "Placed 2 pods")["message"]

    # Kueue no longer replaces the node of a job that it had placed.
    assert evictions(world, plain) == 0
    (stranded,) = world.pods(plain)
    world.delete("Node", node_of(stranded))
    world.delete("Pod", name_of(stranded), now=True)
    world.wait(lambda: evictions(world, plain), "the job that lost its node to be requeued", 30)
    world.delete("Job", "waiting")
    for owner in (bare, late):
        world.wait_running(owner, 1, timeout=30)
    assert leave_tas(world, flavor).err == "Nothing to do.\n"
