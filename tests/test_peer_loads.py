"""The loads that `make bench` gives to all contenders are what its page says."""

from itertools import takewhile

import pytest

from e2e.bench import evictions, stream
from e2e.bench.dialects import REQUIRED, for_kai, for_volcano
from tests.builders import RACK, Role, job, jobset, template


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_stream_asks_for_all_gpus(seed):
    jobs = list(takewhile(lambda each: each.at < 10_000, stream.small_jobs(seed)))
    assert sum(each.gpus * each.seconds for each in jobs) / 10_000 == pytest.approx(
        8 * stream.NODES, rel=0.01
    )


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_no_node_of_the_crowd_has_room_for_an_urgent_pod(seed):
    jobs = evictions.crowd(seed)
    used = {sum(each.gpus for each in jobs if number in each.nodes) for number in range(evictions.NODES)}
    assert used <= {5, 6, 7, 8}


def test_the_fewest_gpus_count_a_gang_whole_and_once():
    full = [evictions.Running(8, (number,)) for number in range(2, evictions.NODES)]
    jobs = [evictions.Running(5, (0, 1)), *full]
    assert [evictions.fewest_gpus(jobs, pods, 8) for pods in (1, 2, 3)] == [8, 10, 18]


def test_each_peer_is_told_of_the_whole_gang_and_its_rack():
    pod = template(annotations={REQUIRED: RACK})
    spec = for_volcano(jobset("gang", Role("a", pod, 2), Role("b", pod, 3)), "queue")["spec"]
    assert (spec["minAvailable"], spec["networkTopology"]) == (5, {"mode": "hard", "highestTierAllowed": 1})
    notes = for_kai(job("gang", pod, 5, labels={}), "queue")["metadata"]["annotations"]
    assert notes["kai.scheduler/batch-min-member"] == "5"
    assert notes["kai.scheduler/topology-required-placement"] == RACK
