"""Replaces a ResourceFlavor with one of the same name, so that it is missing for as short as can be."""

import asyncio

from muster.admin.decisions.leaving_tas import IN_USE_FINALIZER
from muster.kube.client import ApiError, Client
from muster.kube.resources import RESOURCE_FLAVORS
from muster.model.fields import Fields, Json

_TRIES = 150
_PAUSE_SECONDS = 0.2


async def check_rights(client: Client, successor: Json) -> None:
    """Raises ApiError unless the user may patch and create the flavor. As that exists, nothing changes."""
    await client.patch(RESOURCE_FLAVORS, successor["metadata"]["name"], {})
    try:
        await client.create(RESOURCE_FLAVORS, successor)
    except ApiError as error:
        if error.status != 409:
            raise


async def replace_flavor(client: Client, successor: Json) -> None:
    """Once the old one is marked for deletion, errors are retried: its queues admit nothing without it."""
    name = successor["metadata"]["name"]
    await client.delete(RESOURCE_FLAVORS, name)
    for tries_left in reversed(range(_TRIES)):
        try:
            if await _let_go(client, name):
                await client.create(RESOURCE_FLAVORS, successor)
            return
        except ApiError:
            if not tries_left:
                raise
            await asyncio.sleep(_PAUSE_SECONDS)


async def _let_go(client: Client, name: str) -> bool:
    """Takes Kueue's finalizer off. False if the successor exists, since an earlier try has landed."""
    try:
        flavor = Fields(await client.get(RESOURCE_FLAVORS, name))
    except ApiError as error:
        if error.status != 404:
            raise
        return True
    if "topologyName" not in flavor["spec"]:
        return False
    metadata = flavor["metadata"]
    finalizers = [finalizer for finalizer in metadata.texts("finalizers") if finalizer != IN_USE_FINALIZER]
    patch = {"resourceVersion": metadata.text("resourceVersion"), "finalizers": finalizers}
    await client.patch(RESOURCE_FLAVORS, name, {"metadata": patch})
    return True
