"""Nothing is stopped on the strength of a search or a decision that the cluster has since overtaken."""

from collections import Counter

import pytest

from muster.api import keys
from muster.core.events import Solved
from muster.scheduling.requests import Lane
from muster.workload.reports import Cause, Event, Evicted
from tests.builders import HOSTNAME, affinity, affinity_term, node, pod, template
from tests.core.stage import Stage
from tests.core.supply import REFUSED
from tests.core.test_deadlines import unschedulable
from tests.core.test_maintenance import IN_RACK, at, lose, running
from tests.core.test_pods_without_slots import OF_JOB
from tests.core.test_room import batch, hold_of, preempting, run_job, stop

GATHERING = {"batching": {"windowMilliseconds": 100}}


class SlowRepairs(Stage):
    """Once `is_slow`, a repair ends only when the test says."""

    def __init__(self, *nodes):
        super().__init__(*nodes)
        self.is_slow, self.repairs = False, []

    def solve(self):
        if self.is_slow:
            self.repairs += [request for request in self.unsolved if request.lane is Lane.REPAIR]
            self.unsolved = [request for request in self.unsolved if request.lane is not Lane.REPAIR]
        super().solve()

    def end_repair(self):
        request = self.repairs.pop()
        self._events.append(Solved(request, request.run(lambda: self.now)))


def test_nobody_is_preempted_if_room_comes_free_during_the_search_for_victims():
    stage = preempting("n1", "n2")
    run_job(stage, "low")
    run_job(stage, "other", priority=9)
    stage.patch("PlacementPolicy", "default", spec=GATHERING)
    stage.reserve("high", batch(8), priority=5)
    stage.step()
    stage.now += 0.2
    stage.step()
    assert stage.unsolved
    stage.delete("Pod", "other-0")
    stage.delete("Workload", "other")
    stage.run(2)
    assert (stage.state("low"), stage.state("high")) == ("Ready", "Ready")


def test_a_cluster_that_never_rests_does_not_put_a_preemption_off():
    stage = preempting("n1")
    run_job(stage, "low")
    stage.reserve("high", batch(8), priority=5)
    for number in range(8):
        stage.put(pod(f"noise-{number}", template("1m"), node="n1"))
        stage.solve()
        stage.now += 0.01
        stage.step()
    assert stage.state("low") == "Parked"


def refused_preemption():
    stage = preempting("n1")
    run_job(stage, "low")
    stage.withheld = {"Workload"}
    stage.reserve("high", batch(8), priority=5)
    stage.run(1)
    return stage


@pytest.mark.parametrize("gone_for", [0.1, 5, 20])
def test_an_eviction_that_could_not_be_written_ends_with_its_preemptor(gone_for):
    stage = refused_preemption()
    stage.delete("Workload", "high")
    stage.run(gone_for)
    stage.withheld = set()
    stage.run(20)
    assert stage.state("low") == "Ready"


def test_it_is_carried_out_if_it_is_still_wanted():
    stage = refused_preemption()
    stage.run(40)
    stage.withheld = set()
    stage.run(20)
    assert stage.state("low") == "Parked"


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("overlap", [0.1, 3, 20])
def test_a_gang_that_counted_on_anothers_victim_evicts_it_once_the_other_has_gone(overlap, restarts):
    stage = preempting("n1")
    run_job(stage, "low")
    stage.withheld = {"Workload"}
    stage.reserve("high", batch(4), priority=5)
    stage.run(1)
    stage.reserve("heir", batch(4), priority=4)
    stage.run(overlap)
    assert [victim["name"] for victim in hold_of(stage, "heir")["evictions"]] == ["low"]
    stage.delete("Workload", "high")
    if restarts:
        stage.restart()
    stage.run(12)
    stage.withheld = set()
    stage.run(20)
    assert stage.state("low") == "Parked"


def test_an_eviction_that_has_landed_unseen_stays_musters_when_its_preemptor_goes():
    stage = preempting("n1")
    run_job(stage, "low")
    stage.reserve("high", batch(8), priority=5)
    while stage.state("low") != "Parked":
        stage.solve()
        stage.step()
    unseen = stage.hold_back("Workload", "low")
    stage.delete("Workload", "high")
    stage.step()
    stage.step(*unseen)
    stop(stage, "low")
    stage.clear_quota("low")
    stage.run(1)
    assert [effect.cause for effect in stage.effects if isinstance(effect, Evicted)] == [Cause.PREEMPTED]


