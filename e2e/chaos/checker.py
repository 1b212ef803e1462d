"""Judges a recorded history. It does no I/O, and shares no code with Muster's core or solver."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from e2e.chaos.bookings import Bookings
from e2e.chaos.clock import Outage
from e2e.chaos.records import Change, Job, Lease, Pod, Workload
from e2e.chaos.spells import Kind, Spell, Spells
from e2e.chaos.state import State
from e2e.chaos.steering import Steering
from muster.api import keys

REQUEUE_SECONDS = 5.0
"""Muster gives up when the repair time is over. Kueue and the Job controller then need this to stop pods."""


@dataclass(frozen=True, slots=True)
class Terms:
    """What the run says of itself. Its times are on the clock of the history."""

    repair_seconds: float
    settled_at: float
    """When all should have finished. After that the run deletes the jobs."""
    outages: list[Outage] = field(default_factory=list)
    gangs: Collection[str] = ()
    """Those that were submitted, and not deleted on purpose."""


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Kind
    at: float
    text: str


@dataclass(frozen=True, slots=True)
class Verdict:
    findings: list[Finding]
    spells: list[Spell]
    intrusions: int
    steering: Steering


def check(changes: Sequence[Change], terms: Terms) -> Verdict:
    state, steering, findings = State(), Steering(), list[Finding]()
    bookings = Bookings(state, [outage.span for outage in terms.outages if outage.stops_watches])
    spells, overbooked, is_settled = Spells(state, terms.outages), set[str](), False
    for change, following in zip(changes, [*changes[1:], None], strict=True):
        findings += _lost_pods(state, change)
        findings += [Finding(Kind.LOWERED, change.at, text) for text in steering.follow(state, change)]
        state.apply(change)
        bookings.follow(change)
        spells.follow(change)
        if not isinstance(change.record, Job | Lease):
            now = dict(bookings.overbooked())
            findings += [Finding(Kind.DOUBLE_BOOKING, change.at, now[n]) for n in now if n not in overbooked]
            overbooked = set(now)
        if not is_settled and (following is None or following.at > terms.settled_at):
            is_settled = True
            findings += _left_undone(state, terms)
    end = max(terms.settled_at, changes[-1].at)
    findings += [
        Finding(Kind.LEAK, end, f"{each.name} is still there after all jobs were deleted")
        for each in state.placements.values()
    ]
    closed = spells.close(end)
    findings += [
        Finding(s.kind, s.start, f"{s.subject}, for {s.end - s.start:.1f} s, of which {s.net:.1f} s count")
        for s in closed
        if s.net > terms.repair_seconds + REQUEUE_SECONDS
    ]
    return Verdict(sorted(findings, key=lambda each: each.at), closed, bookings.intrusions, steering)


def unfinished(
    gangs: Iterable[str], jobs: Iterable[Job], pods: Iterable[Pod], seen: Collection[str]
) -> list[str]:
    """`seen` names the groups that have had pods. A group is over once none of them runs or can start."""
    done, members = {job.name: job.done for job in jobs}, _groups(pods)

    def is_over(gang: str) -> bool:
        left = members[gang]
        return done.get(gang, gang in seen and (_is_stranded(left) or all(pod.ended for pod in left)))

    return [gang for gang in gangs if not is_over(gang)]


def _groups(pods: Iterable[Pod]) -> dict[str, list[Pod]]:
    groups = defaultdict(list)
    for pod in pods:
        if pod.minimum:
            groups[pod.gang].append(pod)
    return groups


def _is_stranded(group: list[Pod]) -> bool:
    """It has lost pods, and those that wait are too few for a new minimum. They wait by design."""
    left = [pod for pod in group if not pod.ended]
    is_short = bool(left) and len(left) < left[0].minimum and len(group) < left[0].size
    return is_short and all(keys.GROUP_GATE in pod.gates for pod in left)


def _lost_pods(state: State, change: Change) -> Iterator[Finding]:
    """The bare pods that have never run, if by this change Muster requeues or parks their Workload."""
    old, new, placement = state.workloads.get(change.uid), change.record, state.placements.get(change.uid)
    if not (isinstance(new, Workload) and old and placement and placement.plan):
        return
    is_requeued = new.check.startswith("Retry") and old.check != new.check
    if is_requeued or (new.parked and not old.parked and old.reservation):
        for pod in state.of_plan[placement.plan].values():
            if pod.minimum and pod.active and pod.phase == "Pending":
                yield Finding(Kind.LOST, change.at, f"{pod.name} had never run when {new.name} was evicted")


def _left_undone(state: State, terms: Terms) -> Iterator[Finding]:
    seen = _groups(pod for pods in state.of_gang.values() for pod in pods.values())
    for gang in unfinished(terms.gangs, state.jobs.values(), state.pods.values(), set(seen)):
        yield Finding(Kind.UNFINISHED, terms.settled_at, gang)
    for workload in state.workloads.values():
        if workload.parked and not workload.finished:
            yield Finding(Kind.PARKED, terms.settled_at, f"{workload.name}: {workload.check}")
    for job in state.jobs.values():
        if job.suspended and job.parallelism < job.size and not job.done:
            yield Finding(
                Kind.LOWERED, terms.settled_at, f"{job.name} waits with {job.parallelism} of {job.size} pods"
            )
    groups = _groups(state.pods.values())
    for pod in state.pods.values():
        if pod.gates and pod.active and not _is_stranded(groups[pod.gang]):
            yield Finding(Kind.GATED, terms.settled_at, f"{pod.name} still has {', '.join(pod.gates)}")
