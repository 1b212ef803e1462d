"""Where a hold must not stand in the way, what must not delay it, and forecasts for odd queues."""

import pytest

from muster.api import keys
from muster.cache.checks import timestamp
from muster.scheduling import needs
from muster.scheduling.requests import Lane
from tests import builders
from tests.core.stage import START, Stage
from tests.core.teams import LOWER
from tests.core.test_devices import stage_with
from tests.core.test_elastic import ElasticJob, rack
from tests.core.test_groups import APP, GroupStage
from tests.core.test_timetable import GRACE, HOUR, Timetabled
from tests.grouped import driver, executor
from tests.plan.devices import claiming, several

STRICT = {"queueingStrategy": "StrictFIFO"}


def with_held_quota(**spec):
    stage = Timetabled(a=4)
    stage.add_queue("default", {"a": 16}, **spec)
    stage.submit("old", 1, limit=HOUR)
    stage.submit("gang", size=2)
    stage.run(2)
    assert stage.held("gang") == []
    return stage


def create_roles(stage, name, *roles):
    stage.create(name)
    pod_sets = builders.workload(name, *roles)["spec"]["podSets"]
    stage.patch("Workload", name, spec={"podSets": pod_sets})


# Holds that must give way


def test_a_job_starts_once_the_quota_is_held_no_more():
    stage = with_held_quota()
    stage.submit("late", 1)
    stage.run(60)
    assert stage.running("late") == []
    stage.finish("gang")
    assert stage.running("late")


def test_gangs_that_wait_for_another_check_keep_no_nodes():
    stage = Timetabled(a=1)
    checks = {"admissionChecks": [{"name": "muster"}, {"name": "budget"}]}
    stage.add_queue("checked", {"a": 100}, admissionChecksStrategy=checks)
    for name in ("first", "second"):
        stage.submit(name, queue="checked")
    stage.run(120)
    stage.submit("late")
    assert (stage.held("second"), stage.running("late")) == (None, ["a1"])


def test_an_elastic_job_grows_into_a_hold_that_waits_for_its_end():
    job = ElasticJob(holds={"afterSeconds": 0})
    stage = job.stage
    stage.add_nodes(*rack("b", 1))
    stage.reserve("gang", size=3)
    stage.run(5)
    assert stage.core.state.holds["default", "gang"].nodes == {"a0", "a1", "b0"}
    job.scale_up("s1", 3)
    stage.run(5)
    assert stage.nodes("s1")[2] == "b0"


@pytest.mark.parametrize("limit, starts", [(None, True), (HOUR, False)])
def test_an_executor_passes_the_holds_that_wait_for_its_driver_unless_they_have_a_time(limit, starts):
    stage = GroupStage(builders.node("n1", 5), holds={"afterSeconds": 0})
    app = stage.create(driver("app", 1, 4))
    stage.grant(APP)
    stage.patch("Workload", APP, spec={"maximumExecutionTimeSeconds": limit})
    stage.create(executor(app, 1, 4))
    stage.bind("app-exec-1")
    stage.add_nodes(builders.node("n2", 4))
    for name, size in (("gang", 2), ("next", 1)):
        stage.reserve(name, builders.template(4), size)
        stage.patch("Workload", name, spec={"maximumExecutionTimeSeconds": HOUR})
        stage.run(2)
    assert [key[1] for key in sorted(stage.core.state.holds)] == ["gang", "next"]
    stage.create(executor(app, 2, 4))
    extra = stage.extra("app-exec-2")
    stage.patch("Workload", extra, metadata={"creationTimestamp": timestamp(stage.now)})
    stage.reserve_again(extra)
    stage.run(2)
    assert (stage.state(extra) == "Ready") == starts


# What must not delay a hold


