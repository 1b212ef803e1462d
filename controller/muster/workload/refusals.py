"""The nodes that a Workload's pods avoid, since kube-scheduler has refused their like there."""

from collections.abc import Container
from contextlib import suppress

from muster.cache.refusals import refusal_key
from muster.model.errors import InputError
from muster.model.workload import Workload
from muster.workload.state import ClusterState


def refusing_nodes(
    state: ClusterState, workload: Workload, pod_sets: Container[str] | None = None
) -> frozenset[str]:
    """For any of these podSets, or of all."""
    nodes: set[str] = set()
    for pod_set in workload.pod_sets if state.refusals or state.cache.refusals else ():
        if pod_sets is None or pod_set.name in pod_sets:
            with suppress(InputError):  # whoever makes its gang says what is wrong
                key = refusal_key(workload.namespace, pod_set.template)
                for refusal in (state.cache.refusals.get(key), state.refusals.get(key)):
                    if refusal:
                        nodes.update(node for node, until in refusal.until.items() if state.now < until)
    return frozenset(nodes)
