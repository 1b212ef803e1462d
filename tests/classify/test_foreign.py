"""Requests that only another scheduler reads."""

import pytest

from muster.api import keys
from muster.classify.foreign import check_honoured, left_to_scheduler
from muster.model.errors import InputError
from muster.model.fields import Fields
from tests.builders import RACK, job, pod, template

HALF = {"gpu-fraction": "0.5"}
KAI_RACK = {"kai.scheduler/topology-required-placement": "rack"}
HAMI = {"nvidia.com/use-gputype": "A100"}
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


def test_only_its_scheduler_can_place_a_share():
    assert "kai-scheduler" in left_to_scheduler(Fields(template(annotations=HALF, **KAI)))
    assert not left_to_scheduler(Fields(template(**KAI)))
