"""Failed members, lost nodes, and the core as a standby."""

import pytest

from muster.api.keys import WorkloadClass
from muster.cache.checks import timestamp
from muster.cache.writes import Write
from muster.workload import gangs
from muster.workload.reports import Cause, ClusterStats, Evicted, Waited
from tests.builders import pod, template
from tests.core.stage import START, Stage
from tests.core.supply import REFUSED


def running_pair(**policy):
    stage = Stage("n1", "n2", "n3", **policy)
    stage.start("gang", size=2)
    stage.run_pods("gang", 2)
    return stage


def effects(stage, kind):
    return [each for each in stage.effects if isinstance(each, kind)]


def causes(stage):
    return [each.cause for each in effects(stage, Evicted)]


@pytest.mark.parametrize(
    ("action", "state", "event", "evictions"),
    [
        ("Keep", "Ready", "MemberFailed", []),
        ("Requeue", "Retry", "Requeued", [Cause.MEMBER_FAILED]),
        ("Stop", "Rejected", "Rejected", [Cause.MEMBER_FAILED]),
    ],
)
def test_a_member_that_is_not_replaced_has_the_policys_effect(action, state, event, evictions):
    stage = running_pair(memberFailure={"action": action, "afterSeconds": 60})
    stage.patch("Pod", "gang-1", status={"phase": "Failed"})

    stage.run(59)
    assert (stage.state("gang"), stage.warnings()) == ("Ready", [])
    stage.run(600)
    assert (stage.state("gang"), stage.warnings(), causes(stage)) == (state, [event], evictions)


@pytest.mark.parametrize(("is_retried", "state"), [(False, "Rejected"), (True, "Ready")])
def test_an_index_that_has_failed_for_good_counts_although_kueue_reclaims_its_quota(is_retried, state):
    stage = running_pair(memberFailure={"action": "Stop", "afterSeconds": 60})
    counted = {"annotations": {"batch.kubernetes.io/job-index-failure-count": "0"}}
    stage.patch("Pod", "gang-1", metadata=counted, status={"phase": "Failed"})
    if is_retried:
        stage.create_pod("gang", 1, "again")
        stage.patch("Pod", "again", status={"phase": "Succeeded"})
    stage.patch("Workload", "gang", status={"reclaimablePods": [{"name": "main", "count": 1}]})
    stage.run(600)
    assert stage.state("gang") == state


def test_a_member_that_is_replaced_in_time_costs_nothing():
    stage = running_pair(memberFailure={"action": "Stop", "afterSeconds": 60})
    stage.patch("Pod", "gang-1", status={"phase": "Failed"})
    stage.run(50)
    stage.create_pod("gang", 1, "again")
    stage.run()
    stage.bind("again")

    stage.run(600)

    assert (stage.state("gang"), stage.warnings()) == ("Ready", [])


def test_a_gang_none_of_whose_pods_runs_has_nothing_to_release():
    stage = running_pair(memberFailure={"action": "Stop", "afterSeconds": 60})
    for name in ("gang-0", "gang-1"):
        stage.patch("Pod", name, status={"phase": "Failed"})
    stage.run(600)
    assert stage.state("gang") == "Ready"


def test_an_eviction_is_counted_once_and_for_who_caused_it():
    stage = running_pair(memberFailure={"action": "Requeue", "afterSeconds": 1})
    stage.start("other")
    stage.run()
    stage.patch("Pod", "gang-1", status={"phase": "Failed"})
    stage.run(2)

    stage.evict("gang")
    stage.evict("other")
    stage.run(2)

    assert [(each.key[1], each.cause) for each in effects(stage, Evicted)] == [
        ("gang", Cause.MEMBER_FAILED),
        ("other", Cause.KUEUE),
    ]


def test_waits_and_fragmented_accelerators_are_reported():
    stage = Stage("n1")
    stage.start("small", template(gpus=3))
    stage.reserve("large")
    stage.run(20)
    survey = effects(stage, ClusterStats)[-1]
    assert (survey.fragmented, survey.waiting_since) == (5, {WorkloadClass.BATCH: START})

    stage.add_nodes("n2")
    stage.run()
    stage.admit("large")
    stage.run(5)

    assert [each.seconds for each in effects(stage, Waited)] == [0, 20]
    assert effects(stage, ClusterStats)[-1].waiting_since == {}


@pytest.mark.parametrize("ending", ["deleted", "evicted"])
def test_a_node_that_has_gone_leaves_no_booking_behind(ending):
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    stage.delete("Node", "n1")
    stage.run(1)

    if ending == "deleted":
        stage.delete("Workload", "gang")
    else:
        stage.evict("gang")
        stage.clear_quota("gang")
    stage.add_nodes("n1")
    stage.run(1)

    assert (stage.free("n1"), stage.free("n2"), len(stage.core.state.ledger)) == (8, 8, 0)


def test_a_standby_writes_nothing_and_takes_over_with_the_leaders_bookings():
    stage = Stage("n1", "n2")
    stage.start("first", size=2)
    stage.reserve("second")
    stage.restart(leads=False)

    assert not [each for each in stage.step() if isinstance(each, Write)]
    stage.lead()
    stage.run(1)

    assert stage.check("second")["message"].startswith("No room")
    assert len(stage.core.state.ledger) == 2


