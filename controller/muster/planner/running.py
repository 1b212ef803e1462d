"""An admitted Workload: pin its pods wave by wave, repair its plan, and requeue it if that fails."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from muster.model.fields import Fields
from muster.model.gang import Gang, Slot
from muster.model.plan import Plan
from muster.model.resources import largest
from muster.planner import checks
from muster.planner.batch import Clock, Request, plan_batch
from muster.planner.books import Books
from muster.planner.effects import Cause, Outcome, Verb, Write
from muster.planner.extras import without_doubles
from muster.planner.failures import watch_members
from muster.planner.fitting import grown, outgrows, with_real_pods
from muster.planner.groups.standing import group_named_by, has_begun, is_whole
from muster.planner.holding import cleared_room
from muster.planner.members import Member
from muster.planner.pins import pinned_node
from muster.planner.placements import NOT_STORED
from muster.planner.records import Commitment, FailedRepair, Record
from muster.planner.strays import GRACE_SECONDS, leftovers
from muster.solver.verify import violations

T = TypeVar("T")

_REPAIR_PAUSE_SECONDS = 1.0
_STORE_POLL_SECONDS = 0.1
_LAST_CHANCE_SECONDS = 2.0
_MAKE_PODS_AT_ONCE = ("Job", "JobSet", "TrainJob")
_MISSING_FACTOR = 4  # the Job controller backs off between its tries


class Run:
    """One step of one admitted Workload, whose pods have just been matched to its slots."""

    def __init__(self, books: Books, record: Record, commitment: Commitment, clock: Clock) -> None:
        self._books, self._record, self._commitment, self._clock = books, record, commitment, clock
        self._seating = commitment.seating
        self._pods = books.pods_of(record, commitment.spec.plan)
        self._started = any(pod.node for pod in self._pods)
        self._patience = record.policy.repair_timeout_seconds
        self._of_group = bool(group_named_by(Fields(record.workload.raw)))
        self._group_runs = self._of_group and has_begun(record.workload)
        self._is_first_look = "watched" not in record.turn.since
        books.outlasts(record, "watched", 0)

    def step(self) -> None:
        is_stale = self._commitment.spec.plan != checks.plan_id(self._record.turn.reservation)
        if is_stale and not self._started and not self._pods_are_bare():
            self._give_up("it was admitted with the plan of an earlier reservation")
            return
        watch_members(self._books, self._record, self._seating, self._pods)
        if self._record.turn.requeue:
            return
        self._measure()
        self._release_surplus()
        self._watch_missing()
        self._watch_leftovers()
        healthy = self._watch_pinned()
        if self._of_group and self._books.members.queued_for(self._record.workload):
            # The group's gate cannot be put back, so it is lifted only on a fresh finding that there is room.
            self._commitment.failed_repair = None
            if not self._make_sound():
                return
        may_pin = (healthy or self._group_runs) and not self._is_short()
        if may_pin and (wave := self._next_wave()) and self._make_sound():
            self._pin(wave)

    def _is_short(self) -> bool:
        """Whether it is a group's minimum that has yet to start, and lacks a pod."""
        if not self._of_group or self._group_runs or self._started or self._seating.located:
            return False
        return not is_whole(self._record.workload, [Fields(pod.raw) for pod in self._pods if not pod.ended])

    def _measure(self) -> None:
        """Remember pods that are larger than predicted. A bound one may have been resized since."""
        commitment, observed = self._commitment, self._record.observed
        unbound = {slot: pod for slot, pod in self._seating.holders.items() if not pod.node}
        shapes = {each.name: each.shapes for each in commitment.gang.pod_sets} if unbound else {}
        for (name, rank), pod in unbound.items():
            if pod.uid not in commitment.measured:
                larger = outgrows(self._books.world.shape_of(pod.raw), shapes[name][rank])
                if larger:
                    observed[name] = largest(observed.get(name, {}), larger)
        commitment.measured = {pod.uid for pod in unbound.values()}

    def _release_surplus(self) -> None:
        gated = [pod for pod in self._seating.surplus if pod.gated]
        for pod in without_doubles(self._record.workload, self._seating, gated):
            if self._books.outlasts(self._record, ("surplus", pod.uid), GRACE_SECONDS):
                self._books.effects.append(self._books.members.release(pod))

    def _watch_missing(self) -> None:
        """A Job makes its pods at once. If only some come, as under a ResourceQuota, half a gang runs."""
        workload = self._record.workload
        if not self._seating.expected or not any(
            owner.kind in _MAKE_PODS_AT_ONCE for owner in workload.owners
        ):
            return
        for pod_set in workload.pod_sets:
            pods = [pod for pod in self._pods if pod.pod_set == pod_set.name]
            # Once a pod has ended, the next may be held back on purpose.
            is_half = 0 < len(pods) < pod_set.due and not any(pod.ended or pod.terminating for pod in pods)
            if is_half and self._books.outlasts(
                self._record, ("missing", pod_set.name), _MISSING_FACTOR * self._patience
            ):
                self._give_up(
                    f"only {len(pods)} of the {pod_set.due} pods of {pod_set.name} have been created"
                )

    def _watch_leftovers(self) -> None:
        """Only another stop makes the job delete them without counting them as failures."""
        for pod in leftovers(self._books, self._record):
            self._trouble(("left over", pod.uid), f"the job still has pod {pod.key[1]} of an earlier plan")

    def _watch_pinned(self) -> bool:
        """False if a pod that is out of Muster's hands cannot run. No more are then released."""
        books, waiting, healthy = self._books, self._seating.waiting(), True
        for slot, pod in self._seating.holders.items():
            if pod.node or slot in waiting:
                continue
            node, name = self._seating.located.get(slot), pod.key[1]
            if node and books.cluster.node(node) is None:
                self._trouble(pod.uid, f"node {node} of pod {name} is gone", hopeless=True)
                healthy = False
            elif node and pod.gated:
                books.effects.append(books.members.release(pod, node))
                self._trouble(("pin", pod.uid), f"the API server does not take the pin of pod {name}")
            elif pod.refusal:
                self._backdate(pod.uid, [pod])
                self._trouble(pod.uid, f"pod {name} is unschedulable: {pod.refusal}")
                healthy = False
        return healthy and self._record.turn.requeue is None

    def _next_wave(self) -> dict[Slot, Member]:
        """The waiting pods all of whose earlier waves are bound."""
        seating, waiting = self._seating, self._seating.waiting()
        if not waiting:
            return {}
        wave_of = self._commitment.plan.wave
        present = min(wave_of(slot) for slot, pod in seating.holders.items() if not pod.node)
        if any(wave_of(slot) > present for slot in waiting):
            self._books.wave_awaited_at = self._books.now
        # An operator may create some pods only once others run, so pods that do not exist get only so long.
        overtakes = any(wave_of(slot) < present for slot in seating.expected)
        if overtakes and not self._books.outlasts(self._record, "earlier wave", self._patience):
            return {}
        return {slot: pod for slot, pod in waiting.items() if wave_of(slot) == present}

    def _make_sound(self) -> bool:
        """Check the open slots with the real pods' shapes. True if they hold; else repair them."""
        books, record, commitment = self._books, self._record, self._commitment
        gang = self._open_gang()
        with books.ledger.lifted(record.key, [(record.key, *slot) for slot, _ in gang.open_slots()]):
            problems = violations(books.cluster, gang, commitment.plan, books.world.levels(record.policy))
            repaired = self._repair(gang, problems[0]) if problems else None
        if problems and repaired is None:
            return False
        commitment.gang, commitment.failed_repair = replace(gang, settled={}), None
        if repaired:
            commitment.follow(self._after_pinned(repaired))
            commitment.spec = commitment.spec.model_copy(update={"optimal": False})
            books.note(record, Outcome.REPAIRED, problems[0])
            books.inform(record, "Repaired", f"The pods still to start were placed anew: {problems[0]}")
        books.book(record, commitment)
        return not problems

    def _open_gang(self) -> Gang:
        """The gang with only those slots left to place whose pods wait or are still to come."""
        books, seating, waiting = self._books, self._seating, self._seating.waiting()
        real = {slot: books.world.shape_of(pod.raw) for slot, pod in waiting.items()}
        gang = with_real_pods(self._commitment.gang, real, seating.expected, books.cluster.residents)
        still_open = {*waiting, *seating.expected}
        slots = ((each.name, rank) for each in gang.pod_sets for rank in range(len(each.shapes)))
        settled = {slot: seating.located.get(slot) for slot in slots if slot not in still_open}
        return replace(grown(gang, self._record.observed), settled=settled)

    def _repair(self, gang: Gang, problem: str) -> Plan | None:
        books, record, commitment = self._books, self._record, self._commitment
        failed = commitment.failed_repair
        if failed is None or (failed.epoch != books.epoch and books.now >= failed.next_try):
            with books.cluster.hosting(cleared_room(books, record)):
                [plan] = plan_batch(books.world, [Request(gang, record.policy)], self._clock)
            problems = [plan.reason]
            if plan.placed and plan.pinnable:
                problems = violations(books.cluster, gang, plan, books.world.levels(record.policy))
            if not problems:
                return None if self._awaits_vacated_room(gang, plan) else plan
            next_try = books.now + max(_REPAIR_PAUSE_SECONDS, 4 * plan.seconds)
            failed = commitment.failed_repair = FailedRepair(problems[0], books.epoch, next_try)
        books.wake(record, max(failed.next_try, books.now + _REPAIR_PAUSE_SECONDS))
        reason = f"{problem}, and no repair was found: {failed.reason}"
        self._backdate("repair", self._seating.waiting().values())
        self._trouble("repair", reason, hopeless=not self._started)
        return None

    def _awaits_vacated_room(self, gang: Gang, plan: Plan) -> bool:
        """A repair must wait for room that another Placement still has, or a restart would book it twice."""
        books = self._books
        vacated = books.placements.vacated(books.records, but=self._record.key)
        if taken := vacated.intersection(plan.node(slot) for slot, _ in gang.open_slots()):
            books.wake(self._record, books.now + max(_STORE_POLL_SECONDS, 4 * plan.seconds))
            self._trouble("repair", f"its repair needs node {min(taken)}, which another Placement still has")
        return bool(taken)

    def _after_pinned(self, repaired: Plan) -> Plan:
        """The repair took pinned pods as given, so its waves follow theirs. Idle slots keep their node."""
        seating, old = self._seating, self._commitment.plan
        still_open = {*seating.waiting(), *seating.expected}
        shift = any(slot not in still_open for slot in seating.unbound())

        def each_slot(value: Callable[[Slot], T]) -> dict[str, tuple[T, ...]]:
            return {name: tuple(value((name, r)) for r in range(len(n))) for name, n in old.nodes.items()}

        return replace(
            repaired,
            nodes=each_slot(lambda slot: repaired.node(slot) or old.node(slot)),
            waves=each_slot(lambda slot: repaired.wave(slot) + shift if slot in still_open else 0),
        )

    def _pin(self, pods: Mapping[Slot, Member]) -> None:
        """Only once the Placement says so too, since a restart goes by that."""
        books, plan = self._books, self._commitment.plan
        if write := books.placements.write_for(self._record):
            self._await_store(write)
        elif self._record.key not in books.obstructed:
            books.effects += [books.members.release(pod, plan.node(slot)) for slot, pod in pods.items()]

    def _await_store(self, write: Write) -> None:
        """The pods are not at fault and have room, so none is lost over it."""
        subject = (NOT_STORED, write.version)
        if not (self._group_runs or self._pods_are_bare()):
            self._trouble(subject, NOT_STORED)
        elif self._books.outlasts(self._record, subject, self._patience):
            self._warn_stuck(f"Not requeued, since that would delete its pods: {NOT_STORED}")

    def _backdate(self, subject: object, pods: Iterable[Member]) -> None:
        """A gang that a leader finds half bound has been so since these pods came, whoever led then."""
        if self._is_first_look and self._started and not self._group_runs:
            now, admitted = self._books.now, self._record.workload.admitted_at or 0.0
            came = [Fields(pod.raw)["metadata"].timestamp("creationTimestamp") or now for pod in pods]
            since = max(min(came, default=now), admitted, now - self._patience + _LAST_CHANCE_SECONDS)
            self._record.turn.since[subject] = min(since, now)

    def _trouble(self, subject: object, reason: str, *, hopeless: bool = False) -> None:
        """Requeue the gang if the trouble has lasted too long. Where that destroys pods, never hurry."""
        overdue = self._books.outlasts(self._record, subject, self._patience)
        if overdue or (hopeless and not self._pods_are_bare()):
            self._give_up(reason)

    def _give_up(self, reason: str) -> None:
        books, record = self._books, self._record
        if self._group_runs:
            self._spare_group(reason)
        elif not self._is_one_bare_pod() or any(map(self._has_lost_its_node, self._seating.holders)):
            if record.turn.requeue is None:
                books.requeue(record, reason, cause=Cause.BROKEN_PLAN)
        else:
            self._warn_stuck(f"Not requeued, since Kueue would delete the pod: {reason}")
            # Its nodeSelector names the node already, so kube-scheduler can wait for room there.
            books.effects += [books.members.release(pod) for pod in self._seating.waiting().values()]

    def _is_one_bare_pod(self) -> bool:
        return self._pods_are_bare() and sum(each.count for each in self._record.workload.pod_sets) == 1

    def _has_lost_its_node(self, slot: Slot) -> bool:
        """Whether the pod is tied to a node that no longer exists. It can never run, and holds quota."""
        cluster, pod = self._books.cluster, self._seating.holders[slot]
        node = "" if pod.node else self._seating.located.get(slot) or pinned_node(cluster, pod.raw)
        return bool(node) and cluster.node(node) is None

    def _spare_group(self, reason: str) -> None:
        """A latecomer never costs a group its running pods. It goes alone, if replaceable or lost."""
        self._warn_stuck(f"Not requeued, since that would delete the group's running pods: {reason}")
        for slot, pod in self._seating.holders.items():
            is_stuck = not pod.node and (pod.gated or pod.refusal)
            if (pod.controlled and is_stuck) or self._has_lost_its_node(slot):
                self._books.effects.append(Write(Verb.DELETE, "Pod", pod.key, pod.version))

    def _warn_stuck(self, message: str) -> None:
        if not self._record.turn.warned:
            self._record.turn.warned = True
            self._books.warn(self._record, "Stuck", message)

    def _pods_are_bare(self) -> bool:
        """Whether Kueue would evict by deleting pods that nothing brings back."""
        if self._of_group and not self._pods:
            return False  # those behind the group's gate outlast an eviction
        owned_by_pods = {owner.kind for owner in self._record.workload.owners} - {"Workload"} == {"Pod"}
        return owned_by_pods and not (self._pods and all(pod.controlled for pod in self._pods))


def abandon_pins(books: Books, record: Record, commitment: Commitment) -> None:
    """For a Workload whose step has failed. If that goes on, its pods are better off unpinned than gated."""
    if books.outlasts(record, "failing", record.policy.repair_timeout_seconds):
        pods = [*books.pods_of(record, commitment.spec.plan), *leftovers(books, record)]
        books.effects += [books.members.release(pod) for pod in pods if pod.gated]
