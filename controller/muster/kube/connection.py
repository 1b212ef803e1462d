"""Finding the cluster and the credentials."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import yaml
from kubernetes.aio import config as kube_config
from kubernetes.aio.client import ApiClient, Configuration
from kubernetes.aio.config.kube_config import KubeConfigLoader, KubeConfigMerger

from muster.kube.client import Client
from muster.model.errors import InputError

_CONNECTIONS = 64
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@asynccontextmanager
async def connect(kubeconfig: str | Path | None = None, context: str | None = None) -> AsyncIterator[Client]:
    """A client for the given file, else for $KUBECONFIG, else for the cluster that this pod runs in."""
    configuration = Configuration()
    configuration.connection_pool_maxsize = _CONNECTIONS
    path = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
    with _explained(path):
        if path:
            await _loader(path, context).load_and_set(configuration)
        else:
            kube_config.load_incluster_config(configuration)
        # aiohttp would look up the environment's proxy, and ~/.netrc, in a thread for every request.
        configuration.client_session_kwargs = {"trust_env": _is_behind_proxy(configuration.host)}
        api = ApiClient(configuration)
    api.user_agent = "muster"  # also the field manager of every write
    async with api:
        yield Client(api)


def connect_as_user(kubeconfig: str | None, context: str | None) -> AbstractAsyncContextManager[Client]:
    """As `connect`, but like kubectl it also looks in ~/.kube/config."""
    return connect(_users_kubeconfig(kubeconfig), context)


def context_namespace(kubeconfig: str | None, context: str | None) -> str:
    """The namespace that kubectl would use."""
    if not (path := _users_kubeconfig(kubeconfig)):
        return _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else "default"
    with _explained(path):
        return str(_loader(path, context).current_context["context"].get("namespace") or "default")


def _is_behind_proxy(server: str) -> bool:
    url = urlsplit(server)
    return url.scheme in getproxies() and not proxy_bypass(url.hostname or "")


def _users_kubeconfig(given: str | None) -> str:
    usual = Path.home() / ".kube" / "config"
    return given or os.environ.get("KUBECONFIG") or (str(usual) if usual.exists() else "")


def _loader(path: str, context: str | None) -> KubeConfigLoader:
    """`path` may list several files, as $KUBECONFIG does."""
    files = [each for each in path.split(os.pathsep) if os.path.exists(os.path.expanduser(each))]
    if not files:
        raise FileNotFoundError("there is no such file")
    config = KubeConfigMerger(os.pathsep.join(files)).config
    names = [each["name"] for each in config.value.get("contexts") or ()]
    if context and context not in names:
        raise kube_config.ConfigException(f"it has no context {context}, only: {', '.join(names) or 'none'}")
    return KubeConfigLoader(config, context, config_base_path=None)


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
