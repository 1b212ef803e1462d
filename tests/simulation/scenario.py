"""What a seed draws before the run: the nodes, the queues, the policy and how bad the faults are."""

import math
from itertools import count

from muster.api import keys
from muster.standins.autoscaler import NodeGroup
from tests import builders
from tests.builders import GPU, RACK
from tests.simulation import devices

START = 1_800_000_000.0
QUEUES = ("a", "b")
PRIORITIES = {"low": 0, "normal": 10, "high": 20}
NODE_CPUS, NODE_GPUS = 32, 8
NEW_NODES = 2
CYCLE = 10
"""Of this many seeds, one has the worst faults and one has restarts to the end."""
RIVALS_QUEUE, NODE_NAME, POOL = "rivals", "example.com/node", "example.com/pool"
_LARGEST_GANG_NODES = 2


class Scenario:
    def __init__(self, seed, rng, *, wants_devices=False):
        self.racks, self.rack_size = rng.choice([(2, 2), (2, 3), (3, 2)])
        self.method = rng.choice(["None", "None", "None", "ProvisioningRequest", "PlaceholderPods"])
        self.method = "None" if wants_devices else self.method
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
                "keepQuotaSeconds": rng.choice([0, 0, 0, 15]),
                "retryBaseSeconds": 5,
                "retryMaxSeconds": 40,
            },
            "holds": {"afterSeconds": rng.choice([5, 30]), "expireSeconds": 120},
            "preemption": {"timeoutSeconds": 90},
            "defragmentation": {"enabled": rng.random() < 0.3},
            "placeholders": {"defend": rng.random() < 0.25},
        }
        self.flavors = rng.choice([["first"], ["first", "second"]])
        """The last has the second rack and all new nodes, and the first has the rest."""
        self.reclaim = rng.choice([None, None, "Any", "Any", "LowerPriority", "Never"])
        """None if the queues have no cohort."""
        self.strict_queues = rng.choice([(), (), QUEUES[:1], QUEUES])
        self.node_groups = []
        if self.method != "None":
            self._add_provisioning(rng)
        self._quota_share = rng.choice([0.6, 0.75, 1.0])
        self._numbers = count(1)
        self.has_devices = wants_devices or (self.method == "None" and seed // CYCLE % 4 == 3)
        """Not with an autoscaler, where a gang with claims and no room passes through."""

    def features(self):
        drawn = {"two flavors": self.flavors[1:], "a cohort": self.reclaim, "StrictFIFO": self.strict_queues}
        drawn["devices"] = self.has_devices
        return [name for name, value in drawn.items() if value]

    def _add_provisioning(self, rng):
        labels = {"type": "new", RACK: "new", POOL: self.flavors[-1]}
        shape = {"name": "new", "allocatable": {"cpu": NODE_CPUS, GPU: NODE_GPUS}, "labels": labels}
        shapes = [shape | {"maxNodes": NEW_NODES}]
        times = {"gatherSeconds": 5, "timeoutSeconds": 60, "retrySeconds": 30}
        self.policy["provisioning"] = {"method": self.method, "shapes": shapes, **times}
        template = builders.node("new", NODE_CPUS, gpus=NODE_GPUS, labels=labels)
        self.node_groups = [NodeGroup(template, rng.choice([NEW_NODES, NEW_NODES, 1]), idle_seconds=45)]

    def node(self, rack):
        name = f"n{next(self._numbers)}"
        labels = {NODE_NAME: name, POOL: self._flavor_of(rack)}
        return builders.node(name, NODE_CPUS, gpus=NODE_GPUS, rack=rack, labels=labels)

    def _flavor_of(self, rack):
        return self.flavors[-1] if rack == "r1" else self.flavors[0]

    def _queue(self, name):
        """Rivals come in a queue that does not preempt, so that nothing parks them."""
        spec = {"admissionChecksStrategy": {"admissionChecks": [{"name": "muster"}]}}
        if name != RIVALS_QUEUE:
            spec["preemption"] = {"withinClusterQueue": "LowerPriority"}
            spec["queueingStrategy"] = "StrictFIFO" if name in self.strict_queues else "BestEffortFIFO"
            if self.reclaim:
                spec["cohortName"], spec["preemption"]["reclaimWithinCohort"] = "all", self.reclaim
        queue = builders.cluster_queue(name, *self.flavors, covers=(GPU, "cpu"), **spec)
        for flavor in queue["spec"]["resourceGroups"][0]["flavors"]:
            # Each queue alone has at most the flavor's nodes, and the two together have more.
            racks = sum(self._flavor_of(f"r{rack}") == flavor["name"] for rack in range(self.racks))
            gpus = max(math.ceil(racks * self.rack_size * self._quota_share), _LARGEST_GANG_NODES) * NODE_GPUS
            if "cohortName" in spec:
                gpus = gpus * 5 // 8
            flavor["resources"] = [{"name": GPU, "nominalQuota": gpus}, *flavor["resources"][1:]]
        return queue

    def objects(self):
        check = {"spec": {"controllerName": keys.CONTROLLER_NAME}}
        yield builders.cluster_object(builders.KUEUE, "AdmissionCheck", "muster", check)
        yield builders.placement_policy(levels=[RACK], **self.policy)
        yield from (builders.resource_flavor(name, nodeLabels={POOL: name}) for name in self.flavors)
        yield builders.namespace("default")
        yield from devices.objects() if self.has_devices else ()
        for name, value in PRIORITIES.items():
            yield builders.cluster_object(builders.KUEUE, "WorkloadPriorityClass", name, {"value": value})
        for name in (*QUEUES, RIVALS_QUEUE):
            yield self._queue(name)
            yield builders.local_queue(name, name)
        for rack in range(self.racks):
            yield from (self.node(f"r{rack}") for _ in range(self.rack_size))
