"""A gang: the pods that start together, and the topology that they ask for."""

from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from muster.api.keys import WorkloadClass
from muster.model.frozen import Labels
from muster.model.podrules import PodQuery
from muster.model.selectors import NodeRule
from muster.model.shape import PodShape
from muster.model.stages import Stages

MOST_PODS = 20_000

Slot = tuple[str, int]
"""A podSet's name and a rank in it."""


@dataclass(frozen=True, slots=True)
class PodSetSlice:
    """Every `size` consecutive ranks lie inside one domain of `level`."""

    level: str
    size: int


@dataclass(frozen=True, slots=True)
class PodSet:
    name: str
    shapes: tuple[PodShape, ...]  # one for each rank
    slices: tuple[PodSetSlice, ...] = ()  # largest first; each size divides the one before


@dataclass(frozen=True, slots=True)
class TopologyRequest:
    """All pods of these podSets lie inside one domain of `level`: always if `required`, else if they can."""

    pod_sets: tuple[str, ...]
    level: str
    required: bool = True
    is_implied: bool = False
    """By its devices. Only a preference for the same level lifts it."""


@dataclass(frozen=True, slots=True)
class GangSpread:
    """The gang uses no domain of `level` that holds more than `most` other gangs whose pods are `siblings`.

    A domain that has one of its fixed slots stays open to it. Unless `required`, fewest is best.
    """

    siblings: PodQuery
    level: str
    required: bool = True
    most: int = 0


@dataclass(frozen=True, slots=True)
class Gang:
    namespace: str
    name: str
    pod_sets: tuple[PodSet, ...]
    workload_class: WorkloadClass = WorkloadClass.BATCH
    topology_requests: tuple[TopologyRequest, ...] = ()
    priority: int = 0
    created: float = 0.0
    siblings: PodQuery | None = None
    """The other replicas of a service, which it spreads away from."""
    one_replica: bool = False
    """The pods serve as one unit, like a LeaderWorkerSet's group, so they pack even as a service."""
    fixed_slots: Mapping[Slot, str | None] = field(default_factory=dict)
    """Slots that are not to be placed. One that names its node ties the required topology to that node."""
    assignments: Mapping[str, tuple[Labels, ...]] = field(default_factory=dict)
    """By podSet, the domain that Kueue has chosen for each rank. The shapes are not confined to them."""
    grows: bool = False
    """Its fixed slots have pods that run, and the others go as near to those as they can."""
    stages: Stages = ()
    """The podSets that can run at once, if not all can."""
    gang_spreads: tuple[GangSpread, ...] = ()

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name

    @property
    def spreads(self) -> bool:
        return self.workload_class is not WorkloadClass.BATCH and not self.one_replica

    @property
    def outline(self) -> Hashable:
        """Equal for gangs that ask the same of nodes, whatever their pods' labels."""
        return (self.topology_requests, self.stages, self.gang_spreads), tuple(
            (
                len(pod_set.shapes),
                pod_set.slices,
                *(replace(shape, labels=Labels()) for shape in pod_set.shapes[:1]),
            )
            for pod_set in self.pod_sets
        )

    @property
    def every_stage(self) -> Stages:
        return self.stages or (frozenset(pod_set.name for pod_set in self.pod_sets),)

    def runs_in_turn(self, one: str, other: str) -> bool:
        """Whether these podSets never have pods at the same time."""
        return bool(self.stages) and not any(one in stage and other in stage for stage in self.stages)

    def reshaped(self, change: Callable[[PodShape], PodShape], names: Container[str] | None = None) -> "Gang":
        """The gang with every shape changed, or those of the named podSets.

        Ranks that shared one shape object still do, which the solver and the verifier rely on for speed.
        """

        def changed(pod_set: PodSet) -> PodSet:
            made = {
                key: change(shape) for key, shape in {id(shape): shape for shape in pod_set.shapes}.items()
            }
            return replace(pod_set, shapes=tuple(made[id(shape)] for shape in pod_set.shapes))

        return replace(
            self, pod_sets=tuple(changed(p) if names is None or p.name in names else p for p in self.pod_sets)
        )

    def restricted(self, rule: NodeRule, names: Container[str] | None = None) -> "Gang":
        """The gang on only the nodes that match the rule, or with the named podSets on those."""
        return self.reshaped(lambda shape: replace(shape, node_affinity=(*shape.node_affinity, rule)), names)

    def for_an_empty_cluster(self) -> "Gang":
        """There it has nothing to be near to, which says nothing of its size."""
        return self.reshaped(lambda shape: replace(shape, affinity=(), obstacle=""))

    def open_slots(self) -> Iterator[tuple[Slot, PodShape]]:
        """The slots to place."""
        for pod_set in self.pod_sets:
            for rank, shape in enumerate(pod_set.shapes):
                if (pod_set.name, rank) not in self.fixed_slots:
                    yield (pod_set.name, rank), shape

    def open_shapes(self) -> list[PodShape]:
        """Each shape object of the slots to place, once."""
        return list({id(shape): shape for _, shape in self.open_slots()}.values())
