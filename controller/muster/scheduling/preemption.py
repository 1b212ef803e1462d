"""Chooses the victims that free both the quota and the nodes for a gang."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.victims import Displacement, Victim, node_pods_of
from muster.quota.preemption import Reservation
from muster.scheduling.admitted import GONE_ANYWAY, name_of
from muster.scheduling.candidates import PreemptionCandidates
from muster.solver.displace import displace, eligible
from muster.solver.settings import Settings
from muster.solver.solve import solve

_EVICTIONS = "evictions"
_FOREMOST = 64
"""How far down Kueue's order its own choice is followed, since each candidate costs a solve."""


def preempt(
    cluster: Cluster, gang: Gang, offer: PreemptionCandidates, departing: Sequence[Victim], settings: Settings
) -> Displacement | None:
    """The least work that will do, in no more Workloads than Kueue would evict on a TAS flavor."""
    found = displace(cluster, gang, [*offer.victims, *departing], offer.allowances, settings, offer.quota)
    if found and _evictions(found) < 2:
        return found
    kueues = _in_kueues_order(cluster, gang, offer, departing, settings)
    if kueues is None or (found and _evictions(found) <= _evictions(kueues)):
        return found
    counted = [replace(victim, disrupts={**victim.disrupts, _EVICTIONS: 1}) for victim in offer.victims]
    allowances = {**offer.allowances, _EVICTIONS: _evictions(kueues)}
    fewer = displace(cluster, gang, [*counted, *departing], allowances, settings, offer.quota) or kueues
    return replace(fewer, floor=found.floor if found else (0, 0))


def after(cluster: Cluster, gang: Gang, victims: Iterable[Victim], settings: Settings) -> Displacement | None:
    """Where the gang goes once all these have gone."""
    gone = tuple(victims)
    plan = solve(cluster.without(node_pods_of(gone)), gang, settings)
    return Displacement(plan, gone) if plan.placed and plan.pinnable else None


def _evictions(found: Displacement) -> int:
    return sum(victim.tier != GONE_ANYWAY for victim in found.victims)


def _in_kueues_order(
    cluster: Cluster, gang: Gang, offer: PreemptionCandidates, departing: Sequence[Victim], settings: Settings
) -> Displacement | None:
    usable = {victim.name: victim for victim in eligible(cluster, gang, offer.victims, offer.allowances)}

    def victims_of(reservations: Iterable[Reservation]) -> list[Victim]:
        names = [name_of(reservation.key) for reservation in reservations]
        return [
            usable[name]
            for name in dict.fromkeys([*names, *(other for name in names for other in usable[name].takes)])
        ]

    def has_room(reservations: list[Reservation]) -> bool:
        cleared = cluster.without(node_pods_of([*victims_of(reservations), *departing]))
        return settings.seconds_left() > 0 and solve(cleared, gang, settings, any_fit=True).placed

    candidates = [reservation for name, reservation in offer.reservations.items() if name in usable]
    targets = offer.rules.targets(candidates[:_FOREMOST], has_room) if offer.rules else None
    if not targets or settings.seconds_left() <= 0 or not offer.permits(victims_of(targets)):
        return None
    return after(cluster, gang, [*victims_of(targets), *departing], settings)
