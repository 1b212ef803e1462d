"""Holds, preemption and moves over time, across requeues and restarts."""

import pytest

from muster.cache.checks import timestamp
from muster.workload.reports import ClusterStats
from tests.builders import node, pod, taint, template
from tests.core.stage import START, Stage

MOVABLE = {"muster.dev/movable": "true"}


def batch(gpus, **fields):
    return template(gpus=gpus, labels={"muster.dev/class": "batch"}, **fields)


def preempting(*nodes, **policy):
    stage = Stage(*nodes, **policy)
    stage.add_queue("default", preemption={"withinClusterQueue": "LowerPriority"})
    return stage


def run_job(stage, name, gpus=8, **options):
    stage.start(name, batch(gpus, annotations=options.pop("annotations", None)), **options)
    stage.run_pods(name, 1)


def stop(stage, name):
    """Kueue evicts the job, whose pod begins to terminate."""
    if stage.state(name) != "Parked":
        stage.evict(name)
    stage.patch("Pod", f"{name}-0", metadata={"deletionTimestamp": timestamp(stage.now + 300)})
    stage.run()


def hold_of(stage, name):
    return stage.objects.get(("Placement", name), {}).get("spec", {}).get("hold")


def blocked_gang(**policy):
    """n1 is busy, n2 is free, and a gang needs both."""
    stage = Stage("n1", "n2", holds={"maxClusterShare": 1} | policy.pop("holds", {}), **policy)
    run_job(stage, "running")
    stage.reserve("gang", batch(8), size=2)
    return stage


def test_nodes_are_held_once_the_gang_is_old_enough_though_nothing_else_changes():
    stage = blocked_gang()
    stage.run(29)
    assert hold_of(stage, "gang") is None
    stage.run(2)
    assert hold_of(stage, "gang")["podSets"][0]["nodes"] == ["n1", "n2"]
    stage.run(5)
    assert "holding 2 nodes" in stage.check("gang")["message"]


def test_a_hold_outlasts_a_restart_and_then_serves_its_gang():
    stage = blocked_gang()
    stage.run(31)
    assert stage.state("gang") == "Parked"
    stage.restart()
    stage.reserve("small", batch(1))
    stage.run(1)
    assert "held for default/gang" in stage.check("small")["message"]
    stage.delete("Pod", "running-0")
    stage.delete("Workload", "running")
    stage.run(1)
    assert (stage.state("gang"), hold_of(stage, "gang")) == ("Ready", None)


def test_a_gang_with_a_hold_is_never_out_of_the_queue_for_long():
    stage = blocked_gang(waiting={"keepQuotaSeconds": 60})
    stage.delete("LocalQueue", "default")  # so that it cannot be parked
    stage.evict("gang", times=6)
    stage.reserve_again("gang")
    stage.run(61)
    assert stage.check("gang")["requeueAfterSeconds"] <= 10


def test_an_expired_hold_frees_its_nodes_and_is_not_renewed_at_once():
    stage = blocked_gang(holds={"afterSeconds": 0, "expireSeconds": 20}, waiting={"keepQuotaSeconds": 999})
    stage.run(1)
    stage.reserve("small", batch(1))
    stage.run(18)
    assert stage.state("small") == "Pending"
    stage.run(2)
    assert (stage.state("small"), hold_of(stage, "gang")) == ("Ready", None)
    stage.admit("small")
    stage.run_pods("small", 1)
    stage.run(20)
    assert hold_of(stage, "gang")


def test_a_hold_ends_with_its_workload():
    stage = blocked_gang(holds={"afterSeconds": 0})
    stage.run(1)
    stage.reserve("small", batch(1))
    stage.run(1)
    stage.delete("Workload", "gang")
    stage.run(1)
    assert stage.state("small") == "Ready"


