"""Evaluates CEL selectors on the devices of a slice. The library is loaded with the first selector."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

from muster.model.dra.cel_costs import iterations_of, may_grow_too_large
from muster.model.dra.slices import Property, ResourceSlice
from muster.model.dra.values import FALSE, FUNCTIONS, TRUE, Value
from muster.model.memos import Memos

_NAME = r"""["']([\w./-]+)["']"""
_READ = re.compile(
    rf"\bdevice\.(attributes|capacity)\[{_NAME}\](?:\.\??(\w+)\b(?!\s*\()|\[\??{_NAME}\])"
    r"|\bdevice\.(?:driver|allowMultipleAllocations)\b"
)
_DOMAIN = re.compile(rf"\[\??\s*{_NAME}\s*\]")
_AS_A_WHOLE = re.compile(r"\b(device\.(?:attributes|capacity))\b(?!\s*[\[,])")
_ORDERED = re.compile(
    r"\b(?:quantity|semver)\([^()]*\)\s*[<>]|[<>]=?\s*(?:quantity|semver)\([^()]*\)(?!\s*\.)"
)
_LONGEST = 10 * 1024  # as for the API server
_FREE_ITERATIONS, _MOST_ITERATIONS = 256, 5_000_000
_MOST_MEMOS = 2048
_TOO_COSTLY = "it is too costly to evaluate"


class SelectorError(Exception):
    """A selector gives no answer for some device. kube-scheduler then gives up on the pod."""


class CelSelector:
    """Devices that agree in all that the expression reads are judged once."""

    def __init__(self, expression: str) -> None:
        self._quoted = repr(expression if len(expression) < 120 else f"{expression[:100]}...")
        self.reads = _properties_read(expression)
        """None if it may read any property."""
        self._domains = set(_DOMAIN.findall(expression))
        self._iterations, self._spent = 0, 0
        self._memos = Memos(_MOST_MEMOS)
        self.fault = ""
        """Why no Kubernetes would take it."""
        self.unsupported = ""
        """Why Muster cannot evaluate it. Kubernetes has more functions than the library."""
        try:
            if len(expression) > _LONGEST:
                raise RuntimeError(f"Syntax error: it is longer than {_LONGEST} characters")
            if _ORDERED.search(expression):
                raise RuntimeError("Syntax error: quantities and versions have no < or >; use compareTo")
            self._program = _environment().compile(_AS_A_WHOLE.sub(r"\1Listed", expression))
            self._iterations = iterations_of(expression)
            if may_grow_too_large(expression):
                raise RuntimeError("its values could grow too large")
        except (RuntimeError, TypeError) as error:
            problem = self._describe(_first_line(error))
            self.fault, self.unsupported = (problem, "") if "Syntax error" in problem else ("", problem)

    @property
    def exhausted(self) -> str:
        """Why it judges no further device. Empty if it does. kube-scheduler has a larger budget."""
        return self._describe(_TOO_COSTLY) if self._spent > _MOST_ITERATIONS else ""

    def matching(self, devices: ResourceSlice, among: int) -> int:
        """Which of these devices it selects, one bit for each. Raises SelectorError."""
        if self.fault or self.unsupported:
            raise SelectorError(self.fault or self.unsupported)
        keys = tuple(devices.columns if self.reads is None else filter(devices.columns.get, self.reads))
        columns = tuple(map(devices.columns.__getitem__, keys))
        shareable = tuple([traits.is_shareable for traits in devices.traits])
        driver = devices.pool[0]

        def judge_all() -> int:
            rows = enumerate(zip(shareable, *columns, strict=True))
            return sum(self._judge(driver, keys, row) << at for at, row in rows if among >> at & 1)

        return self._memos.get((driver, keys, columns, shareable, among), judge_all)

    def _judge(self, driver: str, keys: tuple[Property, ...], row: tuple[Any, ...]) -> bool:
        answer = self._memos.get(
            (driver, keys, row), lambda: self._evaluate(driver, row[0], zip(keys, row[1:], strict=True))
        )
        if isinstance(answer, str):
            raise SelectorError(self._describe(answer))
        return answer

    def _evaluate(
        self, driver: str, is_shareable: bool, properties: Iterable[tuple[Property, Value | None]]
    ) -> bool | str:
        """The answer, or else what went wrong."""
        self._spent += self._iterations if self._iterations > _FREE_ITERATIONS else 0
        if self._spent > _MOST_ITERATIONS:
            return _TOO_COSTLY
        device: dict[str, Any] = {"driver": driver, "allowMultipleAllocations": is_shareable}
        for section in ("attributes", "capacity"):  # a domain that it lacks reads as empty, but is not listed
            device[section], device[f"{section}Listed"] = {domain: {} for domain in self._domains}, {}
        for (section, domain, name), value in properties:
            if value is not None:
                own = device[f"{section}Listed"][domain] = device[section].setdefault(domain, {})
                own[name] = value == TRUE if value in (TRUE, FALSE) else value
        try:
            result = self._program.eval(data={"device": device})
        except RuntimeError as error:
            if "budget" not in str(error):
                return _first_line(error)
            self._spent = _MOST_ITERATIONS + 1
            return _TOO_COSTLY
        if isinstance(answer := result.value(), bool):
            return answer
        return _first_line(answer) if result.type().name() == "ERROR" else "it gives neither true nor false"

    def _describe(self, problem: str) -> str:
        return f"the selector {self._quoted} fails: {problem}"


@lru_cache(maxsize=256)
def selector_of(expression: str) -> CelSelector:
    return CelSelector(expression)


def matching(expressions: Iterable[str], devices: ResourceSlice, among: int) -> int:
    """Those that all select. As in kube-scheduler, each sees only what those before it have left."""
    for expression in expressions:
        among = among and selector_of(expression).matching(devices, among)
    return among


def _properties_read(expression: str) -> tuple[Property, ...] | None:
    """None unless every use of `device` names one property outright."""
    if "device" in _READ.sub("", expression):
        return None
    found = (match for match in _READ.finditer(expression) if match[1])
    return tuple(dict.fromkeys((match[1], match[2], match[3] or match[4]) for match in found))


def _first_line(error: object) -> str:
    return re.sub(r"^([A-Z_]+: )+(<input>:)?| \[[A-Z_]+\]$", "", str(error).partition("\n")[0])[:200]


@cache
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    def declare(name: str, function: Any, signatures: list[str]) -> Any:
        overloads = []
        for signature in signatures:
            *parameters, result = (getattr(cel.Type, word) for word in signature.split())
            overloads.append(
                cel.Overload(f"{name} {signature}", result, parameters, name[0] == ".", function)
            )
        return cel.FunctionDecl(name.lstrip("."), overloads)

    return cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()],
        functions=[declare(name, *definition) for name, definition in FUNCTIONS.items()],
    )