def refused_requeue():
    stage, _ = unschedulable()
    stage.withheld = {"Workload"}
    stage.patch("Pod", "gang-1", status=REFUSED)
    stage.run(200)
    return stage


@pytest.mark.parametrize("refused_for", [0, 5, 10])
@pytest.mark.parametrize("bound_for", [0.5, 20])
def test_a_requeue_that_could_not_be_written_is_dropped_once_the_pods_run(refused_for, bound_for):
    stage = refused_requeue()
    stage.run(refused_for)
    stage.bind("gang-0", "gang-1")
    stage.run(bound_for)
    stage.withheld = set()
    stage.run(20)
    assert stage.state("gang") == "Ready"


def test_a_requeue_that_is_decided_many_times_counts_as_one_broken_plan():
    stage = refused_requeue()
    stage.withheld = set()
    stage.run(20)
    assert (stage.state("gang"), stage.objects["Placement", "gang"]["spec"]["brokenPlans"]) == ("Retry", 1)


def test_a_running_gang_is_not_requeued_on_a_proof_from_before_room_came():
    stage = SlowRepairs(*at("aaa0", "aaa1", "bbb0", "bbb1"))
    for name in ("gang", "other"):
        stage.start(name, IN_RACK, 2)
        stage.run_pods(name, 2)
    spare = stage.pin_of("gang-0")[:3] + "9"
    lose(stage, 0, "taken")
    stage.run(26.5)
    stage.is_slow = True
    stage.patch("Node", stage.pin_of("other-0"), spec={"unschedulable": True})
    stage.delete("Pod", "other-0")
    stage.create_pod("other", 0, "other-new", **OF_JOB)
    stage.run(0.1)
    stage.add_nodes(*at(spare))
    stage.run(3)
    stage.is_slow = False
    stage.end_repair()
    stage.run(1)
    assert (stage.state("gang"), stage.pin_of("new-0")) == ("Ready", spare)


def test_each_choice_of_a_repair_gets_its_turn_however_slow_the_searches_are():
    stage = SlowRepairs(*at("aaa0", "aaa1", "aaa2"))
    stage.start("gang", size=3)
    stage.run_pods("gang", 3)
    stage.is_slow = True
    lose(stage, 0)
    lose(stage, 1)
    stage.add_nodes(*at("aaa9"))
    for number in range(6):
        stage.put(pod(f"noise-{number}", template("1m"), node="aaa0"))
        stage.run(2)
        if stage.repairs:
            stage.end_repair()
    assert {stage.pin_of("new-0"), stage.pin_of("new-1")} == {"aaa9", None}


def test_a_gang_waits_if_its_affinity_is_met_only_by_room_that_is_being_given_up():
    stage = Stage(node("n1", gpus=8), node("n2", gpus=8), **GATHERING)
    stage.reserve("leaving", template(gpus=1, labels={"app": "a"}))
    stage.run(1)
    stage.admit("leaving")
    stage.run()
    stage.evict("leaving")
    stage.reserve("near", template(gpus=1, affinity=affinity(near=[affinity_term(HOSTNAME, {"app": "a"})])))
    stage.run(20)
    assert stage.check("near")["message"].startswith("Waiting for room")
    assert Counter(effect.reason for effect in stage.effects if isinstance(effect, Event))["Placed"] == 1


def test_a_discarded_pod_that_was_bound_is_deleted_though_its_status_changes_first():
    stage = running(spare=["aaa2"])
    uid = stage.objects["Pod", "gang-0"]["metadata"]["uid"]
    stage.patch("Pod", "gang-0", metadata={"annotations": {keys.DISCARDED: uid}})
    stage.withheld = {"Pod"}
    stage.run(8)
    stage.withheld = set()
    stage.patch("Pod", "gang-0", status={"podIP": "10.0.0.1"})
    stage.run(1)
    assert ("Pod", "gang-0") not in stage.objects
