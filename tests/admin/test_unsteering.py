"""How an uninstall undoes parking, skipped flavors and lowered Jobs, state by state."""

import pytest

from muster.api import keys
from muster.model.fields import Fields
from muster.model.parking import Parking, affinity_skipping
from tests.admin.test_removal import changes
from tests.builders import Role, condition, job, template, workload
from tests.core.stage import merged

SKIPPING = template(affinity=affinity_skipping(Fields(template()), frozenset({("pool", "reserved")})))
PARK = "park, to undo Muster's choice of flavors or pods"


def queued(*conditions, name="w", pods=None, count=1, active=True, parked=False, parking=None, priority=0):
    made = workload(
        name,
        Role("main", pods or template(), count),
        priority=priority,
        labels={keys.PARKED: "true"} if parked else None,
        annotations={keys.PARKING: (parking or Parking()).text()},
        ownerReferences=[{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j"}],
    )
    return merged(
        made, {"spec": {"active": active}, "status": {"conditions": list(map(condition, conditions))}}
    )


def parked(*conditions, **options):
    return queued(*conditions, active=False, parked=True, **options)


def lowered(parallelism=3, *, suspend):
    spec = {"parallelism": parallelism, "suspend": suspend}
    return job("j", count=4, spec=spec, uid="j", annotations={keys.LOWERED: "4 to 3"})


@pytest.mark.parametrize(
    ("obj", "active"),
    [(parked(), True), (queued(active=False), False), (queued(parked=True), True)],
    ids=["parked", "paused", "let in by its user"],
)
def test_the_marks_go_and_only_a_pause_stays(obj, active):
    [change] = changes(obj)
    after = merged(obj, change.patch)
    assert after["spec"]["active"] is active and changes(after) == []


def test_workloads_are_let_in_in_kueues_order():
    found = changes(parked(name="low"), parked(name="high", priority=5))
    assert [change.obj["metadata"].text("name") for change in found] == ["high", "low"]


def test_a_groups_workload_is_deleted_without_being_let_in():
    group = merged(parked(name="group-g"), {"metadata": {"labels": {keys.MEMBER_OF: "g"}}})
    assert [change.what for change in changes(group)] == ["delete"]


def test_kueue_gets_its_count_of_requeues_back():
    obj = parked(parking=Parking(requeues=2))
    while found := changes(obj):
        obj = merged(obj, found[0].patch)
    assert obj["spec"]["active"] and obj["status"]["requeueState"] == {"count": 2}


def test_skipped_flavors_are_given_back_once_the_quota_has_gone_and_nothing_is_stopped_for_that():
    assert changes(queued("QuotaReserved", pods=SKIPPING))[0].what == PARK
    assert changes(parked("QuotaReserved", pods=SKIPPING))[0].awaits
    [release] = changes(parked(pods=SKIPPING))
    assert {"op": "add", "path": "/spec/podSets/0/template/spec/affinity", "value": None} in release.patch
    [running] = changes(queued("QuotaReserved", "Admitted", pods=SKIPPING))
    assert running.patch["spec"] == {"active": True} and "skip flavors" in running.caution


@pytest.mark.parametrize(
    ("obj", "spec", "is_cautioned"),
    [
        (lowered(suspend=True), {"parallelism": 4}, False),
        (lowered(suspend=False), {}, True),
        (lowered(2, suspend=True), {}, False),
    ],
    ids=["suspended", "running", "resized by its user"],
)
def test_a_lowered_job_gets_its_size_back_where_kueue_allows(obj, spec, is_cautioned):
    [change] = changes(obj)
    assert (change.patch["spec"], bool(change.caution)) == (spec, is_cautioned)
    assert change.patch["metadata"]["annotations"] == {keys.LOWERED: None}


def test_a_job_is_not_resized_under_its_quota_nor_its_workload_let_in_at_the_old_size():
    assert changes(lowered(suspend=True), queued("QuotaReserved", count=3))[0].what == PARK
    restoring = changes(lowered(suspend=False), parked("QuotaReserved", "Admitted", count=3))[0]
    assert restoring.what == "restore parallelism 4" and restoring.awaits
    restored = job("j", count=4, spec={"suspend": True}, uid="j")
    assert [bool(changes(restored, parked(count=count))[0].awaits) for count in (3, 4)] == [True, False]


def test_nothing_is_awaited_of_a_workload_whose_quota_kueue_never_takes_back():
    no_job = {"metadata": {"ownerReferences": None}}
    for obj in (
        parked("QuotaReserved", "Finished", pods=SKIPPING),
        merged(parked("QuotaReserved", pods=SKIPPING), no_job),
        merged(queued("QuotaReserved", pods=SKIPPING), no_job),
    ):
        [change] = changes(obj)
        assert not change.awaits and change.patch["spec"] == {"active": True}


def test_a_job_that_has_ended_gets_no_warning():
    [change] = changes(lowered(suspend=False) | {"status": {"conditions": [condition("Complete")]}})
    assert (change.patch["spec"], change.caution) == ({}, "")
