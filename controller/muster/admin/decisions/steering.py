"""Whether Muster has the means by which it steers Kueue."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from muster.admin.decisions.findings import (
    REINSTALL,
    Evidence,
    Finding,
    Right,
    Status,
    controller_flags,
    controllers,
    listed,
)
from muster.admin.decisions.installation import leader
from muster.admin.decisions.snapshot import CONTROLLER, WEBHOOKS, ClusterObjects, Unknown, name_of
from muster.api import keys
from muster.model.errors import InputError
from muster.model.parking import is_parked
from muster.quota.configuration import USUAL_CONFIG_MAP, read_configuration

_KUEUE_GROUP = keys.KUEUE_API_VERSION.partition("/")[0]
_NO_PREEMPTION = "Muster preempts nothing for room"
_ENTRIES = {
    f"parking.{keys.GROUP}": "Kueue may evict for a new gang that has no room",
    f"parking-elsewhere.{keys.GROUP}": "Kueue may evict for a new gang that has no room",
    f"parking-updates.{keys.GROUP}": "a parked Workload cannot be paused through spec.active",
}


def config_map_of(seen: ClusterObjects) -> tuple[str, str]:
    """The namespace and name under which the controller looks for Kueue's configuration."""
    named = USUAL_CONFIG_MAP
    with suppress(Unknown):
        flags = [word for flag in controller_flags(seen) for word in flag.split("=", 1)]
        named = dict(pairwise(flags)).get("--kueue-config", named)
    namespace, _, name = named.partition("/")
    return namespace, name


def needed_rights(seen: ClusterObjects) -> dict[Right, str]:
    """Each with what happens without it."""
    return {
        Right("patch", _KUEUE_GROUP, "workloads"): "it can neither park a Workload nor let one in",
        **{Right(verb, "batch", "jobs"): "it cannot follow partial admission" for verb in ("list", "watch")},
        Right("patch", "batch", "jobs"): "it cannot lower a Job's parallelism, nor restore it",
        Right("get", "", "configmaps", *config_map_of(seen)): _NO_PREEMPTION,
    }


def rights(evidence: Evidence) -> Iterator[Finding]:
    allowed = [review["status"].flag("allowed") for review in evidence.seen.all("SubjectAccessReview")]
    account = f"The ServiceAccount {evidence.namespace}/{CONTROLLER}"
    for (right, harm), is_allowed in zip(needed_rights(evidence.seen).items(), allowed, strict=True):
        if not is_allowed:
            controllers(evidence.seen)  # if those cannot be read, it may just be in another namespace
            yield Finding(
                Status.ERROR, f"{account} may not {right.verb} {right.resource}, so {harm}", REINSTALL
            )
    yield Finding(Status.OK, f"{account} may steer Workloads and Jobs")


def kueue_config(evidence: Evidence) -> Iterator[Finding]:
    evidence.need(keys.KUEUE_API_VERSION)
    where = "ConfigMap {}/{}".format(*config_map_of(evidence.seen))
    fix = "Set the chart's kueueConfig to the ConfigMap that Kueue is configured from."
    if not (found := evidence.seen.all("ConfigMap")):
        controllers(evidence.seen)  # if those cannot be read, it may just have another name
        yield Finding(Status.ERROR, f"{where} does not exist, so {_NO_PREEMPTION}", fix)
        return
    try:
        read_configuration(found[0])
    except InputError as error:
        yield Finding(Status.ERROR, f"{where} cannot be used, so {_NO_PREEMPTION}: {error}", fix)
    yield Finding(Status.OK, f"{where} has Kueue's configuration")


def parking(evidence: Evidence) -> Iterator[Finding]:
    parked = [
        f"{workload['metadata'].text('namespace')}/{name_of(workload)}"
        for workload in evidence.seen.all("Workload")
        if is_parked(workload.raw)
    ]
    if parked and any(finding.status is Status.ERROR for finding in leader(evidence)):
        problem = f"No controller leads, and only one can let in the parked Workloads: {listed(parked)}"
        yield Finding(Status.ERROR, problem, "Start the controller, or run `muster uninstall`.")
    if not (webhooks := evidence.seen.our_webhooks()):
        raise Unknown(f"Muster has no {WEBHOOKS}")
    present = {entry.text("name") for webhook in webhooks for entry in webhook.each("webhooks")}
    for name, harm in _ENTRIES.items():
        if name not in present:
            yield Finding(Status.ERROR, f"The webhook's entry {name} is missing, so {harm}", REINSTALL)
    yield Finding(Status.OK, f"Parked Workloads: {len(parked)}")
