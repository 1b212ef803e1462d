"""Keeps the Active condition of Muster's AdmissionChecks. Kueue stops a ClusterQueue whose check lacks it."""

from functools import partial

import kopf

from muster.api import keys
from muster.cache.cache import Cache
from muster.kube.client import Client, Object
from muster.kube.resources import ADMISSION_CHECKS, PLACEMENT_POLICIES
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.reconcile.conditions import set_condition
from muster.reconcile.handlers import Handler


def register(registry: kopf.OperatorRegistry, client: Client) -> None:
    Handler("AdmissionChecks", partial(_reconcile, client)).register(
        registry, kept=[ADMISSION_CHECKS], named=[PLACEMENT_POLICIES]
    )


async def _reconcile(client: Client) -> None:
    cache, checks = Cache(), await client.list(ADMISSION_CHECKS)
    for obj in checks + await client.list(PLACEMENT_POLICIES):
        cache.apply(obj)
    for check in checks:
        if cache.is_ours(check["metadata"]["name"]):
            problem = _problem(check, cache)
            message = problem or "Muster places the Workloads that have this check"
            await set_condition(client, check, "Active", "BadParameters" if problem else "", message)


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
