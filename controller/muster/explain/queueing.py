"""Why a job is in its queue, or in none."""

import json
from contextlib import suppress

from muster.api import keys
from muster.classify import classify
from muster.classify.classifier import classify_subject
from muster.classify.directory import Directory
from muster.classify.kueue import is_suspended
from muster.classify.routing import route
from muster.classify.rules import Matcher, Submitter
from muster.classify.subject import Subject
from muster.explain.family import GROUP, Family
from muster.explain.story import Chapter, JobState, Permissions, Queueing, sentence
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.offline.manifests import Item, Manifests
from muster.view.text import some

_GIVEN = {
    "workloadPriorityClass": "the priority class {}",
    "podPriorityClass": "the pod priority class {}",
    "maximumExecutionTimeSeconds": "a time limit of {} s",
    "tolerations": "tolerations",
    "topology": "a default topology",
}


def why_this_queue(
    manifests: Manifests, family: Family, directory: Directory, permissions: Permissions
) -> Queueing:
    job, workload = submitted(manifests, family), next(iter(family.workloads), None)
    if family.job not in manifests.items and family.job[0] != GROUP:
        permissions.lacks(family.job[0], loss="which rule chose its queue")
    known = job or workload or next(iter(family.pods), None)
    queue = known.labels.text(keys.KUEUE_QUEUE) if known else ""
    queue = workload.root["spec"].text("queueName") if workload else queue
    record = _record(job) if job else Fields(None)
    local = manifests.get("LocalQueue", queue, family.job[1])
    admitting = workload.root["status"]["admission"].text("clusterQueue") if workload else ""
    found = Queueing("", queue, admitting or local["spec"].text("clusterQueue"), record.text("rule"), [])
    if job and queue:
        found.why += _choice(job, queue, record, directory, permissions)
    if queue and found.cluster_queue:
        found.why.append(f"The LocalQueue {queue} feeds the ClusterQueue {found.cluster_queue}.")
    elif queue and not permissions.lacks("LocalQueue", loss="which ClusterQueue it waits in"):
        found.why.append(f"The namespace has no LocalQueue {queue}.")
    elif queue:
        found.why.append(f"It is in the LocalQueue {queue}.")
    if known:
        found.workload_class, reason = _class_of(known, record)
        if reason:
            found.why.append(reason)
    return found


def why_not_queued(
    manifests: Manifests, family: Family, queue: str, directory: Directory, permissions: Permissions
) -> Chapter:
    """For a job that has no Workload."""
    chapter, namespace, job = Chapter("", JobState.NOT_QUEUED), family.job[1], submitted(manifests, family)
    bound = [node for pod in family.pods if (node := pod.root["spec"].text("nodeName"))]
    queues = sorted(
        name for kind, space, name in manifests.items if (kind, space) == ("LocalQueue", namespace)
    )
    if permissions.lacks("Workload", loss="whether Kueue has queued it"):
        chapter.why.append("No Workload of it was found.")
    elif family.job[0] == "CronJob":
        chapter.why.append("A CronJob's Jobs are queued one by one, and none of them has a Workload now.")
    elif family.job[0] == GROUP:
        chapter.why.append("Its group has no Workload yet. One is made once its minimum of pods exists.")
        chapter.unblock.append("Create the rest of the group's pods.")
    elif queue:
        chapter.why.append(f"It names the LocalQueue {queue}, but Kueue has no Workload for it.")
        if not bound:
            chapter.unblock.append(
                f"Ask an administrator whether Kueue is running, and manages {family.job[0]}s here."
            )
    else:
        chapter.why += ["It has no queue, so neither Kueue nor Muster handles it."]
        chapter.why += _left_alone(manifests, job, directory, permissions) if job else []
        choice = f" ({some(queues, 5)})" if queues else ""
        again = f"Create it again with the label {keys.KUEUE_QUEUE} naming a LocalQueue{choice}."
        chapter.unblock.append("Resume it." if job and is_suspended(Subject(job.root)) else again)
    if bound:
        chapter.why.append(f"kube-scheduler has put its pods on {some(sorted(set(bound)), 8)}.")
    return chapter


def submitted(manifests: Manifests, family: Family) -> Item | None:
    """The object that the webhook saw."""
    return next(iter(family.pods), None) if family.job[0] == GROUP else manifests.items.get(family.job)


