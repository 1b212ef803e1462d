"""A running gang loses a node: where the replacement goes, and what Muster may stop on that account."""

import pytest

from muster.api import keys
from muster.cache.checks import timestamp
from muster.cache.writes import Verb
from muster.model.plan import Plan, Verdict
from muster.scheduling import repair
from tests.builders import BLOCK, HOSTNAME, RACK, ZONE, node, pod, template
from tests.core.stage import WHOLE_NODE, Stage
from tests.core.supply import REFUSED
from tests.core.test_groups import GroupStage
from tests.core.test_pods_without_slots import OF_JOB
from tests.core.test_room import batch, preempting
from tests.grouped import member
from tests.plan.tenancy import disruption_budget

EVERY_POD = {keys.KUEUE_PODSET: "main"}
IN_RACK = template(gpus=8, annotations={keys.REQUIRED_TOPOLOGY: RACK})
FINALIZERS = {"finalizers": ["batch.kubernetes.io/job-tracking", "example.com/other"]}


def at(*names):
    """Nodes that are named after their zone, block and rack."""
    return [node(name, gpus=8, zone=name[0], block=name[:2], rack=name[:3]) for name in names]


def running(pod_template=WHOLE_NODE, size=2, nodes=("aaa0", "aaa1"), spare=(), **policy):
    stage = Stage(*at(*nodes), **policy)
    stage.start("gang", pod_template, size)
    stage.run_pods("gang", size)
    stage.add_nodes(*at(*spare))
    return stage


def lose(stage, rank, fate="cordoned", **options):
    """The pod of this rank goes with its node, or its room, and `new-RANK` comes."""
    name = stage.pin_of(f"gang-{rank}")
    if fate == "taken":
        stage.put(pod("foreign", template(gpus=1), node=name))
    elif fate == "gone":
        stage.delete("Node", name)
    else:
        stage.patch("Node", name, spec={"unschedulable": True})
    stage.delete("Pod", f"gang-{rank}")
    stage.create_pod("gang", rank, f"new-{rank}", **OF_JOB | options)
    stage.run(2)


def update(stage, name="gang"):
    return stage.check(name)["podSetUpdates"][0]


def spec(stage):
    return stage.objects["Placement", "gang"]["spec"]


@pytest.mark.parametrize("fate", ["cordoned", "gone"])
@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("nearest", range(4))
def test_a_replacement_takes_the_nearest_room(nearest, size, fate):
    spare = ["aaa9", "aab0", "aba0", "baa0"][nearest:]
    stage = running(size=size, nodes=("aaa0", "aaa1")[:size], spare=reversed(spare))
    if spare[-1] != spare[0]:  # the solver would rather fill a node that is in use
        stage.put(pod("bait", template(1), node=spare[-1]))
    lose(stage, 0, fate)
    assert (stage.state("gang"), stage.pin_of("new-0")) == ("Ready", spare[0])
    shared = spec(stage)["podSets"][0]["nodeSelector"]
    if size == 2:
        assert shared.keys() == {*[ZONE, BLOCK, RACK][: 3 - nearest]}


def test_the_check_names_musters_choice_and_a_pod_keeps_only_its_own():
    stage = running(template(gpus=1, nodeSelector={ZONE: "a"}), nodes=["aaa0"], spare=["baa0"])
    assert update(stage)["nodeSelector"] == {BLOCK: "aa", RACK: "aaa", HOSTNAME: "aaa0"}
    lose(stage, 0)
    assert stage.objects["Pod", "new-0"]["spec"]["nodeSelector"] == {ZONE: "a"}
    assert stage.pin_of("new-0") is None


def test_a_template_with_its_own_unselect_gets_no_selector_to_take_off():
    stage = running(template(gpus=8, annotations={keys.UNSELECT: "x"}), spare=["baa0"])
    assert update(stage).keys() == {"name", "labels"}
    lose(stage, 0)
    assert stage.pin_of("new-0") == "baa0"


@pytest.mark.parametrize("levels", [[ZONE, BLOCK, RACK], [ZONE]], ids=["same policy", "level removed"])
def test_a_replacement_stays_in_a_required_domain_after_a_restart_too(levels):
    stage = running(template(gpus=8, annotations={keys.REQUIRED_TOPOLOGY: BLOCK}), spare=["aba0"])
    stage.patch("PlacementPolicy", "default", spec={"topologyLevels": levels})
    stage.restart()
    lose(stage, 0)
    assert stage.pin_of("new-0") is None
    stage.add_nodes(*at("aab0"))
    stage.run(2)
    assert stage.pin_of("new-0") == "aab0"


