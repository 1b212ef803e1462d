"""What the commands that look at a cluster share: their flags, and reading it."""

import argparse
import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import TypeVar

from muster.api import keys
from muster.kube.client import ApiError, Resource
from muster.kube.connection import connect_as_user
from muster.kube.reading import Reading
from muster.kube.resources import ADMISSION_CHECKS, BY_KIND, CONFIG_MAPS, JOBS, NODES, PODS
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.operators import DETAILED_IN
from muster.model.text import printable
from muster.model.workload import read_owners
from muster.offline.snapshot import KINDS, cut_down, cut_down_configuration
from muster.provisioning import objects as orders
from muster.quota.configuration import read_configuration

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


async def read_for_plan(reading: Reading, config_map: tuple[str, str]) -> list[Json]:
    """A snapshot's kinds, the Jobs that Muster has lowered, and Kueue's Configuration if it can be read."""
    found = await read_cluster(reading)
    owners = {
        owner.uid
        for root in map(Fields, found)
        if root.text("kind") == "Workload"
        and any("minCount" in entry for entry in root["spec"].each("podSets"))
        for owner in read_owners(root["metadata"])
    }
    for job in await reading.list([JOBS] if owners else [], keep=cut_down):
        if job["metadata"]["uid"] in owners and keys.LOWERED in Fields(job)["metadata"]["annotations"]:
            found.append(job)
    namespace, name = config_map
    if stored := await reading.get(CONFIG_MAPS, name, namespace):
        with suppress(InputError):  # the controller cannot use it either, and `doctor` says why
            found.append(cut_down_configuration(read_configuration(Fields(stored)), namespace))
    return found


def whole_cluster(args: argparse.Namespace, kinds: Sequence[str] | None = None) -> list[Json]:
    """These kinds, or all that a plan depends on. Nodes and pods are required; others get a warning."""

    async def read(reading: Reading) -> list[Json]:
        found = await (read_cluster(reading, kinds) if kinds else read_for_plan(reading, args.kueue_config))
        if needed := reading.forbidden & {NODES, PODS}:
            raise InputError(
                f"you may not list {plurals(needed)} across the cluster; `muster explain JOB` needs less"
            )
        if unlisted := reading.forbidden - {CONFIG_MAPS}:
            problem = f"you may not list {plurals(unlisted)}, so they are left out"
            print(f"warning: {printable(problem)}", file=sys.stderr)
        if not kinds and all(obj["kind"] != "Configuration" for obj in found):
            problem = f"cannot read Kueue's configuration in ConfigMap {'/'.join(args.kueue_config)}"
            print(f"warning: {printable(problem)}, so it is left out; see --kueue-config", file=sys.stderr)
        return found

    return ask_cluster(args, read)


def plurals(resources: Iterable[Resource]) -> str:
    return ", ".join(sorted({resource.plural for resource in resources}))


def placed(objects: Sequence[Json]) -> list[tuple[str, Json]]:
    """Each with how an error names it."""
    names = ("/".join(filter(None, map(obj["metadata"].get, ("namespace", "name")))) for obj in objects)
    return [(f"{obj['kind']} {name}", obj) for obj, name in zip(objects, names, strict=True)]
