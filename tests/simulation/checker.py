"""Judges the API server's true objects after every change. It shares no code with the core.

A node is booked twice if its pods and the open slots of live stored plans exceed it. There is one excuse:
a pod that no live slot stands for does not count against a slot whose process could not know of it when it
booked the slot, because it had neither seen the pod on that node nor pinned it there.
"""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

GPU, HOSTNAME = "nvidia.com/gpu", "kubernetes.io/hostname"
PLAN, POD_SET, WORKLOAD = "muster.dev/plan", "kueue.x-k8s.io/podset", "kueue.x-k8s.io/workload"
GATE, PARKED = "muster.dev/placement", "muster.dev/parked"
PLACEHOLDERS = "muster-placeholders"
SPEEDS, NICS_OF_A_SPEED = ("fast", "slow"), 2
_UNITS = ("CPUs", "GPUs", *(f"{speed} NICs" for speed in SPEEDS))


class Violation(Exception):
    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


class Decision(NamedTuple):
    """When a slot was booked, by which process, and up to which version that had seen the pods."""

    time: float
    process: str
    pods_seen: int


class Claim(NamedTuple):
    name: str
    node: str
    amounts: tuple[int, ...]
    """In `_UNITS`."""
    decision: Decision | None
    since: float = 0
    """For a pod that no live slot stands for, the version at which it came to its node."""
    pinned_by: str = ""


