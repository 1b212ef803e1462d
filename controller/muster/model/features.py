"""The kubelet features that a pod needs, and that kube-scheduler's NodeDeclaredFeatures filter looks for.

An API server takes such a pod only if the filter is on, so the version of Kubernetes need not be known.
"""

from collections.abc import Callable, Iterator

from muster.model.fields import Fields


def _of_containers(spec: Fields, field: str) -> Iterator[Fields]:
    for container in (*spec.each("containers"), *spec.each("initContainers")):
        yield from container.each(field)


def _restarts_all(spec: Fields) -> bool:
    return any(
        rule.text("action") == "RestartAllContainers" for rule in _of_containers(spec, "restartPolicyRules")
    )


def _has_host_network_and_own_users(spec: Fields) -> bool:
    return "hostUsers" in spec and not spec.flag("hostUsers") and spec.flag("hostNetwork")


def _has_mount_options(spec: Fields) -> bool:
    return any(mount.texts("bindMountOptions") for mount in _of_containers(spec, "volumeMounts"))


_IS_NEEDED: dict[str, Callable[[Fields], bool]] = {
    "RestartAllContainersOnContainerExits": _restarts_all,
    "UserNamespacesHostNetworkSupport": _has_host_network_and_own_users,
    "VolumeBindMountOptions": _has_mount_options,
}
FEATURES = tuple(_IS_NEEDED)


def needed_features(spec: Fields) -> tuple[str, ...]:
    return tuple(name for name, is_needed in _IS_NEEDED.items() if is_needed(spec))


def declared_features(status: Fields) -> tuple[str, ...]:
    """Of those that a node declares, the ones that a pod can need."""
    declared = status.texts("declaredFeatures")
    return tuple(name for name in FEATURES if name in declared)
