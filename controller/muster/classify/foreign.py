"""Hard requests that only another scheduler reads. kube-scheduler would run the pod without them."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from muster.api import keys
from muster.classify.fractions import HAMI_RESOURCES, claim_for
from muster.classify.gpus import GPU_SHARES, gpu_claim, gpu_requested
from muster.classify.groups import DEFAULT_SCHEDULER
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster.model.kinds.metadata import metadata_of, pod_templates
from muster.model.wishes import required_topology


def _has_gpu(pod: Fields) -> bool:
    containers = pod["spec"].each("containers")
    return bool(gpu_claim(pod)) or any(gpu_requested(container["resources"]) for container in containers)


def _has_topology(pod: Fields) -> bool:
    return bool(required_topology(pod["metadata"]["annotations"]).keys() - {keys.SPREAD_REQUIRED_TOPOLOGY})


def _selects_nodes(pod: Fields) -> bool:
    spec = pod["spec"]
    affinity = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return "nvidia.com/gpu." in str([list(spec["nodeSelector"].raw), affinity.raw])


@dataclass(frozen=True, slots=True)
class _Request:
    what: str
    remedy: str
    is_restated: Callable[[Fields], bool] = lambda _: False
    """Whether the pod also asks for it in a way that counts."""


@dataclass(frozen=True, slots=True)
class _Marker:
    reader: str
    request: _Request
    hard: str = r"[^0]|0\.0*[1-9]"
    """Matches the start of the values that require something."""
    claimed_by: str = ""
    """A scheduler whose own webhook, which runs after Muster's, takes the pods that name none."""


_SHARE = _Request(
    "a share of a GPU", "request a whole GPU, a MIG profile or a time slice under resources.limits", _has_gpu
)
_MODEL = _Request("certain GPUs", "select nodes by a label such as nvidia.com/gpu.product", _selects_nodes)
_DOMAIN = _Request(
    "one topology domain", f"name a node label in {keys.GANG_REQUIRED_TOPOLOGY}", _has_topology
)
_SLICES = _Request("a topology domain for each segment", f"use {keys.SLICE_TOPOLOGY}", _has_topology)
_NUMA = _Request("NUMA alignment", "remove it, and select nodes whose kubelet has that topology policy")
_WITHOUT_SHARES = ("volcano", "yunikorn")  # other schedulers that do not read GPU_SHARES either
_HAMI = _Marker("HAMi", _SHARE)
MARKERS = {
    **dict.fromkeys(GPU_SHARES, _Marker("KAI or Run:ai", _SHARE)),
    "kai.scheduler/topology-required-placement": _Marker("KAI or Run:ai", _DOMAIN),
    "kai.scheduler/segment-topology-required-placement": _Marker("KAI or Run:ai", _SLICES),
    "volcano.sh/network-topology-mode": _Marker("Volcano", _DOMAIN, "hard"),
    "volcano.sh/numa-topology-policy": _Marker("Volcano", _NUMA, "single-numa-node|restricted"),
    "gang.scheduling.koordinator.sh/network-topology-spec": _Marker("Koordinator", _DOMAIN, ".*MustGather"),
    "scheduling.kubenexus.io/require-clique": _Marker("KubeNexus", _DOMAIN, "true"),
    "scheduling.kubenexus.io/numa-policy": _Marker("KubeNexus", _NUMA, "single-numa-node"),
    "scheduling.kubenexus.io/vram-request": _Marker("KubeNexus", _MODEL),
    **{
        f"nvidia.com/{name}": _Marker("HAMi", _MODEL, ".", claimed_by="hami-scheduler")
        for name in ("use-gputype", "nouse-gputype", "use-gpuuuid", "nouse-gpuuuid")
    },
}


def check_honoured(obj: Json, old: Json | None = None, redirected: Collection[str] = ()) -> None:
    """Raises InputError if pods would go to the default scheduler with such a request, unless `old` had it.

    `redirected` are the schedulers whose pods the object's rule sends to the default one.
    """
    found = dict(_unhonoured(obj, redirected))
    stored = dict(_unhonoured(old, redirected)) if found and old else {}
    for request, error in found.items():
        if request not in stored:
            raise error


