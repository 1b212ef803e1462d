"""A leader's tasks end with its term, even if one loses its cancellation."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest

from muster.kube.lease import Deposed
from muster.reconcile.loop import Loop
from muster.reconcile.tasks import TaskGroup


async def test_a_task_that_goes_on_after_its_cancellation_is_cancelled_again():
    async def deaf():
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        await asyncio.Future()

    async def renew():
        raise Deposed

    with pytest.raises(ExceptionGroup) as raised:
        async with TaskGroup() as tasks:
            task = tasks.create_task(deaf())
            tasks.create_task(renew())
            await asyncio.Future()
    assert task.cancelled() and raised.group_contains(Deposed)


@pytest.mark.parametrize("turns", range(4))
async def test_a_cancellation_just_after_a_solve_has_ended_is_not_lost(turns):
    core = SimpleNamespace(wake_at=None)
    loop = SimpleNamespace(_core=core, _watching={}, _solved=asyncio.Event(), _stirred=asyncio.Event())
    resting = asyncio.create_task(Loop._rest(loop, 60))
    await asyncio.sleep(0)
    loop._solved.set()
    for _ in range(turns):
        await asyncio.sleep(0)
    resting.cancel()
    loop._stirred.set()
    await asyncio.wait([resting])
    assert resting.cancelled()
