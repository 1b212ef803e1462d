"""Brings a gang's predicted shapes into line with its plan, and with the pods that have really come."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from muster.api.placement import PlacementSpec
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
    return _reshaped(
        gang, observed, lambda name, shape: replace(shape, requests=largest(shape.requests, observed[name]))
    )


def confined(gang: Gang, spec: PlacementSpec) -> Gang:
    """The gang as it is once Kueue has merged the plan's nodeSelectors into its pods."""
    selectors = {each.name: each.node_selector for each in spec.pod_sets}
    narrowed = _reshaped(gang, selectors, lambda name, shape: shape.narrowed(selectors[name], "its plan"))
    return replace(narrowed, workload_class=spec.workload_class)


def reselected(gang: Gang, spec: PlacementSpec, kept: Mapping[str, Mapping[str, str]]) -> Gang:
    """A confined gang as its new pods will be, with only the `kept` part of the plan's nodeSelectors."""
    chosen = {pod_set.name: pod_set.node_selector for pod_set in spec.pod_sets}

    def change(name: str, shape: PodShape) -> PodShape:
        own = {key: value for key, value in shape.node_selector.items() if key not in chosen[name]}
        selector = FrozenMap({**kept.get(name, {}), **own})
        return shape if selector == shape.node_selector else replace(shape, node_selector=selector)

    return _reshaped(gang, chosen, change)


def with_real_pods(
    gang: Gang, real: Mapping[Slot, PodShape], expected: Collection[Slot], node_pods: NodePods
) -> Gang:
    """The gang with the shapes of real pods in their slots.

    An `expected` slot that was predicted to be like one of those takes its shape too: some predicted labels
    are stand-ins, which a real pod's rules would take for a stranger's.
    """
    shapes = {each.name: list(each.shapes) for each in gang.pod_sets}
    read = {
        requirement.key
        for shape in (*real.values(), *(each.shapes[0] for each in gang.pod_sets if each.shapes))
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
        if shape.claims == shapes[name][rank].claims:
            successors[id(shapes[name][rank])] = shape
        shapes[name][rank] = shape
    predicted = {each.name: each.shapes for each in gang.pod_sets}
    for name, rank in expected:
        shapes[name][rank] = successors.get(id(predicted[name][rank]), shapes[name][rank])
    return with_shapes(gang, {name: tuple(each) for name, each in shapes.items()})


def _reshaped(gang: Gang, names: Collection[str], change: Callable[[str, PodShape], PodShape]) -> Gang:
    """Ranks that shared one shape object still do, which the solver and the verifier rely on for speed."""
    shapes = {}
    for pod_set in gang.pod_sets:
        if pod_set.name in names:
            distinct = {id(shape): shape for shape in pod_set.shapes}
            changed = {key: change(pod_set.name, shape) for key, shape in distinct.items()}
            shapes[pod_set.name] = tuple(changed[id(shape)] for shape in pod_set.shapes)
    return with_shapes(gang, shapes)
