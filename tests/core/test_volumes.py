"""A gang's claims count once, from its plan until their volumes are bound and after."""

import pytest

from tests.core.stage import Stage
from tests.core.supply import REFUSED
from tests.plan.objects import claim, storage_class
from tests.plan.storage import DISK, LOCAL, REPORTING, capacity, claim_spec, csi_node, using, volume

NEW, OWN = claim_spec("disk"), claim_spec("local")


def stage_with(*objects):
    stage = Stage("a", "b")
    for obj in (DISK, LOCAL, *objects):
        stage.put(obj)
    return stage


def create_pod(stage, rank, spec):
    stage.create_pod("gang", rank)
    stage.put(claim(f"gang-{rank}-v0", **spec))
    stage.run()


@pytest.mark.parametrize("restarts", [False, True])
def test_a_local_volume_counts_once_at_each_step_of_its_binding(restarts):
    stage = stage_with(volume("one", "a"), volume("two", "a"), volume("three", "a"))
    stage.start("gang", using(OWN), 2)
    stage.start("other", using(OWN))
    create_pod(stage, 0, OWN)
    stage.patch("PersistentVolume", "one", spec={"claimRef": {"namespace": "default", "name": "gang-0-v0"}})
    if restarts:
        stage.restart()
    create_pod(stage, 1, OWN)
    assert (stage.pin_of("gang-0"), stage.pin_of("gang-1")) == ("a", "a")

    stage.bind("gang-0", "gang-1")  # the second is seen before its volume is
    stage.reserve("late", using(OWN))
    stage.run(1)
    assert stage.state("late") == "Parked"
    assert "the available volumes of StorageClass local" in stage.check("late")["message"]


def test_a_pinned_pod_is_not_replaced_for_lack_of_the_volume_that_it_has_just_got():
    stage = stage_with(volume("one", "a"), volume("two", "a"), volume("spare", "b"))
    stage.start("gang", using(OWN), 2)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "gang", "uid": "gang", "controller": True}
    for rank, name in enumerate(("one", "two")):
        stage.create_pod("gang", rank, ownerReferences=[owner])
        stage.run()
        reference = {"namespace": "default", "name": f"gang-{rank}-v0"}
        stage.patch("PersistentVolume", name, spec={"claimRef": reference})
    stage.patch("Pod", "gang-1", status=REFUSED)  # from an earlier try, and it stays until the pod is bound
    stage.bind("gang-0")
    stage.run(2)
    assert (stage.pin_of("gang-1"), stage.nodes("gang")) == ("a", ["a", "a"])


def test_capacity_counts_once_while_a_volume_is_made():
    stage = stage_with(REPORTING, capacity("a", 20))
    stage.start("gang", using(NEW), 2)
    create_pod(stage, 0, NEW)
    selected = {"annotations": {"volume.kubernetes.io/selected-node": "a"}}
    stage.patch("PersistentVolumeClaim", "gang-0-v0", metadata=selected)
    create_pod(stage, 1, NEW)
    stage.reserve("late", using(NEW))
    stage.run(1)
    assert (stage.pin_of("gang-1"), stage.state("late")) == ("a", "Parked")


def test_a_slot_moves_when_its_volume_is_taken():
    stage = stage_with(volume("near", "a"))
    stage.start("gang", using(OWN))
    stage.put(volume("far", "b"))
    stage.delete("PersistentVolume", "near")
    create_pod(stage, 0, OWN)
    assert stage.pin_of("gang-0") == "b"


@pytest.mark.parametrize(
    ("spec", "before", "after"),
    [
        (NEW, [csi_node("a", 0), csi_node("b", 0)], csi_node("b", 1)),
        (NEW, [REPORTING], capacity("b", 10)),
        (OWN, [volume("v", "b", phase="Released")], volume("v", "b")),
    ],
    ids=["attach limit", "capacity", "volume"],
)
def test_a_parked_gang_is_let_in_when_there_is_more(spec, before, after):
    stage = stage_with(*before)
    stage.reserve("gang", using(spec))
    stage.run(1)
    assert stage.state("gang") == "Parked"
    stage.put(after)
    stage.run(1)
    assert stage.state("gang") != "Parked"


def test_a_pod_is_pinned_where_an_immediate_class_has_put_its_volume():
    stage, spec = stage_with(storage_class("eager", mode="Immediate")), claim_spec("eager")
    stage.start("gang", using(spec))
    (other,) = {"a", "b"} - set(stage.nodes("gang"))
    create_pod(stage, 0, spec)
    stage.run(5)
    stage.patch("PersistentVolumeClaim", "gang-0-v0", spec={"volumeName": "made"})  # seen before its volume
    stage.run(1)
    assert (stage.pin_of("gang-0"), stage.state("gang")) == (None, "Ready")
    stage.put(volume("made", other, phase="Bound", storageClassName="eager"))
    stage.run(1)
    assert stage.pin_of("gang-0") == other


def test_a_pod_whose_immediate_volume_never_comes_is_pinned_in_the_end():
    stage, spec = stage_with(storage_class("eager", mode="Immediate")), claim_spec("eager")
    stage.start("gang", using(spec))
    create_pod(stage, 0, spec)
    stage.run(600)
    assert stage.pin_of("gang-0")


def test_a_gang_is_not_requeued_when_a_report_shows_its_volume_before_the_volume_is_seen():
    stage = stage_with(REPORTING, capacity("a", 20))
    stage.start("gang", using(NEW), 2)
    create_pod(stage, 0, NEW)
    selected = {"annotations": {"volume.kubernetes.io/selected-node": "a"}}
    stage.patch("PersistentVolumeClaim", "gang-0-v0", metadata=selected)
    stage.put(capacity("a", 10))
    create_pod(stage, 1, NEW)
    stage.run(3)
    reference = {"namespace": "default", "name": "gang-0-v0"}
    stage.put(volume("made", "a", phase="Bound", storageClassName="disk", claimRef=reference))
    stage.run(3)
    assert (stage.state("gang"), stage.pin_of("gang-1")) == ("Ready", "a")
