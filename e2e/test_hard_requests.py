"""A hard request is kept, or the job waits and says why: on each way that leads round an ordinary plan."""

import pytest

from e2e.cluster.api import ApiError, has_condition, manifest
from e2e.cluster.kueue import DEVICE_CLASS, DEVICE_QUOTA
from e2e.cluster.objects import is_running
from e2e.cluster.programs import kueue_program
from e2e.cluster.world import LEVELS
from e2e.placing import (
    WHOLE_NODE,
    evictions,
    gpu_nodes,
    is_gated,
    name_of,
    node_of,
    per_node,
    submit,
    wait_check,
    wait_warning,
    wait_workload,
)
from e2e.submitting import set_rule
from e2e.tas import KUEUES_REQUIRED, use_tas
from muster.api import keys
from tests.builders import BLOCK, HOSTNAME, RACK, ZONE, Role, job, jobset, pod, spread, template
from tests.grouped import member
from tests.plan.harness import muster

IN_ONE_RACK = {keys.REQUIRED_TOPOLOGY: RACK}


def add_racks(world, **sizes):
    """A node's name starts with its rack's."""
    world.add_nodes(
        *(
            each
            for rack, size in sizes.items()
            for each in gpu_nodes(*(f"{rack}-{i}" for i in range(size)), zone="z", block="b", rack=rack)
        )
    )


def racks_of(pods):
    return {node_of(each).partition("-")[0] for each in pods}


def whole_nodes(name, count, annotations=None, **spec):
    return job(name, template(gpus=8, annotations=annotations, **spec), count)


def group_pod(name, annotations=None):
    """One of a group whose minimum is two. No two fit on one node."""
    labels = {keys.GROUP_LABEL: name.partition("-")[0], keys.MIN_AVAILABLE: "2"}
    return member(name, cpu=9, labels=labels, annotations=annotations)


def wait_all_running(world, pods):
    return [world.wait_running(each, 1)[0] for each in pods]


def test_claims_on_shared_devices_wait_for_a_required_rack_without_their_quota_and_others_run(world):
    add_racks(world, r1=1, r2=1)
    api, driver = "resource.k8s.io/v1", f"{world.name}.example.com"
    world.apply(manifest(api, "DeviceClass", DEVICE_CLASS, spec={}))
    for name in ("r1-0", "r2-0"):
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": driver, "allNodes": True, "pool": pool, "devices": [{"name": "channel"}]}
        world.apply(manifest(api, "ResourceSlice", f"{world.name}-{name}", spec=spec))
    devices = {"requests": [{"name": "channel", "exactly": {"deviceClassName": DEVICE_CLASS}}]}
    world.apply(manifest(api, "ResourceClaimTemplate", "imex", spec={"spec": {"devices": devices}}))
    claims = [{"name": "imex", "resourceClaimTemplateName": "imex"}]
    world.set_quota({"cpu": 2, "nvidia.com/gpu": 16, DEVICE_QUOTA: 2})

    confined = submit(world, whole_nodes("confined", 2, {KUEUES_REQUIRED: RACK}, resourceClaims=claims))
    told = wait_warning(world, confined, "CannotPlan")["message"]
    free = submit(world, whole_nodes("free", 2, resourceClaims=claims))

    assert "DRA resource claims" in told and f"required {RACK}; name one such domain" in told
    assert racks_of(world.wait_running(free, 2)) == {"r1", "r2"}
    assert not world.pods(confined)
    story = muster(
        "explain", "job/confined", "-n", world.namespace, "--kubeconfig", str(world.site.kubeconfig)
    )
    assert "name one such domain" in " ".join(story.out.split())


