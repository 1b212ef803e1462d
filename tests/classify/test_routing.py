import pytest

from muster.classify.audit import missing_queues, problems_of
from muster.classify.kueue import KueueScope
from muster.classify.routing import route
from muster.classify.rules import Submitter
from muster.model.fields import Fields
from tests.builders import deployment, expression, job, namespace, pod, template
from tests.classify.directories import directory
from tests.classify.manifests import queue_policy, rule, spark
from tests.plan import devices

CLASS, QUEUE = "muster.dev/class", "kueue.x-k8s.io/queue-name"
ALICE = Submitter("alice", ("ml",))


def routed(obj, *objects, **options):
    return route(obj, "default", ALICE, directory(*objects, **options))


@pytest.mark.parametrize(
    ("field", "hit", "miss"),
    [
        ("classes", ["batch"], ["service"]),
        ("frameworks", ["none"], ["ray"]),
        ("kinds", ["Job"], ["JobSet"]),
        ("gpu", True, False),
        ("requests", [{"name": "cpu", "min": 6, "max": "6000m"}], [{"name": "cpu", "max": 5}]),
        ("requests", [{"name": "nvidia.com/gpu"}], [{"name": "memory"}]),
        ("requests", [{"name": "memory", "max": 0}], [{"name": "cpu", "min": 7}]),
        ("namespaces", ["x", "default"], ["x"]),
        ("namespaceSelector", {"matchLabels": {"team": "ml"}}, {"matchLabels": {"team": "web"}}),
        (
            "labelSelector",
            {"matchExpressions": [expression("tier", "Exists")]},
            {"matchLabels": {"tier": "2"}},
        ),
        ("users", ["alice"], ["bob"]),
        ("groups", ["ml"], ["web"]),
    ],
)
def test_the_first_matching_rule_wins(field, hit, miss):
    obj = job("j", template(cpu=2, gpus=1), 3, labels={"tier": "1"})
    assert routed(obj, queue_policy(rule("a", {field: hit}), rule("b"))).queue == "a"
    assert routed(obj, queue_policy(rule("a", {field: miss}), rule("b"))).queue == "b"


@pytest.mark.parametrize(
    ("device_class", "queue"),
    [
        (devices.device_class("gpu.nvidia.com"), "a"),
        (devices.device_class("h100", "device.driver == 'gpu.nvidia.com'"), "a"),
        (devices.device_class("fast", "true", extended="nvidia.com/gpu"), "a"),
        (devices.device_class("rdma", "device.attributes['dra.net'].near == 'gpu'"), "b"),
    ],
)
def test_a_claim_is_for_a_gpu_by_its_device_class(device_class, queue):
    claim = devices.claim_template("chips", devices.request(of=device_class["metadata"]["name"]))
    policy = queue_policy(rule("a", {"gpu": True}), rule("b"))
    assert routed(job("j", devices.claiming("chips")), policy, claim, device_class).queue == queue


def test_policies_are_tried_in_name_order():
    found = routed(job("j"), queue_policy(rule("b"), name="z"), queue_policy(rule("a"), name="m"))
    assert (found.queue, found.rule) == ("a", "m/r1")


def test_a_chosen_queue_is_kept_and_does_not_escape_the_time_limit():
    found = routed(job("j", labels={QUEUE: "b"}), queue_policy(rule("gone", maximumExecutionTimeSeconds=9)))
    assert (found.queue, found.settings.maximum_execution_time_seconds, found.warnings) == ("b", 9, ())


@pytest.mark.parametrize(
    ("claim", "allowed", "queue", "warned"),
    [
        ("service", None, "b", True),
        ("service", ["service"], "a", False),
        ("system", None, "b", True),
        ("x", None, "b", True),
    ],
)
def test_a_class_label_wins_only_where_the_policy_allows(claim, allowed, queue, warned):
    spec = {"allowedClassLabels": allowed} if allowed else {}
    policy = queue_policy(rule("a", {"classes": ["service"]}), rule("b"), **spec)
    for obj in (job("j", labels={CLASS: claim}), job("j", template(labels={CLASS: claim}))):
        found = routed(obj, policy)
        assert (found.queue, bool(found.warnings)) == (queue, warned)


