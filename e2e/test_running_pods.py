"""Muster and kube-scheduler agree on the room that running pods hold."""

from e2e.placing import submit, wait_check
from tests.builders import job, node, pod, template


def test_a_huge_limit_frees_no_room_and_an_infeasible_resize_takes_none(world):
    outside = f"{world.name}-outside"
    world.add_namespace(outside, enabled=False)
    world.add_nodes(node("n1", cpu=8))
    world.apply(pod("huge", template(3, "1Gi", limits={"memory": "100E"}), node="n1", namespace=outside))
    world.apply(pod("growing", template(100), node="n1", namespace=outside))

    def statuses():
        return world.api.get("Pod", "growing", outside)["status"].get("containerStatuses")

    (status,) = world.wait(statuses, "it to run")
    refused = {  # as a kubelet reports a resize from 2 CPUs
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}],
        "containerStatuses": [status | {"resources": {"requests": {"cpu": "2"}}}],
    }
    world.api.patch("Pod", "growing", {"status": refused}, outside, "status")

    world.wait_running(submit(world, job("fits", template(3))), 1)
    wait_check(world, submit(world, job("too-much", template(1))), "Pending", "No room")
