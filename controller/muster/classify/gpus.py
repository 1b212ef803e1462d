"""Whether a workload needs a GPU."""

import re
from collections.abc import Iterator

from muster.classify.subject import Inference, Subject
from muster.model.fields import Fields

_GPU_RESOURCE = re.compile(
    r"[^/]+/(v?gpu([.-].+)?|mig-.+)|gpu\.intel\.com/.+|aliyun\.com/gpu-.+",
)
_IN_PATCH = re.compile(r"""([\w./-]+)["']?\s*:\s*["']?([^\s"',}]*)""")  # in YAML or JSON
_SPARK_GPUS = ("spark.driver.resource.gpu.amount", "spark.executor.resource.gpu.amount")
_ZERO = re.compile(r"(0+\.?0*[a-zA-Z]{0,2})?")
GPU_SHARES = ("gpu-fraction", "gpu-memory")  # KAI's annotations
_GPU_WORDS = frozenset(("gpu", "gpus", "mig"))


def find_gpu(subject: Subject) -> Inference[bool]:
    reason = next(_evidence(subject), None)
    return Inference(reason is not None, reason or "it requests none")


def gpu_requested(resources: Fields) -> str:
    """The GPU resource among a container's requests and limits, if any."""
    for amounts in (resources["limits"], resources["requests"]):
        for name in map(str, amounts.raw):
            if _GPU_RESOURCE.fullmatch(name) and _is_some(amounts.text(name)):
                return name
    return ""


def gpu_claim(pod: Fields) -> str:
    """A claim that is for a GPU, if any. The device class is in another object, so only names can tell."""
    claims = pod["spec"].each("resourceClaims")
    names = (
        claim.text(key)
        for claim in claims
        for key in ("name", "resourceClaimName", "resourceClaimTemplateName")
    )
    return next((name for name in names if _GPU_WORDS.intersection(re.split(r"[^a-z]+", name))), "")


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
