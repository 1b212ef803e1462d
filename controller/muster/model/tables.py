"""Tables whose values are never changed, so that copies can share them."""

from copy import copy
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")


def put_in(table: dict[K, T], key: K, value: T | None) -> bool:
    """Store the value, or with None remove the key. False if that changes nothing."""
    if table.get(key) == value:
        return False
    if value is None:
        del table[key]
    else:
        table[key] = value
    return True


def copy_tables(holder: T) -> T:
    """A copy of the object that has its own copy of each dict."""
    other = copy(holder)
    for name, table in vars(holder).items():
        if isinstance(table, dict):
            setattr(other, name, table.copy())
    return other
