"""The shapes that are offered to the gangs of a policy that lists none."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, product

from muster.api import keys
from muster.api.provisioning import NodeShape, ShapeTaint
from muster.gangs import required
from muster.model.frozen import Labels
from muster.model.gang import Gang
from muster.model.levels import Levels
from muster.model.quantity import format_amount
from muster.model.resources import PODS, accelerators_in, is_accelerator
from muster.model.selectors import Requirement
from muster.model.shape import PodShape
from muster.provisioning.node_pools import CAPACITY_TYPE, OF_PROVIDERS, WELL_KNOWN, NodePool
from muster.provisioning.nodes import OfferedShape
from muster.provisioning.objects import digest
from muster.provisioning.seen_shapes import SeenShape, as_shape_taints, name_of

_MOST_SHAPES, _MOST_FOR_ONE_POD, _MOST_NODES = 32, 4, 1000
# No price is known. These are roughly in the ratios that clouds ask, in cores.
_COST_OF_A_GIBIBYTE, _COST_OF_AN_ACCELERATOR = 0.125, 40
_UNSEEN_MARKUP = 2

_Values = Callable[[str, Sequence[Requirement]], Iterable[str]]
"""Gives the values that a new node's label could have, from its key and a pod's rules on it."""


def on_offer(
    seen: Collection[SeenShape],
    pools: Mapping[str, NodePool],
    gangs: Collection[Gang],
    levels: Levels,
    ordered: Collection[NodeShape],
) -> list[NodeShape]:
    """The seen shapes, the same with the further labels that pods select, and nodes for one pod.

    The `ordered` shapes stay on offer, with the resources that their nodes are awaited with.
    """
    pods = list(dict.fromkeys(pod for gang in gangs for pod in _pods_of(gang)))
    made = [shape for shape in seen if shape.is_made(pools)]
    # An autoscaler refuses a pod for any resource that it does not expect of a new node.
    needed = {"cpu", "memory", PODS}.union(*(pod.requests for pod in pods), *(s.allocatable for s in ordered))

    def offered(shape: SeenShape, labels: Mapping[str, str]) -> NodeShape:
        pool = pools.get(labels.get(keys.NODE_POOL, ""))
        amounts = {key: n for key, n in shape.allocatable.items() if key in needed or is_accelerator(key)}
        taints = as_shape_taints(pool.taints) if pool else shape.taints
        return _shape(name_of(labels), amounts, labels, taints, pool)

    selected = (
        offered(shape, own) for pod in pods for shape in made for own in _selected(pod, shape, levels)
    )
    shapes = [
        *ordered,
        *(offered(shape, shape.labels) for shape in made),
        *_distinct(selected)[:_MOST_SHAPES],
        *_distinct(_for_one_pod(seen, pools, gangs))[:_MOST_SHAPES],
    ]
    return _distinct(shapes)


def _pods_of(gang: Gang) -> Iterator[PodShape]:
    """Without their own labels, so that those of like jobs are equal."""
    return (replace(pod, namespace="", labels=Labels()) for pod in gang.open_shapes())


def _distinct(shapes: Iterable[NodeShape]) -> list[NodeShape]:
    return list({shape.name: shape for shape in shapes}.values())


def _selected(pod: PodShape, shape: SeenShape, levels: Levels) -> Iterator[dict[str, str]]:
    """Its labels with others that its nodes have had, if the pod needs those. A rack cannot be ordered."""

    def suits(labels: Mapping[str, str]) -> bool:
        return all(rule.matches("", labels) for rule in pod.own_rules)

    def values(key: str, _: Sequence[Requirement]) -> Iterable[str]:
        return () if key in levels else shape.other_labels.get(key, ())

    if all(n <= shape.allocatable.get(key, 0) for key, n in pod.requests.items()) and not suits(shape.labels):
        yield from islice(filter(suits, _labels_for(pod, (), shape.labels, values)), _MOST_FOR_ONE_POD)


def _for_one_pod(
    seen: Collection[SeenShape], pools: Mapping[str, NodePool], gangs: Iterable[Gang]
) -> Iterator[NodeShape]:
    """A NodePool does not say how large its nodes are. So it also offers, dearly, a node for any one pod."""
    pods = ((pod, tuple(required.levels_of(gang))) for gang in gangs for pod in _pods_of(gang))
    for (pod, levels), (name, pool) in product(dict.fromkeys(pods), pools.items()):
        if pod.claim_sources:
            continue
        domains = [
            *levels,
            *(term.key for term in pod.affinity),
            *(one.key for one in pod.spread if one.hard),
        ]
        is_shared = not (pod.ports or pod.anti_affinity or set(domains) - set(WELL_KNOWN))
        taints = as_shape_taints(pool.taints)
        for labels in islice(_labels_for(pod, domains, pool.labels, _made_by(pool, seen)), _MOST_FOR_ONE_POD):
            mark = digest(sorted(pod.requests.items()), sorted(labels.items()), is_shared)[:6]
            shape = _shape(
                f"{name[:40]}-for-one-pod-{mark}", pod.requests, labels, taints, pool, is_shared=is_shared
            )
            yield shape.model_copy(update={"cost": _UNSEEN_MARKUP * shape.cost})


def _made_by(pool: NodePool, seen: Collection[SeenShape]) -> _Values:
    """Those that the pod or the pool names. If the pod needs some value, else those of seen nodes."""

    def values(key: str, of_pod: Sequence[Requirement]) -> Iterable[str]:
        rules = [*of_pod, *(rule for rule in pool.requirements if rule.key == key)]
        named = [value for rule in rules if rule.operator == "In" for value in rule.values]
        if named or key == CAPACITY_TYPE:
            return named or ["on-demand", "spot"]
        is_known = key in WELL_KNOWN or key in pool.keys or key.startswith(OF_PROVIDERS)
        if not is_known or all(rule.accepts(None) for rule in of_pod):
            return ()
        had = (
            [shape.labels[key]] if key in shape.labels else shape.other_labels.get(key, []) for shape in seen
        )
        return chain.from_iterable(had)

    def allowed(key: str, of_pod: Sequence[Requirement]) -> Iterable[str]:
        return (value for value in values(key, of_pod) if pool.allows({**pool.labels, key: value}))

    return allowed


def _labels_for(
    pod: PodShape, domains: Iterable[str], given: Mapping[str, str], values_of: _Values
) -> Iterator[dict[str, str]]:
    """The `given` labels, with each choice of those that the pod selects or needs for its `domains`."""
    in_domains = [Requirement(key, "Exists") for key in domains]
    for terms in islice(product(*(rule.terms for rule in pod.own_rules)), _MOST_SHAPES):
        rules = [*in_domains, *(rule for term in terms for rule in term.labels.requirements)]
        choices = []
        for key in sorted({rule.key for rule in rules} - {keys.HOSTNAME} - given.keys()):
            own = [rule for rule in rules if rule.key == key]
            values = [v for v in dict.fromkeys(values_of(key, own)) if all(rule.accepts(v) for rule in own)]
            if values or not all(rule.accepts(None) for rule in own):
                choices.append([(key, value) for value in values])
        yield from (dict(chain(chosen, given.items())) for chosen in islice(product(*choices), _MOST_SHAPES))


def _shape(
    name: str,
    amounts: Mapping[str, int],
    labels: Mapping[str, str],
    taints: list[ShapeTaint],
    pool: NodePool | None,
    *,
    is_shared: bool = False,
) -> NodeShape:
    cost = amounts.get("cpu", 0) / 1000 + _COST_OF_A_GIBIBYTE * amounts.get("memory", 0) / 2**30
    sizes, limits = {**amounts, "nodes": 0 if is_shared else 1}, pool.limits if pool else {}
    return OfferedShape.model_construct(
        name=name,
        is_shared=is_shared,
        allocatable={resource: format_amount(resource, amount) for resource, amount in amounts.items()},
        labels=dict(labels),
        taints=taints,
        cost=round(1 + cost + _COST_OF_AN_ACCELERATOR * accelerators_in(amounts), 3),
        max_nodes=min([_MOST_NODES, *(most // sizes[key] for key, most in limits.items() if sizes.get(key))]),
    )
