"""The life of a group's Workloads, through the real Kueue."""

import json
import uuid

import pytest

from e2e.cluster.api import has_condition, manifest
from e2e.cluster.world import QUOTA
from e2e.placing import evictions, is_gated, name_of, node_of, priority, wait_check, wait_metric, wait_warning
from e2e.submitting import set_rule
from muster.api import keys
from muster.classify.groups import most_pods
from tests.builders import GPU, Role, deployment, job, node, taint, template, workload
from tests.grouped import driver, executor, member

POD_GROUPS = {"scheduling.x-k8s.io": "v1alpha1", "scheduling.volcano.sh": "v1beta1"}


def create_group(world, count, **options):
    return [world.create(member(f"p{i}", **options)) for i in range(count)]


def workload_of(world, a_pod):
    return world.get("Pod", name_of(a_pod))["metadata"]["annotations"].get(keys.KUEUE_WORKLOAD)


def wait_reserved_cpu(world, cpu):
    def reserved():
        [flavor] = world.get("ClusterQueue", world.name)["status"]["flavorsReservation"]
        return next(each["total"] for each in flavor["resources"] if each["name"] == "cpu")

    world.wait(lambda: reserved() == str(cpu), f"{cpu} CPU of quota to be in use")


@pytest.fixture
def pod_groups(world):
    """Both kinds of PodGroup, without their schemas. Gives a function that creates one."""
    for group, version in POD_GROUPS.items():
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        }
        crd = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"podgroups.{group}", spec=spec)
        crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for a test"}
        world.wait_condition("CustomResourceDefinition", name_of(world.apply(crd)), "Established")
    world.restart()  # sooner than it would look for them

    def create(group, name, **spec):
        path = f"/apis/{group}/{POD_GROUPS[group]}/namespaces/{world.namespace}/podgroups"
        world.api.request(
            "POST", path, json=manifest(f"{group}/{POD_GROUPS[group]}", "PodGroup", name, spec=spec)
        )

    return create


def test_each_dialect_makes_one_workload(world, pod_groups):
    world.add_nodes(node("n1", 8), node("n2", 8))
    set_rule(world, "moved", redirectSchedulers=["volcano"])
    old = "pod-group.scheduling.sigs.k8s.io"
    tasks = json.dumps([{"name": "Worker", "minMember": 2, "minResource": {"cpu": 1, "memory": "1Gi"}}])
    yunikorn = {"yunikorn.apache.org/task-groups": tasks, "yunikorn.apache.org/task-group-name": "Worker"}
    dialects = {
        "old": {"labels": {f"{old}/name": "old", f"{old}/min-available": "2"}},
        "new": {"labels": {"scheduling.x-k8s.io/pod-group": "new"}},
        "volcano": {"annotations": {"scheduling.k8s.io/group-name": "volcano"}, "schedulerName": "volcano"},
        "yunikorn": {"labels": {"applicationId": "yunikorn"}, "annotations": yunikorn},
    }
    for name, marks in dialects.items():
        for number in range(2):
            world.create(member(f"{name}-{number}", **marks))
    pod_groups("scheduling.x-k8s.io", "new", minMember=2)
    pod_groups("scheduling.volcano.sh", "volcano", minMember=2)

    for each in world.wait_running(None, 8):
        assert workload_of(world, each) == f"group-{name_of(each)[:-2]}"
    assert [each["spec"]["podSets"][0]["count"] for each in world.list("Workload")] == [2] * 4


def test_a_minimum_waits_for_its_pods_and_for_room_and_outlasts_being_parked(world):
    flavor = {"nodeLabels": {"pool": "gpu"}, "tolerations": [{"key": GPU, "operator": "Exists"}]}
    world.patch("ResourceFlavor", world.name, {"spec": flavor})
    world.add_nodes(node("n1", 2, labels={"pool": "gpu"}, taints=[taint(GPU)]))
    first, *_ = create_group(world, 3, minimum=3)
    world.wait(lambda: evictions(world, first), "the Workload to be parked")

    # A pod less, and the group has no claim on anything.
    world.delete("Pod", "p2")
    world.wait(lambda: not world.list("Workload"), "the Workload to go")
    assert [is_gated(each) for each in world.pods()] == [True, True]

    world.kill()
    world.create(member("p3", minimum=3))
    world.add_nodes(node("n2", 1, labels={"pool": "gpu"}, taints=[taint(GPU)]))
    world.start()
    pods = world.wait_running(None, 3)
    world.wait_condition("Workload", "group-g", "PodsReady")

    world.finish(pods[0], exit_code=1)
    world.finish(*pods[1:])
    assert "Failed" in str(world.wait_condition("Workload", "group-g", "Finished")["status"]["conditions"])
    wait_reserved_cpu(world, 0)

    # The name can be used again.
    world.wait_running(world.create(member("again", minimum=1)), 1)


def test_extras_are_under_quota_and_an_evicted_group_goes_whole(world):
    world.add_nodes(node("n1"))
    world.set_quota(QUOTA | {"cpu": 3}, preemption={"withinClusterQueue": "LowerPriority"})
    high = priority(world, 100)
    pods = create_group(world, 3)
    world.wait_running(None, 3)
    unlucky = world.create(member("p3"))
    world.wait(lambda: "insufficient" in str(world.workload(unlucky).get("status")), "p3 to lack quota")
    assert is_gated(world.get("Pod", "p3"))

    world.wait_running(world.create(job("large", template(3), labels=high)), 1)

    assert "was evicted: Parked: preempted" in wait_warning(world, pods[0], "Stopped")["message"]
    world.wait(lambda: [name_of(p) for p in world.list("Pod", keys.MEMBER_OF)] == ["p3"], "the started to go")
    world.wait(lambda: not world.list("Workload", keys.MEMBER_OF), "their Workloads to go")


