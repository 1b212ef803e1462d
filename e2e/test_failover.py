"""Two controllers and one Lease, and an API server that does not answer as it should."""

import asyncio
import signal
import sys
import time
from itertools import cycle

import pytest
from prometheus_client.parser import text_string_to_metric_families

from e2e.cluster.api import answers, read_yaml
from e2e.cluster.muster import NAMESPACE, LocalMuster, account_kubeconfig
from e2e.history import audit, recording
from e2e.placing import (
    WHOLE_NODE,
    by_rank,
    create_pods,
    evictions,
    gpu_nodes,
    manual_job,
    planned,
    plans,
    submit,
    wait_check,
    wait_started,
    wait_workload,
)
from e2e.proxy import Proxy
from muster.kube.connection import connect
from muster.kube.lease import Lease
from muster.kube.resources import LEASES, PLACEMENTS, WORKLOADS
from tests.builders import job, template

ALL_PODS = "/api/v1/pods"


@pytest.fixture
def muster(world):
    if not isinstance(world.muster, LocalMuster):
        pytest.skip("it sends signals to local processes")
    yield world.muster
    for replica in (1, 0):  # a clean end frees the Lease for the next test's controller
        if world.site.processes.pid(name := world.muster.process("controller", replica)):
            world.site.processes.signal(name, signal.SIGCONT)
            if replica == 1 or not leads(world, 0):
                world.site.processes.stop(name)


@pytest.fixture
def proxy(world, muster):
    """The controller's only way to the API server."""
    site, name = world.site, muster.process("controller")
    site.processes.stop(name)
    with Proxy(site).running() as proxy:
        (direct,) = read_yaml(site.folder / "muster-controller.kubeconfig")
        token = direct["users"][0]["user"]["token"]
        kubeconfig = site.write_kubeconfig(site.folder / "proxied.kubeconfig", proxy.url, token)
        muster.start("controller", 0, "--kubeconfig", kubeconfig)
        world.wait(lambda: leads(world, 0), "it to lead")
        yield proxy
        proxy.fault = lambda method, path: None
        site.processes.stop(name)


def value(world, replica, name):
    families = text_string_to_metric_families(world.muster.metrics(replica))
    return sum(each.value for family in families for each in family.samples if each.name == name)


def leads(world, replica):
    return value(world, replica, "muster_leader") == 1


def holder(world):
    return world.api.get("Lease", "muster-controller", NAMESPACE)["spec"].get("holderIdentity", "")


def booked_gang(world):
    """A gang that has both nodes, and no pods yet: only its bookings keep others out."""
    world.add_nodes(*gpu_nodes("n1", "n2"))
    gang = submit(world, manual_job("gang", WHOLE_NODE, 2))
    wait_started(world, gang)
    return gang


def assert_bookings_hold(world, gang, rival):
    wait_check(world, rival, "Pending", "No room")
    before = planned(world, gang)
    create_pods(world, gang, [0, 1])
    assert by_rank(world.wait_running(gang, 2)) == before
    assert evictions(world, gang) == 0 and not world.pods(rival)


@pytest.mark.parametrize("is_behind", [False, True])
def test_a_clean_shutdown_hands_over_to_a_standby_that_lists_only_if_it_is_behind(
    world, muster, proxy, is_behind
):
    processes, standby = world.site.processes, muster.process("controller")
    processes.stop(standby)
    muster.start("controller", 1)
    world.wait(lambda: leads(world, 1), "the other to lead")
    processes.start_again(standby)
    world.wait(lambda: answers(f"{muster.url('controller')}/readyz"), "it to stand by")
    proxy.silenced = {PLACEMENTS.path(), WORKLOADS.path()} if is_behind else set()
    gang = booked_gang(world)
    assert not leads(world, 0) and value(world, 0, "muster_api_writes_total") == 0
    first, proxy.silenced, calls = holder(world), set(), len(proxy.calls)

    assert processes.stop(muster.process("controller", 1)) == 0

    assert holder(world) != first
    assert_bookings_hold(world, gang, submit(world, job("rival", WHOLE_NODE)))
    assert holder(world).startswith("muster-controller_")
    assert any(c.path == PLACEMENTS.path() and not c.is_watch for c in proxy.calls[calls:]) == is_behind


