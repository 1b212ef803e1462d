"""Readies a new pod for the pin that the controller gives it."""

from muster.api import keys
from muster_webhooks.draft import ANNOTATIONS, LABELS, Draft


def pin(draft: Draft) -> None:
    """A planned pod waits for the controller to name its node, free of the domains that the plan chose."""
    if draft.get(*LABELS, keys.PIN_LABEL) != "true":
        return
    gate(draft)
    draft.remove((*LABELS, keys.PIN_LABEL))  # which spares the API server the conditions of two entries
    for key in (draft.get(*ANNOTATIONS, keys.UNSELECT) or "").split(","):
        draft.remove(("spec", "nodeSelector", key))


def gate(draft: Draft) -> None:
    if not draft.get("spec", "nodeName"):  # the API server refuses a gate on a pod that has a node
        draft.include(("spec", "schedulingGates"), {"name": keys.GATE})
