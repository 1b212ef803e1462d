"""What could be read of a cluster, and how Muster's own objects are told from the rest."""

from dataclasses import dataclass, field

from muster.api import keys
from muster.model.fields import Fields

CONTROLLER = "muster-controller"
"""The name of the controller's Deployment, Lease and role bindings."""
USUAL_NAMESPACE = "muster-system"
WEBHOOKS = "MutatingWebhookConfiguration"


class Unknown(Exception):
    """Something could not be read, so nothing can be said of it."""


@dataclass(slots=True)
class ClusterObjects:
    objects: dict[str, list[Fields]] = field(default_factory=dict)
    """By kind. A kind that the cluster does not serve has none."""
    unread: dict[str, str] = field(default_factory=dict)
    """The kinds that could not be read, each with the reason."""

    def all(self, kind: str) -> list[Fields]:
        """Raises Unknown, so that a refusal is never taken for an empty list."""
        if kind in self.unread:
            raise Unknown(self.unread[kind])
        return self.objects[kind]

    def by_name(self, kind: str) -> dict[str, Fields]:
        return {name_of(obj): obj for obj in self.all(kind)}

    def our_checks(self) -> dict[str, Fields]:
        return {
            name: check
            for name, check in self.by_name("AdmissionCheck").items()
            if check["spec"].text("controllerName") == keys.CONTROLLER_NAME
        }

    def our_webhooks(self) -> list[Fields]:
        """Told by their entries, since a configuration may have been renamed."""
        return [
            configuration
            for configuration in self.all(WEBHOOKS)
            if (entries := configuration.each("webhooks"))
            and all(entry.text("name").endswith(f".{keys.GROUP}") for entry in entries)
        ]


def name_of(obj: Fields) -> str:
    return obj["metadata"].text("name")


def checks_on(queue: Fields) -> list[Fields]:
    return queue["spec"]["admissionChecksStrategy"].each("admissionChecks")


def gates_of(pod: Fields) -> set[str]:
    return {gate.text("name") for gate in pod["spec"].each("schedulingGates")}
