"""The operators whose kinds Kueue queues. JobSet's always runs; a test starts the others that it needs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from e2e.cluster.api import Json, Objects, answers, read_yaml, write_yaml
from e2e.cluster.control_plane import BURST, QPS
from e2e.cluster.processes import LOOPBACK
from e2e.cluster.programs import GoProgram, build, module_folder
from e2e.cluster.site import Site, webhook_configurations


@dataclass(frozen=True)
class Kinds:
    """A project's CRDs, and Kueue's integrations for them."""

    module: str
    version: str
    folder: str
    files: str
    frameworks: tuple[str, ...]

    def crds(self) -> Objects:
        return read_yaml(*sorted(module_folder(self.module, self.version, self.folder).glob(self.files)))


@dataclass(frozen=True)
class Operator:
    name: str
    kinds: Kinds
    package: str = ""  # the main package's folder inside the module
    own_libraries: tuple[str, ...] = ()  # those of which Kueue's version will not do
    manifests: str = ""  # a folder of the module
    webhooks: str = ""  # the kustomization of its webhooks, inside its manifests
    webhook_prefix: str = ""  # what its install puts before their configurations' names
    config_version: str = ""  # the apiVersion of its --config file, if it takes one
    config: Json = field(default_factory=dict)
    takes_cert_dir: bool = True
    flags: tuple[str, ...] = ()  # with {health} for the address of its probes

    @property
    def program(self) -> GoProgram:
        source = (self.kinds.module, self.kinds.version, self.package, self.manifests)
        return GoProgram(self.name, *source, own_libraries=self.own_libraries)


OLDER_RUNTIME = (
    "sigs.k8s.io/controller-runtime@v0.22.4",
    "github.com/open-policy-agent/cert-controller@v0.15.0",
)
_NO_CERT_MANAGEMENT = {"internalCertManagement": {"enable": False}}

JOBSET = Operator(
    "jobset",
    Kinds(
        "sigs.k8s.io/jobset", "v0.11.1", "config/components/crd/bases", "*.yaml", ("jobset.x-k8s.io/jobset",)
    ),
    own_libraries=OLDER_RUNTIME,
    manifests="config",
    webhooks="components/webhook",
    webhook_prefix="jobset-",
    config_version="config.jobset.x-k8s.io/v1alpha1",
    config=_NO_CERT_MANAGEMENT,
)
LEADER_WORKER_SET = Operator(
    "lws",
    Kinds(
        "sigs.k8s.io/lws",
        "v0.8.0",
        "config/crd/bases",
        "*.yaml",
        ("leaderworkerset.x-k8s.io/leaderworkerset",),
    ),
    package="/cmd",
    own_libraries=OLDER_RUNTIME,
    manifests="config",
    webhooks="webhook",
    webhook_prefix="lws-",
    config_version="config.lws.x-k8s.io/v1alpha1",
    config=_NO_CERT_MANAGEMENT,
)
KUBERAY = Operator(
    "kuberay",
    Kinds(
        "github.com/ray-project/kuberay/ray-operator",
        "v1.6.2",
        "config/crd/bases",
        "*.yaml",
        ("ray.io/raycluster", "ray.io/rayjob", "ray.io/rayservice"),
    ),
    own_libraries=OLDER_RUNTIME,
    flags=("--health-probe-bind-address={health}", "--metrics-addr=0", "--enable-leader-election=false"),
)
TRAINER = Operator(
    "trainer",
    Kinds(
        "github.com/kubeflow/trainer/v2",
        "v2.2.0",
        "manifests/base/crds",
        "trainer.*.yaml",
        ("trainer.kubeflow.org/trainjob",),
    ),
    package="/cmd/trainer-controller-manager",
    manifests="manifests/base",
    webhooks="webhook",
    config_version="config.trainer.kubeflow.org/v1alpha1",
    config={"certManagement": {"enable": False}},
    takes_cert_dir=False,
)

# kubeflow.py runs the operators of these.
TRAINING_KINDS = Kinds(
    "github.com/kubeflow/training-operator",
    "v1.9.3",
    "manifests/base/crds",
    "kubeflow.org_[!m]*.yaml",  # Kueue takes MPIJob from the MPI operator
    tuple(f"kubeflow.org/{name}job" for name in ("pytorch", "tf", "xgboost", "paddle", "jax")),
)
MPI_KINDS = Kinds(
    "github.com/kubeflow/mpi-operator",
    "v0.8.0",
    "manifests/base",
    "*_mpijobs.yaml",
    ("kubeflow.org/mpijob",),
)
SPARK_KINDS = Kinds(
    "github.com/kubeflow/spark-operator/v2",
    "v2.5.0",
    "config/crd/bases",
    "*_sparkapplications.yaml",
    ("sparkoperator.k8s.io/sparkapplication",),
)

# With this CRD served, Kueue also runs its own provisioning check.
_PROVISIONING_REQUEST = Kinds(
    "k8s.io/autoscaler/cluster-autoscaler/apis",
    "v0.0.0-20240830133931-adfbe7e45277",
    "config/crd",
    "*_provisioningrequests.yaml",
    (),
)

USUAL_KINDS = [JOBSET.kinds, _PROVISIONING_REQUEST]
ALL_KINDS = [
    _PROVISIONING_REQUEST,
    *(operator.kinds for operator in (JOBSET, LEADER_WORKER_SET, KUBERAY, TRAINER)),
    TRAINING_KINDS,
    MPI_KINDS,
    SPARK_KINDS,
    Kinds(
        "github.com/project-codeflare/appwrapper",
        "v1.2.0",
        "config/crd/bases",
        "*.yaml",
        ("workload.codeflare.dev/appwrapper",),
    ),
]


def manager_config(api_version: str, health: str, webhook: Json) -> Json:
    """The settings that Kueue and its sister projects share, for a manager outside the cluster."""
    return {
        "apiVersion": api_version,
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": health},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": LOOPBACK} | webhook,
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"qps": QPS, "burst": BURST},
    }


def start_operator(site: Site, operator: Operator) -> Objects:
    """Start an operator whose CRDs are served, and return its webhook configurations."""
    name, built = operator.name, build(operator.program)
    port, health = site.processes.free_port(), f"{LOOPBACK}:{site.processes.free_port()}"
    flags = [flag.format(health=health) for flag in operator.flags]
    if operator.config_version:
        webhook = {"port": port} | ({"certDir": str(site.tls)} if operator.takes_cert_dir else {})
        config = manager_config(operator.config_version, health, webhook) | operator.config
        flags.append(f"--config={write_yaml(site.folder / f'{name}.yaml', config)}")
    # One that cannot be told where its key pair is looks here, under TMPDIR.
    shutil.copytree(site.tls, site.folder / name / "k8s-webhook-server/serving-certs", dirs_exist_ok=True)
    env = {"KUBECONFIG": str(site.kubeconfig), "TMPDIR": str(site.folder / name)}
    site.processes.start(name, [built.binary, *flags], env=env)
    site.processes.wait_until(name, lambda: answers(f"http://{health}/readyz"))
    objects = site.kustomize(built.manifests / operator.webhooks) if operator.webhooks else []
    configurations = webhook_configurations(objects, operator.webhook_prefix)
    site.api.apply_all(site.on_loopback(configuration, port) for configuration in configurations)
    return configurations


@contextmanager
def running(site: Site, operator: Operator) -> Iterator[None]:
    """Run an operator for a while. Its webhooks go with it, since they would refuse objects."""
    configurations: Objects = []
    try:
        configurations = start_operator(site, operator)
        yield
    finally:
        for configuration in configurations:
            site.api.delete(configuration["kind"], configuration["metadata"]["name"])
        site.processes.kill(operator.name)
