"""The `muster` command, with a planner that is slow on every gang, and never ends one called `hangs`."""

import sys
from unittest.mock import patch

from muster.cli.main import main
from muster.scheduling.batch import plan_batch

HUNG_SECONDS = 4


def plan_or_hang(snapshot, requests, clock, *rest):
    while any("hangs" in str(request.gang.key) for request in requests):
        pass
    end = clock() + HUNG_SECONDS + 2
    while clock() < end:
        pass
    return plan_batch(snapshot, requests, clock, *rest)


if __name__ == "__main__":
    with (
        patch("muster.scheduling.batch.plan_batch", plan_or_hang),
        patch("muster.reconcile.watchdog.HUNG_SECONDS", HUNG_SECONDS),
    ):
        sys.exit(main())
