"""The judge finds each kind of loss, and takes no excuse that the history does not bear out."""

from dataclasses import replace

import pytest

from e2e.versus.judge import Comparison, Difference, Result, judge
from e2e.versus.records import Allocation, EvictedJob, HeldRoom, SideHistory, StepHistory, Transition
from e2e.versus.scenarios import Action, JobSpec, NodeSpec, QueueSpec, Scenario, Step

NODES = tuple(
    NodeSpec(name, name[0], rack) for name, rack in [("a0", "r0"), ("a1", "r0"), ("a2", "r1"), ("b0", "r2")]
)
OLD, JOB, NEW = (JobSpec(name, "q", 8) for name in ("old", "job", "new"))


def on(*nodes):
    return Allocation(nodes[0][0], nodes)


def side(*transitions, before=None, evictions=(), holds=(), has_settled=True):
    """A transition is a time, a job and its nodes. An eviction is a time, a victim and its preemptor."""
    changes = [Transition(at, job, on(*nodes) if nodes else None) for at, job, *nodes in transitions]
    changes += [Transition(at, victim) for at, victim, _ in evictions]
    changes.sort(key=lambda change: change.at)
    evicted = tuple(EvictedJob(*eviction) for eviction in evictions)
    return SideHistory(before or {}, tuple(changes), evicted, tuple(holds), has_settled)


def judged(tas, muster, jobs=(OLD, JOB, NEW), cordoned=("a1", "a2"), quota=99, **settings):
    """By default only one node of flavor a is usable."""
    quotas = {flavor: {"nominalQuota": quota} for flavor in "ab"}
    queues = (QueueSpec("q", quotas, "all", settings), QueueSpec("poor", {"a": {"nominalQuota": 0}}, "all"))
    scenario = Scenario(0, NODES, (), queues, {job.name: job for job in jobs})
    return judge(
        scenario, StepHistory(Step(Action.END), tas, muster, frozenset(scenario.jobs), frozenset(cordoned))
    )


def of_job(*arguments, **options):
    [found] = [found for found in judged(*arguments, **options) if found.job == "job"]
    return found.result, found.difference, *found.causes


WAITS = Result.LOSS, Difference.START
STARTS = side((1, "job", "a0"))


@pytest.mark.parametrize(
    ("tas", "muster", "expected"),
    [
        (STARTS, side((4, "job", "b0")), (Result.SAME, Difference.NONE)),
        (STARTS, side((4.1, "job", "a0")), (Result.LOSS, Difference.TIME)),
        (STARTS, side(), WAITS),
        (STARTS, side((1, "job", "a0"), (2, "job")), WAITS),
        (side((1, "job", "a0", "a1")), STARTS, (Result.LOSS, Difference.PODS)),
        (side(), STARTS, (Result.WIN, Difference.START)),
        (side((4.1, "job", "a0")), STARTS, (Result.WIN, Difference.TIME)),
        (STARTS, side((1, "job", "a0", "a1")), (Result.WIN, Difference.PODS)),
        (STARTS, side((9, "job", "a0", "a1")), (Result.LOSS, Difference.TIME)),
    ],
)
def test_starts_are_compared_by_whether_how_large_and_when(tas, muster, expected):
    assert of_job(tas, muster, cordoned=()) == expected


def test_starts_are_compared_by_their_evictions():
    jobs = [JobSpec(name, "q", 4) for name in ("x", "y")] + [OLD, JOB]
    before = {"x": on("a0"), "y": on("a0"), "old": on("a1")}
    one = side((2, "job", "a1"), before=before, evictions=[(1, "old", "job")])
    two = side((2, "job", "a0"), before=before, evictions=[(1, "x", "job"), (1.1, "y", "job")])
    assert of_job(one, two, jobs, ["a2"]) == (Result.LOSS, Difference.EVICTIONS)
    assert of_job(two, one, jobs, ["a2"]) == (Result.WIN, Difference.EVICTIONS)


def test_an_eviction_is_in_vain_unless_its_preemptor_then_starts():
    before = {"old": on("a0")}
    for preemptor in ("job", ""):
        vain = side(before=before, evictions=[(1, "old", preemptor)])
        assert judged(side(before=before), vain) == [Comparison(Result.VAIN_UNDER_MUSTER, "old")]
        assert judged(vain, side(before=before)) == [Comparison(Result.VAIN_UNDER_TAS, "old")]


def test_a_victim_that_runs_again_is_no_win_over_one_that_was_never_stopped():
    before = {"old": on("a0")}
    moved = side((2, "job", "a0"), (3, "old", "b0"), before=before, evictions=[(1, "old", "job")])
    spared = side((1, "job", "b0"), before=before)
    assert judged(spared, moved) == [Comparison(Result.LOSS, "job", Difference.EVICTIONS)]
    assert judged(moved, spared) == [Comparison(Result.WIN, "job", Difference.EVICTIONS)]


def test_a_step_fails_if_muster_does_not_come_to_rest():
    assert judged(side(), side(has_settled=False)) == [Comparison(Result.UNSETTLED)]
    assert judged(side(has_settled=False), side()) == []


@pytest.mark.parametrize(
    ("hold", "cordoned", "expected"),
    [
        (HeldRoom("old", ("a0",)), ["a1", "a2"], (Result.HOLD, Difference.START, "old")),
        (HeldRoom("new", ("a0",)), ["a1", "a2"], WAITS),
        (HeldRoom("old", ("a0",)), ["a1"], WAITS),
        (HeldRoom("old", ("b0",)), ["a1", "a2"], WAITS),
        (HeldRoom("old", ("a0",), until=2), ["a1", "a2"], WAITS),
    ],
    ids=["older", "newer", "a free node outside it", "elsewhere", "over"],
)
def test_a_hold_explains_a_loss_only_if_it_keeps_the_job_out_by_right(hold, cordoned, expected):
    assert of_job(STARTS, side(holds=[hold]), cordoned=cordoned) == expected


