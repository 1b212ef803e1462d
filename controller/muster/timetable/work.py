"""The work that takes room and will end, and when it will."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, cast

from muster.api.keys import WorkloadClass
from muster.cache.writes import Key
from muster.capacity.runs import MEDIAN, Run, RunTimes
from muster.model.node_pods import NodePod
from muster.scheduling.admitted import is_stuck


def owner_of(pod: NodePod) -> Key | None:
    """What ends all at once: a Workload, or else the pod alone. None for what is not expected to end."""
    if pod.terminating:
        return cast(Key, pod.key)
    if pod.workload_class is not WorkloadClass.BATCH:
        return None
    return (pod.shape.namespace, pod.workload) if pod.workload else None if pod.booked else cast(Key, pod.key)


def by_owner(pods: Iterable[NodePod], now: float) -> dict[Key, list[NodePod]]:
    found = defaultdict(list)
    for pod in pods:
        if (owner := owner_of(pod)) and not is_stuck(pod, now):
            found[owner].append(pod)
    return found


class End(NamedTuple):
    sure: float
    expected: float


@dataclass(frozen=True, slots=True)
class Ends:
    runs: Mapping[Key, Run]
    run_times: RunTimes
    now: float

    def of(self, owner: Key, pod: NodePod | None, quantile: float = MEDIAN) -> End:
        """`pod` is any of the owner's."""
        if pod and pod.gone_by is not None:
            gone = max(pod.gone_by, self.now) if math.isfinite(pod.gone_by) else self.now
            return End(gone, gone)
        run = self.runs.get(owner) or Run(started=(pod.created or None) if pod else None)
        expected = self.now + self.run_times.remaining(run, self.now, quantile)
        return End(max(run.sure_end(self.now), self.now), expected)
