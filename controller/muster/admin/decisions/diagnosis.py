"""All of the doctor's checks. An earlier one's fault is often the cause of a later one's."""

from collections.abc import Callable, Iterator

from muster.admin.decisions import installation, operators, steering, wiring
from muster.admin.decisions.findings import Evidence, Finding, Status
from muster.admin.decisions.snapshot import Unknown

Check = Callable[[Evidence], Iterator[Finding]]

CHECKS: dict[str, Check] = {
    "kubernetes": installation.kubernetes,
    "kueue": installation.kueue,
    "kueue-config": steering.kueue_config,
    "crds": installation.crds,
    "rights": steering.rights,
    "leader": installation.leader,
    "webhook": installation.webhook,
    "webhook-order": installation.webhook_order,
    "parking": steering.parking,
    "operators": operators.versions,
    "admission-checks": wiring.admission_checks,
    "queues": wiring.queues,
    "flavors": wiring.flavors,
    "topology": wiring.topology,
    "policies": wiring.policies,
    "namespaces": wiring.namespaces,
}


def diagnose(evidence: Evidence) -> list[tuple[str, Finding]]:
    """At least one finding for each check. A check says `ok` only if it has nothing else to say."""
    return [(name, finding) for name, check in CHECKS.items() for finding in _findings(check, evidence)]


def _findings(check: Check, evidence: Evidence) -> list[Finding]:
    found = []
    try:
        for finding in check(evidence):
            found.append(finding)
    except Unknown as reason:
        fix = "Mend the errors above, and run the doctor again."
        if "is forbidden: User" in str(reason):
            fix = "Run the doctor as a user who has this right."
        found.append(Finding(Status.UNKNOWN, f"Cannot tell: {reason}", fix))
    return [finding for finding in found if finding.status is not Status.OK] or found
