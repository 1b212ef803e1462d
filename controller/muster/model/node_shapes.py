"""A PlacementPolicy's node shapes, as nodes."""

from muster.api.placement_policy import PlacementPolicySpec
from muster.model.features import FEATURES
from muster.model.fields import Fields
from muster.model.node import Node, read_node


def read_policy(policy: Fields) -> PlacementPolicySpec:
    """The spec of a PlacementPolicy object, with its quantities checked too."""
    spec = policy["spec"].parse(PlacementPolicySpec)
    for shape in policy["spec"]["provisioning"].each("shapes"):
        shape.resources("allocatable")
    return spec


def node_shapes(policy: PlacementPolicySpec) -> tuple[Node, ...]:
    """Each is named after its shape."""
    return tuple(
        read_node(
            Fields(
                {
                    "metadata": {"name": shape.name, "labels": shape.labels},
                    "spec": {"taints": [taint.to_json() for taint in shape.taints]},
                    "status": {"allocatable": shape.allocatable, "declaredFeatures": list(FEATURES)},
                }
            )
        )
        for shape in policy.provisioning.shapes
    )
