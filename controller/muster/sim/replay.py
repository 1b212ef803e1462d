"""Replays a timed trace on a virtual clock. Jobs start in order of priority and then age, where they fit."""

import heapq
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from muster.model.errors import InputError
from muster.model.node_pods import NodePod
from muster.sim.fill import Progress
from muster.sim.inputs import Job
from muster.sim.policies import Started, policy_named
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
    _Run(result, [job for job in jobs if job.ask in possible], seed, progress).run()
    return result


class _Run:
    """Jobs with the same needs wait in one line, since none of them fits where the first does not."""

    def __init__(self, result: Replay, jobs: Sequence[Job], seed: int, progress: Progress) -> None:
        self._result, self._site, self._jobs, self._progress = result, result.site, jobs, progress
        self._running: dict[str, Started] = {}
        self._policy = policy_named(result.policy, result.site, seed, self._running)
        self._numbers = {job: number for number, job in enumerate(jobs)}
        self._lines: dict[Hashable, list[int]] = defaultdict(list)
        self._queued = {job: job.submitted for job in jobs}
        self._nodes: dict[Job, tuple[str, ...]] = {}
        self._ends: list[tuple[float, int]] = []
        self._alarms: list[tuple[float, int]] = []
        self._alarmed: set[tuple[float, int]] = set()
        self._now, self._done, self._waiting_gpus, self._peak = 0.0, 0, 0, (-1, 0)

    def run(self) -> None:
        arrived = 0
        while arrived < len(self._jobs) or self._running:
            coming = [self._jobs[arrived].submitted] if arrived < len(self._jobs) else []
            self._now = min([*coming, *(each[0][0] for each in (self._ends, self._alarms) if each)])
            has_freed, touched = self._finish(), []
            while self._alarms and self._alarms[0][0] <= self._now:
                self._alarmed.remove(alarm := heapq.heappop(self._alarms))
                has_freed |= alarm[1] in self._lines.get(_line_of(self._jobs[alarm[1]]), ())
            while arrived < len(self._jobs) and self._jobs[arrived].submitted <= self._now:
                job = self._jobs[arrived]
                touched += [_line_of(job)] * (_line_of(job) not in self._lines)
                self._enqueue(job)
                arrived += 1
            while not self._serve(self._lines if has_freed else touched):
                has_freed = True
            if (strain := (self._waiting_gpus, -self._site.idle_gpus)) > self._peak:
                self._peak = strain
                self._result.busiest = (self._now, [*self._site.cluster.node_pods.all()])
            self._progress(self._done, len(self._jobs))

    def _finish(self) -> bool:
        done = self._done
        while self._ends and self._ends[0][0] <= self._now:
            end, number = heapq.heappop(self._ends)
            job = self._jobs[number]
            if (run := self._running.get(job.name)) and run.at + job.duration == end:
                self._stop(job, evicted=False)
                self._done += 1
        return self._done > done

    def _serve(self, lines: Iterable[Hashable]) -> bool:
        """Try the first of each line, and the next after any that starts. False after an eviction."""
        turns = [self._turn(self._lines[each], 0) for each in lines]
        heapq.heapify(turns)
        while turns:
            _, number, place = heapq.heappop(turns)
            job = self._jobs[number]
            line, decision = self._lines[_line_of(job)], self._policy.decide(job, self._now)
            for alarm in {(moment, number) for moment in decision.again_at} - self._alarmed:
                self._alarmed.add(alarm)
                heapq.heappush(self._alarms, alarm)
            for victim in [self._running[name].job for name in decision.victims]:
                self._stop(victim, evicted=True)
                self._queued[victim] = self._now
                self._enqueue(victim)
            if decision.victims:
                return False
            if decision.nodes:
                del line[place]
                self._start(job, decision.nodes)
            following = place if decision.nodes else place + 1 if decision.steps_aside else len(line)
            if following < len(line):
                heapq.heappush(turns, self._turn(line, following))
            if not line:
                del self._lines[_line_of(job)]
        return True

    def _turn(self, line: list[int], place: int) -> tuple[int, int, int]:
        return -self._jobs[line[place]].priority, line[place], place

    def _enqueue(self, job: Job) -> None:
        insort(self._lines[_line_of(job)], self._numbers[job])
        self._waiting_gpus += job.gpus

    def _start(self, job: Job, nodes: tuple[str, ...]) -> None:
        self._site.start(job.name, job.ask, nodes)
        self._running[job.name], self._nodes[job] = Started(job, self._now), nodes
        self._waiting_gpus -= job.gpus
        heapq.heappush(self._ends, (self._now + job.duration, self._numbers[job]))

    def _stop(self, job: Job, *, evicted: bool) -> None:
        self._site.stop(job.name)
        start = self._running.pop(job.name).at
        self._result.stints.append(
            Stint(job, self._queued[job], start, self._now, self._nodes.pop(job), evicted)
        )


def _line_of(job: Job) -> Hashable:
    return job.ask, job.priority, job.time_limit


def _named_apart(jobs: Sequence[Job]) -> list[Job]:
    uses = Counter(job.name for job in jobs)
    clashes = {name for name, count in uses.items() if count > 1 or "#" in name}
    return [
        replace(job, name=f"{job.name}#{n}") if job.name in clashes else job for n, job in enumerate(jobs, 1)
    ]
