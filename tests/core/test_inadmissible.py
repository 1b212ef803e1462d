"""Nothing is evicted for a gang that Kueue cannot take, nor blindly once it can."""

import pytest

from muster.api import keys
from muster.workload.reports import ClusterStats
from tests import builders
from tests.core.teams import LOWER, TeamStage

LOW = ["low1", "low2"]


def full(quota=16, **spec):
    stage = TeamStage(a=2)
    stage.add_queue("default", {"a": quota}, preemption=LOWER, **spec)
    for name in LOW:
        stage.submit(name)
    return stage


def limit(stage, **amounts):
    item = {"type": "Container"} | {key: {"cpu": cpu} for key, cpu in amounts.items()}
    stage.put(builders.namespaced_object("v1", "LimitRange", "limits", {"spec": {"limits": [item]}}))


@pytest.mark.parametrize("amounts", [{"max": "500m"}, {"default": "500m"}, {"min": "2"}], ids=str)
def test_a_gang_outside_a_limit_range_evicts_only_once_that_has_gone(amounts):
    stage = full()
    limit(stage, **amounts)
    stage.submit("gang", size=2, priority=5)
    stage.run(2000)
    assert stage.victims() == [] and stage.message("gang").startswith("Parked: Kueue would refuse it")
    stage.delete("LimitRange", "limits")
    stage.run(1)
    assert (stage.running("gang"), stage.victims()) == (["a1", "a2"], LOW)


def test_a_refused_head_blocks_its_strict_queue_and_is_not_counted_as_behind_one():
    stage = full(queueingStrategy="StrictFIFO")
    stage.create("head", priority=5)
    stage.edit("head", template=builders.template(cpu=2, limits={"cpu": 1}))
    stage.run(1)
    stage.submit("later", priority=5)
    stage.run(60)
    assert stage.victims() == [] and "StrictFIFO" in stage.message("later")
    stats = [effect for effect in stage.effects if isinstance(effect, ClusterStats)][-1]
    assert {reason: count for (_, reason), count in stats.parked.items() if count} == {"order": 1, "other": 1}


def declined(least=None):
    """Kueue has not taken the gang, and its victims run again."""
    stage = full()
    stage.kueue.refused = {"gang"}
    stage.submit("gang", size=3 if least else 2, least=least, priority=5)
    stage.run(1000)
    assert stage.victims() == LOW and all(map(stage.running, LOW))
    return stage


@pytest.mark.parametrize("least", [None, 2])
def test_nothing_more_is_evicted_for_a_gang_that_kueue_did_not_take_even_after_a_failover(least):
    stage = declined(least)
    stage.run(3000)
    stage.restart()
    stage.run(3000)
    assert stage.victims() == LOW and "Kueue did not take it" in stage.message("gang")


@pytest.mark.parametrize(
    "change",
    [
        lambda stage: stage.edit("gang", template=builders.template(cpu=2, gpus=8)),
        lambda stage: stage.patch("Workload", "gang", spec={"priority": 6}),
        lambda stage: stage.add_queue("default", {"a": 17}, preemption=LOWER),
        lambda stage: limit(stage, max="4"),
    ],
    ids=["its pods", "its priority", "its queue", "a LimitRange"],
)
def test_it_evicts_again_after_a_change(change):
    stage = declined()
    stage.run(1000)
    stage.kueue.refused = set()
    change(stage)
    stage.run(5)
    assert stage.running("gang") == ["a1", "a2"]


def test_it_still_takes_free_room_and_is_then_like_any_other():
    stage = declined()
    stage.kueue.refused = set()
    for name in LOW:
        stage.finish(name)
    assert stage.running("gang") == ["a1", "a2"]
    stage.kueue.evict("gang", "NodeFailures")
    stage.run(1)
    assert "declined" not in stage.objects["Workload", "gang"]["metadata"]["annotations"][keys.PARKING]


