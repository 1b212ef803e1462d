"""Required and preferred topology, slices, rank order and the detection of levels.

A node's name spells its place: `abr1` is in zone a, block b and rack r. A pod of 16 CPUs takes a whole node.
"""

import json
from itertools import groupby

import pytest

from muster.api import keys
from tests.builders import (
    BLOCK,
    HOSTNAME,
    RACK,
    ZONE,
    Role,
    deployment,
    job,
    jobset,
    node,
    placement_policy,
    template,
    workload,
)
from tests.plan.harness import NO_FIT, busy, cases, expect, nodes_of, on, only, outcome, racked

REQUIRED, PREFERRED = keys.REQUIRED_TOPOLOGY, keys.PREFERRED_TOPOLOGY
GANG_REQUIRED, GANG_PREFERRED = keys.GANG_REQUIRED_TOPOLOGY, keys.GANG_PREFERRED_TOPOLOGY
IN_RACK = {REQUIRED: RACK}
KUEUE = "kueue.x-k8s.io/podset-"


def whole(wishes=None, cpu=16, **spec):
    return template(cpu, annotations=wishes, **spec)


def gang(count, wishes=None, cpu=16):
    return job("j", whole(wishes, cpu), count)


def pair(first, second, counts=(2, 2)):
    return jobset("j", Role("one", whole(first), counts[0]), Role("two", whole(second), counts[1]))


def slices(level, size):
    return {keys.SLICE_TOPOLOGY: level, keys.SLICE_SIZE: str(size)}


def requesting(count, **request):
    """A Workload as Kueue writes it for a job with Kueue's annotations."""
    made = workload("w", Role("main", whole(), count))
    made["spec"]["podSets"][0]["topologyRequest"] = request
    return made


TWO_AND_TWO, THREE_AND_ONE = "abr1 abr2 abs1 abs2", "abr1 abr2 abr3 abs1"
EACH_IN_A_RACK = r"ab(.). ab\1. / ab(.). ab\2."
GROUPED = IN_RACK | {keys.PODSET_GROUP: "g"}
KUEUE_GROUPED = {KUEUE + "required-topology": RACK, KUEUE + "group-name": "g"}
KUEUE_SLICES = {KUEUE + "slice-required-topology": RACK, KUEUE + "slice-size": "2"}
LAYERS = json.dumps([{"topology": BLOCK, "size": 4}, {"topology": RACK, "size": 2}])

