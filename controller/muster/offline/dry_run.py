"""Drives the controller's core with the objects in files. Solves run inline, and no write is sent."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import cast

from muster.api import keys
from muster.cache import checks
from muster.cache.writes import Key, Write
from muster.capacity import growth
from muster.capacity.bookings import Kind
from muster.core.events import Changed, CoreEvent, Leading, Solved, Watching
from muster.gangs import elastic
from muster.gangs.build import Unplannable, read_gang
from muster.model.fields import Fields, Json
from muster.model.gang import Gang
from muster.model.plan import Plan
from muster.model.workload import Workload
from muster.offline import kueue, reserving
from muster.offline.drafts import PendingWorkload
from muster.offline.manifests import Manifests, Ref, blaming, has_version
from muster.provisioning.choice import NodeChoice, NodesTask
from muster.quota.assignments import FlavorAssignment, reserved_assignment
from muster.scheduling.admitted import name_of
from muster.scheduling.batch import BatchResult, BatchTask
from muster.scheduling.requests import Clock, SolveRequest
from muster.timetable.holds import HoldsResult, HoldsTask
from muster.workload.info import WorkloadInfo
from muster.workload.phase import Phase
from muster.workload.reports import LogRecord
from muster.workload.state import WATCH_GRACE_SECONDS, ProvisioningStatus

_GATHER_SECONDS = 4  # longer than the grace, so that nodes are chosen once, for all gangs
_WAITING = (Phase.PENDING, Phase.PARKED, Phase.QUOTA_RESERVED)
_OVERRIDES: Mapping[str, Json] = {
    "batching": {"windowMilliseconds": 0, "maxSize": 2**31 - 1},
    "provisioning": {"gatherSeconds": _GATHER_SECONDS},
    "waiting": {"deadlineSeconds": None},
}


class DryRun:
    """Making it has the core take over as a new leader would, and book what the files' Workloads have.

    No Workload that waits has quota, or is solved, until it is submitted. `settings` override every policy's.
    If `keeps_plans`, a stored plan stays booked even if the core would make it again.
    """

    def __init__(
        self, manifests: Manifests, settings: Mapping[str, Json] | None = None, *, keeps_plans: bool = False
    ) -> None:
        self.manifests, self.state = manifests, manifests.core.state
        self.plans: dict[Key, Plan] = {}
        """The solver's last answer for each Workload, of which a Placement keeps only a part."""
        self.choices: list[tuple[NodesTask, NodeChoice]] = []
        self.provisioning: dict[str, ProvisioningStatus] = {}
        """By reservation, the last that was said. The core forgets it once the quota is given back."""
        self._solves: list[SolveRequest] = []
        self._numbers = count(1_000_000)  # beyond those of any stored reservation
        self._submitted: dict[Key, Json | None] = {}
        """Each Workload as it was before."""
        self._queued: dict[Key, Workload] = {}
        """Each as it was submitted, without quota."""
        self._replaced: dict[Key, Workload] = {}
        began = manifests.now - WATCH_GRACE_SECONDS
        self._step([*self._policies({**_OVERRIDES, **(settings or {})}), *self._checks()], began)
        self._step(list(self._cluster_queues()), began)
        writes = self._step([*self._written_by_hand(), Watching("Pod", False), Leading(True)], began)
        answers = {write.key: write for write in writes if write.kind == "Workload"}
        unplanned = [
            Changed("Workload", key, kueue.set_aside(info.workload))
            for key, info in self.state.workloads.items()
            if info.phase in _WAITING or _is_withdrawn(info, answers.get(key))
            if not (keeps_plans and any(one.kind is not Kind.ASSIGNED for one in self.state.ledger.of(key)))
        ]
        self._step([*unplanned, Watching("Pod", True)], began)
        self._step([], manifests.now)

    def submit(self, drafts: Sequence[PendingWorkload], clock: Clock) -> list[Key]:
        """Queues them in this order, and runs the core until it has decided. Gives their Workloads' keys."""
        self._settle([], clock)
        found: dict[Key, PendingWorkload | None] = {}
        for draft in drafts:
            assert draft.workload is not None
            key, info = draft.gang.key, self.state.workloads.get(draft.gang.key)
            if draft.kind == "Workload" and info and info.phase in (Phase.PLANNED, Phase.READY):
                found[key] = None
                continue
            if draft.extra_of:  # its name tells the core what it is
                key = key[0], draft.workload.raw["metadata"]["name"]
            while draft.kind != "Workload" and (key in found or key in self.state.workloads):
                key = key[0], f"{draft.gang.name}-{next(self._numbers)}"
            found[key] = draft.changed(partial(_renamed, key[1]))
            self._submitted[key] = info.workload.raw if info and info.key == key else None
        self._settle(list(self._arrivals({key: draft for key, draft in found.items() if draft})), clock)
        tried: set[tuple[Key, FlavorAssignment]] = set()
        while events := list(self._follow_core(tried)):
            self._settle(events, clock)
        self.manifests.core.forecast_now()
        return list(found)

    def withdraw(self, workloads: Collection[Key] | None = None) -> None:
        """Leaves these Workloads, or all, as they were before they were submitted."""
        gone = [key for key in self._submitted if workloads is None or key in workloads]
        for key in gone:
            del self.state.cache.predicted[key], self._queued[key]
        self._step([Changed("Workload", key, None) for key in gone], self.state.now)
        replaced = [self._replaced.pop(key) for key in gone if key in self._replaced]
        events = [Changed("Workload", workload.key, workload.raw) for workload in replaced]
        self._step(
            events + [Changed("Workload", key, self._submitted.pop(key)) for key in gone], self.state.now
        )

    def order_nodes(self, clock: Clock) -> None:
        """Lets the time pass in which gangs that have no room are gathered."""
        if self.state.provisioning:
            self._step([], self.state.now + _GATHER_SECONDS)
            self._settle([], clock)

    def _arrivals(self, drafts: Mapping[Key, PendingWorkload]) -> Iterator[Changed]:
        """Each with the quota that it has in the files or that Kueue would give at once, or else parked."""
        state, cache, quota = self.state, self.state.cache, self.state.quota(but=drafts)
        for own in (draft.workload for draft in drafts.values() if draft.workload):
            if queue := cache.queues.queues.get(own.cluster_queue):
                quota.add(queue.name, reserved_assignment(own, queue, cache.catalog).usage)
        for key, draft in drafts.items():
            assert draft.workload is not None
            cache.predicted[key] = draft.gang_for
            workload = self._queued[key] = reserving.workload_of(draft, key[1], state)
            yield from reserving.jobs_of(workload)
            if draft.workload.cluster_queue:
                yield from self._reserve(key, Fields(draft.workload.raw)["status"]["admission"].raw)
            elif not draft.local_queue:
                yield from self._reserve(key, {})
            elif assignment := reserving.first_assignment(state, draft, workload, quota):
                quota.add(name := cache.cluster_queue_of(workload), assignment.usage)
                yield from self._reserve(key, reserving.admission_of(workload, name, assignment))
            else:
                yield Changed("Workload", key, reserving.parked(workload))

    def _follow_core(self, tried: set[tuple[Key, FlavorAssignment]]) -> Iterator[Changed]:
        """What Kueue does once the core has parked a Workload or let it in. No nomination is tried twice."""
        for key, workload in self._queued.items():
            info = self.state.workloads[key]
            if (assignment := reserving.nominated_assignment(info)) and (key, assignment) not in tried:
                tried.add((key, assignment))
                yield from self._reserve(key, reserving.admission_of(workload, info.queue, assignment))
            elif reserving.gives_way(info):
                yield Changed("Workload", key, reserving.parked(workload))

    def _reserve(self, key: Key, admission: Json) -> Iterator[Changed]:
        """A slice that grows its job has never been evicted, and takes the place of the one before."""
        workload = self._queued[key]
        number = 0 if elastic.grows_running_job(workload) else next(self._numbers)
        yield Changed("Workload", key, reserving.with_quota(workload, admission, self.state.now, number))
        if replaced := growth.replaced_by(self.state.cache, workload):
            self._replaced[key] = replaced
            yield Changed("Workload", replaced.key, None)

    def _settle(self, events: Iterable[CoreEvent], clock: Clock) -> None:
        self._step(events, self.state.now)
        while self._solves:
            self._step([self._solve(self._solves.pop(0), clock)], self.state.now)

    def _solve(self, request: SolveRequest, clock: Clock) -> Solved:
        task = request.task
        if isinstance(task, BatchTask):  # here a long search holds up nobody
            request = replace(request, task=replace(task, first_look=math.inf))
        result = request.run(clock)
        if isinstance(task, BatchTask) and isinstance(result, BatchResult):
            self.plans.update(zip((asked.gang.key for asked in task.requests), result.plans, strict=True))
        elif isinstance(task, NodesTask) and isinstance(result, NodeChoice):
            self.choices.append((task, result))
        elif isinstance(task, HoldsTask) and isinstance(result, HoldsResult):
            # The files may lack the queue of a Workload whose hold they have.
            stored = {key: hold for key, hold in task.outlook.holds.items() if key not in self._queued}
            result = replace(result, holds={**stored, **result.holds})
        return Solved(request, result)

    def _step(self, events: Iterable[CoreEvent], now: float) -> list[Write]:
        core = self.manifests.core
        actions = core.step(events, now)
        while core.has_work:
            actions += core.step([], now)
        self.provisioning |= self.state.provisioning
        self._solves += [action for action in actions if isinstance(action, SolveRequest)]
        for record in (action for action in actions if isinstance(action, LogRecord)):
            if isinstance(record.error, MemoryError):
                raise record.error
            if record.error and record.key in self.state.workloads:
                warning = f"Workload {name_of(record.key)}: {record.detail}"
                if warning not in self.manifests.warnings:
                    self.manifests.warnings.append(warning)
        return [action for action in actions if isinstance(action, Write)]

    def _policies(self, settings: Mapping[str, Json]) -> Iterator[Changed]:
        policies: dict[str, Json] = {keys.DEFAULT_POLICY: {"metadata": {"name": keys.DEFAULT_POLICY}}}
        for obj in self.state.cache.catalog.all("PlacementPolicy"):
            policies[obj["metadata"].text("name")] = obj.raw
        for name, policy in policies.items():
            spec = kueue.amended(policy.get("spec") or {}, **settings)
            yield Changed("PlacementPolicy", ("", name), {**policy, "spec": spec})

    def _checks(self) -> Iterator[Changed]:
        """Muster's AdmissionChecks that the files lack: any that a Placement names, and the stand-in."""
        cache = self.state.cache
        named = {stored.spec.check for stored in cache.placements.values() if stored.spec} - {""}
        for name in sorted({kueue.CHECK, *named}):
            if not cache.controller_of(name):
                check = {"metadata": {"name": name}, "spec": {"controllerName": keys.CONTROLLER_NAME}}
                yield Changed("AdmissionCheck", ("", name), check)

    def _cluster_queues(self) -> Iterator[Changed]:
        """Each has a check of Muster's. If the files have no Namespaces, each is open to all."""
        cache = self.state.cache
        for queue in cache.catalog.all("ClusterQueue"):
            name, spec = queue["metadata"].text("name"), dict[str, object]()
            if not any(map(cache.is_ours, cache.queues.queues[name].checks)):
                others = (
                    check.raw for check in queue["spec"]["admissionChecksStrategy"].each("admissionChecks")
                )
                spec["admissionChecksStrategy"] = {"admissionChecks": [*others, {"name": kueue.CHECK}]}
            if not cache.cluster.node_pods.namespace_labels:
                spec["namespaceSelector"] = {}
            yield Changed("ClusterQueue", ("", name), kueue.amended(queue.raw, spec=spec))

    def _written_by_hand(self) -> Iterator[Changed]:
        """Such Workloads, with what Kueue and Muster would have written on them."""
        manifests, cache = self.manifests, self.state.cache
        for ref, written in manifests.workloads.items():
            if has_version(written.raw):
                continue
            with blaming(manifests.items[ref].place), suppress(Unplannable):
                workload = kueue.completed(manifests, written)
                yield Changed("Workload", workload.key, workload.raw)
                yield from self._own_placement(workload)
                # The core moves only what it has planned itself, or is told the gang of.
                is_job = all(owner.kind != "Pod" for owner in workload.owners)
                if is_job and workload.is_marked(keys.MOVABLE) and checks.is_admitted(workload):
                    read_gang(workload, cache)  # so that a fault is told of its object
                    cache.predicted[workload.key] = partial(read_gang, snapshot=cache)

    def _own_placement(self, workload: Workload) -> Iterator[Changed]:
        """Ties the Placement of the same name, and the running pods, to the Workload's reservation."""
        placement = self.manifests.get("Placement", workload.name, workload.namespace)
        if not placement or has_version(placement.raw):
            return
        reservation = checks.reservation_of(workload) if placement["spec"].each("podSets") else ""
        plan, owners = checks.plan_id(reservation), {"ownerReferences": [{"uid": workload.uid}]}
        spec = {"reservation": reservation, "plan": plan}
        yield Changed("Placement", workload.key, kueue.amended(placement.raw, metadata=owners, spec=spec))
        for node_pod in list(self.state.cluster.node_pods.of_workload(*workload.key)):
            if (pod := self.manifests.items.get(cast(Ref, node_pod.key))) and not has_version(pod.root.raw):
                labels = {keys.KUEUE_PODSET: workload.pod_sets[0].name, **pod.labels.raw}
                labels[keys.PLAN_LABEL] = plan
                yield Changed("Pod", pod.key, kueue.amended(pod.body, metadata={"labels": labels}))


def _renamed(name: str, gang: Gang) -> Gang:
    return replace(gang, name=name)


def _is_withdrawn(info: WorkloadInfo, answer: Write | None) -> bool:
    """Whether the core takes back a Ready, since its plan no longer holds."""
    return info.phase is Phase.READY and answer is not None and not checks.sets_ready(answer, info.checks[0])
