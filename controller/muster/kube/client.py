"""Plain-dict calls to the API server, on the official client's asyncio transport."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from kubernetes.aio.client import ApiClient, Configuration

from muster.kube.credentials import Credential, Credentials
from muster.model.fields import Json

Object = dict[str, Any]
Decoder = Callable[[msgspec.Raw], Object]

_CALL_SECONDS = 30
_PAGE_SIZE = 500
_THROTTLED_ATTEMPTS = 4
_LONGEST_THROTTLE_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Resource:
    """A kind, and where the API server serves it."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        root = "/apis/" if "/" in self.api_version else "/api/"
        scope = ("namespaces", namespace) if self.namespaced and namespace else ()
        parts = (quote(part, safe="") for part in (*scope, self.plural, name, subresource) if part)
        return f"{root}{self.api_version}/{'/'.join(parts)}"


class ApiError(Exception):
    """A call failed. `status` is the HTTP status, or 0 if no answer came: the call may then have worked."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}" if status else message)
        self.status = status
        self.message = message


class _Page(msgspec.Struct):
    metadata: Object
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


def decode_whole(text: msgspec.Raw) -> Object:
    obj: Object = msgspec.json.decode(text)
    return obj


class Client:
    """Every failure is an ApiError. A throttled call is repeated when the server says it may be.

    A call whose credential is refused is repeated once, with a new one.
    """

    def __init__(
        self, api: ApiClient, credentials: Credentials, fence: Callable[[], float] | None = None
    ) -> None:
        self._api, self.credentials, self._fence = api, credentials, fence

    def fenced(self, seconds_left: Callable[[], float]) -> "Client":
        """A client that sends a write only while there are `seconds_left`, and abandons it when they end."""
        return Client(self._api, self.credentials, seconds_left)

    @property
    def configuration(self) -> Configuration:
        """The server's address, and the way there."""
        return self._api.configuration

    async def get(self, resource: Resource, name: str, namespace: str = "") -> Object:
        return await self._call("GET", resource.path(namespace, name))

    async def server_version(self) -> Object:
        return await self._call("GET", "/version")

    async def create(self, resource: Resource, obj: Json) -> Object:
        return await self._call("POST", resource.path(obj["metadata"].get("namespace", "")), obj)

    async def replace(self, resource: Resource, obj: Json, *, subresource: str = "") -> Object:
        metadata = obj["metadata"]
        path = resource.path(metadata.get("namespace", ""), metadata["name"], subresource)
        return await self._call("PUT", path, obj)

    async def patch(
        self,
        resource: Resource,
        name: str,
        patch: Json | Sequence[Json],
        namespace: str = "",
        *,
        subresource: str = "",
    ) -> Object:
        """A mapping is sent as a merge patch, and a list as a JSON patch."""
        style = "merge" if isinstance(patch, Mapping) else "json"
        path = resource.path(namespace, name, subresource)
        return await self._call("PATCH", path, patch, f"application/{style}-patch+json")

    async def apply(self, resource: Resource, obj: Json) -> Object:
        """Server-side apply. Unlike `create`, RBAC can allow it for one name alone."""
        return await self._apply(resource, obj, "", {"fieldManager": "muster"})

    async def apply_status(self, resource: Resource, obj: Json, manager: str) -> Object:
        """Server-side apply, which takes the fields over from any other manager."""
        return await self._apply(resource, obj, "status", {"fieldManager": manager, "force": "true"})

    async def _apply(self, resource: Resource, obj: Json, subresource: str, query: Json) -> Object:
        path = resource.path(obj["metadata"].get("namespace", ""), obj["metadata"]["name"], subresource)
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **obj}
        return await self._call("PATCH", _with_query(path, query), body, "application/apply-patch+yaml")

    async def delete(
        self, resource: Resource, name: str, namespace: str = "", *, resource_version: str | None = None
    ) -> None:
        options = {"preconditions": {"resourceVersion": resource_version}} if resource_version else None
        await self._call("DELETE", resource.path(namespace, name), options)

    async def pages(
        self,
        resource: Resource,
        namespace: str = "",
        *,
        label_selector: str | None = None,
        decode: Decoder = decode_whole,
        size: int = _PAGE_SIZE,
    ) -> AsyncGenerator[tuple[Sequence[Object], str], None]:
        """One consistent listing, page by page, each with the resourceVersion to watch from."""
        query = {"limit": size, "labelSelector": label_selector}
        while True:
            with _as_api_errors():
                async with await self._open("GET", _with_query(resource.path(namespace), query)) as response:
                    page = msgspec.json.decode(await response.read(), type=_Page)
                items = [decode(item) for item in page.items or ()]
            for item in items:  # the built-in kinds leave these out of a list's items
                item["apiVersion"], item["kind"] = resource.api_version, resource.kind
            yield items, page.metadata["resourceVersion"]
            query["continue"] = page.metadata.get("continue")
            if not query["continue"]:
                return

    async def watch(
        self,
        resource: Resource,
        version: str,
        *,
        seconds: int,
        namespace: str = "",
        name: str = "",
        label_selector: str | None = None,
        decode: Decoder = decode_whole,
        on_open: Callable[[], None] = lambda: None,
    ) -> AsyncIterator[tuple[str, Object]]:
        """Event types and objects after `version`, bookmarks included, for at most `seconds`."""
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": seconds,
            "labelSelector": label_selector,
            "fieldSelector": name and f"metadata.name={name}",
        }
        path = _with_query(resource.path(namespace), query)
        with _as_api_errors():
            # A connection that outlives the server's own time limit has died without a word.
            async with await self._open("GET", path, seconds=seconds + 10) as response:
                on_open()
                async for line in _lines(response):
                    event = msgspec.json.decode(line, type=_Event)
                    obj = (decode_whole if event.type in ("ERROR", "BOOKMARK") else decode)(event.object)
                    if event.type == "ERROR":
                        raise ApiError(obj.get("code", 500), obj.get("message", ""))
                    yield event.type, obj

    async def list(
        self, resource: Resource, namespace: str = "", *, label_selector: str | None = None
    ) -> list[Object]:
        pages = self.pages(resource, namespace, label_selector=label_selector)
        return [item async for items, _ in pages for item in items]

    async def _call(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> Object:
        with _as_api_errors():
            async with await self._open(method, path, body, content_type) as response:
                answer: Object = msgspec.json.decode(await response.read())
                return answer

    async def _open(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        *,
        seconds: float = _CALL_SECONDS,
    ) -> aiohttp.ClientResponse:
        credential = await self.credentials.current()
        try:
            return await self._send(method, path, body, content_type, seconds, credential)
        except ApiError as error:
            if error.status != 401:
                raise
            credential = await self.credentials.renewed(credential)
            if credential.problem:
                raise ApiError(401, f"{error.message}, and {credential.problem}") from None
        return await self._send(method, path, body, content_type, seconds, credential)

    async def _send(
        self, method: str, path: str, body: object, content_type: str, seconds: float, credential: Credential
    ) -> aiohttp.ClientResponse:
        attempts = 0
        while True:
            _, url, headers, _, _ = await self._api.param_serialize(
                method,
                path,
                header_params={
                    "Accept": "application/json",
                    "Content-Type": content_type,
                    **credential.headers,
                },
            )
            if self._fence and method != "GET":  # asked last of all, and again for each attempt
                if (seconds := self._fence()) <= 0:
                    raise ApiError(0, "not sent: this process does not hold the lease")
                url += f"?timeout={seconds:.3f}s"  # the server gives up then too
            timeout = aiohttp.ClientTimeout(total=seconds, ceil_threshold=_CALL_SECONDS)
            answer = await self._api.call_api(method, url, headers, body, _request_timeout=timeout)
            response: aiohttp.ClientResponse = answer.response
            if response.ok:
                return response
            error = ApiError(response.status, _message_in(await response.read()))
            if response.status != 429:
                raise error
            wait = response.headers.get("Retry-After", "")
            await asyncio.sleep(min(int(wait), _LONGEST_THROTTLE_SECONDS) if wait.isdecimal() else 1)
            if (attempts := attempts + 1) == _THROTTLED_ATTEMPTS:
                raise error


@contextmanager
def _as_api_errors() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError, msgspec.DecodeError) as problem:
        raise ApiError(0, f"no answer from the API server: {problem!s} ({type(problem).__name__})") from None


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """aiohttp's own line reader refuses a line longer than its buffer, and an object can be."""
    rest = b""
    async for chunk in response.content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line


def _with_query(path: str, query: Mapping[str, object]) -> str:
    return f"{path}?{urlencode({name: value for name, value in query.items() if value})}"


def _message_in(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return body[:200].decode(errors="replace").strip()
