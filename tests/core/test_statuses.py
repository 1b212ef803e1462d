"""A Placement's status: what it says, when it is written, and that nothing waits for it."""

import json
import math
from dataclasses import replace

import pytest

from muster.cache.checks import seconds_of
from muster.core.statuses import BURST, MOST_LATEST_STARTS, WRITES_PER_SECOND
from muster.core.timetable.forecasts import ForecastPasses
from muster.model.forecast import Forecast
from muster.workload.recovery import recovered
from muster.workload.reports import Event
from tests import builders
from tests.core.stage import START, merged
from tests.core.teams import LOWER, TeamStage

HOLDS = {"holds": {"enabled": True, "afterSeconds": 0, "maxClusterShare": 1}}
HOUR = 3600


class ByHand:
    """Takes the place of the timetable's forecasts, so that a test can move them."""

    def __init__(self, stage, monkeypatch):
        self._stage, self._found = stage, {}
        stage.core.state.forecasts = self._found
        monkeypatch.setattr(ForecastPasses, "requeue_at", math.inf)

    def set(self, name, expected=None, latest=None):
        """In seconds from the stage's start."""
        self._found.pop(key := ("default", name), None)
        if expected is not None:
            self._found[key] = Forecast(START + expected, START + expected + HOUR, latest and START + latest)
        self._stage.core.statuses.dirty[key] = None


def full(policy=None):
    stage = TeamStage(policy, a=1)
    stage.occupy("a1")
    return stage


def times(stage, name="job"):
    status = stage.status(name)
    return tuple(
        status.get(key) and seconds_of(status[key]) - START for key in ("expectedStart", "latestStart")
    )


def events(stage):
    return [each.reason for each in stage.effects if isinstance(each, Event)]


@pytest.mark.parametrize("waits", [0, 3])
def test_a_job_that_starts_within_seconds_costs_one_write_of_its_placement(waits):
    stage = full() if waits else TeamStage(a=1)
    stage.submit("job")
    if waits:
        stage.run(waits - 1)
        stage.vacate("a1")
    stage.run(HOUR)
    assert stage.status("job") == {"job": "job", "state": "Placed"}
    assert (len(stage.writes("Placement")), events(stage)) == (1, ["Placed"])


def test_the_state_follows_the_job():
    stage = full({"holds": HOLDS["holds"] | {"afterSeconds": 30}})
    stage.submit("job")
    stage.run(6)
    assert stage.status("job")["state"] == "NoRoom" and stage.status("job")["message"] == stage.message("job")
    stage.run(30)
    assert stage.status("job")["state"] == "Held" and "holding 1 node (a1)" in stage.status("job")["detail"]
    stage.vacate("a1")
    assert stage.status("job") == {"job": "job", "state": "Placed"}
    assert events(stage) == ["NoRoom", "Held", "Placed"]


@pytest.mark.parametrize(
    ("said", "state", "message"),
    [
        ("", "Queued", "Waiting for its turn in ClusterQueue default"),
        (
            "couldn't assign flavors to pod set main: flavor b doesn't match node affinity, insufficient "
            "unused quota for cpu in flavor a, 8 more needed",
            "NoQuota",
            "No quota: ClusterQueue default has too little cpu of flavor a free",
        ),
        (
            "couldn't assign flavors to pod set main: insufficient quota for cpu in flavor a, previously "
            "considered podsets requests (0) + current podset request (9) > maximum capacity (8)",
            "NoQuota",
            "No quota: it asks for more cpu of flavor a than ClusterQueue default can ever have",
        ),
        ("ClusterQueue default is inactive", "Blocked", "ClusterQueue default is inactive"),
    ],
)
def test_one_in_kueues_own_queue_has_kueues_reason(said, state, message):
    stage = TeamStage(a=1)
    stage.kueue.is_stopped = True
    stage.create("job")
    verdict = builders.condition("QuotaReserved", "False") | {"message": said}
    stage.patch("Workload", "job", status={"conditions": [verdict]})
    stage.run(6)
    assert stage.status("job") == {"job": "job", "state": state, "message": message}


def test_counts_that_change_and_a_restart_make_no_event(monkeypatch):
    ByHand(stage := TeamStage(a=0), monkeypatch)
    stage.add_nodes(*(stage.node(f"a{number}") for number in range(5)))
    stage.occupy(*(f"a{number}" for number in range(5)))
    stage.patch("PlacementPolicy", "default", spec={"waiting": {"keepQuotaSeconds": HOUR}})
    stage.submit("job", size=5)
    for number in range(4):
        stage.run(100)
        stage.vacate(f"a{number}")
    stage.run(100)
    assert "only 4 whole nodes are free" in stage.status("job")["message"]
    written = len(stage.writes("Placement"))
    stage.restart()
    stage.run(100)
    assert (events(stage), len(stage.writes("Placement"))) == (["NoRoom"], written)


