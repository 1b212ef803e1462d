"""Pods that belong to no current plan: none may stay gated without cause, or take room unannounced."""

from collections.abc import Mapping

from muster.cache.checks import is_admitted
from muster.cache.pods import ManagedPod
from muster.cache.writes import Key
from muster.capacity.extras import booking_for
from muster.gangs.required import selector_for_unpinned
from muster.workload.books import Books
from muster.workload.info import WorkloadInfo

GRACE_SECONDS = 5.0
"""How long a pod whose plan has ended, or has no slot for it, is left for its owner to delete."""

_REFUSED_SECONDS = 30.0
_DUE_SECONDS = 600.0
"""How long a pod is booked that kube-scheduler has not refused. After an outage it can be minutes behind."""


class Strays:
    def __init__(self, books: Books) -> None:
        self.alarm: float | None = None
        self._books = books
        self._since: dict[Key, tuple[str, float]] = {}  # the pod's uid, and when it became a stray

    def account(self, key: Key) -> None:
        """A pod that was pinned before its plan ended can still be bound, so it is booked for a while."""
        books, pod = self._books, self._books.members.get(key)
        books.ledger.release((Strays, key))
        if pod is None or pod.ended or pod.node or pod.queued or books.owner_of(pod):
            self._since.pop(key, None)
            return
        if self._since.get(key, ("", 0.0))[0] != pod.uid:
            self._since[key] = (pod.uid, books.now)
        node = books.members.location(pod)
        if pod.plan and node and books.now < self._booked_until(pod) and not pod.counted:
            booking = booking_for(books.cache, pod, node, (Strays, key))
            books.ledger.hold(booking.key, [booking])
        if (record := books.records.get((key[0], pod.workload))) and _is_left_over(pod, record):
            books.wake(record, books.now)

    def restart_time_limits(self, now: float) -> None:
        """Not for a booking that has lapsed, whose room may be another gang's by now."""
        for key, (uid, _) in self._since.items():
            pod = self._books.members.get(key)
            if pod and not pod.gated and (Strays, key) in self._books.ledger:
                self._since[key] = (uid, now)

    def step(self) -> None:
        books, deadlines = self._books, []
        for key, (_, since) in self._since.items():
            pod = books.members.get(key)
            assert pod is not None
            lift_at = since + GRACE_SECONDS * bool(pod.plan)
            is_due = pod.gated and books.now >= lift_at
            if is_due and not self._is_being_stopped(pod):
                domain = selector_for_unpinned(pod.raw, self._neighbour(pod))
                if domain is not None:
                    books.effects.append(books.members.release(pod, within=domain))
            if books.now >= (booked_until := self._booked_until(pod)):
                books.ledger.release((Strays, key))
            deadlines += [when for when in (lift_at, booked_until) if when > books.now]
        self.alarm = min(deadlines, default=None)

    def _neighbour(self, pod: ManagedPod) -> Mapping[str, str] | None:
        """The labels of a node that runs another pod of its podSet."""
        others = self._books.members.of_plan(pod.key[0], pod.plan)
        names = (other.node for other in others if other.pod_set == pod.pod_set and not other.ended)
        return next(
            (node.labels for name in names if name and (node := self._books.cluster.node(name))), None
        )

    def _booked_until(self, pod: ManagedPod) -> float:
        return self._since[pod.key][1] + (_REFUSED_SECONDS if pod.refusal else _DUE_SECONDS)

    def _is_being_stopped(self, pod: ManagedPod) -> bool:
        """Its Workload was evicted, so it is about to be deleted. Quota may be reserved again before that."""
        record = self._books.records.get((pod.key[0], pod.workload))
        if record is None or not pod.plan:
            return False
        return not is_admitted(record.workload) or _is_left_over(pod, record)


def leftovers(books: Books, record: WorkloadInfo) -> list[ManagedPod]:
    """Unbound pods of an earlier plan that the job keeps in place of pods of this one.

    A job's controller that looks only after the next admission sees no stop, and keeps its pods.
    """
    return [pod for pod in books.members.of_workload(record.key) if _is_left_over(pod, record)]


def _is_left_over(pod: ManagedPod, record: WorkloadInfo) -> bool:
    commitment, workload = record.turn.commitment, record.workload
    if commitment is None or pod.plan in ("", commitment.spec.plan) or pod.node or pod.ended:
        return False
    if pod.pod_set not in commitment.seating.short or not pod.controlled:
        return False
    return any(each.kind not in ("Pod", "Workload") for each in workload.owners) and pod.may_be_of(workload)
