"""Whether Kueue and Muster's own parts are there and working."""

import re
from collections.abc import Iterator
from contextlib import suppress

from muster.admin.decisions.findings import REINSTALL, Evidence, Finding, Status, controllers, listed
from muster.admin.decisions.snapshot import (
    CONTROLLER,
    USUAL_NAMESPACE,
    WEBHOOKS,
    ClusterObjects,
    Unknown,
    gates_of,
    name_of,
)
from muster.api import keys
from muster.model.fields import Fields

OLD_KUEUE_API_VERSION = "kueue.x-k8s.io/v1beta1"
SERVER_VERSION = "version"

_PLURALS = {"placements", "placementpolicies", "queuepolicies", "refusals"}
_TESTED_KUBERNETES = ((1, 34), (1, 37))
_TESTED_KUEUE = {(0, 17): "v0.17.8", (0, 19): "v0.19.2"}
_OLDEST_KUEUE = min(_TESTED_KUEUE)
_WANTED_KUEUE = "Kueue v{}.{} or newer".format(*_OLDEST_KUEUE)
_KUEUE_IMAGE = re.compile(r"(?:.*/)?kueue:(v?(\d+)\.(\d+)\.[^@]*)(?:@.*)?")
_FAILED_CALL = re.compile(rf'failed calling webhook "[^"]+\.{re.escape(keys.GROUP)}"')


def namespace_of(seen: ClusterObjects) -> str:
    """Where Muster runs, as far as that can be told."""
    with suppress(Unknown):
        for controller in controllers(seen):
            return controller["metadata"].text("namespace")
    with suppress(Unknown):
        for entry in (entry for webhook in seen.our_webhooks() for entry in webhook.each("webhooks")):
            return entry["clientConfig"]["service"].text("namespace", USUAL_NAMESPACE)
    return USUAL_NAMESPACE


def kubernetes(evidence: Evidence) -> Iterator[Finding]:
    for server in evidence.seen.all(SERVER_VERSION):
        release = server.text("gitVersion")
        if not (found := re.match(r"v?(\d+)\.(\d+)", release)):
            raise Unknown(f"the API server gives its version as {release!r}")
        if (int(found[1]), int(found[2])) in _TESTED_KUBERNETES:
            yield Finding(Status.OK, f"Kubernetes {release} is running")
        else:
            problem = f"Kubernetes {release} is untested, and Muster foresees what kube-scheduler will accept"
            tested = " or ".join(f"{major}.{minor}" for major, minor in _TESTED_KUBERNETES)
            upstream = re.split(r"[-+]", release)[0]  # without a vendor's suffix
            yield Finding(
                Status.WARNING, problem, f"Run `make compat KUBERNETES_VERSION={upstream}`, or use {tested}."
            )


def kueue(evidence: Evidence) -> Iterator[Finding]:
    if "admissionchecks" not in evidence.served(keys.KUEUE_API_VERSION):
        if evidence.served(OLD_KUEUE_API_VERSION):
            problem = f"Kueue is too old: it does not serve {keys.KUEUE_API_VERSION}"
            yield Finding(Status.ERROR, problem, f"Upgrade to {_WANTED_KUEUE}.")
        else:
            yield Finding(Status.ERROR, "Kueue is not installed", f"Install {_WANTED_KUEUE}.")
        return
    managers = [
        (deployment, tag)
        for deployment in evidence.seen.all("KueueDeployment")
        if (tag := _kueue_tag(deployment))
    ]
    if not managers:
        yield Finding(Status.OK, f"Kueue serves {keys.KUEUE_API_VERSION}; no Deployment tells its version")
    for manager, tag in managers:
        if (series := (int(tag[2]), int(tag[3]))) < _OLDEST_KUEUE:
            yield Finding(Status.ERROR, f"Kueue {tag[1]} is too old", f"Upgrade to {_WANTED_KUEUE}.")
        elif not manager["status"].integer("availableReplicas"):
            fix = _look_at(manager["metadata"].text("namespace"), name_of(manager))
            yield Finding(Status.ERROR, f"Kueue {tag[1]} has no available pod", fix)
        elif series not in _TESTED_KUEUE:
            problem = f"Kueue {tag[1]} is untested, and Muster relies on more than Kueue's manual promises"
            fix = f"Run `make compat KUEUE_VERSION={tag[1]}`, or use {' or '.join(_TESTED_KUEUE.values())}."
            yield Finding(Status.WARNING, problem, fix)
        else:
            yield Finding(Status.OK, f"Kueue {tag[1]} is running")


