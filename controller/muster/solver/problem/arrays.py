"""The arrays that the search works on."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from muster.model.cluster import Cluster, Floats, Ints, Mask
from muster.model.gang import Gang
from muster.model.plan import Gap
from muster.solver.problem.device_rules import DeviceRules
from muster.solver.problem.roles import Role
from muster.solver.problem.rules import Roles, Rules
from muster.solver.problem.topology import Topology
from muster.solver.problem.volume_rules import VolumeRules
from muster.solver.settings import Settings

_MOST_PLAIN_ROLES = 16  # packing takes time by the square of the roles


@dataclass(frozen=True, slots=True)
class Limit:
    """What these roles together can put in each domain: at most `most`, or else a multiple of `step`."""

    roles: Roles
    key: str
    codes: Ints
    most: Ints | None = None  # by domain, with a spare entry for nodes in none
    step: int = 1
    rivals: bool = False
    """Instead: each domain takes one of the roles at most, so they need as many domains as they are."""


@dataclass(slots=True)
class Task:
    """What is to be placed: the part of a problem that is the same whichever nodes are looked at."""

    cluster: Cluster
    settings: Settings
    topology: Topology
    gangs: list[Gang]
    roles: list[Role]
    counts: Ints  # pods by role
    rules: Rules
    stages: Mask
    """By stage and role: the roles that can run at once. Only those compete for room."""
    within: int = 0
    """All pods lie in one domain of this tier."""
    limits: list[Limit] = field(default_factory=list)
    numa_mix: bool = False
    """Several roles are subject to NUMA alignment, so a node's caps do not tell which mixes it admits."""
    volumes: VolumeRules | None = None
    """None if no role has a claim."""
    pinned: bool = True
    devices: DeviceRules | None = None
    """None if no role takes a device through DRA."""

    @property
    def plain(self) -> bool:
        """Whether it is mere bin packing: few roles, and any mix that fits each node makes a placement."""
        return self.has_few_roles and not (self.ties_nodes or any(role.slices for role in self.roles))

    @property
    def has_few_roles(self) -> bool:
        return len(self.roles) <= _MOST_PLAIN_ROLES

    @property
    def ties_nodes(self) -> bool:
        """Whether a rule other than slices can refuse mixes that each fit their node's room."""
        rules = self.rules
        by_volumes = self.volumes is not None and self.volumes.ties_nodes
        return bool(
            rules.together or rules.apart or rules.near or rules.even or self.refuses_mixes or by_volumes
        )

    @property
    def refuses_mixes(self) -> bool:
        """Whether `filters.node_admits` must be asked about each mix."""
        return self.numa_mix or (self.devices is not None and self.devices.ties_nodes)

    @property
    def spreads(self) -> bool:
        return len(self.gangs) == 1 and self.gangs[0].spreads


@dataclass(frozen=True, slots=True)
class Assignment:
    """How many pods of each role go to each of the nodes that get any."""

    rows: Ints
    counts: Ints  # by role, then like `rows`


@dataclass(frozen=True, slots=True)
class Tier:
    """One tier's domains among a problem's nodes, numbered from 0."""

    starts: Ints  # each domain's first node
    ids: Ints  # each node's domain

    def __len__(self) -> int:
        return len(self.starts)


@dataclass(frozen=True)
class Problem:
    """A task on some of the cluster's nodes, which are in the topology's order."""

    task: Task
    rows: Ints
    caps: Ints  # by role and node: the most pods of that role alone
    need: Ints  # by role and resource, for the resources that roles compete for
    free: Ints  # by resource and node
    shares: Floats
    """By measure and node: the largest share of the gang that the node can take, by that measure.

    A set of nodes can hold the gang only if its shares add up to 1 by every measure.
    """

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, nodes: Mask | slice) -> "Problem":
        at = nodes if isinstance(nodes, slice) else np.flatnonzero(nodes)
        picked = self.caps[:, at], self.free[:, at], self.shares[:, at]
        return replace(self, rows=self.rows[at], caps=picked[0], free=picked[1], shares=picked[2])

    def inside(self, tier: int, domain: int) -> "Problem":
        """The problem on one domain's nodes."""
        starts = self.tiers[tier].starts
        return self.only(slice(starts[domain], starts[domain + 1] if domain + 1 < len(starts) else None))

    @cached_property
    def tiers(self) -> list[Tier]:
        codes = self.task.topology.tiers[:, self.rows]
        fresh = np.ones(codes.shape, bool)
        np.not_equal(codes[:, 1:], codes[:, :-1], out=fresh[:, 1:])
        ids = np.cumsum(fresh, axis=1) - 1
        return [Tier(np.flatnonzero(fresh[t]), ids[t]) for t in range(len(codes))]

    def room(self, role: int, free: Ints) -> Ints:
        """How many pods of the role fit on each node when `free` is what is left."""
        fit: Ints = self.caps[role].copy()
        for k, amount in enumerate(self.need[role].tolist()):
            if amount:
                np.minimum(fit, free[k] // amount, out=fit)
        return fit

    def assignment(self, counts: Ints) -> Assignment:
        used = counts.any(axis=0)
        return Assignment(self.rows[used], counts[:, used])


@dataclass(frozen=True, slots=True)
class SearchResult:
    best: Assignment | None
    proved: bool = False
    """With an assignment, that none is better. Without, that there is none."""
    fewest_domains: bool = False
    gap: Gap | None = None
