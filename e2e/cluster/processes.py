"""Child processes that cannot outlive the process that started them."""

import os
import random
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Self

import psutil

from e2e.cluster.steps import SetupError, WaitTimeout, tail, wait_for

LOOPBACK = "127.0.0.1"

# Below the kernel's ephemeral range, so that no outgoing connection takes a port before its server does.
_PORTS = range(20_000, 32_000)

Command = Sequence[str | Path]


class Processes:
    """Named children, each with a log, in one process group.

    The group's leader is a shell that blocks reading a pipe from this process. The pipe closes however this
    process ends, SIGKILL included, and the shell then kills the group, grandchildren and all.
    """

    def __init__(self, logs: Path) -> None:
        logs.mkdir(parents=True, exist_ok=True)
        self.logs = logs
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._starters: dict[str, Callable[[], None]] = {}
        self._claims: list[socket.socket] = []
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -KILL 0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._keeper.communicate()
        for name in list(self._children):
            self.kill(name)
        for claim in self._claims:
            claim.close()

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def start(
        self, name: str, command: Command, *, env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> None:
        """Start a child; `env` is added to this process's environment."""
        self._starters[name] = partial(self.start, name, command, env=env, cwd=cwd)
        with self.log(name).open("ab") as log:
            self._children[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **(env or {})},
                cwd=cwd,
                process_group=self._keeper.pid,
            )

    def run(
        self, name: str, command: Command, *, env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> str:
        """Run a child to its end and return what it printed."""
        self.log(name).unlink(missing_ok=True)
        self.start(name, command, env=env, cwd=cwd)
        if self._children[name].wait():
            raise self._exited(name)
        del self._children[name]
        return self.log(name).read_text(errors="replace")

    def kill(self, name: str) -> None:
        if child := self._children.pop(name, None):
            child.kill()
            child.wait()

    def start_again(self, name: str) -> None:
        """Start a child that has been killed or stopped, as it was started before."""
        self._starters[name]()

    def stop(self, name: str) -> int:
        """Ask a child to end, wait for that, and return its exit status."""
        child = self._children.pop(name)
        child.terminate()
        return child.wait()

    def signal(self, name: str, number: int) -> None:
        self._children[name].send_signal(number)

    def pid(self, name: str) -> int | None:
        """None unless it has been started and not ended."""
        return self._children[name].pid if name in self._children else None

    def cpu_seconds(self) -> dict[str, float]:
        """What each child has used so far, with its own children."""
        used = {}
        for name, child in self._children.items():
            process = psutil.Process(child.pid)
            used[name] = sum(sum(each.cpu_times()[:2]) for each in (process, *process.children()))
        return used

    def check(self) -> None:
        """Raise if a child has ended without being asked to."""
        for name, child in self._children.items():
            if child.poll() is not None:
                raise self._exited(name)

    def wait_until(self, name: str, ready: Callable[[], object], timeout: float = 180) -> None:
        """Wait for a child to be ready, and give up at once if any child ends."""

        def poll() -> object:
            self.check()
            return ready()

        try:
            wait_for(poll, f"{name} to be ready", timeout)
        except WaitTimeout as error:
            raise SetupError(f"{error}\n{tail(self.log(name))}") from None

    def free_port(self) -> int:
        """A loopback port that nothing listens on and that no other cluster is about to use."""
        for port in random.SystemRandom().sample(_PORTS, 1000):
            claim = socket.socket(socket.AF_UNIX)
            try:
                claim.bind(f"\0muster-e2e-port-{port}")
                with socket.socket() as probe:
                    probe.bind((LOOPBACK, port))
            except OSError:
                claim.close()
            else:
                self._claims.append(claim)
                return port
        raise SetupError(f"no free port between {_PORTS.start} and {_PORTS.stop}")

    def _exited(self, name: str) -> SetupError:
        status = self._children[name].returncode
        return SetupError(f"{name} exited with status {status}\n{tail(self.log(name))}")
