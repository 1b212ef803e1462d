"""Who decides: the production planner, or a model of a peer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from muster.api import keys
from muster.cache.writes import Key
from muster.capacity.holds import Hold, Preemptor, bookings_of
from muster.model.gang import Gang, PodSet, TopologyRequest
from muster.model.plan import Verdict
from muster.model.workload import Workload
from muster.scheduling.admitted import AdmittedWorkload, AdmittedWorkloads
from muster.scheduling.batch import Request, plan_batch
from muster.scheduling.postfilter import COOL_DOWN_SECONDS, PostFilter
from muster.sim import baselines
from muster.sim.inputs import Ask, Job
from muster.sim.site import NAMESPACE, Site

MUSTER = "muster"
MODELS = ("least-allocated", "most-allocated", "least-free")
POLICIES = (MUSTER, *MODELS)

_QUEUE = "simulated"


@dataclass(frozen=True)
class Started:
    job: Job
    at: float

    @cached_property
    def tenant(self) -> AdmittedWorkload:
        job = self.job
        known = (NAMESPACE, job.name, job.name, job.submitted, job.priority)
        admitted = self.at or 1e-9  # 0 would read as not admitted
        return AdmittedWorkload(Workload({}, *known, (), (), {}, {}, _QUEUE, admitted, job.time_limit))


@dataclass(frozen=True, slots=True)
class Decision:
    nodes: tuple[str, ...] = ()
    """One for each pod, if the job starts."""
    victims: tuple[str, ...] = ()
    """The jobs that must go first."""
    again_at: tuple[float, ...] = ()
    """When time alone may change the answer."""
    steps_aside: bool = False
    """A later job with the same needs may fare better."""


class Policy(Protocol):
    def place(self, job: Job) -> tuple[str, ...]:
        """A node for each pod as the cluster is now, or none at all."""

    def decide(self, job: Job, now: float) -> Decision:
        """The same for a job in a queue, for which others may have to wait or leave."""


def policy_named(name: str, site: Site, seed: int, running: Mapping[str, Started]) -> Policy:
    """`running` is by the jobs' names, and the caller keeps it up to date."""
    return Muster(site, running) if name == MUSTER else Model(name, site, seed, running)


