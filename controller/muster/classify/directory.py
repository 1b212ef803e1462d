"""The queues, policies and priority classes that a workload is routed among."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from muster.api import keys
from muster.classify.kueue import DEFAULT_QUEUE, KueueScope
from muster.classify.rules import Policy
from muster.model.fields import Fields, Json

Key = tuple[str, str, str]
"""Kind, namespace (empty for a cluster-wide kind) and name.

A workload's kind is as `batch/v1/Job`, and its name may be followed by a slash and the uid that it must have.
"""

WAITING_POD = "WaitingPod"
"""As a kind: any gated pod that matches the label selector which stands for its name."""
CLAIM_KINDS = ("DeviceClass", "ResourceClaim", "ResourceClaimTemplate")
"""These tell whether a claim is for a GPU. Without them, its name has to."""
WORKLOAD_CRD = ("CustomResourceDefinition", "workloads.kueue.x-k8s.io")
_MOST_POD_SETS = 18  # in the newest Kueue


@dataclass(slots=True)
class Directory:
    objects: Mapping[Key, Json]
    policies: Sequence[Policy] = ()
    """In the order of their names."""
    kueue: KueueScope = field(default_factory=KueueScope)
    unknown_kinds: frozenset[str] = frozenset()
    """Kinds of which nothing is known, as offline. Any object of these is taken to exist."""
    lowest_priority: int = 0
    """Of all that a job can have."""
    missed: set[Key] = field(default_factory=set)
    """What was looked for and not found. A cache may just be behind."""

    def get(self, kind: str, name: str, namespace: str = "") -> Fields:
        """The object; empty if there is none."""
        found = self.objects.get((kind, namespace, name))
        if found is None and name:
            self.missed.add((kind, namespace, name))
        return Fields(found)

    def has(self, kind: str, name: str, namespace: str = "") -> bool:
        return kind in self.unknown_kinds or bool(self.get(kind, name, namespace))

    def namespace_labels(self, name: str) -> dict[str, str]:
        return {
            **self.get("Namespace", name)["metadata"].labels("labels"),
            "kubernetes.io/metadata.name": name,
        }

    def knows_queue(self, namespace: str, queue: str | None) -> bool:
        """Like `has`, but a LocalQueue that is usually absent is not worth asking the API server for."""
        return "LocalQueue" in self.unknown_kinds or ("LocalQueue", namespace, queue) in self.objects

    def default_queue(self, namespace: str) -> str:
        """The LocalQueue that Kueue gives to objects that name none, if the namespace has it."""
        return DEFAULT_QUEUE if ("LocalQueue", namespace, DEFAULT_QUEUE) in self.objects else ""

    def most_pod_sets(self) -> int:
        """How many a Workload may have, which depends on Kueue's version."""
        for version in self.get(*WORKLOAD_CRD)["spec"].each("versions"):
            spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
            if most := spec["properties"]["podSets"].integer("maxItems"):
                return most
        return _MOST_POD_SETS

    def is_checked(self, namespace: str, queue: str) -> bool | None:
        """Whether a LocalQueue's workloads pass through Muster's check. None if that cannot be told yet."""
        if self._checks(namespace, queue, keys.CONTROLLER_NAME):
            return True
        cluster_queue = self._cluster_queue(namespace, queue)
        checks = [self.get("AdmissionCheck", entry.text("name")) for entry in _check_entries(cluster_queue)]
        return False if cluster_queue and all(checks) else None

    def lacks_queue(self, namespace: str, queue: str) -> bool:
        """Whether a LocalQueue, or the ClusterQueue that it names, has yet to be created."""
        return not self._cluster_queue(namespace, queue)

    def is_dispatched(self, namespace: str, queue: str) -> bool:
        """Whether MultiKueue sends a LocalQueue's workloads to other clusters."""
        return bool(self._checks(namespace, queue, keys.MULTIKUEUE_CONTROLLER))

    def is_placed_by_muster(self, namespace: str, queue: str) -> bool:
        """Whether Muster, and nobody else, places a LocalQueue's workloads, whichever flavor they get."""
        groups = self._cluster_queue(namespace, queue)["spec"].each("resourceGroups")
        flavors = [{flavor.text("name") for flavor in group.each("flavors")} for group in groups]
        has_topology = any(
            "topologyName" in self.get("ResourceFlavor", name)["spec"] for name in chain(*flavors)
        )
        if has_topology or self.is_dispatched(namespace, queue):
            return False
        limits = [entry.texts("onFlavors") for entry in self._checks(namespace, queue, keys.CONTROLLER_NAME)]
        return not all(limits) or any(names <= set(chain(*limits)) for names in flavors)

    def _cluster_queue(self, namespace: str, queue: str) -> Fields:
        return self.get("ClusterQueue", self.get("LocalQueue", queue, namespace)["spec"].text("clusterQueue"))

    def _checks(self, namespace: str, queue: str, controller: str) -> list[Fields]:
        """The ClusterQueue's entries for the AdmissionChecks of one controller."""
        return [
            entry
            for entry in _check_entries(self._cluster_queue(namespace, queue))
            if self.get("AdmissionCheck", entry.text("name"))["spec"].text("controllerName") == controller
        ]


def _check_entries(cluster_queue: Fields) -> list[Fields]:
    return cluster_queue["spec"]["admissionChecksStrategy"].each("admissionChecks")
