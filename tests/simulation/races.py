"""Faults that chance would seldom bring together, aimed at the moments when most can go wrong."""

from functools import partial

from muster.api import keys
from muster.scheduling.batch import BatchResult
from muster.standins.jobs import pod_for
from muster.standins.objects import controller_of
from tests.builders import GPU
from tests.plan.devices import NICS
from tests.simulation.checker import NICS_OF_A_SPEED, SPEEDS

_RIVALS_APART_SECONDS = 3.0
_NICS = f"deviceclass.resource.kubernetes.io/{NICS}"


class Races:
    def __init__(self, run):
        self._run, self._api, self._clock, self._rng = run, run.api, run.clock, run.rng
        self._faults, self._next_rival_at = run.faults, 0.0
        self._api.watch("Placement", self._on_placement)

    def stepped(self, process):
        """Sends a job after any room that the leader takes for free and that is not.

        A mistake in the bookings then becomes a double booking, even if no other gang wants the node.
        """
        cluster = process.core.state.cluster
        if not self._faults.is_on or self._clock.now < self._next_rival_at:
            return
        free = cluster.free(GPU).tolist()
        nics = cluster.free(_NICS).tolist() if self._run.scenario.has_devices else None
        for node, row in cluster.rows.items():
            if free[row] > 0 and free[row] > self._run.checker.free_gpus(node):
                self._send_rival(node, int(free[row]))
                return
            if nics and nics[row] > 0 and nics[row] > sum(left := self._run.checker.free(node)[2:]):
                fewest = min(left)
                count = min(max(fewest, 0) + 1, NICS_OF_A_SPEED)
                self._send_rival(node, 0, f"{SPEEDS[left.index(fewest)]}-{count}")
                return

    def _send_rival(self, node, gpus, claim=""):
        self._next_rival_at = self._clock.now + _RIVALS_APART_SECONDS
        self._faults.note("rival job", f"{claim or f'{gpus} GPUs'} of {node}")
        self._run.load.submit_rival(node, gpus, claim)

    def solved_late(self, result):
        if isinstance(result, BatchResult) and self._faults.happens(0.3, "late solve"):
            self._intrude([node for plan in result.plans for node in sorted(plan.node_names)])

    def sent(self, write, *, is_in_doubt):
        if write.kind == "Placement" and is_in_doubt and self._faults.happens(0.3, "Placement write"):
            self._break_unseen_plan(write.key, _nodes_of(write.body))
        elif write.kind == "Job" and self._faults.happens(0.2):
            resize = partial(self._run.edits.resize, (write.key[0], f"job-{write.key[1]}"))
            self._clock.after(self._rng.choice([0, 0.03, 0.5]), resize)
        elif write.kind in ("Workload", "Job") and "status" not in write.body:
            if self._faults.happens(0.03):
                self._clock.after(self._rng.choice([0, 0.05, 1]), partial(self._meddle, write))
        elif write.pins_to and (pod := self._api.get("Pod", write.key)):
            if self._faults.happens(0.15 if is_in_doubt else 0.01):
                self._faults.stall("Pod", self._a_while())
                self._faults.slow("job controller", self._a_while())
                self._take_away(("default", pod["metadata"]["annotations"][keys.KUEUE_WORKLOAD]))
            elif self._faults.happens(0.12 if self._run.scenario.keeps_restarting else 0.02, "pin"):
                self._faults.foreign_pod(write.pins_to, stays=self._run.scenario.keeps_restarting)
        elif keys.DISCARDED in write.body.get("metadata", {}).get("annotations", ()) and self._faults.happens(
            0.4, "pin"
        ):
            self._clock.after(0, partial(self._faults.refuse, write.target, self._a_while()))

    def _meddle(self, write):
        """While a Workload is parked or let in, or its Job lowered or restored."""
        key = write.key if write.kind == "Workload" else (write.key[0], f"job-{write.key[1]}")
        races = [
            self._faults.crash,
            partial(self._faults.stall, self._rng.choice(["Workload", "Job"]), self._a_while()),
            partial(self._faults.slow, "kueue", self._a_while()),
            *[partial(self._run.edits.edit, key)] * 3,
        ]
        self._rng.choice(races)()

    def _on_placement(self, change):
        plan = change.new and change.new["spec"].get("plan")
        if not plan or (change.old and change.old["spec"]["plan"] == plan):
            return
        races = [
            self._break_unseen_plan,
            self._break_plan_that_stays_stored,
            self._break_admitted_plan,
            self._evict_unseen_pods,
            self._make_pod_after_eviction,
            self._end_at_any_moment,
        ]
        stressed = [race for race in races if race.__name__ in self._run.stress]
        if self._faults.happens(0.15, stressed[0].__name__ if stressed else None):
            race = self._rng.choice(stressed or races)
            self._clock.after(0, partial(race, change.key, _nodes_of(change.new)))

    def _break_unseen_plan(self, key, nodes):
        self._faults.stall("Placement", self._a_while())
        self._intrude(nodes)

    def _break_plan_that_stays_stored(self, key, nodes):
        self._faults.refuse(("Placement", key), self._a_while())
        self._intrude(nodes)

    def _break_admitted_plan(self, key, nodes):
        self._faults.refuse(("Placement", key), self._a_while())
        self._faults.slow("job controller", 3)
        self._clock.after(self._rng.uniform(0.5, 2.5), partial(self._intrude, nodes))

    def _evict_unseen_pods(self, key, nodes):
        self._faults.stall("Pod", self._rng.uniform(2, 6))
        self._clock.after(1, partial(self._faults.slow, "job controller", self._a_while()))
        self._clock.after(1, partial(self._run.edits.pause, key))

    def _make_pod_after_eviction(self, key, nodes):
        def evict():
            job = self._api.get("Job", (key[0], key[1].removeprefix("job-")))
            if job and not job["spec"]["suspend"]:
                self._run.edits.pause(key)
                self._clock.after(0.5, partial(self._faults.duplicate, pod_for(job, "0"), self._a_while()))

        self._clock.after(2, evict)

    def _end_at_any_moment(self, key, nodes):
        ends = [self._faults.crash, partial(self._take_away, key), partial(self._run.edits.pause, key)]
        self._clock.after(self._rng.uniform(0, 1.5), self._rng.choice(ends))

    def _a_while(self):
        return self._rng.uniform(4, 18)

    def _intrude(self, nodes):
        if nodes:
            self._faults.foreign_pod(self._rng.choice(nodes), stays=self._rng.random() < 0.1)

    def _take_away(self, key):
        """The user deletes a job, or only its Workload, which Kueue then makes again."""
        workload = self._api.get("Workload", key)
        if not workload or (name := controller_of(workload).get("name")) not in self._run.load.unfinished:
            return
        if self._rng.random() < 0.5:
            self._faults.note("job deleted", name)
            self._run.load.cancel(name)
        else:
            self._faults.note("workload deleted", name)
            self._api.delete("Workload", key)


def _nodes_of(placement):
    return [node for pod_set in placement["spec"]["podSets"] for node in pod_set["nodes"] if node]
