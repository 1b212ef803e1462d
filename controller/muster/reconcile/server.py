"""/metrics, /healthz and /readyz."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from muster.model.errors import InputError
from muster.reconcile.metrics import Metrics


@asynccontextmanager
async def serving(
    host: str, port: int, metrics: Metrics, unsynced: Callable[[], list[str]], is_hung: Callable[[], bool]
) -> AsyncIterator[None]:
    """`unsynced` names the kinds that have not been listed yet."""

    async def healthy(_: web.Request) -> web.Response:
        if is_hung():
            return web.Response(status=503, text="the controller hangs\n")
        return web.Response(text="ok\n")

    async def ready(request: web.Request) -> web.Response:
        if not is_hung() and (kinds := unsynced()):
            return web.Response(status=503, text=f"not yet listed: {', '.join(kinds)}\n")
        return await healthy(request)

    app = web.Application()
    app.router.add_get("/metrics", make_aiohttp_handler(metrics.registry))
    app.router.add_get("/healthz", healthy)
    app.router.add_get("/readyz", ready)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as problem:
            raise InputError(f"cannot listen on {host}:{port}: {problem.strerror}") from None
        yield
    finally:
        await runner.cleanup()
