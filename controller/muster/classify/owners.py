"""What a new pod belongs to, and whether Kueue already counts it there."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from muster.api import keys
from muster.classify.directory import Directory
from muster.classify.known import KINDS, SYSTEM
from muster.classify.kueue import INTEGRATIONS, POD_MAKERS, SPARK_OPERATOR, is_marked_by_kueue, is_part
from muster.model.fields import Fields
from muster.model.kinds import kind_of

REPLICA_SETS = ("ReplicaSet.apps", "ReplicationController")

# Operators whose pods name their job in a label, and need not descend from it.
_NAMED_BY_LABEL = {
    SPARK_OPERATOR: ("sparkoperator.k8s.io/v1beta2", "SparkApplication"),
    "workload.codeflare.dev/appwrapper": ("workload.codeflare.dev/v1beta2", "AppWrapper"),
}
_VERSION = re.compile(r"([a-z0-9.-]+/)?v[0-9][a-z0-9]*")
_MOST_OWNERS = 10  # as in Kueue


@dataclass(frozen=True, slots=True)
class Ownership:
    is_accounted_for: bool = False
    """A Workload covers the pod, or Kueue will gate it until one does, or it belongs to its node."""
    top: Fields | None = None
    """The object that somebody submitted. Of a kind that Muster does not read, just its kind and labels."""


def ownership_of(pod: Fields, namespace: str, directory: Directory) -> Ownership:
    """Labels can be copied from a running job, so the owners themselves are asked."""
    scope, metadata, controller = directory.kueue, pod["metadata"], _controller(pod)
    if controller and is_marked_by_kueue(metadata) and scope.gates_marked_pods:
        return Ownership(is_accounted_for=True)
    if (known := KINDS.get(kind_of(controller.raw))) and known.workload_class is SYSTEM:
        return Ownership(is_accounted_for=True)
    is_admitted = keys.KUEUE_PODSET in metadata["labels"]
    for label, (api_version, kind) in _NAMED_BY_LABEL.items():
        if job := directory.get(f"{api_version}/{kind}", metadata["labels"].text(label), namespace):
            return Ownership(is_admitted and _is_queued(job, namespace, directory), job)

    owners = list(_controllers(pod, namespace, directory))
    kinds = [kind_of(owner.raw) for owner in owners]
    parts = next((i + 1 for i, link in enumerate(pairwise(kinds)) if not is_part(*link)), len(kinds))
    # Kueue makes one Workload, for the outermost owner with a queue, and only of that owner's own templates.
    queued = max((i for i, owner in enumerate(owners) if _is_queued(owner, namespace, directory)), default=-1)
    if 0 <= queued < parts and "Pod" not in kinds[: queued + 1] and kinds[queued] not in POD_MAKERS:
        return Ownership(is_accounted_for=True)
    last = owners[-1] if owners else pod
    unread = _controller(last)
    if is_admitted and kind_of(unread.raw) in scope.external:
        return Ownership(is_accounted_for=True)
    if unread and set(kinds) <= set(REPLICA_SETS):
        return Ownership(top=Fields({**unread.raw, "metadata": {"labels": last["metadata"]["labels"].raw}}))
    return Ownership(top=owners[parts - 1] if owners else None)


def has_queued_owner(obj: Fields, namespace: str, directory: Directory) -> bool:
    """If so, Kueue makes no Workload for the object, whatever queue it names."""
    return any(_is_queued(owner, namespace, directory) for owner in _controllers(obj, namespace, directory))


def _is_queued(obj: Fields, namespace: str, directory: Directory) -> bool:
    scope = directory.kueue
    names_queue = bool(obj["metadata"]["labels"].text(keys.KUEUE_QUEUE)) or scope.suspends_all
    return names_queue and scope.manages(kind_of(obj.raw), directory.namespace_labels(namespace))


def _controllers(obj: Fields, namespace: str, directory: Directory) -> Iterator[Fields]:
    """Innermost first, as far as they exist and are of kinds that Kueue follows."""
    for _ in range(_MOST_OWNERS):
        reference = _controller(obj)
        kind, api_version = kind_of(reference.raw), reference.text("apiVersion")
        if not (kind in INTEGRATIONS or kind == "ReplicaSet.apps") or not _VERSION.fullmatch(api_version):
            return
        name = f"{reference.text('name')}/{reference.text('uid')}"
        if not (obj := directory.get(f"{api_version}/{reference.text('kind')}", name, namespace)):
            return
        yield obj


def _controller(obj: Fields) -> Fields:
    references = obj["metadata"].each("ownerReferences")
    return next((reference for reference in references if reference.flag("controller")), Fields(None))
