"""The flavors and counts with which a Workload could start, in the order in which Kueue prefers them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum

from muster.api import keys
from muster.cache.snapshot import Snapshot
from muster.cache.steering import Skipped
from muster.gangs.build import Unplannable
from muster.model.fields import Fields
from muster.model.gang import Gang
from muster.model.plan import Plan, Verdict
from muster.model.workload import Workload
from muster.quota.assignments import FlavorAssigner, FlavorAssignment, has_topology
from muster.quota.flavors import QuotaFit, QuotaMode, flavor_rank
from muster.quota.queues import ClusterQueue
from muster.quota.usage import Quota
from muster.scheduling.wording import shortfall

NEVER_ENOUGH = "even if nothing else had quota"
_BRING_ROOM = (keys.PROVISIONING_CONTROLLER, keys.MULTIKUEUE_CONTROLLER)


class Mode(IntEnum):
    """What it takes to start with an option."""

    FIT = 0
    AWAIT_PODS = 1
    PREEMPT = 2


@dataclass(frozen=True, slots=True, eq=False)
class Queueing:
    """How a Workload stands with Kueue."""

    workload: Workload
    gang_of: Callable[[Snapshot, Workload], Gang]
    reserved: FlavorAssignment | None = None
    """The quota that it has, for which its request's gang was made."""
    may_park: bool = False
    """If not, it can start with that quota alone."""
    may_lower: bool = False
    """Whether Muster can have Kueue ask for fewer pods."""
    may_order: bool = False
    """Whether it is to get quota without room, so that nodes are added for it."""
    is_passed_over: bool = False
    """It was let in, and Kueue has not taken it in time. No room is kept for it any more."""
    stays_undecided: bool = False
    """A search for its room that is undecided again counts as having found none."""

    def lacks_room(self, plan: Plan) -> bool:
        is_out_of_time = plan.verdict is Verdict.UNDECIDED and not plan.has_failed
        return plan.verdict is Verdict.NO_FIT or (is_out_of_time and self.stays_undecided)


@dataclass(frozen=True, slots=True, eq=False)
class Option:
    assignment: FlavorAssignment
    gang: Gang | None
    """None if Muster does not see to its room."""
    is_reserved: bool = False


@dataclass(frozen=True, slots=True)
class Nomination:
    """The Workload is to go to Kueue's scheduler, once its victims have given their quota back."""

    assignment: FlavorAssignment | None = None
    """None if its quota can never suffice. It then goes as it was submitted, if that can do no harm."""
    skipped: Skipped = field(default_factory=dict)
    by_kueue: bool = False
    """Kueue is to preempt for it."""


