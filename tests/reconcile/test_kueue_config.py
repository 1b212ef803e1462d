"""Reading Kueue's configuration, and what the controller does without it."""

import asyncio

import pytest
import yaml

from muster.kube import kueue_config
from muster.kube.client import ApiError
from muster.model.catalog import Catalog
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.quota.configuration import UNREAD, read_configuration
from muster.quota.queues import CONFIGURATION_NAME, FINAL_SHARE, INITIAL_SHARE, QueueTree
from tests.builders import cluster_queue, local_queue, template
from tests.classify.directories import CHECKED
from tests.core.stage import Stage


def config_map(settings):
    text = settings if isinstance(settings, str) else yaml.safe_dump(settings)
    return {"data": {"controller_manager_config.yaml": text}}


@pytest.mark.parametrize(
    ("version", "sharing", "strategies"),
    [
        ("v1beta2", None, ()),
        ("v1beta2", {"preemptionStrategies": [INITIAL_SHARE]}, (INITIAL_SHARE,)),
        ("v1beta1", {"enable": False, "preemptionStrategies": [INITIAL_SHARE]}, ()),
        ("v1beta1", {"enable": True}, (FINAL_SHARE, INITIAL_SHARE)),
    ],
)
def test_fair_sharing_is_read_as_kueue_reads_it(version, sharing, strategies):
    settings, catalog = {"apiVersion": f"config.kueue.x-k8s.io/{version}", "fairSharing": sharing}, Catalog()
    catalog.put("Configuration", CONFIGURATION_NAME, "", read_configuration(Fields(config_map(settings))))
    assert QueueTree(catalog).strategies == strategies


@pytest.mark.parametrize(
    ("obj", "words"),
    [
        ({"data": {}}, "is required"),
        (config_map("{"), "is not YAML"),
        (config_map("[]"), "expected a mapping"),
        (config_map({"resources": {"transformations": [{"outputs": {"credits": "many"}}]}}), "credits"),
    ],
)
def test_a_configuration_that_cannot_be_used_is_refused_whole(obj, words):
    with pytest.raises(InputError, match=words):
        read_configuration(Fields(obj))


async def test_each_version_is_reported_once_and_a_later_failure_changes_nothing(monkeypatch):
    first, second = config_map({"namespace": "a"}), config_map({"namespace": "b"})
    answers = [ApiError(403, "no"), ApiError(0, "down"), first, first, ApiError(404, "gone"), {}, second]

    class Scripted:
        async def get(self, *_):
            answer = answers.pop(0) if answers else asyncio.CancelledError()
            if isinstance(answer, BaseException):
                raise answer
            return answer

    monkeypatch.setattr(kueue_config, "_POLL_SECONDS", 0)
    reported = []
    with pytest.raises(asyncio.CancelledError):
        await kueue_config.follow_configuration(Scripted(), ("k", "c"), reported.append)
    assert [found and found.text("namespace") for found in reported] == [None, "a", "b"]


def test_muster_chooses_no_victim_until_it_has_read_the_configuration():
    stage = Stage("n1")
    stage.put(dict(UNREAD))
    stage.put(cluster_queue("q", "flavor", preemption={"withinClusterQueue": "LowerPriority"}, **CHECKED))
    stage.put(local_queue("q", "q"))
    stage.start("low", template(gpus=8), queue="q")
    stage.run_pods("low", 1)
    stage.reserve("high", queue="q", priority=10)
    stage.run(60)
    stage.patch("Workload", "high", status={"conditions": [], "admission": None})
    stage.run(60)
    assert "Preempted" not in stage.warnings()

    stage.put(read_configuration(Fields(config_map({}))).raw)
    stage.run(5)
    assert "Preempted" in stage.warnings()
