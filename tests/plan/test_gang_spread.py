"""`muster plan` spreads whole gangs, and refuses the keys where the webhook would."""

from e2e.kinds import leader_worker_set
from muster.api import keys
from tests.builders import RACK, deployment, job, node, template
from tests.plan.harness import cases, nodes_of, plan, run

REQUIRED, PREFERRED, BY = keys.SPREAD_REQUIRED_TOPOLOGY, keys.SPREAD_PREFERRED_TOPOLOGY, keys.SPREAD_BY_LABEL
NODES = [node(f"{rack}{i}", gpus=8, zone="z", block="k", rack=rack) for rack in "ab" for i in range(6)]


@cases("key, want", {"required": (REQUIRED, ["", "a", "b"]), "preferred": (PREFERRED, ["a", "a", "b"])})
def test_the_replicas_of_a_leader_worker_set_go_to_different_racks(key, want):
    found = plan(*NODES, leader_worker_set("serve", template(gpus=8), 2, 3, annotations={key: RACK}))
    assert sorted("".join({name[0] for name in nodes_of(replica)}) for replica in found.values()) == want


@cases(
    "obj, message",
    {
        "no label is named": (job("j", annotations={REQUIRED: RACK}), f"needs {BY} beside it"),
        "no level is named": (job("j", annotations={BY: "app"}), f"needs {REQUIRED} or"),
        "the label is only on the job": (
            job("j", labels={"app": "x"}, annotations={PREFERRED: RACK, BY: "app"}),
            "the pod template has no label app",
        ),
        "a label with its value": (job("j", annotations={REQUIRED: RACK, BY: "app=x"}), "key of a pod label"),
        "a misspelling": (job("j", annotations={REQUIRED[:-1]: RACK}), f"the nearest is {REQUIRED}"),
        "single pods": (
            deployment("d", annotations={REQUIRED: RACK, BY: "app"}),
            "topologySpreadConstraints",
        ),
        "an unknown level": (
            leader_worker_set("s", template(), 2, annotations={REQUIRED: "row"}),
            "'row' is not",
        ),
    },
)
def test_a_spread_that_would_not_count_is_refused(obj, message):
    code, _, err = run(*NODES, obj)
    assert code == 2 and message in err
