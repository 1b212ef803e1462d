"""A ClusterQueue's preemption policy."""

import math
from dataclasses import dataclass

from muster.model.fields import Fields
from muster.model.resources import is_accelerator

_NEVER = "Never"
_LOWER = "LowerPriority"


@dataclass(frozen=True, slots=True)
class Queue:
    cohort: str = ""
    preempts_within: bool = False
    reclaims_up_to: float = -math.inf
    """The highest priority that it may evict from other queues."""
    loan: tuple[str, int] | None = None
    """The scarcest resource that it borrows, and how much, perhaps 0. None without a status."""

    @property
    def may_reclaim(self) -> bool:
        return bool(self.cohort) and self.reclaims_up_to > -math.inf

    def reclaims_from(self, other: "Queue", priority: int) -> bool:
        return self.cohort == other.cohort and priority <= self.reclaims_up_to


def read_queue(queue: Fields) -> Queue:
    spec, policy = queue["spec"], queue["spec"]["preemption"]
    within = policy.choice("withinClusterQueue", (_NEVER, _LOWER, "LowerOrNewerEqualPriority"), _NEVER)
    reclaim = policy.choice("reclaimWithinCohort", (_NEVER, _LOWER, "Any"), _NEVER)
    loans = [
        (resource.text("name"), resource.amount("borrowed", resource.text("name")))
        for flavor in queue["status"].each("flavorsReservation")
        for resource in flavor.each("resources")
    ]
    loan = max(loans, key=lambda loan: (loan[1] > 0, is_accelerator(loan[0]), loan[0] == "cpu"), default=None)
    limit = -math.inf if reclaim == _NEVER else math.inf
    if loan and loan[1]:  # a queue that borrows itself has nothing to take back
        borrowing = policy["borrowWithinCohort"]
        if borrowing.choice("policy", (_NEVER, _LOWER), _NEVER) == _NEVER:
            limit = -math.inf
        elif "maxPriorityThreshold" in borrowing:
            limit = min(limit, borrowing.integer("maxPriorityThreshold", least=-(2**31)))
    return Queue(spec.text("cohortName") or spec.text("cohort"), within != _NEVER, limit, loan)
