"""Headroom over time: with preemption, repairs, groups and quota."""

import pytest

from muster.cache.checks import timestamp
from tests.builders import GPU, pod
from tests.core.stage import Stage
from tests.core.test_groups import GroupStage
from tests.core.test_room import batch, preempting, run_job, stop
from tests.grouped import member

NODES = ("n1", "n2", "n3", "n4")


def occupy(stage, *nodes):
    for name in nodes:
        stage.put(pod(f"foreign-{name}", batch(8), node=name))


def test_a_job_that_only_headroom_stops_gives_its_quota_back_at_once():
    stage = Stage(*NODES, headroom={"nodes": 2})
    occupy(stage, "n1", "n2")
    stage.reserve("w")
    stage.run()
    assert stage.state("w") == "Parked" and "headroom.nodes" in stage.check("w")["message"]


@pytest.mark.parametrize("seconds", [1, 650], ids=["in time", "after the hold has expired"])
def test_a_job_that_preempts_has_the_node_that_it_cleared(seconds):
    stage = preempting(*NODES, headroom={"nodes": 2})
    run_job(stage, "low")
    occupy(stage, *{*NODES} - {*stage.nodes("low")})
    stage.reserve("high", batch(8), priority=5)
    stage.run()
    assert stage.state("low") == "Parked"
    stage.patch("Pod", "low-0", metadata={"deletionTimestamp": timestamp(stage.now + 900)})
    stage.run(seconds)
    stage.delete("Pod", "low-0")
    stage.run(1)
    assert stage.state("high") == "Ready"


def test_a_node_that_comes_free_by_itself_is_headroom():
    stage = preempting(*NODES, headroom={"nodes": 2})
    for name in ("leaving", "low"):
        run_job(stage, name)
    occupy(stage, *{*NODES} - {*stage.nodes("leaving"), *stage.nodes("low")})
    stop(stage, "leaving")
    stage.clear_quota("leaving")
    stage.reserve("high", batch(8), priority=5)
    stage.run()
    stage.delete("Pod", "leaving-0")
    stage.run(6)
    assert stage.state("low") == "Ready" and "headroom.nodes" in stage.check("high")["message"]


def test_a_repair_may_use_it():
    stage = Stage(*NODES, headroom={"nodes": 2})
    occupy(stage, "n4")
    stage.start("gang", size=2)
    stage.create_pod("gang", 0)
    stage.run()
    stage.bind("gang-0")
    (spare,) = {"n1", "n2", "n3"} - {*stage.nodes("gang")}
    occupy(stage, stage.nodes("gang")[1])
    stage.create_pod("gang", 1)
    stage.run()
    assert stage.pin_of("gang-1") == spare


def test_the_replacement_of_a_groups_pod_may_use_it():
    def whole_node_member(name):
        made = member(name, minimum=2)
        made["spec"]["containers"][0]["resources"] = {"limits": {GPU: "8"}}
        return made

    stage = GroupStage(*NODES, headroom={"nodes": 2})
    occupy(stage, "n4")
    stage.create(whole_node_member("p0"), whole_node_member("p1"))
    stage.grant("group-g")
    stage.delete("Node", stage.objects["Pod", "p1"]["spec"]["nodeName"])
    stage.delete("Pod", "p1")
    stage.run(301)  # its slot has been given back
    stage.create(whole_node_member("p2"))
    stage.reserve_again(stage.extra("p2"))
    stage.run(1)
    assert stage.state(stage.extra("p2")) == "Ready"