def test_a_newer_gang_may_hold_room_if_it_is_more_urgent():
    jobs = JOB, JobSpec("new", "q", 8, priority=1)
    assert of_job(STARTS, side(holds=[HeldRoom("new", ("a0",))]), jobs) == (
        Result.HOLD,
        Difference.START,
        "new",
    )


@pytest.mark.parametrize(("until", "result"), [(8, Result.HOLD), (2, Result.LOSS), (5, Result.LOSS)])
def test_a_hold_explains_a_delay_only_if_the_job_starts_soon_after_it(until, result):
    muster = side((9, "job", "a0"), holds=[HeldRoom("old", ("a0",), until=until)])
    assert of_job(STARTS, muster)[:2] == (result, Difference.TIME)


def test_another_node_explains_a_loss_only_if_no_room_is_left():
    tas, muster = side((1, "old", "b0"), (2, "job", "a0")), side((1, "old", "a0"))
    assert of_job(tas, muster) == (Result.CHOICE, Difference.START, "old")
    assert of_job(tas, muster, cordoned=["a2"]) == WAITS


def test_another_flavor_explains_a_loss_if_no_quota_is_left():
    tas, muster = side((1, "old", "b0"), (2, "job", "a0")), side((1, "old", "a1"))
    assert of_job(tas, muster, cordoned=(), quota=8) == (Result.CHOICE, Difference.START, "old")
    assert of_job(tas, muster, cordoned=(), quota=16) == WAITS


def test_room_counts_only_where_the_job_may_go():
    tas, muster = side((1, "old", "a2"), (2, "job", "a0", "a1")), side((1, "old", "a0"))
    assert of_job(tas, muster, (OLD, JobSpec("job", "q", 8, 2)), ()) == WAITS
    assert of_job(tas, muster, (OLD, JobSpec("job", "q", 8, 2, in_one_rack=True)), ())[0] is Result.CHOICE
    tas = side((1, "old", "a2"), (2, "job", "a0"))
    assert of_job(tas, muster, (OLD, JobSpec("job", "q", 8, node=NODES[0])), ())[0] is Result.CHOICE


def test_a_job_that_overtakes_is_no_excuse():
    assert of_job(STARTS, side((1, "old", "a0"))) == (Result.CHOICE, Difference.START, "old")
    assert of_job(STARTS, side((1, "new", "a0"))) == WAITS
    assert of_job(STARTS, side((1, "new", "a0")), (JOB, JobSpec("new", "poor", 8))) == WAITS
    assert of_job(STARTS, side((1, "old", "a0")), (JobSpec("old", "poor", 8), JOB)) == WAITS


def test_a_job_that_tas_would_have_evicted_is_no_excuse():
    before = {"old": on("a0")}
    tas = side((2, "job", "a0"), before=before, evictions=[(1, "old", "job")])
    assert of_job(tas, side(before=before)) == WAITS


def test_a_job_that_tas_evicted_for_another_explains_a_loss():
    jobs, before = (OLD, JobSpec("job", "q", 4), JobSpec("new", "q", 4, priority=1)), {"old": on("a0")}
    tas = side((2, "new", "a0"), (3, "job", "a0"), before=before, evictions=[(1, "old", "new")])
    muster = side((1, "new", "b0"), before=before)
    assert of_job(tas, muster, jobs) == (Result.CHOICE, Difference.START, "old", "new")


def test_a_different_state_before_the_step_is_no_excuse_by_itself():
    tas = side((1, "job", "a0"), before={"old": on("a1")})
    assert of_job(tas, side(before={"old": on("a2")}), cordoned=()) == WAITS


def test_a_head_that_waits_only_under_muster_explains_a_loss_in_a_strict_queue():
    tas = side((1, "old", "b0"), (2, "job", "a0"))
    assert of_job(tas, side()) == WAITS
    assert judged(tas, side(), queueingStrategy="StrictFIFO") == [
        Comparison(Result.LOSS, "old", Difference.START),
        Comparison(Result.CHOICE, "job", Difference.START, ("old",)),
    ]


@pytest.mark.parametrize(("pods", "losses"), [(("a0",), []), (("a0", "a1"), [Difference.PODS])])
def test_a_job_that_runs_on_in_part_has_lost_only_if_tas_restarts_it_with_more_pods(pods, losses):
    before = {"job": on("a0", "a2")}
    tas = side((1, "job"), (9, "job", *pods), before=before)
    muster = SideHistory(
        before, (Transition(1, "job"), Transition(3, "job", Allocation("a", ("a0",), False)))
    )
    assert judged(tas, muster, cordoned=["a2"]) == [Comparison(Result.LOSS, "job", kind) for kind in losses]


@pytest.mark.parametrize(("let_in", "result"), [(0.5, Result.CHOICE), (1.5, Result.LOSS)])
def test_an_earlier_job_explains_an_eviction_from_when_it_was_let_in(let_in, result):
    before = {"new": on("a1")}
    muster = side((2, "old", "a0"), (3, "job", "a1"), before=before, evictions=[(1, "new", "job")])
    muster = replace(muster, let_in={"old": let_in})
    found = of_job(side((1, "job", "a0"), before=before), muster, cordoned=["a2"])
    assert found[:2] == (result, Difference.EVICTIONS)
