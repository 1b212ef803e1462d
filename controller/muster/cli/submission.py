"""What the webhook would do to the objects in files, if they were submitted."""

import sys
from collections.abc import Iterator
from copy import deepcopy

from muster.api import keys
from muster.cache.cache import Cache
from muster.classify import foreign, job_keys
from muster.classify.directory import CLAIM_KINDS, Directory, Key
from muster.classify.groups import declaration_of, declaring_metadata, group_of
from muster.classify.known import KINDS
from muster.classify.kueue import KueueScope, is_child, own_group
from muster.classify.owners import REPLICA_SETS
from muster.classify.routing import Route, route
from muster.classify.rules import Policy, Submitter
from muster.cli.documents import Document
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.kinds import kind_of, templates_of
from muster.model.text import printable
from muster.offline.manifests import KUEUE_CONFIGURATION, was_stored
from muster_webhooks import members, unread
from muster_webhooks.applied import apply_route
from muster_webhooks.draft import ANNOTATIONS, Draft

_REPLICATED = ("Deployment.apps", "StatefulSet.apps", *REPLICA_SETS)
_NAMED_BY_RULES = frozenset(("LocalQueue", "PriorityClass", "WorkloadPriorityClass"))


def as_submitted(documents: list[Document], *, refusing: bool = True) -> Iterator[tuple[str, Json]]:
    """Each object with its place. A workload that is not in a cluster yet is changed, or refused.

    Unless `refusing`, a refusal is a warning.
    """
    directory = directory_of(documents)
    for document in documents:
        try:
            body, warnings = (
                _submitted(document.body, directory) if _is_new(document) else (document.body, [])
            )
        except InputError as problem:
            if refusing:
                raise problem.within(document.place) from None
            body, warnings = document.body, [str(problem)]
        for warning in warnings:
            print(printable(f"warning: {document.place}: {warning}"), file=sys.stderr)
        yield document.place, body


def _is_new(document: Document) -> bool:
    if was_stored(document.body):
        return False
    if document.kind in ("Workload", "Node") or not (
        kind_of(document.body) in KINDS or templates_of(document.body)
    ):
        return False
    root = Fields(document.body)
    return not (is_child(root) or "nodeName" in root["spec"])


def _submitted(body: Json, directory: Directory) -> tuple[Json, list[str]]:
    """Without a QueuePolicy in the files, the object is taken to get a queue somehow, and nothing else."""
    body, warnings = job_keys.as_submitted(body)
    draft, namespace = Draft(deepcopy(body)), namespace_of(Fields(body))
    if not is_served(directory, namespace):
        foreign.check_honoured(body)
        return body, warnings
    found = _routed(draft, namespace, directory)
    foreign.check_honoured(body, None, found.settings.redirect_schedulers or ())
    if (queue := found.queue or directory.default_queue(namespace)) or directory.policies:
        try:
            unread.refuse(draft, None, namespace, queue, directory)
        except InputError as refusal:  # a rule for its real submitter may give it a queue
            warnings.append(f"the webhook would refuse it, as far as the files show: {refusal}")
    is_queued_whole = found.queue and not found.pod_by_pod and draft.kind == "StatefulSet.apps"
    if (
        draft.kind in _REPLICATED
        and not is_queued_whole
        and group_of(declaring_metadata(draft.root["spec"]["template"]))
    ):
        _enrol_template(draft, namespace, found.queue, directory)
    elif found.pod_by_pod and found.classification.framework != "spark":  # Spark's pods form a group
        _mark_pod_by_pod(draft)
    return draft.obj, [*warnings, *found.warnings]


def _routed(
    draft: Draft, namespace: str, directory: Directory, owner: Fields | None = None, owners_queue: str = ""
) -> Route:
    found = route(draft.obj, namespace, Submitter("", ()), directory, owner=owner, owners_queue=owners_queue)
    if found.refusal:
        raise InputError(f"the webhook would refuse it: {found.refusal}")
    if directory.policies:
        apply_route(draft, found)
    if group := found.group or ("" if directory.policies or found.queue else own_group(draft.root)):
        declaration_of(declaring_metadata(draft.root))
        members.enrol(draft, group)
        members.settle(draft)
    return found


def _enrol_template(draft: Draft, namespace: str, queue: str, directory: Directory) -> None:
    """Give the template what the webhook will give each pod that is made from it."""
    template = deepcopy(draft.get("spec", "template"))
    name = draft.get("metadata", "name") or draft.get("metadata", "generateName")
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "controller": True}
    metadata = {**template["metadata"], "ownerReferences": [owner]}
    pod = Draft({**template, "apiVersion": "v1", "kind": "Pod", "metadata": metadata})
    _routed(pod, namespace, directory, draft.root, queue)
    draft.put(("spec", "template"), {"metadata": pod.get("metadata"), "spec": pod.get("spec")})


def _mark_pod_by_pod(draft: Draft) -> None:
    if not any(group_of(declaring_metadata(template.template)) for template in templates_of(draft.obj)):
        draft.put((*ANNOTATIONS, keys.KUEUE_SUSPENDING_PARENT), keys.POD_BY_POD)


def directory_of(documents: list[Document]) -> Directory:
    """The cluster, as far as the files show it."""
    objects: dict[Key, Json] = {}
    policies: dict[str, Policy] = {}
    kueue = KueueScope()
    for document in documents:
        try:
            root = Fields(document.body)
            if document.kind == "QueuePolicy":
                policy = Policy.read(document.body)
                policies[policy.name] = policy
            elif kind_of(document.body) == KUEUE_CONFIGURATION:
                kueue = KueueScope.read(root, root.text("namespace", "kueue-system"))
            elif document.kind in (
                "Namespace",
                "ClusterQueue",
                "AdmissionCheck",
                *_NAMED_BY_RULES,
                *CLAIM_KINDS,
            ):
                root["metadata"].labels("labels")
                namespace = namespace_of(root) if document.kind in Cache.NAMESPACED else ""
                objects[document.kind, namespace, root["metadata"].required_text("name")] = document.body
        except InputError as problem:
            raise problem.within(document.place) from None
    unknown = _NAMED_BY_RULES - {kind for kind, _, _ in objects}
    return Directory(objects, [policies[name] for name in sorted(policies)], kueue, unknown)


def is_served(directory: Directory, namespace: str) -> bool:
    """A namespace that the files lack is taken to have opted in."""
    is_known = ("Namespace", "", namespace) in directory.objects
    return not is_known or directory.namespace_labels(namespace).get(keys.ENABLED_LABEL) == "true"


def namespace_of(root: Fields) -> str:
    return root["metadata"].text("namespace") or "default"
