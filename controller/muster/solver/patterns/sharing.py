"""Shares out the cost of each victim among its nodes. Any way gives a bound, and the best has them agree."""

from collections.abc import Callable
from itertools import takewhile

import numpy as np

from muster.model.cluster import Floats, Ints
from muster.solver.patterns.clearings import Table

_STEPS = 30


def agreed(
    table: Table,
    prices: Floats,
    demand: Floats,
    respond: Callable[[Table, Floats], tuple[Ints, Floats]],
    seconds_left: Callable[[], float],
) -> tuple[Table, Floats]:
    """The table with new shares, and prices to go with it.

    `respond` gives the subset that each unit chooses, and the supply of all.
    """
    prices, wanted = prices.copy(), demand > 0
    for number in takewhile(lambda _: seconds_left() > 0, range(_STEPS)):
        (subsets, supply), step = respond(table, prices), 1.2 / (number + 1) ** 0.6
        table, short = table.shifted(subsets, step), 1 - supply[wanted] / demand[wanted]
        prices[wanted] *= np.exp(
            step * (0.1 * short).clip(-0.02, 0.02) + 0.1 * step * np.sign(short @ prices[wanted])
        )
    return table, prices