def test_a_pod_set_that_has_lost_all_its_pods_may_take_another_required_domain():
    in_rack = template(gpus=4, annotations={keys.REQUIRED_TOPOLOGY: RACK})
    stage = running(in_rack, nodes=["aaa0"], spare=["aab0"])
    stage.delete("Pod", "gang-1")
    lose(stage, 0)
    assert (stage.state("gang"), stage.nodes("gang")) == ("Ready", ["aab0", "aab0"])


def test_a_repaired_plan_is_the_same_after_a_restart():
    stage = running(spare=["baa0"])
    lose(stage, 0)
    before = spec(stage)
    stage.restart()
    stage.run(5)
    assert spec(stage) == before and stage.free("baa0") == 0


def test_a_job_whose_pods_keep_the_plans_selector_is_repaired_inside_it():
    """Its check has no `unselect`."""
    stage = running(spare=["baa0"])
    check = stage.check("gang") | {"podSetUpdates": [update(stage) | {"annotations": {}}]}
    stage.patch("Workload", "gang", status={"admissionChecks": [check]})
    stage.restart()
    lose(stage, 0)
    assert stage.pin_of("new-0") is None
    stage.add_nodes(*at("aaa9"))
    stage.run(2)
    assert stage.pin_of("new-0") == "aaa9"


def test_a_replacement_does_not_wait_for_a_pod_that_is_leaving_a_cordoned_node():
    stage = running(spare=["aaa9"])
    stage.patch("Node", stage.pin_of("gang-0"), spec={"unschedulable": True})
    stage.patch("Pod", "gang-0", metadata={"deletionTimestamp": "2030-01-01T00:00:00Z"})
    stage.create_pod("gang", 0, "new")
    stage.run(1)
    assert stage.pin_of("new") == "aaa9"


@pytest.mark.parametrize("was_selected", [False, True], ids=["", "its check names the rack"])
@pytest.mark.parametrize("fate", ["cordoned", "gone"])
def test_a_groups_slot_moves_to_another_rack(fate, was_selected):
    stage = GroupStage(*(node(name, 1, zone="z", block="b", rack="a") for name in ("n1", "n2")))
    stage.create(member("p0"), member("p1"))
    stage.grant("group-g")
    if was_selected:
        updates = [update(stage, "group-g") | {"nodeSelector": {RACK: "a"}}]
        check = stage.check("group-g") | {"podSetUpdates": updates}
        stage.patch("Workload", "group-g", status={"admissionChecks": [check]})
        stage.restart()
        stage.run()
    stage.add_nodes(node("n3", 1, zone="z", block="b", rack="c"))
    lost = stage.pin_of("p0")
    stage.delete("Node", lost) if fate == "gone" else stage.patch("Node", lost, spec={"unschedulable": True})
    stage.delete("Pod", "p0")
    stage.run(5)
    stage.create(member("new"))
    assert (stage.pin_of("new"), stage.started()["new"]) == ("n3", "group-g")


@pytest.mark.parametrize("has_labels", [True, False], ids=["", "its node is a rack by itself"])
def test_a_required_domain_stays_in_the_check_of_ungated_pods_when_their_node_is_gone(has_labels):
    first = at("aaa0")[0] if has_labels else node("aaa0", gpus=8)
    stage = Stage(first, node("small", zone="z", block="b", rack="r"))
    in_rack = template(gpus=4, annotations={keys.REQUIRED_TOPOLOGY: RACK})
    stage.reserve("gang", in_rack, 2, owner="StatefulSet")
    stage.run(6)
    stage.admit("gang")
    for rank in range(2):
        stage.create_pod("gang", rank, gated=False, annotations={keys.KUEUE_POD_GROUP: "gang"}, **OF_JOB)
        stage.patch("Pod", f"gang-{rank}", metadata={"labels": {keys.KUEUE_POD_GROUP: "gang"}})
    stage.bind("gang-0", "gang-1")
    stage.add_nodes(*at("baa0"))
    stage.delete("Node", "aaa0")
    stage.restart()
    stage.run(5)
    wanted = {ZONE: "a", BLOCK: "aa", RACK: "aaa"} if has_labels else {HOSTNAME: "aaa0"}
    assert (stage.state("gang"), update(stage)["nodeSelector"]) == ("Ready", wanted)


