"""Solves run beside the decisions: a long one holds up no other pool, no pin and no repair."""

import pytest

from muster.api import keys
from muster.core.events import Solved, Watching
from muster.model.plan import Plan, Verdict
from muster.scheduling import batch
from muster.scheduling.requests import Lane
from tests.builders import node, template
from tests.core import supply
from tests.core.stage import Stage, merged
from tests.core.test_commit import take
from tests.core.test_room import batch as batch_pod
from tests.core.test_room import hold_of, preempting, run_job, stop

HARD, EASY = (template(gpus=8, nodeSelector={"pool": pool}) for pool in ("hard", "easy"))


class SlowSearches(Stage):
    """A gang called `hard…` uses up whatever time it is given. Whole searches end only when the test says."""

    def __init__(self, monkeypatch, *nodes, **policy):
        super().__init__(*nodes, waiting={"keepQuotaSeconds": 600}, **policy)
        self.searches, self.is_solvable, self.seconds_given, self._spent = [], False, [], 0.0
        solve = batch.solve

        def slow(cluster, gang, settings, **options):
            if not gang.name.startswith("hard"):
                return solve(cluster, gang, settings, **options)
            if self.is_solvable and settings.seconds_left() > 1:
                return solve(cluster, gang, settings, **options)
            self.seconds_given.append(round(settings.seconds_left(), 3))
            self._spent += settings.seconds_left() + 0.001
            return Plan(Verdict.UNDECIDED, "out of time")

        monkeypatch.setattr(batch, "solve", slow)

    def solve(self):
        requests, self.unsolved = self.unsolved, []
        for request in requests:
            if request.lane in (Lane.SEARCH, Lane.BACKGROUND):
                self.searches.append(request)
            else:
                self._answer(request)

    def end_search(self):
        self._answer(self.searches.pop())
        self.run()

    def _answer(self, request):
        self._events.append(Solved(request, request.run(lambda: self.now + self._spent)))


@pytest.fixture
def stage(monkeypatch):
    pools = {"h1": "hard", "e1": "easy", "e2": "easy", "e3": "easy"}
    return SlowSearches(monkeypatch, *(node(name, gpus=8, labels={"pool": pools[name]}) for name in pools))


def test_a_gang_in_another_pool_starts_while_four_hard_ones_are_searched(stage):
    for number in range(4):
        stage.reserve(f"hard-{number}", HARD, priority=9)
    stage.reserve("easy", EASY)
    stage.run()
    assert stage.state("easy") == "Ready" and len(stage.searches) == 1
    for _ in range(4):
        stage.end_search()
    assert all(stage.check(f"hard-{n}")["message"].startswith("Undecided") for n in range(4))
    assert stage.seconds_given[:8] == [0.1] * 4 + [2.0] * 4


def test_a_first_look_that_gives_up_early_is_followed_by_a_whole_search(stage, monkeypatch):
    monkeypatch.setattr(batch, "solve", lambda *_, **__: Plan(Verdict.UNDECIDED, "out of time"))
    stage.reserve("gang", HARD)
    stage.run()
    assert len(stage.searches) == 1 and stage.check("gang")["message"] == ""


def test_pins_and_repairs_do_not_wait_for_a_search(stage):
    stage.start("easy", EASY, 2)
    stage.reserve("hard", HARD)
    stage.run()
    lost = stage.nodes("easy")[0]
    take(stage, lost)
    stage.run_pods("easy", 2)
    assert len(stage.searches) == 1
    assert {stage.pin_of("easy-0"), stage.pin_of("easy-1")} == {"e1", "e2", "e3"} - {lost}


def test_a_later_gang_does_not_take_the_room_of_one_that_is_being_searched(stage):
    stage.is_solvable = True
    stage.reserve("hard", HARD, priority=9)
    stage.reserve("later", HARD)
    stage.run(1)
    assert stage.state("later") == "Pending" and stage.free("h1") == 8
    stage.end_search()
    assert stage.state("hard") == "Ready" and stage.check("later")["message"].startswith("No room")


def test_nor_is_a_later_one_that_is_parked_nominated_for_that_room(stage):
    stage.is_solvable = True
    for name, priority in [("hard", 9), ("later", 0)]:
        marks = {"labels": {keys.PARKED: "true"}, "priority": priority}
        stage.put(merged(stage.workload(name, HARD, 1, **marks), {"spec": {"active": False}, "status": {}}))
    stage.run(1)
    assert stage.state("later") == "Parked"
    while stage.searches:
        stage.end_search()
    assert (stage.state("hard"), stage.state("later")) == ("Ready", "Parked")


