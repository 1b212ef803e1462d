"""Refusal: what Muster has learned from kube-scheduler about one shape of pod. Muster writes it."""

from muster.api.base import ApiModel


class RefusalSpec(ApiModel):
    """Nodes on which kube-scheduler has refused pods of one shape, for a cause that Muster does not see.

    Such pods of this namespace go there only as a last resort. Delete it once the cause is gone.
    """

    nodes: dict[str, str]
    """Until when each node is avoided."""
    workload: str | None = None
    """The Workload whose pod was refused last."""
    message: str | None = None
    """What kube-scheduler said then."""
