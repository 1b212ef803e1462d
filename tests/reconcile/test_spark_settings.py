"""When a driver's ConfigMap is fetched, and what is reported if it cannot be."""

import asyncio

import pytest

from muster.api import keys
from muster.kube.client import ApiError
from muster.reconcile.spark_settings import SparkSettings
from tests.grouped import config_map, driver, submitted_driver

KEY = ("default", "app-driver")
MISSING = ApiError(404, "not found")


def held(pod, uid="u"):
    pod["metadata"] |= {"uid": uid, "namespace": "default"}
    pod["metadata"]["labels"][keys.MEMBER_OF] = "spark-app"
    pod["spec"]["schedulingGates"] = [{"name": keys.GROUP_GATE}]
    return pod


def follow(pods, answers, patience=60):
    """The records reported as these pods are seen, and the names fetched. The last answer repeats."""
    records, fetched = [], []

    class Client:
        async def get(self, resource, name, namespace):
            fetched.append(name)
            if isinstance(answer := answers[min(len(fetched), len(answers)) - 1], ApiError):
                raise answer
            return answer

    async def run():
        for pod in pods:
            reader.notice(KEY, pod)
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    reader = SparkSettings(Client(), asyncio, lambda _, record: records.append(record), patience)
    asyncio.run(run())
    return records, fetched


def test_it_is_awaited_read_once_and_forgotten_when_the_driver_starts():
    pod, started = held(submitted_driver("app")), held(submitted_driver("app"))
    del started["spec"]["schedulingGates"]
    written = config_map(pod, "spark.properties", "spark.executor.instances=5")
    (record, last), fetched = follow([pod, pod, started], [MISSING, ApiError(0, "no answer"), written])
    assert (record["executors"]["count"], last, fetched) == (5, None, ["app-conf-map"] * 3)


@pytest.mark.parametrize("error, patience", [(ApiError(403, "forbidden"), 60), (MISSING, 0)])
def test_the_driver_is_not_kept_waiting_for_what_will_not_come(error, patience):
    [record], fetched = follow([held(submitted_driver("app"))], [error], patience)
    assert (record["problem"], len(fetched)) == (error.message, 1)


def test_a_new_driver_of_the_same_name_is_read_anew():
    records, _ = follow([held(submitted_driver("app"), uid) for uid in "ab"], [MISSING], 0)
    assert [record and record["metadata"]["uid"] for record in records] == ["a", None, "b"]


def test_no_other_config_map_is_fetched():
    other = driver("app", volumes=[{"name": "settings", "configMap": {"name": "settings"}}])
    no_driver = submitted_driver("app")
    no_driver["metadata"]["labels"]["spark-role"] = "executor"
    assert follow([held(other), held(no_driver), None], [MISSING]) == ([], [])
