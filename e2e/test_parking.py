"""What it takes for no job to fare worse than under Kueue's topology-aware scheduling."""

import pytest

from e2e.placing import set_check
from e2e.queueing import Teams
from muster.api import keys
from tests.builders import namespaced_object

MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
LOWER = {"withinClusterQueue": "LowerPriority"}


@pytest.fixture
def teams(world):
    return Teams(world)


def test_the_second_flavor_is_used_if_the_first_has_quota_and_no_room(world, teams):
    reserved, spot = teams.add_pool("reserved", 2), teams.add_pool("spot", 2)
    teams.add_queue("a", {"reserved": 32, "spot": 16})
    in_the_way = teams.run_on_each(reserved, "small", "a", 1)
    gang = teams.submit("gang", "a", 8, 2)
    world.wait_running(gang, 2)
    assert teams.nodes_of(gang) == spot
    assert "affinity" not in world.get("Job", "gang")["spec"]["template"]["spec"]

    # The choice was for that reservation alone.
    name = world.workload(gang)["metadata"]["name"]
    teams.finish(*in_the_way)
    world.patch("Workload", name, {"spec": {"active": False}})
    world.wait(lambda: "affinity" not in world.workload(gang)["spec"]["podSets"][0]["template"]["spec"])
    assert world.workload(gang)["spec"]["active"] is False
    world.patch("Workload", name, {"spec": {"active": True}})
    world.wait(lambda: teams.nodes_of(gang) == reserved, "it to run on the first flavor")


def test_partial_admission_takes_the_most_that_fit_and_a_requeued_job_is_whole_again(world, teams):
    nodes = teams.add_pool("pool", 4)
    teams.add_queue("a", {"pool": 40})
    [small] = teams.run_on_each(nodes[:1], "small", "a", 1)
    manifest = teams.manifest("partial", "a", 8, 4, annotations={MIN_PARALLELISM: "2"})
    job = world.apply(manifest)
    before = world.wait_running(job, 3)

    assert world.apply(manifest)["spec"]["parallelism"] == 3  # as a GitOps tool would
    assert {pod["metadata"]["uid"] for pod in world.pods(job)} == {pod["metadata"]["uid"] for pod in before}

    teams.finish(small)
    workload = world.workload(job)
    retry = [world.check(job) | {"state": "Retry"}]
    world.patch("Workload", workload["metadata"]["name"], {"status": {"admissionChecks": retry}}, "status")
    world.wait_running(job, 4)
    assert keys.LOWERED not in world.get("Job", "partial")["metadata"]["annotations"]
    assert world.workload(job)["metadata"]["uid"] == workload["metadata"]["uid"]


def test_a_job_with_more_finished_pods_than_fit_is_lowered_again(world, teams):
    teams.add_pool("pool", 1)
    teams.add_queue("a", {"pool": 40})
    job = world.apply(teams.manifest("partial", "a", 8, 4, annotations={MIN_PARALLELISM: "1"}))

    def running():
        return [pod for pod in world.pods(job) if pod["status"]["phase"] == "Running"]

    for finished in (1, 2):
        world.finish(*world.wait(running, "a pod to run"))
        world.wait(lambda n=finished: world.get("Job", "partial")["status"].get("succeeded") == n)
    (before,) = world.wait(running, "the third pod to run")
    set_check(world, job, state="Retry")

    world.wait(
        lambda: [pod for pod in running() if pod["metadata"]["uid"] != before["metadata"]["uid"]],
        "it to start again",
    )
    assert world.get("Job", "partial")["spec"]["parallelism"] == 1


def test_a_team_takes_its_quota_back_by_clearing_whole_nodes(world, teams):
    nodes = teams.add_pool("pool", 4)
    for team in "ab":
        teams.add_queue(
            team, {"pool": 16}, cohortName=world.name, preemption=LOWER | {"reclaimWithinCohort": "Any"}
        )
    jobs = [*teams.run_on_each(nodes, "old", "b", 4), *teams.run_on_each(nodes, "new", "b", 4)]
    gang = teams.submit("gang", "a", 8, 2)
    world.wait_running(gang, 2)
    victims = [job for job in jobs if not teams.nodes_of(job)]
    for job in victims:
        teams.wait_parked(job, "No quota")
    assert len(victims) == 4
    assert teams.stops() == sorted(job["metadata"]["name"] for job in victims)

    world.finish(*world.pods(gang))
    world.wait(lambda: all(map(teams.nodes_of, jobs)), "the victims to run again")


def test_victims_are_chosen_once_for_quota_and_nodes(world, teams):
    nodes = teams.add_pool("pool", 4)
    teams.add_queue("a", {"pool": 32}, preemption=LOWER)
    for prefix in ("old", "new"):
        teams.run_on_each(nodes, prefix, "a", 4, priority=1)
    world.wait_running(teams.submit("gang", "a", 8, 2, priority=100), 2)
    world.wait_running(None, 6)
    assert len(teams.stops()) == 4


