"""The steps of a JobSet, or of a TrainJob's, that start only once others have completed."""

from collections.abc import Iterator, Mapping, Sequence

from muster.cache.snapshot import Snapshot
from muster.model.fields import Fields
from muster.model.operators import DETAILED_IN
from muster.model.shape import PodShape
from muster.model.stages import Stages, stages_from
from muster.model.workload import Workload

Shapes = Mapping[str, Sequence[PodShape]]


def stages_of(workload: Workload, snapshot: Snapshot, shapes: Shapes) -> Stages:
    """The podSets that can run at once. Empty if all can, or must be planned as if they did."""
    names = (owner.name for owner in workload.owners if DETAILED_IN.get(owner.kind) == "JobSet")
    jobset = snapshot.catalog.get("JobSet", next(names, ""), workload.namespace)
    pairs = [pair for pair in _in_turn(jobset) if shapes.keys() >= set(pair)] if jobset else []
    return stages_from(shapes, pairs) if pairs and not _counts_other_steps(snapshot, shapes) else ()


def _in_turn(jobset: Fields) -> Iterator[tuple[str, str]]:
    """Each step with each that has completed before it is created.

    `startupPolicy: InOrder` and a dependency on Ready wait only for a step to start.
    """
    passed_on: dict[str, set[str]] = {}
    for job in jobset["spec"].each("replicatedJobs"):
        completed: set[str] = set()
        for dependency in job.each("dependsOn"):
            if (name := dependency.text("name")) in passed_on:
                completed |= passed_on[name] | ({name} if dependency.text("status") == "Complete" else set())
        yield from ((name, job.text("name")) for name in sorted(completed))
        if job.integer("replicas", 1):  # a step with no Job counts as complete from the start
            passed_on[job.text("name")] = completed


def _counts_other_steps(snapshot: Snapshot, shapes: Shapes) -> bool:
    """Whether a required affinity or spread of one podSet selects another's pods."""
    kinds = [(name, shape) for name, own in shapes.items() for shape in {id(s): s for s in own}.values()]
    for name, shape in kinds:
        queries = [term.query for term in shape.affinity] + [rule.query for rule in shape.spread if rule.hard]
        for query in queries:
            if any(other != name and snapshot.cluster.node_pods.selects(query, pod) for other, pod in kinds):
                return True
    return False
