"""Victims are chosen once, for quota and nodes, under the ClusterQueue's own rules."""

from copy import deepcopy

import pytest

from muster.api import keys
from muster.cache.checks import timestamp
from tests import builders
from tests.core.teams import LOWER, RECLAIMS, TeamStage


def fill(stage, prefix, nodes, gpus=8, **options):
    for node in nodes:
        stage.submit(f"{prefix}-{node}", gpus, on=node, **options)
        assert stage.running(f"{prefix}-{node}") == [node]


def cohort(stage, name, parent):
    stage.put(builders.cluster_object(builders.KUEUE, "Cohort", name, {"spec": {"parentName": parent}}))


def two_teams(nodes=4, ours=16, theirs=16, rules=RECLAIMS):
    stage = TeamStage(a=nodes)
    stage.add_queue("default", {"a": ours}, cohortName="all", preemption=rules)
    stage.add_queue("theirs", {"a": theirs}, cohortName="all")
    return stage


@pytest.mark.parametrize(("finishes", "victims"), [(True, []), (False, ["low-a1"])])
def test_a_job_whose_pods_have_succeeded_is_given_time_to_finish(finishes, victims):
    stage = TeamStage(a=1)
    stage.add_queue("default", {"a": 8}, preemption=LOWER)
    fill(stage, "low", ["a1"])
    stage.patch("Pod", "low-a1-0", status={"phase": "Succeeded"})
    stage.submit("high", priority=9)
    stage.run(10)
    assert stage.victims() == []
    if finishes:
        stage.finish("low-a1")
    stage.run(1 if finishes else 6)
    assert (stage.running("high"), stage.victims()) == (["a1"], victims)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("runs", "seconds"), [(True, 1), (False, 600)])
def test_a_gang_that_others_were_evicted_for_runs_before_it_is_evicted_itself(runs, seconds, restarts):
    stage = two_teams(nodes=2, ours=8)
    stage.add_queue("theirs", {"a": 8}, cohortName="all", preemption=LOWER)
    fill(stage, "low", ["a1"], queue="theirs")
    fill(stage, "top", ["a2"], queue="theirs", priority=20)
    stage.pulls_images = True
    stage.submit("borrower", priority=9, queue="theirs")
    if restarts:
        stage.restart()
    stage.submit("lender", on="a1")
    stage.run(60)
    assert stage.victims() == ["low-a1"]
    if runs:
        stage.patch("Pod", "borrower-0", status={"phase": "Running"})
    stage.run(seconds)
    assert (stage.victims(), stage.running("lender")) == (["borrower", "low-a1"], ["a1"])


def test_a_team_reclaims_whole_nodes_from_a_borrower_of_equal_priority():
    stage = two_teams()
    for prefix in ("old", "new"):
        fill(stage, prefix, ["a1", "a2", "a3", "a4"], 4, queue="theirs")
    stage.submit("gang", size=2)
    nodes = stage.running("gang")
    stage.run(1000)
    assert len(nodes) == 2
    assert stage.victims() == [f"{prefix}-{node}" for prefix in ("new", "old") for node in nodes]


def test_victims_keep_their_place():
    stage = TeamStage(a=1)
    stage.add_queue("default", {"a": 8}, preemption=LOWER)
    for name, priority in [("victim", 0), ("later", 0), ("high", 5)]:
        stage.submit(name, priority=priority)
    stage.finish("high")
    assert (stage.running("victim"), stage.running("later")) == (["a1"], [])


def test_a_queue_loses_no_more_than_it_borrows():
    stage = two_teams(ours=16, theirs=24)
    fill(stage, "job", ["a1", "a2", "a3", "a4"], queue="theirs")
    stage.submit("gang", size=2)
    assert (stage.state("gang"), stage.victims()) == ("Parked", [])
    stage.submit("single")
    assert stage.running("single") and len(stage.victims()) == 1


