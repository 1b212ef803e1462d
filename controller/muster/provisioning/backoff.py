"""The shapes that have let a policy's gangs down, and which of them are left out of the choice."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from muster.api import keys
from muster.cache.writes import Key
from muster.model.cluster import Cluster
from muster.model.frozen import FrozenMap
from muster.model.gang import Gang
from muster.model.node import Node
from muster.model.shape import PodShape
from muster.solver.problem import filters


@dataclass(slots=True)
class _Round:
    """One gang's way through the shapes, within one reservation."""

    tried: set[str] = field(default_factory=set)
    last_orders: frozenset[str] | None = None
    """Once no shape was left for it, the orders that were open then."""


class ShapeBackoff:
    """A restart forgets them."""

    def __init__(self) -> None:
        self.backed_off: dict[str, float] = {}
        """Until when each shape is left out."""
        self.trouble = ""
        """What went wrong last."""
        self._rounds: dict[Key, _Round] = {}

    def expire(self, now: float) -> None:
        self.backed_off = {shape: until for shape, until in self.backed_off.items() if until > now}

    def keep_rounds(self, waiting: Collection[Key]) -> None:
        self._rounds = {key: own for key, own in self._rounds.items() if key in waiting}

    def fail(
        self, failed: Collection[str], gangs: Iterable[Gang], on_sale: Collection[Node], until: float
    ) -> list[Key]:
        """Returns the gangs that have now tried all that they could use.

        What failed the gangs earlier rests anew, or two cheap shapes would take turns for ever.
        """
        backed_off, through = set(failed), []
        for gang in gangs:
            useful = {shape.name for shape in on_sale if pods_fitting(gang, shape)}
            if useful.isdisjoint(failed):
                continue
            own = self._rounds.setdefault(gang.key, _Round())
            own.tried.update(useful.intersection(failed))
            backed_off |= own.tried
            if useful <= own.tried:
                through.append(gang.key)
        self.backed_off |= dict.fromkeys(backed_off, until)
        return through

    def end_round(self, key: Key, orders: Iterable[str]) -> None:
        """No shape is left for the gang, but it may still wait for these open orders."""
        if own := self._rounds.get(key):
            own.tried.clear()
            if own.last_orders is None:
                own.last_orders = frozenset(orders)

    def is_spent(self, key: Key, orders: Iterable[str]) -> bool:
        """Whether the gang has had all its chances, so that these orders do not let it keep its quota."""
        last = self._rounds.get(key, _Round()).last_orders
        return last is not None and last.isdisjoint(orders)


def pods_fitting(gang: Gang, shape: Node) -> list[PodShape]:
    """The gang's kinds of pod that a node of the shape would take."""
    alone = Cluster()
    alone.set_node(replace(shape, labels=FrozenMap({keys.HOSTNAME: shape.name, **shape.labels})))
    return [
        pod for pod in dict.fromkeys(pod for _, pod in gang.open_slots()) if filters.room(alone, pod, 1)[0]
    ]
