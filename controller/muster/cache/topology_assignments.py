"""The write that replaces a Workload's topology assignment, so that Kueue pins its pods to other nodes.

Kueue's webhook allows it and its cache counts the new nodes, but its docs promise neither.
`e2e/test_tas.py` holds each version to that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from muster.cache.writes import Write
from muster.model.fields import Json
from muster.model.frozen import Labels
from muster.model.workload import Workload

_KUEUES_MANAGER = "kueue-admission"


def with_assignments(write: Write, workload: Workload, assignments: Mapping[str, Sequence[Labels]]) -> Write:
    """The write to the Workload's status, which now also gives these podSets a domain for each rank.

    Kueue clears an admission by applying a status without it, which fails while another field manager owns
    a part. So this is applied under Kueue's name, and hence has to repeat all that Kueue has applied.
    """
    status = {key: value for key, value in workload.raw["status"].items() if key != "reclaimablePods"}
    entries = [
        {**entry, "topologyAssignment": _encoded(assignments[entry["name"]])}
        if entry["name"] in assignments
        else entry
        for entry in status["admission"]["podSetAssignments"]
    ]
    status["admission"] = {**status["admission"], "podSetAssignments": entries}
    return replace(write, body={"status": {**status, **write.body["status"]}}, applied_as=_KUEUES_MANAGER)


def is_writable(domains: Sequence[Labels]) -> bool:
    """Whether each domain's ranks are consecutive. Kueue miscounts a domain that is listed twice."""
    return sum(1 for _ in groupby(domains)) == len(set(domains))


def _encoded(domains: Sequence[Labels]) -> Json:
    runs, levels = [(domain, len(list(ranks))) for domain, ranks in groupby(domains)], list(domains[0])
    part = {
        "domainCount": len(runs),
        "valuesPerLevel": [{"individual": {"roots": [domain[key] for domain, _ in runs]}} for key in levels],
        "podCounts": {"individual": [count for _, count in runs]},
    }
    return {"levels": levels, "slices": [part]}
