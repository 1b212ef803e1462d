"""The bound by which shares of devices are sure to be served, against every order of the pods."""

from collections import Counter
from random import Random

from muster.model.dra.allocator import Candidate, Free, Option, _has_room_to_spare, _Search, part_of


def random_case(rng):
    devices, capacities = rng.randint(1, 3), rng.randint(1, 2)
    free = Free(0, tuple(rng.randint(0, 14) for _ in range(devices * capacities)))

    def part():
        sizes = [rng.randint(1, 6) for _ in range(capacities)]
        candidates = (
            Candidate(1 << at, 0, True, tuple((at * capacities + k, size) for k, size in enumerate(sizes)))
            for at in sorted(rng.sample(range(devices), rng.randint(1, devices)))
        )
        return part_of(((Option(rng.choice((1, 1, 2)), tuple(candidates)),),))

    return free, Counter({part(): rng.randint(1, 2) for _ in range(rng.randint(1, 3))})


def test_shares_that_have_room_to_spare_are_served_in_every_order():
    sure = 0
    for free, parts in (random_case(Random(seed)) for seed in range(3000)):
        if _has_room_to_spare(free, parts):
            pods = Counter({(part,): count for part, count in parts.items()})
            assert _Search(pods).always(free, [pods], Counter()), (free, parts)
            sure += len(parts) > 1
    assert sure > 50
