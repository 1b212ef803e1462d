"""The admission check contract with Kueue, and its races."""

import pytest

from e2e.cluster.api import has_condition, manifest
from e2e.cluster.world import QUOTA, WORLD_LABEL
from e2e.placing import (
    WHOLE_NODE,
    add_check,
    by_rank,
    evictions,
    gpu_nodes,
    is_gated,
    name_of,
    node_of,
    per_node,
    placement,
    planned,
    plans,
    pod_group,
    set_check,
    submit,
    use_checks,
    wait_check,
    wait_warning,
    wait_workload,
)
from muster.api import keys
from tests.builders import GPU, HOSTNAME, RACK, ZONE, job, node, pod, template


def stale_ready(node_name):
    update = {"name": "main", "nodeSelector": {HOSTNAME: node_name}, "labels": {keys.PLAN_LABEL: "earlier"}}
    return {"state": "Ready", "podSetUpdates": [update]}


def test_a_check_is_active_only_while_its_parameters_make_sense(world):
    def create(suffix, **parameters):
        spec = {"controllerName": keys.CONTROLLER_NAME, "parameters": parameters}
        name = name_of(world.apply(manifest(keys.KUEUE_API_VERSION, "AdmissionCheck", suffix, spec=spec)))
        return world.wait_condition("AdmissionCheck", name, "Active", "False")["status"]["conditions"][0]

    late = f"{world.name}-late"
    wrong = create(f"{world.name}-wrong", apiGroup="example.com", kind="Other", name=world.name)
    missing = create(late, apiGroup=keys.GROUP, kind="PlacementPolicy", name=late)
    assert "must name a PlacementPolicy" in wrong["message"]
    assert f"PlacementPolicy {late}, which does not exist" in missing["message"]

    world.apply(manifest(keys.API_VERSION, "PlacementPolicy", late, spec={}))
    world.wait_condition("AdmissionCheck", late, "Active")
    world.delete("PlacementPolicy", late)
    world.wait_condition("AdmissionCheck", late, "Active", "False")


@pytest.mark.parametrize("leftover", [stale_ready("gone"), {"state": "Retry"}], ids=["Ready", "Retry"])
def test_an_answer_without_a_reservation_is_taken_back(world, leftover):
    world.add_nodes(*gpu_nodes("n1"))
    world.set_quota(QUOTA | {GPU: 0})
    gang = submit(world, job("gang", WHOLE_NODE))

    set_check(world, gang, **leftover)

    assert "podSetUpdates" not in wait_check(world, gang, "Pending", "Waiting for quota")
    world.set_quota(QUOTA)
    assert per_node(world.wait_running(gang, 1)) == {"n1": 1}
    assert evictions(world, gang) == 0


def test_a_job_admitted_on_a_stale_ready_is_requeued(world):
    world.add_nodes(*gpu_nodes("n1"), node("small"))
    world.set_policy(waiting={"retryBaseSeconds": 1})
    world.kill()
    gang = submit(world, job("gang", WHOLE_NODE))
    set_check(world, gang, **stale_ready("small"))
    wait_workload(world, gang, "Admitted")

    world.start()

    assert per_node(world.wait_running(gang, 1)) == {"n1": 1}
    assert "earlier reservation" in wait_warning(world, gang, "Requeued")["message"]


def test_after_an_eviction_the_old_updates_give_way_to_a_new_plan(world):
    world.add_nodes(*gpu_nodes("old"))
    gang = submit(world, job("gang", WHOLE_NODE))
    world.wait_running(gang, 1)
    workload, first = name_of(world.workload(gang)), placement(world, gang)

    world.patch("Workload", workload, {"spec": {"active": False}})
    world.wait(lambda: not world.get("Placement", workload)["spec"]["podSets"], "the plan to end")
    world.wait(lambda: "podSetUpdates" not in world.check(gang), "the old updates to go")
    world.patch("Node", "old", {"spec": {"unschedulable": True}})
    world.add_nodes(*gpu_nodes("new"))
    world.patch("Workload", workload, {"spec": {"active": True}})

    world.wait(lambda: [node_of(each) for each in world.pods(gang)] == ["new"], "the job to move")
    assert placement(world, gang)["plan"] != first["plan"]


