"""Deadlines run from times on objects, so no restart puts them off."""

import pytest

from muster.core.events import Watching
from tests.core.stage import Stage
from tests.core.supply import REFUSED
from tests.core.test_commit import take
from tests.core.test_pods_without_slots import OF_JOB, readmitted


def unschedulable():
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    for rank in range(2):
        stage.create_pod("gang", rank)
    stage.run()
    stage.patch("Pod", "gang-0", status=REFUSED)
    return stage, 30


def without_repair():
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    stage.create_pod("gang", 0)
    stage.run()
    stage.bind("gang-0")
    take(stage, stage.nodes("gang")[1])
    stage.create_pod("gang", 1)
    return stage, 30


def half_created():
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    stage.create_pod("gang", 0, **OF_JOB)
    return stage, 120


def with_a_failed_member():
    stage = Stage("n1", "n2", memberFailure={"action": "Requeue", "afterSeconds": 90})
    stage.start("gang", size=2)
    stage.run_pods("gang", 2)
    stage.patch("Pod", "gang-0", status={"phase": "Failed"})
    return stage, 90


def with_a_stale_pod():
    stage = readmitted(2)
    stage.patch("PlacementPolicy", "default", spec={"repairTimeoutSeconds": 50})
    return stage, 50


def with_a_refused_pin():
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    stage.withheld = {"Pod"}
    for rank in range(2):
        stage.create_pod("gang", rank)
    return stage, 35  # each leader tries it for 15 s


def with_a_refused_placement():
    stage = Stage("n1")
    stage.withheld = {"Placement"}
    stage.reserve("gang")
    return stage, 35


def without_room():
    stage = Stage("n1", waiting={"keepQuotaSeconds": 50})
    stage.reserve("gang", size=2)
    return stage, 50


TROUBLES = [
    *(unschedulable, without_repair, half_created, with_a_failed_member, with_a_stale_pod),
    *(with_a_refused_pin, with_a_refused_placement, without_room),
]


@pytest.mark.parametrize("trouble", TROUBLES)
def test_a_gang_is_requeued_in_time_although_the_controller_restarts_every_20_seconds(trouble):
    stage, limit = trouble()
    began = stage.now
    for second in range(1, limit + 5):
        stage.run(1)
        if stage.state("gang") in ("Retry", "Parked"):
            break
        if second % 20 == 0:
            stage.restart()
    assert stage.state("gang") == ("Parked" if trouble in (without_room, without_repair) else "Retry")
    assert stage.now - began >= limit


@pytest.mark.parametrize("trouble", TROUBLES[:5])
def test_no_deadline_fires_until_the_watches_have_been_current_for_a_moment(trouble):
    stage, limit = trouble()
    stage.run(1)
    stage.step(Watching("Pod", is_current=False))
    stage.run(2 * limit)
    stage.step(Watching("Pod", is_current=True))
    stage.run(2)
    assert stage.state("gang") == "Ready"
    stage.run(2)
    assert stage.state("gang") == ("Parked" if trouble is without_repair else "Retry")


@pytest.mark.parametrize(("is_inherited", "state"), [(False, "Parked"), (True, "Ready")])
def test_a_new_leader_gives_its_watch_time_to_show_the_pods_that_the_last_one_released(is_inherited, state):
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    stage.run(5)
    if is_inherited:
        stage.restart()
    take(stage, "n2")
    for rank in range(2):
        stage.create_pod("gang", rank)
    stage.run(25)
    assert stage.state("gang") == state
    stage.run(10)
    assert stage.state("gang") == "Parked"


def test_a_problem_that_passes_soon_costs_no_write():
    stage, _ = half_created()
    stage.run(4)
    assert len(stage.writes("Placement")) == 1
    stage.run(2)
    assert list(stage.objects["Placement", "gang"]["spec"]["problems"]) == ["PodsMissing"]
    stage.create_pod("gang", 1, **OF_JOB)
    stage.run()
    assert "problems" not in stage.objects["Placement", "gang"]["spec"]