@dataclass
class Muster:
    """Asks the planner. Its clock stands still meanwhile, so that a run repeats on any machine."""

    site: Site
    running: Mapping[str, Started]
    _holds: dict[Key, Hold] = field(default_factory=dict)
    _rests_until: dict[tuple[Key, bool], float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        spec = {"preemption": {"withinClusterQueue": "LowerPriority"}}
        self.site.cache.apply({"kind": "ClusterQueue", "metadata": {"name": _QUEUE}, "spec": spec})

    def place(self, job: Job) -> tuple[str, ...]:
        return self._ask(self._request(job, 0.0), 0.0)

    def decide(self, job: Job, now: float) -> Decision:
        for key, hold in [*self._holds.items()]:
            if now >= hold.expires:
                self._rests_until[key, hold.clears] = hold.backoff_until(hold.expires)
                del self._holds[key]

        def is_resting(key: Key, clearing: bool) -> bool:
            return now < self._rests_until.get((key, clearing), -math.inf)

        cache, request = self.site.cache, self._request(job, now)
        key = request.gang.key
        may = {"may_hold": not is_resting(key, False), "may_clear": not is_resting(key, True)}
        request = replace(request, preemptor=replace(request.preemptor, **may))  # type: ignore[arg-type]
        post_filter = PostFilter(cache, AdmittedWorkloads(cache, self._tenants, now), self._holds, now)
        before = self._holds.get(key)
        if not self._is_futile(job, request, post_filter):
            nodes, self._holds = self._ask(request, now, post_filter), post_filter.holds
            if nodes:
                return Decision(nodes)
        own = self._holds.get(key)
        moments = [job.submitted + request.policy.holds.after_seconds]
        moments += [self._rests_until.get((key, clearing), now) for clearing in (False, True)]
        moments += [own.expires, own.since + COOL_DOWN_SECONDS * own.clears] if own else []
        return Decision(
            victims=tuple(name for _, name in own.victims) if own and own is not before else (),
            again_at=tuple(each for each in moments if each > now),
            steps_aside=is_resting(key, False),
        )

    def _ask(self, request: Request, now: float, post_filter: PostFilter | None = None) -> tuple[str, ...]:
        (plan,) = plan_batch(self.site.cache, [request], lambda: now, post_filter)
        if plan.verdict is Verdict.UNDECIDED:  # time never runs out here, so this must not pass for a refusal
            raise RuntimeError(f"{request.gang.name}: {plan.reason}")
        return plan.nodes.get("main", ())

    def _is_futile(self, job: Job, request: Request, post_filter: PostFilter) -> bool:
        """Spares the planner the wording of a refusal: no room, nobody to evict, and no hold to be had."""
        if request.gang.key in post_filter.holds or post_filter.may_hold(request):
            return False
        with self.site.cluster.hosting(bookings_of(post_filter.against([request]))):
            return not self.site.fits(job.ask) and not _outranked(self.site, self.running, job)

    def _request(self, job: Job, now: float) -> Request:
        site, ask = self.site, job.ask
        levels = [(*site.levels, keys.HOSTNAME)[site.tier_of(ask.level)]] if ask.level else []
        gang = Gang(
            NAMESPACE,
            job.name,
            (PodSet("main", (site.shape(ask),) * ask.pods),),
            topology_requests=tuple(TopologyRequest(("main",), each) for each in levels),
            priority=job.priority,
            created=job.submitted,
        )
        # The small allowance is for the rounding of a time that was computed as a sum.
        return Request(gang, site.policy, Preemptor(_QUEUE, now - job.submitted + 1e-6, job.time_limit))

    def _tenants(self) -> dict[Key, AdmittedWorkload]:
        return {(NAMESPACE, name): each.tenant for name, each in self.running.items()}


class Model:
    """A peer's choice of nodes, behind a queue that starts whatever fits and keeps room for nobody."""

    def __init__(self, name: str, site: Site, seed: int, running: Mapping[str, Started]) -> None:
        self._name, self._site, self._running = name, site, running
        self._luck = np.random.default_rng(seed)

    def place(self, job: Job) -> tuple[str, ...]:
        rows = self._least_free(job.ask) if self._name == "least-free" else self._by_allocation(job.ask)
        return tuple(self._site.cluster.at(row).name for row in rows or ())

    def decide(self, job: Job, now: float) -> Decision:
        nodes = self.place(job)
        return Decision(nodes, () if nodes else self._victims(job))

    def _least_free(self, ask: Ask) -> list[int] | None:
        """Gangs prefer one rack, as their owners would ask of TAS. A single pod is unconstrained."""
        site = self._site
        preferred = max(len(site.levels) - 1, 0) if ask.pods > 1 else None
        level = site.tier_of(ask.level) if ask.level else preferred
        return baselines.least_free(site.room(ask), site.tiers, ask.pods, level, required=bool(ask.level))

    def _by_allocation(self, ask: Ask) -> list[int] | None:
        """The scheduler scores CPU and memory by default. Those who make it pack add the GPUs."""
        site, most = self._site, self._name == "most-allocated"
        cluster, room = site.cluster, site.room(ask)
        if room.sum() < ask.pods:
            return None
        # Where the pods state neither, the scheduler counts a small default for each, so it spreads them.
        names = (
            ["cpu", "memory", *[site.gpu] * most] if ask.cpu or ask.memory else [site.gpu if most else "pods"]
        )
        size = np.array([cluster.allocatable(name) for name in names], float)
        free = np.array([cluster.free(name) for name in names], float)
        asked = np.array([[site.shape(ask).requests.get(name, 0)] for name in names], float)
        scale = (size > 0) / np.maximum(size, 1) / np.maximum((size > 0).sum(axis=0), 1)
        used, step = ((size - free) * scale).sum(axis=0), (asked * scale).sum(axis=0)
        return baselines.by_allocation(
            room, used, step, ask.pods, most=most, luck=self._luck.random(len(room))
        )

    def _victims(self, job: Job) -> tuple[str, ...]:
        """Kueue's order: lowest priority, then the latest admitted. Those not needed after all are spared."""
        site, cluster = self._site, self._site.cluster
        ask = job.ask if self._name == "least-free" else replace(job.ask, level="")
        gone = {}
        for each in sorted(
            _outranked(site, self._running, job), key=lambda each: (each.job.priority, -each.at)
        ):
            gone[each.job.name] = [*cluster.node_pods.of_workload(NAMESPACE, each.job.name)]
            site.stop(each.job.name)
            if site.fits(ask):
                break
        victims = []
        is_enough = bool(gone) and site.fits(ask)
        for name, pods in reversed(gone.items()):
            for pod in pods:
                cluster.add(pod)
            if is_enough and not site.fits(ask):
                victims.append(name)
                site.stop(name)
        for pod in (pod for name in victims for pod in gone[name]):
            cluster.add(pod)
        return tuple(victims)


def _outranked(site: Site, running: Mapping[str, Started], job: Job) -> list[Started]:
    may_preempt = site.policy.preemption.enabled
    return [each for each in running.values() if each.job.priority < job.priority] if may_preempt else []