def test_pods_that_cannot_be_pinned_start_only_if_all_of_them_fit(world):
    add_racks(world, r1=1, r2=2)
    rule = spread(RACK, {"app": "spread"}, minDomains=2)
    spreading = template(labels={"app": "spread"}, topologySpreadConstraints=[rule])
    outside = f"{world.name}-outside"  # where the webhook gates no StatefulSet's pods
    world.add_namespace(outside, enabled=False)
    world.apply(
        manifest(keys.KUEUE_API_VERSION, "LocalQueue", "q", outside, spec={"clusterQueue": world.name})
    )
    pods = template(gpus=8, labels={"app": "set"}, annotations=IN_ONE_RACK)
    spec = {"replicas": 2, "podManagementPolicy": "Parallel", "template": pods}
    stateful = manifest(
        "apps/v1", "StatefulSet", "set", outside, spec=spec | {"selector": {"matchLabels": {"app": "set"}}}
    )
    stateful["metadata"]["labels"] = {keys.KUEUE_QUEUE: "q"}

    stateful = world.create(stateful)
    too_many = submit(world, whole_nodes("too-many", 2, nodeName="r1-0"))
    named = submit(world, job("named", template(gpus=4, nodeName="r1-0"), 2))
    spread_out = submit(world, job("spread", spreading, 6))

    assert racks_of(world.wait_running(stateful, 2)) == {"r2"}
    assert per_node(world.wait_running(named, 2)) == {"r1-0": 2}
    assert per_node(world.wait_running(spread_out, 6))["r1-0"] == 3
    wait_check(world, spread_out, "Ready", "the room is booked, but Muster does not pin")
    wait_check(world, too_many, "Pending", "No room")
    assert not world.pods(too_many)
    labels = {keys.GROUP_LABEL: "gated", keys.MIN_AVAILABLE: "6"}
    rules = [spread(RACK, labels, minDomains=2)]
    group = [world.create(member(f"p{i}", labels=labels, topologySpreadConstraints=rules)) for i in range(6)]
    assert per_node(wait_all_running(world, group))["r1-0"] == 3


def test_a_bare_pod_that_cannot_be_planned_outlasts_its_requeue(world):
    add_racks(world, r1=1)
    world.set_policy(waiting={"keepQuotaSeconds": 1})

    bare = submit(world, pod("bare", template(annotations={keys.REQUIRED_TOPOLOGY: "example.com/row"})))

    assert "example.com/row" in wait_warning(world, bare, "CannotPlan")["message"]
    world.wait(lambda: evictions(world, bare), "its quota to be taken back")
    wait_workload(world, bare, "QuotaReserved", "False")
    waiting = world.get("Pod", "bare")
    assert waiting["spec"]["schedulingGates"] and "deletionTimestamp" not in waiting["metadata"]


def test_an_elastic_job_grows_inside_its_required_rack_waits_there_for_room_and_shrinks(world):
    add_racks(world, r1=3, r2=1, r3=1)
    pods = template(gpus=8, annotations=IN_ONE_RACK)
    elastic = {keys.KUEUE_ELASTIC: "true"}
    gang = submit(world, job("gang", pods, 2, spec={"completions": 10}, annotations=elastic))
    first = {pod["metadata"]["uid"] for pod in world.wait_running(gang, 2)}

    def scale(size, answer, unfinished=1):
        def has_answer():
            slices = [found for found in world.list("Workload") if not has_condition(found, "Finished")]
            checks = [
                check for found in slices for check in found.get("status", {}).get("admissionChecks", ())
            ]
            return len(slices) == unfinished and any(answer in check["message"] for check in checks)

        world.patch("Job", "gang", {"spec": {"parallelism": size}})
        world.wait(has_answer, answer, 20)

    if kueue_program().version < "v0.19":  # its admission gate is switched off
        scale(4, "the job runs on at its present size")
    else:
        scale(4, "No room", unfinished=2)
    assert {pod["metadata"]["uid"] for pod in world.pods(gang) if not is_gated(pod)} == first

    scale(3, "Placed 3 pods")
    running = world.wait_running(gang, 3, 20)
    assert racks_of(running) == {"r1"} and first < {pod["metadata"]["uid"] for pod in running}
    assert all(pod["spec"]["nodeSelector"][HOSTNAME] == node_of(pod) for pod in running)

    world.patch("Job", "gang", {"spec": {"parallelism": 1}})
    other = world.wait_running(submit(world, whole_nodes("other", 2, IN_ONE_RACK)), 2, 20)
    (survivor,) = world.wait_running(gang, 1)
    assert racks_of(other) == {"r1"} and survivor["metadata"]["uid"] in {
        p["metadata"]["uid"] for p in running
    }
    assert not [found for found in world.list("Workload") if "schedulingStats" in found["status"]]


