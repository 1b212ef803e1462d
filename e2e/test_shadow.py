"""In shadow mode Kueue and kube-scheduler do as they would alone, and Muster says what it would have done."""

import pytest

from e2e.cluster.muster import LocalMuster
from e2e.placing import (
    WHOLE_NODE,
    by_rank,
    create_pods,
    gpu_nodes,
    manual_job,
    metric,
    name_of,
    occupy,
    per_node,
    planned,
    submit,
    use_checks,
    wait_check,
    wait_metric,
    wait_started,
)
from e2e.tas import KUEUES_REQUIRED, add_nodes, use_tas
from muster.api import keys
from tests.builders import RACK, deployment, job, template


@pytest.fixture
def go_shadow(world):
    if not isinstance(world.muster, LocalMuster):
        pytest.skip("it restarts a local process with another flag")

    def switch():
        world.kill()
        world.muster.start("controller", 0, "--shadow")
        wait_metric(world, "muster_leader", 1)

    yield switch
    world.kill()


def report(world, obj):
    return world.wait(lambda: [e["message"] for e in world.events(obj) if e["reason"] == "ShadowPlan"])[0]


def test_it_reports_on_a_queue_without_the_check_and_changes_nothing(world, go_shadow):
    use_checks(world)
    world.add_nodes(*gpu_nodes("n1", "n2", "n3", "n4", zone="z"))
    go_shadow()

    sweep = submit(world, job("sweep", template(gpus=1), 8))
    pods = world.wait_running(sweep, 8)

    assert len(per_node(pods)) == 4
    assert report(world, sweep).startswith("It runs on 4 nodes in 1 zone; Muster would have used 1 node in")
    assert metric(world, "muster_shadow_comparisons_total", result="tighter") == 1
    (replica,) = world.wait_running(submit(world, deployment("api", template(), 1)), 1)
    assert "Muster would have used 1 node" in report(world, replica)
    assert not world.list("Placement") and metric(world, "muster_api_writes_total") == 0


def test_it_compares_the_choice_of_kueues_topology_aware_scheduling_with_its_own(world, go_shadow):
    add_nodes(world, "a1", "a2", "b1", "b2")
    use_tas(world, checked=False)
    for name in ("a1", "a2"):
        occupy(world, name, f"on-{name}", gpus=4)
    go_shadow()

    sweep = submit(world, job("sweep", template(gpus=4, annotations={KUEUES_REQUIRED: RACK}), 2))

    told = report(world, sweep)
    assert told.startswith("It runs on 2 nodes in 1 rack") and told.endswith(("1 zone (b1)", "1 zone (b2)"))
    assert metric(world, "muster_api_writes_total") == 0


def test_a_check_is_waved_through_and_an_earlier_plan_is_still_carried_out(world, go_shadow):
    world.set_policy(repairTimeoutSeconds=5)
    world.add_nodes(*gpu_nodes("n1", "n2"))
    earlier = submit(world, manual_job("earlier", WHOLE_NODE, 2))
    wait_started(world, earlier)
    go_shadow()
    create_pods(world, earlier, [0, 1])
    assert by_rank(world.wait_running(earlier, 2)) == planned(world, earlier)
    world.add_nodes(*gpu_nodes("n3", "n4"))
    occupy(world, "n3", gpus=1)

    gang = submit(world, job("gang", WHOLE_NODE, 2))

    assert "podSetUpdates" not in wait_check(world, gang, "Ready", "shadow mode")
    assert report(world, gang).startswith("1 of its 2 pods are bound; Muster would have kept it suspended")
    assert not any(keys.PLAN_LABEL in pod["metadata"]["labels"] for pod in world.pods(gang))
    assert list(map(name_of, world.list("Placement"))) == [name_of(world.workload(earlier))]
