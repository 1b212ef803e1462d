"""Keeps the Active condition of Muster's AdmissionChecks. Kueue stops a ClusterQueue whose check lacks it."""

from collections.abc import Sequence
from functools import partial

import kopf

from muster.api import keys
from muster.cache.cache import Cache
from muster.kube.client import Client, Object
from muster.kube.resources import ADMISSION_CHECKS, CLUSTER_QUEUES, PLACEMENT_POLICIES
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.reconcile.conditions import set_condition
from muster.reconcile.handlers import Handler


def register(registry: kopf.OperatorRegistry, client: Client) -> None:
    Handler("AdmissionChecks", partial(_reconcile, client)).register(
        registry, kept=[ADMISSION_CHECKS], named=[PLACEMENT_POLICIES, CLUSTER_QUEUES]
    )


async def _reconcile(client: Client) -> None:
    cache, checks = Cache(), await client.list(ADMISSION_CHECKS)
    for obj in checks + await client.list(PLACEMENT_POLICIES):
        cache.apply(obj)
    queues = await client.list(CLUSTER_QUEUES)
    for check in checks:
        if cache.is_ours(check["metadata"]["name"]):
            await set_condition(client, check, "Active", *active_condition(check, cache, queues))


def active_condition(check: Object, cache: Cache, queues: Sequence[Object]) -> tuple[str, str]:
    """The reason why the check is not active, or "", and the condition's message."""
    if problem := _problem(check, cache):
        return "BadParameters", problem
    if refusal := _concurrent_admission(check["metadata"]["name"], queues):
        return "ConcurrentAdmission", refusal
    return "", "Muster places the Workloads that have this check"


def _concurrent_admission(check: str, queues: Sequence[Object]) -> str:
    """Kueue starts such a job without its variant's podSetUpdates, so no plan would reach the pods.

    A check has one condition for all its queues, so a queue that admits nothing anyway is not refused.
    """
    refused: list[str] = []
    stopped: list[str] = []
    for queue in map(Fields, queues):
        spec, metadata = queue["spec"], queue["metadata"]
        names = [rule.text("name") for rule in spec["admissionChecksStrategy"].each("admissionChecks")]
        is_open = spec.text("stopPolicy", "None") == "None" and "deletionTimestamp" not in metadata
        if check in names and is_open:
            (refused if "concurrentAdmissionPolicy" in spec else stopped).append(metadata.text("name"))
    if not refused:
        return ""
    message = (
        f"ClusterQueue {', '.join(sorted(refused))} has a concurrentAdmissionPolicy, under which Kueue drops "
        "Muster's plans. Take this check off that queue, or set its stopPolicy to Hold and create it again "
        "without the policy: Muster itself tries each flavor"
    )
    if stopped:
        message += f". Until then Kueue also admits nothing new in ClusterQueue {', '.join(sorted(stopped))}"
    return message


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