def left_to_scheduler(pod: Fields) -> str:
    """Why the scheduler that a pod template names must choose its node. Empty if Muster may."""
    scheduler, notes = scheduler_of(pod), pod["metadata"]["annotations"]
    for key in GPU_SHARES if scheduler != DEFAULT_SCHEDULER else ():
        if _requires(notes, key) and not _has_gpu(pod):
            return f"only its scheduler {scheduler} knows which nodes have room for its {key}"
    for _, key in _hami_shares(pod):  # HAMi's webhook names its scheduler only on the pods
        return f"only HAMi knows which nodes have room for its {key}"
    return ""


def _hami_shares(pod: Fields) -> Iterator[tuple[Fields, str]]:
    for container in pod["spec"].each("containers"):
        for fields in (container["resources"]["limits"], container["resources"]["requests"]):
            yield from ((fields, key) for key in HAMI_RESOURCES if re.match(_HAMI.hard, fields.text(key)))


def check_pod_group(pod_group: Fields, pod: Fields) -> None:
    """The same for the PodGroup that a pod of a group names. Volcano takes `hard` if no mode is given."""
    topology = pod_group["spec"]["networkTopology"]
    if topology and topology.text("mode", "hard") == "hard" and not _has_topology(pod):
        raise topology.error("", _message(_Marker("Volcano", _DOMAIN)))
    _check_kubernetes_rules(pod_group["spec"], pod)
    for key in MARKERS:
        notes = pod_group["metadata"]["annotations"]
        if _requires(notes, key) and not MARKERS[key].request.is_restated(pod):
            raise notes.error(key, _message(MARKERS[key]))


def _check_kubernetes_rules(spec: Fields, pod: Fields) -> None:
    """kube-scheduler does not know of the PodGroup of a pod that Muster queues itself."""
    level = pod["metadata"]["annotations"].text(keys.GANG_REQUIRED_TOPOLOGY)
    for constraint in spec["schedulingConstraints"].each("topology"):
        if (key := constraint.text("key")) != level:
            raise constraint.error("key", f"annotate its pods with {keys.GANG_REQUIRED_TOPOLOGY}={key} too")
    if spec.each("resourceClaims"):
        raise spec.error(
            "resourceClaims", "its pods would not share these; name one ResourceClaim in each pod"
        )
    if spec.text("parentCompositePodGroupName"):
        raise spec.error(
            "parentCompositePodGroupName", "its groups would start one by one; make them one PodGroup"
        )


def _unhonoured(obj: Json, redirected: Collection[str]) -> Iterator[tuple[str, InputError]]:
    for metadata in metadata_of(obj):
        for fields, key in metadata.entries():
            marker = MARKERS.get(key)
            if not (marker and _requires(fields, key) and marker.claimed_by in ("", *redirected)):
                continue
            if key in GPU_SHARES and fields is metadata.labels:  # an everyday name for a label
                continue
            pods = [template.template for template in metadata.templates]
            unaware = (DEFAULT_SCHEDULER, *redirected, *(_WITHOUT_SHARES if key in GPU_SHARES else ()))
            ours = [pod for pod in pods if scheduler_of(pod) in unaware]
            if ours and not any(map(marker.request.is_restated, ours)):
                yield (
                    key,
                    fields.error(key, _message(marker, claim_for(fields, key) if key in GPU_SHARES else "")),
                )
    for pod in (template.template for template in pod_templates(obj)):
        if scheduler_of(pod) in (DEFAULT_SCHEDULER, *redirected):
            for fields, key in _hami_shares(pod):
                yield key, fields.error(key, _message(_HAMI, claim_for(fields, key)))


def _requires(fields: Fields, key: str) -> bool:
    return bool(re.match(MARKERS[key].hard, fields.text(key).strip(), re.DOTALL))


def scheduler_of(pod: Fields) -> str:
    return pod["spec"].text("schedulerName") or DEFAULT_SCHEDULER


def _message(marker: _Marker, instead: str = "") -> str:
    request = marker.request
    return (
        f"asks for {request.what}, which only {marker.reader} reads, but the pods would go to another "
        f"scheduler; {request.remedy}, or name that scheduler in schedulerName and not in redirectSchedulers"
    ) + (instead and f". Or {instead}")
