"""A plan meets a cluster that has changed, or pods that differ from their template."""

from e2e.cluster import kwok
from e2e.cluster.world import FOREIGN
from e2e.placing import (
    WHOLE_NODE,
    by_rank,
    create_pods,
    evictions,
    gpu_nodes,
    is_gated,
    manual_job,
    name_of,
    node_of,
    occupy,
    per_node,
    placement,
    planned,
    submit,
    wait_metric,
    wait_started,
    wait_warning,
)
from muster.api import keys
from tests.builders import (
    HOSTNAME,
    ZONE,
    Role,
    affinity,
    affinity_term,
    container,
    job,
    jobset,
    node,
    pod,
    spread,
    template,
)

QUICK = {"repairTimeoutSeconds": 2, "waiting": {"retryBaseSeconds": 1}}
HOLD = {"name": "example.com/hold"}


def rack(name, size, **options):
    return gpu_nodes(*(f"{name}{i}" for i in range(size)), zone="z", block="b", rack=name, **options)


def wait_next_plan(world, owner, previous):
    def started():
        labels = world.get("Job", name_of(owner))["spec"]["template"]["metadata"]["labels"]
        return labels.get(keys.PLAN_LABEL, previous) != previous

    world.wait(started, "the job to start with another plan")


def test_a_booked_node_that_a_foreign_pod_takes_is_replaced_inside_the_domain(world):
    world.add_nodes(*rack("a", 3))
    gang = submit(world, manual_job("gang", WHOLE_NODE, 2))
    wait_started(world, gang)
    world.add_nodes(*rack("b", 2))
    taken = planned(world, gang)[1]
    occupy(world, taken, gpus=1)

    create_pods(world, gang, [0, 1])

    pods = world.wait_running(gang, 2)
    assert set(per_node(pods)) == {"a0", "a1", "a2"} - {taken}
    assert by_rank(pods) == planned(world, gang)
    assert evictions(world, gang) == 0


def test_with_no_room_anywhere_the_gang_is_requeued_before_any_pod_starts(world):
    world.set_policy(waiting={"retryBaseSeconds": 1})
    world.add_nodes(*rack("a", 2))
    gang = submit(world, manual_job("gang", WHOLE_NODE, 2))
    first = placement(world, gang)["plan"]
    wait_started(world, gang)
    occupy(world, "a0", gpus=1)

    create_pods(world, gang, [1])

    assert "node a0 has 7 nvidia.com/gpu free" in wait_warning(world, gang, "Requeued")["message"]
    assert all(map(is_gated, world.pods(gang)))
    world.add_nodes(*rack("b", 1))
    wait_next_plan(world, gang, first)
    assert sorted(planned(world, gang)) == ["a1", "b0"]


def test_a_gang_is_requeued_if_no_pod_of_it_runs_and_one_stays_unschedulable(world):
    world.set_policy(**QUICK)
    world.add_nodes(*gpu_nodes("n1", "n2"))
    gang = submit(world, manual_job("gang", template(gpus=8, schedulingGates=[HOLD]), 1))
    [held] = create_pods(world, gang, [0])
    world.wait(lambda: not is_gated(world.get("Pod", name_of(held))), "its pin")
    first, taken = placement(world, gang)["plan"], planned(world, gang)[0]
    occupy(world, taken, gpus=1)

    world.patch("Pod", name_of(held), {"spec": {"schedulingGates": None}})

    assert "is unschedulable" in wait_warning(world, gang, "Requeued")["message"]
    wait_next_plan(world, gang, first)
    assert taken not in planned(world, gang)


def test_a_plain_pod_whose_node_is_taken_is_never_deleted(world):
    world.set_policy(**QUICK)
    world.add_nodes(*gpu_nodes("n1"))
    single = submit(world, pod("single", template(gpus=8, restartPolicy="Never", schedulingGates=[HOLD])))
    world.wait(lambda: world.get("Pod", "single")["spec"]["schedulingGates"] == [HOLD], "admission")
    foreign = occupy(world, "n1", gpus=1)

    world.patch("Pod", "single", {"spec": {"schedulingGates": None}})

    assert "which has never run" in wait_warning(world, single, "Stuck")["message"]
    world.finish(foreign)
    assert world.wait_running(single, 1)[0]["metadata"]["uid"] == single["metadata"]["uid"]


def test_the_pod_of_a_lost_node_is_replaced_while_it_is_still_terminating(world):
    world.add_nodes(*rack("a", 3))
    gang = submit(world, job("gang", template(gpus=8, annotations={kwok.STOP_TIME: "1h"}), 2))
    kept, lost = world.wait_running(gang, 2)

    world.set_node_ready(node_of(lost), False)
    world.delete("Pod", name_of(lost))

    pods = world.wait_running(gang, 2)
    assert set(per_node(pods)) == {"a0", "a1", "a2"} - {node_of(lost)}
    assert name_of(kept) in map(name_of, pods) and world.get("Pod", name_of(lost))
    assert by_rank(pods) == planned(world, gang)


