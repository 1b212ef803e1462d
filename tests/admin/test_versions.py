"""What the doctor makes of the API server's version."""

import pytest

from muster.admin.decisions.findings import Evidence, Probe
from muster.admin.decisions.installation import SERVER_VERSION, kubernetes
from muster.admin.decisions.snapshot import ClusterObjects, Unknown
from muster.model.fields import Fields


def finding(release):
    seen = ClusterObjects()
    seen.objects[SERVER_VERSION] = [Fields({"gitVersion": release})]
    [found] = kubernetes(Evidence(seen, 0.0, "muster-system", Probe()))
    return found


@pytest.mark.parametrize("release", ["v1.34.3", "v1.34.1-eks-113cf36", "v1.37.0+k3s1"])
def test_a_minor_version_that_was_run_is_in_order(release):
    assert finding(release).status == "ok"


@pytest.mark.parametrize("release", ["v1.33.4", "v1.36.8", "v1.38.0", "v1.3.4"])
def test_any_other_gets_a_warning_and_the_command_that_tests_it(release):
    found = finding(f"{release}-gke.100")
    assert found.status == "warning" and f"`make compat KUBERNETES_VERSION={release}`" in found.fix


def test_a_version_that_is_no_number_is_unknown():
    with pytest.raises(Unknown, match="main"):
        finding("main")