def test_the_first_replacement_takes_a_required_domain_with_room_for_all_whose_nodes_are_gone():
    stage = running(IN_RACK, 3, ("aaa0", "aaa1", "aaa2"), spare=["aab0", "aac0", "aac1", "aac2"])
    for rank in range(3):
        stage.delete("Node", stage.pin_of(f"gang-{rank}"))
    for rank in range(3):
        stage.delete("Pod", f"gang-{rank}")
        stage.create_pod("gang", rank, f"new-{rank}", **OF_JOB)
        stage.run(2)
        stage.bind(f"new-{rank}")
    assert sorted(stage.pin_of(f"new-{rank}") for rank in range(3)) == ["aac0", "aac1", "aac2"]


# Disruption budgets


def test_a_pinned_worker_is_not_deleted_while_a_budget_protects_the_group_that_would_restart():
    stage = refused_replacement(spare=["baa0"])
    stage.patch("Pod", "new", metadata={"labels": {"leaderworkerset.sigs.k8s.io/name": "gang"}})
    stage.put(disruption_budget(EVERY_POD, allowed=0))
    stage.put(pod("foreign", template(gpus=1), node=stage.pin_of("new")))
    stage.run(100)
    assert ("Pod", "new") in stage.objects
    assert stage.check("gang")["message"].startswith("Stuck: Not requeued, since PodDisruptionBudget")

    stage.delete("PodDisruptionBudget", "budget")
    stage.run(5)
    assert ("Pod", "new") not in stage.objects


@pytest.mark.parametrize(("least", "state"), [(0, "Parked"), (1, "Ready")])
def test_a_gang_without_room_is_requeued_only_if_its_budget_lets_all_of_it_go(least, state):
    stage = running(IN_RACK, 3, ("aaa0", "aaa1", "aaa2"), spare=("aab0", "aab1", "aab2"))
    stage.put(disruption_budget(EVERY_POD, minAvailable=least))
    lose(stage, 0)
    stage.run(600)
    assert (stage.state("gang"), stage.warnings()) == (state, ["Stuck" if least else "Requeued"])


def test_a_gang_that_a_budget_protects_says_so_and_takes_room_as_it_comes():
    stage = running(size=3, nodes=("aaa0", "aaa1", "aaa2"))
    stage.put(disruption_budget(EVERY_POD, allowed=0))
    lose(stage, 0)
    lose(stage, 1)
    stage.run(60)
    assert "since PodDisruptionBudget budget" in stage.check("gang")["message"]

    for spare, pins in (("baa0", {"baa0", None}), ("caa0", {"baa0", "caa0"})):
        stage.add_nodes(*at(spare))
        stage.run(5)
        assert {stage.pin_of("new-0"), stage.pin_of("new-1")} == pins
        stage.bind(*filter(stage.pin_of, ["new-0", "new-1"]))
    assert stage.check("gang")["message"] == "Placed 3 pods on 3 nodes"


def test_an_autoscaler_sees_the_replacement_of_a_gang_that_may_not_be_requeued():
    stage = running(provisioning={"method": "AdmitUnpinned"})
    stage.put(disruption_budget(EVERY_POD, allowed=0))
    lose(stage, 0)
    stage.run(31)
    assert (stage.state("gang"), stage.pin_of("new-0")) == ("Ready", "")


def test_two_gangs_do_not_spend_one_allowance_twice():
    stage = Stage("n1", "n2", "n3", "n4", memberFailure={"action": "Requeue", "afterSeconds": 1})
    stage.put(disruption_budget(EVERY_POD, allowed=1))
    for name in ("one", "two"):
        stage.start(name, size=2)
        stage.run_pods(name, 2)
    for name in ("one", "two"):
        stage.patch("Pod", f"{name}-0", status={"phase": "Failed"})
    stage.run(3)
    assert sorted(map(stage.state, ("one", "two"))) == ["Ready", "Retry"]


@pytest.mark.parametrize("trouble", ["Requeue", "Stop", "missing", "left over"])
def test_no_other_trouble_stops_a_pod_against_its_budget(trouble):
    is_failure = trouble in ("Requeue", "Stop")
    stage = Stage("n1", "n2", memberFailure={"action": trouble if is_failure else "Keep"})
    stage.put(disruption_budget(EVERY_POD, allowed=0))
    stage.start("gang", size=2)
    stage.run_pods("gang", 1 + is_failure)
    if is_failure:
        stage.patch("Pod", "gang-1", status={"phase": "Failed"})
    elif trouble == "left over":
        stage.create_pod("gang", 1, **OF_JOB)
        stage.patch("Pod", "gang-1", metadata={"labels": {keys.PLAN_LABEL: "earlier"}})
    stage.run(600)
    assert (stage.state("gang"), stage.warnings()) == ("Ready", ["Stuck"])

    stage.delete("PodDisruptionBudget", "budget")
    stage.run(5)
    assert stage.state("gang") == ("Rejected" if trouble == "Stop" else "Retry")


