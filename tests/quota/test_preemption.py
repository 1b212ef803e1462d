"""Whom Kueue evicts for a new Workload of queue x."""

from dataclasses import replace

import pytest

from muster.quota.preemption import PreemptionRules
from muster.quota.queues import FINAL_SHARE, INITIAL_SHARE
from tests.quota.trees import A, B, cohort, configuration, queue, quota_of, uses

LOWER, NEWER = "LowerPriority", "LowerOrNewerEqualPriority"


def preemptor(gpus, within="Never", reclaim="Never", borrowing=None, **options):
    policies = {"withinClusterQueue": within, "reclaimWithinCohort": reclaim, "borrowWithinCohort": borrowing}
    return queue("x", gpus, preemption=policies, **options)


def targets(objects, running, incoming, **options):
    rules = PreemptionRules(quota_of(objects, running), incoming, [A])
    chosen = rules.targets(rules.candidates(running), **options)
    assert not chosen or rules.permits(chosen)
    return " ".join(sorted(target.uid for target in chosen or ()))


@pytest.mark.parametrize(
    ("within", "running", "gpus", "expected"),
    [
        pytest.param("Never", [uses("x1", 8)], 1, "", id="never"),
        pytest.param(LOWER, [uses("x1", 8, 5, at=9)], 1, "", id="not an equal"),
        pytest.param(NEWER, [uses("x1", 4, 5, at=4), uses("x2", 4, 5, at=6)], 4, "x2", id="a newer equal"),
        pytest.param(NEWER, [uses("x1", 8, 5, at=5)], 4, "", id="not one of the same second"),
        pytest.param(LOWER, [uses("x1", 4, 0), uses("x2", 4, 1, at=1)], 4, "x1", id="the lowest first"),
        pytest.param(LOWER, [uses("x1", 4), uses("x2", 4, at=1)], 4, "x2", id="then the latest"),
        pytest.param(LOWER, [uses("x1", 2), uses("x2", 6, 1)], 4, "x2", id="spares what is not needed"),
        pytest.param(LOWER, [uses("x1", 2), uses("x2", 6, 9)], 4, "", id="nothing unless it suffices"),
        pytest.param(LOWER, [uses("x1", 8, 1), uses("x2", 8, flavor=B)], 4, "x1", id="only in its flavor"),
    ],
)
def test_within_the_queue(within, running, gpus, expected):
    assert targets([preemptor(8, within, parent="")], running, uses("x", gpus, 5, at=5)) == expected


BORROWER = [uses("y1", 4, 5), uses("y2", 4, 5, at=1)]
LOW_BORROWER = [uses("y1", 2, 1), uses("y2", 2, 1, at=1), uses("y3", 4, 1, at=2)]


@pytest.mark.parametrize(
    ("own", "running", "gpus", "expected"),
    [
        pytest.param(preemptor(4, reclaim="Any"), BORROWER, 4, "y2", id="any priority"),
        pytest.param(preemptor(4, reclaim=LOWER), BORROWER, 4, "", id="only a lower priority"),
        pytest.param(preemptor(4, reclaim="Any"), [uses("y1", 8)], 5, "", id="not to borrow"),
        pytest.param(
            preemptor(4, "Never", "Any", {"policy": LOWER}), [uses("y1", 8)], 5, "y1", id="to borrow"
        ),
        pytest.param(
            preemptor(4, "Never", "Any", {"policy": LOWER}), [uses("y1", 8, 5)], 5, "", id="from an equal"
        ),
        pytest.param(
            preemptor(4, "Never", "Any", {"policy": LOWER, "maxPriorityThreshold": 0}),
            [uses("y1", 8, 1)],
            5,
            "",
            id="above the threshold",
        ),
        pytest.param(
            preemptor(4, "Never", "Any", {"policy": LOWER}), LOW_BORROWER, 6, "", id="only while it borrows"
        ),
        pytest.param(
            preemptor(4, LOWER, "Any"), [uses("x1", 2), uses("y1", 6, 9)], 2, "y1", id="other queues first"
        ),
        pytest.param(preemptor(4, LOWER), [uses("x1", 8)], 5, "", id="not its own for more than nominal"),
    ],
)
def test_in_a_cohort(own, running, gpus, expected):
    assert targets([own, queue("y", 4)], running, uses("x", gpus, 5)) == expected


