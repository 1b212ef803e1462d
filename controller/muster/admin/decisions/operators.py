"""Whether the operators of the kinds that Kueue queues are new enough to follow a plan."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from muster.admin.decisions.findings import Evidence, Finding, Status
from muster.admin.decisions.snapshot import Unknown
from muster.classify.kueue import INTEGRATIONS
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.quota.configuration import read_configuration

TRAINING_API_VERSION = "kubeflow.org/v1"

Version = tuple[int, ...]

# The first Spark Operator put its API's version before its own, and Spark's after.
_RELEASE = re.compile(r"(?:v1beta\d-)?v?(\d{1,9})\.(\d{1,9})\.(\d{1,9})(?:[-_].*)?")
_IMAGE = re.compile(r"(?P<repository>[^@]*?)(?::(?P<tag>[^:/@]*))?(?:@.*)?")


@dataclass(frozen=True, slots=True)
class _Operator:
    name: str
    repositories: tuple[str, ...]
    """How the name of its image ends."""
    kinds: tuple[str, ...]
    oldest: Version
    harm: str
    """What an older one does."""

    @property
    def wanted(self) -> str:
        return f"{_spelled(self.oldest)} or newer"


_TRAINING = _Operator(
    "Training Operator",
    ("training-operator",),
    tuple(f"{name}Job.kubeflow.org" for name in ("PyTorch", "TF", "XGBoost", "Paddle", "JAX")),
    (1, 8, 1),
    "an evicted job that has ttlSecondsAfterFinished never counts as stopped",
)
_OPERATORS = (
    _Operator(
        "MPI Operator",
        ("mpi-operator",),
        ("MPIJob.kubeflow.org",),
        (0, 8, 0),
        "a launcher misses its plan, and its slot stays booked",
    ),
    _TRAINING,
    _Operator(
        "Spark Operator",
        ("spark-operator", "spark-operator/controller"),
        ("SparkApplication.sparkoperator.k8s.io",),
        (2, 4, 0),
        "it cannot suspend an application, which so starts without quota or a plan",
    ),
)


def runs_an_operator(deployment: Fields) -> bool:
    return any(_tags(operator, [deployment]) for operator in _OPERATORS)


def versions(evidence: Evidence) -> Iterator[Finding]:
    deployments = evidence.seen.all("OperatorDeployment")
    found = [(operator, tag) for operator in _OPERATORS for tag in _tags(operator, deployments)]
    if not found:
        yield Finding(Status.OK, "No Deployment runs the MPI, Training or Spark Operator")
    for operator, tag in found:
        finding = _judge(operator, tag, evidence)
        if finding.status is Status.OK or _queued(evidence) & {INTEGRATIONS[kind] for kind in operator.kinds}:
            yield finding
        else:
            yield Finding(Status.OK, f"Kueue queues no kind of {operator.name}, so any version will do")


def _judge(operator: _Operator, tag: str, evidence: Evidence) -> Finding:
    if release := _RELEASE.fullmatch(tag):
        version = tuple(map(int, release.groups()))
        if version >= operator.oldest:
            return Finding(Status.OK, f"{operator.name} is {_spelled(version)}")
        problem = f"{operator.name} {_spelled(version)} is too old: {operator.harm}"
        return Finding(Status.ERROR, problem, f"Upgrade it to {operator.wanted}.")
    # Its releases name their images after a commit. JAXJob came with v1.9.
    if operator is _TRAINING and "jaxjobs" in evidence.served(TRAINING_API_VERSION):
        return Finding(Status.OK, f"{operator.name} is v1.9 or newer, by its CRDs")
    problem = f"The image of {operator.name} tells no version, and before {_spelled(operator.oldest)} "
    return Finding(Status.WARNING, problem + operator.harm, f"Make sure that it is {operator.wanted}.")


def _tags(operator: _Operator, deployments: list[Fields]) -> list[str]:
    """Those of its images, each once. An image that has none gives ""."""
    pods = (deployment["spec"]["template"]["spec"] for deployment in deployments)
    images = (_IMAGE.fullmatch(each.text("image")) for pod in pods for each in pod.each("containers"))
    endings = tuple(f"/{repository}" for repository in operator.repositories)
    return sorted(
        {image["tag"] or "" for image in images if image and f"/{image['repository']}".endswith(endings)}
    )


def _queued(evidence: Evidence) -> set[str]:
    """The integrations that Kueue has turned on."""
    for config_map in evidence.seen.all("ConfigMap"):
        try:
            return set(read_configuration(config_map)["integrations"].texts("frameworks"))
        except InputError:
            break
    raise Unknown("without Kueue's configuration, it is not known which kinds it queues")


def _spelled(version: Version) -> str:
    return "v" + ".".join(map(str, version))