def test_a_budget_whose_status_is_behind_allows_no_more_than_its_pods_do():
    stage = preempting("n1")
    stage.start("low", batch(8))
    stage.run_pods("low", 1)
    stage.put(disruption_budget(EVERY_POD) | {"status": {"disruptionsAllowed": 1, "desiredHealthy": 1}})
    stage.reserve("high", batch(8), priority=10)
    stage.run(10)
    assert stage.state("low") == "Ready"


# Running gangs are requeued for lack of room alone


@pytest.mark.parametrize("trouble", ["no pod comes", "Pod", "Placement", "undecided"])
def test_a_running_gang_outlasts_any_other_trouble(trouble, monkeypatch):
    stage = running(spare=["aaa9"])
    if trouble == "no pod comes":
        stage.delete("Pod", "gang-0")
        stage.run(1)
        stage.restart()
    else:
        stage.withheld = {trouble}
        if trouble == "undecided":
            monkeypatch.setattr(repair, "nearest_plan", lambda *_: Plan(Verdict.UNDECIDED, "out of time"))
        lose(stage, 0)
        stage.step([("Pod", ("default", "new-0"))])
    stage.run(300)
    assert (stage.state("gang"), stage.warnings()) == (
        "Ready",
        [] if trouble == "no pod comes" else ["Stuck"],
    )


@pytest.mark.parametrize(
    ("pods", "state", "warning"),
    [(WHOLE_NODE, "Ready", "Stuck"), (IN_RACK, "Parked", "Requeued")],
    ids=["sweep", "rack"],
)
def test_with_no_room_anywhere_a_sweep_runs_on_and_a_gang_gives_its_nodes_back(pods, state, warning):
    stage = running(pods, 3, ("aaa0", "aaa1", "aaa2"))
    lose(stage, 0, "gone")
    stage.run(300)
    assert (stage.state("gang"), stage.warnings()) == (state, [warning])


@pytest.mark.parametrize(("seconds_left", "state"), [(600, "Ready"), (-600, "Parked")], ids=["", "stuck"])
def test_a_replacement_waits_for_room_that_a_terminating_pod_has(seconds_left, state):
    stage = running(IN_RACK, spare=["aaa9", "aab0", "aab1"])
    gone_by = timestamp(stage.now + seconds_left)
    stage.put(pod("leaving", template(gpus=8), node="aaa9", deletionTimestamp=gone_by))
    lose(stage, 0)
    stage.run(100)
    assert stage.state("gang") == state
    if state == "Ready":
        stage.delete("Pod", "leaving")
        stage.run(2)
        assert stage.pin_of("new-0") == "aaa9"


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_pod_that_is_lost_while_no_leader_acts_costs_no_other(is_replaced):
    stage = running()
    stage.restart()
    lose(stage, 0) if is_replaced else stage.delete("Pod", "gang-0")
    stage.run(300)
    assert stage.state("gang") == "Ready"


def test_the_start_of_a_lone_pod_is_not_stored():
    assert len(running(size=1).writes("Placement")) == 1


def test_an_index_that_failed_under_an_earlier_plan_is_not_waited_for():
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    stage.create_pod("gang", 1, annotations={"batch.kubernetes.io/job-index-failure-count": "0"})
    stage.run()
    stage.bind("gang-1")
    stage.run(600)
    assert (stage.state("gang"), stage.warnings()) == ("Ready", [])


def refused_replacement(**options):
    stage = running(**options)
    stage.delete("Pod", "gang-0")
    stage.create_pod("gang", 0, "new", **OF_JOB, **FINALIZERS)
    stage.run()
    stage.patch("Pod", "new", status=REFUSED)
    return stage


