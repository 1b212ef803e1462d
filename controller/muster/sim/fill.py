"""The fill test: pods arrive one by one and never leave, until they have asked for every GPU."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from muster.model.errors import InputError
from muster.sim.cluster import Observer, SimulatedCluster
from muster.sim.inputs import WHOLE, Job, in_gpus
from muster.sim.policies import MUSTER, PeerModel
from muster.sim.shares import SharedGpus
from muster.sim.sharing import SHARING_MODELS, SharingModel
from muster.sim.site import Site

Progress = Callable[[int, int], None]
"""Is told how many jobs are done, and of how many."""

_MOST_DRAWS = 1_000_000
_PLACEMENT_ONLY = {"holds": {"enabled": False}}


@dataclass(frozen=True, slots=True)
class Fill:
    policy: str
    seed: int
    site: Site
    drawn: int
    refused: list[Job]
    curve: list[tuple[float, float]]
    """GPUs asked for so far, and how many of those were refused."""


def draw(pods: Sequence[Job], gpus: int, seed: int) -> list[Job]:
    """With replacement, until the demand equals `gpus`. A draw that would overshoot is passed over."""
    sizes, left = [pod.thousandths for pod in pods], gpus * WHOLE
    file = pods[0].place.rpartition(": ")[0]
    if not (smallest := min(filter(None, sizes), default=0)):
        raise InputError(f"{file}: no pod asks for a GPU")
    if smallest > left:
        raise InputError(
            f"{file}: its smallest GPU pod asks for {in_gpus(smallest):,}, and the cluster has {gpus:,}"
        )
    drawn: list[Job] = []
    chance = random.Random(seed)
    for _ in range(_MOST_DRAWS):
        if left < smallest:
            return drawn
        if (pod := chance.choice(pods)).thousandths <= left:
            drawn.append(replace(pod, name=f"{pod.name}#{len(drawn) + 1}"))
            left -= pod.thousandths
    raise InputError(f"{_MOST_DRAWS:,} draws from the pod list do not ask for all of the cluster's GPUs")


def has_shares(pods: Sequence[Job]) -> bool:
    """Whether any asks for part of a GPU."""
    return any(pod.ask.share < WHOLE for pod in pods)


def fill(site: Site, pods: Sequence[Job], policy: str, seed: int, progress: Progress) -> Fill:
    site.check(pods)
    drawn = draw(pods, site.gpus, seed)
    site.shared = SharedGpus(site.open_gpus) if has_shares(pods) else None
    sharing = SharingModel(policy, site, pods) if policy in SHARING_MODELS else None
    placer = sharing or (_MusterPlacer(site) if policy == MUSTER else PeerModel(policy, site, seed))
    refused, asked, lost = [], 0, 0
    curve: list[tuple[float, float]] = [(0, 0)]
    for done, pod in enumerate(drawn, 1):
        asked += pod.thousandths
        if nodes := placer.place(pod):
            site.start(pod.name, pod.ask, nodes, sharing.chosen if sharing else ())
        else:
            refused.append(pod)
            lost += pod.thousandths
        curve.append((in_gpus(asked), in_gpus(lost)))
        progress(done, len(drawn))
    return Fill(policy, seed, site, len(drawn), refused, curve)


class _MusterPlacer:
    def __init__(self, site: Site) -> None:
        self._nodes: dict[Job, tuple[str, ...]] = {}
        self._cluster = SimulatedCluster(site, Observer(started=self._nodes.__setitem__), _PLACEMENT_ONLY)

    def place(self, job: Job) -> tuple[str, ...]:
        """Submit the job, and take it back unless it starts at once."""
        self._cluster.create(job)
        self._cluster.settle()
        if job not in self._nodes:
            self._cluster.delete(job)
            self._cluster.settle()
        return self._nodes.pop(job, ())
