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
from threading import Event, Timer
from typing import Self

from ortools.sat.python.cp_model_helper import CpModelProto

from muster.solver.cpsat.engine import Answer, Limits, solve_here

_START_SECONDS = 60.0


class SolverLost(Exception):
    """The child ended or hung during a solve. The next solve gets a new one."""


class Sandbox:
    def __init__(self, grace_seconds: float = 10.0) -> None:
        """A solve that overruns its time limit by `grace_seconds` counts as hung."""
        self._grace_seconds = grace_seconds
        self._is_closed = self._is_up = False
        self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self.child.kill()
        self.child.wait()

    def solve(self, model: CpModelProto, limits: Limits) -> Answer:
        if self.child.poll() is not None and not self._is_closed:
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
            self.child.kill()
            status = self.child.wait()
            what = "did not answer" if isinstance(error, TimeoutError) else f"ended with status {status}"
            raise SolverLost(f"CP-SAT's process {what}") from None
        assert isinstance(answer, Answer)
        return answer

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.child = subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=theirs.fileno())
        self._pipe, self._is_up = Connection(ours.detach()), False

    @contextmanager
    def _within(self, seconds: float) -> Iterator[None]:
        """Sending can block as well as receiving. The child's death ends either."""
        overdue = Event()

        def give_up() -> None:
            overdue.set()
            self.child.kill()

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
