"""Keeps the state's tables of quota and queues in step with what is known of each Workload."""

from collections import defaultdict

from muster.cache import checks
from muster.cache.writes import Key
from muster.workload.info import WorkloadInfo
from muster.workload.phase import Phase
from muster.workload.state import ClusterState


class QueueIndex:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._pending: dict[str, dict[Key, None]] = defaultdict(dict)
        """By ClusterQueue, those that Kueue may give quota without Muster having looked."""
        self._of_job: dict[Key, dict[Key, None]] = {}

    def put(self, key: Key, old: WorkloadInfo | None, new: WorkloadInfo | None) -> list[Key]:
        """Gives the other Workloads on which the change bears."""
        if old:
            self._pending[old.queue].pop(key, None)
        if new and new.checks and new.phase is Phase.PENDING and not new.is_among_parked:
            self._pending[new.queue][key] = None
        if not (old and new and old.workload is new.workload):
            self._follow_job(key, old, new)
        return [*self._count_quota(key, new), *self._follow_head(key, old, new)]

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
        if not state.reserved.set(
            key, info.quota if info and not checks.is_deactivated(info.workload) else None
        ):
            return []
        return [holder for holder in state.holds if holder != key and state.workloads[holder].is_nominee]

    def _follow_head(self, key: Key, old: WorkloadInfo | None, new: WorkloadInfo | None) -> list[Key]:
        """When a Workload stops blocking its queue, or starts to, it is the turn of the next one."""
        blocking, position = self._state.blocking, new.position if new and self._blocks(new) else None
        before = blocking.get(old.queue, {}).get(key) if old else None
        if before == position and (position is None or (old and new and old.queue == new.queue)):
            return []
        heads = []
        if old and before:
            del (line := blocking[old.queue])[key]
            heads += [min(line, key=line.__getitem__)] if line else []
        if new and position:
            line = blocking.setdefault(new.queue, {})
            heads += [
                head
                for head in [min(line, key=line.__getitem__, default=None)]
                if head and position < line[head]
            ]
            line[key] = position
        return heads

    def _blocks(self, info: WorkloadInfo) -> bool:
        queue = self._state.cache.queues.queues.get(info.queue)
        if not (queue and queue.is_strict):
            return False
        if info.quota is None:
            return info.is_blocking
        is_being_parked = info.verdict is not None and info.verdict.state is checks.State.PENDING
        if info.wait and info.wait.attempt.remedy.nomination:
            return False
        return is_being_parked or (info.awaits_plan and info.wait is not None and self._state.may_park(info))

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
