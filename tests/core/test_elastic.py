"""An elastic job grows beside its running pods, waits for room without stopping them, and shrinks."""

import pytest

from muster.api import keys
from tests.builders import RACK, condition, node, pod, template
from tests.core.stage import INDEX, Stage, merged
from tests.core.teams import LOWER, TeamStage

ELASTIC = {keys.KUEUE_ELASTIC: "true"}
IN_ONE_RACK = {keys.REQUIRED_TOPOLOGY: RACK}
KUEUES_GATE, MUSTERS_GATE = {"name": keys.KUEUE_ELASTIC}, {"name": keys.GATE}


class ElasticJob:
    """Plays Kueue and the Job controller. Its first slice, s0, runs on two nodes of rack a."""

    def __init__(self, annotations=None, **policy):
        self.stage = stage = Stage(*rack("a", 2), **policy)
        plain = template(gpus=8, annotations=annotations)
        stage.start("s0", plain, 2, annotations=ELASTIC)
        stage.run_pods("s0", 2)
        (update,) = stage.check("s0")["podSetUpdates"]
        metadata = {
            "labels": update["labels"] | {keys.KUEUE_PODSET: "main"},
            "annotations": update.get("annotations", {}) | {keys.KUEUE_WORKLOAD: "s0"},
        }
        selector = {"nodeSelector": update.get("nodeSelector", {})}
        self.template = merged(plain, {"metadata": metadata, "spec": selector})
        for name in ("s0-0", "s0-1"):
            stage.patch("Pod", name, metadata={"ownerReferences": [self.owner]})

    owner = property(lambda _: {"apiVersion": "v1", "kind": "Job", "name": "s0", "uid": "s0"})

    def create_pods(self, *ranks):
        for rank in ranks:
            made = pod(f"s0-{rank}", self.template, labels={INDEX: str(rank)}, ownerReferences=[self.owner])
            self.stage.put(merged(made, {"spec": {"schedulingGates": [KUEUES_GATE, MUSTERS_GATE]}}))

    def reserve(self, name, size, replaces):
        notes = ELASTIC | {keys.KUEUE_SLICE_REPLACES: f"default/{replaces}"}
        self.stage.reserve(name, self.template, size, annotations=notes)
        self.stage.patch("Workload", name, metadata={"ownerReferences": [self.owner]})

    def scale_up(self, name, size, replaces="s0"):
        self.reserve(name, size, replaces)
        self.finish(replaces)

    def finish(self, name):
        self.stage.patch("Workload", name, status={"conditions": [condition("Finished")]})
        self.stage.run(1)

    def scale_down(self, name, size):
        workload = merged(None, self.stage.objects["Workload", name])
        workload["spec"]["podSets"][0]["count"] = size
        self.stage.put(workload)
        self.stage.run(1)

    def admit(self, name, *ranks):
        self.stage.admit(name)
        for rank in ranks:
            self.stage.patch("Pod", f"s0-{rank}", spec={"schedulingGates": [MUSTERS_GATE]})
        self.stage.run()


def rack(name, size, first=0, block="k"):
    return [node(f"{name}{i}", gpus=8, zone="z", block=block, rack=name) for i in range(first, first + size)]


@pytest.mark.parametrize("restarts", [False, True])
def test_new_pods_are_booked_and_pinned_in_the_rack_of_the_running_ones(restarts):
    job = ElasticJob()
    stage = job.stage
    stage.add_nodes(*rack("b", 2), *rack("a", 6, first=2))  # by itself, a pair fits rack b best
    job.create_pods(2, 3)
    stage.run(60)
    assert stage.objects["Pod", "s0-2"]["spec"]["schedulingGates"] == [KUEUES_GATE, MUSTERS_GATE]

    job.scale_up("s1", 4)
    if restarts:
        stage.restart()
        stage.run()
    old, new = stage.nodes("s1")[:2], stage.nodes("s1")[2:]
    assert old == stage.nodes("s0") and {name[0] for name in new} == {"a"}
    assert [stage.booked(name) for name in old + new] == [[], [], ["Planned"], ["Planned"]]
    (update,) = stage.check("s1")["podSetUpdates"]
    assert update["labels"].items() <= job.template["metadata"]["labels"].items()

    job.admit("s1", 2, 3)
    assert [stage.pin_of("s0-2"), stage.pin_of("s0-3")] == new
    stage.bind("s0-2", "s0-3")
    job.create_pods(4)
    job.scale_up("s2", 5, replaces="s1")
    job.admit("s2", 4)
    assert stage.nodes("s2") == [*old, *new, stage.pin_of("s0-4")] and stage.pin_of("s0-4")[0] == "a"
    assert len(stage.core.state.cluster.node_pods.of_workload("default", "s2")) == 5


