"""A Workload that Kueue does not take although its victims have gone, for a cause that Muster does not know.

Nothing more is evicted for it until it or its queue changes. Its annotation remembers a digest of both.
"""

import json
import zlib

from muster.cache import steering
from muster.model.fields import Fields
from muster.model.parking import read_parking
from muster.quota.queues import CONFIGURATION_NAME
from muster.scheduling.postfilter import NOMINATION_SECONDS
from muster.workload.decision import Decision
from muster.workload.info import WorkloadInfo
from muster.workload.phase import Phase
from muster.workload.state import ClusterState

NOTE = "nothing more is evicted for it until it or its queue changes, since Kueue did not take it"
_BLOCKED = ("Waiting", "WaitingForPodsReady")


def notice(decision: Decision) -> None:
    """Marks one that has been in Kueue's queue for too long, with the quota of its victims free."""
    state, info = decision.state, decision.info
    since = (info.offered_at or state.now) if _is_offered(state, info) else 0.0
    decision.update(offered_at=since)
    is_overdue = since and decision.is_past(since + NOMINATION_SECONDS)
    if is_overdue and not (decision.writes or is_declined(state, info) or _is_admission_blocked(state)):
        decision.writes.append(steering.mark_declined(info.workload, _digest(state, info)))


def is_declined(state: ClusterState, info: WorkloadInfo) -> bool:
    digest = 0 if info.reservation else read_parking(info.workload.raw).declined
    return digest != 0 and digest == _digest(state, info)


def _is_offered(state: ClusterState, info: WorkloadInfo) -> bool:
    hold = info.hold
    if not (info.phase is Phase.PENDING and hold and hold.assignment):
        return False
    has_evicted = hold.by_kueue or any(hold.victims.values())
    return has_evicted and state.reserved.quota(state.cache.queues).fits(info.queue, hold.assignment.usage)


def _is_admission_blocked(state: ClusterState) -> bool:
    """Under `blockAdmission`, Kueue takes none while it waits for pods, and says so on the next in line."""
    return any(
        condition.text("type") == "QuotaReserved" and condition.text("reason") in _BLOCKED
        for info in state.workloads.values()
        if info.phase is Phase.PENDING
        for condition in Fields(info.workload.raw)["status"].each("conditions")
    )


def _digest(state: ClusterState, info: WorkloadInfo) -> int:
    """Of what Kueue judges it by. Muster's own choice of flavors and count is no part of that."""
    cache, workload, get = state.cache, info.workload, state.cache.catalog.get
    job, queue = cache.job_of(workload), cache.queues.queues.get(info.queue)
    sizes = [pod_set.spec_count for pod_set in workload.pod_sets]
    objects = [
        get("LocalQueue", workload.local_queue, workload.namespace),
        get("ClusterQueue", info.queue),
        *(get("ResourceFlavor", name) for name in (queue.flavors if queue else ())),
        *cache.catalog.all("LimitRange", workload.namespace),
    ]
    facts = [
        workload.priority,
        [(job.lowered or [job.parallelism])[0]] if job else sizes,
        [pod_set.template.raw for pod_set in workload.pod_sets],
        sorted(json.dumps(obj["spec"].raw, sort_keys=True, default=str) for obj in objects if obj),
        (get("Configuration", CONFIGURATION_NAME) or Fields(None))["resources"].raw,
    ]
    return zlib.crc32(json.dumps(facts, sort_keys=True, default=str).encode()) + 1
