"""Credentials that are renewed when they expire, and when the API server refuses them."""

import asyncio
import logging
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace

from muster.model.errors import InputError

_RENEWAL_SECONDS = 60.0
_RETRY_SECONDS = 5.0

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Credential:
    headers: Mapping[str, str]
    key_pair: tuple[str, str | None] | None
    """The files of a client certificate and its key."""
    expires_at: float
    problem: str = ""
    """Why the last try to renew it failed."""


class Credentials:
    def __init__(
        self, first: Credential, load: Callable[[], Awaitable[Credential]], tls: ssl.SSLContext
    ) -> None:
        """`load` gets a new credential or raises InputError. A new client certificate is put into `tls`."""
        self.tls = tls
        self._current, self._load = first, load
        self._renewal: asyncio.Task[None] | None = None

    async def current(self) -> Credential:
        if time.time() >= self._current.expires_at:
            await self.renewed(self._current)
        return self._current

    async def renewed(self, used: Credential) -> Credential:
        """The successor of `used`. Callers share one renewal, which goes on if they are cancelled."""
        if used is self._current:
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.create_task(self._renew())
            await asyncio.shield(self._renewal)
        return self._current

    async def _renew(self) -> None:
        """After a failure the old credential stays, since the server may well still take it."""
        try:
            async with asyncio.timeout(_RENEWAL_SECONDS):
                new = await self._load()
            if new.key_pair:
                self.tls.load_cert_chain(*new.key_pair)
        except (InputError, OSError) as error:
            problem = str(error) or f"no answer in {_RENEWAL_SECONDS:.0f} s"
            log.warning("cannot renew the credentials", extra={"error": problem})
            new = replace(self._current, expires_at=time.time() + _RETRY_SECONDS, problem=problem)
        self._current = new
