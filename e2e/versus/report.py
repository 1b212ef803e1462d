"""The story of a scenario, and the counts of a run."""

import json
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from e2e.versus.judge import FAILURES, Comparison, Difference, Result, judge
from e2e.versus.play import PlayedStep
from e2e.versus.records import Allocation, SideHistory
from e2e.versus.scenarios import Action, JobSpec, Scenario

_LOSSES = {
    Difference.START: "left waiting",
    Difference.PODS: "fewer pods",
    Difference.EVICTIONS: "more evictions",
    Difference.TIME: "later",
}
_WINS = {
    Difference.START: "started only here",
    Difference.PODS: "more pods",
    Difference.EVICTIONS: "fewer evictions",
    Difference.TIME: "sooner",
}


@dataclass(frozen=True)
class PlayedScenario:
    scenario: Scenario
    steps: Sequence[PlayedStep]

    @cached_property
    def comparisons(self) -> list[list[Comparison]]:
        """For each step."""
        return [judge(self.scenario, step.history) for step in self.steps]

    @property
    def has_failed(self) -> bool:
        return any(found.result in FAILURES for step in self.comparisons for found in step)


def story(played: PlayedScenario, *, is_whole: bool = False) -> str:
    """The queues, and the steps up to the last that failed."""
    scenario = played.scenario
    lines = [f"Seed {scenario.seed}: nodes {' '.join(node.name for node in scenario.nodes)}"]
    for queue in (*scenario.cohorts, *scenario.queues):
        spec = json.dumps({**queue.quotas, **queue.settings}).replace('"', "")
        lines.append(f"  {queue.name}{f' in {queue.parent}' if queue.parent else ''}: {spec[1:-1]}")
    shown = len(lines)
    for step, comparisons in zip(played.steps, played.comparisons, strict=True):
        action, names = step.history.step.action, step.history.step.names
        subjects = (_job(scenario.jobs[name]) if action is Action.SUBMIT else name for name in names)
        lines.append(f"  {' '.join([action, *subjects])}")
        tas, muster = (
            ", ".join(_events(side)) or "nothing" for side in (step.history.tas, step.history.muster)
        )
        lines.append(f"      TAS: {tas} | Muster: {muster}")
        for found in comparisons:
            if found.result is not Result.SAME:
                lines.append(f"      => {_verdict(found)}")
            if found.result in FAILURES:
                lines += [f"         {job} waits: {why}" for job, why in step.reasons.items()]
                shown = len(lines)
    return "\n".join(lines if is_whole else lines[:shown])


def totals(scenarios: Sequence[PlayedScenario]) -> str:
    found = [found for played in scenarios for step in played.comparisons for found in step]
    histories = [step.history for played in scenarios for step in played.steps]
    lines = [f"{len(scenarios)} scenarios, {sum(len(played.scenario.jobs) for played in scenarios)} jobs"]
    for result in Result:
        of_result = [comparison for comparison in found if comparison.result is result]
        kinds = Counter(filter(None, map(_kind, of_result)))
        details = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        lines.append(f"{len(of_result):6}  {result}{f' ({details})' if details else ''}")
    for name, sides in (
        ("TAS", [step.tas for step in histories]),
        ("Muster", [step.muster for step in histories]),
    ):
        lines.append(f"Under {name}: {_summary(sides, [step.step.action for step in histories])}")
    return "\n".join(lines)


def _summary(sides: Sequence[SideHistory], actions: Iterable[Action]) -> str:
    """The time that a new job takes where it evicts nothing shows how loaded the machine was."""
    times = [
        at
        for side, action in zip(sides, actions, strict=True)
        for at in side.starts().values()
        if action is Action.SUBMIT and not side.evictions
    ]
    starts, evictions = sum(len(side.starts()) for side in sides), sum(len(side.evictions) for side in sides)
    speed = (
        f"; a job that fits ran after {statistics.median(times):.2f} s, at most {max(times):.2f} s"
        if times
        else ""
    )
    return f"{starts} starts, {evictions} evictions{speed}"


def _kind(comparison: Comparison) -> str:
    return (_WINS if comparison.result is Result.WIN else _LOSSES).get(comparison.difference, "")


def _verdict(comparison: Comparison) -> str:
    causes = f"because of {', '.join(comparison.causes)}" if comparison.causes else ""
    return f"{comparison.result}: {' '.join(filter(None, [comparison.job, _kind(comparison), causes]))}"


def _job(job: JobSpec) -> str:
    details = [
        f"{job.pods} x {job.gpus} GPUs",
        job.queue,
        f"priority {job.priority}",
        f"at least {job.min_pods}" if job.min_pods else "",
        "in one rack" if job.in_one_rack else "",
        f"tied to {job.node.name}" if job.node else "",
    ]
    return f"{job.name} ({', '.join(filter(None, details))})"


def _where(allocation: Allocation) -> str:
    return f"{'' if allocation.is_whole else 'in part '}on {' '.join(allocation.nodes)}"


def _events(side: SideHistory) -> Iterator[str]:
    events = [
        *(
            (change.at, f"{change.job} runs {_where(change.allocation)}")
            for change in side.transitions
            if change.allocation
        ),
        *(
            (evicted.at, f"{evicted.job} evicted for {evicted.preemptor or 'no job'}")
            for evicted in side.evictions
        ),
        *(
            (hold.since, f"{' '.join(hold.nodes)} held for {hold.gang}")
            for hold in side.holds
            if hold.since > 0
        ),
    ]
    yield from (f"{text} ({at:.1f} s)" for at, text in sorted(events))
    if not side.has_settled:
        yield "still busy"
