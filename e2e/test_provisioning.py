"""Orders for nodes and placeholder pods on the real cluster. The tests play the autoscaler."""

import pytest

from e2e.cluster.api import manifest
from e2e.cluster.objects import is_running
from e2e.cluster.world import FOREIGN, WORLD_LABEL
from e2e.placing import (
    WHOLE_NODE,
    create_pods,
    evictions,
    gpu_nodes,
    manual_job,
    name_of,
    node_of,
    occupy,
    per_node,
    planned,
    stops,
    submit,
    use_checks,
    wait_check,
)
from muster.api import keys
from tests.builders import GPU, condition, deployment, job, node, pod, taint, template
from tests.grouped import driver, executor

REQUEST, PODS = "ProvisioningRequest", "PlaceholderPods"
SIZE = "example.com/size"
HALF_NODE = template(gpus=4)


@pytest.fixture(autouse=True)
def _local_only(all_kinds):
    """Only the local cluster has the ProvisioningRequest CRD."""


def shape(world, name, cost=1, **allocatable):
    labels = {WORLD_LABEL: world.name, SIZE: name}
    allocatable = allocatable or {"cpu": 16, GPU: 8}
    return {"name": name, "allocatable": allocatable, "labels": labels, "cost": cost, "maxNodes": 50}


def provision(world, method, *shapes, **settings):
    settings = {"method": method, "shapes": list(shapes), "gatherSeconds": 0} | settings
    world.set_policy(provisioning=settings)


def ours(world, *kinds):
    kinds = kinds or ("Pod", "PodTemplate", REQUEST)
    return [obj for kind in kinds for obj in world.api.list(kind, keys.PLACEHOLDER_NAMESPACE)]


def wait_tidy(world):
    world.wait(lambda: not ours(world), "the placeholder namespace to be empty")


def answer(world, request, kind, message="", **status):
    status["conditions"] = [condition(kind) | {"message": message}]
    world.api.patch(REQUEST, name_of(request), {"status": status}, request["metadata"]["namespace"], "status")


def is_unschedulable(a_pod):
    conditions = a_pod["status"].get("conditions", [])
    return any((c["type"], c.get("reason")) == ("PodScheduled", "Unschedulable") for c in conditions)


def karpenter_would_provision(a_pod):
    is_free = not (node_of(a_pod) or a_pod["status"].get("nominatedNodeName"))
    return is_unschedulable(a_pod) and is_free and not a_pod["metadata"].get("ownerReferences")


def wait_pending(world, count):
    def reached():
        pods = list(filter(karpenter_would_provision, ours(world, "Pod")))
        return pods if len(pods) == count else None

    return world.wait(reached, f"{count} pending pods")


def wait_placeholders(world, **bound):
    world.wait(lambda: per_node(ours(world, "Pod")) == bound, f"placeholders on {bound}")


def bypasser(world, name="bypasser", **requests):
    """A pod of another namespace that no queue has seen, once kube-scheduler has turned it down."""
    namespace = f"{world.name}-other"
    world.add_namespace(namespace, enabled=False)
    pod_template = template(**requests, nodeSelector={WORLD_LABEL: world.name})
    world.create(pod(name, pod_template, namespace=namespace))
    world.wait(lambda: is_unschedulable(world.api.get("Pod", name, namespace)), f"{name} to be refused")
    return lambda: node_of(world.api.get("Pod", name, namespace))


def test_n8_one_large_node_is_asked_for_and_all_jobs_start_on_it(world):
    shapes = [shape(world, f"c{cpu}", cpu, cpu=cpu) for cpu in (4, 16, 64)]
    # The window must not close on a busy machine before all have come, so the test closes it.
    provision(world, REQUEST, *shapes, gatherSeconds=3600)
    jobs = [submit(world, job(f"j{i}", template(2))) for i in range(32)]
    for each in jobs:
        wait_check(world, each, "Pending", "gathering")
    provision(world, REQUEST, *shapes)

    (request,) = world.wait(lambda: ours(world, REQUEST), "a ProvisioningRequest")
    (pod_template,) = ours(world, "PodTemplate")
    assert request["spec"]["podSets"] == [{"podTemplateRef": {"name": name_of(pod_template)}, "count": 1}]
    spec = pod_template["template"]["spec"]
    assert (spec["nodeSelector"][SIZE], spec["containers"][0]["resources"]) == (
        "c64",
        {"requests": {"cpu": "64"}},
    )
    wait_check(world, jobs[-1], "Pending", "waiting for new nodes (1 x c64)")
    answer(world, request, "Provisioned")
    world.add_nodes(node("big", 64, labels={SIZE: "c64"}))

    assert per_node(world.wait_running(None, 32)) == {"big": 32}
    assert {evictions(world, each) for each in jobs} == {0}
    wait_tidy(world)


