"""Plans everything in a dump that has no place yet, as one batch."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from muster.api.placement import HoldReason
from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.writes import Key
from muster.capacity.holds import Hold
from muster.capacity.largest import Largest, largest_gangs
from muster.model.fields import Json
from muster.model.gang import Gang
from muster.model.plan import Plan, Verdict
from muster.offline.drafts import PendingWorkload, drafts_of
from muster.offline.manifests import Manifests, blaming
from muster.offline.occupancy import Occupancy
from muster.offline.pending import Pending, pending_in
from muster.offline.purchases import Wanted, provision
from muster.offline.rounds import plan_drafts
from muster.offline.warnings import warnings_about
from muster.scheduling.admitted import AdmittedWorkloads
from muster.scheduling.batch import Clock
from muster.scheduling.postfilter import PostFilter

Override = Callable[[PlacementPolicySpec], PlacementPolicySpec]


@dataclass(frozen=True, slots=True)
class Move:
    workload: Key
    sources: list[str]
    targets: list[str]


@dataclass(frozen=True, slots=True)
class Answer:
    kind: str
    gang: Gang
    plan: Plan
    """Placed also if the gang starts once its victims have gone or its moves are made."""
    victims: tuple[Key, ...] = ()
    moves: list[Move] = field(default_factory=list)
    hold: Hold | None = None
    """The nodes that are held for a gang that is not placed."""


@dataclass(frozen=True, slots=True)
class Report:
    answers: list[Answer]
    seconds: float
    warnings: list[str]
    largest: list[Largest]
    """Before anything is placed."""
    wanted: list[Wanted]
    dump: Manifests
    holds: Mapping[Key, Hold]
    """Those that would be in force afterwards."""


def plan_objects(
    objects: Iterable[tuple[str, Json]], clock: Clock, override: Override = lambda p: p
) -> Report:
    """`objects` are each given with the place to name in an error. `clock` gives seconds since the epoch."""
    dump = Manifests(objects, clock())
    return plan_pending(dump, Occupancy(dump), pending_in(dump), clock, override)


def plan_pending(
    dump: Manifests,
    occupancy: Occupancy,
    batch: Iterable[Pending],
    clock: Clock,
    override: Override = lambda p: p,
) -> Report:
    """Plan only these. The dump is left as it was."""
    cache = dump.cache
    drafts: list[PendingWorkload] = []
    pendings = list(batch)
    for pending in pendings:
        with blaming(pending.item.place):
            drafts += drafts_of(dump, pending)
    requests = [replace(each.request, policy=override(each.request.policy)) for each in drafts]
    drafts = [replace(draft, request=request) for draft, request in zip(drafts, requests, strict=True)]
    started = clock()
    tenants = AdmittedWorkloads(cache, lambda: occupancy.tenants, dump.now)
    new_post_filter = partial(PostFilter, cache, tenants, occupancy.holds, dump.now, occupancy.moves_made)
    plans, post_filter = plan_drafts(dump, drafts, new_post_filter, clock)
    plans, wanted = provision(dump, requests, plans, post_filter.holds, clock)
    seconds = clock() - started
    answers = [_answer(dump, each, plan, post_filter) for each, plan in zip(drafts, plans, strict=True)]
    largest = largest_gangs(cache.cluster, cache.levels(cache.policy_for("")))
    return Report(
        answers,
        seconds,
        warnings_about(dump, [each.item for each in pendings]),
        largest,
        wanted,
        dump,
        post_filter.holds,
    )


def _answer(dump: Manifests, draft: PendingWorkload, plan: Plan, post_filter: PostFilter) -> Answer:
    gang = draft.request.gang
    if draft.is_unplanned:
        return Answer(draft.kind, gang, Plan(Verdict.UNDECIDED, draft.note))
    plan = replace(plan, reason="; ".join(filter(None, (plan.reason, draft.note))))
    hold = None if plan.placed else post_filter.holds.get(gang.key)
    if hold is None or not hold.victims:
        return Answer(draft.kind, gang, plan, hold=hold)
    plan = replace(hold.plan, reason=plan.reason, optimal=False)
    if hold.reason is HoldReason.PREEMPTING:
        return Answer(draft.kind, gang, plan, victims=tuple(hold.victims))
    running = dump.cache.cluster.node_pods
    moves = [
        Move(
            key,
            sorted({each.node for each in running.of_workload(*key)}),
            sorted(post_filter.holds[key].nodes),
        )
        for key in hold.victims
        if key in post_filter.holds
    ]
    return Answer(draft.kind, gang, plan, moves=moves)
