"""What is to become of one Workload. Making a Decision changes nothing: the core carries it out."""

import math
import random
from dataclasses import dataclass, field, replace
from typing import Any

from muster.api import keys
from muster.api.keys import WorkloadClass
from muster.api.placement_policy import Waiting
from muster.cache import checks, steering
from muster.cache.checks import CheckState, State
from muster.cache.writes import Key, Target, Write
from muster.classify import class_of_object
from muster.model.errors import InputError
from muster.model.workload import Owner, Workload
from muster.scheduling.remedies import Remedy
from muster.scheduling.repair import RepairTask
from muster.workload.info import PlanProblem, Search, WorkloadInfo
from muster.workload.messages import brief
from muster.workload.reports import Cause, Event, Evicted, LogRecord, Outcome, Report
from muster.workload.state import ClusterState, NewRefusal

_OUTCOMES: dict[Cause | None, Outcome] = {
    Cause.PREEMPTED: Outcome.PREEMPTED,
    Cause.MOVED: Outcome.MOVED,
    Cause.BROKEN_PLAN: Outcome.REQUEUED,
}
_JITTER = 0.2
_MOVE_DELAY_SECONDS = 1


@dataclass(eq=False)
class Decision:
    state: ClusterState
    before: WorkloadInfo
    info: WorkloadInfo = field(init=False)
    """The Workload as it is to be. Its Placement follows from this."""
    writes: list[Write] = field(default_factory=list)
    after_placement: list[Write] = field(default_factory=list)
    """To be sent only once the Placement has been seen to say what `info` does."""
    evictions: list["Decision"] = field(default_factory=list)
    """Likewise, for the victims of its hold."""
    reports: list[Report] = field(default_factory=list)
    refusals: list[NewRefusal] = field(default_factory=list)
    wants_plan: bool = False
    wants_repair: tuple[Search, RepairTask] | None = None
    awaits_wave: bool = False
    requeue_at: float = math.inf
    """When to look again, if nothing about it changes before."""
    enqueued: list[Key] = field(default_factory=list)
    """Other Workloads to look at."""
    contests_quota: bool = False
    """Whether those that wait for the same quota are to be solved before Kueue gives it to them."""

    def __post_init__(self) -> None:
        self.info = self.before

    def update(self, **changes: Any) -> None:
        if [getattr(self.info, name) for name in changes] != [*changes.values()]:
            self.info = self.info.changed(changes)

    def remember(self, **changes: Any) -> None:
        self.update(history=replace(self.info.history, **changes))

    def outdate_attempt(self) -> None:
        """Has it solved again, even if the cluster stays as it is."""
        if wait := self.info.wait:
            self.update(wait=replace(wait, attempt=replace(wait.attempt, generation=-1)))

    def drop_hold(self) -> None:
        """A nomination goes with the hold."""
        wait = self.info.wait
        if wait and wait.attempt.remedy.nomination:
            wait = replace(wait, attempt=replace(wait.attempt, generation=-1, remedy=Remedy()))
        self.update(hold=None, wait=wait)

    # Answers

    def check_write(self, answer: CheckState) -> list[Write]:
        """The write that gives Muster's checks this answer, unless they have it."""
        write = checks.answer_write(self.info.workload, self.info.checks, answer, self.state.now)
        return [write] if write else []

    def answer(self, state: State, message: str, updates: Any = ()) -> None:
        self.writes += self.check_write(CheckState(state, brief(message, self.info.key[0]), updates))

    def verdict_write(self, verdict: CheckState) -> list[Write]:
        """One that is Pending parks the Workload."""
        if verdict.state is not State.PENDING:
            return self.check_write(verdict)
        return (
            []
            if checks.is_deactivated(self.info.workload)
            else [steering.park(self.info.workload, self.state.now)]
        )

    def give_back(self, reason: str, *, cause: Cause | None = None) -> None:
        """Park it, so that it keeps its place in the queue. One that cannot be parked is requeued."""
        if not self.state.may_park(self.info):
            self.requeue(reason, cause=cause, delay=_MOVE_DELAY_SECONDS if cause is Cause.MOVED else 0)
            return
        outcome = _OUTCOMES.get(cause, Outcome.PARKED)
        self._stop(
            CheckState(State.PENDING, f"Parked: {reason}" if cause or not self.info.wait else reason),
            outcome,
            cause,
        )
        self.log(outcome, reason)
        self.contests_quota = True

    def requeue(self, reason: str, *, cause: Cause | None = None, delay: int = 0) -> None:
        """Have Kueue take the quota back. An admitted Workload is thereby evicted, for a `cause`."""
        info, outcome = self.info, _OUTCOMES.get(cause, Outcome.REQUEUED)
        # Held nodes would stand idle while their gang sat out a long delay.
        retries = 0 if info.hold else checks.evictions(info.workload, checks.EVICTED_BY_CHECK)
        delay = delay or requeue_delay(info.policy.waiting, retries, info.reservation)
        # The updates stay, lest Kueue start the job without them in the moment before it evicts.
        updates = checks.updates_of(info.workload, info.checks[0])
        self._stop(
            CheckState(State.RETRY, f"Requeued for {delay}s: {reason}", updates, delay), outcome, cause
        )
        self.log(outcome, reason)

    def reject(self, reason: str, *, cause: Cause | None = None) -> None:
        """Have Kueue deactivate the Workload."""
        self.update(hold=None)
        self._stop(CheckState(State.REJECTED, f"Rejected: {reason}"), Outcome.REJECTED, cause)
        self.log(Outcome.REJECTED, reason)

    def _stop(self, verdict: CheckState, outcome: Outcome, cause: Cause | None) -> None:
        self.update(
            verdict=replace(verdict, message=brief(verdict.message, self.info.key[0])),
            verdict_at=self.state.now,
            verdict_cause=cause,
            history_before=self.before.history,
        )
        if outcome is not Outcome.PARKED:  # the event comes with its Placement's status
            self.warn(outcome.title(), verdict.message)
        if cause:
            self.reports.append(Evicted(self.info.key, class_of(self.state, self.info), cause))

    # Reports

    def log(self, outcome: Outcome, detail: str = "") -> None:
        self.reports.append(LogRecord(outcome, self.info.key, detail))

    def warn(self, reason: str, message: str) -> None:
        self.reports.append(event_on(self.info.workload, reason, message, is_warning=True))

    def warn_while(self, reason: str, message: str) -> None:
        """One event for as long as every decision says so."""
        if reason not in self.before.warned | self.info.warned:
            self.warn(reason, message)
        self.update(warned=self.info.warned | {reason})

    def inform(self, reason: str, message: str) -> None:
        self.reports.append(event_on(self.info.workload, reason, message))

    # Time

    def wake(self, when: float) -> None:
        self.requeue_at = min(when, self.requeue_at)

    def is_past(self, deadline: float) -> bool:
        """Whether the deadline has fired. If not, the Workload is looked at again when it does."""
        if self.state.now < (when := self.state.after_grace(deadline)):
            self.wake(when)
        return self.state.now >= when

    def note(self, problem: PlanProblem) -> float:
        """Says that the problem exists now, and gives since when it has without a break."""
        if problem not in self.info.problems:
            since = self.before.problems.get(problem, self.state.now)
            self.update(problems={**self.info.problems, problem: since})
        return self.info.problems[problem]

    def has_lasted(self, problem: PlanProblem, seconds: float, *, at_most_since: float = 0.0) -> bool:
        return self.is_past(max(self.note(problem), at_most_since) + seconds)

    def is_refused(self, target: Target, wanted_since: float, seconds: float) -> bool:
        """Whether a write is `seconds` overdue. This process must have tried it for half of that time."""
        pending = self.state.cache.pending.get(target)
        tried_since = pending.since if pending and not pending.is_optional else self.state.now
        return self.is_past(max(wanted_since + seconds, tried_since + seconds / 2))


