"""An edit to a suspended job's template changes its tolerations, which is what Kueue compares."""

from copy import deepcopy

import pytest

from muster.api import keys
from muster_webhooks.draft import Draft
from muster_webhooks.edits import show_to_kueue
from tests.builders import RACK, Role, affinity, expression, job, jobset, template

OWN = {"key": "gpu", "operator": "Exists"}
ON_A_RACK = {"nodeSelector": {RACK: "r1"}}


def suspended(**options):
    return job("j", template(tolerations=[OWN], **options), spec={"suspend": True})


def updated(new, old):
    draft = Draft(deepcopy(new))
    show_to_kueue(draft, old)
    return draft.obj


def tolerations(a_job):
    return a_job["spec"]["template"]["spec"].get("tolerations", [])


@pytest.mark.parametrize(
    "edit",
    [
        ON_A_RACK,
        {"affinity": affinity(nodes=[{"matchExpressions": [expression(RACK, "Exists")]}])},
        {"labels": {"app": "x"}},
        {"annotations": {keys.REQUIRED_TOPOLOGY: RACK}},
    ],
)
def test_each_edit_and_its_undoing_leave_one_new_mark(edit):
    edited = updated(suspended(**edit), suspended())
    undone = deepcopy(suspended())
    undone["spec"]["template"]["spec"]["tolerations"] = tolerations(edited)
    undone = updated(undone, edited)
    for each in (edited, undone):
        assert [toleration["key"] for toleration in tolerations(each)] == ["gpu", keys.TEMPLATE_HASH]
    assert tolerations(undone) != tolerations(edited)


@pytest.mark.parametrize("suspend", [True, False])
def test_the_same_manifest_again_changes_nothing(suspend):
    stored, manifest = updated(suspended(**ON_A_RACK), suspended()), suspended(**ON_A_RACK)
    stored["spec"]["suspend"] = manifest["spec"]["suspend"] = suspend
    assert updated(manifest, stored) == stored


def test_kueues_own_start_and_restoring_are_no_edits():
    stopped = suspended(labels={keys.KUEUE_PODSET: "main"}, **ON_A_RACK)
    started = stopped | {"spec": stopped["spec"] | {"suspend": False}}
    assert updated(started, suspended()) == started
    assert updated(suspended(), stopped) == suspended()


def test_only_the_edited_role_is_marked():
    def of(**options):
        return jobset("s", Role("a", template()), Role("b", template(**options)), spec={"suspend": True})

    roles = updated(of(**ON_A_RACK), of())["spec"]["replicatedJobs"]
    assert [len(tolerations(role["template"])) for role in roles] == [0, 1]
