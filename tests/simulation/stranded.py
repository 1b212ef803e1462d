"""Finds a job that stays parked although it could start. It shares no code with the core."""

from collections import Counter

from tests.builders import RACK
from tests.simulation.checker import GPU, Violation, is_active, is_parked, is_true, requests_of

_LONGEST_SECONDS = 60.0
"""More than the longest back-off of a Workload that has been let in in vain."""


class Stranded:
    def __init__(self, run):
        self._api, self._checker, self._since = run.api, run.checker, {}

    def look(self):
        """Call it often, once the faults have stopped. A job may have to leave others' holds alone."""
        now, workloads = self._api.clock.now, self._api.all("Workload")
        holds = {key: obj["spec"].get("hold") for key, obj in self._api.all("Placement").items()}
        holds = {key: hold for key, hold in holds.items() if hold and key in workloads}
        fitting = [key for key, obj in workloads.items() if self._could_start(obj, holds)]
        self._since = {key: self._since.get(key, now) for key in fitting}
        for key, since in self._since.items():
            if now - since > _LONGEST_SECONDS:
                raise Violation("Left parked", f"{key[1]} has had quota and room for {now - since:.0f} s")

    def _could_start(self, workload, holds):
        is_job = workload["metadata"]["name"].startswith("job")
        if not (is_job and is_parked(workload)) or is_true(workload, "Finished"):
            return False
        queue = self._api.get("ClusterQueue", ("", workload["spec"]["queueName"]))
        if queue["spec"].get("queueingStrategy") == "StrictFIFO" and self._is_behind_another(workload):
            return False
        pod_set = workload["spec"]["podSets"][-1]  # a JobSet's leader asks for no GPU
        pods, gpus = pod_set.get("minCount", pod_set["count"]), requests_of(pod_set["template"])[1]
        others = {key: hold for key, hold in holds.items() if key[1] != workload["metadata"]["name"]}
        held = {node for hold in others.values() for one in hold["podSets"] for node in one["nodes"]}
        return any(
            pods * gpus <= self._free_quota(queue, flavor, others)
            and pods <= self._room(pod_set, flavor, held)
            for _, flavor in self._api.all("ResourceFlavor")
        )

    def _is_behind_another(self, workload):
        def position(obj):
            """Kueue orders one that a check has evicted by the time of that eviction."""
            evicted = is_true(obj, "Evicted") or {}
            sent_back = evicted.get("reason") == "AdmissionCheck" and evicted["lastTransitionTime"]
            return -obj["spec"].get("priority", 0), sent_back or obj["metadata"]["creationTimestamp"]

        return any(
            other is not workload and position(other) <= position(workload)
            for other in self._api.all("Workload").values()
            if other["spec"]["queueName"] == workload["spec"]["queueName"]
            if not (is_true(other, "Admitted") or is_true(other, "Finished"))
        )

    def _free_quota(self, queue, flavor, holds):
        cohort, free = queue["spec"].get("cohortName"), 0
        members = {
            name: other
            for (_, name), other in self._api.all("ClusterQueue").items()
            if other is queue or (cohort and other["spec"].get("cohortName") == cohort)
        }
        for member in members.values():
            (quotas,) = (
                f["resources"] for f in member["spec"]["resourceGroups"][0]["flavors"] if f["name"] == flavor
            )
            free += next(quota["nominalQuota"] for quota in quotas if quota["name"] == GPU)
        for workload in self._api.all("Workload").values():
            admission = workload.get("status", {}).get("admission")
            if (
                admission
                and admission["clusterQueue"] in members
                and is_active(workload)
                and not is_true(workload, "Finished")
            ):
                for pod_set, given in zip(
                    workload["spec"]["podSets"], admission["podSetAssignments"], strict=True
                ):
                    if given["flavors"].get(GPU) == flavor:
                        free -= given["count"] * requests_of(pod_set["template"])[1]
        for key, hold in holds.items():
            spec = self._api.get("Workload", key)["spec"]
            for pod_set, held in zip(spec["podSets"], hold["podSets"], strict=True):
                if spec["queueName"] in members and held.get("flavors", {}).get(GPU, flavor) == flavor:
                    free -= len(held["nodes"]) * requests_of(pod_set["template"])[1]
        return free

    def _room(self, pod_set, flavor, held):
        """For how many of its pods, in one rack if it requires that."""
        template, room = pod_set["template"], Counter()
        wanted = self._api.get("ResourceFlavor", ("", flavor))["spec"].get("nodeLabels", {})
        is_confined = RACK in template["metadata"]["annotations"].values()
        for (_, name), node in self._api.all("Node").items():
            labels = node["metadata"]["labels"]
            if wanted.items() <= labels.items() and not node["spec"] and name not in held:
                amounts = zip(self._checker.free(name), requests_of(template), strict=True)
                pods = min(max(free, 0) // asked for free, asked in amounts if asked)
                room[labels[RACK] if is_confined else ""] += pods
        return max(room.values(), default=0)
