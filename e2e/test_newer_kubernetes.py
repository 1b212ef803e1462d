"""Kubernetes' own PodGroups and the features that nodes declare, on a cluster with their gates on."""

import os

import pytest

from e2e.administering import doctor
from e2e.cluster.api import manifest
from e2e.cluster.local import local_cluster, run_folder, start_muster
from e2e.cluster.programs import kubernetes_version
from e2e.cluster.world import QUOTA
from e2e.placing import name_of, node_of
from muster.api import keys
from tests.builders import HOSTNAME, ZONE, job, node, pod, spread, template
from tests.grouped import member
from tests.plan.test_declared_features import CASES, NODES

API = "scheduling.k8s.io/v1beta1"
GATES = ("GenericWorkload", "WorkloadWithJob", "UserNamespacesHostNetworkSupport", "VolumeBindMountOptions")
NAMED = {"schedulingGroup": {"podGroupName": "pg"}}

pytestmark = [
    pytest.mark.compat,
    pytest.mark.skipif(bool(os.environ.get("MUSTER_E2E_KIND")), reason="it starts its own cluster"),
    pytest.mark.skipif(int(kubernetes_version().split(".")[1]) < 37, reason="it needs Kubernetes 1.37"),
]


@pytest.fixture(scope="module")
def cluster():
    gates = "--feature-gates=" + ",".join(f"{gate}=true" for gate in GATES)
    served = f"--runtime-config={API}=true"
    with (
        run_folder() as folder,
        local_cluster(folder, server_flags=[gates, served], controller_flags=[gates]) as site,
    ):
        yield site, start_muster(site)


def gang(least):
    return {"schedulingPolicy": {"gang": {"minCount": least}}}


def add_pod_group(world, least):
    path = f"/apis/{API}/namespaces/{world.namespace}/podgroups"
    world.api.request("POST", path, json=manifest(API, "PodGroup", "pg", spec=gang(least)))


def waves_of(world):
    [placement] = world.list("Placement")
    return set(placement["spec"]["podSets"][0].get("waves") or [0])


def test_the_doctor_knows_this_version(world):
    assert "kubernetes" not in doctor(world.site.kubeconfig)[1]


def test_bare_pods_start_although_one_beyond_the_minimum_has_no_quota(world):
    world.set_quota(QUOTA | {"cpu": 2})
    world.add_nodes(node("n1", 1), node("n2", 1), node("n3", 1))
    for number in range(3):
        world.apply(member(f"p{number}", labels={}, **NAMED))
    add_pod_group(world, 2)
    first = world.wait_running(None, 2)
    assert {each["metadata"]["annotations"][keys.KUEUE_WORKLOAD] for each in first} == {"group-pg"}
    world.wait(lambda: len(world.list("Workload")) == 2, "the third pod to be queued")
    world.apply(member("p0", labels={}, **NAMED))
    world.finish(*first)
    world.wait(lambda: node_of(world.get("Pod", "p2")), "the third pod to be bound")


def test_a_jobs_pods_keep_their_pod_group_and_are_pinned(world):
    world.add_nodes(*(node(f"n{number}", gpus=8) for number in range(3)))
    add_pod_group(world, 3)
    for each in world.wait_running(world.apply(job("train", template(gpus=8, **NAMED), 3)), 3):
        assert each["spec"]["schedulingGroup"] == NAMED["schedulingGroup"]
        assert each["spec"]["nodeSelector"][HOSTNAME] == node_of(each)


@pytest.mark.parametrize("by_job_controller", [False, True])
def test_a_plan_in_waves_starts_whole(world, by_job_controller):
    world.add_nodes(node("a1", zone="a"), node("b1", zone="b"))
    rule = spread(ZONE, {"app": "x"}, nodeAffinityPolicy="Ignore")
    even = {"labels": {"app": "x"}, "topologySpreadConstraints": [rule]}
    if by_job_controller:
        made = job("even", template(**even), 6, spec={"scheduling": gang(6)})
    else:
        add_pod_group(world, 6)
        made = job("even", template(**even, **NAMED), 6)
    pods = world.wait_running(made := world.apply(made), 6)
    assert len(waves_of(world)) > 1 and all("schedulingGroup" in each["spec"] for each in pods)
    assert sorted(map(node_of, pods)) == ["a1"] * 3 + ["b1"] * 3
    assert not world.workload(made)["status"].get("schedulingStats")  # it was never evicted


def test_kube_scheduler_wants_the_features_that_muster_does(world):
    """Each pod is tried on each node, without Muster."""
    world.add_nodes(*NODES)
    world.add_namespace(plain := f"{world.name}-plain", enabled=False)
    for case, (pod_template, _) in CASES.items():
        for name in map(name_of, NODES):
            tied = pod_template | {"spec": pod_template["spec"] | {"nodeSelector": {HOSTNAME: name}}}
            world.create(pod(f"{case}.{name}", tied, namespace=plain))

    def judged():
        pods = world.api.list("Pod", plain)
        return all(node_of(each) or each["status"].get("conditions") for each in pods) and pods

    bound = {name_of(each) for each in world.wait(judged, "kube-scheduler to try each pod") if node_of(each)}
    assert bound == {f"{case}.{name}" for case, (_, usable) in CASES.items() for name in usable.split()}


def test_a_job_is_planned_onto_the_node_that_declares_its_feature(world):
    world.add_nodes(*NODES)
    made = world.apply(job("restarts", CASES["restart-all"][0], 2))
    assert [node_of(each) for each in world.wait_running(made, 2)] == ["restarts"] * 2
    assert world.list("Placement")[0]["spec"]["podSets"][0]["nodes"] == ["restarts"] * 2
