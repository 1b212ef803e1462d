"""The pods that Spark makes of a SparkApplication. A field overrides the same setting in `sparkConf`."""

import re
from typing import Any

from muster.model.fields import Fields
from muster.model.kinds.template import Place, Template

_JAVA_SIZE = re.compile(r"([0-9]{1,15})([kmgtp]?)(i?b?)")
JVM_OVERHEAD, OTHER_OVERHEAD = 0.1, 0.4
_LEAST_OVERHEAD_MIB = 384
_POD_FIELDS = ("affinity", "priorityClassName", "hostNetwork", "schedulerName")
_POD_SETTING = re.compile(
    r"spark\.((driver|executor)\.(cores|instances|memory|(minM|m)emoryOverhead|memoryOverheadFactor"
    r"|pyspark\.memory|resource\.[^.]+\.(amount|vendor))|memory\.offHeap\.(enabled|size)"
    r"|kubernetes\.(memoryOverheadFactor|(driver|executor)\.request\.cores"
    r"|((driver|executor)\.)?node\.selector\..+)|dynamicAllocation\.enabled)"
)

Setting = tuple[Fields, str]
"""A mapping and a key in it."""


def spark_roles(application: Place) -> list[Template]:
    """The driver and the executors that a SparkApplication starts with."""
    spec = application.fields
    instances = _first((spec["executor"], "instances"), (spec["sparkConf"], "spark.executor.instances"))
    executors = _whole(instances, 0 if allocates_dynamically(spec) else 1)
    return [
        application[role].make_up(role, count, _pod(spec, role))
        for role, count in (("driver", 1), ("executor", executors))
    ]


def allocates_dynamically(spec: Fields) -> bool:
    return spec["dynamicAllocation"].flag("enabled") or _is_on(spec, "spark.dynamicAllocation.enabled")


def is_pod_setting(key: str) -> bool:
    """Whether this key of `sparkConf` bears on the number of pods, their requests or their nodes."""
    return bool(_POD_SETTING.fullmatch(key))


def settings_under(settings: Fields, family: str) -> dict[str, str]:
    """The pairs that settings such as `spark.kubernetes.FAMILY.KEY` give."""
    prefix = f"spark.kubernetes.{family}."
    named = (key for key in map(str, settings.raw) if key.startswith(prefix))
    return {key.removeprefix(prefix): settings.text(key) for key in named}


def overhead_of(heap: int, factor: float, least: int = _LEAST_OVERHEAD_MIB) -> int:
    """What Spark adds to a heap unless it is told how much, in MiB."""
    return max(least, int(heap * factor))


def mebibytes(setting: Setting, default: int = 0, *, bare_unit: str = "m") -> int:
    """A size as Java writes it."""
    fields, key = setting
    if not (text := fields.text(key)):
        return default
    match = _JAVA_SIZE.fullmatch(text.strip().lower())
    if match is None:
        raise fields.error(key, f"{text[:60]!r} is not a size like 512m or 4g")
    number, unit, suffix = match.groups()
    power = "bkmgtp".index(unit or ("b" if suffix else bare_unit))
    return int(number) * (1 << 10 * power) >> 20


def _pod(spec: Fields, name: str) -> dict[str, Any]:
    role = spec[name]
    base = role["template"]
    # Spark takes over the container of this name, or else the first.
    own = base["spec"].each("containers") or [Fields(None)]
    first, *others = sorted(own, key=lambda container: container.text("name") != f"spark-kubernetes-{name}")
    main = {
        "name": name,
        "image": role.text("image", spec.text("image")),
        "resources": _resources(spec, name, first["resources"]),
    }
    scheduler = spec.text("batchScheduler")
    tolerations = [each.raw for holder in (base["spec"], role) for each in holder.each("tolerations")]
    return {
        "metadata": {
            "labels": {**base["metadata"].labels("labels"), **role.labels("labels"), "spark-role": name},
            "annotations": {**base["metadata"].labels("annotations"), **role.labels("annotations")},
        },
        "spec": {
            **base["spec"].raw,
            **{key: role.raw[key] for key in _POD_FIELDS if key in role},
            **({"schedulerName": scheduler} if scheduler else {}),
            **({"tolerations": tolerations} if tolerations else {}),
            "nodeSelector": {
                **base["spec"].labels("nodeSelector"),
                **settings_under(spec["sparkConf"], "node.selector"),
                **spec.labels("nodeSelector"),
                **settings_under(spec["sparkConf"], f"{name}.node.selector"),
                **role.labels("nodeSelector"),
            },
            "initContainers": _by_name(*base["spec"].each("initContainers"), *role.each("initContainers")),
            "containers": [main, *_by_name(*others, *role.each("sidecars"))],
            "restartPolicy": "Never",
        },
    }


