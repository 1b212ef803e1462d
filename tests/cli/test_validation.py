"""Unknown kinds and fields. e2e/test_validation.py has kubectl's verdicts on the same mistakes."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from kubernetes.client import models

from muster.cli.manifests import read_manifests
from muster.cli.validation import built_in, custom, kinds
from muster.model.kinds.readers import _READERS
from muster.offline.snapshot import KINDS as SNAPSHOT_KINDS
from tests.builders import cluster_object, job, namespaced_object, node, pod, template
from tests.cli.mistakes import JOB, MISTAKES, WRONG_KINDS, changed
from tests.plan.harness import cases, muster, outcome, run

REPOSITORY = Path(__file__).parents[2]
STORED = {"uid": "1", "resourceVersion": "7"}


def write(folder, *objects):
    file = folder / "in.json"
    file.write_text("\n".join(map(json.dumps, objects)))
    return str(file)


def stored(obj):
    return obj | {"metadata": obj["metadata"] | STORED}


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda each: f"{each.good['kind']} {each.path}")
def test_an_unknown_field_is_named_with_the_nearest_valid_one(mistake):
    assert run(node("a"), mistake.good).code != 2
    code, out, err = run(node("a"), mistake.bad)
    hint = mistake.meant and f"; did you mean {mistake.meant}?"
    assert (code, out) == (2, "")
    assert re.search(rf"input\.json: {mistake.good['kind']} \S+: {re.escape(mistake.path)}: ", err), err
    assert f"{mistake.path}: unknown field{hint}\n" in err


@cases("obj, meant", {f"{o['apiVersion']} {o['kind']}": (o, meant) for o, meant in WRONG_KINDS})
def test_an_unknown_kind_is_refused(obj, meant):
    code, _, err = run(node("a"), obj)
    assert code == 2
    assert (
        f"kind: there is no {obj['kind']} in {obj['apiVersion']}{meant and f'; did you mean {meant}'}" in err
    )


def test_an_object_without_an_api_version_is_validated_as_it_is_read():
    for obj, text in (
        ({"kind": "Jobs"}, "did you mean Job of"),
        ({"kind": "Job", "spec": {"paralellism": 2}}, "did you mean parallelism?"),
        ({"kind": "LocalQueue", "spec": {"clusterqueue": "a"}}, "did you mean clusterQueue?"),
    ):
        assert text in run(obj).err


@pytest.mark.parametrize(
    "command", ["plan", "classify", "defrag", "map", "explain j", "simulate fill --pods none"]
)
def test_every_command_that_reads_files_validates_them(tmp_path, command):
    file = write(tmp_path, node("a"), changed(JOB, "spec.paralellism", 2))
    code, _, err = muster(*command.split(), "-f", file)
    assert (code, "spec.paralellism: unknown field" in err) == (2, True)


def test_validation_can_be_relaxed_as_in_kubectl(tmp_path):
    file = write(tmp_path, node("a"), changed(JOB, "spec.fromTheFuture", 2))
    code, _, err = muster("plan", "-f", file, "--validate=warn")
    assert (code, err) == (0, f"warning: {file}: Job default/j: spec.fromTheFuture: unknown field\n")
    assert muster("plan", "-f", file, "--validate=ignore")[::2] == (0, "")


def test_all_mistakes_are_told_at_once_and_repeats_are_counted():
    jobs = [changed(job(f"j{i}"), "spec.paralellism", 2) for i in range(3)]
    err = run(changed(node("a"), "spec.taint", []), *jobs).err
    assert "spec.taint: unknown field; did you mean taints?\n" in err
    assert "j0: spec.paralellism: unknown field; did you mean parallelism? (and 2 more like it)\n" in err


def test_a_dump_of_a_newer_cluster_is_read_without_a_word():
    running = changed(stored(pod("p", node="a")), "spec.containers[0].gravity", {"mode": "Low"})
    new_kind = stored(namespaced_object("batch/v2", "Sweep", "s", {"spec": {}}))
    new_node = changed(changed(stored(node("a")), "status.allocatables", {}), "spec.cooling", "Water")
    assert run(new_node, running, new_kind, job("j"))[::2] == (0, "")


def test_a_slip_made_while_editing_a_dump_gets_a_warning():
    code, _, err = run(node("a"), changed(stored(JOB), "spec.paralellism", 2))
    assert (code, "spec.paralellism: unknown field; did you mean parallelism?" in err) == (0, True)


def test_unrelated_kinds_stop_nothing():
    unrelated = [
        namespaced_object("v1", "ConfigMap", "c", {"data": {"paralellism": "2"}}),
        namespaced_object("resource.k8s.io/v1", "ResourceClaim", "c", {"spec": {"devices": {}}}),
        namespaced_object("example.com/v1", "Widget", "w", {"spce": 1}),
        namespaced_object("gateway.networking.k8s.io/v1", "HTTPRoute", "r", {"spec": {}}),
        cluster_object("kueue.x-k8s.io/v1beta2", "Topology", "t", {"spec": {}}),
        {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": []},
    ]
    assert run(node("a"), JOB, *unrelated)[::2] == (0, "")
    secret = namespaced_object("v1", "Secret", "s", {"sops": {}})
    code, _, err = run(node("a"), JOB, secret, cluster_object("policy/v1beta1", "PodSecurityPolicy", "p", {}))
    assert code == 0
    assert "sops: unknown field" in err
    assert "there is no PodSecurityPolicy in policy/v1beta1" in err


def test_a_version_that_kubernetes_has_dropped_is_read_with_a_warning():
    code, _, err = run(node("a"), JOB | {"apiVersion": "batch/v1beta1"})
    assert (code, "Job has no version v1beta1; it is read as batch/v1" in err) == (0, True)


def test_another_projects_node_is_no_node():
    longhorn = namespaced_object("longhorn.io/v1beta2", "Node", "a", {"spec": {"allowScheduling": True}})
    assert outcome(node("a"), stored(longhorn), job("j", template(1))) == "a"
    assert "it is not the Node of API group core, so it is ignored" in run(node("a"), longhorn).err


def test_a_definition_in_the_files_gives_the_whole_schema():
    spec = {"type": "object", "properties": {"clusterQueue": {"type": "string"}, "tomorrow": {}}}
    version = {"name": "v1beta2", "schema": {"openAPIV3Schema": {"properties": {"spec": spec}}}}
    body = {"spec": {"group": "kueue.x-k8s.io", "names": {"kind": "LocalQueue"}, "versions": [version]}}
    definition = cluster_object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "queues", body)
    queue = namespaced_object("kueue.x-k8s.io/v1beta2", "LocalQueue", "q", {"spec": {"tomorow": {}}})
    assert run(queue).code == 0
    assert "spec.tomorow: unknown field; did you mean tomorrow?" in run(queue, definition).err


@pytest.mark.parametrize(
    "path", ["config/samples", "config/install.yaml", "controller/muster/samples", "crds"]
)
def test_the_projects_own_manifests_are_valid(path, capsys):
    assert read_manifests([str(REPOSITORY / path)], "strict")
    assert capsys.readouterr().err == ""


def test_every_kind_that_is_read_has_a_schema():
    assert _READERS.keys() <= set(kinds.READ)
    assert set(SNAPSHOT_KINDS) - {"VolcanoPodGroup", "KubernetesPodGroup"} <= {
        kind.partition(".")[0] for kind in kinds.READ
    }
    for name, _, group in (kind.partition(".") for kind in set(kinds.READ) - custom.KINDS.keys()):
        assert "metadata" in built_in.kinds_in(group)[name]["v1"].fields


def test_the_schemas_are_those_of_the_imported_models():
    seen = set()

    def compare(schema, model):
        if model not in seen:
            seen.add(model)
            assert {*schema.fields, "workloadRef"} == {*model.attribute_map.values(), "workloadRef"}
            for name, spelling in model.openapi_types.items():
                inner, part = schema.fields[model.attribute_map[name]], re.findall(r"\w+", spelling)[-1]
                assert (inner is not None) == hasattr(models, part), (model, name)
                if inner:
                    compare(inner.values or inner, getattr(models, part))

    for name, _, group in (kind.partition(".") for kind in set(kinds.READ) - custom.KINDS.keys()):
        compare(
            built_in.kinds_in(group)[name]["v1"],
            getattr(models, "ResourceV1ResourceClaim" if name == "ResourceClaim" else f"V1{name}"),
        )
    assert models.V1Toleration in seen


def test_validation_does_not_import_the_client():
    script = "import sys; from muster.cli.main import main; main(['plan', '--sample']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "muster.cli.validation.built_in" in loaded
    assert "kubernetes" not in loaded


def test_an_empty_file_among_others_gets_a_warning(tmp_path):
    (empty := tmp_path / "pods.yaml").touch()
    done = muster("plan", "-f", write(tmp_path, node("a"), JOB), "-f", str(empty))
    assert (done.code, done.err) == (0, f"warning: {empty} holds no object\n")
