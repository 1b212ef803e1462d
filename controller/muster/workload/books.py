"""The state that the planner's steps share, and the few things that all of them do."""

import math
from collections.abc import Hashable, Iterator
from contextlib import suppress
from itertools import chain

from muster.api import keys
from muster.api.keys import WorkloadClass
from muster.cache import checks
from muster.cache.cache import Cache
from muster.cache.checks import CheckState, State
from muster.cache.pods import ManagedPod, ManagedPods
from muster.cache.writes import Cause, Effect, Event, Evicted, Key, LogRecord, Outcome
from muster.capacity.extras import extra_bookings
from muster.capacity.holds import Hold
from muster.capacity.ledger import Ledger
from muster.capacity.slots import assign_slots
from muster.classify import classify
from muster.gangs.fitting import reselected
from muster.gangs.updates import kept_selectors, still_shared
from muster.model.errors import InputError
from muster.model.node_pods import NodePod
from muster.model.plan import Plan
from muster.model.workload import Owner
from muster.workload.info import Commitment, WorkloadInfo
from muster.workload.placements import Placements
from muster.workload.waiting import requeue_delay

_OUTCOMES: dict[Cause | None, Outcome] = {Cause.PREEMPTED: Outcome.PREEMPTED, Cause.MOVED: Outcome.MOVED}