@pytest.mark.parametrize("ending", ["undecided", "deleted"])
def test_it_has_the_room_once_that_search_is_over(stage, ending):
    stage.reserve("hard", HARD, priority=9)
    stage.reserve("later", HARD)
    stage.run()
    stage.end_search() if ending == "undecided" else stage.delete("Workload", "hard")
    stage.run()
    assert stage.state("later") == "Ready"


def test_an_undecided_gang_holds_up_nobody_while_it_is_searched_again(stage):
    stage.reserve("hard", HARD, priority=9)
    stage.run()
    stage.end_search()
    stage.add_nodes("other")
    stage.run(9)
    assert not stage.searches
    stage.run(2)
    stage.reserve("later", HARD)
    stage.run()
    assert len(stage.searches) == 1 and stage.state("later") == "Ready"


def search_for(stage, seconds):
    for _ in range(seconds):
        stage.run(1)
        while stage.searches:
            stage.end_search()


def test_an_undecided_gang_is_searched_for_longer_and_then_only_if_the_cluster_changes(stage):
    stage.patch("PlacementPolicy", "default", spec={"holds": {"enabled": False}})
    stage.reserve("hard", HARD)
    search_for(stage, 100)
    assert stage.seconds_given == [0.1, 2.0, 8.0, 1.0]
    for number in range(3):
        stage.add_nodes(f"other-{number}")
        search_for(stage, 60)
    assert stage.seconds_given[4:] == [1.0, 16.0, 1.0]


def test_a_long_search_holds_up_no_first_one(stage):
    stage.reserve("hard", HARD)
    search_for(stage, 1)
    stage.run(11)
    stage.reserve("hard-too", HARD)
    stage.run()
    assert [request.lane for request in stage.searches] == [Lane.BACKGROUND, Lane.SEARCH]


def undecided_beside_a_job(monkeypatch, **policy):
    stage = SlowSearches(monkeypatch, "n1", **policy)
    stage.add_queue("default", preemption={"withinClusterQueue": "LowerPriority"})
    run_job(stage, "low")
    return stage


def test_a_gang_that_stays_undecided_preempts_and_starts_on_the_plan_of_its_hold(monkeypatch):
    stage = undecided_beside_a_job(monkeypatch)
    stage.reserve("hard", batch_pod(8), priority=5)
    search_for(stage, 15)
    assert stage.state("low") == "Ready"
    search_for(stage, 20)
    assert stage.state("low") == "Parked" and stage.check("hard")["message"].startswith("Undecided")
    stop(stage, "low")
    stage.delete("Pod", "low-0")
    search_for(stage, 2)
    assert (stage.state("hard"), stage.nodes("hard")) == ("Ready", ["n1"])


def test_one_that_may_not_preempt_has_nodes_held(monkeypatch):
    stage = undecided_beside_a_job(monkeypatch, holds={"afterSeconds": 1, "maxClusterShare": 1})
    stage.reserve("hard", batch_pod(8))
    search_for(stage, 40)
    assert hold_of(stage, "hard")["podSets"][0]["nodes"] == ["n1"]


def test_nodes_are_ordered_for_it(monkeypatch):
    monkeypatch.setattr(batch, "solve", lambda *_, **__: Plan(Verdict.UNDECIDED, "out of time"))
    stage = supply.pool(supply.REQUEST, waiting={"keepQuotaSeconds": 600})
    stage.reserve("gang")
    stage.run(100)
    assert len(supply.ours(stage, supply.REQUEST)) == 1


def test_a_search_for_victims_that_runs_out_of_time_is_no_proof(monkeypatch):
    stage = undecided_beside_a_job(monkeypatch, holds={"afterSeconds": 1, "maxClusterShare": 1})

    def use_up_the_time(*arguments):
        stage._spent += arguments[4].seconds_left() + 0.001

    monkeypatch.setattr("muster.scheduling.preemption.displace", use_up_the_time)
    stage.reserve("gang", batch_pod(8), priority=5)
    search_for(stage, 1)
    message = stage.check("gang")["message"]
    assert message.startswith("Undecided: needs 1") and message.endswith("search for Workloads to preempt")
    search_for(stage, 60)
    assert hold_of(stage, "gang")["podSets"][0]["nodes"] == ["n1"]


