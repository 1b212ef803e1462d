"""What Muster changes outlasts a failover, undoes no user's pause, and is taken off when it is not wanted."""

from itertools import count

import pytest

from muster.api import keys
from tests.core.teams import LOWER, RECLAIMS, TeamStage
from tests.core.test_options import affinity_of, parallelism


def returning():
    stage = TeamStage(a=1)
    stage.occupy("a1")
    for name in ("job", "later"):
        stage.submit(name)
    stage.delete("Pod", "foreign-a1")
    return stage, ["a1"], []


def changing_flavor():
    stage = TeamStage(a=1, b=1)
    stage.occupy("a1")
    stage.create("job")
    return stage, ["b1"], []


def lowering():
    stage = TeamStage(a=2)
    stage.create("job", size=3, least=1)
    return stage, ["a1", "a2"], []


def reclaiming():
    stage = TeamStage(a=2)
    stage.add_queue("default", {"a": 8}, cohortName="all", preemption=RECLAIMS)
    stage.add_queue("theirs", {"a": 8}, cohortName="all")
    stage.submit("kept", queue="theirs", on="a1", priority=9)
    stage.submit("victim", queue="theirs", priority=8)
    stage.create("job")
    return stage, ["a2"], ["victim"]


def preempting_for_fewer_pods():
    stage = TeamStage(a=2)
    stage.add_queue("default", {"a": 24}, preemption=LOWER)
    stage.submit("victim")
    stage.occupy(*{"a1", "a2"} - {*(nodes := stage.running("victim"))})
    stage.create("job", size=2, least=1, priority=5)
    return stage, nodes, ["victim"]


STARTS = [returning, changing_flavor, lowering, reclaiming, preempting_for_fewer_pods]


def each_moment(scenario):
    """The scenario, played up to each step at which the job has no plan yet."""
    for steps in count():
        stage, nodes, victims = scenario()
        for _ in range(steps):
            assert stage.advance(stage.now + 1)
        if stage.state("job") == "Ready":
            return
        yield stage, nodes, victims


@pytest.mark.parametrize("scenario", STARTS)
def test_a_failover_at_any_moment_changes_nothing(scenario):
    for stage, nodes, victims in each_moment(scenario):
        stage.restart()
        stage.run(1)
        assert (stage.running("job"), stage.victims()) == (nodes, victims)


@pytest.mark.parametrize("scenario", [returning, changing_flavor, lowering])
def test_a_pause_at_any_moment_stays_and_leaves_the_job_as_it_was_submitted(scenario):
    for stage, _, _ in each_moment(scenario):
        stage.patch("Workload", "job", spec={"active": False}, metadata={"labels": {keys.PARKED: None}})
        stage.run(100)
        assert (stage.state("job"), stage.running("job"), affinity_of(stage, "job")) == ("Paused", [], None)
        assert scenario is not lowering or parallelism(stage) == (3, None)


def test_a_paused_job_starts_once_it_is_resumed():
    stage, nodes, _ = returning()
    stage.patch("Workload", "job", metadata={"labels": {keys.PARKED: None}})
    stage.run(1)
    stage.patch("Workload", "job", spec={"active": True})
    stage.finish("later")
    assert stage.running("job") == nodes


def test_a_pause_stays_after_its_user_had_let_it_in():
    stage, nodes, _ = returning()
    stage.patch("Workload", "job", spec={"active": True})
    for _ in range(2):  # Kueue is quicker than Muster
        stage.kueue.step()
    assert stage.has_quota("job")
    stage.run(1)
    assert stage.running("job") == nodes
    stage.patch("Workload", "job", spec={"active": False})
    stage.run(100)
    assert stage.state("job") == "Paused"


def test_a_parked_gang_is_rejected_at_its_deadline_and_stays_so_when_room_comes():
    stage = TeamStage({"waiting": {"deadlineSeconds": 45}}, a=1)
    stage.occupy("a1")
    stage.submit("job")
    stage.restart()
    stage.run(43)
    assert stage.state("job") == "Parked"
    stage.run(2)
    stage.vacate("a1")
    assert stage.state("job") == "Paused" and stage.message("job").startswith(
        "Rejected: it has waited longer"
    )
    assert stage.warnings().count("Rejected") == 1


def test_a_wait_for_quota_has_no_deadline():
    stage = TeamStage({"waiting": {"deadlineSeconds": 45}}, a=2)
    stage.add_queue("default", {"a": 8})
    stage.submit("running")
    stage.submit("job", parked=True)
    stage.run(100)
    assert stage.state("job") == "Parked"


@pytest.mark.parametrize(
    "change",
    [
        lambda stage: stage.restart(shadow=True),
        lambda stage: stage.add_queue("default", {"a": 99, "b": 99}, admissionChecksStrategy={}),
        lambda stage: stage.delete("AdmissionCheck", "muster"),
        lambda stage: stage.delete("LocalQueue", "default"),
    ],
    ids=["shadow mode", "check taken off", "check deleted", "queue deleted"],
)
def test_a_parked_job_is_released_with_its_flavors_and_size_once_it_is_not_musters(change):
    stage = TeamStage(a=0, b=2)
    stage.submit("job", size=3, least=1)
    assert affinity_of(stage, "job") and parallelism(stage) == (2, "3 to 2")
    stage.withheld = {"Job"}
    stage.kueue.evict("job", "NodeFailures")
    stage.run(1)
    assert stage.state("job") == "Parked" and not stage.has_quota("job")

    stage.withheld, stage.kueue.is_stopped = set(), True
    change(stage)
    stage.run(5)
    workload = stage.objects["Workload", "job"]
    assert (workload["spec"]["active"], affinity_of(stage, "job"), parallelism(stage)) == (
        True,
        None,
        (3, None),
    )
    assert not (workload["metadata"]["labels"] or workload["metadata"]["annotations"])
