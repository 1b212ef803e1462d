"""Replays a timed trace on a virtual clock. Jobs start in order of priority and then age, where they fit."""

import heapq
import math
from bisect import insort
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice

from muster.model.errors import InputError
from muster.model.forecast import Forecast
from muster.model.node_pods import NodePod
from muster.sim.backfill import SLURM, BackfillPass
from muster.sim.cluster import Observer, SimulatedCluster
from muster.sim.fill import Progress
from muster.sim.inputs import Job
from muster.sim.policies import MUSTER, PeerModel
from muster.sim.site import Site


@dataclass(frozen=True, slots=True)
class Stint:
    """One run of a job, to its end or to its eviction."""

    job: Job
    queued: float
    start: float
    end: float
    nodes: tuple[str, ...]
    evicted: bool
    expected_start: float | None = None
    """The first that it was told."""
    latest_start: float | None = None
    """The earliest that it was told."""


@dataclass(slots=True)
class Replay:
    policy: str
    site: Site
    jobs: Sequence[Job]
    gangs: set[Job] = field(default_factory=set)
    """The jobs that need more than one node."""
    stints: list[Stint] = field(default_factory=list)
    busiest: tuple[float, list[NodePod]] = (0.0, [])
    """The moment at which most GPUs were waited for, or else were in use, and the pods at that moment."""


def offered_gpus(jobs: Sequence[Job]) -> float:
    """The GPUs that the jobs ask for on average, from the first submission to the last."""
    span = jobs[-1].submitted - jobs[0].submitted
    return sum(job.gpus * job.duration for job in jobs) / span if span else 0.0


def shrink_to_load(site: Site, jobs: Sequence[Job], load: float) -> None:
    if not (offered := offered_gpus(jobs)):
        raise InputError("--load needs a trace with GPU work that is submitted over some span of time")
    if offered / load > site.gpus:
        raise InputError(f"--load: the trace already loads the whole cluster to {offered / site.gpus:.3g}")
    site.shrink(offered / load)


def replay(site: Site, jobs: Sequence[Job], policy: str, seed: int, progress: Progress) -> Replay:
    """`jobs` are in order of submission. Those that would not fit even alone are left out."""
    site.check(jobs)
    jobs = _named_apart(jobs)
    asks = {job.ask for job in jobs}
    possible = set(filter(site.fits, asks))
    spanning = {ask for ask in possible if site.room(ask).max() < ask.pods}
    result = Replay(policy, site, jobs, {job for job in jobs if job.ask in spanning})
    runnable = [job for job in jobs if job.ask in possible]
    recorder = _Recorder(result, len(runnable), progress)
    if policy == MUSTER:
        _MusterRun(site, runnable, recorder).run()
    else:
        run = _BackfillRun if policy == SLURM else _ModelRun
        run(PeerModel(policy, site, seed), runnable, recorder).run()
    return result


class _Recorder:
    """Writes down what a policy does, and keeps the site's pods in step with it."""

    def __init__(self, result: Replay, total: int, progress: Progress) -> None:
        self.starts: dict[Job, float] = {}
        """Of the jobs that run."""
        self.running: dict[Job, tuple[float, tuple[str, ...]]] = {}
        self._result, self.site, self._total, self._progress = result, result.site, total, progress
        self._queued: dict[Job, float] = {}
        self._expected: dict[Job, float] = {}
        self._latest: dict[Job, float] = {}
        self._done, self._waiting_gpus, self._peak = 0, 0, (-1, 0)

    def queue(self, job: Job, now: float) -> None:
        self._queued[job] = now
        self._waiting_gpus += job.gpus

    def forecast(self, job: Job, forecast: Forecast) -> None:
        self._expected.setdefault(job, forecast.expected_start)
        if forecast.latest_start is not None:
            self._latest[job] = min(forecast.latest_start, self._latest.get(job, math.inf))

    def start(self, job: Job, nodes: tuple[str, ...], now: float) -> None:
        self.site.start(job.name, job.ask, nodes)
        self.starts[job], self.running[job] = now, (now, nodes)
        self._waiting_gpus -= job.gpus

    def stop(self, job: Job, now: float, *, evicted: bool) -> None:
        self.site.stop(job.name)
        times, told = (self._queued.pop(job), self.starts.pop(job), now), (self._expected, self._latest)
        stint = Stint(job, *times, self.running.pop(job)[1], evicted, *(one.pop(job, None) for one in told))
        self._result.stints.append(stint)
        if evicted:
            self.queue(job, now)
        else:
            self._done += 1

    def end_moment(self, now: float) -> None:
        if (strain := (self._waiting_gpus, -int(self.site.idle_gpus))) > self._peak:
            self._peak = strain
            self._result.busiest = (now, [*self.site.cluster.node_pods.all()])
        self._progress(self._done, self._total)


