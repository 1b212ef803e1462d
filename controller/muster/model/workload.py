"""A Kueue Workload, as far as placement cares."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass

from muster.api import keys
from muster.model.fields import Fields, Json
from muster.model.frozen import FrozenMap, Labels
from muster.model.parking import as_submitted, skipped_labels

_INDEX_OFFSET = "kueue.x-k8s.io/pod-index-offset"
_KUBEFLOW_OPERATOR = "training.kubeflow.org/operator-name"
_LWS_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
_SLICE_LAYERS = "podsetSliceRequiredTopologyConstraints"
_REQUEST_FIELDS = {
    "required": keys.REQUIRED_TOPOLOGY,
    "preferred": keys.PREFERRED_TOPOLOGY,
    "podSetGroupName": keys.PODSET_GROUP,
    "podSetSliceRequiredTopology": keys.SLICE_TOPOLOGY,
    "podSetSliceSize": keys.SLICE_SIZE,
}


@dataclass(frozen=True, slots=True)
class Owner:
    api_version: str
    kind: str
    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class WorkloadPodSet:
    name: str
    template: Fields
    count: int
    """The pods that have quota, which partial admission makes fewer than the spec asks for."""
    remaining_count: int
    """Of those, how many are still needed: pods that finish for good give their quota back."""
    flavors: tuple[str, ...] = ()
    groups: int = 1
    index_label: str = ""
    group_label: str = ""
    request: Fields | None = None
    assignment: Fields | None = None
    """Its entry in `status.admission.podSetAssignments`."""
    spec_count: int = 0
    wanted_count: int = 0
    """The spec's count, less the pods that have finished for good."""
    min_count: int | None = None
    only_flavors: tuple[str, ...] = ()
    """If any are named, Kueue gives it no others."""
    skipped: frozenset[tuple[str, str]] = frozenset()
    """The labels of the flavors that Muster has ruled out. The `template` is shown without that rule."""

    @property
    def is_placed_by_kueue(self) -> bool:
        """Whether Kueue's topology-aware scheduling has chosen its domains, or will once nodes have come."""
        assignment = self.assignment or Fields(None)
        return "topologyAssignment" in assignment or "delayedTopologyRequest" in assignment

    def assigned_domains(self) -> list[Labels]:
        """The node labels that Kueue's topology assignment gives each pod, in rank order."""
        assigned = (self.assignment or Fields(None))["topologyAssignment"]
        domains: list[Labels] = []
        for part in assigned.each("slices"):
            size, counts = part.integer("domainCount"), part["podCounts"]
            columns = [_level_values(level, size) for level in part.each("valuesPerLevel")]
            pods = counts.raw.get("individual") or [counts.integer("universal")] * size
            for count, *values in zip(pods, *columns, strict=True):
                domains += [FrozenMap(dict(zip(assigned.texts("levels"), values, strict=True)))] * count
        return domains

    @property
    def first_index(self) -> int:
        """The index that the labels of its first pod have."""
        text = self.template["metadata"]["annotations"].text(_INDEX_OFFSET)
        return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0

    def rank_of(self, pod: Json) -> int | None:
        """The rank that a pod's labels give it, if they give one within the podSet."""
        metadata = Fields(pod)["metadata"]
        labels = metadata["labels"]
        texts = (
            labels.text(self.index_label),
            labels.text(self.group_label) if self.group_label else "0",
            metadata["annotations"].text(_INDEX_OFFSET) or "0",
        )
        digits = "".join(texts)
        if not (all(texts) and digits.isascii() and digits.isdigit() and max(map(len, texts)) < 10):
            return None
        index, group, offset = map(int, texts)
        index -= offset or self._follows_a_leader(metadata, index)
        size = self.count // self.groups
        return group * size + index if 0 <= index < size and group < self.groups else None

    def _follows_a_leader(self, pod: Fields, index: int) -> bool:
        """Whether index 0 is another podSet's. Kueue states no offset for the podSets of a group."""
        if self.name != "worker":
            return False
        is_mpi = pod["labels"].text(_KUBEFLOW_OPERATOR) == "mpi-operator"
        return self.index_label == _LWS_INDEX or (
            is_mpi and pod.text("name").endswith(f"-worker-{index - 1}")
        )

    def requested_topology(self) -> dict[str, str]:
        """The podSet's `topologyRequest`, as the annotations that mean the same."""
        request = self.request or Fields(None)
        wishes = {key: request.text(name) for name, key in _REQUEST_FIELDS.items() if name in request}
        if _SLICE_LAYERS in request:
            wishes[keys.SLICE_CONSTRAINTS] = json.dumps([layer.raw for layer in request.each(_SLICE_LAYERS)])
        return wishes


def _level_values(level: Fields, size: int) -> list[str]:
    if "universal" in level:
        return [level.text("universal")] * size
    values = level["individual"]
    return [values.text("prefix") + root + values.text("suffix") for root in values.texts("roots")]


