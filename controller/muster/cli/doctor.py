"""Look for the usual mistakes in an installation, and say how to mend each."""

import argparse
import asyncio
import json
from dataclasses import asdict

from muster.admin.decisions.diagnosis import diagnose
from muster.admin.decisions.findings import Evidence, Finding, Status
from muster.admin.examination import examine
from muster.cli.table import render
from muster.kube.connection import connect_as_user
from muster.kube.options import add_user_arguments

_EXIT_CODES = {Status.ERROR: 1, Status.UNKNOWN: 3, Status.WARNING: 0, Status.OK: 0}  # worst first


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_user_arguments(parser)
    parser.add_argument("-o", "--output", choices=("table", "json"), default="table", help="default: table")
    parser.epilog = (
        "Its checks are kubernetes, kueue, kueue-config, crds, rights, leader, webhook, webhook-order, "
        "parking, operators, admission-checks, queues, flavors, topology, policies and namespaces. "
        "You need to list Nodes, Namespaces, Deployments, PriorityClasses, MutatingWebhookConfigurations, "
        "Muster's policies, and Kueue's checks, queues, flavors, priority classes and Workloads. "
        "You also need to get the Lease muster-controller and Kueue's ConfigMap, to create "
        "SubjectAccessReviews, and for a dry run to create pods in default or one of the first two "
        "opted-in namespaces. "
        "Exits 0 if there are at most warnings, 1 on any error, 2 if the cluster cannot be used, "
        "and 3 if no error was found but some check could not be made."
    )


def run(args: argparse.Namespace) -> int:
    findings = diagnose(asyncio.run(_examine(args)))
    worst = next(status for status in _EXIT_CODES if any(finding.status is status for _, finding in findings))
    if args.output == "json":
        entries = [{"check": check, **asdict(finding)} for check, finding in findings]
        print(json.dumps({"status": worst, "findings": entries}, indent=2))
    else:
        print(_table(findings))
    return _EXIT_CODES[worst]


async def _examine(args: argparse.Namespace) -> Evidence:
    async with connect_as_user(args.kubeconfig, args.context) as client:
        return await examine(client)


def _table(findings: list[tuple[str, Finding]]) -> str:
    rows = []
    for check, finding in findings:
        rows.append((check, finding.status.value, finding.message))
        if finding.fix:
            rows.append(("", "", f"Fix: {finding.fix}"))
    return render(("CHECK", "STATUS", "FINDING"), rows)
