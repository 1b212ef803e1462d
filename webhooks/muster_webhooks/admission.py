"""What each of the webhook's entries does to an object. No I/O happens here."""

from muster.api import keys
from muster.classify.directory import Directory
from muster.classify.kueue import GROUP_PARENTS, is_child, is_marked_by_kueue, pod_group
from muster.classify.owners import Ownership, ownership_of
from muster.classify.trust import Trust
from muster.model.errors import InputError
from muster.model.fields import Json
from muster_webhooks import (
    claims,
    edits,
    holding,
    marks,
    members,
    parking,
    pinning,
    queueing,
    resizing,
    spark,
    topology,
    unread,
)
from muster_webhooks.draft import ANNOTATIONS, QUEUE, lookup
from muster_webhooks.request import AdmissionRequest


def pin(request: AdmissionRequest, _: Directory) -> list[str]:
    """A new pod of a plan, in any namespace."""
    if request.old is None:
        pinning.pin(request.draft)
    return []


def group_member(request: AdmissionRequest, _: Directory) -> list[str]:
    """A new pod that `opted_in` has put into a group."""
    if request.old is None:
        members.settle(request.draft)
    return []


def spark_workload(request: AdmissionRequest, _: Directory) -> list[str]:
    """A Workload that Kueue has made of a SparkApplication that `opted_in` has seen."""
    spark.count(request.draft)
    return []


def opted_in(request: AdmissionRequest, directory: Directory) -> list[str]:
    """Any object in a namespace that has opted in."""
    draft, old = request.draft, request.old
    if draft.kind == "CronJob.batch":  # its Jobs are queued when they come
        warnings = marks.hand_down(draft, old)
        unread.refuse(draft, old, request.namespace, "", directory)
        return warnings
    if old is None:
        return list(dict.fromkeys(_create(request, directory)))
    if request.subresource == "scale":
        resizing.check_scale(draft, old, request.namespace, directory)
    elif request.subresource == "resize":
        resizing.check_pod_resize(draft, old)
    else:
        return _update(request, old, directory)
    return []


def named_queue(request: AdmissionRequest, directory: Directory) -> list[str]:
    """An object elsewhere that names its queue. It is changed or refused only if Muster checks that queue."""
    draft, old, queue = request.draft, request.old, request.draft.get(*QUEUE) or ""
    is_checked = directory.is_checked(request.namespace, queue)
    is_ours = is_checked and not is_child(draft.root)
    warnings = marks.hand_down(draft, old) if is_ours else []
    try:
        topology.translate(draft, old, request.namespace, queue, directory)
    except InputError:
        if is_checked:
            raise
    if is_ours:
        unread.refuse(draft, old, request.namespace, queue, directory)
        warnings += _keep_running(request, old, directory) if old else []
    in_group = old is None and draft.kind == "Pod" and pod_group(draft.root["metadata"])
    if in_group and is_checked and _kueue_manages(request, directory):
        pinning.gate(draft)
    return warnings


def _create(request: AdmissionRequest, directory: Directory) -> list[str]:
    draft, namespace, is_pod = request.draft, request.namespace, request.draft.kind == "Pod"
    ownership = ownership_of(draft.root, namespace, directory) if is_pod else Ownership()
    if is_pod and (is_marked_by_kueue(draft.root["metadata"]) or not ownership.is_accounted_for):
        queueing.drop_admission(draft)
    is_top_level = not (ownership.is_accounted_for or is_child(draft.root))
    is_routed = is_top_level or (is_pod and not ownership.is_accounted_for)
    warnings, queue = [], draft.get(*QUEUE) or ""
    if not is_top_level:
        draft.remove(members.MEMBER_OF)
        warnings += claims.check_child(draft, Trust(draft.obj, namespace, directory))
    if is_routed:
        warnings += marks.hand_down(draft, None)
        found = (queueing.create if is_top_level else queueing.create_child_pod)(
            request, directory, ownership.top
        )
        warnings += found.warnings
        queue = found.queue or directory.default_queue(namespace)  # Kueue's webhook is about to say so
    topology.translate(draft, None, namespace, queue, directory)
    if is_routed or is_pod:
        unread.refuse(draft, None, namespace, queue, directory)
    if is_routed:
        _declare_requests(request, directory)
    if is_pod:
        pinning.pin(draft)
        if _waits_for_plan(request, queue, directory):
            pinning.gate(draft)
    return warnings


def _update(request: AdmissionRequest, old: Json, directory: Directory) -> list[str]:
    draft, namespace = request.draft, request.namespace
    is_top_level, warnings = not is_child(draft.root), []
    if draft.kind == "Pod":
        warnings += holding.keep_gates(draft, old)
        members.keep(draft, old)
    if is_top_level:
        warnings += marks.hand_down(draft, old)
        warnings += queueing.update(request, old, directory)
    warnings += claims.check_update(draft, old, Trust(draft.obj, namespace, directory))
    queue = draft.get(*QUEUE) or (directory.default_queue(namespace) if is_top_level else "")
    topology.translate(draft, old, namespace, queue, directory)
    if is_top_level:
        unread.refuse(draft, old, namespace, queue, directory)
        resizing.check_stateful_set(draft, old)
        _declare_requests(request, directory)
        warnings += _keep_running(request, old, directory)
    return warnings


def _declare_requests(request: AdmissionRequest, directory: Directory) -> None:
    draft = request.draft
    has_queue = draft.get(*QUEUE) or directory.default_queue(request.namespace)
    if draft.kind == spark.KIND and has_queue and _kueue_manages(request, directory):
        spark.declare(draft, request.old)


def _keep_running(request: AdmissionRequest, old: Json, directory: Directory) -> list[str]:
    """An update neither starts nor stops a queued job, nor takes its plan away."""
    draft, warnings = request.draft, []
    if lookup(old, QUEUE) and draft.get(*QUEUE) and _kueue_manages(request, directory):
        warnings = holding.keep_suspend(draft, old, request.manager)
    holding.keep_plan(draft, old)
    parking.keep_lowered(draft, old)
    if directory.is_checked(request.namespace, draft.get(*QUEUE) or ""):
        edits.show_to_kueue(draft, old)
    return warnings


def _waits_for_plan(request: AdmissionRequest, queue: str, directory: Directory) -> bool:
    """Whether a new pod is one of several in a Workload that Muster may place. No gate can come later."""
    draft = request.draft
    if draft.get(*ANNOTATIONS, keys.KUEUE_SUSPENDING_PARENT) in GROUP_PARENTS:
        # Kueue may give these their queue label only after they are created.
        return directory.is_checked(request.namespace, queue) is not False
    if not (queue and pod_group(draft.root["metadata"]) and _kueue_manages(request, directory)):
        return False
    return directory.is_checked(request.namespace, queue) is not False


def _kueue_manages(request: AdmissionRequest, directory: Directory) -> bool:
    """If not, the object never gets a Workload, and nothing would lift a gate or resume it."""
    return directory.kueue.manages(request.draft.kind, directory.namespace_labels(request.namespace))
