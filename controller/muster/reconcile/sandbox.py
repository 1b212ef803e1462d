"""Runs CP-SAT in a child process, so that a crash or a hang in its native code costs one gang one try.

In the controller itself, the Workload that caused a crash would go on to crash the standby too.
"""

import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from threading import Event, Lock, Timer
from typing import Self

from ortools.sat.python.cp_model_helper import CpModelProto

from muster.solver.cpsat.engine import EngineResult, Limits, solve_here

_START_SECONDS = 60.0


class SolverLost(Exception):
    """The child ended or hung during a solve. The next solve gets a new one."""


class Sandbox:
    """Solves that overlap get a child each. Only the first is started before it is needed."""

    def __init__(self, grace_seconds: float = 10.0) -> None:
        """A solve that overruns its time limit by `grace_seconds` counts as hung."""
        self._grace_seconds = grace_seconds
        self.children = [_Child(grace_seconds)]
        self._idle, self._lock, self._is_closed = list(self.children), Lock(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
            for child in self.children:
                child.close()

    def solve(self, model: CpModelProto, limits: Limits) -> EngineResult:
        with self._lock:
            if self._is_closed:
                raise SolverLost("CP-SAT's process has been stopped")
            if not self._idle:
                self.children.append(_Child(self._grace_seconds))
                self._idle.append(self.children[-1])
            child = self._idle.pop()
        try:
            return child.solve(model, limits)
        finally:
            self._idle.append(child)


class _Child:
    def __init__(self, grace_seconds: float) -> None:
        self._grace_seconds = grace_seconds
        self._is_closed = self._is_up = False
        self._start()

    def close(self) -> None:
        self._is_closed = True
        self.process.kill()
        self.process.wait()

    def solve(self, model: CpModelProto, limits: Limits) -> EngineResult:
        if self.process.poll() is not None and not self._is_closed:
            self._pipe.close()
            self._start()
        request = (str(model), limits)
        try:
            if not self._is_up:
                with self._within(_START_SECONDS):
                    self._is_up = self._pipe.recv() is None
            with self._within(min(limits.seconds, 3600) + self._grace_seconds):
                self._pipe.send(request)
                answer = self._pipe.recv()
        except (EOFError, OSError) as error:
            self.process.kill()
            status = self.process.wait()
            what = "did not answer" if isinstance(error, TimeoutError) else f"ended with status {status}"
            raise SolverLost(f"CP-SAT's process {what}") from None
        assert isinstance(answer, EngineResult)
        return answer

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=theirs.fileno())
        self._pipe, self._is_up = Connection(ours.detach()), False

    @contextmanager
    def _within(self, seconds: float) -> Iterator[None]:
        """Sending can block as well as receiving. The child's death ends either."""
        overdue = Event()

        def give_up() -> None:
            overdue.set()
            self.process.kill()

        timer = Timer(seconds, give_up)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            if overdue.is_set():
                raise TimeoutError


def _serve(pipe: Connection) -> None:
    """Until the parent's end of the pipe closes, as it does however the parent ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, OSError):
        pipe.send(None)
        while True:
            text, limits = pipe.recv()
            model = CpModelProto()
            if not model.parse_text_format(text):
                raise ValueError("the model cannot be read back")
            pipe.send(solve_here(model, limits))


if __name__ == "__main__":
    _serve(Connection(0))
