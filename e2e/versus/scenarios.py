"""What a seed stands for: nodes, queues, and the steps that are played on them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from random import Random

from e2e.cluster.api import Json

NODE_GPUS = 8
PRIORITIES = (0, 10, 100)

_NODES_PER_RACK = 2


@dataclass(frozen=True)
class NodeSpec:
    name: str
    flavor: str
    rack: str


@dataclass(frozen=True)
class QueueSpec:
    """A ClusterQueue or a Cohort."""

    name: str
    quotas: Mapping[str, Json]
    """By flavor, in order: the nominal quota and the limits, in GPUs."""
    parent: str = ""
    settings: Json = field(default_factory=dict)
    """Further fields of its spec."""


@dataclass(frozen=True)
class JobSpec:
    name: str
    queue: str
    gpus: int
    pods: int = 1
    priority: int = 0
    min_pods: int | None = None
    in_one_rack: bool = False
    node: NodeSpec | None = None
    """The node that it is tied to."""


class Action(StrEnum):
    SUBMIT = "submit"
    END = "end"
    DRAIN = "drain"
    UNCORDON = "uncordon"
    WAIT = "wait until gangs are old enough for a hold"
    ALIGN = "end what differs:"


@dataclass(frozen=True)
class Step:
    action: Action
    names: tuple[str, ...] = ()
    """Of jobs or of nodes."""


@dataclass(frozen=True)
class Scenario:
    seed: int
    nodes: tuple[NodeSpec, ...]
    cohorts: tuple[QueueSpec, ...]
    queues: tuple[QueueSpec, ...]
    jobs: Mapping[str, JobSpec]
    """In the order in which they are submitted."""
    steps: tuple[Step, ...] = ()

    @property
    def flavors(self) -> list[str]:
        return list(dict.fromkeys(node.flavor for node in self.nodes))

    def rank(self, job: str) -> tuple[int, int]:
        """The more urgent job has the lower, and then the older."""
        return -self.jobs[job].priority, list(self.jobs).index(job)


def draw_scenario(seed: int) -> Scenario:
    """Jobs that are tied to nodes fragment the pools alike on both sides. Then others come and go."""
    draw = Random(seed)
    sizes = draw.choice([{"a": 3}, {"a": 4}, {"a": 2, "b": 2}, {"a": 3, "b": 2}, {"a": 2, "b": 1, "c": 1}])
    nodes = tuple(
        NodeSpec(f"{flavor}{number}", flavor, f"{flavor}{number // _NODES_PER_RACK}")
        for flavor, size in sizes.items()
        for number in range(size)
    )
    cohorts, queues = draw_queues(draw, {flavor: size * NODE_GPUS for flavor, size in sizes.items()})
    jobs = list(_tied_jobs(draw, nodes, queues))
    steps = [Step(Action.SUBMIT, (job.name,)) for job in jobs]
    living = [job.name for job in jobs]
    later = [Action.SUBMIT] * draw.randint(3, 4) + [Action.END] * draw.randint(0, 1)
    later += [Action.DRAIN] * (draw.random() < 0.15) + [Action.WAIT] * (draw.random() < 0.08)
    draw.shuffle(later)
    drained = (draw.choice(nodes).name,)
    for action in [Action.SUBMIT, *later, Action.END]:
        if action is Action.SUBMIT:
            jobs.append(_free_job(draw, f"j{len(jobs)}", queues))
            living.append(jobs[-1].name)
            steps.append(Step(action, (jobs[-1].name,)))
        elif action is Action.END:
            steps.append(Step(action, (living.pop(draw.randrange(len(living) * 2 // 3)),)))
        else:
            steps.append(Step(action, drained if action is Action.DRAIN else ()))
    steps += [Step(Action.UNCORDON, drained)] * (Action.DRAIN in later)
    return Scenario(seed, nodes, cohorts, queues, {job.name: job for job in jobs}, tuple(steps))


def draw_queues(
    draw: Random, capacity: Mapping[str, int]
) -> tuple[tuple[QueueSpec, ...], tuple[QueueSpec, ...]]:
    """The cohorts and the ClusterQueues that share about so many GPUs of each flavor."""
    parents = draw.choice(
        [
            [""],
            ["", ""],
            ["root"] * 2,
            ["root"] * 2,
            ["root"] * 3,
            ["left", "left", "right"],
            ["left", "root"],
        ]
    )
    cohorts = [
        QueueSpec(
            name,
            {flavor: {"nominalQuota": draw.choice([0, 0, 4])} for flavor in capacity},
            "" if name == "root" else "root",
            _weight(draw),
        )
        for name in dict.fromkeys(["root", *parents] if any(parents) else [])
    ]
    queues = [
        QueueSpec(
            f"q{number}",
            {flavor: _quota(draw, gpus / len(parents), parent) for flavor, gpus in capacity.items()},
            parent,
            _settings(draw) | _weight(draw),
        )
        for number, parent in enumerate(parents)
    ]
    return tuple(cohorts), tuple(queues)


def _quota(draw: Random, share: float, parent: str) -> Json:
    nominal = 4 * round(share * draw.choice([0.75, 1, 1, 1, 1.5]) / 4)
    quota = {"nominalQuota": nominal}
    if parent and draw.random() < 0.2:
        quota["borrowingLimit"] = draw.choice([4, 8])
    if parent and draw.random() < 0.15:
        quota["lendingLimit"] = nominal // 2
    return quota


def _weight(draw: Random) -> Json:
    return {"fairSharing": {"weight": draw.choice([1, 1, 2])}}


def _settings(draw: Random) -> Json:
    preemption: Json = {
        "withinClusterQueue": draw.choice(
            ["Never", "LowerPriority", "LowerPriority", "LowerOrNewerEqualPriority"]
        ),
        "reclaimWithinCohort": draw.choice(["Never", "LowerPriority", "Any", "Any"]),
    }
    if preemption["reclaimWithinCohort"] != "Never" and draw.random() < 0.35:
        threshold = draw.choice([{}, {"maxPriorityThreshold": PRIORITIES[0]}])
        preemption["borrowWithinCohort"] = {"policy": "LowerPriority", **threshold}
    fungibility = draw.choice(
        [
            *[{}] * 4,
            {"whenCanPreempt": "MayStopSearch"},
            {"whenCanBorrow": "TryNextFlavor"},
            {"whenCanBorrow": "TryNextFlavor", "preference": "PreemptionOverBorrowing"},
        ]
    )
    strategy = "StrictFIFO" if draw.random() < 0.25 else "BestEffortFIFO"
    return {"preemption": preemption, "flavorFungibility": fungibility, "queueingStrategy": strategy}


def _tied_jobs(draw: Random, nodes: tuple[NodeSpec, ...], queues: tuple[QueueSpec, ...]) -> Iterator[JobSpec]:
    """Most are of one queue, so that it borrows."""
    free = dict.fromkeys(nodes, NODE_GPUS)
    for number, node in enumerate(draw.sample(nodes * 2, draw.randint(3, 5))):
        if free[node]:
            gpus = min(draw.choice([1, 2, 4, 4, 4, 6, 8]), free[node])
            free[node] -= gpus
            queue = draw.choice([queues[-1], draw.choice(queues)])
            yield JobSpec(f"t{number}", queue.name, gpus, priority=draw.choice([0, 0, 10]), node=node)


def _free_job(draw: Random, name: str, queues: tuple[QueueSpec, ...]) -> JobSpec:
    gpus, pods = draw.choice([(2, 1), (4, 1), (8, 1), (8, 1), (4, 2), (6, 2), (8, 2), (8, 2), (4, 3), (8, 3)])
    return JobSpec(
        name,
        draw.choice([queues[0], draw.choice(queues)]).name,
        gpus,
        pods,
        draw.choice(PRIORITIES),
        min_pods=draw.randrange(1, pods) if pods > 1 and draw.random() < 0.3 else None,
        in_one_rack=pods > 1 and draw.random() < 0.3,
    )
