"""Tells a slip of the hand from another word."""

from collections.abc import Iterable
from difflib import SequenceMatcher


def misspelt(word: str, names: Iterable[str]) -> str:
    """The name that differs from the word only in case, in separators or by a slip of the hand."""
    slips, name = min(((_slips(word, name), name) for name in names), default=(0, ""))
    return name if slips <= (2 if len(name) >= 8 else 1) else ""


def _slips(word: str, name: str) -> int:
    first, second = (text[:100].lower().replace("_", "").replace("-", "") for text in (word, name))
    shared = sum(block.size for block in SequenceMatcher(None, first, second).get_matching_blocks())
    return max(len(first), len(second)) - shared
