"""Muster's core in a cluster of models. Jobs go in, and an observer is told when their pods run."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from muster.core.cycle import Action, Core
from muster.core.events import CoreEvent, Solved
from muster.model.errors import InputError
from muster.model.fields import Json
from muster.model.forecast import Forecast
from muster.model.plan import Verdict
from muster.scheduling.batch import BatchResult
from muster.sim import objects, shares
from muster.sim.inputs import Job
from muster.sim.site import NAMESPACE, Site
from muster.standins.apiserver import ApiServer, Change
from muster.standins.clock import Clock
from muster.standins.cluster import start_cluster
from muster.standins.driver import Driver
from muster.standins.jobs import INDEX_LABEL
from muster.standins.objects import EMPTY, Key, controller_of, labels_of
from muster.timetable.forecasts import ForecastResult
from muster.workload.reports import Event, LogRecord

_START = 2.0**30
"""The cluster's time at a run's 0. Adding whole seconds to any time of the next 34 years is exact."""
_WARM_UP_SECONDS = 10.0
_LONGEST_RUN_SECONDS = 1e11  # a timestamp has four digits for the year


@dataclass(frozen=True, slots=True)
class Observer:
    """What is called as things happen. None of these may run the clock."""

    started: Callable[[Job, tuple[str, ...]], None] = lambda job, nodes: None
    evicted: Callable[[Job], None] = lambda job: None
    forecast: Callable[[Job, Forecast], None] = lambda job, forecast: None


class SimulatedCluster:
    """Nothing in the cluster takes time, and the solver's clock stands still, so a run repeats anywhere."""

    def __init__(self, site: Site, observer: Observer, overrides: Json = EMPTY) -> None:
        """`overrides` is a merge patch for the spec of the site's PlacementPolicy."""
        self._site, self._observer = site, observer
        self._clock = Clock(_START - _WARM_UP_SECONDS)
        self._api = ApiServer(self._clock, objects.admit_pod)
        self._core = Core()
        self._core.statuses.is_enabled = False
        self._names: dict[Job, str] = {}
        self._jobs: dict[str, Job] = {}
        self._nodes: dict[Job, dict[int, str]] = defaultdict(dict)
        """By rank, where the job's pods are bound."""
        site.copy_into(self._core.state.cache)
        start_cluster(self._api)
        nodes = map(objects.node_object, filter(None, site.cluster.nodes))
        self._gpus = shares.SharedGpus(site.open_gpus) if site.shared else None
        for obj in (
            *(objects.with_shared_gpus(site) if site.shared else nodes),
            *objects.queue_objects(site, overrides),
        ):
            self._api.create(obj)
        self._api.watch("Pod", self._on_pod)
        Driver(self._api, self._core, lambda: 0.0, self._on_action, self._on_event)
        self._clock.run_until(_START)

    @property
    def now(self) -> float:
        return self._clock.now - _START

    @property
    def next_at(self) -> float:
        return self._clock.next_at - _START

    def at(self, when: float, callback: Callable[[], object]) -> None:
        if when > _LONGEST_RUN_SECONDS:
            raise InputError("the trace lasts for thousands of years; its times must be in seconds")
        self._clock.at(_START + when, callback)

    def run_next_moment(self) -> None:
        self._clock.run_until(self._clock.next_at)

    def settle(self) -> None:
        """Do all that is due, and let no time pass."""
        self._clock.run_until(self._clock.now)

    def create(self, job: Job) -> None:
        name = self._names[job] = str(self._api.version)
        self._jobs[name] = job
        self._api.create(objects.job_object(self._site, job, name, self._claim_template(job)))

    def delete(self, job: Job) -> None:
        name = self._names.pop(job)
        del self._jobs[name]
        self._nodes.pop(job, None)
        self._api.delete("Job", (NAMESPACE, name))

    def _claim_template(self, job: Job) -> str:
        """The name of the one that its pods need, which is made if it is new. Empty if they need none."""
        if not (self._gpus and job.gpus):
            return ""
        template = shares.claim_template(NAMESPACE, job.ask)
        if not self._api.get(template["kind"], (NAMESPACE, name := template["metadata"]["name"])):
            self._api.create(template)
        return str(name)

    def _allocate(self, job: Job, pod: Json) -> None:
        """As kube-scheduler would have, by first fit. No such pod ever leaves."""
        if self._gpus and job.gpus:
            row = self._site.cluster.rows[pod["spec"]["nodeName"]]
            self._gpus.take(row, job.ask, gpus := self._gpus.first_fit(row, job.ask))
            self._api.create(shares.allocated_claim(pod, job.ask, gpus))

    def _job_of(self, workload: Key) -> Job | None:
        return self._jobs.get(workload[1].removeprefix("job-"))

    def _on_pod(self, change: Change) -> None:
        pod = change.new or change.old
        if not (pod and "nodeName" in pod["spec"] and (job := self._jobs.get(controller_of(pod)["name"]))):
            return
        nodes, rank = self._nodes[job], int(labels_of(pod)[INDEX_LABEL])
        if change.new is None:
            if len(nodes) == job.ask.pods:
                self._observer.evicted(job)
            del nodes[rank]
        elif rank not in nodes:
            nodes[rank] = pod["spec"]["nodeName"]
            self._allocate(job, pod)
            if len(nodes) == job.ask.pods:
                self._observer.started(job, tuple(node for _, node in sorted(nodes.items())))

    def _on_event(self, event: CoreEvent) -> None:
        result = event.result if isinstance(event, Solved) else None
        for key, forecast in result.forecasts.items() if isinstance(result, ForecastResult) else ():
            if job := self._job_of(key):
                latest = forecast.latest_start and forecast.latest_start - _START
                times = forecast.expected_start - _START, forecast.expected_end - _START, latest
                self._observer.forecast(job, Forecast(*times))
        for plan in result.plans if isinstance(result, BatchResult) else ():
            if plan.verdict is Verdict.UNDECIDED:  # time never runs out here, so this is no refusal
                raise RuntimeError(plan.reason)

    def _on_action(self, action: Action) -> None:
        """The core outlives its own failures. A run must not, or they would pass for waits."""
        if isinstance(action, LogRecord) and action.error:
            raise action.error
        if isinstance(action, Event) and action.reason == "CannotPlan":
            raise RuntimeError(action.message)