@pytest.mark.parametrize(("cause", "seconds"), [("taken", 0), ("gone", 0), ("unknown", 30)])
def test_a_pinned_pod_that_cannot_start_is_replaced_by_itself(cause, seconds):
    stage = refused_replacement(spare=["baa0"])
    if cause == "taken":
        stage.put(pod("foreign", template(gpus=1), node=stage.pin_of("new")))
    elif cause == "gone":
        stage.delete("Node", stage.pin_of("new"))
    stage.run(max(seconds - 1, 0))
    assert (("Pod", "new") in stage.objects) == bool(seconds)
    stage.run(1)
    marked, deleted = stage.writes("Pod")[-2:]
    assert (marked.body["metadata"]["finalizers"], deleted.verb) == (["example.com/other"], Verb.DELETE)

    stage.create_pod("gang", 0, "next", **OF_JOB)
    stage.run(60)
    assert (stage.state("gang"), stage.pin_of("next")) == ("Ready", "baa0")


def test_a_pod_that_is_being_replaced_keeps_its_room_until_it_has_been_deleted():
    stage = refused_replacement(spare=["baa0"])
    pinned_to, uid = stage.pin_of("new"), stage.objects["Pod", "new"]["metadata"]["uid"]
    stage.withheld = {"Pod"}
    stage.patch("Pod", "new", metadata={"annotations": {keys.DISCARDED: uid}})
    stage.run(60)
    assert (stage.booked(pinned_to), stage.booked("baa0")) == (["Pinned"], ["Planned"])
    stage.withheld = set()
    stage.run(15)
    assert stage.booked(pinned_to) == []


def test_a_pinned_pod_with_no_room_in_its_required_rack_has_its_gang_requeued():
    stage = refused_replacement(pod_template=IN_RACK, spare=["aab0", "aab1"])
    stage.run(31)
    assert stage.state("gang") == "Parked" and ("Pod", "new") in stage.objects


def test_a_sweep_whose_pods_keep_their_selector_is_requeued_to_be_rid_of_it():
    stage = running(spare=["baa0"])
    kept = {key: value for key, value in update(stage).items() if key != "annotations"}
    stage.patch(
        "Workload", "gang", status={"admissionChecks": [stage.check("gang") | {"podSetUpdates": [kept]}]}
    )
    lose(stage, 0)
    stage.run(31)
    assert stage.state("gang") == "Parked"


def test_a_replacement_tries_each_node_once_while_there_are_others():
    stage = refused_replacement(spare=["aaa9", "baa0", "caa0"])
    pins = [stage.pin_of("new")]
    for _ in range(3):
        stage.run(40)
        stage.restart()
        stage.create_pod("gang", 0, "new", **OF_JOB)
        stage.run()
        pins.append(stage.pin_of("new"))
        stage.patch("Pod", "new", status=REFUSED)
    assert len(set(pins)) == 4


def test_a_new_plan_takes_a_node_that_has_refused_its_pod_only_when_no_other_is_left():
    stage, pins = Stage("n1", "n2", "n3"), []
    stage.start("gang")
    for requeues in range(4):
        stage.create_pod("gang", 0, **OF_JOB)
        stage.run()
        pins.append(stage.pin_of("gang-0"))
        stage.patch("Pod", "gang-0", status=REFUSED)
        stage.run(40)
        stage.evict("gang", requeues + 1)
        stage.delete("Pod", "gang-0")
        stage.run(1)
        stage.restart()
        stage.reserve_again("gang")
        stage.run(1)
        stage.admit("gang")
    assert sorted(pins[:3]) == ["n1", "n2", "n3"] and pins[3] in pins[:3]


def test_a_pod_that_is_bound_after_it_was_marked_is_deleted_by_the_next_leader():
    stage = running()
    uid = stage.objects["Pod", "gang-0"]["metadata"]["uid"]
    for name in ("gang-0", "gang-1"):
        stage.patch("Pod", name, metadata={"annotations": {keys.DISCARDED: uid}})
    stage.restart()
    stage.run()
    assert [name for kind, name in stage.objects if kind == "Pod"] == ["gang-1"]


# Limits


def test_pods_that_no_node_takes_are_not_replaced_for_ever():
    stage = refused_replacement(spare=["aaa9"])
    for _ in range(10):
        stage.run(40)
        if ("Pod", "new") not in stage.objects:
            stage.create_pod("gang", 0, "new", **OF_JOB)
            stage.run()
            stage.patch("Pod", "new", status=REFUSED)
    assert sum(write.verb is Verb.DELETE for write in stage.writes("Pod")) == 5
    assert stage.check("gang")["message"].startswith("Stuck")

    stage.bind("new")
    stage.run()
    assert "brokenPlans" not in spec(stage)