def test_adding_and_removing_the_check_disturbs_no_running_job(world):
    world.add_nodes(*gpu_nodes("n1", "n2", "n3"))
    use_checks(world)
    before = submit(world, job("before", WHOLE_NODE))
    (running,) = world.wait_running(before, 1)

    use_checks(world, world.name)
    assert "podSetUpdates" not in wait_check(world, before, "Ready", "already admitted")
    during = submit(world, job("during", WHOLE_NODE, 2))
    world.wait_running(during, 2)

    use_checks(world)
    world.wait(
        lambda: (
            not world.check(during) and not any(each["spec"]["podSets"] for each in world.list("Placement"))
        ),
        "the check and plan to go",
    )
    assert name_of(world.wait_running(before, 1)[0]) == name_of(running)
    assert evictions(world, before) == evictions(world, during) == 0


def test_a_pod_group_admitted_without_the_check_is_not_left_gated(world):
    world.add_nodes(node("n1"))
    world.set_quota(QUOTA | {"cpu": 0})
    members = pod_group(world, "group", template(), 2)
    assert all(map(is_gated, members))

    use_checks(world)
    groups = world.get("ClusterQueue", world.name)["spec"]["resourceGroups"]
    groups[0]["flavors"][0]["resources"][0]["nominalQuota"] = 2
    world.patch("ClusterQueue", world.name, {"spec": {"resourceGroups": groups}})

    assert not any(keys.PLAN_LABEL in each["metadata"]["labels"] for each in world.wait_running(None, 2))


def test_the_plan_agrees_with_the_template_the_flavor_and_another_check(world):
    racks = [(zone, rack) for zone in "ab" for rack in ("r1", "r2")]
    world.add_nodes(
        *(n for z, r in racks for n in gpu_nodes(z + r + "x", z + r + "y", zone=z, block="b", rack=r))
    )
    world.patch("ResourceFlavor", world.name, {"spec": {"nodeLabels": {"example.com/block": "b"}}})
    other = add_check(world, "other", "example.com/other")
    use_checks(world, world.name, other)
    gang = submit(world, job("gang", template(gpus=8, nodeSelector={ZONE: "b"}), 2))
    wait_check(world, gang, "Pending", f"Waiting for AdmissionCheck {other}")
    assert not plans(world)

    update = {"name": "main", "nodeSelector": {RACK: "r2"}}
    set_check(world, gang, other, state="Ready", podSetUpdates=[update])

    pods = world.wait_running(gang, 2)
    assert per_node(pods) == {"br2x": 1, "br2y": 1}
    assert pods[0]["spec"]["nodeSelector"][WORLD_LABEL] == world.name


def test_two_checks_of_musters_make_one_plan(world):
    world.add_nodes(*gpu_nodes("n1", "n2"))
    use_checks(world, world.name, add_check(world, "second"))

    gang = submit(world, job("gang", WHOLE_NODE, 2))

    assert by_rank(world.wait_running(gang, 2)) == planned(world, gang)
    checks = world.workload(gang)["status"]["admissionChecks"]
    assert ["podSetUpdates" in each for each in checks] == [True, False]


def test_a_gang_without_room_gives_its_quota_to_the_next(world):
    world.add_nodes(*gpu_nodes("n1"))
    world.set_policy(waiting={"keepQuotaSeconds": 2})
    world.set_quota(QUOTA | {GPU: 16})
    large = submit(world, job("large", WHOLE_NODE, 2))
    wait_workload(world, large, "QuotaReserved")
    small = submit(world, job("small", template(gpus=1)))

    (running,) = world.wait_running(small, 1)

    wait_check(world, large, "Pending", "No room")
    assert keys.PARKED in world.workload(large)["metadata"]["labels"]
    world.add_nodes(*gpu_nodes("n2"))
    world.finish(running)
    world.wait_running(large, 2)


def test_a_plain_pod_outlives_giving_its_quota_back(world):
    single = submit(world, pod("single", template(restartPolicy="Never")))
    world.wait(lambda: evictions(world, single), "it to be parked")

    world.add_nodes(node("n1"))

    assert world.wait_running(single, 1)[0]["metadata"]["uid"] == single["metadata"]["uid"]


def test_an_annotation_that_cannot_be_planned_is_reported_on_its_workload_and_disturbs_no_other(world):
    world.add_nodes(*gpu_nodes("n1", "n2", zone="z", block="b", rack="r"))
    slices = {keys.SLICE_TOPOLOGY: "example.com/rak", keys.SLICE_SIZE: "2"}

    bad = submit(world, job("bad", template(annotations=slices), 2))
    good = submit(world, job("good", WHOLE_NODE, 2))

    world.wait_running(good, 2)
    assert keys.SLICE_TOPOLOGY in wait_check(world, bad, "Pending", "Cannot plan")["message"]
    assert "example.com/rak" in wait_warning(world, bad, "CannotPlan")["message"]
    assert not world.pods(bad) and not has_condition(world.workload(bad), "Finished")
