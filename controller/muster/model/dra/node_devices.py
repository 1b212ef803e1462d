"""One node's devices as they are now: what claims hold, and what the pods on their way will take."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import combinations

from muster.model.dra import allocator, fractions
from muster.model.dra.allocator import Ask, Free, Pods
from muster.model.dra.claims import DeviceClaims, Key
from muster.model.dra.classes import DeviceClasses
from muster.model.dra.layout import Layout
from muster.model.memos import Memos

ENOUGH = 256
"""Room for this many pods on one node is not counted further."""

_MOST_ROOMS = 32


class Demand:
    """All that one pod claims. `demand_for` gives equal ones as one object, which makes a quick key."""

    def __init__(self, claims: DeviceClaims, classes: DeviceClasses) -> None:
        self.claims, self.reads = claims, classes.reads(claims)


def demand_for(claims: DeviceClaims, classes: DeviceClasses) -> Demand:
    return classes.memos.get(claims, lambda: Demand(claims, classes))


class NodeDevices:
    """It never changes."""

    def __init__(self, layout: Layout, free: Free, coming: Iterable[tuple[Demand, Key | None]] = ()) -> None:
        """Each pod that is `coming` has its Workload beside it, if it is pinned already."""
        self.layout, self.free = layout, free
        asks = ((self.ask_of(demand), workload) for demand, workload in coming)
        self._coming = [
            (parts, workload)
            for ask, workload in asks
            if not isinstance(ask, str) and (parts := tuple(part for part in ask if part.reach))
        ]
        self.others: Pods = tuple(Counter(ask for ask, _ in self._coming).items())
        self.rooms: dict[Hashable, int] = {}
        """What `room` has found, by its arguments."""
        self._memos = Memos(_MOST_ROOMS)

    def ask_of(self, demand: Demand) -> Ask | str:
        """Or else what is wrong with a selector."""
        return self.layout.ask_of(demand.claims, demand.reads)

    def room(self, demand: Demand, certain: bool) -> int:
        """How many such pods fit: whatever kube-scheduler chooses if `certain`, and otherwise at best."""
        ask = self.ask_of(demand)
        pods = (
            0
            if isinstance(ask, str)
            else allocator.room(self.free, ask, self.others, ENOUGH, certain=certain)
        )
        if len(self.rooms) >= _MOST_ROOMS:
            self.rooms = {}
        self.rooms[demand, certain] = pods
        return pods

    def could_serve(self, pods: Mapping[Demand, int]) -> bool:
        asks = self._asks_of(pods)
        return asks is not None and allocator.is_possible(self.free, asks, self.others)

    def serves(self, waves: Sequence[Mapping[Demand, int]], workload: Key | None = None) -> bool:
        """Whether kube-scheduler is sure to. The Workload's pinned pods are bound before its second wave."""
        asks = [own for wave in waves if (own := self._asks_of(wave)) is not None]
        if len(asks) < len(waves):
            return False
        others = self.others
        if workload and len(asks) > 1:
            asks[0] += tuple((ask, 1) for ask, owner in self._coming if owner == workload)
            others = tuple((ask, 1) for ask, owner in self._coming if owner != workload)
        return allocator.is_certain(self.free, tuple(asks), others)

    def is_contested(self, demands: Iterable[Demand]) -> bool:
        """Whether pods that are on their way could take a device that these could."""
        asks = (ask for ask in map(self.ask_of, demands) if not isinstance(ask, str))
        reaches = [part.reach for ask, _ in self.others for part in ask]
        return any(part.reach & reach for ask in asks for part in ask for reach in reaches)

    def counts_apart(self, units: tuple[Demand, ...]) -> bool:
        """Whether these demands take whole devices, each of a kind that no other demand takes in part."""

        def test() -> bool:
            asks = [ask for ask in map(self.ask_of, units) if not isinstance(ask, str)]
            own = [part for ask in asks for part in ask if part.reach]
            others = [part for ask, _ in self.others for part in ask]
            return not any(one.reach & other.reach for one, other in combinations(own, 2)) and all(
                one.plain is not None and one.plain == other.plain
                for one in own
                for other in (one, *others)
                if one.reach & other.reach
            )

        return self._memos.get(units, test)

    def rests(self, demand: Demand | None, usual: fractions.Usual) -> fractions.Rests:
        """Once the pods on their way have come, and then any such pod."""

        def compute() -> fractions.Rests:
            ask = self.ask_of(demand) if demand else ()
            free = self._expected if isinstance(ask, str) else allocator.after(self._expected, ((ask, 1),))
            return fractions.rests_of(self.layout.hardware, free, usual)

        return self._memos.get((demand, usual), compute)

    @cached_property
    def _expected(self) -> Free:
        return allocator.after(self.free, self.others)

    def _asks_of(self, pods: Mapping[Demand, int]) -> Pods | None:
        asks = ((self.ask_of(demand), count) for demand, count in pods.items())
        found = tuple((ask, count) for ask, count in asks if not isinstance(ask, str))
        return found if len(found) == len(pods) else None
