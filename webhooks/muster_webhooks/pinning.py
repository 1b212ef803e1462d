"""Readies a new pod for the pin that the controller gives it."""

from muster.api import keys
from muster.classify.directory import Directory
from muster_webhooks.draft import ANNOTATIONS, LABELS, Draft


def pin(draft: Draft, directory: Directory) -> None:
    """A pod whose plan gives it a node of its own waits for the controller to name that node."""
    if draft.get(*LABELS, keys.PIN_LABEL) != "true":
        return
    gate(draft)
    for key in filter(None, (draft.get(*ANNOTATIONS, keys.UNSELECT) or "").split(",")):
        if not directory.is_flavor_label(key):  # anyone can write the annotation
            draft.remove(("spec", "nodeSelector", key))


def gate(draft: Draft) -> None:
    if not draft.get("spec", "nodeName"):  # the API server refuses a gate on a pod that has a node
        draft.include(("spec", "schedulingGates"), {"name": keys.GATE})
