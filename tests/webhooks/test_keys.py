"""Muster's keys through the webhook: what is copied stays, and a hard request that comes late is refused."""

import pytest

from muster.api import keys
from muster.model.errors import InputError
from muster_webhooks import unread
from muster_webhooks.draft import Draft
from tests.builders import RACK, ZONE, deployment, job, pod, template
from tests.classify.directories import directory
from tests.classify.manifests import custom, queue_policy, rule
from tests.webhooks.test_admission import OURS, QUEUE, THEIRS, admit

POLICY = queue_policy(rule("a"))


def notes(obj):
    return obj["spec"]["template"]["metadata"].get("annotations", {})


def test_kueues_key_on_the_job_is_copied_renamed_and_kept_when_the_manifest_comes_again():
    manifest = job("j", annotations={THEIRS: RACK})
    stored = admit(manifest, POLICY)
    assert notes(stored) == notes(admit(manifest, old=stored)) == {OURS: RACK}


def test_a_templates_own_key_can_be_removed():
    stored = admit(deployment("d", template(annotations={OURS: RACK})), POLICY)
    assert OURS not in notes(admit(deployment("d"), old=stored))


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (job("j", annotations={keys.GANG_REQUIRED_TOPOLOGY: RACK}), "only at creation"),
        (job("j", labels={keys.DO_NOT_EVICT: "true"}), "on their Workload"),
        (job("j", template(annotations={THEIRS: RACK})), "too late for its Workload"),
    ],
)
def test_a_hard_request_that_comes_too_late_is_refused(update, message):
    with pytest.raises(InputError, match=message):
        admit(update, old=admit(job("j"), POLICY))


def test_a_suspended_jobs_template_may_gain_one():
    edited = job("j", template(annotations={OURS: ZONE}), spec={"suspend": True})
    assert notes(admit(edited, old=admit(job("j"), POLICY))) == {OURS: ZONE}


@pytest.mark.parametrize(("queue", "message"), [("", "not queued together"), ("unchecked", THEIRS)])
def test_a_required_level_needs_a_queue_that_muster_checks(queue, message):
    def refuse(count, queue):
        gang = job("j", template(annotations={OURS: RACK}), count, labels={QUEUE: queue})
        unread.refuse(Draft(gang), None, "default", queue, directory())

    refuse(2, "a")
    refuse(1, queue)
    with pytest.raises(InputError, match=message):
        refuse(2, queue)


def test_executors_in_client_mode_cannot_require_a_level():
    labels = {"spark-role": "executor", "spark-app-selector": "notebook"}
    with pytest.raises(InputError, match="client mode"):
        unread.refuse(
            Draft(pod("e", labels=labels, annotations={OURS: RACK})), None, "default", "a", directory()
        )
    by_rule = admit(pod("e", labels=labels), queue_policy(rule("a", topology={"required": RACK})))
    unread.refuse(Draft(by_rule), None, "default", "a", directory())


@pytest.mark.parametrize("is_applied", [True, False], ids=["apply", "replace"])
@pytest.mark.parametrize("value", [None, "zone"], ids=["removed", "changed"])
def test_a_copy_follows_its_key_where_templates_can_change(value, is_applied):
    def cron(level, spec=None):
        metadata = {"annotations": {keys.REQUIRED_TOPOLOGY: level} if level else {}}
        jobs = {"metadata": metadata, "spec": spec or job("j", count=2)["spec"]}
        return custom("batch/v1", "CronJob", {"schedule": "* * * * *", "jobTemplate": jobs})

    def level_of(obj):
        metadata = obj["spec"]["jobTemplate"]["spec"]["template"].get("metadata", {})
        return metadata.get("annotations", {}).get(keys.REQUIRED_TOPOLOGY)

    stored = admit(cron("rack"))
    edited = cron(value, stored["spec"]["jobTemplate"]["spec"] if is_applied else None)
    updated = admit(edited, old=stored)
    assert [level_of(each) for each in (stored, updated, admit(cron(value), old=updated))] == [
        "rack",
        value,
        value,
    ]
