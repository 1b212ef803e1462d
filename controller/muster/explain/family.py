"""Finds the job that a person names, with its Workloads and pods."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches

from muster.api import keys
from muster.classify.known import KINDS
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.offline.manifests import WORKLOAD, Item, Manifests, Ref
from muster.podgroups.manifests import minimum_name
from muster.view.text import some

GROUP = "Group"
"""Stands in for the kind of a group of pods, which has no object of its own."""

_SHORT_NAMES = {
    "cj": "cronjob",
    "deploy": "deployment",
    "kwl": "workload",
    "lws": "leaderworkerset",
    "po": "pod",
    "rs": "replicaset",
    "sts": "statefulset",
    "wl": "workload",
}
_RELATED = {*KINDS, "Pod", WORKLOAD} - {"Node"}
_SPARK_NAME = "spark-app-name"
_PREBUILT = "kueue.x-k8s.io/prebuilt-workload-name"


@dataclass(frozen=True, slots=True)
class Family:
    ref: Ref
    """What was named. It may be known only as the owner of something."""
    job: Ref
    """The top-level object that it is, or is part of."""
    workloads: list[Item]
    pods: list[Item]
    members: list[Ref]
    """Its owners and all that it owns."""


class NotFound(InputError):
    pass


class Lineage:
    """Who owns what, in one namespace or in all."""

    def __init__(self, manifests: Manifests, namespace: str | None) -> None:
        self._namespace = namespace
        self._items = {
            ref: item
            for ref, item in manifests.items.items()
            if namespace in (None, item.namespace) and item.kind in _RELATED
        }
        self._parents: dict[Ref, dict[Ref, None]] = defaultdict(dict)
        self._children: dict[Ref, dict[Ref, None]] = defaultdict(dict)
        for item in self._items.values():
            for child, parent in self._links(item):
                self._parents[child][parent] = self._children[parent][child] = None

    def family(self, text: str) -> Family:
        """`text` is NAME or KIND/NAME."""
        ref = self._named(text)
        above = self._above(ref)
        owners = self._parents[ref] if ref[0] == "Workload" else ()
        below = [member for top in (ref, *owners) for member in self._below(top)]
        pods = [self._items[member] for member in below if member[0] == "Pod" and member in self._items]
        return Family(
            ref, above[-1], [self._items[member] for member in self._workloads(ref)], pods, above + below
        )

    def _links(self, item: Item) -> Iterator[tuple[Ref, Ref]]:
        namespace, labels = item.namespace, item.labels
        for owner in item.owner_refs:
            if owner[0] not in ("Workload", "Node"):
                yield item.ref, owner
            revision = f"-{labels.text('pod-template-hash')}"
            if owner[0] == "ReplicaSet" and owner[2].endswith(revision):
                yield owner, ("Deployment", namespace, owner[2].removesuffix(revision))
        group = labels.text(keys.MEMBER_OF) or labels.text(keys.KUEUE_POD_GROUP)
        if group and item.kind == "Pod" and not item.owners:
            yield item.ref, (GROUP, namespace, group)

    def _named(self, text: str) -> Ref:
        kind, _, name = text.rpartition("/")
        if not name or "/" in kind or (not kind and "/" in text):
            raise InputError(f"expected NAME or KIND/NAME, found {text!r}")
        known = list(dict.fromkeys([*self._items, *self._children]))
        spelled = kind.lower().partition(".")[0]
        spelled = _SHORT_NAMES.get(spelled, spelled)
        of_kind = [ref for ref in known if not kind or spelled in (ref[0].lower(), f"{ref[0].lower()}s")]
        found = [ref for ref in of_kind if name in (ref[2], self._prefix(ref))]
        if not found and spelled in ("", "group", "groups"):
            found = self._spark_applications(name)
        # A part of a job often has the job's name.
        found = [ref for ref in found if not set(self._above(ref)[1:]) & set(found)] or found
        if len(namespaces := sorted({ref[1] for ref in found})) > 1:
            raise InputError(f"{name!r} is in {some(namespaces, 8)}; choose with -n")
        if len(found) > 1:
            choices = " or ".join(sorted(f"{ref[0].lower()}/{name}" for ref in found))
            raise InputError(f"{name!r} is ambiguous; say {choices}")
        if not found:
            jobs = {ref[2]: f"{ref[0].lower()}/{ref[2]}" for ref in known if not self._parents[ref]}
            near = [jobs[match] for match in get_close_matches(name, jobs, cutoff=0.7)]
            hint = f"; did you mean {some(near, 3)}?" if near else ""
            if not hint and kind and not of_kind:
                hint = "; a namespace is given with -n"
            what = f"{kind} {name!r}" if kind else f"job, pod or Workload {name!r}"
            scope = f"the namespace {self._namespace}" if self._namespace else "the files"
            raise NotFound(f"there is no {what} in {scope}{hint}")
        return found[0]

    def _spark_applications(self, name: str) -> list[Ref]:
        """In each namespace, the group of the latest run of that name."""
        label = re.sub(r"[^a-z0-9]+", "-", name.strip().lower())[:63].strip("-")  # as Spark makes it
        pods = [
            item
            for item in self._items.values()
            if item.kind == "Pod" and label and item.labels.text(_SPARK_NAME) == label
        ]
        pods.sort(key=lambda pod: (not pod.owners, pod.root["metadata"].timestamp("creationTimestamp") or 0))
        return list({pod.namespace: self._above(pod.ref)[-1] for pod in pods}.values())

    def _prefix(self, ref: Ref) -> str:
        """What stands for the name of a manifest that leaves it to be generated."""
        metadata = self._items[ref].root["metadata"] if ref in self._items else Fields(None)
        return "" if "name" in metadata else metadata.text("generateName")

    def _above(self, ref: Ref) -> list[Ref]:
        """The object and then its owners. A CronJob's Jobs are jobs of their own."""
        chain = [ref]
        while owners := [o for o in self._parents[chain[-1]] if o[0] != "CronJob" and o not in chain]:
            chain.append(min(owners, key=lambda owner: owner[0] == "Pod"))
        return chain

    def _below(self, ref: Ref) -> list[Ref]:
        found, frontier = {ref: None}, [ref]
        while frontier:
            children = [child for child in self._children.get(frontier.pop(), ()) if child not in found]
            found |= dict.fromkeys(children)
            frontier += children
        return list(found)

    def _workloads(self, ref: Ref) -> list[Ref]:
        """Those at or below the object, or that its pods name; or else those of its nearest owner."""
        below = self._below(ref)
        for pod in [self._items[member] for member in below if member[0] == "Pod" and member in self._items]:
            names = (pod.workload_name, *map(pod.labels.text, (_PREBUILT, keys.KUEUE_POD_GROUP)))
            below += [("Workload", pod.namespace, name) for name in names if name]
        nearby = (
            [("Workload", owner[1], minimum_name(owner[2]))]
            if owner[0] == GROUP
            else list(self._children[owner])
            for owner in self._above(ref)[1:]
        )
        for candidates in (below, *nearby):
            if found := [
                member for member in candidates if member[0] == "Workload" and member in self._items
            ]:
                return list(dict.fromkeys(found))
        return []
