"""The simulated cluster: its nodes, the pods on them, and what a job's pods look like in it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from muster.api import keys
from muster.api.keys import WorkloadClass
from muster.cache.snapshot import Snapshot
from muster.model.cluster import Cluster, Ints, Mask
from muster.model.demand import GPU_PRODUCT
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.frozen import Labels, Resources
from muster.model.gang import MOST_PODS
from muster.model.levels import Levels, level_name
from muster.model.node import Node
from muster.model.node_pods import NodePod
from muster.model.podrules import REQUIRED
from muster.model.resources import is_accelerator
from muster.model.shape import PodShape
from muster.offline.manifests import Manifests
from muster.sim.inputs import GPU, WHOLE, Ask, Job, in_gpus
from muster.sim.shares import SharedGpus
from muster.solver.problem import filters
from muster.solver.problem.topology import topology_of

NAMESPACE = "simulated"


@dataclass(frozen=True, slots=True)
class Setup:
    """What a site is built from, afresh for each run."""

    nodes: Sequence[Node] = ()
    levels: Levels = ()
    objects: Sequence[tuple[str, Json]] = ()
    """A cluster dump, each object with its place."""
    without_batch: bool = False


class Site:
    def __init__(self, setup: Setup) -> None:
        dump = Manifests(setup.objects)
        self.cache, self.warnings = dump.cache, dump.warnings
        self.cluster = cluster = self.cache.cluster
        for node in setup.nodes:
            cluster.set_node(node)
        for pod in [*cluster.node_pods.all()]:
            if pod.terminating or (setup.without_batch and pod.workload_class is WorkloadClass.BATCH):
                cluster.remove(pod.key)
        self.policy = self.cache.policy_for("")
        if setup.levels and self.policy.topology_levels is None:
            self.policy = self.policy.model_copy(update={"topology_levels": list(setup.levels)})
        self.levels = self.cache.levels(self.policy)
        kinds = sorted(filter(is_accelerator, cluster.resources))
        self.gpu = max(kinds, key=lambda name: int(cluster.allocatable(name).sum()), default=GPU)
        self._shapes: dict[Ask, PodShape] = {}
        self.shared: SharedGpus | None = None
        """Set where pods may take part of a GPU. The cluster then counts each GPU that is not wholly free."""
        if not cluster.rows:
            raise InputError("the cluster has no nodes")
        if not self.gpus:
            raise InputError(
                "no node has a free GPU for the jobs: all are taken, tainted, cordoned or unready"
            )

    @cached_property
    def open_gpus(self) -> Ints:
        """By row, the GPUs that are free at the start and that the jobs may use."""
        return np.where(self.allows(Ask(1)), self.cluster.free(self.gpu).clip(min=0), 0)

    def allows(self, ask: Ask) -> Mask:
        """By row, whether such a pod may run there."""
        allowed: Mask = np.all(
            [mask for _, mask in filters.node_filters(self.cluster, self.shape(ask))], axis=0
        )
        return allowed

    @property
    def gpus(self) -> int:
        return int(self.open_gpus.sum())

    @property
    def node_gpus(self) -> int:
        """Of the largest node that the jobs may use."""
        return int(self.cluster.allocatable(self.gpu)[self.open_gpus > 0].max())

    @property
    def idle_gpus(self) -> float:
        if self.shared:
            return in_gpus(int(self.shared.left.sum()))
        return int(self.cluster.free(self.gpu)[self.open_gpus > 0].sum())

    def shape(self, ask: Ask) -> PodShape:
        if ask not in self._shapes:
            template = Fields({"spec": self.pod_spec(ask)})
            self._shapes[ask] = self.cache.shape_to_be(template, NAMESPACE, Labels(), claims_exist=False)
        return self._shapes[ask]

    def room(self, ask: Ask) -> Ints:
        """By row, how many of these pods fit now."""
        if self.shared is None or ask.share == WHOLE:
            return filters.room(self.cluster, self.shape(ask), MOST_PODS)
        room = filters.room(self.cluster, self._with_gpus(ask, 0), MOST_PODS)
        np.minimum(room, (self.shared.left // ask.share).sum(axis=1), out=room)
        return room

    def fits(self, ask: Ask) -> bool:
        room = self.room(ask)
        if ask.level:
            room = np.bincount(self.tiers[self.tier_of(ask.level)], room)
        return bool((room.max() if ask.level else room.sum()) >= ask.pods)

    @property
    def tiers(self) -> Ints:
        """By level, with the nodes last, and by row: the domain's number."""
        return topology_of(self.cluster, self.levels).tiers[1:]

    def tier_of(self, level: str) -> int:
        """`level` is a level's key or its name. A ValueError says that it is neither."""
        known = [(key.lower(), level_name(key).lower()) for key in (*self.levels, keys.HOSTNAME)]
        for tier, spellings in enumerate(known):
            if level.lower() in spellings:
                return tier
        raise ValueError(f"{level!r} is not a level; the cluster has {', '.join(n for _, n in known)}")

    def check(self, jobs: Iterable[Job]) -> None:
        """Refuse jobs that speak of something which the nodes do not."""
        has = {name: bool(self.cluster.allocatable(name).any()) for name in ("cpu", "memory")}
        has["gpu_spec"] = any(GPU_PRODUCT in node.labels for node in self.cluster.nodes if node)
        for ask, job in {job.ask: job for job in reversed([*jobs])}.items():
            for name, asked in (("cpu", ask.cpu), ("memory", ask.memory), ("gpu_spec", ask.models)):
                if asked and not has[name]:
                    lacking = "a GPU model" if name == "gpu_spec" else name
                    raise InputError(f"{job.place}: asks for {lacking}, which no node states")
            try:
                self.tier_of(ask.level or keys.HOSTNAME)
            except ValueError as failure:
                raise InputError(f"{job.place}, column required_topology: {failure}") from None

    def start(self, name: str, ask: Ask, nodes: Sequence[str], gpus: Sequence[list[int]] = ()) -> None:
        """Shared GPUs are taken by first fit, unless `gpus` has those of each pod."""
        for rank, node in enumerate(nodes):
            shape, row = self.shape(ask), self.cluster.rows[node]
            if self.shared:
                own = gpus[rank] if gpus else self.shared.first_fit(row, ask)
                shape = self._with_gpus(ask, self.shared.take(row, ask, own))
            self.cluster.add(NodePod((NAMESPACE, name, rank), node, shape, workload=name))

    def _with_gpus(self, ask: Ask, gpus: int) -> PodShape:
        requests = Counter({**self.shape(ask).requests, self.gpu: gpus})
        return replace(self.shape(ask), requests=Resources(+requests))

    def stop(self, name: str) -> None:
        for pod in [*self.cluster.node_pods.of_workload(NAMESPACE, name)]:
            self.cluster.remove(pod.key)

    def racks(self, nodes: Sequence[str]) -> int:
        """Domains of the narrowest level."""
        return len({self.tiers[-2, self.cluster.rows[node]] for node in nodes}) if self.levels else 1

    def shrink(self, gpus: float) -> None:
        """Keep about this many GPUs: whole racks, from each of the domains above them in turn."""
        tiers = topology_of(self.cluster, self.levels).tiers
        racks, parents = tiers[-2], tiers[max(len(tiers) - 3, 0)]
        turns: dict[int, int] = {}
        taken: Counter[int] = Counter()
        for rack, parent in sorted({*zip(racks.tolist(), parents.tolist(), strict=True)}):
            turns[rack] = taken[parent]
            taken[parent] += 1
        order = np.lexsort((tiers[-1], racks, [turns[rack] for rack in racks.tolist()]))
        enough = np.searchsorted(np.cumsum(self.open_gpus[order]), max(gpus, 1)) + 1
        kept = [self.cluster.at(row) for row in sorted(order[:enough])]
        # Removing the other nodes would leave their rows in every array.
        old, self.cluster = self.cluster, Cluster()
        self.cache.cluster = self.cluster
        _copy_nodes(kept, old, self.cluster)
        del self.open_gpus
        assert self.gpus  # counted now, before any job runs

    def copy_into(self, other: Snapshot) -> None:
        """Give an empty snapshot the nodes, the pods on them, and the objects that those refer to."""
        other.catalog = self.cache.catalog.copy()
        for priority_class in self.cache.catalog.all("PriorityClass"):  # the trace alone says who may evict
            other.catalog.put("PriorityClass", priority_class["metadata"].text("name"), "", None)
        _copy_nodes(filter(None, self.cluster.nodes), self.cluster, other.cluster)

    def pod_spec(self, ask: Ask, claim_template: str = "") -> Json:
        """A pod tolerates the taint that is named after its GPUs, and whatever a ResourceFlavor would add."""
        amounts = {"cpu": f"{ask.cpu}m" if ask.cpu else 0, "memory": ask.memory, self.gpu: ask.gpus}
        tolerations: list[Json] = [{"key": self.gpu, "operator": "Exists"}] if ask.gpus else []
        for flavor in self.cache.catalog.all("ResourceFlavor"):
            tolerations += [toleration.raw for toleration in flavor["spec"].each("tolerations")]
        amounts |= {self.gpu: 0} if claim_template else {}
        requests = {name: str(amount) for name, amount in amounts.items() if amount}
        spec: dict[str, object] = {
            "containers": [{"resources": {"requests": requests}}],
            "tolerations": tolerations,
        }
        if claim_template:
            spec["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": claim_template}]
        if ask.models:
            models = {"key": GPU_PRODUCT, "operator": "In", "values": list(ask.models)}
            terms = {"nodeSelectorTerms": [{"matchExpressions": [models]}]}
            spec["affinity"] = {"nodeAffinity": {REQUIRED: terms}}
        return spec


def _copy_nodes(nodes: Iterable[Node], source: Cluster, target: Cluster) -> None:
    target.node_pods.namespace_labels = source.node_pods.namespace_labels
    for node in nodes:
        target.set_node(node)
        target.set_numa(node.name, source.numa.get(node.name))
        target.set_gpus_per_root(node.name, source.gpus_per_root.get(node.name, 0))
        for pod in source.node_pods.on(node.name):
            target.add(pod)
