"""What is told of a job, and what could not be seen in finding it out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum


class JobState(StrEnum):
    """In the order in which a job's Workloads are told: those that need attention first."""

    NOT_SUBMITTED = "NotSubmitted"
    NOT_QUEUED = "NotQueued"
    DEACTIVATED = "Deactivated"
    WAITING_FOR_ROOM = "WaitingForRoom"
    REQUEUED = "Requeued"
    WAITING_FOR_CHECK = "WaitingForCheck"
    WAITING_FOR_QUOTA = "WaitingForQuota"
    STOPPING = "Stopping"
    FAILING = "Failing"
    STARTING = "Starting"
    PARTLY_RUNNING = "PartlyRunning"
    ADMITTED = "Admitted"
    """No pod is seen to run, or to be on its way."""
    RUNNING = "Running"
    FINISHED = "Finished"


WAITING = (
    JobState.WAITING_FOR_ROOM,
    JobState.REQUEUED,
    JobState.WAITING_FOR_CHECK,
    JobState.WAITING_FOR_QUOTA,
)


@dataclass(slots=True)
class Chapter:
    """One Workload of the job, or the job itself if it has none."""

    workload: str
    state: JobState
    why: list[str] = field(default_factory=list)
    unblock: list[str] = field(default_factory=list)
    nodes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By podSet, in rank order."""
    is_parked: bool = False
    expected_start: str | None = None
    latest_start: str | None = None


@dataclass(slots=True)
class Queueing:
    workload_class: str
    local_queue: str
    cluster_queue: str
    rule: str
    why: list[str]


@dataclass(frozen=True, slots=True)
class Story:
    kind: str
    namespace: str
    name: str
    queueing: Queueing
    chapters: list[Chapter]
    not_seen: list[str]


class Permissions:
    """The kinds that could not be read. Only those that were missed are reported."""

    def __init__(self, hidden: Collection[str], *, from_files: bool) -> None:
        self.hidden, self.from_files = hidden, from_files
        self._missed: dict[str, dict[str, None]] = {}

    @staticmethod
    def everywhere(kind: str) -> str:
        """Stands for the objects of a kind that are outside the job's namespace."""
        return f"other namespaces' {kind}"

    def lacks(self, *kinds: str, loss: str) -> bool:
        """Whether any of these kinds is out of sight. `loss` is what cannot be told then."""
        lacking = [kind for kind in kinds if kind in self.hidden]
        if lacking:
            self._missed.setdefault(loss, {}).update(dict.fromkeys(lacking))
        return bool(lacking)

    def report(self) -> list[str]:
        cause = "the files have no" if self.from_files else "you may not read"
        return [
            f"{loss[0].upper()}{loss[1:]}: {cause} {_either([*map(_plural, kinds)])}."
            for loss, kinds in self._missed.items()
        ]


def tell_start(chapter: Chapter, expected: str | None, latest: str | None, lead: str = "It") -> None:
    chapter.expected_start, chapter.latest_start = expected, latest
    if expected:
        chapter.why.append(f"{lead} is expected to start at {expected}.")
    if latest:
        chapter.why.append(f"{lead} starts by {latest}, unless more urgent work comes or nodes are lost.")


def sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def _either(names: list[str]) -> str:
    return " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _plural(kind: str) -> str:
    return f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}es" if kind.endswith("s") else f"{kind}s"
