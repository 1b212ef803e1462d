"""PlacementPolicy: how the gangs behind an AdmissionCheck are placed."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field, field_validator

from muster.api import keys
from muster.api.base import ApiModel
from muster.api.meta import LABEL_KEY, Condition
from muster.api.provisioning import Placeholders, Provisioning

# Only the API server checks the pattern, so that a policy which it stored without one can still be read.
_Level = Annotated[str, Field(min_length=1, max_length=317, json_schema_extra={"pattern": LABEL_KEY})]


class Batching(ApiModel):
    """How Workloads are gathered to be solved together."""

    window_milliseconds: int = Field(100, ge=0, le=60_000)
    """The longest wait from the first arrival; later arrivals never extend it. 0 turns the wait off."""
    trigger_size: int = Field(5, ge=1)
    """A batch starts at once when this many Workloads wait."""
    max_size: int = Field(15, ge=1)
    """The most Workloads in one batch. Higher priority and then older ones go first."""


class Weights(ApiModel):
    """What counts among placements that are equally tight, or equally well spread."""

    resource_balance: float = Field(0.4, ge=0, le=1000)
    """Strand no GPU behind exhausted CPU or memory; services take emptier nodes."""
    topology: float = Field(0.3, ge=0, le=1000)
    """Keep whole nodes and domains free for the gangs to come."""
    workload_fit: float = Field(0.3, ge=0, le=1000)
    """Keep batch and services apart, pods without GPUs off GPU nodes, and multi-GPU pods on fast links."""


class Waiting(ApiModel):
    """What happens to a gang that has quota but no room."""

    keep_quota_seconds: int = Field(0, ge=0)
    """How long it keeps its quota before it gives it back and is parked."""
    retry_base_seconds: int = Field(10, ge=1)
    """How long it stays out of the queue after a broken plan or a failed order. This doubles each time."""
    retry_max_seconds: int = Field(300, ge=1, le=86_400)
    """The longest that it stays out of the queue."""
    deadline_seconds: int | None = Field(None, ge=1)
    """A Workload that still has no room this long after its creation, or after it last ran, is rejected."""


class Holds(ApiModel):
    """Keeping nodes and quota for the gangs that are blocked, lest later jobs take all that comes free."""

    enabled: bool = True
    """Whether anything is held."""
    depth: int = Field(8, ge=1, le=256)
    """How many of the foremost blocked gangs have a hold, in each ClusterQueue and pool of nodes."""
    after_seconds: int = Field(30, ge=0)
    """How old a Workload must be before nodes are held for it."""
    expire_seconds: int | None = Field(None, ge=1)
    """How long a hold lasts at most. The gang then has none for as long. Unset: until the gang starts."""
    max_cluster_share: float = Field(1, ge=0, le=1)
    """The largest share of the cluster's nodes that one hold may cover, rounded up."""
    backfill: bool = True
    """Whether a job may use held nodes if its maximum execution time ends before they will be free."""


class Headroom(ApiModel):
    """Stored policies have these fields."""

    nodes: int | None = None
    """Has no effect."""
    below_priority: int | None = None
    """Has no effect."""


class Preemption(ApiModel):
    """Evicting workloads to free quota and nodes, as the ClusterQueue's policy allows."""

    enabled: bool = True
    """If false, Muster evicts nothing, and Kueue evicts for quota only if the gang then has room."""
    across_queues: bool = False
    """Has no effect: the ClusterQueue's reclaimWithinCohort alone decides that."""
    timeout_seconds: int = Field(600, ge=1)
    """How long the freed room is kept for the gang. If that runs out, it evicts nothing for as long again."""


class Defragmentation(ApiModel):
    """Restarting workloads that are marked muster.dev/movable on other nodes, so that a waiting gang fits."""

    enabled: bool = False
    """Whether workloads are moved."""
    max_moves_per_hour: int = Field(10, ge=0)
    """The most workloads that are moved in any hour, in the whole cluster."""


class FailureAction(StrEnum):
    KEEP = "Keep"
    REQUEUE = "Requeue"
    STOP = "Stop"


class MemberFailure(ApiModel):
    """What happens to the rest of a running gang when one of its pods fails and is not replaced."""

    action: FailureAction = FailureAction.KEEP
    """Keep them running and warn, Requeue the gang whole, or Stop it by deactivating its Workload."""
    after_seconds: int = Field(300, ge=1)
    """How long a replacement is waited for. A Job waits longer before each new try, up to ten minutes."""


class PlacementPolicySpec(ApiModel):
    """How the gangs behind an AdmissionCheck are placed."""

    topology_levels: list[_Level] | None = Field(None, max_length=16)
    """Node label keys, widest first; the hostname is implied. Unset: detected from well-known labels."""
    time_limit_milliseconds: int = Field(2000, ge=1, le=600_000)
    """How long one try for a gang may take, with its preemption and hold. The best answer so far is used."""
    repair_timeout_seconds: int = Field(30, ge=1)
    """How long a pod of a started gang may be without a usable node before the gang is requeued."""
    refusal_seconds: int = Field(3600, ge=1, le=31_536_000)
    """How long pods avoid a node on which kube-scheduler has refused their like, for a cause unknown."""
    unused_slot_seconds: int = Field(300, ge=1)
    """How long a running pod group keeps quota and room for a pod that does not come, such as an executor."""
    min_run_seconds: int = Field(0, ge=0)
    """How long a Workload under this policy runs before Muster may preempt or move it for another."""
    member_failure: MemberFailure = Field(default_factory=MemberFailure.model_construct)
    """What happens to the rest of a running gang when one of its pods fails and is not replaced."""
    batching: Batching = Field(default_factory=Batching.model_construct)
    """How Workloads are gathered to be solved together."""
    weights: Weights = Field(default_factory=Weights.model_construct)
    """What counts among placements that are equally tight, or equally well spread."""
    waiting: Waiting = Field(default_factory=Waiting.model_construct)
    """What happens to a gang that has quota but no room."""
    holds: Holds = Field(default_factory=Holds.model_construct)
    """Keeping nodes and quota for the gangs that are blocked."""
    headroom: Headroom | None = None
    """Has no effect: holds keep nodes for large gangs."""
    preemption: Preemption = Field(default_factory=Preemption.model_construct)
    """Evicting workloads to free quota and nodes."""
    defragmentation: Defragmentation = Field(default_factory=Defragmentation.model_construct)
    """Moving workloads so that a waiting gang fits."""
    provisioning: Provisioning = Field(default_factory=Provisioning.model_construct)
    """Getting more nodes for the gangs that have no room."""
    placeholders: Placeholders = Field(default_factory=Placeholders.model_construct)
    """Pods that do nothing but take room."""

    @field_validator("topology_levels")
    @classmethod
    def _levels_nest(cls, levels: list[str] | None) -> list[str] | None:
        if levels and len(set(levels)) < len(levels):
            raise ValueError("a level is listed twice")
        if levels and keys.HOSTNAME in levels[:-1]:
            raise ValueError(f"{keys.HOSTNAME} can only be the last level")
        return levels


class PlacementPolicyStatus(ApiModel):
    """What Muster finds wrong with the policy."""

    conditions: list[Condition] | None = Field(
        None, json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    )
    """Ready is False if the policy is Invalid, or has an UnknownLevel. With the latter it still applies."""