def test_another_teams_policy_does_not_restrict_labels():
    found = routed(job("j", labels={CLASS: "service"}), queue_policy(rule("a", {"namespaces": ["other"]})))
    assert (found.classification.workload_class, found.warnings) == ("service", ())


def test_kueues_configuration_says_what_it_manages():
    def queue(obj, **configuration):
        return routed(obj, queue_policy(rule("a")), kueue=KueueScope.read(Fields(configuration), "k")).queue

    assert (queue(job("j")), queue(pod("p"))) == ("a", "")
    assert queue(spark(), integrations={"frameworks": ["sparkoperator.k8s.io/sparkapplication"]}) == "a"
    assert queue(job("j"), managedJobsNamespaceSelector={"matchLabels": {"team": "web"}}) == ""


def test_a_missing_priority_class_is_not_named():
    found = routed(job("j"), queue_policy(rule("a", podPriorityClass="gone", workloadPriorityClass="high")))
    assert (found.settings.pod_priority_class, found.settings.workload_priority_class) == (None, "high")
    assert "PriorityClass gone" in found.warnings[0]


@pytest.mark.parametrize(
    ("rules", "wanted"),
    [
        ([rule("a", {"gpu": True}, podPriorityClass="high"), rule("b")], []),
        ([rule("a", {"users": ["u"]}), rule("b", {"users": ["u"], "groups": ["g"]})], []),
        ([rule("a"), rule("b", {"classes": ["batch"]})], ["r2: it is never reached, because rule r1"]),
        ([rule("x")], ["r1: the LocalQueue x is missing in default"]),
        ([rule(workloadPriorityClass="x")], ["r1: the WorkloadPriorityClass x does not exist"]),
        ([rule(match={"namespaces": ["x"]})], ["r1: no namespace labelled"]),
        ([rule(match={"kinds": ["Jobs"], "frameworks": ["sprak"]})], ["r1: Jobs is not", "r1: sprak is not"]),
        ([rule(match={"requests": [{"name": "cpu", "min": 2, "max": "1500m"}]})], ["r1: the min of cpu"]),
    ],
)
def test_problems_of_a_policy(rules, wanted):
    cluster = directory(queue_policy(*rules))
    found = problems_of(cluster.policies[0], cluster)
    assert len(found) == len(wanted)
    assert all(problem.startswith(f"rule {start}") for problem, start in zip(found, wanted, strict=True))


def test_queues_are_created_only_where_opted_in_and_for_a_real_cluster_queue():
    rules = [
        rule(q) | {"createLocalQueue": {"clusterQueue": c}}
        for q, c in (("a", "tas"), ("c", "tas"), ("d", "typo"))
    ]
    assert missing_queues(directory(queue_policy(*rules), namespace("other"))) == {("default", "c"): "tas"}


def test_a_policy_is_hidden_by_the_rules_of_an_earlier_one_together():
    first = queue_policy(rule("a", {"classes": ["service"]}), rule("a", {"classes": ["batch"]}), name="a")
    cluster = directory(first, queue_policy(rule("b", {"namespaces": ["default"]}), name="z"))
    assert [problems_of(policy, cluster) for policy in cluster.policies] == [
        [],
        ["rule r1: it is never reached, because rules a/r1 and a/r2 match all that it does"],
    ]


@pytest.mark.parametrize(("allowed", "wanted"), [(["batch"], ("service", "a")), (["system"], ("system", ""))])
def test_a_critical_priority_is_a_claim_like_a_label(allowed, wanted):
    obj = deployment("d", template(priorityClassName="system-cluster-critical"))
    found = routed(obj, queue_policy(rule("a"), allowedClassLabels=allowed))
    assert (found.classification.workload_class, found.queue) == wanted


@pytest.mark.parametrize(("replicas", "warnings"), [(1, 0), (2, 1)])
def test_a_deployment_is_told_that_a_required_level_does_not_tie_its_replicas(replicas, warnings):
    web = deployment("d", template(annotations={"muster.dev/required-topology": "rack"}), replicas)
    found = routed(web, queue_policy(rule("a")))
    assert (found.queue, sum("each replica alone" in each for each in found.warnings)) == ("a", warnings)
