"""From a plan to Ready, while the cluster and the Workload change underneath."""

from muster.api import keys
from muster.scheduling import batch
from muster.workload import admission
from muster.workload.reports import ClusterStats
from tests.builders import HOSTNAME, RACK, ZONE, node, pod, spread, template
from tests.core.stage import Stage


def take(stage, name):
    stage.put(pod(f"foreign-on-{name}", template(gpus=1), node=name))


def test_ready_waits_for_the_placement_to_be_stored():
    stage = Stage("n1")
    stage.withheld = {"Placement"}
    stage.reserve("gang")
    stage.run(1)
    assert stage.free("n1") == 0 and not stage.writes("Workload")
    stage.land(stage.writes("Placement")[-1])
    stage.run()
    assert stage.state("gang") == "Ready"


def test_a_plan_that_is_overtaken_while_it_is_solved_is_solved_again():
    stage = Stage("n1")
    stage.reserve("gang")
    stage.step()
    stage.solve()
    take(stage, "n1")
    stage.add_nodes("n2")
    stage.run()
    assert stage.nodes("gang") == ["n2"] and len(stage.writes("Placement")) == 1


def test_a_plan_for_a_reservation_that_has_ended_is_dropped():
    stage = Stage("n1")
    stage.reserve("gang")
    stage.step()
    stage.solve()
    stage.evict("gang")
    stage.run()
    assert stage.free("n1") == 8 and not stage.writes("Placement")


def test_a_stored_plan_is_verified_again_before_ready():
    stage = Stage("n1")
    stage.withheld = {"Workload"}
    stage.reserve("gang")
    stage.run()
    take(stage, "n1")
    stage.add_nodes("n2")
    stage.withheld = set()
    stage.restart()
    stage.run()
    assert stage.check("gang")["podSetUpdates"][0]["nodeSelector"] == {HOSTNAME: "n2"}


def test_a_ready_that_may_yet_land_keeps_its_room():
    stage = Stage("n1")
    stage.withheld = {"Workload"}
    stage.reserve("gang")
    stage.run()
    stage.put(node("n1", gpus=8, cordoned=True))
    stage.add_nodes("n2")
    stage.run(10)
    assert stage.nodes("gang") == ["n1"] and stage.free("n1") == 0


def test_a_ready_that_kueue_overwrites_is_written_again():
    stage = Stage("n1")
    stage.reserve("gang")
    stage.run()
    ready = stage.check("gang")
    stage.reserve_again("gang")
    stage.run()
    assert stage.check("gang") == ready and len(stage.batches()) == 1


def test_a_stale_ready_goes_through_pending_since_its_updates_cannot_change():
    stage = Stage("n1")
    stage.reserve("gang")
    stale = {"state": "Ready", "podSetUpdates": [{"name": "main", "nodeSelector": {HOSTNAME: "gone"}}]}
    stage.patch("Workload", "gang", status={"admissionChecks": [stage.check("gang") | stale]})
    stage.run()
    written = [each.body["status"]["admissionChecks"][0] for each in stage.writes("Workload")]
    assert [(each["state"], "podSetUpdates" in each) for each in written] == [
        ("Pending", False),
        ("Ready", True),
    ]


def test_a_workload_that_is_on_its_way_out_gets_no_answer():
    stage = Stage("n1")
    for name in ("inactive", "deleted", "finished"):
        stage.reserve(name)
    stage.patch("Workload", "inactive", spec={"active": False})
    stage.patch("Workload", "deleted", metadata={"deletionTimestamp": "2027-01-01T00:00:00Z"})
    stage.patch("Workload", "finished", status={"conditions": [{"type": "Finished", "status": "True"}]})
    stage.run(100)
    assert [each for each in stage.effects if not isinstance(each, ClusterStats)] == []


