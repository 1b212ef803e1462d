"""Lets those victims stay for which a plan leaves room after all."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.plan import Plan
from muster.model.victims import QuotaLimits, Victim


def needed(
    cluster: Cluster,
    gang: Gang,
    plan: Plan,
    victims: Sequence[Victim],
    quota: QuotaLimits,
    kept: Collection[Victim] = (),
) -> list[Victim]:
    """Those whose requests or quota the plan cannot do without, and those `kept`. The dearest stay first."""
    spare: dict[str, Counter[str]] = defaultdict(Counter)
    for booking in plan.bookings(gang, None):
        spare[booking.node].subtract(booking.shape.requests)
    for node, amounts in spare.items():
        amounts.update({name: int(cluster.free(name)[cluster.rows[node]]) for name in amounts})
    # Quota counts as one more node.
    spare[""] = Counter({name: -need for name, need in quota.needs.items()})
    holdings = {victim: _holdings(victim, spare) for victim in victims}
    for held in holdings.values():
        for (node, name), amount in held.items():
            spare[node][name] += amount
    found: list[Victim] = []
    taken: set[str] = set()
    for victim in sorted(victims, key=lambda victim: (bool(victim.takes), victim.costs), reverse=True):
        own = holdings[victim].items()
        if victim in kept or victim.name in taken or any(n > spare[node][name] for (node, name), n in own):
            found.append(victim)
            taken.update(victim.takes)
        else:
            for (node, name), amount in own:
                spare[node][name] -= amount
    return found


def _holdings(victim: Victim, wanted: dict[str, Counter[str]]) -> dict[tuple[str, str], int]:
    held = {("", name): amount for name, amount in victim.frees.items() if amount and name in wanted[""]}
    for pod in victim.node_pods:
        for name in wanted[pod.node] if pod.node and pod.node in wanted else ():
            if amount := pod.shape.requests.get(name):
                held[pod.node, name] = held.get((pod.node, name), 0) + amount
    return held
