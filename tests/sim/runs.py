"""Runs `muster simulate` as a user does."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.plan.harness import muster

TRACE = "name,submission_time,duration,num_gpu"


def racks(*sizes):
    """A node list with this many 8-GPU nodes in each rack."""
    rows = (f"r{rack}n{n},r{rack}" for rack, size in enumerate(sizes) for n in range(size))
    return "\n".join(["name,rack", *rows])


def simulate(test, nodes, jobs, *flags, objects=()):
    """`nodes` and `jobs` are the text or bytes of nodes.csv and jobs.csv, and `objects` are a dump."""
    files = {
        "--nodes": ("nodes.csv", nodes),
        "--pods" if test == "fill" else "--trace": ("jobs.csv", jobs),
        "-f": ("dump.json", "\n".join(map(json.dumps, objects)) or None),
    }
    with TemporaryDirectory() as folder:
        arguments = []
        for flag, (name, content) in files.items():
            if content is not None:
                Path(folder, name).write_bytes(content.encode() if isinstance(content, str) else content)
                arguments += [flag, str(Path(folder, name))]
        return muster("simulate", test, *arguments, *flags)


def figures(*arguments, **options):
    code, out, err = simulate(*arguments, "-o", "json", **options)
    assert code == 0, err
    return json.loads(out)


def by_policy(*arguments, **options):
    return {run["policy"]: run for run in figures(*arguments, "--policy", "all", **options)}
