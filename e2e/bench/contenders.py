"""Plain Kueue, Kueue's topology-aware scheduling and Muster, each in turn alone on one real cluster."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import Condition, Thread

import msgspec
import requests

from e2e.cluster import objects
from e2e.cluster.api import Api, ApiError, Json, Objects, has_condition, manifest, read_yaml
from e2e.cluster.muster import INSTALL, PARTS, LocalMuster
from e2e.cluster.site import Site, webhook_configurations
from e2e.cluster.steps import SetupError, wait_for
from muster.api import keys
from tests.builders import (
    BLOCK,
    RACK,
    cluster_queue,
    local_queue,
    namespace,
    placement_policy,
    resource_flavor,
)

PLAIN, TAS, MUSTER = CONTENDERS = ("Plain Kueue", "Kueue TAS", "Muster")
POOL = {"bench.muster.dev/pool": "all"}


class Bindings:
    """When and where each pod of a namespace was bound, as a watch tells it."""

    def __init__(self, api: Api, name: str) -> None:
        self._pods: dict[str, dict[str, tuple[float, str]]] = {}
        self._changed = Condition()
        self.is_over = False
        Thread(target=self._follow, args=[api, name], daemon=True).start()

    def nodes(self, job: str) -> list[str]:
        with self._changed:
            return [node for _, node in self._pods.get(job, {}).values()]

    def wait(self, job: str, count: int) -> float:
        """The time at which the job's last pod was bound."""
        with self._changed:
            if not self._changed.wait_for(lambda: len(self._pods.get(job, ())) >= count, 150):
                raise SetupError(f"the pods of {job} were not all bound")
            return max(at for at, _ in self._pods[job].values())

    def wait_for_quiet(self, seconds: float) -> None:
        with self._changed:
            while self._changed.wait(seconds):
                pass

    def _follow(self, api: Api, name: str) -> None:
        """The server drops a watch that falls behind in a burst, so it is resumed."""
        query = {"watch": "true", "fieldSelector": "spec.nodeName!=", "timeoutSeconds": "30"}
        while not self.is_over:
            with suppress(requests.RequestException):
                response = api.request("GET", api.path("Pod", "", name), params=query, stream=True)
                for line in response.iter_lines(2**20):
                    change = msgspec.json.decode(line)
                    if change["type"] == "ERROR":
                        query.pop("resourceVersion")
                    else:
                        query["resourceVersion"] = change["object"]["metadata"]["resourceVersion"]
                    if change["type"] == "ADDED":
                        self._note(change["object"])

    def _note(self, pod: Json) -> None:
        with self._changed:
            pods = self._pods.setdefault(pod["metadata"]["labels"].get("job", ""), {})
            pods.setdefault(pod["metadata"]["uid"], (time.monotonic(), pod["spec"]["nodeName"]))
            self._changed.notify_all()


class Turn:
    """One contender's namespace and queue."""

    def __init__(self, site: Site, contender: str, name: str) -> None:
        self.api, self.processes, self.contender, self.name = site.api, site.processes, contender, name
        self.bindings = Bindings(site.api, name)

    @property
    def prefers_a_rack(self) -> dict[str, str]:
        """Muster reads Kueue's annotation. Plain Kueue would never admit a job that has it."""
        return {} if self.contender == PLAIN else {"kueue.x-k8s.io/podset-preferred-topology": RACK}

    def submit(self, job: Json, **labels: str) -> float:
        """Muster's webhook picks the queue. For the others the job names it."""
        labels |= {} if self.contender == MUSTER else {keys.KUEUE_QUEUE: self.name}
        job = job | {"metadata": job["metadata"] | {"namespace": self.name, "labels": labels}}
        started = time.monotonic()
        try:
            self.api.create(job)
        except ApiError as error:
            if "failed calling webhook" not in str(error):
                raise
            self.api.create(job)  # the webhook had just closed an idle connection
        return started

    def clear(self, selector: str = "") -> None:
        """Deletes the jobs with these labels, which must be all that have pods."""
        for kind in ("JobSet", "Job"):
            path, options = self.api.path(kind, "", self.name), {"propagationPolicy": "Background"}
            self.api.request("DELETE", path, params={"labelSelector": selector}, json=options)
        for kind in ("Pod",) if selector else ("Pod", "Workload"):
            wait_for(partial(self._has_no, kind), f"each {kind} to go", 900)

    def _has_no(self, kind: str) -> bool:
        return not self.api.request("GET", self.api.path(kind, "", self.name), params={"limit": 1}).json()[
            "items"
        ]


@contextmanager
def turn_of(site: Site, muster: LocalMuster, contender: str, name: str) -> Iterator[Turn]:
    """Nothing of the other contenders exists or runs meanwhile."""
    api, made = site.api, _queue(contender, name)
    if contender == MUSTER:
        muster.install()
    api.apply(namespace(name, labels={keys.ENABLED_LABEL: str(contender == MUSTER).lower()}))
    api.apply_all([manifest("v1", "ServiceAccount", "default", name), *made])
    wait_for(lambda: has_condition(api.get("LocalQueue", name, name), "Active"), "the queue to be active")
    if contender == MUSTER:
        objects.await_labelling(api, name)
    yield (turn := Turn(site, contender, name))
    turn.clear()
    turn.bindings.is_over = True
    for obj in reversed(made):
        api.delete(obj["kind"], name, obj["metadata"].get("namespace"))
    wait_for(lambda: not api.get("ResourceFlavor", name), "the flavor to go")
    if contender == MUSTER:
        for each in webhook_configurations(read_yaml(INSTALL)):
            api.delete(each["kind"], each["metadata"]["name"])
        for part in PARTS:
            site.processes.stop(muster.process(part))


def _queue(contender: str, name: str) -> Objects:
    def kueue(kind: str, **spec: object) -> Json:
        return manifest(keys.KUEUE_API_VERSION, kind, name, spec=spec)

    flavor: Json = {"nodeLabels": POOL}
    queue, extras = {}, []
    if contender == TAS:
        extras = [kueue("Topology", levels=[{"nodeLabel": key} for key in (BLOCK, RACK, keys.HOSTNAME)])]
        flavor |= {"topologyName": name}
    if contender == MUSTER:
        policy = {"apiGroup": keys.GROUP, "kind": "PlacementPolicy", "name": name}
        rule = {"name": "all", "set": {"localQueue": name}}
        extras = [
            placement_policy(name, (BLOCK, RACK)),
            kueue("AdmissionCheck", controllerName=keys.CONTROLLER_NAME, parameters=policy),
            manifest(keys.API_VERSION, "QueuePolicy", name, spec={"rules": [rule]}),
        ]
        queue = {"admissionChecksStrategy": {"admissionChecks": [{"name": name}]}}
    return [
        *extras,
        resource_flavor(name, **flavor),
        cluster_queue(name, name, **queue),
        local_queue(name, name, namespace=name),
    ]
