"""The HTTP and TLS edge. What involves the API server is in e2e/test_webhook*.py."""

import asyncio
import base64
import json
import ssl

import pytest
from aiohttp.test_utils import TestClient, TestServer
from cryptography import x509
from prometheus_client.parser import text_string_to_metric_families

from e2e.cluster.certificates import write_key_pair
from muster.kube.client import ApiError
from muster.model.errors import InputError
from muster_webhooks.main import main
from muster_webhooks.server import ENTRIES, application
from muster_webhooks.tls import Certificate, Serving
from tests.builders import job, local_queue
from tests.classify.directories import directory
from tests.classify.manifests import queue_policy, rule


class LaggingCache:
    """It has not seen the LocalQueue `new` yet."""

    def unsynced(self):
        return []

    def directory(self, fresh):
        return directory(queue_policy(rule("new")), *fresh.values())

    async def fetch(self, keys):
        return {key: local_queue("new", "checked") for key in keys if key[2] == "new"}


async def post(obj, cache, old=None):
    """The status, and the body as text."""
    request = {"uid": "1", "namespace": "default", "object": obj, "oldObject": old}
    async with TestClient(TestServer(application(cache, Serving()))) as client:
        assert (await client.post("/opted-in", data="{")).status == 400
        answer = await client.post("/opted-in", json={"request": request})
        return answer.status, await answer.text()


async def review(obj, cache, old=None):
    return json.loads((await post(obj, cache, old))[1])["response"]


async def test_a_queue_that_the_cache_lacks_is_fetched():
    response = await review(job("j"), LaggingCache())
    added = {"op": "add", "path": "/metadata/labels/kueue.x-k8s.io~1queue-name", "value": "new"}
    assert added in json.loads(base64.b64decode(response["patch"]))


async def unreachable(*_):
    raise ApiError(0, "no answer")


@pytest.mark.parametrize(
    ("fault", "status", "text"),
    [
        ({"directory": None}, 500, "internal error"),
        ({"unsynced": lambda _: ["QueuePolicy"]}, 503, "has not read"),
        ({"fetch": unreachable}, 503, "try again"),
    ],
)
async def test_a_fault_of_the_webhook_is_left_to_the_failure_policy(fault, status, text):
    answer = await post(job("j"), type("Faulty", (LaggingCache,), fault)())
    assert answer[0] == status and text in answer[1]


async def test_a_malformed_object_is_refused_unless_it_is_stored_that_way():
    bad = job("j", spec={"parallelism": "many"})
    for old in (None, job("j")):
        response = await review(bad, LaggingCache(), old)
        assert (response["allowed"], response["status"]["code"], "patch" in response) == (False, 403, False)
        assert "spec.parallelism: expected a whole number" in response["status"]["message"]
    response = await review(bad, LaggingCache(), bad)
    assert (response["allowed"], "patch" in response) == (True, False)


async def test_a_new_certificate_is_served_and_a_broken_one_is_not(tmp_path):
    certificate = Certificate(write_key_pair(tmp_path))

    async def served_is_the_file():
        trust = ssl.create_default_context(cafile=tmp_path / "tls.crt")
        try:
            _, writer = await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=trust)
        except ssl.SSLCertVerificationError:
            return False
        writer.close()
        return True

    async with await asyncio.start_server(
        lambda _, w: w.close(), "127.0.0.1", ssl=certificate.context
    ) as server:
        assert await served_is_the_file()
        write_key_pair(tmp_path)
        assert not await served_is_the_file()
        assert certificate.refresh()
        (tmp_path / "tls.key").write_text("half written")
        with pytest.raises(InputError, match="cannot use"):
            certificate.refresh()
        assert await served_is_the_file()


def test_a_missing_certificate_is_named(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("muster_webhooks.main.configure_logging", lambda _: None)
    assert main(["--cert-dir", str(tmp_path)]) == 2
    assert str(tmp_path / "tls.crt") in capsys.readouterr().err


async def test_every_answer_is_counted_by_its_path_and_result(tmp_path):
    certificate = Certificate(write_key_pair(tmp_path))
    async with TestClient(TestServer(application(LaggingCache(), certificate))) as client:
        for path, obj in (
            ("/opted-in", job("j")),
            ("/opted-in", job("j", spec={"parallelism": "many"})),
            ("/pin", job("j")),
            ("/unknown", job("j")),
        ):
            await client.post(path, json={"request": {"uid": "1", "namespace": "default", "object": obj}})
        await client.post("/opted-in", data="{")
        families = text_string_to_metric_families(await (await client.get("/metrics")).text())
    samples = [sample for family in families for sample in family.samples]
    counts = {
        (each.labels["path"], each.labels["result"]): each.value
        for each in samples
        if each.name == "muster_webhook_request_duration_seconds_count"
    }
    seen = {
        ("/opted-in", "patched"): 1,
        ("/opted-in", "refused"): 1,
        ("/opted-in", "error"): 1,
        ("/pin", "unchanged"): 1,
    }
    assert len(counts) == 4 * len(ENTRIES) and {key: count for key, count in counts.items() if count} == seen
    (expiry,) = (s.value for s in samples if s.name == "muster_webhook_certificate_expiry_timestamp_seconds")
    served = x509.load_pem_x509_certificate((tmp_path / "tls.crt").read_bytes())
    assert expiry == served.not_valid_after_utc.timestamp()
