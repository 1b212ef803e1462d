"""What each role's next pod does to the devices that can be taken in part, by row."""

from dataclasses import dataclass

import numpy as np

from muster.model.cluster import Floats
from muster.model.dra.fractions import usual_shares
from muster.solver.problem.arrays import Task
from muster.solver.problem.device_rules import devices_on

_MOST_SIZES = 12


@dataclass(frozen=True, slots=True)
class Fractions:
    """In devices. All but `usable` are by role and row, and are 0 for pods that take whole ones."""

    usable: Floats
    """What further shares could take of the devices that are partly used."""
    broken: Floats
    """Whole devices of which the pod takes a part."""
    taken: Floats
    """By how much it lowers the whole and the usable ones together."""
    lost: Floats
    """How much more no usual share will take."""
    tightness: Floats
    usual_pods: Floats
    """Of the commonest pods that take a part: CPU, memory, and their share of those pods."""

    def served(self, compute: Floats) -> Floats:
        """For each column of CPU and memory, the share of those pods that it suffices for."""
        cpu, memory, weights = self.usual_pods
        share: Floats = weights @ ((compute[0] >= cpu[:, None]) & (compute[1] >= memory[:, None]))
        return share.round(6)


def fractions_of(task: Task) -> Fractions | None:
    """None if no device can be taken in part."""
    cluster = task.cluster
    if not cluster.devices.has_fractions:
        return None
    usual = usual_shares(cluster.devices.shares)
    nodes = devices_on(cluster, np.ones(len(cluster.nodes), bool))
    before = np.array([node.rests(None, usual) for node in nodes]).T
    changes = np.zeros((len(task.roles), *before.shape))
    for r, role in enumerate(task.roles):
        if not role.shape.accelerators and (demand := cluster.devices.demand_of(role.shape)):
            changes[r] = np.array([node.rests(demand, usual) for node in nodes]).T - before
    broken, usable, lost, tightness = changes.swapaxes(0, 1)
    seen = sorted((pods, *size[:2]) for size, pods in cluster.node_pods.demand.sharers.items())[-_MOST_SIZES:]
    pods, cpu, memory = np.array(seen, float).reshape(-1, 3).T
    usual_pods = np.array([cpu, memory, pods / max(pods.sum(), 1)])
    return Fractions(before[1], broken, broken - usable, lost, tightness, usual_pods)
