"""A member of a running gang has failed, and nothing replaces it."""

from collections.abc import Sequence

from muster.api.placement_policy import FailureAction
from muster.cache.pods import ManagedPod
from muster.cache.writes import Cause
from muster.capacity.slots import SlotAssignment
from muster.classify.groups import makes_promises
from muster.gangs.groups import group_named_by
from muster.model.fields import Fields
from muster.workload.books import Books
from muster.workload.info import WorkloadInfo
from muster.workload.stopping import objection, say_stuck


def watch_members(
    books: Books, record: WorkloadInfo, seating: SlotAssignment, pods: Sequence[ManagedPod]
) -> None:
    """Only the job's own controller knows whether it will try again, so time has to tell."""
    rule, turn = record.policy.member_failure, record.turn
    lost = _lost_member(record, seating, pods)
    if lost is None or not books.outlasts(record, "member failed", rule.after_seconds):
        return
    reason = f"pod {lost.key[1]} has failed, and nothing has replaced it in {rule.after_seconds}s"
    if rule.action is FailureAction.KEEP:
        if not turn.told_of_failure:
            turn.told_of_failure = True
            books.warn(record, "MemberFailed", f"The other pods keep their room, although {reason}")
    elif why := objection(books, record):
        say_stuck(books, record, why, reason)
    elif rule.action is FailureAction.REQUEUE:
        books.requeue(record, reason, cause=Cause.MEMBER_FAILED)
    else:
        books.reject(record, reason, cause=Cause.MEMBER_FAILED)


def _lost_member(
    record: WorkloadInfo, seating: SlotAssignment, pods: Sequence[ManagedPod]
) -> ManagedPod | None:
    failed = [pod for pod in pods if pod.phase == "Failed"]
    if not failed or all(pod.terminating for pod in seating.holders.values()):
        return None
    short = {name for name, _ in seating.expected}
    if group_named_by(Fields(record.workload.raw)):
        if any(makes_promises(Fields(pod.raw)["metadata"]) for pod in pods):
            return None  # executors come and go, and their driver decides what a loss means
        # A group gives an empty slot back after a while, and from then on no pod is expected in it.
        sound = [pod.pod_set for pod in pods if pod.phase != "Failed"]
        short = {each.name for each in record.workload.pod_sets if sound.count(each.name) < each.count}
    return next((pod for pod in failed if pod.pod_set in short), None)
