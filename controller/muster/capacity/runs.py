"""How long jobs run: at most by their time limits, and probably by what like jobs took."""

import math
import re
from bisect import bisect_right
from collections.abc import Hashable, Iterator
from copy import copy
from dataclasses import dataclass

from muster.model.workload import Workload

MEDIAN = 0.5
_DEFAULT_GRACE_SECONDS = 30
_LEAST_AGE_SECONDS = 1800.0
"""A younger job with no limit and no like jobs counts as this old."""
_MOST_SAMPLES, _MOST_KINDS = 64, 4096
_FEWEST_SAMPLES = 3
"""Of a kind that is wider than the job's own."""
_NUMBERED = re.compile(r"-[a-z0-9]{5}$|[a-z]*[0-9][a-z0-9]*")


@dataclass(frozen=True, slots=True)
class Run:
    """One run of a job, under way or still to come."""

    kinds: tuple[Hashable, ...] = ()
    """What it has in common with like jobs, the most telling first."""
    limit: float = math.inf
    """What is left of its maximum execution time when it starts."""
    grace: float = 0.0
    """How long its pods may take to stop."""
    started: float | None = None

    @property
    def longest(self) -> float:
        """The seconds after which its room is sure to be free again."""
        return self.limit + self.grace

    def sure_end(self, now: float) -> float:
        return (now if self.started is None else self.started) + self.longest


def run_of(workload: Workload) -> Run:
    """Like jobs ask for the same. Better still if they share a namespace, and a name but for its numbers."""
    specs = [pod_set.template["spec"] for pod_set in workload.pod_sets]
    size = repr(
        [
            (pod_set.spec_count, [container.raw.get("resources") for container in spec.each("containers")])
            for pod_set, spec in zip(workload.pod_sets, specs, strict=True)
        ]
    )
    name = _NUMBERED.sub("", workload.owners[0].name if workload.owners else workload.name)
    kinds: list[tuple[str, ...]] = [(size, workload.namespace, name), (size, workload.namespace), (size,)]
    if is_limited := math.isfinite(workload.seconds_allowed):
        kinds.append(())  # the share of a limit that is used says something of any job
    times = workload.seconds_allowed, grace_of(workload), workload.admitted_at
    return Run(tuple((is_limited, *kind) for kind in kinds), *times)


def grace_of(workload: Workload) -> int:
    specs = (pod_set.template["spec"] for pod_set in workload.pod_sets)
    return max(spec.integer("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS) for spec in specs)


class RunTimes:
    """What the latest jobs of each kind took: in seconds or, if they had a limit, as a share of that."""

    def __init__(self) -> None:
        self._samples: dict[Hashable, tuple[tuple[float, ...], list[float]]] = {}
        """As they came, and sorted. Neither is ever changed."""

    def snapshot(self) -> "RunTimes":
        other = copy(self)
        other._samples = dict(self._samples)
        return other

    def add(self, run: Run, ended: float) -> None:
        if run.started is None or run.limit <= 0:
            return
        for kind in run.kinds:
            known, _ = self._samples.pop(kind, ((), []))
            latest = (*known[1 - _MOST_SAMPLES :], max(ended - run.started, 0) / _unit(run))
            self._samples[kind] = latest, sorted(latest)
        while len(self._samples) > _MOST_KINDS:
            del self._samples[next(iter(self._samples))]

    def knows(self, run: Run) -> bool:
        """Whether an estimate for a new run would be more than a guess."""
        return math.isfinite(run.limit) or any(self._longer(run, 0.0))

    def remaining(self, run: Run, now: float, quantile: float = MEDIAN) -> float:
        """The seconds that it has left, by the like jobs that got as old as it is.

        Without any, it uses its whole limit. Without that, it is as likely as not to last as long again.
        """
        age = 0.0 if run.started is None else max(now - run.started, 0.0)
        for samples in self._longer(run, age):
            return max(min(samples[int(quantile * len(samples))] * _unit(run), run.longest) - age, 0.0)
        if math.isfinite(run.limit):
            return max(run.longest - age, 0.0)
        return max(age, _LEAST_AGE_SECONDS) * quantile / (1 - quantile)

    def _longer(self, run: Run, age: float) -> Iterator[list[float]]:
        for width, kind in enumerate(run.kinds):
            _, samples = self._samples.get(kind, ((), []))
            longer = samples[bisect_right(samples, age / _unit(run)) :]
            if len(longer) >= (_FEWEST_SAMPLES if width else 1):
                yield longer


def _unit(run: Run) -> float:
    return max(run.limit, 1.0) if math.isfinite(run.limit) else 1.0
