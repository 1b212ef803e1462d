"""Builders for workloads that run in a queue, and for those that wait for their room."""

from datetime import UTC, datetime, timedelta

from muster.api import keys
from tests.builders import (
    GPU,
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


def pools(*, rack=None, **sizes):
    """For each keyword, that many nodes with it as their label `pool`."""
    return [
        node(f"{pool}{i}", cpu=64, gpus=8, rack=rack, labels={"pool": pool})
        for pool, size in sizes.items()
        for i in range(size)
    ]


def queue_with(gpus, name="main", **spec):
    """A queue with this many GPUs in each flavor. A flavor other than `any` is the pool of its name."""
    made = cluster_queue(name, *gpus, covers=("cpu", GPU), **spec)
    for flavor in made["spec"]["resourceGroups"][0]["flavors"]:
        flavor["resources"] = [flavor["resources"][0], {"name": GPU, "nominalQuota": gpus[flavor["name"]]}]
    flavors = [resource_flavor(pool, nodeLabels={} if pool == "any" else {"pool": pool}) for pool in gpus]
    return [*flavors, made, local_queue(name, name)]


def configuration(**settings):
    return {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", **settings}


def running(
    name, nodes, gpus, priority=0, *, ran=60, limit=None, queue="main", kind="batch", flavor="any", **fields
):
    """An admitted Workload with one pod on each of `nodes`, which are separated by spaces."""
    labels = {"muster.dev/class": kind, "app": name} | fields.pop("labels", {})
    role = Role("main", template(gpus=gpus, labels=labels, **fields), len(nodes.split()))
    made = workload(name, role, queue=queue, priority=priority, flavor=flavor, admitted=True)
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


def parked(name, pods, gpus, priority=0, *, least=None, job=None, said=None, **fields):
    """A Workload that Muster has parked. `said` is its check's message."""
    made = waiting(name, pods, gpus, priority, **fields)
    made["metadata"]["labels"] = {keys.PARKED: "true"}
    made["spec"]["active"] = False
    made["status"] = {"admissionChecks": [{"name": "muster", "state": "Pending", "message": said or ""}]}
    if least:
        made["spec"]["podSets"][0]["minCount"] = least
    if job:
        made["metadata"]["ownerReferences"] = [
            {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": "u"}
        ]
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
