"""What every part of a running cluster needs to know about it."""

import base64
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from e2e.cluster.api import Api, Json, Objects, load_yaml, write_yaml
from e2e.cluster.processes import LOOPBACK, Processes
from e2e.cluster.programs import kubernetes_program
from e2e.cluster.steps import SetupError

REPOSITORY = Path(__file__).resolve().parents[2]


@dataclass
class Site:
    """A cluster's folder, an administrator's access to it, and the processes that we run for it."""

    folder: Path
    processes: Processes
    has_shipped_limits: bool = False
    """Whether Kueue, the scheduler and the controller manager keep the request rates that they come with."""

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "kubeconfig"

    @property
    def tls(self) -> Path:
        """The one key pair that the API server and the webhooks on loopback serve."""
        return self.folder / "tls"

    @property
    def certificate(self) -> Path:
        return self.tls / "tls.crt"

    @cached_property
    def api(self) -> Api:
        return Api(self.kubeconfig)

    def kubectl(self, *arguments: str | Path) -> str:
        command: list[str | Path] = [kubernetes_program("kubectl"), f"--kubeconfig={self.kubeconfig}"]
        command += [f"--cache-dir={self.folder / 'kubectl'}", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if done.returncode:
            raise SetupError(f"kubectl {' '.join(map(str, arguments))}: {done.stderr.strip()}")
        return done.stdout

    def kustomize(self, folder: Path) -> Objects:
        return load_yaml(self.kubectl("kustomize", folder))

    def write_kubeconfig(self, path: Path, server: str, token: str) -> Path:
        cluster = {"server": server, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "muster", "cluster": cluster}],
            "users": [{"name": "muster", "user": {"token": token}}],
            "contexts": [{"name": "muster", "context": {"cluster": "muster", "user": "muster"}}],
            "current-context": "muster",
        }
        return write_yaml(path, config)

    def on_loopback(self, configuration: Json, port: int) -> Json:
        """Point a webhook configuration at a process that serves this cluster's key pair."""
        for webhook in configuration["webhooks"]:
            url = f"https://{LOOPBACK}:{port}{webhook['clientConfig']['service'].get('path', '')}"
            webhook["clientConfig"] = {"url": url, "caBundle": base64_of(self.certificate)}
        return configuration


def base64_of(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()


def webhook_configurations(objects: Objects, prefix: str = "") -> Objects:
    """The API server calls configurations in name order, so the prefix of a real install matters."""
    found = [obj for obj in objects if obj["kind"].endswith("WebhookConfiguration")]
    return [obj | {"metadata": obj["metadata"] | {"name": prefix + obj["metadata"]["name"]}} for obj in found]
