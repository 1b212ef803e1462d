"""List the jobs that wait, each with its place, its reason and when it will start."""

import argparse
import json
import sys
import time
from typing import Any

from muster.cache.checks import timestamp_or_none
from muster.cli.documents import add_file_arguments
from muster.cli.live import ask_cluster, placed, refuse_both_sources
from muster.cli.manifests import read_manifests
from muster.cli.output import add_html_argument, write_file
from muster.cli.table import render
from muster.kube.connection import context_namespace
from muster.kube.options import add_user_arguments
from muster.kube.reading import Reading
from muster.kube.resources import BY_KIND, PLACEMENTS, WORKLOADS
from muster.model.errors import InputError
from muster.model.text import printable
from muster.offline.manifests import Manifests
from muster.view.queue import Listing, Scope, Waiting, listing_of
from muster.view.text import duration
from muster.view.timetable import timetable_page
from muster.workload.status import job_of

_KINDS = ("Workload", "Placement", "LocalQueue")
_LEADS = ("No room: ", "No quota: ", "Undecided: ", "Cannot plan: ", "Nominated: ", "Parked: ")
"""The state says as much."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("-n", "--namespace", help="default: the context's, or with -f all")
    where.add_argument("-A", "--all-namespaces", action="store_true", help="list those of all namespaces")
    add_file_arguments(parser, required=False)
    add_html_argument(parser)
    add_user_arguments(parser)


def run(args: argparse.Namespace) -> int:
    refuse_both_sources(args)
    listing = _from_files(args) if args.files else _from_cluster(args)
    if args.html:
        write_file(args.html, timetable_page(listing))
    if args.output == "json":
        found = {"placeAmong": listing.scope.value, "workloads": list(map(_as_json, listing.waiting))}
        print(json.dumps(found, indent=2))
    elif listing.waiting:
        print(_as_table(listing), listing.scope.meaning, sep="\n\n")
    else:
        where = f" in the namespace {printable(listing.namespace)}" if listing.namespace else ""
        print(f"No Workload waits{where}.", file=sys.stderr)
    return 0


def _from_files(args: argparse.Namespace) -> Listing:
    documents = read_manifests(args.files, args.validate)
    objects = [(one.place, dict(one.body)) for one in documents if one.body.get("kind") in _KINDS]
    return _listing(Manifests(objects, time.time()), args.namespace or "", Scope.FILES)


def _from_cluster(args: argparse.Namespace) -> Listing:
    namespace = (
        "" if args.all_namespaces else args.namespace or context_namespace(args.kubeconfig, args.context)
    )
    deciding_places = [WORKLOADS, BY_KIND["LocalQueue"]]

    async def read(reading: Reading) -> Listing:
        objects = await reading.list(deciding_places)
        scope = Scope.NAMESPACE if reading.forbidden else Scope.CLUSTER
        if reading.forbidden and namespace:
            reading.forbidden.clear()
            objects = await reading.list(deciding_places, namespace)
        if WORKLOADS in reading.forbidden:
            where = f"in the namespace {namespace}" if namespace else "across the cluster"
            advice = "" if args.namespace else "; name your namespace with -n"
            raise InputError(f"you may not list workloads {where}{advice}")
        objects += await reading.list([PLACEMENTS], namespace)
        if PLACEMENTS in reading.forbidden:
            print("warning: you may not list placements, so no start or hold is shown", file=sys.stderr)
        return _listing(Manifests(placed(objects), time.time()), namespace, scope)

    return ask_cluster(args, read)


def _listing(manifests: Manifests, namespace: str, scope: Scope) -> Listing:
    for warning in manifests.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    return listing_of(manifests, namespace, scope)


def _as_json(one: Waiting) -> dict[str, Any]:
    workload = one.workload
    return {
        "namespace": workload.namespace,
        "job": job_of(workload),
        "workload": workload.name,
        "localQueue": workload.local_queue,
        "clusterQueue": one.cluster_queue or None,
        "place": one.place,
        "priority": workload.priority,
        "pods": one.pods,
        "state": one.state.value,
        "reason": one.reason,
        "heldNodes": one.held,
        "expectedStart": timestamp_or_none(one.expected_start),
        "expectedEnd": timestamp_or_none(one.expected_end),
        "latestStart": timestamp_or_none(one.latest_start),
    }


def _as_table(listing: Listing) -> str:
    def when(time: float | None) -> str:
        if time is None or listing.scope is Scope.FILES:
            return timestamp_or_none(time) or "-"
        return f"in {duration(time - listing.now)}" if time > listing.now else "due"

    def reason(text: str) -> str:
        return text.partition(": ")[2] if text.startswith(_LEADS) else text

    headers = [
        "NAMESPACE",
        "JOB",
        "QUEUE",
        "PLACE",
        "PODS",
        "STATE",
        "EXPECTED START",
        "LATEST START",
        "REASON",
    ]
    rows = [
        [
            *(one.workload.namespace, job_of(one.workload), one.queue, one.place, one.pods, one.state.value),
            *(when(one.expected_start), when(one.latest_start), reason(one.reason)),
        ]
        for one in listing.waiting
    ]
    first = 1 if listing.namespace else 0
    return render(headers[first:], (row[first:] for row in rows))
