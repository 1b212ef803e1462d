"""Objects are built when a test is collected, which can be minutes before it runs. They must not age."""

import time
from types import SimpleNamespace

import pytest

from tests.plan.tenancy import NOW


@pytest.fixture(autouse=True)
def _command_clock(monkeypatch):
    began = time.monotonic()
    clock = SimpleNamespace(time=lambda: NOW.timestamp() + time.monotonic() - began)
    for command in ("plan", "defrag", "explain", "map"):
        monkeypatch.setattr(f"muster.cli.{command}.time", clock)
