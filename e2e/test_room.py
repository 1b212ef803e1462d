"""Holds, backfill, preemption and moves, through the real Kueue."""

from e2e.cluster.api import manifest
from e2e.cluster.world import QUOTA
from e2e.placing import (
    WHOLE_NODE,
    evictions,
    gpu_nodes,
    metric,
    name_of,
    node_of,
    occupy,
    per_node,
    priority,
    stops,
    submit,
    wait_check,
    wait_metric,
    wait_warning,
)
from muster.api import keys
from tests.builders import GPU, deployment, job, node, template

TIME_LIMIT = "kueue.x-k8s.io/max-exec-time-seconds"


def allow_preemption(world):
    world.set_quota(QUOTA, preemption={"withinClusterQueue": "LowerPriority"})


def start(world, *jobs):
    jobs = [submit(world, each) for each in jobs]
    for each in jobs:
        world.wait_running(each, each["spec"]["parallelism"])
    return jobs


def hold_of(world, owner):
    name = name_of(world.workload(owner))
    return world.wait(
        lambda: (world.get("Placement", name) or {}).get("spec", {}).get("hold"), f"{name}'s hold"
    )


def test_n1_eight_jobs_are_evicted_together_and_the_gang_starts_whole(world):
    world.add_nodes(*gpu_nodes("n1", "n2"))
    allow_preemption(world)
    low, high = priority(world, 50), priority(world, 100)
    jobs = start(world, *(job(f"low-{i}", template(gpus=2), labels=low) for i in range(8)))

    gang = submit(world, job("gang", template(gpus=2), 8, labels=high))

    pods = world.wait_running(gang, 8)
    assert per_node(pods) == {"n1": 4, "n2": 4}
    for each in jobs:
        assert name_of(world.workload(gang)) in wait_warning(world, each, "Preempted")["message"]
        wait_check(world, each, "Pending", "No room")
    world.finish(*pods)
    for each in jobs:
        world.wait_running(each, 1)
    assert [stops(world, each) for each in (gang, *jobs)] == [0] + [1] * 8


def test_n4_a_service_that_scales_up_takes_the_cheapest_batch_gang(world):
    world.add_nodes(*gpu_nodes("n1", "n2", "n3", "n4"))
    allow_preemption(world)
    low, high = priority(world, 10), priority(world, 100)
    service = submit(world, deployment("web", template(gpus=4, labels={"app": "web"}), 1, labels=high))
    occupy(world, node_of(world.wait_running(service, 1)[0]), gpus=4)
    wide, narrow = start(world, job("wide", WHOLE_NODE, 2, labels=low), job("narrow", WHOLE_NODE, labels=low))
    freed = node_of(world.pods(narrow)[0])

    world.patch("Deployment", "web", {"spec": {"replicas": 3}})

    assert per_node(world.wait_running(service, 3))[freed] == 2
    world.wait(lambda: stops(world, narrow))
    assert (stops(world, wide), stops(world, narrow)) == (0, 1)


def test_a_disruption_budget_protects_the_cheaper_victim(world):
    world.add_nodes(*gpu_nodes("n1", "n2"))
    allow_preemption(world)
    guarded = job("guarded", template(gpus=5, labels={"app": "guarded"}))
    guarded, exposed = start(world, guarded, job("exposed", WHOLE_NODE))
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    world.create(manifest("policy/v1", "PodDisruptionBudget", "budget", spec=spec))
    world.wait(
        lambda: world.get("PodDisruptionBudget", "budget")["status"]["currentHealthy"], "the budget's status"
    )

    world.wait_running(submit(world, job("gang", WHOLE_NODE, labels=priority(world, 100))), 1)

    world.wait(lambda: stops(world, exposed))
    assert (stops(world, guarded), stops(world, exposed)) == (0, 1)


