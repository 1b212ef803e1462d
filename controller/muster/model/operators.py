"""What operators add to a template on its way to being a pod, where that bears on placement."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from muster.model.fields import Fields
from muster.model.podrules import PodQuery, PodTerm
from muster.model.selectors import NOTHING, Requirement, Selector
from muster.model.workload import Owner

JOB_INDEX = "batch.kubernetes.io/job-completion-index"
_JOBSET = "jobset.sigs.k8s.io/"
_JOBSET_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_JOBSET_LABELS_NODES = "alpha.jobset.sigs.k8s.io/node-selector"
_LWS = "leaderworkerset.sigs.k8s.io/"
_SPARK = "sparkoperator.k8s.io/"
_KUBEFLOW = "training.kubeflow.org/"
_KUBEFLOW_KINDS = ("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob")
_LED_BY_A_WORKER = ("PyTorchJob", "TFJob", "JAXJob")  # unless they have a master
_RAY_KINDS = ("RayCluster", "RayJob", "RayService")

JOB_KEY = _JOBSET + "job-key"
SET_NAME = _LWS + "name"
GROUP_KEY = _LWS + "group-key"
SUBGROUP_KEY = _LWS + "subgroup-key"

DETAILED_IN = {"JobSet": "JobSet", "TrainJob": "JobSet", "SparkApplication": "SparkApplication"}
"""By the kind of a Workload's owner, the kind of the object of its name that says what the Workload omits."""
MAKE_PODS_FIRST = ("Pod", "StatefulSet", "LeaderWorkerSet")
"""Their pods exist before their Workload is admitted."""
RESTORE_SELECTORS = ("SparkApplication",)
"""Their operator's webhook comes after Muster's, and puts the job's nodeSelector back on each pod."""
MERGE_SELECTORS = ("JobSet", "TrainJob")
"""JobSet merges each nodeSelector into its child Jobs, and never removes an earlier plan's keys."""


@dataclass(frozen=True, slots=True)
class Position:
    """Where a pod stands in its job."""

    namespace: str
    owner: Owner
    pod_set: str
    group: int  # the child Job of a JobSet
    index: int
    priority: int
    first_indexes: Mapping[str, int]
    """By podSet of the job, the index that its first pod is labelled with."""


def operator_labels(at: Position) -> dict[str, str]:
    """The labels that the pod will have although the Workload's template lacks them."""
    name, kind = at.owner.name, at.owner.kind
    if kind == "Job":
        return _job_labels(name, at.owner.uid or _digest(at.namespace, name), at.index)
    if kind in ("JobSet", "TrainJob"):
        job = f"{name}-{at.pod_set}-{at.group}"
        return _job_labels(job, _digest(at.owner.uid, job), at.index) | {
            _JOBSET + "jobset-name": name,
            _JOBSET + "replicatedjob-name": at.pod_set,
            _JOBSET + "job-index": str(at.group),
            JOB_KEY: _digest(at.namespace, job),
            _JOBSET + "priority": str(at.priority),
        }
    if kind == "MPIJob" and at.owner.api_version.endswith("/v2beta1"):
        return _mpi_labels(at)
    if kind in _KUBEFLOW_KINDS:
        return _kubeflow_labels(at)
    if kind in _RAY_KINDS:
        return _ray_labels(at)
    if kind == "SparkApplication":
        return {
            "spark-role": at.pod_set,
            "spark-app-name": name.replace(".", "-"),
            _SPARK + "app-name": name,
            _SPARK + "launched-by-spark-operator": "true",
        }
    if kind == "LeaderWorkerSet":
        return {SET_NAME: name, _LWS + "worker-index": str(at.index + (at.pod_set == "worker"))}
    return {}


def group_labels(namespace: str, name: str, group: int) -> dict[str, str]:
    """The labels of one group of the LeaderWorkerSet `name`."""
    return {_LWS + "group-index": str(group), GROUP_KEY: _digest(namespace, f"{name}-{group}")}


def group_annotations(lws: Fields) -> dict[str, str]:
    """The annotations of a LeaderWorkerSet's pods."""
    notes = dict(lws["metadata"].labels("annotations"))
    if policy := lws["spec"]["leaderWorkerTemplate"]["subGroupPolicy"]:
        notes[_LWS + "subgroup-size"] = str(policy.integer("subGroupSize", 1, least=1))
        notes[_LWS + "subgroup-policy-type"] = policy.text("subGroupPolicyType")
    return notes