def test_a_queue_with_concurrent_admission_is_refused_until_it_is_held(world):
    name, policy = f"{world.name}-concurrent", {"migration": {"mode": "TryPreferredFlavors"}}
    spec = world.get("ClusterQueue", world.name)["spec"] | {"concurrentAdmissionPolicy": policy}
    try:
        world.apply(manifest(keys.KUEUE_API_VERSION, "ClusterQueue", name, spec=spec))
    except ApiError as error:
        if "concurrentAdmissionPolicy" not in str(error):
            raise
        pytest.skip("this Kueue has no concurrent admission")
    (active,) = world.wait_condition("AdmissionCheck", world.name, "Active", "False")["status"]["conditions"]
    assert active["reason"] == "ConcurrentAdmission" and f"ClusterQueue {name} has" in active["message"]
    assert active["message"].endswith(f"admits nothing new in ClusterQueue {world.name}")
    world.wait_condition("ClusterQueue", name, "Active", "False")

    world.patch("ClusterQueue", name, {"spec": {"stopPolicy": "Hold"}})
    world.wait_condition("AdmissionCheck", world.name, "Active")
    world.wait_condition("ClusterQueue", world.name, "Active")


def test_on_a_flavor_with_kueues_topology_jobs_and_groups_go_where_it_says(world):
    add_racks(world, r1=1, r2=1, r3=3)
    use_tas(world)

    group = [world.create(group_pod(f"g-{i}", {KUEUES_REQUIRED: RACK})) for i in range(2)]

    started = wait_all_running(world, group)
    (assignment,) = world.get("Workload", "group-g")["status"]["admission"]["podSetAssignments"]
    assert "topologyAssignment" in assignment and racks_of(started) == {"r3"}
    assert [each["spec"]["nodeSelector"][HOSTNAME] for each in started] == list(map(node_of, started))
    assert racks_of(world.wait_running(world.create(group_pod("g-extra")), 1)) == {"r3"}
    theirs = submit(world, whole_nodes("theirs", 2, {KUEUES_REQUIRED: RACK}))
    wait_check(world, theirs, "Ready", "by way of Kueue's topology assignment")
    kept = submit(world, job("kept", template(annotations=IN_ONE_RACK), 2))
    wait_check(world, kept, "Ready", "Placed 2 pods")
    assert [len(racks_of(world.wait_running(each, 2))) for each in (theirs, kept)] == [1, 1]


def test_the_extras_of_a_group_stay_in_its_required_rack(world):
    add_racks(world, r1=3, r2=1)
    minimum = [world.create(group_pod(f"g-{i}", IN_ONE_RACK)) for i in range(2)]
    wait_all_running(world, minimum)

    inside = world.create(group_pod("g-2", IN_ONE_RACK))
    assert racks_of(world.wait_running(inside, 1)) == {"r1"}
    beyond = world.create(group_pod("g-3", IN_ONE_RACK))

    wait_check(world, beyond, "Pending", "No room")
    assert is_gated(world.get("Pod", "g-3")) and sum(map(is_running, world.pods())) == 3


