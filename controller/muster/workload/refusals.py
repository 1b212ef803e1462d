"""The nodes that a Workload's pods avoid, since kube-scheduler has refused their like there."""

from contextlib import suppress

from muster.cache.refusals import refusal_key
from muster.model.errors import InputError
from muster.model.workload import Workload
from muster.workload.state import ClusterState


def refusing_nodes(state: ClusterState, workload: Workload) -> dict[str, frozenset[str]]:
    """By podSet, for those that have any."""
    found = {}
    for pod_set in workload.pod_sets if state.refusals or state.cache.refusals else ():
        with suppress(InputError):  # whoever makes its gang says what is wrong
            key = refusal_key(workload.namespace, pod_set.template)
            times = [own.until for own in (state.cache.refusals.get(key), state.refusals.get(key)) if own]
            if nodes := frozenset(node for until in times for node in until if state.now < until[node]):
                found[pod_set.name] = nodes
    return found
