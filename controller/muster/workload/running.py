"""An admitted Workload: pin its pods wave by wave, and repair its plan."""

from collections.abc import Container, Iterable, Mapping

from muster.api import keys
from muster.cache import checks
from muster.cache.checks import CheckState, State
from muster.cache.pins import pinned_node
from muster.cache.pods import ManagedPod
from muster.cache.writes import Cause, Verb, Write
from muster.capacity.extras import without_doubles
from muster.classify.kueue import pod_group
from muster.gangs import required
from muster.gangs.fitting import outgrows
from muster.gangs.groups import group_named_by, has_begun, is_whole
from muster.gangs.unpinned import is_left_unpinned
from muster.gangs.updates import narrowed_to, pods_come_first
from muster.model.fields import Fields
from muster.model.gang import Gang, Slot
from muster.model.levels import Levels, level_path
from muster.model.plan import Plan
from muster.model.resources import largest
from muster.scheduling.batch import Clock
from muster.workload import stopping
from muster.workload.books import Books
from muster.workload.failures import watch_members
from muster.workload.info import Commitment, FailedRepair, WorkloadInfo
from muster.workload.open_slots import OpenSlots, Slots
from muster.workload.placements import NOT_STORED
from muster.workload.strays import GRACE_SECONDS, leftovers
from muster.workload.troubles import REPLACING, Troubles

_MAKE_PODS_AT_ONCE = ("Job", "JobSet", "TrainJob")
_MISSING_FACTOR = 4  # the Job controller backs off between its tries


