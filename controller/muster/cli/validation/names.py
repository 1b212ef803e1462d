"""Names and labels that Kubernetes cannot have. Read as they stand, they would match nothing."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from unicodedata import normalize

from muster.api import keys
from muster.api.meta import DNS_LABEL, DNS_SUBDOMAIN, LABEL_KEY, LABEL_WORD
from muster.model.fields import Json


@dataclass(frozen=True, slots=True)
class NameFormat:
    noun: str
    pattern: str
    longest: int
    characters: str


_NAMESPACE = NameFormat("namespace", DNS_LABEL, 63, "a-z, 0-9 and '-'")
_NAME = NameFormat("name", DNS_SUBDOMAIN, 253, "a-z, 0-9, '-' and '.'")
_KEY = NameFormat("label key", LABEL_KEY, 317, "A-Z, a-z, 0-9, '-', '_', '.' and one '/'")
_VALUE = NameFormat("label value", LABEL_WORD, 63, "A-Z, a-z, 0-9, '-', '_' and '.'")

_REFERENCES = frozenset(("nodeName", "priorityClassName", "runtimeClassName", "queueName", "clusterQueue"))
_SELECTORS = frozenset(("nodeSelector", "matchLabels", "nodeLabels"))
_CHECKED_BY_THE_WEBHOOK = (f"{keys.GROUP}/", "kueue.x-k8s.io/podset-")


@dataclass(frozen=True, slots=True)
class BadName:
    path: str
    text: str
    format: NameFormat

    def __str__(self) -> str:
        rule = self.format
        problem = f"{self.path}: {self.text[:80]!r} is not a valid {rule.noun}"
        tidied = normalize("NFKC", self.text).strip().strip(".")
        for meant in (tidied, tidied.lower()):
            if meant and _is_valid(meant, rule):
                return f"{problem}; did you mean {meant}?"
        limits = f"up to {rule.longest} of {rule.characters}"
        return f"{problem}; it may have {limits}, with a letter or digit at each end"


def bad_names(body: Json, *, is_stored: bool) -> Iterator[BadName]:
    """Finds those of an object, except in the templates of a stored one, which may have gone unchecked."""
    metadata, spec = body.get("metadata"), body.get("spec")
    if isinstance(metadata, dict):
        yield from _check("metadata.namespace", metadata.get("namespace"), _NAMESPACE)
        if body["kind"] != "PodDisruptionBudget":  # which may have any name that fits in a URL
            rule = _NAMESPACE if body["kind"] == "Namespace" else _NAME
            yield from _check("metadata.name", metadata.get("name"), rule)
        yield from _in_labels("metadata.labels", metadata.get("labels"))
    if not is_stored:
        yield from _within("spec", spec)
    elif body["kind"] == "Pod" and isinstance(spec, dict):
        yield from _check("spec.nodeName", spec.get("nodeName"), _NAME)


def _within(path: str, value: object) -> Iterator[BadName]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _within(f"{path}[{index}]", item)
    elif isinstance(value, dict):
        for key, member in value.items():
            if key in _REFERENCES:
                yield from _check(f"{path}.{key}", member, _NAME)
            elif key in _SELECTORS or (key == "labels" and path.endswith(".metadata")):
                yield from _in_labels(f"{path}.{key}", member)
            elif key != "annotations":
                yield from _within(f"{path}.{key}", member)


def _in_labels(path: str, labels: object) -> Iterator[BadName]:
    for key, value in labels.items() if isinstance(labels, dict) else ():
        if isinstance(key, str) and not _is_label(key, value if isinstance(value, str) else ""):
            yield from _check(path, key, _KEY)
            if not key.startswith(_CHECKED_BY_THE_WEBHOOK):
                yield from _check(f"{path}.{key}", value, _VALUE)


@lru_cache(maxsize=4096)  # a large dump has millions, and most are alike
def _is_label(key: str, value: str) -> bool:
    return _is_valid(key, _KEY) and _is_valid(value, _VALUE)


def _check(path: str, text: object, rule: NameFormat) -> Iterator[BadName]:
    """A value of another type is left to the code that reads it."""
    if isinstance(text, str) and not _is_valid(text, rule):
        yield BadName(path, text, rule)


def _is_valid(text: str, rule: NameFormat) -> bool:
    return not text or (len(text) <= rule.longest and re.fullmatch(rule.pattern, text) is not None)
