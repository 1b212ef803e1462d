"""The doctor's checks of the means of steering. e2e/test_doctor.py provokes their faults."""

import pytest

from muster.admin.decisions.snapshot import ClusterObjects
from muster.admin.decisions.steering import config_map_of
from muster.model.fields import Fields
from tests.builders import deployment


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        ([], ("kueue-system", "kueue-manager-config")),
        (["--shadow", "--kueue-config=batch/settings"], ("batch", "settings")),
        (["--kueue-config", "batch/settings"], ("batch", "settings")),
    ],
)
def test_the_config_map_is_the_one_that_the_controller_is_told_of(arguments, found):
    controller = deployment("muster-controller")
    controller["spec"]["template"]["spec"]["containers"][0]["args"] = arguments
    assert config_map_of(ClusterObjects({"MusterDeployment": [Fields(controller)]})) == found
