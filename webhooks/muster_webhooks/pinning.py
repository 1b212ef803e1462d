"""Readies a new pod for the pin that the controller gives it."""

from collections.abc import Mapping

from muster.api import keys
from muster.classify.directory import Directory
from muster.model.fields import Fields
from muster_webhooks.draft import ANNOTATIONS, LABELS, Draft


def pin(draft: Draft, directory: Directory) -> None:
    """A planned pod waits for the controller to name its node, free of the domains that the plan chose."""
    if draft.get(*LABELS, keys.PIN_LABEL) != "true":
        return
    gate(draft)
    chosen = set((draft.get(*ANNOTATIONS, keys.UNSELECT) or "").split(","))
    selector = draft.get("spec", "nodeSelector") or {}
    for key in chosen.intersection(selector) - _flavor_keys(selector, directory):
        draft.remove(("spec", "nodeSelector", key))


def gate(draft: Draft) -> None:
    if not draft.get("spec", "nodeName"):  # the API server refuses a gate on a pod that has a node
        draft.include(("spec", "schedulingGates"), {"name": keys.GATE})


def _flavor_keys(selector: Mapping[str, str], directory: Directory) -> set[str]:
    """The keys of each flavor that the pod may have been given. Anyone can write the annotation."""
    flavors = (Fields(obj) for (kind, _, _), obj in directory.objects.items() if kind == "ResourceFlavor")
    node_labels = (flavor["spec"].labels("nodeLabels") for flavor in flavors)
    return {key for labels in node_labels if labels.items() <= selector.items() for key in labels}
