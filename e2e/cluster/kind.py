"""The same cluster on kind: the projects' own releases, and Muster from its image and manifests."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import requests

from e2e.cluster import kueue, kwok
from e2e.cluster.api import Json, Objects, load_yaml, read_yaml
from e2e.cluster.muster import INSTALL, NAMESPACE, PARTS, Part
from e2e.cluster.operators import JOBSET
from e2e.cluster.processes import Processes
from e2e.cluster.programs import KWOK, kueue_program
from e2e.cluster.site import REPOSITORY, Site
from e2e.cluster.steps import SetupError, step, wait_for

REAL_NODE = {"node-role.kubernetes.io/control-plane": ""}

_RELEASE = "https://github.com/kubernetes-sigs/{}/releases/download/{}/{}"
_TAINT = {"key": "e2e.muster.dev/real", "effect": "NoSchedule"}


@contextmanager
def kind_cluster(folder: Path) -> Iterator[Site]:
    """A new kind cluster with Muster's image, KWOK, JobSet and Kueue. It is deleted afterwards."""
    if missing := [program for program in ("docker", "kind") if not shutil.which(program)]:
        raise SetupError(f"running on kind needs {' and '.join(missing)} on the PATH")
    with Processes(folder / "logs") as processes:
        site = Site(folder, processes)
        name = f"--name=muster-{folder.name.replace('_', '0')}"
        own = [name, f"--kubeconfig={site.kubeconfig}"]
        image = _image()
        with step("Building Muster's image"):
            processes.run("docker-build", ["docker", "build", "--tag", image, REPOSITORY])
        try:
            with step("Creating the kind cluster"):
                config = f"--config={REPOSITORY / 'e2e' / 'kind.yaml'}"
                processes.run("kind-create", ["kind", "create", "cluster", *own, config, "--wait=5m"])
                processes.run("kind-load", ["kind", "load", "docker-image", image, name])
                reserve_real_node(site)
            _install_releases(site)
            yield site
        finally:
            processes.kill("kind-create")
            subprocess.run(["kind", "delete", "cluster", *own], stdin=subprocess.DEVNULL)


def _image() -> str:
    pods = [obj["spec"]["template"]["spec"] for obj in read_yaml(INSTALL) if obj["kind"] == "Deployment"]
    (image,) = {str(pod["containers"][0]["image"]) for pod in pods}
    return image


def reserve_real_node(site: Site) -> None:
    """Keep the tests' pods off the real node, and kind's DaemonSets off the simulated ones."""
    for node in site.api.list("Node"):
        site.api.patch("Node", node["metadata"]["name"], {"spec": {"taints": [_TAINT]}})
    patch = {"spec": {"template": {"spec": {"nodeSelector": REAL_NODE}}}}
    for daemons in site.api.list("DaemonSet", "kube-system"):
        site.api.patch("DaemonSet", daemons["metadata"]["name"], patch, "kube-system")


def _install_releases(site: Site) -> None:
    with step(f"Installing KWOK {KWOK.version}"):
        _install(site, _download(_RELEASE.format("kwok", KWOK.version, "kwok.yaml")))
        stock = _download(_RELEASE.format("kwok", KWOK.version, "stage-fast.yaml"))
        ready = [stage for stage in stock if stage["metadata"]["name"] == Path(kwok.STOCK_STAGE).stem]
        site.api.apply_all([*ready, *read_yaml(kwok.STAGES)])
    with step(f"Installing JobSet {JOBSET.program.version}"):
        _install(site, _download(_RELEASE.format("jobset", JOBSET.program.version, "manifests.yaml")))
    version = kueue_program().version
    with step(f"Installing Kueue {version}"):
        _install(site, _download(_RELEASE.format("kueue", version, "manifests.yaml")))
        wait_for(lambda: kueue.admits(site.api), "Kueue's webhook to answer", 180)


def _download(url: str) -> Objects:
    response = requests.get(url, timeout=120)
    response.raise_for_status()
    return load_yaml(response.text)


def _install(site: Site, objects: Objects) -> None:
    site.api.apply_all(map(_on_real_node, objects))
    for obj in objects:
        if obj["kind"] == "Deployment":
            _await_rollout(site, obj["metadata"]["namespace"], obj["metadata"]["name"])


def _on_real_node(obj: Json) -> Json:
    if obj["kind"] == "Deployment":
        obj["spec"]["template"]["spec"] |= {"nodeSelector": REAL_NODE, "tolerations": [_TAINT]}
        for container in obj["spec"]["template"]["spec"]["containers"]:
            container.pop("resources", None)  # together they ask for more than a small machine has
    return obj


def _await_rollout(site: Site, namespace: str, name: str) -> None:
    site.kubectl("rollout", "status", f"--namespace={namespace}", f"deployment/{name}", "--timeout=5m")


class PodMuster:
    """Muster from config/install.yaml, with one pod for each part."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._earlier_logs = dict.fromkeys(PARTS, "")

    def install(self) -> None:
        objects = [_on_real_node(obj) for obj in read_yaml(INSTALL)]
        for obj in objects:
            if obj["kind"] == "Deployment":
                obj["spec"]["template"]["spec"]["securityContext"]["runAsUser"] = (
                    1000670000  # as on OpenShift
                )
                obj["spec"]["replicas"] = 0
        self._site.api.apply_all(objects)
        for part in PARTS:
            self.start(part)

    def start(self, part: Part) -> None:
        if not self._pods(part):
            self._scale(part, 1)
            _await_rollout(self._site, NAMESPACE, f"muster-{part}")

    def kill(self, part: Part) -> None:
        self._earlier_logs[part] = self.log(part).read_text()
        self._scale(part, 0)
        wait_for(lambda: not self._pods(part), f"the pod of muster-{part} to go", 120)

    def log(self, part: Part) -> Path:
        text = self._earlier_logs[part]
        for pod in self._pods(part):
            try:
                text += self._site.kubectl("logs", f"--namespace={NAMESPACE}", pod["metadata"]["name"])
            except SetupError as error:
                text += f"{error}\n"
        path = self._site.processes.log(f"muster-{part}")
        path.write_text(text)
        return path

    def metrics(self) -> str:
        (pod,) = self._pods("controller")
        path = self._site.api.path("Pod", f"{pod['metadata']['name']}:8080", NAMESPACE, "proxy/metrics")
        return self._site.api.request("GET", path).text

    def check(self) -> None:
        for pod in self._site.api.list("Pod", NAMESPACE):
            for status in pod["status"].get("containerStatuses", []):
                if status["restartCount"]:
                    raise SetupError(f"{pod['metadata']['name']} was restarted: {status['lastState']}")

    def _pods(self, part: Part) -> Objects:
        return self._site.api.list("Pod", NAMESPACE, f"app.kubernetes.io/component={part}")

    def _scale(self, part: Part, replicas: int) -> None:
        self._site.api.patch("Deployment", f"muster-{part}", {"spec": {"replicas": replicas}}, NAMESPACE)


def start_pod_muster(site: Site) -> PodMuster:
    muster = PodMuster(site)
    with step("Installing Muster"):
        muster.install()
    return muster