def _by_name(*containers: Fields) -> list[object]:
    """The operator adds no container that the template has already."""
    unique = {
        (container.text("name"), container.text("image")): container.raw for container in reversed(containers)
    }
    return list(reversed(unique.values()))


def _resources(spec: Fields, name: str, in_template: Fields) -> dict[str, Any]:
    role, settings = spec[name], spec["sparkConf"]
    request = _first((role, "coreRequest"), (settings, f"spark.kubernetes.{name}.request.cores"))
    cores = _first((role, "cores"), (settings, f"spark.{name}.cores"))
    cpu = request[0].text(request[1]) or str(_whole(cores, 1))
    return {
        "requests": {**in_template["requests"].raw, "cpu": cpu, "memory": f"{_memory(spec, name)}Mi"},
        "limits": {**in_template["limits"].raw, **_devices(spec, name)},
    }


def _memory(spec: Fields, name: str) -> int:
    role, settings = spec[name], spec["sparkConf"]
    heap = mebibytes(_first((role, "memory"), (settings, f"spark.{name}.memory")), 1024)
    least = mebibytes((settings, f"spark.{name}.minMemoryOverhead"), _LEAST_OVERHEAD_MIB)
    stated = _first((role, "memoryOverhead"), (settings, f"spark.{name}.memoryOverhead"))
    total = heap + mebibytes(stated, overhead_of(heap, _overhead_factor(spec, name), least))
    if name == "executor" and _is_on(spec, "spark.memory.offHeap.enabled"):
        total += mebibytes((settings, "spark.memory.offHeap.size"), bare_unit="b")
    if name == "executor" and _language(spec) == "Python":
        total += mebibytes((settings, "spark.executor.pyspark.memory"))
    return total


def _overhead_factor(spec: Fields, name: str) -> float:
    settings = spec["sparkConf"]
    fields, key = _first(  # the operator passes this one field before sparkConf
        (settings, f"spark.{name}.memoryOverheadFactor"),
        (settings, "spark.kubernetes.memoryOverheadFactor"),
        (spec, "memoryOverheadFactor"),
    )
    if not (text := fields.text(key).strip()):
        return OTHER_OVERHEAD if _language(spec) in ("Python", "R") else JVM_OVERHEAD
    if not re.fullmatch(r"[0-9]{0,3}\.?[0-9]{1,20}", text):
        raise fields.error(key, f"{text[:60]!r} is not a number like 0.1")
    return float(text)


def _language(spec: Fields) -> str:
    """spark-submit goes by the file's name."""
    suffix = spec.text("mainApplicationFile").rpartition(".")[2]
    return {"py": "Python", "R": "R", "r": "R", "jar": "Java"}.get(suffix, spec.text("type"))


def _devices(spec: Fields, name: str) -> dict[str, str]:
    settings, gpu, found = spec["sparkConf"], spec[name]["gpu"], {}
    for key in map(str, settings.raw):
        amount = re.fullmatch(rf"(spark\.{name}\.resource\.([^.]+))\.amount", key)
        if amount and (vendor := settings.text(f"{amount[1]}.vendor")):  # Spark fails without one
            found[f"{vendor}/{amount[2]}"] = str(_whole((settings, key), 0))
    if gpu.integer("quantity"):
        found[gpu.required_text("name")] = str(gpu.integer("quantity"))
    return found


def _first(*settings: Setting) -> Setting:
    """The first that is set, if any is."""
    return next(((fields, key) for fields, key in settings if fields.text(key)), settings[0])


def _whole(setting: Setting, default: int) -> int:
    fields, key = setting
    text = fields.text(key).strip() or str(default)
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise fields.error(key, f"expected a whole number, found {text[:60]!r}")
    return int(text)


def _is_on(spec: Fields, key: str) -> bool:
    return spec["sparkConf"].text(key).strip().lower() == "true"
