"""Submits all in the files that has no place yet, and reads what the core has decided for it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from muster.api.placement import HoldReason
from muster.api.provisioning import Provisioning
from muster.cache.checks import timestamp_or_none
from muster.cache.writes import Key
from muster.capacity.holds import Hold
from muster.capacity.largest import Largest, largest_gangs
from muster.gangs.build import with_shapes
from muster.model.cluster import Cluster
from muster.model.fields import Fields, Json
from muster.model.forecast import Forecast
from muster.model.gang import Gang
from muster.model.plan import Plan, Verdict
from muster.offline.drafts import PendingWorkload, drafts_of
from muster.offline.dry_run import DryRun
from muster.offline.manifests import ANY_FLAVOR, Manifests, blaming
from muster.offline.pending import Pending, pending_in
from muster.offline.warnings import warnings_about
from muster.podgroups.topology import required_domains
from muster.provisioning.choice import NodeChoice
from muster.scheduling.requests import Clock
from muster.workload import lifecycle, waiting
from muster.workload.info import Wait, WorkloadInfo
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
    is_cheapest: bool | None = None
    """Whether its victims, moves or held nodes are proved to cost least. None if it has none."""
    hold: Hold | None = None
    """The nodes that are held for a gang that is not placed."""
    flavors: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By podSet, those with which it starts or has nodes held. None unless its queue is in the files."""
    full_counts: Mapping[str, int] = field(default_factory=dict)
    """By podSet, the pods that it asks for."""
    forecast: Forecast | None = None
    """For one that has to wait."""

    @property
    def expected_start(self) -> str | None:
        return timestamp_or_none(self.forecast.expected_start) if self.forecast else None

    @property
    def latest_start(self) -> str | None:
        latest = self.forecast.latest_start if self.forecast else None
        return timestamp_or_none(math.ceil(latest)) if latest and math.isfinite(latest) else None

    def count(self, pod_set: str) -> int:
        """The pods that it starts with, which partial admission can make fewer than it asks for."""
        return len(self.plan.nodes.get(pod_set, ())) if self.plan.placed else self.full_counts[pod_set]

    def size(self, *pod_sets: str) -> str:
        """Such as `4` or `3 of 4`."""
        count, full = sum(map(self.count, pod_sets)), sum(self.full_counts[name] for name in pod_sets)
        return f"{count} of {full}" if count < full else str(count)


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
    in_part: dict[PendingWorkload, tuple[Plan, list[Answer]]] = {}
    for position, draft in enumerate(queue):
        if (
            draft.is_pod_by_pod
            and _size(draft) > 1
            and not (plan := _read(run, draft, submitted[draft]).plan).placed
        ):
            later = queue[position + 1 :]
            run.withdraw({submitted[other] for other in (draft, *later)})
            started = _start_some(run, draft, clock)
            rest = [_pods(draft, _pod_count(started), _size(draft)), *later]
            submitted.update(zip((draft, *later), run.submit(rest, clock), strict=True))
            if started:
                in_part[draft] = plan, started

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
        if draft in in_part:
            found = _pod_by_pod(found, *in_part[draft])
        return replace(found, plan=_with_nodes_ordered(run, found.key, found.plan))

    return list(map(answer, drafts))


def _read(run: DryRun, draft: PendingWorkload, key: Key | None) -> Answer:
    """What the core has booked or holds for the draft's Workload, or why it waits."""
    full = {pod_set.name: len(pod_set.shapes) for pod_set in draft.gang.pod_sets}
    if key is None or draft.workload is None:
        return Answer(draft.kind, draft.gang, Plan(draft.verdict, draft.note), full_counts=full)
    full |= {pod_set.name: pod_set.spec_count for pod_set in draft.workload.pod_sets if pod_set.spec_count}
    state, info = run.state, run.state.workloads[key]
    plan, hold = _plan_of(run, info), info.hold
    plan = replace(plan, reason="; ".join(filter(None, (plan.reason, draft.note))))
    assignment = info.assignment if info.assumed else hold.assignment if hold else None
    given = assignment.given_to(info.workload).pod_sets if assignment and draft.local_queue else ()
    flavors = {pod_set.name: pod_set.flavors for pod_set in given if ANY_FLAVOR not in pod_set.flavors}
    is_cheapest = hold.is_cheapest if hold and hold.reason is not HoldReason.NOMINATED else None
    answer = Answer(
        draft.kind, draft.gang, plan, key, is_cheapest=is_cheapest, flavors=flavors, full_counts=full
    )
    answer = replace(answer, forecast=None if info.assumed else state.forecasts.get(key))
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


