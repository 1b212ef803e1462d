from copy import deepcopy

import jsonpatch
import pytest

from muster.api import keys
from muster.classify.kueue import INTEGRATIONS, KueueScope
from muster.model.kinds import templates_of
from muster_webhooks import admission
from tests.builders import Role, deployment, job, jobset, local_queue, pod, resource_flavor, template
from tests.classify.directories import directory
from tests.classify.manifests import (
    app_wrapper,
    custom,
    kubeflow,
    leader_worker_set,
    owned_by,
    queue_policy,
    ray_cluster,
    ray_job,
    rule,
    spark,
    stateful_set,
    train_job,
)

QUEUE = keys.KUEUE_QUEUE
THEIRS, OURS = "kueue.x-k8s.io/podset-required-topology", keys.REQUIRED_TOPOLOGY
TOLERATION = {"key": "gpu", "operator": "Exists"}
EVERYTHING = KueueScope(frozenset(INTEGRATIONS.values()), assumed=False)
POLICY = queue_policy(
    rule(
        "a",
        workloadPriorityClass="high",
        podPriorityClass="high",
        maximumExecutionTimeSeconds=60,
        tolerations=[TOLERATION],
        topology={"preferred": "zone"},
    )
)
TAS = template(annotations={THEIRS: "rack"})
KINDS = [
    pod("p", TAS),
    job("j", TAS),
    jobset("s", Role("a", template()), Role("b", TAS)),
    deployment("d", TAS),
    leader_worker_set(TAS),
    kubeflow("PyTorchJob", "pytorchReplicaSpecs", "Master", TAS),
    ray_job(TAS, submissionMode="HTTPMode"),
    custom("ray.io/v1", "RayService", {"rayClusterConfig": ray_cluster(TAS)}),
    spark({"annotations": {THEIRS: "rack"}}),
    app_wrapper(job("j", TAS)),
]
every_kind = pytest.mark.parametrize("obj", KINDS, ids=lambda obj: obj["kind"])


def admit(obj, *objects, old=None, entry=admission.opted_in, kueue=EVERYTHING, **fields):
    """The object after the patch that the API server would get."""
    request = admission.AdmissionRequest.read(
        {"object": deepcopy(obj), "oldObject": old, "namespace": "default", **fields}
    )
    entry(request, directory(*objects, kueue=kueue))
    patched = jsonpatch.apply_patch(obj, deepcopy(request.draft.patch))
    assert patched == request.draft.obj
    return patched


def gates(obj):
    return [gate["name"] for gate in obj["spec"].get("schedulingGates", [])]


@every_kind
def test_every_role_gets_the_rules_settings(obj):
    admitted = admit(obj, POLICY)
    labels = admitted["metadata"]["labels"]
    assert (labels[QUEUE], labels[keys.KUEUE_PRIORITY_CLASS]) == ("a", "high")
    assert (keys.KUEUE_MAX_EXECUTION in labels) == (
        obj["kind"] not in ("Deployment", "LeaderWorkerSet", "RayService")
    )
    roles = [role.template for role in templates_of(admitted)]
    for role in roles:
        assert role["metadata"]["labels"].text(keys.CLASS_LABEL) == labels[keys.CLASS_LABEL]
        assert (role["spec"].text("priorityClassName"), role.raw["spec"]["tolerations"]) == (
            "high",
            [TOLERATION],
        )
    notes = roles[-1]["metadata"].labels("annotations")
    assert notes[OURS] == "rack"
    assert not notes.keys() & {THEIRS, keys.GANG_PREFERRED_TOPOLOGY}


@every_kind
def test_admitting_twice_changes_nothing(obj):
    once = admit(obj, POLICY)
    assert admit(once, POLICY) == admit(once, POLICY, old=once) == once


@pytest.mark.parametrize("obj", [*KINDS, stateful_set(), job("plain")], ids=lambda obj: obj["kind"])
def test_replacing_with_the_manifest_keeps_the_templates_whatever_the_cluster_has_become(obj):
    stored = admit(obj, POLICY)
    replaced = admit(obj, queue_policy(rule("b")), local_queue("a", "unchecked"), old=stored)
    if obj["kind"] == "Pod":  # its finalizer is Kueue's to keep
        del stored["metadata"]["finalizers"]
    assert replaced["metadata"] == stored["metadata"]
    assert [r.template.raw for r in templates_of(replaced)] == [r.template.raw for r in templates_of(stored)]


@every_kind
def test_an_object_from_before_the_opt_in_is_never_changed(obj):
    obj = obj | {"metadata": obj["metadata"] | {"labels": {QUEUE: "a"}}}
    assert admit(obj, POLICY, old=obj) == obj


@pytest.mark.parametrize(
    "child",
    [
        job("j", ownerReferences=owned_by("jobset.x-k8s.io/v1alpha2", "JobSet")),
        stateful_set(ownerReferences=owned_by("v1", "Pod")),
    ],
)
def test_a_part_of_another_object_gets_no_queue(child):
    assert admit(child, POLICY) == child


def test_jobs_of_a_cron_job_and_steps_of_a_workflow_are_top_level():
    nightly = job("j", ownerReferences=owned_by("batch/v1", "CronJob"))
    step = pod("p", ownerReferences=owned_by("argoproj.io/v1alpha1", "Workflow"))
    assert [admit(obj, POLICY)["metadata"]["labels"][QUEUE] for obj in (nightly, step)] == ["a", "a"]