@pytest.mark.parametrize(
    ("borrowing", "starts"),
    [
        (None, False),
        ({"policy": "LowerPriority"}, True),
        ({"policy": "LowerPriority", "maxPriorityThreshold": 2}, False),
    ],
)
def test_borrow_within_cohort(borrowing, starts):
    stage = two_teams(2, ours=8, theirs=0, rules=RECLAIMS | builders.present(borrowWithinCohort=borrowing))
    stage.add_queue("lender", {"a": 8}, cohortName="all")
    fill(stage, "job", ["a1", "a2"], queue="theirs", priority=3)
    stage.submit("gang", size=2, priority=5)
    assert (bool(stage.running("gang")), len(stage.victims())) == (starts, 2 * starts)


@pytest.mark.parametrize(("sibling", "victims"), [(0, ["job-a1"]), (8, [])])
def test_in_a_hierarchy_only_a_branch_that_borrows_loses(sibling, victims):
    stage = TeamStage(a=1)
    for name in ("left", "right"):
        cohort(stage, name, "root")
    stage.add_queue("default", {"a": 8}, cohortName="left", preemption=RECLAIMS)
    stage.add_queue("theirs", {"a": 0}, cohortName="right")
    stage.add_queue("sibling", {"a": sibling}, cohortName="right")
    fill(stage, "job", ["a1"], queue="theirs")
    stage.submit("gang")
    assert (stage.victims(), bool(stage.running("gang"))) == (victims, bool(victims))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [({"nominalQuota": 8, "borrowingLimit": 8}, 32), (8, {"nominalQuota": 32, "lendingLimit": 8})],
    ids=["borrowing", "lending"],
)
def test_a_limit_keeps_a_gang_parked_until_its_queue_is_below_it(ours, theirs):
    stage = two_teams(4, ours, theirs)
    for name in ("first", "second", "third"):
        stage.submit(name)
    assert stage.message("third").startswith("No quota") and "third" not in stage.kueue.reserved
    stage.finish("first")
    assert stage.running("third")


@pytest.mark.parametrize(("is_fair", "victims"), [(True, 2), (False, 0)])
def test_fair_sharing_evens_out_what_is_borrowed(is_fair, victims):
    stage = two_teams(ours=0, theirs=0)
    stage.add_queue("lender", {"a": 32}, cohortName="all")
    if is_fair:
        stage.patch("ClusterQueue", "default", status={"fairSharing": {"weightedShare": 0}})
    fill(stage, "job", ["a1", "a2", "a3", "a4"], queue="theirs")
    for number in range(4):
        stage.submit(f"ours-{number}")
    stage.run(1000)
    assert (
        len(stage.victims()) == victims == sum(bool(stage.running(f"ours-{number}")) for number in range(4))
    )


@pytest.mark.parametrize(("quota", "victims"), [(8, ["service"]), (16, [])])
def test_batch_evicts_a_service_for_quota_and_never_for_room_alone(quota, victims):
    stage = TeamStage(a=1)
    stage.add_queue("default", {"a": quota}, preemption=LOWER)
    stage.submit("service", kind="service")
    stage.submit("gang", priority=5)
    assert (stage.victims(), bool(stage.running("gang"))) == (victims, bool(victims))


@pytest.mark.parametrize("obstacle", ["a foreign pod", "too few nodes", "a stopped queue"])
def test_nothing_is_evicted_for_a_gang_that_would_not_start(obstacle):
    stage = TeamStage(a=2)
    stage.add_queue("default", {"a": 24}, preemption=LOWER)
    fill(stage, "low", ["a1", "a2"], 7)
    if obstacle == "a foreign pod":
        stage.occupy("a1")
    if obstacle == "a stopped queue":
        stage.patch("LocalQueue", "default", spec={"stopPolicy": "Hold"})
    stage.submit("gang", size=3 if obstacle == "too few nodes" else 2, priority=5)
    stage.run(1000)
    assert (stage.state("gang"), stage.victims()) == ("Parked", [])


def test_no_more_jobs_are_evicted_than_in_kueues_order():
    """The small jobs hold less, but Kueue would take the newest, which is enough."""
    stage = TeamStage(a=2)
    stage.add_queue("default", {"a": 16}, preemption=LOWER)
    for prefix in "xyz":
        fill(stage, prefix, ["a1"], 1)
    fill(stage, "large", ["a2"], 5)
    stage.submit("gang", priority=5)
    assert stage.victims() == ["large-a2"]


