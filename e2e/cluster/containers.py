"""Muster's Deployments as containers of its image, under runc. They share the host's loopback."""

import json
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from e2e.cluster.api import Json, answers, read_yaml
from e2e.cluster.image import Image
from e2e.cluster.muster import INSTALL, NAMESPACE, LocalMuster, Part, account_kubeconfig
from e2e.cluster.processes import LOOPBACK
from e2e.cluster.site import Site
from e2e.cluster.steps import wait_for

_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_TLS = "/etc/muster/tls"


def container_of(part: Part) -> Json:
    (deployment,) = (
        obj
        for obj in read_yaml(INSTALL)
        if (obj["kind"], obj["metadata"]["name"]) == ("Deployment", f"muster-{part}")
    )
    container: Json = deployment["spec"]["template"]["spec"]["containers"][0]
    return container


class ContainerMuster(LocalMuster):
    """Each part has the command of its Deployment, and finds the cluster as a pod does."""

    def __init__(self, site: Site, image: Image, scratch: Path) -> None:
        super().__init__(site)
        self._image, self._scratch = image, scratch

    def start(self, part: Part, replica: int = 0, *flags: str | Path, wait: bool = True) -> None:
        site, name, container = self._site, self.process(part, replica), container_of(part)
        if site.processes.pid(name):
            return
        command = [*container["command"], *container["args"], f"--listen={LOOPBACK}:{self._ports[name]}"]
        volumes = {}
        if part == "webhooks":  # as with cert-manager: a certificate of its own would not name loopback
            command.append(f"--cert-dir={_TLS}")
            volumes[_TLS] = {file: (site.tls / file).read_text() for file in ("tls.crt", "tls.key")}
        token = read_yaml(account_kubeconfig(site, f"muster-{part}"))[0]["users"][0]["user"]["token"]
        site.processes.start(name, self._runc(part, name, [*command, *map(str, flags)], token, volumes))
        if wait:
            ready = f"{self.url(part, replica)}/readyz"
            site.processes.wait_until(name, lambda: answers(ready, site.certificate), 180)

    def run(self, part: Part, *command: str) -> subprocess.CompletedProcess[str]:
        """Another command, confined as that part is, with the rights of the cluster's administrator."""
        token = read_yaml(self._site.kubeconfig)[0]["users"][0]["user"]["token"]
        runc = self._runc(part, "command", command, token, {})
        return subprocess.run(runc, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    def first_process(self, part: Part, replica: int = 0) -> psutil.Process:
        """The one that is 1 in its container."""
        (runc,) = psutil.Process(self._site.processes.pid(self.process(part, replica))).children()
        (first,) = runc.children()
        return first

    def stop(self, part: Part) -> int:
        """End it as a kubelet would, and give its exit status."""
        self.first_process(part).terminate()
        return self._await_runc(self.process(part))

    def kill(self, part: Part, replica: int = 0) -> None:
        name = self.process(part, replica)
        if (pid := self._site.processes.pid(name)) and _is_running(pid):
            self.first_process(part, replica).kill()
            self._await_runc(name)
        super().kill(part, replica)

    def _await_runc(self, name: str) -> int:
        """It removes the container's cgroups as it ends."""
        pid = self._site.processes.pid(name)
        wait_for(lambda: not (pid and _is_running(pid)), f"{name} to end", 30)
        return self._site.processes.stop(name)

    def _runc(
        self,
        part: Part,
        name: str,
        command: Sequence[str],
        token: str,
        volumes: Mapping[str, Mapping[str, str]],
    ) -> list[str]:
        bundle, server = (
            Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self._scratch)),
            urlsplit(self._site.api.server),
        )
        env = {"POD_NAME": name, "POD_NAMESPACE": NAMESPACE}
        env |= {"KUBERNETES_SERVICE_HOST": LOOPBACK, "KUBERNETES_SERVICE_PORT": str(server.port)}
        account = {"token": token, "ca.crt": self._site.certificate.read_text(), "namespace": NAMESPACE}
        subprocess.run(["runc", "spec"], cwd=bundle, check=True)
        spec = json.loads((bundle / "config.json").read_text())
        _confine(spec, self._image, container_of(part))
        spec["process"] |= {"args": command, "env": [*self._image.env, *map("=".join, env.items())]}
        spec["mounts"] += [_volume(bundle, *each) for each in {_ACCOUNT: account, **volumes}.items()]
        (bundle / "config.json").write_text(json.dumps(spec))
        # A container leaves runc's process group, so only a PID namespace makes it end when runc is killed.
        tied = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
        return [*tied, "runc", f"--root={bundle / 'state'}", "run", f"--bundle={bundle}", bundle.name]


def _confine(spec: Json, image: Image, container: Json) -> None:
    """Change runc's default spec as a container's securityContext and emptyDirs say."""
    context = container["securityContext"]
    spec["root"] = {"path": str(image.root), "readonly": context["readOnlyRootFilesystem"]}
    spec["process"] |= {
        "terminal": False,
        "user": {"uid": image.uid, "gid": image.gid},
        "noNewPrivileges": not context["allowPrivilegeEscalation"],
    }
    if "ALL" in context["capabilities"]["drop"]:
        spec["process"]["capabilities"] = {}
    spec["mounts"] += [
        {"destination": mount["mountPath"], "type": "tmpfs", "source": "tmpfs", "options": ["mode=777"]}
        for mount in container["volumeMounts"]
    ]
    spec["linux"]["namespaces"] = [each for each in spec["linux"]["namespaces"] if each["type"] != "network"]


def _volume(bundle: Path, path: str, files: Mapping[str, str]) -> Json:
    folder = bundle / Path(path).name
    folder.mkdir()
    folder.chmod(0o755)
    for name, text in files.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o644)
    return {"destination": path, "type": "bind", "source": str(folder), "options": ["bind", "ro"]}


def _is_running(pid: int) -> bool:
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
