"""The flags of the commands that talk to a cluster."""

import argparse

from muster.quota.configuration import USUAL_CONFIG_MAP


def add_process_arguments(parser: argparse.ArgumentParser, *, listen: str) -> None:
    """Adds --listen, which is parsed into a host and a port, --kubeconfig, --log-level and --kueue-config."""
    add = parser.add_argument
    serves = "where it serves, with /metrics, /healthz and /readyz; default: %(default)s"
    add("--listen", type=_address, default=listen, metavar="HOST:PORT", help=serves)
    add("--kubeconfig", metavar="FILE", help="default: $KUBECONFIG, or else the pod's ServiceAccount")
    add("--log-level", choices=("debug", "info", "warning", "error"), default="info", help="default: info")
    add_kueue_config_argument(parser)


def add_kueue_config_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kueue-config",
        type=_object_name,
        default=USUAL_CONFIG_MAP,
        metavar="NAMESPACE/NAME",
        help="the ConfigMap with Kueue's configuration; default: %(default)s",
    )


def add_user_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds --kubeconfig and --context, as kubectl has them."""
    parser.add_argument("--kubeconfig", metavar="FILE", help="default: $KUBECONFIG, or else ~/.kube/config")
    parser.add_argument("--context", metavar="NAME", help="default: the kubeconfig's current context")


def _address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16):
        raise argparse.ArgumentTypeError(f"expected HOST:PORT, found {text!r}")
    return host.strip("[]"), int(port)


def _object_name(text: str) -> tuple[str, str]:
    namespace, _, name = text.partition("/")
    if not (namespace and name):
        raise argparse.ArgumentTypeError(f"expected NAMESPACE/NAME, found {text!r}")
    return namespace, name
