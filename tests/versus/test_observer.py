"""Watched objects become starts, evictions with their preemptors, and holds."""

from threading import Condition

import pytest

from e2e.versus.observer import Observer
from e2e.versus.records import Allocation, EvictedJob, HeldRoom, Transition
from tests import builders
from tests.builders import Role, condition, template


def workload(job, pods=1, *, evicted=None):
    role = Role("main", template(gpus=8), pods)
    made = builders.workload(f"job-s1t-{job}-abcde", role, flavor="s1t-a", admitted=True, uid=f"uid-{job}")
    made["status"]["conditions"] += [condition("Evicted") | {"message": evicted}] if evicted else []
    return made


def pod(job, node, phase="Running"):
    return builders.pod(f"s1t-{job}-0-{node}", node=f"s1t-{node}", phase=phase)


def placement(gang, *victims):
    evictions = [{"name": f"job-s1t-{victim}-abcde", "reservation": "1"} for victim in victims]
    hold = {"podSets": [{"nodes": ["s1t-a0"]}], "evictions": evictions}
    return {"kind": "Placement", "metadata": {"name": f"job-s1t-{gang}-abcde"}, "spec": {"hold": hold}}


def observed(*objects):
    """One is seen each second."""
    observer = Observer("s1t-", Condition())
    for second, obj in enumerate(objects):
        observer.see(obj, False, second)
    return observer


def test_a_job_has_started_once_all_its_pods_run():
    objects = [workload("j", 2), pod("j", "a1"), pod("j", "a0", "Pending")]
    assert not observed(*objects).is_at_rest("j")
    history = observed(*objects, pod("j", "a0")).history({"j"}, set(), has_settled=True)
    assert history.transitions == (Transition(3, "j", Allocation("a", ("a0", "a1"))),)


def test_a_job_of_which_kueue_says_nothing_is_at_rest_but_not_answered():
    observer = observed(builders.workload("job-s1t-j-abcde", Role("main", template()), uid="uid"))
    assert (observer.is_at_rest("j"), observer.is_answered("j")) == (True, False)


@pytest.mark.parametrize(
    ("message", "later", "drained", "expected"),
    [
        ("Preempted to accommodate a workload (UID: uid-j, JobUID: other)", workload("j"), [], ["j"]),
        ("The workload is deactivated", placement("j", "victim"), [], ["j"]),
        ("The workload is deactivated", placement("j", "another"), [], [""]),
        ("The workload is deactivated", workload("j"), ["victim"], []),
    ],
)
def test_an_eviction_is_for_the_job_that_kueue_or_a_placement_names(message, later, drained, expected):
    observer = observed(workload("victim"), workload("victim", evicted=message), later)
    history = observer.history({"j", "victim"}, set(drained), has_settled=True)
    assert list(history.evictions) == [EvictedJob(1, "victim", preemptor) for preemptor in expected]


def test_a_hold_lasts_until_its_placement_goes():
    observer = observed(placement("j"))
    observer.see(placement("j"), True, 5)
    assert observer.history({"j"}, set(), has_settled=True).holds == (HeldRoom("j", ("a0",), 0, 5),)
