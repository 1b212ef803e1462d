"""Objects that note which of their fields are read, by `Fields` or directly."""

from muster.model.declared import DECLARED
from muster.model.fields import Fields
from muster.model.frozen import FrozenMap
from muster.offline.snapshot import cut_down


class _Listed(str):
    """A key that was got by going through a mapping, as a copy does. That asks for no field by name."""

    def __str__(self):
        return self


class _Recording(FrozenMap):
    __slots__ = ("path", "paths")

    def note(self, key):
        if not isinstance(key, _Listed):
            self.paths.add((*self.path, key))

    def get(self, key, default=None):
        self.note(key)
        return super().get(key, default)

    def __getitem__(self, key):
        self.note(key)
        return super().__getitem__(key)

    def __contains__(self, key):
        self.note(key)
        return super().__contains__(key)

    def __reduce__(self):
        return dict, ({"".join(key): value for key, value in self.items()},)


def recorded(value, path, paths):
    """A copy of the value at `path` that adds to `paths` each one that is asked for, present or not."""
    if isinstance(value, list):
        return [recorded(item, path, paths) for item in value]
    if not isinstance(value, dict):
        return value
    copy = _Recording({_Listed(key): recorded(part, (*path, key), paths) for key, part in value.items()})
    copy.path, copy.paths = path, paths
    return copy


def open_even_if_absent(fields, key, open_field=Fields.__getitem__):
    """In place of `Fields.__getitem__`, so that what is asked of an absent mapping is noted too."""
    inner = open_field(fields, key)
    if isinstance(fields.raw, _Recording) and not inner:
        inner.raw = recorded({}, (*fields.raw.path, key), fields.raw.paths)
    return inner


def undeclared(paths):
    """Those of the paths that a watch drops, and the annotations among them that a snapshot drops."""
    return sorted(".".join(path) for path in paths if not _is_declared(DECLARED[path[0]], *path[1:]))


def _is_declared(field, name, *rest):
    if field.parts is None:
        return True
    if name not in field.parts:
        return False
    if name == "annotations" and rest:
        probe = {"kind": "Namespace", "metadata": {"annotations": {rest[0]: ""}}}
        return cut_down(probe) == probe
    return not rest or _is_declared(field.parts[name], *rest)
