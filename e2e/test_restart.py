"""The controller is killed at each point of a job's way, rebuilds its bookings, and carries on."""

from e2e.placing import (
    INDEX,
    WHOLE_NODE,
    by_rank,
    create_pods,
    evictions,
    gpu_nodes,
    is_gated,
    manual_job,
    metric,
    name_of,
    occupy,
    placement,
    planned,
    refusing,
    submit,
    wait_check,
    wait_metric,
    wait_started,
    wait_warning,
)
from tests.builders import job, template


def assert_no_room_for(world, rival):
    wait_check(world, submit(world, rival), "Pending", "No room")


def test_killed_at_every_point_of_one_gangs_way(world):
    world.add_nodes(*gpu_nodes("n1", "n2", "n3"))
    ready = "object.status.?admissionChecks.orValue([]).exists(check, check.state == 'Ready')"
    last_pin = f"object.metadata.labels['{INDEX}'] == '2' && !has(object.spec.schedulingGates)"

    # The Placement is stored, and the check is not yet Ready.
    with refusing(world, "kueue.x-k8s.io", "workloads/status", ready):
        gang = submit(world, manual_job("gang", WHOLE_NODE, 3))
        first = placement(world, gang)
        world.wait(lambda: metric(world, "muster_api_writes_total", kind="Workload", result="error"))
        world.kill()
    rival = submit(world, job("rival", WHOLE_NODE))
    world.start()
    wait_check(world, rival, "Pending", "No room")

    # It is admitted; one pod is created while the controller is down, and the others do not exist yet.
    wait_started(world, gang)
    world.kill()
    create_pods(world, gang, [1])
    world.start()
    world.wait_running(gang, 1)
    wait_metric(world, "muster_booked_slots", 2)

    # Some pods are bound, and one is still gated.
    with refusing(world, "", "pods", last_pin):
        _, last = create_pods(world, gang, [0, 2])
        world.wait_running(gang, 2)
        world.kill()
        assert is_gated(world.get("Pod", name_of(last)))
    world.start()

    assert by_rank(world.wait_running(gang, 3)) == first["podSets"][0]["nodes"]
    world.wait(lambda: "started" in placement(world, gang), "its start to be stored")
    assert placement(world, gang) == first | {"started": True, "revision": first["revision"] + 1}
    assert evictions(world, gang) == 0 and not world.pods(rival)


def test_a_refused_write_is_repeated(world):
    world.add_nodes(*gpu_nodes("n1", "n2"))
    failures = metric(world, "muster_api_writes_total", kind="Pod", result="error")

    with refusing(world, "", "pods", "!has(object.spec.schedulingGates)"):
        gang = submit(world, job("gang", WHOLE_NODE, 2))
        world.wait(lambda: metric(world, "muster_api_writes_total", kind="Pod", result="error") > failures)

    assert by_rank(world.wait_running(gang, 2)) == planned(world, gang)


def test_a_gang_whose_repaired_placement_is_refused_is_requeued(world):
    world.set_policy(repairTimeoutSeconds=2)
    world.add_nodes(*gpu_nodes("n1", "n2", "n3"))
    gang = submit(world, manual_job("gang", WHOLE_NODE, 2))
    wait_started(world, gang)
    occupy(world, planned(world, gang)[0], gpus=1)

    with refusing(world, "muster.dev", "placements", "true"):
        create_pods(world, gang, [0, 1])
        assert "does not take its Placement" in wait_warning(world, gang, "Requeued")["message"]
        world.wait(lambda: evictions(world, gang), "the eviction")
        assert all(map(is_gated, world.pods(gang)))


def test_a_booking_keeps_its_host_port_across_a_restart(world):
    world.add_nodes(*gpu_nodes("n1"))
    wait_started(world, submit(world, manual_job("gang", template(ports=[8080]), 1)))

    world.restart()

    assert_no_room_for(world, job("same-port", template(ports=[8080])))
    world.wait_running(submit(world, job("other-port", template(ports=[8081]))), 1)


def test_a_placement_that_was_deleted_meanwhile_is_rebuilt_from_the_pods(world):
    world.add_nodes(*gpu_nodes("n1", "n2"))
    gang = submit(world, manual_job("gang", WHOLE_NODE, 2))
    create_pods(world, gang, [1])
    world.wait_running(gang, 1)
    before = planned(world, gang)
    world.kill()
    world.delete("Placement", name_of(world.workload(gang)))
    create_pods(world, gang, [0])

    world.start()

    assert by_rank(world.wait_running(gang, 2)) == planned(world, gang) == before
    assert evictions(world, gang) == 0
