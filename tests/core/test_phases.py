"""The phases that a Workload goes through, and the room that it has in each."""

from muster.workload.phase import Phase
from tests.builders import template
from tests.core.stage import Stage
from tests.core.test_room import batch, preempting, run_job


def phase_of(stage, name):
    return stage.core.state.workloads["default", name].phase


def test_each_phase_and_its_bookings():
    stage, seen = Stage("n1"), []

    def look():
        seen.append((phase_of(stage, "gang"), stage.booked("n1")))

    stage.withheld = {"Workload"}
    stage.reserve("gang", template(gpus=4), 2)
    stage.step()
    look()
    stage.run()
    look()
    stage.withheld = set()
    stage.run(1)
    look()
    stage.admit("gang")
    stage.create_pod("gang", 0)
    stage.run()
    look()
    stage.evict("gang")
    stage.run()
    look()
    stage.clear_quota("gang")
    stage.run()
    look()
    assert seen == [
        (Phase.QUOTA_RESERVED, []),
        (Phase.PLANNED, ["Planned", "Planned"]),
        (Phase.READY, ["Planned", "Planned"]),
        (Phase.ADMITTED, ["Pinned", "Planned"]),
        (Phase.EVICTING, ["Pinned", "Releasing"]),
        (Phase.PENDING, ["Pinned"]),
    ]


def test_an_evicted_gangs_room_is_not_free_while_the_watch_has_yet_to_show_its_pods():
    stage = Stage("n1")
    stage.start("old")
    stage.evict("old")
    stage.reserve("next")
    stage.run(10)
    assert stage.check("next")["message"] == "Waiting for room that another Workload is giving up"
    stage.restart()
    stage.run(10)
    assert stage.state("next") == "Pending" and stage.warnings() == []
    stage.clear_quota("old")
    stage.run(1)
    assert stage.state("next") == "Ready"


def test_an_eviction_frees_no_slot_that_the_stored_placement_still_has():
    stage = Stage("n1", "n2", "n3")
    stage.start("gang", size=2)
    stage.run()
    left = stage.nodes("gang")[0]
    stage.withheld = {"Placement"}
    stage.patch("Node", left, spec={"unschedulable": True})
    stage.create_pod("gang", 0)
    stage.run(1)
    stage.evict("gang")
    stage.run(1)
    assert [stage.booked(name) for name in ("n1", "n2", "n3")] == [["Releasing"]] * 3


def test_nothing_is_preempted_for_room_that_is_about_to_come_free():
    stage = preempting("n1", "n2")
    run_job(stage, "low")
    stage.start("old", batch(8), priority=9)
    stage.evict("old")
    stage.kueue.is_stopped = True
    stage.reserve("high", batch(8), priority=5)
    stage.run(10)
    assert (stage.state("low"), stage.state("high")) == ("Ready", "Pending")


def test_every_write_of_a_placement_raises_its_revision():
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    stage.run_pods("gang", 2)
    stage.evict("gang")
    stage.clear_quota("gang")
    stage.run()
    specs = [write.body["spec"] for write in stage.writes("Placement")]
    assert [(spec["revision"], bool(spec["podSets"])) for spec in specs] == [(1, True), (2, True), (3, False)]


def test_what_a_placement_remembers_outlasts_a_restart_while_kueue_lists_no_check():
    stage = Stage("n1")
    stage.start("gang")
    stage.evict("gang")
    stage.clear_quota("gang")
    stage.patch("Workload", "gang", status={"admissionChecks": []})
    stage.run()
    stage.patch("Placement", "gang", spec={"brokenPlans": 2})
    stage.restart()
    stage.run()
    assert stage.objects["Placement", "gang"]["spec"]["brokenPlans"] == 2
