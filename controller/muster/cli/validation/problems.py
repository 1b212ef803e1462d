"""Judges objects. What the API server would refuse is an error, if it can change an answer."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from muster.cli.validation import fields, kinds, names
from muster.model.fields import Json
from muster.model.kinds import kind_of
from muster.offline.manifests import was_stored
from muster.offline.warnings import holds_containers


@dataclass(frozen=True, slots=True)
class ValidationProblem:
    text: str
    is_error: bool
    may_be_new: bool = True
    """A newer Kubernetes may accept it."""


class Validator:
    """Of a mistake that many objects share, it keeps the first and counts the others."""

    def __init__(self, definitions: kinds.Definitions) -> None:
        self._look_up = cache(partial(kinds.look_up, definitions=definitions))
        self._first: dict[tuple[object, ...], ValidationProblem | None] = {}
        self._counts: Counter[tuple[object, ...]] = Counter()

    def is_namesake(self, body: Json) -> bool:
        return self._lookup_of(body).is_namesake

    def check(self, place: str, body: dict[str, Any]) -> None:
        self._check(place, body, is_stored := was_stored(body), None)
        if self._lookup_of(body).is_read:
            for name in names.bad_names(body, is_stored=is_stored):
                problem = partial(ValidationProblem, f"{place}: {name}", is_error=True, may_be_new=False)
                self._add((body["kind"], name.path), problem)

    def problems(self) -> Iterator[ValidationProblem]:
        for key, problem in self._first.items():
            if problem:
                others = self._counts[key] - 1
                more = f" (and {others:,} more like it)" if others else ""
                yield replace(problem, text=problem.text + more)

    def _check(self, place: str, body: dict[str, Any], is_stored: bool, at: fields.Step | None) -> None:
        lookup, found = self._lookup_of(body), fields.Findings([], [])
        if lookup.problem and not is_stored:
            is_error = lookup.is_refused or (
                not (lookup.schema or lookup.is_namesake) and holds_containers(body)
            )
            text = ".".join(filter(None, (fields.path_of(at), lookup.problem)))
            self._add((lookup.problem, is_error), lambda: ValidationProblem(f"{place}: {text}", is_error))
        if lookup.schema and (lookup.is_read or not is_stored):
            fields.search(
                body | {"status": None} if is_stored and "status" in body else body, lookup.schema, found, at
            )
        for step in found.unknown:
            key = (kind_of(body), fields.path_of(step, indices=False), is_stored)
            self._add(key, partial(_unknown_field, place, step, is_stored, lookup.is_read))
        for step, inner in found.whole_objects:
            if inner.get("kind"):
                self._check(place, inner, is_stored, step)

    def _lookup_of(self, body: Json) -> kinds.Lookup:
        return self._look_up(str(body.get("apiVersion") or ""), str(body["kind"]))

    def _add(self, key: tuple[object, ...], describe: Callable[[], ValidationProblem | None]) -> None:
        self._counts[key] += 1
        if key not in self._first:
            self._first[key] = describe()


def _unknown_field(place: str, step: fields.Step, is_stored: bool, is_read: bool) -> ValidationProblem | None:
    """An API server has accepted a stored object, so a field of it is new unless it was edited since."""
    meant, (_, schema, _) = fields.meant_by(step), step
    if not meant and (is_stored or not schema.is_complete):
        return None
    meant = meant or fields.nearest(step)
    text = f"{place}: {fields.path_of(step)}: unknown field" + (meant and f"; did you mean {meant}?")
    return ValidationProblem(text, is_read and not is_stored)
