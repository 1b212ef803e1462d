"""When the handler of AdmissionChecks and policies runs."""

import asyncio

import kopf
import pytest

from muster.kube.client import ApiError
from muster.kube.resources import CLUSTER_QUEUES, QUEUE_POLICIES
from muster.reconcile import handlers


class Operator:
    """In kopf's part: it passes each event to the registered function, with its object's memo."""

    def __init__(self, monkeypatch):
        self.runs, self.outcomes, self._functions, self._memos = asyncio.Queue(), [], {}, {}
        monkeypatch.setattr(handlers, "_PAUSE_SECONDS", 0.01)
        monkeypatch.setattr(kopf.on, "event", self._on_event)
        handlers.Handler("policies", self._reconcile).register(
            None, kept=[QUEUE_POLICIES], named=[CLUSTER_QUEUES]
        )

    def _on_event(self, group, version, plural, **_):
        return lambda function: self._functions.setdefault(plural, function)

    async def _reconcile(self):
        self.runs.put_nowait(None)
        outcome = self.outcomes.pop(0) if self.outcomes else None
        if isinstance(outcome, Exception):
            raise outcome
        return await outcome if outcome else None

    async def send(self, resource, name="a", change="MODIFIED", **meta):
        """How many runs there have been once the event is handled."""
        memo = self._memos.setdefault((resource, name), kopf.Memo())
        result = await self._functions[resource.plural](event={"type": change}, memo=memo, meta=meta)
        assert result is None  # kopf would write it into the object's status
        return self.runs.qsize()

    async def await_runs(self, count):
        async with asyncio.timeout(30):
            for _ in range(count):
                await self.runs.get()


@pytest.fixture
def operator(monkeypatch):
    return Operator(monkeypatch)


async def test_only_the_status_of_a_kept_kind_counts_as_a_change(operator):
    assert await operator.send(CLUSTER_QUEUES, generation=1) == 1
    assert await operator.send(CLUSTER_QUEUES, generation=1) == 1
    assert await operator.send(CLUSTER_QUEUES, generation=2) == 2
    assert await operator.send(CLUSTER_QUEUES, generation=2, labels={"a": "b"}) == 3
    assert await operator.send(CLUSTER_QUEUES, change="DELETED", generation=2, labels={"a": "b"}) == 4
    assert await operator.send(QUEUE_POLICIES, generation=1) == 5
    assert await operator.send(QUEUE_POLICIES, generation=1) == 6


async def test_the_events_that_come_during_a_run_share_one_more(operator):
    operator.outcomes = [slow := asyncio.Future()]
    first = asyncio.create_task(operator.send(QUEUE_POLICIES))
    await operator.await_runs(1)
    listing = [asyncio.create_task(operator.send(CLUSTER_QUEUES, f"q{i}", None)) for i in range(3000)]
    await listing[-1]
    slow.set_result(None)
    await asyncio.gather(first, *listing)
    assert operator.runs.qsize() == 1


@pytest.mark.parametrize("error", [ApiError(500, "down"), KeyError("bug")])
async def test_a_run_that_fails_is_repeated(operator, monkeypatch, error):
    monkeypatch.setattr(handlers, "_RETRY_SECONDS", 0.01)
    operator.outcomes = [error, error]
    await operator.send(QUEUE_POLICIES)
    await operator.await_runs(3)


async def test_it_runs_again_when_it_asks_to(operator):
    operator.outcomes = [asyncio.sleep(0, 0.01)]
    await operator.send(QUEUE_POLICIES)
    await operator.await_runs(2)


async def test_it_runs_again_without_an_event_since_kopf_can_miss_a_deletion(operator, monkeypatch):
    monkeypatch.setattr(handlers, "_RESYNC_SECONDS", 0.01)
    await operator.send(QUEUE_POLICIES)
    await operator.await_runs(3)
