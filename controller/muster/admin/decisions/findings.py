"""What the doctor has to go on, and what it can say."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from muster.admin.decisions.snapshot import CONTROLLER, ClusterObjects, Unknown, name_of
from muster.api import keys
from muster.model.fields import Fields

REINSTALL = "Install Muster again, with `helm upgrade --install` or from config/install.yaml."

_NAMES_SHOWN = 5


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"
    ERROR = "error"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Finding:
    status: Status
    message: str
    fix: str = ""


@dataclass(frozen=True, slots=True)
class Right:
    """As the resourceAttributes of a SubjectAccessReview."""

    verb: str
    group: str
    resource: str
    namespace: str = ""
    name: str = ""


@dataclass(frozen=True, slots=True)
class Probe:
    """The API server's answer to a dry run of a pod that Muster's webhook must gate."""

    pod: Fields | None = None
    error: str = ""


@dataclass(frozen=True, slots=True)
class Evidence:
    seen: ClusterObjects
    now: float
    """By the API server's clock."""
    namespace: str
    """Where Muster runs."""
    probe: Probe

    def served(self, api_version: str) -> set[str]:
        """The plurals that the API server has under this group and version."""
        return {
            resource.text("name")
            for found in self.seen.all(api_version)
            for resource in found.each("resources")
        }

    def need(self, api_version: str) -> None:
        if not self.served(api_version):
            raise Unknown(f"the cluster does not serve {api_version}")

    def checks(self) -> dict[str, Fields]:
        self.need(keys.KUEUE_API_VERSION)
        return self.seen.our_checks()

    def in_shadow(self) -> bool:
        return "--shadow" in controller_flags(self.seen)


def controllers(seen: ClusterObjects) -> list[Fields]:
    return [deployment for deployment in seen.all("MusterDeployment") if name_of(deployment) == CONTROLLER]


def controller_flags(seen: ClusterObjects) -> list[str]:
    pods = (controller["spec"]["template"]["spec"] for controller in controllers(seen))
    containers = (container for pod in pods for container in pod.each("containers"))
    return [
        word for container in containers for word in (*container.texts("command"), *container.texts("args"))
    ]


def condition_of(obj: Fields, kind: str) -> Fields:
    """Empty if the object has no such condition."""
    return next(
        (condition for condition in obj["status"].each("conditions") if condition.text("type") == kind),
        Fields(None),
    )


def listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    rest = len(ordered) - _NAMES_SHOWN
    return ", ".join(ordered[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