def test_with_its_rack_full_it_grows_in_the_same_block():
    job = ElasticJob()
    job.stage.add_nodes(*rack("b", 1, block="far"), *rack("c", 3))
    job.scale_up("s1", 3)
    assert job.stage.nodes("s1")[2][0] == "c"


def test_nothing_is_planned_until_the_slice_before_has_finished():
    job = ElasticJob()
    job.stage.add_nodes(*rack("b", 3))
    job.reserve("s1", 3, "s0")
    job.stage.run(10)
    assert job.stage.state("s1") == "Pending" and not job.stage.plans("s1")
    job.finish("s0")
    assert job.stage.nodes("s1")[:2] == job.stage.nodes("s0")


@pytest.mark.parametrize("relief", ["a node", "a scale-down"])
def test_without_room_in_its_required_rack_it_stays_pending_past_every_time_limit(relief):
    job = ElasticJob(IN_ONE_RACK, waiting={"deadlineSeconds": 60})
    stage = job.stage
    stage.add_nodes(*rack("b", 4), *rack("a", 1, first=2))
    job.create_pods(2, 3)
    job.scale_up("s1", 4)
    stage.run(3600)
    assert stage.state("s1") == "Pending" and stage.check("s1")["message"].startswith("No room")
    assert stage.objects["Workload", "s1"]["spec"].get("active", True)
    assert stage.pin_of("s0-2") is None and not list(stage.core.state.ledger.all())

    if relief == "a node":
        stage.add_nodes(*rack("a", 1, first=3))
        stage.run(1)
    else:
        job.scale_down("s1", 3)
    assert stage.state("s1") == "Ready"
    assert sorted(stage.nodes("s1")[2:]) == (["a2", "a3"] if relief == "a node" else ["", "a2"])


def test_a_new_pod_that_loses_its_room_does_not_stop_the_job():
    job = ElasticJob(IN_ONE_RACK)
    stage = job.stage
    stage.add_nodes(*rack("a", 1, first=2))
    job.create_pods(2)
    job.scale_up("s1", 3)
    stage.admit("s1")
    stage.put(pod("intruder", template(gpus=8), node="a2"))
    stage.patch("Pod", "s0-2", spec={"schedulingGates": [MUSTERS_GATE]})
    stage.run(600)
    assert stage.state("s1") == "Ready" and stage.pin_of("s0-2") is None
    stage.delete("Pod", "intruder")
    stage.run(5)
    assert stage.pin_of("s0-2") == "a2"


def test_a_scale_down_frees_the_room_and_leaves_the_other_pods_alone():
    job = ElasticJob()
    stage = job.stage
    stage.add_nodes(*rack("a", 1, first=2))
    job.scale_up("s1", 3)
    job.admit("s1")
    written = len(stage.writes("Pod")), len(stage.writes("Workload"))
    stage.delete("Pod", "s0-1")
    job.scale_down("s1", 1)
    stage.run(600)
    assert sorted(map(stage.free, ("a0", "a1", "a2"))) == [0, 8, 8]
    assert (len(stage.writes("Pod")), len(stage.writes("Workload"))) == written


def test_an_evicted_later_slice_is_planned_whole_under_the_id_in_its_template():
    job = ElasticJob()
    stage = job.stage
    stage.add_nodes(*rack("a", 1, first=2))
    job.scale_up("s1", 3)
    job.admit("s1")
    stage.evict("s1")
    for name in ("s0-0", "s0-1"):
        stage.delete("Pod", name)
    stage.put(pod("other", template(gpus=8), node="a0"))
    stage.add_nodes(*rack("b", 3))
    stage.run(1)
    stage.reserve_again("s1")
    stage.run()
    stage.admit("s1")
    stage.run_pods("s1", 3)
    assert sorted(stage.pin_of(f"s1-{rank}") for rank in range(3)) == ["b0", "b1", "b2"]
    assert (
        stage.objects["Placement", "s1"]["spec"]["plan"]
        == job.template["metadata"]["labels"][keys.PLAN_LABEL]
    )


def preempting(size, **pools):
    """Its first slice, s0, runs on the first nodes of flavor a."""
    stage = TeamStage({"waiting": {"deadlineSeconds": 60}}, **pools)
    stage.add_queue("default", dict.fromkeys(pools, 32), preemption=LOWER)
    stage.submit("s0", size=size, priority=5, annotations=ELASTIC)
    return stage


def grow(stage, size, priority=5, heeded=True, seconds=5):
    """Makes the slice s1, as the webhook and Kueue leave it."""
    notes = ELASTIC | {keys.KUEUE_SLICE_REPLACES: "default/s0", keys.KUEUE_ADMISSION_GATE: keys.SLICE_GATE}
    labels = stage.check("s0")["podSetUpdates"][0]["labels"] | {keys.KUEUE_PODSET: "main"}
    pods = template(gpus=8, labels=labels, annotations={keys.KUEUE_WORKLOAD: "s0"})
    later = stage.workload("s1", pods, size, priority=priority, annotations=notes)
    later["metadata"]["ownerReferences"] = stage.objects["Workload", "s0"]["metadata"]["ownerReferences"]
    gated = {"type": "QuotaReserved", "status": "False", "reason": "AdmissionGated" if heeded else "Pending"}
    stage.put(
        later
        | {"status": {"conditions": [gated], "admissionChecks": [{"name": "muster", "state": "Pending"}]}}
    )
    stage.run(seconds)


