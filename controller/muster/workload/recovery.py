"""Finds the plan of a Workload that has one in the cluster but not in memory, as after a restart."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from muster.api import keys
from muster.api.keys import WorkloadClass
from muster.api.placement import PlacementSpec, PodSetPlacement
from muster.cache import checks
from muster.cache.pins import node_with_hostname
from muster.gangs import required
from muster.gangs.build import Unplannable, gang_of
from muster.gangs.fitting import confined, grown
from muster.gangs.shapes import ShapeMaker
from muster.gangs.updates import kept_selectors, pods_come_first
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.gang import Gang, PodSet
from muster.model.shape import PodShape
from muster.model.wishes import read_slices, read_topology_requests
from muster.model.workload import Workload
from muster.workload.books import Books
from muster.workload.info import Commitment, WorkloadInfo


def recover(books: Books, record: WorkloadInfo) -> bool:
    """True if a plan was found, and booked.

    The stored Placement is read once in a reservation; from then on memory is ahead of it.
    """
    turn = record.turn
    spec = turn.commitment.spec if turn.commitment else None
    if not turn.looked_for_placement:
        turn.looked_for_placement = True
        spec = _stored(books, record)
    # Whatever was planned, what an admitted Workload's check says is what its pods get.
    given = _given(books, record) if checks.is_admitted(record.workload) else None
    if given and not (spec and _agree(spec, given, kept_selectors(record.workload, record.checks[0]))):
        spec = given
    if spec is None or (turn.commitment and turn.commitment.spec is spec):
        return False
    books.commit(record, Commitment(spec, partial(_booked_gang, books, record, spec)))
    return True


def _stored(books: Books, record: WorkloadInfo) -> PlacementSpec | None:
    spec = books.placements.spec_of(record)
    if spec is None or spec.reservation != record.turn.reservation:
        return None
    sizes = [(each.name, each.count) for each in record.workload.pod_sets]
    whole = all(len(each.waves or each.nodes) == len(each.nodes) for each in spec.pod_sets)
    return spec if whole and sizes == [(each.name, len(each.nodes)) for each in spec.pod_sets] else None


def _given(books: Books, record: WorkloadInfo) -> PlacementSpec | None:
    """As much of a plan as the check's podSetUpdates tell. Pods and repairs fill in the slots' nodes."""
    workload, check = record.workload, record.checks[0]
    updates = {each["name"]: Fields(each) for each in checks.updates_of(workload, check)}
    labels = next(iter(updates.values()), Fields(None))["labels"]
    if checks.state_of(workload, check) != checks.State.READY or keys.PLAN_LABEL not in labels:
        return None
    pod_sets = []
    for each in workload.pod_sets:
        update = updates.get(each.name, Fields(None))
        selector = dict(update.labels("nodeSelector"))
        node = node_with_hostname(books.cluster, selector.get(keys.HOSTNAME, ""))
        pinned = keys.PIN_LABEL in update["labels"]
        pod_sets.append(
            PodSetPlacement(name=each.name, nodes=[node] * each.count, node_selector=selector, pinned=pinned)
        )
    is_service = labels.text(keys.CLASS_LABEL) == WorkloadClass.SERVICE
    return PlacementSpec(
        plan=labels.text(keys.PLAN_LABEL),
        reservation=record.turn.reservation,
        check=check,
        workload_class=WorkloadClass.SERVICE if is_service else WorkloadClass.BATCH,
        pod_sets=pod_sets,
    )


def _agree(spec: PlacementSpec, given: PlacementSpec, kept: Mapping[str, Mapping[str, str]]) -> bool:
    """Whether pods that are made as the check says can be those of `spec`."""
    sizes = [[(each.name, len(each.nodes)) for each in plan.pod_sets] for plan in (spec, given)]
    selected = all(kept.get(each.name, {}).items() <= each.node_selector.items() for each in spec.pod_sets)
    return spec.plan == given.plan and sizes[0] == sizes[1] and selected


def _booked_gang(books: Books, record: WorkloadInfo, spec: PlacementSpec) -> Gang:
    return confined(grown(_gang(books, record, spec), record.observed), spec)


def _gang(books: Books, record: WorkloadInfo, spec: PlacementSpec) -> Gang:
    workload, cache = record.workload, books.cache
    templates = {each.name: each.template for each in workload.pod_sets}
    pods = [pod.raw for pod in books.members.queued_for(workload)]
    if pods_come_first(workload):
        # Only the pods have the labels, and only the template has a spec that is not pinned.
        pods += [
            {**pod.raw, "spec": templates[pod.pod_set]["spec"].raw}
            for pod in books.pods_of(record, spec.plan)
            if pod.pod_set in templates
        ]
    try:
        return gang_of(workload, cache, pods, check=record.checks[0])
    except (InputError, Unplannable):
        # The policy or a flavor has changed since the plan was made. Its room must be held even so.
        shapes = ShapeMaker(workload, cache, {name: [] for name in templates}).shapes()
        return _unchecked_gang(workload, shapes)


def _unchecked_gang(workload: Workload, shapes: Mapping[str, tuple[PodShape, ...]]) -> Gang:
    """With the topology that it asks for, whether or not the policy still has those levels."""
    with suppress(InputError):
        notes = {each.name: required.annotations_of(each) for each in workload.pod_sets}
        pod_sets = tuple(
            PodSet(each.name, shapes[each.name], read_slices(notes[each.name], size, lambda _: ""))
            for each in workload.pod_sets
            for size in [max(1, each.count // each.groups)]
        )
        return Gang(
            workload.namespace,
            workload.name,
            pod_sets,
            topology_requests=read_topology_requests(notes, lambda _: ""),
        )
    return Gang(workload.namespace, workload.name, tuple(PodSet(*each) for each in shapes.items()))
