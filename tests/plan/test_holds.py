"""Holds and backfill, as `muster plan` shows them."""

import pytest

from tests.builders import RACK, placement_policy
from tests.plan.harness import NO_FIT, busy, cases, nodes_of, only, plan
from tests.plan.tenancy import flat, gpu_nodes, queue, running, waiting

QUEUE = queue(preemption={})
OLD_GANG = waiting("gang", 2, 8, age=600)
# n0 is free, and the jobs on the others end in 10, 5 and 50 minutes.
CLUSTER = [gpu_nodes(4), QUEUE]
CLUSTER += [running(f"j{i}", f"n{i}", 8, ran=0, limit=limit) for i, limit in ((1, 600), (2, 300), (3, 3000))]


def held(answer):
    return answer["hold"] and answer["hold"]["nodes"]


def test_the_nodes_that_are_free_soonest_are_held():
    got = only(*flat(CLUSTER, OLD_GANG))
    assert (got["verdict"], held(got)) == (NO_FIT, ["n0", "n2"])
    assert got["hold"]["startsBy"] in got["reason"]


def test_a_hold_has_the_shape_that_the_gang_needs():
    nodes = [gpu_nodes(2, zone="z", block="b", rack=rack) for rack in "rs"]
    ends = {"r1": 900, "s0": 300, "s1": 400}
    jobs = [running(f"on-{name}", name, 8, ran=0, limit=limit) for name, limit in ends.items()]
    gang = waiting("gang", 2, 8, age=600, annotations={"muster.dev/required-topology": RACK})
    assert held(only(*flat(nodes, QUEUE, jobs, gang))) == ["s0", "s1"]


def test_without_time_limits_the_node_with_the_fewest_jobs_is_waited_for_and_never_a_service():
    small = [running(name, "n2", 1, ran=60) for name in "ab"]
    jobs = [running("web", "n1", 1, kind="service"), *small, running("large", "n3", 6, ran=60)]
    got = only(*flat(gpu_nodes(4), QUEUE, jobs, OLD_GANG))
    assert got["hold"] == {"nodes": ["n0", "n3"], "startsBy": None}


LATECOMERS = {
    "no time limit": (waiting("late", 1, 8), [], []),
    "ends too late": (waiting("late", 1, 8, limit=400), [], []),
    "ends in time": (waiting("late", 1, 8, limit=200), [], ["n0"]),
    "backfill is off": (waiting("late", 1, 8, limit=200), placement_policy(holds={"backfill": False}), []),
    "higher priority": (waiting("late", 1, 8, 1), [], ["n0"]),
    "holds are off": (waiting("late", 1, 8), placement_policy(holds={"enabled": False}), ["n0"]),
    "the gang is too young": (waiting("late", 1, 8), placement_policy(holds={"afterSeconds": 900}), ["n0"]),
    "the hold is too large": (
        waiting("late", 1, 8),
        placement_policy(holds={"maxClusterShare": 0.25}),
        ["n0"],
    ),
}


@cases("late, policy, want", LATECOMERS)
def test_who_may_use_the_free_node(late, policy, want):
    got = plan(*flat(CLUSTER, policy, OLD_GANG, late))["late"]
    assert nodes_of(got) == want
    assert want or "held for default/gang" in got["reason"]


@pytest.mark.parametrize("priority, age, holder", [(0, 500, "gang"), (0, 700, "rival"), (1, 500, "rival")])
def test_the_soonest_nodes_are_held_by_priority_and_then_by_age(priority, age, holder):
    objects = flat(CLUSTER, OLD_GANG, waiting("rival", 2, 8, priority, age=age))
    got = plan(*objects)
    assert (held(got.pop(holder)), [*map(held, got.values())]) == (["n0", "n2"], [["n1", "n3"]])
    got = plan(*objects, placement_policy(holds={"depth": 1}))
    assert [name for name, answer in got.items() if held(answer)] == [holder]


def test_a_gang_that_could_never_fit_says_so_and_holds_nothing():
    got = only(*flat(CLUSTER, waiting("gang", 5, 8, age=600)))
    assert ("even if the cluster were empty" in got["reason"], held(got)) == (True, None)
    assert "empty" not in only(*flat(CLUSTER, waiting("gang", 4, 8)))["reason"]


def test_system_pods_stay_on_an_empty_cluster():
    agent = busy("n0", gpus=1, workload_class="system")
    assert (
        "even if the cluster were empty"
        in only(*flat(gpu_nodes(1), QUEUE, agent, waiting("gang", 1, 8)))["reason"]
    )


def test_a_stored_policy_with_headroom_opens_and_keeps_no_node_idle():
    assert nodes_of(only(*flat(CLUSTER, placement_policy(headroom={"nodes": 2}), waiting("job", 1, 8)))) == [
        "n0"
    ]
