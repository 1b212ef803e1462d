"""An order in which kube-scheduler, binding one pod at a time, accepts a placement."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from muster.model.binding import Arrival
from muster.model.cluster import Ints
from muster.solver.problem.arrays import Assignment, Task
from muster.solver.problem.rules import Rules
from muster.solver.problem.tracker import Tracker, ceiling

Step = tuple[int, int]
"""One pod: its role and its node's row."""

_MOST_DEAD_ENDS = 2000
_LONGEST_CHAIN = 8


@dataclass(frozen=True, slots=True)
class Order:
    steps: list[Step] | None
    """The pods whose order matters, or None if no order was found."""
    exhaustive: bool = True


def ordered_roles(task: Task) -> list[int]:
    """The roles whose nodes decide whether there is an order."""
    return sorted({*_roles_in_rules(task), *_roles_with_claims(task)})


def volume_waves(task: Task, assignment: Assignment) -> dict[Step, int] | None:
    """The waves in which every unbound claim gets a volume, or None if none were found.

    They are not combined with an order that other rules or the gang's steps impose.
    """
    if not (task.volumes and (roles := _roles_with_claims(task))):
        return {}
    rows, counts = assignment.rows.tolist(), assignment.counts
    pods = {(r, rows[n]): int(counts[r, n]) for r in roles for n in np.flatnonzero(counts[r]).tolist()}
    arrivals = [Arrival(task.volumes.claims_on(*step), count) for step, count in pods.items()]
    waves = task.volumes.room.binder.waves_for(
        arrivals, may_split=not task.rules.ordering and len(task.stages) == 1
    )
    return None if waves is None else {step: wave for step, wave in zip(pods, waves, strict=True) if wave}


def device_waves(task: Task, assignment: Assignment) -> dict[Step, int]:
    """The waves in which no pod takes a device that a later one needs."""
    if not (task.devices and task.devices.ties_nodes and task.pinned):
        return {}
    return {
        (role, row): wave
        for row, mix in zip(assignment.rows.tolist(), assignment.counts.T, strict=True)
        for role, wave in (task.devices.waves(row, mix) or {}).items()
    }


def binding_order(task: Task, assignment: Assignment) -> Order:
    """Depth-first search, which seldom has to step back."""
    if volume_waves(task, assignment) is None:
        return Order(None, exhaustive=False)
    roles = _roles_in_rules(task)
    if not roles:
        return Order([])
    tracker, rows = Tracker(task.rules), assignment.rows
    waiting = assignment.counts.copy()
    total = waiting[roles].sum()
    path: list[tuple[int, int, int]] = []  # role, node, and the place of that choice among the options
    dead: set[bytes] = set()
    choice = 0
    while len(path) < total:
        options = _options(tracker, roles, rows, waiting)
        if choice < len(options) and (choice or not dead or waiting.tobytes() not in dead):
            role, node = options[choice]
            path.append((role, node, choice))
            change, choice = 1, 0
        else:
            dead.add(waiting.tobytes())
            if not path or len(dead) > _MOST_DEAD_ENDS or task.settings.seconds_left() < 0:
                return Order(None, exhaustive=not path)
            role, node, choice = path.pop()
            change, choice = -1, choice + 1
        waiting[role, node] -= change
        tracker.add(role, rows[node], change)
    return Order([(int(role), int(rows[node])) for role, node, _ in path])


def waves_of(task: Task, steps: list[Step]) -> dict[Step, list[int]]:
    """Cut an order into waves that are safe in any order. Gives the waves of each role's pods on a row."""
    rules = replace(task.rules, even=[even for even in task.rules.even if even.needs_waves])
    if not rules.ordering:
        return {}
    depths = _depths(rules, len(task.roles))
    by_depth = sorted(steps, key=lambda step: depths[step[0]])
    orders = [steps, by_depth] if by_depth != steps and _can_be_bound(rules, by_depth) else [steps]
    return min((_cut(rules, order) for order in orders), key=lambda found: found[0])[1]


