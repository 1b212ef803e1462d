"""Does the work of Kueue's job reconciler for a job on which that is stalled.

Kueue's webhook lets no count in `status.reclaimablePods` fall while a Workload has quota. The job reconciler
writes that count first, and when that is refused it neither reports the pods ready nor stops the job.

Kueue brings this about itself. It admits a Job that accepts fewer pods with those that are left to run, and
sets its parallelism to that, so that none is reclaimable any more. A JobSet's count falls when it restarts.
Under Kueue alone such a job runs on after its eviction. Here its pods may be gated, or its room promised.
"""

from muster.api import keys
from muster.cache import checks, steering
from muster.cache.writes import Verb, Write
from muster.model.fields import Fields
from muster.model.parking import PartialJob
from muster.model.workload import Workload
from muster.workload.decision import Decision
from muster.workload.info import PlanProblem

_STALLED = PlanProblem.EVICTION_STALLED
_PATIENCE_SECONDS = 60.0
"""How long an eviction may last. Kueue needs only a moment, since it does not wait for pods to end."""
_RECLAIMING_KINDS = {"Job", "JobSet", "TrainJob"}


def take_over(decision: Decision) -> None:
    info, workload = decision.info, decision.info.workload
    may_stall = info.checks and "QuotaReserved" in workload.conditions and _reclaimable(workload)
    job, is_evicted = _stalled_job(decision) if may_stall else None, "Evicted" in workload.conditions
    if job and is_evicted:
        # With its Workload's count, it has its reclaimable pods again, and Kueue does the rest.
        size = workload.pod_sets[0].spec_count
        decision.writes.append(steering.resize(job, size) if job.is_suspended else steering.suspend(job))
    elif job:
        decision.writes += _pods_ready(workload, job, decision.state.now)
    elif may_stall and is_evicted and _may_be_made_anew(workload):
        if decision.has_lasted(_STALLED, _PATIENCE_SECONDS):
            decision.warn_while(
                _STALLED.value, "Kueue has not finished evicting it, so it gets a new Workload"
            )
            decision.writes.append(Write(Verb.DELETE, "Workload", workload.key, checks.version_of(workload)))
    elif _STALLED in info.problems:
        decision.update(problems={name: since for name, since in info.problems.items() if name != _STALLED})


def _reclaimable(workload: Workload) -> int:
    return sum(entry.integer("count") for entry in Fields(workload.raw)["status"].each("reclaimablePods"))


def _stalled_job(decision: Decision) -> PartialJob | None:
    """Its Job, if Kueue has given that fewer pods, and so would have to lower the count."""
    workload = decision.info.workload
    job, pod_set = decision.state.cache.job_of(workload), workload.pod_sets[0]
    if job is None or job.is_stopping or not job.parallelism == pod_set.count < pod_set.spec_count:
        return None
    return job if job.reclaimable < _reclaimable(workload) else None


def _pods_ready(workload: Workload, job: PartialJob, now: float) -> list[Write]:
    """Or else `waitForPodsReady` would evict it at each start."""
    conditions = Fields(workload.raw)["status"].each("conditions")
    others = [condition.raw for condition in conditions if condition.text("type") != "PodsReady"]
    is_awaited = len(others) < len(conditions) and "PodsReady" not in workload.conditions
    is_ready = not job.is_suspended and job.succeeded + job.ready >= job.pods
    if not (is_awaited and is_ready and checks.is_admitted(workload)):
        return []
    ready = {
        "type": "PodsReady",
        "status": "True",
        "reason": "Started",
        "message": "Its pods are ready or have succeeded",
        "lastTransitionTime": checks.timestamp(now),
    }
    return [checks.status_write(workload, {"conditions": [*others, ready]})]


def _may_be_made_anew(workload: Workload) -> bool:
    """Kueue stops the job of a deleted Workload before it counts. The new one would not be paused."""
    is_elastic = keys.KUEUE_ELASTIC in Fields(workload.raw)["metadata"]["annotations"]
    is_owned = any(owner.kind in _RECLAIMING_KINDS for owner in workload.owners)
    return is_owned and not (is_elastic or checks.is_paused(workload))
