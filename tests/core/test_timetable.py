"""Holds for many gangs, held quota, and the starts that are forecast."""

import pytest

from tests.core.stage import START
from tests.core.teams import LOWER, TeamStage

HOUR = 3600
GRACE = 30


class Timetabled(TeamStage):
    def __init__(self, policy=None, **pools):
        super().__init__({"holds": {"afterSeconds": 0}} | (policy or {}), **pools)

    def create(self, name, *arguments, limit=None, pool=None, **options):
        super().create(name, *arguments, **options)
        if limit:
            self.patch("Workload", name, spec={"maximumExecutionTimeSeconds": limit})
        if pool:
            self.edit(name, template={"spec": {"nodeSelector": {"pool": pool}}})

    def held(self, name):
        hold = self.objects.get(("Placement", name), {}).get("spec", {}).get("hold")
        return hold and sorted(filter(None, hold["podSets"][0]["nodes"]))

    def forecast(self, name):
        self.run(6)
        return self.core.state.forecasts.get(("default", name))


def test_five_gangs_in_five_pools_each_have_a_hold_and_each_lands():
    stage = Timetabled({"holds": {"afterSeconds": 0, "depth": 1}}, **dict.fromkeys("abcde", 2))
    for pool in "abcde":
        stage.submit(f"old-{pool}", on=f"{pool}1")
        stage.submit(f"gang-{pool}", size=2, pool=pool)
    for pool in "abcde":
        stage.submit(f"late-{pool}", 1, pool=pool)
    assert [stage.held(f"gang-{pool}") for pool in "abcde"] == [[f"{p}1", f"{p}2"] for p in "abcde"]
    for pool in "edcba":
        stage.finish(f"old-{pool}")
        assert (len(stage.running(f"gang-{pool}")), stage.running(f"late-{pool}")) == (2, [])


def test_holds_stop_at_the_depth_and_the_next_gang_moves_up():
    stage = Timetabled({"holds": {"afterSeconds": 0, "depth": 2}}, a=2)
    stage.submit("old", size=2)
    for name in "xyz":
        stage.submit(name, size=2)
    assert [bool(stage.held(name)) for name in "xyz"] == [True, True, False]
    stage.finish("old")
    stage.run(2)
    assert (len(stage.running("x")), [bool(stage.held(name)) for name in "yz"]) == (2, [True, True])


def test_a_gang_that_needs_the_whole_cluster_lands_once_the_jobs_that_ran_have_ended():
    stage = Timetabled(a=4)
    for number in range(4):
        stage.submit(f"old-{number}")
    stage.submit("gang", size=4)
    for number in range(4):
        stage.submit(f"late-{number}")
        stage.run(2 * HOUR)
        stage.finish(f"old-{number}")
    assert len(stage.running("gang")) == 4


def test_a_node_that_comes_free_out_of_turn_goes_to_the_foremost_hold():
    stage = Timetabled(a=4)
    for number in (1, 2, 3, 4):
        stage.submit(f"on-a{number}", on=f"a{number}")
    stage.submit("gang", size=2)
    stage.submit("late")
    other = min({"a1", "a2", "a3", "a4"} - set(stage.held("gang")))
    stage.finish(f"on-{other}")
    assert (other in stage.held("gang"), stage.running("late")) == (True, [])


def test_a_hold_stays_on_the_node_that_it_is_draining():
    stage = Timetabled(a=2)
    for number in range(4):
        stage.submit(f"small-{number}", 4)
    stage.submit("whole")
    [node] = stage.held("whole")
    first, second = (f"small-{number}" for number in range(4) if stage.running(f"small-{number}") == [node])
    stage.submit("late", 4)
    stage.finish(first)
    assert (stage.held("whole"), stage.running("late")) == ([node], [])
    stage.finish(second)
    assert stage.running("whole") == [node]


def test_a_job_that_never_ends_keeps_no_nodes_idle_for_good():
    stage = Timetabled(a=2)
    stage.submit("endless")
    stage.submit("gang", size=2)
    stage.submit("late")
    stage.run(23 * HOUR)
    assert stage.running("late") == []
    stage.run(2 * HOUR)
    assert (stage.held("gang"), len(stage.running("late"))) == (None, 1)


