"""`muster explain` from files. The states that Kueue brings about are in e2e/test_seeing.py."""

import json

import pytest

from muster.api import keys
from muster.cache.checks import timestamp
from muster.model.operators import JOB_INDEX
from muster.offline.snapshot import cut_down
from tests.builders import (
    BLOCK,
    GPU,
    HOSTNAME,
    RACK,
    ZONE,
    Role,
    affinity,
    affinity_term,
    condition,
    job,
    namespace,
    node,
    placement_policy,
    pod,
    taint,
    template,
    workload,
)
from tests.core.stage import merged
from tests.grouped import driver
from tests.plan import tenancy
from tests.plan.harness import busy, cases, muster, only, racked
from tests.view.scenery import holding, placement, running

CLUSTER = [placement_policy(), *racked("abc1 abd1 axe1", 96, "768Gi", gpus=8)]
ROLE = Role("main", template())
LONG_AGO = "2020-01-01T00:00:00Z"


@pytest.fixture
def explain(tmp_path):
    def explain(objects, *arguments):
        (tmp_path / "input.json").write_text(json.dumps(objects))
        code, out, err = muster("explain", "-f", str(tmp_path / "input.json"), "-o", "json", *arguments)
        return json.loads(out) if code == 0 else err

    return explain


def owned(obj, kind, name):
    obj["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "uid": "u", "controller": True}]
    return obj


def whole(count, level=None, **spec):
    return job("j", template(gpus=8, annotations=level and {keys.REQUIRED_TOPOLOGY: level}, **spec), count)


APART = affinity(apart=[affinity_term(HOSTNAME, {"app": "j"})])


@cases(
    "objects, advice",
    {
        "a wider level": ([whole(2, RACK)], "Require one block instead"),
        "no level": ([whole(4, ZONE), node("far", gpus=8, zone="z")], "Let it span zones"),
        "fewer pods": ([whole(5)], "down to 3 pods."),
        "never": ([whole(5)], "Waiting for other jobs will not help"),
        "a job in the way": (
            [whole(3), *running("old", "ml", ["abc1"], gpus=1), *running("cpu", "ml", ["abd1"])],
            "It fits once ml/old has ended.",
        ),
        "a pod in the way": (
            [whole(3), busy("abc1", gpus=1)],
            "It fits once pod default/busy-abc1 has ended.",
        ),
        "a taint": ([whole(4), node("t", gpus=8, taints=[taint("team", "a")])], "tolerate the taint team=a"),
        "its own rule": (
            [job("j", template(labels={"app": "j"}, affinity=APART), 4)],
            f"Loosen or drop its pod anti-affinity on {HOSTNAME}.",
        ),
        "a claim": (
            [whole(1, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])],
            "Put this right: PersistentVolumeClaim data does not exist.",
        ),
        "a hold": ([whole(3), *holding("big", "ml", ["abc1"])], "comes back once ml/big has run"),
    },
)
def test_what_the_core_finds_becomes_advice(explain, objects, advice):
    story = explain([*CLUSTER, *objects], "j")
    assert story["state"] == "NotSubmitted"
    assert advice in " ".join(story["workloads"][0]["unblock"])


def test_a_job_that_is_not_submitted_gets_its_rule_and_its_nodes(explain):
    rule = {
        "name": "gpus",
        "match": {"gpu": True},
        "set": {"localQueue": "q", "maximumExecutionTimeSeconds": 60},
    }
    policy = {"kind": "QueuePolicy", "metadata": {"name": "p"}, "spec": {"rules": [rule]}}
    story = explain([*CLUSTER, policy, whole(2, BLOCK)], "j")
    assert story["queue"]["why"][:3] == [
        "The QueuePolicy rule p/gpus sent it to q.",
        "That rule is the first that matched. It now takes jobs with gpu true.",
        "The rule gives a time limit of 60 s.",
    ]
    assert "it fits on abc1, abd1 (1 zone, 1 block, 2 racks)." in story["workloads"][0]["why"][-1]
    assert story["notSeen"] == ["Which ClusterQueue it waits in: the files have no LocalQueues."]


