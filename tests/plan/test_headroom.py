"""Whole nodes that one-node jobs leave to gangs, as `muster plan` shows it."""

import pytest

from muster.explain.advice import for_room
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.node_shapes import read_policy
from tests.builders import HOSTNAME, affinity, affinity_term, node, placement_policy
from tests.plan.harness import NO_FIT, cases, nodes_of, only, plan
from tests.plan.tenancy import MOVABLE, flat, gpu_nodes, queue, running, victims_of, waiting

POLICY = placement_policy(headroom={"nodes": 4, "belowPriority": 10})
APART = affinity(apart=[affinity_term(HOSTNAME, {"muster.dev/class": "batch"})])


def cluster(whole, size=8, policy=POLICY):
    """The last nodes are free."""
    return flat(gpu_nodes(size), queue(), policy, [running(f"j{i}", f"n{i}", 8) for i in range(size - whole)])


FEWEST_WHOLE_NODES = {
    "a job that fills a node": (waiting("w", 1, 8), 5),
    "the same in two pods": (waiting("w", 2, 4), 5),
    "half of that": (waiting("w", 1, 4), 3),
    "a quarter": (waiting("w", 1, 2), 2),
    "less": (waiting("w", 1, 1), 1),
    "few GPUs, but too much CPU for one node": (waiting("w", 4, 2, cpu=40), 4),
    "few GPUs, but each pod alone": (waiting("w", 3, 2, affinity=APART), 3),
    "a gang": (waiting("w", 2, 8), 2),
    "a service": (waiting("w", 1, 8, kind="service"), 1),
}


@cases("job, whole", FEWEST_WHOLE_NODES)
def test_how_many_whole_nodes_it_takes_to_start(job, whole):
    assert nodes_of(only(*cluster(whole), job))
    assert only(*cluster(whole - 1), job)["verdict"] == NO_FIT


def test_the_reason_names_the_setting_and_the_job_neither_holds_nor_evicts():
    got = only(*cluster(4), waiting("w", 1, 8, 9, age=600))
    assert got["reason"] == (
        "it would take one of 4 whole free nodes, and headroom.nodes has it leave 4 to larger gangs"
    )
    assert (got["hold"], got["victims"]) == (None, [])
    assert "headroom.belowPriority" in for_room(got["reason"])[0]


def test_a_high_priority_is_exempt():
    assert nodes_of(only(*cluster(1), waiting("w", 1, 8, 10))) == ["n7"]


def test_it_takes_a_node_in_use_that_it_would_otherwise_avoid():
    objects = flat(running("web", "n6", 4, kind="service"), waiting("w", 1, 4))
    assert nodes_of(only(*cluster(2, policy=[]), *objects)) == ["n7"]
    got = only(*cluster(2), *objects)
    assert (nodes_of(got), got["optimal"]) == (["n6"], False)


def test_a_batch_counts_the_nodes_that_it_has_itself_taken():
    jobs = [waiting(f"w{age}", 1, 8, age=age) for age in (4, 3, 2)]
    got = plan(*cluster(6), *jobs, waiting("gang", 4, 8, age=1))
    assert [len(nodes_of(got[name])) for name in ("w4", "w3", "w2", "gang")] == [1, 1, 0, 4]


def test_a_later_job_does_not_shift_an_earlier_one_into_the_headroom():
    picky = waiting("picky", 1, 4, age=10, nodeSelector={HOSTNAME: "half"})
    half = [node("half", cpu=64, gpus=8), running("p", "half", 4)]
    got = plan(*cluster(2), *flat(half), waiting("w", 1, 4, age=20), picky)
    assert (nodes_of(got["w"]), nodes_of(got["picky"])) == (["half"], [])


def test_nothing_is_moved_for_it():
    halves = [running(f"p{i}", f"n{i}", 4, annotations=MOVABLE) for i in range(2)]
    for nodes, moves in ((0, 1), (1, 0)):
        policy = placement_policy(headroom={"nodes": nodes}, defragmentation={"enabled": True})
        assert len(only(*flat(gpu_nodes(2), queue(), policy, halves, waiting("w", 1, 8)))["moves"]) == moves


def test_the_hold_goes_to_a_gang_although_a_one_node_job_is_older():
    got = plan(*cluster(0), waiting("w", 1, 8, age=900), waiting("gang", 2, 8, age=600))
    assert got["w"]["hold"] is None and len(got["gang"]["hold"]["nodes"]) == 2


def test_with_no_room_at_all_it_may_preempt():
    assert len(victims_of(only(*cluster(0), waiting("w", 1, 8, 9)))) == 1


@pytest.mark.parametrize(("size", "starts"), [(1, 1), (2, 1), (5, 3)])
def test_at_most_half_of_a_small_pool_is_kept(size, starts):
    got = plan(*cluster(size, size), *(waiting(f"w{i}", 1, 8) for i in range(size)))
    assert sum(bool(nodes_of(each)) for each in got.values()) == starts


def test_nodes_that_it_cannot_use_are_no_headroom():
    tainted = [{"key": "other", "effect": "NoSchedule"}]
    others = [node(f"t{i}", gpus=8, taints=tainted) for i in range(4)] + [node("cpu")]
    assert only(*cluster(4), *others, waiting("w", 1, 8))["verdict"] == NO_FIT
    assert nodes_of(only(*cluster(4), waiting("w", 1, 0)))


def test_it_cannot_be_combined_with_provisioning():
    policy = placement_policy(headroom={"nodes": 1}, provisioning={"method": "AdmitUnpinned"})
    with pytest.raises(InputError, match=r"headroom\.nodes must be 0 with provisioning"):
        read_policy(Fields(policy))