class Run:
    """One step of one admitted Workload, whose pods have just been matched to its slots."""

    def __init__(self, books: Books, record: WorkloadInfo, commitment: Commitment, clock: Clock) -> None:
        self._books, self._record, self._commitment = books, record, commitment
        self._seating, self._slots = commitment.seating, OpenSlots(books, record, commitment, clock)
        self._pods = books.pods_of(record, commitment.spec.plan)
        self._troubles = Troubles(books, record, commitment, self._pods, self._slots)
        self._patience = record.policy.repair_timeout_seconds
        self._of_group = bool(group_named_by(Fields(record.workload.raw)))

    def step(self) -> None:
        books, record = self._books, self._record
        is_stale = self._commitment.spec.plan != checks.plan_id(record.turn.reservation)
        if is_stale and not (
            self._troubles.started or self._troubles.pods_are_bare() or stopping.objection(books, record)
        ):
            books.requeue(
                record, "it was admitted with the plan of an earlier reservation", cause=Cause.BROKEN_PLAN
            )
            return
        self._note_start()
        watch_members(books, record, self._seating, self._pods)
        if record.turn.requeue:
            return
        self._measure()
        self._release_surplus()
        self._watch_missing()
        self._watch_leftovers()
        if self._delete_discarded():
            return
        stuck = self._watch_pinned()
        # The group's gate cannot be put back, so it is lifted only on a fresh finding that there is room.
        is_entering = self._of_group and bool(books.members.queued_for(record.workload))
        may_pin = (self._troubles.is_running or not stuck) and not (self._is_short() or record.turn.requeue)
        if (wave := self._next_wave(stuck) if may_pin else {}) or is_entering:
            self._place(wave)

    def _note_start(self) -> None:
        """Nothing else would tell the next leader a gang that has lost a pod from one that never had it."""
        commitment = self._commitment
        if not self._seating.holders or self._seating.unbound():
            return
        self._record.claim.forget_broken_plans()
        self._withdraw_selectors()
        if len(self._seating.holders) > 1 and not self._troubles.has_run():  # a lone pod leaves no survivor
            commitment.spec = commitment.spec.model_copy(update={"started": True})

    def _withdraw_selectors(self) -> None:
        """Kueue gives a pod group's replacements the check's nodeSelector, and no webhook can take it off.

        So only what is required stays in it. A check's updates can change only by way of Pending.
        """
        books, record, commitment = self._books, self._record, self._commitment
        updates = checks.updates_of(record.workload, record.checks[0])
        if not (pods_come_first(record.workload) and any("nodeSelector" in each for each in updates)):
            return
        if self._of_group or any(pod_group(Fields(pod.raw)["metadata"]) for pod in self._pods):
            levels = books.cache.levels(record.policy)
            wanted = narrowed_to(updates, _required_keys(commitment.gang, levels))
            if wanted != updates:
                books.answer(
                    record, CheckState(State.PENDING, "Freeing replacement pods from its nodes", wanted)
                )

    def _is_short(self) -> bool:
        """Whether it is a group's minimum that has yet to start, and lacks a pod."""
        if (
            not self._of_group
            or has_begun(self._record.workload)
            or self._troubles.started
            or self._seating.located
        ):
            return False
        return not is_whole(self._record.workload, [Fields(pod.raw) for pod in self._pods if not pod.ended])

    def _measure(self) -> None:
        """Remember pods that are larger than predicted. A bound one may have been resized since."""
        commitment, observed = self._commitment, self._record.observed
        unbound = {slot: pod for slot, pod in self._seating.holders.items() if not pod.node}
        shapes = {each.name: each.shapes for each in commitment.gang.pod_sets} if unbound else {}
        for (name, rank), pod in unbound.items():
            if pod.uid not in commitment.measured:
                larger = outgrows(self._books.cache.shape_of(pod.raw), shapes[name][rank])
                if larger:
                    observed[name] = largest(observed.get(name, {}), larger)
        commitment.measured = {pod.uid for pod in unbound.values()}

    def _release_surplus(self) -> None:
        gated = [pod for pod in self._seating.surplus if pod.gated and not required.needs_pin(pod.raw)]
        for pod in without_doubles(self._record.workload, self._seating, gated):
            if self._books.outlasts(self._record, ("surplus", pod.uid), GRACE_SECONDS):
                self._books.effects.append(self._books.members.release(pod))

    def _watch_missing(self) -> None:
        """A Job makes its pods at once. If only some come, as under a ResourceQuota, half a gang runs."""
        workload = self._record.workload
        is_job = any(owner.kind in _MAKE_PODS_AT_ONCE for owner in workload.owners)
        if not (self._seating.expected and is_job) or self._troubles.has_run():
            return
        for pod_set in workload.pod_sets:
            pods = [pod for pod in self._pods if pod.pod_set == pod_set.name]
            # Once a pod has ended, the next may be held back on purpose.
            is_half = 0 < len(pods) < pod_set.due and not any(pod.ended or pod.terminating for pod in pods)
            if is_half and self._books.outlasts(
                self._record, ("missing", pod_set.name), _MISSING_FACTOR * self._patience
            ):
                self._troubles.give_up(
                    f"only {len(pods)} of the {pod_set.due} pods of {pod_set.name} have been created"
                )

    def _watch_leftovers(self) -> None:
        """Only another stop makes the job delete them without counting them as failures."""
        for pod in leftovers(self._books, self._record):
            self._troubles.report(
                ("left over", pod.uid), f"the job still has pod {pod.key[1]} of an earlier plan"
            )

    def _delete_discarded(self) -> bool:
        """Their slots move too, lest the next pods be pinned where these were refused. True if they do."""
        if not (pods := [pod for pod in self._pods if pod.discarded and not pod.terminating]):
            return False
        books, plan, slots = self._books, self._commitment.plan, self._seating.open()
        books.outlasts(self._record, REPLACING, 0)
        books.effects += [Write(Verb.DELETE, "Pod", pod.key, pod.version) for pod in pods]
        nodes = {pinned_node(books.cluster, pod.raw) for pod in pods if not (pod.node or pod.gated)}
        moving = frozenset(slot for slot in slots if plan.node(slot) in nodes)
        if moving and isinstance(found := self._slots.other_room(moving, nodes), Plan):
            self._slots.move(
                moving, found, f"pod {pods[0].key[1]} could not start on its node, and is replaced"
            )
            return True
        return False

    def _watch_pinned(self) -> dict[Slot, str]:
        """Gives the slots whose pods are out of Muster's hands and cannot run, each with the reason."""
        books, waiting = self._books, self._seating.waiting()
        stuck: dict[Slot, str] = {}
        for slot, pod in self._seating.holders.items():
            if pod.node or slot in waiting:
                continue
            node, name = self._seating.located.get(slot), pod.key[1]
            if self._troubles.has_lost_its_node(slot):
                stuck[slot] = f"node {node} of pod {name} is gone"
            elif node and pod.gated:
                books.effects.append(books.members.release(pod, node))
                self._troubles.report(("pin", pod.uid), f"the API server does not take the pin of pod {name}")
            elif pod.refusal:
                self._troubles.backdate(pod.uid, [pod])
                stuck[slot] = f"pod {name} is unschedulable: {pod.refusal}"
        self._note_refusals(stuck)
        searches = {name: self._room_for(slot) for name, slot in {slot[0]: slot for slot in stuck}.items()}
        is_replacing = REPLACING in self._record.turn.ongoing
        for slot, reason in stuck.items():
            uid, failed = self._seating.holders[slot].uid, searches[slot[0]]
            if is_replacing:
                books.outlasts(self._record, uid, self._patience)
            else:
                # kube-scheduler has tried every node for a pod that is tied to none.
                no_room = failed.no_room if failed else slot not in self._seating.located
                hopeless = self._troubles.has_lost_its_node(slot) and not self._troubles.is_running
                self._troubles.report(uid, reason, hopeless=hopeless, no_room=no_room)
        return stuck

    def _note_refusals(self, stuck: Iterable[Slot]) -> None:
        """Remember the nodes on which kube-scheduler keeps refusing pods that fit, as far as Muster sees."""
        claim, located = self._record.claim, self._seating.located
        slots = frozenset(
            slot
            for slot in stuck
            if slot in located and located[slot] not in claim.refusing_nodes
            if self._books.outlasts(self._record, self._seating.holders[slot].uid, self._patience)
        )
        if slots and not self._slots.problem(slots):
            claim.refusing_nodes |= {located[slot] for slot in slots}

    def _room_for(self, slot: Slot) -> FailedRepair | None:
        """A pin cannot be changed, so a pod with room elsewhere is replaced, if that spares running pods."""
        pod, node, slots = self._seating.holders[slot], self._seating.located.get(slot), frozenset([slot])
        if not (node and pod.controlled and self._troubles.is_running):
            return None
        is_overdue = self._books.outlasts(self._record, pod.uid, self._patience)
        if not (
            is_overdue
            or self._troubles.has_lost_its_node(slot)
            or (not pod.nominated and self._slots.problem(slots))
        ):
            return None
        found = self._slots.other_room(slots, [node])
        if isinstance(found, FailedRepair):
            return found
        self._troubles.discard(pod)
        return None

    def _next_wave(self, stuck: Container[Slot]) -> dict[Slot, ManagedPod]:
        """The waiting pods all of whose earlier waves are bound, but for the pods that are `stuck`."""
        seating, waiting = self._seating, self._seating.waiting()
        if not waiting:
            return {}
        wave_of = self._commitment.plan.wave
        present = min(
            wave_of(slot) for slot, pod in seating.holders.items() if not (pod.node or slot in stuck)
        )
        if any(wave_of(slot) > present for slot in waiting):
            self._books.wave_awaited_at = self._books.now
        # An operator may create some pods only once others run, so pods that do not exist get only so long.
        overtakes = any(wave_of(slot) < present for slot in seating.expected)
        if overtakes and not self._books.outlasts(self._record, "earlier wave", self._patience):
            return {}
        return {slot: pod for slot, pod in waiting.items() if wave_of(slot) == present}

    def _place(self, wave: Mapping[Slot, ManagedPod]) -> None:
        """Pin these pods if their room holds, or else find other room."""
        first: tuple[str, FailedRepair] | None = None
        for slots in self._choices(wave):
            if not (problem := self._slots.problem(slots)):
                self._slots.confirm()
                self._pin({slot: pod for slot, pod in wave.items() if slot in slots})
                return
            found = self._slots.other_room(slots)
            if isinstance(found, Plan):
                self._slots.move(slots, found, problem)
                return
            first = first or (problem, found)
        assert first is not None
        no_room = all(failed.no_room for failed in self._commitment.failed_repairs.values())
        self._troubles.backdate("repair", wave.values())
        reason = f"{first[0]}, and no repair was found: {first[1].reason}"
        self._troubles.report(
            "repair", reason, hopeless=no_room and not self._troubles.started, no_room=no_room
        )

    def _choices(self, wave: Mapping[Slot, ManagedPod]) -> list[Slots]:
        """All open slots at once. Where pods run already, one that has room does not wait for the rest."""
        choices = [self._seating.open()]
        if wave and self._troubles.is_running:
            alone = {slot[0]: slot for slot in reversed(list(wave))}
            choices += [frozenset(wave), *(frozenset([slot]) for slot in alone.values())]
        return list(dict.fromkeys(choices))

    def _pin(self, pods: Mapping[Slot, ManagedPod]) -> None:
        """Only once the Placement says so too, since a restart goes by that."""
        books, plan = self._books, self._commitment.plan
        if not pods:
            return
        if write := books.placements.write_for(self._record):
            self._troubles.report((NOT_STORED, write.version), NOT_STORED)
        elif self._record.key not in books.obstructed:
            unpinned = {each.name for each in self._commitment.spec.pod_sets if is_left_unpinned(each)}
            for slot, pod in pods.items():
                is_left = slot[0] in unpinned and not required.needs_pin(pod.raw)
                books.effects.append(books.members.release(pod, "" if is_left else plan.node(slot)))


def _required_keys(gang: Gang, levels: Levels) -> dict[str, set[str]]:
    """By podSet, the nodeSelector keys that name the domains which it requires."""
    selectors = {each.name: each.shapes[0].node_selector for each in gang.pod_sets if each.shapes}
    found: dict[str, set[str]] = {name: set() for name in selectors}
    for rule in (each for each in gang.topology_requests if each.required):
        path = level_path(levels, rule.level)
        for name in found.keys() & rule.pod_sets:
            # A node that lacks the level's label is a domain by itself.
            found[name].update(path if rule.level in selectors[name] else (*path, keys.HOSTNAME))
    return found


def abandon_pins(books: Books, record: WorkloadInfo, commitment: Commitment) -> None:
    """For a Workload whose step has failed. If that goes on, its pods are better off unpinned than gated."""
    if books.outlasts(record, "failing", record.policy.repair_timeout_seconds):
        pods = [*books.pods_of(record, commitment.spec.plan), *leftovers(books, record)]
        free = (pod for pod in pods if pod.gated and not required.needs_pin(pod.raw))
        books.effects += map(books.members.release, free)