@dataclass(frozen=True, slots=True)
class Workload:
    raw: Json
    namespace: str
    name: str
    uid: str
    created: float
    priority: int
    owners: tuple[Owner, ...]
    pod_sets: tuple[WorkloadPodSet, ...]
    conditions: Mapping[str, Fields]
    """Only those that are True, by type."""
    checks: Mapping[str, Fields]
    """The entries of `status.admissionChecks`, by name."""
    cluster_queue: str = ""
    """The one that has given it quota."""
    admitted_at: float | None = None
    seconds_allowed: float = math.inf
    """What is left of its maximum execution time, at its admission."""
    outlasts_timeouts: bool = False
    """Whether Kueue is set to keep its place in the queue after a timeout of waitForPodsReady."""

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name

    @property
    def local_queue(self) -> str:
        return Fields(self.raw)["spec"].text("queueName")

    @property
    def queued_at(self) -> float:
        """Its time in Kueue's order: that of its creation, unless a check or a timeout has sent it back."""
        evicted = self.conditions.get("Evicted", Fields(None))
        reason = evicted.text("reason")
        is_sent_back = reason == "AdmissionCheck" or (
            reason == "PodsReadyTimeout" and not self.outlasts_timeouts
        )
        return (evicted.timestamp("lastTransitionTime") if is_sent_back else None) or self.created

    def is_marked(self, key: str) -> bool:
        """Whether it, or the template of any podSet, has the mark."""
        parts = (Fields(self.raw), *(pod_set.template for pod_set in self.pod_sets))
        return any(is_marked(part, key) for part in parts)

    def spare_slots(self) -> dict[tuple[str, int], str | None]:
        """Those for which no pod is due, as a gang's `fixed_slots` has them."""
        return {
            (pod_set.name, rank): None
            for pod_set in self.pod_sets
            for rank in range(pod_set.remaining_count, pod_set.count)
        }


def is_marked(obj: Fields, key: str) -> bool:
    """Whether an annotation or a label of this key says `true`."""
    metadata = obj["metadata"]
    return "true" in (metadata["annotations"].text(key).lower(), metadata["labels"].text(key).lower())


def read_owners(metadata: Fields) -> tuple[Owner, ...]:
    return tuple(
        Owner(
            reference.text("apiVersion"),
            reference.text("kind"),
            reference.text("name"),
            reference.text("uid"),
        )
        for reference in metadata.each("ownerReferences")
    )


def read_workload(raw: Json) -> Workload:
    root = Fields(raw)
    metadata, spec, status = root["metadata"], root["spec"], root["status"]
    assignments = {
        assignment.text("name", "main"): assignment
        for assignment in status["admission"].each("podSetAssignments")
    }
    reclaimable = {entry.text("name"): entry.integer("count") for entry in status.each("reclaimablePods")}

    def read_pod_set(pod_set: Fields) -> WorkloadPodSet:
        name, wanted = pod_set.text("name", "main"), pod_set.integer("count", 1)
        assignment, request = assignments.get(name, Fields(None)), pod_set["topologyRequest"]
        count, skipped = assignment.integer("count", wanted), skipped_labels(pod_set["template"])
        return WorkloadPodSet(
            name=name,
            template=as_submitted(pod_set["template"]) if skipped else pod_set["template"],
            count=count,
            remaining_count=max(0, min(count, wanted - reclaimable.get(name, 0))),
            flavors=tuple(dict.fromkeys(assignment.labels("flavors").values())),
            groups=max(1, request.integer("subGroupCount", 1, least=-(2**31))),
            index_label=request.text("podIndexLabel"),
            group_label=request.text("subGroupIndexLabel"),
            request=request,
            assignment=assignment,
            spec_count=wanted,
            wanted_count=max(0, wanted - reclaimable.get(name, 0)),
            min_count=pod_set.integer("minCount") or None,
            skipped=skipped,
        )

    if not spec.each("podSets"):
        raise spec.error("podSets", "a Workload needs at least one podSet")
    conditions = {
        condition.text("type"): condition
        for condition in status.each("conditions")
        if condition.text("status").lower() == "true"
    }
    allowed = spec.integer("maximumExecutionTimeSeconds") or math.inf
    # The second spelling is that of v1beta1.
    spent = status.integer("accumulatedPastExecutionTimeSeconds") or status.integer(
        "accumulatedPastExexcutionTimeSeconds"
    )
    return Workload(
        raw=raw,
        namespace=metadata.text("namespace") or "default",
        name=metadata.text("name") or metadata.text("generateName"),
        uid=metadata.text("uid"),
        created=metadata.timestamp("creationTimestamp") or 0.0,
        priority=spec.integer("priority", least=-(2**31)),
        owners=read_owners(metadata),
        pod_sets=tuple(map(read_pod_set, spec.each("podSets"))),
        conditions=conditions,
        checks={check.text("name"): check for check in status.each("admissionChecks")},
        cluster_queue=status["admission"].text("clusterQueue"),
        admitted_at=conditions.get("Admitted", Fields(None)).timestamp("lastTransitionTime"),
        seconds_allowed=allowed - spent,
    )
