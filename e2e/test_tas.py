"""Muster's check on a flavor of Kueue's topology-aware scheduling, and what it needs Kueue to allow."""

from e2e.cluster.api import has_condition
from e2e.placing import (
    WHOLE_NODE,
    by_rank,
    evictions,
    name_of,
    node_of,
    occupy,
    planned,
    pod_group,
    submit,
    use_checks,
    wait_check,
    wait_workload,
)
from e2e.tas import add_nodes, assigned, use_tas
from tests.builders import HOSTNAME, RACK, affinity, affinity_term, job, template

APART = template(
    gpus=4, labels={"app": "x"}, affinity=affinity(apart=[affinity_term(HOSTNAME, {"app": "x"})])
)


def set_active(world, owner, active):
    world.patch("Workload", name_of(world.workload(owner)), {"spec": {"active": active}})


def test_kueue_pins_counts_replaces_and_clears_an_assignment_that_muster_has_rewritten(world):
    add_nodes(world, "a1", "a2", "a3")
    use_tas(world, checked=False)
    old = submit(world, job("old", WHOLE_NODE, 1))
    (before,) = world.wait_running(old, 1)

    use_checks(world, world.name)
    gang = submit(world, job("gang", APART, 2))  # Kueue puts both pods on one node

    nodes = by_rank(world.wait_running(gang, 2, timeout=20))
    assert nodes == assigned(world, gang) == planned(world, gang) and len(set(nodes)) == 2
    wait_check(world, old, "Ready", "already admitted")
    assert [pod["metadata"]["uid"] for pod in world.pods(old)] == [before["metadata"]["uid"]]

    # By its own choice, Kueue would still have a whole node to give.
    use_checks(world)
    whole = submit(world, job("whole", WHOLE_NODE, 1))
    world.wait(lambda: "allow to fit any of 1 pod" in str(world.workload(whole).get("status")), timeout=20)
    world.delete("Job", "whole")
    use_checks(world, world.name)
    wait_check(world, gang, "Ready")

    set_active(world, gang, False)
    world.wait(lambda: "admission" not in world.workload(gang)["status"], "Kueue to clear it", 20)
    world.wait(lambda: not world.pods(gang), "its pods to go")
    set_active(world, gang, True)
    lost, kept = world.wait_running(gang, 2, timeout=20)

    add_nodes(world, "a4")
    occupy(world, node_of(kept), gpus=4)
    world.delete("Node", node_of(lost))
    world.wait(lambda: "a4" in assigned(world, gang), "Kueue to replace the node", 20)
    assert world.get("Pod", name_of(kept)) and evictions(world, gang) == 1
    assert has_condition(world.workload(gang), "Admitted")


def test_where_kueue_chooses_only_racks_one_whose_free_room_is_in_pieces_is_replaced(world):
    add_nodes(world, "a1", "a2", "b1", "b2")
    use_tas(world, [RACK])
    for name in ("a1", "a2"):
        occupy(world, name, f"on-{name}", gpus=4)

    whole = submit(world, job("whole", WHOLE_NODE, 1))

    wait_workload(world, whole, "Admitted")
    assert assigned(world, whole, RACK) == ["b"]
    assert node_of(world.wait_running(whole, 1, timeout=20)[0]).startswith("b")
    world.wait(lambda: "turned down Kueue's own choice" in str(world.events(whole)), timeout=20)


def test_a_gang_that_kueue_would_start_in_part_waits_and_a_pod_group_is_moved_like_a_job(world):
    add_nodes(world, "a1")
    use_tas(world)
    gang = submit(world, job("gang", APART, 2))
    wait_check(world, gang, "Pending", "No room")
    assert not world.pods(gang)

    add_nodes(world, "a2")
    world.wait_running(gang, 2, timeout=20)
    add_nodes(world, "b1", "b2")
    group = pod_group(world, "group", APART, 2)

    assert {node_of(world.wait_running(pod, 1, timeout=20)[0]) for pod in group} == {"b1", "b2"}
