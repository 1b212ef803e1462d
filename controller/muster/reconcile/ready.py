"""Writes a policy's Ready condition."""

import time

from muster.api.meta import Condition
from muster.cache.checks import timestamp
from muster.kube.client import ApiError, Client, Object, Resource
from muster.model.fields import Json

_LONGEST_MESSAGE = 4000


async def report(client: Client, resource: Resource, policy: Object, fault: str, message: str) -> None:
    """`fault` is the reason why it is not ready, or empty."""
    metadata = policy["metadata"]
    before: Json = next(iter(policy.get("status", {}).get("conditions") or ()), {})
    status = "False" if fault else "True"
    since = before["lastTransitionTime"] if before.get("status") == status else timestamp(time.time())
    ready = Condition.model_validate(
        {
            "type": "Ready",
            "status": status,
            "reason": fault or "Valid",
            "message": message[:_LONGEST_MESSAGE],
            "observedGeneration": metadata["generation"],
            "lastTransitionTime": since,
        }
    ).to_json()
    if ready == before:
        return
    patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": {"conditions": [ready]}}
    try:
        await client.patch(resource, metadata["name"], patch, subresource="status")
    except ApiError as error:
        if error.status not in (404, 409):  # whatever changed it has also asked for another pass
            raise
