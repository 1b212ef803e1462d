"""Reads a cluster once, with a person's own rights, and notes what those do not reach."""

import asyncio
from collections.abc import Callable, Iterable
from http import HTTPStatus

from muster.kube.client import ApiError, Client, Resource
from muster.model.fields import Json


class Reading:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.forbidden: set[Resource] = set()

    async def list(
        self,
        resources: Iterable[Resource],
        namespace: str = "",
        keep: Callable[[Json], Json] = lambda obj: obj,
    ) -> list[Json]:
        """What `keep` makes of each object, in order. A kind that the cluster lacks has none."""

        async def read(resource: Resource) -> list[Json]:
            try:
                pages = self._client.pages(resource, namespace)
                return [keep(item) async for items, _ in pages for item in items]
            except ApiError as error:
                self._note(resource, error)
                return []

        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(read(resource)) for resource in resources]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return [obj for task in tasks for obj in task.result()]

    async def get(self, resource: Resource, name: str, namespace: str = "") -> Json | None:
        try:
            return await self._client.get(resource, name, namespace)
        except ApiError as error:
            self._note(resource, error)
            return None

    def _note(self, resource: Resource, error: ApiError) -> None:
        if error.status == HTTPStatus.FORBIDDEN:
            self.forbidden.add(resource)
        elif error.status != HTTPStatus.NOT_FOUND:
            raise error
