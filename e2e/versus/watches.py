"""One watch for each kind, whose changes go to whoever has the prefix in the object's name."""

import json
import re
import time
from collections.abc import Callable
from threading import Thread

from e2e.cluster.api import Api, Json
from e2e.cluster.steps import SetupError

Listener = Callable[[Json, bool, float], None]
"""Takes an object, whether it is gone, and when that was seen."""

_KINDS = ("Node", "LocalQueue", "Workload", "Pod", "Placement")


class Watches:
    def __init__(self, api: Api, run: str) -> None:
        """Every prefix is `run`, a word and a dash."""
        self.listeners: dict[str, Listener] = {}
        self._api, self._prefix = api, re.compile(re.escape(run) + r"\w+-")
        self._error: Exception | None = None
        for kind in _KINDS:
            Thread(target=self._follow, args=(api.path(kind),), daemon=True).start()

    def check(self) -> None:
        """Raise if a watch has broken, since changes may have been missed."""
        if self._error:
            raise SetupError(f"a watch has broken: {self._error!r}") from self._error

    def _follow(self, path: str) -> None:
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": "45"}
        try:
            while True:
                for line in self._api.request("GET", path, params=query, stream=True).iter_lines(2**16):
                    change = json.loads(line)
                    if change["type"] == "ERROR":
                        raise SetupError(change["object"]["message"])
                    metadata = change["object"]["metadata"]
                    query["resourceVersion"] = metadata["resourceVersion"]
                    prefix = self._prefix.search(metadata.get("name", ""))
                    if prefix and (listener := self.listeners.get(prefix.group())):
                        listener(change["object"], change["type"] == "DELETED", time.monotonic())
        except Exception as error:
            self._error = error