class _ModelRun:
    """Jobs with the same needs wait in one line, since none of them fits where the first does not."""

    def __init__(self, model: PeerModel, jobs: Sequence[Job], recorder: _Recorder) -> None:
        self._model, self._jobs, self._recorder = model, jobs, recorder
        self._numbers = {job: number for number, job in enumerate(jobs)}
        self._lines: dict[Hashable, list[int]] = defaultdict(list)
        self._ends: list[tuple[float, int]] = []
        self._now = 0.0

    def run(self) -> None:
        coming = deque(self._jobs)
        while coming or self._recorder.starts:
            next_end = self._ends[0][0] if self._ends else math.inf
            self._now = min(coming[0].submitted if coming else math.inf, next_end)
            has_freed, new_lines = self._finish(), []
            while coming and coming[0].submitted <= self._now:
                job = coming.popleft()
                if _line_of(job) not in self._lines:
                    new_lines.append(_line_of(job))
                self._recorder.queue(job, self._now)
                self._enqueue(job)
            while not self._serve(self._lines if has_freed else new_lines):
                has_freed = True
            self._recorder.end_moment(self._now)

    def _finish(self) -> bool:
        running = len(starts := self._recorder.starts)
        while self._ends and self._ends[0][0] <= self._now:
            end, number = heapq.heappop(self._ends)
            if (job := self._jobs[number]) in starts and starts[job] + job.duration == end:
                self._recorder.stop(job, self._now, evicted=False)
        return len(starts) < running

    def _serve(self, lines: Iterable[Hashable]) -> bool:
        """Try the first of each line, and the next after any that starts. False after an eviction."""
        turns = sorted(self._turn(self._lines[line]) for line in lines)
        while turns:
            _, number = heapq.heappop(turns)
            job = self._jobs[number]
            if nodes := self._model.place(job):
                if line := self._start(job, nodes):
                    heapq.heappush(turns, self._turn(line))
            elif self._evict_for(job):
                return False
        return True

    def _start(self, job: Job, nodes: tuple[str, ...]) -> list[int]:
        """Gives the rest of its line."""
        self._recorder.start(job, nodes, self._now)
        heapq.heappush(self._ends, (self._now + job.duration, self._numbers[job]))
        (line := self._lines[_line_of(job)]).remove(self._numbers[job])
        if not line:
            del self._lines[_line_of(job)]
        return line

    def _evict_for(self, job: Job) -> bool:
        victims = self._model.victims(job, self._recorder.starts)
        for victim in victims:
            self._recorder.stop(victim, self._now, evicted=True)
            self._enqueue(victim)
        return bool(victims)

    def _turn(self, line: list[int]) -> tuple[int, int]:
        return -self._jobs[line[0]].priority, line[0]

    def _enqueue(self, job: Job) -> None:
        insort(self._lines[_line_of(job)], self._numbers[job])


class _BackfillRun(_ModelRun):
    def _serve(self, lines: Iterable[Hashable]) -> bool:
        recorder = self._recorder
        numbers = sorted(chain(*self._lines.values()), key=lambda number: self._turn([number]))
        waiting = [self._jobs[number] for number in numbers]
        for job, nodes in BackfillPass(recorder.site, recorder.running, self._now).starts(waiting):
            self._start(job, nodes)
        lowest = min((job.priority for job in recorder.starts), default=math.inf)
        heads = (self._jobs[number] for _, number in sorted(map(self._turn, self._lines.values())))
        blocked = (job for job in heads if job.priority > lowest and not recorder.site.fits(job.ask))
        return not any(map(self._evict_for, islice(blocked, 1)))


class _MusterRun:
    def __init__(self, site: Site, jobs: Sequence[Job], recorder: _Recorder) -> None:
        self._jobs, self._recorder = jobs, recorder
        self._cluster = SimulatedCluster(site, Observer(self._start, self._evicted, recorder.forecast))
        self._longest_pause = site.policy.waiting.retry_max_seconds + site.policy.holds.after_seconds + 1
        self._quiet_since = 0.0

    def run(self) -> None:
        """Ends once a back-off has passed with nothing running."""
        cluster = self._cluster
        for job in self._jobs:
            cluster.at(job.submitted, partial(self._submit, job))
            self._quiet_since = job.submitted
        while self._recorder.starts or cluster.next_at <= self._quiet_since + self._longest_pause:
            cluster.run_next_moment()
            self._recorder.end_moment(cluster.now)

    def _submit(self, job: Job) -> None:
        self._recorder.queue(job, self._cluster.now)
        self._cluster.create(job)

    def _start(self, job: Job, nodes: tuple[str, ...]) -> None:
        now = self._cluster.now
        self._recorder.start(job, nodes, now)
        self._cluster.at(now + job.duration, partial(self._finish, job, now))

    def _evicted(self, job: Job) -> None:
        self._recorder.stop(job, self._cluster.now, evicted=True)

    def _finish(self, job: Job, start: float) -> None:
        if self._recorder.starts.get(job) == start:
            self._recorder.stop(job, self._cluster.now, evicted=False)
            self._cluster.delete(job)
            self._quiet_since = max(self._quiet_since, self._cluster.now)


def _line_of(job: Job) -> Hashable:
    return job.ask, job.priority


def _named_apart(jobs: Sequence[Job]) -> list[Job]:
    uses = Counter(job.name for job in jobs)
    clashes = {name for name, count in uses.items() if count > 1 or "#" in name}
    return [
        replace(job, name=f"{job.name}#{n}") if job.name in clashes else job for n, job in enumerate(jobs, 1)
    ]