@pytest.mark.parametrize("taker", ["any pod", "a pod of the later order"])
def test_pending_pods_ask_for_nodes_outlast_a_restart_and_make_way(world, taker):
    taints = [taint("dedicated", "gpu")]
    provision(world, PODS, shape(world, "gpu") | {"taints": taints})
    tolerant = template(gpus=8, tolerations=[{"key": "dedicated", "operator": "Exists"}])
    first = submit(world, job("first", tolerant))
    wait_check(world, first, "Pending", "(1 x gpu)")
    (oldest,) = wait_pending(world, 1)
    second = submit(world, job("second", tolerant, 2))
    uids = {each["metadata"]["uid"] for each in wait_pending(world, 3)}

    world.kill()
    if taker == "any pod":
        world.start()
    else:
        world.api.delete("Pod", name_of(oldest), keys.PLACEHOLDER_NAMESPACE)
    world.add_nodes(*gpu_nodes("n1", labels={SIZE: "gpu"}, taints=taints))
    if taker != "any pod":
        world.wait(lambda: any(map(node_of, ours(world, "Pod"))), "a placeholder on n1")
        world.start()
    world.wait_running(first, 1)
    wait_check(world, second, "Pending", "(2 x gpu)")
    # kube-scheduler may have given n1 to a pod of the later order. Only that one is new.
    assert uids & {each["metadata"]["uid"] for each in wait_pending(world, 2)}
    world.wait(lambda: any("progress" in name_of(t) for t in ours(world, "PodTemplate")), "n1 on record")
    world.restart()
    world.add_nodes(*gpu_nodes("n2", "n3", labels={SIZE: "gpu"}, taints=taints))

    assert per_node(world.wait_running(second, 2)) == {"n2": 1, "n3": 1}
    wait_tidy(world)


def test_a_failed_order_and_one_that_times_out_are_cleaned_up(world):
    shapes = shape(world, "spot"), shape(world, "dear", 3)
    provision(world, REQUEST, *shapes)
    gang = submit(world, job("gang", WHOLE_NODE))
    (request,) = world.wait(lambda: ours(world, REQUEST), "a ProvisioningRequest")
    provision(world, REQUEST, *shapes, timeoutSeconds=1)

    answer(world, request, "Failed", "out of stock")

    wait_check(world, gang, "Pending", "the order for 1 x dear failed")
    wait_tidy(world)


def test_an_unpinned_gangs_own_pods_bring_the_nodes(world):
    provision(world, "AdmitUnpinned")
    gang = submit(world, job("gang", WHOLE_NODE, 2))

    wait_check(world, gang, "Ready", "Passed through unpinned: no room was found")
    world.wait(lambda: sum(map(is_unschedulable, world.pods(gang))) == 2, "two pending pods")
    world.add_nodes(*gpu_nodes("n1", "n2"))

    world.wait_running(gang, 2)
    assert ours(world) == []


def test_a_service_replica_gets_to_its_node_without_a_pin(world):
    """By itself, kube-scheduler would take the emptier node."""
    provision(world, "AdmitUnpinned")
    world.add_nodes(node("roomy", 64), node("quiet", 4))
    world.wait_running(submit(world, job("batch", template(8))), 1)

    service = world.create(deployment("web", template(2)))

    (replica,) = world.wait_running(service, 1)
    assert [node_of(replica)] == planned(world, replica) == ["quiet"]
    assert (replica["spec"]["nodeSelector"], "affinity" in replica["spec"]) == (
        {WORLD_LABEL: world.name},
        False,
    )