def test_the_room_is_kept_while_the_victims_pods_end():
    stage = TeamStage(a=1)
    stage.add_queue("default", {"a": 16}, preemption=LOWER)
    stage.grace = 30
    stage.submit("low", 4)
    stage.submit("gang", priority=5)
    stage.submit("small", 1)
    stage.run(20)
    stage.delete("Pod", "low-0")
    stage.run(1)
    assert (stage.running("gang"), stage.victims(), stage.state("small")) == (["a1"], ["low"], "Parked")


def test_a_job_is_evicted_once_it_has_lost_its_protection():
    stage = TeamStage(a=1)
    stage.add_queue("default", {"a": 16}, preemption=LOWER)
    stage.submit("low", annotations={keys.DO_NOT_EVICT: "true"})
    stage.submit("gang", priority=5)
    assert stage.victims() == []
    stage.patch("Workload", "low", metadata={"annotations": {keys.DO_NOT_EVICT: None}})
    stage.run(1)
    assert stage.running("gang") == ["a1"]


def test_kueue_evicts_for_quota_what_muster_may_not_although_the_cluster_changes_before():
    stage = TeamStage(a=1)
    stage.add_queue("default", {"a": 8}, preemption=LOWER)
    stage.submit("low", annotations={keys.DO_NOT_EVICT: "true"})
    stage.kueue.is_stopped = True
    stage.submit("gang", priority=5)
    stage.add_nodes(builders.node("other"))
    stage.run(1)
    stage.kueue.is_stopped = False
    stage.run(1)
    assert (stage.running("gang"), stage.kueue.evicted) == (["a1"], [("low", "Preempted")])


@pytest.mark.parametrize(("is_deleted", "victims"), [(True, []), (False, ["low-a2"])])
def test_a_job_whose_pods_are_leaving_gets_a_moment_to_give_its_quota_back(is_deleted, victims):
    stage = TeamStage(a=3)
    stage.add_queue("default", {"a": 16}, preemption=LOWER)
    fill(stage, "done", ["a1"], priority=9)
    fill(stage, "low", ["a2"])
    stage.submit("job", on="a1", priority=5)
    stage.patch("Pod", "done-a1-0", metadata={"deletionTimestamp": timestamp(stage.now + 30)})
    stage.run(1)
    if is_deleted:
        stage.delete("Workload", "done-a1")
    stage.run(1.5)
    assert stage.victims() == victims


def test_a_victim_whose_quota_is_no_longer_needed_is_spared():
    stage = TeamStage(a=2)
    stage.add_queue("default", {"a": 12}, preemption=LOWER)
    fill(stage, "done", ["a1"], 4, priority=9)
    fill(stage, "low", ["a1", "a2"], 4)
    stage.patch("Pod", "done-a1-0", metadata={"deletionTimestamp": timestamp(stage.now + 30)})
    stage.submit("job", on="a1", priority=5)
    stage.finish("done-a1")
    assert (stage.running("job"), stage.victims()) == (["a1"], ["low-a1"])


def test_of_flavors_that_need_victims_the_one_with_quota_is_taken_as_under_tas():
    stage = TeamStage(a=1, b=1)
    stage.add_queue("default", {"a": 8, "b": 16}, preemption=LOWER)
    fill(stage, "one", ["a1", "b1"], 4)
    fill(stage, "two", ["a1"], 4)
    stage.submit("job", priority=5)
    assert (stage.running("job"), stage.victims()) == (["b1"], ["one-b1"])


def test_under_admission_fair_sharing_the_local_queue_that_has_used_most_loses_first():
    stage = TeamStage(a=2)
    scope = {"admissionMode": "UsageBasedAdmissionFairSharing"}
    stage.add_queue("default", {"a": 16}, preemption=LOWER, admissionScope=scope)
    fill(stage, "heavy", ["a1"], priority=1)
    fill(stage, "light", ["a2"])
    consumed = {"admissionFairSharingStatus": {"consumedResources": {builders.GPU: "5"}}}
    stage.put(builders.local_queue("heavy", "default") | {"status": {"fairSharing": consumed}})
    stage.patch("Workload", "heavy-a1", spec={"queueName": "heavy"})
    stage.submit("job", priority=5)
    assert stage.victims() == ["heavy-a1"]


