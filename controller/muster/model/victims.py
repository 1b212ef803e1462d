"""What could make way for a gang."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from muster.model.node_pods import NodePod
from muster.model.plan import Plan


@dataclass(frozen=True, slots=True, eq=False)
class Victim:
    """Pods and bookings that go all together or not at all."""

    name: str
    node_pods: tuple[NodePod, ...]
    tier: float = 0
    """No victim of a higher tier is chosen if the lower tiers will do."""
    costs: tuple[int, int, int] = (0, 0, 0)
    """Summed over the chosen victims. Each outweighs those after it."""
    disrupts: Mapping[str, int] = field(default_factory=dict)
    """How much it draws on each allowance, such as a disruption budget."""
    takes: tuple[str, ...] = ()
    """Other victims that go if this one does."""


@dataclass(frozen=True, slots=True)
class Displacement:
    """Where the gang goes once the victims are gone."""

    plan: Plan
    victims: tuple[Victim, ...]

    @property
    def costs(self) -> list[int]:
        return [sum(victim.costs[i] for victim in self.victims) for i in range(3)]


def node_pods_of(victims: Iterable[Victim]) -> list[NodePod]:
    return [node_pod for victim in victims for node_pod in victim.node_pods]