def test_kueues_own_provisioning_check_goes_first_and_its_selector_is_honoured(world):
    provision(world, REQUEST, shape(world, "gpu"))
    theirs, selector = f"{world.name}-kueue", {"key": SIZE, "valueFromProvisioningClassDetail": "size"}
    config = {"provisioningClassName": "example.com", "podSetUpdates": {"nodeSelector": [selector]}}
    world.apply(manifest(keys.KUEUE_API_VERSION, "ProvisioningRequestConfig", theirs, spec=config))
    parameters = {"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": theirs}
    spec = {"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters}
    world.apply(manifest(keys.KUEUE_API_VERSION, "AdmissionCheck", theirs, spec=spec))
    use_checks(world, world.name, theirs)
    world.add_nodes(*gpu_nodes("old1", "old2"))

    gang = submit(world, job("gang", WHOLE_NODE, 2))
    (request,) = world.wait(lambda: world.list(REQUEST), "Kueue's ProvisioningRequest")
    wait_check(world, gang, "Pending", f"Waiting for AdmissionCheck {theirs}")
    answer(world, request, "Provisioned", provisioningClassDetails={"size": "gpu"})
    message = wait_check(world, gang, "Pending", "No room")["message"]
    assert ("gathering" in message, "new nodes" in message, ours(world)) == (False, False, [])
    world.add_nodes(*gpu_nodes("new1", "new2", labels={SIZE: "gpu"}))

    assert set(per_node(world.wait_running(gang, 2))) == set(planned(world, gang)) == {"new1", "new2"}


def test_placeholders_collect_a_held_node_and_give_it_to_backfill_and_then_the_gang(world):
    world.add_nodes(*gpu_nodes("n1"))
    world.set_policy(placeholders={"defend": True}, holds={"afterSeconds": 0})
    limit = keys.KUEUE_MAX_EXECUTION
    first, second = (submit(world, job(name, HALF_NODE, labels={limit: "600"})) for name in ("a", "b"))
    world.wait_running(None, 2)
    gang = submit(world, job("gang", WHOLE_NODE))
    world.wait(
        lambda: [p for p in ours(world, "Pod") if p["status"].get("nominatedNodeName")], "a placeholder"
    )
    node_of_bypasser = bypasser(world, gpus=4)

    world.finish(*world.pods(first))
    short = submit(world, job("short", HALF_NODE, labels={limit: "60"}))
    world.wait_running(short, 1)
    world.wait(lambda: [p for p in ours(world, "Pod") if p["status"].get("nominatedNodeName")], "its return")
    world.finish(*world.pods(short), *world.pods(second))

    pods = world.wait_running(gang, 1)
    assert (node_of_bypasser(), stops(world, gang)) == (None, 0)
    wait_tidy(world)
    world.finish(*pods)
    world.wait(node_of_bypasser, "the bypasser to get the node that it wanted all along")


def test_placeholders_keep_the_slots_of_sparks_executors_and_go_with_the_driver(world):
    world.add_nodes(node("small", 2), node("n1", 8), node("n2", 8))
    world.set_policy(placeholders={"defend": True})
    app = world.create(driver("app", executors=2, executor_cpu=8))
    wait_placeholders(world, n1=1, n2=1)
    node_of_bypasser = bypasser(world, cpu=8)

    (first,) = world.wait_running(world.create(executor(app, 1, 8)), 1)

    wait_placeholders(world, **dict.fromkeys({"n1", "n2"} - {node_of(first)}, 1))
    assert node_of_bypasser() is None
    world.kill()
    world.finish(app)
    world.start()
    wait_tidy(world)


def test_a_placeholder_goes_before_a_pod_that_could_preempt_its_neighbour(world):
    world.add_nodes(*gpu_nodes("n1", "n2"))
    world.set_policy(placeholders={"defend": True})
    world.apply(manifest("scheduling.k8s.io/v1", "PriorityClass", world.name, value=1000))
    gang = submit(world, manual_job("gang", template(gpus=4, ports=[80], priorityClassName=world.name), 2))
    create_pods(world, gang, [0])
    later = planned(world, gang)[1]
    wait_placeholders(world, **{later: 1})
    neighbour = occupy(world, later, gpus=4)
    # Among equals, kube-scheduler preempts the pod that started last.
    world.patch("Pod", name_of(neighbour), {"status": {"startTime": "2100-01-01T00:00:00Z"}}, "status")

    create_pods(world, gang, [1])

    world.wait_running(gang, 2)
    assert [name_of(each) for each in world.pods(neighbour) if is_running(each)] == [name_of(neighbour)]
    wait_tidy(world)


def test_a_tenants_pod_with_the_placeholder_label_still_counts(world):
    world.add_nodes(*gpu_nodes("n1"))
    lookalike = world.create(
        pod("lookalike", WHOLE_NODE, node="n1", labels=FOREIGN | {keys.PLACEHOLDER: "slot"})
    )
    world.wait_running(lookalike, 1)

    wait_check(world, submit(world, job("gang", WHOLE_NODE)), "Pending", "No room")
