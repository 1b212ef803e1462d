"""Whether queues, nodes, policies and namespaces are set up so that jobs reach Muster."""

from collections.abc import Iterator

from muster.admin.decisions.findings import Evidence, Finding, Status, condition_of, listed
from muster.admin.decisions.snapshot import checks_on, name_of
from muster.api import keys
from muster.classify.audit import problems_of
from muster.classify.directory import Directory
from muster.classify.rules import Policy
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.levels import detect_levels
from muster.model.node_shapes import read_policy

NAMED_BY_RULES = ("Namespace", "ClusterQueue", "LocalQueue", "PriorityClass", "WorkloadPriorityClass")

_IN_SHADOW = Finding(Status.OK, "Shadow mode needs no AdmissionCheck")
_ADD_TO_QUEUE = "Add {{name: {}}} to spec.admissionChecksStrategy.admissionChecks of a ClusterQueue."


def admission_checks(evidence: Evidence) -> Iterator[Finding]:
    checks = evidence.checks()
    if not checks:
        problem = f"No AdmissionCheck has the controllerName {keys.CONTROLLER_NAME}"
        fix = "Create one, as config/samples/queues.yaml does."
        yield _IN_SHADOW if evidence.in_shadow() else Finding(Status.ERROR, problem, fix)
    for name, check in checks.items():
        active, lead = condition_of(check, "Active"), f"AdmissionCheck {name} is"
        if active.text("status") == "True":
            yield Finding(Status.OK, f"{lead} active")
        elif active:
            fix = "Mend its spec.parameters, or the PlacementPolicy that they name."
            yield Finding(Status.ERROR, f"{lead} inactive: {active.text('message')}", fix)
        else:
            fix = "Start the controller. Until then its ClusterQueues admit nothing."
            yield Finding(Status.ERROR, f"{lead} inactive: no controller has answered for it", fix)


def queues(evidence: Evidence) -> Iterator[Finding]:
    checks, uses = evidence.checks(), _uses(evidence)
    if not uses:
        fix = _ADD_TO_QUEUE.format(min(checks, default="muster"))
        unused = Finding(Status.ERROR, "No ClusterQueue lists a check of Muster's, so it places nothing", fix)
        yield _IN_SHADOW if evidence.in_shadow() else unused
        return
    for name in sorted(checks.keys() - {entry.text("name") for _, entry in uses}):
        yield Finding(Status.WARNING, f"AdmissionCheck {name} is on no queue", _ADD_TO_QUEUE.format(name))
    checked = {name_of(queue): queue for queue, _ in uses}
    for name, queue in checked.items():
        if (active := condition_of(queue, "Active")).text("status") != "True":
            status = Status.WARNING if active.text("reason") == "Stopped" else Status.ERROR
            why = active.text("message", "Kueue has not looked at it")
            fix = f"Mend what Kueue names; see `kubectl describe clusterqueue {name}`."
            yield Finding(status, f"ClusterQueue {name} is inactive: {why}", fix)
    yield Finding(Status.OK, f"Muster checks the ClusterQueues {listed(checked)}")


def flavors(evidence: Evidence) -> Iterator[Finding]:
    for queue, entry in _uses(evidence):
        checked = list(_flavors_under(evidence, queue, entry))
        with_topology = [name_of(flavor) for flavor in checked if "topologyName" in flavor["spec"]]
        if 0 < len(with_topology) < len(checked):
            yield Finding(
                Status.WARNING,
                f"Flavor {with_topology[0]} of ClusterQueue {name_of(queue)} has a topologyName and others "
                "do not, so only jobs with Kueue's topology annotations get it, and they get no other",
                f"Unless that is meant, run `muster leave-tas {with_topology[0]}`.",
            )
    yield Finding(Status.OK, "No queue mixes flavors with and without a topologyName under Muster's check")


