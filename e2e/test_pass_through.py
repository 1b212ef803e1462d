"""What another cluster runs, and a pod that no plan knows, are not held up."""

from e2e.cluster.api import manifest
from e2e.placing import (
    is_gated,
    name_of,
    submit,
    wait_check,
    wait_warning,
    wait_workload,
)
from muster.api import keys
from tests.builders import RACK, Role, job, node, pod, template, workload


def test_a_workload_that_multikueue_sends_elsewhere(world):
    """No worker cluster exists here, so the test takes the part of Kueue's scheduler and reserves."""
    name, spec = f"{world.name}-multi", {"controllerName": "kueue.x-k8s.io/multikueue"}
    world.apply(manifest(keys.KUEUE_API_VERSION, "AdmissionCheck", name, spec=spec))
    strategy = {"admissionChecks": [{"name": world.name}, {"name": name}]}
    world.patch("ClusterQueue", world.name, {"spec": {"admissionChecksStrategy": strategy}})
    world.wait_condition("ClusterQueue", world.name, "Active", "False")
    remote = submit(
        world,
        job(
            "remote",
            template(annotations={keys.REQUIRED_TOPOLOGY: RACK}),
            spec={"managedBy": spec["controllerName"]},
        ),
    )
    wait_workload(world, remote, "QuotaReserved", "False")

    reserved = workload("remote", Role("main", template()), queue=world.queue, flavor=world.name)["status"]
    world.patch("Workload", name_of(world.workload(remote)), {"status": reserved}, "status")

    check = wait_check(world, remote, "Ready", "Passed through unpinned: MultiKueue")
    assert "podSetUpdates" not in check and not world.list("Placement")
    assert keys.REQUIRED_TOPOLOGY in wait_warning(world, remote, "TopologyNotPlanned")["message"]


def test_a_gated_pod_that_no_plan_knows(world):
    world.add_nodes(node("n1"))

    orphan = world.create(pod("orphan", template(schedulingGates=[{"name": keys.GATE}])))

    assert is_gated(orphan)
    world.wait_running(orphan, 1)
