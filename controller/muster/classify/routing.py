"""How a new object is counted against a queue's quota, and what else its rule gives it."""

from dataclasses import dataclass, field, replace
from typing import Any

from muster.api import keys
from muster.api.queue_policy import Settings
from muster.classify import obstacles
from muster.classify.classifier import Classification
from muster.classify.directory import Directory
from muster.classify.foreign import scheduler_of
from muster.classify.gangs import group_marker
from muster.classify.groups import (
    DEFAULT_SCHEDULER,
    EXECUTOR,
    declaration_of,
    declaring_metadata,
    group_of,
    spark_role,
)
from muster.classify.kueue import INTEGRATIONS, POD_MAKERS, is_child, is_suspended, own_group
from muster.classify.matching import Matched, match
from muster.classify.owners import REPLICA_SETS
from muster.classify.rules import Submitter
from muster.classify.subject import Subject, owner_kind, short
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.selectors import read_selector

_SELECTING = ("Deployment.apps", "StatefulSet.apps", "Job.batch")
_ENDLESS = ("Deployment", "StatefulSet", "LeaderWorkerSet", "RayService")
_EXEMPT = "A QueuePolicy rule with no localQueue can exempt it"


class _Uncountable(Exception):
    """No queue's quota can cover the object. The message has the reason and the remedy."""


@dataclass(frozen=True, slots=True)
class Route:
    classification: Classification
    queue: str = ""
    """The one that the object or its owner names, or else the rule's."""
    rule: str = ""
    """As `policy/rule`."""
    settings: Settings = field(default_factory=Settings.model_construct)
    """The rule's, less what this object cannot be given."""
    refusal: str = ""
    """Why it cannot be counted, and what would help. It must not be created."""
    warnings: tuple[str, ...] = ()
    group: str = ""
    """The group of a pod that Muster queues itself."""
    pod_by_pod: bool = False
    """The object gets no Workload. Each of its pods is queued as it comes, alone or in its group."""
    awaits_resume: bool = False
    """It was submitted suspended, and gets its queue when its owner resumes it."""


def route(
    obj: Json,
    namespace: str,
    submitter: Submitter,
    directory: Directory,
    *,
    owner: Fields | None = None,
    owners_queue: str = "",
) -> Route:
    """For a top-level object, or for a pod that its `owner`'s Workload, if any, does not cover.

    Raises InputError if the object is malformed.
    """
    subject = Subject(Fields(obj))
    submitted = Subject(owner) if owner and is_child(subject.root) else subject
    matched = match(subject, submitted, namespace, submitter, directory)
    places = subject.all_metadata if subject.kind == "StatefulSet.apps" else [subject.metadata]
    named = next(filter(None, (place["labels"].text(keys.KUEUE_QUEUE) for place in places)), owners_queue)
    found = Route(matched.classification, named, warnings=matched.warnings)
    if matcher := matched.matcher:
        found = replace(found, rule=matcher.name, settings=matcher.rule.settings)
    if selects_another_class(subject, workload_class := found.classification.workload_class):
        return replace(
            found, refusal=f"its class is {workload_class}; take {keys.CLASS_LABEL} out of its selector"
        )
    try:
        found = found if named else _queue_by_rule(found, matched, namespace, directory)
        if subject.kind == "Pod":
            found = _count_pod(found, subject, submitted, namespace, directory)
        else:
            found = _count_object(found, subject, matched, namespace, directory)
    except _Uncountable as reason:
        if found.settings.local_queue:
            return replace(found, queue="", refusal=f"it cannot be queued: {reason}. {_EXEMPT}")
        found = _warn(replace(found, queue=""), f"left to Kueue: {reason}")  # no rule is meant for it
    if (
        matched.may_differ
        and not named
        and (split := obstacles.against_joining(subject, found.queue, namespace, directory))
    ):
        return replace(found, queue="", refusal=split)
    return _with_usable_settings(found, subject, directory)


