"""Names and labels that no cluster would take."""

import pytest

from tests.builders import RACK, Role, job, local_queue, namespace, node, pod, template, workload
from tests.cli.test_validation import stored, write
from tests.plan.harness import cases, muster, run


@cases(
    "obj, message",
    {
        "capitals": (
            job("j", namespace="ML"),
            "metadata.namespace: 'ML' is not a valid namespace; did you mean ml?",
        ),
        "period": (job("j", namespace="ml."), "'ml.' is not a valid namespace; did you mean ml?"),
        "spaces": (job("j", namespace=" ml "), "' ml ' is not a valid namespace; did you mean ml?"),
        "wide letters": (job("j", namespace="\uff4d\uff4c"), "is not a valid namespace; did you mean ml?"),
        "accent": (
            job("j", namespace="é"),
            "is not a valid namespace; it may have up to 63 of a-z, 0-9 and '-'",
        ),
        "too long": (job("j", namespace="n" * 64), "it may have up to 63 of"),
        "line end": (job("j", namespace="ml\n"), "'ml\\n' is not a valid namespace"),
        "stored": (stored(pod("p", namespace="ML")), "'ML' is not a valid namespace"),
        "a Namespace": (namespace("a.b"), "metadata.name: 'a.b' is not a valid namespace"),
        "name": (node("GPU-1"), "metadata.name: 'GPU-1' is not a valid name; did you mean gpu-1?"),
        "node": (stored(pod("p", node="a ")), "spec.nodeName: 'a ' is not a valid name; did you mean a?"),
        "queue": (local_queue("q", "Main"), "spec.clusterQueue: 'Main' is not a valid name"),
        "label value": (node("b", rack="R1 "), f"{RACK}: 'R1 ' is not a valid label value; did you mean R1?"),
        "label key": (node("b", labels={"my pool": "a"}), "labels: 'my pool' is not a valid label key"),
        "selector": (
            job("j", template(nodeSelector={RACK: "r1."})),
            f"spec.template.spec.nodeSelector.{RACK}: 'r1.' is not a valid label value",
        ),
    },
)
def test_it_is_refused_with_its_cause(obj, message):
    code, out, err = run(node("a"), obj)
    assert (code, out) == (2, "")
    assert message in err
    assert "newer" not in err


@pytest.mark.parametrize(
    "command", ["plan", "defrag", "map", "explain j", "classify", "simulate fill --pods pods.csv"]
)
def test_every_command_refuses_it(command, tmp_path):
    code, _, err = muster(*command.split(), "-f", write(tmp_path, node("a"), job("j", namespace="ML")))
    assert (code, "'ML' is not a valid namespace" in err) == (2, True)


def test_it_is_a_warning_on_request(tmp_path):
    file = write(tmp_path, node("a"), job("j", namespace="ML"))
    code, _, err = muster("plan", "--validate=warn", "-f", file)
    assert (code, err.startswith("warning: "), "'ML' is not a valid namespace" in err) == (0, True, True)


def test_a_tenants_stored_template_stops_no_other_plan():
    odd = stored(workload("w", Role("main", template(labels={"team": "a b"}), 1)))
    assert run(node("a.example.com", labels={"empty": ""}), odd, job("j")).code == 0