FAMILIES = [
    owned(workload("job-train-1", ROLE), "Job", "train"),
    owned(pod("train-0"), "Job", "train"),
    owned(workload("jobset-set-1", ROLE), "JobSet", "set"),
    owned(job("set-workers-0"), "JobSet", "set"),
    owned(pod("set-workers-0-0"), "Job", "set-workers-0"),
    *(owned(pod(f"web-abc-{i}", labels={"pod-template-hash": "abc"}), "ReplicaSet", "web-abc") for i in "12"),
    *(owned(workload(f"pod-web-{i}", ROLE), "Pod", f"web-abc-{i}") for i in "12"),
    *(owned(workload(f"lws-{i}", ROLE), "LeaderWorkerSet", "llm") for i in "01"),
    owned(pod("llm-1", labels={"kueue.x-k8s.io/prebuilt-workload-name": "lws-1"}), "StatefulSet", "llm"),
    owned(
        {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "llm"}},
        "LeaderWorkerSet",
        "llm",
    ),
    *(pod(f"mpi-{i}", labels={keys.MEMBER_OF: "mpi"}) for i in "01"),
    owned(workload("group-mpi", ROLE), "Pod", "mpi-0"),
    owned(workload("job-twin-1", ROLE), "Job", "twin"),
    owned(workload("jobset-twin-1", ROLE), "JobSet", "twin"),
    workload("shared", ROLE, namespace="a"),
    job(None, generateName="sweep-"),
    workload("shared", ROLE, namespace="b"),
]


@pytest.mark.parametrize(
    "name, workloads",
    {
        "train": "job-train-1",
        "jobs.batch/train": "job-train-1",
        "po/train-0": "job-train-1",
        "Workload/job-train-1": "job-train-1",
        "set-workers-0-0": "jobset-set-1",
        "deploy/web": "pod-web-1 pod-web-2",
        "web-abc-2": "pod-web-2",
        "llm": "lws-0 lws-1",
        "llm-1": "lws-1",
        "mpi": "group-mpi",
        "mpi-1": "group-mpi",
        "jobset/twin": "jobset-twin-1",
        "sweep-": "",
    }.items(),
)
def test_a_job_is_found_by_any_of_its_names(explain, name, workloads):
    assert [each["name"] for each in explain(FAMILIES, name)["workloads"]] == workloads.split(" ")


@pytest.mark.parametrize(
    "arguments, problem",
    {
        "twin": "'twin' is ambiguous; say job/twin or jobset/twin",
        "shared": "'shared' is in a, b; choose with -n",
        "train -n a": "there is no job, pod or Workload 'train' in the namespace a",
        "jobset/train": "did you mean job/train?",
        "ml/nothing": "a namespace is given with -n",
        "job/": "expected NAME or KIND/NAME",
    }.items(),
)
def test_a_name_that_finds_no_one_job_is_an_error(explain, arguments, problem):
    assert problem in explain(FAMILIES, *arguments.split())


def with_status(*conditions, check=None, active=True):
    made = workload("w", ROLE, flavor="f")
    made["spec"]["active"] = active
    made["status"]["conditions"] += [condition(each) | {"message": f"{each} says so"} for each in conditions]
    made["status"]["admissionChecks"] = (
        [{"name": "c", "state": check[0], "message": check[1]}] if check else []
    )
    return made


def member(**fields):
    return pod("p", template(**fields.pop("spec", {})), annotations={keys.KUEUE_WORKLOAD: "w"}, **fields)


@cases(
    "objects, state, words",
    {
        "finished": ([with_status("Finished")], "Finished", "Finished says so"),
        "evicted": ([with_status("Admitted", "Evicted")], "Stopping", "Evicted says so"),
        "rejected": (
            [with_status(check=("Rejected", "Rejected: too late"), active=False)],
            "Deactivated",
            "Rejected: too late. Create the job again, or: kubectl patch kwl -n default w",
        ),
        "another check": (
            [with_status(check=("Pending", "booting"))],
            "WaitingForCheck",
            "c is Pending: booting",
        ),
        "a fault": ([with_status(check=("Pending", "Cannot plan: x"))], "WaitingForRoom", "Correct that"),
        "passed through": (
            [with_status("Admitted", check=("Ready", "Passed through unpinned: DRA")), member(node="n")],
            "Running",
            "kube-scheduler chooses its nodes. Passed through unpinned: DRA. Its pods are on n.",
        ),
        "gated": (
            [with_status("Admitted"), member(spec={"schedulingGates": [{"name": "example.com/g"}]})],
            "Starting",
            "1 pod has the scheduling gate example.com/g",
        ),
        "repaired": (
            [with_status("Admitted"), placement("w", "default", ["n"]), member(node="n", phase="Pending")],
            "Starting",
            "it is not proved best. 1 pod has a node, but not started",
        ),
    },
)
def test_a_workloads_status_is_told(explain, objects, state, words):
    (told,) = explain(objects, "w")["workloads"]
    assert told["state"] == state and words in " ".join(told["why"] + told["unblock"])


NOW = timestamp(tenancy.NOW.timestamp())
KILLED = {
    "name": "main",
    "restartCount": 7,
    "lastState": {"terminated": {"reason": "OOMKilled", "finishedAt": NOW}},
}
BACKING_OFF = {"name": "main", "restartCount": 1, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}


