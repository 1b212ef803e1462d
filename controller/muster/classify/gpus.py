"""Whether a workload needs a GPU."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from muster.classify.subject import Inference, Subject
from muster.model.dra.claims import read_claim_sources, read_device_claim, read_selectors, requests_in
from muster.model.errors import InputError
from muster.model.fields import Fields

_GPU_RESOURCE = re.compile(
    r"[^/]+/(v?gpu([.-].+)?|mig-.+)|gpu\.intel\.com/.+|aliyun\.com/gpu-.+",
)
_IN_PATCH = re.compile(r"""([\w./-]+)["']?\s*:\s*["']?([^\s"',}]*)""")  # in YAML or JSON
_DRIVER = re.compile(r"""device\.driver\s*==\s*["']([\w.-]+)""")
_SPARK_GPUS = ("spark.driver.resource.gpu.amount", "spark.executor.resource.gpu.amount")
_ZERO = re.compile(r"(0+\.?0*[a-zA-Z]{0,2})?")
GPU_SHARES = ("gpu-fraction", "gpu-memory")  # KAI's annotations
_GPU_WORDS = frozenset(("gpu", "gpus", "mig"))

Lookup = Callable[[str, str], Fields]
"""Gives an object that a workload refers to, by kind and name; empty if it is not known."""


def find_gpu(subject: Subject, lookup: Lookup | None = None) -> Inference[bool]:
    reason = next(_evidence(subject), None)
    if lookup and not reason:
        with suppress(InputError):  # a claim of a newer form is no reason to refuse its job
            reason = next(_in_claims(subject, lookup), None)
    return Inference(reason is not None, reason or "it requests none")


def gpu_requested(resources: Fields) -> str:
    """The GPU resource among a container's requests and limits, if any."""
    for amounts in (resources["limits"], resources["requests"]):
        for name in map(str, amounts.raw):
            if _GPU_RESOURCE.fullmatch(name) and _is_some(amounts.text(name)):
                return name
    return ""


def gpu_claim(pod: Fields) -> str:
    """A claim that is for a GPU by its name, if any."""
    claims = pod["spec"].each("resourceClaims")
    names = (
        claim.text(key)
        for claim in claims
        for key in ("name", "resourceClaimName", "resourceClaimTemplateName")
    )
    return next((name for name in names if _speaks_of_gpus(name)), "")


def _speaks_of_gpus(text: str) -> bool:
    return not _GPU_WORDS.isdisjoint(re.split(r"[^a-z]+", text))


def _in_claims(subject: Subject, lookup: Lookup) -> Iterator[str]:
    """A DeviceClass is of GPUs by its name, its extended resource, or the driver that it selects."""
    for source in dict.fromkeys(one for pod in subject.pods for one in read_claim_sources(pod["spec"])):
        spec = lookup(*source)["spec"]
        for request in requests_in((read_device_claim(spec["spec"] or spec),)):
            name = request.device_class
            found = Fields(None) if _speaks_of_gpus(name) else lookup("DeviceClass", name)["spec"]
            drivers = _DRIVER.findall(" ".join(read_selectors(found)))
            if any(map(_speaks_of_gpus, (name, found.text("extendedResourceName"), *drivers))):
                yield f"its {source} asks for DeviceClass {name}"


def _is_some(quantity: str) -> bool:
    """Read as text, since workflow kinds put a variable here."""
    return not _ZERO.fullmatch(quantity)


def _in_settings(subject: Subject) -> Iterator[str]:
    if "Spark" in subject.kind:
        settings = (subject.spec["template"] or subject.spec)["sparkConf"]
        yield from (f"it sets {key}" for key in _SPARK_GPUS if _is_some(settings.text(key)))
    for part in subject.parts() if subject.kind.endswith(".argoproj.io") else ():
        for line in re.split(r"[{,\n]", str(part.get("podSpecPatch") or "")):
            found = _IN_PATCH.search(line[:200])
            if found and _GPU_RESOURCE.fullmatch(found[1]) and (not found[2] or _is_some(found[2])):
                yield f"its podSpecPatch requests {found[1]}"


def _evidence(subject: Subject) -> Iterator[str]:
    yield from (f"it requests {name}" for name in map(gpu_requested, _resource_blocks(subject)) if name)
    yield from _in_settings(subject)
    for pod in subject.pods:
        yield from (
            f"it has the annotation {key}" for key in GPU_SHARES if key in pod["metadata"]["annotations"]
        )
        if name := gpu_claim(pod):
            yield f"it has the resource claim {name}"


def _resource_blocks(subject: Subject) -> list[Fields]:
    if not subject.templates:
        blocks = (part.get(key) for part in subject.parts() for key in ("resources", "computeResources"))
        return [Fields(block) for block in blocks if isinstance(block, dict)]
    first = (container for pod in subject.pods for container in pod["spec"].each("initContainers"))
    return [container["resources"] for container in (*subject.containers, *first)]