@pytest.mark.parametrize("kueue", [EVERYTHING, KueueScope()])
def test_what_is_queued_is_suspended_even_if_kueues_configuration_is_only_assumed(kueue):
    assert admit(job("j"), POLICY, kueue=kueue)["spec"]["suspend"] is True


@pytest.mark.parametrize(("asked", "given"), [("30", "30"), ("61", "60")])
def test_a_time_limit_can_only_be_lowered(asked, given):
    obj = job("j", labels={keys.KUEUE_MAX_EXECUTION: asked})
    for admitted in (admit(obj, POLICY), admit(obj, old=admit(job("j"), POLICY))):
        assert admitted["metadata"]["labels"][keys.KUEUE_MAX_EXECUTION] == given


def test_the_default_topology_is_for_the_whole_gang():
    notes = admit(job("j"), POLICY)["spec"]["template"]["metadata"]["annotations"]
    assert notes == {keys.GANG_PREFERRED_TOPOLOGY: "zone"}


def test_writing_musters_keys_gains_nothing():
    stolen = {keys.PLAN_LABEL: "1", keys.PIN_LABEL: "true", keys.CLASS_LABEL: "service"}
    record = {keys.APPLIED: '{"class":"service","set":{"localQueue":"b"}}'}
    forged, honest = job("j", template(labels=stolen), annotations=record), admit(job("j"), POLICY)
    assert admit(forged, POLICY) == honest
    assert admit(forged, old=honest)["metadata"] == honest["metadata"]


@pytest.mark.parametrize("entry", [admission.opted_in, admission.named_queue])
@pytest.mark.parametrize(
    ("queue", "key"), [("a", OURS), ("unchecked", THEIRS), ("tas", THEIRS), ("gone", THEIRS)]
)
def test_topology_is_translated_only_where_muster_places(entry, queue, key):
    admitted = admit(job("j", TAS, labels={QUEUE: queue}), entry=entry)
    assert admitted["spec"]["template"]["metadata"]["annotations"] == {key: "rack"}


def test_topology_is_translated_once_a_job_is_given_a_checked_queue():
    moved = admit(job("j", TAS, labels={QUEUE: "a"}), old=job("j", TAS))
    assert moved["spec"]["template"]["metadata"]["annotations"] == {OURS: "rack"}


def test_a_train_jobs_patches_are_translated():
    def patched(notes):
        jobs = [{"name": "node", "template": {"spec": {"template": {"metadata": {"annotations": notes}}}}}]
        return train_job(
            runtimePatches=[{"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}]
        )

    assert admit(patched({THEIRS: "rack"}), POLICY)["spec"] == patched({OURS: "rack"})["spec"] | {
        "suspend": True
    }


def member(**labels):
    return pod("p", labels={keys.KUEUE_POD_GROUP: "g", **labels})


def replica(parent, **labels):
    return pod(
        "p",
        labels=labels,
        annotations={keys.KUEUE_SUSPENDING_PARENT: parent},
        ownerReferences=owned_by("apps/v1", "StatefulSet"),
    )


@pytest.mark.parametrize(
    ("obj", "gated"),
    [
        (member(**{QUEUE: "a"}), True),
        (member(**{QUEUE: "not-yet-made"}), True),
        (member(**{QUEUE: "unchecked"}), False),
        (member(), False),
        (replica("statefulset"), True),
        (replica("leaderworkerset.x-k8s.io/leaderworkerset"), True),
        (replica("leaderworkerset.x-k8s.io/leaderworkerset", **{QUEUE: "unchecked"}), False),
        (replica("deployment", **{QUEUE: "a"}), False),
        (pod("p", labels={QUEUE: "a"}), False),
    ],
)
def test_pods_that_come_before_their_plan_are_gated(obj, gated):
    assert gates(admit(obj)).count(keys.GATE) == gated


def test_a_pinned_pod_is_gated_once_unless_it_has_a_node():
    pinned = template(labels={keys.PIN_LABEL: "true"}, schedulingGates=[{"name": "other"}])
    assert gates(admit(admit(pod("p", pinned), entry=admission.pin), entry=admission.pin)) == [
        "other",
        keys.GATE,
    ]
    assert gates(admit(pod("p", pinned, node="n1"), entry=admission.pin)) == ["other"]


def test_the_keys_that_muster_chose_are_taken_off_a_pod_even_if_some_flavor_has_them():
    marks = {"labels": {keys.PIN_LABEL: "true"}, "annotations": {keys.UNSELECT: "rack,absent"}}
    made = pod("p", template(nodeSelector={"rack": "r1", "pool": "gpu"}, **marks))

    admitted = admit(made, resource_flavor("r1", nodeLabels={"rack": "r1"}), entry=admission.pin)

    assert admitted["spec"]["nodeSelector"] == {"pool": "gpu"}


@pytest.mark.parametrize("entry", [admission.opted_in, admission.named_queue])
def test_a_running_jobs_plan_survives_an_apply_but_not_an_eviction(entry):
    def gang(pods, **spec):
        return jobset("s", Role("a", pods), spec=spec, labels={QUEUE: "a"})

    running = gang(
        template(labels={keys.PLAN_LABEL: "1"}, nodeSelector={"rack": "r"}, tolerations=[TOLERATION])
    )
    assert admit(gang(template()), old=running, entry=entry) == running
    assert admit(gang(template(), suspend=True), old=running, entry=entry) == gang(template(), suspend=True)
