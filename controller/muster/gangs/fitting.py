"""Brings a gang's predicted shapes into line with its plan, and with the pods that have really come."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from muster.gangs.build import with_shapes
from muster.model.frozen import FrozenMap, Resources
from muster.model.gang import Gang, Slot
from muster.model.node_pods import NodePods
from muster.model.resources import PODS, largest
from muster.model.shape import PodShape


def outgrows(real: PodShape, predicted: PodShape) -> Resources:
    """The real pod's requests if any is larger than predicted, else nothing."""
    larger = any(amount > predicted.requests.get(name, 0) for name, amount in real.requests.items())
    return FrozenMap({name: amount for name, amount in real.requests.items() if larger and name != PODS})


def grown(gang: Gang, observed: Mapping[str, Resources]) -> Gang:
    """The gang with no pod smaller than the largest that its podSet has shown."""
    for name, requests in observed.items():
        gang = gang.reshaped(partial(_at_least, requests), [name])
    return gang


def confined(gang: Gang, selectors: Mapping[str, Mapping[str, str]]) -> Gang:
    """The gang as it is once these nodeSelectors, by podSet, are merged into its pods."""
    for name, selector in selectors.items():
        gang = gang.reshaped(partial(_narrowed, selector), [name])
    return gang


def with_real_pods(
    gang: Gang, real: Mapping[Slot, PodShape], expected: Collection[Slot], node_pods: NodePods
) -> Gang:
    """The gang with the shapes of real pods in their slots.

    An `expected` slot that was predicted to be like one of those takes its shape too: some predicted labels
    are stand-ins, which a real pod's rules would take for a stranger's.
    """
    shapes = {pod_set.name: list(pod_set.shapes) for pod_set in gang.pod_sets}
    read = {
        requirement.key
        for shape in (*real.values(), *(pod_set.shapes[0] for pod_set in gang.pod_sets if pod_set.shapes))
        for query in shape.queries()
        for requirement in query.selector.requirements
    }
    alike: dict[object, PodShape] = {}
    successors: dict[int, PodShape] = {}
    for (name, rank), shape in real.items():
        # The solver's work grows with the number of shapes, so labels that no rule reads tell none apart.
        telling = FrozenMap({key: value for key, value in shape.labels.items() if key in read})
        repelled_by = frozenset(term for term, _ in node_pods.repelling(shape))
        shape = alike.setdefault((name, replace(shape, labels=telling), repelled_by), shape)
        if _mounts(shape) == _mounts(shapes[name][rank]):
            successors[id(shapes[name][rank])] = shape
        shapes[name][rank] = shape
    predicted = {pod_set.name: pod_set.shapes for pod_set in gang.pod_sets}
    for name, rank in expected:
        shapes[name][rank] = successors.get(id(predicted[name][rank]), shapes[name][rank])
    return with_shapes(gang, {name: tuple(own) for name, own in shapes.items()})


def with_claims_of(gang: Gang, pinned: Mapping[Slot, PodShape]) -> Gang:
    """The gang with the ephemeral claims of these pods, which get their volumes before they are bound."""
    if not (mounting := {slot: shape for slot, shape in pinned.items() if shape.claim_templates}):
        return gang
    shapes = {pod_set.name: list(pod_set.shapes) for pod_set in gang.pod_sets}
    for (name, rank), real in mounting.items():
        shapes[name][rank] = replace(shapes[name][rank], claim_templates=real.claim_templates)
    return with_shapes(gang, {name: tuple(own) for name, own in shapes.items()})


def _mounts(shape: PodShape) -> object:
    return shape.claims, [name for name, _ in shape.claim_templates if name]


def _narrowed(selector: Mapping[str, str], shape: PodShape) -> PodShape:
    return shape.narrowed(selector, "its plan")


def _at_least(requests: Resources, shape: PodShape) -> PodShape:
    return replace(shape, requests=largest(shape.requests, requests))
