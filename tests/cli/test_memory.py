"""Running out of memory, in real processes under real limits."""

import resource
import subprocess
import sys

import pytest

from muster.cli import limits
from muster.scheduling import batch
from tests.plan.harness import muster

MIB = 2**20
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems enforce no such limit")


def under(mebibytes, *arguments, stdin=""):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (mebibytes * MIB, mebibytes * MIB))

    command = [sys.executable, "-m", "muster", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, preexec_fn=limit)


def assert_out_of_memory(done):
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("muster plan: out of memory.")
    assert done.stderr.count("\n") == 1


@pytest.fixture
def swelling(tmp_path):
    """30 MB of JSON that take 700 MB once they are read."""
    (file := tmp_path / "big.json").write_text('{"kind": "X", "a": [' + "{}," * 10_000_000 + "{}]}")
    return file


def test_small_input_needs_little_memory():
    assert under(400, "plan", "--sample", "-f", "-").returncode == 0


def test_running_out_while_reading_is_an_error(swelling):
    assert_out_of_memory(under(400, "plan", "-f", swelling))


def test_running_out_while_reading_yaml_is_an_error():
    assert_out_of_memory(under(400, "plan", "-f", "-", stdin="kind: X\na: " + "x" * 70 * MIB))


def test_running_out_in_the_solver_is_no_verdict(monkeypatch):
    monkeypatch.setattr(batch, "solve", lambda *_, **__: bytes(2**60))
    code, out, err = muster("plan", "--sample")
    assert (code, out, err.startswith("muster plan: out of memory.")) == (2, "", True)


def test_too_little_to_load_the_solver_is_the_same_error():
    assert_out_of_memory(under(120, "plan", "--sample"))


def test_the_limit_of_a_container_is_not_run_into(swelling, tmp_path):
    """The file stands for the cgroup's. Past the limit that it states, the kernel would kill the process."""
    (tmp_path / "memory.max").write_text(f"{400 * MIB}\n")
    script = (
        "import pathlib, sys; from muster.cli import main, memory; "
        "memory._CONTAINER_LIMITS = [pathlib.Path(sys.argv[1])]; sys.exit(main.main(sys.argv[2:]))"
    )
    command = [sys.executable, "-c", script, tmp_path / "memory.max", "plan"]
    assert subprocess.run([*command, "--sample"], capture_output=True).returncode == 0
    assert_out_of_memory(subprocess.run([*command, "-f", swelling], capture_output=True, text=True))


@pytest.mark.parametrize("command", ["plan -f", "simulate fill --pods none --nodes"])
def test_a_file_past_the_limit_is_refused_unread(command, tmp_path):
    with (file := tmp_path / "big").open("wb") as sparse:
        sparse.truncate(limits.MAX_BYTES + 1)
    done = under(400, *command.split(), file)
    assert (done.returncode, "is larger than the limit" in done.stderr) == (2, True)
