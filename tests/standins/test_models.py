"""The models without Muster. The test answers the admission check itself."""

import pytest

from muster.api import keys
from muster.cache.writes import Verb, Write
from muster.standins.apiserver import ApiServer
from muster.standins.autoscaler import NodeGroup
from muster.standins.clock import Clock
from muster.standins.cluster import start_cluster
from muster.standins.kubelet import RUN_SECONDS
from muster.standins.kueue.jobs import MIN_PARALLELISM
from muster.standins.objects import condition, is_true, merged, timestamp
from tests import builders

START = 1_800_000_000.0
QUEUED = {keys.KUEUE_QUEUE: "q"}
SUSPENDED = {"suspend": True}
POOL = "example.com/pool"
NEW_NODE = builders.node("new", gpus=8, labels={POOL: "flavor"})


def whole_node(seconds=100, **spec):
    return builders.template(gpus=8, annotations={RUN_SECONDS: str(seconds)}, **spec)


class Cluster:
    def __init__(self, nodes=2, quota=16, checked=False, node_groups=(), flavors=("flavor",), **queue_spec):
        self.clock = Clock(START, lambda program: {"terminating pod": 5, "new node": 60}.get(program, 0))
        self.api = ApiServer(self.clock)
        start_cluster(self.api, node_groups)
        if checked:
            queue_spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": "check"}]}
        self.create(*(builders.resource_flavor(name, nodeLabels={POOL: name}) for name in flavors))
        self.add_queue("q", quota, flavors, **queue_spec)
        self.create(*(builders.node(f"n{n}", gpus=8, labels={POOL: "flavor"}) for n in range(nodes)))

    def add_queue(self, name, quota, flavors=("flavor",), **spec):
        queue = builders.cluster_queue(name, *flavors, **spec)
        queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][2]["nominalQuota"] = quota
        self.create(queue, builders.local_queue(name, name))

    def create(self, *objects):
        for obj in objects:
            self.api.create(obj)
        self.run()

    def submit(self, name, size=1, queue="q", least=None, **options):
        notes = least and {MIN_PARALLELISM: str(least)}
        metadata = {"labels": {keys.KUEUE_QUEUE: queue}, "annotations": notes}
        self.create(builders.job(name, whole_node(**options), size, spec=SUSPENDED, **metadata))

    def edit(self, kind, name, **spec):
        self.api.patch(kind, ("default", f"job-{name}" if kind == "Workload" else name), {"spec": spec})
        self.run()

    def given(self, name):
        (assignment,) = self.workload(name)["status"]["admission"]["podSetAssignments"]
        return assignment["count"], assignment["flavors"][builders.GPU]

    def parallelism(self, name):
        return self.api.get("Job", ("default", name))["spec"]["parallelism"]

    def run(self, seconds=0):
        self.clock.run_until(self.clock.now + seconds)

    def workload(self, name):
        return self.api.get("Workload", ("default", f"job-{name}"))

    def true(self, name):
        conditions = self.workload(name).get("status", {}).get("conditions", ())
        return {entry["type"] for entry in conditions if entry["status"] == "True"}

    def answer(self, name, state, **fields):
        check = {"name": "check", "state": state, "lastTransitionTime": timestamp(self.clock.now), **fields}
        self.api.patch("Workload", ("default", f"job-{name}"), {"status": {"admissionChecks": [check]}})
        self.run()

    def pods(self):
        return list(self.api.all("Pod").values())

    def nodes_taken(self):
        return sorted(pod["spec"]["nodeName"] for pod in self.pods() if pod["status"]["phase"] == "Running")


def test_a_write_holds_only_at_its_version_and_a_no_op_makes_none():
    api, key = ApiServer(Clock(START)), ("", "n")
    first = api.create(builders.node("n"))["metadata"]["resourceVersion"]
    cordon = Write(Verb.PATCH, "Node", key, first, {"spec": {"unschedulable": True}, "status": None})
    assert api.apply(cordon) and not api.apply(cordon)
    node = api.get("Node", key)
    assert node["spec"] == {"unschedulable": True} and node["status"]["allocatable"]
    same = {name: node[name] for name in ("apiVersion", "kind", "metadata", "spec")}
    assert api.apply(Write(Verb.REPLACE, "Node", key, node["metadata"]["resourceVersion"], same))
    assert api.get("Node", key) is node
    assert not api.apply(Write(Verb.CREATE, "Node", key, "", same))