def selects_another_class(subject: Subject, workload_class: keys.WorkloadClass) -> bool:
    """Whether the object's selector would not match its pods if they were labelled with this class."""
    if subject.kind not in _SELECTING or keys.CLASS_LABEL not in str(subject.spec.raw.get("selector")):
        return False
    labels = {**subject.pods[0]["metadata"].labels("labels"), keys.CLASS_LABEL: workload_class.value}
    return not read_selector(subject.spec, "selector").matches(labels)


def _queue_by_rule(found: Route, matched: Matched, namespace: str, directory: Directory) -> Route:
    if matched.matcher is None:
        is_missed = matched.is_covered and found.classification.workload_class != keys.WorkloadClass.SYSTEM
        return _warn(found, "no QueuePolicy rule matches it") if is_missed else found
    if not (queue := found.settings.local_queue):
        return found
    if not directory.has("LocalQueue", queue, namespace):
        remedy = "create it, or give the rule createLocalQueue"
        raise _Uncountable(
            f"rule {found.rule} names the LocalQueue {queue}, which {namespace} lacks; {remedy}"
        )
    if matched.matcher.is_widened:
        found = _warn(
            found, f"only its class and requests match rule {found.rule}, so it gets just the queue"
        )
    return replace(found, queue=queue)


def _count_pod(found: Route, pod: Subject, submitted: Subject, namespace: str, directory: Directory) -> Route:
    group, is_named = own_group(pod.root), keys.KUEUE_QUEUE in pod.metadata["labels"]
    queue = found.queue or (directory.default_queue(namespace) if group else "")
    follows_driver = group and spark_role(pod.metadata) == EXECUTOR and owner_kind(pod.metadata) == "Pod"
    if not (queue or follows_driver):
        return found
    _require_none(_unmanaged_namespace(namespace, directory), obstacles.against_gates(pod))
    foreign = _foreign_scheduler(pod.root, found.settings) if group else ""
    if group and not foreign:
        try:
            declaration_of(declaring_metadata(pod.root))
        except InputError as error:
            raise _Uncountable(str(error)) from None
        return replace(found, queue=queue, group=group)
    _require_none(obstacles.against_lone_pod(directory.kueue, is_child=is_child(pod.root)))
    if is_named:  # whoever wrote the label has chosen Kueue's way with a group
        return _warn(found, f"not queued with its group: {foreign}") if foreign else found
    _require_none(foreign, obstacles.against_splitting(pod.metadata))
    if submitted.kind not in (*INTEGRATIONS, *REPLICA_SETS):
        _require_none(obstacles.against_split_topology(pod))
    return found


def _count_object(
    found: Route, subject: Subject, matched: Matched, namespace: str, directory: Directory
) -> Route:
    """Whole if Kueue can do that, and else pod by pod if its pods are of use that way."""
    scope, is_named = directory.kueue, keys.KUEUE_QUEUE in subject.metadata["labels"]
    if subject.kind == "StatefulSet.apps" and not found.queue:  # or Kueue would take it whole
        found = replace(found, queue=directory.default_queue(namespace))
    if not found.queue:
        return found
    _require_none(_unmanaged_namespace(namespace, directory))
    if subject.kind in POD_MAKERS:
        _require_none(obstacles.against_gates(subject))
    if subject.kind == "StatefulSet.apps":
        if not (matched.matcher and matched.matcher.match.kinds):  # a default is no reason to stop it scaling
            found = replace(found, settings=found.settings.model_copy(update={"topology": None}))
        if not _is_gang(subject, found.settings, is_named=is_named):
            return _pod_by_pod(found, subject, directory)
    if subject.kind == "Deployment.apps" and (key := _per_replica_topology(subject)):
        found = _warn(found, f"{key} holds for each replica alone; {keys.GROUP_LABEL} ties them together")
    ignored = obstacles.against_owned(subject, namespace, directory)
    is_taken = scope.manages(subject.kind, directory.namespace_labels(namespace)) and not ignored
    if is_named and is_taken:
        return found
    is_taken_anyway = is_taken and bool(directory.default_queue(namespace) or scope.suspends_all)
    if not (obstacle := ignored or obstacles.against_whole(subject, directory)):
        # Where Kueue takes every job, suspend is Kueue's field, and its webhook may have set it.
        return replace(found, awaits_resume=is_suspended(subject) and not is_taken_anyway)
    try:
        if is_taken_anyway:
            raise _Uncountable("Kueue takes every object in this namespace")
        return _warn(_pod_by_pod(found, subject, directory), f"its pods are queued as they come: {obstacle}")
    except _Uncountable as reason:
        raise _Uncountable(f"{obstacle}. Its pods cannot be queued as they come either: {reason}") from None