def test_a_wait_under_block_admission_is_no_refusal():
    stage = full()
    stage.kueue.refused = {"gang"}
    stage.submit("gang", size=2, priority=5)
    waiting = {"type": "QuotaReserved", "status": "False", "reason": "Waiting"}
    stage.patch("Workload", "gang", status={"conditions": [waiting]})
    stage.run(100)
    assert "declined" not in stage.objects["Workload", "gang"]["metadata"]["annotations"][keys.PARKING]


NEVER = {
    "too large": ({"count": 5}, "short of 8 nvidia.com/gpu of flavor a, even if nothing else had quota"),
    "uncovered": ({"template": builders.template(resources={"a.b/c": 1})}, "does not cover a.b/c"),
    "no flavor": ({"template": builders.template(nodeSelector={"pool": "b"})}, "no flavor of ClusterQueue"),
}


@pytest.mark.parametrize("parked", [True, False], ids=["created parked", "webhook down"])
@pytest.mark.parametrize(("fields", "reason"), NEVER.values(), ids=NEVER)
@pytest.mark.parametrize(("size", "victims"), [(3, []), (2, LOW)])
def test_one_whose_quota_can_never_suffice_stays_parked_until_its_edit_has_been_looked_at(
    fields, reason, size, victims, parked
):
    stage = full(32)
    stage.create("gang", priority=5 if parked else 0)
    stage.patch("Workload", "gang", spec={"priority": 5})
    stage.edit("gang", **fields)
    stage.run(60)
    assert stage.state("gang") == "Parked"
    assert stage.message("gang").startswith("No quota: ") and reason in stage.message("gang")
    stage.take_work()
    stage.run(1000)
    assert stage.take_work() == (0, 0)

    whole = stage.workload("gang", builders.template(gpus=8), size)["spec"]["podSets"]
    stage.patch("Workload", "gang", spec={"podSets": whole})
    stage.kueue.step()
    stage.run(1)
    assert (stage.victims(), bool(stage.running("gang"))) == (victims, bool(victims))


@pytest.mark.parametrize(("size", "victims"), [(3, []), (2, LOW)])
def test_or_until_its_quota_has_grown(size, victims):
    stage = full()
    stage.add_queue("default", {"a": 8}, preemption=LOWER)
    stage.submit("gang", size=size, priority=5)
    stage.add_queue("default", {"a": 24}, preemption=LOWER)
    for _ in range(2):  # Kueue is quicker than Muster
        stage.kueue.step()
    stage.run(1)
    assert (stage.victims(), bool(stage.running("gang"))) == (victims, bool(victims))


def before_its_queue(kind):
    stage = full(24)
    stage.put(builders.namespace("default", labels={keys.ENABLED_LABEL: "true"}))
    stage.create("gang", size=3, priority=5)
    queue = stage.objects[kind, "default"]
    stage.delete(kind, "default")
    stage.run(600)
    assert stage.state("gang") == "Parked"
    return stage, queue


@pytest.mark.parametrize("kind", ["LocalQueue", "ClusterQueue"])
def test_a_gang_that_comes_before_its_queue_is_looked_at_first(kind):
    stage, queue = before_its_queue(kind)
    stage.put(queue)
    stage.run(60)
    assert stage.victims() == [] and stage.message("gang").startswith("No ")


@pytest.mark.parametrize(
    "change",
    [
        lambda stage: stage.add_queue("default", {"a": 24}, admissionChecksStrategy={}),
        lambda stage: stage.put(builders.namespace("default")),
        lambda stage: stage.restart(shadow=True),
    ],
    ids=["a queue without the check", "opted out", "shadow mode"],
)
def test_it_is_released_if_it_turns_out_not_to_be_musters(change):
    stage, _ = before_its_queue("LocalQueue")
    stage.kueue.is_stopped = True
    stage.patch("Workload", "gang", status={"admissionChecks": []})
    change(stage)
    stage.run(5)
    assert stage.objects["Workload", "gang"]["spec"]["active"]
