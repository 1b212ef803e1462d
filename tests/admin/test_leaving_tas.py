"""What stands in the way of `muster leave-tas`, and how it replaces a flavor while requests fail."""

import asyncio

import pytest

from muster.admin import flavors
from muster.admin.decisions.findings import Evidence, Probe
from muster.admin.decisions.leaving_tas import (
    IN_USE_FINALIZER,
    is_partly_admitted,
    obstacles,
    without_topology,
)
from muster.admin.decisions.snapshot import ClusterObjects
from muster.api import keys
from muster.kube.client import ApiError
from muster.model.fields import Fields
from tests import builders
from tests.builders import BLOCK, HOSTNAME, KUEUE, RACK, Role, cluster_object, resource_flavor, template

TAS = resource_flavor("tas", nodeLabels={"pool": "a"}, topologyName="racks")
CHECK = {
    "spec": {"controllerName": keys.CONTROLLER_NAME},
    "status": {"conditions": [builders.condition("Active")]},
}


def found(flavor=TAS, names=("tas",), checks=({"name": "muster"},), levels=(BLOCK, RACK), args=()):
    groups = [{"flavors": [{"name": name} for name in names]}]
    queue = {"resourceGroups": groups, "admissionChecksStrategy": {"admissionChecks": list(checks)}}
    pods = {"template": {"spec": {"containers": [{"args": list(args)}]}}}
    objects = {
        keys.KUEUE_API_VERSION: [{"resources": [{"name": "workloads"}]}],
        "ResourceFlavor": [flavor, resource_flavor("other", topologyName="racks"), resource_flavor("plain")],
        "Topology": [builders.topology("racks", BLOCK, RACK, HOSTNAME)],
        "ClusterQueue": [cluster_object(KUEUE, "ClusterQueue", "q", {"spec": queue})],
        "AdmissionCheck": [cluster_object(KUEUE, "AdmissionCheck", "muster", CHECK)],
        "PlacementPolicy": [builders.placement_policy(levels=levels)],
        "MusterDeployment": [{"metadata": {"name": "muster-controller"}, "spec": pods}],
        "Node": [],
    }
    seen = ClusterObjects({kind: list(map(Fields, own)) for kind, own in objects.items()})
    return list(obstacles(Evidence(seen, 0, "", Probe()), [Fields(flavor)]))


@pytest.mark.parametrize("options", [{}, {"names": ["tas", "plain"]}, {"levels": [keys.ZONE, BLOCK, RACK]}])
def test_nothing_is_in_the_way(options):
    assert found(**options) == []


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ({"names": ["tas", "other"]}, "also name other"),
        ({"checks": []}, "needs an active AdmissionCheck"),
        (
            {"names": ["tas", "plain"], "checks": [{"name": "muster", "onFlavors": ["tas"]}]},
            "all of its flavors",
        ),
        ({"levels": [RACK]}, f"the topologyLevels [{BLOCK}, {RACK}]"),
        ({"levels": [RACK, BLOCK]}, "would lose levels"),
        ({"args": ["--shadow"]}, "shadow mode"),
        (
            {"flavor": TAS | {"metadata": {"name": "tas", "finalizers": [IN_USE_FINALIZER, "a/b"]}}},
            "finalizer a/b",
        ),
    ],
)
def test_what_is_in_the_way_is_named(options, saying):
    (obstacle,) = found(**options)
    assert saying in obstacle


@pytest.mark.parametrize(
    ("flavor", "count", "want"), [("tas", 3, True), ("tas", 4, False), ("plain", 3, False)]
)
def test_only_a_job_with_fewer_pods_than_it_asks_for_on_the_flavor_is_at_risk(flavor, count, want):
    workload = builders.workload("w", Role("main", template(), 4), flavor=flavor)
    workload["spec"]["podSets"][0]["minCount"] = 2
    workload["status"]["admission"]["podSetAssignments"][0]["count"] = count
    assert is_partly_admitted([Fields(TAS)], Fields(workload)) is want


class FlakyServer:
    """It holds one flavor. The request of this number fails, before or after it has had its effect."""

    def __init__(self, failing, has_effect):
        self.flavor, self._left, self._has_effect = TAS, failing, has_effect

    def _answer(self, afterwards):
        self._left -= 1
        if self._left or self._has_effect:
            self.flavor = afterwards
        if not self._left:
            raise ApiError(500, "lost")

    async def delete(self, *_):
        """Kueue's finalizer keeps it."""

    async def get(self, *_):
        self._answer(self.flavor)
        if self.flavor is None:
            raise ApiError(404, "not found")
        return self.flavor

    async def patch(self, *_):
        self._answer(None)

    async def create(self, _, flavor):
        assert self.flavor is None
        self._answer(flavor)


@pytest.mark.parametrize("has_effect", [False, True])
@pytest.mark.parametrize("failing", [1, 2, 3])
def test_the_flavor_is_replaced_whichever_request_fails(monkeypatch, failing, has_effect):
    monkeypatch.setattr(flavors, "_PAUSE_SECONDS", 0)
    server = FlakyServer(failing, has_effect)
    asyncio.run(flavors.replace_flavor(server, without_topology(Fields(TAS))))
    assert server.flavor["spec"] == {"nodeLabels": {"pool": "a"}}
