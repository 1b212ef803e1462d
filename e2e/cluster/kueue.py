"""Kueue's manager, run outside the cluster.

Without its own certificate management Kueue insists on a key under /etc, so that stays on and we play the
kubelet's part: Kueue writes its key pair to a Secret, and we copy it to the folder that it serves from.
"""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from e2e.cluster.api import Api, ApiError, Json, Objects, answers, manifest, read_yaml, write_yaml
from e2e.cluster.operators import Kinds, manager_config
from e2e.cluster.processes import LOOPBACK
from e2e.cluster.programs import build, kueue_program
from e2e.cluster.site import Site, webhook_configurations
from muster.api import keys

NAMESPACE = "kueue-system"
DEVICE_CLASS, DEVICE_QUOTA = "channel.e2e.muster.dev", "e2e.muster.dev/channel"
"""From v0.18, Kueue admits claims only of a class that its configuration maps to a resource."""
GPU_CLASS, NIC_CLASS, NIC_QUOTA = "gpu.example.com", "nic.example.com", "example.com/nic"
_MAPPED = {DEVICE_QUOTA: DEVICE_CLASS, "nvidia.com/gpu": GPU_CLASS, NIC_QUOTA: NIC_CLASS}
_SERVICE = "kueue-webhook-service"
_SECRET = "kueue-webhook-server-cert"
_CONFIG_FILE = "kueue.yaml"
_FRAMEWORKS = ["batch/job", "pod", "deployment", "statefulset"]
_CONCURRENCY = {"Job.batch": 5, "Pod": 5, "Workload.kueue.x-k8s.io": 5}


def start_kueue(site: Site, kinds: list[Kinds]) -> None:
    """The CRDs of `kinds` must be served: Kueue takes minutes to notice one that comes later."""
    built = build(kueue_program())
    port, health = site.processes.free_port(), f"{LOOPBACK}:{site.processes.free_port()}"
    certificates = site.folder / "kueue-tls"
    certificates.mkdir(mode=0o700)
    site.api.apply_all(_objects(site, built.manifests / "components", port))
    (shipped,) = read_yaml(built.manifests / "components/manager/controller_manager_config.yaml")
    limits = {"clientConnection": shipped["clientConnection"]} if site.has_shipped_limits else {}
    config = _store(site, _config(health, port, certificates, kinds) | limits)
    site.processes.start("kueue", [built.binary, f"--config={config}", f"--kubeconfig={site.kubeconfig}"])
    site.processes.wait_until("kueue", lambda: _copy_key_pair(site.api, certificates))
    _await_ready(site, health)


@contextmanager
def reconfigured(site: Site, settings: Json) -> Iterator[None]:
    """Run Kueue with these further fields in its Configuration, for a while."""

    def restart(config: Json) -> None:
        site.processes.kill("kueue")
        _store(site, config)
        site.processes.start_again("kueue")
        _await_ready(site, config["health"]["healthProbeBindAddress"])

    (usual,) = read_yaml(site.folder / _CONFIG_FILE)
    try:
        restart(usual | settings)
        yield
    finally:
        restart(usual)


@contextmanager
def without_kueue(site: Site) -> Iterator[None]:
    """For a while it does not run, and the API server does not call its webhooks."""
    kinds = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
    listed = [each for kind in kinds for each in site.api.list(kind)]
    its_own = [each for each in listed if each["metadata"]["name"].startswith("kueue-")]
    site.processes.kill("kueue")
    for each in its_own:
        site.api.delete(each["kind"], each["metadata"]["name"])
    yield
    site.api.apply_all(each | {"metadata": {"name": each["metadata"]["name"]}} for each in its_own)
    site.processes.start_again("kueue")
    _await_ready(site, read_yaml(site.folder / _CONFIG_FILE)[0]["health"]["healthProbeBindAddress"])


def admits(api: Api) -> bool:
    """Whether the API server can reach and trust Kueue's webhook."""
    try:
        api.create(manifest(keys.KUEUE_API_VERSION, "ResourceFlavor", "probe"), dry_run=True)
    except ApiError:
        return False
    return True


def _await_ready(site: Site, health: str) -> None:
    site.processes.wait_until("kueue", lambda: answers(f"http://{health}/readyz") and admits(site.api))


def _store(site: Site, config: Json) -> Path:
    """In the file that Kueue reads, and in the ConfigMap where a real install keeps it."""
    file = write_yaml(site.folder / _CONFIG_FILE, config)
    data = {"controller_manager_config.yaml": file.read_text()}
    site.api.apply(manifest("v1", "ConfigMap", "kueue-manager-config", NAMESPACE, data=data))
    return file


def _config(health: str, port: int, certificates: Path, kinds: list[Kinds]) -> Json:
    webhook = {"port": port, "certDir": str(certificates)}
    frameworks = _FRAMEWORKS + [name for each in kinds for name in each.frameworks]
    return manager_config("config.kueue.x-k8s.io/v1beta2", health, webhook) | {
        "namespace": NAMESPACE,
        "integrations": {"frameworks": frameworks},
        "resources": {
            "deviceClassMappings": [{"name": k, "deviceClassNames": [v]} for k, v in _MAPPED.items()]
        },
        "controller": {"groupKindConcurrency": _CONCURRENCY},
        "featureGates": {
            "VisibilityOnDemand": False,
            "SparkApplicationIntegration": True,
            "ElasticJobsViaWorkloadSlices": True,
        },
    }


def _objects(site: Site, components: Path, port: int) -> Objects:
    crds = site.kustomize(components / "crd")
    configurations = webhook_configurations(site.kustomize(components / "webhook"), "kueue-")
    callers = [webhook for configuration in configurations for webhook in configuration["webhooks"]]
    callers += [hook for crd in crds if (hook := crd["spec"].get("conversion", {}).get("webhook"))]
    for caller in callers:
        caller["clientConfig"]["service"] |= {"name": _SERVICE, "namespace": NAMESPACE, "port": port}
    return [
        manifest("v1", "Namespace", NAMESPACE),
        manifest("v1", "Secret", _SECRET, NAMESPACE),
        manifest(
            "v1", "Service", _SERVICE, NAMESPACE, spec={"type": "ExternalName", "externalName": "localhost"}
        ),
        *crds,
        *configurations,
    ]


def _copy_key_pair(api: Api, folder: Path) -> bool:
    data = (api.get("Secret", _SECRET, NAMESPACE) or {}).get("data", {})
    if "tls.crt" not in data:
        return False
    for name in ("tls.key", "tls.crt"):  # Kueue waits for the certificate, so that comes last and whole
        (folder / "partial").write_bytes(base64.b64decode(data[name]))
        (folder / "partial").rename(folder / name)
    return True
