"""Whether a label or annotation is one of Muster's, spelled right, and has a value that can be read."""

from collections.abc import Callable, Collection
from difflib import get_close_matches
from functools import partial

from pydantic import TypeAdapter, ValidationError

from muster.api import keys
from muster.api.meta import LabelKey
from muster.classify.executors import read_executor_requests
from muster.classify.groups import read_count
from muster.model.fields import Fields
from muster.model.wishes import KUEUE_SPELLING, read_layers, read_level, read_slice_size

_OURS, _KUEUES = f"{keys.GROUP}/", "kueue.x-k8s.io/"
_KNOWN = frozenset(key for key in vars(keys).values() if isinstance(key, str) and key.startswith(_OURS))
_LABEL_KEY: TypeAdapter[str] = TypeAdapter(LabelKey)
_FLAGS = ("true", "false")


def level_problem(level: str) -> str:
    """Whether any node could have this label. Whether one has it is for the controller to say."""
    try:
        _LABEL_KEY.validate_python(level)
    except ValidationError:
        return f"expected the key of a node label, such as {keys.ZONE}, found {level[:60]!r}"
    return ""


def _one_of(allowed: Collection[str], fields: Fields, key: str, *, any_case: bool = False) -> None:
    value = fields.text(key)[:60]
    if (value.lower() if any_case else value) not in allowed:
        hint = "".join(f"; did you mean {near}?" for near in get_close_matches(value.lower(), allowed, n=1))
        raise fields.error(key, f"expected {' or '.join(map(repr, allowed))}, found {value!r}{hint}")


def _label_key(fields: Fields, key: str) -> None:
    if level_problem(label := fields.text(key).strip()):
        raise fields.error(key, f"expected the key of a pod label, such as app, found {label[:60]!r}")


_level = partial(read_level, check=level_problem)
_flag = partial(_one_of, _FLAGS, any_case=True)
_READERS: dict[str, Callable[[Fields, str], object]] = {
    keys.CLASS_LABEL: partial(_one_of, [workload_class.value for workload_class in keys.WorkloadClass]),
    keys.REQUIRED_TOPOLOGY: _level,
    keys.PREFERRED_TOPOLOGY: _level,
    keys.GANG_REQUIRED_TOPOLOGY: _level,
    keys.GANG_PREFERRED_TOPOLOGY: _level,
    keys.SPREAD_REQUIRED_TOPOLOGY: _level,
    keys.SPREAD_PREFERRED_TOPOLOGY: _level,
    keys.SPREAD_BY_LABEL: _label_key,
    keys.SLICE_TOPOLOGY: _level,
    keys.SLICE_SIZE: read_slice_size,
    keys.SLICE_CONSTRAINTS: partial(read_layers, check=level_problem),
    keys.PODSET_GROUP: Fields.required_text,
    keys.UNCONSTRAINED_TOPOLOGY: _flag,
    keys.DO_NOT_EVICT: _flag,
    keys.MOVABLE: _flag,
    keys.GROUP_LABEL: Fields.text,
    keys.POD_GROUP: Fields.text,
    keys.MIN_AVAILABLE: partial(read_count, least=1),
    keys.MIN_EXECUTORS: partial(read_count, least=0),
    keys.EXECUTOR_REQUESTS: read_executor_requests,
}
_BY_NAME = {
    spelling.partition("/")[2]: ours
    for ours in _READERS
    for spelling in (ours, KUEUE_SPELLING.get(ours, ours))
}


def meant_key(key: str) -> str:
    """Muster's key for what the writer of `key` asks for. Empty if that is none of Muster's business."""
    if key in _KNOWN or key in keys.FROM_KUEUE_TOPOLOGY:
        return keys.FROM_KUEUE_TOPOLOGY.get(key, key)
    name = key.partition("/")[2].lower()
    if key.startswith(_OURS):
        return _BY_NAME[get_close_matches(name, _BY_NAME, n=1, cutoff=0)[0]]
    if key.startswith(_KUEUES) and ("topo" in name or "slice" in name):  # Kueue has other keys, and adds more
        near = (_BY_NAME[close] for close in get_close_matches(name, _BY_NAME, n=1, cutoff=0.85))
        return next((ours for ours in near if ours in KUEUE_SPELLING or "gang" in ours), "")
    return ""


def check_key(fields: Fields, key: str, *, is_label: bool) -> None:
    """Raises InputError. `key` is one for which `meant_key` has an answer."""
    meant = meant_key(key)
    if key not in (meant, KUEUE_SPELLING.get(meant)):
        nearest = KUEUE_SPELLING.get(meant, meant) if key.startswith(_KUEUES) else meant
        raise fields.error(key, f"there is no such key; the nearest is {nearest}")
    if key == keys.ENABLED_LABEL and fields.text(key) != "true":
        raise fields.error(key, "counts only on a Namespace; a QueuePolicy rule can exempt a workload")
    if key == keys.CLASS_LABEL and not is_label:
        raise fields.error(key, "counts only as a label")
    if key == KUEUE_SPELLING[keys.UNCONSTRAINED_TOPOLOGY]:
        _one_of((*_FLAGS, "1", "0", "t", "f"), fields, key, any_case=True)  # as Kueue reads it
    elif reader := _READERS.get(meant):
        reader(fields, key)