def rank(index, name=None, phase="Running", container=None, **metadata):
    made = pod(
        name or f"p{index}",
        node="n",
        phase=phase,
        annotations={keys.KUEUE_WORKLOAD: "w"},
        labels={JOB_INDEX: str(index)},
        **metadata,
    )
    return merged(made, {"status": {"containerStatuses": [container] if container else []}})


def tries(created):
    return [rank(1, f"p1-{number}", "Failed", creationTimestamp=created) for number in range(2)]


@cases(
    "pods, state, words",
    {
        "all run": ([rank(0), rank(1)], "Running", ""),
        "one is missing": ([rank(0)], "PartlyRunning", "1 of its 2 pods exist"),
        "one has failed": ([rank(0), rank(1, phase="Failed")], "PartlyRunning", "1 of its 2 pods exist"),
        "one is deleted": (
            [rank(0), rank(1, deletionTimestamp=NOW)],
            "PartlyRunning",
            "1 pod has been deleted",
        ),
        "one is cut off": ([rank(0), rank(1, phase="Unknown")], "PartlyRunning", "does not answer"),
        "none is left": (
            [rank(0, phase="Succeeded"), rank(1, phase="Failed")],
            "Admitted",
            "0 of its 2 pods",
        ),
        "none is in the files": ([], "Admitted", ""),
        "a back-off": ([rank(0), rank(1, container=BACKING_OFF)], "Failing", "of pod p1 keeps ending"),
        "between two kills": (
            [rank(0), rank(1, container=KILLED)],
            "Failing",
            "7 times, last after OOMKilled",
        ),
        "killed long ago": (
            [
                rank(0),
                rank(1, container=merged(KILLED, {"lastState": {"terminated": {"finishedAt": LONG_AGO}}})),
            ],
            "Running",
            "",
        ),
        "replaced again and again": ([rank(0), rank(1), *tries(NOW)], "Failing", "keep failing: 2 have"),
        "replaced long ago": ([rank(0), rank(1), *tries(LONG_AGO)], "Running", ""),
    },
)
@pytest.mark.parametrize("kept", [dict, cut_down], ids=["whole", "in a snapshot"])
def test_a_job_is_running_only_if_all_of_its_pods_are_seen_to_run(explain, pods, state, words, kept):
    admitted = workload("w", Role("main", template(), 2), flavor="f", admitted=True)
    (told,) = explain([admitted, *map(kept, pods)], "w")["workloads"]
    assert told["state"] == state and words in " ".join(told["why"])


def test_the_stored_status_gives_the_hints_and_the_times(explain):
    said, soon, late = (
        "No room: needs 2 whole nodes; holding 2 nodes",
        "2999-01-01T00:00:00Z",
        "2999-01-02T00:00:00Z",
    )
    detail = "No room: needs 2 whole nodes; it fits with 1 pod; holding 2 nodes (a, b)"
    status = {"job": "w", "state": "Held", "message": said, "detail": detail}
    stored = placement("w", "default") | {"status": status | {"expectedStart": soon, "latestStart": late}}
    (told,) = explain([tenancy.parked("w", 2, 8, said=said), stored], "w")["workloads"]
    assert f"{detail}." in told["why"] and "Scale that role down to 1 pod." in told["unblock"]
    assert (told["expectedStart"], told["latestStart"]) == (soon, late)
    assert f"It is expected to start at {soon}." in told["why"]


def test_a_reason_that_no_longer_holds_gives_no_advice(explain):
    flavor = {"kind": "ResourceFlavor", "metadata": {"name": "f"}}
    stale = with_status(check=("Pending", "No room: it fits with 1 pod"))
    (advice,) = explain([*CLUSTER, flavor, stale], "w")["workloads"][0]["unblock"]
    assert advice.startswith("There is room now")


def test_a_job_outside_the_opted_in_namespaces_is_told_so(explain):
    story = explain([namespace("default"), workload("other", ROLE), job("j", uid="1")], "j")
    assert story["state"] == "NotQueued" and keys.ENABLED_LABEL in story["workloads"][0]["why"][1]


SHORT = f"No quota: ClusterQueue main is short of 8 {GPU} of flavor a"
BEHIND = "Parked: an earlier Workload cannot start, and ClusterQueue main is StrictFIFO"
FULL = tenancy.running("old", "a0", 8, flavor="a")


def in_queue(*objects, quota=16, **spec):
    return tenancy.flat(tenancy.pools(a=1), tenancy.queue_with({"a": quota}, **spec), *objects)