def test_a_leader_that_wakes_from_a_pause_writes_nothing_and_becomes_the_standby(world, muster):
    muster.start("controller", 1)
    world.add_nodes(*gpu_nodes("n1"))
    rival = submit(world, job("rival", WHOLE_NODE, 2))
    wait_check(world, rival, "Pending", "No room")
    world.wait(lambda: world.events(rival), "its last write")
    sleeper = muster.process("controller")
    writes = value(world, 0, "muster_api_writes_total")

    # What it has to read when it wakes begins with room for the rival, which by then is another gang's.
    world.site.processes.signal(sleeper, signal.SIGSTOP)
    world.add_nodes(*gpu_nodes("n2"))
    world.apply(
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": world.name},
            "value": 9,
        }
    )
    gang = submit(world, manual_job("gang", template(gpus=8, priorityClassName=world.name), 2))
    wait_started(world, gang)
    world.site.processes.signal(sleeper, signal.SIGCONT)

    world.wait(lambda: "lost the lead" in muster.log("controller").read_text(), "it to notice")
    world.wait(lambda: value(world, 0, "muster_cache_synced") == value(world, 1, "muster_cache_synced"))
    assert not leads(world, 0) and value(world, 0, "muster_api_writes_total") == writes

    world.site.processes.stop(muster.process("controller", 1))
    world.wait(lambda: leads(world, 0), "it to lead again")
    assert holder(world).startswith("muster-controller_")
    assert_bookings_hold(world, gang, rival)


def test_a_leader_whose_core_hangs_gives_up_the_lease_and_fails_its_probe(world, muster):
    processes, name, url = world.site.processes, muster.process("controller"), muster.url("controller")
    processes.stop(name)
    command = [
        sys.executable,
        "-m",
        "e2e.hanging_core",
        "controller",
        "--listen",
        url.removeprefix("http://"),
    ]
    processes.start(name, [*command, "--kubeconfig", account_kubeconfig(world.site, "muster-controller")])
    try:
        world.wait(lambda: answers(f"{url}/readyz") and leads(world, 0), "it to lead")
        muster.start("controller", 1)
        gang = booked_gang(world)  # that solve is slow, and no hang
        assert leads(world, 0) and answers(f"{url}/healthz")

        rival = submit(world, job("hangs", WHOLE_NODE))

        world.wait(lambda: leads(world, 1), "the standby to lead")
        assert_bookings_hold(world, gang, rival)
        assert not (leads(world, 0) or answers(f"{url}/healthz") or answers(f"{url}/readyz"))
        assert "in plan_or_hang" in muster.log("controller").read_text()
    finally:
        status = processes.stop(name)
        muster.start("controller")
    assert status == 1


async def test_a_lease_that_is_emptied_is_waited_out_like_one_that_is_held(world):
    metadata, gained = {"namespace": NAMESPACE, "name": world.name}, asyncio.Event()
    async with connect(world.site.kubeconfig) as client:
        held = {"holderIdentity": "other", "leaseDurationSeconds": 2}
        stored, began = await client.create(LEASES, {"metadata": metadata, "spec": held}), time.monotonic()
        read = client.get

        async def read_and_then_empty(*arguments):
            client.get = read
            lease = await read(*arguments)
            await client.replace(LEASES, stored | {"spec": {}})
            return lease

        client.get = read_and_then_empty
        standing = asyncio.create_task(Lease(client, NAMESPACE, world.name).run(gained.set))
        await asyncio.wait_for(gained.wait(), 60)
        standing.cancel()
        await client.delete(LEASES, world.name, NAMESPACE)

    assert time.monotonic() - began >= 2


async def test_a_standby_takes_a_released_lease_without_waiting_for_its_next_look(world, muster, monkeypatch):
    monkeypatch.setattr("muster.kube.lease._POLL_SECONDS", 3600)
    world.site.processes.stop(muster.process("controller"))
    kubeconfig = account_kubeconfig(world.site, "muster-controller")
    led, watching, gained = asyncio.Event(), asyncio.Event(), asyncio.Event()
    async with connect(kubeconfig) as client, asyncio.timeout(60):
        leader, standby = (Lease(client, NAMESPACE, "muster-controller") for _ in range(2))
        leading = asyncio.create_task(leader.run(led.set))
        await led.wait()
        watch = client.watch

        async def watch_and_tell(*arguments, **options):
            async for event in watch(*arguments, **options):
                if event[0] == "MODIFIED":  # a renewal, so the standby's one look is long past
                    watching.set()
                yield event

        client.watch = watch_and_tell
        standing = asyncio.create_task(standby.run(gained.set))
        await watching.wait()
        leading.cancel()
        await leader.release({"Placement": 7})

        await gained.wait()
        standing.cancel()
        await standby.release({})

    assert standby.handed_over == {"Placement": 7}


