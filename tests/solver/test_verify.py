"""The verifier turns down a plan that breaks any one rule, and passes its nearest sound neighbour."""

import pytest

from muster.model.plan import Plan, Verdict
from muster.offline.drafts import drafts_of
from muster.offline.manifests import Manifests
from muster.offline.pending import pending_in
from muster.solver.verify import violations
from tests.builders import (
    BLOCK,
    HOSTNAME,
    RACK,
    ZONE,
    affinity,
    affinity_term,
    job,
    node,
    placement_policy,
    pod,
    spread,
    taint,
    template,
)
from tests.plan.objects import claim
from tests.plan.storage import (
    DISK,
    LOCAL,
    REPORTING,
    capacity,
    claim_spec,
    csi_claim,
    csi_node,
    using,
    volume,
)
from tests.plan.test_declared_features import declaring

ME, DB = {"app": "me"}, {"app": "db"}
NODES = [
    node("a1", cpu=8, zone="a", block="x", rack="r"),
    node("a2", cpu=8, zone="a", block="x", rack="r"),
    node("b1", cpu=8, zone="b", block="x", rack="r"),
    node("tainted", cpu=8, zone="b", block="x", rack="r", taints=[taint("dedicated", "yes")]),
    node("cordoned", cpu=8, zone="b", block="x", rack="r", cordoned=True),
    node("bare1", cpu=8),
    node("bare2", cpu=8),
]
SLICED = {"muster.dev/slice-required-topology": RACK, "muster.dev/slice-size": "2"}
IN_ONE_RACK = {"muster.dev/required-topology": RACK}


def mine(cpu=1, **spec):
    return template(cpu, labels=ME, **spec)


def on(node_name, pod_template):
    return [pod("running", pod_template, node=node_name)]


def near(key, labels):
    return affinity(near=[affinity_term(key, labels)])


def apart(key, labels):
    return affinity(apart=[affinity_term(key, labels)])


NEW, OWN = claim_spec("disk"), claim_spec("local")
ATTACHES_TWO = [DISK, csi_node("a1", 2), *csi_claim("data")]
DISKS = [LOCAL, volume("near", "a1"), volume("far", "a2")]

# The template, other objects, a bad plan, a sound one, and words of the complaint. `|` separates waves.
CASES = {
    "missing node": (mine(), [], "gone", "a1", "does not exist"),
    "cordon": (mine(), [], "cordoned", "b1", "cordoned"),
    "taint": (mine(), [], "tainted", "b1", "dedicated"),
    "declared feature": (
        mine(hostNetwork=True, hostUsers=False),
        [declaring("new", "UserNamespacesHostNetworkSupport")],
        "a1",
        "new",
        "does not declare",
    ),
    "selector": (mine(nodeSelector={ZONE: "a"}), [], "b1", "a1", "nodeSelector"),
    "own pods overfill": (mine(5), [], "a1 a1", "a1 a2", "8 cpu free, not 10"),
    "residents count": (mine(5), on("a1", template(4)), "a1", "a2", "4 cpu free, not 5"),
    "own port": (mine(ports=[80]), [], "a1 a1", "a1 a2", "port 80"),
    "resident's port": (mine(ports=[80]), on("a1", template(ports=[80])), "a1", "a2", "port 80"),
    "own attachments": (using(NEW, "data"), ATTACHES_TWO, "a1 a1", "a1 a2", "3 volumes"),
    "resident's attachments": (
        using("data"),
        ATTACHES_TWO + on("a1", using(NEW, NEW)),
        "a1",
        "a2",
        "attaches 2",
    ),
    "local volumes": (using(OWN), DISKS, "a1 a1", "a1 a2", "available volumes"),
    "a volume that two nodes reach": (
        using(OWN),
        [LOCAL, volume("zonal", "a", key=ZONE), volume("large", "a1", 50)],
        "a1 a2",
        "a2 | a1",
        "available volumes",
    ),
    "storage capacity": (
        using(NEW),
        [DISK, REPORTING, *(capacity(zone, 19, key=ZONE) for zone in "ab")],
        "a1 a2",
        "a1 b1",
        "storage capacity",
    ),
    "a resident's unbound claim": (
        using("d"),
        [*DISKS, claim("d", **OWN), *on("a1", using("d"))],
        "a2",
        "a1",
        "differ",
    ),
    "a rack is its path": (mine(annotations=IN_ONE_RACK), [], "a1 b1", "a1 a2", RACK),
    "unlabelled nodes": (mine(annotations=IN_ONE_RACK), [], "bare1 bare2", "bare1 bare1", RACK),
    "slices": (mine(annotations=SLICED), [], "a1 b1 a2 b1", "a1 a2 b1 b1", "slice"),
    "anti-affinity within": (mine(affinity=apart(ZONE, ME)), [], "a1 a2", "a1 b1", "anti-affinity"),
    "anti-affinity towards": (
        mine(affinity=apart(ZONE, DB)),
        on("a1", template(labels=DB)),
        "a2",
        "b1",
        "anti",
    ),
    "anti-affinity from": (mine(), on("a1", template(affinity=apart(ZONE, ME))), "a2", "b1", "running pod"),
    "affinity": (mine(affinity=near(ZONE, DB)), on("a1", template(labels=DB)), "b1", "a2", "affinity"),
    "one first pod only": (mine(affinity=near(ZONE, ME)), [], "a1 b1", "a1 a2", "affinity"),
    "first pod needs the label": (mine(affinity=near(ZONE, ME)), [], "bare1", "a1", "affinity"),
    "skew": (mine(topologySpreadConstraints=[spread(ZONE, ME)]), [], "a1 | a2", "a1 | b1", "spread"),
    "skew of pods that kube-scheduler takes in any order": (
        mine(topologySpreadConstraints=[spread(ZONE, ME)]),
        [],
        "a1 b1 a2 a2",
        "a1 b1 a2 b1",
        "spread",
    ),
    "skew within a wave": (
        mine(topologySpreadConstraints=[spread(ZONE, ME, nodeAffinityPolicy="Ignore")]),
        [],
        "a1 b1 a2 b1",
        "a1 b1 | a2 b1",
        "spread",
    ),
    "minDomains of a pinned pod": (
        mine(topologySpreadConstraints=[spread(ZONE, ME, minDomains=2)]),
        [],
        "a1 b1 | a1",
        "a1 b1 | a2",
        "minDomains",
    ),
}


def faults(pod_template, others, written):
    slots = [(name, wave) for wave, names in enumerate(written.split("|")) for name in names.split()]
    nodes, waves = zip(*slots, strict=True)
    objects = [*NODES, *others, placement_policy(), job("j", pod_template, len(slots))]
    dump = Manifests(("test", each) for each in objects)
    (draft,) = (each for pending in pending_in(dump) for each in drafts_of(dump, pending))
    plan = Plan(Verdict.PLACED, nodes={"main": nodes}, waves={"main": waves})
    return violations(dump.cache.cluster, draft.gang, plan, (ZONE, BLOCK, RACK))


@pytest.mark.parametrize("pod_template, others, bad, sound, words", CASES.values(), ids=CASES)
def test_rule(pod_template, others, bad, sound, words):
    assert words in " ".join(faults(pod_template, others, bad))
    assert faults(pod_template, others, sound) == []


def test_hostname_anti_affinity_allows_one_pod_a_node():
    assert faults(mine(affinity=apart(HOSTNAME, ME)), [], "a1 a2 b1") == []
    assert faults(mine(affinity=apart(HOSTNAME, ME)), [], "a1 a2 a1") != []