def test_a_level_that_no_node_has_is_reported_on_both_policies_and_on_the_job(world):
    add_racks(world, r1=2)
    row, to_come = "example.com/row", "example.com/pod"
    with pytest.raises(ApiError, match=r"topologyLevels\[0\]"):
        world.set_policy(topologyLevels=["not a key!"])
    shape = {"name": "new", "allocatable": {"cpu": 1}, "labels": {to_come: "p"}, "maxNodes": 1}
    world.set_policy(topologyLevels=[ZONE, BLOCK, row, to_come], provisioning={"shapes": [shape]})
    set_rule(world, "rows", topology={"required": row, "preferred": to_come})

    gang = world.create(job("gang", WHOLE_NODE, 2))

    for kind in ("PlacementPolicy", "QueuePolicy"):
        (ready,) = world.wait_condition(kind, world.name, "Ready", "False")["status"]["conditions"]
        assert ready["message"].endswith(f"no node has the label {row}") and to_come not in ready["message"]
    assert row in world.site.kubectl("get", "placementpolicy", world.name)
    assert f"no node has the label {row}" in wait_warning(world, gang, "NoRoom")["message"]
    for name in ("r1-0", "r1-1"):
        world.patch("Node", name, {"metadata": {"labels": {row: "1"}}})
    world.wait_running(gang, 2)
    for kind in ("PlacementPolicy", "QueuePolicy"):
        world.wait_condition(kind, world.name, "Ready")


def test_a_policy_that_was_stored_with_a_malformed_level_still_applies_and_is_reported(world):
    add_racks(world, r1=2)
    crd, path = (
        "placementpolicies.muster.dev",
        ("properties", "spec", "properties", "topologyLevels", "items"),
    )
    versions = world.get("CustomResourceDefinition", crd)["spec"]["versions"]
    lenient = world.get("CustomResourceDefinition", crd)["spec"]["versions"]
    level = lenient[0]["schema"]["openAPIV3Schema"]
    for step in path:
        level = level[step]
    del level["pattern"]

    def takes(*levels):
        policy = manifest(keys.API_VERSION, "PlacementPolicy", "probe", spec={"topologyLevels": levels})
        try:
            return world.create(policy, dry_run=True)
        except ApiError:
            return None

    try:
        world.patch("CustomResourceDefinition", crd, {"spec": {"versions": lenient}})
        world.wait(lambda: takes("not a key!"), "the schema without the pattern")
        world.set_policy(topologyLevels=[*LEVELS, "not a key!"])
    finally:
        world.patch("CustomResourceDefinition", crd, {"spec": {"versions": versions}})
    world.wait(lambda: not takes("not a key!"), "the schema with the pattern")
    world.patch("PlacementPolicy", world.name, {"spec": {"repairTimeoutSeconds": 31}})

    def judged():
        policy = world.get("PlacementPolicy", world.name)
        conditions = policy.get("status", {}).get("conditions", [])
        return [each for each in conditions if each["observedGeneration"] == policy["metadata"]["generation"]]

    assert "not a key!" in world.wait(judged, "the edited policy to be judged")[0]["message"]
    world.wait_running(submit(world, whole_nodes("gang", 2, IN_ONE_RACK)), 2)


def test_an_edit_to_a_suspended_job_reaches_its_plan(world):
    add_racks(world, r1=1, r2=1, r3=2)
    nowhere = template(gpus=8, nodeSelector={RACK: "r0"})
    waits_for_room = submit(world, job("selects", nowhere))
    wait_check(world, waits_for_room, "Pending", "No room")
    world.patch("Job", "selects", {"spec": {"template": {"spec": {"nodeSelector": {RACK: "r2"}}}}})
    assert racks_of(world.wait_running(waits_for_room, 1)) == {"r2"}

    world.set_quota({"cpu": 1, "nvidia.com/gpu": 8})
    waits_for_quota = submit(world, jobset("set", Role("main", template(gpus=4), 2)))
    wait_workload(world, waits_for_quota, "QuotaReserved", "False")
    roles = world.get("JobSet", name_of(waits_for_quota))["spec"]["replicatedJobs"]
    roles[0]["template"]["spec"]["template"]["spec"]["nodeSelector"] = {RACK: "r3"}
    world.patch("JobSet", "set", {"spec": {"replicatedJobs": roles}})
    world.wait(lambda: "r3" in str(world.workload(waits_for_quota)["spec"]), "the Workload to be refreshed")
    world.set_quota({"cpu": 3, "nvidia.com/gpu": 16})

    assert racks_of(world.wait_running(waits_for_quota, 2)) == {"r3"}
