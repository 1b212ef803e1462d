"""The nodes, the policy and the seeded mix of gangs."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from e2e.chaos.records import GANG, NICS, SIZE
from e2e.cluster.api import Json, Objects, manifest
from e2e.cluster.kueue import NIC_CLASS, NIC_QUOTA
from e2e.cluster.kwok import RUN_TIME, STOP_TIME
from e2e.cluster.world import QUOTA, WORLD_LABEL, World
from muster.api import keys
from tests import builders
from tests.builders import BLOCK, GPU, RACK, Role
from tests.plan import devices

REPAIR_SECONDS = 10
SERVICE = "service"
GPUS_A_NODE = 8

_PRIORITIES = {"low": 0, "middle": 100, "high": 1000}
_RACK_SIZE, _BLOCK_SIZE = 4, 8
_NICS_A_NODE = 2
_OVERSOLD = 1.5  # more quota than room, so that gangs are parked, and victims chosen for room too
_POOL, _POOLS = "e2e.muster.dev/pool", ("even", "odd")  # racks go to the two flavors in turn
_MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
_EQUAL_COMPLETIONS = "kueue.x-k8s.io/job-completions-equal-parallelism"
_PATIENT = {"backoffLimit": 100}


@dataclass(frozen=True, slots=True)
class Gang:
    name: str
    objects: Objects


def node(position: int, name: str) -> Json:
    block, rack = position // _BLOCK_SIZE, position // _RACK_SIZE
    domains = {"zone": f"z{block // 2}", "block": f"b{block}", "rack": f"r{rack}"}
    labels = {_POOL: _POOLS[rack % len(_POOLS)]}
    made: Json = builders.node(
        name, cpu=32, gpus=GPUS_A_NODE, labels=labels, annotations={NICS: str(_NICS_A_NODE)}, **domains
    )
    return made


def nics_of(node_name: str) -> Json:
    made: Json = devices.slice_of(node_name, devices.several(_NICS_A_NODE, prefix="nic"), NIC_CLASS)
    return made


def publish_devices(world: World, nodes: int) -> None:
    world.apply(devices.device_class(NIC_CLASS))
    for count in range(1, _NICS_A_NODE + 1):
        world.apply(devices.claim_template(f"nics-{count}", devices.request(count, of=NIC_CLASS)))
    for i in range(nodes):
        world.apply(nics_of(f"n{i}"))


def furnish(world: World, nodes: int, batch_size: int = 15) -> None:
    world.add_nodes(*(node(i, f"n{i}") for i in range(nodes)))
    world.set_policy(
        repairTimeoutSeconds=REPAIR_SECONDS,
        unusedSlotSeconds=REPAIR_SECONDS,
        batching={"maxSize": batch_size},
        waiting={"retryBaseSeconds": 1, "retryMaxSeconds": 4},
        holds={"afterSeconds": 10},
    )
    for name, value in _PRIORITIES.items():
        world.apply(manifest(keys.KUEUE_API_VERSION, "WorkloadPriorityClass", name, value=value))


def share_quota(world: World, nodes: int) -> list[str]:
    """Put the world's queue and a second into a cohort, with equal parts of two flavors. Gives their names.

    Only the second reclaims from any priority, so the webhook leaves the first's lowest Workloads unparked.
    """
    policies = {world.queue: "LowerPriority", f"{world.queue}-second": "Any"}
    flavors = {f"{world.name}-{pool}": pool for pool in _POOLS}
    for flavor, pool in flavors.items():
        world.apply(builders.resource_flavor(flavor, nodeLabels={WORLD_LABEL: world.name, _POOL: pool}))
    quota = QUOTA | {GPU: str(int(nodes * GPUS_A_NODE * _OVERSOLD) // len(flavors) // len(policies))}
    quota[NIC_QUOTA] = "1000"
    resources = [{"name": name, "nominalQuota": amount} for name, amount in quota.items()]
    offers = [{"name": flavor, "resources": resources} for flavor in flavors]
    for queue, reclaim in policies.items():
        cluster_queue = builders.cluster_queue(
            queue,
            resourceGroups=[{"coveredResources": list(quota), "flavors": offers}],
            admissionChecksStrategy={"admissionChecks": [{"name": world.name}]},
            cohortName=world.name,
            preemption={"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": reclaim},
        )
        world.apply(cluster_queue)
        world.apply(builders.local_queue(queue, queue))
        world.wait_condition("LocalQueue", queue, "Active")
    return list(policies)


def service(queue: str) -> Gang:
    labels = {GANG: SERVICE, keys.KUEUE_QUEUE: queue}
    return Gang(SERVICE, [builders.deployment(SERVICE, builders.template(cpu=2), 4, labels=labels)])


def errand(name: str, queue: str) -> Gang:
    """A Job for which there is always quota and room."""
    labels = {GANG: name, keys.KUEUE_QUEUE: queue}
    pod = builders.template(cpu="10m", annotations={RUN_TIME: "0s"})
    return Gang(name, [builders.job(name, pod, spec=_PATIENT, labels=labels)])


def gangs(seed: int, count: int, queues: Sequence[str], *, has_devices: bool = False) -> list[Gang]:
    """Every ten have each shape. A group names no queue, and so goes to the world's."""
    random = Random(seed)
    shapes = ["small"] * 2 + ["wide"] * 2 + ["partial", "rack", "roles", "roles", "group", "block"]
    order = [shape for _ in range(0, count, len(shapes)) for shape in random.sample(shapes, len(shapes))]
    return [
        _Maker(random, f"{shape}-{i}", random.choice(queues), has_devices and shape != "block").make(shape)
        for i, shape in enumerate(order[:count])
    ]


