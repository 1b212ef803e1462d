"""A pod that the webhook has put into a group."""

import math
from collections import Counter
from dataclasses import dataclass

from muster.api import keys
from muster.cache.writes import Key
from muster.classify.groups import spark_role
from muster.model.fields import Fields, Json
from muster.model.frozen import Resources
from muster.model.resources import Defaults, read_demand
from muster.model.wishes import REQUIRING_KEYS
from muster.model.workload import Owner, read_owners


@dataclass(frozen=True, slots=True, eq=False)
class GroupPod:
    root: Fields
    key: Key
    uid: str
    version: str
    created: float
    group: str
    role: str
    """The podSet that it can be part of."""
    spark_role: str
    queue: str
    parents: frozenset[str]
    """The uids of the pods that own it."""
    requests: Resources
    held: bool
    """It is behind the group's gate, and as its submitter made it."""
    gated: bool
    """It has not been handed to kube-scheduler."""
    bound: bool
    workload: str
    """The Workload under which it was started."""
    phase: str
    ready: bool
    terminating: bool

    @property
    def ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def ended_at(self) -> float:
        """When its last container ended. Infinite if its status does not say."""
        states = (status["state"]["terminated"] for status in self.root["status"].each("containerStatuses"))
        return max((state.timestamp("finishedAt") or math.inf for state in states), default=math.inf)

    @property
    def alive(self) -> bool:
        return not (self.ended or self.terminating)

    @property
    def waiting(self) -> bool:
        return self.held and self.alive

    @property
    def as_owner(self) -> Owner:
        return Owner("v1", "Pod", self.key[1], self.uid)

    def fits(self, template: Fields) -> bool:
        """Whether the pod may take a slot that was planned for this template."""
        planned = hard_requests(template)
        if level := planned.get(keys.GANG_REQUIRED_TOPOLOGY):
            planned.setdefault(keys.REQUIRED_TOPOLOGY, level)
        return self.is_covered_by(template) and hard_requests(self.root).items() <= planned.items()

    def is_covered_by(self, template: Fields) -> bool:
        """Whether the quota and the room that were found for this template will do for the pod."""
        own, booked, limit = self.root["spec"], template["spec"], requests_of(template)
        affinity = own["affinity"]["nodeAffinity"].raw
        return (
            all(amount <= limit.get(name, 0) for name, amount in self.requests.items())
            and _claim_templates(own) <= _claim_templates(booked)
            and own.labels("nodeSelector").items() <= booked.labels("nodeSelector").items()
            and (not affinity or affinity == booked["affinity"]["nodeAffinity"].raw)
        )


def requests_of(pod: Fields) -> Resources:
    return read_demand(pod, Defaults(), pod["spec"].resources("overhead"))[0]


def hard_requests(pod: Fields) -> dict[str, str]:
    """The topology that it requires in Muster's spelling, which is all that a Workload's template has."""
    notes = pod["metadata"]["annotations"]
    return {key: notes.text(key) for key in REQUIRING_KEYS if key in notes}


def _claim_templates(spec: Fields) -> Counter[str]:
    """Kueue counts the devices of these."""
    names = (claim.text("resourceClaimTemplateName") for claim in spec.each("resourceClaims"))
    return Counter(filter(None, names))


def read_group_pod(raw: Json) -> GroupPod | None:
    """None for a pod that is in no group."""
    if not (group := (raw["metadata"].get("labels") or {}).get(keys.MEMBER_OF)):
        return None
    root = Fields(raw)
    metadata, status = root["metadata"], root["status"]
    gates = {gate.text("name") for gate in root["spec"].each("schedulingGates")}
    held = keys.GROUP_GATE in gates
    return GroupPod(
        root=root,
        key=(metadata.text("namespace"), metadata.text("name")),
        uid=metadata.text("uid"),
        version=metadata.text("resourceVersion"),
        created=metadata.timestamp("creationTimestamp") or 0.0,
        group=group,
        role=metadata["annotations"].text(keys.KUEUE_ROLE_HASH, "main"),
        spark_role=spark_role(metadata),
        queue=metadata["labels"].text(keys.KUEUE_QUEUE),
        parents=frozenset(owner.uid for owner in read_owners(metadata) if owner.kind == "Pod"),
        requests=requests_of(root),
        held=held,
        gated=held or keys.GATE in gates,
        bound=bool(root["spec"].text("nodeName")),
        workload="" if held else metadata["annotations"].text(keys.KUEUE_WORKLOAD),
        phase=status.text("phase"),
        ready=any((c.text("type"), c.text("status")) == ("Ready", "True") for c in status.each("conditions")),
        terminating="deletionTimestamp" in metadata,
    )
