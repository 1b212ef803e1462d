"""What the roles' volumes take together. `volume_room` has what is left for them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from muster.model.binding import Claims, Taken
from muster.model.cluster import Ints, Mask
from muster.model.storage import Mount
from muster.solver.problem.roles import Role
from muster.solver.problem.volume_room import Attached, Supply, VolumeRoom


@dataclass(frozen=True, slots=True)
class Attachments:
    """The volumes of one driver that the pods of one stage bring to their nodes."""

    driver: str
    present: Attached
    own: Ints  # by role: those that only one pod has
    shared: dict[Hashable, tuple[int, ...]]  # the others, each with its roles; they count once on a node

    @property
    def roles(self) -> tuple[int, ...]:
        return tuple(sorted({*np.flatnonzero(self.own).tolist()}.union(*self.shared.values())))

    def added(self, row: int, mix: Ints) -> int:
        """How many more the node has with this many pods of each role."""
        new = (roles for volume, roles in self.shared.items() if row not in self.present.rows.get(volume, ()))
        return int(self.own @ mix) + sum(bool(mix[list(roles)].any()) for roles in new)

    def may_overfill(self, caps: Ints) -> Mask:
        """By row: whether pods within these caps can exceed the limit."""
        most = self.own @ caps
        for volume, roles in self.shared.items():
            most += self.present.lacking(volume) * caps[list(roles)].any(axis=0)
        return most > self.present.free.clip(min=0)


class VolumeRules:
    """Attach limits hold in each stage. A claim outlasts its pod's run, so claims add up over all stages."""

    def __init__(self, room: VolumeRoom, roles: list[Role], stages: Mask, caps: Ints) -> None:
        self.room, self._roles = room, roles
        self._mounts = [room.cluster.storage.mounts(role.shape) for role in roles]
        self._users: Counter[Hashable] = Counter()
        for role, mounts in zip(roles, self._mounts, strict=True):
            self._users.update({mount.volume: len(role.ranks) for mount in mounts if mount.volume})
        self.attachments = list(self._attachments(stages))
        unbound = [[self._unnamed(mount) for mount in room.unbound(role.shape)] for role in roles]
        self.supplies: list[tuple[Supply, list[int]]] = [
            (supply, [supply.weight(m for m in mounts if not m.volume) for mounts in unbound])
            for supply in room.supplies(mount for mounts in unbound for mount in mounts)
        ]
        """Each measure, with what a pod of each role takes of it for itself."""
        self.unbound = unbound if self._need_a_binder(unbound) else [[] for _ in roles]
        """By role, its claims. Empty if `amounts` say all there is to say of them."""
        self.ties_nodes = any(self.unbound) or any(
            rule.shared and len(roles) > 1 and rule.may_overfill(caps).any() for rule in self.attachments
        )
        """Whether a mix can fail that is within its roles' caps and its node's `amounts`."""

    def amounts(self) -> Iterator[tuple[list[int], Ints]]:
        """The limits as resources of a node: what a pod of each role takes, and what is free by row."""
        yield from ((rule.own.tolist(), rule.present.free) for rule in self.attachments)
        yield from ((weights, supply.free) for supply, weights in self.supplies)

    def claims_on(self, role: int, row: int) -> Claims:
        return self.room.binder.claims_on(self.unbound[role], self.room.cluster.at(row))

    def nothing_placed(self) -> Taken:
        return self.room.binder.taken.copy() if any(self.unbound) else Taken()

    def serve(self, taken: Taken, role: int, row: int, mix: Ints, pods: int) -> int:
        """How many of `pods` more of the role get their volumes on a node that has `mix`. Adds to `taken`."""
        one = np.arange(len(mix)) == role
        for rule in self.attachments:
            while pods and rule.added(row, mix + pods * one) > max(rule.present.free[row], 0):
                pods -= 1
        return taken.serve(self.claims_on(role, row), pods) if self.unbound[role] else pods

    def _unnamed(self, mount: Mount) -> Mount:
        return mount if self._users[mount.volume] > 1 else mount._replace(volume=None)

    def _attachments(self, stages: Mask) -> Iterator[Attachments]:
        drivers = dict.fromkeys(mount.driver for mounts in self._mounts for mount in mounts)
        for driver, stage in product(drivers, stages):
            if present := self.room.attached(driver):
                own, shared = np.zeros(len(stage), np.int64), defaultdict[Hashable, tuple[int, ...]](tuple)
                for r in np.flatnonzero(stage).tolist():
                    for volume in (mount.volume for mount in self._mounts[r] if mount.driver == driver):
                        if self._users[volume] > 1 or volume in present.rows:
                            shared[volume] += (r,)
                        else:
                            own[r] += 1
                yield Attachments(driver, present, own, dict(shared))

    def _need_a_binder(self, unbound: list[list[Mount]]) -> bool:
        """Not if each class has claims of one kind, which no pods share, on sources that no nodes share."""
        if not self.supplies:
            return False
        mounts = [mount for own in unbound for mount in own]
        specs = {mount.unbound for mount in mounts if mount.unbound}
        kinds = Counter(spec.storage_class for spec in specs | self.room.binder.booked_specs)
        return (
            any(mount.volume for mount in mounts)
            or any(kinds[spec.storage_class] > 1 for spec in specs)
            or any(supply.is_shared for supply, _ in self.supplies)
        )