def test_a_deadline_rejects_with_the_reason():
    stage = blocked_gang(waiting={"deadlineSeconds": 45})
    stage.run(44)
    assert stage.state("gang") == "Parked"
    stage.run(1)
    assert stage.state("gang") == "Paused"
    assert "deadline of 45s; No room" in stage.check("gang")["message"]


def test_the_deadline_of_a_job_that_has_run_starts_when_it_stops():
    stage = Stage("n1", waiting={"deadlineSeconds": 45})
    run_job(stage, "job")
    stage.run(100)
    stop(stage, "job")
    stage.put(pod("foreign", template(gpus=1), node="n1"))
    stage.restart()
    stage.reserve_again("job")
    stage.run(44)
    assert stage.state("job") == "Parked"
    stage.run(2)
    assert stage.state("job") == "Paused"


def test_no_victim_is_evicted_before_the_room_is_stored():
    stage = preempting("n1")
    run_job(stage, "low")
    stage.withheld = {"Placement"}
    stage.reserve("high", batch(8), priority=9)
    stage.run(1)
    assert stage.state("low") == "Ready"
    stage.withheld = set()
    stage.land(stage.writes("Placement")[-1])
    stage.restart()
    stage.run()
    assert stage.state("low") == "Parked"
    assert "default/high, of priority 9 against 0" in stage.check("low")["message"]
    assert "Preempted" in stage.warnings()


def test_nothing_is_evicted_if_the_room_has_gone_in_the_meantime():
    stage = preempting("n1")
    run_job(stage, "low", 4)
    stage.reserve("high", batch(8), priority=9)
    stage.step()
    stage.solve()
    stage.put(pod("foreign", template(gpus=1), node="n1"))
    stage.run(5)
    assert (stage.state("low"), hold_of(stage, "high")) == ("Ready", None)


def test_freed_room_waits_for_the_preemptor_which_evicts_no_more_and_keeps_its_quota():
    stage = preempting("n1", "n2")
    run_job(stage, "low", 4)
    run_job(stage, "other", 8, priority=1)
    stage.reserve("high", batch(8), priority=9)
    stage.run()
    stop(stage, "low")
    stage.restart()
    stage.run(50)
    assert [stage.state(each) for each in ("high", "low", "other")] == ["Pending", "Parked", "Ready"]
    stage.run(200)
    assert [stage.state(each) for each in ("high", "other")] == ["Pending", "Ready"]
    stage.delete("Pod", "low-0")
    stage.run(1)
    assert (stage.state("high"), stage.nodes("high")) == ("Ready", ["n1"])


def test_a_moved_job_has_its_new_place_kept_and_counts_against_the_budget_after_a_restart():
    stage = Stage("n1", defragmentation={"enabled": True, "maxMovesPerHour": 1}, holds={"enabled": False})
    run_job(stage, "a", 3, annotations=MOVABLE)
    stage.add_nodes("n2")
    stage.put(pod("foreign", template(gpus=5), node="n2"))
    stage.reserve("gang", batch(8))
    stage.run()
    assert (stage.state("a"), hold_of(stage, "a")["reason"]) == ("Parked", "Moving")
    stop(stage, "a")
    stage.reserve("thief", batch(3))
    stage.delete("Pod", "a-0")
    stage.run(1)
    assert (stage.nodes("gang"), stage.nodes("a")) == (["n1"], ["n2"])
    assert stage.state("thief") == "Parked"
    assert stage.objects["Placement", "a"]["spec"]["movedAt"] == [timestamp(START)]

    stage.admit("a")
    stage.run_pods("a", 1)
    stage.delete("Workload", "thief")
    stage.delete("Pod", "foreign")
    stage.add_nodes("n3")
    stage.put(pod("foreign", template(gpus=5), node="n3"))
    stage.restart()
    stage.reserve("second", batch(8))
    stage.run(5)
    assert stage.state("a") == "Ready"
    stage.run(3600)
    assert stage.state("a") == "Parked"


