"""Reading and deriving Kubernetes objects. None is changed in place, so versions share what is unchanged."""

from collections.abc import Mapping
from copy import deepcopy
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from muster.model.fields import Fields, Json
from muster.model.frozen import Resources
from muster.model.resources import Defaults, read_demand

Key = tuple[str, str]
"""Namespace and name."""

EMPTY: Json = {}


def merged(old: Any, patch: Any) -> Any:
    """The result of a JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    result = dict(old) if isinstance(old, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merged(result.get(name), value)
    return result


def key_of(obj: Json) -> Key:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def labels_of(obj: Json) -> Mapping[str, str]:
    return obj.get("metadata", EMPTY).get("labels") or EMPTY


def status_of(obj: Json) -> Json:
    return obj.get("status") or EMPTY


def controller_of(obj: Json) -> Json:
    """The reference to the owner that manages the object; empty if it has none."""
    owners = obj["metadata"].get("ownerReferences") or ()
    return next((owner for owner in owners if owner.get("controller")), EMPTY)


def controlled_by(owner: Json) -> list[Json]:
    """The `ownerReferences` of an object that `owner` manages."""
    name, uid = owner["metadata"]["name"], owner["metadata"]["uid"]
    kind = {"apiVersion": owner["apiVersion"], "kind": owner["kind"]}
    return [{**kind, "name": name, "uid": uid, "controller": True}]


def is_terminating(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def has_ended(pod: Json) -> bool:
    return status_of(pod).get("phase") in ("Succeeded", "Failed")


def requests_of(pod: Json) -> Resources:
    """What a pod, or one made from this template, takes of a node."""
    return read_demand(Fields(pod), Defaults(), Resources())[0]


def condition(obj: Json, kind: str) -> Json:
    """Empty if the object has no such condition."""
    for entry in status_of(obj).get("conditions") or ():
        if entry["type"] == kind:
            found: Json = entry
            return found
    return EMPTY


def is_true(obj: Json, kind: str) -> bool:
    return condition(obj, kind).get("status") == "True"


def conditions_with(obj: Json, now: float, **changes: tuple[bool, str]) -> list[Json]:
    """The object's conditions with these statuses and reasons. One that keeps its status keeps its time."""
    conditions = {entry["type"]: entry for entry in status_of(obj).get("conditions") or ()}
    for kind, (holds, reason) in changes.items():
        old = conditions.get(kind, EMPTY)
        since = old.get("lastTransitionTime") if old.get("status") == str(holds) else timestamp(now)
        stated = {"type": kind, "status": str(holds), "reason": reason, "message": reason}
        conditions[kind] = stated | {"lastTransitionTime": since}
    return list(conditions.values())


def timestamp(seconds: float) -> str:
    return _whole_second(int(seconds))


@lru_cache(maxsize=64)
def _whole_second(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds_of(text: str | None) -> float:
    """The time of a timestamp, or 0 without one."""
    return datetime.fromisoformat(text).timestamp() if text else 0.0


def with_fields(obj: Json, fields: Json) -> Json:
    """The object with these values at these JSON pointers. None removes a field."""
    result = deepcopy(obj)
    for pointer, value in fields.items():
        holder: Any = result
        *path, name = pointer.split("/")[1:]
        for step in path:
            holder = holder[int(step) if isinstance(holder, list) else step]
        holder.pop(name, None)
        holder.update({} if value is None else {name: value})
    return result
