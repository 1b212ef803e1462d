"""The faults that strike processes. Each returns once the cluster works again, and measures that."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from random import Random

from prometheus_client.parser import text_string_to_metric_families

from e2e.chaos import load
from e2e.chaos.clock import Down, Outage
from e2e.chaos.records import Lease, Pod
from e2e.chaos.stage import Stage
from e2e.cluster.api import answers
from e2e.cluster.kwok import RUN_TIME
from e2e.cluster.muster import LocalMuster
from e2e.cluster.steps import wait_for
from muster.api import keys
from tests import builders

REPLICAS = (0, 1)
KILLED, STOPPED, PAUSED = "leader killed", "leader stopped", "leader paused"
COMPACTED = "etcd compacted"

_PATIENCE_SECONDS = 240


@dataclass(frozen=True, slots=True)
class Failover:
    fault: str
    to_lease: float
    to_write: float


class Outages:
    def __init__(self, stage: Stage, muster: LocalMuster, random: Random) -> None:
        self.outages: list[Outage] = []
        self.failovers: list[Failover] = []
        self.expired_watches = 0
        """The 410s that the controllers met after a compaction."""
        self._stage, self._muster, self._random = stage, muster, random
        self._world, self._processes = stage.world, stage.world.site.processes
        self._serial = count()
        self.faults: dict[str, Callable[[], None]] = {
            KILLED: lambda: self._depose(KILLED, signal.SIGKILL),
            STOPPED: lambda: self._depose(STOPPED, signal.SIGTERM),
            PAUSED: lambda: self._depose(PAUSED, signal.SIGSTOP),
            "webhook killed": self._kill_webhook,
            "Kueue restarted": lambda: self._restart(Down.KUEUE, "kueue"),
            "API server restarted": lambda: self._restart(Down.API_SERVER, "kube-apiserver"),
            COMPACTED: self._compact,
        }
        self._world.apply(builders.cluster_queue(stage.outside, self._world.name))
        self._world.apply(builders.local_queue("plain", stage.outside, namespace=stage.outside))

    def leader(self) -> int:
        def leading() -> list[int]:
            return [each for each in REPLICAS if self.metric(each, "muster_leader")]

        for replica in REPLICAS:
            url = f"{self._muster.url('controller', replica)}/readyz"
            self._world.wait(partial(answers, url), "both controllers to be ready", _PATIENCE_SECONDS)
        return self._world.wait(leading, "a leader", _PATIENCE_SECONDS)[0]

    def metric(self, replica: int, name: str) -> float:
        families = text_string_to_metric_families(self._muster.metrics(replica))
        return sum(each.value for family in families for each in family.samples if each.name == name)

    def _depose(self, fault: str, number: int) -> None:
        """The old leader stays away until the standby has written, for which a new Job gives it cause."""
        old = self.leader()
        new, name, recorder = 1 - old, self._muster.process("controller", old), self._stage.recorder
        writes, seen = self.metric(new, "muster_api_writes_total"), len(recorder.changes)
        former = {"", *(each.holder for each in recorder.current(Lease))}

        def acquired() -> list[float]:
            leases = ((each.at, each.record) for each in recorder.changes[seen:])
            return [at for at, lease in leases if isinstance(lease, Lease) and lease.holder not in former]

        start = time.monotonic()
        self._processes.signal(name, number)
        self._stage.submit(load.errand(f"errand-{next(self._serial)}", self._world.queue))
        acquired_at = wait_for(acquired, "the standby to take the Lease", _PATIENCE_SECONDS)[0]
        wait_for(
            lambda: self.metric(new, "muster_api_writes_total") > writes, "it to write", _PATIENCE_SECONDS
        )
        self.failovers.append(Failover(fault, acquired_at - start, time.monotonic() - start))
        if fault != STOPPED:  # a clean stop excuses nothing
            self.outages.append(Outage(Down.LEADER, start, acquired_at))
        if number == signal.SIGSTOP:
            self._processes.signal(name, signal.SIGCONT)
        else:
            self._processes.stop(name)
            self._processes.start_again(name)

    def _kill_webhook(self) -> None:
        with self._stage.webhook, self._measured(Down.WEBHOOK):
            self._muster.kill("webhooks")
            self._stay_down()
            self._muster.start("webhooks")

    def _restart(self, what: Down, name: str) -> None:
        with self._measured(what):
            self._processes.kill(name)
            self._stay_down()
            self._processes.start_again(name)
            if what is Down.API_SERVER:
                self._restart_controllers()
            self._await_canary()

    def _compact(self) -> None:
        """The API server's cache hides a compaction, until it loses etcd and cannot resume its watches."""
        before = self._expiries()
        with self._measured(Down.ETCD):
            self._stage.etcd.compact(self._stage.recorder.catch_up())
            self._processes.kill("etcd")
            self._processes.start_again("etcd")
            self._restart_controllers()
            self._await_canary()
        self._world.wait(lambda: self._expiries() > before, "a controller to meet a 410", _PATIENCE_SECONDS)
        self.expired_watches += self._expiries() - before

    def _restart_controllers(self) -> None:
        """With outages this close together, client-go would wait up to a minute before it watches again.

        And KWOK never repeats a write that was under way, so that pod would run for ever.
        """
        site, names = self._world.site, ("kube-scheduler", "kube-controller-manager", "kwok")
        for name in names:
            self._processes.kill(name)
        ready = f"{site.api.server}/readyz"
        wait_for(lambda: answers(ready, site.certificate), "the API server to be ready", _PATIENCE_SECONDS)
        for name in names:
            self._processes.start_again(name)

    def _expiries(self) -> int:
        logs = (self._muster.log("controller", each).read_text() for each in REPLICAS)
        return sum("watch interrupted" in line and '"410' in line for log in logs for line in log.split("\n"))

    def _stay_down(self) -> None:
        time.sleep(self._random.uniform(0.5, 2))

    @contextmanager
    def _measured(self, what: Down) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.outages.append(Outage(what, start, time.monotonic()))

    def _await_canary(self) -> None:
        """A JobSet that needs every program of the cluster but Muster, whose recovery is thus not excused."""
        stage, name = self._stage, f"canary-{next(self._serial)}"
        role = builders.Role("main", builders.template(cpu="10m", annotations={RUN_TIME: "0s"}))
        stage.create(builders.jobset(name, role, labels={keys.KUEUE_QUEUE: "plain"}), stage.outside)

        def has_run() -> bool:
            pods = stage.recorder.current(Pod)
            return any(pod.name.startswith(f"{name}-") and pod.ended for pod in pods)

        self._world.wait(has_run, "the cluster to run a JobSet again", _PATIENCE_SECONDS)
