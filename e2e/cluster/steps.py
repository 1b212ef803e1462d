"""Set-up steps that show progress and, when they fail, say which one and why."""

import argparse
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_HEARTBEAT_SECONDS = 20


class SetupError(Exception):
    """The cluster could not be set up. The message is written for a person."""


class WaitTimeout(AssertionError):
    """A condition did not come true in time."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def step(title: str) -> Iterator[None]:
    """Announce a step, keep showing that it is alive, and name it in any failure."""
    began = time.monotonic()
    over = threading.Event()

    def heartbeat() -> None:
        while not over.wait(_HEARTBEAT_SECONDS):
            say(f"    {title}: {time.monotonic() - began:.0f} s so far")

    say(f"==> {title}")
    threading.Thread(target=heartbeat, daemon=True).start()
    try:
        yield
    except Exception as error:
        raise SetupError(f"{title} failed: {error}") from error
    finally:
        over.set()


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise WaitTimeout(f"waited {timeout:g} s for {what}; last saw {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return value


def tail(log: Path, lines: int = 20) -> str:
    """The end of a log file, headed by its path."""
    text = log.read_text(errors="replace") if log.exists() else ""
    return "\n".join([f"--- end of {log} ---", *(line[:1000] for line in text.splitlines()[-lines:])])


def seed_range(text: str) -> range:
    first, _, end = text.partition(":")
    if not (first.isdecimal() and end.isdecimal() and int(first) < int(end)):
        raise argparse.ArgumentTypeError(f"{text!r} is no range such as 1:11, which has the seeds 1 to 10")
    return range(int(first), int(end))


def run_command(main: Callable[[], None]) -> None:
    """Run a command so that a signal unwinds it and a failed step ends it with its message."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        main()
    except SetupError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        say("Interrupted.")
        sys.exit(128 + signal.SIGINT)
