"""Which rule of which QueuePolicy applies to an object, and the class that it has under that policy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from muster.api import keys
from muster.classify.classes import critical_priority
from muster.classify.classifier import Classification, classify_subject
from muster.classify.directory import Directory
from muster.classify.frameworks import NONE
from muster.classify.kueue import INTEGRATIONS
from muster.classify.rules import Matcher, Submitter
from muster.classify.subject import Subject
from muster.model.fields import Fields

_CLASS_NAMES = frozenset(keys.WorkloadClass)


@dataclass(frozen=True, slots=True)
class Matched:
    classification: Classification
    matcher: Matcher | None
    is_covered: bool
    """Whether any rule covers the namespace at all."""
    may_differ: bool
    """Whether another pod of the same group could be sent to another queue, or to none."""
    warnings: tuple[str, ...]


def match(
    subject: Subject, submitted: Subject, namespace: str, submitter: Submitter, directory: Directory
) -> Matched:
    """`submitted` is the subject itself or, for a pod, its owner. Rules on kinds and labels look at that."""

    def lookup(kind: str, name: str) -> Fields:
        return directory.get(kind, name, "" if kind == "DeviceClass" else namespace)

    inferred = classify_subject(subject, trust_label=False, lookup=lookup)
    claims = _claims(subject)
    is_claimed = claims[0] in _CLASS_NAMES if claims else bool(critical_priority(subject.pods))
    claimed = classify_subject(subject, trust_label=True, lookup=lookup) if is_claimed else inferred
    labels = directory.namespace_labels(namespace)
    covering = [
        (matcher, claimed if claimed.workload_class in policy.allowed_class_labels else inferred)
        for policy in directory.policies
        for matcher in policy.matchers
        if matcher.covers(namespace, labels)
    ]
    candidates: list[tuple[Matcher, Classification]] = []
    for matcher, found in _in_order(covering, namespace, directory):
        if matcher.admits(submitted, found.workload_class, submitter):
            candidates.append((matcher, found))
            if not matcher.looks_inside:
                break
    unmatched = (None, next((found for _, found in covering if found is not claimed), claimed))
    chosen, found = next(
        (candidate for candidate in candidates if _fits(*candidate, subject, submitted)), unmatched
    )
    queues = {matcher.rule.settings.local_queue for matcher, _ in candidates}
    if candidates and candidates[-1][0].looks_inside:
        queues.add(None)
    return Matched(found, chosen, bool(covering), len(queues) > 1, _overruled(claims, found))


def _fits(matcher: Matcher, found: Classification, subject: Subject, submitted: Subject) -> bool:
    """A pod is judged with its job as that is now, since it may have grown since its creation."""
    if submitted is subject or not (
        matcher.looks_inside and submitted.spec and submitted.kind in INTEGRATIONS
    ):
        return matcher.fits([subject], found)
    job = classify_subject(submitted, trust_label=False)
    framework = found.framework if job.framework == NONE else job.framework
    return matcher.fits([subject, submitted], replace(found, gpu=found.gpu or job.gpu, framework=framework))


def _in_order(
    covering: list[tuple[Matcher, Classification]], namespace: str, directory: Directory
) -> Iterator[tuple[Matcher, Classification]]:
    """The rules as they are written, and then each by class and requests, so that no other kind escapes."""
    yield from covering
    for matcher, found in covering:
        # A rule for some users covers every namespace, and is meant for those that have its queue.
        names_namespaces = matcher.match.namespaces or matcher.match.namespace_selector
        wider = matcher.by_class_and_requests
        if wider and (names_namespaces or directory.knows_queue(namespace, wider.rule.settings.local_queue)):
            yield wider, found


def _claims(subject: Subject) -> list[str]:
    labels = (metadata["labels"] for metadata in subject.all_metadata)
    return [label.text(keys.CLASS_LABEL) for label in labels if keys.CLASS_LABEL in label]


def _overruled(claims: list[str], found: Classification) -> tuple[str, ...]:
    for claim in claims:
        if claim != found.workload_class:
            problem = "is not allowed here" if claim in _CLASS_NAMES else "is not service, batch or system"
            return (f"{keys.CLASS_LABEL}={claim} {problem}; the class is {found.workload_class}",)
    return ()
