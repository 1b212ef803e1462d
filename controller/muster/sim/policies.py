"""The policies by name, and the models of the peers."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from muster.sim import baselines
from muster.sim.inputs import Ask, Job
from muster.sim.site import NAMESPACE, Site

MUSTER = "muster"
MODELS = ("least-allocated", "most-allocated", "least-free")
POLICIES = (MUSTER, *MODELS)


class PeerModel:
    """A peer's choice of nodes, behind a queue that starts whatever fits and keeps room for nobody."""

    def __init__(self, name: str, site: Site, seed: int) -> None:
        self._name, self._site = name, site
        self._luck = np.random.default_rng(seed)

    def place(self, job: Job) -> tuple[str, ...]:
        """A node for each pod as the cluster is now, or none at all."""
        rows = self._least_free(job.ask) if self._name == "least-free" else self._by_allocation(job.ask)
        return tuple(self._site.cluster.at(row).name for row in rows or ())

    def _least_free(self, ask: Ask) -> list[int] | None:
        """Gangs prefer one rack, as their owners would ask of TAS. A single pod is unconstrained."""
        site = self._site
        preferred = max(len(site.levels) - 1, 0) if ask.pods > 1 else None
        level = site.tier_of(ask.level) if ask.level else preferred
        return baselines.least_free(site.room(ask), site.tiers, ask.pods, level, required=bool(ask.level))

    def _by_allocation(self, ask: Ask) -> list[int] | None:
        """The scheduler scores CPU and memory by default. Those who make it pack add the GPUs."""
        site, most = self._site, self._name == "most-allocated"
        cluster, room = site.cluster, site.room(ask)
        if room.sum() < ask.pods:
            return None
        # Where the pods state neither, the scheduler counts a small default for each, so it spreads them.
        if ask.cpu or ask.memory:
            names = ["cpu", "memory", site.gpu] if most else ["cpu", "memory"]
        else:
            names = [site.gpu if most else "pods"]
        size = np.array([cluster.allocatable(name) for name in names], float)
        free = np.array([cluster.free(name) for name in names], float)
        asked = np.array([[site.shape(ask).requests.get(name, 0)] for name in names], float)
        scale = (size > 0) / np.maximum(size, 1) / np.maximum((size > 0).sum(axis=0), 1)
        used, step = ((size - free) * scale).sum(axis=0), (asked * scale).sum(axis=0)
        return baselines.by_allocation(
            room, used, step, ask.pods, most=most, luck=self._luck.random(len(room))
        )

    def victims(self, job: Job, starts: Mapping[Job, float]) -> list[Job]:
        """Kueue's order: lowest priority, then the latest admitted. Those not needed after all are spared."""
        site, cluster = self._site, self._site.cluster
        ask = job.ask if self._name == "least-free" else replace(job.ask, level="")
        outranked = [other for other in starts if other.priority < job.priority]
        if not (outranked and site.policy.preemption.enabled):
            return []
        gone = {}
        for other in sorted(outranked, key=lambda other: (other.priority, -starts[other])):
            gone[other] = [*cluster.node_pods.of_workload(NAMESPACE, other.name)]
            site.stop(other.name)
            if site.fits(ask):
                break
        victims, is_enough = [], site.fits(ask)
        for other, pods in reversed(gone.items()):
            for pod in pods:
                cluster.add(pod)
            if is_enough and not site.fits(ask):
                victims.append(other)
                site.stop(other.name)
        for pod in (pod for victim in victims for pod in gone[victim]):
            cluster.add(pod)
        return victims
