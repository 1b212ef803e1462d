"""Which of a Workload's assignments Kueue prefers, by quota alone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum

from muster.quota.preemption import PreemptionRules, Reservation
from muster.quota.queues import ClusterQueue, FlavorResource
from muster.quota.usage import Quota


class QuotaMode(IntEnum):
    """What it takes to get the quota. The least is the best."""

    FIT = 0
    RECLAIM = 1
    """Evictions in other queues only."""
    PREEMPT = 2
    NO_FIT = 3


@dataclass(frozen=True, slots=True)
class QuotaFit:
    mode: QuotaMode
    borrowing_level: int
    """Once the victims have gone."""


def quota_fit(
    quota: Quota, incoming: Reservation, reservations: Callable[[], Iterable[Reservation]]
) -> QuotaFit:
    """That of its worst resource, each judged by itself. `reservations` is called only if one is short."""
    queue, short = quota.tree.queues[incoming.queue], quota.shortfall(incoming.queue, incoming.usage)

    def fit_of(key: FlavorResource) -> QuotaFit:
        usage = {key: incoming.usage[key]}
        if key not in short:
            return QuotaFit(QuotaMode.FIT, quota.borrowing_level(queue, usage))
        rules, after = PreemptionRules(quota, replace(incoming, usage=usage), [key]), quota.copy()
        targets = (rules.targets(rules.candidates(reservations())) if queue.preempts else None) or []
        for target in targets:
            after.add(target.queue, target.usage, -1)
        modes = (QuotaMode.PREEMPT if target.queue == queue.name else QuotaMode.RECLAIM for target in targets)
        return QuotaFit(max(modes, default=QuotaMode.NO_FIT), after.borrowing_level(queue, usage))

    fits = map(fit_of, incoming.usage)
    return max(fits, key=lambda fit: _cost(queue, fit), default=QuotaFit(QuotaMode.FIT, 0))


def flavor_rank(queue: ClusterQueue, fit: QuotaFit) -> tuple[int, ...]:
    """Kueue takes the first assignment of the least rank. That is () if its search stops there."""
    stops = fit.mode is QuotaMode.FIT or (fit.mode is not QuotaMode.NO_FIT and queue.stops_at_preemption)
    return () if stops and (queue.stops_at_borrowing or not fit.borrowing_level) else _cost(queue, fit)


def _cost(queue: ClusterQueue, fit: QuotaFit) -> tuple[int, ...]:
    order = (fit.borrowing_level, fit.mode) if queue.prefers_preemption else (fit.mode, fit.borrowing_level)
    return fit.mode is QuotaMode.NO_FIT, *order
