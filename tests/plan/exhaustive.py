"""Judges plans for small gangs by trying everything on the oracle.

An assignment maps each role's name to its pods' nodes. Nothing here comes from Muster.
"""

from collections import Counter
from functools import cache
from itertools import product

from tests.builders import BLOCK, HOSTNAME, RACK, ZONE, Role, pod
from tests.plan.oracle import Scheduler, bind, labels_of, pin

LEVELS = (ZONE, BLOCK, RACK, HOSTNAME)


def roles_of(obj):
    """The roles of a JobSet, Job or Deployment. Each has a whole pod as its template."""
    spec = obj["spec"]
    if obj["kind"] == "JobSet":
        jobs = [(job["name"], job["template"]["spec"], job["replicas"]) for job in spec["replicatedJobs"]]
    else:
        jobs = [("main", spec, spec.get("replicas", 1))]
    namespace = obj["metadata"]["namespace"]
    return [
        Role(name, pod(name, job["template"], namespace=namespace), job.get("parallelism", 1) * replicas)
        for name, job, replicas in jobs
    ]


def assignment_of(workload):
    return {pod_set["name"]: pod_set["nodes"] for pod_set in workload["podSets"]}


def bound_pods(roles, assignment):
    return [bind(role.template, name) for role in roles for name in assignment.get(role.name, ())]


def judge_of(objects, roles):
    """A gang is pinned, unless it only fits unpinned."""
    return Judge(objects, pinned=Judge(objects).fit_together([roles]))


class Judge(Scheduler):
    def __init__(self, objects, *, pinned=True):
        super().__init__(objects)
        self.pinned = pinned

    def usable_nodes(self, pod, also_bound):
        """The feasible nodes that stay so once the pod is pinned to them.

        A pinned pod sees a single spread domain. That is only ever stricter if it asks for `minDomains`.
        """
        names = self.feasible_nodes(pod, also_bound)
        rules = pod["spec"].get("topologySpreadConstraints", [])
        if self.pinned and any("minDomains" in rule for rule in rules):
            return [name for name in names if name in self.feasible_nodes(pin(pod, name), also_bound)]
        return names

    def domain(self, node_name, level):
        """The path down to `level`. A node that lacks part of it is a domain of its own."""
        labels = labels_of(self.nodes[node_name])
        path = tuple(labels.get(key) for key in LEVELS[: LEVELS.index(level) + 1])
        return node_name if None in path else path

    def domains(self, node_names, level):
        return Counter(self.domain(name, level) for name in node_names)

    def tightness(self, assignment):
        """How many domains are used at each level, widest first."""
        used = [name for names in assignment.values() for name in names]
        return [len(self.domains(used, level)) for level in LEVELS]

    def keeps_topology(self, roles, assignment):
        """Whether the required topology and the slices hold, for nodes that are in rank order."""
        together = []
        for role in roles:
            wishes, names = role.template["metadata"].get("annotations", {}), assignment[role.name]
            size = int(wishes.get("muster.dev/slice-size", 1))
            slices = [names[start : start + size] for start in range(0, len(names), size)]
            together += [(part, wishes.get("muster.dev/slice-required-topology")) for part in slices]
            together.append((names, wishes.get("muster.dev/required-topology")))
            everyone = [name for names in assignment.values() for name in names]
            together.append((everyone, wishes.get("muster.dev/gang-required-topology")))
        return all(len(self.domains(names, level)) <= 1 for names, level in together if level)

    def assignments(self, roles, also_bound=()):
        """Every assignment that keeps the topology and that some order of binding reaches."""
        start = tuple(() for _ in roles)
        seen, waiting = {start}, [start]
        while waiting:
            state = waiting.pop()
            assignment = {role.name: list(names) for role, names in zip(roles, state, strict=True)}
            unfinished = [i for i, role in enumerate(roles) if len(state[i]) < role.count]
            if not unfinished and self.keeps_topology(roles, assignment):
                yield assignment
            bound = [*also_bound, *bound_pods(roles, assignment)]
            for i in unfinished:
                for name in self.usable_nodes(roles[i].template, bound):
                    after = (
                        *state[:i],
                        tuple(sorted((*state[i], name), key=self._position)),
                        *state[i + 1 :],
                    )
                    if after not in seen:
                        seen.add(after)
                        waiting.append(after)

    def _position(self, node_name):
        """Sorts the nodes of a domain next to each other, which is the best rank order for slices."""
        return [labels_of(self.nodes[node_name]).get(key, "") for key in LEVELS]

    def fit_together(self, gangs, also_bound=()):
        """Whether the gangs, each a list of roles, can all be bound, one gang after the other."""
        return not gangs or any(
            self.fit_together(gangs[1:], [*also_bound, *bound_pods(gangs[0], assignment)])
            for assignment in self.assignments(gangs[0], also_bound)
        )

    def objection(self, roles, workload, also_bound=()):
        """What is wrong with a reported plan, or None.

        Some order must work for the pods as they were submitted. Once pinned, every order within a wave must.
        """
        assignment, templates = assignment_of(workload), {role.name: role.template for role in roles}
        if {name: len(names) for name, names in assignment.items()} != {r.name: r.count for r in roles}:
            return "the wrong number of pods"
        if not self.keeps_topology(roles, assignment):
            return "a required topology is broken"
        slots = [
            (wave, (pod_set["name"], name))
            for pod_set in workload["podSets"]
            for wave, name in zip(pod_set["waves"], pod_set["nodes"], strict=True)
        ]
        if not self._has_an_order(templates, sorted(slot for _, slot in slots), also_bound):
            return "kube-scheduler would take the pods in no order"
        for wave in sorted({wave for wave, _ in slots}) if self.pinned else ():
            earlier = [slot for its_wave, slot in slots if its_wave < wave]
            now = Counter(slot for its_wave, slot in slots if its_wave == wave)
            for counts in product(*(range(count + 1) for count in now.values())):
                done = Counter(dict(zip(now, counts, strict=True)))
                before = [*earlier, *done.elements()]
                bound = [*also_bound, *(bind(templates[role], name) for role, name in before)]
                for role, name in now - done:
                    if name not in self.feasible_nodes(pin(templates[role], name), bound):
                        return f"in wave {wave}, {role} is refused on {name} after {before}"
        return None

    def _has_an_order(self, templates, slots, also_bound):
        @cache
        def can_follow(left):
            done = (Counter(slots) - Counter(left)).elements()
            bound = [*also_bound, *(bind(templates[role], name) for role, name in done)]
            return not left or any(
                name in self.usable_nodes(templates[role], bound) and can_follow((*left[:i], *left[i + 1 :]))
                for i, (role, name) in enumerate(left)
            )

        return can_follow(tuple(slots))