def _plan_of(run: DryRun, info: WorkloadInfo) -> Plan:
    if info.assumed:
        plan = run.plans.get(info.key) or replace(info.assumed.plan, optimal=info.assumed.spec.optimal)
        waves = {name: plan.waves.get(name) or (0,) * len(nodes) for name, nodes in plan.nodes.items()}
        return replace(plan, waves=waves)
    if info.wait:
        return _unplaced(info, info.wait)
    if info.verdict and info.phase is Phase.PASS_THROUGH:
        plan = run.plans.get(info.key, Plan(Verdict.UNDECIDED))
        passing = info.verdict.message.replace("Passed", "it would pass", 1)
        verdict = Verdict.UNDECIDED if plan.placed else plan.verdict
        return Plan(verdict, waiting.told(plan.reason, passing, hopeful=True))
    for write in lifecycle.decide(run.state, info).writes if info.phase is Phase.PARKED else ():
        for check in Fields(write.body)["status"].each("admissionChecks")[:1]:
            return Plan(Verdict.UNDECIDED, check.text("message").replace("Parked: ", "it would wait: ", 1))
    return Plan(Verdict.UNDECIDED, "its plan does not hold beside the others, and would be made again")


def _unplaced(info: WorkloadInfo, wait: Wait) -> Plan:
    plan, nomination = wait.attempt.plan, wait.attempt.remedy.nomination
    if wait.is_fault:
        return Plan(Verdict.UNDECIDED, wait.reason)
    if nomination and nomination.by_kueue and not info.hold:
        return Plan(Verdict.UNDECIDED, "Kueue would preempt for its quota before Muster has found it room")
    return replace(plan, reason=f"No quota: {plan.reason}") if plan.lacks_quota else plan


def _pod_by_pod(rest: Answer, whole: Plan, started: Sequence[Answer]) -> Answer:
    """The answer for pods that do not fit as one gang. On several flavors they may yet all start."""
    if not rest.plan.placed:
        count, size = _pod_count(started), sum(rest.full_counts.values())
        note = f"its pods are queued one by one, and {count:,} of the {size:,} would start"
        return replace(rest, plan=replace(whole, reason=f"{whole.reason}; {note}"))
    parts, names = [*started, rest], list(rest.full_counts)
    nodes = {name: tuple(node for part in parts for node in part.plan.nodes.get(name, ())) for name in names}
    waves = {name: tuple(wave for part in parts for wave in part.plan.waves.get(name, ())) for name in names}
    flavors = {
        name: tuple(dict.fromkeys(flavor for part in parts for flavor in part.flavors.get(name, ())))
        for name in names
    }
    return replace(
        rest,
        plan=replace(rest.plan, nodes=nodes, waves=waves, optimal=False),
        victims=tuple(victim for part in parts for victim in part.victims),
        moves=[move for part in parts for move in part.moves],
        flavors=flavors,
    )


def _pod_count(answers: Iterable[Answer]) -> int:
    return sum(count for answer in answers for count in answer.full_counts.values())


def _with_nodes_ordered(run: DryRun, key: Key | None, plan: Plan) -> Plan:
    status = run.provisioning.get(run.state.workloads[key].reservation) if key else None
    return (
        replace(plan, reason=waiting.told(plan.reason, status.text, hopeful=status.hopeful))
        if status
        else plan
    )


def _start_some(run: DryRun, draft: PendingWorkload, clock: Clock) -> list[Answer]:
    """Submits its pods in ever smaller runs, until not even one starts. Returns the runs that do."""
    started, step = list[Answer](), _size(draft) // 2
    while step := min(step, _size(draft) - (first := _pod_count(started)) - 1):
        part = _pods(draft, first, first + step)
        part = replace(part, gang=replace(part.gang, name=f"{part.gang.name}-{first}"))
        [key] = run.submit([part], clock)
        if (answer := _read(run, part, key)).plan.placed:
            started.append(answer)
        else:
            run.withdraw([key])
            step //= 2
    return started


def _size(draft: PendingWorkload) -> int:
    return sum(len(pod_set.shapes) for pod_set in draft.gang.pod_sets)


def _pods(draft: PendingWorkload, first: int, end: int) -> PendingWorkload:
    def part_of(gang: Gang) -> Gang:
        slots = list(islice(gang.open_slots(), first, end))
        shapes = {
            pod_set.name: tuple(shape for (name, _), shape in slots if name == pod_set.name)
            for pod_set in gang.pod_sets
        }
        return with_shapes(gang, shapes)

    return draft.changed(part_of)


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
    source = "its group's required topology"
    return draft.changed(lambda gang: gang.reshaped(lambda shape: shape.narrowed(selector, source)))
