"""Attach limits, available volumes and storage capacity, with the claims of all pods added up."""

import json

from muster.offline.snapshot import cut_down
from tests.builders import (
    RACK,
    ZONE,
    Role,
    deployment,
    job,
    jobset,
    jobset_in_steps,
    namespaced_object,
    node,
    placement_policy,
    pod,
    template,
)
from tests.plan.harness import NO_FIT, cases, expect, nodes, nodes_of, only, outcome, run, zoned
from tests.plan.objects import claim, storage_class
from tests.plan.storage import (
    DISK,
    DRIVER,
    FAST,
    LOCAL,
    REPORTING,
    capacity,
    claim_spec,
    csi_claim,
    csi_node,
    using,
    volume,
)
from tests.plan.tenancy import flat, gpu_nodes, queue, running, victims_of, waiting
from tests.plan.test_provisioning import shape

A, AB = nodes("a"), nodes("a b")
NEW, OWN = claim_spec("disk"), claim_spec("local")
PICKY = claim_spec("local", labels=FAST)
MANY = {"accessModes": ["ReadWriteMany"]}


def pods(count, *claims, name="j", **fields):
    return job(name, using(*claims, **fields), count)


def roles(*counts_and_claims):
    return jobset("j", *(Role(f"r{i}", using(*own), n) for i, (n, *own) in enumerate(counts_and_claims)))


def in_turn(spec):
    steps = Role("first", using(spec)), Role("second", using(spec))
    return jobset_in_steps("j", *steps, second={"first": "Complete"})


def on_a(*claims, name="p", **fields):
    return pod(name, using(*claims), node="a", **fields)


def stateful_set(count, spec):
    made = deployment("db", replicas=count) | {"kind": "StatefulSet"}
    made["spec"] |= {"serviceName": "db", "volumeClaimTemplates": [{"metadata": {"name": "d"}, "spec": spec}]}
    return made


def leader_worker_set(size, spec):
    templates = [{"metadata": {"name": "d"}, "spec": spec}]
    group = {"size": size, "workerTemplate": template(), "volumeClaimTemplates": templates}
    body = {"spec": {"replicas": 1, "leaderWorkerTemplate": group}}
    return namespaced_object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "lws", body)


def disks(*places):
    return [volume(f"pv{i}", place) for i, place in enumerate(places)]


def reserved_for(name, **more):
    return {"claimRef": {"namespace": "default", "name": name, **more}}


def being_made(name, spec, node_name):
    made = claim(name, **spec)
    made["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": node_name}
    return made


