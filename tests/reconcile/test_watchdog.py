"""Which steps count as hung. e2e/test_failover.py has the standby take over from one."""

import asyncio
from threading import Event

import pytest

from muster.reconcile.watchdog import Hung, Watchdog


async def test_a_first_sync_and_a_wait_for_the_solver_outlast_a_step_that_hangs(monkeypatch):
    monkeypatch.setattr("muster.reconcile.watchdog.HUNG_SECONDS", 1)
    answered, patient = Event(), Watchdog()

    def deadlock():
        answered.wait()

    solving = asyncio.create_task(patient.run(patient.excusing(answered.wait)))
    syncing = asyncio.create_task(Watchdog().run(answered.wait, objects=150_000))
    try:
        for _ in range(2):
            with pytest.raises(Hung, match="in deadlock"):
                await Watchdog().run(deadlock)
    finally:
        answered.set()
    assert await solving and await syncing


async def test_a_steps_error_is_its_callers():
    with pytest.raises(ZeroDivisionError):
        await Watchdog().run(lambda: 1 / 0)