@pytest.mark.parametrize(
    ("change", "state"),
    [
        ({"metadata": {"labels": {"muster.dev/parked": None}}}, "Paused"),
        ({"status": {"conditions": [builders.condition("Finished")]}}, "Ended"),
    ],
)
def test_one_that_waits_no_more_loses_its_times_at_once(monkeypatch, change, state):
    stage = full()
    ByHand(stage, monkeypatch).set("job", HOUR, 2 * HOUR)
    stage.submit("job")
    stage.run(6)
    assert times(stage) == (HOUR, 2 * HOUR)
    stage.patch("Workload", "job", **change)
    stage.run()
    assert (stage.status("job")["state"], times(stage)) == (state, (None, None))


def test_an_expected_start_is_rewritten_once_it_has_moved_by_a_good_share_or_has_passed(monkeypatch):
    stage = full()
    (forecasts := ByHand(stage, monkeypatch)).set("job", 10_000)
    stage.submit("job")
    for expected, stored in [
        (10_000, 10_000),
        (11_000, 10_000),
        (9_000, 10_000),
        (12_500, 12_500),
        (900, 900),
    ]:
        forecasts.set("job", expected)
        stage.step()
        stage.run(120)
        assert times(stage) == (stored, None)
    assert (len(stage.writes("Placement")), events(stage)) == (3, ["NoRoom", "StartMoved"])
    forecasts.set("job", 950)
    stage.run(START + 920 - stage.now)
    assert times(stage) == (900, None)
    stage.run(20)
    assert times(stage) == (950, None)
    stage.run(60)
    assert times(stage) == (None, None)


@pytest.mark.parametrize("latest", [None, 2 * HOUR + 1])
def test_a_latest_start_that_no_longer_holds_goes_at_once(monkeypatch, latest):
    stage = full()
    (forecasts := ByHand(stage, monkeypatch)).set("job", HOUR, 2 * HOUR - 59)
    stage.submit("job")
    stage.run(6)
    assert times(stage) == (HOUR, 2 * HOUR)  # it is rounded up
    forecasts.set("job", HOUR, latest)
    stage.step()
    assert times(stage) == (HOUR, None)
    stage.run(6)
    assert times(stage) == (HOUR, latest and 2 * HOUR + 60)


def test_a_latest_start_goes_when_the_hold_is_put_off_before_the_next_forecast():
    stage = TeamStage(HOLDS, a=2)
    for name, limit in (("short", HOUR), ("long", 5 * HOUR)):
        stage.create(name, on="a1" if name == "short" else "a2")
        stage.patch("Workload", name, spec={"maximumExecutionTimeSeconds": limit})
    stage.run(1)
    stage.submit("job")
    stage.run(20)
    assert stage.status("job")["state"] == "Held" and HOUR <= times(stage)[1] <= HOUR + 180
    stage.patch("Node", "a1", spec={"unschedulable": True})
    stage.run(2)
    assert times(stage)[1] is None or times(stage)[1] >= 5 * HOUR
    stage.run(400)
    assert 5 * HOUR <= times(stage)[1] <= 5 * HOUR + 180


def test_a_latest_start_goes_when_it_passes(monkeypatch):
    stage = full()
    ByHand(stage, monkeypatch).set("job", 120, 120)
    stage.submit("job")
    stage.run(118)
    assert times(stage)[1] == 120
    stage.run(1)
    assert times(stage)[1] is None