def test_a_standby_remembers_nothing_of_what_has_come_and_gone():
    stage = running_pair()
    stage.restart(leads=False)
    stage.step()

    for kind, name in (("Pod", "gang-0"), ("Pod", "gang-1"), ("Workload", "gang"), ("Placement", "gang")):
        stage.delete(kind, name)
    stage.step()

    cache = stage.core.state.cache
    assert not (cache.workloads or cache.placements or cache.pods.all() or cache.cluster.node_pods.all())


def test_time_without_the_lease_counts_against_no_gang():
    stage = Stage("n1", "n2", repairTimeoutSeconds=30)
    stage.start("gang", size=2)
    stage.withheld = {"Pod"}
    stage.create_pod("gang", 0)
    stage.create_pod("gang", 1)
    stage.run()
    stage.patch("Pod", "gang-0", status={})
    stage.run(1)

    stage.now += 100
    stage.withheld = set()
    stage.lead()
    stage.run(1)

    assert stage.state("gang") == "Ready" and stage.pin_of("gang-1")


@pytest.mark.parametrize("trouble", ["unschedulable", "no repair"])
@pytest.mark.parametrize("is_new", [True, False])
def test_a_half_bound_gang_does_not_get_its_repair_time_anew_from_each_leader(trouble, is_new):
    stage = Stage("n1", "n2", repairTimeoutSeconds=30)
    stage.start("gang", size=2)
    stage.create_pod("gang", 0)
    stage.run()
    stage.bind("gang-0")
    stage.run(100)
    if trouble == "no repair":
        stage.delete("Node", stage.nodes("gang")[1])
    stage.create_pod("gang", 1, creationTimestamp=timestamp(stage.now))
    stage.run()
    if trouble == "unschedulable":
        refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        stage.patch("Pod", "gang-1", status={"conditions": [refusal]})
    stage.run(20)

    if is_new:
        stage.restart(leads=False)
        stage.step()
    stage.lead()

    stage.run(9)
    assert stage.state("gang") == "Ready"
    stage.run(2)
    assert stage.state("gang") == ("Parked" if trouble == "no repair" else "Retry")


def test_after_a_long_outage_the_scheduler_still_gets_a_moment():
    stage = Stage("n1", "n2", repairTimeoutSeconds=30)
    stage.start("gang", size=2)
    for rank in (0, 1):
        stage.create_pod("gang", rank, creationTimestamp=timestamp(stage.now))
    stage.run()
    stage.bind("gang-0")
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    stage.patch("Pod", "gang-1", status={"conditions": [refusal]})
    stage.run()

    stage.now += 100
    stage.lead()
    stage.run(1)
    stage.bind("gang-1")
    stage.run(60)

    assert stage.state("gang") == "Ready"


def test_an_error_in_getting_one_workload_ready_to_solve_spares_the_rest_of_its_batch(monkeypatch):
    request_for = gangs.request_for

    def failing(books, record, *rest):
        if record.key[1] == "bad":
            raise RuntimeError("a bug")
        return request_for(books, record, *rest)

    monkeypatch.setattr(gangs, "request_for", failing)
    stage = Stage("n1", "n2")
    stage.tolerates_failures = True
    stage.reserve("bad")
    stage.reserve("good")
    stage.run(1)

    assert stage.state("good") == "Ready" and "a bug" in stage.check("bad")["message"]


def test_a_workload_with_a_negative_count_of_subgroups_is_still_answered():
    stage = Stage("n1")
    stage.reserve("odd")
    (pod_set,) = stage.objects["Workload", "odd"]["spec"]["podSets"]
    stage.patch("Workload", "odd", spec={"podSets": [pod_set | {"topologyRequest": {"subGroupCount": -1}}]})
    stage.restart()
    stage.run()
    assert stage.state("odd") == "Ready"


def test_an_evicted_gangs_pods_stay_gated_when_it_gets_quota_again_before_they_are_deleted():
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    stage.create_pod("gang", 0)
    stage.evict("gang")
    stage.run(1)
    stage.reserve_again("gang")
    stage.run(20)

    assert stage.pin_of("gang-0") is None


def test_room_that_a_repair_leaves_is_not_planned_again_until_the_placement_says_so():
    stage = Stage("n1", "n2", "n3", batching={"windowMilliseconds": 100})
    stage.reserve("gang", size=2)
    stage.run(1)
    stage.admit("gang")
    taken = stage.nodes("gang")[0]
    stage.put(pod("foreign", template(gpus=4), node=taken))
    stage.withheld = {"Placement"}
    stage.create_pod("gang", 0)
    stage.reserve("small", template(gpus=4))
    stage.run(1)
    assert "small" not in {each.key[1] for each in stage.writes("Placement")}

    stage.withheld = set()
    stage.land(stage.writes("Placement")[-1])
    stage.run(1)
    assert stage.nodes("small") == [taken] and taken not in stage.nodes("gang")


@pytest.mark.parametrize("fate", ["gone", "cordoned"])
def test_a_lone_bare_pod_that_loses_its_node_waits_for_it(fate):
    stage = Stage("n1", repairTimeoutSeconds=30)
    stage.reserve("single", owner="Pod")
    stage.run(6)
    stage.admit("single")
    stage.delete("Node", "n1") if fate == "gone" else stage.patch("Node", "n1", spec={"unschedulable": True})
    stage.create_pod("single", 0, "single", uid="single")
    stage.patch("Pod", "single", status=REFUSED)

    stage.run(29)
    assert (stage.pin_of("single"), stage.warnings()) == ("n1", [])
    stage.run(600)
    assert (stage.state("single"), stage.warnings()) == ("Ready", ["Stuck"])
    assert "would delete pod single, which has never run" in stage.check("single")["message"]
