"""The core in shadow mode."""

from muster.workload.reports import Comparison, ShadowFinding
from tests.builders import condition
from tests.core.stage import Stage
from tests.core.test_room import blocked_gang, hold_of


def pods(stage):
    return [name for kind, name in stage.objects if kind == "Pod"]


def test_a_hold_from_before_the_switch_ends_with_its_placeholders():
    stage = blocked_gang(placeholders={"defend": True})
    stage.run(31)
    assert hold_of(stage, "gang") and len(pods(stage)) > 1

    stage.restart(shadow=True)
    stage.run(1)

    assert hold_of(stage, "gang") is None
    assert pods(stage) == ["running-0"]


def test_without_a_check_the_default_policy_says_how_long_pods_are_waited_for():
    stage = Stage("n1", repairTimeoutSeconds=100)
    stage.restart(shadow=True)
    stage.reserve("job")
    conditions = stage.objects["Workload", "job"]["status"]["conditions"]
    admitted = condition("Admitted") | {"lastTransitionTime": conditions[0]["lastTransitionTime"]}
    stage.patch("Workload", "job", status={"conditions": [*conditions, admitted], "admissionChecks": None})

    def findings():
        return [each.finding for each in stage.effects if isinstance(each, Comparison)]

    stage.run(99)
    assert findings() == []
    stage.run(2)
    assert findings() == [ShadowFinding.WOULD_START]
