"""Keep the status of the policies, and create the LocalQueues that a QueuePolicy's rules ask for."""

import logging
from collections.abc import Sequence
from functools import partial

import kopf

from muster.api import keys
from muster.api.placement_policy import PlacementPolicySpec
from muster.classify.audit import missing_queues, problems_of
from muster.classify.directory import Directory, Key
from muster.classify.rules import Policy
from muster.kube.client import ApiError, Client, Object
from muster.kube.reflector import key_of
from muster.kube.resources import (
    CLUSTER_QUEUES,
    LOCAL_QUEUES,
    NAMESPACES,
    PLACEMENT_POLICIES,
    PRIORITY_CLASSES,
    QUEUE_POLICIES,
    WORKLOAD_PRIORITY_CLASSES,
)
from muster.model.errors import InputError
from muster.model.fields import Json
from muster.reconcile import placement_policies
from muster.reconcile.conditions import set_condition
from muster.reconcile.handlers import Handler
from muster.reconcile.placement_policies import NodeLabels

_NAMED = (NAMESPACES, CLUSTER_QUEUES, LOCAL_QUEUES, PRIORITY_CLASSES, WORKLOAD_PRIORITY_CLASSES)
_NODE_POLL_SECONDS = 10

log = logging.getLogger(__name__)


def register(registry: kopf.OperatorRegistry, client: Client) -> None:
    Handler("policies", partial(_reconcile, client)).register(
        registry, kept=[QUEUE_POLICIES, PLACEMENT_POLICIES], named=_NAMED
    )


async def _reconcile(client: Client) -> float | None:
    nodes = NodeLabels(client)
    await _audit(client, nodes, await placement_policies.audit(client, nodes))
    return _NODE_POLL_SECONDS if nodes.lacks_any else None


async def _audit(client: Client, nodes: NodeLabels, placing: Sequence[PlacementPolicySpec]) -> None:
    stored = sorted(await client.list(QUEUE_POLICIES), key=key_of)
    if not stored:
        return
    objects: dict[Key, Json] = {
        (resource.kind, *key_of(obj)): obj
        for resource in _NAMED
        for obj in await client.list(resource)
        if resource is not NAMESPACES or "deletionTimestamp" not in obj["metadata"]
    }
    readable: list[tuple[Object, Policy]] = []
    for obj in stored:
        try:
            readable.append((obj, Policy.read(obj)))
        except InputError as problem:
            await set_condition(client, obj, "Ready", "Invalid", f"the whole policy is ignored: {problem}")
    directory = Directory(objects, [policy for _, policy in readable])
    for (namespace, name), cluster_queue in missing_queues(directory).items():
        if created := await _create_queue(client, namespace, name, cluster_queue):
            objects[LOCAL_QUEUES.kind, namespace, name] = created
    for obj, policy in readable:
        problems = problems_of(policy, directory)
        for rule in (matcher.rule for matcher in policy.matchers):
            asked = rule.settings.topology.to_json().values() if rule.settings.topology else ()
            absent = await nodes.missing(asked, placing)
            problems += (f"rule {rule.name}: set.topology: no node has the label {key}" for key in absent)
        await set_condition(client, obj, "Ready", "BrokenRules" if problems else "", "; ".join(problems))


async def _create_queue(client: Client, namespace: str, name: str, cluster_queue: str) -> Object | None:
    """It has no owner: workloads would be stranded if it went with the policy."""
    queue = {
        "apiVersion": keys.KUEUE_API_VERSION,
        "kind": LOCAL_QUEUES.kind,
        "metadata": {
            "namespace": namespace,
            "name": name,
            "labels": {"app.kubernetes.io/managed-by": "muster"},
        },
        "spec": {"clusterQueue": cluster_queue},
    }
    try:
        return await client.create(LOCAL_QUEUES, queue)
    except ApiError as error:
        if error.status == 409:
            return queue
        log.warning("cannot create a LocalQueue", extra={"queue": f"{namespace}/{name}", "error": str(error)})
        return None
