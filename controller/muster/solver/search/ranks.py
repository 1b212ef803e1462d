"""Turns counts per role and node into a node and a wave for each rank."""

import numpy as np

from muster.model.plan import Plan, Verdict
from muster.solver.heuristics.order import binding_order, device_waves, volume_waves, waves_of
from muster.solver.problem.arrays import Assignment, Task
from muster.solver.problem.topology import domains_of


def plans_of(task: Task, assignment: Assignment) -> list[Plan]:
    """One plan for each gang. Ranks follow the topology's order, so neighbours share domains."""
    nodes = [
        {
            p.name: [gang.fixed_slots.get((p.name, rank)) or "" for rank in range(len(p.shapes))]
            for p in gang.pod_sets
        }
        for gang in task.gangs
    ]
    waves = [{p.name: [0] * len(p.shapes) for p in gang.pod_sets} for gang in task.gangs]
    due = waves_of(task, binding_order(task, assignment).steps or [])
    for step, wave in ((volume_waves(task, assignment) or {}) | device_waves(task, assignment)).items():
        due[step] = [wave] * len(task.roles[step[0]].ranks)
    for r, role in enumerate(task.roles):
        rows = np.repeat(assignment.rows, assignment.counts[r])
        layers = [domains_of(task.cluster, task.topology, layer.level)[rows] for layer in role.slices]
        rows = rows[np.lexsort((task.topology.tiers[-1][rows], *layers[::-1]))]
        for rank, row in zip(role.ranks, rows.tolist(), strict=True):
            nodes[role.gang][role.pod_set][rank] = task.cluster.at(row).name
            if (r, row) in due:
                waves[role.gang][role.pod_set][rank] = due[r, row].pop(0)
    return [
        Plan(
            Verdict.PLACED,
            nodes={name: tuple(nodes) for name, nodes in own_nodes.items()},
            waves={name: tuple(waves) for name, waves in own_waves.items()},
        )
        for own_nodes, own_waves in zip(nodes, waves, strict=True)
    ]
