"""The planner's step for all that lives in the placeholder namespace."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from muster.api.placement_policy import PlacementPolicySpec
from muster.cache.writes import Key
from muster.model.errors import InputError
from muster.model.node_shapes import read_policy
from muster.provisioning.choice import is_clearing, kueue_provisions
from muster.provisioning.objects import PlaceholderCache
from muster.provisioning.placeholders import Placeholders
from muster.provisioning.provisioner import Provisioner
from muster.provisioning.requests import read_orders
from muster.workload.admission import unready_checks
from muster.workload.books import Books
from muster.workload.info import WorkloadInfo


class Provisioning:
    def __init__(self, books: Books, clock: Callable[[], float]) -> None:
        self.stock = PlaceholderCache()
        self._books, self._clock = books, clock
        self._buyers: dict[str, Provisioner] = {}
        self._defends = False
        self._has_resumed = False

    def alarm(self) -> float | None:
        return min((when for each in self._buyers.values() if (when := each.alarm())), default=None)

    def read_policies(self) -> None:
        """After a change to any. The first call also takes over the orders from before a restart."""
        policies: dict[str, PlacementPolicySpec] = {}
        for each in self._books.cache.catalog.all("PlacementPolicy"):
            with suppress(InputError):  # its AdmissionCheck reports that
                policies[each["metadata"].text("name")] = read_policy(each)
        self._defends = any(each.placeholders.defend for each in policies.values())
        buying = {name: policy for name, policy in policies.items() if policy.provisioning.orders_nodes}
        self._buyers = {
            name: self._buyers.get(name) or Provisioner(self._books, self.stock, name, self._clock)
            for name in buying
        }
        for name, buyer in self._buyers.items():
            buyer.policy = buying[name]
        if not self._has_resumed:
            orders = read_orders(self.stock.objects.values())
            for name, buyer in self._buyers.items():
                buyer.resume([each for each in orders if each.policy == name])
        self._has_resumed = True

    def clear_the_way(self, revisit: Callable[[Key], object]) -> None:
        """Calls `revisit` for the Workloads that no longer wait for a placeholder to go."""
        books, before = self._books, self._books.obstructed
        books.obstructed = Placeholders(books, self.stock).obstructed() if self.stock.objects else set()
        for key in before - books.obstructed:
            revisit(key)

    def buy(self, awaiting: Callable[[WorkloadInfo], bool], revisit: Callable[[Key], object]) -> None:
        """Calls `revisit` for the Workloads that have something new to say."""
        if not self._buyers:
            return
        cache, unsolved = self._books.cache, set()
        blocked: dict[str, list[WorkloadInfo]] = defaultdict(list)
        for record in filter(awaiting, self._books.records.values()):
            turn, name = record.turn, cache.policy_name(record.checks[0])
            if kueue_provisions(cache, record.workload.checks) or unready_checks(record):
                turn.outlook = None
                continue
            if turn.wait is None:
                unsolved.add(name)
            elif turn.shortage and not is_clearing(record.claim.hold):
                blocked[name].append(record)
            elif turn.outlook:
                turn.outlook = None
                revisit(record.key)
        for name, buyer in self._buyers.items():
            before = [(record, record.turn.outlook) for record in blocked[name]]
            try:
                buyer.step(blocked[name], name not in unsolved)
            finally:
                for record, outlook in before:
                    if record.turn.outlook != outlook:
                        revisit(record.key)

    def write(self) -> None:
        if not (self._defends or self.stock.objects or any(each.orders for each in self._buyers.values())):
            return
        defence = Placeholders(self._books, self.stock)
        wanted = dict(defence.wanted)
        for buyer in self._buyers.values():
            wanted |= buyer.wanted(defence.pressed)
        self._books.effects += [*self.stock.writes(wanted), *defence.nominations()]