TOPOLOGY = {
    "fewest racks, unasked": ("abq1 abr1 abr2 abs1", gang(2), "abr1 abr2"),
    "fewest blocks before fewest racks": ("abq1 abr1 abs1 acr1 acr2 adr1", gang(3), "abq1 abr1 abs1"),
    "fewest zones before fewest blocks": ("abr1 acr1 adr1 bbr1 bbr2", gang(3), "abr1 acr1 adr1"),
    "required rack": ("abq1 abr1 abr2", gang(2, IN_RACK), "abr1 abr2"),
    "required rack is too small": (TWO_AND_TWO, gang(3, IN_RACK), NO_FIT),
    "required block": (TWO_AND_TWO, gang(3, {REQUIRED: BLOCK}), "ab.. ab.. ab.."),
    "required zone": ("abr1 bbr1", gang(2, {REQUIRED: ZONE}), NO_FIT),
    "required node": (TWO_AND_TWO, gang(3, {REQUIRED: HOSTNAME}, cpu=6), NO_FIT),
    "required node fits": (TWO_AND_TWO, gang(2, {REQUIRED: HOSTNAME}, cpu=6), r"(....) \1"),
    "a block name repeats across zones": ("abr1 bbs1", gang(2, {REQUIRED: BLOCK}), NO_FIT),
    "each podSet in its own rack": (TWO_AND_TWO, pair(IN_RACK, IN_RACK), EACH_IN_A_RACK),
    "each podSet needs a rack": (THREE_AND_ONE, pair(IN_RACK, IN_RACK), NO_FIT),
    "only one podSet needs a rack": (THREE_AND_ONE, pair(None, IN_RACK), "abr. abs1 / abr. abr."),
    "the gang's rack, on the first podSet": (TWO_AND_TWO, pair({GANG_REQUIRED: RACK}, None), NO_FIT),
    "the gang's rack, on the last podSet": (TWO_AND_TWO, pair(None, {GANG_REQUIRED: RACK}), NO_FIT),
    "racks inside the gang's block": (
        f"{TWO_AND_TWO} acr1 acr2 acr3 acs1",
        pair(IN_RACK | {GANG_REQUIRED: BLOCK}, IN_RACK),
        EACH_IN_A_RACK,
    ),
    "preferred rack gives way": (THREE_AND_ONE + " acr1", gang(4, {PREFERRED: RACK}), THREE_AND_ONE),
    "the gang's preferred rack gives way": (
        TWO_AND_TWO,
        pair({GANG_PREFERRED: RACK}, None),
        "ab.. ab.. / ab.. ab..",
    ),
    "preferred racks for both podSets": (
        THREE_AND_ONE + " abs2",
        pair({PREFERRED: RACK}, {PREFERRED: RACK}),
        EACH_IN_A_RACK,
    ),
    "the first podSet prefers a rack": (
        THREE_AND_ONE,
        pair({PREFERRED: RACK}, None),
        "abr. abr. / abr. abs1",
    ),
    "the last podSet prefers a rack": (THREE_AND_ONE, pair(None, {PREFERRED: RACK}), "abr. abs1 / abr. abr."),
    "a service that requires a zone": (
        "abr1 abr2 bbr1",
        deployment("d", whole({REQUIRED: ZONE}), 2) | {"kind": "StatefulSet"},
        "abr1 abr2",
    ),
    "nodes without a rack share none": ("ab_1 ab_2", gang(2, IN_RACK), NO_FIT),
    "but they share their block": ("ab_1 ab_2", gang(2, {REQUIRED: BLOCK}), "ab01 ab02"),
    "a node without a rack is its own": ("ab_1", gang(2, IN_RACK, cpu=8), "ab01 ab01"),
    "without a block, the rack label joins nothing": ("a_r1 a_r2", gang(2, IN_RACK), NO_FIT),
    "a real rack beats nodes without one": ("ab_1 ab_2 abr1 abr2", gang(2), "abr1 abr2"),
    "slices need whole pairs": (THREE_AND_ONE, gang(4, slices(RACK, 2)), NO_FIT),
    "slices may share a rack": ("abr1 abr2 abr3 abr4", gang(4, slices(RACK, 2)), "abr1 abr2 abr3 abr4"),
    "slices on nodes": ("abr1 abr2", gang(6, slices(HOSTNAME, 2), cpu=5), NO_FIT),
    "slices inside a required block": (
        "abr1 abr2 acr1 acr2",
        gang(4, slices(RACK, 2) | {REQUIRED: BLOCK}),
        NO_FIT,
    ),
    "layers of slices": (
        f"{TWO_AND_TWO} acr1 acr2 acr3 acs1",
        gang(4, {keys.SLICE_CONSTRAINTS: LAYERS}),
        TWO_AND_TWO,
    ),
    "the outer layer binds": ("abr1 abr2 acr1 acr2", gang(4, {keys.SLICE_CONSTRAINTS: LAYERS}), NO_FIT),
    "a podSet group shares its rack": (TWO_AND_TWO, pair(GROUPED, GROUPED, (1, 2)), NO_FIT),
    "a podSet group fits": (THREE_AND_ONE, pair(GROUPED, GROUPED, (1, 2)), "abr. / abr. abr."),
    "Kueue's required": (TWO_AND_TWO, gang(3, {KUEUE + "required-topology": RACK}), NO_FIT),
    "Kueue's preferred": (
        THREE_AND_ONE,
        pair(None, {KUEUE + "preferred-topology": RACK}),
        "abr. abs1 / abr. abr.",
    ),
    "Kueue's unconstrained": ("abr1 bbr1", gang(2, {KUEUE + "unconstrained-topology": "true"}), "abr1 bbr1"),
    "Kueue's slices": (THREE_AND_ONE, gang(4, KUEUE_SLICES), NO_FIT),
    "Kueue's layers": (
        THREE_AND_ONE,
        gang(4, {KUEUE + "slice-required-topology-constraints": LAYERS}),
        NO_FIT,
    ),
    "Kueue's group": (TWO_AND_TWO, pair(KUEUE_GROUPED, KUEUE_GROUPED, (1, 2)), NO_FIT),
    "a topologyRequest's level": (TWO_AND_TWO, requesting(3, required=RACK), NO_FIT),
    "a topologyRequest's slices": (
        THREE_AND_ONE,
        requesting(4, podSetSliceRequiredTopology=RACK, podSetSliceSize=2),
        NO_FIT,
    ),
}


@cases("names, wanted, want", TOPOLOGY)
def test_topology(names, wanted, want):
    expect([*racked(names), wanted], want)


