"""What Kueue's ValidateAdmissibility refuses of a Workload's requests."""

import pytest

from muster.model.catalog import Catalog
from muster.model.fields import Fields
from muster.model.workload import read_workload
from muster.quota.limits import broken_limits
from tests.builders import Role, workload


def container(request=None, limit=None):
    amounts = {"requests": request, "limits": limit}
    return {"name": "c", "resources": {key: {"cpu": cpu} for key, cpu in amounts.items() if cpu}}


def rule(kind="Container", **amounts):
    return {"type": kind} | {key: {"cpu": cpu} for key, cpu in amounts.items()}


def pod(*containers, **spec):
    return {"containers": list(containers), **spec}


CASES = {
    "no limits": (pod(container(2)), [], ""),
    "a request at its limit": (pod(container(2, 2)), [rule(min=2, max=2)], ""),
    "a request above its limit": (pod(container(2, 1)), [], "above its limit of 1"),
    "in an init container": (pod(container(), initContainers=[container(2, 1)]), [], "above its limit"),
    "for the whole pod": (pod(container(), resources=container(2, 1)["resources"]), [], "a pod of main"),
    "above the default limit": (pod(container(2)), [rule(default=1)], "above its limit of 1"),
    "a limit below the default request": (pod(container(limit=1)), [rule(defaultRequest=2)], "requests 2"),
    "a limit above the max": (
        pod(container(1, 4)),
        [rule(max=3)],
        "has 4 cpu, and LimitRange 0 has a max of 3",
    ),
    "the lower max of two": (pod(container(3, 3)), [rule(max=4), rule(max=2)], "LimitRange 1 has a max of 2"),
    "a request below the min": (pod(container(1, 4)), [rule(min=2)], "has a min of 2"),
    "containers above a pod's max": (pod(container(2), container(2)), [rule("Pod", max=3)], "has 4 cpu"),
    "overhead counts": (pod(container(3), overhead={"cpu": 1}), [rule("Pod", max=3)], "has 4 cpu"),
    "a pod's limits do not": (pod(container(1, 4)), [rule("Pod", max=3)], ""),
    "below a pod's min": (pod(container(1)), [rule("Pod", min=2)], "has a min of 2"),
    "nothing is not below it": (pod(container()), [rule("Pod", min=2)], ""),
    "a ratio": (pod(container(1, 4)), [rule(maxLimitRequestRatio=2)], ""),
    "a volume's rule": (pod(container(2)), [rule("PersistentVolumeClaim", max=1)], ""),
}


@pytest.mark.parametrize(("spec", "rules", "problem"), CASES.values(), ids=CASES)
def test_broken_limits(spec, rules, problem):
    catalog = Catalog()
    for number, item in enumerate(rules):
        limit_range = {"metadata": {"name": str(number)}, "spec": {"limits": [item]}}
        catalog.put("LimitRange", str(number), "default", Fields(limit_range))
    found = next(broken_limits(read_workload(workload("w", Role("main", {"spec": spec}))), catalog), "")
    assert problem in found and bool(found) == bool(problem)
