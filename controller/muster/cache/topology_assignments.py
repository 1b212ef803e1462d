"""The writes by which Muster overrules Kueue's topology-aware scheduling (TAS) on a Workload.

Kueue's code allows them, but its docs do not promise it: that it pins pods by a topology assignment which
another has replaced, and that it leaves a Workload without the topology request of its job.
`e2e/test_tas.py` and `e2e/test_leave_tas.py` hold each version to that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from muster.api import keys
from muster.cache.checks import version_of
from muster.cache.writes import Verb, Write
from muster.model.fields import Fields, Json
from muster.model.frozen import Labels
from muster.model.wishes import KUEUE_SPELLING
from muster.model.workload import Workload, WorkloadPodSet

_KUEUES_MANAGER = "kueue-admission"
_OF_RANKS = ("podIndexLabel", "subGroupIndexLabel", "subGroupCount")
"""The fields of a topology request that Kueue fills in for any job, and that ask for nothing."""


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


def asks_for_tas(pod_set: WorkloadPodSet) -> bool:
    return any(key not in (*_OF_RANKS, "podSetGroupName") for key in (pod_set.request or Fields(None)).raw)


def without_requests(workload: Workload) -> Write:
    """The write after which the podSets ask for their topology only in their templates' annotations."""
    notes = Fields(workload.raw)["metadata"]["annotations"].raw
    fields: dict[str, object] = {"/metadata/annotations": {**notes, keys.TOPOLOGY_TAKEN_OVER: "true"}}
    for index, pod_set in enumerate(workload.pod_sets):
        if not (pod_set.request and asks_for_tas(pod_set)):
            continue
        path, own = f"/spec/podSets/{index}", pod_set.template["metadata"]["annotations"].raw
        fields[f"{path}/topologyRequest"] = {k: v for k, v in pod_set.request.raw.items() if k in _OF_RANKS}
        wishes = pod_set.requested_topology().items()
        if missing := {key: value for key, value in wishes if not own.keys() & {key, KUEUE_SPELLING[key]}}:
            if "metadata" in pod_set.template:
                fields[f"{path}/template/metadata/annotations"] = {**own, **missing}
            else:
                fields[f"{path}/template/metadata"] = {"annotations": missing}
    return Write(Verb.SET_FIELDS, "Workload", workload.key, version_of(workload), fields)


def _encoded(domains: Sequence[Labels]) -> Json:
    runs, levels = [(domain, len(list(ranks))) for domain, ranks in groupby(domains)], list(domains[0])
    part = {
        "domainCount": len(runs),
        "valuesPerLevel": [{"individual": {"roots": [domain[key] for domain, _ in runs]}} for key in levels],
        "podCounts": {"individual": [count for _, count in runs]},
    }
    return {"levels": levels, "slices": [part]}
