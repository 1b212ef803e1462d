"""Run the admission check: place each Workload's pods before Kueue admits it."""

import argparse
import asyncio
import os

from muster.kube.logs import configure_logging
from muster.kube.options import add_process_arguments
from muster.reconcile.controller import Controller, Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_process_arguments(parser, listen=":8080")
    parser.add_argument("--shadow", action="store_true", help="only report where pods would have gone")


def run(args: argparse.Namespace) -> int:
    configure_logging(args.log_level)
    namespace, pod = os.environ.get("POD_NAMESPACE") or "muster-system", os.environ.get("POD_NAME", "")
    options = Options(args.kubeconfig, args.listen, namespace, pod, args.shadow, args.kueue_config)
    asyncio.run(Controller(options).run())
    return 0
