"""Small random clusters with volumes, against every placement and every order of binding."""

import os
from random import Random

import pytest

from tests.plan.harness import NO_FIT, only
from tests.plan.volume_instances import Instance

SEEDS = int(os.environ.get("MUSTER_TEST_SEEDS", "240")) // 2
TIES = 177, 408, 942, 959  # a plan can fail by which of two equal volumes an earlier pod takes


@pytest.mark.parametrize("seed", [*range(SEEDS), *TIES])
def test_a_plan_is_bound_in_every_order_and_no_fit_in_none(seed):
    instance = Instance(Random(seed))
    got = only(*instance.objects())
    if got["verdict"] == "Placed":
        pods = [
            (wave, own, node)
            for (_, own), pod_set in zip(instance.roles, got["podSets"], strict=True)
            for wave, node in zip(pod_set["waves"], pod_set["nodes"], strict=True)
        ]
        assert instance.outcomes(pods) == {True}
    elif got["verdict"] == NO_FIT:
        assert not any(True in instance.outcomes(pods) for pods in instance.placements())
    else:
        assert "verifier" not in got["reason"] and "failed" not in got["reason"]
        assert all(False in instance.outcomes(pods) for pods in instance.placements())
