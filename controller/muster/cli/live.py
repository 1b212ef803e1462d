"""What the commands that look at a cluster share: their flags, and reading it."""

import argparse
import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from http import HTTPStatus
from typing import TypeVar

from muster.api import keys
from muster.kube.client import ApiError, Resource
from muster.kube.connection import connect_as_user
from muster.kube.reading import Reading
from muster.kube.resources import ADMISSION_CHECKS, BY_KIND, NODES, PODS
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.operators import DETAILED_IN
from muster.model.text import printable
from muster.model.workload import read_owners
from muster.offline.snapshot import KINDS, cut_down
from muster.provisioning import objects as orders

T = TypeVar("T")


def ask_cluster(args: argparse.Namespace, question: Callable[[Reading], Awaitable[T]]) -> T:
    async def ask() -> T:
        async with connect_as_user(args.kubeconfig, args.context) as client:
            try:
                return await question(Reading(client))
            except ApiError as error:
                refused = error.status == HTTPStatus.UNAUTHORIZED
                problem = "it does not accept your credentials" if refused else error.message
                raise InputError(f"cannot read {client.configuration.host}: {problem}") from None

    return asyncio.run(ask())


def refuse_both_sources(args: argparse.Namespace) -> None:
    if args.files and (args.kubeconfig or args.context):
        raise InputError("-f reads files in place of a cluster, so leave out --kubeconfig and --context")


async def read_cluster(reading: Reading, kinds: Sequence[str] = KINDS) -> list[Json]:
    """Those of a snapshot's kinds that may be read, cut down page by page."""
    checks = await reading.list([ADMISSION_CHECKS], keep=cut_down)
    own = {c["metadata"]["name"] for c in checks if c["spec"]["controllerName"] == keys.CONTROLLER_NAME}
    keep = partial(cut_down, own_checks=own)
    wanted = [BY_KIND[kind] for kind in kinds if kind != ADMISSION_CHECKS.kind]
    found = await reading.list(
        [resource for resource in wanted if resource.kind not in orders.KINDS], keep=keep
    )
    found += await reading.list(
        [r for r in wanted if r.kind in orders.KINDS], keys.PLACEHOLDER_NAMESPACE, keep
    )
    # A job is here only to add to what its Workload says. Without one it would be taken for work to place.
    detailed = {
        (DETAILED_IN.get(owner.kind), obj["metadata"]["namespace"], owner.name)
        for obj in found
        if obj["kind"] == "Workload"
        for owner in read_owners(Fields(obj)["metadata"])
    }
    return checks + [
        obj
        for obj in found
        if obj["kind"] not in DETAILED_IN.values()
        or (obj["kind"], obj["metadata"]["namespace"], obj["metadata"]["name"]) in detailed
    ]


def whole_cluster(args: argparse.Namespace, kinds: Sequence[str] = KINDS) -> list[Json]:
    """Nodes and pods are required. Other kinds that are forbidden get a warning."""

    async def read(reading: Reading) -> list[Json]:
        found = await read_cluster(reading, kinds)
        if needed := reading.forbidden & {NODES, PODS}:
            raise InputError(
                f"you may not list {plurals(needed)} across the cluster; `muster explain JOB` needs less"
            )
        if reading.forbidden:
            problem = f"you may not list {plurals(reading.forbidden)}, so they are left out"
            print(f"warning: {printable(problem)}", file=sys.stderr)
        return found

    return ask_cluster(args, read)


def plurals(resources: Iterable[Resource]) -> str:
    return ", ".join(sorted({resource.plural for resource in resources}))


def placed(objects: Sequence[Json]) -> list[tuple[str, Json]]:
    """Each with how an error names it."""
    names = ("/".join(filter(None, map(obj["metadata"].get, ("namespace", "name")))) for obj in objects)
    return [(f"{obj['kind']} {name}", obj) for obj, name in zip(objects, names, strict=True)]
