"""What a seed draws before the run: the nodes, the queues, the policy and how bad the faults are."""

from itertools import count

from muster.api import keys
from muster.standins.autoscaler import NodeGroup
from tests import builders
from tests.builders import GPU, RACK

START = 1_800_000_000.0
QUEUES = ("a", "b")
PRIORITIES = {"low": 0, "normal": 10, "high": 20}
NODE_CPUS, NODE_GPUS = 32, 8
NEW_NODES = 2
CYCLE = 10
"""Of this many seeds, one has the worst faults and one has restarts to the end."""
RIVALS_QUEUE, NODE_NAME = "rivals", "example.com/node"


class Scenario:
    def __init__(self, seed, rng):
        self.racks, self.rack_size = rng.choice([(2, 2), (2, 3), (3, 2)])
        self.method = rng.choice(["None", "None", "None", "ProvisioningRequest", "PlaceholderPods"])
        self.fault_rate = {0: 0.7, 5: 2.0}.get(seed % CYCLE) or rng.choice([0.05, 0.1, 0.3])
        """Scales how often each fault happens."""
        self.seconds_apart = rng.choice([10, 20, 20, 30, 30, 30])
        """Between gangs, on average. At 10 the cluster is overloaded."""
        self.gathering_seconds = rng.choice([0.05, 0.3, 0.6, 0.6])
        """The longest that the controller lets events gather for one step."""
        self.keeps_restarting = seed % CYCLE == 0
        """The leader crashes every 20 s, even after the other faults have stopped."""
        self.has_standby = rng.random() < 0.5
        self.policy = {
            "repairTimeoutSeconds": 30 if self.keeps_restarting else rng.choice([10, 30]),
            "unusedSlotSeconds": 40,
            "batching": {"windowMilliseconds": rng.choice([0, 100])},
            "waiting": {
                "keepQuotaSeconds": rng.choice([15, 60]),
                "retryBaseSeconds": 5,
                "retryMaxSeconds": 40,
            },
            "holds": {"afterSeconds": rng.choice([5, 30]), "expireSeconds": 120},
            "preemption": {"timeoutSeconds": 90},
            "defragmentation": {"enabled": rng.random() < 0.3},
            "placeholders": {"defend": rng.random() < 0.25},
        }
        self.node_groups = []
        if self.method != "None":
            self._add_provisioning(rng)
        # Each queue alone asks for less than the cluster has, and the two together for more.
        self.quota = round(self.racks * self.rack_size * rng.choice([0.6, 0.75, 1.0]) + 0.5) * NODE_GPUS
        self._numbers = count(1)

    def _add_provisioning(self, rng):
        labels = {"type": "new", RACK: "new"}
        shape = {"name": "new", "allocatable": {"cpu": NODE_CPUS, GPU: NODE_GPUS}, "labels": labels}
        shapes = [shape | {"maxNodes": NEW_NODES}]
        times = {"gatherSeconds": 5, "timeoutSeconds": 60, "retrySeconds": 30}
        self.policy["provisioning"] = {"method": self.method, "shapes": shapes, **times}
        template = builders.node("new", NODE_CPUS, gpus=NODE_GPUS, labels=labels)
        self.node_groups = [NodeGroup(template, rng.choice([NEW_NODES, NEW_NODES, 1]), idle_seconds=45)]

    def node(self, rack):
        name = f"n{next(self._numbers)}"
        return builders.node(name, NODE_CPUS, gpus=NODE_GPUS, rack=rack, labels={NODE_NAME: name})

    def objects(self):
        check = {"spec": {"controllerName": keys.CONTROLLER_NAME}}
        yield builders.cluster_object(builders.KUEUE, "AdmissionCheck", "muster", check)
        yield builders.placement_policy(levels=[RACK], **self.policy)
        yield builders.resource_flavor("flavor")
        yield builders.namespace("default")
        for name, value in PRIORITIES.items():
            yield builders.cluster_object(builders.KUEUE, "WorkloadPriorityClass", name, {"value": value})
        for name in (*QUEUES, RIVALS_QUEUE):
            queue = builders.cluster_queue(
                name,
                "flavor",
                covers=(GPU, "cpu"),
                preemption={"withinClusterQueue": "LowerPriority"},
                admissionChecksStrategy={"admissionChecks": [{"name": "muster"}]},
            )
            queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"] = self.quota
            yield queue
            yield builders.local_queue(name, name)
        for rack in range(self.racks):
            yield from (self.node(f"r{rack}") for _ in range(self.rack_size))
