"""Muster's marks on a Workload and a Job."""

import pytest

from muster.api import keys
from muster.cache import steering
from muster.model.parking import read_partial_job
from muster.standins.kueue.jobs import EQUAL_COMPLETIONS
from muster.standins.objects import labels_of, merged
from tests import builders
from tests.core.stage import Stage


@pytest.mark.parametrize(("are_equal", "completions"), [("true", 3), ("false", 4)])
def test_completions_that_follow_the_parallelism_are_lowered_and_restored_with_it(are_equal, completions):
    job = builders.job("a", count=4, annotations={EQUAL_COMPLETIONS: are_equal})
    lowered = merged(job, steering.lower(read_partial_job(job), 3).body)
    assert (lowered["spec"]["parallelism"], lowered["spec"]["completions"]) == (3, completions)
    assert merged(lowered, steering.restore(read_partial_job(lowered)).body) == job


def test_a_workload_that_got_quota_since_its_user_activated_it_loses_the_label():
    stage = Stage("n1")
    stage.reserve("a")
    stage.patch("Workload", "a", metadata={"labels": {keys.PARKED: "true"}}, spec={"active": True})
    stage.run()
    assert stage.state("a") == "Ready" and keys.PARKED not in labels_of(stage.objects["Workload", "a"])