LIMITED = [AB, DISK, csi_node("a", 3), csi_node("b", 2)]
ONE_NODE = [A, DISK, csi_node("a", 2), csi_claim("x"), csi_claim("y"), csi_claim("z")]
ATTACH = {
    "each pod's volume counts": ([LIMITED, pods(5, NEW)], "a a a b b"),
    "one too many": ([LIMITED, pods(6, NEW)], NO_FIT),
    "two volumes a pod": ([LIMITED, pods(2, NEW, NEW)], "a b"),
    "roles add up": ([LIMITED, roles((1, NEW, NEW, NEW), (2, NEW))], "a / b b"),
    "a driver without a count": ([A, DISK, csi_node("a", None), pods(3, NEW)], "a a a"),
    "a count of none": ([A, DISK, csi_node("a", 0), pods(1, NEW)], NO_FIT),
    "another driver's count": ([A, DISK, csi_node("a", 0, "other"), pods(1, NEW)], "a"),
    "an in-tree provisioner counts for its CSI driver": (
        [
            A,
            DISK | {"provisioner": "kubernetes.io/aws-ebs"},
            csi_node("a", 1, "ebs.csi.aws.com"),
            pods(2, NEW),
        ],
        NO_FIT,
    ),
    "a running pod's claim": ([ONE_NODE, on_a("x"), pods(2, NEW)], NO_FIT),
    "a running pod's ephemeral volume": ([ONE_NODE, on_a(NEW), pods(2, NEW)], NO_FIT),
    "a pod that has ended": ([ONE_NODE, on_a("x", phase="Succeeded"), pods(2, NEW)], "a a"),
    "running pods share a volume": ([ONE_NODE, on_a("x"), on_a("x", name="q"), pods(1, NEW)], "a"),
    "the gang shares a volume": ([ONE_NODE, pods(4, "x", "y")], "a a a a"),
    "its roles share a volume": ([ONE_NODE, roles((2, "x"), (1, "x", NEW))], "a a / a"),
    "its roles have one too many": ([ONE_NODE, roles((2, "x"), (2, "y"), (2, "z"))], NO_FIT),
    "a volume that is attached already": ([ONE_NODE, on_a("x", "y", "z"), pods(2, "x")], "a a"),
    "two volumes with one handle": ([ONE_NODE, csi_claim("w", "x"), pods(1, "w", "x", "y")], "a"),
    "an earlier gang's booking": ([LIMITED, pods(3, NEW, name="j1"), pods(2, NEW, name="j2")], "a a a; b b"),
    "steps that run in turn": ([A, DISK, csi_node("a", 1), in_turn(NEW)], "a / a"),
    "and are booked so": ([A, DISK, csi_node("a", 2), in_turn(NEW), pods(1, NEW, name="k")], "a / a; a"),
    "volumeClaimTemplates": ([A, DISK, csi_node("a", 2), stateful_set(3, NEW)], NO_FIT),
}
SIZES = [A, LOCAL, volume("small", "a", 10), volume("large", "a", 50)]
STATIC = {
    "a volume is bound once": ([AB, LOCAL, disks("a", "b", "b"), pods(3, OWN)], "a b b"),
    "too few": ([AB, LOCAL, disks("a", "b"), pods(3, OWN)], NO_FIT),
    "two claims a pod": ([AB, LOCAL, disks("a", "b", "b"), pods(1, OWN, OWN)], "b"),
    "a small claim takes a large volume": ([SIZES, pods(2, OWN)], "a a"),
    "each size gets its own": ([SIZES, roles((1, OWN), (1, claim_spec("local", 50)))], "a / a"),
    "two want the large one": (
        [SIZES, roles((1, claim_spec("local", 11)), (1, claim_spec("local", 50)))],
        NO_FIT,
    ),
    "another class": ([A, LOCAL, volume("v", "a", storageClassName="other"), pods(1, OWN)], NO_FIT),
    "access modes": ([A, LOCAL, disks("a"), pods(1, OWN | MANY)], NO_FIT),
    "volumeMode": ([AB, LOCAL, disks("a"), volume("v", "b", volumeMode="Block"), pods(2, OWN)], NO_FIT),
    "a selector": ([AB, LOCAL, disks("a"), volume("v", "b", labels=FAST), pods(1, PICKY)], "b"),
    "a released volume": ([A, LOCAL, volume("v", "a", phase="Released"), pods(1, OWN)], NO_FIT),
    "a volume for another claim": ([A, LOCAL, volume("v", "a", **reserved_for("d")), pods(1, OWN)], NO_FIT),
    "a volume for this claim": (
        [AB, LOCAL, disks("a"), volume("v", "b", 99, **reserved_for("d")), claim("d", **OWN), pods(1, "d")],
        "b",
    ),
    "a volume for an earlier claim of that name": (
        [A, LOCAL, volume("v", "a", **reserved_for("d", uid="old")), claim("d", **OWN), pods(1, "d")],
        NO_FIT,
    ),
    "a shared claim takes one volume": ([AB, LOCAL, disks("b"), claim("d", **OWN), pods(3, "d")], "b b b"),
    "a shared volume that all nodes reach": (
        [AB, LOCAL, volume("nfs", **MANY), claim("d", **OWN | MANY), pods(2, "d", cpu=16)],
        "a b",
    ),
    "two gangs that share a claim share its node": (
        [AB, LOCAL, disks("a", "b"), claim("d", **OWN), [pods(1, "d", cpu=9, name=name) for name in "jk"]],
        "[ab]; NoFit",
    ),
    "a zone's volumes": (
        [zoned("a1 a2 b1"), LOCAL, [volume(n, n[0], key=ZONE) for n in ("a", "b")], pods(2, OWN)],
        "a[12] b1",
    ),
    "an earlier gang's booking": ([A, LOCAL, disks("a"), [pods(1, OWN, name=n) for n in "jk"]], "a; NoFit"),
    "steps keep their volumes": ([AB, LOCAL, disks("a", "b"), in_turn(OWN)], "a / b|b / a"),
    "and book them": ([A, LOCAL, disks("a", "a"), in_turn(OWN), pods(1, OWN, name="k")], "a / a; NoFit"),
    "volumeClaimTemplates": ([AB, LOCAL, disks("b", "b"), stateful_set(2, OWN)], "b b"),
    "one of those is bound": (
        [AB, LOCAL, disks("b"), volume("v", "a", **reserved_for("d-db-1")), stateful_set(2, OWN)],
        "a b",
    ),
    "those of a LeaderWorkerSet": ([AB, LOCAL, disks("a", "b"), leader_worker_set(3, OWN)], NO_FIT),
    "a provisioner makes the rest": (
        [A, DISK, volume("v", "a", storageClassName="disk"), pods(2, NEW)],
        "a a",
    ),
    "a volume outside allowedTopologies": (
        [zoned("a1"), storage_class("disk", "b"), volume("v", "a1", storageClassName="disk"), pods(1, NEW)],
        "a1",
    ),
}
REPORTED = [AB, DISK, REPORTING]
CAPACITY = {
    "claims add up": ([REPORTED, capacity("a", 29), capacity("b", 10), pods(3, NEW)], "a a b"),
    "too little": ([REPORTED, capacity("a", 19), capacity("b", 19), pods(3, NEW)], NO_FIT),
    "a node without a report": ([REPORTED, capacity("b", 10), pods(1, NEW)], "b"),
    "a driver that does not report": ([A, DISK, capacity("a", 1), pods(2, NEW)], "a a"),
    "another class": ([REPORTED, capacity("a", 99, class_name="other"), pods(1, NEW)], NO_FIT),
    "no nodeTopology": ([REPORTED, capacity("a", 99, nodeTopology=None), pods(1, NEW)], NO_FIT),
    "maximumVolumeSize": ([REPORTED, capacity("a", 99, maximumVolumeSize="9Gi"), pods(1, NEW)], NO_FIT),
    "that alone": ([REPORTED, capacity("a", None, maximumVolumeSize="10Gi"), pods(2, NEW)], "a a"),
    "a thin pool": ([REPORTED, capacity("a", 5, maximumVolumeSize="10Gi"), pods(2, NEW)], "a a"),
    "sizes add up": ([REPORTED, capacity("a", 39), pods(1, NEW, claim_spec("disk", 30))], NO_FIT),
    "roles add up": (
        [REPORTED, capacity("a", 30), capacity("b", 20), roles((2, NEW), (1, claim_spec("disk", 25)))],
        "b b / a",
    ),
    "a claim lies within one report": (
        [REPORTED, capacity("a", 15), capacity("a", 15, name="second"), pods(3, NEW)],
        NO_FIT,
    ),
    "a zone's nodes share it": (
        [zoned("a1 a2 b1"), DISK, REPORTING, [capacity(zone, 10, key=ZONE) for zone in "ab"], pods(2, NEW)],
        "a[12] b1",
    ),
    "a running pod's volume is in the report": ([REPORTED, capacity("a", 10), on_a(NEW), pods(1, NEW)], "a"),
    "one that is being made is not": (
        [REPORTED, capacity("a", 10), being_made("d", NEW, "a"), pods(1, NEW)],
        NO_FIT,
    ),
    "an earlier gang's booking": (
        [REPORTED, capacity("a", 30), [pods(2, NEW, name=name) for name in "jk"]],
        "a a; NoFit",
    ),
}


