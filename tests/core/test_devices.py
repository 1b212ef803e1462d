"""A gang's devices count once, from its plan until their claims are deallocated."""

import pytest

from muster.api import keys
from muster.cache.checks import timestamp
from muster.model.plan import Plan, Verdict
from tests.builders import GPU, condition, node, template
from tests.core.stage import Stage
from tests.core.supply import shape
from tests.core.teams import LOWER, TeamStage
from tests.plan.devices import (
    GPUS,
    allocated,
    claim_template,
    claiming,
    device,
    device_class,
    holder,
    request,
    several,
    shareable,
    slice_of,
)

BIG = f"device.attributes['{GPUS}'].big"
OBJECTS = (
    device_class(extended=GPU),
    claim_template("any", request()),
    claim_template("big", request(1, BIG)),
    claim_template("half", request(memory="40Gi")),
)
either_way = pytest.mark.parametrize(
    "pod_template", [claiming("any"), template(gpus=1)], ids=["claim", "extended"]
)


def stage_with(devices, **policy):
    stage = Stage(node("a"), **policy)
    for obj in (*OBJECTS, slice_of("a", devices)):
        stage.put(obj)
    return stage


def has_room_for(stage, pods, pod_template):
    stage.reserve("probe", pod_template, pods)
    stage.run(1)
    is_ready = stage.state("probe") == "Ready"
    for kind in {"Workload", "Placement"} & {kind for kind, name in stage.objects if name == "probe"}:
        stage.delete(kind, "probe")
    stage.run(1)
    return is_ready


@either_way
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("claim_comes_first", [False, True])
def test_a_device_counts_once_at_each_step(pod_template, restarts, claim_comes_first):
    stage = stage_with(several(3))
    stage.start("gang", pod_template)
    steps = [lambda: stage.bind("gang-0"), lambda: stage.put(allocated("c", "a", "gpu-0", pods=["gang-0"]))]
    for step in (
        lambda: None,
        lambda: stage.create_pod("gang", 0),
        *steps[:: -1 if claim_comes_first else 1],
    ):
        step()
        if restarts:
            stage.restart()
        stage.run()
        assert [has_room_for(stage, pods, claiming("any")) for pods in (2, 3)] == [True, False]
        assert stage.free("a") == 2


@either_way
def test_a_parked_gang_starts_once_a_claim_is_deallocated_or_a_device_appears(pod_template):
    stage = stage_with(several(1))
    stage.put(allocated("c", "a", "gpu-0"))
    for name, change in {
        "first": lambda: stage.delete("ResourceClaim", "c"),
        "second": lambda: stage.put(slice_of("a", several(2), generation=2)),
    }.items():
        stage.reserve(name, pod_template)
        stage.run(5)
        assert stage.state(name) == "Parked"
        change()
        stage.run(5)
        assert stage.state(name) == "Ready"


def test_the_device_of_a_pod_that_has_ended_is_free_before_its_claim_says_so():
    stage = stage_with(several(1))
    for obj in holder("p", "a", "gpu-0"):
        stage.put(obj)
    assert not has_room_for(stage, 1, claiming("any"))
    stage.delete("Pod", "p")
    stage.patch("ResourceClaim", "p", metadata={"deletionTimestamp": timestamp(stage.now)})
    assert has_room_for(stage, 1, claiming("any"))


def test_a_node_keeps_its_count_of_devices_through_changes():
    stage = stage_with(several(3))
    changes = [
        (lambda: stage.put(node("a", labels={"new": "label"})), 3),
        (lambda: stage.put(node("a", cpu=99)), 3),
        (lambda: stage.put(slice_of("a", several(2), generation=2)), 2),
        (lambda: stage.delete("DeviceClass", GPUS), 0),
        (lambda: (stage.delete("Node", "a"), stage.put(OBJECTS[0]), stage.put(node("a"))), 2),
        (lambda: stage.delete("ResourceSlice", f"a-{GPUS}"), 0),
    ]
    for change, free in changes:
        change()
        stage.run()
        assert stage.free("a") == free


def test_a_plan_does_not_take_what_an_earlier_one_may_need():
    """The second pod could come first, and first fit would then give it the one big GPU."""
    stage = stage_with([device("gpu-0", {"big": True}), device("gpu-1", {"big": False})])
    stage.add_nodes(node("b"))
    stage.put(slice_of("b", several(8, {"big": False})))
    stage.start("choosy", claiming("big"))
    stage.start("other", claiming("any"))
    assert (stage.nodes("choosy"), stage.nodes("other")) == (["a"], ["b"])


