"""Objects that make pods in a way that Muster cannot read, and that a plan therefore leaves out."""


def holds_containers(value: object) -> bool:
    """Whether there is a pod's spec anywhere inside."""
    if isinstance(value, dict):
        return isinstance(value.get("containers"), list) or any(map(holds_containers, value.values()))
    return isinstance(value, list) and any(map(holds_containers, value))