@cases("objects, want", ATTACH)
def test_attach_limits(objects, want):
    expect(flat(objects), want)


@cases("objects, want", STATIC)
def test_available_volumes(objects, want):
    expect(flat(objects), want)


@cases("objects, want", CAPACITY)
def test_storage_capacity(objects, want):
    expect(flat(objects), want)


def test_a_claim_with_less_choice_is_bound_first():
    def waves(*volumes):
        got = only(*flat(A, LOCAL, volumes, roles((1, OWN), (1, PICKY))))
        return [pod_set["waves"] for pod_set in got["podSets"]]

    assert waves(volume("plain", "a"), volume("quick", "a", labels=FAST)) == [[1], [0]]
    assert waves(volume("plain", "a"), volume("quick", "a", 11, labels=FAST)) == [[0], [0]]


def test_a_later_gang_keeps_away_from_a_volume_that_it_could_take_from_a_booked_one():
    volumes = volume("quick", "a", labels=FAST), volume("large", "a", 50), volume("other", "b")
    assert outcome(*flat(AB, LOCAL, volumes, pods(1, PICKY), pods(1, OWN, name="k"))) == "a; b"


IN_ZONE = [zoned("a1 a2", rack="r", block="b"), DISK, REPORTING, capacity("a", 20, key=ZONE)]
REASONS = {
    "an attach limit": (
        [LIMITED, pods(6, NEW)],
        f"room for 5; the scarcest resource on the nodes with room is the attach limit of {DRIVER}",
    ),
    "free nodes without a volume": (
        [AB, LOCAL, disks("a"), pods(2, OWN, cpu=16)],
        "room for 1; 1 of 2 nodes have no room for it within the available volumes of StorageClass local",
    ),
    "shared capacity": (
        [IN_ZONE, pods(3, NEW)],
        "room for 2; the nodes with room share the storage capacity of StorageClass disk; it fits with 2",
    ),
    "a rack's share of it": (
        [
            IN_ZONE,
            node("b1", zone="b"),
            capacity("b1", 10),
            pods(3, NEW, annotations={"muster.dev/required-topology": RACK}),
        ],
        "needs 3 pods in one rack; the best is r with 2",
    ),
    "of two limits, capacity": (
        [IN_ZONE, csi_node("a1", 2), csi_node("a2", 2), roles((2, NEW), (1, NEW))],
        "needs 3 pods, but within the storage capacity of StorageClass disk there is room for 2",
    ),
    "of two limits, attaching": (
        [IN_ZONE, csi_node("a1", 1), csi_node("a2", 0), roles((1, NEW), (1, NEW))],
        f"needs 2 pods, but within the attach limit of {DRIVER} there is room for 1",
    ),
    "neither": ([LIMITED, pods(3, NEW, cpu=9)], "the scarcest resource on the nodes with room is cpu"),
}


