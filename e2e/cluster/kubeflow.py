"""The MPI operator, the training operator and the Spark operator, run outside the cluster.

Each listens on every interface and has no flag against that, so those lines of its source are edited.
"""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

from e2e.cluster.api import Json, Objects, answers, load_yaml, manifest, read_yaml
from e2e.cluster.chart import helm
from e2e.cluster.control_plane import BURST, QPS
from e2e.cluster.operators import MPI_KINDS, OLDER_RUNTIME, SPARK_KINDS, TRAINING_KINDS, Kinds
from e2e.cluster.processes import LOOPBACK, Command
from e2e.cluster.programs import GoProgram, build
from e2e.cluster.site import Site, webhook_configurations
from e2e.cluster.spark import spark_environment

_NAMESPACE = "kubeflow"
_RATES = (f"--kube-api-qps={QPS}", f"--kube-api-burst={BURST}")
_KEY_PAIR = "k8s-webhook-server/serving-certs"


def _program(name: str, kinds: Kinds, package: str, manifests: str = "") -> GoProgram:
    return GoProgram(name, kinds.module, kinds.version, package, manifests)


def _on_loopback(file: str, port: str) -> tuple[str, str, str]:
    return file, port, f'Host: "{LOOPBACK}", {port}'


MPI_OPERATOR = replace(
    _program("mpi-operator", MPI_KINDS, "/cmd/mpi-operator"),
    edits=(("cmd/mpi-operator/app/server.go", 'fmt.Sprintf(":%d", healthCheckPort)', f'"{LOOPBACK}:0"'),),
)
TRAINING_OPERATOR = replace(
    _program("training-operator", TRAINING_KINDS, "/cmd/training-operator.v1", "manifests/base"),
    own_libraries=OLDER_RUNTIME,
    edits=(
        _on_loopback("cmd/training-operator.v1/main.go", "Port: webhookServerPort"),
        ("pkg/cert/cert.go", f'"/tmp/{_KEY_PAIR}"', f'"{_KEY_PAIR}"'),
    ),
)
SPARK_OPERATOR = replace(
    _program("spark-operator", SPARK_KINDS, "/cmd/operator", "charts/spark-operator-chart"),
    own_libraries=OLDER_RUNTIME,
    edits=(_on_loopback("cmd/operator/webhook/start.go", "Port:     webhookPort"),),
)


@contextmanager
def mpi_operator(site: Site) -> Iterator[None]:
    name = MPI_OPERATOR.name
    with ExitStack() as stack:
        site.api.apply(manifest("v1", "Namespace", _NAMESPACE))
        site.api.delete("Lease", name, _NAMESPACE)  # or it waits for that of an earlier run to end
        _start(site, stack, name, [build(MPI_OPERATOR).binary, f"--lock-namespace={_NAMESPACE}", *_RATES])
        site.processes.wait_until(name, lambda: site.api.get("Lease", name, _NAMESPACE))
        yield


@contextmanager
def training_operator(site: Site) -> Iterator[None]:
    name, built = TRAINING_OPERATOR.name, build(TRAINING_OPERATOR)
    port, health = site.processes.free_port(), f"{LOOPBACK}:{site.processes.free_port()}"
    flags = [f"--webhook-server-port={port}", f"--health-probe-bind-address={health}", *_RATES]
    flags += [f"--enable-scheme={kind.partition('/')[2]}" for kind in TRAINING_KINDS.frameworks]
    shutil.copytree(site.tls, site.folder / name / _KEY_PAIR, dirs_exist_ok=True)
    with ExitStack() as stack:
        site.api.apply(manifest("v1", "Namespace", _NAMESPACE))
        site.api.apply(manifest("v1", "Secret", "training-operator-webhook-cert", _NAMESPACE))
        _start(site, stack, name, [built.binary, "--metrics-bind-address=0", *flags])
        site.processes.wait_until(name, lambda: answers(f"http://{health}/readyz"))
        # Under its own name the operator would write in a CA that did not sign the cluster's key pair.
        configurations = webhook_configurations(site.kustomize(built.manifests / "webhook"), "local.")
        _register(site, stack, [site.on_loopback(each, port) for each in configurations])
        yield


@contextmanager
def spark_operator(site: Site) -> Iterator[None]:
    """Its controller, which calls the real spark-submit, and its webhook as its chart registers it."""
    name, built = SPARK_OPERATOR.name, build(SPARK_OPERATOR)
    hook, port = f"{name}-webhook", site.processes.free_port()
    health = {part: f"{LOOPBACK}:{site.processes.free_port()}" for part in (name, hook)}
    alias = {"type": "ExternalName", "externalName": "localhost"}
    hook_flags = [f"--webhook-port={port}", f"--webhook-cert-dir={site.folder / hook}"]
    hook_flags += [f"--webhook-svc-name={hook}-svc"]
    hook_flags += [f"--webhook-{each}-namespace={_NAMESPACE}" for each in ("svc", "secret")]
    server = urlsplit(read_yaml(site.kubeconfig)[0]["clusters"][0]["cluster"]["server"])
    env = {"KUBERNETES_SERVICE_HOST": LOOPBACK, "KUBERNETES_SERVICE_PORT": str(server.port)}
    env |= {"KUBERNETES_AUTH_TRYSERVICEACCOUNT": "false", "NO_PROXY": LOOPBACK}
    env |= {"SPARK_LOCAL_HOSTNAME": LOOPBACK, "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"}
    with ExitStack() as stack:
        site.api.apply(manifest("v1", "Namespace", _NAMESPACE))
        site.api.apply(manifest("v1", "Service", f"{hook}-svc", _NAMESPACE, spec=alias))
        site.api.apply_all(replace(SPARK_KINDS, files="*.yaml").crds())  # also those that Kueue ignores
        configurations = webhook_configurations(spark_chart(f"--set=webhook.port={port}"))
        _register(site, stack, configurations)
        for part, arguments, own in (
            (hook, ["webhook", "start", *hook_flags], {}),
            (name, ["controller", "start"], env | spark_environment()),
        ):
            probe = f"--health-probe-bind-address={health[part]}"
            _start(site, stack, part, [built.binary, *arguments, probe], **own)
        site.processes.wait_until(hook, lambda: all(answers(f"http://{at}/readyz") for at in health.values()))
        site.processes.wait_until(hook, lambda: all(_has_ca(site, each) for each in configurations))
        yield


def spark_chart(*flags: str) -> Objects:
    """What its chart installs, for applications in every namespace."""
    chart, everywhere = build(SPARK_OPERATOR).manifests, '--set-json=spark.jobNamespaces=[""]'
    return load_yaml(helm("template", SPARK_OPERATOR.name, chart, "-n", _NAMESPACE, everywhere, *flags))


def _start(site: Site, stack: ExitStack, name: str, command: Command, **env: str) -> None:
    folder = site.folder / name
    folder.mkdir(exist_ok=True)
    env |= {"KUBECONFIG": str(site.kubeconfig), "TMPDIR": str(folder)}
    stack.callback(site.processes.kill, name)
    site.processes.start(name, command, env=env, cwd=folder)


def _register(site: Site, stack: ExitStack, configurations: Objects) -> None:
    """Webhooks go with their operator, since they would refuse objects."""
    for configuration in configurations:
        stack.callback(site.api.delete, configuration["kind"], configuration["metadata"]["name"])
        site.api.apply(configuration)


def _has_ca(site: Site, configuration: Json) -> bool:
    stored = site.api.get(configuration["kind"], configuration["metadata"]["name"])
    return bool(stored and all("caBundle" in webhook["clientConfig"] for webhook in stored["webhooks"]))
