"""The marks by which Muster's changes to a Workload or a Job are told from a user's."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from muster.api import keys
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.podrules import REQUIRED

SKIPPED = "skipped-by-muster"
"""The last value of a NotIn expression that Muster has added. No node has it, so it changes nothing."""

MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
EQUAL_COMPLETIONS = "kueue.x-k8s.io/job-completions-equal-parallelism"
STOPPING = "kueue.x-k8s.io/stopping"


@dataclass(frozen=True, slots=True)
class Parking:
    """What a Workload's annotation remembers."""

    at: int = 0
    """When it was last parked."""
    tries: int = 0
    """How often in a row it was let in, got quota, and had no room after all."""
    evictions: int | None = None
    """Its number of evictions when it was let in. Its flavors and count hold until the next."""
    requeues: int = 0
    requeue_at: int = 0
    """These two are Kueue's `requeueState`, which it clears on an inactive Workload."""
    declined: int = 0
    """A digest of it and its queue, if Kueue did not take it once its victims had gone."""

    def text(self) -> str:
        return json.dumps(
            {name: value for name, value in asdict(self).items() if value or name == "evictions"}
        )


@dataclass(frozen=True, slots=True)
class PartialJob:
    """A Job that accepts fewer pods than it asks for."""

    key: tuple[str, str]
    uid: str
    version: str
    parallelism: int
    pods: int
    is_suspended: bool
    completions_follow: bool
    """Whether Kueue sets its completions to its parallelism."""
    lowered: tuple[int, int] | None
    """The parallelism that Muster found, and the one that it set."""
    completions: int | None
    succeeded: int
    ready: int
    is_stopping: bool
    """Whether Kueue is between the writes by which it stops it."""

    @property
    def reclaimable(self) -> int:
        """As Kueue counts them. From v0.19 it adds the indexes that have failed for good."""
        completions = self.parallelism if self.completions is None else self.completions
        remaining = max(completions - self.succeeded, 0)
        return max(self.parallelism - remaining, 0) if self.succeeded and self.parallelism > 1 else 0


def is_parked(workload: Json) -> bool:
    root = Fields(workload)
    if root["spec"].raw.get("active") is False:
        return keys.PARKED in root["metadata"]["labels"]
    return is_gated_slice(workload)


def is_gated_slice(workload: Json) -> bool:
    """An inactive slice would stop its job, so it is parked by Kueue's admission gate. That opens once."""
    conditions = Fields(workload)["status"].each("conditions") if has_slice_gate(workload) else ()
    return any(condition.text("reason") == "AdmissionGated" for condition in conditions)  # or it is ignored


def has_slice_gate(workload: Json) -> bool:
    return Fields(workload)["metadata"]["annotations"].text(keys.KUEUE_ADMISSION_GATE) == keys.SLICE_GATE


def read_parking(workload: Json) -> Parking:
    with suppress(ValueError, InputError, RecursionError):  # somebody has edited it
        stored = Fields(json.loads(Fields(workload)["metadata"]["annotations"].text(keys.PARKING, "{}")))
        numbers = {name: stored.integer(name) for name in Parking.__dataclass_fields__ if name in stored}
        return Parking(**numbers)
    return Parking()


def may_be_parked(workload: Json) -> bool:
    """Not if Kueue would then delete its job or stop running pods, nor if Kueue is deactivating it itself."""
    root = Fields(workload)
    reasons = {
        condition.text("type"): condition.text("reason")
        for condition in root["status"].each("conditions")
        if condition.text("status") == "True"
    }
    is_rejected = any(check.text("state") == "Rejected" for check in root["status"].each("admissionChecks"))
    is_deactivated = "DeactivationTarget" in reasons or reasons.get("Evicted", "").startswith(
        "DeactivatedDueTo"
    )
    grows_job = keys.KUEUE_SLICE_REPLACES in root["metadata"]["annotations"] and "Admitted" not in reasons
    would_stop_job = grows_job and "schedulingStats" not in root["status"] and not is_gated_slice(workload)
    return not (is_rejected or is_deactivated or would_stop_job)


def is_partial_job(job: Json) -> bool:
    return not {MIN_PARALLELISM, keys.LOWERED}.isdisjoint(job["metadata"].get("annotations") or ())


def read_partial_job(job: Json) -> PartialJob:
    metadata, spec, status = (Fields(job)[part] for part in ("metadata", "spec", "status"))
    parallelism, lowered = spec.integer("parallelism", 1), None
    with suppress(ValueError):
        before, after = map(int, metadata["annotations"].text(keys.LOWERED).split(" to "))
        lowered = before, after
    return PartialJob(
        key=(metadata.text("namespace"), metadata.text("name")),
        uid=metadata.text("uid"),
        version=metadata.text("resourceVersion"),
        parallelism=parallelism,
        pods=min(parallelism, spec.integer("completions", parallelism)),
        is_suspended=spec.flag("suspend"),
        completions_follow=metadata["annotations"].text(EQUAL_COMPLETIONS).lower() in ("true", "t", "1"),
        lowered=lowered,
        completions=spec.integer("completions") if "completions" in spec else None,
        succeeded=status.integer("succeeded"),
        ready=status.integer("ready"),
        is_stopping=metadata["annotations"].text(STOPPING) == "true",
    )


def skipped_labels(template: Fields) -> frozenset[tuple[str, str]]:
    """The node labels of the flavors that Muster has ruled out."""
    terms = template["spec"]["affinity"]["nodeAffinity"][REQUIRED].each("nodeSelectorTerms")
    own = (entry for term in terms[:1] for entry in term.each("matchExpressions") if _is_own(entry.raw))
    return frozenset((entry.text("key"), entry.texts("values")[0]) for entry in own)


def affinity_skipping(template: Fields, labels: frozenset[tuple[str, str]]) -> Json | None:
    """The pod's affinity, with no other expressions of Muster's than those that rule out these labels."""
    affinity, nodes = template["spec"]["affinity"], template["spec"]["affinity"]["nodeAffinity"]
    added = [{"key": key, "operator": "NotIn", "values": [value, SKIPPED]} for key, value in sorted(labels)]

    def rewritten(term: Fields) -> Json | None:
        theirs = [entry.raw for entry in term.each("matchExpressions") if not _is_own(entry.raw)]
        return _with(term, "matchExpressions", theirs + added)

    terms = list(filter(None, map(rewritten, nodes[REQUIRED].each("nodeSelectorTerms") or [Fields(None)])))
    return _with(
        affinity, "nodeAffinity", _with(nodes, REQUIRED, _with(Fields(None), "nodeSelectorTerms", terms))
    )


def as_submitted(template: Fields) -> Fields:
    """The template without what Muster has added."""
    if not skipped_labels(template):
        return template
    spec = _with(template["spec"], "affinity", affinity_skipping(template, frozenset()))
    return Fields(_with(template, "spec", spec), template.path)


def _is_own(expression: Json) -> bool:
    return isinstance(values := expression.get("values"), list) and values[1:] == [SKIPPED]


def _with(holder: Fields, key: str, value: Any) -> Json | None:
    """The mapping with this field, or without it if it is empty. None if nothing is left."""
    others = {name: part for name, part in holder.raw.items() if name != key}
    return ({**others, key: value} if value else others) or None
