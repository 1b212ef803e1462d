"""What a selector may cost, told from its text, since the library limits nothing but loop steps."""

import math
import re

_TEXT = re.compile(
    r"//[^\n]*"
    r"""|[rR][bB]?(?P<raw>"{3}|'{3}|["']).*?(?P=raw)"""
    r"""|(?P<quote>"{3}|'{3}|["'])(?:\\.|[^\\])*?(?P=quote)""",
    re.DOTALL,
)
_LOOP = r"\.\s*(?:all|exists|exists_one|map|filter)\s*\("
_BRACKET = re.compile(rf"{_LOOP}|[()]")
_BINDING = re.compile(rf"(?:{_LOOP}|\b(?:bind|optMap|optFlatMap)\s*\()(?=[\s(.]*(\w+))")
_INSERTION = re.compile(r'\b(?:replace|join)\s*\((?:\s*(?:"\d+"\s*,\s*)?(?:"(\d+)"\s*(?:,\s*\d+\s*)?)?(\)))?')
_EXPANSION = re.compile(r"\b(format|quote)\s*\(")
_FACTORS = {"format": 200, "quote": 2}
_LIBRARYS_ITERATIONS = 10_000
_MOST_ELEMENTS = 4_000_000


def iterations_of(expression: str) -> int:
    """A guess from how deep its loops are nested."""
    code, loops, deepest = _code_of(expression), list[bool](), 0
    for bracket in _BRACKET.findall(code):
        loops = loops[:-1] if bracket == ")" else [*loops, bracket != "("]
        deepest = max(deepest, sum(loops))
    return min(int(max(code.count(","), 16) ** min(deepest, 4)), _LIBRARYS_ITERATIONS)


def may_grow_too_large(expression: str) -> bool:
    """Each use of a variable can copy its value, and a few functions lengthen a string."""
    code, growth = _code_of(expression), 1.0
    for binding in _BINDING.finditer(code):
        uses = re.findall(r"\w+", _arguments(code, binding.end())).count(binding[1]) - 1
        growth *= max(uses, 1)
    for length, is_literal in _INSERTION.findall(code):
        growth *= int(length or 1) if is_literal else math.inf
    for name in _EXPANSION.findall(code):
        growth *= _FACTORS[name]
    steps = 1.0
    if re.search(_LOOP, code):
        steps = math.inf if "split" in code else iterations_of(expression) * growth
    return growth > 1 and len(expression) * growth * min(steps, _LIBRARYS_ITERATIONS) > _MOST_ELEMENTS


def _code_of(expression: str) -> str:
    """Without comments, and with each string's length plus one in place of its text."""
    return _TEXT.sub(lambda text: " " if text[0][0] == "/" else f'"{len(text[0]) - 1}"', expression)


def _arguments(code: str, start: int) -> str:
    depth = 1
    for end in range(start, len(code)):
        depth += (code[end] == "(") - (code[end] == ")")
        if not depth:
            return code[start:end]
    return code[start:]
