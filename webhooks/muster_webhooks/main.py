"""Muster's mutating admission webhook: it classifies and queues workloads, and gates their pods."""

import argparse
import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from aiohttp import web

from muster.kube.connection import connect
from muster.kube.logs import configure_logging
from muster.kube.options import add_process_arguments
from muster.model.errors import InputError
from muster_webhooks.cache import WebhookCache
from muster_webhooks.own_certificate import SECRET, OwnCertificate
from muster_webhooks.server import application
from muster_webhooks.shadow import EarlierGroups
from muster_webhooks.tls import Certificate

_YEAR_SECONDS = 365 * 24 * 3600
_LIFETIMES = range(10, 10 * _YEAR_SECONDS + 1)

log = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    configure_logging(args.log_level)
    try:
        with suppress(asyncio.CancelledError, KeyboardInterrupt):
            asyncio.run(_serve(args))
    except InputError as problem:
        print(f"muster-webhooks: {problem}", file=sys.stderr)
        return 2
    return 0


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="muster-webhooks", description=__doc__)
    add_process_arguments(parser, listen=":9443")
    add = parser.add_argument
    add("--shadow", action="store_true", help="say which queue and class a new object would get; set neither")
    source = parser.add_mutually_exclusive_group().add_argument
    source(
        "--cert-dir",
        type=Path,
        metavar="DIR",
        help=f"holds tls.crt and tls.key; default: issue a certificate, and keep it in the Secret {SECRET}",
    )
    source(
        "--cert-lifetime",
        type=_lifetime,
        default=str(_YEAR_SECONDS),
        metavar="SECONDS",
        help="of a certificate that it issues, which is renewed after two thirds; default: a year",
    )
    return parser


def _lifetime(text: str) -> timedelta:
    if not (text.isdecimal() and int(text) in _LIFETIMES):
        raise argparse.ArgumentTypeError(
            f"expected {_LIFETIMES[0]} to {_LIFETIMES[-1]} seconds, found {text!r}"
        )
    return timedelta(seconds=int(text))


async def _serve(args: argparse.Namespace) -> None:
    from_files = Certificate(args.cert_dir) if args.cert_dir else None
    namespace = os.environ.get("POD_NAMESPACE") or "muster-system"
    groups = EarlierGroups() if args.shadow else None
    host, port = args.listen
    async with connect(args.kubeconfig) as client:
        certificate = from_files or OwnCertificate(client, namespace, args.cert_lifetime)
        cache = WebhookCache(client, args.kueue_config, groups)
        runner = web.AppRunner(application(cache, certificate, groups), access_log=None, shutdown_timeout=3)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, host or None, port, ssl_context=certificate.context).start()
            except OSError as problem:
                raise InputError(f"cannot listen on {host}:{port}: {problem.strerror or problem}") from None
            gc.freeze()  # or each full collection would walk the imported modules, and stall a request
            log.info("serving", extra={"host": host, "port": port, "shadow": args.shadow})
            work = asyncio.gather(cache.run(), certificate.follow())
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, work.cancel)
            await work
        finally:
            await runner.cleanup()