class Options:
    def __init__(
        self, snapshot: Snapshot, queue: ClusterQueue | None, queueing: Queueing, gang: Gang | None = None
    ) -> None:
        """`gang` is the one for the quota that it has."""
        self._snapshot, self._queueing, self._gang = snapshot, queueing, gang
        self._queue = queue if queueing.may_park else None
        self._pod_sets = queueing.workload.pod_sets
        self._assigner = self._queue and FlavorAssigner(queueing.workload, self._queue, snapshot.catalog)
        self._found: dict[tuple[int, ...], list[Option]] = {}
        self.full = tuple(pod_set.wanted_count for pod_set in self._pod_sets)
        self.least = self.full
        """The fewest pods with which it could ever start."""
        if self._queue:
            self.least = tuple(
                min(one.min_count or one.wanted_count, one.wanted_count) for one in self._pod_sets
            )

    @property
    def is_uncovered(self) -> bool:
        """Whether Kueue refuses it for a resource of which the queue has no quota at all."""
        is_known = not self._snapshot.queues.has_unknown_rules
        return bool(is_known and self._assigner and self._assigner.uncovered())

    def why_never(self, empty: Quota) -> str:
        """Why it cannot have its quota even if nothing else has any."""
        assert self._queue and self._assigner
        if self.is_uncovered or not (options := self.at(self.least)):
            return self._assigner.why_none()
        lacking = empty.shortfall(self._queue.name, options[0].assignment.usage)
        return f"{shortfall(self._queue.name, lacking)}, {NEVER_ENOUGH}"

    def smaller(self, quota: Quota) -> Sequence[tuple[int, ...]]:
        """The counts that partial admission allows, largest first. Nodes are ordered before any is tried."""
        queue, assigner = self._queue, self._assigner
        counts = [
            (*self.full[:index], count, *self.full[index + 1 :])
            for index, pod_set in enumerate(self._pod_sets)
            if pod_set.min_count
            for count in range(pod_set.wanted_count - 1, pod_set.min_count - 1, -1)
        ]
        if not (queue and assigner) or (self._queueing.may_order and self._queueing.reserved):
            return []
        if self._queueing.may_lower and not self._queueing.may_order:
            return counts
        # Kueue takes the largest for which it has quota.
        for size in [self.full, *counts] if counts else ():
            if any(quota.fits(queue.name, found.usage) for found in assigner.assignments(size)):
                return [] if size == self.full else [size]
        return []

    def at(self, counts: tuple[int, ...]) -> list[Option]:
        """In the order of the queue's flavors."""
        if counts not in self._found:
            reserved = self._queueing.reserved
            options = self._found[counts] = [
                Option(reserved, self._gang, True)
                if reserved and reserved.is_like(found)
                else self._option(found)
                for found in (self._assigner.assignments(counts) if self._assigner else ())
            ]
            is_due = reserved and counts == (reserved.counts if self._queue else self.full)
            if reserved and is_due and not any(option.is_reserved for option in options):
                options.insert(0, Option(reserved, self._gang, True))
        return self._found[counts]

    def has_quota(self, option: Option, quota: Quota) -> bool:
        return option.is_reserved or bool(
            self._queue and quota.fits(self._queue.name, option.assignment.usage)
        )

    def in_order(
        self, counts: tuple[int, ...], quota: Quota, fit_of: Callable[[FlavorAssignment], QuotaFit]
    ) -> Iterator[tuple[Option, Mode]]:
        """As `flavorFungibility` has it. Left out are those to which Kueue cannot be brought.

        Where each needs victims, the one that Kueue prefers by quota alone is first, as it is under TAS.
        `fit_of` looks for victims, so it is asked only about those that lack quota, and as late as can be.
        """
        queue, options = self._queue or ClusterQueue(""), self.at(counts)
        reachable = [
            option for index, option in enumerate(options) if self._is_reachable(options, index, quota)
        ]
        fits = {
            option: QuotaFit(QuotaMode.FIT, quota.borrowing_level(queue, option.assignment.usage))
            for option in reachable
            if self.has_quota(option, quota)
        }
        first = [
            option
            for option, fit in fits.items()
            if not (queue.stops_at_preemption or flavor_rank(queue, fit))
        ]
        yield from ((option, Mode.FIT) for option in first)
        entries = [(option, mode) for option in reachable for mode in Mode if mode or option not in first]
        if len(reachable) > 1:
            fits |= {option: fit_of(option.assignment) for option in reachable if option not in fits}

            def preference(entry: tuple[Option, Mode]) -> tuple[object, ...]:
                fit, mode = fits[entry[0]], entry[1]
                rank = flavor_rank(queue, fit)
                if not rank and (queue.stops_at_preemption or mode is Mode.FIT):
                    return ()
                return fit.borrowing_level if queue.prefers_preemption else 0, mode, rank

            entries.sort(key=preference)
        yield from entries

    def nomination(self, assignment: FlavorAssignment, *, by_kueue: bool = False) -> Nomination:
        """Other flavors are skipped unless Kueue would come to this one first."""
        options = self.at(assignment.counts)
        is_first = not options or options[0].assignment.is_like(assignment)
        is_plain = len(options) < 2 or (
            is_first and self._queue and self._queue.stops_at_borrowing and not by_kueue
        )
        return Nomination(assignment, {} if is_plain else self._skipped(assignment), by_kueue)

    def _option(self, assignment: FlavorAssignment) -> Option:
        assert self._queue is not None
        snapshot, flavors = self._snapshot, assignment.flavor_names
        controllers = set(map(snapshot.controller_of, self._queue.checks_on(flavors)))
        is_placed = keys.CONTROLLER_NAME in controllers or any(
            has_topology(name, snapshot.catalog) for name in flavors
        )
        if is_placed and controllers.isdisjoint(_BRING_ROOM):
            with suppress(Unplannable):
                return Option(
                    assignment, self._queueing.gang_of(snapshot, assignment.given_to(self._queueing.workload))
                )
        return Option(assignment, None)

    def _is_reachable(self, options: Sequence[Option], index: int, quota: Quota) -> bool:
        """Not if an earlier one has quota, and no label tells their flavors apart."""
        if not index or options[index].is_reserved:
            return True
        skipped = self._skipped(options[index].assignment)

        def is_skipped(option: Option) -> bool:
            return any(
                not skipped[pod_set.name].isdisjoint(self._labels(name))
                for pod_set, flavors in zip(self._pod_sets, option.assignment.flavors, strict=True)
                for name in flavors.values()
            )

        return all(is_skipped(option) or not self.has_quota(option, quota) for option in options[:index])

    def _skipped(self, assignment: FlavorAssignment) -> Skipped:
        """For each other flavor of the same resource groups, a label that the assigned ones lack."""
        skipped = {}
        for pod_set, flavors in zip(self._pod_sets, assignment.flavors, strict=True):
            own = set(flavors.values())
            needed = {label for name in own for label in self._labels(name)}
            groups = (
                (group for group in self._queue.groups if own.intersection(group.flavors))
                if self._queue
                else ()
            )
            telling = (self._labels(name) - needed for group in groups for name in group.flavors)
            skipped[pod_set.name] = frozenset(min(labels) for labels in telling if labels)
        return skipped

    def _labels(self, flavor: str) -> set[tuple[str, str]]:
        return set(
            (self._snapshot.catalog.get("ResourceFlavor", flavor) or Fields(None))["spec"]
            .labels("nodeLabels")
            .items()
        )
