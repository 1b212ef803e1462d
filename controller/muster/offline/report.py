"""Submits all in the files that has no place yet, and reads what the core has decided for it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from muster.api.placement import HoldReason
from muster.api.provisioning import Provisioning
from muster.cache.writes import Key
from muster.capacity.holds import Hold
from muster.capacity.largest import Largest, largest_gangs
from muster.gangs.build import with_shapes
from muster.model.cluster import Cluster
from muster.model.fields import Json
from muster.model.gang import Gang
from muster.model.plan import Plan, Verdict
from muster.offline.drafts import PendingWorkload, drafts_of
from muster.offline.dry_run import DryRun
from muster.offline.manifests import Manifests, blaming
from muster.offline.pending import Pending, pending_in
from muster.offline.warnings import warnings_about
from muster.podgroups.topology import required_domains
from muster.provisioning.choice import NodeChoice
from muster.scheduling.requests import Clock
from muster.workload import waiting
from muster.workload.phase import Phase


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
    key: Key | None = None
    """Its Workload in the core, if it came to be submitted."""
    victims: tuple[Key, ...] = ()
    moves: list[Move] = field(default_factory=list)
    hold: Hold | None = None
    """The nodes that are held for a gang that is not placed."""


@dataclass(frozen=True, slots=True)
class Wanted:
    """The nodes that one policy's gangs wait for."""

    policy: str
    settings: Provisioning
    choice: NodeChoice
    workloads: list[Key]


@dataclass(frozen=True, slots=True)
class Report:
    answers: list[Answer]
    seconds: float
    warnings: list[str]
    largest: list[Largest]
    """Before anything is placed."""
    wanted: list[Wanted]
    run: DryRun
    before: Cluster


def plan_objects(
    objects: Iterable[tuple[str, Json]], clock: Clock, settings: Mapping[str, Json] | None = None
) -> Report:
    """`objects` are each given with the place to name in an error. `clock` gives seconds since the epoch."""
    manifests = Manifests(objects, clock(), is_lean=True)
    run, cache, batch = DryRun(manifests, settings), manifests.cache, list(pending_in(manifests))
    drafts, before = drafts_in(manifests, batch), cache.cluster.snapshot()
    started = clock()
    answers = answers_for(run, drafts, clock)
    seconds, names = clock() - started, {answer.key: answer.gang.key for answer in answers}
    wanted = [
        Wanted(
            cache.policy_name(run.state.workloads[task.gangs[0].key].checks[0]),
            task.policy.provisioning,
            choice,
            [names.get(key, key) for key in choice.waiting],
        )
        for task, choice in run.choices
        if choice.waiting
    ]
    warnings = warnings_about(manifests, [pending.item for pending in batch])
    largest = largest_gangs(before, cache.levels(cache.policy_for("")))
    return Report(answers, seconds, warnings, largest, wanted, run, before)


def drafts_in(manifests: Manifests, batch: Iterable[Pending]) -> list[PendingWorkload]:
    drafts = []
    for pending in batch:
        with blaming(pending.item.place):
            drafts += drafts_of(manifests, pending)
    return drafts


def answers_for(run: DryRun, drafts: Sequence[PendingWorkload], clock: Clock) -> list[Answer]:
    """An answer for each draft. They are one batch, and the extra pods of groups a second."""
    queue = [draft for draft in drafts if draft.workload and not draft.extra_of]
    queue.sort(key=lambda draft: (-draft.gang.priority, draft.gang.created))
    submitted = dict(zip(queue, run.submit(queue, clock), strict=True))
    in_part: dict[PendingWorkload, Plan] = {}
    for position, draft in enumerate(queue):
        if (
            draft.is_pod_by_pod
            and _size(draft) > 1
            and not (plan := _read(run, draft, submitted[draft]).plan).placed
        ):
            later = queue[position + 1 :]
            run.withdraw({submitted[other] for other in (draft, *later)})
            count = _start_some(run, draft, clock)
            rest = [_pods(draft, count, _size(draft)), *later]
            submitted.update(zip((draft, *later), run.submit(rest, clock), strict=True))
            if count:
                note = f"its pods are queued one by one, and {count:,} of the {_size(draft):,} would start"
                in_part[draft] = replace(plan, reason=f"{plan.reason}; {note}")

    minimums = {
        draft.gang.key: _read(run, draft, submitted.get(draft)) for draft in drafts if not draft.extra_of
    }
    extras = {draft: extra for draft in drafts if (extra := _beside_minimum(run, draft, minimums))}
    submitted.update(zip(extras, run.submit(list(extras.values()), clock), strict=True))
    decided = {draft: _read(run, draft, submitted.get(draft)) for draft in drafts}
    run.order_nodes(clock)  # only now, since a short hold may end in the time that this takes

    def answer(draft: PendingWorkload) -> Answer:
        found = decided[draft]
        if draft.workload and draft.extra_of and draft not in extras:
            _, key = draft.extra_of
            verdict = minimums[key].plan.verdict if key in minimums else Verdict.UNDECIDED
            reason = f"it waits until {key[1]}, the minimum of its group, has started"
            return replace(found, plan=Plan(verdict, reason))
        return replace(found, plan=_with_nodes_ordered(run, found.key, in_part.get(draft, found.plan)))

    return list(map(answer, drafts))


