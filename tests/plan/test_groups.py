"""Pods that start together or one by one, as the webhook and the controller would have them."""

import json

import pytest

from muster.offline.snapshot import cut_down
from tests.builders import (
    HOSTNAME,
    RACK,
    Role,
    cluster_object,
    deployment,
    job,
    local_queue,
    namespace,
    namespaced_object,
    node,
    pod,
    template,
    workload,
)
from tests.plan.harness import cases, nodes, nodes_of, only, outcome, plan, racked, run
from tests.plan.objects import bound_claim, mounting

GROUP = {"muster.dev/group": "g", "muster.dev/min-available": "3"}
QUEUE = {"kueue.x-k8s.io/queue-name": "q"}
IN_ONE_RACK = {"muster.dev/required-topology": RACK}
KUEUES = {"labels": {"kueue.x-k8s.io/pod-group-name": "g"}}


def members(count, cpu=3, **metadata):
    return [pod(f"p{i}", template(cpu), **(metadata or {"labels": GROUP})) for i in range(count)]


def pod_group(api_version, least):
    return namespaced_object(api_version, "PodGroup", "g", {"spec": {"minMember": least}})


def verdicts(*objects):
    return {name: each["verdict"] for name, each in plan(*objects).items()}


def stateful_set(pod_template, replicas, **metadata):
    return deployment("s", pod_template, replicas, **metadata) | {"kind": "StatefulSet"}


def queue_policy(**settings):
    rules = [{"name": "all", "set": settings}]
    return cluster_object("muster.dev/v1alpha1", "QueuePolicy", "p", {"spec": {"rules": rules}})


IN_POD_GROUP = template(3, schedulingGroup={"podGroupName": "g"})
OWN_POD_GROUP = namespaced_object(
    "scheduling.k8s.io/v1beta1", "PodGroup", "g", {"spec": {"schedulingPolicy": {"gang": {"minCount": 3}}}}
)
DIALECTS = {
    "labels": members(3),
    "annotations": members(3, annotations=GROUP),
    "by a rule": [*members(3), queue_policy(localQueue="q")],
    "by their own queue": members(3, labels=GROUP | QUEUE),
    "coscheduling": [
        *members(3, labels={"scheduling.x-k8s.io/pod-group": "g"}),
        pod_group("scheduling.x-k8s.io/v1alpha1", 3),
    ],
    "Volcano": [
        *members(3, annotations={"scheduling.k8s.io/group-name": "g"}),
        pod_group("scheduling.volcano.sh/v1beta1", 3),
        pod_group("scheduling.x-k8s.io/v1alpha1", 1),
    ],
    "Kubernetes' own": [*(pod(f"p{i}", IN_POD_GROUP) for i in range(3)), OWN_POD_GROUP],
    "Kubernetes' own, of a Deployment": [deployment("d", IN_POD_GROUP, 3), OWN_POD_GROUP],
    "a Deployment's": [deployment("d", template(3, labels=GROUP), 3)],
    "a Deployment's, by a rule": [
        deployment("d", template(3, labels=GROUP), 3),
        queue_policy(localQueue="q"),
    ],
    "two owners'": [
        deployment("d", template(3, labels=GROUP), 1),
        stateful_set(template(3, labels=GROUP), 2),
    ],
}


@pytest.mark.parametrize("group", DIALECTS.values(), ids=DIALECTS)
def test_a_group_is_placed_whole_or_not_at_all(group):
    assert verdicts(*nodes("a b", 4), *group) == {"group-g": "NoFit"}
    assert outcome(*nodes("a b c", 4), *group) == "a b c"


def test_a_group_that_does_not_fit_leaves_its_room_to_others():
    found = verdicts(*nodes("a b", 4), *members(4), job("j", template(3), 2))
    assert found == {"group-g": "NoFit", "p3": "NoFit", "j": "Placed"}


def test_pods_beyond_the_minimum_are_placed_one_by_one_after_the_others():
    found = verdicts(*nodes("a b c d e", 4), *members(5), job("j", template(3)))
    assert found == {"group-g": "Placed", "p3": "Placed", "p4": "NoFit", "j": "Placed"}


def test_an_extra_pod_stays_in_the_domain_that_its_group_requires():
    group = members(4, labels=GROUP, annotations=IN_ONE_RACK)
    assert verdicts(*racked("aaa1 aaa2 aaa3 aab1", 4), *group) == {"group-g": "Placed", "p3": "NoFit"}


