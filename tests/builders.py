"""Kubernetes objects as plain dicts, for tests. A real API server accepts them.

Builders of top-level objects pass their remaining keywords on as metadata: `namespace=`, `labels=`,
`annotations=`, `creationTimestamp=` and so on. They copy the templates that they are given.
"""

from copy import deepcopy
from typing import NamedTuple

GPU = "nvidia.com/gpu"
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
BLOCK = "example.com/block"
RACK = "example.com/rack"
IMAGE = "registry.k8s.io/pause:3.10"
KUEUE = "kueue.x-k8s.io/v1beta2"


class Role(NamedTuple):
    """A part of a gang: `count` pods, or in a JobSet `replicas` Jobs of `count` pods each."""

    name: str
    template: dict
    count: int = 1
    replicas: int = 1


def present(**fields):
    """The fields that are not None."""
    return {key: value for key, value in fields.items() if value is not None}


def cluster_object(api_version, kind, name, body, **metadata):
    metadata = present(name=name, **metadata)
    return deepcopy({"apiVersion": api_version, "kind": kind, "metadata": metadata, **body})


def namespaced_object(api_version, kind, name, body, namespace="default", **metadata):
    return cluster_object(api_version, kind, name, body, namespace=namespace, **metadata)


def quantities(cpu=None, memory=None, gpus=0, resources=None):
    amounts = present(cpu=cpu, memory=memory) | ({GPU: gpus} if gpus else {}) | (resources or {})
    return {name: str(amount) for name, amount in amounts.items()}


def taint(key, value=None, effect="NoSchedule"):
    return present(key=key, value=value, effect=effect)


def node(
    name,
    cpu=16,
    memory="64Gi",
    gpus=0,
    *,
    pods=110,
    resources=None,
    zone=None,
    block=None,
    rack=None,
    labels=None,
    taints=None,
    ready=True,
    cordoned=False,
    **metadata,
):
    """A Node. `resources` holds whatever else it offers."""
    offered = quantities(cpu, memory, gpus, {"pods": pods} | (resources or {}))
    levels = present(**{HOSTNAME: name, ZONE: zone, BLOCK: block, RACK: rack})
    status = {
        "capacity": offered,
        "allocatable": dict(offered),
        "conditions": [{"type": "Ready", "status": str(ready)}],
    }
    body = {"spec": present(taints=taints, unschedulable=cordoned or None), "status": status}
    return cluster_object("v1", "Node", name, body, labels=levels | (labels or {}), **metadata)


def container(cpu=None, memory=None, gpus=0, *, resources=None, limits=None, name="main", **fields):
    """A container with these requests. Those that cannot be overcommitted get an equal limit."""
    requests = quantities(cpu, memory, gpus, resources)
    exact = {key: value for key, value in requests.items() if "/" in key or key.startswith("hugepages-")}
    limits = exact | quantities(resources=limits)
    needs = present(requests=requests or None, limits=limits or None)
    return {"name": name, "image": IMAGE, "resources": needs, **fields}


def template(
    cpu=1,
    memory=None,
    gpus=0,
    *,
    resources=None,
    limits=None,
    ports=(),
    labels=None,
    annotations=None,
    **spec,
):
    """A pod template of one container. `ports` are host ports. Other keywords are PodSpec fields."""
    main = container(cpu, memory, gpus, resources=resources, limits=limits)
    if ports:
        main["ports"] = [p if isinstance(p, dict) else {"containerPort": p, "hostPort": p} for p in ports]
    metadata = present(labels=labels, annotations=annotations)
    return deepcopy({"metadata": metadata, "spec": {"containers": [main], **spec}})


def pod(name, pod_template=None, *, node=None, phase=None, labels=None, annotations=None, **metadata):
    """A Pod: bound and Running if `node` is given, else Pending. It keeps its template's labels."""
    pod_template = pod_template or template()
    inherited = pod_template["metadata"]
    body = {
        "spec": pod_template["spec"] | present(nodeName=node),
        "status": {"phase": phase or ("Running" if node else "Pending")},
    }
    metadata["labels"] = inherited.get("labels", {}) | (labels or {}) or None
    metadata["annotations"] = inherited.get("annotations", {}) | (annotations or {}) or None
    return namespaced_object("v1", "Pod", name, body, **metadata)


def _run_once(pod_template):
    pod_template = pod_template or template()
    return pod_template | {"spec": {"restartPolicy": "Never"} | pod_template["spec"]}


def _job_spec(pod_template, count):
    return {
        "parallelism": count,
        "completions": count,
        "completionMode": "Indexed",
        "template": _run_once(pod_template),
    }


def job(name, pod_template=None, count=1, *, spec=None, **metadata):
    """An indexed Job of `count` pods at once. `spec` overrides JobSpec fields; None removes one."""
    body = {"spec": present(**_job_spec(pod_template, count) | (spec or {}))}
    return namespaced_object("batch/v1", "Job", name, body, **metadata)


