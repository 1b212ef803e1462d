"""Compiles gangs and a cluster into a problem, dropping the nodes that no placement can use."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, product

import numpy as np

from muster.api import keys
from muster.model.cluster import LARGEST_AMOUNT, Cluster, Ints, Mask
from muster.model.gang import Gang
from muster.solver.problem import filters, siblings
from muster.solver.problem.arrays import Limit, Problem, Task
from muster.solver.problem.columns import MISSING
from muster.solver.problem.device_rules import DeviceRules
from muster.solver.problem.roles import Role, split
from muster.solver.problem.rules import Apart, Even, Roles, Rules, compile_rules
from muster.solver.problem.topology import domains_of, topology_of
from muster.solver.problem.tracker import Tracker
from muster.solver.problem.volume_room import VolumeRoom
from muster.solver.problem.volume_rules import VolumeRules
from muster.solver.settings import Settings

_MOST_JOINT_STAGES = 64


def build_task(cluster: Cluster, gangs: Sequence[Gang], settings: Settings, *, pinned: bool = True) -> Task:
    topology = topology_of(cluster, settings.levels)
    roles, ties = split(gangs)
    rules = compile_rules(cluster, topology, roles, ties, pinned)
    siblings.add_spreads(rules, cluster, topology, gangs, roles)
    if len(stages := _stages(gangs, roles)) > 1:
        for enemies in (rules.conflicts, *(apart.enemies for apart in rules.apart)):
            enemies &= stages.T @ stages
    counts = np.array([len(role.ranks) for role in roles], np.int64)
    task = Task(cluster, settings, topology, list(gangs), roles, counts, rules, stages, pinned=pinned)
    task.numa_mix = bool(cluster.numa) and sum(bool(role.shape.aligned) for role in roles) > 1
    return task


def build_problem(task: Task) -> Problem:
    """The problem on every usable node. Rules that the caps or `task.within` now express leave the task."""
    rooms, volumes = {}, VolumeRoom(task.cluster, [gang.key for gang in task.gangs])
    for role in task.roles:
        if (key := (id(role.shape), len(role.ranks))) not in rooms:
            rooms[key] = filters.room(task.cluster, role.shape, len(role.ranks), volumes, pinned=task.pinned)
    caps = np.stack([rooms[id(role.shape), len(role.ranks)] for role in task.roles])
    if any(role.shape.has_claims for role in task.roles):
        task.volumes = VolumeRules(volumes, task.roles, task.stages, caps)
        task.limits += _shared_supplies(task.volumes, int(task.counts.sum()))
    if any(task.cluster.devices.demand_of(role.shape) for role in task.roles):
        task.devices = DeviceRules(task.cluster, task.roles, task.stages, caps, task.pinned)
        has_waves = task.rules.ordering or (task.volumes and any(task.volumes.unbound))
        task.devices.may_order = len(task.gangs) == len(task.stages) == 1 and not has_waves
    _apply_rules(task, caps)
    order = task.topology.order
    rows = order[caps.max(axis=0)[order] > 0]
    caps = caps[:, rows]
    need, free = _contested(task, rows)
    shares = list({share.tobytes(): share for share in caps / task.counts[:, None]}.values())
    for amounts, available in zip(need.T, free, strict=True):
        usable = np.minimum(amounts.astype(float) @ caps, available)
        shares.append(usable / (amounts.astype(float) @ task.counts))
    return Problem(task, rows, caps, need, free, np.stack(shares))


def cliques(enemies: Mask) -> list[Roles]:
    """Sets of roles of which a domain holds at most one pod in all. Each self-hostile role is in one."""
    loners = enemies.diagonal()
    found: list[Roles] = []
    uncovered = loners.copy()
    while uncovered.any():
        clique, options, r = [], loners.copy(), int(np.argmax(uncovered))
        while options[r]:
            clique.append(r)
            options &= enemies[r]
            options[r] = False
            r = int(np.argmax(options))
        uncovered[clique] = False
        found.append(tuple(clique))
    return found


def rivals(enemies: Mask) -> list[Roles]:
    """Sets of two roles or more of which a domain holds at most one."""
    return [clique for clique in cliques(enemies | np.diag(enemies.any(axis=0))) if len(clique) > 1]


def demands(task: Task) -> Iterator[tuple[str, list[int]]]:
    """For each resource, and each stage that uses it, what a pod of each role asks for."""
    names = dict.fromkeys(name for role in task.roles for name in role.shape.requests)
    for name, stage in product(names, task.stages.tolist()):
        asked = (min(role.shape.requests.get(name, 0), LARGEST_AMOUNT) for role in task.roles)
        if any(amounts := [amount if runs else 0 for amount, runs in zip(asked, stage, strict=True)]):
            yield name, amounts


def _stages(gangs: Sequence[Gang], roles: Sequence[Role]) -> Mask:
    """Any stage of one gang can meet any of another. Past a limit, a further gang's steps are added up."""
    stages = np.ones((1, len(roles)), bool)
    for number, gang in enumerate(gangs):
        if gang.stages and (len(stages) == 1 or len(stages) * len(gang.stages) <= _MOST_JOINT_STAGES):
            own = [[role.gang != number or role.pod_set in stage for role in roles] for stage in gang.stages]
            stages = np.concatenate([stages & np.array(members, bool) for members in own])
    return stages