class Books:
    def __init__(self, *, shadow: bool = False) -> None:
        self.shadow = shadow
        """No new plans are made. Those from before are still carried out."""
        self.cache = Cache()
        self.cluster = self.cache.cluster
        self.ledger = Ledger(self.cluster)
        self.members = ManagedPods(self.cluster)
        self.placements = Placements()
        self.records: dict[Key, WorkloadInfo] = {}
        self.now = 0.0
        self.effects: list[Effect] = []
        self.alarms: dict[Key, float] = {}
        """When to look at a Workload again, if nothing about it changes before."""
        self.changes = 0
        """Counts the changes to the World."""
        self.loose_pods: set[Key] = set()
        """Pods that have changed, or whose plan has begun or ended, since the last step."""
        self.holders: dict[Key, WorkloadInfo] = {}
        """The Workloads that have a hold."""
        self.obstructed: set[Key] = set()
        """The Workloads whose pods must not reach kube-scheduler until some placeholder has gone."""
        self.moves: list[float] = []
        """When Workloads were moved."""
        self.wave_awaited_at = -math.inf
        """When pods were last seen to wait for an earlier wave."""
        self._plans: dict[Key, Key] = {}

    @property
    def epoch(self) -> int:
        """Grows whenever a gang that found no room might now find some."""
        return self.changes + self.ledger.releases

    # Plans

    def owner_of(self, pod: ManagedPod) -> Key | None:
        """The Workload to whose current plan the pod belongs."""
        key = self._plans.get((pod.key[0], pod.plan))
        record = self.records.get(key) if key else None
        return key if record and pod.may_be_of(record.workload) else None

    def pods_of(self, record: WorkloadInfo, plan: str) -> list[ManagedPod]:
        return [pod for pod in self.members.of_plan(record.key[0], plan) if pod.may_be_of(record.workload)]

    def commit(self, record: WorkloadInfo, commitment: Commitment | None) -> None:
        """Make this the Workload's plan, in place of any other, and book it."""
        namespace = record.key[0]
        for each in filter(None, (record.turn.commitment, commitment)):
            if self._plans.get((namespace, each.spec.plan)) == record.key:
                del self._plans[namespace, each.spec.plan]
            self.loose_pods.update(pod.key for pod in self.members.of_plan(namespace, each.spec.plan))
        record.turn.commitment = commitment
        if commitment is None:
            self.ledger.release(record.key)
        else:
            self._plans[namespace, commitment.spec.plan] = record.key
            self.book(record, commitment)

    def book(self, record: WorkloadInfo, commitment: Commitment) -> None:
        """Match the plan's pods to its slots, and book the slots whose pods the World does not count."""
        plan, pods = commitment.plan, self.pods_of(record, commitment.spec.plan)
        commitment.seating = assign_slots(
            record.workload, plan.nodes, pods, self.members.location, self._is_lost
        )
        self.follow(record, commitment, commitment.seating.applied_to(plan))
        extras = extra_bookings(self.cache, record.key, commitment.seating)
        self.ledger.hold(record.key, chain(_bookings(record.key, commitment), extras))

    def follow(self, record: WorkloadInfo, commitment: Commitment, plan: Plan) -> None:
        """Take over this plan's nodes and waves, and drop the domains that its pods no longer share."""
        if plan != commitment.plan:
            commitment.follow(plan)
            kept = kept_selectors(record.workload, record.checks[0])
            if (spec := still_shared(self.cluster, commitment.spec, kept)) != commitment.spec:
                commitment.gang, commitment.spec = reselected(commitment.gang, commitment.spec, kept), spec

    def set_hold(
        self, record: WorkloadInfo, hold: Hold | None, evictions: dict[Key, str] | None = None
    ) -> None:
        old = record.claim.hold
        if old and (hold is None or (hold.plan.nodes, hold.starts_by) != (old.plan.nodes, old.starts_by)):
            self.changes += 1
        record.claim.hold, record.claim.evictions = hold, evictions or {}
        self.holders.pop(record.key, None)
        if hold:
            self.holders[record.key] = record

    # Answers

    def answer(self, record: WorkloadInfo, answer: CheckState) -> None:
        if write := checks.answer_write(record.workload, record.checks, answer, self.now):
            self.effects.append(write)

    def requeue(
        self, record: WorkloadInfo, reason: str, *, cause: Cause | None = None, delay: int = 0
    ) -> None:
        """Decide, for the rest of this reservation, that Kueue is to take the quota back.

        A Workload that has been admitted is thereby evicted, for some `cause`.
        """
        workload, outcome = record.workload, _OUTCOMES.get(cause, Outcome.REQUEUED)
        # Held nodes would stand idle while their gang sat out a long delay.
        retries = 0 if record.claim.hold else checks.evictions(workload, checks.EVICTED_BY_CHECK)
        delay = delay or requeue_delay(record.policy.waiting, retries, record.turn.reservation)
        # The updates stay, lest Kueue start the job without them in the moment before it evicts.
        updates = checks.updates_of(workload, record.checks[0])
        record.farewell = f"Requeued for {delay}s: {reason}"
        record.turn.requeue = CheckState(State.RETRY, record.farewell, updates, delay)
        self.note(record, outcome, reason)
        self.warn(record, outcome.title(), record.farewell)
        if cause:
            self.count_eviction(record, cause)

    def reject(self, record: WorkloadInfo, reason: str, *, cause: Cause | None = None) -> None:
        """Decide that Kueue is to deactivate the Workload."""
        record.farewell = f"Rejected: {reason}"
        record.turn.requeue = CheckState(State.REJECTED, record.farewell)
        self.set_hold(record, None)
        self.note(record, Outcome.REJECTED, reason)
        self.warn(record, "Rejected", record.farewell)
        if cause:
            self.count_eviction(record, cause)

    def count_eviction(self, record: WorkloadInfo, cause: Cause) -> None:
        self.effects.append(Evicted(record.key, self.class_of(record), cause))

    def class_of(self, record: WorkloadInfo) -> WorkloadClass:
        if commitment := record.turn.commitment:
            return commitment.spec.workload_class
        pods = self.members.queued_for(record.workload)
        bound = next(iter(self.cluster.node_pods.of_workload(*record.key)), None)
        if bound and not pods:
            return bound.workload_class
        try:
            return classify(pods[0].raw if pods else record.workload.raw).workload_class
        except InputError:
            return WorkloadClass.BATCH

    def note(self, record: WorkloadInfo, outcome: Outcome, detail: str = "") -> None:
        self.effects.append(LogRecord(outcome, record.key, detail))

    def warn(self, record: WorkloadInfo, reason: str, message: str) -> None:
        self.inform(record, reason, message, is_warning=True)

    def inform(self, record: WorkloadInfo, reason: str, message: str, *, is_warning: bool = False) -> None:
        """An event on the job; on the first pod of a pod group; on the Workload if nothing owns it."""
        workload = record.workload
        itself = Owner(keys.KUEUE_API_VERSION, "Workload", workload.name, workload.uid)
        about = min(workload.owners, key=lambda owner: owner.kind in ("Pod", "Workload"), default=itself)
        self.effects.append(Event(workload.namespace, about, reason, message, is_warning))

    # Time

    def wake(self, record: WorkloadInfo, when: float) -> None:
        self.alarms[record.key] = min(when, self.alarms.get(record.key, when))

    def outlasts(self, record: WorkloadInfo, condition: Hashable, seconds: float) -> bool:
        """Says that a condition holds now. True if it has at every step for `seconds`."""
        record.turn.ongoing.add(condition)
        deadline = record.turn.since.setdefault(condition, self.now) + seconds
        if self.now < deadline:
            self.wake(record, deadline)
        return self.now >= deadline

    def refresh_checks(self, record: WorkloadInfo) -> None:
        """A check that already carries a plan stays first, even if another is added before it."""
        workload = record.workload
        ours = (name for name in workload.checks if self.cache.is_ours(name))
        record.checks = sorted(ours, key=lambda name: (not checks.updates_of(workload, name), name))
        if record.checks:
            with suppress(InputError):  # planning reports that; a running gang keeps the last good policy
                record.policy = self.cache.policy_for(record.checks[0])

    def _is_lost(self, name: str) -> bool:
        node = self.cluster.node(name)
        return node is None or not node.usable


def _bookings(owner: Key, commitment: Commitment) -> Iterator[NodePod]:
    if not commitment.seating.unbound():
        return
    seating, plan, gang = commitment.seating, commitment.plan, commitment.gang
    shapes = {each.name: each.shapes for each in gang.pod_sets}
    for name, rank in seating.unbound():
        pod, node = seating.holders.get((name, rank)), plan.node((name, rank))
        if node and not (pod and pod.counted):
            yield NodePod(
                (owner, name, rank),
                node,
                shapes[name][rank],
                gang.workload_class,
                booked=True,
                workload=owner[1],
            )
