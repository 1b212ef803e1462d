"""Words that the page and the terminal share."""

from muster.model.resources import PODS
from muster.view.usage import NodeUse, Use

MEANINGS = {
    Use.BATCH: "batch",
    Use.SERVICE: "service or system",
    Use.BOOKED: "booked",
    Use.PLANNED: "this plan",
    Use.HELD: "held for a waiting gang",
    Use.STRANDED: "stranded",
    Use.FREE: "free",
    Use.UNUSABLE: "cordoned or not ready",
}
_UNITS = {"cpu": (1000, "CPU"), "memory": (2**30, "GiB")}


def amounts(use: NodeUse) -> str:
    """What is requested of the node's CPU and memory."""
    sizes = use.node.allocatable
    found = [f"{_scaled(n, use.requested[n])} of {_with_unit(n, sizes[n])}" for n in _UNITS if n in sizes]
    return f"Requested: {', '.join(found)}" if found else ""


def shortage(use: NodeUse) -> str:
    """Why the node's GPUs are stranded."""
    name = use.short_of
    if name == PODS:
        return "no pod slot left"
    left = max(use.node.allocatable[name] - use.requested[name], 0)
    amount = _with_unit(name, left)
    return f"{amount} of memory left" if name == "memory" else f"{amount} left"


def _scaled(resource: str, amount: int) -> str:
    return f"{round(amount / _UNITS[resource][0], 1):,g}"


def _with_unit(resource: str, amount: int) -> str:
    return f"{_scaled(resource, amount)} {_UNITS[resource][1]}"