def test_quota_goes_by_priority_and_then_age_and_passes_over_what_does_not_fit():
    cluster = Cluster()
    cluster.submit("running", 2)
    for name, size, priority in (("old", 1, 0), ("young", 1, 0), ("too-large", 3, 9), ("urgent", 1, 5)):
        cluster.run(1)
        cluster.submit(name, size, priority=priority)
    cluster.run(100)
    assert "Finished" in cluster.true("running")
    assert [name for name in ("old", "young", "too-large", "urgent") if cluster.true(name)] == [
        "old",
        "urgent",
    ]


def test_a_head_that_does_not_fit_blocks_a_strict_queue():
    cluster = Cluster(queueingStrategy="StrictFIFO")
    cluster.submit("too-large", 3)
    cluster.submit("small")
    assert cluster.true("small") == set()


def test_preemption_frees_quota_while_the_victims_pods_still_terminate():
    cluster = Cluster(preemption={"withinClusterQueue": "LowerPriority"})
    cluster.submit("older")
    cluster.run(1)
    cluster.submit("newer")
    cluster.submit("urgent", priority=5)
    assert cluster.true("newer") == {"Evicted", "Preempted", "Requeued"}
    assert cluster.true("older") == cluster.true("urgent") == {"QuotaReserved", "Admitted"}
    assert condition(cluster.pods()[-1], "PodScheduled")["reason"] == "Unschedulable"
    cluster.run(5)
    assert len(cluster.pods()) == 2 and cluster.nodes_taken() == ["n0", "n1"]


def test_an_inactive_workload_gives_its_quota_back_at_once_and_keeps_its_place():
    cluster = Cluster(quota=8)
    for name in ("oldest", "second", "third"):
        cluster.submit(name)
        cluster.run(1)
    cluster.edit("Workload", "oldest", active=False)
    assert cluster.true("oldest") == {"Evicted"} and "Admitted" in cluster.true("second")
    cluster.edit("Workload", "oldest", active=True)
    cluster.edit("Workload", "second", active=False)
    assert "Admitted" in cluster.true("oldest") and cluster.true("third") == set()


@pytest.mark.parametrize(
    ("terms", "flavor"),
    [
        ([(POOL, "NotIn", "flavor")], "second"),
        ([(POOL, "In", "second")], "second"),
        ([("other", "In", "value")], "flavor"),
        ([(POOL, "NotIn", "flavor"), ("other", "In", "value")], "flavor"),
    ],
)
def test_node_affinity_rules_a_flavor_out_only_by_its_own_labels(terms, flavor):
    cluster = Cluster(flavors=("flavor", "second"))
    terms = [{"matchExpressions": [builders.expression(*term)]} for term in terms]
    cluster.submit("a", affinity=builders.affinity(nodes=terms))
    assert cluster.given("a") == (1, flavor)


def test_an_affinity_on_the_workload_never_reaches_its_job():
    cluster, key = Cluster(flavors=("other", "flavor"), checked=True), ("default", "a")
    cluster.submit("a")
    cluster.edit("Workload", "a", active=False)
    submitted, (pod_set,) = cluster.api.get("Job", key)["spec"], cluster.workload("a")["spec"]["podSets"]
    skipping = builders.affinity(nodes=[{"matchExpressions": [builders.expression(POOL, "NotIn", "other")]}])
    edited = merged(pod_set, {"template": {"spec": {"affinity": skipping}}})
    cluster.edit("Workload", "a", active=True, podSets=[edited])
    cluster.answer("a", "Ready")
    assert cluster.given("a") == (1, "flavor") and cluster.nodes_taken() == ["n0"]
    cluster.edit("Workload", "a", active=False)
    assert cluster.api.get("Job", key)["spec"] == submitted


def test_free_quota_in_a_later_flavor_goes_before_preemption():
    cluster = Cluster(
        quota=8, flavors=("flavor", "second"), preemption={"withinClusterQueue": "LowerPriority"}
    )
    cluster.submit("low")
    cluster.submit("urgent", priority=5)
    assert (cluster.given("low"), cluster.given("urgent")) == ((1, "flavor"), (1, "second"))