class Checker:
    def __init__(self, api, counts, *, has_autoscaler):
        self._api, self._counts, self._has_autoscaler = api, counts, has_autoscaler
        self._capacity = {}
        self._claims = defaultdict(dict)
        """By node, and then by Workload or foreign pod."""
        self._nodes_of = {}
        self._pods = defaultdict(dict)
        """By Workload, its pods that have a node, each with its claim."""
        self._succeeded = defaultdict(list)
        """By plan, the pods that have left their slots for good."""
        self._decisions = {}
        """By plan, podSet and node."""
        self._stored_until = {}
        """The version at which a slot, or a hold's eviction, left its Placement."""
        self._landing = None
        api.watch("", self._on_change)

    @property
    def is_muster_writing(self):
        return self._landing is not None

    def free_gpus(self, node):
        """Infinite for a node that has gone, since nothing can be booked twice there."""
        return self.free(node)[1]

    def free(self, node):
        claims = [claim for own in self._claims[node].values() for claim in own]
        capacity = self._capacity.get(node, [math.inf] * len(_UNITS))
        return [total - sum(claim.amounts[index] for claim in claims) for index, total in enumerate(capacity)]

    # Muster's writes

    def sent(self, write, seen):
        """Judges a write as it is handed out, by a process that has `seen` Placements up to that version."""
        if write.kind == "Pod" and write.verb == "patch" and write.key[0] != PLACEHOLDERS:
            self._judge_release(write, seen)
        elif write.kind == "Workload":
            for check in write.body.get("status", {}).get("admissionChecks") or ():
                self._judge_answer(write, check, seen)
            if write.body.get("spec", {}).get("active") is False:
                self._judge_parking(write)

    def land(self, write, process, decisions):
        """Applies a write. `decisions` says, by node and amounts, when a Placement's slots were booked."""
        self._landing = process, decisions
        is_applied = self._api.apply(write)
        self._landing = None
        return is_applied

    def _judge_release(self, write, seen):
        pod, spec = self._api.get("Pod", write.key), write.body.get("spec", {})
        if not pod or pod["metadata"]["resourceVersion"] != write.version or "schedulingGates" not in spec:
            return
        if {"name": GATE} in (spec["schedulingGates"] or ()):
            return
        labels, name = pod["metadata"]["labels"], write.key[1]
        if node := (pod["spec"].get("nodeSelector", {}) | (spec.get("nodeSelector") or {})).get(HOSTNAME):
            if self._stored_until.get((labels.get(PLAN), labels.get(POD_SET), node), 0) <= seen:
                raise Violation("Pinned without a Placement", f"pod {name} to {node}")
            return
        self._counts["pod released unpinned"] += 1
        workload = self._api.get("Workload", _owner_of(pod))
        is_to_bring_a_node = self._has_autoscaler and self._stored_until.get(labels.get(PLAN), 0) > seen
        if workload and not is_true(workload, "Finished") and not is_to_bring_a_node:
            raise Violation("Released unpinned", f"pod {name}, whose Workload goes on")

    def _judge_answer(self, write, check, seen):
        workload = self._api.get("Workload", write.key)
        if not workload or workload["metadata"]["resourceVersion"] != write.version:
            return
        if check["state"] == workload["status"]["admissionChecks"][0]["state"]:
            return
        if check["state"] == "Ready":
            plans = [update["labels"][PLAN] for update in check.get("podSetUpdates", ())]
            if not plans or self._stored_until.get(plans[0], 0) <= seen:
                raise Violation("Ready without a Placement", f"{write.key[1]}: {check['message']}")
        is_victim = check["state"] == "Retry" and "to make room" in check["message"]
        if is_victim and _reservation_of(workload) not in self._stored_until:
            raise Violation("Evicted without a stored hold", f"{write.key[1]}: {check['message']}")

    def _judge_parking(self, write):
        """One that runs is parked only as a victim, or when a pod of it has no node."""
        workload = self._api.get("Workload", write.key)
        if not workload or workload["metadata"]["resourceVersion"] != write.version:
            return
        runs = is_active(workload) and is_true(workload, "Admitted") and not is_true(workload, "Evicted")
        if runs and _reservation_of(workload) not in self._stored_until and not self._lacks_pods(workload):
            raise Violation("Evicted without a stored hold", f"{write.key[1]} is parked while it runs")

    def _lacks_pods(self, workload):
        """Whether fewer pods are bound or done than it was admitted with. Not those of an earlier plan."""
        name, updates = (
            workload["metadata"]["name"],
            workload["status"]["admissionChecks"][0].get("podSetUpdates"),
        )
        plan = updates[0]["labels"][PLAN] if updates else None
        pods = (
            pod
            for pod in self._api.all("Pod").values()
            if _owner_of(pod)[1] == name and plan in (None, pod["metadata"]["labels"].get(PLAN))
        )
        live = [
            pod
            for pod in pods
            if pod["status"].get("phase") != "Failed" and "deletionTimestamp" not in pod["metadata"]
        ]
        bound = [pod for pod in live if pod["spec"].get("nodeName")]
        # While a pod waits, it may be the successor of one that is done.
        sound = sum(len(bound) == len(live) or pod["status"].get("phase") != "Succeeded" for pod in bound)
        return sound < sum(
            assigned["count"] for assigned in workload["status"]["admission"]["podSetAssignments"]
        )

    # The cluster's changes

    def _on_change(self, change):
        if change.kind == "Pod" and change.key[0] != PLACEHOLDERS:
            self._on_pod(change)
        elif change.kind == "Placement":
            self._on_placement(change)
        elif change.kind == "Workload" and _standing(change.old) != _standing(change.new):
            self._account(change.key)
        elif change.kind == "Node":
            self._capacity.pop(change.key[1], None)
            if change.new:
                self._capacity[change.key[1]] = (
                    *_amounts(change.new["status"]["allocatable"]),
                    *[NICS_OF_A_SPEED] * len(SPEEDS),
                )

    def _on_pod(self, change):
        pod = change.new or change.old
        owner, node = _owner_of(pod), _node_of(change.new)
        if node == _node_of(change.old):
            return
        labels = pod["metadata"].get("labels", {})
        if node:
            is_pinned = PLAN in labels and HOSTNAME in pod["spec"].get("nodeSelector", {})
            decision = self._decisions.get((labels[PLAN], labels[POD_SET], node)) if is_pinned else None
            pinned_by = self._landing[0] if self._landing else ""
            claim = Claim(f"pod {change.key[1]}", node, requests_of(pod), decision, change.version, pinned_by)
            self._pods[owner][change.key] = labels, claim
        else:
            _, claim = self._pods[owner].pop(change.key)
            if pod["status"]["phase"] == "Succeeded":
                self._succeeded[labels.get(PLAN)].append((labels, claim))
        self._account(owner)

    def _on_placement(self, change):
        before, after = _contents(change.old), _contents(change.new)
        self._stored_until |= dict.fromkeys(before, change.version) | dict.fromkeys(after, math.inf)
        workload = self._api.get("Workload", change.key)
        if change.new and self._landing and workload:
            templates = {pod_set["name"]: pod_set["template"] for pod_set in workload["spec"]["podSets"]}
            for slot in after - before:
                if isinstance(slot, tuple) and slot[1] in templates:
                    self._decisions[slot] = self._landing[1][slot[2], requests_of(templates[slot[1]])[:2]]
        self._account(change.key)

    def _account(self, owner):
        claims = defaultdict(list)
        for claim in self._claims_of(owner):
            claims[claim.node].append(claim)
        for node in self._nodes_of.pop(owner, ()):
            del self._claims[node][owner]
        if claims:
            self._nodes_of[owner] = list(claims)
        for node, own in claims.items():
            self._claims[node][owner] = own
            self._judge_node(node)

    def _claims_of(self, owner):
        pods = list(self._pods[owner].values())
        workload, placement = self._api.get("Workload", owner), self._api.get("Placement", owner)
        spec = placement["spec"] if placement else {}
        is_live = bool(spec.get("plan")) and spec["reservation"] == _reservation_of(workload)
        for labels, claim in pods:
            has_slot = is_live and labels.get(PLAN) == spec["plan"] and claim.decision
            yield claim._replace(since=0) if has_slot else claim
        if not is_live:
            return
        reclaimed = {entry["name"]: entry["count"] for entry in workload["status"].get("reclaimablePods", ())}
        for pod_set, placed in zip(workload["spec"]["podSets"], spec["podSets"], strict=True):
            name, amounts = pod_set["name"], requests_of(pod_set["template"])
            present, done = (
                [
                    claim.node
                    for labels, claim in some
                    if (labels.get(PLAN), labels.get(POD_SET)) == (spec["plan"], name)
                ]
                for some in (pods, self._succeeded[spec["plan"]])
            )
            left = min(pod_set["count"] - reclaimed.get(name, 0), len(placed["nodes"]) - len(done))
            due = left - len(present)
            for node, slots in _surely_open(placed["nodes"], present, due).items():
                decision = self._decisions.get((spec["plan"], name, node))
                yield from [Claim(f"a slot of {owner[1]}", node, amounts, decision)] * slots

    def _judge_node(self, node):
        claims = [claim for own in self._claims[node].values() for claim in own]
        for index, capacity in enumerate(self._capacity.get(node, ())):
            if sum(claim.amounts[index] for claim in claims) <= capacity:
                continue
            self._counts["room taken by an unseen pod"] += 1
            for decision in [claim.decision for claim in claims if claim.decision and claim.amounts[index]]:
                known = [
                    claim for claim in claims if claim.amounts[index] and _counts_against(claim, decision)
                ]
                if sum(claim.amounts[index] for claim in known) > capacity:
                    listed = ", ".join(f"{claim.name} ({claim.amounts[index]})" for claim in known)
                    kind = "Device given twice" if "NICs" in _UNITS[index] else "Double booking"
                    raise Violation(kind, f"{node} has {capacity} {_UNITS[index]}: {listed}")


