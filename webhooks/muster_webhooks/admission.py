"""What each of the webhook's entries does to an object. No I/O happens here."""

from collections.abc import Callable
from dataclasses import dataclass, field

from muster.api import keys
from muster.classify.directory import Directory
from muster.classify.kueue import DEFAULT_QUEUE, INTEGRATIONS, is_child, pod_group
from muster.classify.routing import route
from muster.classify.rules import Submitter
from muster.classify.trust import Trust
from muster.model.fields import Fields, Json
from muster.model.kinds import Path
from muster_webhooks import applied, claims, holding, marks, members, pinning, topology
from muster_webhooks.draft import ANNOTATIONS, LABELS, Draft, lookup

_QUEUE: Path = (*LABELS, keys.KUEUE_QUEUE)
GROUP_PARENTS = (INTEGRATIONS["StatefulSet.apps"], INTEGRATIONS["LeaderWorkerSet.leaderworkerset.x-k8s.io"])


@dataclass(frozen=True, slots=True)
class Request:
    draft: Draft
    old: Json | None
    """The stored object, on an update."""
    namespace: str
    submitter: Submitter
    manager: str
    """The field manager that the client names, if any."""
    withheld: dict[str, object] = field(default_factory=dict)
    """For the log: what shadow mode has kept an entry from setting."""

    @classmethod
    def read(cls, request: Json) -> "Request":
        fields = Fields(request)
        user = fields["userInfo"]
        submitter = Submitter(user.text("username"), user.texts("groups"))
        draft, old = Draft(fields["object"].raw), fields["oldObject"].raw or None
        return cls(draft, old, fields.text("namespace"), submitter, fields["options"].text("fieldManager"))


Entry = Callable[[Request, Directory], list[str]]
"""Changes the request's draft, and returns warnings for the submitter."""


def pin(request: Request, directory: Directory) -> list[str]:
    """A new pod of a plan, in any namespace."""
    if request.old is None:
        pinning.pin(request.draft, directory)
    return []


def group_member(request: Request, _: Directory) -> list[str]:
    """A new pod that `opted_in` has put into a group."""
    if request.old is None:
        members.settle(request.draft)
    return []


def opted_in(request: Request, directory: Directory) -> list[str]:
    """Any object in a namespace that has opted in."""
    draft, old = request.draft, request.old
    top_level = not is_child(draft.root)
    if old and draft.kind == "Pod":
        members.keep(draft, old)
    elif draft.kind == "Pod" and not top_level:
        draft.remove(members.MEMBER_OF)
    warnings, assigned = [], False
    if top_level:
        warnings = marks.hand_down(draft, old)
        said, assigned = _give_settings(request, directory)
        warnings += said
    trust = Trust(draft.obj, request.namespace, directory)
    if old:
        warnings += claims.check_update(draft, old, trust)
    elif not top_level:
        warnings += claims.check_child(draft, trust)
    queue = draft.get(*_QUEUE) or ""
    if not queue and top_level and ("LocalQueue", request.namespace, DEFAULT_QUEUE) in directory.objects:
        queue = DEFAULT_QUEUE  # Kueue's webhook is about to say so
    topology.translate(draft, old, request.namespace, queue, directory)
    if assigned and not directory.kueue.assumed:
        holding.hold(draft)
    elif top_level and draft.get(*ANNOTATIONS, keys.APPLIED):
        holding.keep_marks(draft, old or draft.obj)
    if old and top_level:
        warnings += _keep_running(request, old, directory)
    if old is None and draft.kind == "Pod" and _waits_for_plan(request, queue, directory):
        pinning.gate(draft)
    return warnings


def named_queue(request: Request, directory: Directory) -> list[str]:
    """An object elsewhere that names its queue. It is changed only if Muster checks that queue."""
    draft, queue = request.draft, request.draft.get(*_QUEUE) or ""
    topology.translate(draft, request.old, request.namespace, queue, directory)
    warnings = []
    if not is_child(draft.root) and directory.is_checked(request.namespace, queue):
        warnings = marks.hand_down(draft, request.old)
        warnings += _keep_running(request, request.old, directory) if request.old else []
    in_group = request.old is None and draft.kind == "Pod" and pod_group(draft.root["metadata"])
    if in_group and directory.is_checked(request.namespace, queue) and _kueue_manages(request, directory):
        pinning.gate(draft)
    return warnings


def _keep_running(request: Request, old: Json, directory: Directory) -> list[str]:
    """An update neither starts nor stops a queued job, nor takes its plan away."""
    draft, warnings = request.draft, []
    if lookup(old, _QUEUE) and draft.get(*_QUEUE) and _kueue_manages(request, directory):
        warnings = holding.keep_suspend(draft, old, request.manager)
    holding.keep_plan(draft, old)
    return warnings


def _give_settings(request: Request, directory: Directory) -> tuple[list[str], bool]:
    """Returns warnings, and whether a new object has been given a queue in which Kueue is to hold it."""
    draft, old = request.draft, request.old
    # If Kueue's webhook ran first and fell back on the default queue, that was nobody's choice.
    defaulted = draft.get(*_QUEUE) == DEFAULT_QUEUE != lookup(old, _QUEUE) and draft.was_defaulted(_QUEUE)
    if defaulted:
        draft.remove(_QUEUE)
    if old:
        warnings, assigned = applied.replay(draft, old), False
    else:
        found = route(draft.obj, request.namespace, request.submitter, directory)
        warnings, assigned = list(found.warnings), bool(found.queue and not draft.get(*_QUEUE))
        applied.apply_route(draft, found)
        if found.group:
            members.enrol(draft, found.group)
            assigned = False
    if defaulted:
        draft.fill(_QUEUE, DEFAULT_QUEUE)
    return warnings, assigned


def _waits_for_plan(request: Request, queue: str, directory: Directory) -> bool:
    """Whether a new pod is one of several in a Workload that Muster may place. No gate can come later."""
    draft = request.draft
    if draft.get(*ANNOTATIONS, keys.KUEUE_SUSPENDING_PARENT) in GROUP_PARENTS:
        # Kueue may give these their queue label only after they are created.
        return directory.is_checked(request.namespace, queue) is not False
    if not (queue and pod_group(draft.root["metadata"]) and _kueue_manages(request, directory)):
        return False
    return directory.is_checked(request.namespace, queue) is not False


def _kueue_manages(request: Request, directory: Directory) -> bool:
    """If not, the object never gets a Workload, and nothing would lift a gate or resume it."""
    return directory.kueue.manages(request.draft.kind, directory.namespace_labels(request.namespace))
