"""Plans a waiting job by itself on the cluster as it is, and finds what is in its way."""

import math
from collections.abc import Iterator
from functools import cached_property

from muster.cache.checks import timestamp
from muster.cache.writes import Key
from muster.capacity.holds import bookings_of
from muster.explain import advice
from muster.explain.placed import where
from muster.explain.story import Chapter, Permissions, State, sentence
from muster.model.plan import Verdict
from muster.model.victims import Displacement
from muster.offline.drafts import drafts_of
from muster.offline.manifests import Item, Manifests
from muster.offline.occupancy import Occupancy
from muster.offline.pending import pending_in
from muster.offline.report import Answer, plan_pending
from muster.scheduling.admitted import AdmittedWorkloads, name_of
from muster.scheduling.batch import Clock, Request
from muster.scheduling.postfilter import PostFilter
from muster.solver.displace import displace
from muster.solver.reasons.shortage import counted
from muster.solver.settings import Settings
from muster.view.scene import job_name
from muster.view.text import some

_LOSS = "whether it would fit right now, and which jobs are in its way"
_SHORT_OF_ROOM = (State.WAITING_FOR_ROOM, State.REQUEUED)
_DECISIVE = (
    *map(Permissions.everywhere, ("Workload", "Placement")),
    *("ResourceFlavor", "ClusterQueue", "AdmissionCheck", "PlacementPolicy"),
)
_BEARING = (
    *("LimitRange", "RuntimeClass", "PriorityClass", "PodDisruptionBudget"),
    *("PersistentVolumeClaim", "PersistentVolume", "StorageClass", "NodeResourceTopology"),
)


class Trial:
    def __init__(self, dump: Manifests, sight: Permissions, clock: Clock) -> None:
        self._dump, self._sight, self._clock = dump, sight, clock

    def add_to(self, chapter: Chapter, item: Item) -> None:
        """`item` is a Workload that is not admitted, or a job that has not been submitted."""
        dump, sight = self._dump, self._sight
        # Files are taken to be the whole cluster, as `muster plan` takes them.
        if sight.lacks("Node", Permissions.everywhere("Pod"), loss=_LOSS):
            return
        if not sight.from_files and sight.lacks(*_DECISIVE, loss=_LOSS):
            return
        is_partial = not sight.from_files and sight.lacks(*_BEARING, loss="all that bears on the trial plan")
        batch = list(pending_in(dump, [item]))
        if not batch and chapter.state is State.NOT_SUBMITTED:
            chapter.why.append("It has no pods that Muster would place.")
        for pending in batch:
            answers = plan_pending(dump, self._occupancy, [pending], self._clock).answers
            # Of a job's several groups, the first that fails says most.
            drafts = zip(answers, drafts_of(dump, pending), strict=True)
            for answer, draft in sorted(drafts, key=lambda each: each[0].plan.placed)[:1]:
                if not (is_partial and "does not exist" in answer.plan.reason):
                    self._tell(chapter, answer, draft.request)

    @cached_property
    def _occupancy(self) -> Occupancy:
        return Occupancy(self._dump)

    @cached_property
    def _tenants(self) -> AdmittedWorkloads:
        return AdmittedWorkloads(self._dump.cache, lambda: self._occupancy.tenants, self._dump.now)

    @cached_property
    def _post_filter(self) -> PostFilter:
        return PostFilter(self._dump.cache, self._tenants, self._occupancy.holds, self._dump.now)

    def _tell(self, chapter: Chapter, answer: Answer, request: Request) -> None:
        plan, levels = answer.plan, self._dump.cache.levels(request.policy)
        lead = "Tried alone just now" + ", quota aside" * (chapter.state is not State.WAITING_FOR_ROOM)
        if plan.placed:
            nodes = [node for each in plan.nodes.values() for node in each]
            leaving = [*answer.victims, *(move.workload for move in answer.moves)]
            verb = "preempting" if answer.victims else "moving"
            after = f", after {verb} {some(list(map(self._name, leaving)), 5)}" if leaving else ""
            chapter.why.append(f"{lead}, it fits on {where(self._dump, levels, nodes)}{after}.")
            if chapter.state in _SHORT_OF_ROOM and not leaving:
                chapter.unblock = ["There is room now, so it starts at its next try unless another takes it."]
            return
        if chapter.state not in _SHORT_OF_ROOM:  # or the controller has said why
            outcome = "it does not fit" if plan.verdict is Verdict.NO_FIT else "it gets no plan"
            chapter.why.append(sentence(f"{lead}, {outcome}: {plan.reason}"))
            chapter.unblock += advice.for_room(plan.reason)
        if plan.verdict is not Verdict.NO_FIT or plan.unresolvable or plan.blocked_by_headroom:
            return
        if headroom := self._post_filter.headroom(request):
            kept = counted(headroom.nodes, "whole free node")
            chapter.unblock.insert(0, f"It needs room beyond the {kept} that headroom.nodes has it leave.")
        elif found := self._clearing(request):
            ends = max((victim.tier for victim in found.victims), default=math.inf)
            when = f", by {timestamp(ends)} at the latest" if math.isfinite(ends) else ""
            if names := sorted(set(self._occupants(found))):
                verb = "has" if len(names) == 1 else "have"
                chapter.unblock.insert(0, f"It fits once {some(names, 8)} {verb} ended{when}.")

    def _clearing(self, request: Request) -> Displacement | None:
        cache, policy = self._dump.cache, request.policy
        holds = self._post_filter.against([request])
        limit = policy.time_limit_milliseconds / 1000
        with cache.cluster.hosting(bookings_of(holds)):
            ending, deadline = self._tenants.ending(), self._clock() + limit
            settings = Settings(cache.levels(policy), policy.weights, limit, lambda: deadline - self._clock())
            return displace(cache.cluster, request.gang, ending, {}, settings)

    def _occupants(self, found: Displacement) -> Iterator[str]:
        for pod in (victim.node_pods[0] for victim in found.victims):
            if pod.workload:
                yield self._name((pod.shape.namespace, pod.workload))
            elif isinstance(pod.key, tuple):
                yield f"pod {name_of(pod.key[1:])}"

    def _name(self, key: Key) -> str:
        workload = self._dump.workloads.get(("Workload", *key))
        return job_name(workload) if workload else name_of(key)
