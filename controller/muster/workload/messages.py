"""What a job's own namespace is told. A reason is a list of clauses, and `plan` shows it whole.

Every check message and event passes through `brief`, and any other reason that is stored through `private`.
"""

import re

from muster.scheduling.wording import UNRESOLVABLE

OTHERS = "work of another namespace"

_NAME = r"[^\s,;/]+/[^\s,;]+"
_JOBS = rf"{_NAME}(?:, {_NAME})*(?: and \d+ more)?"
_NAMING = re.compile(
    rf"(?:(?<=preempting )|(?<=moving )|(?<=in place of )|(?<=held for )|(?<=room for )){_JOBS}"
    rf"|{_NAME}(?= comes first)"
)
_MOST_NAMED = 2
_LONGEST = 200
"""A longer message does without the list of what each pod asks for."""
_DETAIL = re.compile(
    r"\d+ of \d+ nodes? |it fits |the best is |the scarcest |the nodes with room |no wider level "
    r"|nor is there |its device claims keep "
)
"""The solver's counts of nodes, and its hints."""
_REMEDY = re.compile(
    r"holding |preempting |moving |waiting for pods to leave |it is being moved |the pods that it has lost "
)
_RULE = re.compile(r"\d+ of \d+ nodes? (?=have no room for it|have host port|are ruled out by|cannot align)")
"""These count only nodes that its selectors and tolerations allow."""
_LESSER = (re.compile(r"room on \d+ nodes? .*is held for "), _RULE)
"""The first of these says why nodes that seem free are not. It is left out if there is more to say."""
_ASIDE = re.compile(r" \([^()]*\)|, which will be free by \S+")


def is_own(job: str, namespace: str) -> bool:
    return job.startswith(f"{namespace}/")


def private(text: str, namespace: str) -> str:
    """Without the names of other namespaces' jobs."""

    def named(match: re.Match[str]) -> str:
        jobs = re.findall(_NAME, match[0])
        own = [job for job in jobs if is_own(job, namespace)]
        if len(own) == len(jobs) <= _MOST_NAMED:
            return match[0]
        if len(own) > _MOST_NAMED:
            return f"{own[0]} and others"
        return f"{', '.join(own)} and {OTHERS}" if own else OTHERS

    return _NAMING.sub(named, text)


def brief(text: str, namespace: str) -> str:
    """One sentence: what is short, and what is done about that."""
    head, *clauses = private(text, namespace).split("; ")
    lesser = [clause for kind in _LESSER for clause in clauses if kind.match(clause)]
    notes = [
        _ASIDE.sub("", clause) if _REMEDY.match(clause) else clause
        for clause in clauses
        if not (_DETAIL.match(clause) or clause in lesser)
    ]
    if lesser and all(note == UNRESOLVABLE or note.startswith("holding ") for note in notes):
        notes.insert(0, _RULE.sub("some nodes ", _ASIDE.sub("", lesser[0])))
    whole = "; ".join([head, *notes])
    return whole if len(whole) <= _LONGEST else whole.replace(head, _ASIDE.sub("", head), 1)


def without_hold(reason: str) -> str:
    """For a gang that has lost its hold since it was solved."""
    return "; ".join(clause for clause in reason.split("; ") if not clause.startswith("holding "))


def gist(message: str) -> list[str]:
    """What stays the same while only names and numbers change."""
    head, *notes = re.sub(r"\d+", "", message).split("; ")
    return [*head.split()[:3], *(note.partition(" ")[0] for note in notes)]