def test_the_largest_gang_is_reported_when_it_changes():
    stage = Stage("n1", "n2")
    run_job(stage, "job", 3)
    stage.run(10)
    whole_cluster = [each.largest[0] for each in stage.effects if isinstance(each, ClusterStats)][-1]
    assert (whole_cluster.level, whole_cluster.nodes, whole_cluster.accelerators) == ("cluster", 1, 13)


def slow_neighbour(grace, **policy):
    """A gang needs n1, which a pod is slow to leave, and n2, where it has just preempted a job."""
    stage = preempting("n2", holds={"enabled": False}, **policy)
    run_job(stage, "low")
    stage.add_nodes("n1")
    stage.put(pod("slow", template(gpus=8), node="n1", deletionTimestamp=timestamp(START + grace)))
    stage.reserve("gang", batch(8), size=2, priority=9)
    stage.run()
    stop(stage, "low")
    stage.delete("Pod", "low-0")
    return stage


def test_the_freed_room_is_kept_while_any_pod_in_the_way_is_still_leaving():
    stage = slow_neighbour(300, waiting={"keepQuotaSeconds": 999})
    stage.run(290)
    assert (stage.state("low"), hold_of(stage, "gang")["reason"]) == ("Parked", "Preempting")


def test_a_stuck_pod_is_given_up_on_and_nothing_is_evicted_for_it_again():
    stage = slow_neighbour(10, waiting={"keepQuotaSeconds": 999})
    stage.run(120)
    stage.admit("low")
    stage.run_pods("low", 1)
    stage.run(600)
    assert (stage.state("low"), hold_of(stage, "gang")) == ("Ready", None)


def test_freed_room_that_is_not_used_in_time_is_let_go_and_the_deadline_holds():
    stage = slow_neighbour(9999, preemption={"timeoutSeconds": 100}, waiting={"deadlineSeconds": 50})
    stage.run(101)
    assert (stage.state("gang"), hold_of(stage, "gang")) == ("Rejected", None)


def test_a_higher_priority_job_leaves_held_room_alone_if_it_fits_elsewhere():
    stage = blocked_gang(holds={"afterSeconds": 0})
    stage.run(1)
    stage.add_nodes(node("n3", gpus=8, taints=[taint("reserved")]))
    stage.reserve("urgent", batch(8, tolerations=[{"operator": "Exists"}]), priority=9)
    stage.run(1)
    assert stage.nodes("urgent") == ["n3"]


@pytest.mark.parametrize(
    "change",
    [{"spec": {"priority": 100}}, {"metadata": {"annotations": {"muster.dev/do-not-evict": "true"}}}],
)
def test_a_victim_that_has_ceased_to_be_one_is_not_evicted(change):
    stage = preempting("n1")
    run_job(stage, "low")
    stage.reserve("high", batch(8), priority=9)
    stage.step()
    stage.solve()
    stage.patch("Workload", "low", **change)
    stage.run(5)
    assert stage.state("low") == "Ready"


def test_gangs_that_share_a_victim_leave_its_eviction_to_the_foremost():
    stage = preempting("n1")
    run_job(stage, "victim", priority=5)
    stage.reserve("high", batch(4), priority=9)
    stage.reserve("low", batch(4), priority=1)
    stage.run()
    assert (stage.state("victim"), hold_of(stage, "high")["reason"]) == ("Parked", "Preempting")


def test_no_job_is_moved_within_its_minimum_run_time():
    stage = Stage("n1", defragmentation={"enabled": True}, holds={"enabled": False}, minRunSeconds=600)
    run_job(stage, "a", 3, annotations=MOVABLE)
    stage.add_nodes("n2")
    stage.put(pod("foreign", template(gpus=5), node="n2"))
    stage.reserve("gang", batch(8))
    stage.run(599)
    assert stage.state("a") == "Ready"
    stage.run(2)
    assert hold_of(stage, "a")["reason"] == "Moving"
