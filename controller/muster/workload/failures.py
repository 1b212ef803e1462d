"""A member of a running gang has failed, and nothing replaces it."""

from collections.abc import Sequence

from muster.api.placement_policy import FailureAction
from muster.cache.pods import ManagedPod
from muster.capacity.slots import SlotAssignment
from muster.classify.groups import makes_promises
from muster.gangs.groups import group_named_by
from muster.model.fields import Fields
from muster.model.operators import JOB_INDEX
from muster.workload.decision import Decision
from muster.workload.info import PlanProblem, WorkloadInfo
from muster.workload.reports import Cause
from muster.workload.stopping import objection, say_stuck

_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"


def watch_members(decision: Decision, slots: SlotAssignment, pods: Sequence[ManagedPod]) -> None:
    """Only the job's own controller knows whether it will try again, so time has to tell."""
    rule = decision.info.policy.member_failure
    lost = _lost_member(decision.info, slots, pods)
    if lost is None or not decision.has_lasted(PlanProblem.MEMBER_FAILED, rule.after_seconds):
        return
    reason = f"pod {lost.key[1]} has failed, and nothing has replaced it in {rule.after_seconds}s"
    if rule.action is FailureAction.KEEP:
        decision.warn_while("MemberFailed", f"The other pods keep their room, although {reason}")
    elif why := objection(decision.state, decision.info):
        say_stuck(decision, why, reason)
    elif rule.action is FailureAction.REQUEUE:
        decision.requeue(reason, cause=Cause.MEMBER_FAILED)
    else:
        decision.reject(reason, cause=Cause.MEMBER_FAILED)


def _lost_member(info: WorkloadInfo, slots: SlotAssignment, pods: Sequence[ManagedPod]) -> ManagedPod | None:
    failed = [pod for pod in pods if pod.phase == "Failed"]
    if not failed or all(pod.terminating for pod in slots.pods_by_slot.values()):
        return None
    short = {name for name, _ in slots.expected}
    if group_named_by(Fields(info.workload.raw)):
        if any(makes_promises(Fields(pod.raw)["metadata"]) for pod in pods):
            return None  # executors come and go, and their driver decides what a loss means
        # A group gives an empty slot back after a while, and from then on no pod is expected in it.
        sound = [pod.pod_set for pod in pods if pod.phase != "Failed"]
        short = {
            pod_set.name for pod_set in info.workload.pod_sets if sound.count(pod_set.name) < pod_set.count
        }
    return next((pod for pod in failed if pod.pod_set in short), None) or _failed_index(info, pods)


def _failed_index(info: WorkloadInfo, pods: Sequence[ManagedPod]) -> ManagedPod | None:
    """A pod whose index has no other. Newer versions of Kueue no longer count such an index as due."""

    def index(pod: ManagedPod) -> str:
        return Fields(pod.raw)["metadata"]["labels"].text(JOB_INDEX)

    if sum(not pod.ended for pod in pods) >= sum(pod_set.count for pod_set in info.workload.pod_sets):
        return None
    sound = {index(pod) for pod in pods if pod.phase != "Failed"}
    return next((pod for pod in pods if has_limit_per_index(pod) and index(pod) not in sound), None)


def has_limit_per_index(pod: ManagedPod) -> bool:
    """Whether it is of a Job with a `backoffLimitPerIndex`."""
    return _INDEX_FAILURES in Fields(pod.raw)["metadata"]["annotations"]