@cases("objects, want", REASONS)
def test_the_reason_names_the_limit_that_binds(objects, want):
    assert want in only(*flat(objects))["reason"]


def test_a_large_gang_of_several_roles_is_settled_either_way():
    names = [f"{zone}{i}" for zone in "ab" for i in range(60)]
    local = [LOCAL, disks(*names, *names), zoned(" ".join(names))]
    zonal = [DISK, REPORTING, [capacity(zone, 1200, key=ZONE) for zone in "ab"], zoned(" ".join(names))]
    for cluster, spec in ((local, OWN), (zonal, NEW)):
        assert only(*flat(cluster, roles((40, spec, spec), (160, spec))))["optimal"]
        assert only(*flat(cluster, roles((40, spec, spec), (161, spec))))["verdict"] == NO_FIT


def volumes_of(*claims):
    return {"volumes": using(*claims)["spec"]["volumes"]}


def test_the_victims_are_those_that_detach_a_volume():
    sharing = [running(name, "n0", 0, 1, **volumes_of("x")) for name in ("s1", "s2")]
    others = running("no-disk", "n0", 0, 0), running("own-disk", "n0", 1, 1, **volumes_of(NEW))
    cluster = gpu_nodes(1), queue(), DISK, csi_node("n0", 2), csi_claim("x"), sharing, others

    def victims(*claims):
        return victims_of(only(*flat(cluster, waiting("gang", 1, 1, 9, **volumes_of(*claims)))))

    assert victims(NEW) == ["s1", "s2"]  # they have no GPU, and so are the cheaper
    assert victims("x", NEW) == ["own-disk"]
    assert victims(NEW, NEW) == ["own-disk", "s1", "s2"]


