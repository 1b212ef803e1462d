"""Pods of a group that Muster queues itself: they wait for the controller, and Kueue leaves them alone."""

from muster.api import keys
from muster.classify.groups import named_role, scheduling_group_of
from muster.model.fields import Json
from muster.model.kinds import Path
from muster_webhooks.draft import ANNOTATIONS, LABELS, Draft, lookup
from muster_webhooks.holding import role_hash

MEMBER_OF: Path = (*LABELS, keys.MEMBER_OF)
_GATES: Path = ("spec", "schedulingGates")
_SCHEDULING_GROUP: Path = ("spec", "schedulingGroup")
_ROLE: Path = (*ANNOTATIONS, keys.KUEUE_ROLE_HASH)
_KUEUE_GATES = (keys.KUEUE_GATE, "kueue.x-k8s.io/topology")


def enrol(draft: Draft, group: str) -> None:
    """On creation. Only the controller says under which Workload a pod runs."""
    draft.put(MEMBER_OF, group)
    # kube-scheduler binds no pod of a PodGroup while another has a gate, as an extra may have for ever.
    if name := scheduling_group_of(draft.root):
        draft.put((*ANNOTATIONS, keys.POD_GROUP), name)
        draft.remove(_SCHEDULING_GROUP)
    for path in (
        (*LABELS, keys.KUEUE_PODSET),
        (*LABELS, keys.PIN_LABEL),
        (*ANNOTATIONS, keys.KUEUE_WORKLOAD),
    ):
        draft.remove(path)
    draft.include(_GATES, {"name": keys.GROUP_GATE})
    draft.include(_GATES, {"name": keys.GATE})


def settle(draft: Draft) -> None:
    """On creation, and again once the webhook of Kueue has claimed the pod for its queue label."""
    gates = draft.get(*_GATES) or []
    if not any(gate.get("name") == keys.GROUP_GATE for gate in gates):
        return
    draft.put(_GATES, [gate for gate in gates if gate.get("name") not in _KUEUE_GATES])
    draft.remove((*LABELS, keys.KUEUE_MANAGED))
    if keys.KUEUE_MANAGED in (finalizers := draft.get("metadata", "finalizers") or []):
        draft.put(
            ("metadata", "finalizers"),
            [finalizer for finalizer in finalizers if finalizer != keys.KUEUE_MANAGED],
        )
    draft.put(_ROLE, named_role(draft.root["metadata"]) or role_hash(draft.get("spec")))


def keep(draft: Draft, old: Json) -> None:
    """On update. A pod neither joins a group, nor leaves one, nor changes its role or its Workload."""
    if not lookup(old, MEMBER_OF):
        draft.remove(MEMBER_OF)
        return
    if not lookup(old, _SCHEDULING_GROUP):  # it cannot be added, and the pod's manifest may be applied again
        draft.remove(_SCHEDULING_GROUP)
    for path in (MEMBER_OF, _ROLE, (*ANNOTATIONS, keys.KUEUE_WORKLOAD), (*ANNOTATIONS, keys.POD_GROUP)):
        if value := lookup(old, path):
            draft.put(path, value)
