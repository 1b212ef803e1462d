"""The way to the API server."""

import asyncio
from contextlib import suppress

import pytest

from e2e.cluster.api import write_yaml
from muster.kube import resources
from muster.kube.client import ApiError
from muster.kube.connection import connect


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "server"),
        ({"http_proxy": None}, "proxy"),
        ({"http_proxy": None, "no_proxy": "127.0.0.1"}, "server"),
    ],
)
async def test_the_environment_may_name_a_proxy(tmp_path, monkeypatch, variables, expected):
    reached = set()

    async def listen(name):
        def hang_up(_, writer):
            reached.add(name)
            writer.close()

        return await asyncio.start_server(hang_up, "127.0.0.1", 0)

    async with await listen("server") as server, await listen("proxy") as proxy:
        direct, through = (f"http://127.0.0.1:{each.sockets[0].getsockname()[1]}" for each in (server, proxy))
        for name in ("http_proxy", "no_proxy", "HTTP_PROXY", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value or through)
        config = {
            "clusters": [{"name": "c", "cluster": {"server": direct}}],
            "users": [{"name": "u", "user": {"token": "none"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
        async with connect(write_yaml(tmp_path / "kubeconfig", config)) as client:
            with suppress(ApiError):
                await client.list(resources.PODS)

    assert reached == {expected}
