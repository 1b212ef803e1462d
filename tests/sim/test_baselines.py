"""The models of the peers' rules."""

import numpy as np

from muster.sim.baselines import by_allocation, least_free, tiers_of
from tests.plan.harness import cases

# Block, rack and node are a letter each. The list is out of order on purpose.
ROOM = {"bt1": 4, "bt2": 1, "ar1": 2, "ar2": 2, "ar3": 2, "as1": 3, "bu1": 0}
BLOCK, RACK = 0, 1

TAS = {
    "unconstrained takes the least free node": (1, None, False, "bt2"),
    "that holds all of the pods": (3, None, False, "as1 as1 as1"),
    "or else the least free nodes in turn": (5, None, False, "ar1 ar1 ar2 ar2 bt2"),
    "the tightest rack that fits": (3, RACK, True, "as1 as1 as1"),
    "the roomiest nodes, and the tightest for the rest": (5, RACK, True, "bt1 bt1 bt1 bt1 bt2"),
    "a preference goes up a level": (7, RACK, False, "ar1 ar1 ar2 ar2 as1 as1 as1"),
    "a requirement does not": (7, RACK, True, ""),
    "nodes of all chosen racks compete": (10, BLOCK, False, "ar1 ar1 ar2 ar2 bt1 bt1 bt1 bt1 ar3 ar3"),
    "too many": (15, RACK, False, ""),
}


@cases("count, level, required, want", TAS)
def test_least_free(count, level, required, want):
    names = list(ROOM)
    tiers = tiers_of([tuple(name) for name in names])
    found = least_free(np.array(list(ROOM.values())), tiers, count, level, required=required)
    assert sorted(names[row] for row in found or ()) == sorted(want.split())


def test_the_scheduler_spreads_or_packs_one_pod_after_another():
    room, used, step = np.array([2, 4, 4]), np.array([0.5, 0.1, 0.0]), np.full(3, 0.2)
    assert by_allocation(room, used, step, 3, most=False, luck=np.zeros(3)) == [2, 1, 2]
    assert by_allocation(room, used, step, 3, most=True, luck=np.zeros(3)) == [0, 0, 1]
    assert by_allocation(room, used, step, 11, most=True, luck=np.zeros(3)) is None
