"""Small random clusters with volumes, and what becomes of a placement in every order of binding."""

from collections import Counter
from itertools import combinations_with_replacement, product
from typing import NamedTuple

from tests import builders
from tests.builders import HOSTNAME, ZONE, Role, jobset, pod
from tests.plan import storage
from tests.plan.tenancy import flat

NODES, PODS_A_NODE = ("a1", "a2", "b1"), 3
SHARED = "x", "y"
CLASSES = storage.DISK, storage.LOCAL, storage.REPORTING


class Disk(NamedTuple):
    """A claim for a new volume, or with a place a local volume or a report of capacity."""

    storage_class: str
    gib: int
    is_fast: bool = False
    place: str = ""

    def reaches(self, node):
        return node.startswith(self.place)


class Instance:
    def __init__(self, rng, prefix=""):
        """The `prefix` goes before the names of its objects, so that many can share a cluster."""

        def local(place=""):
            return Disk("local", rng.choice([10, 10, 20]), rng.random() < (0.5 if place else 0.3), place)

        def claim():
            return rng.choice([local(), local(), Disk("disk", rng.choice([10, 15])), rng.choice(SHARED)])

        self._prefix = prefix
        self.limits = {node: rng.choice([None, 1, 2, 3]) for node in NODES}
        self.volumes = [local(rng.choice([*NODES, "a"])) for _ in range(rng.randint(3, 7))]
        self.reports = [Disk("disk", rng.choice([10, 25, 40]), place=p) for p in rng.choice([NODES, "ab"])]
        self.attached = {node: rng.sample(SHARED, rng.choice([0, 0, 1])) for node in NODES}
        self.roles = [
            (rng.randint(1, 2), tuple(claim() for _ in range(rng.randint(1, 2))))
            for _ in range(rng.randint(1, 3))
        ]

    def objects(self):
        return [*CLASSES, *self.cluster(), jobset("j", *self.gang_roles())]

    def cluster(self):
        named = self._prefix.__add__

        def where(disk):
            return {"key": HOSTNAME if disk.place in NODES else ZONE}

        return flat(
            [builders.node(named(name), PODS_A_NODE + 1, zone=named(name[0])) for name in NODES],
            [storage.csi_claim(named(name)) for name in SHARED],
            [storage.csi_node(named(name), limit) for name, limit in self.limits.items()],
            [
                storage.volume(named(f"v{i}"), named(v.place), v.gib, labels=_labels(v), **where(v))
                for i, v in enumerate(self.volumes)
            ],
            [storage.capacity(named(report.place), report.gib, **where(report)) for report in self.reports],
            [
                pod(named(name), storage.using(*map(named, claims)), node=named(name))
                for name, claims in self.attached.items()
            ],
        )

    def gang_roles(self):
        def spec(one):
            if one in SHARED:
                return self._prefix + one
            return storage.claim_spec(one.storage_class, one.gib, labels=_labels(one))

        return [Role(f"r{i}", storage.using(*map(spec, own)), n) for i, (n, own) in enumerate(self.roles)]

    def placements(self):
        for chosen in product(*(combinations_with_replacement(NODES, count) for count, _ in self.roles)):
            yield [
                (0, own, node) for (_, own), nodes in zip(self.roles, chosen, strict=True) for node in nodes
            ]

    def outcomes(self, pods):
        """For pods as (wave, claims, node), over all orders: whether all get bound."""
        return self._bind(pods, self.volumes) if self._has_room(pods) else {False}

    def _has_room(self, pods):
        new = [(node, one.gib) for _, own, node in pods for one in own if one[0] == "disk"]
        for node, limit in self.limits.items():
            shared = {one for _, own, at in pods for one in own if at == node and one in SHARED}
            added = len(shared - {*self.attached[node]}) + sum(at == node for at, _ in new)
            if limit and added + len(self.attached[node]) > limit:
                return False
        is_within = all(sum(gib for at, gib in new if r.reaches(at)) <= r.gib for r in self.reports)
        return is_within and max(Counter(node for *_, node in pods).values()) <= PODS_A_NODE

    def _bind(self, pods, volumes):
        found = set() if pods else {True}
        for one in {one for one in pods if one[0] == min(wave for wave, *_ in pods)}:
            rest = list(pods)
            rest.remove(one)
            claims = sorted((claim for claim in one[1] if claim[0] == "local"), key=lambda claim: claim.gib)
            # A pod that finds no volumes binds none, and is tried again.
            lefts = set(self._left(claims, one[2], tuple(volumes)))
            found |= {result for left in lefts for result in self._bind(rest, left)} or {False}
        return found

    def _left(self, claims, node, volumes):
        """The volumes that may remain. Each claim takes any of the smallest that suit it."""
        if not claims:
            yield volumes
            return
        claim = claims[0]
        fit = [v for v in volumes if v.reaches(node) and v.gib >= claim.gib and v.is_fast >= claim.is_fast]
        for at in {volumes.index(v) for v in fit if v.gib == min(v.gib for v in fit)}:
            yield from self._left(claims[1:], node, volumes[:at] + volumes[at + 1 :])


def _labels(disk):
    return storage.FAST if disk.is_fast else None
