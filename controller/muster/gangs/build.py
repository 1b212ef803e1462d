"""Turns a Workload into the gang that the solver places."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.snapshot import Snapshot
from muster.classify import class_of_object
from muster.gangs import devices, known_levels, placers, required, siblings, steps, tas
from muster.gangs.placers import HeldBack, Unplannable
from muster.gangs.shapes import ShapeMaker
from muster.model import operators
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.gang import MOST_PODS, Gang, PodSet, TopologyRequest
from muster.model.podrules import PodQuery
from muster.model.selectors import Selector
from muster.model.shape import PodShape
from muster.model.wishes import read_slices, read_topology_requests
from muster.model.workload import Workload

__all__ = ["HeldBack", "Unplannable", "gang_of", "our_check", "read_gang", "with_shapes"]

_APP_LABELS = ("app", "app.kubernetes.io/name", "app.kubernetes.io/instance", "app.kubernetes.io/component")
_OWN_LABEL_PREFIXES = ("kueue.x-k8s.io/", "muster.dev/", "statefulset.kubernetes.io/", "apps.kubernetes.io/")


def our_check(workload: Workload, snapshot: Snapshot) -> str:
    """The name of Muster's check on the Workload, or ""."""
    return next((name for name in workload.checks if snapshot.is_ours(name)), "")


def gang_of(
    workload: Workload, snapshot: Snapshot, pods: Sequence[Json] = (), *, check: str | None = None
) -> Gang:
    """The gang of a Workload. `pods` are those that existed before it, as in a pod group.

    Each podSet has `count` shapes, however many are still due. `check` picks the policy. On a flavor
    with a Topology the shapes may go to any of its nodes, and `assignments` has what Kueue has chosen.
    Raises Unplannable if it passes through, and InputError if it must wait.
    """
    if predict := snapshot.predicted.get(workload.key):
        return predict(workload)
    return read_gang(workload, snapshot, pods, check=check)


def read_gang(
    workload: Workload, snapshot: Snapshot, pods: Sequence[Json] = (), *, check: str | None = None
) -> Gang:
    """As `gang_of`, whatever has been predicted under the Workload's name."""
    placers.leave_to_others(workload, snapshot)
    try:
        return _checked_gang(
            workload, snapshot, pods, our_check(workload, snapshot) if check is None else check
        )
    except InputError as error:
        if placers.kueue_suffices(workload, snapshot, pods):
            raise Unplannable(placers.stands(str(error))) from None
        raise


def _checked_gang(workload: Workload, snapshot: Snapshot, pods: Sequence[Json], check: str) -> Gang:
    members = {pod_set.name: placers.members_of(workload, pod_set, pods) for pod_set in workload.pod_sets}
    notes = {
        pod_set.name: required.annotations_of(pod_set, members[pod_set.name]) for pod_set in workload.pod_sets
    }
    unmodelled, assignments = placers.why_unmodelled(workload, snapshot), tas.assignments_of(workload)
    is_rewritable, is_admitted = tas.is_rewritable(workload, assignments), "Admitted" in workload.conditions
    if not any(placers.needs_muster(pod_set, notes[pod_set.name], snapshot) for pod_set in workload.pod_sets):
        if placers.is_placed_by_kueue(workload, snapshot) and (
            unmodelled or not (is_rewritable or is_admitted)
        ):
            raise Unplannable(placers.stands(unmodelled or "Muster cannot change it for this Workload"))
        if unmodelled:
            raise Unplannable(unmodelled)
    policy = tas.policy_on(workload, snapshot, snapshot.policy_for(check))
    gang = tas.within_topology(_gang(workload, snapshot, policy, pods, members, notes), workload, snapshot)
    if not is_admitted:
        gang = replace(gang, assignments=assignments) if is_rewritable else tas.as_assigned(gang, assignments)
    if unmodelled:
        raise placers.without_plan(unmodelled, gang, snapshot.cluster, snapshot.levels(policy))
    gang = devices.within_cliques(gang, snapshot.cluster)
    if workload.checks and not is_admitted:
        placers.check_reachable(workload, gang, members, snapshot)
    return gang


def _gang(
    workload: Workload,
    snapshot: Snapshot,
    policy: PlacementPolicySpec,
    pods: Sequence[Json],
    members: Mapping[str, list[Fields]],
    notes: Mapping[str, Fields],
) -> Gang:
    names = [pod_set.name for pod_set in workload.pod_sets]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two podSets are called {twice[0]}")
    if (total := sum(pod_set.count for pod_set in workload.pod_sets)) > MOST_PODS:
        raise InputError(f"it has {total:,} pods; the limit for one workload is {MOST_PODS:,}")

    has_kueues_levels = any(
        placers.has_kueue_topology(pod_set, snapshot) or tas.topology_levels(pod_set.flavors, snapshot)
        for pod_set in workload.pod_sets
    )
    level_check = known_levels.level_check(snapshot, policy, any_label=has_kueues_levels)
    shapes = ShapeMaker(workload, snapshot, members).shapes()
    kinds = {owner.kind for owner in workload.owners}
    child_jobs = bool(kinds & {"JobSet", "TrainJob"})
    pod_sets = tuple(
        PodSet(
            pod_set.name,
            shapes[pod_set.name],
            read_slices(
                notes[pod_set.name],
                max(1, pod_set.count // pod_set.groups) if child_jobs else None,
                level_check,
            ),
        )
        for pod_set in workload.pod_sets
    )
    # A LeaderWorkerSet sends its workers to the domain of their exclusive leader.
    exclusive = {operators.group_exclusive_key(Fields(pod)) for pod in pods} - {""}
    first = next((pod_set.shapes[0] for pod_set in pod_sets if pod_set.shapes), PodShape())
    return Gang(
        namespace=workload.namespace,
        name=workload.name,
        pod_sets=pod_sets,
        workload_class=class_of_object(pods[0] if pods else workload.raw),
        topology_requests=read_topology_requests(notes, level_check)
        + tuple(TopologyRequest(tuple(names), k) for k in exclusive),
        priority=workload.priority,
        created=workload.created,
        siblings=_siblings(first),
        one_replica="LeaderWorkerSet" in kinds,
        stages=steps.stages_of(workload, snapshot, shapes),
        gang_spreads=siblings.spreads_of(workload, notes, shapes, level_check),
    )


def with_shapes(gang: Gang, shapes: dict[str, tuple[PodShape, ...]]) -> Gang:
    """The gang with other shapes for the named podSets."""
    return replace(
        gang, pod_sets=tuple(replace(p, shapes=shapes.get(p.name, p.shapes)) for p in gang.pod_sets)
    )


def _siblings(shape: PodShape) -> PodQuery | None:
    """A ReplicaSet's pods share all their labels. Bare pods that are replicas share their app's."""
    labels = {key: value for key, value in shape.labels.items() if not key.startswith(_OWN_LABEL_PREFIXES)}
    if "pod-template-hash" not in labels:
        labels = {key: labels[key] for key in _APP_LABELS if key in labels} or labels
    return PodQuery(Selector.of(labels), (shape.namespace,)) if labels else None
