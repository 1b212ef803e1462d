"""Which slice of an elastic job stands for its pods.

Kueue names a Workload on a job's pod template when it starts the job, and never while the job runs. So the
pods go on naming that Workload after each scale-up has replaced it with a new slice.
"""

from collections.abc import Container

from muster.api import keys
from muster.cache.writes import Key
from muster.model.fields import Fields
from muster.model.workload import Workload


def predecessor(workload: Workload) -> Key | None:
    """The slice that this one was made to replace."""
    reference = Fields(workload.raw)["metadata"]["annotations"].text(keys.KUEUE_SLICE_REPLACES)
    return (workload.namespace, reference.rpartition("/")[2]) if reference else None


def _named_by_pods(workload: Workload) -> str:
    notes = workload.pod_sets[0].template["metadata"]["annotations"]
    return notes.text(keys.KUEUE_WORKLOAD) if predecessor(workload) else ""


class Successors:
    """A later slice takes over the pods once the slice before it has finished."""

    def __init__(self, unfinished: Container[Key]) -> None:
        self._unfinished = unfinished
        self._slices: dict[Key, dict[str, Workload]] = {}
        """By the Workload that their pods name."""
        self._current: dict[Key, str] = {}
        self._replacements: dict[Key, Key] = {}

    def current(self, namespace: str, named: str) -> str:
        """The Workload of the pods that name this one."""
        return self._current.get((namespace, named), named)

    def replacing(self, key: Key) -> list[Key]:
        """The slice that was made to replace this one, if there is any."""
        return [self._replacements[key]] if key in self._replacements else []

    def put(self, key: Key, old: Workload | None, new: Workload | None) -> list[tuple[str, str]]:
        """Take in a Workload's change. Gives the names of the Workloads from and to which pods pass."""
        namespace, name = key
        affected = {key: None}
        if (replaced := predecessor(old) if old else None) and self._replacements.get(replaced) == key:
            del self._replacements[replaced]
        if replaced := predecessor(new) if new else None:
            self._replacements[replaced] = key
        for workload in (old, new):
            if workload and (named := _named_by_pods(workload)):
                affected[namespace, named] = None
                slices = self._slices.setdefault((namespace, named), {})
                slices.pop(name, None)
                if workload is new:
                    slices[name] = workload
        return [move for named in affected if named in self._slices for move in self._choose(named)]

    def _choose(self, named: Key) -> list[tuple[str, str]]:
        before, slices = self.current(*named), self._slices[named]
        heirs = [name for name, workload in slices.items() if predecessor(workload) not in self._unfinished]
        self._current.pop(named, None)
        if heirs and named not in self._unfinished:
            self._current[named] = max(heirs, key=lambda name: (slices[name].created, name))
        if not slices:
            del self._slices[named]
        after = self.current(*named)
        return [(before, after)] if before != after else []
