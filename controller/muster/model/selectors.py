"""Label selectors and node selectors."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from muster.model.fields import Fields

_LABEL_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_NODE_OPERATORS = (*_LABEL_OPERATORS, "Gt", "Lt")
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
NODE_NAME = "metadata.name"


@dataclass(frozen=True, slots=True)
class Requirement:
    """One expression of a selector."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label with this value passes. None is a missing label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or not _INTEGER.fullmatch(value) or not _INTEGER.fullmatch(self.values[0]):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])

    def __str__(self) -> str:
        if self.operator == "In" and len(self.values) == 1:
            return f"{self.key}={self.values[0]}"
        return f"{self.key} {self.operator} {','.join(self.values)}".rstrip()


@dataclass(frozen=True, slots=True)
class Selector:
    """Requirements that must all hold. With none, it selects everything."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, labels: Mapping[str, str]) -> "Selector":
        """The selector for objects that carry all of these labels."""
        return cls(tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items())))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.accepts(labels.get(requirement.key)) for requirement in self.requirements)

    def __str__(self) -> str:
        return ", ".join(map(str, self.requirements)) or "every pod"


NOTHING = Selector((Requirement("", "In"),))
"""What an absent selector, or an empty node selector term, selects."""


@dataclass(frozen=True, slots=True)
class NodeTerm:
    """A node selector term: conditions on a node's labels and on its name."""

    labels: Selector = Selector()
    name: Selector = Selector()

    @classmethod
    def by_name(cls, operator: str, names: Iterable[str]) -> "NodeTerm":
        return cls(name=Selector((Requirement(NODE_NAME, operator, tuple(sorted(names))),)))

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return self.labels.matches(labels) and self.name.matches({NODE_NAME: name})


@dataclass(frozen=True, slots=True)
class NodeRule:
    """Terms of which a node must match one. `source` tells a person where they come from."""

    source: str
    terms: tuple[NodeTerm, ...]

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.terms)


def read_selector(parent: Fields, key: str) -> Selector:
    """The label selector under `key`."""
    if key not in parent:
        return NOTHING
    selector = parent[key]
    by_value = Selector.of(selector.labels("matchLabels")).requirements
    return Selector(by_value + _read_requirements(selector, "matchExpressions", _LABEL_OPERATORS))


def read_node_term(term: Fields) -> NodeTerm:
    labels = _read_requirements(term, "matchExpressions", _NODE_OPERATORS)
    name = _read_requirements(term, "matchFields", ("In", "NotIn"))
    for field in term.each("matchFields"):
        field.choice("key", (NODE_NAME,))
    return NodeTerm(Selector(labels), Selector(name)) if labels or name else NodeTerm(NOTHING)


def read_node_rule(parent: Fields, key: str, source: str) -> tuple[NodeRule, ...]:
    """The node selector under `key` as one rule, or as none if it is absent."""
    if key not in parent:
        return ()
    return (NodeRule(source, tuple(map(read_node_term, parent[key].each("nodeSelectorTerms")))),)


def _read_requirements(parent: Fields, key: str, operators: tuple[str, ...]) -> tuple[Requirement, ...]:
    found = []
    for expression in parent.each(key):
        operator, values = expression.choice("operator", operators), expression.texts("values")
        if operator in ("In", "NotIn") and not values:
            raise expression.error("values", f"{operator} needs at least one value")
        if operator in ("Gt", "Lt") and len(values) != 1:
            raise expression.error("values", f"{operator} needs exactly one value")
        found.append(Requirement(expression.required_text("key"), operator, values))
    return tuple(found)
