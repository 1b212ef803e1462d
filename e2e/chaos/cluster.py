"""The local cluster as a chaos run needs it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from e2e.cluster.api import Api
from e2e.cluster.local import local_cluster
from e2e.cluster.site import Site

_STORE_JSON = "--storage-media-type=application/json"  # the recorder reads the objects from etcd
_COLLECT_SELDOM = {"GOGC": "400", "GOMEMLIMIT": "2GiB"}  # CPU decides how many runs fit side by side


@contextmanager
def chaos_cluster(folder: Path) -> Iterator[Site]:
    with (
        patch.dict(os.environ, _COLLECT_SELDOM | dict(os.environ)),
        local_cluster(folder, server_flags=[_STORE_JSON]) as site,
    ):
        _serve_only_stored_versions(site.api)
        yield site


def _serve_only_stored_versions(api: Api) -> None:
    """Spare the API server a call to Kueue at every write, to fill the cache of a version that none reads."""
    for crd in api.list("CustomResourceDefinition"):
        if crd["spec"].get("conversion", {}).get("webhook"):
            stored = [version for version in crd["spec"]["versions"] if version["storage"]]
            api.patch("CustomResourceDefinition", crd["metadata"]["name"], {"spec": {"versions": stored}})
