"""Requests that only another scheduler reads."""

import re

import pytest
import yaml

from muster.api import keys
from muster.classify.foreign import check_honoured, left_to_scheduler
from muster.model.errors import InputError
from muster.model.fields import Fields
from tests.builders import RACK, job, pod, template
from tests.plan import devices
from tests.plan.harness import NO_FIT, outcome

HALF = {"gpu-fraction": "0.5"}
KAI_RACK = {"kai.scheduler/topology-required-placement": "rack"}
HAMI = {"nvidia.com/use-gputype": "A100"}
HAMIS_SHARE = {"nvidia.com/gpumem": 40960}
KAI = {"schedulerName": "kai-scheduler"}

REFUSED = {
    "a fraction": (pod("p", annotations=HALF), (), "MIG profile"),
    "memory, on the job": (job("j", annotations={"gpu-memory": "2000"}), (), "share of a GPU"),
    "redirected": (job("j", template(annotations=HALF, **KAI)), ["kai-scheduler"], "redirectSchedulers"),
    "KAI's level": (job("j", annotations=KAI_RACK), (), keys.GANG_REQUIRED_TOPOLOGY),
    "Volcano's": (job("j", labels={"volcano.sh/network-topology-mode": "hard"}), (), "only Volcano"),
    "HAMi's, redirected": (pod("p", template(gpus=1), annotations=HAMI), ["hami-scheduler"], "gpu.product"),
}
ACCEPTED = {
    "its own scheduler": job("j", template(annotations=HALF, **KAI)),
    "a share that goes to HAMi": job(
        "j", template(gpus=1, limits=HAMIS_SHARE, schedulerName="hami-scheduler")
    ),
    "a whole GPU beside it": pod("p", template(gpus=1), annotations=HALF),
    "no share": pod("p", annotations={"gpu-fraction": "0.0", "gpu-memory": ""}),
    "a label of that name": pod("p", labels={"gpu-memory": "80"}),
    "said both ways": job("j", template(annotations={keys.REQUIRED_TOPOLOGY: RACK}), annotations=KAI_RACK),
    "a preference": pod("p", annotations={"volcano.sh/network-topology-mode": "soft"}),
    "HAMi takes its pods itself": pod("p", template(gpus=1), annotations=HAMI),
}


@pytest.mark.parametrize(("obj", "redirected", "message"), REFUSED.values(), ids=REFUSED)
def test_it_is_refused_unless_it_is_stored(obj, redirected, message):
    with pytest.raises(InputError, match=message):
        check_honoured(obj, None, redirected)
    check_honoured(obj, obj, redirected)


@pytest.mark.parametrize("obj", ACCEPTED.values(), ids=ACCEPTED)
def test_nothing_would_be_lost(obj):
    assert check_honoured(obj) is None


@pytest.mark.parametrize(
    "half",
    [
        template(annotations=HALF),
        template(annotations={"gpu-memory": "40960"}),
        template(gpus=1, limits=HAMIS_SHARE),
        template(gpus=1, limits={"nvidia.com/gpumem-percentage": 50}),
    ],
)
def test_the_claim_that_a_refusal_shows_takes_the_same_share(half):
    with pytest.raises(InputError) as refusal:
        check_honoured(job("j", half))
    shown = re.search(r"create (\{.*\}), and give the pod resourceClaims: (\[.*?\])", str(refusal.value))
    claim, named = map(yaml.safe_load, shown.groups())
    driver = "gpu.nvidia.com"
    cluster = [devices.device_class(driver), *devices.node_with("a", devices.shareable(1), driver), claim]
    assert [outcome(*cluster, job("j", template(resourceClaims=named), n)) for n in (2, 3)] == ["a a", NO_FIT]


def test_only_its_scheduler_can_place_a_share():
    assert "kai-scheduler" in left_to_scheduler(Fields(template(annotations=HALF, **KAI)))
    assert not left_to_scheduler(Fields(template(**KAI)))


@pytest.mark.parametrize("named", [{}, {"schedulerName": "hami-scheduler"}])
def test_a_share_of_hamis_is_left_to_it(named):
    assert "only HAMi knows" in left_to_scheduler(Fields(template(gpus=1, limits=HAMIS_SHARE, **named)))