@cases(
    "objects, state, why, unblock",
    {
        "room": (
            in_queue(FULL, tenancy.parked("w", 1, 8, said="No room: it is full")),
            "WaitingForRoom",
            "No room: it is full.",
            "It fits once default/old has ended.",
        ),
        "quota": (
            in_queue(FULL, tenancy.parked("w", 1, 8, said=SHORT), quota=8),
            "WaitingForQuota",
            "quota is held by default/old",
            f"It lacks 8 {GPU} of flavor a: wait for jobs to end",
        ),
        "order": (
            in_queue(
                tenancy.parked("head", 2, 8, age=9),
                tenancy.parked("w", 1, 8, said=BEHIND),
                queueingStrategy="StrictFIFO",
            ),
            "WaitingForQuota",
            "is StrictFIFO. It is behind 1 waiting Workload",
            "It gets its turn once the Workloads ahead of it have started",
        ),
        "no answer yet": (
            in_queue(tenancy.parked("w", 1, 8)),
            "WaitingForQuota",
            "yet to look",
            "muster doctor",
        ),
    },
)
def test_a_parked_job_is_told_why_it_waits_and_how_to_pause_it(explain, objects, state, why, unblock):
    (told,) = explain(objects, "w")["workloads"]
    text = " ".join(told["why"])
    assert (told["state"], told["parked"]) == (state, True)
    assert why in text and unblock in told["unblock"][0], told
    assert f"kubectl label kwl -n default w {keys.PARKED}-" in text
    assert "priority" not in " ".join(told["unblock"])
    assert "It has quota" not in text and "returns to the queue at" not in text and "quota aside" not in text


def test_a_job_that_is_parked_until_its_queue_exists_is_told_so(explain):
    early = merged(tenancy.parked("w", 1, 8), {"spec": {"queueName": "new"}, "status": None})
    (told,) = explain(in_queue(early), "w")["workloads"]
    assert "LocalQueue new doesn't exist." in told["why"] and "LocalQueue new created" in told["unblock"][0]


def test_a_paused_job_is_not_taken_for_a_parked_one(explain):
    paused = tenancy.parked("w", 1, 8, said="No room: it was full")
    del paused["metadata"]["labels"][keys.PARKED]
    (told,) = explain(in_queue(paused), "w")["workloads"]
    assert (told["state"], told["parked"]) == ("Deactivated", False)
    assert "Somebody has paused it" in told["why"][-1] and '"active":true' in told["unblock"][-1]


def test_a_trial_has_the_flavor_and_the_count_of_the_plan(explain):
    own = tenancy.queue_with({"a": 99, "b": 99})
    lowered = job(
        "j", template(gpus=8), 2, spec={"completions": 4}, annotations={keys.LOWERED: "4 to 2"}, uid="u"
    )
    objects = tenancy.flat(tenancy.pools(a=1, b=3), own, lowered, tenancy.parked("w", 2, 8, least=2, job="j"))
    (pod_set,) = only(*objects)["podSets"]
    assert (pod_set["flavors"], sorted(pod_set["nodes"])) == (["b"], ["b0", "b1", "b2"])
    why = explain(list(map(cut_down, objects)), "j")["workloads"][0]["why"]
    assert "Muster has lowered its Job from 4 to 2 pods." in why
    assert why[-1] == "Tried alone just now, it fits on b0, b1, b2, with the flavor b and 3 of 4 pods."


def test_a_trial_leaves_out_the_other_parked_jobs(explain):
    objects = in_queue(tenancy.parked("other", 1, 8, age=9), tenancy.parked("w", 1, 8, said="No room: x"))
    assert "it fits on a0" in explain(objects, "w")["workloads"][0]["why"][-1]


def test_a_job_that_is_not_submitted_is_told_that_its_quota_is_too_small(explain):
    new = job("j", template(gpus=8), labels={keys.KUEUE_QUEUE: "main"})
    (told,) = explain(in_queue(new, quota=6), "j")["workloads"]
    assert "No quota: " in told["why"][-1]
    assert told["unblock"] == [f"Ask for less, or have the quota raised by 2 {GPU} of flavor a."]


def test_a_spark_application_is_found_by_its_name_and_its_latest_run_is_told(explain):
    def run(name, day):
        labels = {"spark-app-name": "nightly-etl-v2", keys.MEMBER_OF: f"spark-{name}"}
        metadata = {"labels": labels, "creationTimestamp": f"2026-01-0{day}T00:00:00Z"}
        return merged(driver(name), {"metadata": metadata})

    objects = [*CLUSTER, run("b", 1), run("c", 3), run("a", 2)]
    for name in ("Nightly ETL (v2)", "nightly-etl-v2", "group/nightly-etl-v2"):
        assert explain(objects, name)["name"] == "spark-c"
    assert explain([*objects, job("nightly-etl-v2")], "nightly-etl-v2")["kind"] == "Job"
    assert "there is no" in explain(objects, "job/nightly-etl-v2")
