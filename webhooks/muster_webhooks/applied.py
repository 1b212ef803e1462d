"""Give an object its class and its rule's settings, and give it the same ones again on every update.

The rules are consulted once, at creation, and the outcome is kept in an annotation. An update replays that
record, so neither a changed policy nor a manifest that lacks Muster's additions can cause a rollout.
"""

import json
from functools import lru_cache

from pydantic import Field, ValidationError

from muster.api import keys
from muster.api.base import ApiModel
from muster.api.keys import WorkloadClass
from muster.api.meta import Toleration
from muster.api.queue_policy import Settings, Topology
from muster.classify.groups import DEFAULT_SCHEDULER
from muster.classify.routing import Route
from muster.model.fields import Json
from muster.model.kinds import Path
from muster_webhooks.draft import ANNOTATIONS, LABELS, QUEUE, Draft, PodPaths, lookup

RECORD: Path = (*ANNOTATIONS, keys.APPLIED)
_WISHES = frozenset(
    (*keys.FROM_KUEUE_TOPOLOGY, *keys.FROM_KUEUE_TOPOLOGY.values()),
) | {keys.GANG_REQUIRED_TOPOLOGY, keys.GANG_PREFERRED_TOPOLOGY}


class Record(ApiModel):
    workload_class: WorkloadClass = Field(alias="class")
    rule: str = ""
    settings: Settings = Field(alias="set")
    replicas: int | None = None
    """Of a StatefulSet that Kueue has queued whole."""


def apply_route(draft: Draft, route: Route) -> None:
    """On the creation of a top-level object."""
    for role in draft.pod_paths:  # a plan's slots are for the pods that Kueue hands the plan to
        draft.remove((*role.labels, keys.PLAN_LABEL))
        draft.remove((*role.labels, keys.MEMBER_OF))
        if draft.kind != "Pod":
            draft.remove((*role.labels, keys.PIN_LABEL))
            draft.remove((*role.labels, keys.KUEUE_PODSET))
            draft.remove((*role.annotations, keys.UNSELECT))
        draft.remove((*role.annotations, keys.REQUIRED_DOMAIN))
    record = _record_of(route)
    if draft.kind == "StatefulSet.apps" and route.queue and not route.pod_by_pod:
        record = record.model_copy(update={"replicas": draft.get("spec", "replicas") or None})
    _store(draft, record)
    _apply_to_new(draft, record)
    if not (route.pod_by_pod or route.awaits_resume):
        draft.fill(QUEUE, route.queue)


def apply_to_child(draft: Draft, route: Route, owner: Json | None) -> None:
    """On the creation of a pod that is queued apart from its owner, which may select on its class label."""
    claim = draft.get(*LABELS, keys.CLASS_LABEL)
    for key in (keys.KUEUE_PRIORITY_CLASS, keys.KUEUE_MAX_EXECUTION):
        draft.fill((*LABELS, key), lookup(owner, (*LABELS, key)))
    _apply_to_new(draft, _record_of(route))
    if claim:
        draft.put((*LABELS, keys.CLASS_LABEL), claim)


def apply_labels(draft: Draft, route: Route) -> None:
    """When a job is resumed. Its templates may be immutable by now."""
    draft.put(QUEUE, route.queue)
    _apply_labels(draft, route.settings)


def stored_record(obj: Json | None) -> Record | None:
    text = lookup(obj, RECORD)
    return _parse(text) if text else None


def _record_of(route: Route) -> Record:
    workload_class = route.classification.workload_class
    return Record.model_construct(workload_class=workload_class, rule=route.rule, settings=route.settings)


def _apply_to_new(draft: Draft, record: Record) -> None:
    if draft.kind == "Pod" and record.settings.pod_priority_class:
        _unset_default_priority(draft)
    _apply(draft, record, draft.pod_paths)


def record_class(draft: Draft, workload_class: WorkloadClass) -> None:
    """Overrule a pod's class label without changing it."""
    _store(draft, Record.model_construct(workload_class=workload_class, settings=Settings.model_construct()))


def _store(draft: Draft, record: Record) -> None:
    draft.put(RECORD, json.dumps(record.to_json(), separators=(",", ":")))


