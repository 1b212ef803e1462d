"""What the tests under Kubeflow's operators share: a more urgent job, a lost node, and the doctor."""

from e2e.administering import doctor
from e2e.cluster.objects import is_running
from e2e.placing import WHOLE_NODE, gpu_nodes, priority
from tests.builders import job

PATIENCE = 180
"""Seconds. An operator backs off after a conflict, and spark-submit starts a JVM."""


def add_rack(world, rack, size):
    """Nodes are called after their rack: a0, a1, b0 and so on."""
    world.add_nodes(*gpu_nodes(*(f"{rack}{i}" for i in range(size)), zone="z", block="k", rack=rack))


def submit_urgent(world):
    """A Job that may preempt for a whole node."""
    world.patch("ClusterQueue", world.name, {"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}})
    return world.create(job("urgent", WHOLE_NODE, 1, labels=priority(world, 9)))


def wait_preempted(world, victim, urgent):
    """Gives the urgent Job's pods, once they run and the victim has none."""
    pods = world.wait_running(urgent, 1, PATIENCE)
    world.wait(lambda: not world.pods(victim), "the victim's pods to go", PATIENCE)
    return pods


def lose(world, name, how):
    if how == "drained":
        world.site.kubectl("drain", name, "--delete-emptydir-data", "--timeout=120s")
    else:
        world.delete("Node", name)


def wait_running_without(world, owner, count, *lost):
    def moved():
        pods = [pod for pod in world.pods(owner) if is_running(pod)]
        return len(pods) == count and not any(pod["spec"]["nodeName"] in lost for pod in pods) and pods

    return world.wait(moved, f"{count} pods to run, and none on {lost}", PATIENCE)


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def assert_doctor_checks(world, install):
    """`install` is the objects that an operator ships. Its Deployment is made with no replicas."""
    shipped = next(obj for obj in install if obj["kind"] == "Deployment")
    shipped = shipped | {"metadata": {"name": "operator"}, "spec": shipped["spec"] | {"replicas": 0}}
    world.apply(shipped)
    assert "operators" not in doctor(world.site.kubeconfig)[1]

    [container] = shipped["spec"]["template"]["spec"]["containers"]
    container["image"] = container["image"].partition(":")[0] + ":0.7.0"
    world.apply(shipped)
    code, faults = doctor(world.site.kubeconfig)
    assert (
        code == 1 and faults["operators"].startswith("error") and "v0.7.0 is too old" in faults["operators"]
    )
    world.delete("Deployment", "operator")
