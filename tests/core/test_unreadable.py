"""A pod or node with a value that Muster does not know, as a newer Kubernetes may allow, frees no room."""

import pytest

from muster.api import keys
from muster.workload.reports import LogRecord
from tests.builders import HOSTNAME, affinity, affinity_term, expression, node, pod, spread, taint, template
from tests.core.stage import Stage

UNKNOWN = "Unheard"
WEB = {"app": "web"}
OWN_RULES = {
    "toleration": {"tolerations": [{"key": "k", "operator": UNKNOWN}]},
    "node affinity": {"affinity": affinity(nodes=[{"matchExpressions": [expression("k", UNKNOWN, "v")]}])},
    "spread": {"topologySpreadConstraints": [spread(HOSTNAME, WEB) | {"whenUnsatisfiable": UNKNOWN}]},
}


def beside(*objects):
    stage = Stage("n1")
    stage.tolerates_failures = True
    for each in objects:
        stage.put(each)
    return stage


def starts(stage, name, pod_template):
    stage.reserve(name, pod_template)
    stage.run(1)
    return stage.state(name) == "Ready"


@pytest.mark.parametrize("fields", OWN_RULES.values(), ids=OWN_RULES)
def test_a_pod_whose_own_rules_cannot_be_read_holds_just_its_room(fields):
    stage = beside(pod("p", template(gpus=6, ports=[80], **fields), node="n1"))

    assert not starts(stage, "large", template(gpus=3))
    assert not starts(stage, "same-port", template(ports=[80]))
    assert starts(stage, "small", template(gpus=2))
    assert any(isinstance(each, LogRecord) and UNKNOWN in each.detail for each in stage.effects)


def test_it_still_repels_and_is_found_by_its_labels():
    rules = OWN_RULES["toleration"] | {"affinity": affinity(apart=[affinity_term(HOSTNAME, {"app": "db"})])}
    stage = beside(pod("p", template(labels=WEB, **rules), node="n1"))

    assert not starts(stage, "repelled", template(labels={"app": "db"}))
    assert not starts(stage, "repelling", template(affinity=affinity(apart=[affinity_term(HOSTNAME, WEB)])))


@pytest.mark.parametrize("labels", [{}, {keys.MEMBER_OF: "group"}], ids=["alone", "in a group"])
def test_a_pod_whose_size_cannot_be_read_holds_its_node_until_it_ends(labels):
    stage = beside(pod("p", template(memory="1Zi"), node="n1", labels=labels))
    assert not starts(stage, "next", template())

    stage.patch("Pod", "p", status={"phase": "Succeeded"})
    stage.run(5)
    assert stage.state("next") == "Ready"


def test_a_node_that_cannot_be_read_takes_no_more_and_forgets_no_pod():
    stage = beside(
        pod("p", template(gpus=6), node="n1"), node("n1", gpus=8, taints=[taint("k", effect=UNKNOWN)])
    )
    assert not starts(stage, "small", template(gpus=2))

    stage.add_nodes("n1")
    stage.run(5)
    assert (stage.state("small"), stage.free("n1")) == ("Ready", 0)
