"""Whatever makes a pod, it is counted against a quota or refused. e2e/test_quota.py has the real programs."""

import pytest

from muster.api import keys
from muster.classify.kueue import KueueScope
from muster.model.errors import InputError
from muster.model.fields import Fields
from tests.builders import Role, cluster_object, deployment, job, jobset, local_queue, pod, template
from tests.classify.manifests import (
    app_wrapper,
    custom,
    kubeflow,
    queue_policy,
    ray_cluster,
    ray_job,
    rule,
    spark,
    stateful_set,
)
from tests.webhooks.test_admission import EVERYTHING, QUEUE, admit, gates

POLICY = queue_policy(rule("a", workloadPriorityClass="high", maximumExecutionTimeSeconds=60))
GPU = template(gpus=1)
RACK = template(annotations={keys.REQUIRED_TOPOLOGY: "rack"})
ADMITTED = {keys.KUEUE_PODSET: "main", keys.PLAN_LABEL: "1"}
SHIPPED = KueueScope(assumed=False)
AUTOSCALING = custom("ray.io/v1", "RayCluster", ray_cluster(template()) | {"enableInTreeAutoscaling": True})
UNKNOWN = custom("example.com/v1", "Trainer", {})


def labels(obj):
    return obj["metadata"].get("labels", {})


def stored(obj, owner=None):
    metadata = {"namespace": "default", "uid": f"{obj['kind']}-uid"}
    return obj | {"metadata": obj["metadata"] | metadata | (controlled_by(owner) if owner else {})}


