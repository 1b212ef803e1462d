"""What an uninstall must leave alone. What it does is tested in e2e/test_uninstall.py."""

from collections import defaultdict

import pytest

from muster.admin.decisions.removal import STAGES
from muster.admin.decisions.snapshot import WEBHOOKS, ClusterObjects, Unknown
from muster.api import keys
from muster.cli.main import main
from muster.model.fields import Fields
from tests.builders import KUEUE, Role, cluster_object, pod, template, workload

OURS = cluster_object(KUEUE, "AdmissionCheck", "ours", {"spec": {"controllerName": keys.CONTROLLER_NAME}})
DELAY = {"requeueAfterSeconds": 60}


def changes(*objects, unread=None):
    seen = ClusterObjects(defaultdict(list), unread or {})
    for each in objects:
        seen.objects[each["kind"]].append(Fields(each))
    return [change for stage in STAGES for change in stage.changes(seen)]


@pytest.mark.parametrize(
    ("ours", "theirs", "state", "is_cleared"),
    [
        (DELAY, {}, {}, True),
        (DELAY, DELAY, {}, False),
        ({}, {}, {}, False),
        (DELAY, {}, {"count": 2}, False),
    ],
)
def test_a_delay_is_ended_only_if_it_is_musters_alone(ours, theirs, state, is_cleared):
    other = {"name": "theirs", "state": "Ready", "podSetUpdates": [{"name": "main"}], **theirs}
    status = {
        "admissionChecks": [{"name": "ours", "state": "Retry", **ours}, other],
        "requeueState": {"requeueAt": "2026-01-01T00:00:00Z", **state},
    }
    change, _ = changes(OURS, workload("w", Role("main", template())) | {"status": status})
    assert change.patch["status"] == {"admissionChecks": [other]} | (
        {"requeueState": None} if is_cleared else {}
    )


def test_other_gates_stay():
    gates = [{"name": name} for name in (keys.KUEUE_GATE, keys.GATE, "example.com/hold")]
    [change] = changes(
        pod("p", template(schedulingGates=gates)), pod("q", template(schedulingGates=gates[:1]))
    )
    assert change.patch["spec"] == {"schedulingGates": [gates[0], gates[2]]}


def test_objects_that_only_resemble_musters_stay():
    def configuration(name, *entries):
        return cluster_object("v1", WEBHOOKS, name, {"webhooks": [{"name": each} for each in entries]})

    found = changes(
        configuration("renamed", "pin.muster.dev"),
        configuration("empty"),
        configuration("alike", "pin.notmuster.dev"),
        workload("job-train-1a2b3", Role("main", template()), labels={keys.MEMBER_OF: "copied-by-kueue"}),
        workload("group-of-a-user", Role("main", template())),
    )
    assert list(map(str, found)) == [f"{WEBHOOKS} renamed: delete"]


def test_what_cannot_be_read_is_not_taken_for_gone():
    with pytest.raises(Unknown, match="forbidden"):
        changes(OURS, unread={"Pod": "forbidden"})


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "soon"])
def test_a_bad_timeout_is_refused(seconds, capsys, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        main(["uninstall", f"--timeout={seconds}", f"--kubeconfig={tmp_path / 'none'}"])
    assert "expected a number of seconds above 0" in capsys.readouterr().err


def test_a_pod_that_cannot_be_read_is_freed_like_any_other():
    absurd = template(memory="100E", schedulingGates=[{"name": keys.GROUP_GATE}])
    [change] = changes(pod("p", absurd, labels={keys.MEMBER_OF: "g"}))
    assert change.patch["spec"] == {"schedulingGates": None}
    assert change.patch["metadata"]["labels"] == {keys.MEMBER_OF: None}


def test_an_empty_group_label_is_removed_too():
    [change] = changes(pod("p", template(), labels={keys.MEMBER_OF: ""}))
    assert change.patch["metadata"]["labels"] == {keys.MEMBER_OF: None}
