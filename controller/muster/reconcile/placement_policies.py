"""Keeps each PlacementPolicy's status, and finds the topology levels that no node has."""

import re
from collections.abc import Collection, Sequence

from muster.api.meta import LABEL_KEY
from muster.api.placement_policy import PlacementPolicySpec
from muster.gangs import known_levels
from muster.kube.client import Client
from muster.kube.resources import NODES, PLACEMENT_POLICIES
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.node_shapes import read_policy
from muster.reconcile.conditions import set_condition


class NodeLabels:
    """Asks the API server once about each key. kopf is too slow to watch a large cluster's nodes."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._answers: dict[str, bool] = {}

    @property
    def lacks_any(self) -> bool:
        """Whether some answer was no, which a node that joins can change."""
        return not all(self._answers.values())

    async def missing(self, levels: Collection[str], policies: Sequence[PlacementPolicySpec]) -> list[str]:
        """The levels that no node has, and no shape of these policies. None in a cluster without nodes."""
        carried = [key for key in levels if re.fullmatch(LABEL_KEY, key) and await self._selects_a_node(key)]
        absent = known_levels.missing(levels, carried, policies)
        return absent if absent and await self._selects_a_node("") else []

    async def _selects_a_node(self, selector: str) -> bool:
        if selector not in self._answers:
            pages = self._client.pages(NODES, label_selector=selector or None, size=1)
            self._answers[selector] = await anext((True async for nodes, _ in pages if nodes), False)
        return self._answers[selector]


async def audit(client: Client, nodes: NodeLabels) -> list[PlacementPolicySpec]:
    """Reports on every policy, and gives the valid ones."""
    valid = []
    for obj in await client.list(PLACEMENT_POLICIES):
        try:
            policy = read_policy(Fields(obj))
        except InputError as problem:
            await set_condition(client, obj, "Ready", "Invalid", str(problem))
            continue
        valid.append(policy)
        absent = await nodes.missing(policy.topology_levels or (), [policy])
        message = "; ".join(f"topologyLevels: no node has the label {key}" for key in absent)
        await set_condition(client, obj, "Ready", "UnknownLevel" if absent else "", message)
    return valid
