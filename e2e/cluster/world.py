"""One test's share of the cluster."""

import secrets
from collections.abc import Callable
from typing import Any, TypeVar

from e2e.cluster import kwok, objects
from e2e.cluster.api import Json, Objects, has_condition, manifest
from e2e.cluster.muster import Muster, Part
from e2e.cluster.site import Site
from e2e.cluster.steps import wait_for
from muster.api import keys

T = TypeVar("T")

WORLD_LABEL = "e2e.muster.dev/world"
FOREIGN = {"e2e.muster.dev/foreign": "true"}
"""Labels that exempt an object from quota, until a test sets other rules."""
QUOTA = dict.fromkeys(["cpu", "memory", "ephemeral-storage", "nvidia.com/gpu"], "1P")
LEVELS = [keys.ZONE, "example.com/block", "example.com/rack"]


class World:
    """An opted-in namespace whose jobs go through Muster's check to this world's nodes.

    The namespace, ResourceFlavor, ClusterQueue, LocalQueue, AdmissionCheck, PlacementPolicy and QueuePolicy
    are all called `name`. The flavor selects the label that `add_nodes` gives. `close` removes whatever was
    made through the world.
    """

    def __init__(self, site: Site, muster: Muster) -> None:
        self.site, self.api, self.muster = site, site.api, muster
        self.name = self.namespace = self.queue = f"test-{secrets.token_hex(4)}"
        self._made: dict[tuple[str, str, str | None], None] = {}

    def open(self) -> None:
        self.add_namespace(self.namespace)
        self.apply(self._kueue_object("ResourceFlavor", nodeLabels={WORLD_LABEL: self.name}))
        policy = {"apiGroup": keys.GROUP, "kind": "PlacementPolicy", "name": self.name}
        self.set_policy()
        self.apply(
            self._kueue_object("AdmissionCheck", controllerName=keys.CONTROLLER_NAME, parameters=policy)
        )
        self.set_quota(QUOTA)
        self.apply(self._kueue_object("LocalQueue", clusterQueue=self.name))
        foreign = {"name": "foreign", "match": {"labelSelector": {"matchLabels": FOREIGN}}}
        self.set_rules(foreign, {"name": "all", "set": {"localQueue": self.queue}})
        self.wait_condition("LocalQueue", self.queue, "Active")
        objects.await_labelling(self.api, self.namespace)

    def close(self) -> None:
        namespaces = [name for kind, name, _ in self._made if kind == "Namespace"]
        for namespace in namespaces:  # from here on, nothing can be created in them
            self.api.delete("Namespace", namespace)
        wait_for(lambda: objects.emptied(self.api, namespaces), "the test's pods and Workloads to go", 300)
        others = [key for key in reversed(self._made) if key[0] != "Namespace" and key[2] not in namespaces]
        for key in others:
            self.api.delete(*key, now=True)
        wait_for(lambda: not any(self.api.get(*key) for key in others), f"{others} to go")

    # Setting up

    def add_namespace(self, name: str, *, enabled: bool = True) -> None:
        """Another namespace, with no queue in it. Deleting one takes a while, so derive `name` from ours."""
        labels = {WORLD_LABEL: self.name} | ({keys.ENABLED_LABEL: "true"} if enabled else {})
        self.apply(objects.with_metadata(manifest("v1", "Namespace", name), "labels", labels))
        self.apply(manifest("v1", "ServiceAccount", "default", name))

    def add_nodes(self, *nodes: Json) -> None:
        """Add KWOK nodes to this world's flavor, and wait until pods can be bound to the ready ones."""
        self._made |= {("Node", node["metadata"]["name"], None): None for node in nodes}
        objects.add_nodes(
            self.api, [objects.with_metadata(n, "labels", {WORLD_LABEL: self.name}) for n in nodes]
        )

    def set_policy(self, **spec: Any) -> None:
        """Replace the PlacementPolicy's spec. The levels are zone, block and rack unless given."""
        spec = {key: value for key, value in ({"topologyLevels": LEVELS} | spec).items() if value is not None}
        self.apply(manifest(keys.API_VERSION, "PlacementPolicy", self.name, spec=spec))

    def set_rules(self, *rules: Json, **spec: Any) -> None:
        """Replace the QueuePolicy's rules. They hold for this world's namespace unless they name others."""
        scoped = [
            rule | {"match": {"namespaces": [self.namespace]} | rule.get("match", {})} for rule in rules
        ]
        self.apply(manifest(keys.API_VERSION, "QueuePolicy", self.name, spec={"rules": scoped} | spec))

    def set_quota(self, quota: Json, **spec: Any) -> None:
        """Replace the ClusterQueue's quota, by resource. Keywords are further fields of its spec."""
        resources = [{"name": name, "nominalQuota": amount} for name, amount in quota.items()]
        group = {"coveredResources": list(quota), "flavors": [{"name": self.name, "resources": resources}]}
        checks = {"admissionChecks": [{"name": self.name}]}
        defaults = {"namespaceSelector": {}, "resourceGroups": [group], "admissionChecksStrategy": checks}
        self.apply(self._kueue_object("ClusterQueue", **defaults | spec))

    # Objects. One with no namespace, or in `default`, goes into this world's.

    def apply(self, obj: Json) -> Json:
        """Create or update an object, and return it as it was stored."""
        return self.api.apply(self._adopt(obj))

    def create(self, obj: Json, *, dry_run: bool = False) -> Json:
        return self.api.create(self._adopt(obj, own=not dry_run), dry_run=dry_run)

    def get(self, kind: str, name: str) -> Json | None:
        return self.api.get(kind, name, self.namespace)

    def list(self, kind: str, selector: str | None = None) -> Objects:
        return self.api.list(kind, self.namespace, selector)

    def patch(self, kind: str, name: str, patch: Json | Objects, subresource: str = "") -> Json:
        return self.api.patch(kind, name, patch, self.namespace, subresource)

    def delete(self, kind: str, name: str, *, now: bool = False) -> None:
        self.api.delete(kind, name, self.namespace, now=now)

    def pods(self, owner: Json | None = None) -> Objects:
        """The pods of an object that `apply` returned, or all of the namespace's."""
        return objects.pods_of(self.api, owner) if owner else self.list("Pod")

    def workload(self, owner: Json) -> Json:
        """The Workload of an object that `apply` returned, once it has one."""
        name = owner["metadata"]["name"]
        return self.wait(lambda: objects.workloads_of(self.api, owner), f"{name} to have a Workload")[0]

    def check(self, owner: Json) -> Json:
        """Muster's entry in that Workload's `status.admissionChecks`; empty while there is none."""
        checks = self.workload(owner).get("status", {}).get("admissionChecks", [])
        return next((check for check in checks if check["name"] == self.name), {})

    def events(self, obj: Json) -> Objects:
        return [e for e in self.list("Event") if e["involvedObject"].get("uid") == obj["metadata"]["uid"]]

    # Waiting

    def wait(self, condition: Callable[[], T | None], what: str = "a condition", timeout: float = 60) -> T:
        """Poll until `condition` returns something true, and return that. Fails at once if Muster crashes."""

        def poll() -> T | None:
            self.muster.check()
            return condition()

        return wait_for(poll, what, timeout)

    def wait_condition(self, kind: str, name: str, condition: str, status: str = "True") -> Json:
        def reached() -> Json | None:
            return obj if has_condition(obj := self.get(kind, name), condition, status) else None

        return self.wait(reached, f"{kind} {name} to have {condition}={status}")

    def wait_running(self, owner: Json | None, count: int, timeout: float = 60) -> Objects:
        """Wait until exactly `count` pods of an object, or of the namespace, run, and return them."""

        def reached() -> Objects | None:
            running = [pod for pod in self.pods(owner) if objects.is_running(pod)]
            return running if len(running) == count else None

        return self.wait(reached, f"{count} running pods", timeout)

    # Making things happen

    def finish(self, *pods: Json, exit_code: int = 0) -> None:
        """Make pods exit now or, if they do not run yet, as soon as they do."""
        patch = {"metadata": {"annotations": {kwok.RUN_TIME: "0s", kwok.EXIT_CODE: str(exit_code)}}}
        for pod in pods:
            self.api.patch("Pod", pod["metadata"]["name"], patch, pod["metadata"]["namespace"])

    def set_node_ready(self, name: str, ready: bool) -> None:
        self.patch(
            "Node", name, {"status": {"conditions": [{"type": "Ready", "status": str(ready)}]}}, "status"
        )
        objects.await_node_taints(self.api, {name})

    def kill(self, part: Part = "controller") -> None:
        """SIGKILL. The part stays down until `start`, or until the test ends."""
        self.muster.kill(part)

    def start(self, part: Part = "controller") -> None:
        self.muster.start(part)

    def restart(self, part: Part = "controller") -> None:
        self.kill(part)
        self.start(part)

    def _kueue_object(self, kind: str, **spec: Any) -> Json:
        return manifest(keys.KUEUE_API_VERSION, kind, self.name, spec=spec)

    def _adopt(self, obj: Json, *, own: bool = True) -> Json:
        metadata = dict(obj["metadata"])
        if self.api.namespaced(obj["kind"]) and metadata.get("namespace", "default") == "default":
            metadata["namespace"] = self.namespace
        if own and "name" in metadata:
            self._made[obj["kind"], metadata["name"], metadata.get("namespace")] = None
        return obj | {"metadata": metadata}
