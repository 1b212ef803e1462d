"""A bad network between one process and the real API server."""

import asyncio
import ssl
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import Thread

import aiohttp
from aiohttp import web

from e2e.cluster.processes import LOOPBACK


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    fault: str | None
    at: float
    is_watch: bool


class Proxy:
    """`fault(method, path)` gives None, `throttle`, `error`, or `lose` for an answer that never arrives.

    `intercept(request)` may answer in the API server's place.
    """

    def __init__(self, site, intercept=None):
        self._intercept, self._watches = intercept, []
        self.url, self.calls = f"http://{LOOPBACK}:{site.processes.free_port()}", []
        self.fault = lambda method, path: None
        self.silenced = set()
        """Paths whose answers stop for good, with the connection left open."""
        self._server, self._tls = site.api.server, ssl.create_default_context(cafile=site.certificate)

    def writes(self):
        return [each for each in self.calls if each.method != "GET" and "/leases" not in each.path]

    def hang_up(self):
        """Ends every watch, so that its client must ask again."""
        while self._watches:
            self._loop.call_soon_threadsafe(self._watches.pop().close)

    @contextmanager
    def running(self):
        loop = self._loop = asyncio.new_event_loop()
        runner = loop.run_until_complete(self._start())
        thread = Thread(target=loop.run_forever)
        thread.start()
        try:
            yield self
        finally:
            for closing in (runner.cleanup, self._session.close):
                asyncio.run_coroutine_threadsafe(closing(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    async def _start(self):
        connector = aiohttp.TCPConnector(ssl=self._tls, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, LOOPBACK, int(self.url.rpartition(":")[2])).start()
        return runner

    async def _handle(self, request):
        if "watch" in request.query:
            self._watches.append(request.transport)
        if self._intercept and (response := await self._intercept(request)) is not None:
            return response
        fault = self.fault(request.method, request.path)
        self.calls.append(
            Call(request.method, request.path, fault, time.monotonic(), "watch" in request.query)
        )
        if fault in ("throttle", "error"):
            status, headers = (429, {"Retry-After": "2"}) if fault == "throttle" else (500, {})
            return web.json_response({"message": fault}, status=status, headers=headers)
        headers = {k: v for k, v in request.headers.items() if k not in ("Host", "Content-Length")}
        url, body = self._server + request.path_qs, await request.read()
        async with self._session.request(request.method, url, headers=headers, data=body or None) as answer:
            response = web.StreamResponse(status=answer.status, headers={"Content-Type": "application/json"})
            if fault == "lose":
                request.transport.abort()
                return response
            with suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    if request.path in self.silenced:
                        await asyncio.Event().wait()
                    await response.write(chunk)
            return response
