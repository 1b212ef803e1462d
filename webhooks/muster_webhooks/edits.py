"""Has Kueue refresh a suspended job's Workload when a pod template is edited.

Kueue compares only a template's containers and tolerations with the Workload's. After any other edit the plan
would be for the old template, and Kueue finishes a Workload for good if its plan contradicts the new one.
So such an edit also changes a toleration, for a taint that no node has.
"""

import hashlib
import json

from muster.api import keys
from muster.classify.kueue import suspend_field
from muster.model.fields import Json
from muster_webhooks.draft import Draft, PodPaths, lookup


def show_to_kueue(draft: Draft, old: Json) -> None:
    """On the update of a queued job, after every other change to its templates."""
    suspend = suspend_field(draft.kind)
    is_suspended = bool(draft.get(*suspend) and lookup(old, suspend))
    for role in draft.pod_paths if draft.kind != "Pod" else ():
        path = (*role.spec, "tolerations")
        tolerations = draft.get(*path) or []
        # As it stops a job, Kueue itself takes what it added, with the podSet's label, off the template.
        may_be_edit = is_suspended and not lookup(old, (*role.labels, keys.KUEUE_PODSET))
        if may_be_edit and (digest := _digest(draft.obj, role)) != _digest(old, role):
            mark = {"key": keys.TEMPLATE_HASH, "operator": "Equal", "value": digest, "effect": "NoSchedule"}
            draft.put(path, [*(toleration for toleration in tolerations if not _is_mark(toleration)), mark])
        elif not any(map(_is_mark, tolerations)):  # applying a manifest replaces the whole list
            for mark in filter(_is_mark, lookup(old, path) or ()):
                draft.include(path, mark)


def _is_mark(toleration: Json) -> bool:
    return toleration.get("key") == keys.TEMPLATE_HASH


def _digest(obj: Json, role: PodPaths) -> str:
    spec = {key: value for key, value in (lookup(obj, role.spec) or {}).items() if key != "tolerations"}
    parts = [lookup(obj, role.labels) or {}, lookup(obj, role.annotations) or {}, spec]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:10]
