"""How much of a stretch of time Muster has to answer for."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

Span = tuple[float, float]


class Down(StrEnum):
    LEADER = "no leader"
    WEBHOOK = "webhook"
    KUEUE = "Kueue"
    API_SERVER = "API server"
    ETCD = "etcd"


@dataclass(frozen=True, slots=True)
class Outage:
    what: Down
    start: float
    end: float

    @property
    def refuses_pods(self) -> bool:
        """No pod could be created, so the Job controller backed off."""
        return self.what is not Down.LEADER

    @property
    def stops_repairs(self) -> bool:
        return self.what is not Down.WEBHOOK

    @property
    def stops_watches(self) -> bool:
        return self.what in (Down.API_SERVER, Down.ETCD)

    @property
    def span(self) -> Span:
        return self.start, self.end


def overlaps(some: Iterable[Span], others: list[Span]) -> list[Span]:
    both = ((max(a, c), min(b, d)) for a, b in some for c, d in others)
    return [(start, end) for start, end in both if start < end]


def covered(spans: Iterable[Span]) -> float:
    """The length of their union."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def net(span: Span, excused: list[Span]) -> float:
    return span[1] - span[0] - covered(overlaps([span], excused))
