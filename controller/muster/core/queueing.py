"""Keeps the state's tables of quota and queues in step with what is known of each Workload."""

from bisect import bisect_left
from collections import defaultdict

from muster.api import keys
from muster.cache import checks
from muster.cache.writes import Key
from muster.model.fields import Fields
from muster.model.workload import is_marked
from muster.workload.info import Position, WorkloadInfo
from muster.workload.phase import Phase
from muster.workload.state import ClusterState


class QueueIndex:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._pending: dict[str, dict[Key, None]] = defaultdict(dict)
        """By ClusterQueue, those that Kueue may give quota without Muster having looked."""
        self._of_job: dict[Key, dict[Key, None]] = {}
        self._nominated: dict[Key, None] = {}
        """Those without quota whose being let in depends on what Kueue counts as used."""
        self._blockers: dict[Key, tuple[str, Position]] = {}

    def put(self, key: Key, old: WorkloadInfo | None, new: WorkloadInfo | None) -> list[Key]:
        """Gives the other Workloads on which the change bears."""
        if old:
            self._pending[old.queue].pop(key, None)
        if new and new.checks and new.phase is Phase.PENDING and not new.is_among_parked:
            self._pending[new.queue][key] = None
        if not (old and new and old.workload is new.workload):
            self._follow_job(key, old, new)
        if old and new and key in self._state.settled.by_key and _may_have_lost_protection(old, new):
            self._state.changes += 1
        return [*self._count_quota(key, new), *self._follow_head(key, new)]

    def take_pending(self, queue: str) -> list[Key]:
        """Those of this queue, and of all that share quota with it."""
        tree = self._state.cache.queues
        sharing = tree.queues_under(tree.root(tree.queues[queue])) if queue in tree.queues else ()
        return [key for other in sharing for key in self._pending.pop(other.name, ())]

    def of_job(self, job: Key) -> list[Key]:
        return list(self._of_job.get(job, ()))

    def _count_quota(self, key: Key, info: WorkloadInfo | None) -> list[Key]:
        state = self._state
        is_settled, was_settled = bool(info and info.is_settled), key in state.settled.by_key
        if state.settled.set(key, info.quota if info and is_settled else None) and was_settled:
            state.changes += 1
        state.unsolved.pop(key, None)
        if info and info.awaits_plan and not is_settled:
            state.unsolved[key] = None
        self._nominated.pop(key, None)
        if info and info.is_nominee and info.nomination and info.nomination.assignment:
            self._nominated[key] = None
        counted = info.quota if info and not checks.is_deactivated(info.workload) else None
        return list(self._nominated) if state.reserved.set(key, counted) else []

    def _follow_head(self, key: Key, new: WorkloadInfo | None) -> list[Key]:
        """Gives the Workloads that have become, or have ceased to be, the foremost that blocks a queue."""
        before, after = (
            self._blockers.get(key),
            (new.queue, new.position) if new and self._blocks(new) else None,
        )
        if before == after:
            return []
        heads = []
        if before:
            line = self._state.blocking[self._blockers.pop(key)[0]]
            del line[index := bisect_left(line, (before[1], key))]
            heads += line[:1] if index == 0 else []
        if after:
            self._blockers[key], line = after, self._state.blocking.setdefault(after[0], [])
            line.insert(index := bisect_left(line, (after[1], key)), (after[1], key))
            heads += line[1:2] if index == 0 else []
        return [head for _, head in heads]

    def _blocks(self, info: WorkloadInfo) -> bool:
        queue = self._state.cache.queues.queues.get(info.queue)
        if not (queue and queue.is_strict):
            return False
        is_being_parked = info.verdict is not None and info.verdict.state is checks.State.PENDING
        if info.quota is None:
            return info.is_blocking or (is_being_parked and info.phase is Phase.PARKED)
        lacks_room = info.wait is not None and (info.nomination is None or info.is_nominated_otherwise)
        return is_being_parked or (info.awaits_plan and lacks_room and self._state.may_park(info))

    def _follow_job(self, key: Key, old: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
        for info, is_present in ((old, False), (new, True)):
            is_partial = info and any(pod_set.min_count for pod_set in info.workload.pod_sets)
            for owner in info.workload.owners if info and is_partial else ():
                own = self._of_job.setdefault(job := (key[0], owner.name), {})
                own.pop(key, None)
                if is_present:
                    own[key] = None
                elif not own:
                    del self._of_job[job]


def _may_have_lost_protection(old: WorkloadInfo, new: WorkloadInfo) -> bool:
    """Whether it could now be evicted or moved, by a change that its pods' room does not show."""
    if old.has_unrun_bare_pods > new.has_unrun_bare_pods or old.protected_until > new.protected_until:
        return True
    if old.is_within_min_run > new.is_within_min_run:
        return True
    before, after = old.workload.raw["metadata"], new.workload.raw["metadata"]
    if all(before.get(name) == after.get(name) for name in ("labels", "annotations")):
        return False
    return any(
        is_marked(Fields(old.workload.raw), mark) != is_marked(Fields(new.workload.raw), mark)
        for mark in (keys.DO_NOT_EVICT, keys.MOVABLE)
    )
