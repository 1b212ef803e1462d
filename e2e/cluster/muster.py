"""Muster's two processes on loopback, each under the ServiceAccount and RBAC of config/install.yaml."""

import sys
from collections import defaultdict
from pathlib import Path
from typing import Literal, Protocol

from e2e.cluster.api import answers, direct_session, read_yaml
from e2e.cluster.processes import LOOPBACK
from e2e.cluster.site import REPOSITORY, Site, webhook_configurations

NAMESPACE = "muster-system"
CONFIG = REPOSITORY / "config"
INSTALL = CONFIG / "install.yaml"

Part = Literal["controller", "webhooks"]
PARTS: tuple[Part, ...] = ("webhooks", "controller")

_TOKEN_SECONDS = 365 * 24 * 3600


class Muster(Protocol):
    """Muster in a cluster, however it runs there."""

    def start(self, part: Part) -> None:
        """Start a part unless it is running, and wait until it is ready."""

    def kill(self, part: Part) -> None:
        """End a part with no chance to clean up. It stays down until it is started."""

    def log(self, part: Part) -> Path:
        """A file with what the part has logged so far."""

    def metrics(self) -> str:
        """The controller's /metrics page."""

    def check(self) -> None:
        """Raise if a part has ended without being asked to."""


def account_kubeconfig(site: Site, account: str, namespace: str = NAMESPACE) -> Path:
    """A kubeconfig with a ServiceAccount's token."""
    path = site.api.path("ServiceAccount", account, namespace, "token")
    granted = site.api.request("POST", path, json={"spec": {"expirationSeconds": _TOKEN_SECONDS}}).json()
    whole = site.write_kubeconfig(site.folder / "new.kubeconfig", site.api.server, granted["status"]["token"])
    return whole.rename(site.folder / f"{account}.kubeconfig")  # another replica may be reading it


class LocalMuster:
    """Replica 0 of each part is the one that `install` starts. Tests of failures start more."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._ports: dict[str, int] = defaultdict(site.processes.free_port)

    def install(self, manifest: Path = INSTALL) -> None:
        """Processes stand in for the Deployments, and the webhook is configured once it answers."""
        site, objects = self._site, read_yaml(manifest)
        later = ("Deployment", "MutatingWebhookConfiguration")
        site.api.apply_all(obj for obj in objects if obj["kind"] not in later)
        for part in PARTS:
            self.start(part)
        port = self._ports[self.process("webhooks")]
        site.api.apply_all(site.on_loopback(each, port) for each in webhook_configurations(objects))

    def process(self, part: Part, replica: int = 0) -> str:
        """Its name among the site's processes, and its POD_NAME."""
        return f"muster-{part}-{replica}" if replica else f"muster-{part}"

    def start(self, part: Part, replica: int = 0, *flags: str | Path, wait: bool = True) -> None:
        site, name, programs = self._site, self.process(part, replica), Path(sys.executable).parent
        if site.processes.pid(name):
            return
        command: list[str | Path] = [programs / "muster", "controller"]
        if part == "webhooks":
            command = [programs / "muster-webhooks", "--cert-dir", site.tls]
        command += ["--listen", f"{LOOPBACK}:{self._ports[name]}"]
        command += ["--kubeconfig", account_kubeconfig(site, f"muster-{part}"), *flags]
        site.processes.start(name, command, env={"POD_NAME": name, "POD_NAMESPACE": NAMESPACE})
        if wait:
            ready = f"{self.url(part, replica)}/readyz"
            site.processes.wait_until(name, lambda: answers(ready, site.certificate), 90)

    def kill(self, part: Part, replica: int = 0) -> None:
        self._site.processes.kill(self.process(part, replica))

    def log(self, part: Part, replica: int = 0) -> Path:
        return self._site.processes.log(self.process(part, replica))

    def metrics(self, replica: int = 0) -> str:
        with direct_session(None) as session:
            response = session.get(f"{self.url('controller', replica)}/metrics", timeout=30)
        response.raise_for_status()
        return response.text

    def check(self) -> None:
        self._site.processes.check()

    def url(self, part: Part, replica: int = 0) -> str:
        scheme = "https" if part == "webhooks" else "http"
        return f"{scheme}://{LOOPBACK}:{self._ports[self.process(part, replica)]}"