def jobset(name, *roles, spec=None, **metadata):
    jobs = [
        {"name": r.name, "replicas": r.replicas, "template": {"spec": _job_spec(r.template, r.count)}}
        for r in roles
    ]
    body = {"spec": {"replicatedJobs": jobs} | (spec or {})}
    return namespaced_object("jobset.x-k8s.io/v1alpha2", "JobSet", name, body, **metadata)


def jobset_in_steps(name, *roles, **after):
    """A JobSet. Each keyword names a role, and gives the status that it awaits of each earlier one."""
    made = jobset(name, *roles)
    for step in made["spec"]["replicatedJobs"]:
        if awaited := after.get(step["name"]):
            step["dependsOn"] = [{"name": earlier, "status": status} for earlier, status in awaited.items()]
    return made


def deployment(name, pod_template=None, replicas=1, **metadata):
    """A Deployment. It selects `app: <name>`, unless its template has another `app` label."""
    pod_template = deepcopy(pod_template or template())
    app = pod_template["metadata"].setdefault("labels", {}).setdefault("app", name)
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": app}}, "template": pod_template}
    return namespaced_object("apps/v1", "Deployment", name, {"spec": spec}, **metadata)


def workload(name, *roles, queue=None, priority=None, flavor=None, admitted=False, **metadata):
    """A Kueue Workload. With a `flavor` it has quota reserved there, in the ClusterQueue `queue`."""
    pod_sets = [
        {"name": r.name, "count": r.count * r.replicas, "template": _run_once(r.template)} for r in roles
    ]
    body = {"spec": present(podSets=pod_sets, queueName=queue, priority=priority)}
    if flavor:
        reached = ["QuotaReserved", "Admitted"] if admitted else ["QuotaReserved"]
        assignments = [_assignment(pod_set, flavor) for pod_set in pod_sets]
        body["status"] = {
            "admission": {"clusterQueue": queue or "default", "podSetAssignments": assignments},
            "conditions": [condition(kind) for kind in reached],
        }
    return namespaced_object(KUEUE, "Workload", name, body, **metadata)


def _assignment(pod_set, flavor):
    containers = pod_set["template"]["spec"]["containers"]
    flavors = {resource: flavor for c in containers for resource in c["resources"].get("requests", {})}
    return {"name": pod_set["name"], "count": pod_set["count"], "flavors": flavors}


def condition(kind, status="True"):
    since = "2026-01-01T00:00:00Z"
    return {"type": kind, "status": status, "reason": kind, "message": "", "lastTransitionTime": since}


def topology(name, *levels):
    return cluster_object(
        KUEUE, "Topology", name, {"spec": {"levels": [{"nodeLabel": key} for key in levels]}}
    )


def resource_flavor(name, **spec):
    """Keywords are ResourceFlavorSpec fields, such as `nodeLabels` and `tolerations`."""
    return cluster_object(KUEUE, "ResourceFlavor", name, {"spec": spec})


def cluster_queue(name, *flavors, covers=("cpu", "memory", GPU), **spec):
    """A ClusterQueue with ample quota in each flavor, open to all namespaces."""
    quotas = [{"name": resource, "nominalQuota": "1P"} for resource in covers]
    group = {"coveredResources": list(covers), "flavors": [{"name": f, "resources": quotas} for f in flavors]}
    spec = {"namespaceSelector": {}, "resourceGroups": [group]} | spec
    return cluster_object(KUEUE, "ClusterQueue", name, {"spec": spec})


def local_queue(name, cluster_queue, **metadata):
    return namespaced_object(KUEUE, "LocalQueue", name, {"spec": {"clusterQueue": cluster_queue}}, **metadata)


def namespace(name, **metadata):
    return cluster_object("v1", "Namespace", name, {}, **metadata)


def placement_policy(name="default", levels=(ZONE, BLOCK, RACK), **spec):
    """`levels=None` leaves the levels to be detected. Other keywords are spec fields."""
    spec = present(topologyLevels=None if levels is None else list(levels), **spec)
    return cluster_object("muster.dev/v1alpha1", "PlacementPolicy", name, {"spec": spec})


def affinity_term(key, labels, **fields):
    """A PodAffinityTerm on the topology `key`, for pods with these labels."""
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}, **fields}


def affinity(*, near=(), apart=(), nodes=()):
    """A PodSpec's `affinity` of required terms: pod affinity, pod anti-affinity and node selector terms."""
    rules = {
        "podAffinity": list(near),
        "podAntiAffinity": list(apart),
        "nodeAffinity": nodes and {"nodeSelectorTerms": list(nodes)},
    }
    return {
        kind: {"requiredDuringSchedulingIgnoredDuringExecution": rule} for kind, rule in rules.items() if rule
    }


def expression(key, operator, *values):
    """An entry of `matchExpressions` or `matchFields`."""
    return present(key=key, operator=operator, values=list(values) or None)


def spread(key, labels, max_skew=1, **fields):
    """A topology spread constraint; hard unless `whenUnsatisfiable` says otherwise."""
    return affinity_term(key, labels, maxSkew=max_skew, whenUnsatisfiable="DoNotSchedule") | fields
