"""The soft score, which chooses among placements that are equally tight or equally well spread. Lower wins.

docs/reference/placement.md lists the penalties by their strength at the default weights, on one node.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from muster.api.keys import WorkloadClass
from muster.model.cluster import Cluster, Floats, Ints, Mask
from muster.model.devices import has_nvlink
from muster.model.resources import is_accelerator
from muster.solver.problem import columns
from muster.solver.problem.arrays import Assignment, Task
from muster.solver.scoring.fractions import Fractions, fractions_of
from muster.solver.scoring.outlook import Outlook, contention
from muster.solver.scoring.preferences import Pull, preference_costs, pulls_of

_STATED_PREFERENCE = 40.0
# Workload fit.
_BATCH_BESIDE_SERVICE = 30.0
_NO_GPU_ON_GPU_NODE = 16.0
_NO_NVLINK = 2.0
_SEVERAL_PCIE_ROOTS = 1.0
_SERVICE_BESIDE_BATCH = 2.0
_GPUS_THAT_OTHERS_INSIST_ON = 1.0
# Resource balance.
_GPUS_CUT_OFF = 3.5
_RESTS_LACK_COMPUTE = 2.5
_USUAL_PODS_LACK_COMPUTE = 1.25
_GPUS_SHORT_OF_COMPUTE = 0.2
_LOPSIDED = 0.02
_SERVICE_ON_FULL_NODE = 1.0
# Topology.
_SERVICE_BREAKS_GPU_NODE = 8.0
_LEAVES_USELESS_REST = 4.0
_BREAKS_WHOLE_DEVICE = 2.0
_USUAL_PODS_LACK_GPUS = 1.25
_LOOSE_SHARE = 0.4
_ENDS_APART_ON_NODE = 0.4
_BREAKS_NODE = 0.1
_BREAKS_LARGEST_NODE = 0.2
_BREAKS_DOMAIN = 0.2
_ENDS_APART_IN_DOMAIN = 0.1
_ROOM_ON_NODE = 0.05
_ROOM_IN_DOMAIN = 0.01

_LEAST_COMPUTE_PER_GPU = 0.125
"""A GPU is cut off when its node has less than this part of one GPU's share of CPU or memory left."""


