"""The time and peak memory of `muster plan` on a dump as large as its size limit.

    python -m e2e.bench.reading [--mebibytes 512] [--keep FOLDER]

The dump is multiplied from objects that the local cluster has made, and one job is planned on it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from e2e.bench.recording import Recording, Sample, record
from e2e.cluster.api import Json, write_yaml
from e2e.cluster.local import local_cluster, run_folder, start_muster
from e2e.cluster.steps import step
from e2e.cluster.world import World
from muster.cli import limits
from muster.cli.table import render
from muster.offline.snapshot import cut_down
from tests.builders import job, template

_SAMPLE_NODES = 100


@dataclass(frozen=True)
class Format:
    file: str
    spell: Callable[[Json], str]
    start: str = '{"apiVersion":"v1","kind":"List","items":[\n'
    separator: str = ",\n"
    end: str = "\n]}\n"


_FORMATS = {
    "kubectl get -o json": Format(
        "dump.json", lambda obj: textwrap.indent(json.dumps(obj, indent=4), " " * 8)
    ),
    "muster snapshot": Format("snapshot.json", lambda obj: json.dumps(cut_down(obj), separators=(",", ":"))),
    "kubectl get -o yaml": Format(
        "dump.yaml", lambda obj: yaml.dump([obj], Dumper=yaml.CSafeDumper), "kind: List\nitems:\n", "", ""
    ),
}


def _items(a_node: Json, samples: dict[str, Sample], nodes: int, form: Format) -> Iterator[str]:
    def respelled(text: str) -> str:
        obj = json.loads(text)
        obj["metadata"].pop("managedFields", None)  # kubectl hides them
        obj["metadata"]["resourceVersion"] = "1"
        return form.spell(obj)

    spelled = {
        name: replace(sample, texts={kind: list(map(respelled, each)) for kind, each in sample.texts.items()})
        for name, sample in samples.items()
    }
    recording = Recording(a_node, spelled, nodes)
    yield from map(respelled, recording.listing("Node"))
    for kind in ("Pod", "Workload", "Placement"):
        yield from recording.listing(kind)


def _write(a_node: Json, samples: dict[str, Sample], form: Format, folder: Path, size: int) -> int:
    """Write a dump of nearly this size, and give the number of its pods."""
    per_node = sum(map(len, _items(a_node, samples, _SAMPLE_NODES, form))) / _SAMPLE_NODES
    nodes = int(size / per_node * 0.99)  # longer names, and the separators
    with (folder / form.file).open("w") as file:
        for number, item in enumerate(_items(a_node, samples, nodes, form)):
            file.write((form.separator if number else form.start) + item)
        file.write(form.end)
    return Recording(a_node, samples, nodes).pods


def _measure(dump: Path, waiting: Path) -> tuple[str, str]:
    command = [sys.executable, "-m", "muster", "plan", "-f", str(dump), "-f", str(waiting)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"error: the job was not placed on {dump}")
    return f"{usage.ru_utime + usage.ru_stime:.0f} s", f"{usage.ru_maxrss / 2**20:.1f} GiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=limits.MAX_BYTES // 2**20)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="write the dumps there, and leave them")
    args = parser.parse_args()
    with run_folder() as run, local_cluster(run) as site:
        world = World(site, start_muster(site))
        world.open()
        a_node, samples = record(world)
    rows = []
    with ExitStack() as stack:
        folder = args.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        waiting = write_yaml(folder / "job.yaml", job("waiting", template(1), 8))
        for name, form in _FORMATS.items():
            step(f"Reading what {name} prints")
            pods = _write(a_node, samples, form, folder, args.mebibytes * 2**20)
            size = f"{(folder / form.file).stat().st_size / 2**20:.0f} MiB"
            rows.append((name, size, f"{pods:,}", *_measure(folder / form.file, waiting)))
    print(render(("INPUT", "SIZE", "PODS", "CPU TIME", "PEAK MEMORY"), rows))


if __name__ == "__main__":
    main()
