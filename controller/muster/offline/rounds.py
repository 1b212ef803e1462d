"""Plans drafts in the order in which the controller would meet them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from muster.api import keys
from muster.capacity.holds import bookings_of
from muster.gangs import required
from muster.gangs.build import Unplannable, gang_of
from muster.model.errors import InputError
from muster.model.gang import Gang
from muster.model.node_pods import NodePod
from muster.model.plan import Plan, Verdict
from muster.model.workload import Workload
from muster.offline.drafts import PendingWorkload
from muster.offline.manifests import Manifests
from muster.offline.pending import is_admitted
from muster.scheduling.batch import Clock, Request, batch_order, plan_batch
from muster.scheduling.postfilter import PostFilter

_plan = plan_batch


def plan_drafts(
    dump: Manifests,
    drafts: Sequence[PendingWorkload],
    new_post_filter: Callable[[], PostFilter],
    clock: Clock,
) -> tuple[list[Plan], PostFilter]:
    """A plan for each draft, and the ladder with the holds afterwards. The extras of groups come last."""
    first = [i for i, draft in enumerate(drafts) if draft.minimum is None]
    plans, bookings, post_filter = _first_round(dump, [drafts[i] for i in first], new_post_filter, clock)
    found = dict(zip(first, plans, strict=True))
    planned = {drafts[i].request.gang.key: (drafts[i], plan) for i, plan in found.items()}
    extras: dict[int, Request] = {}
    for i, draft in enumerate(drafts):
        if draft.minimum is None:
            continue
        minimum, plan = planned.get(draft.minimum, (None, None))
        stored = dump.workloads.get(("Workload", *draft.minimum))
        if minimum and plan and _starts(minimum, plan, post_filter):
            hold = post_filter.holds.get(draft.minimum)
            nodes = (plan if plan.placed or not hold else hold.plan).nodes
            extras[i] = _within(dump, draft.request, minimum.request.gang, nodes)
        elif stored and is_admitted(dump, stored):
            extras[i] = _within_running(dump, draft.request, stored)
        else:
            verdict = plan.verdict if minimum and plan and not minimum.is_unplanned else Verdict.UNDECIDED
            found[i] = Plan(
                verdict, f"it waits until {draft.minimum[1]}, the minimum of its group, has started"
            )
    if extras:
        with dump.cache.cluster.hosting(bookings):
            found |= zip(extras, _plan(dump.cache, list(extras.values()), clock, post_filter), strict=True)
    return [found[i] for i in range(len(drafts))], post_filter


def _first_round(
    dump: Manifests,
    drafts: Sequence[PendingWorkload],
    new_post_filter: Callable[[], PostFilter],
    clock: Clock,
) -> tuple[list[Plan], list[NodePod], PostFilter]:
    """Of pods that are queued one by one and do not all fit, those that do still take their room."""
    requests, post_filter = [draft.request for draft in drafts], new_post_filter()
    plans = _plan(dump.cache, requests, clock, post_filter)
    order, in_part = batch_order(requests), {}
    for position, i in enumerate(order):
        if not drafts[i].is_pod_by_pod or _starts(drafts[i], plans[i], post_filter):
            continue
        with dump.cache.cluster.hosting(_bookings(requests, plans, order[:position])):
            count = _most_that_fit(dump, requests[i], post_filter, clock)
        if count:
            total = _size(requests[i].gang)
            note = f"its pods are queued one by one, and {count:,} of the {total:,} would start"
            in_part[i] = replace(plans[i], reason=f"{plans[i].reason}; {note}")
            requests[i], post_filter = _first_pods(requests[i], count), new_post_filter()
            plans = _plan(dump.cache, requests, clock, post_filter)
    return (
        [in_part.get(i, plan) for i, plan in enumerate(plans)],
        _bookings(requests, plans, order),
        post_filter,
    )


def _starts(draft: PendingWorkload, plan: Plan, post_filter: PostFilter) -> bool:
    hold = post_filter.holds.get(draft.request.gang.key)
    return not draft.is_unplanned and (plan.placed or bool(hold and hold.victims))


def _most_that_fit(dump: Manifests, request: Request, post_filter: PostFilter, clock: Clock) -> int:
    fitting, too_many = 0, _size(request.gang)
    with dump.cache.cluster.hosting(bookings_of(post_filter.against([request]))):
        while too_many - fitting > 1:
            middle = (fitting + too_many) // 2
            (plan,) = _plan(dump.cache, [_first_pods(request, middle)], clock)
            fitting, too_many = (middle, too_many) if plan.placed else (fitting, middle)
    return fitting


def _size(gang: Gang) -> int:
    return sum(len(pod_set.shapes) for pod_set in gang.pod_sets)


def _first_pods(request: Request, count: int) -> Request:
    later = (slot for slot, _ in islice(request.gang.open_slots(), count, None))
    return replace(request, gang=replace(request.gang, fixed_slots=dict.fromkeys(later)))


def _bookings(requests: Sequence[Request], plans: Sequence[Plan], among: Sequence[int]) -> list[NodePod]:
    return [
        pod
        for i in among
        if plans[i].placed
        for pod in plans[i].bookings(requests[i].gang, (PendingWorkload, i))
    ]


def _within_running(dump: Manifests, extra: Request, minimum: Workload) -> Request:
    pods = dump.cache.cluster.node_pods.of_workload(minimum.namespace, minimum.name)
    nodes = {
        pod_set.name: [pod.node for pod in pods if pod.shape.labels.get(keys.KUEUE_PODSET) == pod_set.name]
        for pod_set in minimum.pod_sets
    }
    try:
        return _within(dump, extra, gang_of(minimum, dump.cache), nodes)
    except (Unplannable, InputError):
        return extra


def _within(dump: Manifests, extra: Request, minimum: Gang, nodes: Mapping[str, Sequence[str]]) -> Request:
    """The extra pod, kept to the domains that its group requires of its role."""
    roles, levels = {pod_set.name for pod_set in extra.gang.pod_sets}, dump.cache.levels(extra.policy)
    selector: dict[str, str] = {}
    for rule in (*minimum.topology_requests, *extra.gang.topology_requests):
        if rule.required and roles & set(rule.pod_sets):
            names = (*rule.pod_sets, *nodes)  # a role that the minimum lacks keeps to the minimum's domain
            if node := next((node for name in names for node in nodes.get(name, ())), ""):
                selector |= required.domain_of(dump.cache.cluster, node, levels, rule.level)
    gang = extra.gang.reshaped(lambda shape: shape.narrowed(selector, "its group's required topology"))
    return replace(extra, gang=gang)
