"""Several flavors and teams in one test's world, and what became of their jobs."""

from e2e.cluster import objects
from e2e.cluster.api import ApiError
from e2e.cluster.world import WORLD_LABEL
from e2e.placing import stops
from muster.api import keys
from muster.cache.writes import Verb
from tests import builders
from tests.builders import GPU, HOSTNAME, KUEUE, template

POOL = "e2e.muster.dev/pool"


class Teams:
    def __init__(self, world):
        self.world = world

    def named(self, name):
        return f"{self.world.name}-{name}"

    def add_pool(self, pool, size):
        """A flavor of that name, with nodes of 8 GPUs. Gives their names."""
        names = [self.named(f"{pool}{number}") for number in range(size)]
        self.world.apply(builders.resource_flavor(self.named(pool), nodeLabels={POOL: self.named(pool)}))
        self.world.add_nodes(
            *(builders.node(name, 64, gpus=8, labels={POOL: self.named(pool)}) for name in names)
        )
        return names

    def add_queue(self, team, gpus, **spec):
        """`gpus` is the quota by pool. The LocalQueue has the team's name."""
        checks = {"admissionChecks": [{"name": self.world.name}]}
        flavors = map(self.named, gpus)
        queue = builders.cluster_queue(self.named(team), *flavors, admissionChecksStrategy=checks, **spec)
        for flavor, amount in zip(queue["spec"]["resourceGroups"][0]["flavors"], gpus.values(), strict=True):
            others = [entry for entry in flavor["resources"] if entry["name"] != GPU]
            flavor["resources"] = [*others, {"name": GPU, "nominalQuota": amount}]
        self.world.apply(queue)
        self.world.apply(builders.local_queue(team, self.named(team)))
        self.world.wait_condition("LocalQueue", team, "Active")

    def manifest(self, name, team, gpus, pods=1, *, node=None, priority=None, **metadata):
        labels = {keys.KUEUE_QUEUE: team}
        if priority is not None:
            labels[keys.KUEUE_PRIORITY_CLASS] = class_name = self.named(str(priority))
            body, marks = {"value": priority}, {WORLD_LABEL: self.world.name}
            self.world.apply(
                builders.cluster_object(KUEUE, "WorkloadPriorityClass", class_name, body, labels=marks)
            )
        where = {"nodeSelector": {HOSTNAME: node}} if node else {}
        return builders.job(name, template(gpus=gpus, **where), pods, labels=labels, **metadata)

    def submit(self, *arguments, **options):
        return self.world.apply(self.manifest(*arguments, **options))

    def run_on_each(self, nodes, prefix, team, gpus, **options):
        jobs = [
            self.submit(f"{prefix}{number}", team, gpus, node=node, **options)
            for number, node in enumerate(nodes)
        ]
        for job in jobs:
            self.world.wait_running(job, 1)
        return jobs

    def finish(self, *jobs):
        """Their room is free once Kueue has seen them end."""
        self.world.finish(*(pod for job in jobs for pod in self.world.pods(job)))
        for job in jobs:
            self.world.wait_condition("Workload", self.world.workload(job)["metadata"]["name"], "Finished")

    def is_parked(self, job):
        workload = self.world.workload(job)
        has_mark = keys.PARKED in workload["metadata"].get("labels", {})
        return (
            has_mark and workload["spec"]["active"] is False and "admission" not in workload.get("status", {})
        )

    def wait_parked(self, job, reason=""):
        name = job["metadata"]["name"]
        self.world.wait(
            lambda: self.is_parked(job) and reason in self.world.check(job).get("message", ""),
            f"{name} to be parked with {reason!r}",
        )

    def stops(self):
        """The names of the Jobs that Kueue has stopped, once for each time."""
        jobs = self.world.list("Job")
        return sorted(job["metadata"]["name"] for job in jobs for _ in range(stops(self.world, job)))

    def nodes_of(self, job):
        return sorted(pod["spec"]["nodeName"] for pod in self.world.pods(job) if objects.is_running(pod))


def send(world, make):
    """Sends the write that `make` gives, again if its object has changed meanwhile."""

    def sent():
        write = make()
        part = "status" if write.verb is Verb.PATCH_STATUS else ""
        try:
            return world.patch(write.kind, write.key[1], write.patch, part)
        except ApiError as error:
            if error.status != 409:
                raise
            return None

    return world.wait(sent, "the write to land")
