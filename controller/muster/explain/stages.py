"""Where one Workload stands, read from what Kueue and Muster have written on it."""

import re
from collections.abc import Sequence

from muster.api.placement import PlacementSpec
from muster.cache import checks
from muster.explain import advice
from muster.explain.placed import tell_placement, tell_pods, where
from muster.explain.story import Chapter, Permissions, State, sentence
from muster.model.fields import Fields
from muster.model.quantity import format_amount
from muster.model.workload import Workload
from muster.offline.manifests import Item, Manifests
from muster.offline.pending import is_admitted
from muster.offline.queues import cluster_queue
from muster.view.scene import job_name
from muster.view.text import counted, some

_NO_ROOM = ("No room: ", "Undecided: ", "Cannot plan: ")
_REQUEUED = re.compile(r"Requeued for \d+s: ")
_PASSED = "Passed through unpinned: "
_RETRIES = "Muster tries again whenever the cluster changes, so it starts as other jobs end."


def chapter_of(dump: Manifests, workload: Workload, pods: Sequence[Item], sight: Permissions) -> Chapter:
    conditions = workload.conditions
    if "Finished" in conditions:
        ended = conditions["Finished"]
        chapter = Chapter(
            workload.name, State.FINISHED, [_said(f"It has finished ({ended.text('reason')})", ended)]
        )
        _add_placement(chapter, dump, workload, sight)
        return chapter
    if checks.is_deactivated(workload):
        return _deactivated(workload)
    if "Evicted" in conditions and "QuotaReserved" in conditions:
        why = [_said("It is being evicted", conditions["Evicted"])]
        return Chapter(workload.name, State.STOPPING, why, ["It is queued again once its pods have gone."])
    if is_admitted(dump, workload):
        return _admitted(dump, workload, pods, sight)
    return _reserved(workload) if "QuotaReserved" in conditions else _queued(dump, workload, sight)


def _said(lead: str, condition: Fields) -> str:
    return sentence(f"{lead}: {condition.text('message')}" if condition.text("message") else lead)


def _deactivated(workload: Workload) -> Chapter:
    messages = [each.text("message") for each in workload.checks.values()]
    rejections = [each for each in messages if "Rejected: " in each]
    why = [_said("Its Workload is not active", workload.conditions.get("Evicted", Fields(None)))]
    why += [sentence(each) for each in rejections if each not in why[0]]
    patch = """--type merge -p '{"spec":{"active":true}}'"""
    again = (
        f"Create the job again, or: kubectl patch workload -n {workload.namespace} {workload.name} {patch}"
    )
    return Chapter(workload.name, State.DEACTIVATED, why, [*advice.for_room(" ".join(rejections)), again])


def _admitted(dump: Manifests, workload: Workload, pods: Sequence[Item], sight: Permissions) -> Chapter:
    chapter = Chapter(workload.name, State.RUNNING)
    messages = [each.text("message") for each in workload.checks.values()]
    if not _add_placement(chapter, dump, workload, sight):
        own = next((each for each in messages if each.startswith((_PASSED, "Placed "))), "")
        if any(each.is_placed_by_kueue for each in workload.pod_sets):
            chapter.why.append("Kueue's topology assignment says where its pods go.")
        elif not own.startswith("Placed "):
            chapter.why.append("Muster made no plan for it, so kube-scheduler chooses its nodes.")
        chapter.why.append(sentence(own) if own else "Its ClusterQueue gave it no check of Muster's.")
        if nodes := [node for pod in pods if (node := pod.root["spec"].text("nodeName"))]:
            chapter.why.append(f"Its pods are on {where(dump, (), nodes)}.")
    chapter.why += [sentence(each) for each in messages if each.startswith("Stuck: ")]
    due = sum(each.due for each in workload.pod_sets)
    if not sight.lacks("Pod", loss="whether its pods run") and not tell_pods(chapter, pods, due):
        chapter.state = State.STARTING
    return chapter


def _add_placement(chapter: Chapter, dump: Manifests, workload: Workload, sight: Permissions) -> bool:
    stored = dump.get("Placement", workload.name, workload.namespace)
    if not stored:
        if workload.checks:
            sight.lacks("Placement", loss="Muster's plan for it")
        return False
    placement = stored["spec"].parse(PlacementSpec)
    chapter.nodes = {each.name: each.nodes for each in placement.pod_sets}
    chapter.why += tell_placement(dump, workload, placement, sight) if placement.pod_sets else []
    return bool(placement.pod_sets)


