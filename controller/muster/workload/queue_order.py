"""Kueue's order among Workloads that wait, and who must give way so that it is kept."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from muster.api.placement import HoldReason
from muster.cache.writes import Key
from muster.capacity.holds import FIRST, Standing
from muster.model.errors import InputError
from muster.quota.assignments import FlavorAssigner
from muster.quota.local_queues import past_usage
from muster.quota.queues import ClusterQueue, Usage
from muster.quota.usage import Quota
from muster.scheduling.admitted import name_of
from muster.workload import steered
from muster.workload.info import WorkloadInfo
from muster.workload.state import ClusterState

_RANKED = 32


def in_kueues_order(state: ClusterState, infos: Iterable[WorkloadInfo]) -> list[WorkloadInfo]:
    found = sorted(infos, key=lambda info: info.position)
    standing = standings(state, found)
    return sorted(found, key=lambda info: standing[info.key])


def standings(state: ClusterState, infos: Iterable[WorkloadInfo]) -> dict[Key, Standing]:
    """How each one's queue would stand in its cohort with it and those before it. The least goes first.

    One that has a latest start stays first, even if later jobs have since used up its queue's own quota.
    """
    tree, found, quotas = state.cache.queues, {}, dict[str, Quota]()
    latest: dict[str, tuple[object, ...]] = {}
    usages = {
        info: past_usage(info.workload, tree.queues.get(info.queue), state.cache.catalog) for info in infos
    }
    for info in sorted(usages, key=lambda info: (usages[info], info.position)):
        queue, in_cohort = tree.queues.get(info.queue), tuple[object, ...]()
        if queue and queue.parent:
            if info.queue not in quotas:
                quotas[info.queue] = state.quota()
            own = _standing(quotas[info.queue], queue, _usage(state, queue, info))
            # Kueue compares only the heads of queues, so none goes before an earlier one of its own.
            in_cohort = latest[info.queue] = max(own, latest.get(info.queue, ()))
        is_promised = (forecast := state.forecasts.get(info.key)) and forecast.latest_start
        found[info.key] = () if is_promised else in_cohort, usages[info]
    return found


def foremost_standings(state: ClusterState, infos: Iterable[WorkloadInfo]) -> dict[Key, Standing]:
    """For a long queue, in order. Beyond the first of each LocalQueue, all stand as the last of those."""
    lines, queues = defaultdict(list), state.cache.queues.queues
    for info in infos:
        if (queue := queues.get(info.queue)) and (queue.parent or queue.orders_by_usage):
            lines[info.key[0], info.workload.local_queue].append(info)
    found = standings(state, (info for line in lines.values() for info in line[:_RANKED]))
    for line in lines.values():
        found |= {info.key: found[line[_RANKED - 1].key] for info in line[_RANKED:]}
    return defaultdict(lambda: FIRST, found)


def reason_to_give_way(state: ClusterState, info: WorkloadInfo) -> str:
    """Why a Workload must give back the quota that it has just got, even if it has room."""
    if steered.is_outdated(state, info):
        reason = "its flavors and its number of pods are to be chosen again"
    elif claimant := _claimant_of(state, info):
        reason = f"{name_of(claimant)} comes first, and needs the quota"
    else:
        reason = why_it_is_blocked(state, info)
    return reason if reason and state.may_park(info) else ""


def why_it_is_blocked(state: ClusterState, info: WorkloadInfo) -> str:
    """Empty unless an earlier Workload of its StrictFIFO queue cannot start. Kueue sees no parked one."""
    line = state.blocking.get(info.queue)
    if not line or line[0][0] >= info.position or _has_stopped_jobs(state, info):
        return ""
    return f"an earlier Workload cannot start, and ClusterQueue {info.queue} is StrictFIFO"


def _has_stopped_jobs(state: ClusterState, info: WorkloadInfo) -> bool:
    """Whether a job has been stopped for the start that its hold stands for."""
    if info.hold is None:
        return False
    return info.hold.reason is HoldReason.MOVING or any(
        (victim := state.workloads.get(key)) is None or victim.is_leaving or victim.reservation != reservation
        for key, reservation in info.hold.victims.items()
        if reservation
    )


def _claimant_of(state: ClusterState, info: WorkloadInfo) -> Key | None:
    """A Workload that has been nominated for the quota which Kueue has since given to this one."""
    tree, own = state.cache.queues, info.quota
    kept = info.hold if info.hold and info.hold.clears else None
    claims = [
        key
        for key, hold in state.holds.items()
        if own and hold.clears and hold.assignment and not state.workloads[key].reservation
        if tree.share_quota(hold.queue, own.queue) and not own.usage.keys().isdisjoint(hold.assignment.usage)
        if not hold.yields_to(info.position_at())
        if hold.victims or hold.queue != own.queue or state.workloads[key].position < info.position
        if kept is None or kept.yields_to(hold.position._replace(priority=hold.gang.priority))
    ]
    if not (own and claims):
        return None
    quota = state.quota(but={info.key})
    count_unsolved(state, info, quota)
    if info.key in state.settled.by_key:
        quota.add(own.queue, own.usage, -1)
    return None if quota.fits(own.queue, own.usage) else claims[0]


def count_unsolved(state: ClusterState, info: WorkloadInfo, quota: Quota) -> None:
    """Adds the quota of the gangs that are yet to be solved, and come before this one."""
    for other in map(state.workloads.__getitem__, state.unsolved):
        if other.quota and other.position < info.position and not (other.hold and other.hold.clears):
            quota.add(other.queue, other.quota.usage)


def _usage(state: ClusterState, queue: ClusterQueue, info: WorkloadInfo) -> Usage:
    """What it has reserved, or would use of the first flavor that suits it."""
    needs = info.wait.attempt.remedy.needs if info.wait else None
    if needs and needs.any_of:
        return dict(needs.any_of[0].amounts)
    if info.assignment:
        return info.assignment.usage
    with suppress(InputError):  # its solve says so
        counts = [pod_set.wanted_count for pod_set in info.workload.pod_sets]
        for assignment in FlavorAssigner(info.workload, queue, state.cache.catalog).assignments(counts):
            return assignment.usage
    return {}


def _standing(quota: Quota, queue: ClusterQueue, usage: Usage) -> tuple[object, ...]:
    height = quota.borrowing_level(queue, usage)
    quota.add(queue.name, usage)
    if not (height and quota.tree.strategies):
        return (height,) if height else ()
    return 1, *map(quota.share, reversed(quota.tree.path(queue)[:-1]))
