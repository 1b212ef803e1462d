"""What a leader that stops can say about its last writes."""

import asyncio
from contextlib import suppress

import pytest

from muster.cache.writes import Verb, Write
from muster.kube.client import ApiError
from muster.reconcile.metrics import Metrics
from muster.reconcile.writes import Writer

KINDS = ("Workload", "Placement")


class SlowServer:
    def __init__(self):
        self.asked, self.answer = asyncio.Event(), asyncio.Future()

    async def create(self, resource, obj):
        self.asked.set()
        return await self.answer


async def stopped_during_a_write(server):
    with suppress(TimeoutError):
        async with asyncio.timeout(None) as stop, asyncio.TaskGroup() as tasks:
            writer = Writer(server, tasks, Metrics(), lambda _: None)
            writer.submit(Write(Verb.CREATE, "Placement", ("default", "gang"), "", {"metadata": {}}))
            await server.asked.wait()
            stop.reschedule(0)
    return writer


@pytest.mark.parametrize(
    ("answer", "known"),
    [
        ({"metadata": {"resourceVersion": "42"}}, {"Workload": 0, "Placement": 42}),
        (ApiError(409, "it exists"), {"Workload": 0, "Placement": 0}),
        (ApiError(0, "no answer"), {"Workload": 0}),
        (ApiError(504, "etcd is slow"), {"Workload": 0}),
    ],
)
async def test_a_kind_is_vouched_for_only_if_every_write_of_it_was_answered(answer, known):
    writer = await stopped_during_a_write(server := SlowServer())
    settle = server.answer.set_exception if isinstance(answer, ApiError) else server.answer.set_result
    asyncio.get_running_loop().call_soon(settle, answer)

    assert await writer.drain(KINDS, lambda write: False) == known


async def test_a_failed_write_leaves_no_doubt_once_the_watch_has_shown_another_version():
    writer = await stopped_during_a_write(server := SlowServer())
    asyncio.get_running_loop().call_soon(server.answer.set_exception, ApiError(0, "no answer"))

    assert await writer.drain(KINDS, lambda write: True) == {"Workload": 0, "Placement": 0}


async def test_a_write_that_stays_unanswered_is_abandoned(monkeypatch):
    monkeypatch.setattr("muster.reconcile.writes._DRAIN_SECONDS", 0)
    writer = await stopped_during_a_write(server := SlowServer())

    assert await writer.drain(KINDS, lambda write: False) == {"Workload": 0}
    assert server.answer.cancelled()
