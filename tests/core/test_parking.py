"""A gang with no room gives its quota back, keeps its place, and returns when there is room."""

import pytest

from muster.cache.checks import timestamp
from muster.core.statuses import WRITES_PER_SECOND
from muster.workload import gangs
from tests import builders
from tests.core.teams import LOWER, TeamStage


def with_claims(stage, name):
    """Muster lets such a Workload pass through."""
    spec = stage.objects["Workload", name]["spec"]["podSets"][0]["template"]["spec"]
    spec["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]


def test_quota_goes_back_at_once_and_a_later_job_uses_it():
    stage = TeamStage(a=2)
    stage.add_queue("default", {"a": 16})
    stage.occupy("a1")
    stage.create("gang", size=2)
    stage.create("small")
    stage.run()
    assert (stage.state("gang"), stage.has_quota("gang"), stage.running("small")) == ("Parked", False, ["a2"])
    assert stage.message("gang").startswith("No room")


@pytest.mark.parametrize("seconds", [1, 5000])
def test_it_returns_as_room_appears_and_ahead_of_a_newcomer(seconds):
    stage = TeamStage(a=2)
    stage.occupy("a1")
    stage.submit("gang", size=2)
    stage.submit("second", size=2)
    stage.run(seconds)
    stage.delete("Pod", "foreign-a1")
    stage.create("newcomer", size=2)
    stage.run(0.2)
    assert [stage.running(name) for name in ("gang", "second", "newcomer")] == [["a1", "a2"], [], []]


def test_quota_that_comes_free_goes_to_it_and_not_to_the_newcomer_that_kueue_chose():
    stage = TeamStage(a=3)
    stage.add_queue("default", {"a": 8})
    stage.occupy("a1")
    stage.submit("old", on="a1")
    stage.submit("running")
    stage.vacate("a1")
    assert stage.state("old") == "Parked"
    stage.create("newcomer")
    stage.finish("running")
    assert (stage.running("old"), stage.state("newcomer")) == (["a1"], "Parked")


@pytest.mark.parametrize(("count", "sizes"), [(1000, 3), (40, 40)], ids=["alike", "all different"])
def test_parked_gangs_cost_nothing_while_nothing_changes_and_a_freed_node_solves_few(count, sizes):
    stage = TeamStage({"holds": {"enabled": True}}, a=4)
    stage.checks_ledger = False
    stage.occupy("a1", "a2", "a3", "a4", gpus=8)
    for number in range(count):
        stage.create(f"w{number}", size=1 + number % sizes, parked=True)
    stage.run(1)
    stage.take_work()

    stage.run(60 + count / WRITES_PER_SECOND)  # in which nodes come to be held for the first eight
    statuses = stage.take_statuses()
    solved, written = stage.take_work()
    assert solved <= 8 and written <= 2 * 8 and "holding 1 node" in stage.message("w0")
    assert count <= statuses <= count + 3 * 8  # one each, and more for those that come to hold nodes
    stage.run(3000)
    assert stage.take_statuses() <= count  # the longer a pod has run, the later it is expected to end
    assert stage.take_work() == (0, 0)

    (held,) = stage.objects["Placement", "w0"]["spec"]["hold"]["podSets"][0]["nodes"]
    stage.vacate(held)
    solved, written = stage.take_work()
    assert stage.running("w0") == [held] and solved <= 10 and written <= 20
    stage.run(1000)
    assert stage.take_work()[0] <= 2


def test_many_return_at_once_if_there_is_room_for_many():
    stage = TeamStage(a=0)
    stage.checks_ledger = False
    for number in range(48):
        stage.create(f"w{number}", 1, parked=True)
    stage.run(1)
    stage.kueue.is_stopped = True
    stage.add_nodes(*(stage.node(f"a{number}") for number in range(6)))
    stage.run()
    assert {stage.state(f"w{number}") for number in range(48)} == {"Pending"}


def test_one_for_which_no_room_is_kept_is_let_in_when_an_unsolved_gang_gives_its_quota_back():
    stage = TeamStage(a=1)
    stage.add_queue("default", {"a": 8})
    stage.submit("owner", owner="Pod")  # it keeps the quota while its pods are waited for
    stage.patch("PlacementPolicy", "default", spec={"provisioning": {"method": "AdmitUnpinned"}})
    stage.occupy("a1")
    stage.submit("job", parked=True)
    assert stage.state("job") == "Parked"
    stage.react = stage.kueue.step  # it is never admitted
    stage.finish("owner")
    assert stage.has_quota("job")


def test_the_gang_with_a_hold_does_not_wait_for_the_pause_that_failed_solves_have_earned():
    stage = TeamStage({"holds": {"enabled": True, "afterSeconds": 0, "maxClusterShare": 1}}, a=2)
    stage.occupy("a1")
    stage.submit("gang", size=2)
    assert "holding 2 nodes" in stage.message("gang")
    stage.core.backlog.solved(("default", "gang"), seconds_wasted=100)
    stage.vacate("a1")
    assert stage.running("gang") == ["a1", "a2"]


def test_a_solve_that_stalled_pauses_the_retries_no_longer_than_one_that_ran_to_its_limit():
    stage = TeamStage({"waiting": {"keepQuotaSeconds": 3600}}, a=1)
    stage.occupy("a1")
    stage.submit("gang")
    stage.core.backlog.solved(("default", "gang"), seconds_wasted=100)
    stage.vacate("a1")
    assert stage.running("gang") == []
    stage.run(9)
    assert stage.running("gang") == ["a1"]


def test_one_that_could_not_be_planned_is_tried_again_when_its_cause_has_gone():
    stage = TeamStage(a=1)
    stage.put(builders.placement_policy(levels=None, batching={"windowMilliseconds": 0}))
    stage.create("gang", parked=True)
    notes = {"muster.dev/required-topology": builders.RACK}
    stage.objects["Workload", "gang"]["spec"]["podSets"][0]["template"]["metadata"]["annotations"] = notes
    stage.run(1)
    assert stage.message("gang").startswith("Cannot plan")
    stage.patch("Node", "a1", metadata={"labels": {builders.RACK: "r1"}})
    stage.run(1)
    assert stage.running("gang") == ["a1"]


def test_it_is_tried_again_when_its_volume_moves():
    def volume(node):
        terms = [{"matchExpressions": [builders.expression(builders.HOSTNAME, "In", node)]}]
        spec = {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}
        return builders.cluster_object("v1", "PersistentVolume", "disk", {"spec": spec})

    stage = TeamStage(a=2)
    stage.occupy("a1")
    stage.put(volume("a1"))
    stage.put(
        builders.namespaced_object("v1", "PersistentVolumeClaim", "data", {"spec": {"volumeName": "disk"}})
    )
    stage.create("gang")
    mounts = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    stage.objects["Workload", "gang"]["spec"]["podSets"][0]["template"]["spec"]["volumes"] = mounts
    stage.run(1)
    assert stage.state("gang") == "Parked"
    stage.put(volume("a2"))
    stage.run(1)
    assert stage.running("gang") == ["a2"]


def test_each_that_was_too_large_for_the_quota_is_looked_at_when_that_grows():
    stage = TeamStage(a=3)
    stage.add_queue("default", {"a": 8})
    stage.submit("huge", size=9, parked=True)
    stage.submit("large", size=4, parked=True)
    assert [stage.state(name) for name in ("huge", "large")] == ["Pending", "Pending"]
    stage.kueue.is_stopped = True
    stage.add_queue("default", {"a": 32})
    stage.run(1)
    assert [stage.state(name) for name in ("huge", "large")] == ["Pending", "Parked"]


@pytest.mark.parametrize("parked", [True, False])
def test_one_on_which_muster_fails_is_left_to_kueue_and_not_solved_in_a_loop(monkeypatch, parked):
    stage = TeamStage(a=1)
    stage.add_queue("default", {"a": 8}, preemption=LOWER)
    stage.tolerates_failures = stage.kueue.is_stopped = True
    monkeypatch.setattr(gangs, "request_for", lambda *_: 1 / 0)
    stage.create("gang", parked=parked)
    stage.patch("Workload", "gang", spec={"priority": 5})
    stage.run(100)
    assert stage.state("gang") == "Pending" and len(stage.writes("Workload")) <= 2


# StrictFIFO


def strict(gpus=100, **spec):
    stage = TeamStage(a=3)
    stage.add_queue("default", {"a": gpus}, queueingStrategy="StrictFIFO", **spec)
    stage.occupy("a1", "a2")
    return stage


def test_a_head_without_room_blocks_its_strict_queue_until_it_starts():
    stage = strict()
    stage.submit("head", size=2)
    for name in ("second", "third"):
        stage.submit(name, 1)
    assert all(
        "StrictFIFO" in stage.message(name) and not stage.running(name) for name in ("second", "third")
    )
    stage.kueue.reserved.clear()
    stage.vacate("a1")
    assert stage.kueue.reserved == ["head", "second", "third"] and stage.running("third")


@pytest.mark.parametrize("ending", ["deleted", "paused"])
def test_a_head_that_goes_blocks_no_more(ending):
    stage = strict()
    stage.submit("head", size=2)
    stage.submit("later", 1)
    if ending == "deleted":
        stage.delete("Workload", "head")
    else:
        stage.patch("Workload", "head", metadata={"labels": {"muster.dev/parked": None}})
    stage.run(1)
    assert stage.running("later")


def test_a_higher_priority_passes_the_head():
    stage = strict()
    stage.submit("head", size=2)
    stage.submit("urgent", 1, priority=5)
    assert stage.running("urgent")


def test_no_job_overtakes_the_head_in_a_failover_whichever_is_listed_first():
    stage = strict()
    stage.submit("head", size=2)
    stage.submit("later", 1)
    stage.objects["Workload", "head"] = stage.objects.pop(("Workload", "head"))
    stage.restart()
    stage.run(5)
    assert (stage.state("later"), stage.running("later")) == ("Parked", [])


def test_no_job_overtakes_a_head_that_is_on_its_way_to_another_flavor():
    stage = TeamStage(a=1, b=1)
    stage.add_queue("default", {"a": 100, "b": 8}, queueingStrategy="StrictFIFO")
    stage.occupy("a1")
    stage.create("head")
    stage.now += 1
    stage.create("later", 1)
    for _ in range(4):  # both get quota before Muster has seen either
        stage.kueue.step()
    stage.run(1)
    ready = [write.key[1] for write in stage.writes("Placement")]
    assert ready[0] == "head" and stage.running("head") == ["b1"] and stage.running("later") == ["a1"]


def test_nothing_is_evicted_for_a_job_behind_a_head_that_can_never_have_its_quota():
    stage = TeamStage(a=1)
    stage.add_queue("default", {"a": 8}, queueingStrategy="StrictFIFO", preemption=LOWER)
    stage.submit("low")
    stage.submit("head", size=2, priority=5)
    stage.submit("later", priority=5)
    assert stage.victims() == [] and "StrictFIFO" in stage.message("later")


def test_nor_behind_one_that_passes_through_and_lacks_quota():
    stage = TeamStage(a=2)
    stage.add_queue("default", {"a": 16}, queueingStrategy="StrictFIFO", preemption=LOWER)
    stage.submit("low")
    stage.submit("kept", priority=5)
    stage.create("head", size=2, priority=5)
    with_claims(stage, "head")
    stage.run(1)
    stage.submit("later", priority=5)
    assert stage.victims() == [] and "StrictFIFO" in stage.message("later")


# waitForPodsReady


def time_out(stage, name, count):
    backoff = {"count": count, "requeueAt": timestamp(stage.now + 60)}
    stage.kueue.evict(name, "PodsReadyTimeout", requeueState=backoff)


@pytest.mark.parametrize("restarts", [False, True])
def test_the_back_off_and_the_count_of_a_pods_ready_timeout_outlast_parking(restarts):
    stage = TeamStage(a=1)
    stage.add_queue("default", {"a": 8}, preemption=LOWER)
    stage.submit("job", priority=5)
    time_out(stage, "job", 2)
    stage.run(1)
    assert stage.state("job") == "Parked" and "requeueState" not in stage.objects["Workload", "job"]["status"]
    if restarts:
        stage.restart()
    stage.run(57)
    assert not stage.has_quota("job")
    stage.run(3)
    assert stage.running("job") and stage.objects["Workload", "job"]["status"]["requeueState"] == {"count": 2}


@pytest.mark.parametrize(("ordered_by", "first"), [("Eviction", "later"), ("Creation", "job")])
def test_after_a_timeout_its_place_is_as_kueue_is_configured(ordered_by, first):
    stage = TeamStage(a=1)
    settings = {"waitForPodsReady": {"requeuingStrategy": {"timestamp": ordered_by}}}
    stage.put({"kind": "Configuration", "metadata": {"name": "kueue"}} | settings)
    stage.add_queue("default", {"a": 8}, preemption=LOWER)
    for name in ("job", "later"):
        stage.submit(name, priority=5)
    stage.occupy("a1")
    time_out(stage, "job", 1)
    stage.run(100)
    stage.vacate("a1")
    assert stage.running(first)


def test_that_count_is_also_kept_for_one_that_passes_through():
    stage = TeamStage(a=1)
    stage.add_queue("default", {"a": 8}, preemption=LOWER)
    stage.create("job", priority=5)
    with_claims(stage, "job")
    stage.react = stage.kueue.step  # it is never admitted
    stage.run(1)
    time_out(stage, "job", 2)
    stage.run(1)
    assert stage.state("job") == "Parked"
    stage.run(60)
    assert stage.message("job").startswith("Passed through")
    assert stage.objects["Workload", "job"]["status"]["requeueState"] == {"count": 2}


def test_gangs_that_kueue_does_not_take_for_a_long_time_cause_no_writes_and_start_in_order():
    stage = TeamStage(a=1)
    stage.occupy("a1")
    for name in ("first", "second"):
        stage.submit(name)
    stage.kueue.is_stopped = True  # as with blockAdmission
    stage.vacate("a1")
    stage.run(100)
    stage.take_work()
    stage.run(1000)
    assert stage.take_statuses() <= 4 and stage.take_work() == (0, 0)
    stage.kueue.is_stopped = False
    stage.run(1)
    assert (stage.running("first"), stage.state("second")) == (["a1"], "Parked")


def test_a_job_that_has_never_been_solved_does_not_pass_an_earlier_one_that_borrows():
    stage = TeamStage(a=1)
    stage.add_queue("default", {"a": 4}, cohortName="all")
    stage.add_queue("lender", {"a": 4}, cohortName="all")
    stage.occupy("a1")
    stage.submit("earlier")
    stage.delete("Pod", "foreign-a1")
    stage.create("later", parked=True)
    stage.run(1)
    assert (stage.running("earlier"), stage.running("later")) == (["a1"], [])


def test_a_reason_names_only_holds_on_nodes_that_the_gang_could_use():
    stage = TeamStage({"holds": {"enabled": True, "afterSeconds": 0, "maxClusterShare": 1}}, a=1, b=1)
    stage.occupy("a1", "b1")
    stage.submit("holder", on="a1")
    stage.submit("beside", on="a1")
    stage.submit("elsewhere", on="b1")
    assert "is held for default/holder" in stage.message("beside")
    assert stage.message("elsewhere").startswith("No room") and "held" not in stage.message("elsewhere")