def test_nothing_is_evicted_for_a_gang_that_would_not_start(world, teams):
    nodes = teams.add_pool("pool", 2)
    teams.add_queue("a", {"pool": 24}, preemption=LOWER)
    teams.run_on_each(nodes, "low", "a", 8)
    teams.wait_parked(teams.submit("gang", "a", 8, 3, priority=100), "even if the cluster were empty")
    assert teams.stops() == []


def test_nothing_is_evicted_for_a_gang_outside_a_limit_range_until_that_has_gone(world, teams):
    nodes = teams.add_pool("pool", 2)
    teams.add_queue("a", {"pool": 16}, preemption=LOWER)
    teams.run_on_each(nodes, "low", "a", 8)
    limits = {"spec": {"limits": [{"type": "Container", "max": {"cpu": "500m"}}]}}
    world.apply(namespaced_object("v1", "LimitRange", "small", limits))
    plain, gang = teams.submit("plain", "a", 8), teams.submit("gang", "a", 8, 2, priority=100)
    teams.wait_parked(gang, "Kueue would refuse it")
    world.wait(lambda: "must not exceed its limits" in str(world.workload(plain)), "Kueue to refuse its like")
    assert teams.stops() == []

    world.delete("LimitRange", "small")
    world.wait_running(gang, 2)
    assert teams.stops() == ["low0", "low1"]


def test_a_gang_too_large_for_its_quota_is_looked_at_before_kueue_sees_it_shrink(world, teams):
    nodes = teams.add_pool("pool", 2)
    teams.add_queue("a", {"pool": 24}, preemption=LOWER)
    teams.run_on_each(nodes, "low", "a", 8)
    gang = teams.submit("gang", "a", 8, 4, priority=100)
    teams.wait_parked(gang, "even if nothing else had quota")

    world.patch("Job", "gang", {"spec": {"parallelism": 3}})
    teams.wait_parked(gang, "even if the cluster were empty")
    assert teams.stops() == []

    world.patch("Job", "gang", {"spec": {"parallelism": 2}})
    world.wait_running(gang, 2)
    assert teams.stops() == ["low0", "low1"]


def test_small_jobs_pass_a_blocked_gang_which_keeps_its_place(world, teams):
    nodes = teams.add_pool("pool", 3)
    teams.add_queue("a", {"pool": 24})
    in_the_way = teams.run_on_each(nodes[:2], "frag", "a", 1)
    gang = teams.submit("gang", "a", 8, 2)
    teams.wait_parked(gang, "No room")
    small = teams.submit("small", "a", 7, node=nodes[0])
    world.wait_running(small, 1)
    later = teams.submit("later", "a", 8, 2)

    world.finish(*world.pods(small), *(pod for job in in_the_way for pod in world.pods(job)))
    world.wait_running(gang, 2)
    assert world.pods(later) == []


def test_a_small_job_does_not_wait_for_gangs_that_can_never_fit(world, teams):
    teams.add_pool("pool", 2)
    teams.add_queue("a", {"pool": 24})
    world.kill()
    gangs = [teams.submit(f"gang{number}", "a", 8, 3) for number in range(12)]
    world.workload(small := teams.submit("small", "a", 1))
    world.start()
    world.wait_running(small, 1)
    for gang in gangs:
        teams.wait_parked(gang, "even if the cluster were empty")
    given_quota = [event for event in world.list("Event") if event["reason"] == "QuotaReserved"]
    assert len(given_quota) < 6


def test_the_head_of_a_strict_queue_blocks_it_until_it_starts(world, teams):
    nodes = teams.add_pool("pool", 3)
    teams.add_queue("a", {"pool": 32}, queueingStrategy="StrictFIFO")
    in_the_way = teams.run_on_each(nodes[:2], "frag", "a", 1)
    head = teams.submit("head", "a", 8, 2)
    teams.wait_parked(head, "No room")
    later = teams.submit("later", "a", 1)
    teams.wait_parked(later, "StrictFIFO")

    world.finish(*world.pods(in_the_way[0]))
    world.wait_running(head, 2)
    world.wait_running(later, 1)


def test_a_parked_job_outlasts_a_failover_and_stays_paused_if_its_user_says_so(world, teams):
    nodes = teams.add_pool("pool", 3)
    teams.add_queue("a", {"pool": 64})
    in_the_way = teams.run_on_each(nodes, "frag", "a", 1)
    patched, unlabelled, parked = jobs = [
        teams.submit(name, "a", 8) for name in ("patched", "unlabelled", "parked")
    ]
    for job in jobs:
        teams.wait_parked(job, "No room")
    names = [world.workload(job)["metadata"]["name"] for job in jobs]
    world.patch("Workload", names[0], {"spec": {"active": False}})
    world.patch("Workload", names[1], {"metadata": {"labels": {keys.PARKED: None}}})

    world.kill()
    world.finish(*(pod for job in in_the_way for pod in world.pods(job)))
    world.start()
    world.wait_running(parked, 1)
    assert [world.workload(job)["spec"]["active"] for job in (patched, unlabelled)] == [False, False]
    world.patch("Workload", names[0], {"spec": {"active": True}})
    world.wait_running(patched, 1)
