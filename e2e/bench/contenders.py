"""Plain Kueue, Kueue TAS, Volcano, KAI and Muster, each in turn alone on one cluster."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from threading import Condition, Thread

import msgspec
import requests

from e2e.bench.dialects import PREFERRED, for_kai, for_volcano
from e2e.bench.queues import Rules, kai_queue, muster_queue, plain_queue, tas_queue, volcano_queue
from e2e.cluster import objects, volcano
from e2e.cluster.api import Api, ApiError, Json, Objects, has_condition, manifest, read_yaml
from e2e.cluster.kai import running_kai
from e2e.cluster.kueue import without_kueue
from e2e.cluster.muster import INSTALL, PARTS, LocalMuster
from e2e.cluster.site import Site, webhook_configurations
from e2e.cluster.steps import SetupError, wait_for
from muster.api import keys
from tests.builders import RACK, job, namespace, template

PLAIN, TAS, VOLCANO, KAI, MUSTER = CONTENDERS = ("Kueue", "TAS", "Volcano", "KAI", "Muster")

Results = dict[str, dict[str, list[float]]]
"""By measure and contender."""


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

    def bound_at(self, job: str, count: int, timeout: float = 0) -> float | None:
        """The time at which so many of the job's pods had been bound, if that is within the timeout."""
        with self._changed:
            if not self._changed.wait_for(lambda: len(self._pods.get(job, ())) >= count, timeout):
                return None
            return sorted(at for at, _ in self._pods[job].values())[count - 1]

    def wait(self, job: str, count: int) -> float:
        if (at := self.bound_at(job, count, 300)) is None:
            raise SetupError(f"the pods of {job} were not all bound")
        return at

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
    """One contender's namespace and queue. A job's pods have its name as their label `job`."""

    def __init__(self, site: Site, contender: str, name: str) -> None:
        self.api, self.processes, self.contender, self.name = site.api, site.processes, contender, name
        self.bindings = Bindings(site.api, name)

    @property
    def prefers_a_rack(self) -> dict[str, str]:
        """Plain Kueue would never admit a job that has this annotation."""
        return {} if self.contender == PLAIN else {PREFERRED: RACK}

    def submit(self, job: Json) -> float:
        """Takes a Job or JobSet as Muster would, whose webhook picks the queue."""
        labels = {"job": job["metadata"]["name"]}
        labels |= {keys.KUEUE_QUEUE: self.name} if self.contender in (PLAIN, TAS) else {}
        job = job | {"metadata": job["metadata"] | {"namespace": self.name, "labels": labels}}
        if translate := {VOLCANO: for_volcano, KAI: for_kai}.get(self.contender):
            job = translate(job, self.name)
        started = time.monotonic()
        try:
            self.api.create(job)
        except ApiError as error:
            if "failed calling webhook" not in str(error):
                raise
            self.api.create(job)  # the webhook had just closed an idle connection
        return started

    def clear(self, *names: str) -> None:
        """Deletes these jobs, or all, and waits for their pods to go."""
        chosen = {"labelSelector": f"job in ({','.join(names)})" if names else ""}
        for kind in (volcano.JOB,) if self.contender == VOLCANO else ("JobSet", "Job"):
            path, options = self.api.path(kind, "", self.name), {"propagationPolicy": "Background"}
            self.api.request("DELETE", path, params=chosen, json=options)
        for kind in ("Pod",) if names else ("Pod", "Workload"):
            wait_for(partial(self._has_no, kind, chosen), f"each {kind} to go", 900)

    def _has_no(self, kind: str, chosen: Json) -> bool:
        path = self.api.path(kind, "", self.name)
        return not self.api.request("GET", path, params=chosen | {"limit": 1}).json()["items"]


@contextmanager
def turn_of(
    site: Site, muster: LocalMuster, contender: str, name: str, rules: Rules | None = None
) -> Iterator[Turn]:
    """Nothing of the other contenders runs meanwhile, and only their CRDs exist."""
    api, rules = site.api, rules or Rules()
    api.apply(namespace(name, labels={keys.ENABLED_LABEL: str(contender == MUSTER).lower()}))
    api.apply(manifest("v1", "ServiceAccount", "default", name))
    with ExitStack() as stack:
        if contender in (VOLCANO, KAI):
            stack.enter_context(without_kueue(site))
        if contender == VOLCANO:
            stack.enter_context(_applied(api, volcano_queue(name, api.list("Node"))))
            stack.enter_context(volcano.running_volcano(site, has_sla=rules.keeps_order))
        elif contender == KAI:
            stack.enter_context(_applied(api, kai_queue(name)))
            stack.enter_context(running_kai(site))
        else:
            if contender == MUSTER:
                stack.enter_context(_running_muster(site, muster))
            queue = {PLAIN: plain_queue, TAS: tas_queue, MUSTER: muster_queue}[contender]
            stack.enter_context(_applied(api, queue(name, rules)))
            wait_for(lambda: has_condition(api.get("LocalQueue", name, name), "Active"), "an active queue")
            if contender == MUSTER:
                objects.await_labelling(api, name)
        turn = Turn(site, contender, name)
        turn.submit(job("ready", template(labels={"job": "ready"})))  # no measure includes a program's start
        site.processes.wait_until(contender, lambda: turn.bindings.nodes("ready"))
        turn.clear()
        yield turn
        turn.clear()
        turn.bindings.is_over = True


@contextmanager
def _applied(api: Api, made: Objects) -> Iterator[None]:
    api.apply_all(made)
    yield
    places = [(api.kind_of(obj), obj["metadata"]["name"], obj["metadata"].get("namespace")) for obj in made]
    for place in reversed(places):
        api.delete(*place)
    wait_for(lambda: not any(api.get(*place) for place in places), "the queue to go")


@contextmanager
def _running_muster(site: Site, muster: LocalMuster) -> Iterator[None]:
    muster.install()
    yield
    for each in webhook_configurations(read_yaml(INSTALL)):
        site.api.delete(each["kind"], each["metadata"]["name"])
    for part in PARTS:
        site.processes.stop(muster.process(part))
