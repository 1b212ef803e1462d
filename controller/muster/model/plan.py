"""The solver's answer."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from muster.model.gang import Gang, Slot
from muster.model.node_pods import NodePod
from muster.model.stages import SharedRoom


class Verdict(StrEnum):
    PLACED = "Placed"
    NO_FIT = "NoFit"  # proved
    UNDECIDED = "Undecided"  # neither a placement nor a proof was found in time


@dataclass(frozen=True, slots=True)
class Gap:
    """The widest level at which fewer domains were neither found nor ruled out."""

    level: str
    used: int
    at_least: int


@dataclass(frozen=True, slots=True)
class Plan:
    verdict: Verdict
    reason: str = ""
    nodes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By podSet, in rank order. A settled slot keeps its node, or has "" if it has none."""
    waves: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Like `nodes`. Pods of one wave may be bound in any order once all earlier waves are. Absent means 0."""
    optimal: bool = False
    """Proved for the whole cluster: fewest domains and nodes for batch, least skew for a service."""
    fewest_domains: bool = False
    """Proved for the topology levels, though perhaps not for the number of nodes."""
    gap: Gap | None = None
    pinnable: bool = True
    """False if the pods fit, but kube-scheduler would refuse them once pinned. `reason` then says why."""
    unresolvable: bool = False
    """It is proved not to fit even an empty cluster."""
    lacks_quota: bool = False
    """No flavor has the quota for it, so no nodes were tried."""
    awaits_release: bool = False
    """It will fit once room that has been given up is free."""
    has_failed: bool = False
    """It is Undecided by a fault of the solver's, which says nothing of its room."""
    deferred: bool = False
    """A first look was too short, and it has yet to get its whole time limit."""
    seconds: float = 0.0

    @property
    def placed(self) -> bool:
        return self.verdict is Verdict.PLACED

    @property
    def node_names(self) -> set[str]:
        return {node for nodes in self.nodes.values() for node in nodes if node}

    def node(self, slot: Slot) -> str:
        return self.nodes[slot[0]][slot[1]]

    def wave(self, slot: Slot) -> int:
        return self.waves[slot[0]][slot[1]] if self.waves.get(slot[0]) else 0

    def bookings(self, gang: Gang, owner: Hashable, workload: str = "") -> Iterator[NodePod]:
        """The residents that hold this plan's room, keyed by `owner` and slot."""
        room, kind = SharedRoom(gang.stages), gang.workload_class
        for slot, shape in gang.open_slots():
            node = self.node(slot)
            added = room.add(slot[0], node, shape)
            yield NodePod((owner, *slot), node, added, kind, booked=True, workload=workload, plan=owner)