def test_a_workload_does_not_inherit_the_placement_of_its_namesake():
    stage = Stage("n1")
    stage.start("gang")
    stage.add_nodes(node("n1", gpus=8, cordoned=True), "n2")
    stage.reserve("gang")
    stage.restart()
    stage.run()
    assert (stage.nodes("gang"), stage.free("n1")) == (["n2"], 8)


def test_the_selector_names_the_shared_domains_only():
    stage = Stage(*(node(name, gpus=8, zone="z", block=name, rack="same-name") for name in ("n1", "n2")))
    stage.start("gang", size=2)
    (update,) = stage.check("gang")["podSetUpdates"]
    assert update["nodeSelector"] == {ZONE: "z"} and RACK not in update["nodeSelector"]
    assert update["labels"][keys.PIN_LABEL] == "true"


def test_a_class_label_that_another_check_sets_is_not_contradicted():
    stage = Stage("n1")
    stage.reserve("gang")
    updates = [{"name": "main", "labels": {keys.CLASS_LABEL: "service"}}]
    other = {"name": "other", "state": "Ready", "podSetUpdates": updates}
    stage.patch("Workload", "gang", status={"admissionChecks": [stage.check("gang"), other]})
    stage.run()
    assert list(stage.check("gang")["podSetUpdates"][0]["labels"]) == [keys.PLAN_LABEL, keys.PIN_LABEL]
    assert stage.objects["Workload", "gang"]["status"]["admissionChecks"][1] == other


def test_a_gang_that_would_be_refused_once_pinned_is_booked_and_left_unpinned():
    stage = Stage(node("n1", zone="a"), node("n2", zone="b"))
    rule = spread(ZONE, {"app": "x"}, minDomains=2)
    stage.start("gang", template(labels={"app": "x"}, topologySpreadConstraints=[rule]), 4)
    (update,) = stage.check("gang")["podSetUpdates"]
    assert keys.PIN_LABEL not in update["labels"] and "nodeSelector" not in update
    assert sorted(stage.nodes("gang")) == ["n1", "n1", "n2", "n2"]


def test_pods_that_come_first_are_waited_for():
    stage = Stage("n1")
    stage.reserve("single", owner="Pod")
    stage.run(1)
    assert stage.batches() == []
    stage.put(pod("single", template(gpus=8, schedulingGates=[{"name": keys.KUEUE_GATE}]), uid="single"))
    stage.run(0.1)
    assert stage.state("single") == "Ready"


def test_a_crash_of_the_solver_is_told_on_that_workload_alone(monkeypatch):
    solve = batch.solve
    monkeypatch.setattr(
        batch, "solve", lambda c, gang, *a, **k: 1 / 0 if gang.name == "bad" else solve(c, gang, *a, **k)
    )
    stage = Stage("n1")
    stage.reserve("bad")
    stage.reserve("good")
    stage.run()
    assert "ZeroDivisionError" in stage.check("bad")["message"] and stage.state("good") == "Ready"


def test_a_plan_that_the_verifier_refuses_is_never_committed(monkeypatch):
    monkeypatch.setattr(admission, "violations", lambda *_: ["unsound"])
    stage = Stage("n1")
    stage.reserve("gang")
    stage.run(10)
    assert stage.state("gang") == "Retry" and "unsound" in stage.check("gang")["message"]
    assert not stage.plans("gang")


def test_an_unreadable_object_disturbs_no_other():
    stage = Stage("n1", "n2")
    stage.tolerates_failures = True
    stage.put(pod("bad", template("lots"), node="n1"))
    stage.reserve("bad", template("lots"))
    stage.reserve("good")
    stage.run()
    assert "'lots' is not a quantity" in stage.check("bad")["message"] and stage.state("good") == "Ready"
    assert stage.nodes("good") == ["n2"]


def test_room_that_a_dropped_plan_leaves_goes_to_the_rest_of_its_batch():
    stage = Stage("n1")
    stage.reserve("first", priority=1)
    stage.reserve("second")
    stage.step()
    stage.solve()
    stage.delete("Workload", "first")
    stage.run(1)
    assert stage.state("second") == "Ready"
