"""QueuePolicy: which queue, priority and defaults a new workload gets."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from muster.api.base import ApiModel
from muster.api.keys import WorkloadClass
from muster.api.meta import Condition, LabelKey, LabelSelector, Name, Quantity, ShortName, Toleration, cel

_Text = Annotated[str, Field(min_length=1, max_length=512)]
_KindName = Annotated[str, Field(max_length=63, pattern=r"^[A-Z][A-Za-z0-9]*$")]
_NEEDS_QUEUE = "createLocalQueue needs set.localQueue"


class RequestRange(ApiModel):
    """How much of a resource all pods of the workload request together. A Deployment counts one pod."""

    name: LabelKey
    """The resource, such as cpu or nvidia.com/gpu."""
    min: Quantity | None = None
    """The least amount. With neither min nor max, any amount above 0 matches."""
    max: Quantity | None = None
    """The greatest amount. 0 matches workloads that request none."""


class Match(ApiModel):
    """Conditions that must all hold. A list of names matches any one of them."""

    classes: list[WorkloadClass] | None = Field(None, min_length=1, max_length=3)
    """The workload's class. Unset: service and batch."""
    frameworks: list[ShortName] | None = Field(None, min_length=1, max_length=64)
    """The framework, as `muster classify` prints it."""
    kinds: list[_KindName] | None = Field(None, min_length=1, max_length=64)
    """The object's kind. For a pod with a controller, the kind of the object that was submitted."""
    gpu: bool | None = None
    """Whether the workload needs a GPU of any vendor, a MIG profile or a share of one."""
    requests: list[RequestRange] | None = Field(None, min_length=1, max_length=16)
    """Ranges for the requests of all its pods together, before a LimitRange. A Deployment counts one pod."""
    namespaces: list[ShortName] | None = Field(None, min_length=1, max_length=256)
    """The namespace's name. Only namespaces labelled muster.dev/enabled=true are served."""
    namespace_selector: LabelSelector | None = None
    """The namespace's labels."""
    label_selector: LabelSelector | None = None
    """The object's labels, or a pod's owner's. Anyone can write any, so grant nothing on these alone."""
    users: list[_Text] | None = Field(None, min_length=1, max_length=256)
    """The submitter, which for a CronJob's Jobs is its controller. Being in users or in groups is enough."""
    groups: list[_Text] | None = Field(None, min_length=1, max_length=256)
    """A group of the submitting user."""


class Topology(ApiModel):
    """The topology of a gang that asks for none itself."""

    required: LabelKey | None = None
    """The key of a topology level. All pods go into one domain of it, or the gang waits."""
    preferred: LabelKey | None = None
    """The key of a topology level. The pods go into as few of its domains as they can."""


class Settings(ApiModel):
    """What a workload is given. What it already names is kept, except a longer time limit."""

    local_queue: ShortName | None = None
    """The LocalQueue, in the workload's namespace. If it is missing, the workload is refused."""
    workload_priority_class: ShortName | None = None
    """Kueue's WorkloadPriorityClass, which orders the queue."""
    pod_priority_class: Name | None = None
    """The pods' PriorityClass. Their own priority and preemptionPolicy are dropped."""
    maximum_execution_time_seconds: int | None = Field(None, ge=1, le=2**31 - 1)
    """How long a job or a bare pod may run before Kueue stops it. It may ask for less, not for more."""
    tolerations: list[Toleration] | None = Field(None, max_length=16)
    """Added to the pods' own."""
    redirect_schedulers: list[Name] | None = Field(None, max_length=16)
    """Pods that name one of these as their schedulerName go to the default scheduler, if they are queued."""
    topology: Topology | None = None
    """The topology of a gang that asks for none itself."""


class LocalQueueCreation(ApiModel):
    """How to create a missing LocalQueue."""

    cluster_queue: Name
    """The ClusterQueue that it points to."""


class Rule(ApiModel):
    """What the workloads that match are given."""

    model_config = cel(
        ("!has(self.createLocalQueue) || (has(self.set) && has(self.set.localQueue))", _NEEDS_QUEUE)
    )

    name: ShortName
    """Names the rule in warnings, in the status and on the objects that it served."""
    match: Match = Field(default_factory=Match.model_construct)
    """Conditions that must all hold. Unset: every service and batch workload."""
    settings: Settings = Field(default_factory=Settings.model_construct, alias="set")
    """What the workload is given. With no localQueue it is exempt from quota; no later rule is tried."""
    create_local_queue: LocalQueueCreation | None = None
    """Create set.localQueue in each opted-in namespace that the rule covers. It is never deleted."""

    @model_validator(mode="after")
    def _names_the_queue_to_create(self) -> Self:
        if self.create_local_queue and not self.settings.local_queue:
            raise ValueError(_NEEDS_QUEUE)
        return self


class QueuePolicySpec(ApiModel):
    """Which queue, priority and defaults a new workload gets."""

    rules: list[Rule] = Field(
        max_length=256,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
    )
    """The first that matches applies. Several policies are tried in the order of their names."""
    allowed_class_labels: list[WorkloadClass] = Field([WorkloadClass.BATCH], max_length=3)
    """The values of the label muster.dev/class that a workload may give itself. Others are overruled."""

    @model_validator(mode="after")
    def _rules_have_their_own_names(self) -> Self:
        names = [rule.name for rule in self.rules]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two rules are called {repeated}")
        return self


class QueuePolicyStatus(ApiModel):
    """What Muster finds wrong with the policy."""

    conditions: list[Condition] | None = Field(
        None, json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    )
    """Ready is False while a rule cannot work; its message lists why. The other rules still apply."""
