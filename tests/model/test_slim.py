"""What the controller leaves out of pods and Workloads, or reads only once, changes nothing it knows."""

import json
from dataclasses import replace

import pytest

from muster.api import keys
from muster.cache.cache import Cache
from muster.cache.pins import pinned_node, release_patch
from muster.cache.pods import read_managed_pod
from muster.gangs.build import gang_of
from muster.kube.slim import DECODERS, decode_pod, decode_workload
from muster.model.cluster import Cluster
from muster.model.fields import Fields
from muster.model.footprints import Footprints, own_shape
from muster.model.podrules import REQUIRED
from muster.model.workload import read_workload
from muster.podgroups.pods import read_group_pod
from tests.builders import (
    HOSTNAME,
    Role,
    affinity,
    affinity_term,
    container,
    expression,
    node,
    pod,
    template,
    workload,
)
from tests.core.stage import merged

OWNER = {"apiVersion": "example.com/v1", "kind": "Custom", "name": "o", "uid": "o", "controller": True}
BULK = {"env": [{"name": "A", "value": "b"}], "command": ["sleep", "5"]}
RICH = template(
    labels={"app": "a", keys.PLAN_LABEL: "p", keys.MEMBER_OF: "g", keys.KUEUE_PODSET: "main"},
    annotations={keys.KUEUE_WORKLOAD: "w", keys.DO_NOT_EVICT: "true"},
    containers=[container(2, "1Gi", 1, **BULK) | {"ports": [{"containerPort": 80}]}],
    initContainers=[container(9, name="init"), container(1, name="sidecar", restartPolicy="Always")],
    hostNetwork=True,
    overhead={"cpu": "250m"},
    nodeSelector={"pool": "a"},
    restartPolicy="Never",
    affinity=affinity(apart=[affinity_term(HOSTNAME, {"app": "a"})]),
    volumes=[
        {"name": "a", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "b", "configMap": {"name": "settings"}},
        {"name": "c", "ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "disk"}}}},
    ],
)


def rich_pod(name="p", **options):
    made = pod(name, RICH, uid="u", resourceVersion="1", creationTimestamp="2026-01-01T00:00:00Z", **options)
    resized = {"name": "main", "resources": {"requests": {"memory": "3Gi"}}, "image": "x"}
    made["status"] |= {"containerStatuses": [resized], "conditions": [{"type": "Ready", "status": "True"}]}
    return made


def known_of(a_pod):
    cache = Cache()
    cache.apply(a_pod)
    member, in_group = read_managed_pod(a_pod, lambda _, name: name), read_group_pod(a_pod)
    told = [{f: getattr(each, f) for f in each.__slots__ if f != "root"} for each in (member, in_group)]
    return list(cache.cluster.node_pods.all()), told


def test_a_bound_pod_is_known_as_well_without_its_bulk():
    whole = rich_pod(node="n1", ownerReferences=[OWNER], deletionTimestamp="2026-01-02T00:00:00Z")
    slim = decode_pod(json.dumps(whole).encode())

    assert "env" not in slim["spec"]["containers"][0]
    assert known_of(slim) == known_of(whole)


@pytest.mark.parametrize(
    "options",
    [
        {"ownerReferences": [OWNER]},
        {"node": "n1"},
        {"node": "n1", "ownerReferences": [OWNER], "namespace": keys.PLACEHOLDER_NAMESPACE},
    ],
    ids=["unbound", "ownerless", "placeholder"],
)
def test_other_pods_stay_whole(options):
    whole = rich_pod(**options)
    assert decode_pod(json.dumps(whole).encode()) == whole


def test_a_workload_gives_the_same_gang_without_its_bulk():
    whole = workload("w", Role("main", RICH, 2))
    slim = decode_workload(json.dumps(whole).encode())

    assert "env" not in json.dumps(slim)
    assert gang_of(read_workload(slim), Cache()) == gang_of(read_workload(whole), Cache())


@pytest.mark.parametrize("own", [[], [{"matchExpressions": [expression("pool", "In", "a")]}]])
def test_a_pin_by_name_does_not_set_a_running_pod_apart(own):
    rules = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": own}}} if own else None
    gated = pod("p", template(gpus=1, affinity=rules), ownerReferences=[OWNER])
    cache = Cache()
    cache.apply(node("n1"))
    pinned = merged(gated, release_patch(cache.cluster, gated, "n1"))
    assert pinned_node(Cluster(), merged(pinned, {"spec": {"nodeSelector": None}})) == "n1"

    cache.apply(merged(pinned, {"spec": {"nodeName": "n1"}}))

    (node_pod,) = cache.cluster.node_pods.all()
    assert node_pod.shape.node_affinity == own_shape(Fields(gated)).node_affinity


def test_a_shape_that_is_read_once_is_each_pods_own():
    own_group = affinity(apart=[affinity_term(HOSTNAME, {}, matchLabelKeys=["app"])])
    pods = [rich_pod(), rich_pod(labels={"app": "b"}), rich_pod(namespace="other"), pod("not-resized", RICH)]
    pods += [pod(app, template(labels={"app": app}, affinity=own_group)) for app in "ab"]
    pods += [pod(pool, template(nodeSelector={"pool": pool})) for pool in "ab"]
    footprints = Footprints()

    shapes = [footprints.shape_of(Fields(each)) for each in pods]

    unnamed = [replace(s, claim_templates=tuple(("", spec) for _, spec in s.claim_templates)) for s in shapes]
    assert [name for name, _ in shapes[0].claim_templates] == ["p-c"]
    assert unnamed == [own_shape(Fields(each)) for each in pods] and len(set(shapes)) == len(pods)
    assert replace(shapes[1], labels=shapes[0].labels) == shapes[0]
    assert [footprints.shape_of(Fields(each)) for each in reversed(pods)] == shapes[::-1]


def test_replicas_that_come_together_share_one_shape():
    footprints = Footprints()
    replicas = [pod(f"p{i}", template(labels={"app": app})) for i, app in enumerate("abb")]

    first, second, third = (footprints.shape_of(Fields(each)) for each in replicas)

    assert second is third and (first.labels["app"], second.labels["app"]) == ("a", "b")


def test_pods_that_differ_only_in_their_hostname_and_token_volume_share_one_shape():
    def with_token(name):
        volume = {"name": f"kube-api-access-{name}", "projected": {"sources": []}}
        return Fields(pod(name, template(volumes=[volume], hostname=name)))

    footprints = Footprints()
    assert footprints.shape_of(with_token("abcde")) is footprints.shape_of(with_token("fghij"))


def test_the_lists_that_muster_writes_back_keep_fields_that_it_does_not_know():
    entries = [{"name": "other", "type": "Other", "tomorrow": 1, "podSetUpdates": [{"tomorrow": 1}]}]
    status = {"conditions": entries, "admissionChecks": entries, "tomorrow": 1}
    whole = workload("w", Role("main", RICH)) | {"status": status}
    assert decode_workload(json.dumps(whole).encode())["status"] == status


def test_workloads_whose_pods_are_alike_share_a_pod_spec():
    def spec_of(name):
        pods = template(volumes=[{"name": f"kube-api-access-{name}", "projected": {}}])
        decoded = decode_workload(json.dumps(workload(name, Role("main", pods))).encode())
        return decoded["spec"]["podSets"][0]["template"]["spec"]

    assert spec_of("a") is spec_of("b")


def test_a_field_of_the_wrong_type_does_not_end_a_watch():
    odd = {"kind": "SparkApplication", "spec": {"driver": {"template": {"spec": "text"}}}}
    assert DECODERS["SparkApplication"](json.dumps(odd).encode()) == odd
