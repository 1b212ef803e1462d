"""Finding the cluster and the credentials."""

import math
import os
import ssl
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import yaml
from kubernetes.aio import config as kube_config
from kubernetes.aio.client import ApiClient, Configuration
from kubernetes.aio.config.exec_provider import ExecProvider
from kubernetes.aio.config.kube_config import FileOrData, KubeConfigLoader, KubeConfigMerger

from muster.kube.client import Client
from muster.kube.credentials import Credential, Credentials
from muster.model.errors import InputError

_CONNECTIONS = 64
_REREAD_SECONDS = 60
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@asynccontextmanager
async def connect(kubeconfig: str | Path | None = None, context: str | None = None) -> AsyncIterator[Client]:
    """A client for the given file, else for $KUBECONFIG, else for the cluster that this pod runs in."""
    configuration = Configuration()
    configuration.connection_pool_maxsize = _CONNECTIONS
    path = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
    with _explained(path):
        # The file is read once: its current context may later be another cluster's.
        loader = _loader(path, context) if path else None

        async def load() -> Credential:
            with _explained(path):
                return await _load(loader, configuration)

        first = await _load(loader, configuration)
        # aiohttp would look up the environment's proxy, and ~/.netrc, in a thread for every request.
        configuration.client_session_kwargs = {"trust_env": _is_behind_proxy(configuration.host)}
        api = ApiClient(configuration)
    api.user_agent = "muster"  # also the field manager of every write
    tls: ssl.SSLContext = api.rest_client.ssl_context
    # From Python 3.13 this refuses an authority with no key identifiers, which kubectl accepts.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    async with api:
        yield Client(api, Credentials(first, load, tls))


def connect_as_user(kubeconfig: str | None, context: str | None) -> AbstractAsyncContextManager[Client]:
    """As `connect`, but like kubectl it also looks in ~/.kube/config."""
    return connect(_users_kubeconfig(kubeconfig), context)


def context_namespace(kubeconfig: str | None, context: str | None) -> str:
    """The namespace that kubectl would use."""
    if not (path := _users_kubeconfig(kubeconfig)):
        return _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else "default"
    with _explained(path):
        return str(_loader(path, context).current_context["context"].get("namespace") or "default")


class _Loader(KubeConfigLoader):  # type: ignore[misc]
    """The library's own goes on anonymously if a plugin fails, and keeps a token that has been refused."""

    plugin_expiry: float | None = None

    async def load_from_exec_plugin(self) -> bool:
        status = await ExecProvider(self._user["exec"]).run()
        if status.get("token"):
            self.token = f"Bearer {status['token']}"
        if status.get("clientCertificateData") and status.get("clientKeyData"):
            self.cert_file, self.key_file = (
                FileOrData(status, None, key, base64_file_content=False).as_file()
                for key in ("clientCertificateData", "clientKeyData")
            )
        elif not status.get("token"):
            raise kube_config.ConfigException("exec: the plugin gave no token, and no certificate with a key")
        expiry = status.get("expirationTimestamp")
        self.plugin_expiry = datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
        return True


async def _load(loader: _Loader | None, configuration: Configuration) -> Credential:
    """Runs the kubeconfig's plugin or reads its files, or with no kubeconfig the pod's token."""
    if loader:
        await loader.load_and_set(configuration)
    else:
        kube_config.load_incluster_config(configuration, try_refresh_token=False)
    token = configuration.api_key.get("BearerToken", "").strip()
    headers = {"Authorization": token} if token else {}
    key_pair = (configuration.cert_file, configuration.key_file) if configuration.cert_file else None
    if loader is None or loader.plugin_expiry is None:
        return Credential(headers, key_pair, time.time() + _REREAD_SECONDS)
    if key_pair:  # a connection that was kept would go on with the certificate that it began with
        headers["Connection"] = "close"
    return Credential(headers, key_pair, loader.plugin_expiry)


def _is_behind_proxy(server: str) -> bool:
    url = urlsplit(server)
    return url.scheme in getproxies() and not proxy_bypass(url.hostname or "")


def _users_kubeconfig(given: str | None) -> str:
    usual = Path.home() / ".kube" / "config"
    return given or os.environ.get("KUBECONFIG") or (str(usual) if usual.exists() else "")


def _loader(path: str, context: str | None) -> _Loader:
    """`path` may list several files, as $KUBECONFIG does."""
    files = [part for part in path.split(os.pathsep) if os.path.exists(os.path.expanduser(part))]
    if not files:
        raise FileNotFoundError("there is no such file")
    merger = KubeConfigMerger(os.pathsep.join(files))
    config, current = (
        merger.config,
        (config_file.get("current-context") for config_file in merger.config_files.values()),
    )
    context = context or next(
        filter(None, current), None
    )  # kubectl takes the first, and the library the last
    names = [context["name"] for context in config.value.get("contexts") or ()]
    if context and context not in names:
        raise kube_config.ConfigException(f"it has no context {context}, only: {', '.join(names) or 'none'}")
    return _Loader(config, context, config_base_path=None)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except (
        kube_config.ConfigException,
        AttributeError,
        OSError,
        TypeError,
        ValueError,
        yaml.YAMLError,
    ) as problem:
        if path:
            raise InputError(f"cannot use the kubeconfig {path}: {problem}") from None
        raise InputError(f"not in a cluster ({problem}); pass --kubeconfig or set KUBECONFIG") from None