class _Maker:
    """No Job has over two pods on a node: the Job controller doubles its back-off for each that is lost."""

    def __init__(self, random: Random, name: str, queue: str, may_claim: bool) -> None:
        self._random, self._name, self._queue = random, name, queue
        self._nics = random.randint(0, _NICS_A_NODE) if may_claim else 0
        priority = random.choices(list(_PRIORITIES), [6, 3, 1])[0]
        self._labels = {GANG: name, keys.KUEUE_PRIORITY_CLASS: priority}
        self._times = {RUN_TIME: f"{random.randint(2, 6)}s", STOP_TIME: f"{random.choice([0, 0, 2])}s"}

    def make(self, shape: str) -> Gang:
        pick = self._random.choice
        match shape:
            case "small":
                objects = self._job(pick([1, 2]), pick([1, 2, 4]), {})
            case "wide":
                objects = self._job(pick([2, 3, 4]), pick([4, 8]), {})
            case "partial":
                notes = {_MIN_PARALLELISM: "2", _EQUAL_COMPLETIONS: pick(["true", "false"])}
                objects = self._job(pick([3, 4]), 8, {}, notes)
            case "rack":
                objects = self._job(pick([2, 3, 4]), 8, {keys.REQUIRED_TOPOLOGY: RACK})
            case "block":
                objects = self._job(pick([6, 8]), 4, {keys.REQUIRED_TOPOLOGY: BLOCK})
            case "roles":
                objects = self._jobset(pick([1, 2]), pick([4, 8]), pick([RACK, BLOCK]))
            case _:
                objects = self._group(pick([2, 3]), pick([0, 1]), pick([4, 8]))
        return Gang(self._name, objects)

    def _template(self, size: int, gpus: int, annotations: Json) -> Json:
        annotations = annotations | self._times | {SIZE: str(size)}
        made: Json = builders.template(2, "4Gi", gpus, labels={GANG: self._name}, annotations=annotations)
        if self._nics and gpus:
            made["spec"]["resourceClaims"] = [
                {"name": "nics", "resourceClaimTemplateName": f"nics-{self._nics}"}
            ]
        return made

    def _job(self, count: int, gpus: int, topology: Json, notes: Json | None = None) -> Objects:
        labels = self._labels | {keys.KUEUE_QUEUE: self._queue}
        pod = self._template(count, gpus, topology)
        return [builders.job(self._name, pod, count, spec=_PATIENT, labels=labels, annotations=notes)]

    def _jobset(self, replicas: int, gpus: int, level: str) -> Objects:
        size, topology = 1 + 2 * replicas, {keys.GANG_REQUIRED_TOPOLOGY: level}
        leader = Role("leader", self._template(size, 0, topology))
        workers = Role("workers", self._template(size, gpus, topology), 2, replicas)
        labels = self._labels | {keys.KUEUE_QUEUE: self._queue}
        made = builders.jobset(self._name, leader, workers, labels=labels)
        for each in made["spec"]["replicatedJobs"]:
            each["template"]["spec"] |= _PATIENT
        return [made]

    def _group(self, minimum: int, extras: int, gpus: int) -> Objects:
        labels = self._labels | {keys.GROUP_LABEL: self._name, keys.MIN_AVAILABLE: str(minimum)}
        pod = self._template(minimum + extras, gpus, {})
        pod["spec"]["restartPolicy"] = "Never"
        return [builders.pod(f"{self._name}-{i}", pod, labels=labels) for i in range(minimum + extras)]