def test_a_backlog_is_written_at_a_bounded_rate_and_the_foremost_first(monkeypatch):
    stage, size = full(), 2000
    stage.checks_ledger, stage.kueue.is_stopped = False, True
    forecasts, names = ByHand(stage, monkeypatch), [f"w{number}" for number in range(size)]
    for number, name in reversed(list(enumerate(names))):
        stage.create(name, priority=-number)
        forecasts.set(name, HOUR + number, 2 * HOUR)

    def written(seconds):
        stage.effects = []
        stage.step()
        stage.run(seconds)
        return [write.key[1] for write in stage.writes("Placement")]

    first = written(15)
    assert first == names[: len(first)] and 100 <= len(first) <= BURST + 10 * WRITES_PER_SECOND
    assert first + written(size / WRITES_PER_SECOND) == names
    assert [name for name in names if times(stage, name)[1]] == names[:MOST_LATEST_STARTS]
    for number, name in enumerate(names):
        forecasts.set(name, HOUR + number + 300, 2 * HOUR)
    assert written(60) == []

    stage.delete("Workload", names[0])
    stage.delete("Placement", names[0])
    assert written(10) == [names[MOST_LATEST_STARTS]]
    for name in names[1:]:  # as when urgent work comes
        forecasts.set(name, 9 * HOUR)
    assert len(written(0)) == MOST_LATEST_STARTS and not any(times(stage, name)[1] for name in names)
    assert 0 < len(written(60)) <= BURST + 60 * WRITES_PER_SECOND - MOST_LATEST_STARTS + 5


@pytest.mark.parametrize("fate", ["in flight", "failing", "landed unseen"])
def test_no_plan_waits_for_a_write_of_the_status(fate):
    stage = full()
    stage.submit("job")
    take = stage._take

    def take_others(actions):
        optional = [action for action in actions if getattr(action, "is_optional", False)]
        stage.effects += optional
        take([action for action in actions if action not in optional])

    stage._take, stage.withheld = (take, {"Placement"}) if fate == "failing" else (take_others, set())
    stage.run(100)
    assert stage.writes("Placement") and ("Placement", "job") not in stage.objects
    stage.withheld = set()
    if fate == "landed unseen":
        stage.stalled["Placement"] = []
        stage.land(stage.writes("Placement")[-1])
    stage.delete("Pod", "foreign-a1")
    stage.run(0.2)
    assert stage.plans("job")
    stage._changes += stage.stalled.pop("Placement", [])
    stage.run()
    assert stage.running("job") == ["a1"] and stage.status("job")["state"] == "Placed"


def test_a_placement_from_before_there_was_a_status_gets_one_and_keeps_its_plan():
    stage = TeamStage(a=1)
    stage.submit("job")
    stage.patch("Placement", "job", status=None)
    before = stage.objects["Placement", "job"]["spec"]
    stage.restart()
    stage.run(6)
    assert stage.objects["Placement", "job"]["spec"] == before | {"revision": before["revision"] + 1}
    assert stage.status("job")["state"] == "Placed" and stage.running("job") == ["a1"]


class Tenants(TeamStage):
    """A job whose name begins with `secret` is in a namespace of its own, and shares the ClusterQueue."""

    def put(self, obj):
        if obj["metadata"]["name"].startswith("secret"):
            obj = merged(obj, {"metadata": {"namespace": "secret-team"}})
        super().put(obj)

    def add_queue(self, name, *arguments, **spec):
        super().add_queue(name, *arguments, **spec)
        self.put(builders.local_queue(name, name, namespace="secret-team"))

    def seen_in(self, namespace):
        sent = [
            write.body
            for kind in ("Workload", "Placement")
            for write in self.writes(kind)
            if write.key[0] == namespace
        ]
        said = [
            each.message for each in self.effects if isinstance(each, Event) and each.namespace == namespace
        ]
        return json.dumps([sent, said])


def test_neither_a_preemptor_nor_its_victim_learns_the_name_of_the_other():
    stage = Tenants(a=1)
    stage.add_queue("default", {"a": 100}, preemption=LOWER)
    stage.submit("secret-low")
    stage.withheld = {"Workload"}
    stage.submit("urgent", priority=9)
    assert stage.objects["Placement", "urgent"]["spec"]["hold"]["evictions"]

    state = stage.core.state
    recovered_hold = recovered(state.cache, replace(state.workloads["default", "urgent"], hold=None)).hold
    assert list(recovered_hold.victims) == [("secret-team", "secret-low")]
    stage.withheld = set()
    stage.run(30)
    assert stage.victims() == ["secret-low"] and stage.running("urgent") == ["a1"]
    assert "preempting work of another namespace" in stage.seen_in("default")
    assert "secret" not in stage.seen_in("default") and "urgent" not in stage.seen_in("secret-team")


def test_a_hold_is_not_named_to_another_namespace():
    stage = Tenants(HOLDS, a=2)
    stage.occupy("a1")
    stage.submit("secret-gang", size=2)
    stage.submit("job")
    stage.run(6)
    assert "; room on 2 nodes is held for work of another namespace" in stage.message("job")
    assert "secret" not in stage.seen_in("default")