def test_a_fault_of_the_solver_never_counts_as_a_lack_of_room(monkeypatch):
    monkeypatch.setattr(batch, "solve", lambda *_, **__: Plan(Verdict.UNDECIDED, "broken", has_failed=True))
    stage = supply.pool(supply.REQUEST, waiting={"keepQuotaSeconds": 600})
    stage.reserve("gang")
    stage.run(100)
    assert stage.check("gang")["message"] == "Undecided: broken" and not supply.ours(stage, supply.REQUEST)


def overtaken(stage):
    """The search for `hard` has found h1, which a more urgent gang has taken meanwhile."""
    stage.is_solvable = True
    stage.reserve("hard", HARD)
    stage.run()
    stage.reserve("urgent", HARD, priority=9)
    stage.run()
    stage.end_search()


def test_a_more_urgent_gang_does_not_wait_and_the_search_is_judged_by_what_it_left(stage):
    overtaken(stage)
    assert (stage.state("urgent"), stage.state("hard"), stage.booked("h1")) == (
        "Ready",
        "Pending",
        ["Planned"],
    )


def test_a_search_is_overtaken_by_another_gang_only_once(stage):
    stage.add_nodes(node("h2", gpus=8, labels={"pool": "hard"}))
    overtaken(stage)
    stage.reserve("next", HARD, priority=9)
    stage.run()
    stage.end_search()
    assert stage.nodes("hard") == ["h2"] and stage.check("next")["message"].startswith("No room")


def test_a_gang_whose_searches_other_pods_keep_overtaking_says_so_and_meets_its_deadline(stage):
    stage.patch("PlacementPolicy", "default", spec={"waiting": {"deadlineSeconds": 60}})
    stage.add_nodes(node("h2", gpus=8, labels={"pool": "hard"}))
    overtaken(stage)
    take(stage, "h2")
    stage.end_search()
    assert stage.check("hard")["message"] == "Undecided: the cluster changed while it was searched for"
    stage.run(61)
    assert stage.state("hard") == "Rejected"


def test_a_gang_that_gives_way_is_solved_again_only_when_no_search_is_ahead_of_it(stage):
    for number in range(4):
        stage.reserve(f"hard-{number}", HARD, priority=9)
    stage.reserve("later", HARD)
    stage.run()
    while stage.searches:
        stage.end_search()
    assert stage.state("later") == "Ready" and [size for size, _ in stage.batches()] == [5, 1, 1, 1, 1, 1]


def test_a_gang_that_gives_way_may_lose_its_check_as_the_search_ends(stage):
    stage.reserve("hard", HARD, priority=9)
    stage.reserve("later", HARD)
    stage.run()
    stage.add_queue("default", admissionChecksStrategy={})
    stage.patch("Workload", "later", status={"admissionChecks": []})
    stage.end_search()
    assert ("Placement", "later") not in stage.objects and not stage.core.backlog.queued


def test_all_that_is_tried_for_a_gang_shares_one_time_limit(monkeypatch):
    stage = preempting("n1")
    run_job(stage, "low")
    left, solves = [], []
    monkeypatch.setattr("muster.core.solves.FIRST_LOOK_SECONDS", 60)
    monkeypatch.setattr(
        "muster.scheduling.preemption.displace", lambda *args: left.append(args[4].seconds_left())
    )
    monkeypatch.setattr(batch, "solve", lambda *_, **__: solves.append(1) or Plan(Verdict.NO_FIT))
    stage.reserve("high", batch_pod(8), priority=5)
    stage.step()
    (request,) = stage.unsolved
    request.run(lambda: 1.5 * len(solves))
    assert set(left) == {0.5}


def test_a_solve_sees_the_cluster_as_it_was_asked_for():
    stage = Stage("n1")
    stage.reserve("gang")
    stage.step()
    take(stage, "n1")
    stage.step()
    (request,) = stage.unsolved
    assert request.run(lambda: stage.now).plans[0].placed and stage.free("n1") == 7


def test_nothing_is_solved_while_the_pods_are_not_watched():
    stage = Stage("n1")
    stage.reserve("gang")
    stage.step(Watching("Pod", is_current=False))
    stage.run(10)
    assert stage.batches() == []
    stage.step(Watching("Pod", is_current=True))
    stage.run()
    assert stage.state("gang") == "Ready"
