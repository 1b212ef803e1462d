"""Reads what a Workload's Placement and check say of it, as a new leader must."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from muster.api import keys
from muster.api.keys import WorkloadClass
from muster.api.placement import HoldReason, HoldSpec, PlacementSpec, PodSetPlacement
from muster.cache import checks
from muster.cache.cache import Cache
from muster.cache.checks import seconds_of
from muster.cache.pins import node_with_hostname
from muster.cache.snapshot import Snapshot
from muster.cache.writes import Key
from muster.capacity.assumed import AssumedPlacement
from muster.capacity.growth import with_due_slots
from muster.capacity.holds import Hold, read_hold
from muster.gangs import required, siblings, steps
from muster.gangs.build import Unplannable, gang_of
from muster.gangs.fitting import grown
from muster.gangs.shapes import ShapeMaker
from muster.gangs.updates import kept_selectors, pods_come_first
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.frozen import Labels
from muster.model.gang import Gang, PodSet
from muster.model.shape import PodShape
from muster.model.wishes import read_slices, read_topology_requests
from muster.model.workload import Workload
from muster.quota.assignments import FlavorAssigner
from muster.workload.info import History, PlanProblem, WorkloadInfo
from muster.workload.placements import has_slots_for, is_in_force, stored_for, with_victims_named


def recovered(cache: Cache, info: WorkloadInfo) -> WorkloadInfo:
    """The Workload with all that its Placement remembers. From then on the core is ahead of the Placement."""
    workload = info.workload
    if (spec := stored_for(cache, workload)) is None:
        return info
    is_current = is_in_force(spec, info)
    if is_current and has_slots_for(spec, workload):
        info = replace(info, assumed=AssumedPlacement(spec))
    with suppress(InputError):  # somebody has edited it
        observed, problems = Fields(spec.observed_requests), spec.problems or {}
        history = History(
            {name: observed.resources(name) for name in observed.raw},
            spec.broken_plans or 0,
            seconds_of(spec.stopped_at),
            tuple(map(seconds_of, spec.moved_at or ())),
        )
        since = {name: seconds_of(problems[name]) for name in PlanProblem if name in problems and is_current}
        protected_until = seconds_of(spec.protected_until) if is_current else 0.0
        info = replace(info, history=history, problems=since, protected_until=protected_until)
        if spec.hold and info.checks:
            info = replace(
                info, hold=_held(cache, info, with_victims_named(spec.hold, info.key, cache.workloads))
            )
    return info


def in_order_of_holds(cache: Cache) -> list[Key]:
    """All Workloads, for a new leader to meet in turn.

    Kueue's times are whole seconds, and ties go to the one seen first. The holds tell which that was.
    """

    def held(workload: Workload) -> float:
        hold = spec.hold if (spec := stored_for(cache, workload)) else None
        return hold.arrival or 0 if hold else math.inf

    return [workload.key for workload in sorted(cache.workloads.values(), key=held)]


def as_admitted(cache: Cache, info: WorkloadInfo, spec: PlacementSpec | None) -> PlacementSpec | None:
    """The plan of an admitted Workload. Whatever was planned, what its check says is what its pods get."""
    given = _given(cache, info)
    if given and not (spec and _agree(spec, given, kept_selectors(info.workload, info.checks[0]))):
        return given
    return spec


def gang_to_be(snapshot: Snapshot, info: WorkloadInfo, pods: list[Json]) -> Gang | None:
    """What it would be placed as, if it can be."""
    with suppress(InputError, Unplannable):
        return grown(gang_of(info.workload, snapshot, pods, check=info.checks[0]), info.history.observed)
    return None


def planned_gang(cache: Cache, info: WorkloadInfo) -> Gang:
    """The gang that its plan was made for."""
    if info.gang:
        return info.gang
    workload = info.workload
    templates = {pod_set.name: pod_set.template for pod_set in workload.pod_sets}
    pods = [pod.raw for pod in cache.pods.queued_for(workload)]
    if info.assumed and pods_come_first(workload):
        # Only the pods have the labels, and only the template has a spec that is not pinned.
        pods += [
            {**pod.raw, "spec": {**templates[pod.pod_set]["spec"].raw, **_volumes_of(pod.raw)}}
            for pod in cache.pods.planned_for(workload, info.assumed.spec.plan)
            if pod.pod_set in templates
        ]
    try:
        gang = gang_of(workload, cache, pods, check=info.checks[0])
    except (InputError, Unplannable):
        # The policy or a flavor has changed since the plan was made. Its room must be held even so.
        shapes = ShapeMaker(workload, cache, {name: [] for name in templates}).shapes()
        gang = replace(_unchecked_gang(workload, shapes), stages=steps.stages_of(workload, cache, shapes))
    return replace(gang, workload_class=info.assumed.spec.workload_class) if info.assumed else gang


def _volumes_of(pod: Json) -> Json:
    """The pods of one podSet can have different claims. Those of a bound pod are no longer known."""
    return {"volumes": pod["spec"].get("volumes")} if "spec" in pod else {}


def _held(cache: Cache, info: WorkloadInfo, spec: HoldSpec) -> Hold | None:
    """With the flavors and counts that it was made for. An older Placement leaves them to the reservation."""
    workload, assignment = info.workload, None if spec.reason is HoldReason.REPAIRING else info.assignment
    held, queue = {pod_set.name: pod_set for pod_set in spec.pod_sets}, cache.queues.queues.get(info.queue)
    if (
        queue
        and any(pod_set.flavors for pod_set in spec.pod_sets)
        and held.keys() == {p.name for p in workload.pod_sets}
    ):
        flavors = [Labels(held[pod_set.name].flavors or {}) for pod_set in workload.pod_sets]
        counts = [min(len(held[pod_set.name].nodes), pod_set.wanted_count) for pod_set in workload.pod_sets]
        stored = FlavorAssigner(workload, queue, cache.catalog).assignment(flavors, counts)
        if not (assignment and assignment.is_like(stored)):
            assignment, workload = stored, stored.given_to(workload)
    pods = [pod.raw for pod in cache.pods.queued_for(workload)]
    gang = gang_to_be(cache, replace(info, workload=workload), pods)
    return (
        read_hold(spec, with_due_slots(cache, workload, gang), info.position_at(), assignment)
        if gang
        else None
    )


def _given(cache: Cache, info: WorkloadInfo) -> PlacementSpec | None:
    """As much of a plan as the check's podSetUpdates tell. Pods and repairs fill in the slots' nodes."""
    workload, check = info.workload, info.checks[0]
    updates = {update["name"]: Fields(update) for update in checks.updates_of(workload, check)}
    labels = next(iter(updates.values()), Fields(None))["labels"]
    if checks.state_of(workload, check) != checks.State.READY or keys.PLAN_LABEL not in labels:
        return None
    pod_sets = []
    for pod_set in workload.pod_sets:
        update = updates.get(pod_set.name, Fields(None))
        selector = dict(update.labels("nodeSelector"))
        node = node_with_hostname(cache.cluster, selector.get(keys.HOSTNAME, ""))
        pinned = keys.PIN_LABEL in update["labels"]
        pod_sets.append(
            PodSetPlacement(
                name=pod_set.name, nodes=[node] * pod_set.count, node_selector=selector, pinned=pinned
            )
        )
    is_service = labels.text(keys.CLASS_LABEL) == WorkloadClass.SERVICE
    return PlacementSpec(
        plan=labels.text(keys.PLAN_LABEL),
        reservation=info.reservation,
        check=check,
        workload_class=WorkloadClass.SERVICE if is_service else WorkloadClass.BATCH,
        pod_sets=pod_sets,
    )


def _agree(spec: PlacementSpec, given: PlacementSpec, kept: Mapping[str, Mapping[str, str]]) -> bool:
    """Whether pods that are made as the check says can be those of `spec`."""
    sizes = [[(pod_set.name, len(pod_set.nodes)) for pod_set in plan.pod_sets] for plan in (spec, given)]
    selected = all(
        kept.get(pod_set.name, {}).items() <= pod_set.node_selector.items() for pod_set in spec.pod_sets
    )
    return spec.plan == given.plan and sizes[0] == sizes[1] and selected


def _unchecked_gang(workload: Workload, shapes: Mapping[str, tuple[PodShape, ...]]) -> Gang:
    """With the topology that it asks for, whether or not the policy still has those levels."""
    with suppress(InputError):
        notes = {pod_set.name: required.annotations_of(pod_set) for pod_set in workload.pod_sets}
        pod_sets = tuple(
            PodSet(pod_set.name, shapes[pod_set.name], read_slices(notes[pod_set.name], size, lambda _: ""))
            for pod_set in workload.pod_sets
            for size in [max(1, pod_set.count // pod_set.groups)]
        )
        return Gang(
            workload.namespace,
            workload.name,
            pod_sets,
            topology_requests=read_topology_requests(notes, lambda _: ""),
            gang_spreads=siblings.spreads_of(workload, notes, shapes, lambda _: ""),
        )
    return Gang(workload.namespace, workload.name, tuple(PodSet(*item) for item in shapes.items()))
