import re

import pytest

from muster.api import keys
from muster.model.errors import InputError
from muster_webhooks import admission
from tests.builders import job, local_queue, template
from tests.classify.manifests import owned_by, queue_policy, rule
from tests.core.stage import merged
from tests.grouped import driver, member
from tests.webhooks.test_admission import admit, gates

POLICY = queue_policy(rule("a", redirectSchedulers=["volcano"]))
TASK_GROUPS = "yunikorn.apache.org/task-groups"
OWN = {keys.GROUP_LABEL: "g", keys.MIN_AVAILABLE: "2"}


def admit_member(obj, *objects):
    return admit(admit(obj, *objects), entry=admission.group_member)


def group_of(obj):
    return obj["metadata"].get("labels", {}).get(keys.MEMBER_OF)


def with_task(field):
    return driver("app", annotations={TASK_GROUPS: f'[{{"name": "a", "minMember": 1, {field}}}]'})


def pair(prefix):
    return {f"{prefix}/name": "g", f"{prefix}/min-available": "2"}


@pytest.mark.parametrize(
    "marks",
    [
        OWN,
        pair("pod-group.scheduling.kubenexus.io"),
        pair("pod-group.scheduling.sigs.k8s.io"),
        {"gang.scheduling.kubenexus.io/name": "g", "scheduling.kubenexus.io/min-available": "2"},
        {"scheduling.x-k8s.io/pod-group": "g"},
        {"scheduling.k8s.io/group-name": "g"},
        {"scheduling.volcano.sh/group-name": "g", "scheduling.volcano.sh/group-min-member": "2"},
        {"yunikorn.apache.org/app-id": "g", "yunikorn.apache.org/task-group-name": "workers"},
    ],
    ids=lambda marks: next(iter(marks)),
)
def test_each_dialect_enrols_a_pod(marks):
    made = admit_member(member("p", annotations=marks, schedulerName="volcano"), POLICY)
    assert (group_of(made), gates(made)) == ("g", [keys.GROUP_GATE, keys.GATE])
    assert made["spec"]["schedulerName"] == "default-scheduler"
    assert admit_member(made, POLICY) == made == admit(made, POLICY, old=made)


def test_kubernetes_pod_group_moves_to_an_annotation_and_stays_there_when_applied_again():
    named = {"schedulingGroup": {"podGroupName": "g"}}
    made = admit_member(member("p", labels={}, **named), POLICY)
    assert (group_of(made), made["metadata"]["annotations"][keys.POD_GROUP]) == ("g", "g")
    assert "schedulingGroup" not in made["spec"]
    assert admit_member(made, POLICY) == made == admit(merged(made, {"spec": named}), POLICY, old=made)


def test_a_pod_that_no_queue_takes_keeps_kubernetes_pod_group():
    made = admit_member(member("p", labels={}, schedulingGroup={"podGroupName": "g"}))
    assert group_of(made) is None and made["spec"]["schedulingGroup"] == {"podGroupName": "g"}


def test_names_that_are_no_label_values_stay_apart():
    names = ["a" * 100, "a" * 101, "A.b", "a-b", "_"]
    made = [member("p", annotations=OWN | {keys.GROUP_LABEL: name}) for name in names]
    groups = {group_of(admit_member(each, POLICY)) for each in made}
    assert len(groups) == len(names) and all(len(each) <= 63 and each[0].isalnum() for each in groups)


@pytest.mark.parametrize(
    ("obj", "why"),
    [
        (member("p", labels={keys.GROUP_LABEL: "g"}), "its group has no minimum"),
        (member("p", schedulerName="yunikorn"), "the scheduler yunikorn"),
        (member("p", nodeName="n1"), "a pod with a nodeName cannot wait"),
        (driver("app", annotations={TASK_GROUPS: "[{"}), "task-groups: is not JSON"),
        (driver("app", annotations={TASK_GROUPS: '{"name": "a"}'}), "task-groups: expected a list"),
        (driver("app", annotations={TASK_GROUPS: "[{}]"}), "task-groups[0].name: is required"),
        (with_task('"tolerations": 5'), "task-groups[0]: tolerations: expected a list"),
        (with_task('"tolerations": {"key": "a"}'), "tolerations: expected a list"),
        (with_task('"tolerations": [{"operator": "Is"}]'), "tolerations[0].operator: expected one of"),
        (with_task('"nodeSelector": "x"'), "nodeSelector: expected a mapping"),
        (with_task('"affinity": [1]'), "affinity: expected a mapping"),
        (with_task('"affinity": {"nodeAffinity": 1}'), "affinity.nodeAffinity: expected a mapping"),
        (with_task('"topologySpreadConstraints": [1]'), "topologySpreadConstraints[0]: expected a mapping"),
    ],
)
def test_a_group_that_cannot_be_queued_is_refused(obj, why):
    with pytest.raises(InputError, match=re.escape(why)):
        admit_member(obj, POLICY)


@pytest.mark.parametrize(
    "metadata",
    [
        {"ownerReferences": owned_by("apps/v1", "DaemonSet")},
        {
            "annotations": {keys.KUEUE_SUSPENDING_PARENT: "deployment"},
            "ownerReferences": owned_by("apps/v1", "ReplicaSet"),
        },
        {
            "labels": {keys.KUEUE_POD_GROUP: "theirs"},
            "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"},
        },
    ],
)
def test_what_kueue_queues_is_not_queued_again(metadata):
    forged = merged(member("p"), {"metadata": {"labels": {keys.MEMBER_OF: "g"}}})
    assert group_of(admit_member(merged(forged, {"metadata": metadata}), POLICY)) is None


def test_kueues_claim_is_taken_off_in_either_order():
    def claimed(obj):
        marks = {"labels": {keys.KUEUE_MANAGED: "true"}, "finalizers": ["mine", keys.KUEUE_MANAGED]}
        held = [*obj["spec"].get("schedulingGates", ()), {"name": keys.KUEUE_GATE}]
        return merged(obj, {"metadata": marks, "spec": {"schedulingGates": held}})

    after = admit(claimed(admit_member(member("p"), POLICY)), entry=admission.group_member)
    assert after == admit_member(claimed(member("p")), POLICY)
    assert (gates(after), after["metadata"]["finalizers"]) == ([keys.GROUP_GATE, keys.GATE], ["mine"])
    assert keys.KUEUE_MANAGED not in after["metadata"]["labels"]


def test_a_group_with_no_rule_goes_whole_to_the_default_queue_or_nowhere():
    assert group_of(admit_member(member("p"))) is None
    made = admit_member(member("p"), local_queue("default", "checked"))
    assert (group_of(made), made["metadata"]["labels"][keys.KUEUE_QUEUE]) == ("g", "default")


def test_an_update_neither_joins_a_group_nor_leaves_one():
    inside, outside = admit_member(member("p"), POLICY), admit(member("p", labels={}), POLICY)
    forgery = {"metadata": {"labels": {keys.MEMBER_OF: "other"}}}
    assert group_of(admit(merged(inside, forgery), POLICY, old=inside)) == "g"
    assert group_of(admit(merged(outside, forgery), POLICY, old=outside)) is None


def test_a_queued_jobs_scheduler_is_redirected_only_if_it_is_listed():
    def scheduler(name):
        return admit(job("j", template(schedulerName=name)), POLICY)["spec"]["template"]["spec"][
            "schedulerName"
        ]

    assert (scheduler("volcano"), scheduler("other")) == ("default-scheduler", "other")
