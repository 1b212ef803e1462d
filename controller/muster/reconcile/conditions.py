"""Writes the one condition that Muster keeps on an AdmissionCheck or a policy."""

import time

from muster.cache.checks import timestamp
from muster.kube.client import ApiError, Client, Object
from muster.kube.resources import BY_KIND

_LONGEST_MESSAGE = 4000
_REASON_IF_TRUE = {"Active": "Active", "Ready": "Valid"}


async def set_condition(client: Client, obj: Object, name: str, fault: str, message: str) -> None:
    """Brings the condition of this name up to date. `fault` is the reason why it is False, or empty."""
    metadata, status = obj["metadata"], str(not fault)
    conditions = {entry["type"]: entry for entry in obj.get("status", {}).get("conditions") or ()}
    old = conditions.get(name, {})
    since = old["lastTransitionTime"] if old.get("status") == status else timestamp(time.time())
    conditions[name] = {
        "type": name,
        "status": status,
        "reason": fault or _REASON_IF_TRUE[name],
        "message": message[:_LONGEST_MESSAGE],
        "observedGeneration": metadata["generation"],
        "lastTransitionTime": since,
    }
    if conditions[name] == old:
        return
    patch = {
        "metadata": {"resourceVersion": metadata["resourceVersion"]},
        "status": {"conditions": list(conditions.values())},
    }
    try:
        await client.patch(BY_KIND[obj["kind"]], metadata["name"], patch, subresource="status")
    except ApiError as error:
        if error.status not in (404, 409):  # the event of that change reconciles it again
            raise
