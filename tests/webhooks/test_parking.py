"""Which Workloads the webhook parks, and how a pause is told. e2e/test_steering.py has Kueue's part."""

import json

import pytest
from aiohttp.test_utils import TestClient, TestServer

from muster.api import keys
from muster.model.parking import is_parked
from muster_webhooks import admission, parking
from muster_webhooks.cache import WebhookCache
from muster_webhooks.server import application
from muster_webhooks.shadow import EarlierGroups
from muster_webhooks.tls import Serving
from tests.builders import Role, cluster_queue, condition, job, local_queue, namespace, template, workload
from tests.classify.directories import CHECKED, directory
from tests.core.stage import merged
from tests.webhooks.test_admission import admit

LOWER = {"withinClusterQueue": "LowerPriority"}
OWNED = {"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "1"}]}
ACTIVE, INACTIVE = ({"spec": {"active": value}} for value in (True, False))
UNLABELLED = {"metadata": {"labels": {keys.PARKED: None}}}


def queue(*flavors, checks=CHECKED, **spec):
    return cluster_queue("q", *flavors or ["plain"], **checks, **spec), local_queue("q", "q")


PREEMPTING = queue(preemption=LOWER)


def new(priority=1, **metadata):
    return merged(
        workload("w", Role("main", template()), queue="q", priority=priority, **OWNED | metadata), ACTIVE
    )


def review(obj, objects=PREEMPTING, *, old=None, user="alice", manager=""):
    asker = {"userInfo": {"username": user}, "options": {"fieldManager": manager}}
    return admit(obj, *objects, old=old, entry=parking.review, **asker)


@pytest.mark.parametrize(
    ("objects", "priority", "parks"),
    [
        (queue(), 1, False),
        (PREEMPTING, 1, True),
        (PREEMPTING, 0, False),
        (queue(preemption={"withinClusterQueue": "LowerOrNewerEqualPriority"}), 0, True),
        (queue(preemption={"reclaimWithinCohort": "Any"}, cohortName="all"), 0, True),
        (queue(preemption={"reclaimWithinCohort": "Any"}), 1, False),
        (queue(preemption=LOWER, checks={}), 1, False),
        (queue("tas", preemption=LOWER), 1, False),
        (queue("tas", "plain", preemption=LOWER), 1, True),
        (queue(preemption={"withinClusterQueue": "FromANewerKueue"}), 1, False),
        ((), 0, True),
        ((local_queue("q", "missing"),), 0, True),
        ((namespace("default"),), 1, False),
    ],
)
def test_a_new_workload_is_parked_only_if_kueue_could_evict_for_it_blindly(objects, priority, parks):
    stored = review(new(priority), objects)
    assert is_parked(stored) if parks else stored == new(priority)


def test_the_lowest_priority_follows_the_classes():
    cache = WebhookCache(None, ("kueue-system", "config"), None)
    for obj, lowest in (({"metadata": {}, "value": -5}, -5), (None, 0)):
        cache._store("WorkloadPriorityClass", ("", "spot"), obj)
        assert cache.directory().lowest_priority == lowest


@pytest.mark.parametrize(
    "obj",
    [
        merged(new(), INACTIVE),
        merged(new(), {"spec": {"podSets": [{"count": -1}]}}),
        *(new() | {"status": {"conditions": [condition(kind)]}} for kind in ("QuotaReserved", "Finished")),
    ],
    ids=["paused", "unreadable", "has quota", "finished"],
)
def test_what_must_not_be_parked_is_left_as_it_is(obj):
    assert review(obj) == obj


def test_a_slice_that_grows_a_running_job_is_parked_by_a_gate_and_only_at_its_creation():
    replaces = {keys.KUEUE_SLICE_REPLACES: "default/earlier"}
    stored = review(new(annotations=replaces))
    assert stored == new(annotations=replaces | {keys.KUEUE_ADMISSION_GATE: keys.SLICE_GATE})
    heeded = stored | {"status": {"conditions": [{"type": "QuotaReserved", "reason": "AdmissionGated"}]}}
    assert is_parked(heeded) and not (is_parked(stored) or is_parked(merged(heeded, INACTIVE)))
    assert review(new(2, annotations=replaces), old=new(annotations=replaces)) == new(2, annotations=replaces)
    assert review(new(annotations=replaces), queue()) == stored
    for objects in (queue(checks={}), ()):
        assert review(new(annotations=replaces), objects) == new(annotations=replaces)
    resized = merged(heeded, {"spec": {"podSets": [{"count": 2}]}})
    assert review(resized, old=heeded) == resized


@pytest.mark.parametrize("old", [new(0), merged(new(), INACTIVE)], ids=["raised", "resumed"])
def test_an_update_that_could_make_kueue_evict_parks_it(old):
    assert is_parked(review(new(), old=old))


def test_only_the_controller_lets_in_one_that_could_preempt():
    parked = review(new())
    assert review(merged(parked, ACTIVE), old=parked) == parked
    let_in = merged(parked, ACTIVE | UNLABELLED)
    assert review(let_in, old=parked) == let_in


def test_the_label_never_stays_on_an_active_workload():
    parked = review(new())
    assert review(merged(parked, ACTIVE), queue(), old=parked) == merged(parked, ACTIVE | UNLABELLED)


@pytest.mark.parametrize(
    ("user", "manager", "change", "pauses"),
    [
        ("alice", "kubectl-patch", {}, True),
        ("alice", "", {}, True),
        ("system:serviceaccount:ci:deployer", "kubectl-patch", {}, True),
        ("system:serviceaccount:kueue-system:kueue", "", {}, False),
        ("alice", "kubectl-client-side-apply", {}, False),
        ("alice", "kubectl-patch", {"spec": {"priority": 7}}, False),
        ("alice", "kubectl-patch", {"metadata": {"labels": {"team": "ml"}}}, False),
    ],
)
def test_a_patch_that_changes_nothing_pauses_a_parked_workload(user, manager, change, pauses):
    parked = review(new())
    stored = review(merged(parked, change), old=parked, user=user, manager=manager)
    assert stored == merged(parked, UNLABELLED if pauses else change)


class FixedCache:
    def directory(self, fresh):
        return directory(*PREEMPTING)


async def post(obj, cache, groups=None, old=None):
    request = {"uid": "1", "namespace": "default", "object": obj, "oldObject": old}
    async with TestClient(TestServer(application(cache, Serving(), groups))) as client:
        answer = await client.post("/parking", json={"request": request})
        return json.loads(await answer.text())["response"]


async def test_shadow_mode_parks_nothing_and_still_sees_a_pause():
    parked, unchanged = review(new()), {"uid": "1", "allowed": True}
    assert "patch" in await post(new(), FixedCache())
    assert await post(new(), FixedCache(), EarlierGroups()) == unchanged
    assert "paused by you" in (await post(parked, FixedCache(), EarlierGroups(), parked))["warnings"][0]


async def test_a_bug_in_the_webhook_refuses_no_workload():
    assert await post(new(), object()) == {"uid": "1", "allowed": True}


@pytest.mark.parametrize(("applied", "stored"), [(4, 3), (5, 5)])
def test_applying_a_lowered_job_again_keeps_its_size_unless_that_has_changed(applied, stored):
    def partial(parallelism, **notes):
        notes |= {"kueue.x-k8s.io/job-min-parallelism": "2"}
        return job(
            "j", count=8, spec={"parallelism": parallelism}, labels={keys.KUEUE_QUEUE: "a"}, annotations=notes
        )

    lowered = partial(3, **{keys.LOWERED: "4 to 3"})
    result = admit(partial(applied), old=lowered, entry=admission.named_queue)
    assert (result["spec"]["parallelism"], result["metadata"]["annotations"][keys.LOWERED]) == (
        stored,
        "4 to 3",
    )


@pytest.mark.parametrize(
    ("before", "after", "is_suspended", "mark", "kept"),
    [
        (3, 5, True, "4 to 3", None),  # its user, who might next ask for 3
        (3, 2, True, "4 to 3", None),
        (3, 2, True, "4 to 2", "4 to 2"),  # the controller
        (3, 2, False, "4 to 3", "4 to 3"),  # Kueue starts it with fewer, and sets it back
        (2, 3, True, "4 to 3", "4 to 3"),
    ],
)
def test_only_a_size_of_the_users_own_takes_the_mark_off_a_lowered_job(
    before, after, is_suspended, mark, kept
):
    def partial(parallelism, suspend, mark):
        notes = {"kueue.x-k8s.io/job-min-parallelism": "1", keys.LOWERED: mark}
        spec = {"parallelism": parallelism, "suspend": suspend}
        pods = template(labels={} if suspend else {keys.KUEUE_PODSET: "main"})
        return job("j", pods, 8, spec=spec, labels={keys.KUEUE_QUEUE: "a"}, annotations=notes)

    new, old = partial(after, is_suspended, mark), partial(before, True, "4 to 3")
    result = admit(new, old=old, entry=admission.named_queue)
    assert (result["spec"]["parallelism"], result["metadata"]["annotations"].get(keys.LOWERED)) == (
        after,
        kept,
    )