def test_a_branch_takes_back_what_its_queues_lend_to_other_branches():
    tree = [
        cohort("left", 4),
        preemptor(0, reclaim="Any", parent="left"),
        queue("y", 0, parent="left"),
        queue("z", 0),
    ]
    assert targets(tree, [uses("z1", 4, 9)], uses("x", 4)) == "z1"
    assert targets(tree, [uses("y1", 4)], uses("x", 4, 9)) == ""


def test_a_queue_that_borrows_only_within_its_branch_is_safe_from_outside():
    tree = [cohort("right", 4), preemptor(4, reclaim="Any"), queue("y", 0, parent="right"), queue("z", 0)]
    assert targets(tree, [uses("y1", 4), uses("z1", 4, 9)], uses("x", 4)) == "z1"


def test_under_admission_fair_sharing_the_local_queue_that_has_used_most_goes_first():
    running = [uses("x1", 4), replace(uses("x2", 4, 1), past_usage=1.0)]
    assert targets([preemptor(8, LOWER)], running, uses("x", 4, 5)) == "x2"


def test_more_go_until_there_is_room_too():
    running = [uses("x1", 2), uses("x2", 2, 1), uses("x3", 4, 2)]
    chosen = targets(
        [preemptor(8, LOWER)], running, uses("x", 2, 5), has_room=lambda gone: running[1] in gone
    )
    assert chosen == "x2"


def fairly(*strategies, weight=1):
    settings = configuration(fairSharing={"preemptionStrategies": list(strategies)})
    return [
        settings,
        preemptor(0, reclaim="Any"),
        queue("y", 0, weight=weight),
        queue("z", 0),
        queue("l", 12),
    ]


@pytest.mark.parametrize(
    ("tree", "running", "gpus", "expected"),
    [
        pytest.param(
            fairly(),
            [uses("y1", 2), uses("y2", 2), uses("z1", 4, 9), uses("z2", 4, 8)],
            2,
            "z2",
            id="largest share",
        ),
        pytest.param(
            fairly(weight="250m"),
            [uses("y1", 2), uses("y2", 2), uses("z1", 4), uses("z2", 4)],
            2,
            "y1",
            id="weights",
        ),
        pytest.param(fairly(FINAL_SHARE), [uses("y1", 12)], 4, "", id="not below its own share"),
        pytest.param(fairly(FINAL_SHARE, INITIAL_SHARE), [uses("y1", 12)], 4, "y1", id="second strategy"),
        pytest.param(fairly(), [uses("y1", 6), uses("z1", 6)], 6, "", id="not from an equal share"),
        pytest.param(
            fairly(),
            [uses("y1", 5), uses("y2", 1, 9), uses("z1", 1, 1), uses("z2", 5, 2)],
            2,
            "y2 z1",
            id="takes turns",
        ),
        pytest.param(
            fairly(),
            [uses("y1", 4), uses("y2", 2, 9), uses("z1", 3, 1), uses("z2", 3, 2)],
            3,
            "z1",
            id="spares the needless",
        ),
    ],
)
def test_fair_sharing(tree, running, gpus, expected):
    assert targets(tree, running, uses("x", gpus)) == expected


def test_among_equal_shares_kueue_stays_with_the_queue_of_the_first_candidate():
    """y1 comes first and is too large. One GPU is free, so y2 and z1 would each suffice."""
    running = [uses("y1", 4), uses("y2", 1, 9), uses("z1", 1, 1), uses("z2", 4, 2), uses("l1", 1)]
    assert targets(fairly(), running, uses("x", 2)) == "y2"


def test_a_queue_within_its_nominal_quota_reclaims_whatever_the_shares():
    """Its branch borrows 8 with it, and z would borrow nothing without z1."""
    tree = [fairly(FINAL_SHARE)[0], cohort("left"), preemptor(4, reclaim=LOWER, parent="left")]
    tree += [queue("y", 0, parent="left"), queue("z", 0), queue("l", 8)]
    assert targets(tree, [uses("y1", 10, 9), uses("z1", 2)], uses("x", 2, 5)) == "z1"
