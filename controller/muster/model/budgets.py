"""PodDisruptionBudgets."""

import math
import re
from collections.abc import Callable, Sequence

from muster.model.fields import Fields
from muster.model.node_pods import NodePod, NodePods
from muster.model.podrules import PodQuery
from muster.model.selectors import read_selector


def covered(budget: Fields, namespace: str, node_pods: NodePods) -> list[NodePod]:
    """The bound pods that the budget protects."""
    selected = node_pods.matching(PodQuery(read_selector(budget["spec"], "selector"), (namespace,)))
    return [pod for pod in selected if not pod.booked and not pod.terminating]


def remaining(budget: Fields, pods: Sequence[NodePod], is_leaving: Callable[[NodePod], bool]) -> int:
    """How many more of its covered `pods` may go. Its status knows of no eviction that is only decided."""
    return max(allowance(budget, len(pods)) - sum(map(is_leaving, pods)), 0)


def allowance(budget: Fields, running: int) -> int:
    """How many pods may go. A budget without a status, as written by hand, is worked out from `running`."""
    spec, status = budget["spec"], budget["status"]
    least, most = (_pods(spec, key, running) for key in ("minAvailable", "maxUnavailable"))
    if "disruptionsAllowed" in status:
        is_stale = status.integer("observedGeneration", 2**62) < budget["metadata"].integer("generation")
        # The status may still count pods that have just been deleted.
        spare = max(running - status.integer("desiredHealthy"), 0)
        return 0 if is_stale else min(status.integer("disruptionsAllowed"), spare)
    return max(running - (least or 0), 0) if most is None else most


def _pods(spec: Fields, key: str, running: int) -> int | None:
    if key not in spec:
        return None
    match = re.fullmatch(r"([0-9]{1,9})(%?)", spec.text(key))
    if match is None:
        raise spec.error(key, f"expected a number of pods or a percentage, found {spec.text(key)[:60]!r}")
    return math.ceil(int(match[1]) * running / 100) if match[2] else int(match[1])
