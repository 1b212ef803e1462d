"""What the tests on a flavor of Kueue's topology-aware scheduling share."""

from e2e.cluster.world import LEVELS, WORLD_LABEL
from e2e.placing import use_checks
from muster.model.workload import read_workload
from tests.builders import HOSTNAME, RACK, job, node, resource_flavor, template, topology

KUEUES_REQUIRED = "kueue.x-k8s.io/podset-required-topology"


def add_nodes(world, *names):
    """A node's name starts with its rack's."""
    world.add_nodes(*(node(name, gpus=8, zone="z", block="b", rack=name[0]) for name in names))


def use_tas(world, levels=(*LEVELS, HOSTNAME), *, checked=True):
    """Give the world's queue a flavor with a Topology in place of its own, and return the flavor's name."""
    name = f"{world.name}-tas"
    world.apply(topology(name, *levels))
    world.apply(resource_flavor(name, nodeLabels={WORLD_LABEL: world.name}, topologyName=name))
    groups = world.get("ClusterQueue", world.name)["spec"]["resourceGroups"]
    groups[0]["flavors"][0]["name"] = name
    world.patch("ClusterQueue", world.name, {"spec": {"resourceGroups": groups}})
    use_checks(world, *([world.name] if checked else []))
    probe = job("probe", template(annotations={KUEUES_REQUIRED: RACK}))

    def is_left_alone():
        stored = world.create(probe, dry_run=True)
        return KUEUES_REQUIRED in stored["spec"]["template"]["metadata"]["annotations"]

    world.wait(is_left_alone, "the webhook to leave Kueue's annotations alone")
    return name


def assigned(world, owner, level=HOSTNAME):
    """The domain of each rank, as the owner's Workload has it."""
    return [domain[level] for domain in read_workload(world.workload(owner)).pod_sets[0].assigned_domains()]
