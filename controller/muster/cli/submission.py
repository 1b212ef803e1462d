"""What the webhook would do to the objects in files, if they were submitted."""

import sys
from collections.abc import Iterator
from copy import deepcopy

from muster.api import keys
from muster.classify import is_workload
from muster.classify.directory import Directory, Key
from muster.classify.kueue import KueueScope, is_child
from muster.classify.routing import route
from muster.classify.rules import Policy, Submitter
from muster.cli.documents import Document
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.kinds import kind_of
from muster.model.text import printable
from muster_webhooks.applied import apply_route
from muster_webhooks.draft import Draft

_NAMED_BY_RULES = frozenset(("LocalQueue", "PriorityClass", "WorkloadPriorityClass"))


def as_submitted(documents: list[Document]) -> Iterator[tuple[str, Json]]:
    """Each object with its place. A workload that is not in a cluster yet gets its QueuePolicy rule."""
    directory = directory_of(documents) if any(each.kind == "QueuePolicy" for each in documents) else None
    for document in documents:
        try:
            yield document.place, _routed(document, directory) if directory else document.body
        except InputError as problem:
            raise problem.within(document.place) from None


def _routed(document: Document, directory: Directory) -> Json:
    root = Fields(document.body)
    if document.kind == "Workload" or not is_workload(root.raw) or is_child(root):
        return root.raw
    exists = "uid" in root["metadata"] or "nodeName" in root["spec"]
    if exists or not is_served(directory, namespace_of(root)):
        return root.raw
    draft = Draft(deepcopy(root.raw))
    found = route(draft.obj, namespace_of(root), Submitter("", ()), directory)
    if found.refusal:
        raise InputError(f"the webhook would refuse it: {found.refusal}")
    for warning in found.warnings:
        print(printable(f"warning: {document.place}: {warning}"), file=sys.stderr)
    apply_route(draft, found)
    return draft.obj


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
            elif kind_of(document.body) == "Configuration.config.kueue.x-k8s.io":
                kueue = KueueScope.read(root, root.text("namespace", "kueue-system"))
            elif document.kind == "Namespace" or document.kind in _NAMED_BY_RULES:
                root["metadata"].labels("labels")
                namespace = namespace_of(root) if document.kind == "LocalQueue" else ""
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