@pytest.mark.parametrize("resource, victims", [("cpu", ["low"]), ("example.com/other", [])])
def test_nothing_is_evicted_for_a_gang_with_a_resource_that_its_queue_does_not_cover(resource, victims):
    stage = TeamStage(a=1)
    stage.patch("Node", "a1", status={"allocatable": {resource: "64"}})
    stage.add_queue("default", {"a": 8}, preemption=LOWER)
    stage.submit("low")
    stage.create("high", priority=5)
    (pod_set,) = deepcopy(stage.objects["Workload", "high"]["spec"]["podSets"])
    pod_set["template"]["spec"]["containers"][0]["resources"]["requests"][resource] = "1"
    stage.patch("Workload", "high", spec={"podSets": [pod_set]})
    stage.run(1)
    assert stage.victims() == victims


def test_the_quota_that_a_victim_leaves_over_goes_to_the_earlier_job_that_needs_its_node():
    stage = TeamStage(a=2)
    stage.add_queue("default", {"a": 8}, preemption=LOWER)
    fill(stage, "victim", ["a1"])
    stage.submit("earlier", 4, on="a1", parked=True)
    stage.submit("later", 4, parked=True)
    stage.react = stage.kueue.step  # the victim's pods are not deleted yet
    stage.submit("high", 4, on="a2", priority=5)
    del stage.react
    stage.run(1)
    assert (stage.running("earlier"), stage.running("later")) == (["a1"], [])


def test_kueue_is_left_to_evict_only_once_the_hold_is_stored():
    stage = TeamStage(a=1)
    stage.add_queue("default", {"a": 8}, preemption=LOWER)
    stage.submit("low", annotations={keys.DO_NOT_EVICT: "true"})
    stage.withheld = {"Placement"}
    stage.submit("gang", priority=5)
    assert (stage.state("gang"), stage.victims()) == ("Parked", [])
    stage.withheld = set()
    stage.run(10)
    assert (stage.running("gang"), stage.victims()) == (["a1"], ["low"])


def test_of_equal_victims_the_lower_priority_goes_although_it_has_run_longer():
    stage = TeamStage(a=3)
    stage.add_queue("default", {"a": 24}, preemption=LOWER)
    fill(stage, "low", ["a1"])
    stage.run(1000)
    fill(stage, "middle", ["a2"], priority=5)
    stage.run(100)
    fill(stage, "middle", ["a3"], priority=5)
    stage.submit("gang", size=2, priority=9)
    stage.run(60)
    assert (stage.running("gang"), stage.victims()) == (["a1", "a3"], ["low-a1", "middle-a3"])


def test_of_two_gangs_whose_held_room_has_shrunk_to_one_the_first_starts():
    stage = TeamStage(a=1)
    stage.submit("ending")
    stage.patch("Pod", "ending-0", metadata={"deletionTimestamp": timestamp(stage.now + 30)})
    stage.submit("first", 4)
    stage.submit("second", 4)
    assert all(stage.objects["Placement", name]["spec"]["hold"] for name in ("first", "second"))
    stage.occupy("a1", gpus=4)
    stage.finish("ending")
    assert (stage.running("first"), stage.running("second")) == (["a1"], [])


def test_a_job_that_is_woken_does_not_take_the_room_of_an_earlier_one_that_is_slow_to_solve():
    stage = TeamStage(a=2)
    stage.add_queue("default", {"a": 99}, preemption=LOWER)
    stage.occupy("a1", gpus=8)
    fill(stage, "low", ["a2"])
    stage.submit("high", size=2, priority=9)
    stage.submit("small")
    stage.core.backlog.solved(("default", "high"), seconds_wasted=1.0)
    stage.vacate("a1")
    stage.run(10)
    assert (stage.running("high"), stage.victims()) == (["a1", "a2"], ["low-a2"])