def test_a_gang_is_requeued_when_the_node_of_a_pinned_pod_is_gone(world):
    world.add_nodes(*gpu_nodes("n1", "n2"))
    gang = submit(world, job("gang", template(gpus=8, schedulingGates=[HOLD]), 2))
    world.wait(lambda: [p["spec"]["schedulingGates"] for p in world.pods(gang)] == [[HOLD]] * 2, "the pins")
    wait_metric(world, "muster_booked_slots", 2)

    world.delete("Node", "n2")

    assert "node n2 of pod" in wait_warning(world, gang, "Requeued")["message"]
    wait_metric(world, "muster_booked_slots", 0)


def test_pods_that_arrive_with_a_sidecar_are_moved_to_where_they_fit(world):
    world.add_nodes(*(node(f"n{i}", cpu=8) for i in range(4)))
    gang = submit(world, manual_job("gang", template(4), 4))
    assert len(set(planned(world, gang))) == 2

    create_pods(world, gang, range(4), [container(1, name="sidecar")])

    pods = world.wait_running(gang, 4)
    assert len(per_node(pods)) == 4 and by_rank(pods) == planned(world, gang)
    assert evictions(world, gang) == 0


def test_a_sidecar_that_forces_a_requeue_is_allowed_for_in_the_next_plan_even_after_a_restart(world):
    world.set_policy(waiting={"retryBaseSeconds": 1})
    world.add_nodes(*rack("a", 2, cpu=8))
    gang = submit(world, manual_job("gang", template(4), 4))
    first, sidecar = placement(world, gang)["plan"], [container(1, name="sidecar")]

    create_pods(world, gang, [0], sidecar)

    world.wait(lambda: evictions(world, gang), "the requeue")
    world.kill()
    assert placement(world, gang)["observedRequests"] == {"main": {"cpu": "5"}}
    world.delete("Pod", "", now=True)
    world.add_nodes(*rack("b", 2, cpu=10))
    world.start()
    wait_next_plan(world, gang, first)
    create_pods(world, gang, range(4), sidecar)
    assert per_node(world.wait_running(gang, 4)) == {"b0": 2, "b1": 2}


def test_kube_scheduler_takes_the_pinned_pods_of_a_spread_in_any_order(world):
    world.add_nodes(node("a1", zone="a"), node("b1", zone="b"))
    pods = template(labels={"app": "x"}, topologySpreadConstraints=[spread(ZONE, {"app": "x"})])
    gang = submit(world, manual_job("gang", pods, 6))
    wait_started(world, gang)
    nodes = planned(world, gang)

    create_pods(world, gang, [rank for rank, name in enumerate(nodes) if name == "a1"])

    assert per_node(world.wait_running(gang, 3)) == {"a1": 3}
    create_pods(world, gang, [rank for rank, name in enumerate(nodes) if name == "b1"])
    assert per_node(world.wait_running(gang, 6)) == {"a1": 3, "b1": 3}


def test_a_later_wave_is_released_only_once_the_earlier_is_bound(world):
    world.add_nodes(node("n1"))
    near = affinity(near=[affinity_term(HOSTNAME, {"role": "leader"})])
    leader = Role("leader", template(labels={"role": "leader"}, schedulingGates=[HOLD]))
    gang = submit(world, jobset("gang", Role("workers", template(affinity=near), 2), leader))

    def pinned_leader():
        leaders = world.list("Pod", "role=leader")
        return len(world.pods(gang)) == 3 and not is_gated(leaders[0]) and leaders[0]

    held = world.wait(pinned_leader, "the leader to be pinned")
    # A job that is submitted later and runs shows that the controller has had its chance.
    world.wait_running(submit(world, job("later")), 1)
    assert all(map(is_gated, world.list("Pod", f"{keys.KUEUE_PODSET}=workers")))

    world.patch("Pod", name_of(held), {"spec": {"schedulingGates": None}})
    world.wait_running(gang, 3)
    assert not [each for each in world.list("Event") if each["reason"] == "FailedScheduling"]


def test_a_node_that_kube_scheduler_refuses_for_an_unknown_cause_is_left_and_then_avoided(world):
    """Two pods on one node cannot both write to an iSCSI disk, and Muster does not know that."""
    disk = [
        {"name": "d", "iscsi": {"targetPortal": "127.0.0.1", "iqn": "iqn.2020-01.com.example:d", "lun": 0}}
    ]
    writer = template(gpus=4, volumes=disk)
    world.set_policy(**QUICK)
    world.add_nodes(*gpu_nodes("packed", "empty"))
    labels = FOREIGN | {keys.CLASS_LABEL: "batch"}
    world.wait_running(world.create(pod("foreign", writer, node="packed", labels=labels)), 1)

    first = submit(world, job("first", writer))

    assert node_of(world.wait_running(first, 1)[0]) == "empty"
    assert evictions(world, first) == 1
    (refusal,) = world.list("Refusal")
    assert refusal["spec"]["nodes"].keys() == {"packed"} and "no available disk" in refusal["spec"]["message"]

    world.delete("Job", "first")
    world.wait(lambda: not world.list("Placement") and len(world.list("Pod")) == 1, "the first job to go")
    world.restart()
    second = submit(world, job("second", writer))

    assert node_of(world.wait_running(second, 1)[0]) == "empty"
    assert evictions(world, second) == 0
