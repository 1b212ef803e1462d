"""Credentials and trust, against a server on loopback. e2e/test_credentials.py uses the real one."""

import asyncio
import datetime
import ipaddress
import json
import ssl
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from e2e.cluster.api import write_yaml
from e2e.cluster.certificates import write_key_pair
from muster.kube.client import ApiError
from muster.kube.connection import connect
from muster.kube.resources import NODES
from muster.model.errors import InputError
from muster.reconcile import login
from muster.reconcile.operator import run_operator

VERSION = "client.authentication.k8s.io/v1"
PAST, FUTURE = "2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z"


def kubeconfig(path, server, user, name="c", **cluster):
    config = {
        "clusters": [{"name": name, "cluster": {"server": server, **cluster}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }
    return write_yaml(path, config)


class Plugin:
    def __init__(self, folder, **status):
        self.answer, self._runs = folder / "answer", folder / "runs"
        script = f"echo >> {self._runs}; cat {self.answer}"
        self.user = {"exec": {"apiVersion": VERSION, "command": "sh", "args": ["-c", script]}}
        self.gives(**status)

    def gives(self, **status):
        self.answer.write_text(
            json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": status})
        )

    def runs(self):
        return len(self._runs.read_text())


@asynccontextmanager
async def client_of(folder, user, refused=(), tls=None, **cluster):
    """The server answers with the name of its caller, unless that is among the `refused`."""

    async def answer(request):
        certificate = request.transport.get_extra_info("peercert")
        name = certificate["subject"][0][0][1] if certificate else request.headers["Authorization"].split()[1]
        return web.json_response(
            {"name": name, "message": "Unauthorized"}, status=401 if name in refused else 200
        )

    server = RawTestServer(answer)
    await server.start_server(ssl=tls)
    async with (
        server,
        connect(kubeconfig(folder / "config", str(server.make_url("")), user, **cluster)) as client,
    ):
        yield client


async def caller(client):
    return (await client.get(NODES, "any"))["name"]


async def test_a_plugin_is_run_again_once_its_token_has_expired(tmp_path):
    plugin = Plugin(tmp_path, token="first", expirationTimestamp=PAST)
    async with client_of(tmp_path, plugin.user) as client:
        plugin.gives(token="second", expirationTimestamp=FUTURE)
        assert await caller(client) == "second"
        plugin.gives(token="third")
        assert await caller(client) == "second" and plugin.runs() == 2


async def test_calls_that_are_refused_share_one_run_of_the_plugin(tmp_path):
    plugin, refused = Plugin(tmp_path, token="first", expirationTimestamp=FUTURE), ["first"]
    async with client_of(tmp_path, plugin.user, refused) as client:
        plugin.gives(token="second")
        assert await asyncio.gather(*(caller(client) for _ in range(8))) == ["second"] * 8
        assert plugin.runs() == 2
        refused.append("second")
        with pytest.raises(ApiError, match="401"):
            await caller(client)
        assert plugin.runs() == 3


async def test_a_write_is_not_repeated_once_the_lease_has_ended(tmp_path):
    plugin, seconds_left = Plugin(tmp_path, token="first"), iter([30, 0])
    async with client_of(tmp_path, plugin.user, ["first"]) as client:
        plugin.gives(token="second")
        with pytest.raises(ApiError, match="does not hold the lease"):
            await client.fenced(lambda: next(seconds_left)).delete(NODES, "any")


async def test_a_plugin_that_fails_is_named_and_its_last_token_is_used_meanwhile(tmp_path):
    plugin, refused = Plugin(tmp_path, token="first", expirationTimestamp=PAST), []
    async with client_of(tmp_path, plugin.user, refused) as client:
        plugin.answer.unlink()
        assert await caller(client) == "first"
        refused.append("first")
        with pytest.raises(ApiError, match=r"Unauthorized, and .*exec: process returned 1.*No such file"):
            await caller(client)
    with pytest.raises(InputError, match="exec: process returned 1"):
        async with client_of(tmp_path, plugin.user):
            pass


async def test_a_token_file_is_read_again_after_a_while(tmp_path, monkeypatch):
    monkeypatch.setattr("muster.kube.connection._REREAD_SECONDS", 0)
    (tmp_path / "token").write_text("first\n")
    async with client_of(tmp_path, {"tokenFile": "token"}) as client:
        assert await caller(client) == "first"
        (tmp_path / "token").write_text("second\n")
        assert await caller(client) == "second"
        (tmp_path / "token").write_text("")
        assert await caller(client) == "second"


async def test_a_plugins_client_certificate_is_renewed(tmp_path):
    def status(name):
        folder = write_key_pair(tmp_path / name, name)
        tls.load_verify_locations(folder / "tls.crt")
        certificate, key = ((folder / each).read_text() for each in ("tls.crt", "tls.key"))
        return {"clientCertificateData": certificate, "clientKeyData": key}

    tls, served = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), write_key_pair(tmp_path / "server")
    tls.load_cert_chain(served / "tls.crt", served / "tls.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    plugin, refused, trust = (
        Plugin(tmp_path, **status("first")),
        [],
        {"certificate-authority": "server/tls.crt"},
    )
    async with client_of(tmp_path, plugin.user, refused, tls, **trust) as client:
        assert await asyncio.gather(*(caller(client) for _ in range(4))) == ["first"] * 4
        plugin.gives(**status("second"))
        refused.append("first")
        assert await caller(client) == "second"


def without_key_identifiers(folder):
    """Writes an authority like that of an older EKS cluster, and gives a server's side of TLS under it."""
    now, pem = datetime.datetime.now(datetime.UTC), serialization.Encoding.PEM
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("kubernetes", "apiserver"))

    def certify(name, own_key, extension):
        day = datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(issuer, name, own_key.public_key(), 1, now - day, now + day)
        return builder.add_extension(extension, critical=True).sign(signer, hashes.SHA256()).public_bytes(pem)

    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    folder.mkdir()
    (folder / "ca.crt").write_bytes(certify(issuer, signer, x509.BasicConstraints(True, None)))
    (folder / "server.pem").write_bytes(certify(subject, key, address) + secret)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.pem")
    return tls


