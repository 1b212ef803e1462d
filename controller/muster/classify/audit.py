"""What is wrong with a QueuePolicy, and which LocalQueues it still has to create."""

from collections.abc import Iterator
from difflib import get_close_matches

from muster.api import keys
from muster.api.queue_policy import Match
from muster.classify import frameworks
from muster.classify.directory import Directory
from muster.classify.known import KINDS
from muster.classify.kueue import INTEGRATIONS
from muster.classify.rules import QUEUED_CLASSES, Matcher, Policy
from muster.classify.subject import short

_KINDS = frozenset(map(short, (*INTEGRATIONS, *KINDS)))
_NAMES_SHOWN = 5


def missing_queues(directory: Directory) -> dict[tuple[str, str], str]:
    """The ClusterQueue of each LocalQueue to create, by namespace and name. The first rule to ask wins."""
    wanted: dict[tuple[str, str], str] = {}
    for matcher in (matcher for policy in directory.policies for matcher in policy.matchers):
        creation, queue = matcher.rule.create_local_queue, matcher.rule.settings.local_queue
        # A LocalQueue's ClusterQueue cannot be changed, so a misspelt one must not be acted on.
        if creation and queue and directory.has("ClusterQueue", creation.cluster_queue):
            for namespace in _served(matcher, directory):
                if not directory.has("LocalQueue", queue, namespace):
                    wanted.setdefault((namespace, queue), creation.cluster_queue)
    return wanted


def problems_of(policy: Policy, directory: Directory) -> list[str]:
    earlier = {
        matcher.name: matcher.match
        for other in directory.policies
        if other.name < policy.name
        for matcher in other.matchers
    }
    problems: list[str] = []
    for matcher in policy.matchers:
        found = (*_hidden(matcher.match, earlier), *_never_matching(matcher), *_dangling(matcher, directory))
        problems += (f"rule {matcher.rule.name}: {problem}" for problem in found)
        earlier[matcher.rule.name] = matcher.match
    return problems


def _hidden(match: Match, earlier: dict[str, Match]) -> Iterator[str]:
    """Each of its classes may go to another earlier rule."""
    parts = (
        match.model_copy(update={"classes": [workload_class]})
        for workload_class in match.classes or QUEUED_CLASSES
    )
    wider = [next((name for name, other in earlier.items() if _includes(other, part)), "") for part in parts]
    if all(wider):
        first, *more = dict.fromkeys(wider)
        subject = f"rules {first} and {', '.join(more)} match" if more else f"rule {first} matches"
        yield f"it is never reached, because {subject} all that it does"


def _never_matching(matcher: Matcher) -> Iterator[str]:
    match = matcher.match
    for bounds in matcher.bounds:
        if bounds.least > bounds.most:
            yield f"the min of {bounds.resource} is above its max"
    for kind in sorted(set(match.kinds or ()) - _KINDS):  # any controller of pods can be named
        for meant in get_close_matches(kind, sorted(_KINDS), n=1, cutoff=0.85):
            yield f"{kind} is not a kind that Muster knows; did you mean {meant}?"
    for framework in sorted(set(match.frameworks or ()) - frameworks.NAMES):
        yield f"{framework} is not a framework that Muster knows"


def _includes(wide: Match, narrow: Match) -> bool:
    """True only where it is plain from the text of the two."""
    usual = {"classes": ["service", "batch"]}
    outer, inner = usual | wide.to_json(), usual | narrow.to_json()
    if outer.keys() & {"users", "groups"} and inner.keys() & {"users", "groups"} - outer.keys():
        return False  # a further list of submitters widens a rule
    return all(
        inner.get(key) == value
        or (key in inner and key != "requests" and isinstance(value, list) and set(inner[key]) <= set(value))
        for key, value in outer.items()
    )


def _dangling(matcher: Matcher, directory: Directory) -> Iterator[str]:
    rule = matcher.rule
    for kind, name in (
        ("WorkloadPriorityClass", rule.settings.workload_priority_class),
        ("PriorityClass", rule.settings.pod_priority_class),
        ("ClusterQueue", rule.create_local_queue.cluster_queue if rule.create_local_queue else None),
    ):
        if name and not directory.has(kind, name):
            yield f"the {kind} {name} does not exist"
    if closed := [name for name in rule.match.namespaces or () if not _opted_in(name, directory)]:
        yield f"no namespace labelled {keys.ENABLED_LABEL}=true is called {_listed(closed)}"
    if queue := rule.settings.local_queue:
        served = _served(matcher, directory)
        lacking = [namespace for namespace in served if not directory.has("LocalQueue", queue, namespace)]
        # A rule for a group of users covers every namespace, and needs its queue only where they work.
        everywhere = rule.match.namespaces or rule.match.namespace_selector or rule.create_local_queue
        if lacking and (everywhere or lacking == served):
            yield f"the LocalQueue {queue} is missing in {_listed(lacking)}"


def _served(matcher: Matcher, directory: Directory) -> list[str]:
    names = sorted(name for kind, _, name in directory.objects if kind == "Namespace")
    return [n for n in names if _opted_in(n, directory) and matcher.covers(n, directory.namespace_labels(n))]


def _opted_in(namespace: str, directory: Directory) -> bool:
    return directory.namespace_labels(namespace).get(keys.ENABLED_LABEL) == "true"


def _listed(names: list[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