def _reserved(workload: Workload) -> Chapter:
    chapter = Chapter(workload.name, State.WAITING_FOR_CHECK)
    chapter.why.append(f"It has quota in the ClusterQueue {workload.cluster_queue}.")
    for name, check in workload.checks.items():
        message = check.text("message")
        if message.startswith(_NO_ROOM) or _REQUEUED.match(message):
            chapter.state = State.WAITING_FOR_ROOM
            chapter.why.append(sentence(message))
            chapter.unblock += advice.for_room(message) or [_RETRIES]
        elif check.text("state") != checks.State.READY:
            chapter.why.append(_said(f"The AdmissionCheck {name} is {check.text('state')}", check))
            if not message.startswith("Waiting for AdmissionCheck"):
                chapter.unblock.append(
                    f"The controller of {name} must answer. If it does not, an administrator can run "
                    "`muster doctor`."
                )
    return chapter


def _queued(dump: Manifests, workload: Workload, sight: Permissions) -> Chapter:
    status, evicted = Fields(workload.raw)["status"], workload.conditions.get("Evicted")
    messages = [each.text("message") for each in workload.checks.values()]
    requeued = next(filter(_REQUEUED.match, messages), "")
    if (status["requeueState"].timestamp("requeueAt") or 0) > dump.now:
        why = [sentence(requeued) if requeued else _said("It was evicted", evicted or Fields(None))]
        why.append(
            f"It holds no quota, and returns to the queue at {status['requeueState'].text('requeueAt')}."
        )
        return Chapter(workload.name, State.REQUEUED, why, advice.for_room(requeued) or ["Wait until then."])
    verdict = next((c for c in status.each("conditions") if c.text("type") == "QuotaReserved"), Fields(None))
    said = verdict.text("message")
    is_news = said and not (evicted and said == evicted.text("message"))
    why = [sentence(f"Kueue says: {said}") if is_news else "Kueue has not come to it yet."]
    unblock = advice.for_quota(said) if is_news else []
    if evicted:
        why.append(
            sentence(f"Before that: {requeued}") if requeued else _said("It was evicted before", evicted)
        )
    why += _queue_facts(dump, workload, said, sight)
    turn = "It gets its turn after the Workloads ahead of it. A higher priority class moves it forward."
    return Chapter(workload.name, State.WAITING_FOR_QUOTA, why, unblock or [turn])


def _queue_facts(dump: Manifests, workload: Workload, said: str, sight: Permissions) -> list[str]:
    name = Fields(workload.raw)["spec"].text("queueName")
    found, rank = [], (-workload.priority, workload.created)
    others = [
        each
        for each in dump.workloads.values()
        if (each.namespace, Fields(each.raw)["spec"].text("queueName")) == (workload.namespace, name)
        and not (checks.is_over(each) or checks.is_deactivated(each))
    ]
    if holders := [job_name(each) for each in others if "QuotaReserved" in each.conditions]:
        found.append(f"In its LocalQueue, quota is held by {some(holders, 5)}.")
    if ahead := sum("QuotaReserved" not in w.conditions and (-w.priority, w.created) < rank for w in others):
        found.append(f"It is behind {counted(ahead, 'waiting Workload')} of its LocalQueue.")
    if not dump.get("LocalQueue", name, workload.namespace) or sight.lacks("ClusterQueue", loss="the quota"):
        return found
    queue = cluster_queue(dump, workload.namespace, name)
    if queue["spec"].text("queueingStrategy") == "StrictFIFO":
        found.append("Its ClusterQueue is StrictFIFO: nothing passes a Workload that waits at its head.")
    reserved = {
        (flavor.text("name"), each.text("name")): each.amount("total", each.text("name"))
        for flavor in queue["status"].each("flavorsReservation")
        for each in flavor.each("resources")
    }
    for flavor in (each for group in queue["spec"].each("resourceGroups") for each in group.each("flavors")):
        for quota in flavor.each("resources"):
            key = label, resource = flavor.text("name"), quota.text("name")
            if f"{resource} in flavor {label}," in said and key in reserved:
                taken, most = format_amount(resource, reserved[key]), quota.text("nominalQuota")
                found.append(f"Of its ClusterQueue's {most} {resource} in {label}, {taken} are reserved.")
    return found
