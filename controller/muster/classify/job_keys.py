"""Muster's labels and annotations on a workload: getting them to where they count, and finding fault."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from muster.api import keys
from muster.classify.gangs import group_marker
from muster.classify.groups import spark_role
from muster.classify.key_values import check_key, level_problem, meant_key
from muster.classify.subject import owner_kind
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.kinds import Path, kind_of
from muster.model.kinds.metadata import TRAIN_JOB, PodTemplate, metadata_of, pod_templates
from muster.model.operators import SET_NAME
from muster.model.wishes import (
    KUEUE_SPELLING,
    REQUIRING_KEYS,
    SPREAD_KEYS,
    TOPOLOGY_KEYS,
    read_slices,
    read_spreads,
    required_topology,
)

_GROUP_KEYS = (
    keys.GROUP_LABEL,
    keys.POD_GROUP,
    keys.MIN_AVAILABLE,
    keys.MIN_EXECUTORS,
    keys.EXECUTOR_REQUESTS,
)
_OF_PODS = (*TOPOLOGY_KEYS, keys.DO_NOT_EVICT, keys.MOVABLE, *_GROUP_KEYS)
_OF_ONE_POD_SET = KUEUE_SPELLING.keys() - {keys.UNCONSTRAINED_TOPOLOGY, keys.PODSET_GROUP}
_FOR_ALL_POD_SETS = {
    keys.REQUIRED_TOPOLOGY: keys.GANG_REQUIRED_TOPOLOGY,
    keys.PREFERRED_TOPOLOGY: keys.GANG_PREFERRED_TOPOLOGY,
}
_WITH_CHILD_JOBS = ("JobSet.jobset.x-k8s.io", TRAIN_JOB)
_OF_LONE_PODS = ("Pod", "Deployment.apps", "ReplicaSet.apps", "ReplicationController")
_LEADER_WORKER_SET = "LeaderWorkerSet.leaderworkerset.x-k8s.io"
_LABELLED_ELSEWHERE = (TRAIN_JOB, "SparkApplication.sparkoperator.k8s.io")
_TRAINER_PATCH = (
    "spec.runtimePatches[].trainingRuntimeSpec.template.spec.replicatedJobs[].template.spec.template"
)


class Severity(IntEnum):
    NO_EFFECT = 1
    INVALID = 2
    HARD = 3
    """A hard request would be lost."""


@dataclass(frozen=True, slots=True)
class Fault:
    """Equal to another if it is about the same key and value, however they are spelled and wherever."""

    key: str
    value: str
    severity: Severity = field(compare=False)
    message: str = field(compare=False)


class Entry(NamedTuple):
    """A label or annotation that concerns Muster."""

    fields: Fields
    key: str
    meant: str
    is_label: bool
    templates: tuple[PodTemplate, ...]

    @property
    def value(self) -> str:
        return self.fields.text(self.key)

    @property
    def problem(self) -> str:
        """What is wrong with its spelling or its value."""
        try:
            check_key(self.fields, self.key, is_label=self.is_label)
        except InputError as error:
            return str(error)
        return ""

    @property
    def is_for_pods(self) -> bool:
        return self.meant in _OF_PODS and self.key in spellings(self.meant)

    @property
    def is_ambiguous(self) -> bool:
        """It could be meant for each of several podSets, or for all of them together."""
        return self.meant in _OF_ONE_POD_SET and len(self.templates) > 1


def spellings(ours: str) -> set[str]:
    return {ours, KUEUE_SPELLING.get(ours, ours)}


def entries_of(obj: Json) -> list[Entry]:
    """Innermost first."""
    return [
        Entry(fields, key, meant, fields is metadata.labels, metadata.templates)
        for metadata in metadata_of(obj)
        for fields, key in metadata.entries()
        if (meant := meant_key(key))
    ]


def copies(obj: Json) -> dict[Path, str]:
    """The annotations that pod templates need for the keys around them to count. The nearest key wins."""
    found: dict[tuple[Path, str], Entry] = {}
    for entry in entries_of(obj):
        if entry.is_for_pods and not (entry.is_ambiguous or entry.problem):
            for template in entry.templates:
                if not _values_on(template, entry.meant):
                    found.setdefault((template.annotations, entry.meant), entry)
    return {(*path, entry.key): entry.value for (path, _), entry in found.items()}


def check(obj: Json, old: Json | None = None) -> list[str]:
    """Raises InputError, or returns warnings. `obj` has its `copies`, and `old` is stored, on an update.

    What is stored is held against nobody, and a controller may be working from a stored template.
    """
    faults = list(_faults(obj, is_new=old is None))
    if faults and old is not None:
        stored = set(_faults(old, is_new=False))
        faults = [fault for fault in faults if fault not in stored]
    tolerated = Severity.NO_EFFECT
    if old is None and owner_kind(Fields(obj)["metadata"]):
        tolerated = Severity.HARD if kind_of(obj) == "Pod" else Severity.INVALID
    for fault in faults:
        if fault.severity > tolerated:
            raise InputError(fault.message)
    return list(dict.fromkeys(fault.message for fault in faults))


def as_submitted(obj: Json) -> tuple[Json, list[str]]:
    """A new object with its keys where they count, and warnings. Raises InputError as the webhook refuses."""
    if kind_of(obj) == "Workload.kueue.x-k8s.io":
        return obj, []
    for path, value in copies(obj).items():
        obj = _with(obj, path, value)
    return obj, check(obj)


def _with(parent: Any, path: Path, value: str) -> Any:
    """A copy, which shares no changed part: YAML anchors can make two templates one object."""
    if not path:
        return value
    step, changed = path[0], copy(parent or {})
    changed[step] = _with(changed[step] if isinstance(step, int) else changed.get(step), path[1:], value)
    return changed


def _faults(obj: Json, *, is_new: bool) -> Iterator[Fault]:
    entries, kind = entries_of(obj), kind_of(obj)
    templates = pod_templates(obj) if entries else []
    for entry in entries:
        if problem := entry.problem:
            severity = Severity.HARD if entry.meant in REQUIRING_KEYS else Severity.INVALID
            yield Fault(keys.FROM_KUEUE_TOPOLOGY.get(entry.key, entry.key), entry.value, severity, problem)
        elif entry.is_for_pods and not _counts(entry, templates):
            yield _misplaced(entry, kind, is_new=is_new)
    for template in templates:
        yield from _combination_faults(template.template["metadata"], kind, is_new=is_new)


def _values_on(template: PodTemplate, ours: str) -> set[str]:
    metadata = template.template["metadata"]
    read = (
        [metadata["annotations"]] if ours in TOPOLOGY_KEYS else [metadata["annotations"], metadata["labels"]]
    )
    return {fields.text(key) for fields in read for key in spellings(ours) if key in fields}


def _counts(entry: Entry, all_templates: list[PodTemplate]) -> bool:
    given = [
        entry.value in _values_on(template, entry.meant) for template in entry.templates or all_templates
    ]
    return all(given) if entry.is_ambiguous else any(given)


def _misplaced(entry: Entry, kind: str, *, is_new: bool) -> Fault:
    severity = Severity.INVALID if is_new and entry.meant in TOPOLOGY_KEYS else Severity.NO_EFFECT
    if not entry.templates:
        place = f"{_TRAINER_PATCH}, or in its runtime" if kind == TRAIN_JOB else "the pod template"
        why = f"put it in the annotations of {place}"
    elif entry.is_ambiguous:
        why = "put it in the annotations of each pod template that it is for"
        if together := _FOR_ALL_POD_SETS.get(entry.meant):
            why += f", or write {together} for all pods together"
    elif is_new:
        severity, why = Severity.NO_EFFECT, "the pod template has another value; keep one of them"
    elif entry.meant == keys.DO_NOT_EVICT:
        why = "it reaches the pods only at creation; put it on the running pods or on their Workload"
    else:
        why = "it reaches the pods only at creation; put it on the pod template, or create the object again"
    protects = entry.meant == keys.DO_NOT_EVICT and entry.value.lower() == "true"
    if protects or entry.meant in REQUIRING_KEYS:
        severity = Severity.HARD
    message = str(entry.fields.error(entry.key, f"has no effect here: {why}"))
    return Fault(entry.meant, entry.value, severity, message)


def _combination_faults(metadata: Fields, kind: str, *, is_new: bool) -> Iterator[Fault]:
    notes = metadata["annotations"]
    required = required_topology(notes)
    # In an update, Muster's spelling may be what is stored, and Kueue's the value to replace it.
    for ours, value in required.items() if is_new else ():
        if (theirs := KUEUE_SPELLING.get(ours, ours)) in notes and notes.text(theirs).strip() != value:
            message = str(notes.error(theirs, f"differs from {ours}, which means the same; keep one of them"))
            yield Fault(ours, value, Severity.HARD, message)
    try:
        read_slices(notes, 1 if kind in _WITH_CHILD_JOBS else None, level_problem)
    except InputError as error:
        yield Fault("slices", str(required), Severity.HARD, str(error))
    try:
        _check_spreads(metadata, kind)
    except InputError as error:
        severity = Severity.HARD if keys.SPREAD_REQUIRED_TOPOLOGY in notes else Severity.INVALID
        yield Fault("spread", str([notes.text(key) for key in SPREAD_KEYS]), severity, str(error))
    if kind in _OF_LONE_PODS and not (group_marker(metadata) or spark_role(metadata)):
        for fields in (metadata["labels"], notes):
            if keys.MIN_AVAILABLE in fields:
                message = str(fields.error(keys.MIN_AVAILABLE, f"needs {keys.GROUP_LABEL} beside it"))
                yield Fault(keys.MIN_AVAILABLE, "", Severity.INVALID, message)


def _check_spreads(metadata: Fields, kind: str) -> None:
    notes, labels = metadata["annotations"], metadata["labels"]
    if not (asked := [key for key in SPREAD_KEYS if key in notes]):
        return
    if kind in _OF_LONE_PODS and kind != "Pod" and not group_marker(metadata):
        raise notes.error(asked[0], "spreads whole gangs; for single pods use topologySpreadConstraints")
    is_replica = kind == _LEADER_WORKER_SET or SET_NAME in labels
    for label, _, _ in read_spreads(notes, level_problem, is_replica=is_replica):
        if not (label in labels or (is_replica and label == SET_NAME) or kind in _LABELLED_ELSEWHERE):
            raise notes.error(keys.SPREAD_BY_LABEL, f"the pod template has no label {label}; put it there")
