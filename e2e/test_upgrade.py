"""Today's Muster takes over what an earlier commit's real programs have left in a cluster.

Each case has its own world. It runs up to its `yield` under the old Muster, and from there under today's.
What it yields, if anything, is called in between, while only the old webhook runs.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.cluster.local import local_cluster, run_folder
from e2e.cluster.muster import INSTALL, LocalMuster
from e2e.cluster.objects import is_running
from e2e.cluster.site import REPOSITORY
from e2e.cluster.world import World
from e2e.placing import (
    WHOLE_NODE,
    by_rank,
    create_pods,
    gpu_nodes,
    is_gated,
    manual_job,
    metric,
    name_of,
    per_node,
    placement,
    planned,
    refusing,
    submit,
    wait_check,
)
from e2e.test_provisioning import PODS, REQUEST, SIZE, ours, provision, shape, wait_pending
from e2e.test_room import hold_of
from muster.api import keys
from tests.builders import RACK, deployment, job, node, template
from tests.grouped import member

OLD_COMMIT = "7ba56ffab82a18057e19265ce3298c9a995cd564"

pytestmark = pytest.mark.skipif(bool(os.environ.get("MUSTER_E2E_KIND")), reason="it runs local processes")


def uids(objects):
    return {obj["metadata"]["uid"] for obj in objects}


def gang_that_loses_a_pod(world):
    world.add_nodes(*gpu_nodes("a1", "a2", "a3", rack="a"), *gpu_nodes("a0", rack="other"))
    world.set_policy(topologyLevels=[RACK])
    in_one_rack = template(gpus=8, annotations={keys.REQUIRED_TOPOLOGY: RACK})
    gang = submit(world, manual_job("gang", in_one_rack, 2))
    _, lost = create_pods(world, gang, [0, 1])
    (spare,) = {"a1", "a2", "a3"} - set(per_node(world.wait_running(gang, 2)))
    before = placement(world, gang)
    yield

    first, second = before["podSets"][0]["nodes"]
    world.patch("Node", second, {"spec": {"unschedulable": True}})
    world.finish(lost, exit_code=1)
    world.wait_running(gang, 1)
    (new,) = create_pods(world, gang, [1])
    assert is_gated(new)
    assert by_rank(world.wait_running(gang, 2)) == planned(world, gang) == [first, spare]
    assert placement(world, gang)["plan"] == before["plan"]


def running_jobs(world):
    world.add_nodes(*gpu_nodes("f1", "f2", "f3"))
    world.set_policy(holds={"afterSeconds": 3600}, waiting={"keepQuotaSeconds": 3600})
    wide = submit(world, job("wide", WHOLE_NODE, 2))
    on_one_node = submit(world, job("on-one-node", template(gpus=4), 2))
    pods = world.wait_running(None, 4)
    waiting = submit(world, job("waiting", WHOLE_NODE, 3))
    wait_check(world, waiting, "Pending", "No room")
    yield

    world.finish(*pods)
    for done in (wide, on_one_node):
        world.wait_condition("Job", name_of(done), "Complete")
    world.wait_running(waiting, 3)


def service_and_group(world):
    world.add_nodes(node("b1", 4), node("b2", 4))
    service = submit(world, deployment("web", template(1, labels={"app": "web"}), 2))
    world.wait_running(service, 2)
    for name in ("first", "second"):
        world.create(member(name))
    world.wait_running(None, 4)
    yield

    world.patch("Deployment", "web", {"spec": {"replicas": 3}})
    world.create(member("extra"))
    world.wait_running(None, 6)


def gang_with_a_gated_pod(world):
    world.add_nodes(*gpu_nodes("c1", "c2", "c3"))
    gang = submit(world, manual_job("gang", WHOLE_NODE, 3))
    create_pods(world, gang, [0])
    world.wait_running(gang, 1)
    nodes = planned(world, gang)

    def leave_one_gated():
        assert all(map(is_gated, create_pods(world, gang, [1])))

    yield leave_one_gated

    world.wait_running(gang, 2)
    wait_check(world, submit(world, job("rival", WHOLE_NODE)), "Pending", "No room")
    create_pods(world, gang, [2])
    assert by_rank(world.wait_running(gang, 3)) == nodes


def gang_that_is_ready_and_not_admitted(world):
    world.add_nodes(*gpu_nodes("d1", "d2"))
    admitted = "object.status.?conditions.orValue([]).exists(c, c.type == 'Admitted' && c.status == 'True')"
    with refusing(world, "kueue.x-k8s.io", "workloads/status", admitted):
        gang = submit(world, job("gang", WHOLE_NODE, 2))
        wait_check(world, gang, "Ready")
        before = placement(world, gang)
        yield

        wait_check(world, submit(world, job("rival", WHOLE_NODE)), "Pending", "No room")
        assert not world.pods()
    # Any change ends Kueue's back-off.
    world.patch("Workload", name_of(world.workload(gang)), {"metadata": {"annotations": {"again": "now"}}})
    pods = world.wait_running(gang, 2)
    assert by_rank(pods) == before["podSets"][0]["nodes"]
    assert {pod["metadata"]["labels"][keys.PLAN_LABEL] for pod in pods} == {before["plan"]}


def gang_with_a_hold(world):
    world.add_nodes(*gpu_nodes("e1", "e2"))
    world.set_policy(holds={"afterSeconds": 0}, waiting={"keepQuotaSeconds": 3600})
    blocker = submit(world, job("blocker", WHOLE_NODE, labels={keys.KUEUE_MAX_EXECUTION: "1200"}))
    blocking = world.wait_running(blocker, 1)
    gang = submit(world, job("gang", WHOLE_NODE, 2))
    since = hold_of(world, gang)["since"]
    yield

    rival = submit(world, job("rival", WHOLE_NODE))
    wait_check(world, rival, "Pending", "is held for")
    assert hold_of(world, gang)["since"] == since
    world.finish(*blocking)
    world.wait_running(gang, 2)
    assert not world.pods(rival)


def order_for_nodes(world, method):
    size = method.lower()
    provision(world, method, shape(world, size))
    gang = submit(world, job("gang", WHOLE_NODE, 2))
    wait_check(world, gang, "Pending", f"(2 x {size})")

    def order():
        return uids(ours(world, REQUEST if method == REQUEST else "Pod"))

    before = world.wait(order, "the order") if method == REQUEST else uids(wait_pending(world, 2))
    yield

    orders = metric(world, "muster_workload_outcomes_total", outcome="nodes_ordered")
    later = submit(world, job("later", WHOLE_NODE))
    wait_check(world, later, "Pending", f"(3 x {size})")
    assert len(world.wait(lambda: order() - before, "an order for the later job")) == 1 and before < order()
    world.add_nodes(*gpu_nodes(*(f"{size}{i}" for i in range(3)), labels={SIZE: size}))
    world.wait_running(None, 3)
    world.wait(lambda: not order(), "the orders to end")
    assert metric(world, "muster_workload_outcomes_total", outcome="nodes_ordered") == orders + 1


def order_by_request(world):
    return order_for_nodes(world, REQUEST)


def order_by_pending_pods(world):
    return order_for_nodes(world, PODS)


CASES = [
    running_jobs,
    gang_that_loses_a_pod,
    service_and_group,
    gang_with_a_gated_pod,
    gang_that_is_ready_and_not_admitted,
    gang_with_a_hold,
    order_by_request,
    order_by_pending_pods,
]


@pytest.fixture(scope="module")
def old_source(tmp_path_factory):
    folder, parts = tmp_path_factory.mktemp("old"), ["controller", "webhooks", "config"]
    try:
        archive = subprocess.check_output(["git", "-C", REPOSITORY, "archive", OLD_COMMIT, *parts])
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"git cannot read commit {OLD_COMMIT:.7}; in a shallow clone, run git fetch --unshallow")
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


@pytest.fixture(scope="module")
def upgraded(old_source):
    """By case: its world, the rest of it, and the pods that ran under the old Muster."""
    with run_folder() as folder, local_cluster(folder) as site:
        muster = LocalMuster(site)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", f"{old_source}/controller:{old_source}/webhooks")
            where = [sys.executable, "-P", "-c", "import muster; print(muster.__file__)"]
            assert subprocess.check_output(where, text=True).startswith(str(old_source))
            muster.install(old_source / INSTALL.relative_to(REPOSITORY))
        worlds = {case: World(site, muster) for case in CASES}
        rests = {case: case(world) for case, world in worlds.items()}

        def begin(case):
            worlds[case].open()
            return next(rests[case])

        with ThreadPoolExecutor(len(CASES)) as pool:
            interludes = list(pool.map(begin, CASES))
        site.processes.stop(muster.process("controller"))
        for interlude in filter(None, interludes):
            interlude()
        site.processes.stop(muster.process("webhooks"))
        running = {case: uids(filter(is_running, world.pods())) for case, world in worlds.items()}
        muster.install()
        yield {case: (worlds[case], rests[case], running[case]) for case in CASES}


@pytest.mark.parametrize("case", CASES)
def test_it_goes_on_after_the_upgrade_with_no_pod_restarted(upgraded, case):
    world, rest, running = upgraded[case]

    next(rest, None)

    kept = uids(pod for pod in world.pods() if "deletionTimestamp" not in pod["metadata"])
    assert running <= kept
    evicted = [name_of(w) for w in world.list("Workload") if w["status"].get("schedulingStats")]
    assert all(name.startswith("job-rival-") for name in evicted)  # these have no room, and are parked
    assert '"level": "ERROR"' not in world.muster.log("controller").read_text()