def _record(job: Item) -> Fields:
    """Outside an opted-in namespace, anyone can have written anything there."""
    with suppress(ValueError, InputError, RecursionError):
        record = Fields(json.loads(job.root["metadata"]["annotations"].text(keys.APPLIED)))
        return Fields(
            {"rule": record.text("rule"), "class": record.text("class"), "set": {**record["set"].raw}}
        )
    return Fields(None)


def _choice(
    job: Item, queue: str, record: Fields, directory: Directory, permissions: Permissions
) -> list[str]:
    name, settings = record.text("rule"), record["set"]
    if not name or settings.raw.get("localQueue") != queue:
        by_default = queue == "default" and not _names_its_queue(job)
        whose = "Kueue gives to jobs that name none" if by_default else "the job's own label names"
        return [f"No QueuePolicy rule chose its queue: {queue} is the one that {whose}."]
    rule = next((m for policy in directory.policies for m in policy.matchers if m.name == name), None)
    is_own = _names_its_queue(job)
    if is_own is None and rule:
        is_own = rule.rule.settings.local_queue != queue
    if is_own:
        found = [f"The job's own label names {queue}, which counts before the QueuePolicy rule {name}."]
    else:
        unsure = ", unless the job named that itself" if is_own is None else ""
        found = [f"The QueuePolicy rule {name} sent it to {queue}{unsure}."]
    if rule:
        found.append(f"That rule is the first that matched. It now takes {_conditions(rule)}.")
    elif not permissions.lacks("QueuePolicy", loss="what the rule matches"):
        found.append("That rule has since been removed.")
    if given := [text.format(settings.raw[key]) for key, text in _GIVEN.items() if key in settings]:
        found.append(f"The rule gives {', '.join(given)}.")
    return found


def _names_its_queue(job: Item) -> bool | None:
    """The API server notes which fields a client has sent, before any webhook adds its own."""
    managers = job.root["metadata"].each("managedFields")
    labels = (manager["fieldsV1"]["f:metadata"]["f:labels"] for manager in managers)
    return any(f"f:{keys.KUEUE_QUEUE}" in owned for owned in labels) if managers else None


def _conditions(rule: Matcher) -> str:
    written = {key: value for key, value in rule.match.to_json().items() if value is not None}
    parts = [f"{key} {json.dumps(value).replace(chr(34), '')}" for key, value in written.items()]
    return f"jobs with {', '.join(parts)}" if parts else "every job"


def _class_of(item: Item, record: Fields) -> tuple[str, str]:
    """The webhook labels every job, so the label is the reason only where the job itself says otherwise."""
    try:
        stated = classify(item.root.raw).workload_class.value
        inferred = classify_subject(Subject(item.root), trust_label=False)
    except InputError:
        return record.text("class"), ""
    label = f"its {keys.CLASS_LABEL} label says so"
    reason = inferred.reason.partition(": ")[2].partition("; ")[0]
    return stated, f"Its class is {stated}: {reason if inferred.workload_class == stated else label}."


def _left_alone(manifests: Manifests, job: Item, directory: Directory, permissions: Permissions) -> list[str]:
    labels = manifests.get("Namespace", job.namespace)["metadata"]["labels"]
    is_known = not permissions.lacks("Namespace", loss="whether the namespace has opted in")
    if is_known and labels.text(keys.ENABLED_LABEL) != "true":
        return [f"The namespace lacks the label {keys.ENABLED_LABEL}=true, so no QueuePolicy applies."]
    if permissions.lacks("QueuePolicy", loss="why no rule queued it"):
        return ["`kubectl create --dry-run=server -f FILE` shows the webhook's reason as a warning."]
    found = route(job.root.raw, job.namespace, Submitter(), directory)
    if found.awaits_resume:
        return [f"It is suspended. Once it is resumed, it goes to {found.queue}."]
    if found.queue:
        return [
            f"Today the rule {found.rule} would send it to {found.queue}. Rules apply only as a job is "
            "created, so it came before that rule or the opt-in."
        ]
    unqueued = f"the rule {found.rule} gives it no queue" if found.rule else "no QueuePolicy rule matches it"
    reasons = found.refusal or "; ".join(found.warnings)
    return [sentence(f"By today's rules, users and groups aside: {reasons or unqueued}")]