@pytest.mark.parametrize("limit, starts", [(None, False), (2 * HOUR, False), (HOUR // 2, True)])
def test_a_later_job_takes_quota_only_if_it_is_back_in_time(limit, starts):
    stage = Timetabled(a=4)
    stage.add_queue("default", {"a": 16})
    stage.submit("old", limit=HOUR)
    stage.submit("gang", size=2)
    stage.run(2)
    stage.submit("late", 1, limit=limit)
    assert bool(stage.running("late")) == starts
    assert starts or stage.message("late").startswith("No quota")
    if starts:
        stage.finish("late")
    stage.finish("old")
    assert len(stage.running("gang")) == 2


def test_a_gang_that_waits_for_quota_alone_keeps_no_free_node_from_other_teams():
    stage = Timetabled(a=3)
    stage.add_queue("default", {"a": 16})
    stage.add_queue("other", {"a": 16})
    stage.submit("old", 1)
    stage.submit("gang", size=2)
    stage.run(2)
    assert stage.held("gang") == []
    stage.submit("theirs", size=2, queue="other")
    assert len(stage.running("theirs")) == 2


def test_a_queue_within_its_quota_goes_before_the_hold_of_one_that_borrows():
    stage = Timetabled(a=2)
    stage.add_queue("default", {"a": 8}, cohortName="all")
    stage.add_queue("other", {"a": 80}, cohortName="all")
    stage.submit("old")
    stage.submit("gang", size=2)
    stage.submit("mine", 1)
    stage.submit("theirs", 1, queue="other")
    assert (stage.held("gang"), stage.running("mine")) == (["a1", "a2"], [])
    assert stage.running("theirs")


def test_room_that_a_job_was_evicted_for_is_not_held_for_another():
    stage = Timetabled(a=2)
    stage.add_queue("default", {"a": 100}, preemption=LOWER)
    stage.add_queue("other", {"a": 100})
    stage.grace = 300
    stage.submit("victim", on="a1")
    stage.submit("stays", on="a2", priority=9)
    stage.submit("preemptor", priority=5)
    stage.submit("urgent", size=2, queue="other", priority=7)
    stage.run(5)
    assert stage.held("urgent") == ["a1", "a2"]
    stage.delete("Pod", "victim-0")
    stage.run(2)
    assert stage.running("preemptor") == ["a1"]


def test_time_limits_give_each_gang_its_turn():
    stage = Timetabled(a=2)
    stage.submit("old", size=2, limit=HOUR)
    stage.submit("first", size=2, limit=2 * HOUR)
    stage.submit("second", size=2)
    stage.submit("third", size=2, limit=HOUR)
    first, second, third = map(stage.forecast, ("first", "second", "third"))
    assert first.expected_start == START + HOUR + GRACE
    assert second.expected_start == first.expected_end == first.expected_start + 2 * HOUR + GRACE
    assert 0 < first.latest_start - first.expected_start <= 120
    assert 0 < second.latest_start - second.expected_start <= 240
    assert (third.expected_start > second.expected_start, third.latest_start) == (True, None)


def test_a_job_in_another_pool_takes_no_latest_start_away():
    stage = Timetabled(a=1, b=1)
    stage.submit("old-a", pool="a")
    stage.submit("old-b", pool="b", limit=HOUR)
    stage.submit("next-a", pool="a")
    stage.submit("next-b", pool="b")
    assert stage.forecast("next-a").latest_start is None
    assert stage.forecast("next-b").latest_start <= START + HOUR + GRACE + 120


def test_more_urgent_work_moves_the_latest_start():
    stage = Timetabled(a=1)
    stage.submit("old", limit=HOUR)
    stage.submit("job")
    before = stage.forecast("job").latest_start
    stage.submit("urgent", priority=9, limit=HOUR)
    assert stage.forecast("job").latest_start > before + HOUR


def test_without_limits_a_job_is_expected_to_take_what_like_jobs_took():
    stage = Timetabled(a=1)
    stage.submit("nightly-1")
    stage.run(4 * HOUR)
    stage.finish("nightly-1")
    stage.submit("nightly-2")
    began = stage.now
    stage.submit("next")
    assert stage.forecast("next").expected_start == pytest.approx(began + 4 * HOUR, abs=5)
    assert stage.forecast("next").latest_start is None
    stage.run(5 * HOUR)
    assert stage.running("nightly-2") == ["a1"]
    assert stage.forecast("next").expected_start == pytest.approx(began + 8 * HOUR, abs=600)


def test_a_job_that_waits_in_kueues_own_queue_has_a_forecast_and_stays_there():
    stage = Timetabled(a=4)
    stage.add_queue("default", {"a": 8})
    stage.submit("old", limit=HOUR)
    stage.submit("job")
    assert stage.forecast("job").expected_start == START + HOUR + GRACE
    assert stage.state("job") == "Pending"


def test_a_gang_that_can_never_start_has_no_forecast_and_delays_none():
    stage = Timetabled(a=1)
    stage.submit("old", limit=HOUR)
    stage.submit("huge", size=2)
    stage.submit("job")
    assert (stage.forecast("huge"), stage.forecast("job").expected_start) == (None, START + HOUR + GRACE)


def test_a_new_leader_makes_the_same_timetable():
    stage = Timetabled(a=2)
    stage.submit("old", size=2, limit=HOUR)
    stage.submit("first", size=2, limit=HOUR)
    stage.submit("second", limit=HOUR)
    before = [(stage.forecast(name), stage.held(name)) for name in ("first", "second")]
    stage.restart()
    assert [(stage.forecast(name), stage.held(name)) for name in ("first", "second")] == before


@pytest.mark.parametrize("limit, beside", [(HOUR, "short"), (20 * HOUR, "long")])
def test_a_job_joins_those_that_end_when_it_does(limit, beside):
    stage = Timetabled(a=2)
    stage.submit("short", 4, on="a1", limit=HOUR)
    stage.submit("long", 4, on="a2", limit=20 * HOUR)
    stage.submit("job", 2, limit=limit)
    assert stage.running("job") == stage.running(beside)


@pytest.mark.parametrize("quota", [8, 100])
def test_no_job_is_preempted_within_its_minimum_run_time(quota):
    stage = Timetabled({"minRunSeconds": 600}, a=1)
    stage.add_queue("default", {"a": quota}, preemption=LOWER)
    stage.submit("low")
    stage.submit("high", priority=9)
    stage.run(590)
    assert stage.victims() == []
    stage.run(20)
    assert (stage.victims(), stage.running("high")) == (["low"], ["a1"])


def test_a_job_that_only_a_rule_keeps_out_is_not_told_that_it_starts_now():
    stage = Timetabled({"holds": {"enabled": False}}, a=1)
    port = {"containers": [{"name": "main", "ports": [{"containerPort": 80, "hostPort": 80}]}]}
    for name in ("old", "next"):
        stage.create(name, 1, limit=HOUR)
        stage.edit(name, template={"spec": port})
        stage.run(1)
    assert stage.forecast("next").expected_start == START + HOUR + GRACE


@pytest.mark.parametrize("nodes, quota", [(4, 16), (2, 100)])
def test_no_reason_tells_of_a_hold_whose_gang_has_started(nodes, quota):
    stage = Timetabled(a=nodes)
    stage.add_queue("default", {"a": quota})
    stage.submit("old")
    stage.submit("gang", size=2)
    stage.run(2)
    stage.submit("late", 1)
    assert "held for" in stage.message("late")
    stage.finish("old")
    stage.run(70)
    assert (len(stage.running("gang")), "held for" in stage.message("late")) == (2, False)


def test_a_new_leader_lets_no_job_of_the_same_second_pass_a_hold():
    stage = Timetabled(a=2)
    stage.submit("old")
    stage.create("gang", size=2)
    stage.run(0.2)
    stage.create("another")
    stage.run(0.2)
    stage.objects = dict(sorted(stage.objects.items()))  # as the API server lists them
    stage.restart()
    stage.run(10)
    assert (stage.held("gang"), stage.running("another")) == (["a1", "a2"], [])