def subgroup_labels(labels: Mapping[str, str], member: Fields, group_size: int) -> dict[str, str]:
    """Those of a LeaderWorkerSet's pod that has `labels`. `member` is any pod or template of its group."""
    notes = member["metadata"]["annotations"]
    texts = notes.text(_LWS + "subgroup-size"), labels.get(_LWS + "worker-index", "")
    if not all(text.isdecimal() and len(text) < 10 for text in texts):
        return {}
    size, worker = map(int, texts)
    if not size or (worker == 0 and notes.text(_LWS + "subgroup-policy-type") == "LeaderExcluded"):
        return {}
    leader_is_extra = (group_size - 1) % size == 0
    subgroup = str(max(0, worker - leader_is_extra) // size)
    leader = f"{labels.get(SET_NAME)}-{labels.get(_LWS + 'group-index')}"
    return {_LWS + "subgroup-index": subgroup, SUBGROUP_KEY: _digest(leader, subgroup)}


def jobset_exclusive_key(jobset: Fields, pod_set: str) -> str:
    """The node label of which each child Job wants a domain to itself, or ""."""
    jobs = [job["template"] for job in jobset["spec"].each("replicatedJobs") if job.text("name") == pod_set]
    for notes in (job["metadata"]["annotations"] for job in (*jobs, jobset)):
        if _JOBSET_EXCLUSIVE in notes:
            return "" if _JOBSET_LABELS_NODES in notes else notes.text(_JOBSET_EXCLUSIVE)
    return ""


def group_exclusive_key(obj: Fields) -> str:
    """The same for a LeaderWorkerSet's groups, from the set itself or one of its pods."""
    return obj["metadata"]["annotations"].text(_LWS + "exclusive-topology")


def subgroup_exclusive_key(obj: Fields) -> str:
    """The same for its subgroups."""
    return obj["metadata"]["annotations"].text(_LWS + "subgroup-exclusive-topology")


def exclusive_terms(
    namespace: str, labels: Mapping[str, str], unit: str, key: str
) -> tuple[PodTerm, tuple[PodTerm, ...]]:
    """The affinity and anti-affinity that give the pods with one value of the label `unit` a domain."""
    own = (Requirement(unit, "In", (labels[unit],)),)
    others = (Requirement(unit, "Exists"), Requirement(unit, "NotIn", (labels[unit],)))

    def term(requirements: tuple[Requirement, ...]) -> PodTerm:
        scope = ((namespace,), NOTHING) if unit.startswith(_LWS) else ((), Selector())
        return PodTerm(PodQuery(Selector(requirements), *scope), key)

    if (priority := _JOBSET + "priority") not in labels:
        return term(own), (term(others),)
    # JobSet excludes only pods of equal priority. Its older releases set no such label, and exclude all.
    rivals = Requirement(priority, "In", (labels[priority],)), Requirement(priority, "DoesNotExist")
    return term(own), tuple(term((*others, rival)) for rival in rivals)


def _kubeflow_labels(at: Position) -> dict[str, str]:
    labels = {"job-name": at.owner.name, "replica-type": at.pod_set, "replica-index": str(at.index)}
    if at.owner.kind == "MPIJob":
        labels["job-role"] = at.pod_set
    elif _is_master(at):
        labels["job-role"] = "master"
    return {_KUBEFLOW + key: value for key, value in labels.items()}


def _is_master(at: Position) -> bool:
    if masters := {"master", "chief"} & at.first_indexes.keys():
        return at.pod_set in masters
    return at.owner.kind in _LED_BY_A_WORKER and (at.pod_set, at.index) == ("worker", 0)


def _mpi_labels(at: Position) -> dict[str, str]:
    """The launcher is the pod of a Job. It has an index only if it is also a worker, before the others."""
    name, is_launcher = at.owner.name, at.pod_set == "launcher"
    labels = {_KUBEFLOW + "job-name": name, _KUBEFLOW + "job-role": at.pod_set}
    if not is_launcher or at.first_indexes.get("worker"):
        labels[_KUBEFLOW + "replica-index"] = str(at.first_indexes[at.pod_set] + at.index)
    if is_launcher:
        labels |= _job_labels(f"{name}-launcher", _digest(at.owner.uid, at.pod_set), 0)
        del labels[JOB_INDEX]
    return labels


def _ray_labels(at: Position) -> dict[str, str]:
    """KubeRay makes up the name of a RayJob's or RayService's cluster, so the owner's stands in for it."""
    if at.owner.kind == "RayJob" and at.pod_set == "submitter":
        return {}
    role, group = ("head", "headgroup") if at.pod_set == "head" else ("worker", at.pod_set)
    return {
        "ray.io/cluster": at.owner.name,
        "ray.io/is-ray-node": "yes",
        "ray.io/node-type": role,
        "ray.io/group": group,
    }


def _job_labels(name: str, uid: str, index: int) -> dict[str, str]:
    plain = {"job-name": name, "controller-uid": uid}
    return (
        plain
        | {f"batch.kubernetes.io/{key}": value for key, value in plain.items()}
        | {JOB_INDEX: str(index)}
    )


def _digest(namespace: str, name: str) -> str:
    return hashlib.sha1(f"{namespace}/{name}".encode(), usedforsecurity=False).hexdigest()
