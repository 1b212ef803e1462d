"""Shadow mode's decisions. e2e/test_webhook_shadow.py has the switch on a running cluster."""

from functools import partial

import pytest

from muster.api import keys
from muster_webhooks import admission
from muster_webhooks.shadow import EarlierGroups, withhold
from tests.builders import job, pod
from tests.grouped import member
from tests.webhooks.test_admission import POLICY, QUEUE, TAS, admit, every_kind, gates, replica

ENTRIES = pytest.mark.parametrize("entry", [admission.opted_in, admission.named_queue])


def in_shadow(obj, entry=admission.opted_in, groups=None, **options):
    return admit(obj, POLICY, entry=partial(withhold, entry, groups or EarlierGroups()), **options)


def naming_a_queue(obj):
    return obj | {"metadata": obj["metadata"] | {"labels": obj["metadata"].get("labels", {}) | {QUEUE: "a"}}}


@ENTRIES
@every_kind
def test_a_new_object_and_its_updates_are_left_as_they_are(obj, entry):
    obj = naming_a_queue(obj)
    assert admit(obj, POLICY, entry=entry) != obj
    assert in_shadow(obj, entry) == obj
    assert in_shadow(obj, entry, old=obj) == obj


@ENTRIES
@every_kind
def test_an_earlier_object_is_applied_again_as_ever(obj, entry):
    obj = naming_a_queue(obj)
    stored = admit(obj, POLICY, entry=entry)
    assert in_shadow(obj, entry, old=stored) == admit(obj, POLICY, entry=entry, old=stored) != obj


def test_an_earlier_job_gets_its_copied_marks_back():
    obj = job("j", TAS, labels={QUEUE: "a"}, annotations={keys.DO_NOT_EVICT: "true"})
    stored = admit(obj, entry=admission.named_queue)
    assert in_shadow(obj, admission.named_queue, old=stored) == stored


@pytest.mark.parametrize("label", [keys.MEMBER_OF, keys.KUEUE_POD_GROUP])
def test_a_pod_joins_its_group_only_while_that_has_an_earlier_pod(label):
    def make(name, group):
        if label == keys.MEMBER_OF:
            return member(name, group)
        return pod(name, labels={label: group}, annotations={"kueue.x-k8s.io/pod-group-total-count": "2"})

    groups, key = EarlierGroups(), ("default", "first")
    groups.store(label, key, admit(make("first", "g"), POLICY))
    assert keys.GATE in gates(in_shadow(make("later", "g"), groups=groups))
    assert in_shadow(make("other", "h"), groups=groups) == make("other", "h")
    groups.store(label, key, None)
    assert in_shadow(make("later", "g"), groups=groups) == make("later", "g")


def test_a_kueue_pod_group_made_in_shadow_mode_stays_out():
    groups, first = EarlierGroups(), pod("first", labels={keys.KUEUE_POD_GROUP: "g", QUEUE: "a"})
    groups.store(keys.KUEUE_POD_GROUP, ("default", "first"), first)
    assert in_shadow(first, groups=groups) == first


def test_only_a_classified_stateful_sets_pod_is_gated():
    assert gates(in_shadow(replica("statefulset", **{keys.CLASS_LABEL: "service"}))) == [keys.GATE]
    assert gates(in_shadow(replica("statefulset"))) == []
