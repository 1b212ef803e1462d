"""One group, from its first pod to its last.

A Workload's owners are the pods that may run under it. A pod is made an owner first and started only once
that is seen, so no two pods get one slot, whatever is lost or late. A started pod names its Workload.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from muster.api import keys
from muster.cache import checks
from muster.cache.writes import Key, Write
from muster.classify.groups import DRIVER, EXECUTOR, declaration_of
from muster.gangs.groups import has_begun, is_whole, why_stopped
from muster.model.catalog import Catalog
from muster.model.errors import InputError
from muster.model.parking import is_parked
from muster.model.workload import Workload
from muster.podgroups import manifests, topology, writes
from muster.podgroups.minimum import Incomplete, minimum_of
from muster.podgroups.pods import GroupPod
from muster.podgroups.slots import EmptySince, GroupSlots
from muster.podgroups.spark_settings import config_maps_of, executors_of, settings_of
from muster.workload.orphans import stale_pods
from muster.workload.reports import Event
from muster.workload.state import ClusterState

PATIENCE_SECONDS = 30.0
"""How long a group may be incomplete before its pods are told."""


@dataclass(slots=True)
class Group:
    key: Key
    pods: dict[Key, GroupPod] = field(default_factory=dict)
    workloads: dict[str, Workload] = field(default_factory=dict)
    empty_since: EmptySince = field(default_factory=dict)
    asked_at: dict[Key, float] = field(default_factory=dict)
    """When each Workload that is still missing was first asked for."""
    told: set[tuple[str, str]] = field(default_factory=set)
    """The uids of pods, each with the reason of an event that it has had."""


class Step:
    def __init__(self, state: ClusterState, catalog: Catalog, group: Group) -> None:
        """`catalog` has the PodGroups and WorkloadPriorityClasses."""
        self.alarms: list[float] = []
        self._state, self._catalog, self._group = state, catalog, group
        self.actions: list[Write | Event] = []
        self._do, self._now = self.actions.append, state.now
        self._pods = sorted(group.pods.values(), key=lambda pod: (pod.created, len(pod.key[1]), pod.key))
        self._by_uid = {pod.uid: pod for pod in self._pods}
        self._asked_at, group.asked_at = group.asked_at, {}
        self._name = manifests.minimum_name(group.key[1])
        self._minimum = group.workloads.get(self._name)
        self._extras = [workload for name, workload in group.workloads.items() if name != self._name]
        with_extra = {owner.uid for extra in self._extras for owner in extra.owners}
        self._unqueued = [pod for pod in self._pods if pod.waiting and pod.uid not in with_extra]

    def run(self) -> None:
        minimum = self._minimum
        self._group.told = {told for told in self._group.told if told[0] in self._by_uid}
        if (started := self._started(self._name)) and (why := self._why_stopped(minimum)):
            # The extras go first: once the minimum's pods have gone, nothing would say that they must.
            beyond = [pod for pod in self._pods if pod.alive and pod.workload not in ("", self._name)]
            extras = [extra for extra in self._extras if not checks.is_over(extra)]
            self.actions += map(writes.delete, self._extras)
            self._stop(beyond if beyond or extras else started, why)
            return
        members = self._members(minimum) if minimum and not checks.is_over(minimum) else []
        ran = [pod for pod in members if pod.workload]
        is_stopped = bool(why_stopped(minimum)) and not (minimum and _ran_to_its_end(minimum, ran))
        if minimum and not (started or is_stopped) and (ran or has_begun(minimum)):
            self._wind_up(minimum, ran)
            extras = [extra for extra in self._extras if not self._is_unstarted(extra)]
        else:
            self._serve_minimum(minimum, members)
            extras = self._extras
        in_minimum, known = set(members), {"", self._name, *self._group.workloads}
        for extra in extras:
            self._serve_extra(extra, in_minimum)
        for pod in self._pods:
            if pod.alive and pod.workload not in known:
                self._stop([pod], "its Workload was deleted")

    # The minimum

    def _serve_minimum(self, minimum: Workload | None, members: list[GroupPod]) -> None:
        if minimum is None or checks.is_over(minimum):
            if minimum and (finished := minimum.conditions.get("Finished")):  # it gave up on some extras
                gave_up_at = finished.timestamp("lastTransitionTime") or 0.0
                self._queue_last_extras(minimum, gave_up_at - PATIENCE_SECONDS)
            self._form()
        elif not any(pod.workload for pod in members):
            self._await_start(minimum, members)
        elif "Evicted" in minimum.conditions:
            self._do(writes.delete(minimum))  # its pods are gone, and their successors start afresh
        elif checks.is_admitted(minimum):
            self._keep_running(minimum, members)

    def _form(self) -> None:
        has_driver = any(pod.spark_role == DRIVER and pod.alive for pod in self._pods)
        is_wanted = False
        for pod in self._unqueued:
            if pod.spark_role == EXECUTOR and has_driver:
                continue
            if pod.spark_role == EXECUTOR or not pod.queue:
                self._queue_alone(pod, None)
            else:
                is_wanted = True
        if not is_wanted:
            return
        waiting = [pod for pod in self._pods if pod.waiting and pod.queue and pod.spark_role != EXECUTOR]
        running = sum(pod.alive and not pod.held for pod in self._pods)
        with self._explained(waiting[0]):
            for driver in filter(config_maps_of, waiting):
                self._await_settings(driver)
            write = manifests.create_minimum(minimum_of(waiting, running, self._catalog), self._catalog)
            if self._minimum:
                self._do(writes.delete(self._minimum))
            else:
                self._create(waiting[0], write)

    def _await_settings(self, driver: GroupPod) -> None:
        if not (settings := settings_of(driver, self._catalog)):
            raise Incomplete("Spark's settings have yet to be read")
        declared = declaration_of(driver.root["metadata"])
        if not (executors_of(driver, self._catalog) or declared.task_groups or declared.executor_requests):
            remedy = f"Its executors are taken to be of its own size, unless {keys.EXECUTOR_REQUESTS} is set"
            self._tell(
                driver,
                "SettingsUnread",
                f"Cannot read Spark's settings: {settings.text('problem')}. {remedy}",
            )

    def _await_start(self, minimum: Workload, members: Sequence[GroupPod]) -> None:
        if sum(pod.alive for pod in members) < len(minimum.owners) or not _whole(minimum, members):
            self._do(writes.delete(minimum))  # it is formed again once there are enough pods
        else:
            self._advance(minimum, members)

    def _keep_running(self, minimum: Workload, members: list[GroupPod]) -> None:
        slots = GroupSlots(self._state, minimum, members)
        entering = [pod for pod in members if pod.waiting]
        if displaced := slots.displaced():
            self._do(writes.set_owners(minimum, [pod for pod in members if pod not in displaced]))
        elif entering and slots.has_no_room and has_begun(minimum):
            self._do(writes.give_back(minimum, {entering[-1].role: 1}))  # there may be room for the rest
        else:
            self._advance(minimum, members)
            if self._settle_slots(minimum, slots, members) and not entering:
                self._spread_out(minimum, members)

    def _settle_slots(self, minimum: Workload, slots: GroupSlots, members: Sequence[GroupPod]) -> bool:
        """Fill the empty slots or give them back. True if there is nothing of the kind to do."""
        found = slots.vacancies(self._pods, self._group.empty_since)
        self.alarms += found.deadlines
        is_short = (
            not has_begun(minimum) and all(pod.gated for pod in members) and not _whole(minimum, members)
        )
        if found.takers:
            self._do(writes.set_owners(minimum, [*members, *found.takers]))
        elif found.unused and is_short:
            self._await_missing(minimum, [pod for pod in members if pod.alive])
        elif found.unused:
            for pod in found.misfits:
                problem = f"it needs more, or other nodes, than was booked for the role {pod.role}"
                self._tell(pod, "DoesNotFit", f"Queued by itself: {problem}")
            self._do(writes.give_back(minimum, found.unused))
        return not (found.takers or found.unused)

    def _await_missing(self, minimum: Workload, pods: Sequence[GroupPod]) -> None:
        """These pods cannot return to the queue. They are deleted only if all would be made again."""
        why = "its minimum lost a pod as it started, and got no other"
        owners = (pod.root["metadata"].each("ownerReferences") for pod in pods)
        if all(any(owner.flag("controller") for owner in own) for own in owners):
            self._stop(self._started(minimum.name), why)
        else:
            remedy = "It keeps its quota until you create that pod again, or delete the others"
            self._tell(pods[0], "Stuck", f"Group {pods[0].group} cannot start: {why}. {remedy}")

    def _wind_up(self, minimum: Workload, ran: Sequence[GroupPod]) -> None:
        """Finish it, but only once it is settled which waiting pods are its extras."""
        if any(pod.ended and not pod.terminating for pod in ran):
            self._queue_last_extras(minimum, math.inf)
            if any(self._now < since + PATIENCE_SECONDS for since in self._group.asked_at.values()):
                return
        elif unstarted := [extra for extra in self._extras if self._is_unstarted(extra)]:
            self.actions += map(writes.delete, unstarted)  # their pods await a new minimum
            return
        self._do(writes.finish(minimum, ran, self._now) if ran else writes.delete(minimum))

    def _queue_last_extras(self, minimum: Workload, created_by: float) -> None:
        """Those that came before the minimum's last pod ended. Later pods are for a new minimum."""
        ran = [pod for pod in self._members(minimum) if pod.workload and pod.ended]
        end = min(created_by, max((pod.ended_at for pod in ran), default=-math.inf))
        extras = dict.fromkeys(p for p in self._unqueued if p.created <= end and p.spark_role != DRIVER)
        self._unqueued = [pod for pod in self._unqueued if pod not in extras]
        for pod in extras:
            self._queue_alone(pod, minimum)

    def _is_unstarted(self, extra: Workload) -> bool:
        return not checks.is_over(extra) and any(pod.waiting for pod in self._members(extra))

    def _spread_out(self, minimum: Workload, members: Sequence[GroupPod]) -> None:
        """Once the minimum's first pods are all bound, say so, and queue the extras."""
        if has_begun(minimum):
            self._report_ready(minimum, members)
            for pod in self._unqueued:
                self._queue_alone(pod, minimum)
        elif all(pod.bound or not pod.alive for pod in members):
            self._do(writes.mark_begun(minimum, self._now))

    # The extras

    def _queue_alone(self, pod: GroupPod, minimum: Workload | None) -> None:
        if not (pod.queue or (minimum and manifests.is_child(pod, minimum))):
            self._do(writes.let_go(pod))
            return
        with self._explained(pod):
            write = manifests.create_extra(pod, minimum, self._catalog)
            self._create(pod, topology.within_minimum(write, pod, minimum, self._state) if minimum else write)

    def _serve_extra(self, extra: Workload, in_minimum: set[GroupPod]) -> None:
        pods = self._members(extra)
        if not pods or pods[0].terminating:
            self._do(writes.delete(extra))
        elif pods[0].ended:
            if not checks.is_over(extra):
                self._do(writes.finish(extra, pods, self._now))
        elif pods[0].held and checks.is_over(extra):
            self._do(writes.delete(extra))
        elif pods[0] in in_minimum and not checks.is_admitted(extra):
            self._do(writes.delete(extra))  # had it been admitted, the pod might be starting under it
        elif pods[0].held:
            self._advance(extra, pods)
        elif why := self._why_stopped(extra):
            self._stop(pods, why)
        else:
            self._report_ready(extra, pods)

    # Any Workload

    def _create(self, pod: GroupPod, write: Write) -> None:
        self._do(write)
        since = self._group.asked_at[write.key] = self._asked_at.get(write.key, self._now)
        if self._now >= since + PATIENCE_SECONDS:
            problem = f"The API server does not take Workload {write.key[1]}; the controller's log says why"
            self._tell(pod, "CannotPlan", problem)
        else:
            self.alarms.append(since + PATIENCE_SECONDS)

    def _members(self, workload: Workload) -> list[GroupPod]:
        """Its owners that exist, less any that has started in some other way."""
        pods = (self._by_uid.get(owner.uid) for owner in workload.owners)
        return [pod for pod in pods if pod and (pod.held or pod.workload == workload.name)]

    def _why_stopped(self, workload: Workload | None) -> str:
        info = self._state.workloads.get(workload.key) if workload else None
        if (
            workload
            and "Evicted" in workload.conditions
            and info
            and info.verdict
            and is_parked(workload.raw)
        ):
            return f"Workload {workload.name} was evicted: {info.verdict.message}"  # Kueue knows no cause
        is_stale = info and stale_pods(self._state, info)
        return why_stopped(workload) or ("its Workload was evicted as it started" if is_stale else "")

    def _started(self, name: str) -> list[GroupPod]:
        return [pod for pod in self._pods if pod.alive and pod.workload == name]

    def _advance(self, workload: Workload, members: Sequence[GroupPod]) -> None:
        """Start the pods that wait, or after an eviction send the Workload back to its queue."""
        slots = GroupSlots(self._state, workload, members)
        if workload.conditions.keys() >= {"Evicted", "QuotaReserved"}:
            self._do(writes.clear_admission(workload, self._now))
        elif checks.is_admitted(workload) and not (checks.is_leaving(workload) or slots.needs_repair):
            with self._explained(members[0]):
                self.actions += [  # all or none
                    writes.start(pod, workload, pod_set, rank, self._state.cache.catalog)
                    for pod_set in workload.pod_sets
                    for pod, rank in slots.ranked(pod_set)
                ]

    def _report_ready(self, workload: Workload, pods: Sequence[GroupPod]) -> None:
        if "PodsReady" not in workload.conditions and all(pod.ready or not pod.alive for pod in pods):
            self._do(writes.mark_ready(workload, self._now))

    def _stop(self, pods: Sequence[GroupPod], why: str) -> None:
        for pod in pods:
            self._tell(pod, "Stopped", f"Deleted because {why}")
            self._do(writes.stop(pod))

    # Telling

    @contextmanager
    def _explained(self, pod: GroupPod) -> Iterator[None]:
        try:
            yield
        except Incomplete as reason:
            if self._is_overdue(pod):
                self._tell(pod, "Incomplete", f"Group {pod.group} cannot start yet: {reason}")
        except InputError as error:
            self._tell(pod, "CannotPlan", f"Group {pod.group} cannot start: {error}")

    def _is_overdue(self, pod: GroupPod) -> bool:
        if self._now < pod.created + PATIENCE_SECONDS:
            self.alarms.append(pod.created + PATIENCE_SECONDS)
        return self._now >= pod.created + PATIENCE_SECONDS

    def _tell(self, pod: GroupPod, reason: str, message: str) -> None:
        if (pod.uid, reason) not in self._group.told:
            self._group.told.add((pod.uid, reason))
            self._do(Event(pod.key[0], pod.as_owner, reason, message))


def _ran_to_its_end(minimum: Workload, ran: Sequence[GroupPod]) -> bool:
    """An eviction that comes as the last pod ends has stopped nothing, so the extras must not start over."""
    ended = [pod.root for pod in ran if pod.ended and not pod.terminating]
    return bool(ended) and is_whole(minimum, ended)


def _whole(minimum: Workload, members: Sequence[GroupPod]) -> bool:
    return is_whole(minimum, [pod.root for pod in members if pod.alive])
