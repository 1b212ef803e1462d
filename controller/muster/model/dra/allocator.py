"""Which pods get their devices on one node: whatever kube-scheduler does, or at best.

kube-scheduler serves one pod at a time, and gives it the first devices that will do. It does not look ahead
to other pods. The order of pods is open, and before Kubernetes 1.36 so is that of a node's slices.

It charges a device's counters before it looks at taints and constraints, and does not give them back if those
turn the device down (1.34 to 1.36). Until that pod is served, such counters are *leaked*.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

MOST_DEVICES = 32
"""In one claim."""

_MOST_STEPS = 20_000  # each is a look at one device

Draws = tuple[tuple[int, int], ...]
"""Amounts, each with its meter: a position in `Free.left`."""
Seen = frozenset[tuple[int, int]]
"""The values that a claim's devices have so far, each with its constraint."""


class Free(NamedTuple):
    """What is left of a node's devices."""

    used: int  # a bit for each device that some claim has
    left: tuple[int, ...]  # of each counter, and of each capacity of a shareable device
    claims: frozenset[str] = frozenset()  # the shared claims that are allocated here
    leaked: frozenset[int] = frozenset()  # meters


class Candidate(NamedTuple):
    """A device that suits a request."""

    bit: int  # 0 if it does not count as used afterwards; it is then shareable
    group: int  # its slice
    is_shareable: bool = False
    draws: Draws = ()  # for each claim
    counters: Draws = ()  # for the first
    values: Seen = frozenset()

    def taken_from(self, free: Free) -> Free | None:
        is_used = free.used & self.bit
        if is_used and not self.is_shareable:
            return None
        left = free.left
        if draws := self.draws if is_used else self.draws + self.counters:
            amounts = list(left)
            for meter, amount in draws:
                amounts[meter] -= amount
                if amounts[meter] < 0:
                    return None
            left = tuple(amounts)
        return Free(free.used | self.bit, left, free.claims, free.leaked)

    def times(self, free: Free) -> int:
        """How many requests it could serve at most."""
        if self.taken_from(free) is None:
            return 0
        shares = (free.left[meter] // amount for meter, amount in self.draws if amount)
        return min(shares, default=2**20) if self.is_shareable else 1


class Option(NamedTuple):
    number: int
    candidates: tuple[Candidate, ...]
    barred: tuple[Candidate, ...] = ()  # those with counters that are tainted, or lack an attribute to match


@dataclass(frozen=True, eq=False)
class Part:
    """A claim on one node, or one request of a claim without constraints. Equal ones are one object."""

    requests: tuple[tuple[Option, ...], ...]
    distinct: frozenset[int] = frozenset()  # the constraints that ask for different values
    shared_as: str = ""

    @cached_property
    def candidates(self) -> list[Candidate]:
        return [one for options in self.requests for option in options for one in option.candidates]

    @cached_property
    def _looked_at(self) -> list[Candidate]:
        return self.candidates + [one for options in self.requests for own in options for one in own.barred]

    @cached_property
    def reach(self) -> int:
        """Bits for its devices and meters. Parts that have none in common do not bear on each other."""
        bits = {one.bit**2 for one in self.candidates}
        return sum(
            bits | {2 << 2 * meter for one in self._looked_at for meter, _ in one.draws + one.counters}
        )

    @cached_property
    def only(self) -> Option | None:
        """Its one option, if it has nothing else."""
        is_lone = len(self.requests) == 1 and len(self.requests[0]) == 1 and not self.shared_as
        return self.requests[0][0] if is_lone else None

    @cached_property
    def plain(self) -> int | None:
        """Its devices' bits, if it only takes so many of them, whole."""
        if self.only is None or any(
            one.is_shareable or one.counters or one.values for one in self.candidates
        ):
            return None
        return sum(candidate.bit for candidate in self.candidates)

    @cached_property
    def ignores_slice_order(self) -> bool:
        """Whether as many of it fit, one after another, in whichever order the slices are tried."""
        groups = {(meter, one.group) for one in self._looked_at for meter, _ in one.counters}
        return self.only is not None and self.only.number == 1 and len(groups) == len(dict(groups))

    def at_most(self, free: Free) -> int:
        """A bound on how many of it fit. Devices that must match are counted value by value."""
        exact = [options[0] for options in self.requests if len(options) == 1 and not self.shared_as]
        rules = {rule for one in self.candidates for rule, _ in one.values} - self.distinct
        bounds = [sum(one.times(free) for one in option.candidates) // option.number for option in exact]
        for rule in rules:
            supplies = []
            for option in exact:
                supply: Counter[int | None] = Counter()
                for one in option.candidates:
                    supply[dict(one.values).get(rule)] += one.times(free)
                if None not in supply:
                    supplies.append((supply, option.number))
            if supplies:
                bounds.append(sum(min(own[value] // n for own, n in supplies) for value in supplies[0][0]))
        return min(bounds, default=2**20)


part_of = lru_cache(maxsize=8192)(Part)

Ask = tuple[Part, ...]
"""All of one pod's claims on one node."""
Pods = tuple[tuple[Ask, int], ...]


@lru_cache(maxsize=16384)
def is_certain(free: Free, waves: tuple[Pods, ...], others: Pods = ()) -> bool:
    """Whether these pods get their devices if they come wave by wave, and the `others` at any time.

    Those of the others that could lose a device to them must get theirs too. False if it is too hard to tell.
    """
    for reach in _contests([pod for wave in waves for pod in wave], others):
        own, rest = [_within(wave, reach) for wave in waves], _within(others, reach)
        everyone = sum(own, rest)
        verdict = _by_counting(free, everyone)
        try:
            if not (_Search(everyone).always(free, own, rest) if verdict is None else verdict):
                return False
        except _TooHard:
            return False
    return True


@lru_cache(maxsize=16384)
def is_possible(free: Free, pods: Pods, others: Pods = ()) -> bool:
    """Whether some choice of devices serves them, and the others too. True if it is too hard to tell."""
    for reach in _contests(pods, others):
        everyone = _within((*pods, *others), reach)
        verdict = _by_counting(free, everyone)
        try:
            if not (_Search(everyone).ever(free) if verdict is None else verdict):
                return False
        except _TooHard:
            continue
    return True


@lru_cache(maxsize=16384)
def room(free: Free, ask: Ask, others: Pods, most: int, *, certain: bool) -> int:
    """How many such pods fit beside the others, up to `most`."""
    low, high = 0, min([most, *(part.at_most(free) for part in ask)])
    count = high
    while low < high:
        pods = ((ask, count),)
        if is_certain(free, (pods,), others) if certain else is_possible(free, pods, others):
            low = count
        else:
            high = count - 1
        count = (low + high + 1) // 2
    return low


@lru_cache(maxsize=16384)
def after(free: Free, pods: Pods) -> Free:
    """What is left once those that fit have come in this order, with the slices in theirs."""
    for ask in (ask for ask, count in pods for _ in range(count)):
        try:
            free = next(_Search(Counter([ask])).outcomes(ask, free), free)
        except _TooHard:
            continue
    return free


def _contests(pods: Sequence[tuple[Ask, int]], others: Pods) -> list[int]:
    """The reach of each set of parts that compete, directly or through others, with one of `pods`."""
    found: list[int] = []
    for part in dict.fromkeys(part for ask, _ in (*pods, *others) for part in ask if part.reach):
        joined = part.reach | sum(reach for reach in found if reach & part.reach)
        found = [reach for reach in found if not reach & joined] + [joined]
    own = {part.reach for ask, _ in pods for part in ask}
    return [reach for reach in (*found, 0) if any(part & reach or part == reach for part in own)]


def _within(pods: Pods, reach: int) -> Counter[Ask]:
    found: Counter[Ask] = Counter()
    for ask, count in pods:
        if parts := tuple(part for part in ask if part.reach & reach or part.reach == reach):
            found[parts] += count
    return found


def _parts_of(pods: Counter[Ask]) -> Counter[Part]:
    parts: Counter[Part] = Counter()
    for ask, count in pods.items():
        for part in ask:
            parts[part] += count
    return parts


def _by_counting(free: Free, pods: Counter[Ask]) -> bool | None:
    """True if they fit whichever devices each takes, False if they cannot fit, and otherwise None."""
    parts = _parts_of(pods)
    wanted: Counter[int] = Counter()
    for part, count in parts.items():
        if part.only and part.plain is not None:
            wanted[part.plain] += part.only.number * count
        elif part.at_most(free) < count:
            return False
    is_sure = all(part.plain is not None for part in parts)
    for bits in wanted:
        supply = (bits & ~free.used).bit_count()
        if sum(number for other, number in wanted.items() if other | bits == bits) > supply:
            return False
        is_sure &= sum(number for other, number in wanted.items() if other & bits) <= supply
    return (
        True if is_sure or _has_room_to_spare(free, parts) else False if _is_overfull(free, parts) else None
    )


def _has_room_to_spare(free: Free, parts: Counter[Part]) -> bool:
    """For shares: whether all the others together take too little to shut any one out of its devices."""
    options = {part: part.only for part in parts if part.only}
    candidates = [one for option in options.values() for one in option.candidates]
    if len(options) < len(parts) or any(one.counters or one.values or not one.draws for one in candidates):
        return False
    largest: dict[int, int] = defaultdict(lambda: 1)  # of each of a device's capacities, to measure it by
    for at, (meter, _) in (entry for one in candidates for entry in enumerate(one.draws)):
        largest[at] = max(largest[at], free.left[meter])
    taken, slacks = {}, {}
    for part, option in options.items():
        usable = [list(enumerate(one.draws)) for one in option.candidates if one.taken_from(free)]
        if len(usable) < option.number:
            return False
        taken[part] = option.number * max(sum(n / largest[at] for at, (_, n) in own) for own in usable)
        spare = sorted(min((free.left[meter] - n) / largest[at] for at, (meter, n) in own) for own in usable)
        slacks[part] = sum(spare[: len(spare) - option.number + 1])
    total = sum(taken[part] * count for part, count in parts.items())
    return all(total - taken[part] + 1e-9 <= slacks[part] for part in parts)


def _is_overfull(free: Free, parts: Counter[Part]) -> bool:
    """Whether the least shares of a device that the requests take add up to more devices than there are."""
    devices, wanted = set[int](), 0.0
    for part, count in parts.items():
        for option in (options[0] for options in part.requests if len(options) == 1 and not part.shared_as):
            shares = {
                one.bit: min((n / (free.left[meter] or 1) for meter, n in one.draws), default=0.0)
                if one.is_shareable
                else 1.0
                for one in option.candidates
                if one.bit and one.taken_from(free)
            }
            devices.update(shares)
            wanted += count * option.number * min(shares.values(), default=0.0)
    return wanted > len(devices) + 1e-6


class _TooHard(Exception):
    pass


class _Step(NamedTuple):
    """One option of one request of a pod's first part."""

    ask: Ask
    request: int
    option: Option
    size: int  # of the claim, once the request is served

    def agrees(self, one: Candidate, seen: Seen) -> bool:
        pairs = ((rule, own, other) for rule, own in one.values for known, other in seen if known == rule)
        return all((own == other) != (rule in self.ask[0].distinct) for rule, own, other in pairs)

    def turned_down(self, free: Free, seen: Seen) -> list[Candidate]:
        """The devices whose counters leak if kube-scheduler looks at them now."""
        unlike = (one for one in self.option.candidates if one.counters and not self.agrees(one, seen))
        return [one for one in (*self.option.barred, *(unlike if seen else ())) if one.taken_from(free)]


def _with_leaks(free: Free, chosen: Candidate, leaking: list[Candidate]) -> Free:
    """Raises _TooHard if the leaks on the way to the chosen device could make kube-scheduler pass it over."""
    if not (leaking or free.leaked):
        return free
    before = (one for one in leaking if one.group != chosen.group or one.bit < chosen.bit)
    leaked = free.leaked | {meter for one in before for meter, _ in one.counters}
    if any(meter in leaked for meter, _ in chosen.counters):
        raise _TooHard
    return free._replace(leaked=leaked)


class _Search:
    """For pods that compete."""

    def __init__(self, pods: Counter[Ask]) -> None:
        self._pods, self._parts, self._steps = pods, _parts_of(pods), 0
        self._tries_all = False
        self._has_one_order = len(self._parts) == 1 and all(part.ignores_slice_order for part in self._parts)

    def always(self, free: Free, waves: list[Counter[Ask]], others: Counter[Ask]) -> bool:
        """Follows every order of pods and of slices."""
        if len(self._pods) == 1:
            waves, others = [self._pods], Counter()
        kinds = [(ask, wave) for wave, pods in enumerate(waves) for ask in pods] + [
            (ask, -1) for ask in others
        ]
        states = {(free, tuple((others if wave < 0 else waves[wave])[ask] for ask, wave in kinds))}
        while states:
            before, states = states, set()
            for free, waiting in before:
                due = [at for at, count in enumerate(waiting) if count]
                for at in (at for at in due if kinds[at][1] in (-1, kinds[due[0]][1])):
                    if not (outcomes := set(self.outcomes(kinds[at][0], free))):
                        return False
                    rest = (*waiting[:at], waiting[at] - 1, *waiting[at + 1 :])
                    states.update((outcome, rest) for outcome in outcomes)
        return True

    def ever(self, free: Free) -> bool:
        """Tries every choice of devices, depth first, with the choosiest pods first."""
        self._tries_all = True
        asks = sorted(self._pods.elements(), key=lambda ask: min(part.at_most(free) for part in ask))
        path, seen = [iter([free])], set[tuple[int, Free]]()
        while path:
            if (state := next(path[-1], None)) is None:
                path.pop()
            elif len(path) > len(asks):
                return True
            elif (len(path), state) not in seen:
                seen.add((len(path), state))
                path.append(self.outcomes(asks[len(path) - 1], state))
        return False

    def outcomes(self, ask: Ask, free: Free) -> Iterator[Free]:
        """What may be left once the pod has its devices. Nothing if it cannot have them."""
        if not ask:
            yield free._replace(leaked=frozenset()) if free.leaked else free
        elif (name := ask[0].shared_as) in free.claims:
            yield from self.outcomes(ask[1:], free)
        else:
            free = free._replace(claims=free.claims | {name}) if name else free
            yield from self._serve(ask, 0, free, frozenset(), 0)

    def _serve(self, ask: Ask, request: int, free: Free, seen: Seen, size: int) -> Iterator[Free]:
        """From this request of the first part onwards."""
        if request == len(ask[0].requests):
            yield from self.outcomes(ask[1:], free)
            return
        is_served = False
        for option in ask[0].requests[request]:
            if size + option.number <= MOST_DEVICES and (self._tries_all or not is_served):
                step = _Step(ask, request, option, size + option.number)
                for outcome in self._choose(step, free, seen, option.number, option.candidates):
                    is_served = True
                    yield outcome

    def _choose(
        self, step: _Step, free: Free, seen: Seen, number: int, among: Sequence[Candidate]
    ) -> Iterator[Free]:
        """With `number` more devices for the request. Any slice may be the first, but has its own order."""
        self._steps += len(among) if number else 1
        if self._steps > _MOST_STEPS:
            raise _TooHard
        if not number:
            yield from self._serve(step.ask, step.request + 1, free, seen, step.size)
            return
        leaking = [] if self._tries_all else step.turned_down(free, seen)
        among = [one for one in among if one.is_shareable or not one.bit & free.used]
        among = [one for one in among if not one.values or step.agrees(one, seen)]
        settled: set[Hashable] = set()
        for at, one in enumerate(among if len(among) >= number else ()):
            turn = self._likeness(one, free) if self._tries_all else 0 if self._has_one_order else one.group
            if turn in settled or (taken := one.taken_from(free)) is None:
                continue
            rest = among[at + 1 :]
            if self._tries_all:
                settled.add(turn)
            else:
                rest = [other for other in among[:at] if other.group != one.group] + rest
                taken = _with_leaks(taken, one, leaking)
            for outcome in self._choose(step, taken, seen | one.values, number - 1, rest):
                settled.add(turn)
                yield outcome
        if leaking and not settled:  # all of them have leaked, and the search goes on
            raise _TooHard

    def _likeness(self, one: Candidate, free: Free) -> Hashable:
        """Equal for devices that can stand in for each other."""
        if one.counters or not one.bit:
            return one
        return self._kinds[one.bit], tuple([free.left[meter] for meter, _ in one.draws])

    @cached_property
    def _kinds(self) -> dict[int, int]:
        """By bit, a number for what the device is to each request."""
        roles: dict[int, list[Hashable]] = defaultdict(list)
        options = (option for part in self._parts for options in part.requests for option in options)
        for position, option in enumerate(options):
            for one in option.candidates:
                roles[one.bit].append((position, one.is_shareable, one.values, *(n for _, n in one.draws)))
        numbers: dict[Hashable, int] = {}
        return {bit: numbers.setdefault(tuple(own), len(numbers)) for bit, own in roles.items()}
