"""What goes wrong, and when. The faults of single writes and solves are drawn where those are sent."""

from functools import partial
from itertools import count

from muster.api import keys
from muster.standins.jobs import INDEX_LABEL, pod_for
from muster.standins.kubelet import RUN_SECONDS
from muster.standins.objects import controller_of, is_true, labels_of, status_of
from muster.standins.scheduler import is_unschedulable
from tests import builders
from tests.builders import RACK
from tests.simulation.load import GANG
from tests.simulation.process import LANDING_SECONDS, Process

_WATCHED = ["Pod", "Pod", "Workload", "Workload", "Placement", "Placement", "Node", "Job"]
_ORDERS = ["PodTemplate", "ProvisioningRequest"]
_DEVICES = ["ResourceClaim", "ResourceClaim", "ResourceSlice"]
_USUAL_SECONDS = {
    "terminating pod": 6,
    "pod collector": 30,
    "new node": 40,
    "autoscaler": 5,
    "user": 3,
    "driver": 3,
}
_MOST_SQUATTERS = 3
_RESTART_SECONDS = 20.0
_PATIENCE_SECONDS = 150.0


class Faults:
    def __init__(self, run):
        self._run, self._api, self._clock, self._rng = run, run.api, run.clock, run.rng
        self._rate, self._numbers = run.scenario.fault_rate, count(1)
        self._slow_until, self._refused_until, self._squatters = {}, {}, 0
        self.is_on = True
        self.processes, self.leader = [], None

    def start(self):
        for _ in range(1 + self._run.scenario.has_standby):
            self._start_process()
        self._elect()
        self._api.watch("Pod", self._on_pod)
        seconds_apart = {
            self._stall_watch: 40,
            self._break_watch: 120,
            self._refuse_writes: 200,
            self._slow_program: 60,
            self.crash: 150,
            self._lapse: 400,
            self._remove_node: 300,
            self._drain_node: 400,
            self._kill_pod: 150,
            self.foreign_pod: 150,
            self._stop_webhook: 300,
            self._run.edits.make_one: 40,
        }
        for fault, seconds in seconds_apart.items():
            self._again(fault, seconds)
        if self._run.scenario.keeps_restarting:
            self._clock.after(_RESTART_SECONDS, self._keep_restarting)

    def happens(self, chance, name=None):
        """One that the run stresses comes every other time."""
        return self.is_on and self._rng.random() < (0.5 if name in self._run.stress else chance * self._rate)

    def delay(self, program):
        """How long one of the cluster's programs takes to react."""
        usual = self._rng.random() * _USUAL_SECONDS.get(program, 0.04)
        return usual + max(self._slow_until.get(program, 0) - self._clock.now, 0)

    def _again(self, fault, seconds):
        def strike():
            if self.is_on:
                fault()
                self._again(fault, seconds)

        self._clock.after(self._rng.expovariate(self._rate / seconds), strike)

    def note(self, fault, detail=""):
        self._run.counts[fault] += 1
        self._run.history.fault(fault, detail)

    # The controller

    def _start_process(self):
        self.processes.append(Process(self._run, f"muster-{next(self._numbers)}"))

    def _elect(self):
        self.leader = self.processes[0]
        self._run.history.fault("leader", self.leader.name)
        self.leader.lead()

    def crash(self):
        if not (leader := self.leader):
            return
        self.note("leader changed" if len(self.processes) > 1 else "leader restarted", leader.name)
        leader.is_alive, self.leader = False, None
        leader.stop_leading()
        self.processes.remove(leader)
        gap = LANDING_SECONDS + self._rng.uniform(0.01, 2)
        self._clock.after(self._rng.uniform(0, gap), self._start_process)
        self._clock.after(gap, self._elect)

    def _keep_restarting(self):
        if self._run.load.unfinished:
            self.crash()
            self._clock.after(_RESTART_SECONDS, self._keep_restarting)

    def _lapse(self):
        """The leader cannot renew the Lease for a while, and nobody else takes it."""
        if leader := self.leader:
            self.note("lease lapsed", leader.name)
            self.leader = None
            leader.stop_leading()
            self._clock.after(self._rng.uniform(LANDING_SECONDS, 15), self._elect)

    def _some_watch(self):
        kinds = _WATCHED + (_ORDERS if self._run.scenario.node_groups else [])
        kinds += _DEVICES if self._run.scenario.has_devices else []
        process, kind = self._rng.choice(self.processes), self._rng.choice(kinds)
        seconds = self._rng.choice([2, 8, 25]) * self._rng.random()
        return process, kind, seconds

    def stall(self, kind, seconds, process=None):
        if process := process or self.leader:
            self.note("watch stalled", f"{process.name} {kind} for {seconds:.1f}s")
            process.watches[kind].stall(seconds)

    def _stall_watch(self):
        if self.processes:
            process, kind, seconds = self._some_watch()
            self.stall(kind, seconds, process)

    def _break_watch(self):
        if self.processes:
            process, kind, seconds = self._some_watch()
            self.note("watch broken", f"{process.name} {kind} for {seconds:.1f}s")
            process.watches[kind].disconnect(seconds)

    def _refuse_writes(self):
        self.refuse(
            self._rng.choice(["Placement", "Placement", "Pod", "Workload", "Job"]), self._rng.uniform(1, 45)
        )

    def refuse(self, target, seconds):
        """`target` is a kind, or a kind and a key."""
        self.note("writes refused", f"{target} for {seconds:.1f}s")
        self._refused_until[target] = self._clock.now + seconds

    def refuses(self, write):
        return any(self._clock.now < self._refused_until.get(name, 0) for name in (write.kind, write.target))

    def _stop_webhook(self):
        self.note("webhook down", f"for {(seconds := self._rng.uniform(1, 40)):.1f}s")
        self._run.webhooks.down_until = self._clock.now + seconds

    # The cluster

    def _slow_program(self):
        programs = ["kueue", "job controller", "jobset controller", "kube-scheduler", "garbage collector"]
        programs += ["claim controller"] if self._run.scenario.has_devices else []
        self.slow(self._rng.choice(programs), self._rng.uniform(1, 15))

    def slow(self, program, seconds):
        self.note("program slow", f"{program} for {seconds:.1f}s")
        self._slow_until[program] = self._clock.now + seconds

    def _some_node(self):
        nodes = self._api.all("Node")
        usable = [key for key, node in nodes.items() if key[1][1].isdigit() and not node["spec"]]
        return self._rng.choice(usable) if usable else None

    def _replace_node(self, key):
        """So that every gang can still run."""
        node = self._run.scenario.node(labels_of(self._api.get("Node", key))[RACK])
        self._clock.after(self._rng.uniform(0, 40), partial(self._api.create, node))

    def _remove_node(self):
        if key := self._some_node():
            self.note("node removed", key[1])
            self._replace_node(key)
            self._api.delete("Node", key)

    def _drain_node(self):
        if key := self._some_node():
            self.note("node drained", key[1])
            self._replace_node(key)
            self._api.patch("Node", key, {"spec": {"unschedulable": True}})
            for pod_key, pod in list(self._api.all("Pod").items()):
                if pod["spec"].get("nodeName") == key[1]:
                    self._api.delete("Pod", pod_key)
            self._clock.after(self._rng.uniform(5, 40), partial(self._api.delete, "Node", key))

    def _kill_pod(self):
        running = [key for key, pod in self._api.all("Pod").items() if status_of(pod)["phase"] == "Running"]
        if running:
            key = self._rng.choice(running)
            self.note("pod deleted", key[1])
            self._api.delete("Pod", key)

    def foreign_pod(self, node=None, *, stays=False):
        """It comes through kube-scheduler. A few may stay for good, and new nodes make up for them."""
        gpus, notes = self._rng.choice([1, 4, 8]), {RUN_SECONDS: f"{self._rng.uniform(5, 60):.1f}"}
        if stays and self._squatters < _MOST_SQUATTERS and self._api.get("Node", ("", node)):
            self._squatters, notes = self._squatters + 1, None
            self._replace_node(("", node))
        selector = {"nodeSelector": {keys.HOSTNAME: node}} if node else {}
        pod = builders.pod(f"foreign-{next(self._numbers)}", builders.template(gpus, gpus=gpus, **selector))
        self.note("foreign pod", pod["metadata"]["name"])
        self._api.create(pod | {"metadata": pod["metadata"] | ({"annotations": notes} if notes else {})})

    def _on_pod(self, change):
        pod = change.new
        if (
            pod
            and not change.old
            and controller_of(pod).get("kind") == "Job"
            and self.happens(0.04, "duplicate")
            and (job := self._api.get("Job", ("default", controller_of(pod)["name"])))
        ):
            twin = pod_for(job, labels_of(pod).get(INDEX_LABEL, ""))
            duplicate = partial(self.duplicate, twin, self._rng.choice([0.1, 15]) * self._rng.random())
            self._clock.after(self._rng.choice([0.1, 3]) * self._rng.random(), duplicate)
        if (
            pod
            and GANG in labels_of(pod)
            and is_unschedulable(pod)
            and not is_unschedulable(change.old or pod)
        ):
            self._clock.after(_PATIENCE_SECONDS, partial(self._give_up_on, change.key))

    def duplicate(self, pod, unnoticed_seconds):
        """The Job controller, behind on its own watches, makes a pod again, and takes a while to notice."""
        self.note("pod duplicated", pod["metadata"]["generateName"])
        self.slow("job controller", unnoticed_seconds)
        self._api.create(pod)

    def _give_up_on(self, key):
        """A bare pod's pin cannot be changed. The manual says to delete it if its node does not come back."""
        pod = self._api.get("Pod", key)
        if pod and not is_true(pod, "PodScheduled"):
            self.note("bare pod given up", key[1])
            self._api.delete("Pod", key)
