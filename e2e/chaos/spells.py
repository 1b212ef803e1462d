"""States that may come about, but must not last: each stretch of time in one is a spell."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum

from e2e.chaos.clock import Outage, Span, net, overlaps
from e2e.chaos.records import Change, Job, Node, Placement, Pod, Workload
from e2e.chaos.state import State
from muster.api import keys

_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 10.0, 600.0  # the Job controller's, after a pod has failed
_LONGEST_RETRY = 60.0  # and after it could not create one


class Kind(StrEnum):
    DOUBLE_BOOKING = "double booking"
    HALF_BOUND = "half bound"
    GATED = "left gated"
    LEAK = "leaked Placement"
    LOST = "lost pod"
    LOWERED = "left lowered"
    PARKED = "left parked"
    UNFINISHED = "not finished"


@dataclass(slots=True)
class Spell:
    kind: Kind
    subject: str
    start: float
    end: float = 0.0
    podless: list[Span] = field(default_factory=list)
    """When all that the gang lacked was pods that did not exist."""
    podless_since: float | None = None
    net: float = 0.0
    """Its length, less outages and the Job controller's back-off."""


class Spells:
    def __init__(self, state: State, outages: list[Outage]) -> None:
        self._state, self._outages = state, outages
        self._open: dict[tuple[Kind, str], Spell] = {}
        self._closed: list[Spell] = []
        self._gang_of_plan: dict[str, str] = {}
        self._plans_of: dict[str, set[str]] = defaultdict(set)
        self._gated_under: dict[str, str] = {}
        self._refused_on: dict[str, set[str]] = defaultdict(set)
        """By node, the groups that have had a pod refused there."""
        self._failures: dict[str, int] = {}
        self._back_offs: dict[str, list[Span]] = defaultdict(list)

    def follow(self, change: Change) -> None:
        state, now = self._state, change.at
        match record := change.record:
            case Pod():
                self._review_gate(state.of_plan[record.plan][change.uid], now)
                self._gang_of_plan[record.plan] = record.gang if record.plan else ""
                if record.minimum and record.refused:
                    self._refused_on[record.pin].add(record.gang)
                for gang in {record.gang} | self._refused_on[record.node]:
                    self._review_gang(gang, now)
            case Node():
                for gang in self._refused_on[record.name]:
                    self._review_gang(gang, now)
            case Job():
                if record.failures > self._failures.get(change.uid, 0):
                    self._failures[change.uid] = record.failures
                    delay = min(_FIRST_BACK_OFF * 2 ** (record.failures - 1), _LONGEST_BACK_OFF)
                    self._back_offs[record.gang].append((now, now + delay))
                self._review_gang(record.gang, now)
                for pod in state.of_gang[record.gang].values() if change.gone else ():
                    self._review_gate(pod, now)
            case Workload() | Placement():
                owner = record.owner if isinstance(record, Placement) else change.uid
                placement, workload = state.placements.get(owner), state.workloads.get(owner)
                plan = placement.plan if placement else ""
                is_stale = bool(plan and workload and not workload.finished and plan not in state.live)
                self._set(Kind.LEAK, record.name, is_stale, now)
                self._plans_of[owner] |= {plan} - {""}
                for made in self._plans_of[owner]:
                    self._review_gang(self._gang_of_plan.get(made, ""), now)
                    for pod in state.of_plan[made].values():
                        self._review_gate(pod, now)

    def close(self, now: float) -> list[Spell]:
        for kind, subject in list(self._open):
            self._set(kind, subject, False, now)
        outages = [outage.span for outage in self._outages if outage.stops_repairs]
        # The Job controller doubles its pause, so its next try may be as far off as the outage was long.
        retries = [
            (each.start, each.end + min(each.end - each.start, _LONGEST_RETRY))
            for each in self._outages
            if each.refuses_pods
        ]
        for spell in self._closed:
            backing_off = overlaps(spell.podless, retries + self._back_offs[spell.subject])
            spell.net = net((spell.start, spell.end), outages + backing_off)
        return self._closed

    def _review_gate(self, pod: Pod, now: float) -> None:
        """A pod of a plan is to be pinned or deleted. Its time starts again when a plan begins or ends."""
        state = self._state
        plan = state.live_plan(state.owner_of.get(pod.plan, ""))
        if self._gated_under.get(pod.name) != plan:
            self._set(Kind.GATED, pod.name, False, now)
        self._gated_under[pod.name] = plan
        is_wanted = pod.plan in state.live or pod.gang in state.jobs or pod.minimum > 0
        is_held = bool(pod.plan) and pod.active and pod.gates == (keys.GATE,)
        self._set(Kind.GATED, pod.name, is_held and is_wanted, now)

    def _review_gang(self, gang: str, now: float) -> None:
        """A pod that has succeeded under the present plan counts as bound: real ones wait for the rest."""
        state = self._state
        pods = [pod for pod in state.of_gang[gang].values() if pod.size]
        if not (gang and pods):
            return
        running = [pod for pod in pods if pod.node and pod.active]
        succeeded = [pod for pod in pods if pod.phase == "Succeeded"]
        has_begun = bool(running) or any(pod.plan in state.live for pod in succeeded)
        if minimum := pods[0].minimum:  # nothing replaces a bare pod, so only the start can be whole
            is_short = sum(bool(pod.node) or self._has_lost_its_node(pod) for pod in pods) < minimum
        else:
            job, members = state.jobs.get(gang), {pod.member for pod in running + succeeded}
            is_short = job is not None and len(members) < (job.parallelism or pods[0].size)
        podless = not (minimum or any(pod.active and not pod.node for pod in pods))
        self._set(Kind.HALF_BOUND, gang, has_begun and is_short, now, podless=podless)

    def _has_lost_its_node(self, pod: Pod) -> bool:
        """Whether the node that refuses a pinned pod is gone or cordoned, or runs a foreign pod."""
        if not (pod.refused and pod.pin):
            return False
        node, unplanned = self._state.nodes.get(pod.pin), self._state.of_plan[""]
        present = (other for uid, other in unplanned.items() if uid in self._state.pods and not other.ended)
        return node is None or node.cordoned or any(other.node == pod.pin for other in present)

    def _set(self, kind: Kind, subject: str, holds: bool, now: float, *, podless: bool = False) -> None:
        if not holds and (kind, subject) not in self._open:
            return
        spell = self._open.setdefault((kind, subject), Spell(kind, subject, now))
        if spell.podless_since is not None:
            spell.podless.append((spell.podless_since, now))
        spell.end, spell.podless_since = now, now if podless else None
        if not holds:
            self._closed.append(self._open.pop((kind, subject)))
