"""What the tests of the controller share: submitting gangs, reading their plans, and holding things up."""

from collections import Counter
from contextlib import contextmanager
from copy import deepcopy

from prometheus_client.parser import text_string_to_metric_families

from e2e.cluster.api import ApiError, has_condition, manifest
from e2e.cluster.objects import with_metadata
from e2e.cluster.world import FOREIGN
from muster.api import keys
from tests.builders import condition, job, node, pod, template

INDEX = "batch.kubernetes.io/job-completion-index"
WHOLE_NODE = template(gpus=8)


def gpu_nodes(*names, **options):
    return [node(name, gpus=8, **options) for name in names]


def submit(world, obj):
    return world.create(with_metadata(obj, "labels", {keys.KUEUE_QUEUE: world.queue}))


def occupy(world, node_name, name="foreign", **requests):
    """A pod that no queue and no scheduler has seen."""
    foreign = world.create(pod(name, template(**requests), node=node_name, labels=FOREIGN))
    return world.wait_running(foreign, 1)[0]


def pod_group(world, name, pod_template, count, suffixes=()):
    """Create all pods of a pod group of Kueue's, or only those whose names have these suffixes."""
    group = {"labels": {keys.KUEUE_POD_GROUP: name}}
    group["annotations"] = {"kueue.x-k8s.io/pod-group-total-count": str(count)}
    return [submit(world, pod(f"{name}-{i}", pod_template, **group)) for i in suffixes or range(count)]


# Reading


def name_of(obj):
    return obj["metadata"]["name"]


def node_of(a_pod):
    return a_pod["spec"].get("nodeName")


def per_node(pods):
    return Counter(map(node_of, pods))


def by_rank(pods):
    return [node_of(each) for each in sorted(pods, key=lambda each: int(each["metadata"]["labels"][INDEX]))]


def is_gated(a_pod):
    return {"name": keys.GATE} in a_pod["spec"].get("schedulingGates", [])


def placement(world, owner):
    """The spec of the owner's Placement, once that has more than a status."""
    name = name_of(world.workload(owner))

    def stored():
        spec = (world.get("Placement", name) or {}).get("spec", {})
        return spec if spec.get("podSets") or "hold" in spec else None

    return world.wait(stored, f"{name} to have a plan or a hold")


def plans(world):
    """The Placements that have slots."""
    return [each for each in world.list("Placement") if each["spec"]["podSets"]]


def planned(world, owner, pod_set="main"):
    return next(each["nodes"] for each in placement(world, owner)["podSets"] if each["name"] == pod_set)


def priority(world, value):
    """The labels that give a workload this priority."""
    name = f"{world.name}-{value}"
    world.apply(manifest(keys.KUEUE_API_VERSION, "WorkloadPriorityClass", name) | {"value": value})
    return {keys.KUEUE_PRIORITY_CLASS: name}


def evictions(world, owner):
    stats = world.workload(owner).get("status", {}).get("schedulingStats", {})
    return sum(each["count"] for each in stats.get("evictions", []))


def stops(world, job):
    """How often Kueue has stopped a Job: its starts, less the one that lasts.

    Its evictions also count each time that it was parked. Kueue's `Stopped` events count too many as well: a
    stop takes three writes, and is reported again if the second meets a conflict.
    """
    is_started = not world.get("Job", name_of(job))["spec"]["suspend"]
    events = (event for event in world.events(job) if event["reason"] == "Started")
    starts = sum(event.get("series", {}).get("count") or event.get("count") or 1 for event in events)
    return starts - is_started


def metric(world, name, **labels):
    families = text_string_to_metric_families(world.muster.metrics())
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


# Waiting


def wait_check(world, owner, state, saying=""):
    def reached():
        check = world.check(owner)
        return check if check.get("state") == state and saying in check["message"] else None

    return world.wait(reached, f"the check of {name_of(owner)} to be {state}, saying {saying!r}")


def wait_workload(world, owner, condition, status="True"):
    world.wait(
        lambda: has_condition(world.workload(owner), condition, status),
        f"the Workload of {name_of(owner)} to have {condition}={status}",
    )


def wait_warning(world, owner, reason):
    def warnings():
        return [e for e in world.events(owner) if (e["type"], e["reason"]) == ("Warning", reason)]

    return world.wait(warnings, f"a {reason} event on {name_of(owner)}")[0]


def wait_metric(world, name, value, **labels):
    world.wait(lambda: metric(world, name, **labels) == value, f"{name} to be {value}")


