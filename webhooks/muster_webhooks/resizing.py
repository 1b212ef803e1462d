"""Refuses the updates that Kueue would not follow: they would pass its quota, or stop the pods."""

from muster.api import keys
from muster.classify import obstacles
from muster.classify.directory import Directory
from muster.classify.kueue import INTEGRATIONS
from muster.classify.subject import Subject
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster_webhooks import applied, holding
from muster_webhooks.draft import Draft, lookup

_STATEFUL_SET = "StatefulSet.apps"


def check_scale(scale: Draft, old: Json, namespace: str, directory: Directory) -> None:
    """Kueue's webhook guards a StatefulSet that it has queued whole, but does not see `kubectl scale`."""
    if (replicas := scale.get("spec", "replicas")) and replicas != lookup(old, ("spec", "replicas")):
        stored = directory.get("apps/v1/StatefulSet", scale.get("metadata", "name"), namespace)
        if stored:
            _check_replicas(Draft(stored.raw), lookup(old, ("spec", "replicas")), replicas)


def check_stateful_set(draft: Draft, old: Json) -> None:
    """On update. Pods that are queued one by one cannot be kept to one domain."""
    if draft.kind != _STATEFUL_SET:
        return
    _check_replicas(Draft(old), lookup(old, ("spec", "replicas")), draft.get("spec", "replicas"))
    is_pod_by_pod = holding.suspending_parent(draft, old) == keys.POD_BY_POD
    if is_pod_by_pod and (key := obstacles.required_topology(Subject(draft.root))):
        raise InputError(f"{key} cannot be added to a StatefulSet that is queued pod by pod; create it again")


def check_pod_resize(pod: Draft, old: Json) -> None:
    """A Workload's quota is fixed at its admission."""
    if keys.KUEUE_PODSET not in pod.root["metadata"]["labels"]:
        return
    before, after = Subject(Fields(old)).requests, Subject(pod.root).requests
    if grown := [name for name, amount in after.items() if amount > before[name]]:
        raise InputError(f"its quota does not cover more {min(grown)}; replace the pod with a larger one")


def _check_replicas(stored: Draft, before: int | None, after: int | None) -> None:
    """The Workload of a whole StatefulSet keeps its count, even through a scale to 0."""
    if (
        not after
        or after == before
        or holding.suspending_parent(stored, stored.obj) != INTEGRATIONS[_STATEFUL_SET]
    ):
        return
    record = applied.stored_record(stored.obj)
    if (count := before or (record and record.replicas)) and after != count:
        raise InputError(
            f"Kueue has queued this StatefulSet whole, so it runs with {count} replicas or none. "
            "Create it again at the new size, or with no required topology and no group, so that it scales"
        )
