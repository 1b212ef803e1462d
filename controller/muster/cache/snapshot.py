"""What a plan depends on: the nodes with their pods and bookings, and the objects that pods refer to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from muster.api import keys
from muster.api.placement_policy import PlacementPolicySpec
from muster.model import volumes
from muster.model.catalog import Catalog
from muster.model.cluster import Cluster
from muster.model.dra.shapes import with_devices
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.footprints import own_shape
from muster.model.frozen import Labels
from muster.model.gang import Gang
from muster.model.levels import Levels, levels_for
from muster.model.node_shapes import read_policy
from muster.model.resources import read_limit_ranges
from muster.model.shape import PodShape, read_shape
from muster.model.taints import read_tolerations
from muster.model.workload import Workload
from muster.quota.queues import QueueTree


@dataclass(eq=False)
class Snapshot:
    cluster: Cluster = field(default_factory=Cluster)
    catalog: Catalog = field(default_factory=Catalog)
    _policies: dict[str, PlacementPolicySpec] = field(default_factory=dict)
    predicted: dict[tuple[str, str], Callable[[Workload], Gang]] = field(default_factory=dict)
    """For jobs in files, whose pods and claims no controller has made: the gang on a Workload's flavors."""

    _queues: QueueTree | None = None

    def __post_init__(self) -> None:
        self.catalog.devices = self.cluster.devices

    @property
    def queues(self) -> QueueTree:
        if self._queues is None:
            self._queues = QueueTree(self.catalog)
        return self._queues

    def snapshot(self) -> "Snapshot":
        """A copy that later changes do not reach, and that a solve may change."""
        known = dict(self._policies), self.predicted, self.queues
        return Snapshot(self.cluster.snapshot(), self.catalog.copy(), *known)

    def is_ours(self, check: str) -> bool:
        """Whether the AdmissionCheck of this name is Muster's."""
        return self.controller_of(check) == keys.CONTROLLER_NAME

    def controller_of(self, check: str) -> str:
        found = self.catalog.get("AdmissionCheck", check)
        return found["spec"].text("controllerName") if found else ""

    def kueue_provisions(self, checks: Iterable[str]) -> bool:
        return any(self.controller_of(name) == keys.PROVISIONING_CONTROLLER for name in checks)

    def policy_name(self, check: str) -> str:
        found = self.catalog.get("AdmissionCheck", check) or Fields(None)
        return found["spec"]["parameters"].text("name", keys.DEFAULT_POLICY)

    def policy_for(self, check: str) -> PlacementPolicySpec:
        """The policy that the check's parameters name, else the one called `default`, else the defaults."""
        name = self.policy_name(check)
        policy = self.catalog.get("PlacementPolicy", name)
        if policy is None and name != keys.DEFAULT_POLICY:
            raise InputError(f"AdmissionCheck {check} names PlacementPolicy {name}, which does not exist")
        if name not in self._policies:
            try:
                self._policies[name] = read_policy(policy or Fields(None))
            except InputError as error:
                raise error.within(f"PlacementPolicy {name}") from None
        return self._policies[name]

    def levels(self, policy: PlacementPolicySpec) -> Levels:
        return levels_for(self.cluster, policy.topology_levels)

    def pod_priority(self, spec: Fields) -> int:
        """The priority that the API server gives a pod with this spec."""
        if "priority" in spec:
            return spec.integer("priority", least=-(2**31))
        return self.priority_class(spec).integer("value", least=-(2**31))

    def priority_class(self, spec: Fields) -> Fields:
        """The PriorityClass of a pod with this spec; empty if it has none."""
        defaults = (obj for obj in self.catalog.all("PriorityClass") if obj.flag("globalDefault"))
        return self.catalog.get("PriorityClass", spec.text("priorityClassName")) or next(
            defaults, Fields(None)
        )

    def shape_of(self, pod: Json) -> PodShape:
        """The shape of a pod that exists, and so has been through admission."""
        root = Fields(pod)
        shape = with_devices(own_shape(root), self.cluster.devices)
        return volumes.with_volumes_of_pod(shape, root, self.cluster.storage)

    def shape_to_be(
        self, template: Fields, namespace: str, labels: Labels, *, claims_exist: bool
    ) -> PodShape:
        """The shape that a pod made from this template will have once admission has filled it in."""
        spec = template["spec"]
        defaults = read_limit_ranges(self.catalog.all("LimitRange", namespace))
        name = spec.text("runtimeClassName")
        runtime = self.catalog.get("RuntimeClass", name) or Fields(None)
        shape = read_shape(template, namespace, labels, defaults, runtime["overhead"].resources("podFixed"))
        if runtime:
            rules = runtime["scheduling"]
            shape = shape.narrowed(
                rules.labels("nodeSelector"), f"RuntimeClass {name}", read_tolerations(rules)
            )
        elif name:
            shape = replace(shape, obstacle=f"RuntimeClass {name} does not exist")
        shape = with_devices(shape, self.cluster.devices)
        return volumes.with_volumes(shape, self.cluster.storage, claims_exist=claims_exist)
