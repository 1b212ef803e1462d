"""Leader election through a Lease.

Each process goes by its own monotonic clock and never by the times in the Lease, so clocks need not agree.
The leader counts from when it sent its last renewal, and the others from when they saw it, which is later.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from muster.kube.client import ApiError, Client, Object
from muster.kube.resources import LEASES

LEASE_SECONDS = 10
WRITING_SECONDS = 7.0
"""How long after a renewal the leader may write. The rest of the lease lets its last writes land."""

_HANDOVER = "muster.dev/handover"
_RENEW_SECONDS = 1.5
_POLL_SECONDS = 0.4
_ROUND_SECONDS = 3.0
_COMPLAIN_SECONDS = 10.0
_WATCH_SECONDS = 60

log = logging.getLogger(__name__)


class Deposed(Exception):
    """Another process has led since this one did, so all that this one has decided is out of date."""


def _now() -> float:
    """Unlike time.monotonic, Linux's boot clock runs on while the machine is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Lease:
    def __init__(
        self, client: Client, namespace: str, name: str, pod: str = "", *, is_new: bool = True
    ) -> None:
        """A new process in the same `pod` as the holder is its restarted container, and need not wait."""
        self.identity = f"{pod or 'muster'}_{secrets.token_hex(4)}"
        self.handed_over: Mapping[str, int] = {}
        """What the leader before this one gave to `release`, if the Lease came straight from there."""
        self._client, self._namespace, self._name = client, namespace, name
        self._predecessor = f"{pod}_" if pod and is_new else None
        self._leads = False
        self._writes_until = 0.0
        self._seen: Object = {}
        self._seen_at = 0.0
        self._written: Object = {}
        self._releases = asyncio.Queue[Object]()

    def seconds_left(self) -> float:
        """For how much longer this process may write. Any thread may ask."""
        return max(self._writes_until - _now(), 0.0)

    async def run(self, on_gain: Callable[[], None]) -> None:
        """Stands for election and then renews, until it is cancelled or raises Deposed.

        `on_gain` is called whenever writing becomes allowed: also after a lapse in which nobody else led.
        """
        watch = asyncio.create_task(self._watch_for_release())
        try:
            await self._keep_claiming(on_gain)
        finally:
            watch.cancel()

    def stop_writing(self) -> None:
        """For good, once `run` has ended."""
        self._writes_until = 0.0

    async def release(self, versions: Mapping[str, int]) -> None:
        """Spare the next leader the wait. It finds `versions` as its `handed_over`."""
        lease, self._leads, self._writes_until = self._written if self._leads else {}, False, 0.0
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_ROUND_SECONDS):
                while _holder(lease) == self.identity:
                    del lease["spec"]["holderIdentity"]
                    note = msgspec.json.encode({lease["spec"]["renewTime"]: versions}).decode()
                    lease["metadata"].setdefault("annotations", {})[_HANDOVER] = note
                    try:
                        await self._client.replace(LEASES, lease)
                    except ApiError as error:
                        if error.status != 409:  # a renewal that was cut short has landed after all
                            raise
                        lease = await self._read()

    async def _keep_claiming(self, on_gain: Callable[[], None]) -> None:
        complained_at, released = -_COMPLAIN_SECONDS, None
        while True:
            pause = _POLL_SECONDS
            try:
                async with asyncio.timeout(_ROUND_SECONDS):
                    if await self._claim(released or await self._read(), on_gain):
                        pause = _RENEW_SECONDS
            except (ApiError, TimeoutError) as error:
                lost_a_race = isinstance(error, ApiError) and error.status == 409
                if not lost_a_race and _now() >= complained_at + _COMPLAIN_SECONDS:
                    complained_at = _now()
                    details = {"lease": f"{self._namespace}/{self._name}", "error": str(error) or "timeout"}
                    log.warning("cannot take or renew the lease", extra=details)
            released = await self._rest(pause)

    async def _rest(self, seconds: float) -> Object | None:
        """Wait that long, unless a standby sees the Lease released first. Then return it as it was seen."""
        if self._leads:
            await asyncio.sleep(seconds)
            return None
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self._releases.get()
        return None

    async def _watch_for_release(self) -> None:
        """Spare a standby the wait for its next look. If the watch fails, only that time is lost."""
        while not self._leads:
            with suppress(ApiError):
                async for change, lease in self._client.watch(
                    LEASES, "", seconds=_WATCH_SECONDS, namespace=self._namespace, name=self._name
                ):
                    if change == "MODIFIED" and not _holder(lease):
                        self._releases.put_nowait(lease)
            await asyncio.sleep(_RENEW_SECONDS)

    async def _claim(self, lease: Object, on_gain: Callable[[], None]) -> bool:
        """Take or renew the Lease if that is allowed. The write fails if `lease` is out of date."""
        if self._leads and _holder(lease) != self.identity:
            self._leads, self._writes_until = False, 0.0
            raise Deposed(_holder(lease) or "nobody")
        if not (self._leads or self._is_free(lease)):
            return False
        sent_at = _now()
        self._written = await self._write(lease)
        had_lapsed, self._writes_until = not self.seconds_left(), sent_at + WRITING_SECONDS
        if not self._leads:
            self._leads, self._predecessor, self.handed_over = True, None, _handed_over(lease)
            log.info("became the leader", extra={"identity": self.identity})
        if had_lapsed:
            on_gain()
        return True

    def _is_free(self, lease: Object) -> bool:
        # Deleting or emptying the Lease does not stop its holder, so what was last seen of it is waited out.
        if lease.get("spec") and lease != self._seen:
            self._seen, self._seen_at = lease, _now()
        holder = _holder(self._seen)
        if holder in ("", self.identity) or (self._predecessor and holder.startswith(self._predecessor)):
            return True
        return bool(_now() >= self._seen_at + self._seen["spec"].get("leaseDurationSeconds", LEASE_SECONDS))

    async def _read(self) -> Object:
        """Empty if there is no Lease."""
        try:
            return await self._client.get(LEASES, self._name, self._namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return {}

    async def _write(self, lease: Object) -> Object:
        """The resourceVersion in `lease` makes this fail if anyone else has written since."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = lease.get("spec", {}) | {"renewTime": now, "leaseDurationSeconds": LEASE_SECONDS}
        if _holder(lease) != self.identity:
            changes = spec.get("leaseTransitions", -1) + 1
            spec |= {"holderIdentity": self.identity, "acquireTime": now, "leaseTransitions": changes}
        if lease:
            return await self._client.replace(LEASES, lease | {"spec": spec})
        labels = {"app.kubernetes.io/name": "muster"}
        metadata = {"namespace": self._namespace, "name": self._name, "labels": labels}
        return await self._client.create(LEASES, {"metadata": metadata, "spec": spec})


def _handed_over(lease: Object) -> dict[str, int]:
    """A note is filed under its writer's last renewal, so it is void once another has held the Lease."""
    try:
        notes = msgspec.json.decode(
            lease["metadata"]["annotations"][_HANDOVER], type=dict[str, dict[str, int]]
        )
        return notes[lease["spec"]["renewTime"]]
    except (KeyError, msgspec.DecodeError):
        return {}


def _holder(lease: Object) -> str:
    return str(lease.get("spec", {}).get("holderIdentity") or "")