@pytest.fixture(autouse=True)
def as_strict_as_python_3_13(monkeypatch):
    def strict(*arguments, create=ssl.create_default_context, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


async def test_an_authority_needs_no_key_identifiers_but_must_have_signed_for_the_host(tmp_path):
    async def reach(**cluster):
        async with client_of(tmp_path, {"token": "me"}, tls=tls, **cluster) as client:
            return await caller(client)

    tls, _ = without_key_identifiers(tmp_path / "own"), without_key_identifiers(tmp_path / "other")

    assert await reach(**{"certificate-authority": "own/ca.crt"}) == "me"
    with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
        await reach(**{"certificate-authority": "other/ca.crt"})
    with pytest.raises(ApiError, match="Hostname mismatch"):
        await reach(**{"certificate-authority": "own/ca.crt", "tls-server-name": "localhost"})


async def test_kopf_needs_neither_key_identifiers_nor_a_user_name(tmp_path, monkeypatch):
    def unknown_user():
        raise KeyError("getpwuid(): uid not found")

    async def answer(request):
        callers.put_nowait(
            (request.headers["User-Agent"].partition("/")[0], request.headers["Authorization"])
        )
        return web.json_response({"versions": [], "groups": []})

    monkeypatch.setattr("getpass.getuser", unknown_user)
    callers, server = asyncio.Queue(), RawTestServer(answer)
    await server.start_server(ssl=without_key_identifiers(tmp_path / "own"))
    async with server:
        trust = {"certificate-authority": "own/ca.crt"}
        config = kubeconfig(tmp_path / "config", str(server.make_url("")), {"token": "me"}, **trust)
        operator = asyncio.create_task(run_operator(str(config), [login.register], lambda: 0))
        try:
            assert await asyncio.wait_for(callers.get(), 60) == ("kopf", "Bearer me")
        finally:
            operator.cancel()


async def test_of_several_kubeconfigs_the_first_names_the_context_as_for_kubectl(tmp_path):
    files = [kubeconfig(tmp_path / name, f"http://127.0.0.1/{name}", {"token": name}, name) for name in "ab"]
    async with connect(":".join(map(str, files))) as client:
        assert client.configuration.host == "http://127.0.0.1/a"
