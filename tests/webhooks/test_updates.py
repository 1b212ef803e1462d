"""Class claims outside the rules, and what a manifest that is sent again must not change."""

from copy import deepcopy

import pytest

from muster.api import keys
from muster.classify import class_of_pod
from muster.model.errors import InputError
from muster_webhooks import admission
from tests.builders import Role, deployment, job, jobset, pod, template
from tests.classify.manifests import owned_by, queue_policy, rule
from tests.webhooks.test_admission import POLICY, QUEUE, admit

CLASS = keys.CLASS_LABEL
SERVICE = {CLASS: "service"}
FORGED = {keys.APPLIED: '{"class":"service","set":{}}'}
ONCE = template(restartPolicy="Never")
OF_A_JOB = {"ownerReferences": owned_by("batch/v1", "Job")}
OF_A_REPLICA_SET = {"ownerReferences": owned_by("apps/v1", "ReplicaSet")}
either_entry = pytest.mark.parametrize("entry", [admission.opted_in, admission.named_queue])


def pods_of(obj):
    return obj["spec"]["template"]


def test_an_object_that_was_left_alone_gains_no_class_by_an_update():
    claiming = job("j", template(labels=SERVICE), labels=SERVICE, annotations=FORGED)
    assert "muster.dev" not in str(admit(claiming, POLICY, old=job("j")))
    lenient = queue_policy(rule("a"), allowedClassLabels=["service"])
    assert admit(claiming, lenient, old=job("j"))["metadata"]["labels"] == SERVICE
    assert admit(claiming, POLICY, old=claiming) == claiming


@pytest.mark.parametrize(
    "child",
    [
        pod("p", ONCE, labels=SERVICE | {"sparkoperator.k8s.io/app-name": "x"}, annotations=FORGED),
        pod("p", ONCE, labels=SERVICE, **OF_A_JOB),
        job("j", template(labels=SERVICE), ownerReferences=owned_by("jobset.x-k8s.io/v1alpha2", "JobSet")),
    ],
)
def test_looking_like_a_child_gains_no_class(child):
    admitted = str(admit(child, POLICY))
    assert "service" not in admitted and f"'{CLASS}': 'batch'" in admitted


def test_a_child_keeps_the_class_of_its_kind():
    replica = pod("p", labels=SERVICE, **OF_A_REPLICA_SET)
    assert admit(replica, POLICY)["metadata"]["labels"][CLASS] == "service"


@pytest.mark.parametrize("labels", [SERVICE, {}])
@pytest.mark.parametrize("stored", [{CLASS: "batch"}, {}])
def test_a_pod_cannot_be_relabelled(stored, labels):
    old = pod("p", ONCE, labels=stored, **OF_A_JOB)
    updated = admit(pod("p", ONCE, labels=labels, **OF_A_JOB), POLICY, old=old)
    assert updated["metadata"].get("labels", {}) == stored


def test_a_class_in_a_selector_stays_on_the_pods_and_does_not_count():
    web = deployment("d", template(labels={CLASS: "system"}))
    web["spec"]["selector"]["matchLabels"][CLASS] = "system"
    with pytest.raises(InputError, match="out of its selector"):
        admit(web, POLICY)
    made = pod("p", pods_of(web), generateName="d-", **OF_A_REPLICA_SET)
    stored = admit(made, POLICY)
    assert (stored["metadata"]["labels"][CLASS], class_of_pod(stored)) == ("system", "service")
    assert class_of_pod(admit(made, POLICY, old=stored)) == "service"


@either_entry
def test_a_pinned_pod_keeps_its_node_selector(entry):
    def selecting(**selector):
        return pod("p", template(nodeSelector=selector), labels={QUEUE: "a", keys.PLAN_LABEL: "1"})

    stored = selecting(pool="a", host="n1")
    assert admit(selecting(pool="a"), old=stored, entry=entry) == stored


@either_entry
@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize(
    ("manager", "operation", "kept"),
    [
        ("kubectl-client-side-apply", "Update", True),
        ("anyone", "Apply", True),
        ("kubectl-patch", "Update", False),
        ("kueue", "Update", False),
    ],
)
def test_a_manifest_neither_starts_nor_stops_a_queued_job(entry, stored, manager, operation, kept):
    owner = {"manager": manager, "operation": operation, "fieldsV1": {"f:spec": {"f:suspend": {}}}}

    def suspended(**labels):
        old = job("j", spec={"suspend": stored}, labels=labels)
        pods = template(labels={keys.KUEUE_PODSET: "main"} if manager == "kueue" else {})
        new = job("j", pods, spec={"suspend": not stored}, labels=labels, managedFields=[owner])
        return admit(new, old=old, entry=entry, options={"fieldManager": manager})["spec"]["suspend"]

    only_kueue_starts_it = stored and manager != "kueue"
    assert suspended(**{QUEUE: "a"}) == (stored if kept or only_kueue_starts_it else not stored)
    assert suspended() != stored


def test_a_priority_class_replaces_a_templates_own_numbers():
    obj = job("j", template(priority=0, preemptionPolicy="Never"))
    stored = admit(obj, POLICY)
    applied = deepcopy(stored)
    pods_of(applied)["spec"]["priority"] = 0
    for admitted in (stored, admit(applied, old=stored)):
        assert not pods_of(admitted)["spec"].keys() & {"priority", "preemptionPolicy"}


@either_entry
@pytest.mark.parametrize("key", [keys.DO_NOT_EVICT, keys.MOVABLE, keys.GANG_REQUIRED_TOPOLOGY])
def test_marks_on_a_job_reach_its_templates_only_at_creation(entry, key):
    def gang(**notes):
        return jobset("s", Role("a", template()), labels={QUEUE: "a"}, annotations=notes)

    def marks(obj):
        return pods_of(obj["spec"]["replicatedJobs"][0]["template"])["metadata"].get("annotations")

    marked = gang(**{key: "true"})
    stored = admit(marked, queue_policy(rule("a")), entry=entry)
    assert marks(stored) == marks(admit(marked, old=stored, entry=entry)) == {key: "true"}
    assert not marks(admit(marked, old=marked, entry=entry))