def _read(run: DryRun, draft: PendingWorkload, key: Key | None) -> Answer:
    """What the core has booked or holds for the draft's Workload, or why it waits."""
    if key is None:
        return Answer(draft.kind, draft.gang, Plan(Verdict.UNDECIDED, draft.note))
    state, info = run.state, run.state.workloads[key]
    if info.assumed:
        plan = run.plans.get(key) or replace(info.assumed.plan, optimal=info.assumed.spec.optimal)
        waves = {name: plan.waves.get(name) or (0,) * len(nodes) for name, nodes in plan.nodes.items()}
        plan = replace(plan, waves=waves)
    elif info.wait:
        plan = Plan(Verdict.UNDECIDED, info.wait.reason) if info.wait.is_fault else info.wait.attempt.plan
    elif info.verdict and info.phase is Phase.PASS_THROUGH:
        plan = run.plans[key]
        passing = info.verdict.message.replace("Passed", "it would pass", 1)
        verdict = Verdict.UNDECIDED if plan.placed else plan.verdict
        plan = Plan(verdict, waiting.told(plan.reason, passing, hopeful=True))
    else:
        plan = Plan(Verdict.UNDECIDED, "its plan does not hold beside the others, and would be made again")
    plan = replace(plan, reason="; ".join(filter(None, (plan.reason, draft.note))))
    answer, hold = Answer(draft.kind, draft.gang, plan, key), info.hold
    if hold is None or not hold.victims:
        return replace(answer, hold=hold)
    answer = replace(answer, plan=replace(hold.plan, reason=plan.reason, optimal=False))
    if hold.reason is HoldReason.PREEMPTING:
        return replace(answer, victims=tuple(hold.victims))
    running = state.cluster.node_pods
    moves = [
        Move(
            moved, sorted({pod.node for pod in running.of_workload(*moved)}), sorted(state.holds[moved].nodes)
        )
        for moved in hold.victims
        if moved in state.holds
    ]
    return replace(answer, moves=moves)


def _with_nodes_ordered(run: DryRun, key: Key | None, plan: Plan) -> Plan:
    status = run.state.provisioning.get(run.state.workloads[key].reservation) if key else None
    return (
        replace(plan, reason=waiting.told(plan.reason, status.text, hopeful=status.hopeful))
        if status
        else plan
    )


def _start_some(run: DryRun, draft: PendingWorkload, clock: Clock) -> int:
    """Submits its pods in ever smaller runs, until not even one starts. Returns how many do."""
    started, step = 0, _size(draft) // 2
    while step := min(step, _size(draft) - started - 1):
        part = _pods(draft, started, started + step)
        part = replace(part, gang=replace(part.gang, name=f"{part.gang.name}-{started}"))
        [key] = run.submit([part], clock)
        if _read(run, part, key).plan.placed:
            started += step
        else:
            run.withdraw([key])
            step //= 2
    return started


def _size(draft: PendingWorkload) -> int:
    return sum(len(pod_set.shapes) for pod_set in draft.gang.pod_sets)


def _pods(draft: PendingWorkload, first: int, end: int) -> PendingWorkload:
    slots = list(islice(draft.gang.open_slots(), first, end))
    shapes = {
        pod_set.name: tuple(shape for (name, _), shape in slots if name == pod_set.name)
        for pod_set in draft.gang.pod_sets
    }
    return replace(draft, gang=with_shapes(draft.gang, shapes))


def _beside_minimum(
    run: DryRun, draft: PendingWorkload, answers: Mapping[Key, Answer]
) -> PendingWorkload | None:
    """An extra pod, kept to the domains that its group requires. None unless its minimum starts or runs."""
    if not (draft.workload and draft.extra_of):
        return None
    pod, key = draft.extra_of
    minimum = run.state.workloads.get(key)
    if not (
        minimum
        and (answers[key].plan.placed if key in answers else "Admitted" in minimum.workload.conditions)
    ):
        return None
    selector = required_domains(pod, minimum.workload, run.state)
    gang = draft.gang.reshaped(lambda shape: shape.narrowed(selector, "its group's required topology"))
    return replace(draft, gang=gang)