def controlled_by(owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    return {
        "ownerReferences": [reference | {"name": owner["metadata"]["name"], "uid": f"{owner['kind']}-uid"}]
    }


def queued(obj):
    return stored(admit(obj, POLICY))


def pod_of(owner, pods=GPU, **metadata):
    return pod("p", pods, **controlled_by(owner), **metadata)


def waits_in(made):
    """The queue in which Kueue holds a new pod."""
    is_held = keys.KUEUE_GATE in gates(made) and labels(made).get(keys.KUEUE_MANAGED) == "true"
    return labels(made)[QUEUE] if is_held else None


def with_roles(count):
    return jobset("s", *(Role(f"r{i}", template()) for i in range(count)))


def workload_crd(most):
    schema = {"properties": {"spec": {"properties": {"podSets": {"maxItems": most}}}}}
    body = {"spec": {"versions": [{"schema": {"openAPIV3Schema": schema}}]}}
    return cluster_object(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", "workloads.kueue.x-k8s.io", body
    )


WEB, JOB, SET = queued(deployment("web")), queued(job("j")), queued(with_roles(1))
LONE = queued(pod("lone"))


@pytest.mark.parametrize(
    "owners",
    [
        [custom("apps/v1", "ReplicaSet", {})],
        [custom("v1", "ReplicationController", {})],
        [UNKNOWN],
        [stored(job("from-before-the-opt-in"))],
        [stored(stateful_set())],
        [WEB],  # as Flink's task managers are
        [LONE],
        [stored(job("ignored-by-kueue", labels={QUEUE: "a"}), WEB), WEB],
        [stored(pod("of-a-job"), JOB), JOB],
        [stored(job("of-a-launcher"), JOB), JOB],
        [stored(custom("apps/v1", "ReplicaSet", {}), JOB), JOB],
    ],
    ids=lambda owners: "-".join(owner["kind"] for owner in owners),
)
@pytest.mark.parametrize("copied", [{}, ADMITTED])
def test_a_pod_that_no_workload_covers_is_queued_by_itself(owners, copied):
    made = admit(pod_of(owners[0], labels=copied), POLICY, *owners)
    assert (waits_in(made), labels(made)[keys.KUEUE_PRIORITY_CLASS]) == ("a", "high")
    assert not labels(made).keys() & ADMITTED.keys()


def test_an_owner_that_is_gone_or_replaced_covers_nothing():
    replaced = JOB | {"metadata": JOB["metadata"] | {"uid": "another"}}
    for objects in ([], [replaced]):
        assert waits_in(admit(pod_of(JOB, labels=ADMITTED), POLICY, *objects)) == "a"


@pytest.mark.parametrize(
    ("made", "owners"),
    [
        (pod_of(JOB), [JOB]),
        (pod_of(JOB, labels={keys.GROUP_LABEL: "g", keys.MIN_AVAILABLE: "2"}), [JOB]),
        (pod_of(job("child")), [stored(job("child"), SET), SET]),
        (pod_of(UNKNOWN, annotations={keys.KUEUE_SUSPENDING_PARENT: "deployment"}), []),
        (pod_of(custom("apps/v1", "DaemonSet", {}), labels={keys.CLASS_LABEL: "batch"}), []),
        (pod("p", labels=ADMITTED | {"sparkoperator.k8s.io/app-name": "x"}), [queued(spark())]),
        (
            pod_of(UNKNOWN, labels=ADMITTED | {"workload.codeflare.dev/appwrapper": "x"}),
            [queued(app_wrapper(job("j")))],
        ),
    ],
)
def test_a_pod_that_is_accounted_for_is_not_queued_again(made, owners):
    named = [owner | {"metadata": owner["metadata"] | {"name": "x"}} for owner in owners]
    assert admit(made, POLICY, *owners, *named) == made


def test_an_external_framework_counts_the_pods_that_it_has_admitted():
    integrations = {"frameworks": ["pod"], "externalFrameworks": ["Trainer.v1.example.com"]}
    kueue = KueueScope.read(Fields({"integrations": integrations}), "k")
    assert waits_in(admit(pod_of(UNKNOWN, labels=ADMITTED), POLICY, kueue=kueue)) is None
    assert waits_in(admit(pod_of(UNKNOWN), POLICY, kueue=kueue)) == "a"


@pytest.mark.parametrize(
    "condition",
    [
        {"kinds": ["Job"]},
        {"users": ["bob"]},
        {"frameworks": ["ray"]},
        {"labelSelector": {"matchLabels": {"a": "b"}}},
    ],
    ids=lambda condition: next(iter(condition)),
)
def test_a_rule_counts_what_it_is_meant_for_by_class_and_requests(condition):
    policy = queue_policy(rule("b", condition | {"gpu": True}, workloadPriorityClass="high"))
    for obj in (deployment("d", GPU), pod_of(UNKNOWN)):
        made = admit(obj, policy)
        assert labels(made)[QUEUE] == "b" and keys.KUEUE_PRIORITY_CLASS not in labels(made)
    assert QUEUE not in labels(admit(pod_of(UNKNOWN, template()), policy))


def test_a_rule_for_some_users_is_not_meant_for_a_namespace_that_lacks_its_queue():
    assert QUEUE not in labels(admit(job("j"), queue_policy(rule("elsewhere", {"users": ["bob"]}))))


@pytest.mark.parametrize(
    "condition",
    [{"kinds": ["Job"]}, {"users": ["bob"]}, {"labelSelector": {"matchLabels": {"free": "yes"}}}],
    ids=lambda condition: next(iter(condition)),
)
def test_an_exemption_reaches_the_pods_while_it_still_fits_them(condition):
    policy = queue_policy(rule(match=condition | {"gpu": False}), rule("a"))
    exempt = stored(admit(job("j", labels={"free": "yes"}), policy, userInfo={"username": "bob"}))
    assert QUEUE not in labels(exempt)
    assert waits_in(admit(pod_of(exempt, template()), policy, exempt)) is None
    assert waits_in(admit(pod_of(exempt, GPU), policy, exempt)) == "a"
    assert waits_in(admit(pod_of(UNKNOWN, template()), policy)) == "a"


def test_a_controller_of_any_kind_can_be_exempted():
    policy = queue_policy(rule(match={"kinds": ["Trainer"]}), rule("a"))
    replicas = stored(custom("apps/v1", "ReplicaSet", {}), UNKNOWN)
    assert {waits_in(admit(pod_of(owner), policy, replicas)) for owner in (UNKNOWN, replicas)} == {None}


@pytest.mark.parametrize(
    "obj",
    [AUTOSCALING, ray_job(shutdownAfterJobFinishes=False), spark()],
    ids=lambda obj: obj["kind"],
)
def test_the_pods_of_what_kueue_cannot_take_whole_go_to_its_queue(obj):
    owner = stored(admit(obj, POLICY, kueue=SHIPPED))
    assert QUEUE not in labels(owner) and "suspend" not in owner["spec"]
    assert admit(owner, POLICY, old=owner, kueue=SHIPPED) == owner
    assert waits_in(admit(pod_of(owner), queue_policy(rule("b")), owner, kueue=SHIPPED)) == "a"


@pytest.mark.parametrize("make", [deployment, stateful_set], ids=["Deployment", "StatefulSet"])
def test_a_controllers_pods_that_declare_a_group_are_queued_as_one(make):
    declared = template(labels={keys.GROUP_LABEL: "g", keys.MIN_AVAILABLE: "2"})
    owner = stored(admit(make("x", declared), POLICY))
    made = admit(pod_of(owner, owner["spec"]["template"]), POLICY, owner)
    assert (labels(made)[keys.MEMBER_OF], labels(made)[QUEUE]) == ("g", "a")


@pytest.mark.parametrize(
    ("obj", "objects", "kueue", "said"),
    [
        (
            job("j"),
            [queue_policy(rule("gone"))],
            EVERYTHING,
            "LocalQueue gone, which default lacks; create it",
        ),
        (
            job("j"),
            [],
            KueueScope.read(Fields({"managedJobsNamespaceSelector": {"matchLabels": {"a": "b"}}}), "k"),
            "does not manage this namespace",
        ),
        (pod("p"), [], KueueScope.read(Fields({}), "k"), "add pod to its integrations"),
        (pod("p", labels={QUEUE: "a"}), [], KueueScope.read(Fields({}), "k"), "add pod to its integrations"),
        (
            pod_of(UNKNOWN, annotations={keys.KUEUE_SUSPENDING_PARENT: "deployment"}),
            [],
            KueueScope.read(Fields({}), "k"),
            "add pod",
        ),
        (jobset("s", Role("a", template(), 2)), [], KueueScope(frozenset(["pod"])), "of use only together"),
        (
            kubeflow("PyTorchJob", "pytorchReplicaSpecs", "Master", RACK),
            [],
            KueueScope(frozenset(["pod"])),
            "would not keep to",
        ),
        (with_roles(9), [workload_crd(8)], EVERYTHING, "9 roles, and this Kueue takes 8"),
        (with_roles(19), [], EVERYTHING, "19 roles, and this Kueue takes 18"),
        (AUTOSCALING, [local_queue("default", "checked")], EVERYTHING, "Kueue takes every object"),
        (pod("p", node="n1"), [], EVERYTHING, "use a nodeSelector"),
        (pod("p", node="n1", labels={QUEUE: "a"}), [], EVERYTHING, "use a nodeSelector"),
        (deployment("d", template(nodeName="n1")), [], EVERYTHING, "use a nodeSelector"),
        (pod_of(UNKNOWN, annotations={"pod-group-name": "g"}), [], EVERYTHING, "declare the group with"),
        (pod_of(UNKNOWN, RACK), [], EVERYTHING, "declare the group with"),
        (
            deployment("d", template(labels={"scheduling.x-k8s.io/pod-group": "g"}, schedulerName="x")),
            [],
            EVERYTHING,
            "redirectSchedulers",
        ),
        (job("j", RACK, 2, **controlled_by(LONE)), [LONE], EVERYTHING, "Kueue ignores what a queued object"),
        (AUTOSCALING, [queue_policy(rule("a", topology={"required": "rack"}))], EVERYTHING, "keep to rack"),
        (
            job("j", RACK, 2, spec={"suspend": True}),
            [queue_policy(rule())],
            EVERYTHING,
            "not queued together",
        ),
    ],
)
def test_what_cannot_be_counted_is_refused_with_a_remedy(obj, objects, kueue, said):
    with pytest.raises(InputError, match=said):
        admit(obj, POLICY, *objects, kueue=kueue)


@pytest.mark.parametrize("policies", [[], [queue_policy(rule())]], ids=["no rule", "exempt"])
def test_what_no_rule_would_queue_is_not_refused(policies):
    for obj in (pod("p", node="n1"), pod_of(UNKNOWN, annotations={"pod-group-name": "g"}), with_roles(19)):
        assert QUEUE not in labels(admit(obj, *policies))


@pytest.mark.parametrize(("roles", "most"), [(9, 10), (18, 18)])
def test_a_job_may_have_as_many_roles_as_kueue_takes(roles, most):
    assert labels(admit(with_roles(roles), POLICY, workload_crd(most)))[QUEUE] == "a"


@pytest.mark.parametrize(
    ("obj", "match", "settings", "parent", "queue"),
    [
        (stateful_set(), {}, {}, keys.POD_BY_POD, "a"),
        (stateful_set(), {"kinds": ["StatefulSet"]}, {}, keys.POD_BY_POD, "a"),
        (stateful_set(labels={QUEUE: "b"}), {}, {}, keys.POD_BY_POD, "b"),
        (stateful_set("db", template(labels={QUEUE: "b"})), {}, {}, keys.POD_BY_POD, "b"),
        (stateful_set(), {}, {"topology": {"required": "rack"}}, keys.POD_BY_POD, "a"),
        (stateful_set(), {"kinds": ["StatefulSet"]}, {"topology": {"required": "rack"}}, "statefulset", "a"),
        (
            stateful_set("db", template(annotations={keys.PREFERRED_TOPOLOGY: "rack"})),
            {},
            {},
            keys.POD_BY_POD,
            "a",
        ),
        (stateful_set("db", RACK), {}, {}, "statefulset", "a"),
    ],
)
def test_a_stateful_set_is_queued_pod_by_pod_unless_it_requires_a_topology(
    obj, match, settings, parent, queue
):
    made = admit(obj, queue_policy(rule("a", match, **settings)))
    pods = made["spec"]["template"]["metadata"]
    assert (labels(made)[QUEUE], pods["annotations"][keys.KUEUE_SUSPENDING_PARENT]) == (queue, parent)
    assert pods["labels"].get(QUEUE) == (queue if parent == keys.POD_BY_POD else None)


def test_a_stateful_set_that_is_queued_pod_by_pod_gains_no_required_topology():
    with pytest.raises(InputError, match="create it again"):
        admit(stateful_set("db", RACK), POLICY, old=admit(stateful_set("db"), POLICY))


@pytest.mark.parametrize("was_served", [True, False], ids=["since the opt-in", "from before"])
def test_a_suspended_job_is_queued_when_it_is_resumed(was_served):
    paused = job("j", spec={"suspend": True})
    waiting = admit(paused, POLICY) if was_served else paused
    assert QUEUE not in labels(waiting) and admit(paused, POLICY, old=waiting) == waiting
    resumed = admit(job("j", spec={"suspend": False}), POLICY, old=waiting)
    assert (labels(resumed)[QUEUE], labels(resumed)[keys.KUEUE_PRIORITY_CLASS]) == ("a", "high")
    assert resumed["spec"] == waiting["spec"]


def test_a_resumed_job_goes_by_who_created_it():
    policy = queue_policy(rule("b", {"users": ["bob"]}), rule("a"))
    waiting = admit(job("j", spec={"suspend": True}), policy, userInfo={"username": "bob"})
    assert labels(admit(job("j"), policy, old=waiting, userInfo={"username": "ci"}))[QUEUE] == "b"


def test_a_suspended_job_is_queued_at_once_if_it_names_a_queue_or_kueue_takes_it_anyway():
    paused = job("j", spec={"suspend": True})
    assert labels(admit(job("j", spec={"suspend": True}, labels={QUEUE: "b"}), POLICY))[QUEUE] == "b"
    assert labels(admit(paused, POLICY, local_queue("default", "checked")))[QUEUE] == "a"
    assert labels(admit(paused, POLICY, kueue=KueueScope(suspends_all=True)))[QUEUE] == "a"


def test_a_copy_of_a_running_job_cannot_be_started_by_hand():
    waiting = admit(job("j", template(labels=ADMITTED)), POLICY)
    started = waiting | {"spec": waiting["spec"] | {"suspend": False}}
    assert admit(started, POLICY, old=waiting)["spec"]["suspend"] is True


@pytest.mark.parametrize(
    ("marks", "cpu", "is_refused"), [(ADMITTED, 3, True), (ADMITTED, 1, False), ({}, 3, False)]
)
def test_a_counted_pod_does_not_grow_in_place(marks, cpu, is_refused):
    def resize():
        before, after = (pod("p", template(cpu=each), labels=marks) for each in (2, cpu))
        assert admit(after, POLICY, old=before, subResource="resize") == after

    if is_refused:
        with pytest.raises(InputError, match="does not cover more cpu"):
            resize()
    else:
        resize()


def test_what_another_job_merely_owns_is_queued_as_far_as_kueue_allows():
    free = stored(job("launcher"))
    assert labels(admit(job("j", GPU, 2, **controlled_by(free)), POLICY, free))[QUEUE] == "a"
    assert QUEUE not in labels(admit(job("j", GPU, 2, **controlled_by(JOB)), POLICY, JOB))
    web = admit(deployment("d", GPU, **controlled_by(JOB)), POLICY, JOB)
    assert labels(web["spec"]["template"])[QUEUE] == "a"


@pytest.mark.parametrize(("bounds", "exempt", "counted"), [({"max": 1}, 1, 4), ({"min": 4}, 4, 1)])
def test_a_pod_is_judged_by_the_size_that_its_owner_has_now(bounds, exempt, counted):
    policy = queue_policy(rule(match={"requests": [{"name": "nvidia.com/gpu", **bounds}]}), rule("a"))
    owner = stored(admit(stateful_set("db", GPU, exempt), policy))
    scaled = owner | {"spec": owner["spec"] | {"replicas": counted}}
    assert [waits_in(admit(pod_of(owner), policy, each)) for each in (owner, scaled)] == [None, "a"]


@pytest.mark.parametrize("second", [rule("b"), rule()], ids=["another queue", "exempt"])
@pytest.mark.parametrize(
    "marks",
    [
        {"labels": {keys.GROUP_LABEL: "g", keys.MIN_AVAILABLE: "2"}},
        {"labels": {keys.KUEUE_POD_GROUP: "g"}, "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"}},
    ],
    ids=["Muster's", "Kueue's"],
)
def test_a_group_is_refused_only_once_the_rules_would_split_it(marks, second):
    policy = queue_policy(rule("a", {"gpu": True}), second)
    assert labels(admit(pod("p", **marks), policy)).get(QUEUE) == second["set"].get("localQueue")
    first = admit(pod("first", GPU, **marks), policy)
    assert labels(admit(pod("p", GPU, **marks), policy, first))[QUEUE] == "a"
    with pytest.raises(InputError, match="pod first of its group is in the queue a"):
        admit(pod("p", **marks), policy, first)