# Playing other parts


def set_check(world, owner, name=None, **fields):
    """Write a check's state as its controller would. A field given as None is removed."""

    def written():
        workload = world.workload(owner)
        checks = workload.get("status", {}).get("admissionChecks", [])
        entry = next((each for each in checks if each["name"] == (name or world.name)), None)
        if entry is None:
            return False
        entry.update(fields)
        checks = [{key: value for key, value in each.items() if value is not None} for each in checks]
        patch = {"metadata": {"resourceVersion": workload["metadata"]["resourceVersion"]}}
        try:
            return world.patch(
                "Workload", name_of(workload), patch | {"status": {"admissionChecks": checks}}, "status"
            )
        except ApiError as error:
            if error.status != 409:
                raise
            return False

    world.wait(written, "the check to be written")


def add_check(world, suffix, controller=keys.CONTROLLER_NAME):
    """Another AdmissionCheck, active. The test answers for it, unless it is Muster's."""
    name = f"{world.name}-{suffix}"
    world.apply(manifest(keys.KUEUE_API_VERSION, "AdmissionCheck", name, spec={"controllerName": controller}))
    if controller != keys.CONTROLLER_NAME:
        world.patch("AdmissionCheck", name, {"status": {"conditions": [condition("Active")]}}, "status")
    world.wait_condition("AdmissionCheck", name, "Active")
    return name


def use_checks(world, *names):
    strategy = {"admissionChecks": [{"name": name} for name in names]} if names else None
    world.patch("ClusterQueue", world.name, {"spec": {"admissionChecksStrategy": strategy}})

    def taken_in():
        queue = world.get("ClusterQueue", world.name)
        seen = [(c["status"], c.get("observedGeneration")) for c in queue["status"]["conditions"]]
        return ("True", queue["metadata"]["generation"]) in seen

    world.wait(taken_in, "Kueue to take in the queue's checks")


def manual_job(name, pod_template, count, **metadata):
    """A Job that Kueue starts and stops, and whose pods the test creates when it chooses."""
    return job(name, pod_template, count, spec={"managedBy": "e2e.muster.dev/manual"}, **metadata)


def wait_started(world, owner):
    def started():
        current = world.get("Job", name_of(owner))
        return None if current["spec"]["suspend"] else current

    return world.wait(started, f"{name_of(owner)} to be unsuspended")


def create_pods(world, owner, ranks, sidecars=()):
    """Create pods of a `manual_job`, as the Job controller and then a sidecar injector would."""
    pod_template = deepcopy(wait_started(world, owner)["spec"]["template"])
    pod_template["spec"]["containers"] += sidecars
    reference = {"apiVersion": "batch/v1", "kind": "Job", "name": name_of(owner), "controller": True}
    metadata = {"generateName": f"{name_of(owner)}-"}
    metadata["ownerReferences"] = [reference | {"uid": owner["metadata"]["uid"]}]
    return [world.create(pod(None, pod_template, labels={INDEX: str(rank)}, **metadata)) for rank in ranks]


@contextmanager
def refusing(world, group, resource, when):
    """Have the API server refuse updates in this world for which the CEL expression `when` holds."""
    name, version = f"{world.name}-{resource.split('/')[0]}", "admissionregistration.k8s.io/v1"
    rule = {"apiVersions": ["*"], "apiGroups": [group], "resources": [resource], "operations": ["UPDATE"]}
    probe_rule = rule | {"apiGroups": [""], "resources": ["secrets"], "operations": ["CREATE"]}
    scope = {"matchLabels": {"kubernetes.io/metadata.name": world.namespace}}
    policy = {
        "matchConstraints": {"resourceRules": [rule, probe_rule], "namespaceSelector": scope},
        "validations": [
            {"expression": f"request.operation == 'UPDATE' ? !({when}) : request.name != '{name}'"}
        ],
    }

    def in_force():
        try:
            world.create(manifest("v1", "Secret", name), dry_run=True)
        except ApiError:
            return True
        return False

    world.create(manifest(version, "ValidatingAdmissionPolicy", name, spec=policy))
    binding = {"policyName": name, "validationActions": ["Deny"]}
    world.create(manifest(version, "ValidatingAdmissionPolicyBinding", name, spec=binding))
    world.wait(in_force, "the refusal to come into force")
    yield
    world.delete("ValidatingAdmissionPolicyBinding", name)
    world.wait(lambda: not in_force(), "the refusal to end")
