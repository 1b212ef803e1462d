"""Where a group's Workload stands, for both the group's steps and those that pin its pods."""

from collections.abc import Sequence

from muster.api import keys
from muster.cache import checks
from muster.classify.groups import makes_promises
from muster.model.fields import Fields
from muster.model.workload import Workload


def group_named_by(workload: Fields) -> str:
    """Kueue can be set to copy a job's labels to its Workload, so the name must be Muster's too."""
    metadata = workload["metadata"]
    is_ours = metadata.text("name").startswith(("group-", "extra-"))
    return metadata["labels"].text(keys.MEMBER_OF) if is_ours else ""


def is_extra(workload: Workload) -> bool:
    return workload.name.startswith("extra-") and bool(group_named_by(Fields(workload.raw)))


def is_whole(workload: Workload, pods: Sequence[Fields]) -> bool:
    """Whether it may start with these pods. Its owners cannot tell: a deleted pod is struck from them."""
    wanted = sum(pod_set.count for pod_set in workload.pod_sets)
    return len(pods) >= wanted or any(makes_promises(pod["metadata"]) for pod in pods)


def has_begun(minimum: Workload) -> bool:
    """Whether its first pods have all been bound. From then on it has a PodsReady condition, true or not."""
    return any(
        condition.text("type") == "PodsReady"
        for condition in Fields(minimum.raw)["status"].each("conditions")
    )


def why_stopped(workload: Workload | None) -> str:
    """Why pods may not run under this Workload. Empty if they may."""
    if workload is None or checks.is_over(workload):
        return "its Workload was deleted or has finished"
    if evicted := workload.conditions.get("Evicted"):
        return f"Workload {workload.name} was evicted: {evicted.text('message')}"
    return "" if checks.is_admitted(workload) else f"Workload {workload.name} has lost its admission"
