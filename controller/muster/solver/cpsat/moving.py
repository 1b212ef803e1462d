"""Adds to the choice of victims that each of their pods needs room on some node."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import product

from ortools.sat.python.cp_model import LinearExpr

from muster.model.cluster import Cluster
from muster.model.gang import Gang
from muster.model.victims import Victim
from muster.solver.cpsat.eviction import EvictionModel, Holdings

_MOST_PAIRS = 8000


def is_small(cluster: Cluster, victims: int) -> bool:
    return victims * len(cluster.rows) <= _MOST_PAIRS


def add_new_places(
    model: EvictionModel, cluster: Cluster, held: Holdings, gangs: Mapping[Victim, Gang]
) -> None:
    """It goes by requests alone, so it rules out no moves that would work."""
    loads: dict[tuple[int, str], list[LinearExpr]] = defaultdict(list)

    def free(row: int, name: str) -> int:
        return max(int(cluster.free(name)[row]), 0)

    def freed(row: int, name: str) -> dict[Victim, int]:
        return {victim: own[name] for victim, own in held.get(row, {}).items() if victim in model.evicts}

    for victim, goes in model.evicts.items():
        gang = gangs[victim]
        at_once = (shape.requests for slot, shape in gang.open_slots() if slot[0] in gang.every_stage[0])
        for requests, count in Counter(at_once).items():
            places = []
            for row in cluster.rows.values():
                if all(n <= free(row, name) + sum(freed(row, name).values()) for name, n in requests.items()):
                    places.append(pods := model.cp.new_int_var(0, count, ""))
                    for name, amount in requests.items():
                        loads[row, name].append(amount * pods)
            model.cp.add(LinearExpr.sum(places) == count * goes)
    task, nodes = model.problem.task, {row: node for node, row in enumerate(model.problem.rows.tolist())}
    for ((row, name), arriving), stage in product(loads.items(), task.stages):
        own = [
            role.shape.requests.get(name, 0) * model.pods[r, nodes[row]]
            for r, role in enumerate(task.roles)
            if stage[r] and (r, nodes.get(row)) in model.pods
        ]
        leaving = [amount * model.evicts[victim] for victim, amount in freed(row, name).items()]
        model.cp.add(LinearExpr.sum([*arriving, *own]) <= free(row, name) + LinearExpr.sum(leaving))
