"""Reading a snapshot with a user's own rights, which may not reach everything."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from muster.admin.decisions.snapshot import ClusterObjects
from muster.kube.client import ApiError, Client, Object, Resource
from muster.model.errors import InputError
from muster.model.fields import Fields

WEBHOOK_CONFIGURATIONS = Resource(
    "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", False
)
_WHO_AM_I = Resource("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", False)


@dataclass(frozen=True, slots=True)
class Source:
    """Some objects of one kind: those of the given `names`, or else those listed."""

    resource: Resource
    namespace: str = ""
    names: tuple[str, ...] = ()
    label_selector: str | None = None
    keep: Callable[[Fields], bool] = bool
    """Applied page by page, so that a large cluster's pods are never all in memory."""


async def server_time(client: Client) -> float:
    """Raises InputError if the cluster does not answer, or does not know the user."""
    try:
        answer = await client.create(_WHO_AM_I, {"metadata": {}})
    except ApiError as error:
        if error.status in (0, 401):
            raise InputError(f"cannot use the cluster at {client.configuration.host}: {error}") from None
        return time.time()
    return Fields(answer)["metadata"].timestamp("creationTimestamp") or time.time()


async def read(
    client: Client, sources: Mapping[str, Source], into: ClusterObjects | None = None
) -> ClusterObjects:
    seen = into or ClusterObjects()

    async def one(kind: str, source: Source) -> None:
        try:
            seen.objects[kind] = await _objects(client, source)
        except ApiError as error:
            seen.unread[kind] = error.message

    await asyncio.gather(*(one(*source) for source in sources.items()))
    return seen


async def _objects(client: Client, source: Source) -> list[Fields]:
    found: list[Fields] = []

    def take(*objects: Object) -> None:
        found.extend(filter(source.keep, map(Fields, objects)))

    for name in source.names or ("",):
        try:
            if name:
                take(await client.get(source.resource, name, source.namespace))
                continue
            pages = client.pages(source.resource, source.namespace, label_selector=source.label_selector)
            async for items, _ in pages:
                take(*items)
        except ApiError as error:
            if error.status != 404:
                raise
    return found