@pytest.mark.parametrize(("trouble", "end"), [("refused", "Rejected"), ("half made", "Ready")])
def test_a_plan_that_keeps_breaking_is_given_up_after_five_requeues_across_restarts(trouble, end):
    stage = Stage("n1", "n2")
    stage.start("gang", size=2)
    for requeues in range(6):
        stage.create_pod("gang", 0, **OF_JOB)
        stage.run()
        stage.patch("Pod", "gang-0", status=REFUSED) if trouble == "refused" else stage.bind("gang-0")
        stage.run(130)
        if requeues < 5:
            assert stage.state("gang") == "Retry"
            stage.evict("gang", requeues + 1)
            stage.delete("Pod", "gang-0")
            stage.run(1)
            stage.restart()
            stage.reserve_again("gang")
            stage.run(1)
            stage.admit("gang")
    assert stage.state("gang") == end
    assert "its plan has broken 5 times in a row" in stage.check("gang")["message"]


@pytest.mark.parametrize(("is_taken", "state"), [(True, "Retry"), (False, "Ready")])
def test_a_replica_is_deleted_only_if_its_successor_would_get_another_node(is_taken, state):
    stage = Stage("n1", "n2")
    stage.reserve("web", owner="Pod")
    stage.run(6)
    stage.admit("web")
    stage.create_pod("web", 0, "web", uid="web", ownerReferences=[{"uid": "set", "controller": True}])
    if is_taken:
        stage.put(pod("foreign", template(gpus=1), node=stage.pin_of("web")))
    stage.patch("Pod", "web", status=REFUSED)
    stage.run(600)
    assert (stage.state("web"), stage.warnings()) == (state, ["Requeued" if is_taken else "Stuck"])


def test_a_bare_pod_is_preempted_only_once_it_has_run():
    stage = preempting("n1")
    stage.reserve("low", batch(8), owner="Pod")
    stage.run(6)
    stage.admit("low")
    stage.create_pod("low", 0, "low", uid="low")
    stage.reserve("high", batch(8), priority=10)
    stage.run(10)
    assert stage.state("low") == "Ready"

    stage.bind("low")
    stage.run(10)
    assert stage.state("low") == "Parked"


def test_a_pod_whose_pin_has_failed_gets_other_room_when_that_node_goes():
    stage = Stage("n1", "n2")
    stage.start("gang")
    (planned,) = stage.nodes("gang")
    stage.withheld = {"Pod"}
    stage.create_pod("gang", 0)
    stage.run(1)
    stage.delete("Node", planned)
    stage.run(1)
    stage.withheld = set()
    stage.run(15)
    assert {planned, stage.pin_of("gang-0")} == {"n1", "n2"}


@pytest.mark.parametrize("late", ["Pod", "Placement"])
def test_a_gang_whose_pod_is_bound_just_as_its_time_runs_out_is_not_requeued(late):
    """Either the watch of pods has stalled, or the requeue waits for its Placement."""
    stage = Stage(*at("aaa0"))
    stage.start("gang")
    stage.create_pod("gang", 0)
    stage.run()
    stage.patch("Pod", "gang-0", status=REFUSED)
    stage.run(29)
    stage.withheld = {late}
    stage.run(30 if late == "Pod" else 3)
    stage.bind("gang-0")
    stage.run(1)
    stage.withheld = set()
    stage.run(60)
    assert stage.state("gang") == "Ready"


@pytest.mark.parametrize("loses_a_node", [False, True])
def test_a_gang_is_not_requeued_while_its_pins_have_landed_unseen(loses_a_node):
    stage = Stage(*at("aaa0", "aaa1"))
    stage.start("gang", size=2)
    for rank in range(2):
        stage.create_pod("gang", rank)
    stage.stalled = {"Pod": []}
    stage.run(1)
    stage.bind("gang-0", "gang-1")
    if loses_a_node:
        stage.delete("Node", "aaa1")
    stage.run(300)
    assert stage.state("gang") == "Ready"


def test_a_new_leader_that_still_sees_the_old_pod_keeps_the_room_of_its_replacement():
    stage = running(size=1, nodes=["aaa0"], spare=["aaa9"])
    old = stage.objects["Pod", "gang-0"]
    lose(stage, 0)
    assert stage.pin_of("new-0") == "aaa9"
    stage.delete("Pod", "new-0")
    stage.put(old)
    stage.restart()
    stage.reserve("next")
    stage.run(50)
    assert (stage.nodes("gang"), stage.state("next")) == (["aaa9"], "Pending")
    stage.run(15)  # so that pod does run
    assert (stage.nodes("gang"), stage.nodes("next")) == (["aaa0"], ["aaa9"])