def is_gated(stage):
    stored = stage.objects["Workload", "s1"]
    assert stored["spec"].get("active", True)
    return keys.KUEUE_ADMISSION_GATE in stored["metadata"]["annotations"]


@pytest.mark.parametrize(("size", "heeded", "victims"), [(2, True, ["low"]), (3, True, []), (2, False, [])])
def test_a_parked_slice_evicts_only_if_its_new_pods_then_fit_its_flavor(size, heeded, victims):
    stage = preempting(1, a=2, b=3)
    stage.submit("low")
    grow(stage, size, heeded=heeded)
    assert (stage.victims(), is_gated(stage)) == (victims, not victims)
    if not victims:
        stage.run(600)
        assert not stage.victims() and is_gated(stage)


def test_a_parked_slice_needs_room_for_a_lost_pod_too():
    stage = preempting(2, a=3)
    stage.submit("low")
    stage.patch("Node", stage.pin_of("s0-1"), spec={"unschedulable": True})
    stage.delete("Pod", "s0-1")
    grow(stage, 3)
    assert stage.message("s1").startswith("No room") and "default/s0" in stage.message("low")


@pytest.mark.parametrize("preemption", [LOWER, {}], ids=["preempts", "does not"])
def test_the_gate_of_a_slice_that_is_too_large_for_the_quota_is_not_spent(preemption):
    stage = preempting(1, a=3)
    stage.add_queue("default", {"a": 32}, preemption=preemption)
    grow(stage, 6)
    assert is_gated(stage) and "even if nothing else had quota" in stage.message("s1")
    for size, has_room in ((4, False), (3, True)):
        stage.edit("s1", count=size)
        stage.run(1)
        assert is_gated(stage) != has_room


def test_nor_that_of_one_whose_flavor_has_left_the_queue():
    stage = preempting(1, a=2, b=2)
    stage.add_queue("default", {"b": 32})
    grow(stage, 2)
    assert is_gated(stage) and "no flavor" in stage.message("s1")


def test_a_slice_without_room_leaves_the_quota_to_others_in_a_queue_that_does_not_preempt():
    stage = preempting(2, a=3)
    stage.add_queue("default", {"a": 32})
    grow(stage, 4)
    stage.submit("small")
    assert stage.running("small") and is_gated(stage)
    stage.add_nodes(stage.node("a4"))
    stage.finish("small")
    assert not is_gated(stage)


def test_a_slice_that_fits_is_let_in_at_once_and_with_one_write():
    stage = preempting(1, a=2)
    stage.add_queue("default", {"a": 32})
    stage.take_work()
    grow(stage, 2, seconds=0)
    assert not is_gated(stage) and stage.take_work() == (1, 1)


@pytest.mark.parametrize(("nodes", "victims"), [(2, []), (3, ["low", "s0"])])
def test_kueue_may_evict_a_job_whose_next_slice_waits_ungated_only_if_the_gang_fits_beside_its_pods(
    nodes, victims
):
    stage = preempting(1, a=nodes)
    stage.add_queue("default", {"a": 16}, preemption=LOWER)
    stage.submit("low")
    grow(stage, 4, heeded=False)
    stage.submit("gang", size=2, priority=9)
    stage.run(1000)
    assert (stage.victims(), bool(stage.running("gang"))) == (victims, bool(victims))
    assert stage.running("s0")


def test_a_parked_slice_does_not_evict_the_slice_before_it():
    stage = preempting(1, a=1)
    grow(stage, 2, priority=9)
    assert not stage.victims() and is_gated(stage)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_parked_slice_stops_its_job_once_kueue_has_finished_the_slice_before(restarts):
    stage = preempting(2, a=2)
    grow(stage, 3)
    stage.patch("Workload", "s0", status={"conditions": [condition("Finished")]})
    if restarts:
        stage.restart()
    stage.run(5)
    assert stage.state("s1") == "Parked" and stage.objects["Workload", "s1"]["spec"]["active"] is False


def test_a_job_whose_next_slice_is_parked_is_preempted_like_any_other():
    stage = preempting(2, a=2)
    grow(stage, 3)
    stage.submit("gang", priority=9)
    assert stage.objects["Workload", "s1"]["spec"]["active"] is False
    for name in ("s0-0", "s0-1"):
        stage.delete("Pod", name)
    stage.run(2)
    assert stage.running("gang") and not stage.has_quota("s1")