def test_pods_with_claims_bring_their_own_nodes_under_an_autoscaler():
    stage = stage_with(several(1), provisioning={"method": "ProvisioningRequest", "shapes": [shape()]})
    stage.reserve("gang", claiming("any"), 2)
    stage.run(1)
    assert "its pending pods are to bring the nodes" in stage.check("gang")["message"]


@pytest.mark.parametrize("undecided_for", [1, 20, 120])
def test_pods_with_claims_wait_for_a_search_that_decides(monkeypatch, undecided_for):
    stage = stage_with(several(1), waiting={"keepQuotaSeconds": 600}, holds={"enabled": False})
    with monkeypatch.context() as slow:
        slow.setattr("muster.scheduling.batch.solve", lambda *_, **__: Plan(Verdict.UNDECIDED, "no time"))
        stage.reserve("gang", claiming("any"))
        stage.run(undecided_for)
    assert stage.state("gang") == "Pending" and stage.check("gang")["message"].startswith("Undecided")
    stage.add_nodes("without-devices")
    stage.run(60)
    assert (stage.state("gang"), stage.nodes("gang")) == ("Ready", ["a"])


def test_pods_pass_through_if_their_selector_is_too_costly_for_muster():
    stage, many = stage_with(several(1)), list(range(110))
    stage.put(claim_template("slow", request(1, f"{many}.all(a, {many}.all(b, a + b >= 0))")))
    stage.reserve("gang", claiming("slow"))
    stage.run(1)
    assert stage.state("gang") == "Ready" and "too costly" in stage.check("gang")["message"]


class Claimants(TeamStage):
    """One node whose devices have been given to running jobs, each with one pod."""

    def __init__(self, devices, holders, **allocation):
        super().__init__(a=1)
        for obj in (*OBJECTS, slice_of("a1", devices), node("a1", labels={"pool": "a"})):
            self.put(obj)
        self.add_queue("default", {"a": 99}, preemption=LOWER)
        for name, (claim, held) in holders.items():
            self.claim(name, claim)
            self.put(allocated(name, "a1", held, pods=[f"{name}-0"], **allocation))

    def workload(self, name, pod_template, *arguments, **options):
        own = claiming(self._template, labels={keys.CLASS_LABEL: "batch"})
        return super().workload(name, own, *arguments, **options)

    def claim(self, name, claim_template, **options):
        self._template = claim_template
        self.submit(name, **options)


BIG_AND_SMALL = [device("gpu-0", {"big": True}), *several(3, {"big": False}, prefix="small")]
EACH_HELD = {"old": ("any", "gpu-0")} | {f"new{number}": ("any", f"small-{number}") for number in range(3)}


def test_the_one_job_that_has_the_wanted_device_is_preempted():
    """Its claim stays allocated throughout, and no further job is evicted on that account."""
    stage = Claimants(BIG_AND_SMALL, EACH_HELD)
    stage.claim("urgent", "big", priority=9)
    stage.run(10)
    assert (stage.victims(), stage.running("urgent")) == (["old"], ["a1"])


def test_the_shares_of_one_gpu_make_way_for_a_whole_one():
    holders = {"w": ("half", "gpu-0"), "x": ("half", "gpu-0"), "y": ("half", "gpu-1")}
    stage = Claimants(shareable(2), holders, memory="40Gi")
    stage.claim("urgent", "any", priority=9)
    stage.run(10)
    assert (stage.victims(), stage.running("urgent")) == (["y"], ["a1"])


@pytest.mark.parametrize(
    "reasons",
    [("Inadmissible",) * 2, ("Misconfigured", "Inadmissible"), ("DRAResourcesUnresolved",) * 2],
    ids=lambda reasons: reasons[0],
)
def test_nothing_is_evicted_for_claims_that_kueue_refuses(reasons):
    stage = Claimants(BIG_AND_SMALL, EACH_HELD)
    stage.kueue.is_stopped, stage._template = True, "big"
    stage.create("urgent", priority=9)
    refused = [
        condition(kind, "False") | {"reason": reason}
        for kind, reason in zip(("QuotaReserved", "Requeued"), reasons, strict=True)
    ]
    stage.patch("Workload", "urgent", status={"conditions": refused})
    stage.run(10)
    assert {write.key[1] for write in stage.writes("Workload")[-1:]} == {"urgent"}
    assert not stage.plans("urgent") and stage.state("urgent") == "Pending"