def test_n5_an_older_gang_starts_once_the_jobs_at_its_hold_have_ended(world):
    world.add_nodes(*gpu_nodes("n1", "n2", "n3", "n4"))
    world.set_policy(holds={"afterSeconds": 0})

    def one_node(name, seconds=None):
        return job(name, WHOLE_NODE, labels={TIME_LIMIT: str(seconds)} if seconds else None)

    first, second, third, fourth = start(world, *(one_node(f"old-{i}", 600 * (i + 1)) for i in range(4)))
    soonest = {node_of(world.pods(each)[0]) for each in (first, second)}
    gang = submit(world, job("gang", WHOLE_NODE, 2))
    assert set(hold_of(world, gang)["podSets"][0]["nodes"]) == soonest
    wait_metric(world, "muster_held_nodes", 2, reason="Waiting")

    # A held node frees up. Jobs keep coming, and the controller restarts.
    world.finish(*world.pods(first))
    endless, long = (submit(world, each) for each in (one_node("endless"), one_node("long", 3000)))
    world.restart()
    for each in (endless, long):
        wait_check(world, each, "Pending", "is held for")
    (short,) = start(world, one_node("short", 60))
    assert node_of(world.pods(short)[0]) in soonest

    world.finish(*world.pods(short), *world.pods(second))
    assert set(per_node(world.wait_running(gang, 2))) == soonest
    assert not any(map(world.pods, (endless, long)))
    assert evictions(world, third) == evictions(world, fourth) == 0


def test_gangs_in_two_pools_each_have_a_hold(world):
    world.add_nodes(*(node(f"{pool}{n}", gpus=8, labels={"pool": pool}) for pool in "ab" for n in (1, 2)))
    world.set_policy(holds={"afterSeconds": 0, "depth": 1})
    whole = {pool: template(gpus=8, nodeSelector={"pool": pool}) for pool in "ab"}
    old = start(world, *(job(f"old-{pool}", whole[pool]) for pool in "ab"))
    gangs = [submit(world, job(f"gang-{pool}", whole[pool], 2)) for pool in "ab"]
    assert [sorted(hold_of(world, each)["podSets"][0]["nodes"]) for each in gangs] == [
        ["a1", "a2"],
        ["b1", "b2"],
    ]

    late = submit(world, job("late", template(gpus=1)))
    wait_check(world, late, "Pending", "is held for")
    world.finish(*(pod for each in old for pod in world.pods(each)))
    for each in gangs:
        world.wait_running(each, 2)


def test_quota_is_held_for_a_gang_in_kueues_queue_and_lent_to_a_job_that_ends_in_time(world):
    world.add_nodes(*gpu_nodes("n1", "n2", "n3", "n4"))
    world.set_quota(QUOTA | {GPU: 16})
    world.set_policy(holds={"afterSeconds": 0})
    (old,) = start(world, job("old", WHOLE_NODE, labels={TIME_LIMIT: "3600"}))
    gang = submit(world, job("gang", WHOLE_NODE, 2))
    assert hold_of(world, gang)["startsBy"]

    endless = submit(world, job("endless", template(gpus=1)))
    wait_check(world, endless, "Pending", "No quota")
    (short,) = start(world, job("short", template(gpus=1), labels={TIME_LIMIT: "600"}))

    world.finish(*world.pods(old), *world.pods(short))
    pods = world.wait_running(gang, 2)
    assert not world.pods(endless)
    world.finish(*pods)
    world.wait_running(endless, 1)


def test_a_movable_job_makes_way_and_runs_again(world):
    world.set_policy(defragmentation={"enabled": True})
    world.add_nodes(*gpu_nodes("n1"))
    (movable,) = start(world, job("movable", template(gpus=3, annotations={keys.MOVABLE: "true"})))
    world.add_nodes(*gpu_nodes("n2"))
    occupy(world, "n2", gpus=5)
    wait_metric(world, "muster_largest_gang_accelerators", 5, level=keys.HOSTNAME)
    moves = metric(world, "muster_workload_outcomes_total", outcome="moved")

    gang = submit(world, job("gang", WHOLE_NODE))

    assert per_node(world.wait_running(gang, 1)) == {"n1": 1}
    assert per_node(world.wait_running(movable, 1)) == {"n2": 1}
    assert "to make room for" in wait_warning(world, movable, "Moved")["message"]
    assert metric(world, "muster_workload_outcomes_total", outcome="moved") == moves + 1


def test_a_deadline_deactivates_a_gang_that_can_never_fit(world):
    world.add_nodes(*gpu_nodes("n1"))
    world.set_policy(waiting={"deadlineSeconds": 2})

    gang = submit(world, job("gang", WHOLE_NODE, 2))

    assert "even if the cluster were empty" in wait_warning(world, gang, "Rejected")["message"]
    world.wait(lambda: world.workload(gang)["spec"]["active"] is False, "Kueue to deactivate the Workload")
