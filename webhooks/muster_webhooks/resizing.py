"""Refuses the updates that Kueue would not follow: they would pass its quota, or stop the pods."""

from muster.api import keys
from muster.classify import obstacles
from muster.classify.directory import Directory
from muster.classify.kueue import INTEGRATIONS
from muster.classify.subject import Subject
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster_webhooks import holding
from muster_webhooks.draft import Draft, lookup

_STATEFUL_SET = "StatefulSet.apps"


def check_scale(scale: Draft, old: Json, namespace: str, directory: Directory) -> None:
    """Kueue's webhook guards a StatefulSet that it has queued whole, but does not see `kubectl scale`."""
    before, after = lookup(old, ("spec", "replicas")), scale.get("spec", "replicas")
    if not (before and after) or before == after:
        return
    stored = directory.get("apps/v1/StatefulSet", scale.get("metadata", "name"), namespace)
    if stored and _is_queued_whole(Draft(stored.raw)):
        raise InputError(
            "Kueue has queued this StatefulSet whole, and would stop all of its pods. Scale it to 0 first, "
            "or create it again with no required topology and no group, to have it queued pod by pod"
        )


def check_stateful_set(draft: Draft, old: Json) -> None:
    """On update. Pods that are queued one by one cannot be kept to one domain."""
    if draft.kind != _STATEFUL_SET or holding.suspending_parent(draft, old) != keys.POD_BY_POD:
        return
    if key := obstacles.required_topology(Subject(draft.root)):
        raise InputError(f"{key} cannot be added to a StatefulSet that is queued pod by pod; create it again")


def check_pod_resize(pod: Draft, old: Json) -> None:
    """A Workload's quota is fixed at its admission."""
    if keys.KUEUE_PODSET not in pod.root["metadata"]["labels"]:
        return
    before, after = Subject(Fields(old)).requests, Subject(pod.root).requests
    if grown := [name for name, amount in after.items() if amount > before[name]]:
        raise InputError(f"its quota does not cover more {min(grown)}; replace the pod with a larger one")


def _is_queued_whole(stateful_set: Draft) -> bool:
    return holding.suspending_parent(stateful_set, stateful_set.obj) == INTEGRATIONS[_STATEFUL_SET]
