"""Nodes are drained or lost under running pods, and members of a gang fail."""

from e2e.placing import (
    WHOLE_NODE,
    evictions,
    gpu_nodes,
    name_of,
    node_of,
    per_node,
    refusing,
    submit,
    wait_metric,
    wait_warning,
    wait_workload,
)
from e2e.queueing import Teams
from muster.api import keys
from tests.builders import RACK, Role, deployment, job, jobset, node, template

QUICK = {"repairTimeoutSeconds": 2, "waiting": {"retryBaseSeconds": 1, "retryMaxSeconds": 1}}


def rack(name, size):
    return gpu_nodes(*(f"{name}{i}" for i in range(size)), zone="z", block="b", rack=name)


def drain(world, name):
    world.site.kubectl("drain", name, "--timeout=60s")


def wait_running_without(world, owner, count, lost):
    def moved():
        pods = world.wait_running(owner, count)
        return lost not in per_node(pods) and pods

    return world.wait(moved, f"the pods to leave {lost}")


def test_a_drained_nodes_pod_is_replaced_in_its_rack_and_the_others_run_on(world):
    world.add_nodes(*rack("a", 3))
    gang = submit(world, job("gang", WHOLE_NODE, 2))
    kept, lost = world.wait_running(gang, 2)
    world.add_nodes(*rack("b", 1))

    drain(world, node_of(lost))

    pods = wait_running_without(world, gang, 2, node_of(lost))
    assert set(per_node(pods)) == {"a0", "a1", "a2"} - {node_of(lost)}
    assert name_of(kept) in map(name_of, pods) and evictions(world, gang) == 0
    world.wait(lambda: "Repaired" in [each["reason"] for each in world.events(gang)], "its event")
    row = world.site.kubectl("get", "placements", "-owide", "--no-headers", "-n", world.namespace).split()
    assert row[1:5] + row[6:8] == ["gang", "Placed", "2", "2", "batch", "false"]


def test_a_drained_nodes_pod_preempts_for_its_room_and_the_others_run_on(world):
    teams = Teams(world)
    nodes = teams.add_pool("pool", 3)
    teams.add_queue("a", {"pool": 24}, preemption={"withinClusterQueue": "LowerPriority"})
    [low] = teams.run_on_each(nodes[2:], "low", "a", 8)
    gang = teams.submit("gang", "a", 8, 2, priority=9)
    kept, lost = world.wait_running(gang, 2)

    drain(world, node_of(lost))

    pods = wait_running_without(world, gang, 2, node_of(lost))
    assert name_of(kept) in map(name_of, pods) and teams.stops() == ["low0"]
    teams.wait_parked(low)


def test_a_service_spreads_again_when_a_node_is_drained(world):
    world.add_nodes(*(node(f"{zone}{i}", zone=zone) for zone in "abc" for i in range(2)))
    service = world.apply(deployment("api", template(), 3))
    lost = node_of(world.wait_running(service, 3)[0])

    drain(world, lost)

    pods = wait_running_without(world, service, 3, lost)
    assert sorted(name[0] for name in per_node(pods)) == ["a", "b", "c"]


def test_a_member_that_fails_for_good_releases_the_rest_if_the_policy_says_so(world):
    world.set_policy(memberFailure={"action": "Stop", "afterSeconds": 1})
    world.add_nodes(*gpu_nodes("n1", "n2"))
    gang = job("gang", WHOLE_NODE, 2, spec={"backoffLimitPerIndex": 0})
    gang["spec"].pop("backoffLimit", None)
    gang = submit(world, gang)
    failing, _ = world.wait_running(gang, 2)
    following = submit(world, job("next", WHOLE_NODE, 2))

    world.finish(failing, exit_code=1)

    assert f"pod {name_of(failing)} has failed" in wait_warning(world, gang, "Rejected")["message"]
    assert len(world.wait_running(following, 2)) == 2
    assert world.workload(gang)["spec"]["active"] is False
    assert keys.PLAN_LABEL not in world.get("Job", "gang")["spec"]["template"]["metadata"]["labels"]


def test_without_room_in_its_required_rack_a_jobset_is_requeued_whole_and_leaves_it(world):
    world.set_policy(**QUICK)
    world.add_nodes(*rack("a", 2))
    pods = template(gpus=8, annotations={keys.REQUIRED_TOPOLOGY: RACK})
    gang = submit(world, jobset("gang", Role("workers", pods, 2)))
    world.wait_running(gang, 2)
    world.add_nodes(*rack("b", 2))

    drain(world, "a0")

    wait_warning(world, gang, "Requeued")
    assert set(per_node(wait_running_without(world, gang, 2, "a1"))) == {"b0", "b1"}
    assert evictions(world, gang) == 1
    wait_metric(world, "muster_booked_slots", 0)


def test_a_jobset_that_misses_its_stop_is_stopped_again_but_not_for_ever(world):
    """As when its controller is away from the eviction until the next admission."""
    world.set_policy(**QUICK)
    world.add_nodes(*gpu_nodes("n1"))
    hold = [{"name": "example.com/hold"}]
    with (
        refusing(world, "jobset.x-k8s.io", "jobsets/status", "true"),
        refusing(world, "batch", "jobs", "object.spec.suspend && !oldObject.spec.suspend"),
    ):
        gang = submit(world, jobset("gang", Role("workers", template(gpus=8, schedulingGates=hold), 1)))
        [old] = world.wait(lambda: world.pods(gang), "its pod")
        world.add_nodes(*gpu_nodes("n2"))

        world.delete("Node", "n1")

        said = f"pod {name_of(old)} of an earlier plan"
        world.wait(lambda: any(said in each["message"] for each in world.events(gang)), "a second requeue")
        assert (
            f"broken 5 times in a row, and now the job still has {said}"
            in (wait_warning(world, gang, "Rejected")["message"])
        )
        wait_workload(world, gang, "QuotaReserved", "False")

    world.delete("Workload", name_of(world.workload(gang)))

    def replaced():
        return [each for each in world.pods(gang) if each["spec"]["nodeSelector"].get(keys.HOSTNAME) == "n2"]

    [new] = world.wait(replaced, "a pod of a later plan")
    world.patch("Pod", name_of(new), {"spec": {"schedulingGates": None}})
    assert per_node(world.wait_running(gang, 1)) == {"n2": 1}
