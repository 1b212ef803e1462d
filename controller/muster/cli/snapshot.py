"""Write what a plan depends on, and nothing else of the cluster."""

import argparse
import json

from muster.cli.live import whole_cluster
from muster.kube.options import add_kueue_config_argument, add_user_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_user_arguments(parser)
    add_kueue_config_argument(parser)
    parser.epilog = "Prints one JSON list, for -f of plan, map and explain: muster snapshot > cluster.json"


def run(args: argparse.Namespace) -> int:
    items = ",\n".join(json.dumps(obj, separators=(",", ":")) for obj in whole_cluster(args))
    print(f'{{"apiVersion":"v1","kind":"List","items":[\n{items}\n]}}')
    return 0
