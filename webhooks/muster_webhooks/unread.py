"""Refuse a hard request that nobody would read, given where the object is about to be sent."""

from muster.api import keys
from muster.api.queue_policy import Settings
from muster.classify.directory import Directory
from muster.classify.foreign import check_honoured
from muster.classify.gangs import group_marker
from muster.classify.groups import EXECUTOR, spark_role
from muster.classify.kueue import is_child
from muster.classify.subject import Subject, owner_kind
from muster.model.fields import Json
from muster.model.kinds.metadata import pod_templates
from muster.model.wishes import KUEUE_SPELLING, REQUIRING_KEYS
from muster_webhooks.applied import stored_record
from muster_webhooks.draft import Draft

# Each replica of the first is placed alone, and the others' pods or Jobs are queued when they come.
_NEVER_QUEUED_WHOLE = ("Deployment.apps", "CronJob.batch", "SparkApplication.sparkoperator.k8s.io")


def refuse(draft: Draft, old: Json | None, namespace: str, queue: str, directory: Directory) -> None:
    """Raises InputError. The top-level object has its rule's settings, and `queue` is the one it goes to."""
    check_honoured(draft.obj, old, _settings(draft.obj).redirect_schedulers or ())
    is_controllers_pod = draft.kind == "Pod" and (owner_kind(draft.root["metadata"]) or is_child(draft.root))
    if old is not None or is_controllers_pod:  # its template may be a stored one
        return
    for template in pod_templates(draft.obj):
        notes = template.template["metadata"]["annotations"]
        for key in filter(notes.__contains__, REQUIRING_KEYS):
            if why := _why_unplaced(Subject(draft.root), key, namespace, queue, directory):
                raise notes.error(key, f"would have no effect: {why}")


def _settings(obj: Json) -> Settings:
    """What the object's rule has given it."""
    record = stored_record(obj)
    return record.settings if record else Settings.model_construct()


def _is_rules_default(subject: Subject, key: str) -> bool:
    topology = _settings(subject.root.raw).topology
    return key == keys.GANG_REQUIRED_TOPOLOGY and bool(topology and topology.required)


def _why_unplaced(subject: Subject, key: str, namespace: str, queue: str, directory: Directory) -> str:
    if spark_role(subject.metadata) == EXECUTOR and not _is_rules_default(subject, key):
        return "in client mode each executor is queued by itself; use cluster mode, or a nodeSelector"
    in_group = any(group_marker(pod["metadata"]) for pod in subject.pods)
    if subject.pod_count < 2 and not in_group:
        return ""
    if not queue:
        if subject.kind in _NEVER_QUEUED_WHOLE or (in_group and subject.kind != "Pod"):
            return ""
        return (
            f"its pods are not queued together; name a LocalQueue in the label {keys.KUEUE_QUEUE}, "
            f"or give them {keys.GROUP_LABEL} and {keys.MIN_AVAILABLE}"
        )
    if directory.is_checked(namespace, queue) is not False or directory.is_dispatched(namespace, queue):
        return ""
    why = f"the ClusterQueue of {queue} lacks Muster's AdmissionCheck; add the check"
    theirs = KUEUE_SPELLING.get(key)
    return f"{why}, or write {theirs} for a flavor with a topologyName" if theirs else why
