"""The parts of a PlacementPolicy that say how Muster gets more nodes, and how it defends room."""

from enum import StrEnum
from typing import Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, field_validator, model_validator

from muster.api.base import ApiModel
from muster.api.meta import LabelKey, LabelValue

_KEY: TypeAdapter[str] = TypeAdapter(LabelKey)
_VALUE: TypeAdapter[str] = TypeAdapter(LabelValue)
_LONGEST_PREFIX = 253


def _is_valid(kind: TypeAdapter[str], text: str) -> bool:
    try:
        kind.validate_python(text)
    except ValidationError:
        return False
    return len(text.rpartition("/")[0]) <= _LONGEST_PREFIX


class Method(StrEnum):
    NONE = "None"
    PROVISIONING_REQUEST = "ProvisioningRequest"
    PLACEHOLDER_PODS = "PlaceholderPods"
    ADMIT_UNPINNED = "AdmitUnpinned"


class ShapeTaint(ApiModel):
    """A taint that a new node has."""

    key: LabelKey
    """The taint's key."""
    value: LabelValue = ""
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    """The taint's effect."""


class NodeShape(ApiModel):
    """A kind of node that the autoscaler can add."""

    name: str = Field(min_length=1, max_length=63)
    """What messages call it."""
    allocatable: dict[str, int | str] = Field(min_length=1)
    """What a new node has left for workloads once its DaemonSets run. pods is 110 unless given."""
    labels: dict[str, LabelValue] = Field(default_factory=dict)
    """Its labels. They decide which pods may use it, and are the nodeSelector by which it is asked for."""
    taints: list[ShapeTaint] = Field(default_factory=list)
    """The taints that it keeps."""
    cost: float = Field(1, ge=0, le=1_000_000)
    """The price of one node, in any unit that all shapes share. Six decimals count."""
    max_nodes: int = Field(ge=0, le=10_000)
    """The most nodes of this shape in the cluster, with those that are there and those on their way."""

    @field_validator("labels", mode="before")
    @classmethod
    def _are_labels(cls, labels: object) -> object:
        """A CRD's schema has no pattern for the keys of a map."""
        for key, value in labels.items() if isinstance(labels, dict) else ():
            if not _is_valid(_KEY, key):
                raise ValueError(f"{key!r} is not a valid label key")
            if isinstance(value, str) and not _is_valid(_VALUE, value):
                raise ValueError(f"{value!r} is not a valid value for the label {key}")
        return labels


class Provisioning(ApiModel):
    """Getting more nodes for the gangs that have no room."""

    method: Method = Method.NONE
    """ProvisioningRequest for Cluster Autoscaler, PlaceholderPods for Karpenter, or AdmitUnpinned."""
    shapes: list[NodeShape] = Field(default_factory=list, max_length=32)
    """The kinds of node to choose from, 32 at most. Without any, Muster goes by what it has seen."""
    gather_seconds: int = Field(10, ge=0, le=3600)
    """How long blocked gangs are gathered before nodes are chosen, and then await each next node."""
    timeout_seconds: int = Field(900, ge=1)
    """How long nodes may take to join before the order is withdrawn."""
    retry_seconds: int = Field(120, ge=1)
    """How long the shapes of an order that failed or timed out are left out of the choice."""
    class_name: str = Field("best-effort-atomic-scale-up.autoscaling.x-k8s.io", min_length=1, max_length=253)
    """The provisioningClassName of a ProvisioningRequest."""
    parameters: dict[str, str] = Field(default_factory=dict, max_length=100)
    """The parameters of a ProvisioningRequest."""

    @property
    def has_autoscaler(self) -> bool:
        return self.method is not Method.NONE

    @property
    def orders_nodes(self) -> bool:
        return self.method in (Method.PROVISIONING_REQUEST, Method.PLACEHOLDER_PODS)

    @model_validator(mode="after")
    def _has_distinct_shapes(self) -> Self:
        names = [shape.name for shape in self.shapes]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two shapes are called {twice[0]}")
        return self


class Placeholders(ApiModel):
    """Pods that do nothing but take room."""

    defend: bool = False
    """Whether they keep pods that bypass Kueue out of held room, and out of slots whose pods come later."""
    image: str = Field("registry.k8s.io/pause:3.10", min_length=1)
    """Their image. Its USER must be a number other than 0, and it must keep running as any user."""
