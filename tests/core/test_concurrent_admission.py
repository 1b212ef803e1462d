"""Kueue's concurrent admission would lose every plan, so the check refuses it."""

import pytest

from muster.reconcile.active import active_condition
from tests.builders import cluster_queue
from tests.core.stage import Stage, merged

CONCURRENT = {"concurrentAdmissionPolicy": {"migration": {"mode": "TryPreferredFlavors"}}}


def queue(name, check="muster", **spec):
    return cluster_queue(
        name, "flavor", admissionChecksStrategy={"admissionChecks": [{"name": check}]}, **spec
    )


def active(*queues):
    stage = Stage()
    stage.run()
    return active_condition(stage.objects["AdmissionCheck", "muster"], stage.core.state.cache, queues)


def test_the_refusal_names_the_queue_the_remedy_and_the_queues_that_stop_with_it():
    reason, message = active(queue("racing", **CONCURRENT), queue("plain"), queue("elsewhere", "other"))
    assert reason == "ConcurrentAdmission"
    assert message.startswith("ClusterQueue racing has") and "Take this check off that queue" in message
    assert message.endswith("admits nothing new in ClusterQueue plain")
    assert "admits nothing" not in active(queue("racing", **CONCURRENT))[1]


@pytest.mark.parametrize(
    "harmless",
    [
        queue("racing", "other", **CONCURRENT),
        queue("racing", stopPolicy="Hold", **CONCURRENT),
        merged(queue("racing", **CONCURRENT), {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}),
    ],
    ids=["without the check", "held", "being deleted"],
)
def test_a_queue_that_sends_the_check_nothing_stops_no_other(harmless):
    assert active(harmless, queue("plain"))[0] == ""


def test_a_variant_that_got_quota_before_the_refusal_is_not_admitted():
    stage = Stage("n1")
    flavors = {"kueue.x-k8s.io/workload-allowed-resource-flavors": "flavor"}
    stage.reserve("variant", owner="Workload", annotations=flavors)
    stage.run()
    assert stage.state("variant") != "Ready" and stage.free("n1") == 8
    assert "concurrent admission would drop its plan" in stage.check("variant")["message"]
