"""What could make way for a gang."""

from collections.abc import Callable, Collection, Iterable, Mapping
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
    frees: Mapping[str, int] = field(default_factory=dict)
    """How much quota it gives back, by the names that `QuotaLimits` has."""


@dataclass(frozen=True, slots=True)
class QuotaLimits:
    """What a queue's rules ask of the victims. The sums guide the search, and `permits` has the last word."""

    needs: Mapping[str, int] = field(default_factory=dict)
    """They free at least this."""
    loans: Mapping[str, int] = field(default_factory=dict)
    """All but one of them free less than this: a queue loses nothing more once it has stopped borrowing."""
    permits: Callable[[Collection[Victim]], bool] = lambda _: True

    def are_met_by(self, victims: Collection[Victim]) -> bool:
        return all(
            sum(victim.frees.get(name, 0) for victim in victims) >= need for name, need in self.needs.items()
        )


@dataclass(frozen=True, slots=True)
class Displacement:
    """Where the gang goes once the victims are gone."""

    plan: Plan
    victims: tuple[Victim, ...]
    floor: tuple[int, int] = (0, 0)
    """It is proved that no victims of their tiers have lower first two costs."""

    @property
    def costs(self) -> tuple[int, int, int]:
        return costs_of(self.victims)

    @property
    def is_cheapest(self) -> bool:
        return self.costs[:2] <= self.floor


def costs_of(victims: Iterable[Victim]) -> tuple[int, int, int]:
    first, second, third = map(sum, zip((0, 0, 0), *(victim.costs for victim in victims), strict=True))
    return first, second, third


def within(victims: Iterable[Victim], allowances: Mapping[str, int]) -> list[Victim]:
    """Each in turn, unless it would overdraw an allowance."""
    left, found = dict(allowances), []
    for victim in victims:
        if all(amount <= left[name] for name, amount in victim.disrupts.items()):
            left |= {name: left[name] - amount for name, amount in victim.disrupts.items()}
            found.append(victim)
    return found


def closed(victims: list[Victim]) -> list[Victim]:
    """Without those that would take along a victim that may not go."""
    names = {victim.name for victim in victims}
    return [victim for victim in victims if names.issuperset(victim.takes)]


def node_pods_of(victims: Iterable[Victim]) -> list[NodePod]:
    return [node_pod for victim in victims for node_pod in victim.node_pods]