def requeue_delay(settings: Waiting, retries: int, seed: str) -> int:
    """Doubles with each retry. Jitter shortens it, so that gangs at the ceiling do not return together."""
    ceiling = min(settings.retry_base_seconds << min(retries, 32), settings.retry_max_seconds)
    return max(1, round(ceiling * random.Random(seed).uniform(1 - _JITTER, 1)))


def event_on(workload: Workload, reason: str, message: str, *, is_warning: bool = False) -> Event:
    """An event on the job; on the first pod of a pod group; on the Workload if nothing owns it."""
    itself = Owner(keys.KUEUE_API_VERSION, "Workload", workload.name, workload.uid)
    about = min(workload.owners, key=lambda owner: owner.kind in ("Pod", "Workload"), default=itself)
    return Event(workload.namespace, about, reason, brief(message, workload.namespace), is_warning)


def class_of(state: ClusterState, info: WorkloadInfo) -> WorkloadClass:
    if info.assumed:
        return info.assumed.spec.workload_class
    pods = state.cache.pods.queued_for(info.workload)
    bound = next(iter(state.cluster.node_pods.of_workload(*info.key)), None)
    if bound and not pods:
        return bound.workload_class
    try:
        return class_of_object(pods[0].raw if pods else info.workload.raw)
    except InputError:
        return WorkloadClass.BATCH
