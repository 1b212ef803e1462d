"""Which pods, present or to come, make up a group's minimum."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from muster.api import keys
from muster.classify.executors import overhead_factor_of
from muster.classify.foreign import check_pod_group
from muster.classify.groups import (
    COSCHEDULING,
    DRIVER,
    EXECUTOR,
    KUBERNETES,
    MOST_ROLES,
    VOLCANO,
    Declaration,
    Promise,
    declaration_of,
    task_of,
)
from muster.model.catalog import Catalog
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.frozen import Resources
from muster.model.quantity import format_amount
from muster.podgroups.pods import GroupPod, hard_requests
from muster.podgroups.spark_settings import executors_of

_DIALECTS = {COSCHEDULING: "coscheduling", VOLCANO: "Volcano", KUBERNETES: "scheduling.k8s.io/v1beta1"}
_COMPUTE = ("cpu", "memory")
_INHERITED = ("priorityClassName", "runtimeClassName", "overhead")
_OF_THE_GANG = (keys.GANG_REQUIRED_TOPOLOGY, keys.GANG_PREFERRED_TOPOLOGY, keys.DO_NOT_EVICT)


class Incomplete(Exception):
    """Something that the minimum needs does not exist yet. The message says what."""


@dataclass(frozen=True, slots=True)
class GroupRole:
    name: str
    count: int
    template: Json
    pods: tuple[GroupPod, ...] = ()
    """Those that exist already."""


def minimum_of(waiting: Sequence[GroupPod], running: int, catalog: Catalog) -> list[GroupRole]:
    """Raises Incomplete, or InputError for a malformed declaration.

    `waiting` is oldest first. `running` pods have outlived an earlier minimum, and count towards this one.
    """
    driver = next((pod for pod in waiting if pod.spark_role == DRIVER), None)
    _check_pod_group(driver or waiting[0], catalog)
    if driver:
        declared = declaration_of(driver.root["metadata"], overhead_factor_of(driver.root))
        return _promised(driver, declared.task_groups or _executors(driver, declared, catalog), [driver])
    [(queue, _)] = Counter(pod.queue for pod in waiting).most_common(1)
    pods = {pod: declaration_of(pod.root["metadata"]) for pod in waiting if pod.queue == queue}
    if leader := next((pod for pod, declared in pods.items() if declared.task_groups), None):
        return _promised(leader, pods[leader].task_groups, list(pods))
    first, declared = next(iter(pods.items()))
    if least := max(declaration.minimum for declaration in pods.values()):
        return _present(list(pods), max(least - running, 1), {})
    if declared.pod_group is None:
        raise Incomplete("none of its pods has the annotation yunikorn.apache.org/task-groups")
    spec = _pod_group(first, declared.pod_group, catalog)
    least = _least(spec) or 1
    tasks = {str(name): spec["minTaskMember"].integer(name) for name in spec["minTaskMember"].raw}
    # Volcano too ignores those that add up to more. Of pods that run, the tasks are not known here.
    is_binding = sum(tasks.values()) <= least and not running
    return _present(list(pods), max(least - running, 1), tasks if is_binding else {})


def role_of(pods: Sequence[GroupPod], count: int = 0) -> GroupRole:
    """The role of pods that exist, after the first of them."""
    first = pods[0]
    metadata = first.root["metadata"]
    annotations = {
        key: value
        for key, value in metadata.labels("annotations").items()
        if key.startswith(f"{keys.GROUP}/") and key != keys.APPLIED
    }
    for pod in pods:
        annotations = hard_requests(pod.root) | annotations
    template = {
        "metadata": {"labels": dict(metadata.labels("labels")), "annotations": annotations},
        "spec": {key: value for key, value in first.root["spec"].raw.items() if key != "schedulingGates"},
    }
    return GroupRole(first.role, count or len(pods), template, tuple(pods))


def _present(pods: Sequence[GroupPod], least: int, tasks: Mapping[str, int]) -> list[GroupRole]:
    """The oldest pods, but first as many of each of Volcano's tasks as it needs."""
    alike = _by_role(pods)
    eligible, needed = [pod for pod in pods if pod in alike[pod.role]], []
    for task, count in tasks.items():
        own = [pod for pod in eligible if task_of(pod.root["metadata"]) == task][:count]
        if len(own) < count:
            raise Incomplete(f"{len(own)} of the {count} pods that its task {task} needs are waiting")
        needed += own
    taken = set(list(dict.fromkeys([*needed, *eligible]))[:least])
    chosen = [pod for pod in eligible if pod in taken]
    if len(chosen) < least:
        raise Incomplete(f"{len(chosen)} of the {least} pods that it needs are waiting")
    return _checked([role_of(list(alike)) for alike in _by_role(chosen).values()])