def topology(evidence: Evidence) -> Iterator[Finding]:
    evidence.need(keys.API_VERSION)
    nodes = {name_of(node): node["metadata"].labels("labels") for node in evidence.seen.all("Node")}
    policies = evidence.seen.by_name("PlacementPolicy")
    for name, selectors in sorted(_selectors_by_policy(evidence).items()):
        own = {
            node: labels
            for node, labels in nodes.items()
            if any(selector["nodeLabels"].raw.items() <= labels.items() for selector in selectors)
        }
        spec, whose = policies.get(name, Fields(None))["spec"], f"PlacementPolicy {name}"
        is_set = "topologyLevels" in spec
        levels = spec.texts("topologyLevels") if is_set else detect_levels(list(nodes.values()))
        set_levels = f"set spec.topologyLevels of {whose} to label keys that they have."
        if not own:
            fix = (
                "Compare the flavors' nodeLabels with the nodes' labels, unless the pools are scaled to zero."
            )
            yield Finding(Status.WARNING, f"No node belongs to a flavor that uses {whose}", fix)
            continue
        if not (levels or is_set):
            problem = f"No node has a well-known topology label, so {whose} knows no zones or racks"
            yield Finding(Status.WARNING, problem, f"Label the nodes, or {set_levels}")
        for key in levels:
            if lacking := [node for node, labels in own.items() if not labels.get(key)]:
                yield Finding(
                    Status.ERROR if is_set and len(lacking) == len(own) else Status.WARNING,
                    f"{len(lacking)} of {len(own)} nodes lack {key}, a level of {whose}: {listed(lacking)}",
                    f"Run `kubectl label node NAME {key}=VALUE`, or {set_levels}",
                )
        yield Finding(Status.OK, f"{whose} has the levels {' > '.join((*levels, 'node'))}")


def policies(evidence: Evidence) -> Iterator[Finding]:
    """Judged here and not by their status, which is stale while the controller is down."""
    evidence.need(keys.API_VERSION)
    seen, readable = evidence.seen, list[Policy]()
    for kind in ("PlacementPolicy", "QueuePolicy"):
        for name, policy in sorted(seen.by_name(kind).items()):
            try:
                if kind == "QueuePolicy":
                    readable.append(Policy.read(policy.raw))
                else:
                    read_policy(policy)
            except InputError as error:
                fix = f"Run `kubectl edit {kind.lower()} {name}`."
                yield Finding(Status.ERROR, f"{kind} {name} is invalid: {error}", fix)
    objects = {
        (kind, obj["metadata"].text("namespace"), name_of(obj)): obj.raw
        for kind in (NAMED_BY_RULES if readable else ())
        for obj in _present(evidence, kind)
    }
    for obj in readable:
        for problem in problems_of(obj, Directory(objects, readable)):
            fix = f"Create what the rule names, or run `kubectl edit queuepolicy {obj.name}`."
            yield Finding(Status.ERROR, f"QueuePolicy {obj.name}, {problem}", fix)
    count = len(readable) + len(seen.all("PlacementPolicy"))
    yield Finding(Status.OK, f"All policies are valid ({count})")


def namespaces(evidence: Evidence) -> Iterator[Finding]:
    if names := [
        name_of(namespace) for namespace in _present(evidence, "Namespace") if has_opted_in(namespace)
    ]:
        yield Finding(Status.OK, f"Opted in: {listed(names)}")
    else:
        problem = "No namespace has opted in, so no job gets a queue from Muster and no pods form groups"
        yield Finding(
            Status.WARNING, problem, f"Run `kubectl label namespace NAME {keys.ENABLED_LABEL}=true`."
        )


def has_opted_in(namespace: Fields) -> bool:
    return namespace["metadata"]["labels"].text(keys.ENABLED_LABEL) == "true"


def _present(evidence: Evidence, kind: str) -> list[Fields]:
    return [obj for obj in evidence.seen.all(kind) if "deletionTimestamp" not in obj["metadata"]]


def _uses(evidence: Evidence) -> list[tuple[Fields, Fields]]:
    """Each ClusterQueue with each of its entries that names a check of Muster's."""
    ours = evidence.checks()
    entries = ((queue, entry) for queue in evidence.seen.all("ClusterQueue") for entry in checks_on(queue))
    return [(queue, entry) for queue, entry in entries if entry.text("name") in ours]


def _flavors_under(evidence: Evidence, queue: Fields, entry: Fields) -> list[Fields]:
    groups, known = queue["spec"].each("resourceGroups"), evidence.seen.by_name("ResourceFlavor")
    names = entry.texts("onFlavors") or [flavor.text("name") for g in groups for flavor in g.each("flavors")]
    return [known[name] for name in names if name in known]


def _selectors_by_policy(evidence: Evidence) -> dict[str, list[Fields]]:
    """The specs of the flavors that each PlacementPolicy serves. With no queue, all nodes are judged."""
    found: dict[str, list[Fields]] = {}
    checks = evidence.checks()
    for queue, entry in _uses(evidence):
        name = checks[entry.text("name")]["spec"]["parameters"].text("name", keys.DEFAULT_POLICY)
        found.setdefault(name, []).extend(flavor["spec"] for flavor in _flavors_under(evidence, queue, entry))
    return found or {keys.DEFAULT_POLICY: [Fields(None)]}
