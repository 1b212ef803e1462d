"""Kueue's topology annotations as Muster's.

Kueue gives no quota to a Workload that has them unless its flavor has a topology of Kueue's own.
"""

import json
from collections.abc import Iterator

from muster.api import keys
from muster.classify.directory import Directory
from muster.model.fields import Json
from muster.model.kinds import Path
from muster.model.kinds.metadata import pod_templates
from muster_webhooks.draft import ANNOTATIONS, QUEUE, Draft, lookup

_MODES = (keys.REQUIRED_TOPOLOGY, keys.PREFERRED_TOPOLOGY, keys.UNCONSTRAINED_TOPOLOGY)  # one to a podSet
_LAST_APPLIED: Path = (*ANNOTATIONS, "kubectl.kubernetes.io/last-applied-configuration")


def translate(draft: Draft, old: Json | None, namespace: str, queue: str, directory: Directory) -> None:
    """`old` is the stored object, on an update."""
    settled = old if old and lookup(old, QUEUE) == draft.get(*QUEUE) else None
    for path in _annotation_paths(draft):
        before = lookup(settled, path) or {}
        if settled:
            _drop_withdrawn(draft, settled, path)
        notes = draft.get(*path) or {}
        for theirs, ours in keys.FROM_KUEUE_TOPOLOGY.items():
            value = notes.get(theirs)
            # What is stored stays as it is spelled, whatever has become of the queue: templates may be
            # immutable, and a change to one is a rollout.
            if value is None or before.get(theirs) == value:
                continue
            if before.get(ours) == value or directory.is_placed_by_muster(namespace, queue):
                for other in _MODES if ours in _MODES else ():
                    if other != ours and other in before:
                        draft.remove((*path, other))
                draft.put((*path, ours), value)
                draft.remove((*path, theirs))


def _drop_withdrawn(draft: Draft, old: Json, path: Path) -> None:
    """`kubectl apply` deletes an annotation that left the manifest by Kueue's key, which is not stored."""
    texts = lookup(old, _LAST_APPLIED), draft.get(*_LAST_APPLIED)
    if not all(texts) or texts[0] == texts[1]:
        return
    try:
        before, now = (lookup(json.loads(text), path) or {} for text in texts)
    except ValueError:
        return
    for theirs, ours in keys.FROM_KUEUE_TOPOLOGY.items():
        if theirs in before and theirs not in now and ours not in now:
            draft.remove((*path, ours))


def _annotation_paths(draft: Draft) -> Iterator[Path]:
    for template in pod_templates(draft.obj):
        yield template.annotations
        if draft.kind == "SparkApplication.sparkoperator.k8s.io":
            yield (*template.annotations[:-1], "template", *ANNOTATIONS)
