"""Muster's keys on an object under admission: copied to the pod templates, where they count, or refused."""

from muster.api import keys
from muster.classify import job_keys
from muster.classify.kueue import suspend_field
from muster.model.fields import Fields, Json
from muster.model.kinds.metadata import pod_templates
from muster.model.wishes import required_topology
from muster_webhooks.draft import LABELS, Draft, lookup

_ROLLED_OUT = ("Deployment.apps", "StatefulSet.apps", "LeaderWorkerSet.leaderworkerset.x-k8s.io")


def hand_down(draft: Draft, old: Json | None) -> list[str]:
    """Raises InputError, or returns warnings. An update only gets back what was copied at creation."""
    if old is None:
        for path, value in job_keys.copies(draft.obj).items():
            draft.put(path, value)
        return job_keys.check(draft.obj)
    restore(draft, old)
    warnings = job_keys.check(draft.obj, old)
    is_queued = lookup(old, (*LABELS, keys.KUEUE_QUEUE)) and draft.kind not in _ROLLED_OUT
    if is_queued and not draft.get(*suspend_field(draft.kind)):
        _refuse_late_requests(draft, old)
    return warnings


def restore(draft: Draft, old: Json) -> None:
    """Put back the copies that a manifest lacks. Templates may be immutable, and a change is a rollout."""
    copied = {
        (template.annotations, entry.meant)
        for entry in job_keys.entries_of(old)
        for template in entry.templates
        if entry.is_for_pods and entry.fields.raw is not lookup(old, template.annotations)
    }
    present = {template.annotations for template in pod_templates(draft.obj)} if copied else set()
    for annotations, key in sorted(copied, key=str):
        paths = [(*annotations, spelling) for spelling in job_keys.spellings(key)]
        if annotations in present and not any(draft.get(*path) for path in paths):
            for path in paths:
                draft.fill(path, lookup(old, path))


def _refuse_late_requests(draft: Draft, old: Json) -> None:
    """The Workload of a pod or of a running job keeps its annotations, and that is what gets placed."""
    stored = {each.annotations: each.template["metadata"]["annotations"] for each in pod_templates(old)}
    for template in pod_templates(draft.obj):
        if template.annotations not in stored:
            continue
        before = required_topology(stored[template.annotations])
        notes = template.template["metadata"]["annotations"]
        for key in map(str, notes.raw):
            asked = required_topology(Fields({key: notes.raw[key]}))
            if not asked.items() <= before.items():
                raise notes.error(key, "comes too late for its Workload; create the object again")
