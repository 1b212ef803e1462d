"""A scenario as Kubernetes objects. Every name starts with a prefix, so that many fit in one cluster."""

from dataclasses import dataclass

from e2e.cluster.api import Json, Objects, manifest
from e2e.versus.scenarios import NODE_GPUS, PRIORITIES, JobSpec, QueueSpec, Scenario
from muster.api import keys
from muster.model.catalog import Catalog
from muster.model.fields import Fields
from tests import builders
from tests.builders import GPU, RACK

POOL = "e2e.muster.dev/pool"


@dataclass(frozen=True)
class Manifests:
    scenario: Scenario
    prefix: str = ""
    namespace: str = "default"
    check: str = ""
    topology: str = ""
    """With a Topology and no check it is Kueue that places the pods, and the other way round Muster."""

    def nodes(self) -> Objects:
        return [
            builders.node(
                self.prefix + node.name,
                gpus=NODE_GPUS,
                zone="zone",
                block="block",
                rack=self.prefix + node.rack,
                labels={POOL: self.prefix + node.flavor},
            )
            for node in self.scenario.nodes
        ]

    def queues(self) -> Objects:
        """With their flavors and cohorts, each before what refers to it."""
        scenario, prefix = self.scenario, self.prefix
        tas = {"topologyName": self.topology} if self.topology else {}
        checks = (
            {"admissionChecksStrategy": {"admissionChecks": [{"name": self.check}]}} if self.check else {}
        )
        return [
            *(
                builders.resource_flavor(prefix + flavor, nodeLabels={POOL: prefix + flavor}, **tas)
                for flavor in scenario.flavors
            ),
            *(self._quota_holder("Cohort", cohort, "parentName") for cohort in scenario.cohorts),
            *(
                self._quota_holder("ClusterQueue", queue, "cohortName", namespaceSelector={}, **checks)
                for queue in scenario.queues
            ),
            *(
                builders.local_queue(prefix + queue.name, prefix + queue.name, namespace=self.namespace)
                for queue in scenario.queues
            ),
        ]

    def job(self, job: JobSpec) -> Json:
        """The same manifest under both, with Kueue's own annotations."""
        tie = (
            {keys.HOSTNAME: self.prefix + job.node.name, POOL: self.prefix + job.node.flavor}
            if job.node
            else None
        )
        topology = {"kueue.x-k8s.io/podset-required-topology": RACK} if job.in_one_rack else None
        made: Json = builders.job(
            self.prefix + job.name,
            builders.template(None, gpus=job.gpus, annotations=topology, nodeSelector=tie),
            job.pods,
            namespace=self.namespace,
            labels={
                keys.KUEUE_QUEUE: self.prefix + job.queue,
                keys.KUEUE_PRIORITY_CLASS: _class_name(self.namespace, job.priority),
            },
            annotations={"kueue.x-k8s.io/job-min-parallelism": str(job.min_pods)} if job.min_pods else None,
        )
        return made

    def _quota_holder(self, kind: str, queue: QueueSpec, parent_field: str, **spec: object) -> Json:
        flavors = [
            {"name": self.prefix + flavor, "resources": [{"name": GPU, **quota}]}
            for flavor, quota in queue.quotas.items()
        ]
        spec |= {"resourceGroups": [{"coveredResources": [GPU], "flavors": flavors}], **queue.settings}
        spec |= {parent_field: self.prefix + queue.parent} if queue.parent else {}
        return manifest(keys.KUEUE_API_VERSION, kind, self.prefix + queue.name, spec=spec)


def priority_classes(namespace: str) -> Objects:
    """Those of the jobs in one namespace."""
    return [
        manifest(keys.KUEUE_API_VERSION, "WorkloadPriorityClass", _class_name(namespace, value), value=value)
        for value in PRIORITIES
    ]


def catalog_of(objects: Objects) -> Catalog:
    catalog = Catalog()
    for obj in objects:
        catalog.put(obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace", ""), Fields(obj))
    return catalog


def _class_name(namespace: str, priority: int) -> str:
    return f"{namespace}-{priority}"