def _shared_supplies(volumes: VolumeRules, pods: int) -> Iterator[Limit]:
    """The pods that a pool of nodes can take, for the roles that need at least so much of it."""
    for supply, weights in volumes.supplies:
        for least in sorted(set(weights) - {0}) if supply.is_shared else ():
            roles = tuple(r for r, weight in enumerate(weights) if weight >= least)
            yield Limit(
                roles, supply.name, supply.pools, np.append((supply.totals // least).clip(max=pods), 0)
            )


def _apply_rules(task: Task, caps: Ints) -> None:
    rules = task.rules
    for members, allowed in rules.anchored:
        caps[list(members)] *= allowed
    _apply_order_free(task, caps)
    caps[rules.conflicts.diagonal()] = caps[rules.conflicts.diagonal()].clip(max=1)
    for apart in rules.apart:
        most = np.append(np.ones(apart.codes.max(initial=0) + 1, np.int64), task.counts.sum())
        task.limits += [Limit(clique, apart.key, apart.codes, most) for clique in cliques(apart.enemies)]
    for apart in (*rules.apart, Apart(keys.HOSTNAME, task.topology.tiers[-1], rules.conflicts)):
        task.limits += [Limit(rival, apart.key, apart.codes, rivals=True) for rival in rivals(apart.enemies)]
    for even in rules.even:
        _apply_spread(task, even, caps)
    for limit in task.limits:
        if limit.most is not None:
            caps[list(limit.roles)] = np.minimum(caps[list(limit.roles)], limit.most[limit.codes])
    for r, role in enumerate(task.roles):
        for layer in reversed(role.slices):
            codes = domains_of(task.cluster, task.topology, layer.level)
            caps[r] *= np.bincount(codes, caps[r])[codes] >= layer.size
            task.limits.append(Limit((r,), layer.level, codes, step=layer.size))
    for rule in list(rules.together):
        tier = task.topology.tier_of(rule.key)
        if len(rule.roles) == len(task.roles) and tier and (rule.codes == task.topology.tiers[tier]).all():
            task.within = max(task.within, tier)
            rules.together = [other for other in rules.together if other is not rule]
        else:
            holds = [np.bincount(rule.codes, caps[r]) >= task.counts[r] for r in rule.roles]
            caps[list(rule.roles)] *= np.all(holds, axis=0)[rule.codes]


def _apply_order_free(task: Task, caps: Ints) -> None:
    """Affinity and spread that no other pod of the gang can change are only filters on nodes."""
    rules, single = task.rules, task.counts.sum() == 1
    if not rules.near and not rules.even:
        return
    fixed = Rules(rules.conflicts)
    fixed.near = [near for near in rules.near if single or set(near.targets) <= set(near.owners)]
    fixed.near = [near for near in fixed.near if single or not near.targets or not near.unstarted]
    fixed.even = [even for even in rules.even if single or not even.targets]
    tracker, every_row = Tracker(fixed), np.arange(caps.shape[1])
    for r in range(len(caps)):
        caps[r] *= tracker.allowed(r, every_row)
    rules.near = [near for near in rules.near if not any(near is other for other in fixed.near)]
    rules.even = [even for even in rules.even if not any(even is other for other in fixed.even)]

    # Roles that wait for one another, with nothing to start from, can never be bound.
    waits = {
        r: near.targets for near in rules.near if near.unstarted for r in near.owners if r not in near.targets
    }
    while freed := [r for r, targets in waits.items() if any(s not in waits for s in targets)]:
        waits = {r: targets for r, targets in waits.items() if r not in freed}
    caps[list(waits)] = 0


def _apply_spread(task: Task, even: Even, caps: Ints) -> None:
    """No domain can end more than `skew` above the highest level to which the emptiest can be raised."""
    counted, level = even.codes != MISSING, 0
    if not even.from_zero and len(even.node_pods):
        room = np.bincount(even.codes[counted], caps[list(even.targets)].sum(axis=0)[counted])
        highest, pods = (even.node_pods + room).min(), task.counts[list(even.targets)].sum()
        level = int(even.node_pods.min())
        while level < highest and np.maximum(level + 1 - even.node_pods, 0).sum() <= pods:
            level += 1
    headroom = np.append(even.skew + level - even.node_pods, -1)
    caps[list(even.owners)] *= headroom[even.codes] >= 0
    if counting := tuple(r for r in even.owners if r in even.targets):
        task.limits.append(Limit(counting, even.key, even.codes, headroom.clip(0, task.counts.sum())))


def _contested(task: Task, rows: Ints) -> tuple[Ints, Ints]:
    """Need and free amounts of what two roles or more ask for, in the largest unit that divides the needs."""
    need, free = [], []
    resources = ((amounts, task.cluster.free(name)) for name, amounts in demands(task))
    for amounts, left in chain(resources, *(more.amounts() for more in (task.volumes, task.devices) if more)):
        if sum(map(bool, amounts)) > 1:
            unit = math.gcd(*amounts)
            total = sum(amount * len(role.ranks) for amount, role in zip(amounts, task.roles, strict=True))
            need.append([amount // unit for amount in amounts])
            free.append(left[rows].clip(0, min(total, LARGEST_AMOUNT)) // unit)
    for clique in cliques(task.rules.conflicts):
        if len(clique) > 1:
            need.append([int(r in clique) for r in range(len(task.roles))])
            free.append(np.ones(len(rows), np.int64))
    shape = len(need), len(task.roles)
    return np.array(need, np.int64).reshape(shape).T, np.array(free, np.int64).reshape(len(free), len(rows))
