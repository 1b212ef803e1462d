"""A stage on which jobs are submitted, and Kueue, their controllers and kube-scheduler do the rest."""

from muster.api import keys
from muster.cache import steering
from muster.cache.checks import timestamp
from muster.cache.writes import Write
from muster.model.workload import read_workload
from muster.standins.objects import conditions_with, is_terminating, is_true
from muster.workload.reports import BatchReport
from tests import builders
from tests.core.stage import Stage, merged

LOWER = {"withinClusterQueue": "LowerPriority"}
RECLAIMS = {"reclaimWithinCohort": "Any"}


class TeamStage(Stage):
    """Each keyword gives a flavor and its number of nodes: `a=2` makes a1 and a2, of 8 GPUs each."""

    def __init__(self, policy=None, **pools):
        super().__init__(**{"holds": {"enabled": False}} | (policy or {}))
        self.grace = 0
        """If it is set, an evicted pod is terminating until the test deletes it."""
        self.pulls_images = False
        """If it is set, a bound pod stays Pending."""
        self.backs_off = set()
        """The jobs that make no new pods."""
        self._seen = {}
        for pool, size in pools.items():
            self.put(builders.resource_flavor(pool, nodeLabels={"pool": pool}))
            self.add_nodes(*(self.node(f"{pool}{number + 1}") for number in range(size)))
        self.add_queue("default", dict.fromkeys(pools, 10_000))

    def node(self, name):
        return builders.node(name, gpus=8, labels={"pool": name.rstrip("0123456789")})

    def put(self, obj):
        super().put(obj)
        if obj["kind"] in ("Workload", "Pod"):
            self._seen[
                obj["metadata"].get("annotations", {}).get(keys.KUEUE_WORKLOAD, obj["metadata"]["name"])
            ] = None

    def create(self, name, gpus=8, size=1, *, on=None, least=None, kind="batch", parked=False, **options):
        """As the webhook does, it parks what could preempt. `least` allows partial admission."""
        where = {"nodeSelector": {builders.HOSTNAME: on}} if on else {}
        pod_template = builders.template(gpus=gpus, labels={keys.CLASS_LABEL: kind}, **where)
        workload = self.workload(name, pod_template, size, **options)
        workload["status"] = {"admissionChecks": [{"name": "muster", "state": "Pending", "message": ""}]}
        if least:
            workload["spec"]["podSets"][0]["minCount"] = least
            notes = {"kueue.x-k8s.io/job-min-parallelism": str(least)}
            self.put(
                builders.job(name, pod_template, size, spec={"suspend": True}, annotations=notes, uid=name)
            )
        rules = self.objects["ClusterQueue", workload["spec"]["queueName"]]["spec"].get("preemption", {})
        if parked or RECLAIMS.items() <= rules.items() or (rules and options.get("priority")):
            workload = merged(workload, steering.park(read_workload(workload), 0).body)
        self.put(workload)
        self.kueue.enqueue(name)

    def submit(self, *arguments, **options):
        self.create(*arguments, **options)
        self.run(1)

    def edit(self, name, **fields):
        """Changes the Workload's podSet, as Kueue does after an edit of its job."""
        (pod_set,) = self.objects["Workload", name]["spec"]["podSets"]
        self.patch("Workload", name, spec={"podSets": [merged(pod_set, fields)]})

    def occupy(self, *nodes, gpus=1):
        pod_template = builders.template(gpus=gpus, labels={keys.CLASS_LABEL: "batch"})
        for node in nodes:
            self.put(builders.pod(f"foreign-{node}", pod_template, node=node))

    def vacate(self, *nodes):
        for node in nodes:
            self.delete("Pod", f"foreign-{node}")
        self.run(1)

    def finish(self, name):
        for pod in self.pods_of(name):
            self.delete("Pod", pod["metadata"]["name"])
        self.delete("Workload", name)
        self.run(1)

    def react(self):
        super().react()
        seen, self._seen = self._seen, {}
        for name in seen:
            if workload := self.objects.get(("Workload", name)):
                self._follow(name, workload)

    def _follow(self, name, workload):
        is_active = workload["spec"].get("active") is not False
        if is_true(workload, "Evicted"):
            self._stop(name, workload)
        elif is_true(workload, "Admitted"):
            self._start(name, workload)
        elif is_true(workload, "QuotaReserved") and is_active and self.state(name) == "Ready":
            conditions = conditions_with(workload, self.now, Admitted=(True, "Admitted"))
            self.patch("Workload", name, status={"conditions": conditions})

    def _start(self, name, workload):
        for rank in range(workload["status"]["admission"]["podSetAssignments"][0]["count"]):
            if ("Pod", pod := f"{name}-{rank}") not in self.objects:
                if name not in self.backs_off:
                    self.create_pod(name, rank)
            elif self.pin_of(pod) and "nodeName" not in self.objects["Pod", pod]["spec"]:
                self.bind(pod)
                if self.pulls_images:
                    self.patch("Pod", pod, status={"phase": "Pending"})

    def _stop(self, name, workload):
        has_pods_to_stop = is_true(workload, "Admitted") and not self.kueue.is_being_replaced(name)
        for pod in self.pods_of(name) if has_pods_to_stop else ():
            if not self.grace:
                self.delete("Pod", pod["metadata"]["name"])
            elif not is_terminating(pod):
                ends = timestamp(self.now + self.grace)
                self.patch("Pod", pod["metadata"]["name"], metadata={"deletionTimestamp": ends})

    # Looking

    def running(self, name):
        """The nodes of its pods."""
        bound = (pod for pod in self.pods_of(name) if "nodeName" in pod["spec"] and not is_terminating(pod))
        return sorted(pod["spec"]["nodeName"] for pod in bound)

    def has_quota(self, name):
        return is_true(self.objects["Workload", name], "QuotaReserved")

    def message(self, name):
        return self.check(name)["message"]

    def victims(self):
        return sorted(name for name, _ in self.kueue.evicted)

    def take_statuses(self):
        """How many writes were for a Placement's status alone, since the last call."""
        count = len(self.effects)
        self.effects = [each for each in self.effects if not (isinstance(each, Write) and each.is_optional)]
        return count - len(self.effects)

    def take_work(self):
        """How many gangs have been solved, and how many writes made, since the last call."""
        effects, self.effects = self.effects, []
        solved = sum(effect.size for effect in effects if isinstance(effect, BatchReport))
        return solved, sum(isinstance(effect, Write) for effect in effects)