def test_fewest_racks_come_before_fewest_nodes():
    small, large = racked("abr1 abr2 abr3 abr4", 4), racked("abs1 abt1", 8)
    assert outcome(*small, *large, gang(4, cpu=4)) == "abr1 abr2 abr3 abr4"


def test_workers_follow_a_leader_that_has_one_node():
    wanted = jobset("j", Role("leader", whole(**on("acs1"))), Role("workers", whole(), 2))
    assert outcome(*racked("abr1 abr2 abr3 acr1 acr2 acs1"), wanted) == "acs1 / acr1 acr2"


def test_the_roomiest_racks_are_not_the_only_ones_tried():
    """Forty racks have more free CPU in all, but only the last has it in pieces that are large enough."""
    crumbs = [node(f"r{r}n{n}", 7, zone="a", block="b", rack=f"r{r}") for r in range(40) for n in range(4)]
    got = only(
        *crumbs,
        *racked("abz1 abz2", 8),
        jobset("j", Role("a", whole(cpu=4), 2), Role("b", whole({GANG_REQUIRED: RACK}, 8))),
    )
    assert sorted(set(nodes_of(got))) == ["abz1", "abz2"]


def test_neighbouring_ranks_share_domains():
    places = ["abr", "acr", "abs", "acr", "abr", "abs"]
    cluster = [node(f"n{i}", zone=z, block=b, rack=r) for i, (z, b, r) in enumerate(places)]
    ranks = [places[int(name[1:])] + name for name in nodes_of(only(*cluster, gang(12, cpu=8)))]
    runs = [len(list(groupby(ranks, key=lambda rank: rank[:depth]))) for depth in (2, 3, 5)]
    assert runs == [2, 3, 6]


def test_every_slice_of_ranks_is_in_one_rack():
    cluster = [*racked("abr1 abr2 abr3 abs1 abs2 abt1"), busy("abr2", 8), busy("abt1", 4)]
    racks = [name[:3] for name in nodes_of(only(*cluster, gang(15, slices(RACK, 3), cpu=4)))]
    assert [len(set(racks[start : start + 3])) for start in range(0, 15, 3)] == [1] * 5


def prefixed(prefix, *names):
    return [prefix + name for name in names]


WELL_KNOWN = {  # widest first
    "Kubernetes": prefixed("topology.kubernetes.io/", "region", "zone"),
    "GKE": prefixed("cloud.google.com/gce-topology-", "block", "subblock", "host"),
    "AWS": prefixed("topology.k8s.aws/network-node-layer-", "1", "2", "3"),
    "OCI": prefixed("oci.oraclecloud.com/rdma.", "hpc_island_id", "network_block_id", "local_block_id"),
    "CoreWeave": prefixed("ib.coreweave.cloud/", "fabric", "superpod", "leafgroup"),
    "topograph": prefixed("fabric.topograph.run/tier-", "10", "2", "1", "0"),
    "topograph accelerators": prefixed("accelerator.topograph.run/", "domain", "sub-domain"),
    "older topograph": prefixed("network.topology.nvidia.com/", "core", "spine", "leaf", "accelerator"),
    "NVLink cliques": [ZONE, "nvidia.com/gpu.clique"],
}
DETECT = placement_policy(levels=None)


@pytest.mark.parametrize("provider", WELL_KNOWN)
def test_levels_are_detected_in_their_order(provider):
    """Node i parts from the node `home` at level i, so it is nearer to it than node i - 1 is."""
    levels = WELL_KNOWN[provider]
    home = node("home", labels=dict.fromkeys(levels, "x"))
    others = [
        node(f"n{i}", labels={key: "x" if depth < i else f"y{i}" for depth, key in enumerate(levels)})
        for i in range(len(levels) + 1)
    ]
    for i, level in enumerate(levels):
        assert outcome(DETECT, home, *others[: i + 2], gang(2)) == f"home n{i + 1}", level
        assert outcome(DETECT, home, others[i + 1], gang(2, {REQUIRED: level})) == f"home n{i + 1}", level
        assert outcome(DETECT, home, others[i], gang(2, {REQUIRED: level})) == NO_FIT, level


def test_a_placeholder_for_missing_data_is_no_domain():
    block = WELL_KNOWN["OCI"][-1]
    cluster = [
        node(name, labels={block: value})
        for name, value in zip("abc", ["no-imds-data"] * 2 + ["x"], strict=True)
    ]
    assert outcome(DETECT, *cluster, gang(2, {REQUIRED: block})) == NO_FIT
