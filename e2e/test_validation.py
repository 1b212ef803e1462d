"""What `muster plan` refuses, beside what kubectl and the API server refuse."""

import json
import re

import pytest

from e2e.cluster.api import write_yaml
from e2e.cluster.objects import in_namespace
from e2e.cluster.steps import SetupError
from muster.cli.validation import custom, kinds
from muster.cli.validation.fields import Findings, path_of, search
from muster.cli.validation.schema import WHOLE_OBJECT
from muster.model.fields import Fields
from tests.cli.mistakes import MISTAKES, WRONG_KINDS
from tests.plan.harness import muster

pytestmark = pytest.mark.usefixtures("all_kinds")


def test_plan_refuses_what_kubectl_refuses(world, tmp_path):
    def files_of(name, objects):
        (folder := tmp_path / name).mkdir()
        for number, obj in enumerate(objects):
            write_yaml(folder / f"case-{number}.yaml", in_namespace(obj, world.namespace))
        return folder

    def apply(folder):
        return world.site.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", folder)

    good = files_of("good", (mistake.good for mistake in MISTAKES))
    assert len(apply(good).splitlines()) == len(MISTAKES)
    assert muster("plan", "-f", str(good)).code != 2

    bad = files_of("bad", [*(mistake.bad for mistake in MISTAKES), *(obj for obj, _ in WRONG_KINDS)])
    with pytest.raises(SetupError) as refusal:
        apply(bad)
    lines = str(refusal.value).splitlines()
    for file in bad.iterdir():
        (said,) = (line for line in lines if f'"{file}"' in line)
        code, _, err = muster("plan", "-f", str(file))
        assert code == 2, said
        assert re.findall(r"(\S+): unknown field", err) == re.findall(r'unknown field "([^"]+)"', said)
        assert ("there is no" in err) == bool(re.search("no (matches for )?kind", said))


def test_no_field_that_the_cluster_serves_is_taken_for_a_mistake(cluster):
    """An object with every field of the real CRD passes its outline, and the outline invents none."""
    site, _ = cluster
    served = {}
    for crd in json.loads(site.kubectl("get", "customresourcedefinitions", "-o=json"))["items"]:
        served |= kinds.defined_by(Fields(crd))
    outlined = served.keys() & custom.KINDS.keys()
    assert {"Workload.kueue.x-k8s.io", "RayJob.ray.io", "SparkApplication.sparkoperator.k8s.io"} <= outlined
    for kind in outlined:
        objects = [with_every_field(schema) for schema in served[kind].values()]
        found = Findings([], [])
        for obj in objects:
            search(obj, custom.KINDS[kind], found)
        assert [path_of(step) for step in found.unknown] == [], kind
        assert not set.intersection(*(set(invented(custom.KINDS[kind], obj)) for obj in objects)), kind


def with_every_field(schema):
    if schema is None or schema is WHOLE_OBJECT:
        return None
    if schema.values:
        return {"any": with_every_field(schema.values)}
    return {name: with_every_field(inner) for name, inner in schema.fields.items()}


def invented(outline, obj, path=""):
    """The paths of an outline that the object lacks, down to where the types of Kubernetes begin."""
    for name, inner in ({"any": outline.values} if outline.values else outline.fields).items():
        if name not in obj and name != "status":
            yield f"{path}.{name}"
        elif inner and (inner.values or not inner.is_complete) and obj.get(name):
            yield from invented(inner, obj[name], f"{path}.{name}")
