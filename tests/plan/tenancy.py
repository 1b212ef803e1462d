"""Builders for workloads that run in a queue, and for those that wait for their room."""

from datetime import UTC, datetime, timedelta

from tests.builders import (
    Role,
    cluster_queue,
    local_queue,
    namespaced_object,
    node,
    pod,
    resource_flavor,
    template,
    workload,
)

NOW = datetime(2027, 1, 15, tzinfo=UTC)
"""What the commands' clock says as each test begins."""
MOVABLE = {"muster.dev/movable": "true"}
LOWER_PRIORITY = {"withinClusterQueue": "LowerPriority"}


def ago(seconds):
    return (NOW - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def gpu_nodes(count, **levels):
    prefix = levels.get("rack", "n")
    return [node(f"{prefix}{i}", cpu=64, gpus=8, **levels) for i in range(count)]


def queue(name="main", preemption=LOWER_PRIORITY, **spec):
    return [
        resource_flavor("any"),
        cluster_queue(name, "any", preemption=preemption, **spec),
        local_queue(name, name),
    ]


def running(name, nodes, gpus, priority=0, *, ran=60, limit=None, queue="main", kind="batch", **fields):
    """An admitted Workload with one pod on each of `nodes`, which are separated by spaces."""
    labels = {"muster.dev/class": kind, "app": name} | fields.pop("labels", {})
    role = Role("main", template(gpus=gpus, labels=labels, **fields), len(nodes.split()))
    made = workload(name, role, queue=queue, priority=priority, flavor="any", admitted=True)
    for each in made["status"]["conditions"]:
        each["lastTransitionTime"] = ago(ran)
    if limit:
        made["spec"]["maximumExecutionTimeSeconds"] = limit
    owned = {"kueue.x-k8s.io/workload": name}
    return [
        made,
        *(
            pod(f"{name}-{i}", role.template, node=at, annotations=owned)
            for i, at in enumerate(nodes.split())
        ),
    ]


def waiting(name, pods, gpus, priority=0, *, age=0, limit=None, queue="main", kind="batch", **fields):
    """A Workload that has quota and no place."""
    labels = {"muster.dev/class": kind} | fields.pop("labels", {})
    role = Role("main", template(gpus=gpus, labels=labels, **fields), pods)
    made = workload(name, role, queue=queue, priority=priority, flavor="any", creationTimestamp=ago(age))
    if limit:
        made["spec"]["maximumExecutionTimeSeconds"] = limit
    return made


def disruption_budget(labels, allowed=None, **spec):
    body = {"spec": {"selector": {"matchLabels": labels}, **spec}}
    body |= {} if allowed is None else {"status": {"disruptionsAllowed": allowed}}
    return namespaced_object("policy/v1", "PodDisruptionBudget", "budget", body)


def flat(*groups):
    """Objects, and lists of them to any depth, as one list."""
    return [obj for each in groups for obj in ([each] if isinstance(each, dict) else flat(*each))]


def victims_of(answer):
    return sorted(each.removeprefix("default/") for each in answer["victims"])
