"""The remedies by which others leave a gang's room: by themselves, by preemption, or by being moved."""

from dataclasses import replace

from muster.api.placement import HoldReason
from muster.cache.writes import Key
from muster.capacity.holds import Hold
from muster.model.victims import Displacement, Victim, node_pods_of
from muster.quota.preemption import PreemptionRules
from muster.scheduling import preemption
from muster.scheduling.admitted import name_of
from muster.scheduling.candidates import Candidates
from muster.scheduling.options import Option
from muster.scheduling.postfilter import COOL_DOWN_SECONDS
from muster.scheduling.prospects import Prospects, Start
from muster.solver.displace import displace
from muster.solver.moves import fewest_moves
from muster.solver.verify import violations


def await_pods(prospects: Prospects, option: Option) -> Start | None:
    """Finds room among the pods that are on their way out."""
    cluster = prospects.cluster
    is_any_leaving = prospects.post_filter.has_victims or cluster.node_pods.terminating()
    if not (option.gang and is_any_leaving and prospects.has_quota(option) and _may_clear(prospects, option)):
        return None
    if prospects.is_unresolvable(option):
        return None
    with cluster.hosting(prospects.held):
        found = displace(cluster, option.gang, prospects.admitted.departing(), {}, prospects.settings)
    return _start_after(prospects, option, found) if found else None


def preempt(prospects: Prospects, option: Option) -> Start | None:
    """Finds victims for quota and room. If Muster may evict none that will do, Kueue's own may."""
    request, cluster = prospects.request_for(option), prospects.cluster
    if not (prospects.queue and prospects.queue.preempts and _may_clear(prospects, option)):
        return None
    if option.gang is None or prospects.is_unresolvable(option):
        is_for_new_nodes = option.gang is None or prospects.queueing.may_order
        has_victims = is_for_new_nodes and _kueues_victims(prospects, option)
        return Start(option.assignment, by_kueue=True) if has_victims else None
    departing, found = prospects.admitted.departing(), None
    with cluster.hosting(prospects.held):
        if request.policy.preemption.enabled and request.preemptor.may_preempt:
            candidates = Candidates(prospects.admitted, option.gang)
            offer = candidates.to_preempt(prospects.quota, request.reservation(option.assignment))
            if offer.victims:
                settings = prospects.settings.with_share(0.5 if prospects.queueing.stays_undecided else 1)
                found = preemption.preempt(cluster, option.gang, offer, departing, settings)
                prospects.is_cut_short |= found is None and settings.seconds_left() <= 0
        return _start_after(prospects, option, found) if found else _by_kueue(prospects, option, departing)


def move(prospects: Prospects) -> Start | None:
    """Finds running jobs to move, and holds their new places."""
    post_filter, cluster = prospects.post_filter, prospects.cluster
    policy = prospects.request.policy.defragmentation
    left = policy.max_moves_per_hour - post_filter.moves_made
    if not (policy.enabled and left > 0 and prospects.request.preemptor.may_clear):
        return None
    for option in filter(prospects.lacks_only_room, prospects.options.at(prospects.options.full)):
        request = prospects.request_for(option)
        if not (offer := Candidates(prospects.admitted, request.gang).to_move()).victims:
            continue
        with cluster.hosting(prospects.held):
            found = fewest_moves(
                cluster, request.gang, offer.gangs, offer.allowances, left, prospects.settings
            )
        if found is None:
            continue
        post_filter.moves_made += len(found.moved)
        for victim, plan in found.moved.items():
            gang = offer.gangs[victim]
            moved = prospects.admitted.by_key[gang.key]
            hold = post_filter.clearing(HoldReason.MOVING, request, moved.assignment, plan)
            position = hold.position._replace(queue=moved.workload.cluster_queue)
            post_filter.holds[gang.key] = replace(hold, gang=gang, position=position)
        reason = HoldReason.DEFRAGMENTING
        hold = post_filter.clearing(reason, request, option.assignment, found.plan, found.moved)
        return Start(option.assignment, replace(hold, is_cheapest=found.is_fewest))
    return None


def under_way(prospects: Prospects, hold: Hold) -> Start | None:
    """The start that the gang's own hold stands for, if the pods that are leaving will make its room."""
    reserved = prospects.queueing.reserved
    if hold.reason is HoldReason.WAITING or (hold.reason is HoldReason.NOMINATED and reserved):
        return None
    staying = [
        key
        for key in hold.victims
        if (reservation := prospects.admitted.quota_of(key)) and reservation.reserved_at <= hold.since
    ]
    start = Start(hold.assignment or reserved, hold, by_kueue=bool(staying) and hold.by_kueue)
    is_musters = any(hold.victims.values())
    is_cooling_down = is_musters and prospects.post_filter.now < hold.since + COOL_DOWN_SECONDS
    if hold.reason is HoldReason.MOVING or is_cooling_down:
        return start
    quota = prospects.quota_without(staying)
    if hold.assignment and not reserved and not quota.fits(hold.queue, hold.assignment.usage):
        return None
    gone = [*prospects.admitted.departing(), *(_victim(prospects, key) for key in staying)]
    cleared = prospects.cluster.without(node_pods_of(gone))
    return None if violations(cleared, hold.gang, hold.plan, prospects.settings.levels) else start


def _may_clear(prospects: Prospects, option: Option) -> bool:
    return prospects.request.preemptor.may_clear and prospects.may_gain_by_clearing(option)


def _start_after(prospects: Prospects, option: Option, found: Displacement) -> Start | None:
    if not option.is_reserved and prospects.is_quota_held(option, found.victims):
        return None
    post_filter, request = prospects.post_filter, prospects.request_for(option)
    hold = post_filter.clearing(HoldReason.PREEMPTING, request, option.assignment, found.plan, found.victims)
    return Start(option.assignment, replace(hold, is_cheapest=found.is_cheapest))


def _by_kueue(prospects: Prospects, option: Option, departing: list[Victim]) -> Start | None:
    """Kueue evicts for quota what Muster would not. It may, if the gang then has room."""
    if not (victims := _kueues_victims(prospects, option)):
        return None
    request = prospects.request_for(option)
    found = preemption.after(prospects.cluster, request.gang, [*victims, *departing], prospects.settings)
    if found is None:
        return Start(option.assignment, by_kueue=True) if prospects.queueing.may_order else None
    hold = prospects.post_filter.clearing(
        HoldReason.PREEMPTING, request, option.assignment, found.plan, victims
    )
    hold = replace(hold, victims=dict.fromkeys(hold.victims, ""), by_kueue=True)
    return Start(option.assignment, hold, by_kueue=True)


def _kueues_victims(prospects: Prospects, option: Option) -> list[Victim]:
    if prospects.has_quota(option):
        return []
    incoming = prospects.request.reservation(option.assignment)
    short = prospects.quota.shortfall(incoming.queue, incoming.usage).keys()
    rules = PreemptionRules(prospects.quota, incoming, short)
    targets = rules.targets(rules.candidates(prospects.admitted.reservations())) or ()
    victims = (prospects.admitted.by_key[target.key] for target in targets)
    if any(victim.is_protected or victim.successor == incoming.key for victim in victims):
        return []
    found = [_victim(prospects, target.key) for target in targets]
    return [] if prospects.is_quota_held(option, found) else found


def _victim(prospects: Prospects, key: Key) -> Victim:
    admitted = prospects.admitted
    return Victim(name_of(key), () if admitted.by_key[key].keeps_pods else tuple(admitted.staying(key)))
