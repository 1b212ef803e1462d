"""What becomes of an admitted gang whose plan stays broken: it waits, is requeued, or is rejected."""

from collections.abc import Iterable, Sequence

from muster.api.keys import WorkloadClass
from muster.api.provisioning import Method
from muster.cache.pods import ManagedPod, discard
from muster.cache.writes import Cause
from muster.gangs import required
from muster.gangs.groups import group_named_by, has_begun
from muster.gangs.updates import kept_selectors
from muster.model.fields import Fields
from muster.model.gang import Slot
from muster.workload import stopping
from muster.workload.books import Books
from muster.workload.info import Commitment, WorkloadInfo
from muster.workload.open_slots import OpenSlots

REPLACING = "replacing pods"
"""The condition that some of its pods are being discarded."""

_LAST_CHANCE_SECONDS = 2.0
_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"  # on the pods of a `backoffLimitPerIndex`
_LEADER_WORKER_SET = "leaderworkerset.sigs.k8s.io/name"


class Troubles:
    """For one step. `pods` are those of the plan."""

    def __init__(
        self,
        books: Books,
        record: WorkloadInfo,
        commitment: Commitment,
        pods: Sequence[ManagedPod],
        slots: OpenSlots,
    ) -> None:
        self._books, self._record, self._commitment = books, record, commitment
        self._seating, self._pods, self._slots = commitment.seating, pods, slots
        self.started = any(pod.node for pod in pods)
        self.is_running = any(pod.node and not (pod.ended or pod.terminating) for pod in pods)
        self._patience = record.policy.repair_timeout_seconds
        self._of_group = bool(group_named_by(Fields(record.workload.raw)))
        self._group_runs = self._of_group and has_begun(record.workload)
        self._is_first_look = "watched" not in record.turn.since
        books.outlasts(record, "watched", 0)

    def has_run(self) -> bool:
        """Whether it lacks pods because it has lost some, and not because it has yet to start in full.

        An index that has failed for good, perhaps under an earlier plan, gets no pod and stays due to Kueue.
        """
        return bool(self._commitment.spec.started or self._group_runs) or any(
            pod.phase == "Succeeded" or _INDEX_FAILURES in Fields(pod.raw)["metadata"]["annotations"]
            for pod in self._pods
        )

    def has_lost_its_node(self, slot: Slot) -> bool:
        """Whether the pod is tied to a node that no longer exists."""
        node = "" if self._seating.holders[slot].node else self._seating.located.get(slot)
        return bool(node and self._books.cluster.node(node) is None)

    def pods_are_bare(self) -> bool:
        """Whether an eviction may delete pods that nothing brings back."""
        if self._of_group and not self._pods and self._is_first_look:
            return False  # those behind the group's gate outlast an eviction, and none has been let through
        is_replaced = self._pods and all(pod.controlled for pod in self._pods)
        return stopping.is_made_of_pods(self._record.workload) and not is_replaced

    def backdate(self, subject: object, pods: Iterable[ManagedPod]) -> None:
        """A gang that a leader finds half bound has been so since these pods came, whoever led then."""
        if self._is_first_look and self.started and not self._group_runs:
            now, admitted = self._books.now, self._record.workload.admitted_at or 0.0
            came = [Fields(pod.raw)["metadata"].timestamp("creationTimestamp") or now for pod in pods]
            since = max(min(came, default=now), admitted, now - self._patience + _LAST_CHANCE_SECONDS)
            self._record.turn.since[subject] = min(since, now)

    def report(self, subject: object, reason: str, *, hopeless: bool = False, no_room: bool = False) -> None:
        """Give up if the trouble has lasted too long. Where that may delete pods, never hurry."""
        overdue = self._books.outlasts(self._record, subject, self._patience)
        if overdue or (hopeless and not self.pods_are_bare()):
            self.give_up(reason, no_room=no_room)

    def discard(self, pod: ManagedPod) -> None:
        """Pods that are replaced together count as one broken plan."""
        record = self._record
        may_restart_group = _LEADER_WORKER_SET in Fields(pod.raw)["metadata"]["labels"]
        if may_restart_group and (why := stopping.objection(self._books, record)):
            problem = f"pod {pod.key[1]} cannot start on its node, and deleting it may restart its group"
            stopping.say_stuck(self._books, record, why, problem)
            return
        if REPLACING not in record.turn.since:
            if record.claim.broken_plans >= stopping.MOST_BROKEN_PLANS:
                return
            record.claim.broken_plans += 1
        self._books.outlasts(record, REPLACING, 0)
        self._books.effects.append(discard(pod))

    def give_up(self, reason: str, *, no_room: bool = False) -> None:
        """Requeue the gang, if nothing speaks against that. At the limit it waits, or is rejected."""
        books, record, claim = self._books, self._record, self._record.claim
        if record.turn.requeue:
            return
        repeated = f"its plan has broken {claim.broken_plans} times in a row"
        is_at_limit = claim.broken_plans >= stopping.MOST_BROKEN_PLANS
        if why := self._objection(no_room=no_room):
            self._wait(why, reason, no_room=no_room)
        elif not is_at_limit:
            claim.broken_plans += 1
            books.requeue(record, reason, cause=Cause.BROKEN_PLAN)
        elif no_room or any(not pod.booked for pod in books.cluster.node_pods.of_workload(*record.key)):
            self._wait(repeated, reason, no_room=no_room)
        else:
            claim.forget_broken_plans()
            remedy = "Once that is mended, delete the Workload, and Kueue makes a new one"
            books.reject(record, f"{repeated}, and now {reason}. {remedy}", cause=Cause.BROKEN_PLAN)

    def _is_of_use_in_part(self) -> bool:
        """A service or a plain Job may be. Unless it is tied to a domain, a requeue finds no more room."""
        gang, workload = self._commitment.gang, self._record.workload
        is_plain_job = {owner.kind for owner in workload.owners} == {"Job"}
        is_tied = required.levels_of(gang) or any(kept_selectors(workload, self._record.checks[0]).values())
        return (is_plain_job or gang.workload_class is not WorkloadClass.BATCH) and not is_tied

    def _objection(self, *, no_room: bool) -> str:
        if self._group_runs:
            return "that would delete the group's running pods"
        has_survivors = self.is_running and self.has_run()
        if has_survivors and not no_room:
            return "that would stop its running pods, and there may be room for the rest"
        if why := stopping.objection(self._books, self._record):
            return why
        if has_survivors and self._is_of_use_in_part():
            return "that would stop its running pods, and find no more room"
        # Such a Workload goes with its pods, and its count of broken plans with it.
        is_uncounted = bool(self._pods) and stopping.is_made_of_pods(self._record.workload)
        if is_uncounted and not (no_room or self._slots.problem(frozenset(self._seating.unbound()))):
            return "Muster sees nothing wrong with its nodes, so new pods would fare no better"
        return ""

    def _wait(self, why: str, reason: str, *, no_room: bool) -> None:
        books, record = self._books, self._record
        stopping.say_stuck(books, record, why, reason)
        has_autoscaler = record.policy.provisioning.method is not Method.NONE
        for slot, pod in self._seating.holders.items():
            is_waiting = no_room and pod.gated
            if self._group_runs and pod.controlled:  # its successor can be an extra
                if is_waiting or (not pod.node and pod.refusal) or self.has_lost_its_node(slot):
                    self.discard(pod)
            elif is_waiting and has_autoscaler and self.is_running and not required.needs_pin(pod.raw):
                books.effects.append(books.members.release(pod))  # no autoscaler sees a gated pod