async def test_what_a_leader_hands_over_is_for_its_successor_alone(world):
    async def take():
        lease, gained = Lease(client, NAMESPACE, world.name, "pod"), asyncio.Event()
        standing = asyncio.create_task(lease.run(gained.set))
        await asyncio.wait_for(gained.wait(), 60)
        standing.cancel()
        return lease

    async with connect(world.site.kubeconfig) as client:
        await (await take()).release({"Placement": 7})
        successor, after_its_crash = await take(), await take()
        await client.delete(LEASES, world.name, NAMESPACE)

    assert (successor.handed_over, after_its_crash.handed_over) == ({"Placement": 7}, {})


def test_a_leader_that_cannot_renew_writes_nothing_until_it_can(world, proxy):
    world.add_nodes(*gpu_nodes("n1", "n2"))
    first = holder(world)

    proxy.fault = lambda method, path: "error" if "/leases" in path else None
    world.wait(lambda: not leads(world, 0), "it to stop")
    before, gang = proxy.writes(), submit(world, job("gang", WHOLE_NODE, 2))
    wait_workload(world, gang, "QuotaReserved")
    tries = len(proxy.calls)
    world.wait(lambda: sum(bool(each.fault) for each in proxy.calls[tries:]) >= 3, "three more tries")
    assert proxy.writes() == before

    proxy.fault = lambda method, path: None
    assert by_rank(world.wait_running(gang, 2)) == planned(world, gang)
    assert holder(world) == first


def test_errors_throttling_and_lost_answers_lose_nothing(world, proxy):
    world.add_nodes(*gpu_nodes(*(f"n{i}" for i in range(8))))
    faults = ["throttle", None, "error", None, None, "lose", None]
    turns = cycle(faults)
    proxy.fault = lambda method, path: None if method == "GET" or "/leases" in path else next(turns)

    with recording(world) as changes:
        gangs = [submit(world, job(f"gang-{i}", WHOLE_NODE, 2)) for i in range(4)]
        world.wait_running(None, 8, timeout=120)

    assert audit(changes, gpus_per_pod=8, gpus_per_node=8) == ([], 8)
    assert [evictions(world, gang) for gang in gangs] == [0] * 4
    assert {each.fault for each in proxy.writes()} == set(faults)


def test_a_throttled_write_waits_as_long_as_it_is_told(world, proxy):
    world.add_nodes(*gpu_nodes("n1"))
    turns = iter(["throttle"])
    proxy.fault = lambda method, path: (
        next(turns, None) if method == "POST" and "placements" in path else None
    )

    world.wait_running(submit(world, job("single")), 1)

    throttled, repeated = (each for each in proxy.writes() if "placements" in each.path)
    assert repeated.at - throttled.at >= 2


def test_no_gang_is_planned_on_nodes_that_are_not_being_watched(world, proxy):
    world.add_nodes(*gpu_nodes("n1"))
    world.wait(lambda: value(world, 0, "muster_free_accelerators") == 8, "it to see the node")
    proxy.fault = lambda method, path: "error" if path == "/api/v1/nodes" else None
    proxy.hang_up()
    world.wait(lambda: any(each.fault for each in proxy.calls), "the watch to fail")
    world.patch("Node", "n1", {"spec": {"unschedulable": True}})

    gang = submit(world, job("gang", WHOLE_NODE))
    world.wait(lambda: value(world, 0, "muster_batch_backlog") == 1, "it to be due for a plan")
    tries = len(proxy.calls)
    world.wait(lambda: any(each.fault for each in proxy.calls[tries:]), "one more try")
    proxy.fault = lambda method, path: None

    wait_check(world, gang, "Pending", "No room")
    assert not plans(world)


def test_a_gang_is_not_requeued_because_the_watch_of_its_pods_has_died(world, proxy):
    world.set_policy(repairTimeoutSeconds=8)
    gang = booked_gang(world)

    def pins():
        return [each for each in proxy.writes() if "/pods/" in each.path]

    def from_the_first_pin_on(method, path):
        if "/pods/" in path:
            proxy.silenced.add(ALL_PODS)
        return "error" if path == ALL_PODS else None

    proxy.fault = from_the_first_pin_on
    create_pods(world, gang, [0, 1])
    world.wait(lambda: pins() and pins()[-1].at > pins()[0].at + 9.5, "pins to be repeated past the limit")
    assert evictions(world, gang) == 0

    proxy.fault, proxy.silenced = lambda method, path: None, set()
    world.wait(lambda: value(world, 0, "muster_booked_slots") == 0, "it to see the pods bound")
    assert by_rank(world.wait_running(gang, 2)) == planned(world, gang) and evictions(world, gang) == 0