def _counts_against(claim, decision):
    """One that was booked later answers for the clash itself."""
    if claim.decision and claim.decision.time > decision.time:
        return False
    return claim.since <= decision.pods_seen or claim.pinned_by == decision.process


def _surely_open(slots, taken, due):
    """By node, the open slots. Where more lack a pod than are due, any of them may be the spare ones."""
    lacking = Counter(filter(None, slots)) - Counter(taken)
    spare = max(lacking.total() - max(due, 0), 0)
    return {node: count - spare for node, count in lacking.items() if count > spare}


def _contents(placement):
    """Its plan, its slots, and the reservations that its hold evicts."""
    spec = placement["spec"] if placement else {}
    slots = {
        (spec["plan"], pod_set["name"], node)
        for pod_set in spec.get("podSets", ())
        for node in pod_set["nodes"]
    }
    evicted = {eviction["reservation"] for eviction in spec.get("hold", {}).get("evictions", ())}
    return slots | evicted | {spec.get("plan")}


def _reservation_of(workload):
    """A Placement's name for the Workload's reservation, which lasts until Kueue has cleared the quota."""
    if not workload or is_true(workload, "Finished") or not (reserved := is_true(workload, "QuotaReserved")):
        return None
    evictions = sum(
        entry["count"] for entry in workload["status"].get("schedulingStats", {}).get("evictions", ())
    )
    earlier = evictions - bool(is_true(workload, "Evicted"))
    return f"{workload['metadata']['uid']}/{earlier}/{reserved['lastTransitionTime']}"


def _standing(workload):
    return workload and (_reservation_of(workload), workload.get("status", {}).get("reclaimablePods"))


def is_active(workload):
    return workload["spec"].get("active") is not False


def is_parked(workload):
    return not is_active(workload) and PARKED in workload["metadata"].get("labels", ())


def is_true(workload, kind):
    conditions = workload.get("status", {}).get("conditions", ())
    return next((entry for entry in conditions if entry["type"] == kind and entry["status"] == "True"), None)


def _owner_of(pod):
    """Its Workload. A foreign pod stands for itself."""
    metadata = pod["metadata"]
    return metadata["namespace"], metadata.get("annotations", {}).get(WORKLOAD) or metadata["name"]


def _node_of(pod):
    """Where a pod takes room: it is bound there, or it is a plan's and nothing else is left for it."""
    if not pod or pod["status"]["phase"] in ("Succeeded", "Failed") or pod["spec"].get("schedulingGates"):
        return None
    is_planned = PLAN in pod["metadata"].get("labels", {}) and "deletionTimestamp" not in pod["metadata"]
    return pod["spec"].get("nodeName") or (
        pod["spec"].get("nodeSelector", {}).get(HOSTNAME) if is_planned else None
    )


def requests_of(pod):
    claimed = dict(
        claim["resourceClaimTemplateName"].split("-") for claim in pod["spec"].get("resourceClaims", ())
    )
    nics = (int(claimed.get(speed, 0)) for speed in SPEEDS)
    return *_amounts(pod["spec"]["containers"][0]["resources"]["requests"]), *nics


def _amounts(quantities):
    return int(quantities.get("cpu", 0)), int(quantities.get(GPU, 0))
