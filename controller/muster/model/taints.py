"""Taints and tolerations."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from muster.model.fields import Fields

SOFT_EFFECT = "PreferNoSchedule"
_EFFECTS = ("NoSchedule", "NoExecute", SOFT_EFFECT)
_OPERATORS = ("Equal", "Exists", "Gt", "Lt")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


@dataclass(frozen=True, slots=True)
class Toleration:
    """An empty key or effect matches any."""

    key: str = ""
    value: str = ""
    effect: str = ""
    operator: str = "Equal"

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key) and self.effect in ("", taint.effect) and self._accepts(taint.value)
        )

    def _accepts(self, value: str) -> bool:
        if self.operator == "Exists":
            return True
        if self.operator == "Equal":
            return value == self.value
        if not (_is_int64(value) and _is_int64(self.value)):
            return False
        return int(value) > int(self.value) if self.operator == "Gt" else int(value) < int(self.value)


def _is_int64(text: str) -> bool:
    """Unlike a node selector, a toleration compares no number with a plus sign or a leading zero."""
    return bool(_INTEGER.fullmatch(text)) and -(2**63) <= int(text) < 2**63


def untolerated(
    taints: Iterable[Taint], tolerations: Iterable[Toleration], *, soft: bool = False
) -> list[Taint]:
    """The taints that keep a pod off the node or, with `soft`, that only discourage it."""
    return [
        taint
        for taint in taints
        if (taint.effect == SOFT_EFFECT) == soft
        and not any(toleration.tolerates(taint) for toleration in tolerations)
    ]


def read_taints(parent: Fields, key: str) -> tuple[Taint, ...]:
    return tuple(
        Taint(taint.required_text("key"), taint.text("value"), taint.choice("effect", _EFFECTS))
        for taint in parent.each(key)
    )


def read_tolerations(parent: Fields) -> tuple[Toleration, ...]:
    return tuple(
        Toleration(
            toleration.text("key"),
            toleration.text("value"),
            toleration.choice("effect", _EFFECTS, ""),
            toleration.choice("operator", _OPERATORS, "Equal"),
        )
        for toleration in parent.each("tolerations")
    )
