"""Objects that make pods in a way that Muster cannot read, and that a plan therefore leaves out."""

from muster.classify.known import KINDS
from muster.model.kinds import templates_of
from muster.planner.offline.dump import Item

_ONLY_TEMPLATES = (
    "PodTemplate",
    "TrainingRuntime",
    "ClusterTrainingRuntime",
    "WorkflowTemplate",
    "Task",
    "Pipeline",
)


def is_left_out(item: Item) -> bool:
    """The pods of an object that is in a cluster speak for themselves."""
    metadata = item.root.raw.get("metadata")
    if (isinstance(metadata, dict) and "uid" in metadata) or item.ref[0] in (
        "Node",
        "Pod",
        "Workload",
        *_ONLY_TEMPLATES,
    ):
        return False
    return (item.kind in KINDS or holds_containers(item.root.raw)) and not templates_of(item.root.raw)


def holds_containers(value: object) -> bool:
    """Whether there is a pod's spec anywhere inside."""
    if isinstance(value, dict):
        return isinstance(value.get("containers"), list) or any(map(holds_containers, value.values()))
    return isinstance(value, list) and any(map(holds_containers, value))