def crds(evidence: Evidence) -> Iterator[Finding]:
    if missing := _PLURALS - evidence.served(keys.API_VERSION):
        problem = f"{keys.API_VERSION} lacks {listed(missing)}"
        yield Finding(Status.ERROR, problem, REINSTALL)
    else:
        yield Finding(Status.OK, f"{keys.API_VERSION} is served")


def leader(evidence: Evidence) -> Iterator[Finding]:
    where, fix = f"the Lease {evidence.namespace}/{CONTROLLER}", _look_at(evidence.namespace, CONTROLLER)
    leases = evidence.seen.all("Lease")
    if not leases:
        controllers(evidence.seen)  # if those cannot be read, Muster may just be in another namespace
        yield Finding(Status.ERROR, f"No controller leads: {where} does not exist", fix)
        return
    spec = leases[0]["spec"]
    age = evidence.now - (spec.timestamp("renewTime") or 0.0)
    if not spec.text("holderIdentity"):
        yield Finding(Status.ERROR, f"No controller leads: nobody holds {where}", fix)
    elif age > spec.integer("leaseDurationSeconds"):
        yield Finding(Status.ERROR, f"No controller leads: {where} was last renewed {age:.0f} s ago", fix)
    else:
        yield Finding(Status.OK, f"{spec.text('holderIdentity')} leads")


def webhook(evidence: Evidence) -> Iterator[Finding]:
    probe = evidence.probe
    if probe.pod and keys.GATE in gates_of(probe.pod):
        yield Finding(Status.OK, "The API server reaches the webhook")
    elif _FAILED_CALL.search(probe.error):
        fix = _look_at(evidence.namespace, "muster-webhooks")
        if "x509" in probe.error or "tls:" in probe.error:
            fix = "Make the configuration's caBundle match the Secret muster-webhooks-tls. " + fix
        else:
            fix += " If its pods are ready, let the API server through to their port, by default 9443."
        yield Finding(Status.ERROR, f"The API server cannot call the webhook: {probe.error}", fix)
    elif not evidence.seen.our_webhooks():
        yield Finding(Status.ERROR, f"The {WEBHOOKS} 00-muster is missing", REINSTALL)
    elif probe.pod:
        problem = f"A pod labelled {keys.PIN_LABEL}=true gets no gate: pin.muster.dev was removed or narrowed"
        yield Finding(Status.ERROR, problem, REINSTALL)
    else:
        raise Unknown(f"the dry run of a pod was refused: {probe.error}")


def webhook_order(evidence: Evidence) -> Iterator[Finding]:
    """The API server calls configurations in the order of their names."""
    ours = [name_of(webhook) for webhook in evidence.seen.our_webhooks()]
    kueues = [
        name_of(configuration) for configuration in evidence.seen.all(WEBHOOKS) if _is_kueues(configuration)
    ]
    if not (ours and kueues):
        raise Unknown(f"{'Kueue' if ours else 'Muster'} has no {WEBHOOKS}")
    elif min(kueues) < max(ours):
        problem = f"{min(kueues)} is called before {max(ours)}, so Kueue sees jobs before they have a queue"
        yield Finding(Status.ERROR, problem, f"Rename one {WEBHOOKS}, so that Muster's sorts first.")
    else:
        yield Finding(Status.OK, f"{max(ours)} is called before {min(kueues)}")


def _kueue_tag(deployment: Fields) -> re.Match[str] | None:
    containers = deployment["spec"]["template"]["spec"].each("containers")
    return next(
        filter(None, (_KUEUE_IMAGE.fullmatch(container.text("image")) for container in containers)), None
    )


def _is_kueues(configuration: Fields) -> bool:
    return any(entry.text("name") == "mworkload.kb.io" for entry in configuration.each("webhooks"))


def _look_at(namespace: str, deployment: str) -> str:
    kubectl = f"kubectl -n {namespace}"
    return f"Find the cause with `{kubectl} get pods` and `{kubectl} logs deployment/{deployment}`."
