"""Finds nodes whose room is promised twice."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from e2e.chaos.clock import Span, net
from e2e.chaos.records import Amounts, Change, Placement, Pod
from e2e.chaos.state import State

NOTICE_SECONDS = 5.0
"""A foreign pod that was bound this long before a slot was booked did not take that room: it had it."""


@dataclass(frozen=True, slots=True)
class _Claim:
    who: str
    requests: Amounts
    since: float
    is_slot: bool = False
    is_foreign: bool = False


class Bookings:
    def __init__(self, state: State, outages: list[Span]) -> None:
        """`outages` are those in which no watch could tell of a foreign pod."""
        self.intrusions = 0
        """How many foreign pods were bound to booked room."""
        self._state, self._outages = state, outages
        self._bound: dict[str, tuple[str, _Claim]] = {}
        self._slots: dict[tuple[str, str], int] = {}
        self._pinned: dict[str, Pod] = {}
        self._is_foreign: dict[str, bool] = {}
        self._booked_at: dict[tuple[str, str], float] = {}

    def follow(self, change: Change) -> None:
        record = change.record
        if isinstance(record, Placement):
            for pod_set, nodes in record.nodes.items():
                self._slots.setdefault((record.plan, pod_set), sum(map(bool, nodes)))
                for node in nodes:
                    self._booked_at.setdefault((record.plan, node), change.at)
        elif isinstance(record, Pod):
            is_foreign = self._is_foreign.setdefault(change.uid, not (record.plan or record.gates))
            self._pinned.pop(change.uid, None)
            if (
                record.pin
                and record.active
                and not (change.gone or record.node or record.gates or is_foreign)
            ):
                self._pinned[change.uid] = record
            if change.gone or record.ended:
                self._bound.pop(change.uid, None)
            elif record.node and change.uid not in self._bound:
                claim = _Claim(f"pod {record.name}", record.requests, change.at, is_foreign=is_foreign)
                self._bound[change.uid] = record.node, claim
                if claim.is_foreign:
                    self.intrusions += any(self._excess(record.node, self._claims()[record.node]))

    def overbooked(self) -> Iterator[tuple[str, str]]:
        """Each such node, and what is wrong with it."""
        for node, claims in self._claims().items():
            for resource in self._excess(node, claims):
                wanting = [each for each in claims if each.requests.get(resource)]
                last = max((each.since for each in wanting if each.is_slot), default=float("-inf"))
                known = [
                    each
                    for each in wanting
                    if not each.is_foreign or net((each.since, last), self._outages) > NOTICE_SECONDS
                ]
                room = self._state.nodes[node].room.get(resource, 0)
                if sum(each.requests[resource] for each in known) > room:
                    shares = ", ".join(f"{each.requests[resource] / 1000:g} to {each.who}" for each in known)
                    yield node, f"{node} has {room / 1000:g} {resource} and gives {shares}"

    def _excess(self, name: str, claims: list[_Claim]) -> list[str]:
        node, total = self._state.nodes.get(name), Counter[str]()
        for claim in claims:
            total.update(claim.requests)
        return [key for key, amount in total.items() if node and amount > node.room.get(key, 0)]

    def _claims(self) -> dict[str, list[_Claim]]:
        claims: dict[str, list[_Claim]] = defaultdict(list)
        for node, claim in self._bound.values():
            claims[node].append(claim)
        covered = Counter[tuple[str, str]]()
        for owner, placement in self._state.booked.items():
            requests = self._state.workloads[owner].requests
            for pod_set in placement.nodes:
                for node in self._open_slots(placement, pod_set):
                    covered[placement.plan, node] += 1
                    since = self._booked_at[placement.plan, node]
                    claims[node].append(_Claim(f"a slot of {placement.name}", requests[pod_set], since, True))
        for pod in self._pinned.values():
            covered[pod.plan, pod.pin] -= 1
            if covered[pod.plan, pod.pin] < 0:
                since = self._booked_at.get((pod.plan, pod.pin), float("-inf"))
                claims[pod.pin].append(_Claim(f"the pinned pod {pod.name}", pod.requests, since, True))
        return claims

    def _open_slots(self, placement: Placement, pod_set: str) -> Iterator[str]:
        """The nodes of the slots that are sure to be booked: no pod has them, and one is due."""
        state = self._state
        pods = {
            uid: pod
            for uid, pod in state.of_plan[placement.plan].items()
            if pod.pod_set == pod_set or len(placement.nodes) == 1
        }
        bound = [pod.node for uid, pod in pods.items() if uid in self._bound]
        succeeded = sum(pod.phase == "Succeeded" for pod in pods.values())
        # The Workload learns late of pods that have succeeded.
        due = min(
            state.workloads[placement.owner].due[pod_set], self._slots[placement.plan, pod_set] - succeeded
        )
        empty = Counter(filter(None, placement.nodes[pod_set])) - Counter(bound)
        # If fewer pods are due than slots are empty, the Placement does not say which are idle.
        idle = max(empty.total() - (due - len(bound)), 0)
        return Counter({node: count - idle for node, count in empty.items()}).elements()
