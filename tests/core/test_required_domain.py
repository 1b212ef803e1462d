"""What keeps a pod in its flavor and its required domain, once Muster's choice is off its nodeSelector."""

import pytest

from muster.api import keys
from muster.gangs.required import selector_for_unpinned
from tests.builders import HOSTNAME, RACK, ZONE, pod, resource_flavor, template
from tests.core.stage import Stage
from tests.core.test_maintenance import at, update

PLANNED = {keys.REQUIRED_DOMAIN: f"{ZONE}=z,{RACK}=a"}


@pytest.mark.parametrize(
    ("notes", "neighbour", "selector"),
    [
        ({}, None, {}),
        (PLANNED, None, {ZONE: "z", RACK: "a"}),
        (PLANNED, {ZONE: "z", RACK: "moved"}, {ZONE: "z", RACK: "moved"}),
        ({keys.REQUIRED_TOPOLOGY: RACK}, {RACK: "b"}, {RACK: "b"}),
        ({keys.REQUIRED_TOPOLOGY: RACK}, None, None),
        (PLANNED | {keys.SLICE_TOPOLOGY: RACK, keys.SLICE_SIZE: "2"}, {RACK: "a"}, None),
    ],
)
def test_an_unpinned_pod_selects_its_required_domain_or_cannot_go(notes, neighbour, selector):
    planned = pod("p", labels={keys.PLAN_LABEL: "1"}, annotations=notes)
    assert selector_for_unpinned(planned, neighbour) == selector


def in_a_zones_flavor(pod_template, **options):
    stage = Stage(*at("aaa0"))
    stage.put(resource_flavor("flavor", nodeLabels={ZONE: "a"}))
    stage.reserve("gang", pod_template, **options)
    return stage


def test_no_key_of_the_flavor_is_taken_off_a_requeued_jobsets_pods():
    stage = in_a_zones_flavor(template(), owner="JobSet")
    stage.patch("Workload", "gang", status={"schedulingStats": {"evictions": [{"reason": "x", "count": 1}]}})
    stage.run(10)
    unselect = update(stage)["annotations"][keys.UNSELECT].split(",")
    assert HOSTNAME in unselect and ZONE not in unselect


def test_a_template_cannot_have_its_flavors_key_taken_off():
    stage = in_a_zones_flavor(template(annotations={keys.UNSELECT: ZONE}))
    stage.run()
    assert f"sets {keys.UNSELECT}" in stage.check("gang")["message"]