@cases(
    "objects, reason",
    {
        "too few": (members(2), "2 of the 3 pods"),
        "no PodGroup": (
            members(3, labels={"scheduling.x-k8s.io/pod-group": "g"}),
            "PodGroup g does not exist",
        ),
        "Kueue's": (
            members(2, **KUEUES, annotations={"kueue.x-k8s.io/pod-group-total-count": "3"}),
            "2 of the 3 pods",
        ),
    },
)
def test_an_incomplete_group_is_not_placed(objects, reason):
    found = only(*nodes("a b c", 4), *objects)
    assert (found["verdict"], reason in found["reason"]) == ("Undecided", True)


def test_a_group_without_a_minimum_is_refused():
    code, _, err = run(node("a"), *members(1, labels={"muster.dev/group": "g"}))
    assert (code, "Pod default/p0: its group has no minimum" in err) == (2, True)


def test_nobody_gathers_a_group_outside_the_namespaces_that_opted_in():
    assert outcome(namespace("default"), *nodes("a b", 4), *members(3)).count("NoFit") == 1


def test_each_member_goes_where_its_volume_is():
    claims = [obj for zone in "abc" for obj in bound_claim(f"in-{zone}", zone)]
    pods = [pod(f"p{i}", mounting(f"in-{zone}"), labels=GROUP) for i, zone in enumerate("cab")]
    assert nodes_of(only(*(node(zone, zone=zone) for zone in "abc"), *claims, *pods)) == ["c", "a", "b"]


def test_a_spark_driver_needs_room_for_the_executors_that_it_promises():
    def spark(name, role, **annotations):
        return pod(name, template(3), labels={"spark-role": role, "spark-app-selector": "g"}, **annotations)

    driver = spark("driver", "driver", annotations={"muster.dev/min-executors": "2"})
    assert verdicts(*nodes("a b", 4), driver) == {"group-g": "NoFit"}
    executors = [spark(f"e{i}", "executor") for i in range(3)]
    assert verdicts(*nodes("a b c", 4), driver, *executors) == {"group-g": "Placed", "e2": "NoFit"}


def gated(name, **fields):
    held = template(3, schedulingGates=[{"name": "muster.dev/admission"}])
    labels = QUEUE | {"muster.dev/member-of": "g"}
    notes = {"scheduling.volcano.sh/group-min-member": "3", "scheduling.k8s.io/group-name": "g"}
    return pod(name, held, labels=labels, annotations=notes, uid=name, resourceVersion="1", **fields)


@pytest.mark.parametrize("through", [dict, cut_down])
def test_the_waiting_pods_of_a_dump_are_gathered_unless_they_have_a_workload(through):
    pods = [gated(f"p{i}") for i in range(4)]
    owners = [{"apiVersion": "v1", "kind": "Pod", "name": f"p{i}", "uid": f"p{i}"} for i in range(3)]
    minimum = workload("group-g", Role("main", template(3), 3), ownerReferences=owners)
    for objects in (pods, [*pods, minimum]):
        assert verdicts(*map(through, [*nodes("a b", 4), *objects])) == {"group-g": "NoFit", "p3": "NoFit"}
        assert verdicts(*map(through, [*nodes("a b c d", 4), *objects])) == {
            "group-g": "Placed",
            "p3": "Placed",
        }


ONE_BY_ONE = {
    "Deployment": [deployment("s", template(3), 3)],
    "StatefulSet": [stateful_set(template(3), 3)],
    "StatefulSet with a queue": [stateful_set(template(3), 3, labels=QUEUE)],
    "StatefulSet by a rule": [stateful_set(template(3), 3), queue_policy(localQueue="q")],
    "ReplicaSet": [deployment("s", template(3), 3) | {"kind": "ReplicaSet"}],
}


@pytest.mark.parametrize("objects", ONE_BY_ONE.values(), ids=ONE_BY_ONE)
def test_replicas_that_are_queued_one_by_one_take_what_room_there_is(objects):
    found = plan(*nodes("a b", 4), *objects, job("later", template(3)))
    assert (found["s"]["verdict"], found["later"]["verdict"]) == ("NoFit", "NoFit")
    assert "its pods are queued one by one, and 2 of the 3 would start" in found["s"]["reason"]


