"""Shadow mode: say what an entry would have done, and change only what Muster took on before the switch.

Such an object has to be treated as ever. Applying its manifest again would otherwise undo Muster's additions,
which is refused or rolls it out, and a gang would miss its later pods. No I/O happens here.
"""

from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

from muster.api import keys
from muster.classify.directory import Directory
from muster.classify.kueue import GROUP_PARENTS, is_child, own_group, pod_group
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster_webhooks import applied, marks, members, topology
from muster_webhooks.draft import ANNOTATIONS, LABELS, QUEUE, Draft, lookup
from muster_webhooks.request import AdmissionRequest, Entry

Group = tuple[str, str, str]
"""Namespace, the label that names it, and the name."""

GROUP_LABELS = (keys.MEMBER_OF, keys.KUEUE_POD_GROUP)


class EarlierGroups:
    """The groups that have an unfinished pod which Muster has queued, gated or placed."""

    def __init__(self) -> None:
        self._pods: dict[tuple[str, str, str], Group] = {}
        self._sizes: Counter[Group] = Counter()

    def __contains__(self, group: Group) -> bool:
        return group in self._sizes

    def store(self, label: str, key: tuple[str, str], pod: Json | None) -> None:
        """Takes the changes to the pods that have one of GROUP_LABELS."""
        if before := self._pods.pop((label, *key), None):
            self._sizes[before] -= 1
            if not self._sizes[before]:
                del self._sizes[before]
        if pod and lookup(pod, ("status", "phase")) != "Succeeded" and _is_taken_on(pod):
            group = self._pods[label, *key] = (key[0], label, lookup(pod, (*LABELS, label)))
            self._sizes[group] += 1


def withhold(
    entry: Entry, groups: EarlierGroups, request: AdmissionRequest, directory: Directory
) -> list[str]:
    """`entry`, in shadow mode. It refuses nothing."""
    try:
        return _withhold(entry, groups, request, directory)
    except InputError as refusal:
        request.draft.patch.clear()
        request.withheld["refusal"] = str(refusal)
        return [
            f"shadow mode changed nothing; this {request.draft.obj.get('kind')} would be refused: {refusal}"
        ]


def _withhold(
    entry: Entry, groups: EarlierGroups, request: AdmissionRequest, directory: Directory
) -> list[str]:
    draft, old = request.draft, request.old
    if request.subresource or (_is_taken_on(old) if old else _joins_earlier(request, groups)):
        return entry(request, directory)
    if old:  # with no queue to go by, these only give back what is stored
        topology.translate(draft, old, request.namespace, "", directory)
        if not is_child(draft.root):
            marks.restore(draft, old)
        return []
    trial = Draft(deepcopy(draft.obj))
    warnings = entry(replace(request, draft=trial), directory)
    if is_child(draft.root) and trial.get(*QUEUE) == draft.get(*QUEUE):
        return []  # its owner has been reported
    if not trial.patch:
        return [f"shadow mode: {warning}" for warning in warnings]
    queue, workload_class = (trial.get(*LABELS, key) or "" for key in (keys.KUEUE_QUEUE, keys.CLASS_LABEL))
    request.withheld.update({"queue": queue, "class": workload_class})
    request.withheld["fields"] = sorted({change["path"] for change in trial.patch})
    outcome = f"the queue {queue}" if queue else "no queue"
    outcome += f" and the class {workload_class}" if workload_class else ""
    said = f"shadow mode changed nothing; this {draft.obj.get('kind')} would get {outcome}"
    return [said, *(f"shadow mode: {warning}" for warning in warnings)]


def _is_taken_on(obj: Json) -> bool:
    """Whether the webhook has classified or gated a stored object, or the controller has placed it."""
    return bool(
        lookup(obj, applied.RECORD)
        or lookup(obj, members.MEMBER_OF)
        or {"name": keys.GATE} in (lookup(obj, ("spec", "schedulingGates")) or ())
        or any(lookup(obj, (*role.labels, keys.PLAN_LABEL)) for role in Draft(obj).pod_paths)
    )


def _joins_earlier(request: AdmissionRequest, groups: EarlierGroups) -> bool:
    """Whether a new object is a pod of a gang from before the switch."""
    draft = request.draft
    if draft.kind != "Pod":
        return False
    if draft.get(*ANNOTATIONS, keys.KUEUE_SUSPENDING_PARENT) in GROUP_PARENTS:
        return bool(draft.get(*LABELS, keys.CLASS_LABEL))  # all that it shows of a classified parent
    return any((request.namespace, *group) in groups for group in _groups_of(draft.root))


def _groups_of(pod: Fields) -> Iterator[tuple[str, str]]:
    if name := own_group(pod):
        yield keys.MEMBER_OF, name
    if name := pod_group(pod["metadata"]):
        yield keys.KUEUE_POD_GROUP, name
