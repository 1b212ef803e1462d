"""QueuePolicy rules, ready to be matched."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from muster.api.keys import WorkloadClass
from muster.api.queue_policy import Match, QueuePolicySpec, RequestRange, Rule, Settings
from muster.classify.classifier import Classification
from muster.classify.subject import Subject, short
from muster.model.fields import Fields, Json
from muster.model.quantity import parse_amount
from muster.model.selectors import Selector, read_selector

QUEUED_CLASSES = (WorkloadClass.SERVICE, WorkloadClass.BATCH)
_OTHER_CONDITIONS = ("kinds", "frameworks", "label_selector", "users", "groups")


@dataclass(frozen=True, slots=True)
class Submitter:
    user: str = ""
    groups: tuple[str, ...] = ()
    known_to: str = ""
    """The rule that served the object or its owner at creation, and so accepted whoever submitted it."""


@dataclass(frozen=True, slots=True)
class Bounds:
    resource: str
    least: int
    most: float

    @classmethod
    def of(cls, written: RequestRange) -> "Bounds":
        name, least, most = written.name, written.min, written.max
        if least is None and most is None:
            return cls(name, 1, float("inf"))
        upper = float("inf") if most is None else parse_amount(name, str(most))
        return cls(name, parse_amount(name, str(least or 0)), upper)


class Matcher:
    """One rule, with its selectors and quantities read."""

    def __init__(self, policy: str, rule: Rule) -> None:
        self.policy, self.name = policy, f"{policy}/{rule.name}"
        self.is_widened = False
        self.rule = rule
        self.match: Match = rule.match
        self.bounds = [Bounds.of(written) for written in rule.match.requests or ()]
        written = Fields(rule.match.to_json())
        self._labels, self._namespace_labels = (
            read_selector(written, key) if key in written else Selector()
            for key in ("labelSelector", "namespaceSelector")
        )

    @cached_property
    def by_class_and_requests(self) -> "Matcher | None":
        """The rule for what it is meant for and misses: it asks nothing else, and gives the queue alone."""
        queue = self.rule.settings.local_queue
        if not queue or not any(getattr(self.match, name) for name in _OTHER_CONDITIONS):
            return None
        match = self.match.model_copy(update=dict.fromkeys(_OTHER_CONDITIONS))
        settings = Settings.model_construct(local_queue=queue)
        wider = Matcher(self.policy, self.rule.model_copy(update={"match": match, "settings": settings}))
        wider.is_widened = True
        return wider

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return _among(namespace, self.match.namespaces) and self._namespace_labels.matches(labels)

    def admits(self, subject: Subject, workload_class: WorkloadClass, submitter: Submitter) -> bool:
        """The conditions on who submits what. They come out the same for all pods of a group."""
        match = self.match
        known = (
            submitter.known_to == self.name
            or submitter.user in (match.users or ())
            or any(group in submitter.groups for group in match.groups or ())
        )
        return (
            workload_class in (match.classes or QUEUED_CLASSES)
            and _among(short(subject.kind), match.kinds)
            and (known or not (match.users or match.groups))
            and (not match.label_selector or self._labels.matches(subject.metadata.labels("labels")))
        )

    @property
    def looks_inside(self) -> bool:
        return bool(self.bounds or self.match.frameworks) or self.match.gpu is not None

    def fits(self, subjects: Sequence[Subject], found: Classification) -> bool:
        """The conditions on what the pods run and request. Of a pod and its job, the larger counts."""
        if self.match.gpu not in (None, found.gpu) or not _among(found.framework, self.match.frameworks):
            return False
        return all(
            bound.least <= max(subject.requests[bound.resource] for subject in subjects) <= bound.most
            for bound in self.bounds
        )


@dataclass(frozen=True, slots=True)
class Policy:
    name: str
    allowed_class_labels: tuple[WorkloadClass, ...]
    matchers: tuple[Matcher, ...]

    @classmethod
    def read(cls, obj: Json) -> "Policy":
        root = Fields(obj)
        name, spec = root["metadata"].required_text("name"), root["spec"].parse(QueuePolicySpec)
        return cls(name, tuple(spec.allowed_class_labels), tuple(Matcher(name, rule) for rule in spec.rules))


def _among(value: str, allowed: list[str] | None) -> bool:
    return allowed is None or value in allowed