def test_a_stateful_set_that_requires_a_topology_is_a_gang_and_a_deployment_is_none():
    cluster, confined = racked("aaa1 aab1", 4), template(3, annotations=IN_ONE_RACK)
    found = verdicts(*cluster, stateful_set(confined, 2, labels=QUEUE), job("later", template(3), 2))
    assert found == {"s": "NoFit", "later": "Placed"}
    assert outcome(*cluster, deployment("d", confined, 2)) == "aaa1 aab1"
    assert f"need not share a {RACK}" in only(*cluster, deployment("d", confined, 2))["reason"]


def test_a_topology_on_the_job_itself_counts():
    in_one_node = job("j", template(3), 2, annotations={"muster.dev/required-topology": HOSTNAME})
    assert outcome(*nodes("a b", 4), in_one_node) == "NoFit"
    assert outcome(node("a", 4), node("b", 8), in_one_node) == "b b"


@cases(
    "objects, text",
    {
        "an unknown key": (
            [job("j", annotations={"muster.dev/requierd-topology": RACK})],
            "required-topology",
        ),
        "a share of a GPU": ([job("j", template(annotations={"gpu-fraction": "0.5"}))], "a share of a GPU"),
        "a pod that cannot wait for quota": (
            [deployment("d", template(nodeName="a")), queue_policy(localQueue="q")],
            "the webhook would refuse it",
        ),
    },
)
def test_what_the_webhook_refuses_is_bad_input(objects, text):
    code, _, err = run(node("a"), *objects)
    assert (code, text in err) == (2, True), err


def test_a_job_that_the_controller_holds_back_has_a_verdict():
    claiming = template(
        annotations=IN_ONE_RACK, resourceClaims=[{"name": "c", "resourceClaimTemplateName": "t"}]
    )
    found = only(*racked("aaa1 aab1"), job("j", claiming, 2))
    assert (found["verdict"], found["reason"][:12]) == ("Undecided", "Cannot plan:")


def test_volcanos_cron_job_is_placed():
    spec = {"jobTemplate": {"spec": {"tasks": [{"name": "t", "replicas": 2, "template": template(3)}]}}}
    cron_job = namespaced_object("batch.volcano.sh/v1alpha1", "CronJob", "c", {"spec": spec})
    assert outcome(*nodes("a b", 4), cron_job) == "a b"


def stored_workload_of(name):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": "1"}
    return workload("w", Role("main", template()), ownerReferences=[owner], resourceVersion="1")


@cases(
    "objects, text",
    {
        "an unknown kind with pods": (
            [deployment("r") | {"apiVersion": "example.com/v1", "kind": "Rollout"}],
            "Rollout default/r: Muster cannot tell which pods it makes",
        ),
        "a known kind without templates": (
            [namespaced_object("argoproj.io/v1alpha1", "Workflow", "w", {"spec": {}})],
            "Workflow default/w: Muster cannot tell which pods it makes",
        ),
        "a name that is taken": ([job("j"), stored_workload_of("j")], "the cluster has a Job of this name"),
        "a missing queue": (
            [job("j", labels=QUEUE), local_queue("other", "c")],
            "LocalQueue default/q is not",
        ),
        "a missing class": ([job("j", template(priorityClassName="high"))], "PriorityClass high is not"),
        "a TrainJob": (
            [namespaced_object("trainer.kubeflow.org/v1alpha1", "TrainJob", "t", {"spec": {}})],
            "only spec.trainer is read",
        ),
        "a topology with no queue": (
            [job("j", template(annotations=IN_ONE_RACK), 2), queue_policy()],
            "would have no effect: its pods are not queued together",
        ),
    },
)
def test_what_a_plan_leaves_out_or_takes_for_granted_is_told(objects, text):
    code, _, err = run(*racked("aaa1"), *objects)
    assert (code, text in err) == (0, True), err


def test_two_kinds_of_one_name_are_two_objects():
    tasks = {"spec": {"tasks": [{"name": "t", "replicas": 1, "template": template(3)}]}}
    out = run(
        *nodes("a b", 4),
        job("j", template(3)),
        namespaced_object("batch.volcano.sh/v1alpha1", "Job", "j", tasks),
    ).out
    assert sorted(node for each in json.loads(out)["workloads"] for node in nodes_of(each)) == ["a", "b"]
