"""Plans with pods that Muster cannot pin. Their room is booked, and another chooses their nodes."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from muster.api import keys
from muster.api.placement import PodSetPlacement
from muster.gangs import elastic, required
from muster.model.cluster import Cluster
from muster.model.gang import Gang, TopologyRequest
from muster.model.levels import Levels
from muster.model.plan import Plan, Verdict
from muster.model.workload import Workload
from muster.solver.solve import FIRST_FIT, UNSURE_OF_DEVICES


def is_left_unpinned(placed: PodSetPlacement) -> bool:
    """Whether kube-scheduler, or Kueue's topology assignment, decides which node each of its pods gets."""
    return not placed.pinned and keys.HOSTNAME not in placed.node_selector


def within_reach(
    laid_out: Sequence[PodSetPlacement],
    workload: Workload,
    ungated: Collection[str],
    cluster: Cluster,
    gang: Gang,
    plan: Plan,
    levels: Levels,
) -> list[PodSetPlacement]:
    """The podSets with only the pins and selectors that their pods can take.

    The `ungated` podSets have pods that exist without Muster's gate.
    """
    rules = tuple(rule for rule in gang.topology_requests if not _is_kept_by_kueue(rule, workload))
    domains = required.selectors(cluster, replace(gang, topology_requests=rules), plan, levels)
    by_kueue = {pod_set.name for pod_set in workload.pod_sets if pod_set.is_placed_by_kueue}

    def adjusted(placed: PodSetPlacement) -> PodSetPlacement:
        needed = domains[placed.name]
        if placed.name in by_kueue or not plan.pinnable:
            changes = {"pinned": False, "node_selector": needed}
        elif placed.name in ungated:
            changes = {"pinned": False, "node_selector": placed.node_selector | needed}
        elif elastic.is_elastic(workload):  # the pods of later slices get this selector too
            changes = {"pinned": True, "node_selector": needed}
        else:
            changes = {}
        return placed.model_copy(update=changes)

    return [adjusted(placed) for placed in laid_out]


def _is_kept_by_kueue(rule: TopologyRequest, workload: Workload) -> bool:
    """If so, a nodeSelector would only narrow Kueue's choice of a node to replace a failed one."""
    asked = [
        pod_set.requested_topology() if pod_set.is_placed_by_kueue else {}
        for pod_set in workload.pod_sets
        if pod_set.name in rule.pod_sets
    ]
    groups = {wishes.get(keys.PODSET_GROUP) for wishes in asked}
    is_one_group = len(asked) == 1 or (len(groups) == 1 and None not in groups)
    return is_one_group and all(wishes.get(keys.REQUIRED_TOPOLOGY) == rule.level for wishes in asked)


def unless_confined(plan: Plan, gang: Gang) -> Plan:
    """The solver's answer, unless it does without pins and only pins would keep a required topology."""
    if plan.pinnable or not (levels := required.levels_of(gang)):
        return plan
    if plan.reason == UNSURE_OF_DEVICES:
        return Plan(
            Verdict.NO_FIT, f"only pins would keep its pods to the required {levels[0]}, and {FIRST_FIT}"
        )
    return Plan(
        Verdict.NO_FIT,
        f"only pins would keep its pods to the required {levels[0]}, and by the minDomains of its spread "
        "constraint kube-scheduler would refuse pinned pods; set nodeAffinityPolicy: Ignore there",
    )


def as_planned(plan: Plan, pod_sets: Sequence[PodSetPlacement]) -> Plan:
    """The plan for the verifier, which holds only pinned pods to the limit that `minDomains` sets."""
    return replace(plan, pinnable=not any(map(is_left_unpinned, pod_sets)))
