"""Muster's keys on an object under admission: copied to the pod templates, where they count, or refused."""

from collections.abc import Set

from muster.api import keys
from muster.classify import job_keys
from muster.classify.kueue import POD_MAKERS, suspend_field
from muster.model.fields import Fields, Json
from muster.model.kinds import Path
from muster.model.kinds.metadata import pod_templates
from muster.model.wishes import required_topology
from muster_webhooks.draft import QUEUE, Draft, lookup

_Copy = tuple[Path, str]
"""A template's annotations, and a key in Muster's spelling."""


def hand_down(draft: Draft, old: Json | None) -> list[str]:
    """Raises InputError, or returns warnings. A job only gets back what was copied at its creation."""
    if old is None:
        for path, value in job_keys.copies(draft.obj).items():
            draft.put(path, value)
        return job_keys.check(draft.obj)
    changed = _renew(draft, old) if draft.kind in (*POD_MAKERS, "CronJob.batch") else set()
    restore(draft, old, changed)
    warnings = job_keys.check(draft.obj, old)
    is_queued = lookup(old, QUEUE) and draft.kind not in POD_MAKERS
    if is_queued and not draft.get(*suspend_field(draft.kind)):
        _refuse_late_requests(draft, old)
    return warnings


def restore(draft: Draft, old: Json, changed: Set[_Copy] = frozenset()) -> None:
    """Put back the copies that a manifest lacks. Templates may be immutable, and a change is a rollout."""
    copied = _outer_keys(old).keys() - changed
    present = {template.annotations for template in pod_templates(draft.obj)} if copied else set()
    for annotations, key in sorted(copied, key=str):
        paths = [(*annotations, spelling) for spelling in job_keys.spellings(key)]
        if annotations in present and not any(draft.get(*path) for path in paths):
            for path in paths:
                draft.fill(path, lookup(old, path))


def _renew(draft: Draft, old: Json) -> set[_Copy]:
    """For a kind whose templates can change: the copies follow the keys that the update changes."""
    before, after = _outer_keys(old), _outer_keys(draft.obj)
    changed = {copy for copy in before.keys() | after.keys() if before.get(copy) != after.get(copy)}
    for annotations, key in sorted(changed & before.keys(), key=str):
        for spelling in job_keys.spellings(key):
            if draft.get(*annotations, spelling) == before[annotations, key]:
                draft.remove((*annotations, spelling))
    for path, value in job_keys.copies(draft.obj).items() if changed else ():
        if (path[:-1], keys.FROM_KUEUE_TOPOLOGY.get(str(path[-1]), path[-1])) in changed:
            draft.put(path, value)
    return changed


def _outer_keys(obj: Json) -> dict[_Copy, str]:
    """The values of the keys that stand around the templates. The nearest wins."""
    return {
        (template.annotations, entry.meant): entry.value
        for entry in reversed(job_keys.entries_of(obj))
        for template in entry.templates
        if entry.is_for_pods and entry.fields.raw is not lookup(obj, template.annotations)
    }


def _refuse_late_requests(draft: Draft, old: Json) -> None:
    """The Workload of a pod or of a running job keeps its annotations, and that is what gets placed."""
    stored = {
        pod_template.annotations: pod_template.template["metadata"]["annotations"]
        for pod_template in pod_templates(old)
    }
    for template in pod_templates(draft.obj):
        if template.annotations not in stored:
            continue
        before = required_topology(stored[template.annotations])
        notes = template.template["metadata"]["annotations"]
        for key in map(str, notes.raw):
            asked = required_topology(Fields({key: notes.raw[key]}))
            if not asked.items() <= before.items():
                raise notes.error(key, "comes too late for its Workload; create the object again")
