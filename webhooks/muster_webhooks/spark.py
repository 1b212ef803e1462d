"""Make Kueue count all that a SparkApplication's pods request, without changing what Spark runs.

Kueue reads neither `cores`, the memory overhead, `sparkConf` nor the roles' templates. So each role is told
its pods' requests in an annotation, which Kueue copies to the Workload. There the rest is added outside the
containers, since Kueue replaces a Workload whose containers differ from its job's.
"""

from muster.api import keys
from muster.classify.executors import read_pairs
from muster.model.fields import Fields, Json
from muster.model.kinds import Path, Template, templates_of
from muster.model.kinds.spark import allocates_dynamically, mebibytes
from muster.model.quantity import format_amount
from muster.model.resources import PODS, Defaults, read_demand
from muster_webhooks.draft import Draft, lookup

KIND = "SparkApplication.sparkoperator.k8s.io"
_INSTANCES: Path = ("spec", "executor", "instances")
_INSTANCES_SETTING: Path = ("spec", "sparkConf", "spark.executor.instances")
_POD_LEVEL = ("cpu", "memory")
_READ_BY_KUEUE = ("instances", "gpu", "sidecars", "initContainers")


def declare(draft: Draft, old: Json | None) -> None:
    """For a SparkApplication that Kueue queues. Raises InputError if Kueue would count too little."""
    spec = draft.root["spec"]
    if allocates_dynamically(spec) and not (old and allocates_dynamically(Fields(old)["spec"])):
        raise spec.error(
            "",
            "Kueue would count only the first executors of dynamic allocation; turn that off, or give the "
            "application no queue, so that its pods are queued as they come",
        )
    if old:
        _follow_setting(draft, old)
    roles, stored = templates_of(draft.obj), templates_of(old) if old else []
    is_declared = any(keys.POD_REQUESTS in role.template["metadata"]["annotations"] for role in stored)
    if not is_declared and list(map(_size, roles)) == list(map(_size, stored)):
        return  # any change to its spec would start it again
    draft.put(_INSTANCES, roles[1].count)
    for role in roles:
        pairs = (f"{name}={format_amount(name, amount)}" for name, amount in _requests(role.template).items())
        draft.put((*role.path, "annotations", keys.POD_REQUESTS), ",".join(sorted(pairs)))
    if old and _seen_by_kueue(spec) == _seen_by_kueue(Fields(old)["spec"]):
        _refuse_growth(roles, stored)


def count(workload: Draft) -> None:
    """Raise the requests of a Workload's podSets to those that their annotations state."""
    for index, pod_set in enumerate(workload.root["spec"].each("podSets")):
        template = pod_set["template"]
        spec: Path = ("spec", "podSets", index, "template", "spec")
        stated = read_pairs(template["metadata"]["annotations"], keys.POD_REQUESTS)
        counted = _requests(template)
        for name in stated.raw:
            amount = stated.amount(name, name)
            if (missing := amount - counted.get(name, 0)) <= 0:
                continue
            if _needs_pod_level(template["spec"], name):
                workload.put((*spec, "resources", "requests", name), format_amount(name, amount))
            else:
                workload.put((*spec, "overhead", name), format_amount(name, missing))


def _needs_pod_level(spec: Fields, name: str) -> bool:
    """Overhead would add to what a LimitRange gives a container that states none, and hide a RuntimeClass's.

    Elsewhere it is preferred: Kueue v0.20, which states both for Spark, also compares pod-level requests.
    """
    stated = [name in container["resources"]["requests"] for container in spec.each("containers")]
    return name in _POD_LEVEL and all(stated[1:]) and (not all(stated) or "runtimeClassName" in spec)


def _requests(template: Fields) -> dict[str, int]:
    requests, _ = read_demand(template, Defaults(), template["spec"].resources("overhead"))
    return {name: amount for name, amount in requests.items() if name != PODS}


def _size(role: Template) -> tuple[int, dict[str, int]]:
    return role.count, _requests(role.template)


def _follow_setting(draft: Draft, old: Json) -> None:
    """The field overrides `sparkConf`, so one that only repeated the setting must change with it."""
    field, setting = lookup(old, _INSTANCES), lookup(old, _INSTANCES_SETTING)
    if draft.get(*_INSTANCES) == field and str(field) == setting != draft.get(*_INSTANCES_SETTING):
        draft.remove(_INSTANCES)


def _seen_by_kueue(spec: Fields) -> list[object]:
    """If any of these changes, Kueue makes a new Workload."""
    return [
        (mebibytes((role, "memory")), role.amount("coreRequest", "cpu"), *map(role.raw.get, _READ_BY_KUEUE))
        for role in (spec["driver"], spec["executor"])
    ]


def _refuse_growth(roles: list[Template], stored: list[Template]) -> None:
    for role, before in zip(roles, stored, strict=True):
        for name, amount in _requests(role.template).items():
            if amount > _requests(before.template).get(name, 0):
                raise role.template.error(
                    "",
                    f"its pods would request more {name}, and Kueue would not count that; change coreRequest "
                    "or memory as well, or delete the application and create it again",
                )