@pytest.mark.parametrize("limit, backfills", [(None, False), (HOUR // 2, True)])
def test_a_new_leader_keeps_held_quota_until_it_has_planned(limit, backfills):
    stage, slow = with_held_quota(), []
    stage.restart()
    stage.create("late", 1, limit=limit)

    def solve_all_but_the_holds():
        slow.extend(request for request in stage.unsolved if request.lane is Lane.HOLDS)
        stage.unsolved = [request for request in stage.unsolved if request not in slow]
        Stage.solve(stage)

    stage.solve = solve_all_but_the_holds
    stage.run(10)
    assert (len(slow), stage.running("late")) == (1, [])
    del stage.solve
    stage.unsolved += slow
    stage.run(2)
    assert bool(stage.running("late")) == backfills


def test_a_later_job_evicts_nobody_for_quota_that_is_held():
    stage = Timetabled(a=6)
    stage.add_queue("default", {"a": 16}, preemption=LOWER)
    stage.submit("stays", 4, priority=5, limit=HOUR)
    stage.submit("low", 8, limit=HOUR)
    stage.submit("gang", size=2, priority=5)
    stage.submit("late", 8, priority=5)
    stage.run(5)
    assert (stage.victims(), stage.running("late")) == ([], [])
    stage.finish("stays")
    assert len(stage.running("gang")) == 2


@pytest.mark.parametrize("frees", ["room", "quota"])
def test_a_gang_gets_its_hold_as_soon_as_the_service_in_its_way_has_gone(frees):
    stage = Timetabled(a=1 if frees == "room" else 2)
    stage.add_queue("default", {"a": 100 if frees == "room" else 8})
    stage.submit("service", 2, kind="service", on="a1")
    stage.submit("old", 2, on="a1")
    stage.submit("gang")
    stage.run(5)
    assert stage.held("gang") is None
    stage.finish("service")
    stage.run(2)
    assert stage.held("gang") is not None


def test_later_jobs_of_its_own_queue_do_not_cost_a_gang_its_latest_start():
    stage = Timetabled(a=2, b=1)
    stage.add_queue("default", {"flavor": 24}, cohortName="all")
    stage.add_queue("other", {"flavor": 80}, cohortName="all")
    stage.submit("old", pool="a", queue="other", limit=HOUR)
    stage.submit("gang", size=2, pool="a")
    latest = stage.forecast("gang").latest_start
    stage.add_nodes(stage.node("b2"))
    stage.submit("mine", size=2, pool="b")
    stage.submit("theirs", pool="a", queue="other")
    stage.run(5)
    assert (len(stage.running("mine")), stage.running("theirs")) == (2, [])
    assert latest and stage.forecast("gang").latest_start == latest


def test_an_older_gang_that_borrows_for_now_counts_against_a_latest_start():
    stage = Timetabled(a=1)
    stage.add_queue("default", {"a": 80}, cohortName="all")
    stage.add_queue("other", {"a": 8}, cohortName="all")
    stage.submit("old", queue="other", limit=HOUR)
    stage.submit("older", queue="other", limit=HOUR)
    stage.submit("job")
    assert stage.forecast("job").latest_start is None
    stage.finish("old")
    assert stage.running("older") == ["a1"]


def test_a_queue_that_is_ordered_by_usage_gives_no_latest_start():
    stage = Timetabled(a=1)
    stage.add_queue("default", {"a": 100}, admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"})
    stage.submit("old", limit=HOUR)
    stage.submit("job")
    assert stage.forecast("job").latest_start is None


@pytest.mark.parametrize("quota, is_sure", [(32, False), (1000, True)])
def test_an_earlier_gang_of_another_pool_counts_if_the_quota_can_run_out(quota, is_sure):
    stage = Timetabled(a=1, b=1, c=2)
    stage.add_queue("default", {"flavor": quota})
    stage.submit("old-a", pool="a")
    stage.submit("old-b", pool="b", limit=HOUR)
    stage.submit("next-a", pool="a")
    stage.submit("next-b", pool="b")
    assert (stage.forecast("next-b").latest_start is not None) == is_sure


def test_the_holds_outlast_the_cache_of_shapes():
    stage = Timetabled(a=2)
    stage.submit("old")
    stage.submit("gang", size=2)
    needs._shared.cache_clear()
    stage.core._solves.forecasts._outlooks.ways = {}
    stage.submit("next", size=2)
    assert stage.held("next") == ["a1", "a2"]


# Forecasts


def test_a_gang_that_services_shut_out_takes_no_forecast_from_later_jobs():
    stage = Timetabled(a=2)
    stage.submit("service", kind="service")
    stage.submit("old", limit=HOUR)
    stage.submit("gang", size=2)
    stage.submit("job")
    assert stage.forecast("gang") is None
    assert stage.forecast("job").expected_start == START + 1 + HOUR + GRACE


def test_a_service_that_waits_is_not_expected_to_end():
    stage = Timetabled(a=1)
    stage.submit("old", limit=HOUR)
    stage.submit("service", kind="service")
    stage.submit("job")
    assert (stage.forecast("service").expected_start, stage.forecast("job")) == (START + HOUR + GRACE, None)


@pytest.mark.parametrize("kind", ["two levels", "launcher", "no pods", "no requests"])
def test_gangs_of_any_form_have_a_forecast(kind):
    stage = Timetabled(a=0)
    stage.add_nodes(*(builders.node(n, gpus=8, zone="z", block="k", rack="r") for n in ("n1", "n2")))
    stage.add_nodes(builders.node("big", cpu=64))
    stage.add_queue("default", {"flavor": 16})
    stage.submit("old", size=2)
    levels = {keys.REQUIRED_TOPOLOGY: builders.RACK, keys.GANG_REQUIRED_TOPOLOGY: builders.ZONE}
    workers = builders.template(cpu=16, gpus=8, annotations=levels if kind == "two levels" else None)
    others = {
        "launcher": [builders.Role("launcher", builders.template(), 1)],
        "no pods": [builders.Role("none", builders.template(), 0)],
        "no requests": [builders.Role("idle", builders.template(cpu=None), 1)],
    }
    create_roles(stage, "gang", *others.get(kind, ()), builders.Role("workers", workers, 2))
    assert START + 60 < stage.forecast("gang").expected_start < START + 5 * HOUR


def test_jobs_that_wait_for_a_device_take_turns():
    stage = stage_with(several(1), holds={"afterSeconds": 0})
    stage.start("old", claiming("any"))
    for name in ("old", "first", "second"):
        if name != "old":
            stage.reserve(name, claiming("any"))
        stage.patch("Workload", name, spec={"maximumExecutionTimeSeconds": HOUR})
    stage.run(10)
    starts = [stage.core.state.forecasts["default", name].expected_start for name in ("first", "second")]
    assert starts == [START + HOUR + GRACE, START + 2 * (HOUR + GRACE)]


def test_a_job_has_a_hold_and_a_forecast_once_the_head_that_could_never_start_has_gone():
    stage = Timetabled(a=1)
    stage.add_queue("default", {"a": 100}, **STRICT)
    stage.submit("old", limit=HOUR)
    stage.submit("huge", size=2)
    stage.submit("job")
    stage.run(HOUR / 4)
    assert (stage.forecast("job"), stage.held("job")) == (None, None)
    stage.finish("huge")
    assert (stage.forecast("job").expected_start, stage.held("job")) == (START + HOUR + GRACE, ["a1"])


def test_nothing_is_planned_behind_a_head_that_kueue_refuses():
    stage = Timetabled(a=1)
    stage.add_queue("default", {"a": 100}, **STRICT)
    stage.submit("old", limit=HOUR)
    limits = {"spec": {"limits": [{"type": "Container", "max": {builders.GPU: "4"}}]}}
    stage.put(builders.namespaced_object("v1", "LimitRange", "small", limits))
    stage.submit("refused", parked=True)
    stage.submit("job", 4, parked=True)
    stage.run(60)
    generation = stage.core.state.capacity_generation
    assert (stage.forecast("job"), stage.core.state.capacity_generation) == (None, generation)


@pytest.mark.parametrize("cause", ["back-off", "stopped queue"])
def test_a_job_has_a_hold_and_a_forecast_as_soon_as_kueue_would_consider_it(cause):
    stage = Timetabled(a=1)
    stage.add_queue("default", {"a": 8})
    stage.submit("old", limit=HOUR)
    stage.create("job")
    if cause == "back-off":
        stage.patch("Workload", "job", status={"requeueState": {"requeueAt": timestamp(START + 100)}})
    else:
        stage.patch("LocalQueue", "default", spec={"stopPolicy": "Hold"})
    assert stage.forecast("job") is None
    stage.run(100)
    stage.patch("Workload", "job", status={"requeueState": None})
    stage.patch("LocalQueue", "default", spec={"stopPolicy": None})
    assert (stage.forecast("job").expected_start, stage.held("job")) == (START + HOUR + GRACE, ["a1"])


def test_a_job_that_waits_again_is_not_told_its_old_start():
    stage = Timetabled(a=1)
    stage.add_queue("default", {"a": 100}, preemption=LOWER)
    stage.submit("old", limit=HOUR)
    stage.submit("job")
    assert stage.forecast("job").latest_start
    stage.finish("old")
    assert (stage.running("job"), stage.forecast("job")) == (["a1"], None)


def test_the_timetable_follows_the_cluster_down_to_no_nodes_and_up_again():
    stage = Timetabled(a=2)
    stage.submit("old", limit=HOUR, on="a1")
    stage.submit("gang", size=2)
    stage.submit("spent", limit=1)
    stage.patch("Workload", "spent", status={"accumulatedPastExecutionTimeSeconds": 100})
    for name in ("a2", "a1"):
        stage.delete("Node", name)
        stage.run(400)
        assert (stage.held("gang"), stage.forecast("gang")) == (None, None)
    stage.finish("old")
    stage.finish("spent")
    stage.add_nodes(stage.node("a3"), stage.node("a4"))
    stage.run(5)
    assert stage.running("gang") == ["a3", "a4"]


def test_a_hold_that_an_earlier_release_stored_is_taken_over():
    stage = Timetabled(a=2)
    stage.submit("old")
    stage.submit("gang", size=2)
    hold = {"expires": timestamp(START + HOUR), "podSets": [{"name": "main", "nodes": ["a1", "a2"]}]}
    stage.patch("Placement", "gang", spec={"hold": hold})
    stage.restart()
    stage.submit("late")
    stage.run(2 * HOUR)
    assert (stage.held("gang"), stage.running("late")) == (["a1", "a2"], [])
