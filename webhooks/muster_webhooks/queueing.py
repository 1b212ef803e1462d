"""Brings what is submitted in an opted-in namespace under a queue's quota, or refuses it."""

from dataclasses import replace

from muster.api import keys
from muster.classify.directory import Directory
from muster.classify.kueue import DEFAULT_QUEUE, POD_MAKERS, suspend_field
from muster.classify.routing import Route, route
from muster.classify.rules import Submitter
from muster.classify.subject import owner_kind
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster_webhooks import applied, holding, members
from muster_webhooks.draft import ANNOTATIONS, LABELS, QUEUE, Draft, lookup
from muster_webhooks.request import AdmissionRequest


def create(request: AdmissionRequest, directory: Directory, owner: Fields | None) -> Route:
    """A new top-level object. A pod of a group or a workflow's step is one, though it has an owner."""
    draft = request.draft
    was_defaulted = _drop_defaulted_queue(draft, None)
    found = _route(request, directory, owner)
    applied.apply_route(draft, found)
    if was_defaulted:
        draft.fill(QUEUE, DEFAULT_QUEUE)
    if found.group:
        members.enrol(draft, found.group)
    elif found.pod_by_pod:
        holding.hold_pod_by_pod(draft, found.queue)
    elif found.queue:
        holding.hold(draft)
    return found


def create_child_pod(request: AdmissionRequest, directory: Directory, owner: Fields | None) -> Route:
    """A new pod that a controller has made, and that no Workload covers."""
    draft = request.draft
    _drop_defaulted_queue(draft, None)
    found = _route(request, directory, owner)
    if found.queue:
        applied.apply_to_child(draft, found, owner.raw if owner else None)
        holding.hold_pod_by_pod(draft, found.queue)
    return found


def update(request: AdmissionRequest, old: Json, directory: Directory) -> list[str]:
    """A top-level object gets again what it got at creation, and a job that is resumed gets its queue."""
    draft = request.draft
    was_defaulted = _drop_defaulted_queue(draft, old)
    warnings = applied.replay(draft, old)
    if _is_resumed(draft, old) and not draft.get(*QUEUE):
        found = _route(request, directory, None)
        if found.queue and not found.pod_by_pod:
            applied.apply_labels(draft, found)
            holding.hold(draft)
    if was_defaulted:
        draft.fill(QUEUE, DEFAULT_QUEUE)
    if applied.stored_record(old):
        holding.keep_marks(draft, old)
    return warnings


def drop_admission(draft: Draft) -> None:
    """A new pod that is yet to be admitted may have been copied from one that ran."""
    for key in (keys.KUEUE_PODSET, keys.PLAN_LABEL):
        draft.remove((*LABELS, key))
    draft.remove((*ANNOTATIONS, keys.KUEUE_WORKLOAD))
    if not owner_kind(draft.root["metadata"]):
        draft.remove((*ANNOTATIONS, keys.KUEUE_SUSPENDING_PARENT))


def _route(request: AdmissionRequest, directory: Directory, owner: Fields | None) -> Route:
    """What was decided at the creation of the owner, or of the object itself, still holds."""
    stored = owner.raw if owner else request.old
    record = applied.stored_record(stored)
    submitter: Submitter = replace(request.submitter, known_to=record.rule if record else "")
    queue = (lookup(stored, QUEUE) or (record and record.settings.local_queue) or "") if owner else ""
    found = route(request.draft.obj, request.namespace, submitter, directory, owner=owner, owners_queue=queue)
    if found.refusal:
        raise InputError(found.refusal)
    return found


def _is_resumed(draft: Draft, old: Json) -> bool:
    path = suspend_field(draft.kind)
    return draft.kind not in POD_MAKERS and bool(lookup(old, path)) and not draft.get(*path)


def _drop_defaulted_queue(draft: Draft, old: Json | None) -> bool:
    """If Kueue's webhook ran first and fell back on the default queue, that was nobody's choice."""
    was_defaulted = draft.get(*QUEUE) == DEFAULT_QUEUE != lookup(old, QUEUE) and draft.was_defaulted(QUEUE)
    if was_defaulted:
        draft.remove(QUEUE)
    return was_defaulted