def replay(draft: Draft, old: Json) -> list[str]:
    """On update. Returns warnings."""
    if (record := stored_record(old)) is None:
        return []
    draft.put(RECORD, lookup(old, RECORD))
    for key in (keys.KUEUE_QUEUE, keys.KUEUE_PRIORITY_CLASS, keys.KUEUE_MAX_EXECUTION):
        draft.fill((*LABELS, key), lookup(old, (*LABELS, key)))
    claim = draft.get(*LABELS, keys.CLASS_LABEL)
    _apply(draft, record, draft.pod_paths)
    if claim in (None, record.workload_class):
        return []
    return [f"the class is set when an object is created, and stays {record.workload_class}"]


@lru_cache(maxsize=256)
def _parse(text: str) -> Record | None:
    try:
        return Record.model_validate_json(text)
    except ValidationError:
        return None


def _apply(draft: Draft, record: Record, roles: list[PodPaths]) -> None:
    settings = record.settings
    draft.put((*LABELS, keys.CLASS_LABEL), record.workload_class.value)
    _apply_labels(draft, settings)
    if settings.topology:
        _default_topology(draft, settings.topology, roles)
    for role in roles:
        draft.put((*role.labels, keys.CLASS_LABEL), record.workload_class.value)
        draft.fill((*role.spec, "priorityClassName"), settings.pod_priority_class)
        if draft.kind != "Pod" and settings.pod_priority_class:
            _unset_stated_priority(draft, role.spec, settings.pod_priority_class)
        if draft.get(*role.spec, "schedulerName") in (settings.redirect_schedulers or ()):
            draft.put((*role.spec, "schedulerName"), DEFAULT_SCHEDULER)
        for toleration in settings.tolerations or ():
            _tolerate(draft, (*role.spec, "tolerations"), toleration)
    if draft.kind == "StatefulSet.apps" and record.workload_class is WorkloadClass.SERVICE:
        draft.fill((*roles[0].spec, "topologySpreadConstraints"), _soft_spread(draft))


def _apply_labels(draft: Draft, settings: Settings) -> None:
    draft.fill((*LABELS, keys.KUEUE_PRIORITY_CLASS), settings.workload_priority_class)
    if settings.maximum_execution_time_seconds:
        _limit_time(draft, settings.maximum_execution_time_seconds)


def _unset_default_priority(draft: Draft) -> None:
    """The API server has already worked out a pod's priority. It does so again after a webhook's change."""
    name: Path = ("spec", "priorityClassName")
    if not draft.get(*name) or draft.was_defaulted(name):
        for field in ("priorityClassName", "priority", "preemptionPolicy"):
            draft.remove(("spec", field))


def _unset_stated_priority(draft: Draft, spec: Path, priority_class: str) -> None:
    """The API server refuses a pod that states other values than its priority class has."""
    if draft.get(*spec, "priorityClassName") == priority_class:
        for field in ("priority", "preemptionPolicy"):
            draft.remove((*spec, field))


def _limit_time(draft: Draft, most: int) -> None:
    path = (*LABELS, keys.KUEUE_MAX_EXECUTION)
    asked = draft.get(*path) or ""
    if not asked or (asked.isdecimal() and int(asked) > most):  # Kueue explains any other value
        draft.put(path, str(most))


def _default_topology(draft: Draft, topology: Topology, roles: list[PodPaths]) -> None:
    if any(_WISHES.intersection(draft.get(*role.annotations) or ()) for role in roles):
        return
    for role in roles:
        draft.fill((*role.annotations, keys.GANG_REQUIRED_TOPOLOGY), topology.required)
        draft.fill((*role.annotations, keys.GANG_PREFERRED_TOPOLOGY), topology.preferred)


def _tolerate(draft: Draft, path: Path, toleration: Toleration) -> None:
    """Add a toleration, unless the pod has one for the same taint, however it is spelled."""
    wanted = toleration.to_json()
    if not any(_taint_of(toleration) == _taint_of(wanted) for toleration in draft.get(*path) or ()):
        draft.include(path, wanted)


def _taint_of(toleration: Json) -> tuple[object, ...]:
    return (
        toleration.get("operator") == "Exists",
        *(toleration.get(k) or "" for k in ("key", "value", "effect")),
    )


def _soft_spread(draft: Draft) -> list[Json]:
    """A StatefulSet may never reach the controller, so kube-scheduler is asked to spread it."""
    selector = draft.get("spec", "selector")
    soft = {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}
    return [{"topologyKey": key, **soft} for key in (keys.ZONE, keys.HOSTNAME)] if selector else []
