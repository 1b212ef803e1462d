"""Kueue's choice of flavors and of a count for a Workload, and of victims if it needs any."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from muster.model.fields import Json
from muster.standins.kueue.cohort import Cohort, QueueSpec, QuotaHolder
from muster.standins.kueue.queues import Demand, Usage

VictimSearch = Callable[[Usage], list[QuotaHolder]]


class QuotaChoice(NamedTuple):
    assignments: list[Json]
    usage: Usage
    victims: list[QuotaHolder]


def choose(cohort: Cohort, queue: QueueSpec, demand: Demand, victims_for: VictimSearch) -> QuotaChoice | None:
    """With the most pods for which quota is free, or can be freed."""
    for sized in _sizes(demand):
        if found := _assign(cohort, queue, sized, victims_for):
            if not cohort.lacking(queue, found.usage):
                return found
            if victims := victims_for(found.usage):
                return found._replace(victims=victims)
    return None


def _sizes(demand: Demand) -> Iterator[Demand]:
    """Only a Job has a minCount, and it has one podSet."""
    yield demand
    for pods in range(demand[0].pods - 1, demand[0].least - 1, -1) if demand[0].least else ():
        yield (demand[0]._replace(pods=pods),)


def _assign(
    cohort: Cohort, queue: QueueSpec, demand: Demand, victims_for: VictimSearch
) -> QuotaChoice | None:
    usage: Usage = Counter()
    assignments: list[Json] = []
    for pod_set in demand:
        chosen: dict[str, str] = {}
        for group in queue.groups:
            if resources := [name for name in group["coveredResources"] if name in pod_set.requests]:
                totals = {
                    name: Counter(
                        {
                            (name, resource): usage[name, resource]
                            + pod_set.requests[resource] * pod_set.pods
                            for resource in resources
                        }
                    )
                    for flavor in group["flavors"]
                    if (name := flavor["name"]) in pod_set.flavors
                }
                if not (flavor := _flavor_of(cohort, queue, list(totals.items()), victims_for)):
                    return None
                chosen |= dict.fromkeys(resources, flavor)
                usage |= totals[flavor]
        if pod_set.requests.keys() - chosen.keys() - {"pods"}:
            return None
        assignments.append({"name": pod_set.name, "count": pod_set.pods, "flavors": chosen})
    return QuotaChoice(assignments, usage, [])


def _flavor_of(
    cohort: Cohort, queue: QueueSpec, totals: Sequence[tuple[str, Usage]], victims_for: VictimSearch
) -> str:
    """The first that has quota, if only by borrowing. Else the first in which preemption frees enough."""
    fitting = (name for name, usage in totals if not cohort.lacking(queue, usage))
    return next(fitting, "") or next((name for name, usage in totals if victims_for(usage)), "")