def _roles_in_rules(task: Task) -> list[int]:
    """Those that affinity or spread rules between the gang's own pods touch."""
    return sorted({r for rule in task.rules.ordering for r in rule.owners + rule.targets})


def _roles_with_claims(task: Task) -> list[int]:
    return [r for r, mounts in enumerate(task.volumes.unbound) if mounts] if task.volumes else []


def _depths(rules: Rules, roles: int) -> list[int]:
    """By role, how long the chain of other roles is that its affinity waits for."""
    depths = [0] * roles
    for near in rules.near * min(len(rules.near), _LONGEST_CHAIN):
        awaited = [depths[role] for role in near.targets if role not in near.owners]
        for role in near.owners if awaited else ():
            depths[role] = max(depths[role], max(awaited) + 1)
    return depths


def _can_be_bound(rules: Rules, steps: list[Step]) -> bool:
    tracker = Tracker(rules)
    for role, row in steps:
        if not tracker.allowed(role, np.array([row]))[0]:
            return False
        tracker.add(role, row)
    return True


def _cut(rules: Rules, steps: list[Step]) -> tuple[int, dict[Step, list[int]]]:
    """The last wave's number, and the waves."""
    waves: dict[Step, list[int]] = defaultdict(list)
    tracker = Tracker(rules)
    wave, number = _Wave(tracker), 0
    for step in steps:
        if not wave.admit(*step):
            wave, number = _Wave(tracker), number + 1
            wave.admit(*step)
        tracker.add(*step)
        waves[step].append(number)
    return number, waves


def _options(tracker: Tracker, roles: list[int], rows: Ints, waiting: Ints) -> Ints:
    """The (role, node) pairs that could come next, those least likely to block others first."""
    pairs, ranks = [], []
    for role in roles:
        nodes = np.flatnonzero((waiting[role] > 0) & tracker.allowed(role, rows))
        load = np.zeros(len(nodes), np.int64)
        for even, held in tracker.even:
            load += held[even.codes[rows[nodes]]]
        bystander = any(role in rule.targets and role not in rule.owners for rule in tracker.rules.ordering)
        pairs.append(np.stack([np.full(len(nodes), role), nodes], axis=1))
        ranks.append(load + (bystander << 40))
    return np.concatenate(pairs)[np.argsort(np.concatenate(ranks), kind="stable")]


class _Wave:
    """Pods that are safe in every order, judged by what was bound when the wave began."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._ceilings = [ceiling(even, held) for even, held in tracker.even]
        self._present = [[count > 0 for count in counts] for _, counts in tracker.near]
        self._guarded: set[tuple[int, int]] = set()  # spread rule and domain that an owner goes to
        self._arrivals: dict[int, set[tuple[int, ...]]] = defaultdict(
            set
        )  # by affinity rule, targets' domains
        self._seeded: set[int] = set()  # affinity rules of which an owner may be the first pod

    def admit(self, role: int, row: int) -> bool:
        """Whether the wave stays safe with this pod. After a refusal the wave must be closed."""
        for e, (even, held) in enumerate(self._tracker.even):
            domain = int(even.codes[row])
            if role in even.owners:
                self._guarded.add((e, domain))
            if (e, domain) in self._guarded and held[domain] + (role in even.targets) > self._ceilings[e]:
                return False
        for n, (near, _) in enumerate(self._tracker.near):
            place = tuple(int(codes[row]) for codes in near.codes)
            if role in near.targets:
                self._arrivals[n].add(place)
            if role in near.owners and not all(
                seen[d] for seen, d in zip(self._present[n], place, strict=True)
            ):
                if role not in near.targets or any(seen.any() for seen in self._present[n]):
                    return False
                self._seeded.add(n)
            if n in self._seeded and len(self._arrivals[n]) > 1:
                return False
        return True
