"""Muster's keys in each place where people write them: they count, or the object is refused."""

from copy import deepcopy

import pytest

from muster.api import keys
from muster.classify.job_keys import as_submitted, check
from muster.model.errors import InputError
from muster.model.kinds import templates_of
from tests.builders import RACK, ZONE, Role, deployment, job, jobset, pod, template
from tests.classify.manifests import app_wrapper, custom, owned_by, ray_cluster, spark, train_job
from tests.grouped import driver

REQUIRED, THEIRS = keys.REQUIRED_TOPOLOGY, "kueue.x-k8s.io/podset-required-topology"
ASK = {REQUIRED: RACK}
A, B = Role("a", template()), Role("b", template())


def annotations(obj):
    return [dict(role.template["metadata"].labels("annotations")) for role in templates_of(obj)]


def with_job_template(**metadata):
    made = jobset("s", A, B)
    made["spec"]["replicatedJobs"][1]["template"]["metadata"] = metadata
    return made


def cron_job(on_job=None, **metadata):
    job_template = {"metadata": {"annotations": on_job}, "spec": job("j")["spec"]}
    return custom("batch/v1", "CronJob", {"schedule": "@daily", "jobTemplate": job_template}, **metadata)


def patched_train_job(notes, **metadata):
    jobs = [{"name": "node", "template": {"spec": {"template": {"metadata": {"annotations": notes}}}}}]
    made = train_job(
        runtimePatches=[{"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}]
    )
    made["metadata"] |= metadata
    return made


COUNTS = {
    "on the job": (job("j", annotations=ASK), [ASK]),
    "Kueue's, on the job": (job("j", annotations={THEIRS: RACK}), [{THEIRS: RACK}]),
    "a label of the job": (job("j", labels={REQUIRED: "rack"}), [{REQUIRED: "rack"}]),
    "a label of the template": (job("j", template(labels={THEIRS: "rack"})), [{THEIRS: "rack"}]),
    "a label of a pod": (pod("p", labels={REQUIRED: "rack"}), [{REQUIRED: "rack"}]),
    "one Job template of a JobSet": (with_job_template(annotations=ASK), [{}, ASK]),
    "a JobSet of one role": (jobset("s", A, annotations=ASK), [ASK]),
    "a CronJob": (cron_job(annotations=ASK), [ASK]),
    "a CronJob's Job template": (cron_job(ASK), [ASK]),
    "a wrapped Job": (app_wrapper(job("j", annotations=ASK)), [ASK]),
    "a Ray group's labels": (
        custom("ray.io/v1", "RayCluster", ray_cluster(labels={REQUIRED: "rack"})),
        [{}, {REQUIRED: "rack"}],
    ),
    "a Spark role's labels": (spark({"labels": {REQUIRED: "rack"}}), [{}, {REQUIRED: "rack"}]),
    "sparkConf": (spark(sparkConf={f"spark.kubernetes.executor.annotation.{REQUIRED}": RACK}), [{}, ASK]),
    "the whole gang's": (
        jobset("s", A, B, annotations={keys.GANG_REQUIRED_TOPOLOGY: RACK}),
        [{keys.GANG_REQUIRED_TOPOLOGY: RACK}] * 2,
    ),
    "half of a slice in each place": (
        job("j", template(annotations={keys.SLICE_SIZE: "2"}), annotations={keys.SLICE_TOPOLOGY: RACK}),
        [{keys.SLICE_SIZE: "2", keys.SLICE_TOPOLOGY: RACK}],
    ),
    "a group on a Deployment": (
        deployment("d", labels={keys.GROUP_LABEL: "g", keys.MIN_AVAILABLE: "2"}),
        [{keys.GROUP_LABEL: "g", keys.MIN_AVAILABLE: "2"}],
    ),
    "everywhere at once": (
        jobset("s", *(Role(name, template(annotations=ASK)) for name in "ab"), annotations=ASK),
        [ASK, ASK],
    ),
    "a TrainJob that has it on a patch too": (patched_train_job(ASK, annotations=ASK), [{}]),
}


@pytest.mark.parametrize(("obj", "want"), COUNTS.values(), ids=COUNTS)
def test_a_key_counts_for_the_pods_within_its_place(obj, want):
    before = deepcopy(obj)
    submitted, warnings = as_submitted(obj)
    assert (annotations(submitted), warnings, obj) == (want, [], before)


def on_template(**notes):
    return job("j", template(annotations=notes))


REFUSED = {
    "each role or all": (jobset("s", A, B, annotations=ASK), f"or write {keys.GANG_REQUIRED_TOPOLOGY}"),
    "a preference too": (
        jobset("s", A, B, annotations={keys.PREFERRED_TOPOLOGY: RACK}),
        keys.GANG_PREFERRED_TOPOLOGY,
    ),
    "a TrainJob": (patched_train_job({}, annotations=ASK), r"spec.runtimePatches\[\]"),
    "overruled": (job("j", template(annotations={REQUIRED: ZONE}), annotations=ASK), "another value"),
    "both spellings": (on_template(**{REQUIRED: ZONE, THEIRS: RACK}), "differs from"),
    "misspelt": (job("j", labels={"muster.dev/moveable": "true"}), f"nearest is {keys.MOVABLE}"),
    "in a patch": (patched_train_job({"muster.dev/require-topology": RACK}), f"nearest is {REQUIRED}"),
    "Kueue's name under ours": (on_template(**{"muster.dev/podset-required-topology": RACK}), REQUIRED),
    "our name under Kueue's": (on_template(**{"kueue.x-k8s.io/required-topology": RACK}), THEIRS),
    "like nothing": (with_job_template(labels={"muster.dev/x": ""}), r"replicatedJobs\[1\].*no such key"),
    "a flag": (on_template(**{keys.MOVABLE: "yes please"}), "expected 'true' or 'false'"),
    "a size": (on_template(**{keys.SLICE_TOPOLOGY: RACK, keys.SLICE_SIZE: "two"}), "whole number"),
    "no size": (on_template(**{keys.SLICE_TOPOLOGY: RACK}), f"needs {keys.SLICE_SIZE}"),
    "layers": (on_template(**{keys.SLICE_CONSTRAINTS: "rack"}), "expected JSON"),
    "a level": (on_template(**{THEIRS: "not a key!"}), "key of a node label"),
    "a minimum": (pod("p", labels={keys.GROUP_LABEL: "g", keys.MIN_AVAILABLE: "0"}), "from 1 to"),
    "a minimum of nothing": (pod("p", labels={keys.MIN_AVAILABLE: "2"}), f"needs {keys.GROUP_LABEL}"),
    "executors": (driver("app", -1), "min-executors: expected a number from 0"),
    "their size": (driver("app", 1, "lots"), "executor-requests.cpu: 'lots' is not a quantity"),
    "no list": (driver("app", annotations={keys.EXECUTOR_REQUESTS: "4"}), "such as cpu=2,memory=4Gi"),
    "a class": (job("j", labels={keys.CLASS_LABEL: "Batch"}), r"did you mean batch\?"),
    "a class as an annotation": (job("j", annotations={keys.CLASS_LABEL: "batch"}), "only as a label"),
    "opting out": (job("j", labels={keys.ENABLED_LABEL: "false"}), "only on a Namespace"),
}


@pytest.mark.parametrize(("obj", "message"), REFUSED.values(), ids=REFUSED)
def test_a_new_object_is_refused_with_the_remedy_but_a_stored_one_can_be_updated(obj, message):
    with pytest.raises(InputError, match=message):
        as_submitted(obj)
    assert check(obj, old=obj) == []


def test_what_muster_and_kueue_write_passes():
    written = (keys.PLAN_LABEL, keys.PIN_LABEL, keys.MEMBER_OF, keys.KUEUE_PODSET, "e2e.muster.dev/x")
    notes = (keys.APPLIED, keys.UNSELECT, "kueue.x-k8s.io/podset-topology-spreading", keys.KUEUE_WORKLOAD)
    made = pod("p", labels=dict.fromkeys(written, "x"), annotations=dict.fromkeys(notes, "x"))
    assert as_submitted(made) == (made, [])


def test_an_update_is_refused_for_what_it_adds_to_a_stored_fault():
    stored = on_template(**{keys.MOVABLE: "yes"})
    with pytest.raises(InputError, match="do-not-evict"):
        check(on_template(**{keys.MOVABLE: "yes", keys.DO_NOT_EVICT: "yes"}), stored)


def test_a_stored_value_is_known_in_the_manifests_spelling():
    assert check(on_template(**{THEIRS: "a b"}), old=on_template(**{REQUIRED: "a b"})) == []


@pytest.mark.parametrize("key", ["muster.dev/require-topology", "muster.dev/moveable"])
def test_a_controllers_pod_is_only_warned(key):
    made = pod("p", annotations={key: "x"}, ownerReferences=owned_by("apps/v1", "StatefulSet"))
    assert "no such key" in as_submitted(made)[1][0]


def test_a_cron_jobs_job_is_refused_only_if_a_hard_request_would_be_lost():
    owner = {"ownerReferences": owned_by("batch/v1", "CronJob")}
    assert "no such key" in as_submitted(job("j", annotations={"muster.dev/moveable": "true"}, **owner))[1][0]
    with pytest.raises(InputError, match="no such key"):
        as_submitted(job("j", annotations={"muster.dev/require-topology": RACK}, **owner))


def test_a_soft_key_that_cannot_count_gets_a_warning():
    assert "no effect" in as_submitted(patched_train_job({}, annotations={keys.MOVABLE: "true"}))[1][0]
    assert "only at creation" in check(job("j", annotations={keys.PREFERRED_TOPOLOGY: RACK}), job("j"))[0]
