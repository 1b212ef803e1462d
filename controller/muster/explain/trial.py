"""Plans a waiting job by itself on the cluster as it is, and finds what is in its way."""

import math
from collections.abc import Iterator
from functools import cached_property, partial

from muster.cache.checks import timestamp
from muster.cache.writes import Key
from muster.capacity.holds import bookings_of
from muster.explain import advice
from muster.explain.placed import where
from muster.explain.story import Chapter, JobState, Permissions, sentence, tell_start
from muster.model import storage
from muster.model.dra import inventory
from muster.model.plan import Verdict
from muster.model.victims import Displacement
from muster.offline.dry_run import DryRun
from muster.offline.manifests import Item, Manifests
from muster.offline.pending import pending_in
from muster.offline.report import Answer, answers_for, drafts_in
from muster.scheduling.admitted import AdmittedWorkloads, name_of
from muster.scheduling.batch import Clock, Request
from muster.scheduling.postfilter import PostFilter
from muster.scheduling.requests import settings_for
from muster.solver.displace import displace
from muster.view.scene import job_name
from muster.view.text import some
from muster.workload.gangs import request_for
from muster.workload.holding import admitted_workloads

_ABSENCES = ("does not exist", "does not see")
_LOSS = "whether it would fit right now, and which jobs are in its way"
_SHORT_OF_ROOM = (JobState.WAITING_FOR_ROOM, JobState.REQUEUED)
_DECISIVE = (
    *map(Permissions.everywhere, ("Workload", "Placement", "LocalQueue")),
    *("ResourceFlavor", "ClusterQueue", "AdmissionCheck", "PlacementPolicy"),
)
_BEARING = (
    *("Cohort", "ConfigMap", "LimitRange", "RuntimeClass", "PriorityClass", "PodDisruptionBudget"),
    *(*storage.KINDS, *inventory.KINDS, "NodeResourceTopology", "Topology", "Refusal"),
)


class Trial:
    def __init__(self, manifests: Manifests, permissions: Permissions, clock: Clock) -> None:
        self._manifests, self._permissions, self._clock = manifests, permissions, clock

    def add_to(self, chapter: Chapter, item: Item) -> None:
        """`item` is a Workload that is not admitted, or a job that has not been submitted."""
        manifests, permissions = self._manifests, self._permissions
        # Files are taken to be the whole cluster, as `muster plan` takes them.
        if permissions.lacks("Node", Permissions.everywhere("Pod"), loss=_LOSS):
            return
        if not permissions.from_files and permissions.lacks(*_DECISIVE, loss=_LOSS):
            return
        is_partial = not permissions.from_files and permissions.lacks(
            *_BEARING, loss="all that bears on the trial plan"
        )
        drafts = drafts_in(manifests, pending_in(manifests, [item]))
        if not drafts:
            if chapter.state is JobState.NOT_SUBMITTED:
                chapter.why.append("It has no pods that Muster would place.")
            return
        # Of a job's several groups, the first that fails says most.
        answer = min(answers_for(self._run, drafts, self._clock), key=lambda answer: answer.plan.placed)
        info = self._run.state.workloads[answer.key] if answer.key else None
        request = request_for(self._run.state, info, answer.gang) if info else None
        self._run.withdraw()
        if not (is_partial and any(words in answer.plan.reason for words in _ABSENCES)):
            self._tell(chapter, answer, request, knows_quota=bool(drafts[0].local_queue or not request))
            if not (
                chapter.expected_start or chapter.latest_start
            ):  # the controller counts the others that wait
                tell_start(chapter, answer.expected_start, answer.latest_start, "If no other job waited, it")

    @cached_property
    def _run(self) -> DryRun:
        return DryRun(self._manifests)

    def _tell(self, chapter: Chapter, answer: Answer, request: Request | None, *, knows_quota: bool) -> None:
        plan = answer.plan
        lead = "Tried alone just now"
        if not knows_quota and chapter.state is not JobState.WAITING_FOR_ROOM:
            lead += ", quota aside"
        if plan.placed and request:
            levels = self._manifests.cache.levels(request.policy)
            nodes = [node for ranks in plan.nodes.values() for node in ranks]
            leaving = [*answer.victims, *(move.workload for move in answer.moves)]
            verb = "preempting" if answer.victims else "moving"
            after = f", after {verb} {some(list(map(self._name, leaving)), 5)}" if leaving else ""
            flavors = list(dict.fromkeys(name for names in answer.flavors.values() for name in names))
            size = answer.size(*answer.full_counts)
            terms = [f"the flavor {some(flavors, 5)}"] if flavors else []
            terms += [] if size.isdigit() else [f"{size} pods"]
            given = f", with {' and '.join(terms)}" if terms else ""
            chapter.why.append(f"{lead}, it fits on {where(self._manifests, levels, nodes)}{given}{after}.")
            if chapter.state in _SHORT_OF_ROOM and not leaving:
                when = "at its next try" if chapter.state is JobState.REQUEUED else "soon"
                chapter.unblock = [f"There is room now, so it starts {when} unless another takes it."]
            return
        is_told = chapter.state in _SHORT_OF_ROOM or (
            chapter.is_parked and plan.verdict is not Verdict.NO_FIT
        )
        if not (chapter.state is JobState.WAITING_FOR_QUOTA if plan.lacks_quota else is_told):
            outcome = "it does not fit" if plan.verdict is Verdict.NO_FIT else "it gets no plan"
            chapter.why.append(sentence(f"{lead}, {outcome}: {plan.reason}"))
            chapter.unblock += [*advice.for_quota(plan.reason), *advice.for_room(plan.reason)]
        if not request or plan.verdict is not Verdict.NO_FIT:
            return
        if plan.unresolvable or plan.lacks_quota:
            return
        if found := self._clearing(request):
            ends = max((victim.tier for victim in found.victims), default=math.inf)
            when = f", by {timestamp(ends)} at the latest" if math.isfinite(ends) else ""
            if names := sorted(set(self._occupants(found))):
                verb = "has" if len(names) == 1 else "have"
                chapter.unblock.insert(0, f"It fits once {some(names, 8)} {verb} ended{when}.")

    def _clearing(self, request: Request) -> Displacement | None:
        cache = self._manifests.cache
        admitted, post_filter = self._post_filter()
        with cache.cluster.hosting(bookings_of(post_filter.against([request]))):
            ending = admitted.ending()
            return displace(
                cache.cluster, request.gang, ending, {}, settings_for(cache, request.policy, self._clock)
            )

    def _post_filter(self) -> tuple[AdmittedWorkloads, PostFilter]:
        state = self._run.state
        admitted = AdmittedWorkloads(
            state.cache, partial(admitted_workloads, state.workloads, state.cache), state.now
        )
        return admitted, PostFilter(state.cache, admitted, state.holds, state.now)

    def _occupants(self, found: Displacement) -> Iterator[str]:
        for pod in (victim.node_pods[0] for victim in found.victims):
            if pod.workload:
                yield self._name((pod.shape.namespace, pod.workload))
            elif isinstance(pod.key, tuple):
                yield f"pod {name_of(pod.key[1:])}"

    def _name(self, key: Key) -> str:
        workload = self._manifests.workloads.get(("Workload", *key))
        return job_name(workload) if workload else name_of(key)