class Scorer:
    """Costs over the cluster's rows. A used node costs `opening`, its pods `per_pod`, and its leftovers."""

    def __init__(self, task: Task) -> None:
        self._task, self._cluster = task, task.cluster
        weights = task.settings.weights
        total = weights.resource_balance + weights.topology + weights.workload_fit or 1.0
        self._balance = weights.resource_balance / total
        self._topology = weights.topology / total
        self._fit = weights.workload_fit / total
        self._gpu_names = [name for name in self._cluster.resources if is_accelerator(name)]
        self._size = self._cluster.memo("sizes", lambda: self._amounts(Cluster.allocatable))
        self._free = self._amounts(Cluster.free)
        self._has_gpus = self._size[2] > 0
        self._scale = self._cluster.memo("scales", lambda: 1 / np.maximum(self._size, 1))
        shapes = [role.shape for role in task.roles]
        self._asks = np.array(
            [(s.requests.get("cpu", 0), s.requests.get("memory", 0), s.accelerators) for s in shapes], float
        ).T

    def costs(self, rows: Ints, counts: Ints) -> Floats:
        """What each row costs with these pods on it. `counts` is by role and row, or one column for all."""
        pods = (self.per_pod.take(rows, axis=1) * counts).sum(axis=0)
        return self.opening[rows] + pods + self._leftovers(rows, counts)

    def total(self, assignment: Assignment) -> float:
        between = sum(pull.cost(assignment) for pull in self.pulls) * _STATED_PREFERENCE
        return float(self.costs(assignment.rows, assignment.counts).sum()) + between

    def pull_weight(self, pull: Pull) -> float:
        return pull.weight * _STATED_PREFERENCE

    @cached_property
    def pulls(self) -> list[Pull]:
        """Stated preferences between the gang's own pods."""
        return pulls_of(self._task)

    @cached_property
    def opening(self) -> Floats:
        cluster, gpu_gang = self._cluster, self._asks[2].any()
        batch, services = (
            cluster.population(workload_class) > 0
            for workload_class in (WorkloadClass.BATCH, WorkloadClass.SERVICE)
        )
        whole = np.where(self._has_gpus, self._free[2] >= self._size[2], ~(batch | services))
        if self._task.spreads:
            breaks = whole & (self._size[2] > self._asks[2].max()) & gpu_gang
            return (self._fit * _SERVICE_BESIDE_BATCH) * batch + (
                self._topology * _SERVICE_BREAKS_GPU_NODE
            ) * breaks
        main = 2 if gpu_gang else 0
        room = self._free[main] / max(self._size[main].max(), 1)
        waste = cluster.memo("wholeness", self._worth_whole) * whole + _ROOM_ON_NODE * room
        if self._task.topology.levels:
            leaves = self._task.topology.tiers[-2]
            spare = np.bincount(leaves, room)
            untouched = np.bincount(leaves, ~whole) == 0
            waste += (_BREAKS_DOMAIN * untouched + _ROOM_IN_DOMAIN / max(spare.max(), 1e-9) * spare)[leaves]
        if (busy := self._task.settings.busy_for) is not None:
            waste += _ENDS_APART_ON_NODE * _ends_apart(busy)
            if self._task.topology.levels:
                leaves = self._task.topology.tiers[-2]
                np.maximum.at(longest := np.zeros(leaves.max() + 1), leaves, busy)
                waste += _ENDS_APART_IN_DOMAIN * _ends_apart(longest)[leaves]
        is_batch = self._task.gangs[0].workload_class is WorkloadClass.BATCH
        neighbours = _BATCH_BESIDE_SERVICE * services if is_batch else _SERVICE_BESIDE_BATCH * batch
        return self._fit * neighbours + self._topology * waste

    @cached_property
    def per_pod(self) -> Floats:
        cluster = self._cluster
        costs = np.zeros((len(self._task.roles), len(cluster.nodes)))
        for r, role in enumerate(self._task.roles):
            gpus = self._asks[2, r]
            if not gpus:
                costs[r] += (self._fit * _NO_GPU_ON_GPU_NODE) * self._has_gpus
            elif gpus > 1:
                slow = ~columns.flags(cluster, "nvlink", lambda node: has_nvlink(node.labels))
                scattered = cluster.memo("roots", self._gpus_per_root) < gpus
                costs[r] += self._fit * (_NO_NVLINK * slow + _SEVERAL_PCIE_ROOTS * scattered)
            for name in filter(role.shape.requests.get, self._gpu_names if not self._task.spreads else ()):
                costs[r] += (self._fit * _GPUS_THAT_OTHERS_INSIST_ON) * contention(cluster, name)
            if parts := self._fractions:
                spoilt = _BREAKS_WHOLE_DEVICE * parts.broken[r] + _LEAVES_USELESS_REST * parts.lost[r]
                costs[r] += self._topology * (spoilt - _LOOSE_SHARE * parts.tightness[r])
            costs[r] += _STATED_PREFERENCE * preference_costs(cluster, role.shape)
        return costs

    def _leftovers(self, rows: Ints, counts: Ints) -> Floats:
        scale, free = self._scale.take(rows, axis=1), self._free.take(rows, axis=1)
        after, broken = free - self._load(self._asks, counts), np.zeros((3, 1))
        cut_off = np.zeros(len(rows))
        if parts := self._fractions:
            usable, taken = parts.usable[rows], (parts.taken[:, rows] * counts).sum(axis=0)
            free[2], after[2] = free[2] + usable, (after[2] + usable - taken).clip(min=0).round(6)
            rests = usable + ((parts.broken - parts.taken)[:, rows] * counts).sum(axis=0)
            cut_off = (parts.served(free) - parts.served(after)) * rests.clip(min=0)
            broken = np.outer((0, 0, 1), (parts.broken[:, rows] * (counts > 0)).sum(axis=0))
        after *= scale
        if self._task.spreads:
            fullness = 1 - (after[0] + after[1] + after[2] * self._asks[2].any()) / (2 + self._asks[2].any())
            return (self._balance * _SERVICE_ON_FULL_NODE) * fullness
        reported = self._size[:2].take(rows, axis=1) > 0
        costs = self._balance * (
            _stranding(after, reported, scale[2])
            - _stranding(free * scale, reported, scale[2])
            + _RESTS_LACK_COMPUTE * cut_off
        )
        for outlook, asks in self._outlooks:
            lack_gpus, lack_compute = outlook.losses(rows, self._load(asks, counts) + broken)
            costs += (self._topology * _USUAL_PODS_LACK_GPUS) * lack_gpus
            costs += (self._balance * _USUAL_PODS_LACK_COMPUTE) * lack_compute
        return costs

    def _load(self, asks: Floats, counts: Ints) -> Floats:
        """By resource and row, what the pods take in the stage that takes most."""
        stages = self._task.stages
        load: Floats = asks @ counts if len(stages) == 1 else ((asks * stages[:, None]) @ counts).max(axis=0)
        return load

    @cached_property
    def _fractions(self) -> Fractions | None:
        return fractions_of(self._task)

    @cached_property
    def _outlooks(self) -> list[tuple[Outlook, Floats]]:
        """For each kind of accelerator in use that the gang may land beside, with what each role asks."""
        found = []
        for name in sorted(self._cluster.node_pods.demand.sizes):
            asked = [role.shape.requests.get(name, 0) for role in self._task.roles]
            if any(asked) or not self._asks[2].all():
                found.append((Outlook(self._cluster, name), np.array([*self._asks[:2], asked], float)))
        return found

    def _worth_whole(self) -> Floats:
        """The largest nodes are broken last: a pod that only they can take may not have been seen yet."""
        cpu, _, gpus = self._size / self._size.max(axis=1, keepdims=True).clip(min=1)
        return _BREAKS_NODE + _BREAKS_LARGEST_NODE * cpu * np.where(self._has_gpus, gpus, 1)

    def _amounts(self, read: Callable[[Cluster, str], Ints]) -> Floats:
        """CPU, memory and accelerators of all kinds, by row."""
        amounts = np.zeros((3, len(self._cluster.nodes)))
        amounts[0], amounts[1] = read(self._cluster, "cpu"), read(self._cluster, "memory")
        for name in self._gpu_names:
            amounts[2] += read(self._cluster, name)
        return np.maximum(amounts, 0, out=amounts)

    def _gpus_per_root(self) -> Ints:
        return np.array([self._cluster.gpus_per_root.get(n.name, 0) if n else 0 for n in self._cluster.nodes])


def _ends_apart(busy: Floats) -> Floats:
    """From 0 to 1. To outlast the others keeps their node busy. To end well before them only frees less."""
    return np.where(busy < 1, 1 - busy, (1 - 1 / busy.clip(min=1)) / 4)


def _stranding(left: Floats, reported: Mask, one_gpu: Floats) -> Floats:
    """How badly free CPU, memory and GPUs, as shares of the node's, match one another."""
    cpu, memory = np.where(reported, left[:2], 1.0)
    compute, gpus = np.minimum(cpu, memory), left[2]
    cut_off = (gpus > 0) & (compute < _LEAST_COMPUTE_PER_GPU * one_gpu)
    lopsided = _LOPSIDED * np.abs(cpu - memory) * (reported[0] & reported[1])
    return (
        _GPUS_CUT_OFF / 2 * cut_off * (1 + gpus)
        + _GPUS_SHORT_OF_COMPUTE * np.maximum(gpus - compute, 0)
        + lopsided
    )