def _per_replica_topology(deployment: Subject) -> str:
    is_several = deployment.pod_count > 1 and not group_of(declaring_metadata(deployment.pods[0]))
    return obstacles.required_topology(deployment) if is_several else ""


def _is_gang(stateful_set: Subject, settings: Settings, *, is_named: bool) -> bool:
    """Kueue scales a StatefulSet that it has queued whole only to and from zero, so that needs a reason."""
    requires_topology = obstacles.required_topology(stateful_set) or (
        settings.topology and settings.topology.required
    )
    has_group = any(map(group_marker, stateful_set.all_metadata))
    return bool(requires_topology or (has_group and is_named))


def _pod_by_pod(found: Route, subject: Subject, directory: Directory) -> Route:
    in_groups = [pod for pod in subject.pods if group_of(declaring_metadata(pod))]
    by_rule = found.settings.topology and found.settings.topology.required
    if by_rule and not (in_groups or subject.kind in POD_MAKERS or found.classification.framework == "spark"):
        raise _Uncountable(f"they would not keep to {by_rule}, which rule {found.rule} requires")
    _require_none(
        obstacles.against_gates(subject),
        obstacles.against_pod_by_pod(subject, found.classification, directory.kueue),
        *(_foreign_scheduler(pod, found.settings) for pod in in_groups),
    )
    return replace(found, pod_by_pod=True)


def _unmanaged_namespace(namespace: str, directory: Directory) -> str:
    if directory.kueue.namespaces.matches(directory.namespace_labels(namespace)):
        return ""
    return "Kueue does not manage this namespace; add it to Kueue's managedJobsNamespaceSelector"


def _foreign_scheduler(pod: Fields, settings: Settings) -> str:
    scheduler = scheduler_of(pod)
    if scheduler in (DEFAULT_SCHEDULER, *(settings.redirect_schedulers or ())):
        return ""
    return f"its group is for the scheduler {scheduler}; list that under the rule's redirectSchedulers"


def _require_none(*obstacles_found: str) -> None:
    for obstacle in filter(None, obstacles_found):
        raise _Uncountable(obstacle)


def _with_usable_settings(found: Route, subject: Subject, directory: Directory) -> Route:
    given: dict[str, Any] = dict(found.settings) | {"local_queue": found.queue or None}
    if not found.queue:
        given |= dict.fromkeys(("workload_priority_class", "maximum_execution_time_seconds", "topology"))
    if not (found.queue or found.group):
        given["redirect_schedulers"] = None
    is_part = found.group or is_child(subject.root)
    is_service = found.classification.workload_class is keys.WorkloadClass.SERVICE
    if is_child(subject.root):  # by itself, it has nothing to share a domain with
        given["topology"] = None
    if short(subject.kind) in _ENDLESS or (is_part and is_service):
        given["maximum_execution_time_seconds"] = None
    for key, kind in (
        ("workload_priority_class", "WorkloadPriorityClass"),
        ("pod_priority_class", "PriorityClass"),
    ):
        if given[key] and not directory.has(kind, given[key]):
            found = _warn(found, f"rule {found.rule} names the {kind} {given[key]}, which does not exist")
            given[key] = None
    on_pods = ("pod_priority_class", "tolerations", "topology")
    if short(subject.kind) == "TrainJob" and any(given[key] for key in on_pods):
        found = _warn(
            found, "a TrainJob's pods get no priority, tolerations or topology; set them in its runtime"
        )
        given |= dict.fromkeys(on_pods)
    return replace(found, settings=found.settings.model_copy(update=given))


def _warn(found: Route, warning: str) -> Route:
    return replace(found, warnings=(*found.warnings, warning))
