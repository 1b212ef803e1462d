"""The local cluster's etcd, through its JSON gateway."""

import json
from base64 import b64encode
from collections.abc import Iterator

import psutil
import requests

from e2e.cluster.api import Json, direct_session
from e2e.cluster.site import Site
from e2e.cluster.steps import SetupError

_MARK = b64encode(b"/chaos").decode()
_ALL_KEYS = dict.fromkeys(("key", "range_end"), b64encode(b"\0").decode())


class Etcd:
    """Keys and values are in base64, and revisions are strings, as the gateway has them."""

    def __init__(self, site: Site) -> None:
        flags = psutil.Process(site.processes.pid("etcd")).cmdline()
        self._url = next(flag.partition("=")[2] for flag in flags if flag.startswith("--listen-client-urls="))
        self._site = site

    def everything(self) -> tuple[list[Json], int]:
        """All entries, and the revision that they are of."""
        answer = self._post("kv/range", _ALL_KEYS).json()
        return answer["kvs"], int(answer["header"]["revision"])

    def events(self, after: int) -> Iterator[Json]:
        """Every change after a revision, until the connection breaks."""
        request = {"create_request": _ALL_KEYS | {"start_revision": after + 1}}
        with self._post("watch", request) as response:
            rest = b""
            for chunk in response.iter_content(None):
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    result = json.loads(line).get("result", {})
                    if result.get("canceled"):
                        raise SetupError(f"etcd no longer has the changes after revision {after}: {result}")
                    yield from result.get("events", [])

    def mark(self) -> int:
        """Make a revision that changes no object, and return it."""
        return int(self._post("kv/put", {"key": _MARK}).json()["header"]["revision"])

    def compact(self, revision: int) -> None:
        """Drop the history before a revision."""
        answer = self._post("kv/compaction", {"revision": revision}).json()
        probe = self._post("kv/range", {"key": _MARK, "revision": revision - 1}).json()
        if "compacted" not in probe.get("message", ""):
            raise SetupError(f"etcd was not compacted: {answer}")

    def _post(self, path: str, body: Json) -> requests.Response:
        with direct_session(self._site.certificate) as session:
            session.cert = (str(self._site.certificate), str(self._site.tls / "tls.key"))
            return session.post(f"{self._url}/v3/{path}", json=body, stream=True, timeout=60)
