"""Parked Workloads in the metrics, which are the only ones that count them."""

import pytest

from muster.api import keys
from muster.api.keys import WorkloadClass
from muster.reconcile.metrics import Metrics
from muster.workload.reports import ClusterStats
from tests.builders import template
from tests.core.stage import Stage, merged


@pytest.fixture
def stage():
    """A node of 8 GPUs, of which the queue `tight` uses one."""
    stage = Stage("n1")
    stage.add_queue("q")
    stage.add_queue("tight", {"flavor": 4})
    stage.add_queue("strict", queueingStrategy="StrictFIFO")
    stage.add_queue("held", stopPolicy="Hold")
    stage.start("running", template(gpus=1), queue="tight")
    stage.run_pods("running", 1)
    return stage


def park(stage, name, queue, gpus, priority=0):
    made = stage.workload(
        name, template(gpus=gpus), 1, queue=queue, priority=priority, labels={keys.PARKED: "true"}
    )
    stage.put(merged(made, {"spec": {"active": False}}))


def gauges(stage):
    """The parked counts that are not 0, how many series they have, and the gangs without room."""
    stage.run(20)
    metrics = Metrics()
    for stats in filter(lambda effect: isinstance(effect, ClusterStats), stage.effects):
        metrics.show_stats(stats)
    samples = metrics.parked.collect()[0].samples
    parked = {tuple(sample.labels.values()): sample.value for sample in samples if sample.value}
    return parked, len(samples), metrics.registry.get_sample_value("muster_waiting_workloads"), stats


def test_they_are_counted_by_queue_and_reason_and_only_those_without_room_as_such(stage):
    park(stage, "whole-node", "q", 8)
    park(stage, "over-quota", "tight", 4)
    park(stage, "head", "strict", 8, priority=1)
    park(stage, "behind", "strict", 1)
    park(stage, "stopped", "held", 1)
    parked, series, without_room, stats = gauges(stage)
    reasons = [("q", "room"), ("tight", "quota"), ("strict", "room"), ("strict", "order"), ("held", "other")]
    assert (parked, without_room) == (dict.fromkeys(reasons, 1), 2)
    assert series == 4 * sum(kind == "ClusterQueue" for kind, _ in stage.objects)
    assert WorkloadClass.BATCH in stats.waiting_since


def test_a_paused_one_is_not_counted(stage):
    park(stage, "whole-node", "q", 8)
    assert gauges(stage)[0] == {("q", "room"): 1}
    stage.patch("Workload", "whole-node", metadata={"labels": {keys.PARKED: None}})
    parked, _, without_room, stats = gauges(stage)
    assert (parked, without_room, stats.waiting_since) == ({}, 0, {})
