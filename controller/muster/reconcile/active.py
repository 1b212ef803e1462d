"""Keeps the Active condition of Muster's AdmissionChecks. Kueue stops a ClusterQueue whose check lacks it."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any

import kopf

from muster.api import keys
from muster.cache.cache import Cache
from muster.cache.checks import timestamp
from muster.kube import resources
from muster.kube.client import ApiError, Client, Object
from muster.model.errors import InputError
from muster.model.fields import Fields

_RESYNC_SECONDS = 60  # kopf misses a deletion that falls into a gap of its watch
_RETRY_SECONDS = 1

log = logging.getLogger(__name__)


def register(registry: kopf.OperatorRegistry, client: Client) -> None:
    changed = asyncio.Event()
    keeper: list[asyncio.Task[None]] = []

    @kopf.on.startup(registry=registry)
    async def start(**_: Any) -> None:
        keeper.append(asyncio.create_task(_keep(client, changed)))

    @kopf.on.cleanup(registry=registry)
    async def stop(**_: Any) -> None:
        keeper.pop().cancel()

    async def on_event(**_: Any) -> None:
        changed.set()

    for resource in (resources.ADMISSION_CHECKS, resources.PLACEMENT_POLICIES):
        group, version = resource.api_version.split("/")
        kopf.on.event(group, version, resource.plural, registry=registry, id=resource.plural)(on_event)


async def _keep(client: Client, changed: asyncio.Event) -> None:
    """A check depends on two kinds, and kopf never repeats an event handler, so the work is done here."""
    while True:
        changed.clear()
        pause = _RESYNC_SECONDS
        try:
            await _update_all(client)
        except ApiError as error:
            pause = _RETRY_SECONDS
            if error.status not in (404, 409):
                log.warning("cannot update the AdmissionChecks", extra={"error": str(error)})
        with suppress(TimeoutError):
            await asyncio.wait_for(changed.wait(), pause)


async def _update_all(client: Client) -> None:
    cache, checks = Cache(), await client.list(resources.ADMISSION_CHECKS)
    for obj in checks + await client.list(resources.PLACEMENT_POLICIES):
        cache.apply(obj)
    for check in checks:
        name, version = check["metadata"]["name"], check["metadata"]["resourceVersion"]
        if cache.is_ours(name) and (conditions := _conditions(check, _problem(check, cache))):
            patch = {"metadata": {"resourceVersion": version}, "status": {"conditions": conditions}}
            await client.patch(resources.ADMISSION_CHECKS, name, patch, subresource="status")


def _problem(check: Object, cache: Cache) -> str:
    parameters = Fields(check)["spec"]["parameters"]
    group, kind = parameters.text("apiGroup"), parameters.text("kind")
    if parameters and (group, kind) != (keys.GROUP, "PlacementPolicy"):
        return f"spec.parameters names a {kind} of {group}; it must name a PlacementPolicy of {keys.GROUP}"
    try:
        cache.policy_for(check["metadata"]["name"])
    except InputError as error:
        return str(error)
    return ""


def _conditions(check: Object, problem: str) -> list[Object]:
    """The check's conditions with Active brought up to date; empty if it already is."""
    conditions = {each["type"]: each for each in check.get("status", {}).get("conditions", [])}
    old, status = conditions.get("Active", {}), str(not problem)
    now = timestamp(time.time())
    conditions["Active"] = {
        "type": "Active",
        "status": status,
        "reason": "BadParameters" if problem else "Active",
        "message": problem or "Muster places the Workloads that have this check",
        "observedGeneration": check["metadata"]["generation"],
        "lastTransitionTime": old["lastTransitionTime"] if old.get("status") == status else now,
    }
    return [] if conditions["Active"] == old else list(conditions.values())