def test_among_many_nodes_the_cheapest_attachments_go():
    names = [f"n{i}" for i in range(12)]
    jobs = [
        running(f"on-{name}", name, 1 if name in ("n3", "n7") else 2, **volumes_of(NEW)) for name in names
    ]
    cluster = gpu_nodes(12), queue(), DISK, [csi_node(name, 1) for name in names], jobs
    got = only(*flat(cluster, waiting("gang", 2, 1, 9, **volumes_of(NEW))))
    assert (victims_of(got), sorted(nodes_of(got))) == (["on-n3", "on-n7"], ["n3", "n7"])


def test_nobody_is_evicted_for_a_volume_that_may_not_come_back():
    used = claim("low-0-v0", volumeName="v", **OWN)
    used["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": "Pod", "name": "low-0", "uid": "u"}]
    cluster = gpu_nodes(1), queue(), LOCAL, used, volume("v", "n0", phase="Bound", **reserved_for("low-0-v0"))
    low = running("low", "n0", 1, **volumes_of(OWN))
    one, two = (only(*flat(cluster, low, waiting("gang", n, 1, 9, **volumes_of(OWN)))) for n in (1, 2))
    assert (one["verdict"], one["victims"], one["hold"]) == (NO_FIT, [], None)
    assert "empty" not in one["reason"] and "empty" in two["reason"]


def test_a_hold_keeps_its_share_of_an_attach_limit():
    cluster = (
        gpu_nodes(1),
        queue(preemption={}),
        DISK,
        csi_node("n0", 2),
        running("j", "n0", 1, **volumes_of(NEW)),
    )
    old, late = waiting("gang", 2, 1, age=600, **volumes_of(NEW)), waiting("late", 1, 1, **volumes_of(NEW))
    whole = placement_policy(holds={"maxClusterShare": 1}, timeLimitMilliseconds=60_000)
    assert outcome(*flat(cluster, whole, late)) == "n0"
    assert outcome(*flat(cluster, whole, old, late)) == "NoFit; NoFit"


def test_a_new_node_is_expected_to_have_capacity_but_no_local_volume():
    policy = placement_policy(provisioning={"method": "ProvisioningRequest", "shapes": [shape("small", 4)]})

    def is_ordered(spec):
        report = json.loads(run(*flat(REPORTED, LOCAL, policy, pods(1, spec))).out)
        return "small" in json.dumps(report)

    assert (is_ordered(NEW), is_ordered(OWN)) == (True, False)


def test_a_snapshot_keeps_which_volumes_are_one_and_not_their_handles():
    cluster = [cut_down(obj) for obj in flat(ONE_NODE, csi_claim("v", "secret"), csi_claim("w", "secret"))]
    assert "secret" not in json.dumps(cluster)
    assert nodes_of(only(*cluster, pods(1, "v", "w", "x"))) == ["a"]
    assert only(*cluster, pods(1, "v", "x", "y"))["verdict"] == NO_FIT


def test_the_beta_annotation_names_the_class_of_a_volume_and_of_a_claim():
    old = [volume("v", "b", storageClassName="other"), claim("d", **claim_spec("another"))]
    for obj in old:
        obj["metadata"]["annotations"] = {"volume.beta.kubernetes.io/storage-class": "local"}
    expect(flat(AB, LOCAL, [cut_down(obj) for obj in old], pods(1, "d")), "b")


def test_an_ephemeral_volume_of_a_class_that_does_not_exist_is_named():
    found = only(node("a"), DISK, job("j", using(claim_spec("dsik"))))
    assert found["reason"] == "cannot start: StorageClass dsik does not exist"