def test_a_copy_of_a_deployments_pod_is_queued_afresh():
    marks = {"labels": ADMITTED, "annotations": {keys.KUEUE_SUSPENDING_PARENT: "deployment"}}
    assert waits_in(admit(pod("debug", **marks), POLICY)) == "a"
    assert not labels(admit(pod_of(UNKNOWN, **marks), POLICY)).keys() & ADMITTED.keys()


def test_an_exempt_stateful_set_still_scales_where_kueue_has_a_default_queue():
    made = admit(stateful_set(), queue_policy(rule()), local_queue("default", "checked"))
    pods = made["spec"]["template"]
    assert (labels(pods)[QUEUE], pods["metadata"]["annotations"][keys.KUEUE_SUSPENDING_PARENT]) == (
        "default",
        keys.POD_BY_POD,
    )


def test_a_whole_stateful_set_comes_back_from_zero_only_at_its_size():
    idle = admit(stateful_set("db", RACK, 0), POLICY, old=admit(stateful_set("db", RACK, 2), POLICY))
    assert admit(stateful_set("db", RACK, 2), POLICY, old=idle)["spec"]["replicas"] == 2
    with pytest.raises(InputError, match="2 replicas or none"):
        admit(stateful_set("db", RACK, 4), POLICY, old=idle)


@pytest.mark.parametrize(
    "pods",
    [
        {"resourceClaims": [{"name": "nic", "resourceClaimTemplateName": "rdma"}]},
        {"schedulerName": "volcano"},
        {},
    ],
)
def test_a_gpu_fraction_is_refused_even_on_the_pod_of_a_queued_job(pods):
    with pytest.raises(InputError, match="a share of a GPU"):
        admit(pod_of(JOB, template(annotations={"gpu-fraction": "0.5"}, **pods)), POLICY, JOB)


@pytest.mark.parametrize(("given", "kept"), [({}, [keys.KUEUE_GATE]), (ADMITTED, [])])
def test_a_pod_in_a_rollout_loses_its_gate_only_with_its_admission(given, kept):
    def replica(pods, **labels):
        return pod_of(
            UNKNOWN,
            pods,
            labels={QUEUE: "a", **labels},
            annotations={keys.KUEUE_SUSPENDING_PARENT: "statefulset"},
        )

    waiting = replica(template(schedulingGates=[{"name": keys.KUEUE_GATE}]))
    assert gates(admit(replica(template(), **given), POLICY, old=waiting)) == kept