@pytest.mark.parametrize(
    ("policy", "size", "admitted"),
    [
        ("Any", 1, ["older", "lender"]),
        ("Any", 2, ["older", "newer"]),  # it would have to borrow itself
        ("LowerPriority", 1, ["older", "newer"]),
        ("Never", 1, ["older", "newer"]),
    ],
)
def test_a_queue_reclaims_what_it_has_lent_and_no_more(policy, size, admitted):
    cluster = Cluster(quota=8, cohortName="all")
    cluster.add_queue("lender", 8, cohortName="all", preemption={"reclaimWithinCohort": policy})
    for name in ("older", "newer"):
        cluster.submit(name)
        cluster.run(1)
    cluster.submit("lender", size, queue="lender")
    assert [name for name in ("older", "newer", "lender") if "Admitted" in cluster.true(name)] == admitted


def test_a_partial_job_runs_with_the_pods_that_have_quota_and_has_all_again_once_stopped():
    cluster = Cluster()
    cluster.submit("a", 4, least=1)
    assert (cluster.given("a"), cluster.parallelism("a"), len(cluster.pods())) == ((2, "flavor"), 2, 2)
    cluster.edit("Workload", "a", active=False)
    assert cluster.parallelism("a") == 4


def test_a_partial_job_that_is_admitted_again_with_its_remaining_pods_is_stopped_only_at_its_full_size():
    cluster = Cluster(nodes=3, quota=32)
    cluster.submit("a", 4, least=1, seconds=10)  # its fourth pod starts when the others have ended
    cluster.run(11)
    for active in (False, True, False):
        cluster.edit("Workload", "a", active=active)
    cluster.run(1)
    assert cluster.parallelism("a") == 1 and {"Evicted", "QuotaReserved"} <= cluster.true("a")

    cluster.edit("Job", "a", suspend=True)
    assert "QuotaReserved" in cluster.true("a")
    cluster.edit("Job", "a", parallelism=4)
    assert "QuotaReserved" not in cluster.true("a")
    assert keys.KUEUE_PODSET not in str(cluster.api.get("Job", ("default", "a"))["spec"]["template"])


@pytest.mark.parametrize("is_active", [False, True])
def test_a_workload_follows_its_lowered_job_unless_it_has_quota(is_active):
    cluster = Cluster(quota=32, checked=True)
    cluster.submit("a", 4, least=1)
    cluster.edit("Workload", "a", active=is_active)
    uid = cluster.workload("a")["metadata"]["uid"]
    cluster.edit("Job", "a", parallelism=3)
    workload = cluster.workload("a")
    assert (workload["spec"]["podSets"][0]["count"], workload["spec"].get("active", True)) == (3, is_active)
    assert (workload["metadata"]["uid"] == uid) != is_active


def test_a_delayed_retry_keeps_the_quota_until_the_delay_is_over_and_leaves_the_updates():
    cluster = Cluster(checked=True)
    cluster.submit("a")
    assert cluster.true("a") == {"QuotaReserved"} and not cluster.pods()
    updates = [{"name": "main", "nodeSelector": {keys.HOSTNAME: "n1"}}]
    cluster.answer("a", "Ready", podSetUpdates=updates)
    assert cluster.nodes_taken() == ["n1"]
    cluster.answer("a", "Retry", podSetUpdates=updates, requeueAfterSeconds=20)
    cluster.run(19)
    assert cluster.true("a") == {"QuotaReserved", "Admitted"}
    cluster.run(10)
    assert cluster.true("a") == {"QuotaReserved", "Requeued"} and not cluster.pods()
    (check,) = cluster.workload("a")["status"]["admissionChecks"]
    assert (check["state"], check["retryCount"], check["podSetUpdates"]) == ("Pending", 1, updates)
    assert "nodeSelector" not in cluster.api.get("Job", ("default", "a"))["spec"]["template"]["spec"]


@pytest.mark.parametrize(("state", "reached"), [("Retry", set()), ("Ready", {"QuotaReserved", "Admitted"})])
def test_an_answer_that_is_given_without_quota_stands(state, reached):
    cluster = Cluster(quota=8, checked=True)
    cluster.submit("first")
    cluster.submit("second")
    cluster.answer("second", state)
    cluster.answer("first", "Rejected")
    assert cluster.workload("first")["spec"]["active"] is False and cluster.true("first") == {"Evicted"}
    assert cluster.true("second") == reached


def test_an_update_that_clashes_with_the_template_finishes_the_workload():
    cluster = Cluster(checked=True)
    cluster.submit("a", nodeSelector={keys.HOSTNAME: "n0"})
    cluster.answer("a", "Ready", podSetUpdates=[{"name": "main", "nodeSelector": {keys.HOSTNAME: "n1"}}])
    assert condition(cluster.workload("a"), "Finished")["reason"] == "FailedToStart"


