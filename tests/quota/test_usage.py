"""What a queue may take, how far up it borrows, and its fair share."""

import pytest

from muster.quota.usage import Quota
from tests.quota.trees import A, cohort, queue, quota_of, uses

LENDS_2 = {"nominalQuota": 8, "lendingLimit": 2}
BORROWS_3 = {"nominalQuota": 4, "borrowingLimit": 3}
LIMITED_BRANCH = [cohort("left", {"nominalQuota": 1, "borrowingLimit": 2}), queue("x", 4, parent="left")]


@pytest.mark.parametrize(
    ("objects", "running", "available"),
    [
        pytest.param([queue("x", 4, parent=""), queue("y", 8)], [uses("x1", 1)], 3, id="no cohort"),
        pytest.param([queue("x", 4), queue("y", 8)], [uses("y1", 3)], 9, id="borrows what is unused"),
        pytest.param([queue("x", 4), queue("y", 8)], [uses("y1", 11)], 1, id="its own is lent"),
        pytest.param([queue("x", BORROWS_3), queue("y", 8)], [uses("x1", 5)], 2, id="borrowing limit"),
        pytest.param([queue("x", 4), queue("y", LENDS_2)], [uses("y1", 6)], 6, id="lending limit"),
        pytest.param([queue("x", 4), queue("y", LENDS_2)], [uses("y1", 7)], 5, id="lender uses its loan"),
        pytest.param(
            [queue("x", LENDS_2), queue("y", 4)], [uses("y1", 6)], 6, id="keeps what it does not lend"
        ),
        pytest.param([*LIMITED_BRANCH, queue("y", 8)], [], 7, id="a cohort's quota and limit"),
    ],
)
def test_available(objects, running, available):
    added = quota_of(objects, running)
    summed = Quota(added.tree, {reservation.queue: reservation.usage for reservation in running})
    assert [quota.available(quota.tree.queues["x"], A) for quota in (added, summed)] == [available] * 2


@pytest.mark.parametrize(
    ("name", "gpus", "level"), [("x", 4, 0), ("x", 6, 1), ("x", 9, 2), ("z", 5, 2), ("z", 99, 2)]
)
def test_the_borrowing_level_is_the_height_of_the_lending_cohort(name, gpus, level):
    quota = quota_of(
        [cohort("left"), queue("x", 4, parent="left"), queue("y", 4, parent="left"), queue("z", 4)]
    )
    assert quota.borrowing_level(quota.tree.queues[name], {A: gpus}) == level


@pytest.mark.parametrize(
    ("gpus", "weight", "share"),
    [
        (4, 1, (False, 0)),
        (6, 1, (False, 200)),
        (6, 2, (False, 100)),
        (6, "100u", (False, 2e6)),
        (6, 0, (True, 200)),
    ],
)
def test_the_share_is_the_borrowed_part_of_the_cohort_over_the_weight(gpus, weight, share):
    quota = quota_of([queue("x", 4, weight=weight), queue("y", 6)], [uses("x1", gpus)])
    assert quota.share(quota.tree.queues["x"]) == share
