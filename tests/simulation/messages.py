"""The rules for what a job's namespace is told, on every message that the core gives out."""

import re
from collections import Counter

from muster.cache.writes import Write
from muster.core.cycle import Core
from muster.workload import messages
from muster.workload.reports import Event

_LONGEST = 240
_RULES = {
    "is more than one sentence": r"[.!?] [A-Z]|\n|(;.*){4}",
    "counts nodes that are ruled out": r"\d+ of \d+ nodes?",
    "has a hint": r"it fits ",
    "advises a higher priority": r"(?i)(higher|raise|increase)[^;]* priority",
}
_MUST_BE_SAID = [
    *(
        "^No room: ",
        "^No quota: ",
        "; holding ",
        "; preempting work of another",
        "is held for work of another",
    ),
    *("^Parked: preempted to make room for work of another", "^Requeued for ", "^Placed "),
]


def faults_of(message, others, *, is_brief=True):
    """`others` are the names of all other jobs."""
    found = [f"names {word}" for word in re.findall(r"[\w.-]+", message) if word in others]
    if is_brief:
        found += [fault for fault, pattern in _RULES.items() if re.search(pattern, message)]
        found += ["is long"] if len(message) > _LONGEST else []
    return found


def _told(action, state):
    """Each message of an action, with its Workload if that is known, and whether it has to be brief."""
    if isinstance(action, Event):
        yield action.about.name, action.message, True
    elif isinstance(action, Write) and action.kind == "Workload":
        stored = state.cache.workloads[action.key].checks if action.key in state.cache.workloads else {}
        for check in action.body.get("status", {}).get("admissionChecks") or ():
            if check["name"] not in stored or check["message"] != stored[check["name"]].text("message"):
                yield action.key[1], check["message"], True
    elif isinstance(action, Write) and action.kind == "Placement":
        status = action.body.get("status", {})
        yield action.key[1], status.get("message", ""), True
        yield action.key[1], status.get("detail", ""), False


def _untruths(write):
    """A status is stored in one write with the spec, and has to agree with it."""
    spec, status = write.body["spec"], write.body["status"]
    hold = spec.get("hold", {}).get("reason")
    if status["state"] == "Held" and hold != "Waiting":
        yield "is Held with no hold"
    if "holding " in status.get("message", "") and status["state"] != "Rejected" and not hold:
        yield "says that nodes are held, and none are"
    if status["state"] == "Placed" and not spec["podSets"]:
        yield "is Placed with no plan"
    if status["state"] == "Placed" and status.keys() & {"expectedStart", "latestStart"}:
        yield "is Placed, and yet to start"


class MessageChecker:
    """The simulation has one namespace, so here each job counts as another tenant's to every other."""

    def __init__(self, monkeypatch):
        self.faults, self._said, self._jobs = {}, Counter(), {}
        step = Core.step

        def overheard(core, events, now):
            actions = step(core, events, now)
            self._judge(actions, core.state)
            return actions

        monkeypatch.setattr(Core, "step", overheard)
        monkeypatch.setattr(messages, "is_own", lambda job, namespace: False)

    def unsaid(self):
        return [words for words in _MUST_BE_SAID if not any(re.search(words, text) for text in +self._said)]

    def next_run(self):
        self._jobs.clear()

    def _judge(self, actions, state):
        for workload in state.cache.workloads.values() if actions else ():
            names = {workload.name, *(owner.name for owner in workload.owners)}
            for name in names:
                self._jobs.setdefault(name, set()).update(names)
        for action in actions:
            for name, message, is_brief in _told(action, state):
                self._said[message] += is_brief
                others = self._jobs.keys() - self._jobs.get(name, {name})
                self.faults |= dict.fromkeys(faults_of(message, others, is_brief=is_brief), message)
            if isinstance(action, Write) and action.kind == "Placement":
                self.faults |= dict.fromkeys(_untruths(action), action.body)
