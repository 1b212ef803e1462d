"""How the remedies are told to users."""

from collections.abc import Mapping, Sequence

from muster.api.placement import HoldReason
from muster.cache.checks import timestamp
from muster.capacity.holds import Hold
from muster.model.quantity import format_amount
from muster.quota.assignments import FlavorAssignment
from muster.quota.queues import FlavorResource
from muster.scheduling.admitted import name_of
from muster.solver.reasons.shortage import counted

UNRESOLVABLE = "it would not fit even if the cluster were empty"
NO_TIME = "the time ran out in the search for Workloads to preempt"
_MOST_NAMED = 5


def remedy(hold: Hold) -> str:
    nodes = f"{counted(len(hold.nodes), 'node')} ({_some(sorted(hold.nodes))})"
    victims = _some([name_of(victim) for victim in hold.victims])
    match hold.reason:
        case HoldReason.WAITING:
            when = f", which will be free by {timestamp(hold.starts_by)}" if hold.starts_by else ""
            return f"holding {nodes}{when}" if hold.nodes else "holding quota as it comes free"
        case HoldReason.PREEMPTING:
            return (
                f"preempting {victims} to start on {nodes}"
                if victims
                else f"waiting for pods to leave {nodes}"
            )
        case HoldReason.REPAIRING:
            return f"the pods that it has lost go to {nodes}{f' in place of {victims}' if victims else ''}"
        case HoldReason.DEFRAGMENTING:
            return f"moving {victims} to start on {nodes}"
        case HoldReason.MOVING:
            return f"it is being moved to {nodes}"
        case HoldReason.NOMINATED:
            flavors = _some(hold.assignment.flavor_names) if hold.assignment else ""
            return f"{counted(len(hold.bookings), 'pod')} of it can start on flavor {flavors}"


def also_tried(first: FlavorAssignment, others: Sequence[FlavorAssignment]) -> str:
    flavors = dict.fromkeys(
        name for other in others for name in other.flavor_names if name not in first.flavor_names
    )
    fewest = min(sum(other.counts) for other in (first, *others))
    ways = [f"on flavor {_some(list(flavors))}"] if flavors else []
    ways += [f"for {counted(fewest, 'pod')}"] if fewest < sum(first.counts) else []
    return f"nor is there room {' or '.join(ways)}" if ways else ""


def shortfall(queue: str, lacking: Mapping[FlavorResource, int]) -> str:
    amounts = [
        f"{format_amount(name, amount)} {name} of flavor {flavor}"
        for (flavor, name), amount in lacking.items()
    ]
    return f"ClusterQueue {queue} is short of {_some(amounts)}" if amounts else ""


def eviction(hold: Hold, priority: int) -> str:
    if hold.reason is HoldReason.DEFRAGMENTING:
        return f"moved to other nodes to make room for {name_of(hold.gang.key)}"
    ranks = f"of priority {hold.priority} against {priority}"
    return f"preempted to make room for {name_of(hold.gang.key)}, {ranks}"


def obstruction(hold: Hold) -> str:
    until = f" (jobs sure to end by {timestamp(hold.starts_by)} may use it)" if hold.starts_by else ""
    return f"room on {counted(len(hold.nodes), 'node')} is held for {name_of(hold.gang.key)}{until}"


def quota_held(queue: str) -> str:
    return f"what ClusterQueue {queue} has left is held for an earlier job"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
