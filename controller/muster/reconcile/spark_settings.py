"""Fetches the ConfigMaps of each Spark driver that waits. No others are read, and none is kept."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from muster.cache.writes import Key
from muster.kube import resources
from muster.kube.client import ApiError, Client, Object
from muster.model.errors import InputError
from muster.podgroups.pods import GroupPod, read_group_pod
from muster.podgroups.spark_settings import config_maps_of, read_settings, unread

_PATIENCE_SECONDS = 25.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0
_CONCURRENT_READS = 8


class SparkSettings:
    """Reports one record for each such driver, even if nothing can be read, and None once it starts."""

    def __init__(
        self,
        client: Client,
        tasks: asyncio.TaskGroup,
        on_change: Callable[[Key, Object | None], None],
        patience: float = _PATIENCE_SECONDS,
    ) -> None:
        self._client, self._tasks, self._on_change, self._patience = client, tasks, on_change, patience
        self._drivers: dict[Key, tuple[str, asyncio.Task[None]]] = {}
        self._reads = asyncio.Semaphore(_CONCURRENT_READS)

    def notice(self, key: Key, pod: Object | None) -> None:
        driver = _waiting_driver(pod) if pod else None
        if (known := self._drivers.get(key)) and not (driver and driver.uid == known[0]):
            self._drivers.pop(key)[1].cancel()
            self._on_change(key, None)
        if driver and key not in self._drivers:
            self._drivers[key] = (driver.uid, self._tasks.create_task(self._report(driver)))

    async def _report(self, driver: GroupPod) -> None:
        """spark-submit creates the pod first, so that it can own the ConfigMaps."""
        deadline, pause = time.monotonic() + self._patience, _FIRST_PAUSE_SECONDS
        while True:
            try:
                record = await self._read(driver)
                break
            except ApiError as error:
                if error.status == 403 or time.monotonic() >= deadline:
                    record = unread(driver, error.message)
                    break
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        self._on_change(driver.key, record)

    async def _read(self, driver: GroupPod) -> Object:
        async with self._reads:
            found = {
                file: await self._client.get(resources.CONFIG_MAPS, name, driver.key[0])
                for file, name in config_maps_of(driver).items()
            }
            try:
                return await asyncio.to_thread(read_settings, driver, found)  # a template can be long
            except Exception as error:  # one bad file must not stop the controller, nor be quoted
                return unread(driver, f"reading them raised {type(error).__name__}")


def _waiting_driver(pod: Object) -> GroupPod | None:
    if "spark-role" in (pod["metadata"].get("labels") or ()) and pod.get("spec", {}).get("schedulingGates"):
        with suppress(InputError):  # the core reports it
            member = read_group_pod(pod)
            return member if member and config_maps_of(member) else None
    return None