def test_a_rejected_group_gives_its_quota_back_and_starts_when_it_is_reactivated(world):
    world.set_policy(waiting={"deadlineSeconds": 1})
    world.add_nodes(node("n1", 1))
    first, _ = create_group(world, 2)
    wait_warning(world, first, "Rejected")
    world.wait_condition("Workload", "group-g", "Requeued", "False")
    wait_reserved_cpu(world, 0)

    world.set_policy()
    world.add_nodes(node("n2", 1))
    world.patch("Workload", "group-g", {"spec": {"active": True}})

    world.wait_running(None, 2)


def test_a_time_limit_or_deleting_the_workload_stops_the_group(world):
    world.add_nodes(node("n1"))
    create_group(world, 3)
    world.wait_running(None, 3)
    world.delete("Workload", "group-g")
    world.wait(lambda: not world.pods() and not world.list("Workload"), "everything to go")

    set_rule(world, "brief", maximumExecutionTimeSeconds=600)
    first, _ = create_group(world, 2)
    world.wait_running(None, 2)
    # A limit short enough to wait for can run out before the pods start, and then they are not stopped.
    world.patch("Workload", "group-g", {"status": {"accumulatedPastExecutionTimeSeconds": 600}}, "status")
    assert "maximum execution time" in wait_warning(world, first, "Stopped")["message"]
    world.wait(lambda: not world.pods() and not world.list("Workload"), "everything to go")


def test_a_deployment_starts_as_a_group_and_a_replacement_takes_the_slot(world):
    world.add_nodes(node("n1", 2), node("n2", 2))
    labels = {keys.GROUP_LABEL: "web", keys.MIN_AVAILABLE: "2"}
    web = world.create(deployment("web", template(2, labels=labels), 2))
    gone, _ = world.wait_running(web, 2)

    world.delete("Pod", name_of(gone))

    world.wait(lambda: not world.get("Pod", name_of(gone)), "the pod to go")
    assert {node_of(each) for each in world.wait_running(web, 2)} == {"n1", "n2"}


def test_spark_keeps_its_slots_through_a_restart_then_grows_and_gives_back_what_it_does_not_use(world):
    world.add_nodes(node("n1", 5), node("n2", 4))
    world.apply(manifest(keys.KUEUE_API_VERSION, "LocalQueue", "default", spec={"clusterQueue": world.name}))
    app = world.create(driver("app", 3, 2))
    world.wait_running(app, 1)
    world.restart()
    rival = world.create(job("rival", template(4)))
    wait_check(world, rival, "Pending", "No room")

    # Neither Muster's labels nor Spark's get a stranger a slot.
    stranger = executor(app, 9, 2)
    del stranger["metadata"]["ownerReferences"]
    stranger["metadata"]["labels"] |= world.get("Pod", name_of(app))["metadata"]["labels"] | {
        "spark-role": "executor"
    }
    stranger["metadata"]["annotations"] = {keys.KUEUE_WORKLOAD: "group-spark-app"}
    world.wait_running(stranger := world.create(stranger), 1)
    assert workload_of(world, stranger).startswith("extra-")
    world.wait_running(own := world.create(executor(app, 1, 2)), 1)
    assert workload_of(world, own) == "group-spark-app"
    wait_metric(world, "muster_booked_slots", 2)
    assert not any(keys.KUEUE_MANAGED in each["metadata"]["labels"] for each in world.pods())

    world.delete("Pod", name_of(stranger))
    world.delete("Job", "rival")
    world.set_policy(unusedSlotSeconds=1)
    wait_reserved_cpu(world, 3)
    wait_metric(world, "muster_booked_slots", 0)

    later = [world.create(executor(app, number, 2)) for number in (2, 3, 4)]
    world.wait_running(None, 5)
    assert len({workload_of(world, each) for each in later}) == 3
    world.delete("Pod", name_of(later[0]))
    wait_reserved_cpu(world, 7)

    world.delete("Pod", name_of(app))
    world.wait(lambda: not world.pods() and not world.list("Workload"), "everything to go")


def test_kueue_reserves_quota_for_a_workload_with_the_most_owners_allowed(world):
    """The owners are of a kind that does not exist, so that they need not exist either."""
    names = [f"worker-{number:05}" for number in range(most_pods(len("worker-00000")))]
    owners = [{"apiVersion": "v1", "kind": "Pot", "name": name, "uid": str(uuid.uuid4())} for name in names]
    made = workload("large", Role("main", template()), queue=world.queue)
    made["metadata"]["ownerReferences"] = owners
    world.set_policy(waiting={"keepQuotaSeconds": 600})
    world.create(made)
    world.wait(lambda: has_condition(world.get("Workload", "large"), "QuotaReserved"), "its quota")


def test_a_volcano_pod_groups_tasks_and_topology_are_not_dropped(world, pod_groups):
    def create(name, group, task):
        notes = {"scheduling.k8s.io/group-name": group, "volcano.sh/task-spec": task}
        return world.create(member(name, annotations=notes))

    world.add_nodes(node("n1"))
    pod_groups("scheduling.volcano.sh", "tasks", minMember=2, minTaskMember={"ps": 1})
    pod_groups("scheduling.volcano.sh", "tier", minMember=1, networkTopology={"mode": "hard"})
    for name, task in (("w0", "worker"), ("w1", "worker"), ("ps", "ps")):
        create(name, "tasks", task)
    assert "networkTopology" in wait_warning(world, create("near", "tier", "worker"), "CannotPlan")["message"]
    world.wait_running(None, 3)
    owners = world.get("Workload", "group-tasks")["metadata"]["ownerReferences"]
    assert {owner["name"] for owner in owners} == {"ps", "w0"}
