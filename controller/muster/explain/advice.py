"""What to do about each thing that Kueue or Muster says of a waiting Workload."""

import re
from collections.abc import Sequence

from muster.api import keys
from muster.model.wishes import KUEUE_SPELLING
from muster.scheduling.options import NEVER_ENOUGH
from muster.scheduling.wording import UNRESOLVABLE
from muster.solver.problem.filters import TAINTED

Remedies = Sequence[tuple[str, str]]
"""A pattern, and advice in which `\\1` stands for its first group."""

_QUOTA: Remedies = (
    (r"LocalQueue (\S+) doesn't exist", r"Have the LocalQueue \1 created, or submit the job to another."),
    (r"ClusterQueue (\S+) (?:doesn't exist|not found)", r"Ask an administrator for the ClusterQueue \1."),
    (r"(\w+Queue \S+) is (?:inactive|stopped)", r"Ask an administrator to make the \1 active again."),
    (
        r"doesn't match ClusterQueue selector|does not select its namespace",
        "Use another queue, or ask for this namespace to be added to the ClusterQueue's namespaceSelector.",
    ),
    (
        r"quota for (\S+) in flavor (\S+),[^;]*? > maximum capacity \(([^)]+)\)",
        r"Ask for at most \3 \1, or have the quota raised: the flavor \2 never has more for this queue.",
    ),
    (
        r"unused quota for (\S+) in flavor (\S+), (\S+) more needed",
        r"It needs \3 more \1 of quota in the flavor \2: wait for jobs to end, ask for less, or have the "
        "quota raised.",
    ),
    (rf"is short of ([^;]+), {NEVER_ENOUGH}", r"Ask for less, or have the quota raised by \1."),
    (
        rf"is short of ((?:(?!{NEVER_ENOUGH})[^;])+)$",
        r"It lacks \1: wait for jobs to end, ask for less, or have the quota raised.",
    ),
    (r"No quota: no flavor of (ClusterQueue \S+)", r"Use another queue, or make it suit a flavor of the \1."),
    (r"does not cover ([^;]+)", r"Use a queue that has quota for \1."),
    (
        r"its queue does not exist",
        "Have its LocalQueue and ClusterQueue created, or submit the job to another.",
    ),
    (r"its queue is not active", "Ask an administrator to make its queue active again."),
    (r"Kueue is told not to admit it", "Whoever has put it on hold must release it."),
    (r"it may be queued again at (\S+)", r"Wait until \1."),
    (
        r"is StrictFIFO",
        "It gets its turn once the Workloads ahead of it have started, or are paused or deleted.",
    ),
    (r"is held for an earlier job", "It gets its turn once that job has started."),
    (r"^Nominated: ", "Nothing is needed: it has room, and Kueue is about to give it quota."),
    (r"Pending the preemption of", "Kueue is already preempting others for it."),
    (r"resource (\S+) unavailable in ClusterQueue", r"Use a queue that has quota for \1."),
    (r"untolerated taint .*? in flavor ([^\s,;]+)", r"To use the flavor \1, tolerate its taint."),
    (
        r"flavor (\S+) doesn't match node affinity",
        r"To use the flavor \1, drop the selector that rules it out.",
    ),
    (r"above its limit of", "Request no more than the limit, which may be a LimitRange's default."),
    (r"since Kueue did not take it", "Kueue's events on the Workload say why it did not take it."),
    (r"LimitRange", "Keep its requests within the namespace's LimitRange."),
)
_UNDER_WAY: Remedies = (
    (r"(?:preempting|moving) \S.*? to start on", "Nothing is needed: it starts once those jobs have left."),
    (r"waiting for pods to leave", "Nothing is needed: it starts once those pods have left."),
    (r"another Workload is giving up", "Nothing is needed: it is planned once that room has been given up."),
    (r"it is being moved to", "Nothing is needed: it starts again on the nodes that are held for it."),
    (r"waiting for new nodes", "Nothing is needed: it starts once the new nodes have joined."),
    (r"holding \d+ nodes?", "Nodes are held for it, so it starts once the jobs in its way have ended."),
)
_ROOM: Remedies = (
    (r"Cannot plan: ", "Correct that, and create the job again."),
    (
        r"no node has the label (\S+) of",
        r"An administrator can label the nodes with \1, or correct that level.",
    ),
    (
        r"Kueue has chosen its nodes",
        f"Kueue does not read Muster's annotations. Ask with {KUEUE_SPELLING[keys.REQUIRED_TOPOLOGY]}.",
    ),
    (r"set nodeAffinityPolicy: Ignore", "Set nodeAffinityPolicy: Ignore in its topology spread constraint."),
    (r"cannot start: ([^;]+)", r"Put this right: \1."),
    (re.escape(UNRESOLVABLE), "Waiting for other jobs will not help. Change the job, or have nodes added."),
    (r"it fits at (\S+) level", r"Require one \1 instead, or only prefer the narrower level."),
    (
        r"it fits across (\S+)",
        rf"Let it span \1: use {keys.PREFERRED_TOPOLOGY} in place of a required level.",
    ),
    (r"it fits with the annotation (\S+ [^\s;]+)", r"If it may span several, annotate it with \1."),
    (r"it fits with (\d+ pods?)\b", r"Scale that role down to \1."),
    (r"it fits with one pod less of ([^\s;]+)", r"Run \1 with one pod less."),
    (r"but its ([^;]+?) leaves room[^;]*; it fits without that rule", r"Loosen or drop its \1."),
    (rf"{TAINTED} \(([^)]+)\)", r"If it may use those nodes, tolerate the taint \1."),
    (
        r"is held for [^;(]+ \(jobs sure to end by (\S+)",
        rf"It may use the held room if its label {keys.KUEUE_MAX_EXECUTION} ends it by \1.",
    ),
    (
        r"is held for ([^;(]+?)(?: \(|;|$)",
        r"The held room comes back once \1 has run.",
    ),
    (r"holds\.maxClusterShare", "An administrator can raise holds.maxClusterShare, to keep nodes for it."),
    (r"Undecided: ", "An administrator can raise the PlacementPolicy's timeLimitMilliseconds."),
)


def for_quota(message: str) -> list[str]:
    return _matching(_QUOTA, message)


def for_room(message: str) -> list[str]:
    return _matching(_UNDER_WAY, message)[:1] + _matching(_ROOM, message)


def _matching(remedies: Remedies, message: str) -> list[str]:
    found = (match.expand(advice) for pattern, advice in remedies for match in re.finditer(pattern, message))
    return list(dict.fromkeys(found))