def _promised(leader: GroupPod, promises: Sequence[Promise], pods: Sequence[GroupPod]) -> list[GroupRole]:
    """The pod that makes the promises is always part of the minimum: it may be what creates the others."""
    alike = _by_role([leader, *pods])
    roles = [] if any(promise.role == leader.role for promise in promises) else [role_of([leader])]
    for promise in promises:
        present = list(alike.get(promise.role, ()))[: promise.count]
        roles.append(role_of(present, promise.count) if present else _to_come(promise, leader))
    return _checked(roles)


def _by_role(pods: Sequence[GroupPod]) -> dict[str, dict[GroupPod, None]]:
    """Without the pods that the first of their role cannot stand for."""
    found: dict[str, dict[GroupPod, None]] = {}
    for pod in pods:
        alike = found.setdefault(pod.role, {})
        if not alike or pod.is_covered_by(next(iter(alike)).root):
            alike[pod] = None
    return found


def _checked(roles: list[GroupRole]) -> list[GroupRole]:
    if len(roles) > MOST_ROLES:
        raise InputError(f"its minimum has {len(roles)} kinds of pod, and a Workload may have {MOST_ROLES}")
    return roles


def _to_come(promise: Promise, leader: GroupPod) -> GroupRole:
    metadata, spec = leader.root["metadata"], leader.root["spec"]
    requests = {name: format_amount(name, amount) for name, amount in promise.requests.items()}
    inherited = {key: spec.raw[key] for key in _INHERITED if key in spec}
    tolerations = [*spec.raw.get("tolerations", ()), *promise.rules.get("tolerations", ())]
    marks = metadata.labels("annotations")
    template = {
        "metadata": {
            "labels": dict(promise.labels),
            "annotations": {key: marks[key] for key in _OF_THE_GANG if key in marks},
        },
        "spec": {
            **inherited,
            **promise.rules,
            "tolerations": tolerations,
            "containers": [{"name": promise.role, "resources": {"requests": requests}}],
        },
    }
    return GroupRole(promise.role, promise.count, template)


def _executors(driver: GroupPod, declared: Declaration, catalog: Catalog) -> list[Promise]:
    """What neither the driver nor Spark's settings say of the executors is as it is for the driver."""
    written = executors_of(driver, catalog)
    asked = written.resources("requests")
    overhead = driver.root["spec"].resources("overhead")  # the template has it apart
    size = {
        name: driver.requests[name] - overhead.get(name, 0) for name in _COMPUTE if name in driver.requests
    }
    size = _at_least(asked, {**(asked or size), **declared.executor_requests})
    count = declared.executors
    if count is None and declared.minimum:
        count = declared.minimum - 1
    if count is None and declared.pod_group:
        spec = _pod_group(driver, declared.pod_group, catalog)
        total = spec.resources("minResources")
        rest = {name: left for name in total if (left := total[name] - driver.requests.get(name, 0)) > 0}
        count = max(_least(spec) - 1, 0)
        if count:
            size |= {name: left // count for name, left in rest.items() if name != "pods"}
            size = _at_least(asked, size | dict(declared.executor_requests))
        else:
            count = min((left // size[name] for name, left in rest.items() if size.get(name)), default=0) or 1
    if count is None:
        count = written.integer("count", 1)
    labels = {**driver.root["metadata"].labels("labels"), **written.labels("labels"), "spark-role": EXECUTOR}
    return (
        [Promise(EXECUTOR, count, Resources(size), _executor_rules(driver, written), labels)] if count else []
    )


def _at_least(asked: Resources, size: Mapping[str, int]) -> dict[str, int]:
    """A slot that is smaller than what Spark will ask for is of no use."""
    return {name: max(asked.get(name, 0), size.get(name, 0)) for name in {**size, **asked}}


def _executor_rules(driver: GroupPod, written: Fields) -> Json:
    """Unless Spark tells the two apart, what chose the driver's nodes also chooses the executors'."""
    spec, own = driver.root["spec"], written["rules"]
    if written.flag("choosesNodes"):
        return own.raw
    rules = {**own.raw, "nodeSelector": {**own.labels("nodeSelector"), **spec.labels("nodeSelector")}}
    if nodes := spec["affinity"]["nodeAffinity"]:
        rules["affinity"] = {**own["affinity"].raw, "nodeAffinity": nodes.raw}
    return rules


def _check_pod_group(pod: GroupPod, catalog: Catalog) -> None:
    reference = declaration_of(pod.root["metadata"]).pod_group
    if reference and (found := catalog.get(*reference, pod.key[0])):
        try:
            check_pod_group(found, pod.root)
        except InputError as error:
            raise error.within(f"PodGroup {reference[1]}") from None


def _least(spec: Fields) -> int:
    """A PodGroup's minimum in any dialect, or 0."""
    return spec.integer("minMember") or spec["schedulingPolicy"]["gang"].integer("minCount")


def _pod_group(pod: GroupPod, reference: tuple[str, str], catalog: Catalog) -> Fields:
    kind, name = reference
    found = catalog.get(kind, name, pod.key[0])
    if found is None:
        raise Incomplete(f"the {_DIALECTS[kind]} PodGroup {name} does not exist")
    return found["spec"]
