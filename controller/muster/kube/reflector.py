"""List and watch one kind, and report every change exactly as a cache needs it."""

import asyncio
import logging
import random
from collections.abc import Callable

from muster.kube.client import ApiError, Client, Decoder, Object, Resource, decode_whole

Key = tuple[str, str]
"""Namespace (empty for a cluster-wide kind) and name."""

_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 5.0
_POLL_SECONDS = 15.0
_WATCH_SECONDS = (45, 75)
_SILENT_SECONDS = 5.0

log = logging.getLogger(__name__)


class Reflector:
    """Calls `on_change(key, obj)` for each new version of an object, and with None once it is gone.

    A dropped watch resumes from the last version seen. If the server has forgotten that version, the
    kind is listed again and the difference is reported, deletions included. An object that was replaced
    by another of the same name in between is reported once, with its new uid.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        on_change: Callable[[Key, Object | None], None],
        *,
        optional: bool = False,
        may_be_forbidden: bool = False,
        namespace: str = "",
        label_selector: str | None = None,
        decode: Decoder = decode_whole,
        on_synced: Callable[[], None] = lambda: None,
        on_error: Callable[[], None] = lambda: None,
    ) -> None:
        self.resource = resource
        self.synced = asyncio.Event()
        """Set once the first listing has been reported in full."""
        self._client, self._namespace = client, namespace
        self._on_change, self._on_synced, self._on_error = on_change, on_synced, on_error
        self._is_failing = False
        self._patience: asyncio.Timeout | None = None
        self._optional, self._decode = optional, decode
        self._may_be_forbidden, self._label_selector = may_be_forbidden, label_selector
        self._known: dict[Key, str] = {}
        self._version, self._last_change = "", "0"
        self._retry_seconds = _FIRST_RETRY_SECONDS

    def version_of(self, key: Key) -> str:
        """The resourceVersion last reported; empty if there is no such object."""
        return self._known.get(key, "")

    def last_change(self) -> int | None:
        """The resourceVersion of the last change or listing. None unless it is current."""
        return int(self._last_change) if self.is_current() else None

    def has_reached(self, version: int) -> bool:
        """Whether every change up to this resourceVersion has been reported."""
        return self.is_current() and int(self._version or 0) >= version

    def is_current(self) -> bool:
        """False until the first listing, and from a failure until the server answers again."""
        return self.synced.is_set() and not self._is_failing

    def expect_news(self) -> None:
        """Some object has changed. A watch that now stays silent has lost its connection, and is reopened."""
        if self._patience and self._patience.when() is None and self.is_current():
            self._patience.reschedule(asyncio.get_running_loop().time() + _SILENT_SECONDS)

    def start_over(self) -> None:
        """Have the next `run` begin with a listing. An earlier one must have been cancelled."""
        self._version = ""
        self.synced.clear()

    async def run(self) -> None:
        """Runs until it is cancelled."""
        while True:
            try:
                if not self._version:
                    await self._list()
                async with asyncio.timeout(None) as self._patience:
                    await self._watch(self._patience)
                pause = _FIRST_RETRY_SECONDS
            except TimeoutError:  # no warning, since a write that changes nothing is not echoed either
                self._is_failing, pause = True, 0.0
            except ApiError as error:
                pause = self._recover(error)
            finally:
                self._patience = None
            await asyncio.sleep(pause)

    async def _list(self) -> None:
        gone, version = set(self._known), ""
        async for page in self._client.pages(
            self.resource, self._namespace, label_selector=self._label_selector, decode=self._decode
        ):
            items, version = page
            for obj in items:
                gone.discard(self._store(obj))
        self._finish_listing(gone)
        self._version = self._last_change = version

    def _finish_listing(self, gone: set[Key]) -> None:
        for key in gone:
            self._forget(key)
        self._recovered()
        self.synced.set()
        self._on_synced()

    def _recovered(self) -> None:
        self._is_failing = False

    async def _watch(self, patience: asyncio.Timeout) -> None:
        seconds = random.randint(*_WATCH_SECONDS)
        events = self._client.watch(
            self.resource,
            self._version,
            seconds=seconds,
            namespace=self._namespace,
            label_selector=self._label_selector,
            decode=self._decode,
            on_open=self._recovered,
        )
        async for change, obj in events:
            patience.reschedule(None)
            if change == "DELETED":
                self._forget(key_of(obj))
            elif change != "BOOKMARK":
                self._store(obj)
            self._version = obj["metadata"]["resourceVersion"]
            if change != "BOOKMARK":
                self._last_change = self._version
            self._retry_seconds = _FIRST_RETRY_SECONDS
        self._retry_seconds = _FIRST_RETRY_SECONDS

    def _recover(self, error: ApiError) -> float:
        """Prepares the next attempt, and says how long to wait for it."""
        # 504 is the answer to a version from the future, as after etcd was restored from a backup.
        if error.status in (404, 410, 504):
            self._version = ""
        if error.status == 404 and self._optional:
            self._finish_listing(set(self._known))
            return _POLL_SECONDS
        if error.status == 403 and self._may_be_forbidden and not self._known:
            if not self.synced.is_set():
                log.warning("not allowed to watch; going on without", extra={"kind": self.resource.kind})
            self._version = ""
            self._finish_listing(set())
            return _POLL_SECONDS
        self._is_failing = True
        self._on_error()
        level = logging.INFO if error.status == 410 else logging.WARNING
        log.log(level, "watch interrupted", extra={"kind": self.resource.kind, "error": str(error)})
        pause = self._retry_seconds * random.uniform(1, 1.5)
        self._retry_seconds = min(self._retry_seconds * 2, _LONGEST_RETRY_SECONDS)
        return pause

    def _store(self, obj: Object) -> Key:
        key, version = key_of(obj), obj["metadata"]["resourceVersion"]
        if self._known.get(key) != version:
            self._known[key] = version
            obj["metadata"].pop("managedFields", None)
            self._report(key, obj)
        return key

    def _forget(self, key: Key) -> None:
        if self._known.pop(key, None) is not None:
            self._report(key, None)

    def _report(self, key: Key, obj: Object | None) -> None:
        try:
            self._on_change(key, obj)
        except Exception:  # one bad object must not end the watch of all others
            log.exception("cannot take in an object", extra={"kind": self.resource.kind, "key": key})


def key_of(obj: Object) -> Key:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