def test_a_jobset_gives_back_the_quota_of_a_role_that_is_done_and_takes_all_with_it():
    cluster = Cluster()
    roles = builders.Role("short", whole_node(10)), builders.Role("long", whole_node(50))
    cluster.create(builders.jobset("set", *roles, spec=SUSPENDED, labels=QUEUED))
    cluster.submit("next", seconds=10)
    cluster.run(20)
    assert "Finished" in cluster.true("next")
    cluster.run(30)
    assert is_true(cluster.api.get("Workload", ("default", "jobset-set")), "Finished")
    cluster.api.delete("JobSet", ("default", "set"))
    cluster.run()
    assert [len(cluster.api.all(kind)) for kind in ("Job", "Workload", "Pod")] == [1, 1, 1]


def test_the_pod_of_a_node_that_has_gone_is_replaced():
    cluster = Cluster()
    cluster.submit("a")
    cluster.api.delete("Node", ("", "n0"))
    cluster.run()
    assert cluster.nodes_taken() == ["n1"]


def test_the_scheduler_heeds_gates_cordons_and_nominations():
    cluster = Cluster()
    cluster.api.patch("Node", ("", "n1"), {"spec": {"unschedulable": True}})
    cluster.create(builders.pod("gated", whole_node(schedulingGates=[{"name": "gate"}])))
    cluster.create(*(builders.pod(name, whole_node()) for name in ("first", "second", "third")))
    cluster.api.patch("Pod", ("default", "third"), {"status": {"nominatedNodeName": "n0"}})
    cluster.run(100)
    assert [pod["status"]["phase"] for pod in cluster.pods()] == [
        "Pending",
        "Succeeded",
        "Pending",
        "Running",
    ]


def test_the_autoscaler_adds_nodes_up_to_its_limit_and_removes_idle_ones():
    cluster = Cluster(nodes=0, quota=24, node_groups=[NodeGroup(NEW_NODE, 2, 30)])
    cluster.submit("a", 3)
    cluster.run(60)
    assert cluster.nodes_taken() == ["new-1", "new-2"]
    cluster.run(300)
    assert "Finished" in cluster.true("a") and not cluster.api.all("Node")


def request(cluster, name, *pod_sets):
    """Each podSet is a template and a count. Gives a function for the reasons of its conditions."""
    entries = []
    for i, (pod_template, count) in enumerate(pod_sets):
        cluster.create(
            builders.namespaced_object("v1", "PodTemplate", f"{name}{i}", {"template": pod_template})
        )
        entries.append({"podTemplateRef": {"name": f"{name}{i}"}, "count": count})
    cluster.create(
        builders.namespaced_object("v1", "ProvisioningRequest", name, {"spec": {"podSets": entries}})
    )
    cluster.run(60)
    return lambda: [
        entry["reason"]
        for entry in cluster.api.get("ProvisioningRequest", ("default", name))["status"]["conditions"]
    ]


@pytest.mark.parametrize(
    ("pods", "reason", "nodes"), [(3, "CapacityIsProvisioned", 3), (4, "CapacityIsNotFound", 1)]
)
def test_a_provisioning_request_is_met_whole_or_not_at_all(pods, reason, nodes):
    cluster = Cluster(nodes=1, node_groups=[NodeGroup(NEW_NODE, 2)])
    assert request(cluster, "r", (whole_node(), pods))() == [reason]
    assert len(cluster.api.all("Node")) == nodes


def test_a_request_that_needs_two_node_groups_is_not_met():
    groups = [NodeGroup(builders.node(name, labels={"type": name}), 2) for name in "ab"]
    cluster = Cluster(nodes=0, node_groups=groups)
    pod_sets = [(builders.template(nodeSelector={"type": name}), 1) for name in "ab"]
    assert request(cluster, "both", *pod_sets)() == ["CapacityIsNotFound"]
    assert request(cluster, "one", pod_sets[1])() == ["CapacityIsProvisioned"]


def test_a_requests_nodes_are_booked_for_ten_minutes():
    cluster = Cluster(nodes=0, node_groups=[NodeGroup(NEW_NODE, 1, idle_seconds=30)])
    first, second = (request(cluster, name, (whole_node(), 1)) for name in ("first", "second"))
    cluster.run(470)
    assert (first(), second(), len(cluster.api.all("Node"))) == (
        ["CapacityIsProvisioned"],
        ["CapacityIsNotFound"],
        1,
    )
    cluster.run(130)
    assert "CapacityReservationTimeExpired" in first() and second() == ["CapacityIsProvisioned"]
