"""The last remedy: nodes are held for a gang as the work on them ends."""

import math
from collections.abc import Sequence

from muster.api.placement import HoldReason
from muster.capacity.holds import Hold
from muster.scheduling import wording
from muster.scheduling.options import Option
from muster.scheduling.prospects import Prospects
from muster.solver.displace import displace

_REPLAN_SECONDS = 30.0


def hold_nodes(prospects: Prospects, options: Sequence[Option], own: Hold | None) -> tuple[str, bool]:
    """Gives the gang a hold if it is its turn. Returns what to say of that, and whether it can have none."""
    post_filter = prospects.post_filter
    own = own if own and own.reason is HoldReason.WAITING else None
    suitable = (one for one in options if _stays(prospects, own, one) or prospects.lacks_only_room(one))
    if (option := next(suitable, None)) is None:
        return "", bool(prospects.failures)
    if not post_filter.may_hold(prospects.request_for(option)):
        return "", False
    if (hold := _planned(prospects, option, own if _stays(prospects, own, option) else None)) is None:
        return "", True
    most = math.ceil(prospects.request.policy.holds.max_cluster_share * len(prospects.cluster.rows))
    if hold is not own and len(hold.nodes) > most:
        return wording.too_large(len(hold.nodes), most), True
    others = {key: other for key, other in post_filter.holds.items() if other.clears}
    post_filter.holds = {**others, hold.gang.key: hold}
    return wording.remedy(hold), False


def _planned(prospects: Prospects, option: Option, own: Hold | None) -> Hold | None:
    request, now = prospects.request_for(option), prospects.post_filter.now
    gang, policy = request.gang, request.policy.holds
    if own and now < own.planned_at + _REPLAN_SECONDS:
        return own
    with prospects.cluster.hosting(prospects.held):
        found = displace(prospects.cluster, gang, prospects.admitted.ending(), {}, prospects.settings)
    if found is None:
        return own if prospects.settings.seconds_left() <= 0 else None
    ends = max((victim.tier for victim in found.victims), default=math.inf)
    since = own.since if own else now
    return Hold(
        HoldReason.WAITING,
        gang,
        found.plan,
        since=since,
        expires=since + policy.expire_seconds,
        priority=gang.priority,
        starts_by=ends if policy.backfill and math.isfinite(ends) else None,
        planned_at=now,
        queue=request.preemptor.queue,
        assignment=option.assignment,
        is_cheapest=found.is_cheapest,
    )


def _stays(prospects: Prospects, own: Hold | None, option: Option) -> bool:
    """A hold stays while the gang would have its quota once the work on the held nodes has ended."""
    if not (own and option.gang and (own.assignment is None or own.assignment.is_like(option.assignment))):
        return False
    if prospects.has_quota(option):
        return True
    pods = (pod for node in own.nodes for pod in prospects.cluster.node_pods.on(node))
    in_the_way = {(pod.shape.namespace, pod.workload) for pod in pods}
    return prospects.options.has_quota(option, prospects.quota_without(in_the_way))
