"""A plan that holds room, whether or not its Placement says so yet."""

from dataclasses import dataclass, field
from functools import cached_property

from muster.api.placement import PlacementSpec
from muster.cache.cache import Cache
from muster.capacity.slots import SlotAssignment, assign_slots
from muster.gangs.unpinned import is_left_unpinned
from muster.gangs.updates import kept_selectors, still_shared
from muster.model.plan import Plan, Verdict
from muster.model.workload import Workload


@dataclass(frozen=True, eq=False)
class AssumedPlacement:
    spec: PlacementSpec
    slots: SlotAssignment = field(default_factory=SlotAssignment)

    @cached_property
    def plan(self) -> Plan:
        pod_sets = self.spec.pod_sets
        nodes = {pod_set.name: tuple(pod_set.nodes) for pod_set in pod_sets}
        waves = {pod_set.name: tuple(pod_set.waves or ()) for pod_set in pod_sets}
        return Plan(Verdict.PLACED, "", nodes, waves, pinnable=not any(map(is_left_unpinned, pod_sets)))


def assume(
    cache: Cache, workload: Workload, check: str, spec: PlacementSpec, moved: Plan | None = None
) -> AssumedPlacement:
    """Matches the plan's pods to its slots, on the `moved` nodes if given. A slot follows its pod's node."""

    def is_lost(name: str) -> bool:
        node = cache.cluster.node(name)
        return node is None or not node.usable

    before, pods = AssumedPlacement(spec).plan, cache.pods.planned_for(workload, spec.plan)
    slots = assign_slots(workload, (moved or before).nodes, pods, cache.pods.location, is_lost)
    if (plan := slots.applied_to(moved or before)) != before:
        pod_sets = []
        for pod_set in spec.pod_sets:
            waves = list(plan.waves.get(pod_set.name, ()))
            changes = {"nodes": list(plan.nodes[pod_set.name]), "waves": waves if any(waves) else None}
            pod_sets.append(pod_set.model_copy(update=changes))
        spec = spec.model_copy(update={"pod_sets": pod_sets})
        spec = still_shared(cache.cluster, spec, kept_selectors(workload, check))
    return AssumedPlacement(spec, slots)
